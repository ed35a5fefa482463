//! The scheduling cycle: takes pods from the queue, picks a node for each, and handles failures.

use std::time::{Duration, Instant};

use refit_client::ApiError;
use refit_engine::{CycleStatus, Decision, FitError, PluginSet, PodId};
use refit_model::Kind;

use super::{Stage, State, WatchState};
use crate::metrics::{ERROR, UNSCHEDULABLE};
use crate::object_cache::Key;
use crate::queue::{Tier, UnschedulableGroup};
use crate::rate_limiter::WritePriority;

/// A step gives this long to pods that make progress, and as long again to retries that fail. So no
/// number of unschedulable pods delays a new pod by more than this.
const TIME_SLICE: Duration = Duration::from_millis(4);

impl State<'_> {
    pub(super) fn schedule_batch(&mut self) {
        let (mut on_progress, mut on_retries) = (Duration::ZERO, Duration::ZERO);
        while on_progress < TIME_SLICE
            && self.limiter.admits(WritePriority::Binds)
            && let Some((pod, tier)) = self.queue.peek(on_retries < TIME_SLICE)
        {
            let began = Instant::now();
            self.queue.take(pod);
            self.attempt(pod, tier, began);
            let is_failed_retry = tier == Tier::Retry && self.engine.node_of(pod).is_none();
            *(if is_failed_retry { &mut on_retries } else { &mut on_progress }) += began.elapsed();
        }
    }

    fn attempt(&mut self, pod: PodId, tier: Tier, began: Instant) {
        let decision = match tier {
            _ if self.awaits_write_to_claim(pod) => return self.gate(pod),
            _ if let Some(kind) = self.unwatched_device_kind(pod) => {
                let message = format!("refit cannot watch {}, which this pod needs", kind.plural());
                return self.back_off(pod, message);
            }
            Tier::Retry => self.engine.decide(pod),
            Tier::Fresh => match self.engine.best_fit(pod) {
                Some(node) => Ok(Decision::Fits(node)),
                None => return self.queue.defer(pod),
            },
        };
        if matches!(decision, Err(CycleStatus::Gated(_))) {
            return self.gate(pod);
        }
        let Some(pending) = self.pending.get_mut(&pod) else { return };
        if pending.attempts == 0 {
            pending.first_attempt = began;
        }
        (pending.attempts, pending.last_attempt) = (pending.attempts + 1, began);
        self.metrics.decided(pending.profile, &decision, began.elapsed());
        match decision {
            Ok(Decision::Fits(node)) => self.assume(pod, node),
            Ok(Decision::Fails(failure)) => self.fail(pod, failure),
            Err(CycleStatus::Unknown(reason)) => {
                // Not `Unschedulable`, for which an autoscaler would add a node.
                self.engine.set_nomination(pod, None);
                self.record_failure(
                    pod,
                    ERROR,
                    format!("refit cannot judge this pod, so it needs another scheduler: {reason}"),
                );
                self.add_unschedulable(pod, PluginSet::default());
            }
            Err(
                CycleStatus::Error(message)
                | CycleStatus::Gated(message)
                | CycleStatus::Unschedulable(message),
            ) => self.fail_with_error(pod, message),
        }
    }

    fn unwatched_device_kind(&self, pod: PodId) -> Option<Kind> {
        self.engine.uses_devices(pod).then_some(())?;
        self.lists.iter().find(|(_, list)| list.watch == WatchState::Broken).map(|(kind, _)| *kind)
    }

    /// Whether a write for another pod is in flight to a claim that this pod shares.
    fn awaits_write_to_claim(&self, pod: PodId) -> bool {
        let (namespace, _) = self.engine.pod_name(pod).split_once('/').unwrap_or_default();
        let is_held = |kind, name| self.objects.is_held(&Key::new(kind, namespace, name));
        let (mut volumes, mut devices) = self.engine.claims_of(pod);
        volumes.any(|name| is_held(Kind::PersistentVolumeClaim, name))
            || devices.any(|name| is_held(Kind::ResourceClaim, name))
    }

    fn gate(&mut self, pod: PodId) {
        let group = UnschedulableGroup {
            plugins: self.engine.gating_plugins(pod),
            profile: self.pending[&pod].profile,
            is_gated: true,
        };
        self.queue.add_unschedulable(pod, group, self.now);
    }

    fn fail(
        &mut self,
        pod: PodId,
        FitError { message, preemption, plugins, claim_to_deallocate }: FitError,
    ) {
        self.record_failure(pod, UNSCHEDULABLE, message);
        if let Some(preemption) = preemption {
            return self.preempt(pod, &preemption, plugins);
        }
        let lost_nomination =
            !self.engine.nomination_of(pod).is_empty() && !self.engine.nomination_may_help(pod);
        if lost_nomination {
            self.engine.set_nomination(pod, None);
        }
        if let Some(claim) = claim_to_deallocate {
            return self.deallocate(pod, &claim);
        }
        self.add_unschedulable(pod, plugins);
        if lost_nomination {
            // It is free to preempt elsewhere now.
            self.queue.move_to_active_or_backoff(pod, "NominationCleared", self.now);
        }
    }

    pub(super) fn add_unschedulable(&mut self, pod: PodId, plugins: PluginSet) {
        self.set_stage(pod, Stage::Queued);
        self.queue.add_unschedulable(
            pod,
            UnschedulableGroup { plugins, profile: self.pending[&pod].profile, is_gated: false },
            self.now,
        );
    }

    pub(super) fn fail_with_error(&mut self, pod: PodId, message: String) {
        self.engine.forget(pod);
        self.engine.set_nomination(pod, None);
        self.back_off(pod, message);
    }

    /// After a transient error a preemptor keeps its nomination, so that it takes no second victim.
    pub(super) fn fail_to_write(&mut self, pod: PodId, what: &str, error: &ApiError) {
        let message = format!("{what}: {error}");
        if !error.may_pass() {
            return self.fail_with_error(pod, message);
        }
        let room = self.engine.node_of(pod).filter(|_| self.pending[&pod].is_on_nominated_node);
        self.engine.forget(pod);
        if room.is_some() {
            self.engine.set_nomination(pod, room);
        }
        self.back_off(pod, message);
    }

    fn back_off(&mut self, pod: PodId, message: String) {
        self.set_stage(pod, Stage::Queued);
        self.record_failure(pod, ERROR, message);
        self.queue.back_off_from_error(pod, self.now);
    }
}
