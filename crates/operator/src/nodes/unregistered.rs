//! Tracks the machines of a pool that have no node.

use std::collections::BTreeMap;
use std::time::Duration;

use jiff::Timestamp;
use refit_model::objects::Node;
use refit_model::pool::{Machine, ProviderIdSet};

/// Since when each has been seen without one, by the machine's name.
#[derive(Default)]
pub(super) struct UnregisteredMachines(BTreeMap<String, Timestamp>);

impl UnregisteredMachines {
    /// Returns those that have had no node for longer than `timeout`.
    pub(super) fn update(
        &mut self,
        machines: &[Machine],
        nodes: &[&Node],
        timeout: Duration,
        now: Timestamp,
    ) -> Vec<Machine> {
        let earlier = std::mem::take(&mut self.0);
        let mut overdue = Vec::new();
        for machine in ProviderIdSet::without_node(machines, nodes) {
            let since = earlier.get(&machine.name).copied().unwrap_or(now);
            self.0.insert(machine.name.clone(), since);
            overdue.extend((since + timeout < now).then(|| machine.clone()));
        }
        overdue
    }

    /// Whatever came of their deletion, it is not tried again for another timeout.
    pub(super) fn restart(&mut self, machines: &[Machine]) {
        self.0.retain(|name, _| machines.iter().all(|machine| machine.name != *name));
    }
}

#[cfg(test)]
mod tests {
    use refit_model::objects::parse;
    use serde_json::json;

    use super::*;

    #[test]
    fn a_machine_is_matched_to_a_node_of_another_name_by_its_provider_id() {
        let node =
            json!({"metadata": {"name": "ip-10-0-0-1"}, "spec": {"providerID": "aws:///zone/i-1"}});
        let node: Node = parse(&node).unwrap();
        let machines = ["i-1", "i-2"].map(|id| Machine {
            name: format!("web-{id}"),
            node: String::new(),
            provider_id: Some(format!("aws:///zone/{id}")),
        });
        let found = ProviderIdSet::without_node(&machines, &[&node]);
        assert_eq!(found.iter().map(|it| it.name.as_str()).collect::<Vec<_>>(), ["web-i-2"]);
    }

    #[test]
    fn each_machine_gets_the_whole_timeout_and_one_with_a_node_is_never_overdue() {
        let node: Node = parse(&json!({"spec": {"providerID": "aws:///zone/i-1"}})).unwrap();
        let mut unregistered = UnregisteredMachines::default();
        let mut overdue = |minute: u64, ids: &[&str]| {
            let machine = |id: &&str| Machine {
                name: (*id).to_owned(),
                node: (*id).to_owned(),
                provider_id: None,
            };
            let machines: Vec<Machine> = ids.iter().map(machine).collect();
            let (timeout, now) =
                (Duration::from_mins(15), Timestamp::UNIX_EPOCH + Duration::from_mins(minute));
            let found = unregistered.update(&machines, &[&node], timeout, now);
            found.into_iter().map(|machine| machine.name).collect::<Vec<_>>()
        };
        assert_eq!(overdue(0, &["i-1", "i-2"]), [""; 0]);
        assert_eq!(overdue(15, &["i-1", "i-2", "i-3"]), [""; 0]);
        assert_eq!(overdue(16, &["i-1", "i-2", "i-3"]), ["i-2"]);
        assert_eq!(overdue(31, &["i-1", "i-3"]), ["i-3"]);
    }
}
