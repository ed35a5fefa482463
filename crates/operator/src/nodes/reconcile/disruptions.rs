//! Chooses the next operation that moves pods, and records how the last one ended.

use std::sync::Arc;
use std::time::Duration;

use refit_executor::StoredJournal;
use refit_model::drain::UnremovableReason;
use refit_model::{Kind, UnremovableCode, words};
use refit_planner::autoscale::{Autoscaler, DeferredResize};
use tokio::sync::watch;

use super::scale_down::{Removal, certain_operation, plan_removal};
use super::{Controller, in_background, locks_pool};
use crate::events::Subject;
use crate::nodes::disruption_queue::{self, Disruption, Job, Work};
use crate::nodes::pool_state::NodePoolState;
use crate::operations::OperationResult;
use crate::resources::fields::now;

/// The backoff where no pool's `spec.backoff` applies.
const RETRY_AFTER: Duration = Duration::from_mins(1);

/// For a node whose drain found another operation in its way.
const BUSY_RETRY_AFTER: Duration = Duration::from_secs(10);

impl Controller<'_> {
    /// `nodes_assessed` says that this reconcile has checked which nodes are unneeded.
    pub(super) async fn start_disruption(
        &mut self,
        autoscaler: &Arc<Autoscaler>,
        deferred: Vec<DeferredResize>,
        nodes_assessed: bool,
        records: &[StoredJournal],
    ) {
        if let Some(record) = records
            .iter()
            .find(|record| disruption_queue::is_ours(record) && self.resume_at <= autoscaler.now)
        {
            return self.enqueue(Disruption::Resume, Work::Resume(record.clone().into()), None);
        }
        self.stuck.retain(|node, _| {
            autoscaler.pods.iter().any(|pod| pod.is_deferred && pod.node == *node)
        });
        if let Some(first) = deferred
            .into_iter()
            .find(|found| self.stuck.get(&found.node).is_none_or(|until| *until <= autoscaler.now))
        {
            return self.make_room(autoscaler, first).await;
        }
        for index in 0..self.pools.len() {
            let is_free =
                !records.iter().any(|record| locks_pool(record, self.pools[index].pool_name()));
            if nodes_assessed && is_free && self.disruption.is_none() {
                self.scale_down(autoscaler, index).await;
            }
        }
    }

    async fn make_room(&mut self, autoscaler: &Arc<Autoscaler>, deferred: DeferredResize) {
        let (node, shared) = (deferred.node.clone(), Arc::clone(autoscaler));
        match in_background(move || certain_operation(shared.plan_make_room(&deferred)))
            .await
            .unwrap_or_else(|panicked| Err(panicked.to_string()))
        {
            Ok(operation) => {
                self.enqueue(Disruption::MakeRoom { node }, Work::Start(operation), None)
            }
            Err(why) => {
                if self.stuck.insert(node.clone(), autoscaler.now + RETRY_AFTER).is_none() {
                    let subject =
                        Subject::of(Kind::Node, &autoscaler.snapshot.nodes[&node].metadata);
                    self.leader
                        .warning_event(
                            &subject,
                            "NoRoomMade",
                            &format!("A resize waits for room here: {why}"),
                        )
                        .await;
                }
            }
        }
    }

    async fn scale_down(&mut self, autoscaler: &Arc<Autoscaler>, index: usize) {
        let (state, now) = (&mut self.pools[index], autoscaler.now);
        let Some((spec, observed)) =
            state.usable().filter(|_| state.scale_down_blocker(now).is_none())
        else {
            return;
        };
        let due = state.unneeded.due(&spec.scale_down, now);
        if due.is_empty() {
            return;
        }
        let (pool, shared, until, timeout) = (
            observed.pool.clone(),
            Arc::clone(autoscaler),
            now + spec.backoff.0,
            spec.scale_down.timeout.0,
        );
        let Ok(Removal { operation, failed_drains }) =
            in_background(move || plan_removal(&shared, &pool, &due)).await
        else {
            return;
        };
        failed_drains
            .into_iter()
            .for_each(|(node, why)| state.unneeded.record_failed_drain(&node, until, why));
        if let Some((nodes, operation)) = operation {
            let (pool, message) = (
                state.pool_name().to_owned(),
                format!("Draining {}, to remove it", words::list(&nodes)),
            );
            self.leader.normal_event(&state.resource.subject(), "ScalingDown", &message).await;
            self.enqueue(Disruption::Remove { pool, nodes }, Work::Start(operation), Some(timeout));
        }
    }

    fn enqueue(&mut self, disruption: Disruption, work: Work, timeout: Option<Duration>) {
        let (interrupter, interrupted) = watch::channel(false);
        self.disruption = self
            .jobs
            .send(Job { work, timeout, interrupted })
            .ok()
            .map(|()| (disruption, interrupter));
    }

    pub(super) async fn finish_disruption(&mut self) {
        let Ok(result) = self.results.try_recv() else { return };
        let (Some((disruption, _)), now) = (self.disruption.take(), now()) else { return };
        if !matches!(result, OperationResult::Done { .. }) {
            self.resume_at = now + RETRY_AFTER;
        }
        self.pools.iter_mut().for_each(NodePoolState::invalidate);
        let (pool, nodes) = match disruption {
            Disruption::Resume => return,
            // A kubelet may take a minute to notice the room.
            Disruption::MakeRoom { node } => {
                self.stuck.insert(node, now + RETRY_AFTER * 2);
                return;
            }
            Disruption::Remove { pool, nodes } => (pool, nodes),
        };
        let Some(state) = self.pools.iter_mut().find(|state| state.pool_name() == pool) else {
            return;
        };
        let (subject, names) = (state.resource.subject(), words::list(&nodes));
        let (wait, why) = match result {
            OperationResult::Done { .. } => {
                self.leader.normal_event(&subject, "ScaledDown", &format!("Removed {names}")).await;
                (
                    RETRY_AFTER,
                    UnremovableReason::of_node(
                        UnremovableCode::CurrentlyBeingDeleted,
                        "its machine is gone",
                    ),
                )
            }
            OperationResult::Busy(why) => {
                (BUSY_RETRY_AFTER, UnremovableReason::of_node(UnremovableCode::DrainBlocked, why))
            }
            OperationResult::Failed(why) => {
                self.leader
                    .warning_event(
                        &subject,
                        "ScaleDownFailed",
                        &format!("{names} could not be removed: {why}"),
                    )
                    .await;
                (
                    state.resource.spec.as_ref().map_or(RETRY_AFTER, |spec| spec.backoff.0),
                    UnremovableReason::of_node(UnremovableCode::RemovalFailed, why),
                )
            }
        };
        nodes
            .iter()
            .for_each(|node| state.unneeded.record_failed_drain(node, now + wait, why.clone()));
    }
}
