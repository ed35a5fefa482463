//! The rules that kube-scheduler's output never names, such as overhead or `minDomains`.
//!
//! Such a rule mattered to a decision if the engine, which agreed with kube-scheduler on the whole
//! input, decides otherwise once the rule's part of the input is erased.

use std::collections::BTreeSet;

use refit_model::Kind;
use serde_json::Value;

use self::Erasure::{Arrivals, Objects, Staying, Without};
use crate::oracle::Answer;
use crate::replay::predict;
use crate::transcript::Transcript;

pub(crate) enum Erasure {
    /// Edits the pods that are being scheduled.
    Arrivals(fn(&mut Value)),
    /// Edits the other objects of a kind.
    Objects(Kind, fn(&mut Value)),
    /// Removes the objects of a kind.
    Without(Kind),
    /// Forgets the placement of earlier pods.
    Staying,
}

pub(crate) const INFERRED_RULES: &[(&str, Erasure)] = &[
    ("init containers", Arrivals(|pod| retain(pod, "initContainers", &is_sidecar))),
    (
        "sidecars",
        Arrivals(|pod| retain(pod, "initContainers", &|container| !is_sidecar(container))),
    ),
    ("overhead", Arrivals(|pod| erase(pod, "overhead"))),
    ("pod-level resources", Arrivals(|pod| erase_at(pod, "/spec", "resources"))),
    ("pods in mid-resize", Objects(Kind::Pod, |pod| erase(pod, "containerStatuses"))),
    (
        "infeasible resizes",
        Objects(Kind::Pod, |pod| {
            retain(pod, "conditions", &|condition| condition["reason"] != "Infeasible")
        }),
    ),
    (
        "tolerations",
        Arrivals(|pod| {
            retain(pod, "tolerations", &|toleration| toleration["tolerationSeconds"].is_number())
        }),
    ),
    ("nodeSelector", Arrivals(|pod| erase(pod, "nodeSelector"))),
    ("affinity: namespaceSelector", Arrivals(|pod| erase(pod, "namespaceSelector"))),
    ("affinity: matchLabelKeys", Arrivals(|pod| unmerge(pod, "affinity", "In"))),
    ("affinity: mismatchLabelKeys", Arrivals(|pod| unmerge(pod, "affinity", "NotIn"))),
    ("spread: nodeAffinityPolicy", Arrivals(|pod| erase(pod, "nodeAffinityPolicy"))),
    ("spread: nodeTaintsPolicy", Arrivals(|pod| erase(pod, "nodeTaintsPolicy"))),
    ("spread: minDomains", Arrivals(|pod| erase(pod, "minDomains"))),
    ("spread: two constraints on one key", Arrivals(keep_one_constraint_per_key)),
    ("spread: matchLabelKeys", Arrivals(erase_spread_label_keys)),
    ("spread: terminating pods", Objects(Kind::Pod, revive_unless_preempted)),
    ("default spread: Services", Without(Kind::Service)),
    ("default spread: ReplicaSets", Without(Kind::ReplicaSet)),
    ("default spread: StatefulSets", Without(Kind::StatefulSet)),
    ("default spread: ReplicationControllers", Without(Kind::ReplicationController)),
    ("volumes: static binding", Objects(Kind::PersistentVolume, |volume| erase(volume, "status"))),
    (
        "volumes: allowedTopologies",
        Objects(Kind::StorageClass, |class| erase(class, "allowedTopologies")),
    ),
    (
        "volumes: selected node",
        Objects(Kind::PersistentVolumeClaim, |claim| {
            erase(claim, "volume.kubernetes.io/selected-node")
        }),
    ),
    ("volumes: leftover attachments", Without(Kind::VolumeAttachment)),
    ("devices: CEL selectors", Objects(Kind::ResourceClaim, |claim| erase(claim, "selectors"))),
    ("devices: constraints", Objects(Kind::ResourceClaim, |claim| erase(claim, "constraints"))),
    (
        "devices: prioritized lists",
        Objects(Kind::ResourceClaim, |claim| {
            retain(claim, "firstAvailable", &|choice| choice["name"] == "choice-0")
        }),
    ),
    (
        "devices: shared counters",
        Objects(Kind::ResourceSlice, |slice| erase(slice, "consumesCounters")),
    ),
    ("devices: taints", Objects(Kind::ResourceSlice, |slice| erase(slice, "taints"))),
    ("devices: taint rules", Without(Kind::DeviceTaintRule)),
    ("devices: tolerations", Objects(Kind::ResourceClaim, |claim| erase(claim, "tolerations"))),
    ("preemption: disruption budgets", Without(Kind::PodDisruptionBudget)),
    ("nominated node of another pod", Objects(Kind::Pod, |pod| erase(pod, "nominatedNodeName"))),
    ("nominated node of the pod itself", Arrivals(|pod| erase(pod, "nominatedNodeName"))),
    ("pods placed earlier", Staying),
];

impl Erasure {
    pub(crate) fn decisions_changed(&self, original: &Transcript) -> usize {
        let erased = self.apply(original);
        let pairs = || original.answers.iter().zip(&erased.answers);
        let changes_all = erased.objects != original.objects
            || pairs().any(|(old, new)| old.stays_on != new.stays_on);
        let is_affected: Vec<_> =
            pairs().map(|(old, new)| changes_all || old.pod != new.pod).collect();
        if !is_affected.contains(&true) {
            return 0;
        }
        let predictions = predict(&erased, |index| is_affected[index]);
        let differs = |(answer, prediction): &(&Answer, Option<_>)| {
            prediction.as_ref().is_some_and(|decision| *decision != answer.decision)
        };
        original.answers.iter().zip(predictions).filter(differs).count()
    }

    fn apply(&self, original: &Transcript) -> Transcript {
        let mut transcript = original.clone();
        let Transcript { objects, answers, .. } = &mut transcript;
        match *self {
            Arrivals(edit) => answers.iter_mut().for_each(|answer| edit(&mut answer.pod)),
            Objects(kind, edit) => {
                objects.iter_mut().filter(|object| Kind::of(object) == Some(kind)).for_each(edit)
            }
            Without(kind) => objects.retain(|object| Kind::of(object) != Some(kind)),
            Staying => answers.iter_mut().for_each(|answer| answer.stays_on = None),
        }
        transcript
    }
}

fn is_sidecar(container: &Value) -> bool {
    container["restartPolicy"] == "Always"
}

/// Takes out what the API server merged into the selectors under a field of the spec.
fn unmerge(pod: &mut Value, field: &str, operator: &str) {
    if let Some(part) = pod["spec"].get_mut(field) {
        retain(part, "matchExpressions", &|found| {
            found["key"] != "revision" || found["operator"] != operator
        });
    }
}

fn erase_spread_label_keys(pod: &mut Value) {
    unmerge(pod, "topologySpreadConstraints", "In");
    erase(pod, "matchLabelKeys");
}

fn keep_one_constraint_per_key(pod: &mut Value) {
    if let Some(Value::Array(constraints)) = pod["spec"].get_mut("topologySpreadConstraints") {
        let mut keys = BTreeSet::new();
        constraints.retain(|constraint| keys.insert(constraint["topologyKey"].to_string()));
    }
}

/// Only topology spread looks at a pod that is terminating for another reason.
fn revive_unless_preempted(pod: &mut Value) {
    if !pod["status"].to_string().contains("PreemptionByScheduler") {
        erase(pod, "deletionTimestamp");
    }
}

fn erase_at(object: &mut Value, pointer: &str, field: &str) {
    if let Some(Value::Object(fields)) = object.pointer_mut(pointer) {
        fields.remove(field);
    }
}

/// Removes `field` at any depth.
fn erase(value: &mut Value, field: &str) {
    visit(value, &|part| erase_at(part, "", field));
}

/// Filters every list named `field`, at any depth.
fn retain(value: &mut Value, field: &str, keep: &dyn Fn(&Value) -> bool) {
    visit(value, &|part| {
        if let Some(Value::Array(items)) = part.get_mut(field) {
            items.retain(keep);
        }
    });
}

fn visit(value: &mut Value, edit: &dyn Fn(&mut Value)) {
    edit(value);
    match value {
        Value::Object(fields) => fields.values_mut().for_each(|part| visit(part, edit)),
        Value::Array(items) => items.iter_mut().for_each(|part| visit(part, edit)),
        _ => {}
    }
}
