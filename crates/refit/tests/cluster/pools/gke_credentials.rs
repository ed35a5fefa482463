//! How refit logs in to Google Cloud. The metadata server is always the stand-in, or nothing.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use refit_testkit::{Provider, service_account_key};
use serde_json::{Value, json};

use super::fixture::PoolFixture;
use crate::run::{Run, Running};

/// With `home` as the only folder of programs and of gcloud's files.
fn list(fixture: &PoolFixture, home: &Path, changes: &[(&str, &str)]) -> Run {
    let home = home.to_str().unwrap();
    let isolated = [
        ("PATH", home),
        ("CLOUDSDK_CONFIG", home),
        ("REFIT_GOOGLE_AUTH", ""),
        ("GOOGLE_APPLICATION_CREDENTIALS", ""),
    ];
    let mut variables = fixture.cloud.env();
    variables
        .extend(isolated.iter().chain(changes).map(|&(name, value)| (name.into(), value.into())));
    let arguments = format!("pool list {}", fixture.cloud.flag());
    Running::start_with(&variables, fixture.here.cluster.kubeconfig(), &arguments, "").finish()
}

#[test]
fn each_kind_of_google_credential_works_and_none_is_shown() {
    let cluster = elastic_cluster!();
    let (fixture, home) =
        (PoolFixture::new(&cluster, Provider::Gke, 0), tempfile::tempdir().unwrap());
    let (home, origin) = (home.path(), fixture.cloud.env().remove(0).1);
    let no_metadata = ("GCE_METADATA_HOST", "127.0.0.1:0");
    let write = |name: &str, content: &str| {
        fs::write(home.join(name), content).unwrap();
        fs::set_permissions(home.join(name), fs::Permissions::from_mode(0o700)).unwrap();
        home.join(name).display().to_string()
    };

    list(&fixture, home, &[]).exits(0).says(&fixture.old);
    list(&fixture, home, &[no_metadata]).exits(3).says("gcloud auth login");

    let complaint = "echo 'WARNING: old Python\nERROR: (gcloud.auth) Reauthentication failed.' >&2";
    write("gcloud", &format!("#!/bin/sh\n{complaint}; exit 1\n"));
    list(&fixture, home, &[])
        .exits(3)
        .says("no token: ERROR: (gcloud.auth) Reauthentication failed.");
    write("gcloud", "#!/bin/sh\n[ \"$1 $2\" = 'auth print-access-token' ] && echo cli-token\n");
    list(&fixture, home, &[no_metadata]).exits(0);

    // A file comes before gcloud, even when it is stale.
    let user = |refresh_token: &str| {
        json!({
            "type": "authorized_user", "client_id": "id", "client_secret": "hidden-secret",
            "refresh_token": refresh_token, "token_uri": format!("{origin}/token"),
        })
    };
    write("application_default_credentials.json", &user("hidden-stale-token").to_string());
    let stale = list(&fixture, home, &[]);
    assert!(!stale.to_string().contains("hidden"), "{stale}");
    stale.exits(3).says("invalid_grant").says("REFIT_GOOGLE_AUTH=gcloud");
    list(&fixture, home, &[("REFIT_GOOGLE_AUTH", "gcloud")]).exits(0);

    let with_file = |file: &Value| {
        let path = write("key.json", &file.to_string());
        list(&fixture, home, &[no_metadata, ("GOOGLE_APPLICATION_CREDENTIALS", &path)])
    };
    let service_account = json!({
        "type": "service_account", "project_id": "acme-shop", "client_email": "refit@acme-shop.test",
        "private_key_id": "1", "private_key": service_account_key(),
    });
    let federated = json!({
        "type": "external_account", "audience": "//iam.googleapis.com/projects/1/pool",
        "subject_token_type": "urn:ietf:params:oauth:token-type:jwt", "token_url": format!("{origin}/sts"),
        "credential_source": {"file": write("assertion", "a.signed.assertion")},
    });
    let impersonated = json!({
        "type": "impersonated_service_account", "source_credentials": user("a-refresh-token"),
        "service_account_impersonation_url": format!("{origin}/v1/projects/-/serviceAccounts/refit:generateAccessToken"),
    });
    for file in [user("a-refresh-token"), service_account, federated, impersonated] {
        with_file(&file).exits(0).says(&fixture.old);
    }

    let pasted = user("hidden").to_string();
    for (run, why) in [
        (
            with_file(&json!({"type": "service_account", "private_key": ["hidden"]})),
            "missing or wrong",
        ),
        (list(&fixture, home, &[("GOOGLE_APPLICATION_CREDENTIALS", &pasted)]), "not its contents"),
    ] {
        assert!(!run.exits(3).says(why).to_string().contains("hidden"));
    }
}
