//! The flags that reach a Prometheus, the fixes that name them, and the secrets that they carry.

use std::io::Write;
use std::sync::LazyLock;

use refit_testkit::{Answer, Gateway, Query};
use tempfile::NamedTempFile;

use crate::client::SERVER;
use crate::{Run, refit};

const SECRET: &str = "swordfish-42";
/// `me:swordfish-42`
const BASIC: &str = "bWU6c3dvcmRmaXNoLTQy";
const UNUSABLE: &str = "gives no history";

fn advise(flags: &str, variables: &[(&str, &str)]) -> Run {
    let arguments =
        format!("advise -v -o json -n shop --from examples/shop.json --history 1h {flags}");
    refit(&arguments, variables).never_says(SECRET).never_says(BASIC)
}

fn secret_file() -> NamedTempFile {
    let mut file = NamedTempFile::new().unwrap();
    writeln!(file, "{SECRET}").unwrap();
    file
}

/// Lets through the queries that have this header.
fn asking_for(
    name: &'static str,
    value: String,
    refusal: &'static str,
) -> impl Fn(&Query) -> Answer {
    LazyLock::force(&SERVER);
    move |query| {
        if query.header(name) == value {
            query.forward(&SERVER)
        } else {
            Answer::new(401, &[], refusal)
        }
    }
}

#[test]
fn each_way_to_sign_in_works() {
    let file = secret_file();
    let path = file.path().display();
    let start = |name, value| Gateway::start(asking_for(name, value, "Unauthorized")).unwrap();
    let bearer = start("authorization", format!("Bearer {SECRET}"));
    let basic = start("authorization", format!("Basic {BASIC}"));
    let key = start("x-api-key", SECRET.to_owned());
    let (token, password) = ("REFIT_PROMETHEUS_TOKEN", "REFIT_PROMETHEUS_PASSWORD");
    for (flags, variable) in [
        (format!("{} --prometheus-token-file {path}", bearer.url()), "UNUSED"),
        (bearer.url(), token),
        (format!("{} --prometheus-user me --prometheus-password-file {path}", basic.url()), token),
        (format!("{} --prometheus-user me", basic.url()), password),
        (basic.url().replace("://", &format!("://me:{SECRET}@")), token),
        (format!("{} --prometheus-header X-Api-Key:@{path}", key.url()), "UNUSED"),
        (format!("{} --prometheus-header X-Api-Key:{SECRET}", key.url()), "UNUSED"),
    ] {
        advise(&format!("--prometheus {flags}"), &[(variable, SECRET)])
            .exits(0)
            .never_says(UNUSABLE);
    }
    let refused = advise(&format!("--prometheus {}", bearer.url()), &[]).exits(0);
    refused.says(UNUSABLE).says("sign in with --prometheus-token-file");
}

#[test]
fn mimir_s_prefix_and_tenant_are_found_by_following_the_fixes() {
    let with_tenant = asking_for("x-scope-orgid", "shop".into(), "no org id\n");
    let mimir = Gateway::start(move |query| {
        if query.path.starts_with("/prometheus/api/v1/") {
            with_tenant(query)
        } else {
            Answer::new(404, &[], "404 page not found")
        }
    });
    let mimir = mimir.unwrap();
    let ask = |rest: &str| advise(&format!("--prometheus {}{rest}", mimir.url()), &[]).exits(0);
    ask("").says("ends in /prometheus for Mimir");
    ask("/prometheus").says("name yours with --prometheus-tenant");
    ask("/prometheus --prometheus-tenant shop --prometheus-label cluster=eu").never_says(UNUSABLE);
    let queries = mimir.queries().into_iter().filter(|it| it.header("thanos-tenant") == "shop");
    let queries: Vec<_> = queries.map(|query| query.parameter("query")).collect();
    assert!(
        queries.len() > 1 && queries.iter().all(|it| it.contains(r#"cluster="eu""#)),
        "{queries:#?}"
    );
}

#[test]
fn a_private_authority_is_trusted_only_when_it_is_given() {
    let gateway =
        Gateway::with_tls(asking_for("authorization", format!("Bearer {SECRET}"), "")).unwrap();
    let (flags, token) =
        (format!("--prometheus {}", gateway.url()), [("REFIT_PROMETHEUS_TOKEN", SECRET)]);
    advise(&flags, &token).exits(0).says("certificate is not trusted").says("--prometheus-ca");
    assert!(gateway.queries().is_empty());
    let flags = format!("{flags} --prometheus-ca {}", gateway.authority().display());
    advise(&flags, &token).exits(0).never_says(UNUSABLE);
}

#[test]
fn a_secret_follows_no_redirect_and_is_not_shown_when_a_server_quotes_it() {
    let elsewhere = Gateway::start(|_| Answer::new(500, &[], "")).unwrap();
    let location = format!("Location: {}/api/v1/query", elsewhere.url());
    let moved = Gateway::start(move |_| Answer::new(307, &[&location], "")).unwrap();
    let token = [("REFIT_PROMETHEUS_TOKEN", SECRET)];
    advise(&format!("--prometheus {}", moved.url()), &token).exits(0).says("follows no redirect");
    assert!(elsewhere.queries().is_empty());

    let echo =
        Gateway::start(|_| Answer::new(403, &[], &format!("nobody has {SECRET} here"))).unwrap();
    let url = echo.url();
    for flags in [
        url.replace("://", &format!("://me:{SECRET}@")),
        format!("{url}?key={SECRET}"),
        format!("{url} --prometheus-header X-Api-Key:{SECRET}"),
    ] {
        advise(&format!("--prometheus {flags}"), &[]).exits(0).says("nobody has (redacted) here");
    }
}

#[test]
fn bad_flags_are_refused_without_quoting_a_secret() {
    let url = "--prometheus http://127.0.0.1:0";
    for (flags, expected) in [
        (format!("--prometheus me:{SECRET}@localhost"), "takes a URL like"),
        ("--prometheus monitoring/prometheus".to_owned(), "no API server"),
        (format!("{url} --prometheus-header {SECRET}"), "NAME:VALUE"),
        (format!("{url} --prometheus-token-file {SECRET}"), "cannot be read"),
        (format!("{url} --prometheus-user me"), "REFIT_PROMETHEUS_PASSWORD"),
        (format!("{url} --prometheus-ca README.md"), "no PEM certificate"),
        (format!("{url} --prometheus-label a.b=c"), "only letters"),
        ("--prometheus-user me".to_owned(), "--prometheus <URL>"),
        ("--at 2026-05-01".to_owned(), "with its zone"),
        ("--at 2999-01-01T00:00:00Z".to_owned(), "and now"),
    ] {
        advise(&flags, &[]).exits(2).says(expected);
    }
}
