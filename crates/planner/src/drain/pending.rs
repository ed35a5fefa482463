//! Decides about replacements that fit no other node: they block the drain or, with
//! `--allow-pending`, wait until their own node is uncordoned.

use std::collections::{BTreeMap, BTreeSet};

use refit_engine::{Engine, Outcome};
use refit_model::drain::{Concurrency, Method, PendingPods};
use refit_model::objects::{Pod, PodDisruptionBudget, Taint};
use refit_model::plan::Finding;
use refit_model::{Code, words};

use super::Options;
use super::budgets::PdbCounts;
use super::index::SnapshotIndex;
use super::workload_move::{Member, WorkloadMove};

pub(super) fn check(
    engine: &mut Engine,
    index: &SnapshotIndex,
    groups: &mut [WorkloadMove],
    options: &Options,
) {
    let mut over_budget = BTreeMap::new();
    if options.pending != PendingPods::Impossible {
        let checkpoint = engine.checkpoint();
        move_others(engine, groups);
        groups.iter_mut().for_each(|group| mark_pending(engine, index, group));
        engine.rollback(checkpoint);
        if !options.eviction.bypasses_budgets {
            over_budget = budget_blockers(index, groups);
        }
    }
    for (position, group) in groups.iter_mut().enumerate() {
        let over_budget = over_budget.remove(&position);
        if options.pending == PendingPods::Allowed {
            // `budgets::check` reports a budget that lets no pod go at all.
            let allows_one = |pod| {
                let mut counts =
                    index.budgets_of(pod).into_iter().map(|it| PdbCounts::of(index, it));
                counts.all(|counts| counts.expected > counts.desired)
            };
            let blocker = over_budget.filter(|_| group.pods().all(allows_one));
            group.findings.blockers.extend(blocker);
            allow(group);
        } else {
            refuse(group, options, over_budget.is_none());
        }
    }

    // In a race for room, another pod than the planned one could be left without.
    let lacks_room = |member: &Member| {
        member.is_pending && member.unschedulable.as_ref().is_some_and(|it| it.code == Code::NoRoom)
    };
    if groups.iter().flat_map(|group| &group.members).any(lacks_room) {
        groups.iter_mut().for_each(|group| group.concurrency = Concurrency::Alone);
    }
}

/// A waiting pod returns to a node that the others have left, even those that it has an affinity for.
fn move_others(engine: &mut Engine, groups: &[WorkloadMove]) {
    let members = || groups.iter().flat_map(|group| &group.members);
    if members().all(|member| member.unschedulable.is_none()) {
        return;
    }
    for member in members().filter(|member| member.unschedulable.is_none()) {
        engine.evict(member.id);
        if let (Some(Ok(replacement)), Some(node)) = (&member.replacement, member.destination) {
            engine.place(*replacement, node);
        }
    }
}

/// Marks the pods that could wait for their node.
fn mark_pending(engine: &mut Engine, index: &SnapshotIndex, group: &mut WorkloadMove) {
    if group.members.iter().all(|member| member.unschedulable.is_none()) {
        return;
    }
    let checkpoint = engine.checkpoint();
    let stuck = group.members.iter().filter(|member| member.unschedulable.is_some());
    stuck.for_each(|member| engine.evict(member.id));
    for member in group.members.iter_mut().filter(|member| member.unschedulable.is_some()) {
        member.would_preempt = would_preempt(engine, member);
        member.is_pending = !member.would_preempt && fits_own_node(engine, index, member);
    }
    engine.rollback(checkpoint);

    // Lack of room and unready replicas come and go, so they could cause an outage in a later turn
    // that no plan has shown.
    let is_tied = |member: &Member| {
        let cause = member.unschedulable.as_ref().map(|reason| reason.code);
        member.is_pending && matches!(cause, Some(Code::Volume | Code::Pinned))
    };
    group.is_tied_to_node = group.workload.is_some_and(|it| it.desired_replicas() == 1)
        && group.members.iter().all(is_tied);

    // A StatefulSet creates no pod while an earlier one is pending.
    let is_in_order = group.workload.is_some_and(|set| {
        set.adapter.replicas.has_ordinals() && set.spec.pod_management_policy != "Parallel"
    });
    let pending = group.members.iter().filter(|member| member.is_pending);
    if let Some(first) = pending.filter_map(|it| it.pod.ordinal()).min().filter(|_| is_in_order) {
        for member in group.members.iter_mut().filter(|member| member.unschedulable.is_none()) {
            member.is_pending = member.pod.ordinal() > Some(first);
        }
    }
}

fn would_preempt(engine: &mut Engine, member: &Member) -> bool {
    let Some(Ok(replacement)) = member.replacement else { return false };
    let checkpoint = engine.checkpoint();
    let outcome = engine.try_schedule(replacement, i32::MAX);
    engine.rollback(checkpoint);
    matches!(outcome, Some(Outcome::Placed { victims, .. }) if !victims.is_empty())
}

/// A running pod can be on a node that would not take it again, such as one tainted since.
fn fits_own_node(engine: &mut Engine, index: &SnapshotIndex, member: &Member) -> bool {
    let spec = &member.pod.spec;
    let (Some(Ok(replacement)), Some(node)) =
        (&member.replacement, index.snapshot.nodes.get(&spec.node_name))
    else {
        return false;
    };
    let is_obstacle = |taint: &Taint| {
        taint.forbids() && !taint.is_passing() && !taint.is_tolerated_by(&spec.tolerations)
    };
    let reports = engine.explain(*replacement).nodes;
    let passes_filters =
        reports.iter().find(|it| it.name == spec.node_name).is_some_and(|report| {
            let mut plugins = report.failures.iter().map(|failure| failure.plugin);
            plugins.all(|plugin| matches!(plugin, "NodeUnschedulable" | "TaintToleration"))
        });
    passes_filters && !node.spec.taints.iter().any(is_obstacle)
}

fn allow(group: &mut WorkloadMove) {
    if group.has_pending_pods() && group.method == Method::StartFirst {
        group.method = Method::StopFirst;
        group.concurrency = group.concurrency.max(Concurrency::OneByOne);
        group.why_stop_first = Some((Code::Downtime, "it fits no other node".to_owned()));
    }
    for member in &group.members {
        let Some(reason) = &member.unschedulable else { continue };
        let name = member.pod.name();
        if member.is_pending {
            let message = "it fits no other node, so it stays Pending until its own is uncordoned";
            group.findings.warnings.push(group.finding(Code::WaitsForNode, message).pod(name));
        } else {
            let obstacle = if member.would_preempt {
                "it would preempt other pods rather than wait"
            } else {
                "its own node would not take it back"
            };
            let message = format!("{}, and {obstacle}", reason.message);
            let blocker = group.finding(reason.code, message).fix(&reason.fix);
            group.findings.blockers.push(blocker.pod(name));
        }
    }
}

/// The fix names the flags only if they would cure the whole group.
fn refuse(group: &mut WorkloadMove, options: &Options, is_within_budget: bool) {
    let can_wait = group.members.iter().all(|it| it.is_pending || it.unschedulable.is_none());
    let needs_downtime = group.method != Method::Evict
        && group.loses_last_ready_pod()
        && !group.accepts_downtime(options);
    let flags = match (can_wait && is_within_budget, needs_downtime) {
        (false, _) => "",
        (true, false) => "; or let it wait for its node with --allow-pending",
        (true, true) => "; or let it wait for its node with --allow-pending --allow-downtime",
    };
    for member in &group.members {
        let Some(reason) = &member.unschedulable else { continue };
        let blocker = group.finding(reason.code, &reason.message);
        group
            .findings
            .blockers
            .push(blocker.fix(reason.fix.clone() + flags).pod(member.pod.name()));
    }
    group.members.iter_mut().for_each(|member| member.is_pending = false);
}

/// By position, the groups whose pending pods would use up a budget that the drain still needs. It
/// would then wait for a node that only its own end brings back.
fn budget_blockers(index: &SnapshotIndex, groups: &[WorkloadMove]) -> BTreeMap<usize, Finding> {
    let mut by_budget = BTreeMap::<_, (&PodDisruptionBudget, BTreeSet<usize>)>::new();
    let stops_first = |group: &WorkloadMove| {
        group.has_pending_pods() || matches!(group.method, Method::StopFirst)
    };
    for (position, group) in groups.iter().enumerate().filter(|(_, group)| stops_first(group)) {
        for budget in
            group.pods().filter(|pod| pod.is_ready()).flat_map(|pod| index.budgets_of(pod))
        {
            let key = (&budget.metadata.namespace, &budget.metadata.name);
            by_budget.entry(key).or_insert((budget, BTreeSet::new())).1.insert(position);
        }
    }
    let mut blockers = BTreeMap::new();
    for ((_, name), (budget, positions)) in by_budget {
        let covered: Vec<_> = positions.iter().map(|position| &groups[*position]).collect();
        let down = most_down_under(budget, &covered);
        let PdbCounts { desired, expected, .. } = PdbCounts::of(index, budget);
        if usize::try_from(expected - desired).is_ok_and(|spare| spare >= down) {
            continue;
        }
        let message = format!(
            "PodDisruptionBudget {name} needs {desired} of its {expected} pods, and {} would be down until the drain ends",
            words::count(down, "pod")
        );
        let fix = format!("drain fewer nodes at a time, or loosen poddisruptionbudget/{name}");
        for position in positions.into_iter().filter(|it| groups[*it].has_pending_pods()) {
            let blocker = groups[position].finding(Code::DisruptionBudget, &message);
            blockers.insert(position, blocker.fix(&fix));
        }
    }
    blockers
}

/// Groups move in parallel, so the pending pods of all may be down before another pod's turn.
fn most_down_under(budget: &PodDisruptionBudget, groups: &[&WorkloadMove]) -> usize {
    if let [only] = groups {
        return only.most_down();
    }
    let counts = |pod: &Pod| pod.is_ready() && budget.covers(pod);
    let members = groups.iter().flat_map(|group| &group.members).filter(|it| counts(it.pod));
    let (pending, moving): (Vec<_>, Vec<_>) = members.partition(|member| member.is_pending);
    pending.len() + moving.len().min(1)
}
