//! Nodes that a pool would gain, made in the image of those that it has.

use std::collections::{BTreeMap, BTreeSet};

use refit_model::objects::{Meta, Node, Pod};
use refit_model::pool::{ZONE, pool_of};
use refit_model::snapshot::Snapshot;
use refit_model::{ObjectRef, words};

use super::{NewPod, PodFactory, Simulator};
use crate::injection::Injections;

const HOSTNAME: &str = "kubernetes.io/hostname";

#[derive(Clone)]
pub(crate) struct NewNode {
    pub name: String,
    /// The node that it copies.
    pub like: String,
}

/// Each goes to the pool's emptiest zone, as the clouds balance them. A zone whose nodes are all
/// `removed` gets none, unless that goes for the whole pool.
pub(crate) fn add(
    snapshot: &mut Snapshot,
    pool: &str,
    count: usize,
    label: Option<&str>,
    removed: &BTreeSet<String>,
) -> Result<Vec<NewNode>, String> {
    let mut zones = BTreeMap::<Option<String>, (usize, Node)>::new();
    let members = || snapshot.nodes.values().filter(|node| pool_of(node, label) == pool);
    let stays = |node: &&Node| !removed.contains(&node.metadata.name);
    let any_stays = members().any(|node| stays(&node));
    for node in members().filter(|node| stays(node) || !any_stays) {
        zones
            .entry(node.metadata.label(ZONE).map(str::to_owned))
            .or_insert_with(|| (0, node.clone()))
            .0 += 1;
    }
    let mut added = Vec::new();
    let mut names = (1..).map(|number| format!("{pool}-new-{number}"));
    while added.len() < count {
        let (size, model) = zones
            .values_mut()
            .min_by_key(|(size, _)| *size)
            .ok_or_else(|| no_such_pool(snapshot, pool, label))?;
        *size += 1;
        let name = names.find(|name| !snapshot.nodes.contains_key(name)).unwrap_or_default();
        added.push(insert(snapshot, model, name));
    }
    Ok(added)
}

/// Adds a node like `model` as it would be when new.
pub(crate) fn insert(snapshot: &mut Snapshot, model: &Node, name: String) -> NewNode {
    let limits = snapshot.storage.attach_limits.get(&model.metadata.name).cloned();
    snapshot.storage.attach_limits.extend(limits.map(|limits| (name.clone(), limits)));
    snapshot.nodes.insert(name.clone(), fresh_copy(model, &name));
    NewNode { name, like: model.metadata.name.clone() }
}

impl Simulator<'_> {
    /// Gives a new node its devices, and returns the pods that its DaemonSets make for it, but for
    /// those of the DaemonSets that are being `replaced`.
    pub(crate) fn start_node(
        &mut self,
        NewNode { name, like }: &NewNode,
        replaced: &[ObjectRef],
    ) -> Vec<NewPod> {
        self.engine.devices_mut().copy_node(like, name);
        self.spawn_daemons(name, replaced)
    }

    pub(super) fn spawn_daemons(&mut self, node: &str, replaced: &[ObjectRef]) -> Vec<NewPod> {
        let pods: Vec<_> = (self.daemon_sets().iter())
            .filter(|daemon| !replaced.contains(&daemon.metadata.object(daemon.kind)))
            .filter_map(|daemon| daemon.daemon_pod(&self.snapshot.nodes[node]))
            .collect();
        let spawn = |pod: Pod| {
            let key = pod.key();
            self.create_pod(pod, Vec::new()).map_err(|problem| (key, problem))
        };
        pods.into_iter().map(spawn).collect()
    }

    /// Nodes that start from now on run this DaemonSet, in place of any of its name.
    pub(crate) fn set_daemon_set(&mut self, daemon: PodFactory) {
        let Meta { namespace, name, .. } = &daemon.metadata;
        let mut all = self.daemon_sets().to_vec();
        all.retain(|other| !other.metadata.is(namespace, name));
        all.push(daemon);
        self.daemon_sets = all.into();
    }

    fn daemon_sets(&self) -> &[PodFactory] {
        self.daemon_sets.get_or_init(|| {
            let (snapshot, injections) = (self.snapshot, Injections::find(self.snapshot));
            let daemons =
                snapshot.workloads.iter().filter(|found| found.adapter.replicas.is_per_node());
            let makers = daemons.map(|daemon| {
                let (Meta { namespace, name, .. }, mut maker) =
                    (&daemon.metadata, PodFactory::of_daemon_set(daemon));
                if let Some(injection) = injections.of(namespace, daemon.kind, name) {
                    maker.template.spec = injection.apply(snapshot, maker.template.spec);
                }
                maker
            });
            makers.collect()
        })
    }
}

fn fresh_copy(model: &Node, name: &str) -> Node {
    let mut node = model.clone();
    name.clone_into(&mut node.metadata.name);
    // Storage drivers have labels of their own that name the node.
    node.metadata
        .labels
        .values_mut()
        .filter(|value| **value == model.metadata.name)
        .for_each(|value| name.clone_into(value));
    node.metadata.labels.insert(HOSTNAME.to_owned(), name.to_owned());
    node.spec.unschedulable = false;
    node.spec.taints.retain(|taint| !taint.is_passing());
    node.status.images.clear();
    node
}

fn no_such_pool(snapshot: &Snapshot, pool: &str, label: Option<&str>) -> String {
    let pools: BTreeSet<&str> = snapshot.nodes.values().map(|node| pool_of(node, label)).collect();
    let hint = words::suggestion(pool, pools.iter().copied());
    format!(
        "there is no pool {pool} to copy a node from (there is {}; --pool-label names another label){hint}",
        words::list(&pools)
    )
}
