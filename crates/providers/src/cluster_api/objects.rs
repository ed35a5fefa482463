//! A MachineDeployment in refit's terms, and the objects that copy one.

use refit_model::Quantity;
use refit_model::objects::{Taint, parse};
use refit_model::pool::{AutoscalingLimits, InstanceType, NewPool, Pool, Settings, State};
use refit_model::redact::LAST_APPLIED;
use serde_json::{Value, json};

use crate::common::CREATOR;
use crate::json::{items, number, strings, text};

pub(super) const CLUSTER_LABEL: &str = "cluster.x-k8s.io/cluster-name";
pub(super) const DEPLOYMENT_LABEL: &str = "cluster.x-k8s.io/deployment-name";
const MIN_SIZE: &str = "cluster.x-k8s.io/cluster-api-autoscaler-node-group-min-size";
const MAX_SIZE: &str = "cluster.x-k8s.io/cluster-api-autoscaler-node-group-max-size";

/// What the infrastructure providers call a machine's size.
const SIZE_FIELDS: [&str; 6] = ["instanceType", "vmSize", "flavor", "machineType", "size", "type"];

/// Labels and annotations that belong to the original alone. A GitOps tool would prune a copy that
/// carried its tracking marks.
const NOT_COPIED: [&str; 10] = [
    LAST_APPLIED,
    "machinedeployment.clusters.x-k8s.io/",
    "capacity.cluster-autoscaler.kubernetes.io/cpu",
    "capacity.cluster-autoscaler.kubernetes.io/memory",
    "capacity.cluster-autoscaler.kubernetes.io/gpu-",
    "argocd.argoproj.io/",
    "app.kubernetes.io/instance",
    "meta.helm.sh/",
    "kustomize.toolkit.fluxcd.io/",
    "helm.toolkit.fluxcd.io/",
];

pub(super) fn size_field(template: &Value) -> Option<&'static str> {
    SIZE_FIELDS.into_iter().find(|field| template["spec"]["template"]["spec"][field].is_string())
}

/// The value of its size field, or if it has none its own name.
pub(super) fn size_of(template: &Value) -> String {
    text(size_field(template).map_or(&template["metadata"]["name"], |field| {
        &template["spec"]["template"]["spec"][field]
    }))
}

/// `None` unless the template's provider reports a capacity for it.
pub(super) fn instance_type(template: &Value) -> Option<InstanceType> {
    let status = &template["status"];
    let amount = |key| parse::<Quantity>(&status["capacity"][key]).ok();
    Some(InstanceType {
        name: size_of(template),
        cpu: amount("cpu")?,
        memory: amount("memory")?,
        gpus: amount("nvidia.com/gpu").and_then(|count| count.units().try_into().ok()).unwrap_or(0),
        architecture: status["nodeInfo"]["architecture"].as_str().map(str::to_owned),
        ..InstanceType::default()
    })
}

pub(super) fn is_paused(object: &Value) -> bool {
    object["spec"]["paused"] == true
        || object["metadata"]["annotations"].get("cluster.x-k8s.io/paused").is_some()
}

/// Why a MachineSet creates no machines. A skew of versions lasts, where an upgrade of the control
/// plane ends.
pub(super) fn failed_preflight(set: &Value) -> Option<State> {
    let status = &set["status"];
    let conditions = items(&status["conditions"]).chain(items(&status["v1beta2"]["conditions"]));
    let mut of_creation =
        conditions.filter(|it| it["type"] == "ScalingUp" || it["type"] == "MachinesCreated");
    let failed =
        of_creation.find(|it| text(&it["message"]).to_lowercase().contains("preflight"))?;
    let message = text(&failed["message"]).split_whitespace().collect::<Vec<_>>().join(" ");
    let why = format!("its MachineSet says: {message}");
    Some(if message.contains("version skew") { State::Failed(why) } else { State::Changing(why) })
}

/// It is listed, so that a command that names it can say why it is left alone.
pub(super) fn read_machine_pool(pool: &Value) -> Pool {
    Pool {
        name: text(&pool["metadata"]["name"]),
        count: number(&pool["spec"]["replicas"]).unwrap_or(1),
        unsupported_reason: Some(
            "it is a MachinePool, and refit changes only MachineDeployments".to_owned(),
        ),
        ..Pool::default()
    }
}

pub(super) fn read(deployment: &Value, template: &Value) -> Pool {
    let (metadata, spec, status) =
        (&deployment["metadata"], &deployment["spec"], &deployment["status"]);
    let bound = |key| metadata["annotations"][key].as_str()?.parse().ok();
    let (count, machine) = (number(&spec["replicas"]).unwrap_or(1), &spec["template"]["spec"]);
    let current =
        number(&status["upToDateReplicas"]).or(number(&status["updatedReplicas"])).unwrap_or(0);
    let all = number(&status["replicas"]).unwrap_or(0);
    let state = if !metadata["deletionTimestamp"].is_null() {
        State::Deleting
    } else if status["phase"] == "Failed" {
        State::Failed("Cluster API says Failed".to_owned())
    } else if status["observedGeneration"] != metadata["generation"]
        || all != count
        || current != count
    {
        let why = failure(status).map(|why| format!("; {why}")).unwrap_or_default();
        State::Changing(format!(
            "Cluster API has {all} machines, {current} of them up to date{why}"
        ))
    } else {
        failure(status).map_or(State::Settled, State::Short)
    };
    let unsupported_reason = if metadata["labels"].get("topology.cluster.x-k8s.io/owned").is_some()
    {
        Some("a ClusterClass topology manages it")
    } else {
        is_paused(deployment).then_some("it is paused")
    };
    let mut labels = strings(&spec["template"]["metadata"]["labels"]);
    labels.retain(|key, _| !key.starts_with("cluster.x-k8s.io/"));
    Pool {
        name: text(&metadata["name"]),
        size: size_of(template),
        count,
        settings: Settings {
            bounds: bound(MIN_SIZE)
                .zip(bound(MAX_SIZE))
                .map(|(min, max)| AutoscalingLimits { min, max }),
            ..Settings::FROZEN
        },
        labels,
        taints: items(&machine["taints"]).filter_map(|taint| parse::<Taint>(taint).ok()).collect(),
        zones: machine["failureDomain"].as_str().map(str::to_owned).into_iter().collect(),
        state,
        creator: metadata["labels"][CREATOR].as_str().map(str::to_owned),
        unsupported_reason: unsupported_reason.map(str::to_owned),
        ..Pool::default()
    }
}

/// Starting machines are not ready either, and only the message tells them from failed ones.
fn failure(status: &Value) -> Option<String> {
    let unready = items(&status["conditions"])
        .find(|found| found["type"] == "MachinesReady" && found["status"] == "False")?;
    Some(text(&unready["message"])).filter(|message| message.to_lowercase().contains("failed"))
}

pub(super) fn bounds_annotations(bounds: Option<AutoscalingLimits>) -> Value {
    json!({MIN_SIZE: bounds.map(|found| found.min.to_string()), MAX_SIZE: bounds.map(|found| found.max.to_string())})
}

/// Its type, labels, annotations and spec, under another name and marked as the operation's.
pub(super) fn copy(original: &Value, name: &str, operation: &str) -> Value {
    let [mut labels, annotations] = ["labels", "annotations"].map(|part| {
        let mut entries = strings(&original["metadata"][part]);
        entries.retain(|key, _| {
            ![MIN_SIZE, MAX_SIZE].iter().chain(&NOT_COPIED).any(|start| key.starts_with(start))
        });
        entries
    });
    labels.insert(CREATOR.to_owned(), operation.to_owned());
    let metadata = json!({"name": name, "labels": labels, "annotations": annotations});
    json!({"apiVersion": original["apiVersion"], "kind": original["kind"], "metadata": metadata, "spec": original["spec"]})
}

pub(super) fn clone(
    like: &Value,
    name: &str,
    template: &str,
    spec: &NewPool,
    operation: &str,
) -> Value {
    let mut deployment = copy(like, name, operation);
    for (key, value) in
        strings(&bounds_annotations(spec.bounds)).into_iter().filter(|_| spec.bounds.is_some())
    {
        deployment["metadata"]["annotations"][key] = value.into();
    }
    deployment["metadata"]["labels"]
        .get_mut(DEPLOYMENT_LABEL)
        .into_iter()
        .for_each(|label| *label = name.into());

    // Neither selector may match the other's machines.
    let old = strings(&like["spec"]["selector"]["matchLabels"]);
    let mut labels = spec
        .labels
        .clone()
        .unwrap_or_else(|| strings(&like["spec"]["template"]["metadata"]["labels"]));
    labels.retain(|key, _| old.contains_key(DEPLOYMENT_LABEL) || !old.contains_key(key));
    let selector = json!({CLUSTER_LABEL: like["spec"]["clusterName"], DEPLOYMENT_LABEL: name});
    labels.extend(strings(&selector));

    let own = &mut deployment["spec"];
    (own["replicas"], own["selector"]) = (spec.count.into(), json!({"matchLabels": selector}));
    own["template"]["metadata"]["labels"] = json!(labels);
    let machine = &mut own["template"]["spec"];
    machine["infrastructureRef"]["name"] = template.into();
    if let Some(taints) =
        spec.taints.as_ref().filter(|taints| !taints.is_empty() || machine["taints"].is_array())
    {
        let each = |Taint { key, value, effect }: &Taint| {
            let mut taint = json!({"key": key, "effect": effect, "propagation": "Always"});
            if !value.is_empty() {
                taint["value"] = json!(value);
            }
            taint
        };
        machine["taints"] =
            if taints.is_empty() { Value::Null } else { taints.iter().map(each).collect() };
    }
    deployment
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_version_skew_is_a_preflight_check_that_stays_failed() {
        let state = |message: &str| {
            let condition = json!({"type": "ScalingUp", "status": "True", "message": message});
            failed_preflight(&json!({"status": {"conditions": [condition]}}))
        };
        let skew = "versions do not conform to kubeadm version skew policy (\"KubeadmVersionSkew\" preflight check failed)";
        assert!(matches!(state(skew), Some(State::Failed(_))));
        let upgrade = "cp is upgrading (\"ControlPlaneIsStable\" preflight check failed)";
        assert!(matches!(state(upgrade), Some(State::Changing(_))));
        assert_eq!(state("Scaling up from 0 to 2 replicas"), None);
    }

    #[test]
    fn a_rollout_under_way_is_a_change_to_wait_for() {
        let state = |current: u32| {
            let status = json!({"replicas": 2, "upToDateReplicas": current});
            read(&json!({"spec": {"replicas": 2}, "status": status}), &Value::Null).state
        };
        assert!(matches!(state(1), State::Changing(_)));
        assert_eq!(state(2), State::Settled);
    }
}
