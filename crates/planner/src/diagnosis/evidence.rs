//! The facts that causes are read from, and the shape of a cause.

use std::collections::{BTreeMap, BTreeSet};

use jiff::{SignedDuration, Timestamp};
use refit_model::objects::{Meta, Pod, PodOwner, WarningEvent, Workload};
use refit_model::plan::Finding;
use refit_model::snapshot::Snapshot;
use refit_model::{Kind, ObjectRef};

/// How long a step may take, with no error, before the pod counts as stuck.
pub(super) const PATIENCE: SignedDuration = SignedDuration::from_mins(2);

pub(super) struct Cause {
    pub finding: Finding,
    /// False while it may yet pass by itself.
    pub is_lasting: bool,
}

impl From<Finding> for Cause {
    fn from(finding: Finding) -> Self {
        Self { finding, is_lasting: true }
    }
}

pub(super) struct Evidence<'a> {
    pub snapshot: &'a Snapshot,
    /// The workloads that have a pod among the snapshot's samples.
    pub sampled_owners: BTreeSet<ObjectRef>,
    /// Each object's, the latest first.
    events: BTreeMap<&'a ObjectRef, Vec<&'a WarningEvent>>,
    workloads: BTreeMap<(Kind, &'a str, &'a str), &'a Workload>,
}

impl<'a> Evidence<'a> {
    pub(super) fn new(snapshot: &'a Snapshot) -> Self {
        let mut events = BTreeMap::<_, Vec<_>>::new();
        for event in snapshot.events.iter().rev() {
            events.entry(&event.object).or_default().push(event);
        }
        for of_one in events.values_mut() {
            of_one.sort_by_key(|event| std::cmp::Reverse(event.last_seen));
        }
        let workloads = snapshot.workloads.iter().map(|workload| {
            ((workload.kind, &*workload.metadata.namespace, &*workload.metadata.name), workload)
        });
        let sampled_owners =
            snapshot.pod_samples.iter().map(|pod| PodOwner::of(pod).object()).collect();
        Self { snapshot, sampled_owners, events, workloads: workloads.collect() }
    }

    /// The latest first.
    pub(super) fn events(&self, kind: Kind, meta: &Meta) -> Vec<&'a WarningEvent> {
        let named = self.events.get(&meta.object(kind)).into_iter().flatten();
        named.copied().filter(|event| event.is_about(meta)).collect()
    }

    pub(super) fn workload_of(&self, pod: &Pod) -> Option<&'a Workload> {
        let (kind, name) = pod.workload()?;
        self.workloads.get(&(kind, &pod.metadata.namespace, name)).copied()
    }

    /// `None` if the time is missing, or the snapshot does not say when it was taken.
    pub(super) fn since(&self, time: Option<Timestamp>) -> Option<SignedDuration> {
        Some(self.snapshot.info.as_ref()?.taken_at?.duration_since(time?))
    }

    /// What has no known age counts as old.
    pub(super) fn is_older_than(&self, limit: SignedDuration, time: Option<&str>) -> bool {
        self.since(timestamp(time)).is_none_or(|age| age > limit)
    }
}

pub(super) fn timestamp(time: Option<&str>) -> Option<Timestamp> {
    time?.parse().ok()
}

/// The text between the first `start` and the next `end`, or the end of the text.
pub(super) fn between<'a>(text: &'a str, start: &str, end: &str) -> Option<&'a str> {
    text.split_once(start)?.1.split(end).next()
}

/// For an object of a kind that refit does not read.
pub(super) fn object(kind: &str, namespace: &str, name: &str) -> ObjectRef {
    ObjectRef { kind: kind.to_owned(), namespace: namespace.to_owned(), name: name.to_owned() }
}
