//! The workload under which a pod's use is kept.

use rustc_hash::FxHashMap;

use crate::objects::{Meta, Pod, PodOwner};
use crate::snapshot::Snapshot;
use crate::{Kind, ObjectRef};

/// The controllers of a snapshot's ReplicaSets and Jobs.
#[derive(Debug, Default)]
pub struct Owners(FxHashMap<(Kind, String, String), ObjectRef>);

impl Owners {
    pub fn new(snapshot: &Snapshot) -> Self {
        let sets = snapshot.replica_sets.iter().map(|set| (Kind::ReplicaSet, &set.metadata));
        let jobs = snapshot.batch_workloads.iter().filter(|it| it.kind == Kind::Job);
        let entry = |(kind, meta): (Kind, &Meta)| {
            let (owner, namespace) = (meta.controller()?, meta.namespace.clone());
            // A Job of an operator has a template of its own, unlike the others of that operator.
            if kind == Kind::Job && !owner.is(Kind::CronJob) {
                return None;
            }
            let key = (kind, namespace.clone(), meta.name.clone());
            Some((key, ObjectRef { kind: owner.kind.clone(), namespace, name: owner.name.clone() }))
        };
        Self(sets.chain(jobs.map(|job| (Kind::Job, &job.metadata))).filter_map(entry).collect())
    }

    /// The pod's controller. A ReplicaSet's own controller stands for it, and a Job's CronJob.
    /// A bare or static pod stands for itself.
    pub fn of(&self, pod: &Pod) -> ObjectRef {
        let owner = PodOwner::of(pod);
        if owner.is(Kind::Node) {
            return pod.object();
        }
        let kind = [Kind::ReplicaSet, Kind::Job].into_iter().find(|kind| owner.is(*kind));
        let above = kind.and_then(|kind| self.above(kind, &owner.namespace, &owner.name));
        above.cloned().unwrap_or_else(|| owner.object())
    }

    /// The workload that stands for a ReplicaSet or a Job.
    pub fn above(&self, kind: Kind, namespace: &str, name: &str) -> Option<&ObjectRef> {
        self.0.get(&(kind, namespace.to_owned(), name.to_owned()))
    }
}
