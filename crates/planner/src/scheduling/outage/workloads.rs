//! The workload of each placed pod, and how its controller reacts to losing it.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use refit_engine::{Engine, PodId};
use refit_model::drain::PodOwner;
use refit_model::objects::Pod;
use refit_model::workload::{Adapter, Replicas};
use refit_model::{Kind, ObjectRef};

use crate::simulator::Simulator;

/// When a controller replaces a pod.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Replaces {
    OnceTerminating,
    /// The new pod takes the old one's name.
    OnceDeleted,
    OnTheSameNode,
    Never,
    /// An operator decides.
    Unknown,
}

impl Replaces {
    fn of(adapter: &Adapter) -> Self {
        match adapter.replicas {
            Replicas::Interchangeable | Replicas::Parallelism => Self::OnceTerminating,
            Replicas::Ordinal => Self::OnceDeleted,
            Replicas::PerNode => Self::OnTheSameNode,
        }
    }
}

/// A pod, as a replica of its workload.
#[derive(Clone, Copy)]
pub(super) struct Replica<'a> {
    pub workload: usize,
    pub replaces: Replaces,
    /// The pod that it is reported as, which is the original if a simulated drain has moved it.
    pub reported_as: PodId,
    /// `None` for a pod of the simulation's own.
    pub object: Option<&'a Pod>,
    pub is_serving: bool,
    /// Set if its StatefulSet creates no pod while one of a lower ordinal is down.
    pub ordinal: Option<u64>,
}

pub(in crate::scheduling) struct Workloads<'a> {
    /// Each with how many of its pods are serving.
    serving: Vec<(ObjectRef, usize)>,
    /// Static pods and terminating ones are left out.
    replicas: HashMap<PodId, Replica<'a>>,
}

impl<'a> Workloads<'a> {
    /// `applied` are the workloads of the manifests, and `replaced` has the original of each pod that
    /// a drain has moved.
    pub(in crate::scheduling) fn new(
        simulator: &Simulator<'a>,
        applied: &[ObjectRef],
        replaced: &BTreeMap<PodId, PodId>,
    ) -> Self {
        let (engine, snapshot) = (&simulator.engine, simulator.snapshot);
        let objects: HashMap<PodId, &Pod> = (snapshot.pods.iter())
            .filter_map(|pod| Some((engine.find_pod(&pod.metadata.namespace, pod.name())?, pod)))
            .collect();
        let live = snapshot.workloads.iter();
        let known: BTreeSet<_> =
            live.clone().map(|it| it.object()).chain(applied.to_vec()).collect();
        let parallel = live.filter(|it| it.spec.pod_management_policy == "Parallel");
        let parallel: BTreeSet<_> = parallel.map(|it| it.object()).collect();

        let mut all = Self { serving: Vec::new(), replicas: HashMap::new() };
        let mut indexes = BTreeMap::new();
        for pod in engine.nodes().flat_map(|node| engine.pods_on(node)).copied() {
            let reported_as = replaced.get(&pod).copied().unwrap_or(pod);
            let object = objects.get(&reported_as).copied();
            let owner = object.map_or_else(|| Some(simulated_owner(engine, pod, &known)), owner);
            let Some((owner, replaces)) = owner else { continue };
            let is_ordered = replaces == Replaces::OnceDeleted && !parallel.contains(&owner);
            let is_serving = reported_as != pod || !object.is_some_and(is_unready);
            let workload = *indexes.entry(owner).or_insert_with_key(|owner| {
                all.serving.push((owner.clone(), 0));
                all.serving.len() - 1
            });
            all.serving[workload].1 += usize::from(is_serving);
            let ordinal = object.filter(|_| is_ordered).and_then(Pod::ordinal);
            let replica = Replica { workload, replaces, reported_as, object, is_serving, ordinal };
            all.replicas.insert(pod, replica);
        }
        all
    }

    pub(super) fn replica(&self, pod: PodId) -> Option<Replica<'a>> {
        self.replicas.get(&pod).copied()
    }

    pub(super) fn serving(&self, workload: usize) -> usize {
        self.serving[workload].1
    }

    pub(super) fn object(&self, workload: usize) -> &ObjectRef {
        &self.serving[workload].0
    }

    /// `namespace/kind/name`
    pub(super) fn name(&self, workload: usize) -> String {
        let object = self.object(workload);
        format!("{}/{object}", object.namespace)
    }
}

fn is_unready(pod: &Pod) -> bool {
    pod.status.conditions.iter().any(|found| found.name == "Ready" && found.status != "True")
}

fn owner(pod: &Pod) -> Option<(ObjectRef, Replaces)> {
    let owner = PodOwner::of(pod);
    let replaces = match owner.adapter() {
        _ if !pod.is_active() => return None,
        Some(adapter) => Replaces::of(adapter),
        None if owner.drain_strategy().stays_on_node() => Replaces::OnTheSameNode,
        None if pod.belongs_to_node() => return None,
        None if pod.metadata.controller().is_none() => Replaces::Never,
        None => Replaces::Unknown,
    };
    Some((owner.object(), replaces))
}

fn simulated_owner(
    engine: &Engine,
    pod: PodId,
    known: &BTreeSet<ObjectRef>,
) -> (ObjectRef, Replaces) {
    let (namespace, own) = engine.pod_name(pod).split_once('/').unwrap_or_default();
    let (kind, name) = engine.controller_of(pod).unwrap_or((Kind::Pod, own));
    let deployment = (name.rsplit_once('-').filter(|_| kind == Kind::ReplicaSet))
        .map(|(name, _)| ObjectRef::new(Kind::Deployment, namespace, name))
        .filter(|deployment| known.contains(deployment));
    (
        deployment.unwrap_or_else(|| ObjectRef::new(kind, namespace, name)),
        kind.adapter().map_or(Replaces::Never, Replaces::of),
    )
}
