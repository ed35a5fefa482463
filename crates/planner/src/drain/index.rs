//! Lookups into a snapshot that stay quick at 150,000 pods.

use std::cell::OnceCell;
use std::collections::HashMap;

use refit_model::Kind;
use refit_model::drain::PodOwner;
use refit_model::objects::{Labels, Meta, Pod, PodDisruptionBudget, ReplicaSet, Workload};
use refit_model::snapshot::Snapshot;

/// A namespace, with a label that every selected pod has, if the selector names one.
type SelectorKey<'a> = (&'a str, Option<(&'a str, &'a str)>);

pub(crate) struct SnapshotIndex<'a> {
    pub snapshot: &'a Snapshot,
    pods: &'a [Pod],
    by_node: HashMap<&'a str, Vec<&'a Pod>>,
    by_namespace: HashMap<&'a str, Vec<&'a Pod>>,
    workloads: HashMap<(Kind, &'a str, &'a str), &'a Workload>,
    replica_sets: HashMap<(&'a str, &'a str), &'a ReplicaSet>,
    budgets: HashMap<SelectorKey<'a>, Vec<&'a PodDisruptionBudget>>,
    /// Services by the first label of their selector.
    services: HashMap<SelectorKey<'a>, Vec<(&'a str, &'a Labels)>>,
    by_owner: OnceCell<HashMap<PodOwner, Vec<&'a Pod>>>,
}

impl<'a> SnapshotIndex<'a> {
    pub(crate) fn new(snapshot: &'a Snapshot) -> Self {
        Self::with_pods(snapshot, &snapshot.pods)
    }

    /// With these pods in place of the snapshot's.
    pub(crate) fn with_pods(snapshot: &'a Snapshot, pods: &'a [Pod]) -> Self {
        let (mut by_node, mut by_namespace) =
            (HashMap::<_, Vec<_>>::new(), HashMap::<_, Vec<_>>::new());
        for pod in pods.iter().filter(|pod| !pod.is_finished()) {
            by_node.entry(&*pod.spec.node_name).or_default().push(pod);
            by_namespace.entry(&*pod.metadata.namespace).or_default().push(pod);
        }
        let mut budgets = HashMap::<_, Vec<_>>::new();
        for budget in &snapshot.budgets {
            let label =
                budget.spec.selector.as_ref().and_then(|selector| selector.exact_labels().next());
            budgets.entry((&*budget.metadata.namespace, label)).or_default().push(budget);
        }
        let mut services = HashMap::<_, Vec<_>>::new();
        for ((namespace, name), selector) in &snapshot.services {
            let label = selector.first_key_value().map(|(key, value)| (&**key, &**value));
            services.entry((&**namespace, label)).or_default().push((&**name, selector));
        }
        let workloads = snapshot.workloads.iter().map(|workload| {
            ((workload.kind, &*workload.metadata.namespace, &*workload.metadata.name), workload)
        });
        let sets = snapshot.replica_sets.iter();
        Self {
            snapshot,
            pods,
            by_node,
            by_namespace,
            workloads: workloads.collect(),
            replica_sets: sets
                .map(|set| ((&*set.metadata.namespace, &*set.metadata.name), set))
                .collect(),
            budgets,
            services,
            by_owner: OnceCell::new(),
        }
    }

    /// The node's pods that have not finished.
    pub(crate) fn pods_on(&self, node: &str) -> &[&'a Pod] {
        self.by_node.get(node).map_or(&[], Vec::as_slice)
    }

    pub(super) fn pods_in(&self, namespace: &str) -> &[&'a Pod] {
        self.by_namespace.get(namespace).map_or(&[], Vec::as_slice)
    }

    /// The owner's pods that are neither finished nor terminating.
    pub(super) fn pods_of(&self, owner: &PodOwner) -> &[&'a Pod] {
        let by_owner = self.by_owner.get_or_init(|| {
            let mut by_owner = HashMap::<_, Vec<_>>::new();
            for pod in self.pods.iter().filter(|pod| pod.is_active()) {
                by_owner.entry(PodOwner::of(pod)).or_default().push(pod);
            }
            by_owner
        });
        by_owner.get(owner).map_or(&[], Vec::as_slice)
    }

    pub(super) fn workload(&self, owner: &PodOwner) -> Option<&'a Workload> {
        self.workloads.get(&(owner.adapter()?.kind, &*owner.namespace, &*owner.name)).copied()
    }

    pub(super) fn replica_set_of(&self, pod: &Pod) -> Option<&'a ReplicaSet> {
        let owner = pod.metadata.controller().filter(|owner| owner.is(Kind::ReplicaSet))?;
        self.replica_sets.get(&(&*pod.metadata.namespace, &*owner.name)).copied()
    }

    pub(super) fn budgets_of(&self, pod: &Pod) -> Vec<&'a PodDisruptionBudget> {
        if self.budgets.is_empty() {
            return Vec::new();
        }
        let labels = pod.metadata.labels.iter().map(|(key, value)| Some((&**key, &**value)));
        let keys = labels.chain([None]).map(|label| (&*pod.metadata.namespace, label));
        let candidates = keys.filter_map(|key| self.budgets.get(&key)).flatten();
        candidates.copied().filter(|budget| budget.covers(pod)).collect()
    }

    /// The names and selectors of the Services that send to the pod.
    pub(super) fn services_of(&self, pod: &Pod) -> impl Iterator<Item = (&'a str, &'a Labels)> {
        let Meta { namespace, labels, .. } = &pod.metadata;
        let keys = labels.iter().map(|(key, value)| (&**namespace, Some((&**key, &**value))));
        let candidates = keys.filter_map(|key| self.services.get(&key)).flatten();
        let mut found: Vec<(&'a str, &'a Labels)> = candidates.copied().collect();
        found.retain(|(_, selector)| selector.iter().all(|(key, it)| labels.get(key) == Some(it)));
        found.sort_unstable_by_key(|(name, _)| *name);
        found.into_iter()
    }
}
