//! Tracks how long each node of a pool has been unneeded, and why the others cannot be removed.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use refit_model::drain::UnremovableReason;

use crate::resources::node_autoscaler::{NodeStatus, ScaleDown};

const LARGE_POOL: usize = 1000;

#[derive(Default)]
pub(super) struct UnneededNodes {
    /// Why each node cannot be removed, which is empty for an unneeded one. Least utilized first.
    reasons_by_node: Vec<(String, Vec<UnremovableReason>)>,
    unneeded_since: BTreeMap<String, Timestamp>,
    /// Nodes that could not be drained: when to try again, and why not.
    failed_drains: BTreeMap<String, (Timestamp, UnremovableReason)>,
}

impl UnneededNodes {
    pub(super) fn update(
        &mut self,
        reasons_by_node: Vec<(String, Vec<UnremovableReason>)>,
        now: Timestamp,
    ) {
        let unneeded = reasons_by_node.iter().filter(|(_, reasons)| reasons.is_empty());
        let since = |name: &String| self.unneeded_since.get(name).copied().unwrap_or(now);
        self.unneeded_since = unneeded.map(|(name, _)| (name.clone(), since(name))).collect();
        self.failed_drains.retain(|name, _| self.unneeded_since.contains_key(name));
        self.reasons_by_node = reasons_by_node;
    }

    /// Leaves out those that could not be drained, so that others are tried.
    pub(super) fn candidates(&self) -> BTreeSet<String> {
        self.unneeded_since
            .keys()
            .filter(|name| !self.failed_drains.contains_key(*name))
            .cloned()
            .collect()
    }

    pub(super) fn failed_drain_nodes(&self) -> BTreeSet<String> {
        self.failed_drains.keys().cloned().collect()
    }

    pub(super) fn record_failed_drain(
        &mut self,
        node: &str,
        until: Timestamp,
        why: UnremovableReason,
    ) {
        self.failed_drains.insert(node.to_owned(), (until, why));
    }

    /// The nodes that may be removed now, up to `maxNodesAtOnce`.
    pub(super) fn due(&self, rules: &ScaleDown, now: Timestamp) -> Vec<String> {
        let is_due = |name: &&String| {
            self.unneeded_since.get(*name).is_some_and(|since| *since + rules.unneeded_for.0 <= now)
                && self.failed_drains.get(*name).is_none_or(|(until, _)| *until <= now)
        };
        let due = self.reasons_by_node.iter().map(|(name, _)| name).filter(is_due);
        due.take(rules.max_nodes_at_once.of(self.reasons_by_node.len())).cloned().collect()
    }

    /// `pool_blocker` applies to the whole pool. Messages hold no countdown, as each change
    /// costs a status write.
    pub(super) fn statuses(
        &self,
        rules: &ScaleDown,
        pool_blocker: Option<&(&str, String)>,
        leaving: &BTreeMap<String, String>,
        now: Timestamp,
    ) -> Vec<NodeStatus> {
        // The status must stay within etcd's size limit.
        let max_reasons = if self.reasons_by_node.len() > LARGE_POOL { 1 } else { 3 };
        let status = |(name, reasons): &(String, Vec<UnremovableReason>)| {
            let reasons = self
                .failed_drains
                .get(name)
                .map_or(&reasons[..], |(_, why)| std::slice::from_ref(why));
            let due = self
                .unneeded_since
                .get(name)
                .map(|since| *since + rules.unneeded_for.0)
                .filter(|due| now < *due);
            let (reason, message) = match (leaving.get(name), reasons.first(), due, pool_blocker) {
                (Some(operation), ..) => {
                    ("CurrentlyBeingDeleted", format!("see `refit status {operation}`"))
                }
                (_, Some(first), ..) => (first.code.into(), describe(reasons, max_reasons)),
                (_, _, Some(due), _) => {
                    ("NotUnneededLongEnough", format!("it is not needed, and may go at {due}"))
                }
                (.., Some((reason, message))) => (*reason, message.clone()),
                _ => ("WaitingForItsTurn", "it is not needed, and other nodes go first".to_owned()),
            };
            NodeStatus { name: name.clone(), reason: reason.to_owned(), message }
        };
        let mut statuses: Vec<NodeStatus> = self.reasons_by_node.iter().map(status).collect();
        statuses.sort_by(|a, b| a.name.cmp(&b.name));
        statuses
    }
}

fn describe(reasons: &[UnremovableReason], max_reasons: usize) -> String {
    reasons.iter().take(max_reasons).map(ToString::to_string).collect::<Vec<_>>().join("; ")
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use refit_model::UnremovableCode;

    use super::*;
    use crate::resources::fields::IntOrPercent;

    fn minute(number: u64) -> Timestamp {
        Timestamp::UNIX_EPOCH + Duration::from_mins(number)
    }

    fn blocked() -> UnremovableReason {
        UnremovableReason::of_node(UnremovableCode::DrainBlocked, "a pod cannot move")
    }

    fn assess(nodes: &mut UnneededNodes, unneeded: &[&str], needed: &[&str], now: Timestamp) {
        let unneeded = unneeded.iter().map(|&name| (name.to_owned(), Vec::new()));
        let needed = needed.iter().map(|&name| (name.to_owned(), vec![blocked()]));
        nodes.update(unneeded.chain(needed).collect(), now);
    }

    fn rules(max_nodes_at_once: IntOrPercent) -> ScaleDown {
        ScaleDown { max_nodes_at_once, ..ScaleDown::default() }
    }

    #[test]
    fn the_timer_restarts_when_a_node_is_needed_again() {
        let (mut nodes, rules) = (UnneededNodes::default(), rules(IntOrPercent::Count(5)));
        assess(&mut nodes, &["a", "b"], &[], minute(0));
        assess(&mut nodes, &["a"], &["b"], minute(4));
        assess(&mut nodes, &["a", "b"], &[], minute(5));
        assert!(nodes.due(&rules, minute(9)).is_empty());
        assert_eq!(nodes.due(&rules, minute(10)), ["a"]);
        assert_eq!(nodes.due(&rules, minute(15)), ["a", "b"]);
    }

    #[test]
    fn a_batch_is_the_least_utilized_nodes_up_to_a_share_of_the_pool() {
        let mut nodes = UnneededNodes::default();
        assess(&mut nodes, &["c", "a", "b"], &["d"], minute(0));
        let due = |limit| nodes.due(&rules(limit), minute(10));
        assert_eq!(due(IntOrPercent::Share("30%".to_owned())), ["c", "a"]);
        assert!(due(IntOrPercent::Count(0)).is_empty());
    }

    #[test]
    fn a_failed_drain_lets_the_next_node_go_until_its_backoff_ends() {
        let (mut nodes, rules) = (UnneededNodes::default(), rules(IntOrPercent::Count(1)));
        assess(&mut nodes, &["a", "b"], &[], minute(0));
        nodes.record_failed_drain("a", minute(15), blocked());
        assert_eq!(nodes.due(&rules, minute(14)), ["b"]);
        assert_eq!(nodes.due(&rules, minute(15)), ["a"]);

        assess(&mut nodes, &["b"], &["a"], minute(16));
        assert!(nodes.failed_drain_nodes().is_empty());
    }

    #[test]
    fn each_status_gives_the_most_specific_reason() {
        let mut nodes = UnneededNodes::default();
        assess(&mut nodes, &["a", "d"], &["b", "c"], minute(0));
        assess(&mut nodes, &["a", "c", "d"], &["b"], minute(5));
        let leaving = [("a".to_owned(), "0101-bcdfgh".to_owned())].into();
        let blocker = ("RecentlyGrown", String::new());
        let statuses = nodes.statuses(&ScaleDown::default(), Some(&blocker), &leaving, minute(10));
        assert_eq!(
            statuses.iter().map(|status| &*status.reason).collect::<Vec<_>>(),
            ["CurrentlyBeingDeleted", "DrainBlocked", "NotUnneededLongEnough", "RecentlyGrown"]
        );
    }
}
