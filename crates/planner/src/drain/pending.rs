//! Decides about replacements that fit no other node: they block the drain or, with
//! `--allow-pending`, wait until their own node is uncordoned.

use std::collections::BTreeSet;

use refit_engine::{Engine, Outcome};
use refit_model::Code;
use refit_model::drain::{Concurrency, Method, PendingPods};
use refit_model::objects::Taint;

use super::Options;
use super::index::SnapshotIndex;
use super::pending_budgets::BudgetUse;
use super::workload_move::{Member, WorkloadMove};
use crate::simulator::Simulator;

pub(super) fn check(
    simulator: &mut Simulator,
    index: &SnapshotIndex,
    nodes: &BTreeSet<String>,
    groups: &mut [WorkloadMove],
    options: &Options,
) {
    let mut budgets = BudgetUse::default();
    if options.pending != PendingPods::Impossible {
        let engine = &mut simulator.engine;
        let checkpoint = engine.checkpoint();
        move_others(engine, groups);
        groups.iter_mut().for_each(|group| mark_pending(engine, index, group));
        engine.rollback(checkpoint);
        if !options.eviction.bypasses_budgets {
            budgets = BudgetUse::of(simulator, index, nodes, groups);
        }
    }
    if options.pending == PendingPods::Allowed {
        budgets.apply(index, groups);
        groups.iter_mut().for_each(allow);
    } else {
        for (position, group) in groups.iter_mut().enumerate() {
            refuse(group, options, budgets.lets_wait(position));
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
