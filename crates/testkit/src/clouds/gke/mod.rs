//! GKE, Compute Engine and Cloud Billing, as far as node pools need them. One origin serves all.

mod catalog;
mod groups;
mod identity;
mod operations;
mod pools;

use serde_json::{Value, json};

pub use self::identity::service_account_key;
pub(super) use self::pools::{machine, seed, view};
use super::http::{Answer, Request, Response};
use super::state::State;
use super::variables;

const PROJECT: &str = "acme-shop";
const REGION: &str = "us-central1";
const ZONES: [&str; 3] = ["us-central1-a", "us-central1-b", "us-central1-c"];
const SUBNET: &str = "projects/acme-network/regions/us-central1/subnetworks/nodes";

/// The credential comes from this server's own metadata endpoint, whatever login the developer has.
pub(super) fn env(origin: &str) -> Vec<(String, String)> {
    variables(&[
        ("CLOUDSDK_API_ENDPOINT_OVERRIDES_CONTAINER", origin),
        ("CLOUDSDK_API_ENDPOINT_OVERRIDES_COMPUTE", &format!("{origin}/compute/v1/")),
        ("CLOUDSDK_API_ENDPOINT_OVERRIDES_CLOUDBILLING", origin),
        ("GCE_METADATA_HOST", origin.trim_start_matches("http://")),
        ("REFIT_GOOGLE_AUTH", "metadata"),
    ])
}

pub(super) fn cluster_id(name: &str) -> String {
    format!("{PROJECT}/{REGION}/{name}")
}

pub(super) fn answer(state: &mut State, request: &Request) -> Answer {
    let segments: Vec<_> = request.exchange.path.split('/').skip(1).collect();
    let method = request.exchange.method.as_str();
    match (method, &segments[..]) {
        ("POST", ["token"]) => return identity::for_user(state, request),
        ("POST", ["sts"]) => return identity::for_federation(state, request),
        ("GET", ["computeMetadata", .., "token"]) => return identity::for_machine(state, request),
        _ => identity::authenticate(state, request)?,
    }
    if method == "POST" && request.header("content-length").is_none() {
        return Err(Response::empty(411));
    }
    operations::give_up_on_shortages(state);
    match (method, &segments[..]) {
        (_, ["v1", "projects", PROJECT, "locations", location, rest @ ..]) => {
            container(state, request, location, rest)
        }
        (_, ["compute", "v1", "projects", project, rest @ ..]) => {
            compute(state, request, project, rest)
        }
        ("POST", ["v1", "projects", "-", "serviceAccounts", _]) => {
            Ok(identity::for_service_account())
        }
        ("GET", ["v1", "services", "6F81-5844-456A", "skus"]) => catalog::skus(state, request),
        _ => Err(refusal(403, "PERMISSION_DENIED", "Permission denied on the resource.")),
    }
}

fn container(state: &mut State, request: &Request, location: &str, path: &[&str]) -> Answer {
    if state.injects("throttle", "container") {
        return Err(refusal(429, "RESOURCE_EXHAUSTED", "Quota exceeded for read requests."));
    }
    let body = match (request.exchange.method.as_str(), location, path) {
        ("GET", "-" | REGION, ["clusters"]) => {
            // A neighbour comes first, so that a client has to look for the right one.
            let link = groups::link(ZONES[0], "gke-neighbour-pool-1-grp");
            let pools = json!([{"name": "pool", "instanceGroupUrls": [link]}]);
            let neighbour = json!({"name": "neighbour", "location": REGION, "nodePools": pools});
            json!({"clusters": [neighbour, cluster(state)]})
        }
        ("GET", REGION, ["operations"]) => {
            let all = (0..state.operations.len()).map(|id| operations::view(state, id));
            with_list(json!({}), "operations", all.collect())
        }
        ("GET", REGION, ["operations", name]) => operations::find(state, name)?,
        ("GET", REGION, ["clusters", name]) if *name == state.name => cluster(state),
        (_, REGION, ["clusters", name, "nodePools", rest @ ..]) if *name == state.name => {
            let id = pools::change(state, request, rest)?;
            operations::view(state, id)
        }
        _ => return Err(not_found(&request.exchange.path)),
    };
    Ok(Response::json(200, &body))
}

fn compute(state: &mut State, request: &Request, project: &str, path: &[&str]) -> Answer {
    if state.injects("throttle", "compute") {
        return Err(compute_refusal(403, "rateLimitExceeded", "Rate Limit Exceeded"));
    }
    let is_subnet = request.exchange.path.ends_with(SUBNET);
    let body = match (request.exchange.method.as_str(), project, path) {
        ("GET", ..) if is_subnet => catalog::subnet(state, request),
        ("GET", PROJECT, []) => catalog::project_quotas(state),
        ("GET", PROJECT, ["regions", REGION]) => catalog::region_quotas(),
        ("GET", PROJECT, ["zones", zone, "machineTypes"]) => {
            page(state, request, "items", catalog::machine_types(zone))?
        }
        ("GET", PROJECT, ["zones", _, "operations", name]) => groups::operation(name, "DONE"),
        (_, PROJECT, ["zones", zone, "instanceGroupManagers", name, action @ ..]) => {
            groups::answer(state, request, zone, name, action)?
        }
        _ => return Err(compute_refusal(404, "notFound", "The resource was not found")),
    };
    Ok(Response::json(200, &body))
}

fn cluster(state: &State) -> Value {
    let cluster = json!({
        "name": state.name,
        "location": REGION,
        "locations": [ZONES[0]],
        "status": "RUNNING",
        "currentMasterVersion": pools::version(),
        "autopilot": {},
        "networkConfig": {"subnetwork": SUBNET},
        "ipAllocationPolicy": {"useIpAliases": true, "clusterSecondaryRangeName": "pods"},
    });
    with_list(cluster, "nodePools", state.pools.values().map(|pool| view(state, pool)).collect())
}

/// Google leaves out a list that is empty.
fn with_list(mut body: Value, field: &str, items: Vec<Value>) -> Value {
    if !items.is_empty() {
        body[field] = items.into();
    }
    body
}

fn page(state: &mut State, request: &Request, field: &str, all: Vec<Value>) -> Answer<Value> {
    let page = state.page(all, request.query("pageToken").as_deref());
    let (items, next) = page.ok_or_else(|| invalid("Invalid value for field 'pageToken'."))?;
    Ok(with_list(next.map_or(json!({}), |token| json!({"nextPageToken": token})), field, items))
}

fn refusal(code: u16, status: &str, message: &str) -> Response {
    Response::json(code, &json!({"error": {"code": code, "message": message, "status": status}}))
}

/// Compute Engine has an older form of error, with reasons and no status.
fn compute_refusal(code: u16, reason: &str, message: &str) -> Response {
    let errors = json!([{"domain": "global", "reason": reason, "message": message}]);
    Response::json(code, &json!({"error": {"code": code, "message": message, "errors": errors}}))
}

fn invalid(message: &str) -> Response {
    refusal(400, "INVALID_ARGUMENT", message)
}

fn not_found(name: &str) -> Response {
    refusal(404, "NOT_FOUND", &format!("Not found: {name}."))
}
