//! The devices and DaemonSet pods that a simulated node starts with.

use refit_model::ObjectRef;
use refit_model::objects::{Meta, Pod};
use refit_model::snapshot::Snapshot;

use super::{NewPod, PodFactory, Simulator};
use crate::injection::Injections;
use crate::node_template::NewNode;

impl Simulator<'_> {
    /// Gives a new node its devices, and returns its DaemonSet pods, except those of `replaced` sets.
    pub(crate) fn start_node(&mut self, node: &NewNode, replaced: &[ObjectRef]) -> Vec<NewPod> {
        self.copy_devices(node);
        self.spawn_daemons(&node.name, replaced)
    }

    pub(super) fn copy_devices(&mut self, node: &NewNode) {
        if let Some(source) = &node.source {
            self.engine.devices_mut().copy_node(source, &node.name);
        }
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
        self.daemon_sets.get_or_init(|| factories(self.snapshot, &Injections::find(self.snapshot)))
    }
}

/// One for each DaemonSet, whose pods get what admission webhooks gave to the running ones.
pub(super) fn factories(snapshot: &Snapshot, injections: &Injections) -> Vec<PodFactory> {
    let daemons = snapshot.workloads.iter().filter(|found| found.adapter.replicas.is_per_node());
    let factories = daemons.map(|daemon| {
        let (Meta { namespace, name, .. }, mut factory) =
            (&daemon.metadata, PodFactory::of_daemon_set(daemon));
        if let Some(injection) = injections.of(namespace, daemon.kind, name) {
            factory.template.spec = injection.apply(snapshot, factory.template.spec);
        }
        factory
    });
    factories.collect()
}
