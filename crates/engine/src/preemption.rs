//! `DefaultPreemption`: finds the cheapest set of lower-priority pods whose removal lets a pod fit.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use crate::config::PluginSet;
use crate::diagnosis::{Histogram, NOT_HELPFUL, Rejection};
use crate::engine::Engine;
use crate::node_set::NodeId;
use crate::plugins::CycleState;
use crate::pods::PodId;
use crate::status::{CycleStatus, Preemption};

const NO_VICTIMS: &str = "No preemption victims found for incoming pod";

/// Sorts the most important first: by priority, then by how long it has run.
type Importance<'a> = (Reverse<i32>, bool, &'a str);

/// PodDisruptionBudget violations, the highest priority, the sum of priorities, the number of
/// victims, and the most important victim. Each part breaks the ties of the one before.
type Cost<'a> = (usize, Option<i32>, i64, usize, Reverse<Option<Importance<'a>>>);

struct Candidate {
    preemption: Preemption,
    budget_violations: usize,
}

impl Engine {
    /// Whether preempted pods are still terminating on the pod's nominated node.
    pub fn awaits_victims(&self, pod: PodId) -> bool {
        self.state.awaits_victims(pod)
    }

    /// Whether the pod's victims are still terminating, and it will fit once they have gone.
    pub fn nomination_may_help(&mut self, pod: PodId) -> bool {
        let Some(node) = self.state.nominations.of(pod).filter(|_| self.awaits_victims(pod)) else {
            return false;
        };
        let tried = self
            .begin_cycle(pod)
            .and_then(|cycle| self.with_rollback(|engine| engine.victims_on(pod, &cycle, node)));
        matches!(tried, Ok(Ok(_)))
    }

    pub(crate) fn ineligibility(
        &self,
        pod: PodId,
        nominated_node_may_do: bool,
    ) -> Option<&'static str> {
        if !self.state.pods.shape(pod).may_preempt {
            Some("not eligible due to preemptionPolicy=Never.")
        } else if nominated_node_may_do && self.awaits_victims(pod) {
            Some("not eligible due to a terminating pod on the nominated node.")
        } else {
            None
        }
    }

    /// Returns the best preemption, or a message that says why there is none. Plugins that reject a
    /// node even without its victims are added to `plugins`.
    pub(crate) fn preempt(
        &mut self,
        pod: PodId,
        cycle: &CycleState,
        rejections: &[(NodeId, Rejection)],
        plugins: &mut PluginSet,
    ) -> Result<Result<Preemption, String>, CycleStatus> {
        let mut resolvable: Vec<NodeId> = rejections
            .iter()
            .filter(|(_, rejection)| rejection.preemption_may_help)
            .map(|(node, _)| *node)
            .collect();
        if let Some(why_not) = self.ineligibility(
            pod,
            self.state.nominations.of(pod).is_some_and(|node| resolvable.contains(&node)),
        ) {
            return Ok(Err(why_not.to_owned()));
        }
        let has_lower_priority_pods = self.state.has_lower_priority_pods(pod);
        let (percent, number) = self.config.profiles[cycle.profile].min_candidates;
        let enough = number.max(resolvable.len() * percent / 100);
        if let Some(tie_break_rng) =
            self.tie_break_rng.as_mut().filter(|_| enough < resolvable.len())
        {
            let start = tie_break_rng.usize(..resolvable.len());
            resolvable.rotate_left(start);
        }

        let mut histogram = Histogram::default();
        histogram.add(std::iter::repeat_n(NOT_HELPFUL.into(), rejections.len() - resolvable.len()));
        let (mut best, mut found, mut errors) = (None::<Candidate>, 0, BTreeSet::new());
        for node in resolvable {
            let Some(cheapest) =
                has_lower_priority_pods.then(|| self.cheapest_victim(pod, node)).flatten()
            else {
                histogram.add([NO_VICTIMS.into()]);
                continue;
            };
            // A trial is costly, and no set of victims costs less than the node's cheapest alone.
            if best.as_ref().is_some_and(|best| self.cost_of(best) <= self.cost(0, &[cheapest])) {
                continue;
            }
            match self.with_rollback(|engine| engine.victims_on(pod, cycle, node))? {
                Ok(candidate) => {
                    best = best.into_iter().chain([candidate]).min_by_key(|one| self.cost_of(one));
                    found += 1;
                }
                Err(rejection) if rejection.is_error => errors.extend(rejection.messages),
                Err(rejection) => {
                    plugins.insert(rejection.plugin);
                    histogram.add(rejection.messages);
                }
            }
            if found >= enough && best.as_ref().is_some_and(|best| best.budget_violations == 0) {
                break;
            }
        }
        let why_not = || match &Vec::from_iter(errors)[..] {
            [] => histogram.sentence(rejections.len()),
            [error] => error.to_string(),
            errors => format!("[{}]", errors.join(", ")),
        };
        Ok(best.map(|best| best.preemption).ok_or_else(why_not))
    }

    fn cheapest_victim(&self, pod: PodId, node: NodeId) -> Option<PodId> {
        self.state.lower_priority_pods(pod, node).max_by_key(|other| self.importance(*other))
    }

    /// Removes every lower-priority pod, then puts back all that it can, starting with those whose
    /// removal would violate a PodDisruptionBudget. The inner error is what still rejects the node.
    fn victims_on(
        &mut self,
        pod: PodId,
        cycle: &CycleState,
        node: NodeId,
    ) -> Result<Result<Candidate, Rejection>, CycleStatus> {
        let mut lower: Vec<PodId> = self.state.lower_priority_pods(pod, node).collect();
        lower.iter().for_each(|other| self.state.unassign(*other));
        if let Some(rejection) = self.rejection_with_and_without_nominees(pod, cycle, node)? {
            return Ok(Err(rejection));
        }
        lower.sort_by_key(|other| (self.importance(*other), *other));
        let mut allowed: Vec<i64> =
            self.state.budgets.iter().map(|budget| budget.status.disruptions_allowed).collect();
        let mut ordered: Vec<(bool, PodId)> = lower
            .into_iter()
            .map(|other| (self.violates_budget(other, &mut allowed), other))
            .collect();
        ordered.sort_by_key(|(violates, _)| !violates);

        let (mut victims, mut budget_violations) = (Vec::new(), 0);
        for (violates, other) in ordered {
            self.state.assign(other, node);
            if self.rejection_with_and_without_nominees(pod, cycle, node)?.is_some() {
                self.state.unassign(other);
                victims.push(other);
                budget_violations += usize::from(violates);
            }
        }
        victims.sort_by_key(|victim| self.importance(*victim));
        Ok(Ok(Candidate { preemption: Preemption { node, victims }, budget_violations }))
    }

    fn importance(&self, pod: PodId) -> Importance<'_> {
        let record = self.state.pods.record(pod);
        let has_started = !record.node_name.is_empty() && !record.since.is_empty();
        (Reverse(self.state.pods.shape(pod).priority), !has_started, &record.since)
    }

    /// Takes one disruption from each PodDisruptionBudget that covers the pod.
    fn violates_budget(&self, pod: PodId, allowed: &mut [i64]) -> bool {
        let meta = self.state.pods.meta(pod);
        let name = &self.pod_name(pod)[meta.namespace.len() + 1..];
        let mut violates = false;
        for (budget, left) in self.state.budgets.iter().zip(allowed) {
            let selects = budget.spec.selector.as_ref().is_some_and(|selector| {
                !selector.is_empty() && selector.matches_with(|key| meta.labels.get(key))
            });
            if selects
                && !meta.labels.is_empty()
                && budget.metadata.namespace == *meta.namespace
                && !budget.status.disrupted_pods.contains_key(name)
            {
                *left -= 1;
                violates |= *left < 0;
            }
        }
        violates
    }

    fn cost_of(&self, candidate: &Candidate) -> Cost<'_> {
        self.cost(candidate.budget_violations, &candidate.preemption.victims)
    }

    fn cost(&self, budget_violations: usize, victims: &[PodId]) -> Cost<'_> {
        let priority = |pod: &PodId| self.state.pods.shape(*pod).priority;
        // The offset makes every victim cost something, whatever its sign.
        let total: i64 =
            victims.iter().map(|victim| i64::from(priority(victim)) - i64::from(i32::MIN)).sum();
        let first = victims.first();
        (
            budget_violations,
            first.map(priority),
            total,
            victims.len(),
            Reverse(first.map(|first| self.importance(*first))),
        )
    }
}
