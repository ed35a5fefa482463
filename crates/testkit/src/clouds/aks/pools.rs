//! Agent pools and their machines.

use serde_json::{Value, json};

use super::operations::{accepted, with_status_link};
use super::rules::{self, require, require_code};
use super::{
    LOCATION, SERVICE, SUBSCRIPTION, cluster_id, invalid, limits, list, node_group, refusal,
};
use crate::Version;
use crate::clouds::http::{Answer, Request, Response};
use crate::clouds::state::{Kind, Machine, Pool, State};
use crate::clouds::{PoolSpec, Provider, items, pairs, sizes, text};

pub(in crate::clouds) fn seed(state: &mut State, spec: &PoolSpec) -> Answer<()> {
    let mut properties = json!({
        "count": spec.count,
        "vmSize": spec.size,
        "mode": if spec.is_system { "System" } else { "User" },
        // As `az` and Terraform usually write it.
        "orchestratorVersion": "1.34",
        "maxPods": 30,
        "osDiskSizeGB": 64,
        "osDiskType": "Managed",
        "osSKU": "Ubuntu",
        "vnetSubnetID": limits::subnet_id(),
        "upgradeSettings": {"maxSurge": "33%"},
        "tags": {"team": "shop"},
        "enableAutoScaling": spec.bounds.is_some(),
        "minCount": spec.bounds.map(|(min, _)| min),
        "maxCount": spec.bounds.map(|(_, max)| max),
    });
    properties["nodeLabels"] = json!((!spec.labels.is_empty()).then_some(&spec.labels));
    properties["nodeTaints"] = json!((!spec.taints.is_empty()).then_some(&spec.taints));
    properties["availabilityZones"] = json!((!spec.zones.is_empty()).then_some(&spec.zones));
    create(state, &spec.name, rules::writable_properties(&json!({"properties": properties}))?)
        .map(drop)
}

pub(in crate::clouds) fn view(state: &State, pool: &Pool) -> Value {
    let mut properties = pool.settings.clone();
    properties["count"] = pool.desired.into();
    properties["eTag"] = etag(pool).into();
    properties["powerState"] = json!({"code": "Running"});
    properties["currentOrchestratorVersion"] = Version::V1_34.release().into();
    properties["nodeImageVersion"] = "AKSUbuntu-2204gen2containerd-202511.07.0".into();
    properties["provisioningState"] = json!(match state.running(pool) {
        Some(Kind::Create) => "Creating",
        Some(Kind::Update) => "Updating",
        Some(Kind::Scale) => "Scaling",
        Some(Kind::Abort) => "Canceling",
        Some(Kind::Delete) => "Deleting",
        None if pool.was_aborted => "Canceled",
        None => "Succeeded",
    });
    if state.is_starved(pool) {
        let message = "Allocation failed. We do not have sufficient capacity for the requested VM size in this region.";
        properties["status"] =
            json!({"provisioningError": {"code": "AllocationFailed", "message": message}});
    }
    json!({
        "id": format!("{}/agentPools/{}", cluster_id(&state.name), pool.name),
        "name": pool.name,
        "type": format!("{SERVICE}/managedClusters/agentPools"),
        "properties": properties,
    })
}

pub(in crate::clouds) fn machine(cluster: &str, pool: &Pool, zone: Option<&str>) -> Machine {
    let (index, settings) = (pool.machines_made, &pool.settings);
    let scale_set = format!("aks-{}-{}-vmss", pool.name, pool.serial);
    let base_36: String = (0..6)
        .rev()
        .filter_map(|place| char::from_digit(index / 36_u32.pow(place) % 36, 36))
        .collect();
    let max_pods = settings["maxPods"].as_u64().unwrap_or_default();
    let node = pool
        .size
        .aks_node(&format!("{scale_set}{base_36}"), max_pods)
        .label("agentpool", &pool.name)
        .label("kubernetes.azure.com/agentpool", &pool.name)
        .label("kubernetes.azure.com/mode", &text(&settings["mode"]).to_lowercase())
        .label("kubernetes.azure.com/cluster", &node_group(cluster))
        .label("topology.kubernetes.io/region", LOCATION);
    let node =
        pairs(&settings["nodeLabels"]).fold(node, |node, (key, value)| node.label(key, value));
    let node = items(&settings["nodeTaints"]).fold(node, |node, taint| node.taint(text(taint)));
    // Azure's cloud provider writes the resource group in lower case.
    let group = format!(
        "subscriptions/{SUBSCRIPTION}/resourceGroups/{}",
        node_group(cluster).to_lowercase()
    );
    let provider_id = format!(
        "azure:///{group}/providers/Microsoft.Compute/virtualMachineScaleSets/{scale_set}/virtualMachines/{index}"
    );
    // Without zones the label holds the fault domain.
    let zone = zone.map_or("0".to_owned(), |zone| format!("{LOCATION}-{zone}"));
    Machine::new(index.to_string(), provider_id, zone, node)
}

pub(super) fn answer(state: &mut State, request: &Request, name: &str, action: &[&str]) -> Answer {
    let method = request.exchange.method.as_str();
    if method != "GET" {
        if action != ["abort"] {
            refuse_if_busy(state, name)?;
        }
        check_preconditions(state, request, name)?;
    }
    let body = || {
        request.json().ok_or_else(|| refusal(400, "InvalidRequestContent", "The body is not JSON."))
    };
    match (method, action, state.pools.get(name)) {
        ("PUT", [], existing) => {
            let properties = rules::writable_properties(&body()?)?;
            let (status, id) = match existing {
                None => (201, create(state, name, properties)?),
                Some(_) => (200, update(state, name, properties)?),
            };
            Ok(with_status_link(
                state,
                id,
                Response::json(status, &view(state, &state.pools[name])),
            ))
        }
        ("DELETE", [], None) => Ok(Response::empty(204)),
        (.., None) => {
            Err(refusal(404, "NotFound", &format!("Could not find the agent pool {name}.")))
        }
        ("GET", [], Some(pool)) => Ok(Response::json(200, &view(state, pool))),
        ("GET", ["machines"], Some(pool)) => {
            let all = pool.machines.iter().map(|it| machine_view(state, pool, it)).collect();
            list(state, request, all)
        }
        ("DELETE", [], Some(_)) => {
            keep_a_system_pool(state, name)?;
            let id = state.begin(name, Kind::Delete);
            Ok(accepted(state, id))
        }
        ("POST", ["deletemachines"], Some(_)) => delete_machines(state, name, &body()?),
        ("POST", ["abort"], Some(_)) => abort(state, name),
        _ => Err(refusal(405, "MethodNotAllowed", "The method is not supported here.")),
    }
}

fn refuse_if_busy(state: &mut State, name: &str) -> Answer<()> {
    if state.pools.get(name).is_some_and(|pool| pool.operation.is_some())
        || state.injects("busy", "arm")
    {
        let message = "Operation is not allowed because there's an in progress operation. Please wait for it to finish before starting a new operation.";
        return Err(refusal(409, "OperationNotAllowed", message));
    }
    Ok(())
}

fn check_preconditions(state: &mut State, request: &Request, name: &str) -> Answer<()> {
    let holds = match (request.header("if-match"), request.header("if-none-match")) {
        (None, None) => true,
        (None, Some("*")) => !state.pools.contains_key(name),
        (Some("*"), None) => state.pools.contains_key(name),
        (Some(expected), None) => {
            if state.pools.contains_key(name) && state.injects("etag", "arm") {
                state.pool_mut(name).revision += 1;
            }
            state.pools.get(name).is_some_and(|pool| etag(pool) == expected.trim_matches('"'))
        }
        _ => return Err(invalid("Give If-Match or If-None-Match: *, and not both.")),
    };
    if holds { Ok(()) } else { Err(refusal(412, "PreconditionFailed", "The ETag does not match.")) }
}

fn etag(pool: &Pool) -> String {
    format!("{:08x}-{:04}", pool.serial, pool.revision)
}

fn create(state: &mut State, name: &str, mut properties: Value) -> Answer<usize> {
    rules::fill_defaults(&mut properties);
    let count = rules::check(name, &properties)?;
    let size = sizes::find(Provider::Aks, text(&properties["vmSize"])).ok_or_else(|| {
        refusal(
            400,
            "VMSizeNotSupported",
            &format!("The VM size {} is not available in {LOCATION}.", properties["vmSize"]),
        )
    })?;
    let zones = items(&properties["availabilityZones"]).map(|zone| text(zone).to_owned()).collect();
    Ok(state.create(name, size, count, zones, properties))
}

fn update(state: &mut State, name: &str, mut properties: Value) -> Answer<usize> {
    let old = &state.pools[name];
    rules::keep_immutable(&old.settings, &mut properties)?;
    rules::fill_defaults(&mut properties);
    if properties["count"].is_null() {
        properties["count"] = old.desired.into();
    }
    let count = rules::check(name, &properties)?;
    let is_scaled = count != old.desired;
    let stays_automatic =
        [&old.settings, &properties].iter().all(|it| it["enableAutoScaling"] == true);
    let keeps_bounds = ["minCount", "maxCount"].iter().all(|it| old.settings[it] == properties[it]);
    require(
        !(is_scaled && stays_automatic && keeps_bounds),
        "A pool that autoscales cannot be scaled by hand.",
    )?;
    if properties["mode"] != "System" {
        keep_a_system_pool(state, name)?;
    }
    let pool = state.pool_mut(name);
    (pool.settings, pool.desired) = (properties, count);
    Ok(state.begin(name, if is_scaled { Kind::Scale } else { Kind::Update }))
}

fn keep_a_system_pool(state: &State, leaving: &str) -> Answer<()> {
    let is_system = |pool: &Pool| {
        pool.settings["mode"] == "System" && state.running(pool) != Some(Kind::Delete)
    };
    let has_another = state.pools.values().any(|pool| pool.name != leaving && is_system(pool));
    let message = "There has to be at least one system agent pool.";
    require_code(has_another || !is_system(&state.pools[leaving]), "OperationNotAllowed", message)
}

fn delete_machines(state: &mut State, name: &str, body: &Value) -> Answer {
    let pool = state.pool_mut(name);
    let names: Vec<_> = items(&body["machineNames"]).map(text).collect();
    let is_named = |machine: &Machine| names.contains(&machine.node.name.as_str());
    let found = pool.machines.iter().filter(|it| is_named(it)).count();
    require(found > 0 && found == names.len(), "machineNames must name machines of this pool.")?;
    require(
        pool.settings["mode"] != "System" || found < pool.machines.len(),
        "A System pool needs a node.",
    )?;
    pool.machines.iter_mut().filter(|it| is_named(it)).for_each(|it| it.is_deleting = true);
    pool.desired = pool.live();
    let id = state.begin(name, Kind::Scale);
    Ok(accepted(state, id))
}

fn abort(state: &mut State, name: &str) -> Answer {
    if matches!(state.running(&state.pools[name]), None | Some(Kind::Abort | Kind::Delete)) {
        return Err(refusal(
            409,
            "OperationNotAllowed",
            "There is no operation that can be aborted.",
        ));
    }
    let pool = state.pool_mut(name);
    pool.desired = pool.live();
    let id = state.begin(name, Kind::Abort);
    Ok(accepted(state, id))
}

fn machine_view(state: &State, pool: &Pool, machine: &Machine) -> Value {
    let name = &machine.node.name;
    json!({
        "id": format!("{}/agentPools/{}/machines/{name}", cluster_id(&state.name), pool.name),
        "name": name,
        "type": format!("{SERVICE}/managedClusters/agentPools/machines"),
        "zones": Vec::from_iter(machine.zone.split_once('-').map(|(_, zone)| zone)),
        "properties": {"resourceId": machine.provider_id.trim_start_matches("azure://")},
    })
}
