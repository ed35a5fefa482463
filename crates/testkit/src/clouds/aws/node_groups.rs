//! Managed node groups: their rules, their description and their nodes.

use serde_json::{Value, json};

use super::eks::{in_use, invalid};
use super::{ACCOUNT, REGION, launch_templates, next_instance};
use crate::clouds::http::Answer;
use crate::clouds::state::{Kind, Machine, Outcome, Pool, State};
use crate::clouds::{PoolSpec, Provider, items, number, pairs, sizes, text};
use crate::merge::merge;
use crate::node::split_taint;

pub(super) const KUBERNETES: &str = "1.34";
pub(super) const NO_CAPACITY: &str = "Could not launch On-Demand Instances. InsufficientInstanceCapacity - We currently do not have \
    sufficient capacity in the Availability Zone you requested. Launching EC2 instance failed.";
const EFFECTS: [(&str, &str); 3] = [
    ("NO_SCHEDULE", "NoSchedule"),
    ("NO_EXECUTE", "NoExecute"),
    ("PREFER_NO_SCHEDULE", "PreferNoSchedule"),
];
/// A subnet's id is this and its zone.
pub(super) const SUBNET_PREFIX: &str = "subnet-";

pub(in crate::clouds) fn seed(state: &mut State, spec: &PoolSpec) -> Answer<()> {
    let (min, max) = spec.bounds.unwrap_or((spec.count, spec.count.max(1)));
    let zones = if spec.zones.is_empty() { vec![format!("{REGION}a")] } else { spec.zones.clone() };
    let taints = spec.taints.iter().map(|taint| {
        let (key, value, effect) = split_taint(taint);
        let effect = EFFECTS.iter().find(|(_, it)| *it == effect).map(|(name, _)| name);
        json!({"key": key, "value": value, "effect": effect})
    });
    let is_arm = sizes::find(Provider::Eks, &spec.size).is_some_and(|size| size.is_arm);
    let mut request = json!({
        "nodegroupName": spec.name,
        "instanceTypes": [spec.size],
        "scalingConfig": {"minSize": min, "maxSize": max, "desiredSize": spec.count},
        "subnets": zones.iter().map(|zone| format!("{SUBNET_PREFIX}{zone}")).collect::<Value>(),
        "nodeRole": format!("arn:aws:iam::{ACCOUNT}:role/nodes"),
        "amiType": if is_arm { "AL2023_ARM_64_STANDARD" } else { "AL2023_x86_64_STANDARD" },
        "diskSize": 64,
        "labels": spec.labels,
        "taints": taints.collect::<Value>(),
        "tags": {"team": "shop"},
        "updateConfig": {"maxUnavailablePercentage": 33},
    });
    if spec.has_launch_template {
        let version = launch_templates::seed(state, &spec.size).to_string();
        let template = json!({"id": launch_templates::ID, "version": version});
        merge(
            &mut request,
            json!({"launchTemplate": template, "instanceTypes": null, "diskSize": null}),
        );
    }
    create(state, &request)?;
    state.aws.group_tags.insert(spec.name.clone(), spec.group_tags.clone());
    state.aws.target_groups.insert(spec.name.clone(), spec.target_groups.iter().cloned().collect());
    Ok(())
}

/// Returns the name.
pub(super) fn create(state: &mut State, request: &Value) -> Answer<String> {
    let name = text(&request["nodegroupName"]);
    let is_named_well = name.len() <= 63
        && name.starts_with(|c: char| c.is_ascii_alphanumeric())
        && name.chars().all(|c| c.is_ascii_alphanumeric() || "-_".contains(c));
    require(is_named_well, "The nodegroup name is not valid.")?;
    if state.pools.contains_key(name) {
        return Err(in_use(&format!(
            "NodeGroup already exists with name {name} and cluster name {}",
            state.name
        )));
    }
    let mut settings = json!({
        "scalingConfig": {"minSize": 1, "maxSize": 2, "desiredSize": 2},
        "amiType": "AL2023_x86_64_STANDARD",
        "capacityType": "ON_DEMAND",
        "diskSize": 20,
        "version": KUBERNETES,
        "releaseVersion": "1.34.2-20251209",
        "labels": {},
        "tags": {},
    });
    merge(&mut settings, request.clone());
    remove(&mut settings, "clientRequestToken");
    if settings["updateConfig"].is_null() {
        settings["updateConfig"] = json!({"maxUnavailable": 1});
    }
    let size = match request.get("launchTemplate") {
        Some(_) => apply_template(state, request, &mut settings)?,
        None => text(&settings["instanceTypes"][0]).to_owned(),
    };
    let size = sizes::find(Provider::Eks, &size);
    let size = size.ok_or_else(|| invalid("The instance type is not offered."))?;
    require(
        size.is_arm == text(&settings["amiType"]).contains("ARM"),
        "The instance type is not valid for the amiType.",
    )?;
    require(
        text(&settings["nodeRole"]).starts_with("arn:aws:iam::"),
        "nodeRole must be a role's ARN.",
    )?;
    require(settings["version"] == KUBERNETES, "The version must be the cluster's.")?;
    require(
        pairs(&settings["tags"]).all(|(key, _)| !key.starts_with("aws:")),
        "Tag keys cannot start with aws:.",
    )?;
    let zones = items(&settings["subnets"])
        .map(|id| text(id).strip_prefix(SUBNET_PREFIX).map(str::to_owned));
    let zones = zones.collect::<Option<Vec<_>>>().filter(|zones| !zones.is_empty());
    let zones = zones.ok_or_else(|| invalid("subnets must name subnets."))?;
    let desired = check_changeable(&settings)?;
    state.create(name, size, desired, zones, settings);
    // An earlier group of this name had another Auto Scaling group.
    state.aws.group_tags.remove(name);
    state.aws.target_groups.remove(name);
    Ok(name.to_owned())
}

/// Returns the instance type, which the stand-in's launch template always names.
fn apply_template(state: &State, request: &Value, settings: &mut Value) -> Answer<String> {
    let template = &request["launchTemplate"];
    let is_named = template["id"] == launch_templates::ID && template["name"].is_null();
    let version = launch_templates::find(state, text(&template["version"])).filter(|_| is_named);
    let version =
        version.ok_or_else(|| invalid("Name a launch template by its id or its name."))?;
    for field in ["instanceTypes", "diskSize", "remoteAccess"] {
        require(request[field].is_null(), &format!("{field} belongs in the launch template."))?;
    }
    merge(settings, json!({"diskSize": null, "launchTemplate": {"name": launch_templates::NAME}}));
    Ok(text(&version["launchTemplateData"]["instanceType"]).to_owned())
}

/// Returns the update's id.
pub(super) fn update(state: &mut State, name: &str, request: &Value) -> Answer<usize> {
    if state.faults.failing_updates {
        let id = state.begin(name, Kind::Update);
        (state.operations[id].outcome, state.pool_mut(name).operation) =
            (Some(Outcome::Failed), None);
        return Ok(id);
    }
    let pool = state.pool_mut(name);
    if pool.operation.is_some() {
        return Err(in_use("Nodegroup cannot be updated as it is currently not in Active State"));
    }
    let mut settings = pool.settings.clone();
    settings["scalingConfig"]["desiredSize"] = pool.desired.into();
    if let Some(scaling) = request.get("scalingConfig") {
        merge(&mut settings["scalingConfig"], scaling.clone());
    }
    if let Some(config) = request.get("updateConfig") {
        settings["updateConfig"] = config.clone();
    }
    let (labels, taints) = (&request["labels"], &request["taints"]);
    pairs(&labels["addOrUpdateLabels"])
        .for_each(|(key, value)| settings["labels"][key] = value.into());
    items(&labels["removeLabels"]).for_each(|key| remove(&mut settings["labels"], text(key)));
    let is_touched = |taint: &Value| {
        let mut touched = items(&taints["addOrUpdateTaints"]).chain(items(&taints["removeTaints"]));
        touched.any(|it| it["key"] == taint["key"] && it["effect"] == taint["effect"])
    };
    let kept = items(&pool.settings["taints"]).filter(|taint| !is_touched(taint));
    settings["taints"] = kept.chain(items(&taints["addOrUpdateTaints"])).cloned().collect();
    pool.desired = check_changeable(&settings)?;
    pool.settings = settings;
    Ok(state.begin(name, Kind::Update))
}

/// Returns the desired size.
fn check_changeable(settings: &Value) -> Answer<u32> {
    for (key, _) in pairs(&settings["labels"]) {
        let is_reserved = ["eks.amazonaws.com/", "kubernetes.io/", "k8s.io/"]
            .iter()
            .any(|it| key.starts_with(it));
        require(!is_reserved, &format!("The label {key} has a reserved prefix."))?;
    }
    require(
        items(&settings["taints"]).all(|taint| effect(taint).is_some()),
        "A taint's effect is not valid.",
    )?;
    let limits = ["maxUnavailable", "maxUnavailablePercentage"];
    require(
        limits.iter().any(|it| settings["updateConfig"][it].is_null()),
        "Give maxUnavailable or its percentage, and not both.",
    )?;
    match ["minSize", "desiredSize", "maxSize"]
        .map(|field| number(&settings["scalingConfig"][field]))
    {
        [Some(min), Some(desired), Some(max)] if max >= 1 && (min..=max).contains(&desired) => {
            Ok(desired)
        }
        _ => Err(invalid("desiredSize must be from minSize to maxSize, and maxSize at least 1.")),
    }
}

pub(in crate::clouds) fn view(state: &State, pool: &Pool) -> Value {
    let issue = json!({"code": "AsgInstanceLaunchFailures", "message": NO_CAPACITY, "resourceIds": [group_name(pool)]});
    let status = match state.running(pool) {
        None => "ACTIVE",
        Some(Kind::Create) => "CREATING",
        Some(Kind::Delete) => "DELETING",
        Some(_) => "UPDATING",
    };
    let facts = json!({
        "nodegroupArn": format!("arn:aws:eks:{REGION}:{ACCOUNT}:nodegroup/{}/{}/{}", state.name, pool.name, pool.serial),
        "clusterName": state.name,
        "status": status,
        "scalingConfig": {"desiredSize": pool.desired},
        "resources": {"autoScalingGroups": [{"name": group_name(pool)}]},
        "health": {"issues": Vec::from_iter(state.is_starved(pool).then_some(issue))},
    });
    let mut view = pool.settings.clone();
    merge(&mut view, facts);
    view
}

pub(in crate::clouds) fn machine(_cluster: &str, pool: &Pool, zone: Option<&str>) -> Machine {
    let ((name, id), zone) = (next_instance(), zone.unwrap_or_default());
    let node = pool
        .size
        .eks_node(&name)
        .label("eks.amazonaws.com/nodegroup", &pool.name)
        .label("eks.amazonaws.com/capacityType", text(&pool.settings["capacityType"]))
        .label("topology.kubernetes.io/region", REGION);
    let node =
        pairs(&pool.settings["labels"]).fold(node, |node, (key, value)| node.label(key, value));
    let node = items(&pool.settings["taints"]).fold(node, |node, taint| {
        node.taint(&format!(
            "{}={}:{}",
            text(&taint["key"]),
            text(&taint["value"]),
            effect(taint).unwrap_or_default()
        ))
    });
    let provider_id = format!("aws:///{zone}/{id}");
    Machine::new(id, provider_id, zone.to_owned(), node)
}

pub(super) fn group_name(pool: &Pool) -> String {
    format!("eks-{}-{}", pool.name, pool.serial)
}

/// As Kubernetes spells it.
fn effect(taint: &Value) -> Option<&'static str> {
    EFFECTS.iter().find(|(name, _)| taint["effect"] == *name).map(|(_, effect)| *effect)
}

pub(super) fn remove(object: &mut Value, key: &str) {
    if let Some(fields) = object.as_object_mut() {
        fields.remove(key);
    }
}

fn require(holds: bool, message: &str) -> Answer<()> {
    if holds { Ok(()) } else { Err(invalid(message)) }
}
