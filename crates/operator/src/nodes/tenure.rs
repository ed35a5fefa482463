//! Why each node of a pool is still there, and since when it has not been needed.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use refit_model::drain::UnremovableReason;

use crate::resources::node_autoscaler::{NodeStatus, ScaleDown};

const LARGE_POOL: usize = 1000;

#[derive(Default)]
pub(super) struct Tenure {
    /// The emptiest first.
    verdicts: Vec<(String, Vec<UnremovableReason>)>,
    unneeded_since: BTreeMap<String, Timestamp>,
    /// Nodes that could not be drained: when to try again, and why not.
    setbacks: BTreeMap<String, (Timestamp, UnremovableReason)>,
}

impl Tenure {
    pub(super) fn learn(
        &mut self,
        verdicts: Vec<(String, Vec<UnremovableReason>)>,
        now: Timestamp,
    ) {
        let unneeded = verdicts.iter().filter(|(_, reasons)| reasons.is_empty());
        let since = |name: &String| self.unneeded_since.get(name).copied().unwrap_or(now);
        self.unneeded_since = unneeded.map(|(name, _)| (name.clone(), since(name))).collect();
        self.setbacks.retain(|name, _| self.unneeded_since.contains_key(name));
        self.verdicts = verdicts;
    }

    /// Without those that could not be drained, so that others get their turn.
    pub(super) fn unneeded(&self) -> BTreeSet<String> {
        self.unneeded_since
            .keys()
            .filter(|name| !self.setbacks.contains_key(*name))
            .cloned()
            .collect()
    }

    pub(super) fn set_back_nodes(&self) -> BTreeSet<String> {
        self.setbacks.keys().cloned().collect()
    }

    pub(super) fn set_back(&mut self, node: &str, until: Timestamp, why: UnremovableReason) {
        self.setbacks.insert(node.to_owned(), (until, why));
    }

    /// The nodes that may go now, as many as the budget allows.
    pub(super) fn due(&self, rules: &ScaleDown, now: Timestamp) -> Vec<String> {
        let is_due = |name: &&String| {
            self.unneeded_since.get(*name).is_some_and(|since| *since + rules.unneeded_for.0 <= now)
                && self.setbacks.get(*name).is_none_or(|(until, _)| *until <= now)
        };
        let due = self.verdicts.iter().map(|(name, _)| name).filter(is_due);
        due.take(rules.max_nodes_at_once.of(self.verdicts.len())).cloned().collect()
    }

    /// `pause` is why no node of the pool may go now. No message changes with the time.
    pub(super) fn statuses(
        &self,
        rules: &ScaleDown,
        pause: Option<&(&str, String)>,
        leaving: &BTreeMap<String, String>,
        now: Timestamp,
    ) -> Vec<NodeStatus> {
        // The status must fit into one object.
        let most = if self.verdicts.len() > LARGE_POOL { 1 } else { 3 };
        let status = |(name, reasons): &(String, Vec<UnremovableReason>)| {
            let reasons =
                self.setbacks.get(name).map_or(&reasons[..], |(_, why)| std::slice::from_ref(why));
            let due = self
                .unneeded_since
                .get(name)
                .map(|since| *since + rules.unneeded_for.0)
                .filter(|due| now < *due);
            let (reason, message) = match (leaving.get(name), reasons.first(), due, pause) {
                (Some(operation), ..) => {
                    ("CurrentlyBeingDeleted", format!("see `refit status {operation}`"))
                }
                (_, Some(first), ..) => (first.code.into(), describe(reasons, most)),
                (_, _, Some(due), _) => {
                    ("NotUnneededLongEnough", format!("it is not needed, and may go at {due}"))
                }
                (.., Some((reason, message))) => (*reason, message.clone()),
                _ => ("WaitingForItsTurn", "it is not needed, and other nodes go first".to_owned()),
            };
            NodeStatus { name: name.clone(), reason: reason.to_owned(), message }
        };
        let mut statuses: Vec<NodeStatus> = self.verdicts.iter().map(status).collect();
        statuses.sort_by(|a, b| a.name.cmp(&b.name));
        statuses
    }
}

fn describe(reasons: &[UnremovableReason], most: usize) -> String {
    reasons.iter().take(most).map(ToString::to_string).collect::<Vec<_>>().join("; ")
}
