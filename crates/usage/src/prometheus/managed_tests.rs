//! The clouds' managed services, played by a stand-in on loopback that also issues their tokens.

use std::process::Command;
use std::sync::atomic::{AtomicUsize, Ordering};

use refit_testkit::{Answer, Gateway, Query};
use serde_json::json;

use super::{Client, Error, Settings};

/// Credentials come from the environment, so each case runs in a process of its own, which has these.
const ADDRESS: &str = "REFIT_TEST_MANAGED_ADDRESS";
const STAND_IN: &str = "REFIT_TEST_MANAGED_STAND_IN";

const EMPTY: &str = r#"{"status":"success","data":{"resultType":"vector","result":[]}}"#;
const SESSION: &str = "a-session-of-the-test";

/// Refuses the first query as a cloud does an expired token, and one for `secret` by quoting its headers.
fn cloud() -> Gateway {
    let (tokens, queries) = (AtomicUsize::new(0), AtomicUsize::new(0));
    let handler = move |query: &Query| {
        if query.path.ends_with("/token") {
            let token = format!("issued-{}", tokens.fetch_add(1, Ordering::SeqCst));
            let body = json!({"token_type": "Bearer", "expires_in": 3599, "access_token": token});
            let headers = ["Content-Type: application/json", "Metadata-Flavor: Google"];
            Answer::new(200, &headers, &body.to_string())
        } else if queries.fetch_add(1, Ordering::SeqCst) == 0 {
            Answer::new(401, &[], "expired")
        } else if query.parameter("query") == "secret" {
            let sent = ["x-amz-security-token", "authorization"].map(|name| query.header(name));
            let words = sent.map(|value| value.trim_start_matches("Bearer ")).join(" ");
            Answer::new(403, &[], &json!({"message": format!("not {words}")}).to_string())
        } else {
            Answer::new(200, &[], EMPTY)
        }
    };
    Gateway::start(handler).unwrap()
}

async fn ask(address: &str, stand_in: &str) {
    let mut client = Client::new(address.parse().unwrap(), &Settings::default(), None).unwrap();
    client.transport.divert(stand_in);
    assert_eq!(client.instant("up", 0, |_| {}).await, Ok(()));
    let Err(refusal @ Error::Refused(_)) = client.instant("secret", 0, |_| {}).await else {
        panic!("it was not refused");
    };
    let shown = refusal.to_string();
    assert!([SESSION, "issued-", "Signature="].iter().all(|it| !shown.contains(it)), "{shown}");
    assert!(client.fix(&refusal).starts_with("sign in as someone who has"));
}

/// What the stand-in was sent.
fn requests_for(address: &str) -> Vec<Query> {
    let cloud = cloud();
    let url = cloud.url();
    let mut child = Command::new(std::env::current_exe().unwrap());
    child.arg("each_cloud_gets_its_own_credentials").env_clear().envs([
        (ADDRESS, address),
        (STAND_IN, &url),
        ("HOME", "/nonexistent"),
        ("AWS_ACCESS_KEY_ID", "AKIDTEST"),
        ("AWS_SECRET_ACCESS_KEY", "not-a-key"),
        ("AWS_SESSION_TOKEN", SESSION),
        ("AWS_EC2_METADATA_DISABLED", "true"),
        ("AZURE_AUTHORITY_HOST", &url),
        ("AZURE_TENANT_ID", "tenant"),
        ("AZURE_CLIENT_ID", "client"),
        ("AZURE_CLIENT_SECRET", "not-a-secret"),
        ("REFIT_GOOGLE_AUTH", "metadata"),
        ("GCE_METADATA_HOST", url.trim_start_matches("http://")),
    ]);
    let output = child.output().unwrap();
    assert!(output.status.success(), "{address}: {}", String::from_utf8_lossy(&output.stdout));
    cloud.queries()
}

#[tokio::test]
async fn each_cloud_gets_its_own_credentials() {
    if let (Ok(address), Ok(stand_in)) = (std::env::var(ADDRESS), std::env::var(STAND_IN)) {
        return ask(&address, &stand_in).await;
    }
    let sign_ins = |requests: &[Query]| -> Vec<String> {
        let queries = requests.iter().filter(|it| it.path == "/api/v1/query");
        queries.take(2).map(|it| it.header("authorization").to_owned()).collect()
    };
    let renewed = ["Bearer issued-0", "Bearer issued-1"];

    let amazon = requests_for("https://aps-workspaces.eu-west-1.amazonaws.com/workspaces/ws-1");
    let signature = amazon[1].header("authorization");
    assert!(signature.starts_with("AWS4-HMAC-SHA256 Credential=AKIDTEST/"), "{signature}");
    assert!(signature.contains("/eu-west-1/aps/aws4_request"), "{signature}");
    assert_eq!(amazon[1].header("x-amz-security-token"), SESSION);
    assert_eq!(amazon[1].parameter("partial_response"), "");

    let azure = requests_for("https://a-1.westeurope.prometheus.monitor.azure.com");
    assert_eq!(azure[0].parameter("scope"), "https://prometheus.monitor.azure.com/.default");
    assert_eq!(sign_ins(&azure), renewed);

    let google =
        requests_for("https://monitoring.googleapis.com/v1/projects/p/location/global/prometheus");
    assert_eq!(sign_ins(&google), renewed);
}
