//! Reports decisions in pod statuses, Events and gauges. These writes yield to binds.

use std::hash::BuildHasher;
use std::ops::Bound;
use std::sync::LazyLock;
use std::time::Duration;

use jiff::Timestamp;
use refit_engine::PodId;
use rustc_hash::FxBuildHasher;
use tracing::{debug, warn};

use super::{Stage, State};
use crate::events::{Event, Reason};
use crate::metrics::{ERROR, FailureReason};
use crate::rate_limiter::WritePriority;
use crate::status::Condition;
use crate::writes::{PodRef, StatusResult, StatusWrite, Write};

const STATUS_RETRY_DELAY: Duration = Duration::from_secs(5);

/// Events expire after an hour, and a pod that is still pending should have one.
const EVENT_REFRESH_INTERVAL: Duration = Duration::from_mins(30);

static INSTANCE: LazyLock<String> =
    LazyLock::new(|| std::env::var("HOSTNAME").unwrap_or_else(|_| std::process::id().to_string()));

impl State<'_> {
    /// Records a failed attempt in the metrics, the pod's condition and an Event.
    pub(super) fn record_failure(&mut self, pod: PodId, kind: FailureReason, message: String) {
        let (generation, subject, now) = (self.generation(pod), self.pod_ref(pod), self.now);
        let Some(pending) = self.pending.get_mut(&pod) else { return };
        let (profile, hash) = (pending.profile, FxBuildHasher.hash_one(&message));
        self.metrics.attempted(profile, kind.result, pending.last_attempt);
        pending.status.want(Some(Condition {
            reason: kind.reason.to_owned(),
            message: message.clone(),
            generation,
        }));
        self.dirty_statuses.insert(pod);
        if pending
            .last_event
            .is_some_and(|(last, at)| last == hash && now < at + EVENT_REFRESH_INTERVAL)
        {
            return;
        }
        pending.last_event = Some((hash, now));
        if kind == ERROR {
            warn!(pod = self.engine.pod_name(pod), "{message}");
        } else {
            debug!(pod = self.engine.pod_name(pod), "{message}");
        }
        self.record_event(subject, Reason::FailedScheduling, message, profile);
    }

    /// For a pod whose nomination has changed between its attempts.
    pub(super) fn mark_nomination_changed(&mut self, pod: PodId) {
        if let Some(pending) = self.pending.get_mut(&pod) {
            pending.status.mark_nomination_changed();
            self.dirty_statuses.insert(pod);
        }
    }

    pub(super) fn record_event(
        &mut self,
        pod: PodRef,
        reason: Reason,
        note: String,
        profile: usize,
    ) {
        if self.events.push(Event { pod, reason, note, profile, time: Timestamp::now() }) {
            self.metrics.dropped_event();
        }
    }

    pub(super) fn report(&mut self) {
        while let Some((_, pod)) = self.status_retries.pop_front_if(|(due, _)| *due <= self.now) {
            self.dirty_statuses.insert(pod);
        }
        while self.limiter.admits(WritePriority::Statuses)
            && let Some(pod) = self.next_dirty_status()
        {
            if let Some(write) = self.status_write(pod) {
                self.send(Write::Status(write));
            }
        }
        while self.limiter.admits(WritePriority::Events)
            && let Some(event) = self.events.pop()
        {
            let scheduler = self.profile_name(event.profile);
            self.send(Write::Event(event.reported_by(scheduler, &INSTANCE).into()));
        }
    }

    fn next_dirty_status(&mut self) -> Option<PodId> {
        let after = self.last_reported.map_or(Bound::Unbounded, Bound::Excluded);
        let pod = *self
            .dirty_statuses
            .range((after, Bound::Unbounded))
            .next()
            .or(self.dirty_statuses.first())?;
        self.last_reported = self.dirty_statuses.take(&pod);
        self.last_reported
    }

    pub(super) fn status_write(&mut self, id: PodId) -> Option<StatusWrite> {
        let pending = self.pending.get_mut(&id)?;
        let patch = pending.status.send(&pending.version, self.engine.nomination_of(id))?;
        Some(StatusWrite { id, version: pending.version.clone(), pod: self.pod_ref(id), patch })
    }

    pub(super) fn on_status_result(&mut self, write: &StatusWrite, result: StatusResult) {
        if let Some(pending) =
            self.pending.get_mut(&write.id).filter(|_| result != StatusResult::Applied)
        {
            pending.status.clear_sent(&write.version);
            self.status_retries.extend(
                (result == StatusResult::Failed)
                    .then_some((self.now + STATUS_RETRY_DELAY, write.id)),
            );
        }
    }

    pub(super) fn update_gauges(&mut self) {
        self.gauges_updated = Some(self.now);
        let count = |is_counted: fn(Stage) -> bool| {
            self.pending.values().filter(|pending| is_counted(pending.stage)).count()
        };
        let assumed = count(|stage| {
            !matches!(stage, Stage::Queued | Stage::Preempting(..) | Stage::Deallocating(_))
        });
        let placed = self.engine.placed_count();
        self.metrics.set_cache([
            ("nodes", self.nodes.len()),
            ("pods", placed),
            ("assumed_pods", assumed),
        ]);
        self.metrics
            .set_backlog([("statuses", self.dirty_statuses.len()), ("events", self.events.len())]);
        self.metrics.set_queue(&mut self.queue);
    }
}
