//! Node pools. A pool's `settings` hold its resource as it was written, and each zone's target size.

use serde_json::{Value, json};

use super::operations::{self, STOCKOUT};
use super::{PROJECT, REGION, SUBNET, ZONES, catalog, groups, invalid, not_found, refusal};
use crate::Version;
use crate::clouds::http::{Answer, Request};
use crate::clouds::state::{Kind, Machine, Pool, State};
use crate::clouds::{PoolSpec, Provider, items, number, pairs, sizes, text};
use crate::node::split_taint;

const EFFECTS: [(&str, &str); 3] = [
    ("NO_SCHEDULE", "NoSchedule"),
    ("PREFER_NO_SCHEDULE", "PreferNoSchedule"),
    ("NO_EXECUTE", "NoExecute"),
];

pub(super) fn version() -> String {
    format!("{}-gke.1000", Version::V1_34.release())
}

/// The spec's count and bounds are totals, which its zones must share evenly.
pub(in crate::clouds) fn seed(state: &mut State, spec: &PoolSpec) -> Answer<()> {
    let per_zone = |total: u32| total / u32::try_from(spec.zones.len()).unwrap_or(1).max(1);
    let taints = spec.taints.iter().map(|taint| {
        let (key, value, effect) = split_taint(taint);
        let effect = EFFECTS.iter().find(|(_, own)| *own == effect).map(|(own, _)| own);
        json!({"key": key, "value": value, "effect": effect})
    });
    let autoscaling = spec.bounds.map_or(json!({}), |(min, max)| {
        json!({"enabled": true, "minNodeCount": per_zone(min), "maxNodeCount": per_zone(max), "locationPolicy": "ANY"})
    });
    let resource = json!({
        "name": spec.name,
        "initialNodeCount": per_zone(spec.count),
        "locations": spec.zones,
        "version": version(),
        "autoscaling": autoscaling,
        "config": {
            "machineType": spec.size,
            "diskType": "pd-balanced",
            "diskSizeGb": 50,
            "bootDisk": {"diskType": "pd-balanced", "sizeGb": "50"},
            "imageType": "COS_CONTAINERD",
            "labels": spec.labels,
            "taints": taints.collect::<Value>(),
            "resourceLabels": {"team": "shop"},
            "serviceAccount": format!("nodes@{PROJECT}.iam.gserviceaccount.com"),
        },
        "management": {"autoRepair": true, "autoUpgrade": true},
        "maxPodsConstraint": {"maxPodsPerNode": "32"},
        "networkConfig": {"podRange": "pods", "subnetwork": SUBNET, "enablePrivateNodes": true},
        "upgradeSettings": {"maxSurge": 2, "strategy": "SURGE"},
    });
    create(state, resource).map(drop)
}

pub(in crate::clouds) fn view(state: &State, pool: &Pool) -> Value {
    let mut view = pool.settings["resource"].clone();
    let links =
        pool.zones.iter().map(|zone| groups::link(zone, &groups::name(&state.name, pool, zone)));
    view["instanceGroupUrls"] = links.collect();
    view["etag"] = etag(pool).into();
    view["podIpv4CidrSize"] = 26.into();
    view["config"]["effectiveCgroupMode"] = "EFFECTIVE_CGROUP_MODE_V2".into();
    view["config"]["resourceLabels"]["goog-gke-node-pool-provisioning-model"] = "on-demand".into();
    view["networkConfig"]["podIpv4CidrBlock"] = "10.4.0.0/14".into();
    view["networkConfig"]["podIpv4RangeUtilization"] = 0.01.into();
    // An update shows only in its operation.
    view["status"] = json!(match state.running(pool) {
        Some(Kind::Create) => "PROVISIONING",
        Some(Kind::Delete) => "STOPPING",
        None if pool.was_aborted => "ERROR",
        _ => "RUNNING",
    });
    if pool.was_aborted {
        view["conditions"] = json!([{"code": "GCE_STOCKOUT", "message": STOCKOUT}]);
    }
    view
}

/// Each group fills its own zone, however many machines the others have.
pub(in crate::clouds) fn machine(cluster: &str, pool: &Pool, _emptiest: Option<&str>) -> Machine {
    let zone = pool.zones.iter().rev().max_by_key(|zone| groups::lacking(pool, zone));
    let zone = zone.expect("a pool has a zone");
    let resource = &pool.settings["resource"];
    let stem = groups::name(cluster, pool, zone);
    let name = format!("{}-{:04x}", stem.trim_end_matches("-grp"), pool.machines_made);
    let max_pods = text(&resource["maxPodsConstraint"]["maxPodsPerNode"]).parse().unwrap_or(110);
    let node = (pool.size.gke_node(&name, max_pods))
        .label("cloud.google.com/gke-nodepool", &pool.name)
        .label("cloud.google.com/gke-boot-disk", text(&resource["config"]["diskType"]))
        .label("cloud.google.com/machine-family", catalog::series(pool.size))
        .label("topology.kubernetes.io/region", REGION);
    let node = pairs(&resource["config"]["labels"])
        .fold(node, |node, (key, value)| node.label(key, value));
    let node = items(&resource["config"]["taints"]).fold(node, |node, taint| {
        let effect = effect(taint).unwrap_or_default();
        node.taint(&format!("{}={}:{effect}", text(&taint["key"]), text(&taint["value"])))
    });
    let node =
        if pool.size.is_arm { node.taint("kubernetes.io/arch=arm64:NoSchedule") } else { node };
    Machine::new(name.clone(), format!("gce://{PROJECT}/{zone}/{name}"), zone.clone(), node)
}

/// Returns the operation's id.
pub(super) fn change(state: &mut State, request: &Request, path: &[&str]) -> Answer<usize> {
    operations::refuse_if_busy(state)?;
    let (method, body) = (request.exchange.method.as_str(), request.json().unwrap_or_default());
    let [target] = path else { return create(state, body["nodePool"].clone()) };
    let (name, verb) = target.split_once(':').unwrap_or((target, ""));
    if !state.pools.contains_key(name) {
        return Err(not_found(name));
    }
    match (method, verb) {
        ("DELETE", "") => return Ok(state.begin(name, Kind::Delete)),
        ("POST", "setAutoscaling") => {
            state.pool_mut(name).settings["resource"]["autoscaling"] =
                autoscaling(&body["autoscaling"])?;
        }
        ("PUT", "") => update_labels(state, name, &body)?,
        _ => return Err(not_found(target)),
    }
    Ok(state.begin(name, Kind::Update))
}

fn update_labels(state: &mut State, name: &str, body: &Value) -> Answer<()> {
    let is_harmless = pairs(body).all(|(field, _)| ["labels", "etag"].contains(&field));
    require(is_harmless, "This stand-in makes no update that would replace nodes.")?;
    if state.injects("etag", "container") {
        state.pool_mut(name).revision += 1;
    }
    let pool = state.pool_mut(name);
    if body["etag"].as_str().is_some_and(|expected| expected != etag(pool)) {
        return Err(refusal(409, "ABORTED", "The etag does not match."));
    }
    pool.settings["resource"]["config"]["labels"] = body["labels"]["labels"].clone();
    Ok(())
}

fn create(state: &mut State, mut resource: Value) -> Answer<usize> {
    let name = text(&resource["name"]).to_owned();
    let is_allowed = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit() || c == '-';
    let is_name =
        name.starts_with(|c: char| c.is_ascii_lowercase()) && name.chars().all(is_allowed);
    require(
        is_name && name.len() <= 40,
        "Node_pool.name must be a DNS label of at most 40 characters.",
    )?;
    if state.pools.contains_key(&name) {
        return Err(refusal(409, "ALREADY_EXISTS", &format!("Already exists: {name}.")));
    }
    if items(&resource["locations"]).next().is_none() {
        resource["locations"] = json!([ZONES[0]]);
    }
    resource["autoscaling"] = autoscaling(&resource["autoscaling"])?;
    let (config, zones) =
        (&resource["config"], items(&resource["locations"]).map(text).collect::<Vec<_>>());
    let size = sizes::find(Provider::Gke, text(&config["machineType"]));
    let size = size.filter(|size| zones.iter().all(|zone| catalog::is_offered(size, zone)));
    let size = size.ok_or_else(|| invalid("The machine type is not available in every zone."))?;
    let needs_hyperdisk = catalog::series(size) == "n4";
    require(
        text(&config["diskType"]).starts_with("hyperdisk") == needs_hyperdisk,
        "The disk type cannot be used by the machine type.",
    )?;
    require(
        config["bootDisk"]["diskType"] == config["diskType"]
            && text(&config["bootDisk"]["sizeGb"]).parse().ok() == number(&config["diskSizeGb"]),
        "boot_disk must agree with disk_type and disk_size_gb.",
    )?;
    require(
        items(&config["taints"]).all(|taint| effect(taint).is_some()),
        "A taint needs an effect.",
    )?;

    let per_zone = number(&resource["initialNodeCount"]).unwrap_or(0);
    let count = zones.iter().map(|_| per_zone).sum();
    if !catalog::has_quota_for(state, size, count) {
        let message = "Insufficient regional quota to satisfy request.";
        return Err(refusal(403, "PERMISSION_DENIED", message));
    }
    let targets: Value = zones.iter().map(|&zone| (zone, per_zone)).collect();
    let zones = zones.into_iter().map(str::to_owned).collect();
    Ok(state.create(
        &name,
        size,
        count,
        zones,
        json!({"resource": resource, "targetSizes": targets}),
    ))
}

/// Checks the bounds, and returns them as GKE keeps them: with no zeros, and nothing once disabled.
fn autoscaling(asked: &Value) -> Answer<Value> {
    let Some(mut fields) = asked.as_object().filter(|_| asked["enabled"] == true).cloned() else {
        return Ok(json!({}));
    };
    let [min, max, total_min, total_max] =
        ["minNodeCount", "maxNodeCount", "totalMinNodeCount", "totalMaxNodeCount"]
            .map(|field| number(&asked[field]).unwrap_or(0));
    require((max > 0) != (total_max > 0), "Give either max_node_count or total_max_node_count.")?;
    require(min <= max && total_min <= total_max, "The minimum exceeds the maximum.")?;
    fields.retain(|_, value| *value != 0);
    fields.entry("locationPolicy").or_insert("BALANCED".into());
    Ok(fields.into())
}

fn effect(taint: &Value) -> Option<&'static str> {
    EFFECTS.into_iter().find(|(own, _)| taint["effect"] == *own).map(|(_, effect)| effect)
}

fn etag(pool: &Pool) -> String {
    format!("{:08x}-{:04}", pool.serial, pool.revision)
}

fn require(holds: bool, message: &str) -> Answer<()> {
    if holds { Ok(()) } else { Err(invalid(message)) }
}
