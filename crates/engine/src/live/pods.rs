//! Pods that come, change and go.

use refit_model::objects::Pod;

use crate::config::{Plugin, PluginSet};
use crate::engine::Engine;
use crate::pods::{self, PodId, Record};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum PodUpdate {
    /// In nothing that decides where it may go. If it was assumed, it still is.
    Same,
    /// Or it is new.
    Changed,
}

impl Engine {
    /// Takes in a new pod, or the latest state of a known one. It has not finished.
    pub fn set_pod(&mut self, pod: Pod) -> (PodId, PodUpdate) {
        let known = self.find_pod(&pod.metadata.namespace, pod.name());
        let record = self.pods.digest(pods::key(&pod.metadata.namespace, pod.name()), pod);
        self.ledger.cover(&self.pods.resources, &self.nodes);
        if let Some(pod) = known {
            return (pod, self.update_pod(pod, record));
        }
        let pod = self.pods.add(record);
        self.places.resize(self.pods.records.len(), None);
        self.take_in(pod);
        (pod, PodUpdate::Changed)
    }

    /// Its ID may be given to another pod. Its devices stay allocated until their claims say otherwise.
    pub fn drop_pod(&mut self, pod: PodId) {
        self.turn_out(pod);
        self.pods.remove(pod);
    }

    /// Assumed pods included.
    pub fn placed_count(&self) -> usize {
        self.residents.iter().map(Vec::len).sum()
    }

    fn update_pod(&mut self, pod: PodId, mut new: Record) -> PodUpdate {
        let old = self.pods.record(pod);
        // A victim is one from the moment that it is chosen, long before the API says so.
        new.is_victim |= old.is_victim;
        let place = self.places[pod.0];
        let is_same =
            (old.shape, old.held, &old.belongings) == (new.shape, new.held, &new.belongings);
        let stays = match place {
            Some(node) => new.node_name.is_empty() || new.node_name == self.nodes.name(node),
            None => new.node_name == old.node_name,
        };
        if !(is_same && stays) {
            let keeps_node = stays
                && place.is_some()
                && !new.node_name.is_empty()
                && old.belongings == new.belongings;
            let (rules, earlier) = (self.rules_affected(old, &new), self.live.events.len());
            self.turn_out(pod);
            self.pods.records[pod.0] = new;
            self.take_in(pod);
            if keeps_node {
                self.live.events[earlier..].iter_mut().for_each(|event| event.narrow(rules));
            }
            return PodUpdate::Changed;
        }
        let nominated = self
            .find_node(&new.nominated_node_name)
            .filter(|_| place.is_none() && new.node_name.is_empty());
        if new.is_victim != old.is_victim {
            self.forget_failures();
        }
        self.pods.records[pod.0] = new;
        self.move_nomination(pod, nominated);
        PodUpdate::Same
    }

    /// By a change to a pod that stays on its node. Most often that is the start of its termination.
    fn rules_affected(&self, old: &Record, new: &Record) -> PluginSet {
        let [old, new] = [old, new].map(|record| &self.pods.shapes[record.shape]);
        let mut rules = PluginSet::of(&[Plugin::NodeResourcesFit, Plugin::PodTopologySpread]);
        if self.pods.classes[old.class].labels != self.pods.classes[new.class].labels
            || old.affinity != new.affinity
        {
            rules.add(&[Plugin::InterPodAffinity]);
        }
        if old.ports != new.ports {
            rules.add(&[Plugin::NodePorts]);
        }
        rules
    }

    fn take_in(&mut self, pod: PodId) {
        self.census.enrol(pod, &self.pods);
        self.seat(pod);
        if let Some(node) = self.places[pod.0] {
            self.note_arrival(pod, node);
        }
    }

    fn turn_out(&mut self, pod: PodId) {
        self.forget(pod);
        self.move_nomination(pod, None);
        self.census.strike_off(pod, &self.pods);
    }
}
