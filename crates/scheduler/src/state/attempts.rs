//! Takes pods from the queue, and decides for each.

use std::time::{Duration, Instant};

use refit_client::ApiError;
use refit_engine::{CycleStatus, Decision, FitError, PluginSet, PodId};
use refit_model::Kind;

use super::{Stage, State, Watch};
use crate::metrics::{ERROR, UNSCHEDULABLE};
use crate::mirror::Key;
use crate::queue::{Tier, UnschedulableGroup};
use crate::rate_limiter::WritePriority;

/// A turn gives this long to pods that fit, and as long again to those that do not. So however many of
/// those there are, they hold up a fresh pod for no more than that.
const SLICE: Duration = Duration::from_millis(4);

impl State<'_> {
    pub(super) fn attempt_some(&mut self) {
        let (mut useful, mut fruitless) = (Duration::ZERO, Duration::ZERO);
        while useful < SLICE
            && self.limiter.admits(WritePriority::Binds)
            && let Some((pod, line)) = self.queue.peek(fruitless < SLICE)
        {
            let began = Instant::now();
            self.queue.take(pod);
            self.attempt(pod, line, began);
            let is_fruitless = line == Tier::Retry && self.engine.node_of(pod).is_none();
            *(if is_fruitless { &mut fruitless } else { &mut useful }) += began.elapsed();
        }
    }

    fn attempt(&mut self, pod: PodId, line: Tier, began: Instant) {
        let decision = match line {
            _ if self.awaits_write_to_claim(pod) => return self.hold_back(pod),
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
            return self.hold_back(pod);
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
                self.give_verdict(
                    pod,
                    ERROR,
                    format!("refit cannot judge this pod, so it needs another scheduler: {reason}"),
                );
                self.park(pod, PluginSet::default());
            }
            Err(
                CycleStatus::Error(message)
                | CycleStatus::Gated(message)
                | CycleStatus::Unschedulable(message),
            ) => self.fail_with_error(pod, message),
        }
    }

    fn unwatched_device_kind(&self, pod: PodId) -> Option<Kind> {
        self.engine.claims_of(pod).1.next()?;
        self.lists.iter().find(|(_, list)| list.watch == Watch::Broken).map(|(kind, _)| *kind)
    }

    /// Another pod that shares the claim is having it written.
    fn awaits_write_to_claim(&self, pod: PodId) -> bool {
        let (namespace, _) = self.engine.pod_name(pod).split_once('/').unwrap_or_default();
        let is_held = |kind, name| self.mirror.is_held(&Key::new(kind, namespace, name));
        let (mut volumes, mut devices) = self.engine.claims_of(pod);
        volumes.any(|name| is_held(Kind::PersistentVolumeClaim, name))
            || devices.any(|name| is_held(Kind::ResourceClaim, name))
    }

    fn hold_back(&mut self, pod: PodId) {
        let group = UnschedulableGroup {
            rules: self.engine.gating_plugins(pod),
            profile: self.pending[&pod].profile,
            is_gated: true,
        };
        self.queue.park(pod, group, self.now);
    }

    fn fail(
        &mut self,
        pod: PodId,
        FitError { message, preemption, rules, claim_to_deallocate }: FitError,
    ) {
        self.give_verdict(pod, UNSCHEDULABLE, message);
        if let Some(preemption) = preemption {
            return self.preempt(pod, &preemption, rules);
        }
        let is_let_down =
            !self.engine.nomination_of(pod).is_empty() && !self.engine.nomination_may_help(pod);
        if is_let_down {
            self.engine.set_nomination(pod, None);
        }
        if let Some(claim) = claim_to_deallocate {
            return self.deallocate(pod, &claim);
        }
        self.park(pod, rules);
        if is_let_down {
            // It is free to preempt elsewhere now.
            self.queue.wake(pod, "NominationCleared", self.now);
        }
    }

    pub(super) fn park(&mut self, pod: PodId, rules: PluginSet) {
        self.set_stage(pod, Stage::Queued);
        self.queue.park(
            pod,
            UnschedulableGroup { rules, profile: self.pending[&pod].profile, is_gated: false },
            self.now,
        );
    }

    pub(super) fn fail_with_error(&mut self, pod: PodId, message: String) {
        self.engine.forget(pod);
        self.engine.set_nomination(pod, None);
        self.back_off(pod, message);
    }

    /// An error that may pass leaves a preemptor its room, so that it takes no further victim.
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
        self.give_verdict(pod, ERROR, message);
        self.queue.back_off_from_error(pod, self.now);
    }
}
