//! What a resize looks up for each object, so that a plan for many does not scan the snapshot for each.

use std::collections::{BTreeMap, HashMap};
use std::slice;

use refit_model::objects::{Meta, Pod, ReplicaSet, Workload};
use refit_model::snapshot::Snapshot;
use refit_model::{Kind, Quantity, Resource, Version};

use crate::Target;

/// A namespace and a name.
type Key<'a> = (&'a str, &'a str);

pub(super) struct ResizeIndex<'a> {
    pub snapshot: &'a Snapshot,
    pub version: Option<Version>,
    most_allocatable: BTreeMap<Resource, Quantity>,
    pods: HashMap<Key<'a>, &'a Pod>,
    workloads: HashMap<(Kind, Key<'a>), &'a Workload>,
    /// By their controller's name.
    replica_sets: HashMap<Key<'a>, Vec<&'a ReplicaSet>>,
    /// Active pods with their ReplicaSets, by each name that their workload could have.
    owned: HashMap<Key<'a>, Vec<(&'a Pod, Option<&'a ReplicaSet>)>>,
}

fn key(meta: &Meta) -> Key<'_> {
    (&meta.namespace, &meta.name)
}

fn controller_key(meta: &Meta) -> Option<Key<'_>> {
    Some((&meta.namespace, &meta.controller()?.name))
}

impl<'a> ResizeIndex<'a> {
    pub(super) fn new(snapshot: &'a Snapshot) -> Self {
        let mut replica_sets = HashMap::<_, Vec<_>>::new();
        for set in &snapshot.replica_sets {
            if let Some(controller) = controller_key(&set.metadata) {
                replica_sets.entry(controller).or_default().push(set);
            }
        }
        let sets: HashMap<_, _> =
            snapshot.replica_sets.iter().map(|set| (key(&set.metadata), set)).collect();
        let mut owned = HashMap::<_, Vec<_>>::new();
        for pod in snapshot.pods.iter().filter(|pod| pod.is_active()) {
            let Some(controller @ (namespace, name)) = controller_key(&pod.metadata) else {
                continue;
            };
            let set = sets.get(&controller).copied();
            let by_prefix = name.rsplit_once('-').map(|(prefix, _)| (namespace, prefix));
            let by_set = set.and_then(|set| controller_key(&set.metadata));
            let mut keys = vec![Some(controller), by_prefix, by_set];
            keys.sort_unstable();
            keys.dedup();
            keys.into_iter()
                .flatten()
                .for_each(|key| owned.entry(key).or_default().push((pod, set)));
        }
        let most_allocatable = Resource::ALL.into_iter().filter_map(|resource| {
            let each = snapshot.nodes.values().filter_map(|node| node.allocatable(resource));
            Some((resource, each.max()?))
        });
        let workloads = snapshot.workloads.iter().map(|one| ((one.kind, key(&one.metadata)), one));
        Self {
            snapshot,
            version: snapshot.version(),
            most_allocatable: most_allocatable.collect(),
            // Of two objects with one name, the first counts.
            pods: snapshot.pods.iter().rev().map(|pod| (key(&pod.metadata), pod)).collect(),
            workloads: workloads.rev().collect(),
            replica_sets,
            owned,
        }
    }

    /// That of the largest node.
    pub(super) fn most_allocatable(&self, resource: Resource) -> Option<Quantity> {
        self.most_allocatable.get(&resource).copied()
    }

    pub(super) fn pod(&self, target: &Target) -> Option<&'a Pod> {
        self.pods.get(&(&*target.namespace, &*target.name)).copied()
    }

    pub(super) fn workload(&self, target: &Target) -> Option<&'a Workload> {
        self.workloads.get(&(target.kind, (&*target.namespace, &*target.name))).copied()
    }

    /// The workload's active pods, by name.
    pub(super) fn pods_of(&self, workload: &'a Workload) -> Vec<&'a Pod> {
        let near = self.owned.get(&key(&workload.metadata)).into_iter().flatten();
        let owned = near.filter(|(pod, set)| workload.owns(pod, set.map_or(&[], slice::from_ref)));
        let mut pods: Vec<&Pod> = owned.map(|(pod, _)| *pod).collect();
        pods.sort_by_key(|pod| pod.name());
        pods
    }

    /// Copies of the ReplicaSets whose controller has the workload's name.
    pub(super) fn replica_sets_of(&self, workload: &Workload) -> Vec<ReplicaSet> {
        let near = self.replica_sets.get(&key(&workload.metadata));
        near.into_iter().flatten().map(|set| (*set).clone()).collect()
    }
}
