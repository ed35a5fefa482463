//! Converts a node pool's JSON. A copy starts from the raw resource, so that no setting is lost.

use refit_model::objects::Taint;
use refit_model::pool::{AutoscalingLimits, NewPool, Pool, Settings, State, ZonalScaling};
use serde_json::{Value, json};

use super::instance_group::InstanceGroup;
use super::machine_type;
use crate::common::CREATOR;
use crate::json::{amount, items, number, strings, text};

/// What GKE only reports, and the two fields that would ask for a pod range of the copy's own.
const NOT_COPIED: [&str; 19] = [
    "/conditions",
    "/config/effectiveCgroupMode",
    "/config/kubeletConfig/reservedResourcesConfig/effectiveCpuReservedMillicore",
    "/config/kubeletConfig/reservedResourcesConfig/effectiveMemoryReservedMib",
    "/etag",
    "/instanceGroupUrls",
    "/kubeletCertInfo",
    "/maintenancePolicy/exclusionUntilEndOfSupport/endTime",
    "/maintenancePolicy/exclusionUntilEndOfSupport/startTime",
    "/management/upgradeOptions",
    "/networkConfig/createPodRange",
    "/networkConfig/networkTierConfig",
    "/networkConfig/podIpv4CidrBlock",
    "/networkConfig/podIpv4RangeUtilization",
    "/podIpv4CidrSize",
    "/selfLink",
    "/status",
    "/statusMessage",
    "/updateInfo",
];

pub(super) const GPUS: &str = "its GPUs";
pub(super) const LOCAL_SSDS: &str = "its local SSDs";
pub(super) const MIN_CPU_PLATFORM: &str = "its minimum CPU platform";

/// Settings that only some machine types support, or that change what a node of one offers.
const SIZE_DEPENDENT: [(&str, &str); 13] = [
    ("/config/accelerators", GPUS),
    ("/config/localSsdCount", LOCAL_SSDS),
    ("/config/ephemeralStorageLocalSsdConfig/localSsdCount", LOCAL_SSDS),
    ("/config/localNvmeSsdBlockConfig/localSsdCount", LOCAL_SSDS),
    ("/config/minCpuPlatform", MIN_CPU_PLATFORM),
    ("/config/reservationAffinity/values", "its Compute Engine reservation"),
    ("/config/confidentialNodes/enabled", "confidential nodes"),
    ("/config/nodeGroup", "its sole-tenant node group"),
    ("/config/advancedMachineFeatures/enableNestedVirtualization", "nested virtualization"),
    ("/config/advancedMachineFeatures/threadsPerCore", "its threads per core"),
    (
        "/config/kubeletConfig/reservedResourcesConfig/cpuReservedMillicore",
        "its reserved resources",
    ),
    ("/config/kubeletConfig/reservedResourcesConfig/memoryReservedMib", "its reserved resources"),
    ("/placementPolicy/type", "compact placement"),
];

const UNSUPPORTED: [(&str, &str); 5] = [
    (
        "/autoscaling/autoprovisioned",
        "node auto-provisioning has created it, and deletes it by itself",
    ),
    ("/autopilotConfig/enabled", "Autopilot manages it"),
    ("/queuedProvisioning/enabled", "it gets nodes only through queued provisioning"),
    ("/config/flexStart", "it gets nodes only through flex-start"),
    ("/placementPolicy/tpuTopology", "it is a TPU slice, whose nodes come and go together"),
];

/// Each as Kubernetes and GKE spell it.
const EFFECTS: [(&str, &str); 3] = [
    ("NoSchedule", "NO_SCHEDULE"),
    ("PreferNoSchedule", "PREFER_NO_SCHEDULE"),
    ("NoExecute", "NO_EXECUTE"),
];

/// GKE sets this label and taint on a sandbox pool, and refuses them in a request.
const SANDBOX: &str = "sandbox.gke.io/runtime";

/// The count is the one that it was created with. Only its instance groups know the present one.
pub(super) fn read(resource: &Value) -> Pool {
    let config = &resource["config"];
    let applying = |table: &'static [(&str, &str)]| {
        table.iter().filter(|(path, _)| is_set(resource, path)).map(|(_, text)| (*text).to_owned())
    };
    let mut size_dependent_settings: Vec<String> = applying(&SIZE_DEPENDENT).collect();
    size_dependent_settings.dedup();
    let mut labels = strings(&config["labels"]);
    let disk_gib = amount(&config["diskSizeGb"]).or(amount(&config["bootDisk"]["sizeGb"]));
    let disk_type = config["diskType"].as_str().or(config["bootDisk"]["diskType"].as_str());
    Pool {
        name: text(&resource["name"]),
        size: text(&config["machineType"]),
        count: number(&resource["initialNodeCount"])
            .unwrap_or(0)
            .saturating_mul(zone_count(resource)),
        counts_per_zone: true,
        settings: settings(resource),
        creator: labels.remove(CREATOR),
        labels,
        taints: taints(resource),
        zones: items(&resource["locations"]).map(text).collect(),
        max_pods: amount(&resource["maxPodsConstraint"]["maxPodsPerNode"])
            .and_then(|it| it.try_into().ok()),
        disk_type: disk_type.map(str::to_owned),
        disk_gib: disk_gib.and_then(|size| size.try_into().ok()),
        is_windows: is_windows(resource),
        is_spot: config["spot"] == true || config["preemptible"] == true,
        state: state(resource),
        unsupported_reason: applying(&UNSUPPORTED).next(),
        size_dependent_settings,
        ..Pool::default()
    }
}

fn is_set(resource: &Value, path: &str) -> bool {
    let unset = [json!(null), json!(false), json!(0), json!("0"), json!(""), json!([])];
    resource.pointer(path).is_some_and(|value| !unset.contains(value))
}

fn is_windows(resource: &Value) -> bool {
    text(&resource["config"]["imageType"]).to_uppercase().starts_with("WINDOWS")
}

fn zone_count(resource: &Value) -> u32 {
    items(&resource["locations"]).count().try_into().unwrap_or(1).max(1)
}

/// The type of each node's GPUs, and their number.
pub(super) fn gpus(resource: &Value) -> Option<(&str, u32)> {
    let gpus = &resource["config"]["accelerators"][0];
    Some((gpus["acceleratorType"].as_str()?, amount(&gpus["acceleratorCount"])?.try_into().ok()?))
}

pub(super) fn taints_arm_nodes(resource: &Value) -> bool {
    resource["config"]["taintConfig"]["architectureTaintBehavior"] != "NONE"
}

/// With those that GKE adds by itself, which it does not always list.
fn taints(resource: &Value) -> Vec<Taint> {
    let config = &resource["config"];
    let listed = items(&config["taints"]).filter_map(|taint| {
        let (effect, _) = EFFECTS.into_iter().find(|(_, own)| taint["effect"] == *own)?;
        Some(Taint {
            key: text(&taint["key"]),
            value: text(&taint["value"]),
            effect: effect.to_owned(),
        })
    });
    let mut taints: Vec<Taint> = listed.collect();
    let is_arm = machine_type::is_arm(&text(&config["machineType"]));
    for (applies, (key, value)) in [
        (is_arm && taints_arm_nodes(resource), machine_type::ARM_TAINT),
        (gpus(resource).is_some(), ("nvidia.com/gpu", "present")),
        (is_set(resource, "/config/sandboxConfig/type"), (SANDBOX, "gvisor")),
        (is_windows(resource), ("node.kubernetes.io/os", "windows")),
    ] {
        if applies && taints.iter().all(|taint| taint.key != key) {
            taints.push(machine_type::no_schedule((key, value)));
        }
    }
    taints
}

/// GKE leaves out a bound that is zero.
fn settings(resource: &Value) -> Settings {
    let autoscaling = &resource["autoscaling"];
    if autoscaling["enabled"] != true {
        return Settings::FROZEN;
    }
    let bound = |field: &str| number(&autoscaling[field]).unwrap_or(0);
    let is_per_zone = bound("totalMaxNodeCount") == 0;
    let [min, max] = if is_per_zone {
        ["minNodeCount", "maxNodeCount"]
            .map(|field| bound(field).saturating_mul(zone_count(resource)))
    } else {
        ["totalMinNodeCount", "totalMaxNodeCount"].map(bound)
    };
    let location_policy = serde_json::from_value(autoscaling["locationPolicy"].clone()).ok();
    Settings {
        bounds: Some(AutoscalingLimits { min, max }),
        zonal: Some(ZonalScaling { is_per_zone, location_policy }),
        ..Settings::FROZEN
    }
}

/// Bounds that were stated per zone stay so, unless the zones cannot share them evenly.
pub(super) fn autoscaling(resource: &Value, settings: Settings) -> Value {
    let Some(AutoscalingLimits { min, max }) = settings.bounds else {
        return json!({"enabled": false});
    };
    let zones = zone_count(resource);
    let is_per_zone = settings.zonal.map_or(zones == 1, |zonal| zonal.is_per_zone);
    let mut autoscaling = if is_per_zone && min % zones == 0 && max % zones == 0 {
        json!({"enabled": true, "minNodeCount": min / zones, "maxNodeCount": max / zones})
    } else {
        json!({"enabled": true, "totalMinNodeCount": min, "totalMaxNodeCount": max})
    };
    if let Some(policy) = settings.zonal.and_then(|zonal| zonal.location_policy) {
        autoscaling["locationPolicy"] = json!(policy);
    }
    autoscaling
}

fn state(resource: &Value) -> State {
    let status = text(&resource["status"]);
    let conditions = items(&resource["conditions"]).map(|condition| &condition["message"]);
    let said = match conditions.chain([&resource["statusMessage"]]).find_map(Value::as_str) {
        Some(message) => format!("GKE says {status}: {message}"),
        None => format!("GKE says {status}"),
    };
    // A paused upgrade shows as running, with the groups of both its halves.
    let is_blue_green = InstanceGroup::all_of(resource).count() > zone_count(resource) as usize;
    match &*status {
        "STOPPING" => State::Deleting,
        "ERROR" => State::Failed(said),
        "RUNNING" | "RUNNING_WITH_ERROR" if is_blue_green => {
            State::Changing("GKE has not finished a blue-green upgrade".to_owned())
        }
        "RUNNING" => State::Settled,
        "RUNNING_WITH_ERROR" => State::Short(said),
        _ => State::Changing(said),
    }
}

/// Combines what a pool, its operations and its groups say. Work under way keeps a shortage's reason.
pub(super) fn overall_state(states: impl IntoIterator<Item = State>) -> State {
    let rank = |state: &State| match state {
        State::Deleting => 0,
        State::Changing(_) => 1,
        State::Failed(_) => 2,
        State::Short(_) => 3,
        State::Settled => 4,
    };
    let mut states: Vec<State> = states.into_iter().collect();
    states.sort_by_key(rank);
    states.retain(|state| *state != State::Settled);
    match &states[..] {
        [State::Changing(what), .., State::Short(why)] => State::Changing(format!("{what}; {why}")),
        _ => states.into_iter().next().unwrap_or_default(),
    }
}

pub(super) fn copy(like: &Value, name: &str, spec: &NewPool, operation: &str) -> Value {
    let mut copy = like.clone();
    NOT_COPIED.into_iter().for_each(|path| remove(&mut copy, path));
    copy["name"] = name.into();
    copy["initialNodeCount"] = spec.count.div_ceil(zone_count(like)).into();
    copy["autoscaling"] = autoscaling(like, Settings { bounds: spec.bounds, ..Settings::FROZEN });
    let config = &mut copy["config"];
    config["machineType"] = json!(spec.size);
    set_boot_disk(config, spec);

    let mut labels = spec.labels.clone().unwrap_or_else(|| strings(&config["labels"]));
    labels.remove(SANDBOX);
    labels.insert(CREATOR.to_owned(), operation.to_owned());
    config["labels"] = json!(labels);
    if let Some(labels) = config.get_mut("resourceLabels").and_then(Value::as_object_mut) {
        labels.retain(|key, _| !key.starts_with("goog-gke"));
    }
    config["taints"] = if let Some(taints) = &spec.taints {
        taints.iter().map(write_taint).collect()
    } else {
        let leaves_arm = !machine_type::is_arm(&spec.size);
        let is_dropped = |taint: &Value| {
            let (key, value) = machine_type::ARM_TAINT;
            taint["key"] == SANDBOX
                || (leaves_arm && taint["key"] == key && taint["value"] == value)
        };
        items(&config["taints"]).filter(|taint| !is_dropped(taint)).cloned().collect()
    };
    copy
}

fn write_taint(taint: &Taint) -> Value {
    let effect = EFFECTS.into_iter().find(|(effect, _)| *effect == taint.effect);
    let effect = effect.map_or("EFFECT_UNSPECIFIED", |(_, own)| own);
    json!({"key": taint.key, "value": taint.value, "effect": effect})
}

/// GKE has the type and the size in two places, which must agree.
fn set_boot_disk(config: &mut Value, spec: &NewPool) {
    let has_both = config["bootDisk"].is_object();
    if let Some(size) = spec.disk_gib {
        config["diskSizeGb"] = size.into();
        if has_both {
            config["bootDisk"]["sizeGb"] = size.to_string().into();
        }
    }
    if let Some(disk_type) = spec.disk_type.as_deref().filter(|new| config["diskType"] != *new) {
        config["diskType"] = disk_type.into();
        if has_both {
            config["bootDisk"]["diskType"] = disk_type.into();
            remove(config, "/bootDisk/provisionedIops");
            remove(config, "/bootDisk/provisionedThroughput");
        }
    }
}

/// A machine type that comes with GPUs accepts no others. The driver and sharing settings stay.
pub(super) fn take_bundled_gpus(copy: &mut Value, machine_type: &Value) {
    let bundled = &machine_type["accelerators"][0];
    if let Some(count) = number(&bundled["guestAcceleratorCount"]) {
        let gpus = &mut copy["config"]["accelerators"][0];
        gpus["acceleratorType"] = bundled["guestAcceleratorType"].clone();
        gpus["acceleratorCount"] = count.to_string().into();
    }
}

fn remove(resource: &mut Value, path: &str) {
    let (parent, field) = path.rsplit_once('/').unwrap_or_default();
    if let Some(parent) = resource.pointer_mut(parent).and_then(Value::as_object_mut) {
        parent.remove(field);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn in_three_zones(mut resource: Value) -> Value {
        resource["locations"] = json!(["a", "b", "c"]);
        resource
    }

    fn spec(changes: &Value) -> NewPool {
        let mut spec = json!({"like": "old", "size": "n2-standard-4", "count": 6});
        spec.as_object_mut().unwrap().extend(changes.as_object().unwrap().clone());
        serde_json::from_value(spec).unwrap()
    }

    #[test]
    fn bounds_are_read_as_totals_and_written_back_as_they_were() {
        for (stated, min, max) in [
            (
                json!({"enabled": true, "minNodeCount": 1, "maxNodeCount": 4, "locationPolicy": "ANY"}),
                3,
                12,
            ),
            (json!({"enabled": true, "totalMinNodeCount": 3, "totalMaxNodeCount": 12}), 3, 12),
        ] {
            let resource = in_three_zones(json!({"autoscaling": stated}));
            let settings = read(&resource).settings;
            assert_eq!(settings.bounds, Some(AutoscalingLimits { min, max }));
            assert_eq!(autoscaling(&resource, settings), stated);
        }
    }

    #[test]
    fn bounds_that_zones_cannot_share_become_totals() {
        let resource = in_three_zones(json!({"autoscaling": {"enabled": true, "maxNodeCount": 2}}));
        let settings = read(&resource).settings;
        let widened = Settings { bounds: settings.bounds.map(|it| it.including(7)), ..settings };
        let expected = json!({"enabled": true, "totalMinNodeCount": 0, "totalMaxNodeCount": 7});
        assert_eq!(autoscaling(&resource, widened), expected);
    }

    #[test]
    fn a_copy_keeps_unknown_settings_and_drops_what_gke_has_added() {
        let taint = |key, value| json!({"key": key, "value": value, "effect": "NO_SCHEDULE"});
        let like = in_three_zones(json!({
            "name": "old", "status": "RUNNING", "etag": "1", "someNewSetting": true,
            "autoscaling": {"enabled": true, "maxNodeCount": 2},
            "networkConfig": {"podRange": "pods", "podIpv4CidrBlock": "10.4.0.0/14"},
            "config": {
                "machineType": "c4a-standard-4",
                "diskType": "hyperdisk-balanced", "diskSizeGb": 100,
                "bootDisk": {"diskType": "hyperdisk-balanced", "sizeGb": "100", "provisionedIops": "3600"},
                "labels": {"team": "shop", SANDBOX: "gvisor"},
                "resourceLabels": {"cost": "shop", "goog-gke-node-pool-provisioning-model": "spot"},
                "taints": [taint("kubernetes.io/arch", "arm64"), taint(SANDBOX, "gvisor"), taint("a", "b")],
            },
        }));
        let expected = in_three_zones(json!({
            "name": "new", "initialNodeCount": 2, "someNewSetting": true,
            "autoscaling": {"enabled": false},
            "networkConfig": {"podRange": "pods"},
            "config": {
                "machineType": "n2-standard-4",
                "diskType": "pd-ssd", "diskSizeGb": 50,
                "bootDisk": {"diskType": "pd-ssd", "sizeGb": "50"},
                "labels": {"team": "shop", CREATOR: "id"},
                "resourceLabels": {"cost": "shop"},
                "taints": [taint("a", "b")],
            },
        }));
        let copy = copy(&like, "new", &spec(&json!({"diskGib": 50, "diskType": "pd-ssd"})), "id");
        assert_eq!(copy, expected);
        let pool = read(&copy);
        assert_eq!((pool.count, pool.creator.as_deref(), pool.labels.len()), (6, Some("id"), 1));
    }

    #[test]
    fn a_copy_takes_the_gpus_that_its_machine_type_comes_with() {
        let gpus = |count| {
            let driver = json!({"gpuDriverVersion": "LATEST"});
            json!({"config": {"accelerators": [
                {"acceleratorType": "nvidia-l4", "acceleratorCount": count, "gpuDriverInstallationConfig": driver},
            ]}})
        };
        let (mut copy, bundled) =
            (gpus("1"), json!({"guestAcceleratorType": "nvidia-l4", "guestAcceleratorCount": 2}));
        take_bundled_gpus(&mut copy, &json!({"accelerators": [bundled]}));
        assert_eq!(copy, gpus("2"));
        assert_eq!(read(&copy).taints[0].to_string(), "nvidia.com/gpu=present:NoSchedule");
    }

    #[test]
    fn a_pool_that_gke_runs_by_itself_is_unsupported() {
        let reason = |resource| read(&resource).unsupported_reason.unwrap_or_default();
        assert!(
            reason(json!({"autoscaling": {"autoprovisioned": true}})).contains("auto-provisioning")
        );
        assert_eq!(reason(json!({"queuedProvisioning": {"enabled": false}})), "");
    }

    #[test]
    fn a_pool_with_two_groups_in_a_zone_is_being_upgraded() {
        let links = ["blue", "green"].map(|name| format!("zones/a/instanceGroupManagers/{name}"));
        let resource = json!({"status": "RUNNING", "locations": ["a"], "instanceGroupUrls": links});
        assert!(
            matches!(read(&resource).state, State::Changing(what) if what.contains("blue-green"))
        );
    }

    #[test]
    fn work_under_way_keeps_the_reason_for_a_shortage() {
        let (changing, short) =
            (State::Changing("creating".into()), State::Short("no stock".into()));
        let states = [State::Settled, short, State::Settled, changing.clone()];
        assert_eq!(overall_state(states), State::Changing("creating; no stock".into()));
        assert_eq!(overall_state([changing, State::Deleting]), State::Deleting);
    }
}
