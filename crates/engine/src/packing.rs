//! Shortcuts for the planner's searches, which place many pods and do not ask why one fails.

use crate::config::Plugin;
use crate::cycle::Outcome;
use crate::engine::Engine;
use crate::node_set::NodeId;
use crate::plugins::COUNTS_PODS;
use crate::pods::PodId;
use crate::requests::EPHEMERAL_STORAGE;
use crate::state::resources::whole;

impl Engine {
    /// Like [`Self::schedule`], but may give `None` for a pod that fits no node, which saves a
    /// diagnosis of each. It does so only if no pod below the priority `victims_below` could be
    /// preempted.
    pub fn try_schedule(&mut self, pod: PodId, victims_below: i32) -> Option<Outcome> {
        if let Some(node) = self.best_fit(pod) {
            let warnings = self.place(pod, node);
            return Some(Outcome::Placed { node, victims: Vec::new(), warnings });
        }
        // The diagnosis of a pod with volumes or devices may show that an object is missing.
        let pods = &self.state.pods;
        let asked = &pods.request_sets[pods.shape(pod).requests].amounts;
        let is_hopeless = pods.claims(pod).is_none()
            && asked.iter().all(|(resource, _)| *resource <= EPHEMERAL_STORAGE)
            && !self.state.has_pods_below(victims_below.min(self.priority_of(pod)))
            && self.all_fits(pod).is_ok();
        (!is_hopeless).then(|| self.schedule(pod))
    }

    /// Whether the pod fits the node, or might once more pods have been placed.
    pub fn may_come_to_fit(&mut self, pod: PodId, node: NodeId) -> bool {
        let rejection = self
            .begin_cycle(pod)
            .and_then(|cycle| self.rejection_with_and_without_nominees(pod, &cycle, node));
        rejection.is_ok_and(|found| found.is_none_or(|found| COUNTS_PODS.contains(&found.plugin)))
    }

    /// An amount of each resource. The pod fits no node where one is above [`Self::free_on`].
    pub fn needs(&self, pod: PodId) -> Vec<i64> {
        let pods = &self.state.pods;
        let profile = self.profile_of(pod).map(|profile| &self.config.profiles[profile]);
        let is_checked =
            |name| profile.is_some_and(|it| it.runs(Plugin::NodeResourcesFit) && !it.ignores(name));
        let (asked, names) = (&pods.request_sets[pods.shape(pod).requests], &pods.resource_names);
        (0..names.len())
            .map(|id| if is_checked(names.name(id)) { asked.of(id) } else { 0 })
            .collect()
    }

    /// An upper bound on what a pod can have of each resource. There is none for a resource that
    /// the node does not list, as devices may supply it.
    pub fn free_on(&self, node: NodeId) -> Vec<i64> {
        let free = |resource| {
            let column = self.state.resources.column(resource);
            match whole(column.allocatable[node.0]) {
                0 => i64::MAX,
                allocatable => (allocatable - whole(column.requested[node.0])).max(0),
            }
        };
        (0..self.state.pods.resource_names.len()).map(free).collect()
    }
}
