//! Starts the indexes afresh: to make room for more nodes, or to drop what only bygone pods needed.

use std::mem::{replace, take};

use refit_model::objects::Node;

use super::ClusterEvent;
use crate::config::PluginSet;
use crate::engine::Engine;
use crate::pods::PodId;
use crate::rules::Caches;
use crate::state::census::Census;
use crate::state::ledger::Ledger;
use crate::state::nodes::Nodes;
use crate::state::volumes::Volumes;

/// Spares small clusters a rebuild for every few pods.
const CLUTTER_ALLOWED: usize = 2048;

/// Every decision passes over the vacant places too.
fn vacancies_for(nodes: usize) -> usize {
    nodes / 16 + 8
}

impl Engine {
    /// Keeps memory in proportion to the cluster. It seldom has anything to do.
    pub fn compact(&mut self) {
        let present = self.nodes.present.len();
        if self.interned() > 2 * self.live.interned + CLUTTER_ALLOWED
            || self.nodes.len() > 2 * (present + vacancies_for(present))
        {
            self.rebuild(Vec::new());
        }
    }

    fn interned(&self) -> usize {
        self.pods.shapes.len() + self.pods.footprints.len() + self.census.query_count()
    }

    pub(super) fn rebuild(&mut self, arrivals: Vec<Node>) {
        let is_assumed = |pod: &PodId| self.pods.record(*pod).node_name.is_empty();
        let assumed: Vec<(PodId, String)> = (self.pods.ids().filter(is_assumed))
            .filter_map(|pod| Some((pod, self.nodes.name(self.places[pod.0]?).to_owned())))
            .collect();

        let mut nodes = replace(&mut self.nodes, Nodes::new(Vec::new())).into_objects();
        nodes.retain(|node| !node.metadata.name.is_empty());
        nodes.extend(arrivals);
        let count = nodes.len() + vacancies_for(nodes.len());
        nodes.reserve_exact(count - nodes.len());
        nodes.resize_with(count, Node::default);

        self.pods.compact();
        self.nodes = Nodes::new(nodes);
        self.places.fill(None);
        self.residents = vec![Vec::new(); count];
        self.nominations = <_>::default();
        self.priorities.clear();
        self.ledger = Ledger::new(count);
        self.ledger.cover(&self.pods.resources, &self.nodes);
        self.census = Census::new(take(&mut self.census.namespaces));
        self.volumes = Volumes::new(take(&mut self.volumes.storage), count);
        self.caches = Caches::default();
        self.forget_failures();

        self.pods.ids().for_each(|pod| self.census.enrol(pod, &self.pods));
        for (pod, name) in assumed {
            self.find_node(&name).into_iter().for_each(|node| self.put(pod, node));
        }
        self.seat_strays();
        self.live.interned = self.interned();
        // They name nodes and shapes by indexes that no longer hold.
        if let Some(first) = take(&mut self.live.events).first() {
            self.note(ClusterEvent::of_all(first.label, PluginSet::ALL));
        }
    }
}
