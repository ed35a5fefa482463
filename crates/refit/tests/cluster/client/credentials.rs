//! Kubeconfigs, token files and exec plugins. Client certificates are tested with the scheduler.

use std::fs;
use std::path::Path;
use std::time::Duration;

use jiff::Timestamp;
use refit_testkit::{ExecPlugin, Namespace, free_port};
use serde_json::{Value, json};

use super::control_plane;
use crate::fixture::Refit;
use crate::run::{Run, Running};

/// Of an account that may list the namespace's journals.
pub(super) fn token(here: &Namespace) -> String {
    here.kubectl("create role reader --verb=list --resource=configmaps", "");
    let account = format!("--serviceaccount={}:default", here.name);
    here.kubectl(&format!("create rolebinding reader --role=reader {account}"), "");
    here.kubectl("create token default", "").trim().to_owned()
}

fn status_as(here: &Namespace, user: &Value) -> Run {
    here.start_as(&here.cluster.kubeconfig_with_user(user), "status", "").finish()
}

#[test]
fn a_plugin_runs_once_for_a_token_near_its_expiry_and_is_told_that_it_has_no_terminal() {
    let cluster = control_plane();
    let here = Namespace::create(&cluster);
    let (token, expiry) = (token(&here), Timestamp::now() + Duration::from_secs(55));
    let plugin = ExecPlugin::new(&[json!({"token": token, "expirationTimestamp": expiry})]);
    status_as(&here, &plugin.user()).exits(0);
    let [run] = &plugin.runs()[..] else { panic!("{:?}", plugin.runs()) };
    assert_eq!(run["spec"]["interactive"], false);
}

#[test]
fn a_token_that_is_refused_before_its_expiry_is_renewed_once() {
    let cluster = control_plane();
    let here = Namespace::create(&cluster);
    let revoked = json!({"token": "revoked-secret", "expirationTimestamp": "2100-01-01T00:00:00Z"});
    let plugin = ExecPlugin::new(&[revoked.clone(), json!({"token": token(&here)})]);
    status_as(&here, &plugin.user()).exits(0);
    assert_eq!(plugin.runs().len(), 2);

    let plugin = ExecPlugin::new(&[revoked]);
    let run = status_as(&here, &plugin.user());
    assert!(!run.exits(1).says("not logged in").to_string().contains("revoked-secret"));
    assert_eq!(plugin.runs().len(), 2);
}

#[test]
fn a_token_file_may_end_in_a_newline_and_counts_over_an_inline_token() {
    let cluster = control_plane();
    let (here, file) = (Namespace::create(&cluster), tempfile::NamedTempFile::new().unwrap());
    let token = token(&here);
    for (outcome, inline) in [("\n", None), ("\r\n", Some("stale"))] {
        fs::write(&file, format!("{token}{outcome}")).unwrap();
        status_as(&here, &json!({"tokenFile": file.path(), "token": inline})).exits(0);
    }
}

#[test]
fn a_server_on_loopback_is_reached_without_the_environments_proxy() {
    let cluster = control_plane();
    let variables = [
        ("HTTPS_PROXY".to_owned(), format!("http://127.0.0.1:{}", free_port())),
        ("NO_PROXY".to_owned(), "example.test,".to_owned()),
    ];
    Running::start_with(&variables, cluster.kubeconfig(), "status", "").finish().exits(0);
}

#[test]
fn a_kubeconfig_that_cannot_work_is_refused_with_the_reason_and_no_secret() {
    let (file, closed) = (tempfile::NamedTempFile::new().unwrap(), free_port());
    let check = |path: &Path, code, words: &str| {
        let run = Running::start(path, "status", "").finish();
        assert!(!run.exits(code).says(words).to_string().contains("hunter2"), "{run}");
    };
    let shell = |script: &str| json!({"exec": {"command": "sh", "args": ["-c", script]}});
    let server =
        json!({"server": format!("https://127.0.0.1:{closed}"), "insecure-skip-tls-verify": true});
    let with = |key: &str, value: &str| {
        let mut cluster = server.clone();
        cluster[key] = value.into();
        cluster
    };
    let bad_users = [
        (json!({"token": "hunter2\n"}), "line break"),
        (json!({"tokenFile": "/nowhere/token"}), "/nowhere/token"),
        (
            json!({"auth-provider": {"name": "gcp", "config": {"id-token": "hunter2\n"}}}),
            "exec plugin",
        ),
        (json!({"exec": {"command": "/nowhere/plugin", "installHint": "brew it"}}), "brew it"),
        (json!({"exec": {"command": "true", "interactiveMode": "Always"}}), "needs a terminal"),
        (shell("echo hunter2; exit 3"), "exit status: 3"),
        (shell("echo hunter2"), "no ExecCredential"),
        (shell(r#"printf %s '{"status": {"token": "hunter2\n"}}'"#), "line break"),
    ];
    let clusters = [
        (with("server", ""), 2, "must be a URL"),
        (with("server", "/api"), 2, "must be a URL"),
        (with("proxy-url", "ftp://me:hunter2@127.0.0.1"), 2, "proxy-url"),
        (with("certificate-authority-data", "aHVudGVyMg=="), 2, "no PEM certificate"),
        (with("server", &format!("127.0.0.1:{closed}")), 1, "cannot reach"),
    ];
    let cases = (bad_users.into_iter().map(|(user, words)| (server.clone(), user, 2, words)))
        .chain(clusters.map(|(cluster, code, words)| (cluster, json!({}), code, words)));
    for (cluster, user, code, words) in cases {
        let kubeconfig = json!({
            "clusters": [{"name": "c", "cluster": cluster}],
            "users": [{"name": "u", "user": user}],
            "contexts": [{"name": "x", "context": {"cluster": "c", "user": "u"}}],
            "current-context": "x",
        });
        fs::write(&file, kubeconfig.to_string()).unwrap();
        check(file.path(), code, words);
    }
}
