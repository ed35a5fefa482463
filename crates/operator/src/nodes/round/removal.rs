//! Plans that the operator may run with nobody to ask.

use std::collections::BTreeSet;

use refit_model::UnremovableCode;
use refit_model::drain::UnremovableReason;
use refit_model::plan::{Operation, Plan, Verdict};
use refit_model::pool::Pool;
use refit_planner::autoscale::Autoscaler;

use crate::operations::describe;

/// Each is planned on its own when a batch cannot be drained, which takes a fresh engine.
const MOST_TRIED_SINGLY: usize = 5;

pub(super) struct Removal {
    /// The nodes that can go, and how.
    pub operation: Option<(BTreeSet<String>, Operation)>,
    pub setbacks: Vec<(String, UnremovableReason)>,
}

/// All the nodes together, or else the first that can go alone.
pub(super) fn plan_removal(fleet: &Autoscaler, pool: &Pool, due: &[String]) -> Removal {
    let singly = due.chunks(1).take(MOST_TRIED_SINGLY);
    let mut setbacks = Vec::new();
    for nodes in (due.len() > 1).then_some(due).into_iter().chain(singly) {
        let batch: BTreeSet<String> = nodes.iter().cloned().collect();
        match (sure(fleet.plan_scale_down(pool, &batch)), nodes) {
            (Ok(operation), _) => return Removal { operation: Some((batch, operation)), setbacks },
            (Err(why), [only]) => setbacks.push((
                only.clone(),
                UnremovableReason::of_node(UnremovableCode::DrainBlocked, why),
            )),
            (Err(_), _) => {}
        }
    }
    Removal { operation: None, setbacks }
}

/// Nobody is asked, so a plan with any doubt is not run.
pub(super) fn sure(plan: Result<Plan, String>) -> Result<Operation, String> {
    let mut plan = plan?;
    let (verdict, findings) = (plan.verdict(), plan.findings);
    let named = |found: &refit_model::plan::Finding| {
        let place = if found.object.namespace.is_empty() {
            String::new()
        } else {
            format!(" in {}", found.object.namespace)
        };
        format!("{}{place}: {}", found.object, describe(std::slice::from_ref(found)))
    };
    let obstacle = findings.blockers.first().or(findings.unknowns.first()).map(named);
    plan.operations.pop().filter(|_| verdict == Verdict::Works).ok_or(obstacle.unwrap_or_default())
}
