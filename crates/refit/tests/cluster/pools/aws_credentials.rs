//! How refit logs in to AWS. The stand-in takes one key, which each source must lead to.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::sync::{Arc, Once};

use refit_testkit::{Exchange, Provider};
use serde_json::{Value, json};
use tempfile::TempDir;

use super::fixture::PoolFixture;
use crate::intercept::Before;
use crate::run::{Run, Running};

const TOKEN: &str = "a-good-token";
const KEYS: &str = r#"{"Version": 1, "AccessKeyId": "testing", "SecretAccessKey": "s3cret"}"#;

/// Named by the SHA-1 of the start URL.
const SSO_CACHE: &str = ".aws/sso/cache/d8ad1b991d513c7ecf43e60be30c312bcb8b0bfb.json";

/// A user with no keys in the environment, and a home folder of their own.
struct User<'a> {
    fixture: &'a PoolFixture<'a>,
    home: TempDir,
    origin: String,
}

impl<'a> User<'a> {
    fn new(fixture: &'a PoolFixture<'a>) -> Self {
        Self {
            fixture,
            home: tempfile::tempdir().unwrap(),
            origin: fixture.cloud.env().remove(0).1,
        }
    }

    /// Returns the file's path.
    fn write(&self, name: &str, text: &str) -> String {
        let path = self.home.path().join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(&path, text).unwrap();
        fs::set_permissions(&path, fs::Permissions::from_mode(0o700)).unwrap();
        path.display().to_string()
    }

    fn refit_as(&self, kubeconfig: &Path, arguments: &str, changes: &[(&str, &str)]) -> Run {
        let home = self.home.path().display().to_string();
        let (config, path) = (format!("{home}/config"), format!("{home}:/bin"));
        let own = [
            ("AWS_ACCESS_KEY_ID", ""),
            ("AWS_SECRET_ACCESS_KEY", ""),
            ("AWS_ENDPOINT_URL_STS", &self.origin),
            ("AWS_ENDPOINT_URL_SSO", &self.origin),
            ("AWS_CONFIG_FILE", &config),
            ("HOME", &home),
            ("PATH", &path),
        ];
        let mut variables = self.fixture.cloud.env();
        let changed = own.iter().chain(changes);
        variables.extend(changed.map(|&(name, value)| (name.to_owned(), value.to_owned())));
        Running::start_with(&variables, kubeconfig, arguments, "").finish()
    }

    fn refit(&self, arguments: &str, changes: &[(&str, &str)]) -> Run {
        let arguments = format!("{arguments} {}", self.fixture.cloud.flag());
        self.refit_as(self.fixture.here.cluster.kubeconfig(), &arguments, changes)
    }
}

#[test]
fn each_source_of_aws_credentials_works_and_fails_with_its_own_error() {
    let cluster = elastic_cluster!();
    let fixture = PoolFixture::new(&cluster, Provider::Eks, 0);
    let user = User::new(&fixture);
    let works = |changes: &[_]| _ = user.refit("pool list", changes).exits(0).says(&fixture.old);
    let fails = |changes: &[_], why| _ = user.refit("pool list", changes).exits(3).says(why);
    fails(&[], "run `aws login`");

    let file = user.write("token", "another-token");
    let role = "arn:aws:iam::123456789012:role/refit";
    let web_identity = [("AWS_WEB_IDENTITY_TOKEN_FILE", &*file), ("AWS_ROLE_ARN", role)];
    fails(&web_identity, "No OpenIDConnect provider found");
    user.write("token", TOKEN);
    works(&web_identity);
    let agent = format!("{}/v1/credentials", user.origin);
    works(&[
        ("AWS_CONTAINER_CREDENTIALS_FULL_URI", &agent),
        ("AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE", &file),
    ]);

    user.write(
        "config",
        "[default]\nsso_start_url = https://sso.refit.test/start\nsso_region = us-east-1\n\
         sso_account_id = 123456789012\nsso_role_name = admin\n",
    );
    let session = |token| json!({"accessToken": token, "expiresAt": "2100-01-01T00:00:00Z"});
    user.write(SSO_CACHE, &session("revoked").to_string());
    fails(&[], "Session token not found or invalid");
    user.write(SSO_CACHE, &session(TOKEN).to_string());
    works(&[]);

    user.write("config", "[default]\nlogin_session = arn:aws:iam::123456789012:user/sam\n");
    user.write("aws", "#!/bin/sh\necho 'Your session has expired.' >&2; exit 255\n");
    fails(&[], "`aws` gives no credentials: Your session has expired.");
    let export = "configure export-credentials --format process";
    user.write(
        "aws",
        &format!("#!/bin/sh\n[ \"$*\" = '{export}' ] && echo >>~/runs && echo '{KEYS}'\n"),
    );
    let compared =
        user.refit(&format!("migrate {} --sizes m5.large,m5.xlarge -v", fixture.old), &[]);
    assert!(!compared.exits(0).to_string().contains("s3cret"));
    assert_eq!(fs::read_to_string(user.home.path().join("runs")).unwrap(), "\n", "it runs once");
}

#[test]
fn the_kubeconfig_names_the_profile_and_an_arn_the_account() {
    let cluster = elastic_cluster!();
    let fixture = PoolFixture::new(&cluster, Provider::Eks, 0);
    let (user, flag) = (User::new(&fixture), fixture.cloud.flag());
    user.write(
        "config",
        "[profile shop]\naws_access_key_id = testing\naws_secret_access_key = s\n",
    );

    let viewed =
        cluster.kubectl().args(["config", "view", "--raw", "-o", "json"]).output().unwrap();
    let mut kubeconfig: Value = serde_json::from_slice(&viewed.stdout).unwrap();
    // The user's own credential takes precedence, so the plugin is never run.
    kubeconfig["users"][0]["user"]["exec"] = json!({
        "apiVersion": "client.authentication.k8s.io/v1beta1",
        "command": "aws",
        "env": [{"name": "AWS_PROFILE", "value": "shop"}],
    });
    let kubeconfig = user.write("kubeconfig", &kubeconfig.to_string());
    let list = |flag: &str, changes: &[_]| {
        user.refit_as(kubeconfig.as_ref(), &format!("pool list {flag}"), changes)
    };
    list(&flag, &[]).exits(0).says(&fixture.old);
    list(&flag, &[("AWS_PROFILE", "missing")]).exits(3).says("profile \"missing\"");

    let arn = |account| flag.replace(' ', &format!(" arn:aws:eks:us-east-1:{account}:cluster/"));
    list(&arn("123456789012"), &[]).exits(0);
    list(&arn("999999999999"), &[]).exits(3).says("are for account 123456789012");
}

#[test]
fn refused_keys_are_read_again() {
    let cluster = elastic_cluster!();
    let fixture = PoolFixture::new(&cluster, Provider::Eks, 0);
    let user = User::new(&fixture);
    user.write("config", "[default]\ncredential_process = keys\n");
    // The first keys expire at once, and the second are refused.
    let expiring = KEYS.replace('}', r#", "Expiration": "2000-01-01T00:00:00Z"}"#);
    let next = user.write("next", &expiring);
    user.write(
        "keys",
        &format!("#!/bin/sh\ncat ~/next; grep -q stale ~/next && echo '{KEYS}' >~/next; true\n"),
    );
    let once = Once::new();
    fixture.cloud.intercept(Arc::new(Before(move |request: &Exchange| {
        if request.is_write() {
            once.call_once(|| fs::write(&next, KEYS.replace("testing", "stale")).unwrap());
        }
        None
    })));
    user.refit(&format!("pool add {} --count 0 --yes --timeout 1m", fixture.new), &[])
        .exits(0)
        .says("waiting for a credential");
    assert_eq!(fixture.cloud.creations(), [&*fixture.new]);
}
