//! Workload adapters: what refit knows about each kind of object that makes pods.
//!
//! An [`Adapter`] is plain data, and `adapters.rs` has one for each kind. Other code does not ask
//! whether a workload is a Deployment. It matches on the strategies here, with no wildcard arm, so
//! a kind that reuses them needs no new code, and the compiler lists what a new strategy needs.

mod adapters;
mod rollouts;

use serde_json::{Value, json};

pub use self::adapters::{ADAPTERS, REPLICA_SET};
pub use self::rollouts::{HoldStrategy, RevisionLabel, Revisions, RolloutStrategy, Rollouts};
use crate::Kind;

/// RBAC verbs on a kind.
pub type Access = (&'static [&'static str], Kind);

/// How one kind of workload makes, counts and replaces its pods.
#[derive(Debug)]
pub struct Adapter {
    pub kind: Kind,
    /// The keys that lead to the pod spec, which holds the resources. They end in `template`,
    /// `spec`. The replica count and the selector are siblings of that template.
    pub pod_spec_path: &'static [&'static str],
    pub replicas: Replicas,
    pub pod_controller: PodController,
    /// The labels that its controller adds to each pod.
    pub pod_labels: &'static [(&'static str, LabelValue)],
    /// `None` for a kind whose changed template replaces no pod.
    pub rollouts: Option<Rollouts>,
    pub drain: DrainStrategy,
    pub keep_down: KeepDown,
}

/// How many pods a workload wants, and what tells them apart.
#[derive(Debug, Clone, Copy)]
pub enum Replicas {
    /// `replicas` identical pods.
    Interchangeable,
    /// `replicas` numbered pods, each with its own name and PVCs.
    Ordinal,
    /// One pod on each node that the template selects.
    PerNode,
    /// `parallelism` pods that run to completion, and none while it is suspended.
    Parallelism,
}

/// The object that a pod's controller reference names.
#[derive(Debug, Clone, Copy)]
pub enum PodController {
    /// The workload itself.
    Workload,
    /// One of the workload's ReplicaSets, which is named `WORKLOAD-HASH`.
    ReplicaSet,
    /// One of the workload's Jobs, which is named `WORKLOAD-TIME`.
    Job,
}

/// The value of a label that a controller adds to a pod.
#[derive(Debug, Clone, Copy)]
pub enum LabelValue {
    Revision,
    WorkloadName,
    PodName,
    Ordinal,
}

/// The least disruptive way for a drain to move a workload's pods.
#[derive(Debug, Clone, Copy)]
pub enum DrainStrategy {
    /// A pod is detached from its ReplicaSet, which starts the replacement while the pod serves on.
    /// The journal and the annotations record this by a Deployment's name, so it suits no other kind.
    Surge,
    /// A pod stops, and the drain waits for its replacement.
    StopFirst(ReplicaSource),
    /// A pod runs to completion, so it is evicted or waited for.
    Evict,
    /// A pod runs on every node, so it is not moved.
    Stay,
}

/// Where a drain reads how many pods an owner wants.
#[derive(Debug, Clone, Copy)]
pub enum ReplicaSource {
    Workload,
    ReplicaSet,
    /// Nowhere. The drain waits for the highest number of ready pods that it has seen.
    Unknown,
}

/// How a pod is kept from being replaced, for a volume that grows only while it is not mounted.
#[derive(Debug, Clone, Copy)]
pub enum KeepDown {
    ScaleDeployment,
    RecreateStatefulSet,
    Impossible,
}

impl Kind {
    /// Joins lists of kinds in a constant. `N` is their total length.
    pub const fn concat<const N: usize>(mut lists: &[&[Self]]) -> [Self; N] {
        let mut kinds = [Self::Pod; N];
        let mut unfilled = kinds.as_mut_slice();
        while let [list, later @ ..] = lists {
            let (head, tail) = unfilled.split_at_mut(list.len());
            head.copy_from_slice(list);
            (unfilled, lists) = (tail, later);
        }
        assert!(unfilled.is_empty());
        kinds
    }

    /// `None` for a kind that makes no pods.
    pub fn adapter(self) -> Option<&'static Adapter> {
        ADAPTERS.iter().find(|adapter| adapter.kind == self)
    }

    pub fn rollouts(self) -> Option<Rollouts> {
        self.adapter()?.rollouts
    }

    pub fn is_workload(self) -> bool {
        self.rollouts().is_some()
    }

    /// The keys that lead to the pod spec, in a pod or in anything that makes pods.
    pub fn pod_spec_path(self) -> Option<&'static [&'static str]> {
        if self == Self::Pod { Some(&["spec"]) } else { Some(self.adapter()?.pod_spec_path) }
    }
}

impl Adapter {
    /// Finds an adapter by the kind's name alone, whatever its API group.
    pub fn named(kind: &str) -> Option<&'static Self> {
        ADAPTERS.iter().find(|adapter| adapter.kind.name() == kind)
    }

    /// The part of an object of this kind that has the pod template.
    pub fn spec_of<'a>(&self, object: &'a Value) -> &'a Value {
        let keys = &self.pod_spec_path[..self.pod_spec_path.len() - 2];
        keys.iter().fold(object, |value, key| &value[key])
    }

    /// Turns a patch of a pod spec into a patch of the whole object.
    pub fn pod_spec_patch(&self, patch: Value) -> Value {
        self.pod_spec_path.iter().rfold(patch, |inner, key| json!({*key: inner}))
    }

    /// How many pods a manifest asks for. `None` if it leaves that to the cluster.
    pub fn replicas_in(&self, manifest: &Value) -> Option<u64> {
        let spec = self.spec_of(manifest);
        match self.replicas {
            Replicas::Interchangeable | Replicas::Ordinal => spec["replicas"].as_u64(),
            Replicas::PerNode => None,
            Replicas::Parallelism => {
                let is_suspended = spec["suspend"] == true || manifest["spec"]["suspend"] == true;
                let parallelism = spec["parallelism"].as_u64().unwrap_or(1);
                let completions = spec["completions"].as_u64().unwrap_or(u64::MAX);
                Some(if is_suspended { 0 } else { parallelism.min(completions) })
            }
        }
    }
}

impl Replicas {
    pub fn has_ordinals(self) -> bool {
        match self {
            Self::Ordinal => true,
            Self::Interchangeable | Self::PerNode | Self::Parallelism => false,
        }
    }

    pub fn is_per_node(self) -> bool {
        match self {
            Self::PerNode => true,
            Self::Interchangeable | Self::Ordinal | Self::Parallelism => false,
        }
    }
}

impl DrainStrategy {
    /// For a controller that refit has no adapter for, such as an operator's.
    pub const UNKNOWN_KIND: Self = Self::StopFirst(ReplicaSource::Unknown);

    pub fn replica_source(self) -> ReplicaSource {
        match self {
            Self::Surge => ReplicaSource::Workload,
            Self::StopFirst(source) => source,
            Self::Evict | Self::Stay => ReplicaSource::Unknown,
        }
    }

    /// Whether a pod can lose labels and still be deleted with its workload. Such a workload also
    /// replaces a pod that is still stopping, so a lone pod is stopped by scaling to zero.
    pub fn detaches_pods(self) -> bool {
        match self {
            Self::Surge => true,
            Self::StopFirst(_) | Self::Evict | Self::Stay => false,
        }
    }

    pub fn stays_on_node(self) -> bool {
        match self {
            Self::Stay => true,
            Self::Surge | Self::StopFirst(_) | Self::Evict => false,
        }
    }

    /// What planning and running a drain may need on the workloads of this `kind`.
    pub fn access(self, kind: Kind) -> Option<Access> {
        match self {
            Self::Surge => Some((&["get", "list", "patch"], kind)),
            Self::StopFirst(ReplicaSource::Workload) => Some((&["get", "list"], kind)),
            Self::StopFirst(ReplicaSource::ReplicaSet) => Some((&["list"], Kind::ReplicaSet)),
            Self::StopFirst(ReplicaSource::Unknown) | Self::Evict | Self::Stay => None,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::objects::{Workload, parse};
    use crate::snapshot::{KINDS, Snapshot};

    fn object(adapter: &Adapter) -> Value {
        let mut object = adapter.pod_spec_patch(json!({"containers": [{"name": "app"}]}));
        object["apiVersion"] = adapter.kind.api_version().into();
        object["kind"] = adapter.kind.name().into();
        object["metadata"] = json!({"name": "web"});
        object
    }

    #[test]
    fn each_adapter_uses_only_strategies_that_suit_its_kind() {
        for adapter @ Adapter { kind, .. } in ADAPTERS {
            assert!(adapter.pod_spec_path.ends_with(&["template", "spec"]), "{kind}");
            if kind.is_workload() {
                // A resize reads `spec.template`, and sends strategic merge patches, which custom
                // resources refuse. The operator's webhook and RBAC rules cover this group only.
                assert_eq!(adapter.pod_spec_path, ["spec", "template", "spec"], "{kind}");
                assert_eq!(kind.api_version(), "apps/v1", "{kind}");
            }
            assert_eq!(kind.is_workload(), Kind::WORKLOADS.contains(kind), "{kind}");
            assert!(!adapter.drain.detaches_pods() || *kind == Kind::Deployment, "{kind}");
            if let ReplicaSource::Workload = adapter.drain.replica_source() {
                assert!(kind.is_workload(), "{kind}");
            }
            match adapter.keep_down {
                KeepDown::ScaleDeployment => assert_eq!(*kind, Kind::Deployment),
                KeepDown::RecreateStatefulSet => assert_eq!(*kind, Kind::StatefulSet),
                KeepDown::Impossible => {}
            }
        }
    }

    #[test]
    fn a_snapshot_holds_each_kind_that_can_be_resized_and_no_other_as_a_workload() {
        for adapter @ Adapter { kind, .. } in ADAPTERS {
            assert_eq!(parse::<Workload>(&object(adapter)).is_ok(), kind.is_workload(), "{kind}");
            let mut snapshot = Snapshot::default();
            snapshot.add(&object(adapter)).unwrap();
            let found = snapshot.workload(*kind, "", "web").filter(|_| KINDS.contains(kind));
            let container = found.and_then(|workload| workload.pod_spec().container("app"));
            assert_eq!(container.is_some(), kind.is_workload(), "{kind}");
        }
    }

    #[test]
    fn a_cron_job_keeps_its_pods_in_its_job_template() {
        let adapter = Kind::CronJob.adapter().unwrap();
        let mut manifest = object(adapter);
        let job = &mut manifest["spec"]["jobTemplate"]["spec"];
        assert_eq!(job["template"]["spec"]["containers"][0]["name"], "app");
        (job["parallelism"], job["completions"]) = (5.into(), 3.into());
        assert_eq!(adapter.replicas_in(&manifest), Some(3));
        manifest["spec"]["suspend"] = true.into();
        assert_eq!(adapter.replicas_in(&manifest), Some(0));
    }
}
