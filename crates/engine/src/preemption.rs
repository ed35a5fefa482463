//! Finds the pods whose removal would let a more important one in, at the least cost.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use crate::config::PluginSet;
use crate::cycle::CycleStatus;
use crate::diagnosis::{Histogram, Rejection};
use crate::engine::Engine;
use crate::node_set::NodeId;
use crate::pods::PodId;
use crate::rules::Prepared;

pub(crate) const NOT_HELPFUL: &str = "Preemption is not helpful for scheduling";
const NO_VICTIMS: &str = "No preemption victims found for incoming pod";

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Preemption {
    pub node: NodeId,
    /// The most important first.
    pub victims: Vec<PodId>,
}

/// Sorts the most important first: by priority, then by how long it has run.
type Importance<'a> = (Reverse<i32>, bool, &'a str);

/// Budgets violated, the highest priority, the sum of priorities, the number of victims, and the most
/// important one. Each part breaks the ties of the one before.
type Cost<'a> = (usize, Option<i32>, i64, usize, Reverse<Option<Importance<'a>>>);

struct Candidate {
    preemption: Preemption,
    budget_violations: usize,
}

impl Engine {
    /// Whether preempted pods are still leaving the node that the pod is nominated for.
    pub fn awaits_victims(&self, pod: PodId) -> bool {
        let priority = self.pods.shape(pod).priority;
        let is_leaving = |other: &PodId| {
            self.pods.record(*other).is_victim && self.pods.shape(*other).priority < priority
        };
        self.nominations.of(pod).is_some_and(|node| self.residents[node.0].iter().any(is_leaving))
    }

    /// Whether it awaits victims, and no more important pod has taken the room that they will leave.
    pub fn nomination_may_help(&mut self, pod: PodId) -> bool {
        let Some(node) = self.nominations.of(pod).filter(|_| self.awaits_victims(pod)) else {
            return false;
        };
        let tried = self
            .prepare(pod)
            .and_then(|prepared| self.trying(|engine| engine.victims_on(pod, &prepared, node)));
        matches!(tried, Ok(Ok(_)))
    }

    pub(crate) fn has_lesser_pods(&self, pod: PodId) -> bool {
        self.priorities.range(..self.pods.shape(pod).priority).any(|(_, pods)| *pods > 0)
    }

    pub(crate) fn ineligibility(
        &self,
        pod: PodId,
        nominated_node_may_do: bool,
    ) -> Option<&'static str> {
        if !self.pods.shape(pod).may_preempt {
            Some("not eligible due to preemptionPolicy=Never.")
        } else if nominated_node_may_do && self.awaits_victims(pod) {
            Some("not eligible due to a terminating pod on the nominated node.")
        } else {
            None
        }
    }

    /// The best preemption, or why there is none. The rules that stand in the way are added to `rules`.
    pub(crate) fn preempt(
        &mut self,
        pod: PodId,
        prepared: &Prepared,
        rejections: &[(NodeId, Rejection)],
        rules: &mut PluginSet,
    ) -> Result<Result<Preemption, String>, CycleStatus> {
        let mut curable: Vec<NodeId> = rejections
            .iter()
            .filter(|(_, rejection)| rejection.preemption_may_help)
            .map(|(node, _)| *node)
            .collect();
        if let Some(why_not) = self.ineligibility(
            pod,
            self.nominations.of(pod).is_some_and(|node| curable.contains(&node)),
        ) {
            return Ok(Err(why_not.to_owned()));
        }
        let has_lesser_pods = self.has_lesser_pods(pod);
        let (percent, number) = self.config.profiles[prepared.profile].least_candidates;
        let enough = number.max(curable.len() * percent / 100);
        if let Some(tie_break_rng) = self.tie_break_rng.as_mut().filter(|_| enough < curable.len())
        {
            let start = tie_break_rng.usize(..curable.len());
            curable.rotate_left(start);
        }

        let mut histogram = Histogram::default();
        histogram.add(std::iter::repeat_n(NOT_HELPFUL.into(), rejections.len() - curable.len()));
        let (mut best, mut found, mut errors) = (None::<Candidate>, 0, BTreeSet::new());
        for node in curable {
            let Some(cheapest) = has_lesser_pods.then(|| self.cheapest_victim(pod, node)).flatten()
            else {
                histogram.add([NO_VICTIMS.into()]);
                continue;
            };
            // A trial is costly, and no set of victims costs less than the node's cheapest alone.
            if best.as_ref().is_some_and(|best| self.cost_of(best) <= self.cost(0, &[cheapest])) {
                continue;
            }
            match self.trying(|engine| engine.victims_on(pod, prepared, node))? {
                Ok(candidate) => {
                    best = best.into_iter().chain([candidate]).min_by_key(|one| self.cost_of(one));
                    found += 1;
                }
                Err(rejection) if rejection.is_error => errors.extend(rejection.messages),
                Err(rejection) => {
                    rules.add(&[rejection.plugin]);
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

    fn lesser_pods(&self, pod: PodId, node: NodeId) -> impl Iterator<Item = PodId> {
        let priority = self.pods.shape(pod).priority;
        self.residents[node.0]
            .iter()
            .copied()
            .filter(move |other| self.pods.shape(*other).priority < priority)
    }

    fn cheapest_victim(&self, pod: PodId, node: NodeId) -> Option<PodId> {
        self.lesser_pods(pod, node).max_by_key(|other| self.importance(*other))
    }

    /// Evicts every lesser pod, then reprieves all that it can, those under a spent budget first.
    /// The error is what still rejects the node.
    fn victims_on(
        &mut self,
        pod: PodId,
        prepared: &Prepared,
        node: NodeId,
    ) -> Result<Result<Candidate, Rejection>, CycleStatus> {
        let mut lesser: Vec<PodId> = self.lesser_pods(pod, node).collect();
        lesser.iter().for_each(|other| self.lift(*other));
        if let Some(rejection) = self.rejection_either_way(pod, prepared, node)? {
            return Ok(Err(rejection));
        }
        lesser.sort_by_key(|other| (self.importance(*other), *other));
        let mut allowed: Vec<i64> =
            self.budgets.iter().map(|budget| budget.status.disruptions_allowed).collect();
        let mut ordered: Vec<(bool, PodId)> = lesser
            .into_iter()
            .map(|other| (self.violates_budget(other, &mut allowed), other))
            .collect();
        ordered.sort_by_key(|(violates, _)| !violates);

        let (mut victims, mut budget_violations) = (Vec::new(), 0);
        for (violates, other) in ordered {
            self.put(other, node);
            if self.rejection_either_way(pod, prepared, node)?.is_some() {
                self.lift(other);
                victims.push(other);
                budget_violations += usize::from(violates);
            }
        }
        victims.sort_by_key(|victim| self.importance(*victim));
        Ok(Ok(Candidate { preemption: Preemption { node, victims }, budget_violations }))
    }

    fn importance(&self, pod: PodId) -> Importance<'_> {
        let record = self.pods.record(pod);
        let has_started = !record.node_name.is_empty() && !record.since.is_empty();
        (Reverse(self.pods.shape(pod).priority), !has_started, &record.since)
    }

    /// Spends one disruption from each budget that covers the pod.
    fn violates_budget(&self, pod: PodId, allowed: &mut [i64]) -> bool {
        let class = self.pods.class(pod);
        let name = &self.pod_name(pod)[class.namespace.len() + 1..];
        let mut violates = false;
        for (budget, left) in self.budgets.iter().zip(allowed) {
            let selects =
                budget.spec.selector.as_ref().is_some_and(|selector| {
                    !selector.is_empty() && selector.matches(&class.labels)
                });
            if selects
                && !class.labels.is_empty()
                && budget.metadata.namespace == class.namespace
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
        let priority = |pod: &PodId| self.pods.shape(*pod).priority;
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
