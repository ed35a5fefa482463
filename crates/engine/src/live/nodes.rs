//! Nodes that come, change and go. They are taken in batches, as each batch costs a pass over all.

use std::collections::BTreeMap;

use refit_model::objects::Node;

use super::ClusterEvent;
use crate::config::{Plugin, PluginSet};
use crate::engine::Engine;
use crate::node_set::NodeId;
use crate::pods::PodId;

impl Engine {
    /// By name, each node as it is now, or `None` if it is gone. Returns the pods that were assumed
    /// on a node that is gone, or nominated for one.
    pub fn change_nodes(&mut self, changes: BTreeMap<String, Option<Node>>) -> Vec<PodId> {
        let (mut displaced, mut arrivals, mut are_sets_stale) = (Vec::new(), Vec::new(), false);
        for (name, new) in changes {
            match (self.find_node(&name), new) {
                (Some(node), Some(new)) => are_sets_stale |= self.update_node(node, new),
                (Some(node), None) => {
                    displaced.extend(self.vacate(node));
                    are_sets_stale = true;
                }
                (None, new) => arrivals.extend(new),
            }
        }
        if arrivals.len() > self.nodes.len() - self.nodes.present.len() {
            self.rebuild(arrivals);
            self.note(ClusterEvent::of_all("NodeAdd", PluginSet::ALL));
            return displaced;
        }
        let has_arrivals = !arrivals.is_empty();
        for new in arrivals {
            if let Some(node) = self.nodes.vacancy() {
                self.replace_node(node, new);
                self.note(ClusterEvent::of_node("NodeAdd", PluginSet::ALL, node));
            }
        }
        if are_sets_stale || has_arrivals {
            self.census.renew_topologies(&mut self.nodes);
            self.caches.forget_nodes();
        }
        if has_arrivals {
            self.seat_strays();
        }
        displaced
    }

    /// Returns whether its labels or taints have changed.
    fn update_node(&mut self, node: NodeId, new: Node) -> bool {
        let (old, mut rules) = (self.nodes.get(node), PluginSet::default());
        let is_relabelled = old.metadata.labels != new.metadata.labels;
        let is_retainted = old.spec.taints != new.spec.taints;
        if is_relabelled {
            rules.add(&[
                Plugin::NodeAffinity,
                Plugin::VolumeBinding,
                Plugin::VolumeZone,
                Plugin::DynamicResources,
            ]);
            rules.add(&[Plugin::PodTopologySpread, Plugin::InterPodAffinity]);
        }
        if is_retainted {
            rules.add(&[Plugin::TaintToleration, Plugin::PodTopologySpread]);
        }
        if old.spec.unschedulable != new.spec.unschedulable {
            rules.add(&[Plugin::NodeUnschedulable]);
        }
        if old.status.allocatable != new.status.allocatable {
            rules.add(&[Plugin::NodeResourcesFit]);
        }
        if !rules.is_empty() || old.status.images != new.status.images {
            self.replace_node(node, new);
            self.note(ClusterEvent::of_node("NodeUpdate", rules, node));
        }
        is_relabelled || is_retainted
    }

    /// Its bound pods stay known, and are seated again if it comes back.
    fn vacate(&mut self, node: NodeId) -> Vec<PodId> {
        let mut pods = self.residents[node.0].clone();
        pods.extend(self.nominations.on(node));
        for pod in &pods {
            self.lift(*pod);
            self.set_nomination(*pod, None);
        }
        self.replace_node(node, Node::default());
        let rules = [
            Plugin::PodTopologySpread,
            Plugin::InterPodAffinity,
            Plugin::VolumeRestrictions,
            Plugin::DynamicResources,
        ];
        self.note(ClusterEvent::of_all("NodeDelete", PluginSet::of(&rules)));
        pods.retain(|pod| self.pods.record(*pod).node_name.is_empty());
        pods
    }

    fn replace_node(&mut self, node: NodeId, new: Node) {
        self.nodes.replace(node, new);
        self.ledger.reappraise(node, &self.pods.resources, &self.nodes);
        self.forget_failures();
    }

    /// A pod may be heard of before its node.
    pub(super) fn seat_strays(&mut self) {
        let strays: Vec<PodId> =
            self.pods.ids().filter(|pod| self.places[pod.0].is_none()).collect();
        strays.into_iter().for_each(|pod| self.seat(pod));
    }
}
