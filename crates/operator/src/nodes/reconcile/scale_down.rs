//! Plans the removal of unneeded nodes.

use std::collections::BTreeSet;

use refit_model::UnremovableCode;
use refit_model::drain::UnremovableReason;
use refit_model::plan::{Operation, Plan, Verdict};
use refit_model::pool::Pool;
use refit_planner::autoscale::Autoscaler;
use refit_planner::scheduling::SimulatorError;

use crate::operations::describe;

/// If a batch cannot be drained, this many of its nodes are tried alone. Each try is a simulation.
const MAX_SINGLE_ATTEMPTS: usize = 5;

pub(super) struct Removal {
    /// The nodes that can be removed, and the operation that does it.
    pub operation: Option<(BTreeSet<String>, Operation)>,
    pub failed_drains: Vec<(String, UnremovableReason)>,
}

/// All the nodes together, or else the first that can go alone.
pub(super) fn plan_removal(autoscaler: &Autoscaler, pool: &Pool, due: &[String]) -> Removal {
    let singly = due.chunks(1).take(MAX_SINGLE_ATTEMPTS);
    let mut failed_drains = Vec::new();
    for nodes in (due.len() > 1).then_some(due).into_iter().chain(singly) {
        let batch: BTreeSet<String> = nodes.iter().cloned().collect();
        match (certain_operation(autoscaler.plan_scale_down(pool, &batch)), nodes) {
            (Ok(operation), _) => {
                return Removal { operation: Some((batch, operation)), failed_drains };
            }
            (Err(why), [only]) => failed_drains.push((
                only.clone(),
                UnremovableReason::of_node(UnremovableCode::DrainBlocked, why),
            )),
            (Err(_), _) => {}
        }
    }
    Removal { operation: None, failed_drains }
}

/// No user confirms the plan, so only the verdict "works" will do. The error says what is in the way.
pub(super) fn certain_operation(plan: Result<Plan, SimulatorError>) -> Result<Operation, String> {
    let mut plan = plan.map_err(|error| error.to_string())?;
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
