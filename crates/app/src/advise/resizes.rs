//! Plans as many of some resizes as can be made.

use std::collections::BTreeSet;
use std::time::Duration;

use refit_advisor::sizes::{Advice, WorkloadAdvice};
use refit_client::{Api, ApiError};
use refit_model::plan::{Finding, Plan};
use refit_model::{Code, Kind};
use refit_planner::resize::{self, Options, Request};

use crate::{Planning, review};

/// Also says why each changed workload that gets no request is left out.
pub fn resize_requests(advice: &Advice) -> (Vec<Request>, Vec<Finding>) {
    let (mut requests, mut left_out) = (Vec::new(), Vec::new());
    for workload in advice.workloads.iter().filter(|workload| workload.is_changed()) {
        match workload.target() {
            Some(target) => requests.push(Request::new(target, workload.changes.clone())),
            None => left_out.push(operator_owned(advice, workload)),
        }
    }
    (requests, left_out)
}

fn operator_owned(
    advice: &Advice,
    WorkloadAdvice { object, managed_by, .. }: &WorkloadAdvice,
) -> Finding {
    let owner = managed_by.as_ref().unwrap_or(object);
    let is_own = |found: &&Finding| {
        found.code == Code::OperatorOwned && [object, owner].contains(&&found.object)
    };
    let (message, fix) = match advice.findings.warnings.iter().find(is_own) {
        Some(warning) => (warning.message.clone(), warning.fix.clone()),
        None => ("an operator decides its size".to_owned(), format!("make the change in {owner}")),
    };
    Finding::new(Code::OperatorOwned, object.clone(), message).fix(fix)
}

impl Planning<'_> {
    /// A batch that has passed [`review`], unless another operation is in its way. The requests that
    /// are left out are removed. Call [`Self::read_for_resize`] first.
    pub async fn resize_what_can_be(
        &mut self,
        api: Option<&Api>,
        requests: &mut Vec<Request>,
        mut options: Options,
        suspend_sync: Option<Duration>,
    ) -> Result<Plan, ApiError> {
        let mut left_out = Vec::new();
        loop {
            let mut plan = self.plan_widening(requests, options, resize::plan_in_waves).await?;
            if let Some(api) = api.filter(|_| plan.findings.blockers.is_empty()) {
                review(api, &self.snapshot, &mut plan, suspend_sync).await?;
            }
            let blockers = &plan.findings.blockers;
            // It may be an earlier run of this command, whose work must not be planned around.
            let is_busy = blockers.iter().any(|found| found.code == Code::Busy);
            let mut reasons = if is_busy {
                Vec::new()
            } else {
                resize::leave_out(&self.snapshot, requests, blockers)
            };
            if reasons.is_empty() {
                if blockers.is_empty() || is_busy || !options.make_room {
                    plan.left_out.extend(left_out);
                    return Ok(plan);
                }
                reasons = self.leave_out_for_room(requests, options, blockers);
                options.make_room = !reasons.is_empty();
            }
            left_out.extend(reasons);
        }
    }

    /// For `blockers` of the moves that were to make room: leaves out what needed that room.
    fn leave_out_for_room(
        &self,
        requests: &mut Vec<Request>,
        options: Options,
        blockers: &[Finding],
    ) -> Vec<Finding> {
        let on_nodes = blockers.iter().filter(|found| found.object.kind == Kind::Node.name());
        let full: BTreeSet<_> = on_nodes.map(|found| &found.object.name).collect();
        let is_on_full_node = |found: &Finding| {
            let pods =
                found.pods.iter().filter_map(|it| self.snapshot.pod(&found.object.namespace, it));
            full.is_empty() || pods.into_iter().any(|pod| full.contains(&pod.spec.node_name))
        };
        let unmoved = Options { make_room: false, ..options };
        let lacking = resize::plan_in_waves(&self.snapshot, requests, unmoved).findings.blockers;
        let mut fix = "add a node that other pods can move to".to_owned();
        if blockers.iter().any(|found| found.fix.contains("--delete-emptydir-data")) {
            fix += ", or add --delete-emptydir-data to move pods that lose their local data";
        } else if !options.allow_restart {
            fix += "; or, if other nodes have the room, add --allow-restart";
        }
        let lacking =
            lacking.into_iter().filter(|it| it.code == Code::NodeRoom && is_on_full_node(it));
        let lacking = lacking.map(|found| Finding {
            message: format!("{}, which moving other pods cannot free", found.message),
            ..found.fix(&fix)
        });
        resize::leave_out(&self.snapshot, requests, &lacking.collect::<Vec<_>>())
    }
}
