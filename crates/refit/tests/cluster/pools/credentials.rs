//! How refit logs in to Azure, and where its token goes.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use refit_testkit::{Exchange, Faults, Provider, refusal};

use super::fixture::PoolFixture;
use crate::intercept::Before;
use crate::run::{Run, Running};

fn list_with(fixture: &PoolFixture, changes: &[(&str, &str)]) -> Run {
    let mut variables = fixture.cloud.env();
    variables.extend(changes.iter().map(|&(name, value)| (name.to_owned(), value.to_owned())));
    Running::start_with(
        &variables,
        fixture.here.cluster.kubeconfig(),
        &format!("pool list {}", fixture.cloud.flag()),
        "",
    )
    .finish()
}

#[test]
fn each_kind_of_azure_credential_works_and_none_is_shown() {
    let cluster = elastic_cluster!();
    let (fixture, folder) =
        (PoolFixture::new(&cluster, Provider::Aks, 0), tempfile::tempdir().unwrap());
    let (assertion, az) = (folder.path().join("token"), folder.path().join("az"));
    fs::write(&assertion, "a.signed.assertion\n").unwrap();
    let (origin, no_secret) = (fixture.cloud.env().remove(0).1, ("AZURE_CLIENT_SECRET", ""));
    let only_this_folder = ("PATH", folder.path().to_str().unwrap());

    list_with(&fixture, &[no_secret, only_this_folder]).exits(3).says("az login");
    fs::write(&az, "#!/bin/sh\necho 'ERROR: AADSTS50076: use MFA' >&2; exit 1\n").unwrap();
    fs::set_permissions(&az, fs::Permissions::from_mode(0o755)).unwrap();
    list_with(&fixture, &[no_secret, only_this_folder]).exits(3).says("AADSTS50076: use MFA");
    // Without the subscription, `az` would answer for its default tenant.
    let subscription = fixture.cloud.flag().split('/').nth(2).unwrap().to_owned();
    let answer =
        r#"echo '{"accessToken": "cli-token", "tokenType": "Bearer", "expires_on": 4102444800}'"#;
    let script =
        format!("#!/bin/sh\ncase $* in *'--subscription {subscription}'*) {answer}; esac\n");
    fs::write(&az, script).unwrap();
    for changes in [
        [no_secret, only_this_folder],
        [no_secret, ("AZURE_FEDERATED_TOKEN_FILE", assertion.to_str().unwrap())],
        [("REFIT_AZURE_AUTH", "managed-identity"), ("AZURE_POD_IDENTITY_AUTHORITY_HOST", &origin)],
    ] {
        list_with(&fixture, &changes).exits(0).says(&fixture.old);
    }
    let (endpoint, header) = (format!("{origin}/msi/token"), fixture.cloud.env().remove(5).1);
    let in_app = [
        ("REFIT_AZURE_AUTH", "managed-identity"),
        ("IDENTITY_ENDPOINT", &endpoint),
        ("IDENTITY_HEADER", &header),
        ("AZURE_POD_IDENTITY_AUTHORITY_HOST", &format!("{origin}/none")),
    ];
    list_with(&fixture, &in_app).exits(0).says(&fixture.old);
    list_with(&fixture, &[("AZURE_TENANT_ID", "another")])
        .exits(3)
        .says("AADSTS90002: Tenant not found");
    let refused = list_with(&fixture, &[("AZURE_CLIENT_SECRET", "a-wrong-secret")]);
    assert!(!refused.exits(3).says("invalid_client").to_string().contains("a-wrong-secret"));
}

#[test]
fn work_on_a_pool_waits_for_a_lost_credential_and_is_never_rolled_back_without_one() {
    let cluster = elastic_cluster!();
    let fixture = PoolFixture::new(&cluster, Provider::Aks, 0);
    let log_out_after_a_create = |duration: Duration| {
        let created = OnceLock::new();
        fixture.cloud.intercept(Arc::new(Before(move |request: &Exchange| {
            let is_out = created.get().is_some_and(|at: &Instant| at.elapsed() < duration);
            if request.method == "PUT" {
                created.get_or_init(Instant::now);
            }
            is_out.then(|| refusal(401, "the token has expired"))
        })));
    };
    log_out_after_a_create(Duration::from_secs(12));
    fixture.refit("pool add first --count 0 --yes").exits(0).says("waiting for a credential");

    log_out_after_a_create(Duration::MAX);
    let run = fixture.refit("pool add second --count 0 --yes --timeout 20s");
    assert!(!run.exits(1).says("refit resume").to_string().contains("Rolling back"), "{run}");
    log_out_after_a_create(Duration::ZERO);
    fixture.refit_without_provider("resume --yes").exits(0);
    assert_eq!(fixture.cloud.creations(), ["first", "second"]);
}

#[test]
fn a_token_follows_no_link_to_another_origin() {
    let cluster = elastic_cluster!();
    let fixture = PoolFixture::new(&cluster, Provider::Aks, 0);
    fixture.refit(&format!("pool add {} --count 0 --yes", fixture.new)).exits(0);
    fixture.cloud.set_faults(Faults { foreign_links: true, ..Faults::default() });
    fixture.refit("pool list").exits(1).says("another");
    assert_eq!(fixture.cloud.foreign_requests(), 0);
}
