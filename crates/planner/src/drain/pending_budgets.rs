//! Fits pods that wait for their node into their PodDisruptionBudgets.
//!
//! Such a pod uses its budget until the drain ends. A later eviction that needs the same budget
//! would wait for ever, so waiting pods go last.

use std::collections::{BTreeMap, BTreeSet};

use refit_model::drain::{Concurrency, Method};
use refit_model::objects::PodDisruptionBudget;
use refit_model::plan::Finding;
use refit_model::{Code, words};

use super::budgets::PdbCounts;
use super::index::SnapshotIndex;
use super::simulation::{self, Destinations};
use super::workload_move::WorkloadMove;
use crate::simulator::Simulator;

/// Groups are named by their position.
#[derive(Default)]
pub(super) struct BudgetUse {
    /// The groups that must move after all others, in their order.
    last: Vec<usize>,
    /// In that order.
    destinations: Destinations,
    blockers: BTreeMap<usize, Finding>,
    unknowns: BTreeMap<usize, Finding>,
}

impl BudgetUse {
    /// The pods that could wait must be marked. The simulator is left unchanged.
    pub(super) fn of(
        simulator: &mut Simulator,
        index: &SnapshotIndex,
        nodes: &BTreeSet<String>,
        groups: &[WorkloadMove],
    ) -> Self {
        let budgets = users_by_budget(index, groups);
        let needs_order = |budget, users: &[usize]| {
            let (_, most_down) = pods_down(budget, users.iter().map(|it| &groups[*it]), false);
            let PdbCounts { healthy, desired, .. } = PdbCounts::of(index, budget);
            users.len() > 1 && !is_within(most_down, healthy - desired)
        };
        let shared = budgets.iter().filter(|(budget, users)| needs_order(budget, users));
        let sharers: BTreeSet<usize> = shared.flat_map(|(_, users)| users).copied().collect();
        let (mut last, mut order): (Vec<_>, Vec<_>) = (0..groups.len()).partition(|position| {
            sharers.contains(position) && groups[*position].has_pending_pods()
        });
        // The budget is used least if the very last pod is one that waits.
        last.sort_by_key(|position| groups[*position].members.last().map(|it| it.is_pending));
        order.extend(&last);
        // Another pod may need a waiting one to go first, as when they must not share a zone.
        let destinations = if last.is_empty() {
            Some(Destinations::new())
        } else {
            simulation::destinations_in(simulator, nodes, groups, &order)
        };

        let mut this = Self::default();
        for (budget, mut users) in budgets {
            users.sort_by_key(|position| last.iter().position(|it| it == position));
            let is_ordered =
                users.len() == 1 || (destinations.is_some() && needs_order(budget, &users));
            this.check(index, budget, groups, &users, is_ordered);
        }
        if let Some(destinations) = destinations {
            (this.last, this.destinations) = (last, destinations);
        }
        this
    }

    fn check(
        &mut self,
        index: &SnapshotIndex,
        budget: &PodDisruptionBudget,
        groups: &[WorkloadMove],
        users: &[usize],
        is_ordered: bool,
    ) {
        let (staying_down, most_down) =
            pods_down(budget, users.iter().map(|position| &groups[*position]), is_ordered);
        let (PdbCounts { healthy, desired, expected }, name) =
            (PdbCounts::of(index, budget), &budget.metadata.name);
        let has = |count: usize, of: i64| is_within(count, of - desired);
        let unready = unready_staying_down(budget, groups);
        let down = format!(
            "{} would be down until the drain ends",
            words::count(staying_down + unready, "pod")
        );
        let (findings, message, cure) = if has(most_down, healthy) {
            return;
        } else if !has(most_down + unready, expected) {
            let rest = if has(staying_down + unready, expected) {
                ", before another must stop"
            } else {
                ""
            };
            let message = format!(
                "PodDisruptionBudget {name} needs {desired} of its {expected} pods, and {down}{rest}"
            );
            (&mut self.blockers, message, "drain fewer nodes at a time")
        } else if has(1, healthy) {
            let message = format!(
                "whether its unready pods recover: PodDisruptionBudget {name} needs {desired} ready pods and has {healthy}, and {down}"
            );
            (&mut self.unknowns, message, "cure them")
        } else {
            // `budgets::check` reports a budget that lets no pod go for now.
            return;
        };
        let fix = format!("{cure}, or loosen poddisruptionbudget/{name}");
        for &position in users.iter().filter(|position| groups[**position].has_pending_pods()) {
            let finding = groups[position].finding(Code::DisruptionBudget, &message);
            findings.insert(position, finding.fix(&fix));
        }
    }

    pub(super) fn lets_wait(&self, position: usize) -> bool {
        !self.blockers.contains_key(&position)
    }

    /// Gives the groups their findings, and reorders them.
    pub(super) fn apply(self, index: &SnapshotIndex, groups: &mut [WorkloadMove]) {
        // `budgets::check` reports a budget that lets no pod go at all.
        let allows_one = |pod| {
            let mut counts = index.budgets_of(pod).into_iter().map(|it| PdbCounts::of(index, it));
            counts.all(|counts| counts.expected > counts.desired)
        };
        for (position, blocker) in self.blockers {
            if groups[position].pods().all(allows_one) {
                groups[position].block(blocker);
            }
        }
        for (position, unknown) in self.unknowns {
            groups[position].findings.unknowns.push(unknown);
        }
        for (position, nodes) in self.destinations {
            let members = groups[position].members.iter_mut();
            members.zip(nodes).for_each(|(member, node)| member.destination = node);
        }
        let mut turns = BTreeMap::new();
        for (turn, position) in self.last.into_iter().enumerate() {
            groups[position].concurrency = Concurrency::Alone;
            turns.insert(groups[position].owner.clone(), turn);
        }
        groups.sort_by_key(|group| turns.get(&group.owner).copied());
    }
}

fn is_within(count: usize, spare: i64) -> bool {
    usize::try_from(spare).is_ok_and(|spare| count <= spare)
}

/// The budget's unready pods that cannot recover, because they too will wait or are removed.
fn unready_staying_down(budget: &PodDisruptionBudget, groups: &[WorkloadMove]) -> usize {
    let staying_down = groups.iter().flat_map(|group| {
        group.members.iter().filter(|member| member.is_pending || group.method == Method::Remove)
    });
    staying_down.filter(|it| !it.pod.is_ready() && budget.covers(it.pod)).count()
}

/// Each budget, with the groups that stop a ready pod of it before there is another.
fn users_by_budget<'a>(
    index: &SnapshotIndex<'a>,
    groups: &[WorkloadMove],
) -> Vec<(&'a PodDisruptionBudget, Vec<usize>)> {
    let mut by_budget = BTreeMap::<_, (_, Vec<usize>)>::new();
    let stops_first = |group: &WorkloadMove| {
        group.has_pending_pods()
            || matches!(group.method, Method::StopFirst | Method::Evict | Method::Remove)
    };
    for (position, group) in groups.iter().enumerate().filter(|(_, group)| stops_first(group)) {
        for budget in
            group.pods().filter(|pod| pod.is_ready()).flat_map(|pod| index.budgets_of(pod))
        {
            let key = (&budget.metadata.namespace, &budget.metadata.name);
            let (_, users) = by_budget.entry(key).or_insert((budget, Vec::new()));
            if users.last() != Some(&position) {
                users.push(position);
            }
        }
    }
    by_budget.into_values().collect()
}

/// How many of the budget's ready pods stay down, and the most that must be down at once.
fn pods_down<'a>(
    budget: &PodDisruptionBudget,
    groups: impl Iterator<Item = &'a WorkloadMove<'a>>,
    is_ordered: bool,
) -> (usize, usize) {
    let stays_down = groups.flat_map(|group| {
        let counted = group.members.iter().filter(|it| it.pod.is_ready() && budget.covers(it.pod));
        counted.map(|member| member.is_pending || group.method == Method::Remove)
    });
    let stays_down: Vec<bool> = stays_down.collect();
    let count = stays_down.iter().filter(|stays| **stays).count();
    // In no fixed order, any pod that comes back may be the last to stop.
    let is_last_back =
        if is_ordered { stays_down.last() == Some(&false) } else { count < stays_down.len() };
    (count, count + usize::from(is_last_back))
}
