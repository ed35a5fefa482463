//! EKS and the services around it behind one origin, told apart by the request's signature.

mod account;
mod auto_scaling;
mod billing;
mod ec2;
mod eks;
mod identity;
mod launch_templates;
mod load_balancing;
mod node_groups;
mod xml;

use std::sync::atomic::{AtomicU32, Ordering};

pub use self::account::AwsAccount;
pub(super) use self::node_groups::{machine, seed, view};
use super::http::{Answer, Request};
use super::state::State;
use super::variables;

const REGION: &str = "us-east-1";
const ACCOUNT: &str = "123456789012";
const ACCESS_KEY: &str = "testing";

pub(crate) fn env(origin: &str) -> Vec<(String, String)> {
    variables(&[
        ("AWS_ENDPOINT_URL", origin),
        ("AWS_REGION", REGION),
        ("AWS_DEFAULT_REGION", REGION),
        ("AWS_ACCESS_KEY_ID", ACCESS_KEY),
        ("AWS_SECRET_ACCESS_KEY", "testing"),
        ("AWS_EC2_METADATA_DISABLED", "true"),
        ("AWS_CONFIG_FILE", "/dev/null"),
        ("AWS_SHARED_CREDENTIALS_FILE", "/dev/null"),
    ])
}

pub(super) fn answer(state: &mut State, request: &Request) -> Answer {
    if let Some(answer) = identity::answer(request) {
        return answer;
    }
    match signed_service(request) {
        Some("eks") => eks::answer(state, request),
        Some("autoscaling") => auto_scaling::answer(state, &request.form()),
        Some("ec2") => ec2::answer(state, &request.form()),
        Some("elasticloadbalancing") => load_balancing::answer(state, &request.form()),
        Some("pricing" | "servicequotas") => billing::answer(state, request),
        Some(other) => {
            Err(xml::refusal(403, "AccessDenied", &format!("Not authorized to use {other}.")))
        }
        None => Err(eks::refusal(
            403,
            "UnrecognizedClientException",
            "The request is not signed with a known key for this region.",
        )),
    }
}

/// The signature has to be there, but is not verified.
fn signed_service(request: &Request) -> Option<&str> {
    let fields = request.header("authorization")?.strip_prefix("AWS4-HMAC-SHA256 Credential=")?;
    let (scope, rest) = fields.split_once(',')?;
    match scope.split('/').collect::<Vec<_>>()[..] {
        // STS pads the key, as its model has none so short.
        [key, _, REGION, service, "aws4_request"]
            if key.trim_end_matches('-') == ACCESS_KEY && rest.contains("Signature=") =>
        {
            Some(service)
        }
        _ => None,
    }
}

/// The name of a node, which no other in this process has, and its instance's id.
pub(super) fn next_instance() -> (String, String) {
    static INSTANCES: AtomicU32 = AtomicU32::new(0);
    let serial = INSTANCES.fetch_add(1, Ordering::Relaxed);
    let name = format!("ip-10-0-{}-{}.ec2.internal", serial / 200, serial % 200 + 10);
    (name, format!("i-0{:016x}", fastrand::u64(..)))
}
