//! Replays a plan against node capacity, PodDisruptionBudgets and ResourceQuotas.
//!
//! It reads the plan's JSON and the cluster's objects, and makes its own sums. It must share no code
//! with the planner or the engine, or it would share their mistakes.
//!
//! Pods move one at a time, which is the kindest order. So a fault is certain, but a plan without
//! one can still fail for a reason that is not checked here, such as affinity.

mod amounts;
mod cluster;
mod document;
mod drain;
mod expand;
mod resize;

use serde::Deserialize;
use serde_json::Value;

use self::cluster::Cluster;
use self::document::{Change, Plan, Verdict};

const HOW_TO_EXTEND: &str = "add it to testkit/src/plan_checker/document.rs, and replay what it does \
                             to nodes, budgets and quotas in drain.rs, resize.rs or expand.rs beside it";

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum PlanRule {
    Capacity,
    Budget,
    Quota,
    /// The plan holds something that the checker does not know, or names what the cluster lacks.
    Understood,
}

/// A rule that carrying out the plan would break.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct PlanFault {
    pub rule: PlanRule,
    pub message: String,
}

/// `plan` is what `-o json` prints. A blocked plan does nothing, so it only has to be understood. A
/// rule that the plan says it cannot tell about is not held against it.
pub fn check_plan(objects: &[Value], plan: &Value) -> Vec<PlanFault> {
    let plan = match Plan::deserialize(plan) {
        Ok(plan) if plan.verdict == Verdict::Blocked => return Vec::new(),
        Ok(plan) => plan,
        Err(error) => {
            let message = format!("the checker does not know this plan ({error}); {HOW_TO_EXTEND}");
            return vec![PlanFault { rule: PlanRule::Understood, message }];
        }
    };
    let mut cluster = Cluster::new(objects);
    // Drains that follow each other are one, and their nodes are cordoned together.
    for run in plan.changes.chunk_by(|a, b| a.as_drain().and(b.as_drain()).is_some()) {
        let together: Vec<_> = run.iter().filter_map(Change::as_drain).collect();
        for change in run {
            match change {
                Change::Pool(change) => drain::add_new_nodes(&mut cluster, &plan, change),
                Change::Drain(change) => drain::replay(&mut cluster, &plan, change, &together),
                Change::RollingDrain(change) => drain::replay_turns(&mut cluster, &plan, change),
                Change::Resize(change) => resize::replay(&mut cluster, &plan, change),
                Change::Expand(change) => expand::replay(&mut cluster, &plan, change),
            }
        }
        let emptied = together.iter().filter(|drain| !drain.makes_room);
        emptied.for_each(|drain| _ = cluster.drained.insert(drain.object.name.clone()));
    }
    drain::replay_removals(&mut cluster, &plan, &plan.drains().collect::<Vec<_>>());
    cluster.faults.retain(|fault| !plan.cannot_tell(fault.rule));
    cluster.faults
}

/// Panics at any fault but those of `waived` rules, such as budgets under `--disable-eviction`.
#[track_caller]
pub fn assert_plan_holds(objects: &[Value], plan: &Value, waived: &[PlanRule]) {
    let mut faults = check_plan(objects, plan);
    faults.retain(|fault| !waived.contains(&fault.rule));
    assert!(faults.is_empty(), "the plan checker found {faults:#?}\nin {plan:#}");
}
