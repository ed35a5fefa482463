//! Chooses the next chore, and learns from how the last one ended.

use std::sync::Arc;
use std::time::Duration;

use refit_executor::StoredJournal;
use refit_model::drain::UnremovableReason;
use refit_model::{Kind, UnremovableCode, words};
use refit_planner::autoscale::{Autoscaler, DeferredResize};
use tokio::sync::watch;

use super::removal::{Removal, plan_removal, sure};
use super::{Controller, compute, locks_pool};
use crate::events::Subject;
use crate::nodes::chores::{self, Chore, Order, Work};
use crate::operations::Ending;
use crate::resources::fields::now;

/// For chores that no pool's settings cover.
const RETRY_AFTER: Duration = Duration::from_mins(1);

/// For a node whose drain found another operation in its way.
const BUSY_RETRY_AFTER: Duration = Duration::from_secs(10);

impl Controller<'_> {
    /// `has_judged` says that what holds each node was worked out in this very round.
    pub(super) async fn begin_chore(
        &mut self,
        fleet: &Arc<Autoscaler>,
        crowded: Vec<DeferredResize>,
        has_judged: bool,
        records: &[StoredJournal],
    ) {
        if let Some(record) =
            records.iter().find(|record| chores::is_ours(record) && self.resume_at <= fleet.now)
        {
            return self.hand_over(Chore::Resume, Work::Resume(record.clone().into()), None);
        }
        self.stuck
            .retain(|node, _| fleet.pods.iter().any(|pod| pod.is_deferred && pod.node == *node));
        if let Some(first) = crowded
            .into_iter()
            .find(|found| self.stuck.get(&found.node).is_none_or(|until| *until <= fleet.now))
        {
            return self.make_room(fleet, first).await;
        }
        for index in 0..self.tracks.len() {
            let is_free =
                !records.iter().any(|record| locks_pool(record, self.tracks[index].pool_name()));
            if has_judged && is_free && self.chore.is_none() {
                self.shrink(fleet, index).await;
            }
        }
    }

    async fn make_room(&mut self, fleet: &Arc<Autoscaler>, crowded: DeferredResize) {
        let (node, shared) = (crowded.node.clone(), Arc::clone(fleet));
        match compute(move || sure(shared.plan_make_room(&crowded))).await.flatten() {
            Ok(operation) => self.hand_over(Chore::MakeRoom { node }, Work::Start(operation), None),
            Err(why) => {
                if self.stuck.insert(node.clone(), fleet.now + RETRY_AFTER).is_none() {
                    let subject = Subject::of(Kind::Node, &fleet.snapshot.nodes[&node].metadata);
                    self.leader
                        .complain(
                            &subject,
                            "NoRoomMade",
                            &format!("A resize waits for room here: {why}"),
                        )
                        .await;
                }
            }
        }
    }

    async fn shrink(&mut self, fleet: &Arc<Autoscaler>, index: usize) {
        let (track, now) = (&mut self.tracks[index], fleet.now);
        let Some((spec, seen)) = track.usable().filter(|_| track.pause(now).is_none()) else {
            return;
        };
        let due = track.tenure.due(&spec.scale_down, now);
        if due.is_empty() {
            return;
        }
        let (pool, shared, until, timeout) =
            (seen.pool.clone(), Arc::clone(fleet), now + spec.backoff.0, spec.scale_down.timeout.0);
        let Ok(Removal { operation, setbacks }) =
            compute(move || plan_removal(&shared, &pool, &due)).await
        else {
            return;
        };
        setbacks.into_iter().for_each(|(node, why)| track.tenure.set_back(&node, until, why));
        if let Some((nodes, operation)) = operation {
            let (pool, message) = (
                track.pool_name().to_owned(),
                format!("Draining {}, to remove it", words::list(&nodes)),
            );
            self.leader.announce(&track.resource.subject(), "ScalingDown", &message).await;
            self.hand_over(Chore::Remove { pool, nodes }, Work::Start(operation), Some(timeout));
        }
    }

    fn hand_over(&mut self, chore: Chore, work: Work, timeout: Option<Duration>) {
        let (interrupter, interrupted) = watch::channel(false);
        self.chore = self
            .orders
            .send(Order { work, timeout, interrupted })
            .ok()
            .map(|()| (chore, interrupter));
    }

    pub(super) async fn close_chore(&mut self) {
        let Ok(ending) = self.results.try_recv() else { return };
        let (Some((chore, _)), now) = (self.chore.take(), now()) else { return };
        if !matches!(ending, Ending::Done { .. }) {
            self.resume_at = now + RETRY_AFTER;
        }
        self.tracks.iter_mut().for_each(crate::nodes::track::Track::expire);
        let (pool, nodes) = match chore {
            Chore::Resume => return,
            // A kubelet may take a minute to notice the room.
            Chore::MakeRoom { node } => {
                self.stuck.insert(node, now + RETRY_AFTER * 2);
                return;
            }
            Chore::Remove { pool, nodes } => (pool, nodes),
        };
        let Some(track) = self.tracks.iter_mut().find(|track| track.pool_name() == pool) else {
            return;
        };
        let (subject, names) = (track.resource.subject(), words::list(&nodes));
        let (wait, why) = match ending {
            Ending::Done { .. } => {
                self.leader.announce(&subject, "ScaledDown", &format!("Removed {names}")).await;
                (
                    RETRY_AFTER,
                    UnremovableReason::of_node(
                        UnremovableCode::CurrentlyBeingDeleted,
                        "its machine is gone",
                    ),
                )
            }
            Ending::Busy(why) => {
                (BUSY_RETRY_AFTER, UnremovableReason::of_node(UnremovableCode::DrainBlocked, why))
            }
            Ending::Failed(why) => {
                self.leader
                    .complain(
                        &subject,
                        "ScaleDownFailed",
                        &format!("{names} could not be removed: {why}"),
                    )
                    .await;
                (
                    track.resource.spec.as_ref().map_or(RETRY_AFTER, |spec| spec.backoff.0),
                    UnremovableReason::of_node(UnremovableCode::RemovalFailed, why),
                )
            }
        };
        nodes.iter().for_each(|node| track.tenure.set_back(node, now + wait, why.clone()));
    }
}
