//! From the advised pools to the steps that lead there.

use std::collections::BTreeSet;

use refit_advisor::nodes::{AdvisedPool, NodeAdvice, PoolChange, PresentPool};
use refit_model::drain::{Method, Options};
use refit_model::plan::{Change, Finding, NODE_NAMESPACE, Plan, Task, Verdict};
use refit_model::pool::{Action, Nodes};
use refit_model::{Code, pool};
use refit_planner::drain;
use refit_planner::pool::{PoolError, PoolStep};
use refit_planner::scheduling::Cluster;

/// In the order in which they run, and why each pool that gets none is left out.
pub fn pool_steps(advice: &NodeAdvice) -> (Vec<PoolStep>, Vec<Finding>) {
    if advice.verdict != Verdict::Works {
        let reasons = advice.findings.blockers.iter().chain(advice.findings.unknowns.iter());
        return (Vec::new(), reasons.map(|it| because(it, "the nodes stay as they are")).collect());
    }
    let (mut steps, mut left_out) = (Vec::new(), Vec::new());
    for present in &advice.present {
        let own = steps_of(advice, present);
        match present.unmanaged.as_ref().filter(|_| !own.is_empty()) {
            Some(why) => left_out.push(
                pool::finding(&present.name, Code::Managed, why)
                    .fix("change it where it is managed"),
            ),
            None => steps.extend(own),
        }
    }
    steps.sort_by_key(PoolStep::rank);
    (steps, left_out)
}

fn steps_of(advice: &NodeAdvice, present: &PresentPool) -> Vec<PoolStep> {
    let heirs = || advice.pools.iter().filter(|advised| advised.from == present.name);
    let step = |advised: &AdvisedPool| {
        let AdvisedPool { name, from, size, count, bounds, change, .. } = advised.clone();
        Some(match change {
            PoolChange::Keep => return None,
            PoolChange::Create => PoolStep::Add { name, like: from, size, count, bounds },
            PoolChange::Scale if count > present.count => PoolStep::Grow { name, count, bounds },
            PoolChange::Scale => PoolStep::Shrink { name, count, bounds },
            PoolChange::Migrate { copy_name, keeps_name } => {
                PoolStep::Migrate { name: from, size, count, copy: copy_name, keeps_name }
            }
        })
    };
    let is_gone =
        !present.surplus_nodes.is_empty() && heirs().all(|heir| heir.change == PoolChange::Create);
    let deletion = is_gone.then(|| PoolStep::Delete { name: present.name.clone() });
    heirs().filter_map(step).chain(deletion).collect()
}

/// One plan from those of the steps. If one is blocked, new nodes might only add to the cost, so
/// the others go ahead only if they all take nodes away.
pub fn join_steps(steps: &[PoolStep], plans: &[Plan]) -> Plan {
    let all = || steps.iter().zip(plans);
    let obstacle = all().find_map(|(step, plan)| Some((step, plan.findings.blockers.first()?)));
    let obstacle = obstacle.filter(|_| steps.iter().any(PoolStep::adds_nodes));
    let mut joined = Plan::default();
    for (step, plan) in all() {
        if plan.verdict() == Verdict::Blocked {
            let outcome = format!("refit cannot {step}");
            joined.left_out.extend(plan.findings.blockers.iter().map(|it| because(it, &outcome)));
        } else if let Some((other, blocker)) = obstacle {
            let message = format!("it changes only together with pool {}", other.pool());
            joined.left_out.push(pool::finding(step.pool(), blocker.code, message));
        } else {
            joined.then(plan.clone());
        }
    }
    joined
}

/// For when no provider can delete them. Also returns the nodes that end up empty.
pub fn drain_surplus(
    cluster: &Cluster,
    advice: &NodeAdvice,
    options: &Options,
) -> Result<(Plan, BTreeSet<String>), PoolError> {
    let pools = advice.present.iter().filter(|pool| pool.unmanaged.is_none());
    let surplus = pools.flat_map(|pool| pool.surplus_nodes.iter().cloned());
    let snapshot = &cluster.snapshot;
    let pods = snapshot.pods.iter().filter(|pod| pod.is_active() && !pod.belongs_to_node());
    let in_use: BTreeSet<_> = pods.map(|pod| &pod.spec.node_name).collect();
    let (mut empty, mut nodes): (BTreeSet<_>, BTreeSet<_>) = surplus.partition(|name| {
        !in_use.contains(name) && snapshot.nodes.get(name).is_some_and(|it| it.spec.unschedulable)
    });

    let mut joined = Plan::default();
    while !nodes.is_empty() {
        let plan = drain::plan(cluster.duplicate(), &nodes, options)?;
        if plan.verdict() != Verdict::Blocked {
            joined.then(replanned_when_due(plan, advice, &nodes, options));
            break;
        }
        let reasons = plan.findings.blockers.iter();
        joined.left_out.extend(reasons.map(|it| because(it, "a surplus node is not drained")));
        let is_stuck = |change: &&Change| matches!(change, Change::Drain(it) if it.pods.iter().any(|pod| pod.method == Method::Blocked));
        let stuck = plan.changes.iter().filter(is_stuck).map(|change| &change.object().name);
        let stuck: BTreeSet<_> = stuck.collect();
        nodes.retain(|name| !stuck.is_empty() && !stuck.contains(name));
    }
    empty.append(&mut nodes);
    Ok((joined, empty))
}

/// The resizes before a drain may replace pods, so it is planned again when its turn comes.
fn replanned_when_due(
    drain: Plan,
    advice: &NodeAdvice,
    nodes: &BTreeSet<String>,
    options: &Options,
) -> Plan {
    let mut plan = Plan { forecast: drain.operations, operations: Vec::new(), ..drain };
    for PresentPool { name, surplus_nodes, .. } in &advice.present {
        let own: BTreeSet<_> =
            surplus_nodes.iter().filter(|it| nodes.contains(*it)).cloned().collect();
        if !own.is_empty() {
            let action = Action::Drain { nodes: Nodes::Named(own), drain_options: options.clone() };
            let task = pool::Task { cloud: None, pool: name.clone(), action };
            plan.add_task(NODE_NAMESPACE, Task::Pool(task));
        }
    }
    plan
}

fn because(reason: &Finding, outcome: &str) -> Finding {
    Finding { message: format!("{outcome}: {}", reason.message), ..reason.clone() }
}
