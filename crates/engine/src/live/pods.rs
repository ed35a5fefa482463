//! Applies pod additions, updates and deletions.

use refit_model::objects::Pod;

use crate::config::PluginSet;
use crate::engine::Engine;
use crate::plugins::{self, EventKind};
use crate::pods::{self, PodId, PodInfo};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum PodUpdate {
    /// Nothing that affects scheduling has changed. An assumed pod stays assumed.
    Same,
    /// The pod is new, or has changed in a way that affects scheduling.
    Changed,
}

impl Engine {
    /// Adds or updates a pod, which must not have finished.
    pub fn set_pod(&mut self, pod: Pod) -> (PodId, PodUpdate) {
        let known = self.find_pod(&pod.metadata.namespace, pod.name());
        let record = self.state.pods.intern(pods::key(&pod.metadata.namespace, pod.name()), pod);
        if let Some(pod) = known {
            self.state.grow_columns();
            return (pod, self.update_pod(pod, record));
        }
        let pod = self.state.pods.add(record);
        self.state.grow_columns();
        self.index_pod(pod);
        (pod, PodUpdate::Changed)
    }

    /// Removes a pod, whose ID may then be reused. Its devices stay allocated until its claims are
    /// updated.
    pub fn drop_pod(&mut self, pod: PodId) {
        self.unindex_pod(pod);
        self.state.pods.remove(pod);
    }

    /// How many pods are on nodes, assumed ones included.
    pub fn placed_count(&self) -> usize {
        self.nodes().map(|node| self.pods_on(node).len()).sum()
    }

    fn update_pod(&mut self, pod: PodId, mut new: PodInfo) -> PodUpdate {
        let old = self.state.pods.record(pod);
        // A victim is one from the moment that it is chosen, long before the API says so.
        new.is_victim |= old.is_victim;
        let place = self.state.node_of(pod);
        let is_same = (old.shape, old.effective_requests, &old.claims)
            == (new.shape, new.effective_requests, &new.claims);
        let stays = match place {
            Some(node) => new.node_name.is_empty() || new.node_name == self.state.nodes.name(node),
            None => new.node_name == old.node_name,
        };
        if !(is_same && stays) {
            let keeps_node =
                stays && place.is_some() && !new.node_name.is_empty() && old.claims == new.claims;
            let (affected, earlier) = (self.plugins_affected(old, &new), self.events.len());
            self.unindex_pod(pod);
            self.state.pods.records[pod.0] = new;
            self.index_pod(pod);
            if keeps_node {
                // The update was applied as a delete and an add, which concern more plugins.
                for event in &mut self.events[earlier..] {
                    event.plugins = event.plugins.intersection(affected);
                }
            }
            return PodUpdate::Changed;
        }
        let nominated = self
            .find_node(&new.nominated_node_name)
            .filter(|_| place.is_none() && new.node_name.is_empty());
        if new.is_victim != old.is_victim {
            self.forget_failures();
        }
        self.state.pods.records[pod.0] = new;
        self.move_nomination(pod, nominated);
        PodUpdate::Same
    }

    /// The plugins that care about an update to a pod that stays on its node.
    fn plugins_affected(&self, old: &PodInfo, new: &PodInfo) -> PluginSet {
        let [old, new] = [old, new].map(|record| &self.state.pods.shapes[record.shape]);
        let labels = |meta: usize| &self.state.pods.metas[meta].labels;
        let is_relabelled = labels(old.meta) != labels(new.meta) || old.terms != new.terms;
        let changes = [
            Some(EventKind::PodUpdate),
            is_relabelled.then_some(EventKind::PodLabelsOrAffinity),
            (old.ports != new.ports).then_some(EventKind::PodPorts),
        ];
        plugins::registered_for(changes.into_iter().flatten())
    }

    fn index_pod(&mut self, pod: PodId) {
        self.state.selectors.add_pod(pod, &self.state.pods);
        self.state.assign_as_read(pod);
        if let Some(node) = self.state.node_of(pod) {
            self.emit_pod_add(pod, node);
        }
    }

    fn unindex_pod(&mut self, pod: PodId) {
        self.forget(pod);
        self.move_nomination(pod, None);
        self.state.selectors.remove_pod(pod, &self.state.pods);
    }
}
