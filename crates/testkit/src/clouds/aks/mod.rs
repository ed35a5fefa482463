//! Azure Resource Manager, as far as AKS agent pools need it.

mod catalog;
mod identity;
mod limits;
mod operations;
mod pools;
mod rules;

use serde_json::{Value, json};

pub(super) use self::pools::{machine, seed, view};
use super::http::{Answer, Request, Response};
use super::state::State;
use super::variables;
use crate::Version;

const SUBSCRIPTION: &str = "11111111-2222-3333-4444-555555555555";
const GROUP: &str = "Shop";
const LOCATION: &str = "eastus";
const SERVICE: &str = "Microsoft.ContainerService";

pub(super) fn env(origin: &str) -> Vec<(String, String)> {
    variables(&[
        ("AZURE_RESOURCE_MANAGER_ENDPOINT", origin),
        ("AZURE_AUTHORITY_HOST", origin),
        ("REFIT_AZURE_PRICES_ENDPOINT", origin),
        ("AZURE_TENANT_ID", identity::TENANT),
        ("AZURE_CLIENT_ID", identity::CLIENT),
        ("AZURE_CLIENT_SECRET", identity::SECRET),
    ])
}

pub(super) fn cluster_id(name: &str) -> String {
    format!(
        "/subscriptions/{SUBSCRIPTION}/resourceGroups/{GROUP}/providers/{SERVICE}/managedClusters/{name}"
    )
}

fn node_group(cluster: &str) -> String {
    format!("MC_{GROUP}_{cluster}_{LOCATION}")
}

pub(super) fn answer(state: &mut State, request: &Request) -> Answer {
    let segments: Vec<_> = request.exchange.path.split('/').skip(1).collect();
    match (request.exchange.method.as_str(), &segments[..]) {
        ("POST", [tenant, "oauth2", "v2.0", "token"]) => {
            identity::for_client(state, request, tenant)
        }
        ("GET", ["metadata", "identity", "oauth2", "token"]) => {
            identity::for_machine(state, request)
        }
        ("GET", ["msi", "token"]) => identity::for_app(state, request),
        ("GET", ["api", "retail", "prices"]) => catalog::prices(state, request),
        _ => manage(state, request, &segments),
    }
}

fn manage(state: &mut State, request: &Request, segments: &[&str]) -> Answer {
    identity::authenticate(state, request)?;
    if request.query("api-version").is_none() {
        return Err(refusal(
            400,
            "MissingApiVersionParameter",
            "The api-version query parameter is required.",
        ));
    }
    if state.injects("throttle", "arm") {
        return Err(refusal(429, "Throttled", "Too many requests.").header("retry-after", "1"));
    }
    // Resource Manager ignores the case of a path.
    let path = request.exchange.path.to_lowercase();
    let lower: Vec<_> = path.split('/').skip(1).collect();
    let ["subscriptions", SUBSCRIPTION, rest @ ..] = &lower[..] else {
        return Err(refusal(404, "SubscriptionNotFound", "The subscription could not be found."));
    };
    let is_ours =
        format!("{path}/").starts_with(&format!("{}/", cluster_id(&state.name).to_lowercase()));
    match (request.exchange.method.as_str(), rest) {
        ("GET", ["providers", "microsoft.compute", "skus"]) => catalog::skus(state, request),
        ("GET", ["providers", "microsoft.compute", "locations", LOCATION, "usages"]) => {
            Ok(limits::quotas(state))
        }
        ("GET", [_, _, _, "microsoft.network", "virtualnetworks", "shop", "usages"]) => {
            Ok(limits::subnets(state))
        }
        ("GET", ["providers", "microsoft.containerservice", "managedclusters"]) => {
            // A neighbour comes first, so that a client has to look for the right one.
            list(state, request, vec![cluster("neighbour"), cluster(&state.name)])
        }
        ("GET", ["providers", "microsoft.containerservice", "locations", LOCATION, kind, id]) => {
            operations::poll(state, kind, id)
        }
        ("GET", [_, _, _, _, _, _]) if is_ours => Ok(Response::json(200, &cluster(&state.name))),
        ("GET", [_, _, _, _, _, _, "agentpools"]) if is_ours => {
            let all = state.pools.values().map(|pool| view(state, pool)).collect();
            list(state, request, all)
        }
        (_, [_, _, _, _, _, _, "agentpools", _, action @ ..]) if is_ours => {
            pools::answer(state, request, segments[9], action)
        }
        _ => Err(refusal(404, "ResourceNotFound", &format!("The resource {path} was not found."))),
    }
}

fn cluster(name: &str) -> Value {
    json!({
        "id": cluster_id(name),
        "name": name,
        "type": format!("{SERVICE}/ManagedClusters"),
        "location": LOCATION,
        "properties": {
            "provisioningState": "Succeeded",
            "powerState": {"code": "Running"},
            "kubernetesVersion": Version::V1_34.release(),
            "currentKubernetesVersion": Version::V1_34.release(),
            "networkProfile": {"networkPlugin": "azure"},
            "nodeResourceGroup": node_group(name),
            "fqdn": format!("{name}.refit.test"),
        },
    })
}

fn list(state: &mut State, request: &Request, all: Vec<Value>) -> Answer {
    let (value, next) = page(state, request, all)?;
    let mut body = json!({"value": value});
    if let Some(next) = next {
        body["nextLink"] = format!("{}{next}", link_origin(state)).into();
    }
    Ok(Response::json(200, &body))
}

/// The page's items, and the path and query of the next one.
fn page(
    state: &mut State,
    request: &Request,
    all: Vec<Value>,
) -> Answer<(Vec<Value>, Option<String>)> {
    let page = state.page(all, request.query("skipToken").as_deref());
    let (items, next) = page.ok_or_else(|| invalid("The skip token is not valid."))?;
    let exchange = &request.exchange;
    let kept: Vec<_> =
        exchange.query.split('&').filter(|it| !it.starts_with("skipToken=")).collect();
    Ok((items, next.map(|token| format!("{}?{}&skipToken={token}", exchange.path, kept.join("&")))))
}

fn link_origin(state: &State) -> &str {
    if state.faults.foreign_links { &state.foreign_origin } else { &state.origin }
}

fn refusal(status: u16, code: &str, message: &str) -> Response {
    Response::json(status, &json!({"error": {"code": code, "message": message}}))
}

fn invalid(message: &str) -> Response {
    refusal(400, "InvalidParameter", message)
}
