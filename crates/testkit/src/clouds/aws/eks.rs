//! The routes of the EKS API.

use percent_encoding::percent_decode_str;
use serde_json::{Value, json};

use super::node_groups::{self, KUBERNETES, view};
use super::{ACCOUNT, REGION};
use crate::clouds::http::{Answer, Request, Response};
use crate::clouds::state::{Kind, Outcome, State};

const UPDATE_PREFIX: &str = "00000000-0000-0000-0000-";

pub(super) fn answer(state: &mut State, request: &Request) -> Answer {
    if state.injects("throttle", "eks") {
        return Err(refusal(429, "ThrottlingException", "Rate exceeded").header("retry-after", "1"));
    }
    let segments: Vec<_> = request.exchange.path.split('/').collect();
    let route = match &segments[..] {
        ["", "tags", arn] if request.exchange.method == "DELETE" => {
            let arn = percent_decode_str(arn).decode_utf8_lossy();
            let pool = state.pools.values().find(|pool| view(state, pool)["nodegroupArn"] == *arn);
            let name = pool
                .ok_or_else(|| refusal(404, "NotFoundException", "No such resource."))?
                .name
                .clone();
            let key = request.query("tagKeys").unwrap_or_default();
            node_groups::remove(&mut state.pool_mut(&name).settings["tags"], &key);
            return Ok(Response::json(200, &json!({})));
        }
        ["", "clusters", cluster, route @ ..] if *cluster == state.name => route,
        _ => return Err(missing("cluster")),
    };
    if request.exchange.is_write() && state.injects("busy", "eks") {
        return Err(in_use("The cluster has an update in progress."));
    }
    let body = match (request.exchange.method.as_str(), route) {
        ("GET", []) => json!({"cluster": cluster(&state.name)}),
        ("GET", ["node-groups"]) => {
            let all = state.pools.keys().cloned().collect();
            let page = state.page(all, request.query("nextToken").as_deref());
            let (names, next) = page.ok_or_else(|| invalid("The nextToken is not valid."))?;
            json!({"nodegroups": names, "nextToken": next})
        }
        ("POST", ["node-groups"]) => idempotently(state, request, |state, body| {
            let name = node_groups::create(state, body)?;
            Ok(describe(state, &name))
        })?,
        (_, ["node-groups", name, ..]) if !state.pools.contains_key(*name) => {
            return Err(missing("node group"));
        }
        ("GET", ["node-groups", name]) => describe(state, name),
        ("DELETE", ["node-groups", name]) => {
            if !matches!(state.running(&state.pools[*name]), None | Some(Kind::Create)) {
                return Err(in_use("The node group is being updated or deleted."));
            }
            state.pool_mut(name).settings["scalingConfig"]["minSize"] = 0.into();
            state.begin(name, Kind::Delete);
            describe(state, name)
        }
        ("POST", ["node-groups", name, "update-config"]) => {
            idempotently(state, request, |state, body| {
                let id = node_groups::update(state, name, body)?;
                Ok(update(state, id))
            })?
        }
        ("GET", ["updates", id]) => {
            let group = request.query("nodegroupName");
            let id = id.strip_prefix(UPDATE_PREFIX).and_then(|digits| digits.parse().ok());
            let id = id.filter(|&id: &usize| {
                state.operations.get(id).is_some_and(|it| Some(&it.pool) == group.as_ref())
            });
            update(state, id.ok_or_else(|| missing("update"))?)
        }
        _ => return Err(refusal(404, "UnknownOperationException", "No such operation.")),
    };
    Ok(Response::json(200, &body))
}

/// A token that comes again gets its first answer and changes nothing, even after a deletion.
fn idempotently(
    state: &mut State,
    request: &Request,
    act: impl FnOnce(&mut State, &Value) -> Answer<Value>,
) -> Answer<Value> {
    let body = request.json().ok_or_else(|| invalid("The body is not JSON."))?;
    let Some(token) = body["clientRequestToken"].as_str() else { return act(state, &body) };
    let asked = json!([request.exchange.path, body]);
    match state.replays.get(token) {
        Some((first, answer)) if *first == asked => Ok(answer.clone()),
        Some(_) => Err(invalid("The clientRequestToken was used with other parameters.")),
        None => {
            let answer = act(state, &body)?;
            state.replays.insert(token.to_owned(), (asked, answer.clone()));
            Ok(answer)
        }
    }
}

fn cluster(name: &str) -> Value {
    json!({
        "name": name,
        "arn": format!("arn:aws:eks:{REGION}:{ACCOUNT}:cluster/{name}"),
        "status": "ACTIVE",
        "version": KUBERNETES,
        "endpoint": format!("https://{name}.refit.test"),
        "roleArn": format!("arn:aws:iam::{ACCOUNT}:role/cluster"),
    })
}

fn describe(state: &State, name: &str) -> Value {
    json!({"nodegroup": view(state, &state.pools[name])})
}

fn update(state: &State, id: usize) -> Value {
    let status = match state.operations[id].outcome {
        None => "InProgress",
        Some(Outcome::Succeeded) => "Successful",
        Some(Outcome::Canceled) => "Cancelled",
        Some(Outcome::Failed) => "Failed",
    };
    let error = json!({"errorCode": "AccessDenied", "errorMessage": "The service role may not change the group."});
    let errors = Vec::from_iter((status == "Failed").then_some(error));
    json!({"update": {"id": format!("{UPDATE_PREFIX}{id:012}"), "type": "ConfigUpdate", "status": status, "errors": errors}})
}

pub(super) fn refusal(status: u16, code: &str, message: &str) -> Response {
    Response::json(status, &json!({"message": message})).header("x-amzn-errortype", code)
}

pub(super) fn invalid(message: &str) -> Response {
    refusal(400, "InvalidParameterException", message)
}

pub(super) fn in_use(message: &str) -> Response {
    refusal(409, "ResourceInUseException", message)
}

fn missing(what: &str) -> Response {
    refusal(404, "ResourceNotFoundException", &format!("No {what} found for that name."))
}
