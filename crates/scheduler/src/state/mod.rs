//! A replica's cache, queue and decisions. It does no I/O.
//!
//! Each unbound pod of this scheduler is in `pending`, and its [`Stage`] says what it is waiting
//! for. It takes room in the engine from the moment a node is chosen until its bind is known to
//! have failed.

mod binding;
mod event_handlers;
mod preemption;
mod reporting;
mod scheduling;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet, HashMap, VecDeque};
use std::time::{Duration, Instant};

use refit_engine::{Engine, PluginSet, PodId};
use refit_model::objects::Node;
use refit_model::{Features, Gate, Kind};
use rustc_hash::FxHashMap;

use crate::configuration::Configuration;
use crate::events::EventQueue;
use crate::metrics::Metrics;
use crate::object_cache::{DEVICE_KINDS, ObjectCache};
use crate::queue::Queue;
use crate::rate_limiter::{RateLimiter, WritePriority};
use crate::status::Status;
use crate::writes::{AttemptId, PodRef, Write, WriteResult};

/// The longest pause between two steps, and how often gauges are updated.
const TICK: Duration = Duration::from_secs(1);

/// Running every event's hint for every unschedulable pod could take any time, while retries are
/// bounded. So beyond this many hints, pods are requeued without one.
const MAX_HINTS_PER_STEP: usize = 100_000;

const KINDS: [Kind; 15] = [
    Kind::Node,
    Kind::Pod,
    Kind::Namespace,
    Kind::Service,
    Kind::ReplicationController,
    Kind::ReplicaSet,
    Kind::StatefulSet,
    Kind::PodDisruptionBudget,
    Kind::PersistentVolumeClaim,
    Kind::PersistentVolume,
    Kind::StorageClass,
    Kind::CSIDriver,
    Kind::CSINode,
    Kind::CSIStorageCapacity,
    Kind::VolumeAttachment,
];

pub(crate) struct State<'a> {
    configuration: &'a Configuration,
    metrics: &'a Metrics,
    features: Features,
    /// When this step began.
    now: Instant,
    engine: Engine,
    objects: ObjectCache,
    lists: BTreeMap<Kind, ListState>,
    /// By node name, the number of the last list that had it.
    nodes: HashMap<Box<str>, u32>,
    node_changes: BTreeMap<String, Option<Node>>,
    pods: FxHashMap<PodId, PodInfo>,
    pending: FxHashMap<PodId, Box<PendingPod>>,
    queue: Queue,
    /// The pods at [`Stage::Assumed`], with the deadline for their volumes.
    assumed: BTreeMap<PodId, Instant>,
    /// The pods whose status may need writing. They are served round-robin, after `last_reported`.
    dirty_statuses: BTreeSet<PodId>,
    last_reported: Option<PodId>,
    /// The pods whose status write failed, with when to retry.
    status_retries: VecDeque<(Instant, PodId)>,
    events: EventQueue,
    limiter: RateLimiter,
    writes: Vec<Write>,
    last_attempt_number: u64,
    gauges_updated: Option<Instant>,
    may_bind: bool,
    /// The unknown fields of pod specs that have been logged.
    ignored_fields: BTreeSet<String>,
    is_stopping: bool,
}

#[derive(Default)]
struct ListState {
    number: u32,
    watch: WatchState,
}

/// Whether the cache of one kind is up to date.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) enum WatchState {
    #[default]
    Listing,
    Current,
    Broken,
}

/// What is kept of every pod, beside the engine's record.
struct PodInfo {
    uid: Box<str>,
    generation: i64,
    is_terminating: bool,
    list: u32,
}

struct PendingPod {
    version: String,
    profile: usize,
    stage: Stage,
    status: Status,
    /// It was last assumed on the node that it was nominated for.
    is_on_nominated_node: bool,
    attempts: u32,
    /// Time behind a gate does not count.
    first_attempt: Instant,
    last_attempt: Instant,
    /// The hash of the note of its last `FailedScheduling` Event, and when that was.
    last_event: Option<(u64, Instant)>,
}

/// What a pending pod is waiting for. A number is the [`AttemptId::number`] of the awaited write.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Stage {
    Queued,
    Preempting(u64, PluginSet),
    Deallocating(u64),
    Reserving(u64),
    /// The pod is bound once its volumes are, and the rate limiter allows it.
    Assumed,
    Binding(u64),
    /// The bind met a conflict, and the watch has yet to deliver the pod's new version.
    Conflicted,
    Bound,
}

impl<'a> State<'a> {
    pub(crate) fn new(
        configuration: &'a Configuration,
        features: Features,
        metrics: &'a Metrics,
        now: Instant,
    ) -> Self {
        let mut engine = Engine::empty(features, &configuration.engine);
        engine.set_tie_break_seed(Some(fastrand::u64(..)));
        let has_devices = features.has(Gate::DynamicResourceAllocation);
        let is_read = |kind: &Kind| {
            has_devices && (*kind != Kind::DeviceTaintRule || features.has(Gate::DRADeviceTaints))
        };
        let kinds = KINDS.into_iter().chain(DEVICE_KINDS.into_iter().filter(is_read));
        Self {
            configuration,
            metrics,
            features,
            now,
            engine,
            objects: ObjectCache::default(),
            lists: kinds.map(|kind| (kind, ListState::default())).collect(),
            nodes: HashMap::new(),
            node_changes: BTreeMap::new(),
            pods: FxHashMap::default(),
            pending: FxHashMap::default(),
            queue: Queue::new(configuration.backoff),
            assumed: BTreeMap::new(),
            dirty_statuses: BTreeSet::new(),
            ignored_fields: BTreeSet::new(),
            last_reported: None,
            status_retries: VecDeque::new(),
            events: EventQueue::default(),
            limiter: RateLimiter::new(configuration.rate, now),
            writes: Vec::new(),
            last_attempt_number: 0,
            gauges_updated: None,
            may_bind: true,
            is_stopping: false,
        }
    }

    /// The kinds that must be watched.
    pub(crate) fn kinds(&self) -> impl Iterator<Item = Kind> {
        self.lists.keys().copied()
    }

    pub(crate) fn set_may_bind(&mut self, may_bind: bool) {
        self.may_bind = may_bind;
    }

    /// Nothing is decided on a stale cache. An optional API that is down holds up only the pods that need it.
    pub(crate) fn is_deciding(&self) -> bool {
        self.may_bind && self.is_current()
    }

    pub(crate) fn is_current(&self) -> bool {
        let is_usable = |(kind, list): (&Kind, &ListState)| match list.watch {
            WatchState::Listing => false,
            WatchState::Current => true,
            WatchState::Broken => kind.is_optional(),
        };
        self.lists.iter().all(is_usable)
    }

    /// What a standby does in place of a step.
    pub(crate) fn stand_by(&mut self, now: Instant) {
        self.now = now;
        if self.is_current() { self.sync_cache() } else { self.apply_queueing_hints() }
    }

    /// Does a few milliseconds of work. Returns the writes to send, and how soon the next step is
    /// due if no event comes.
    pub(crate) fn step(&mut self, now: Instant) -> (Vec<Write>, Duration) {
        self.now = now;
        if !self.is_deciding() {
            self.apply_queueing_hints();
            return (Vec::new(), TICK);
        }
        self.limiter.refill(now);
        self.sync_cache();
        if !self.is_stopping {
            self.bind_assumed();
            self.schedule_batch();
            self.apply_queueing_hints();
        }
        self.report();
        if self.gauges_updated.is_none_or(|then| now >= then + TICK) {
            self.update_gauges();
        }
        (std::mem::take(&mut self.writes), self.pause())
    }

    pub(crate) fn on_write_result(&mut self, written: WriteResult) {
        self.limiter.end(written.priority());
        match written {
            WriteResult::PreBind { attempt, held, result } => {
                self.on_pre_bind_result(attempt, &held, result)
            }
            WriteResult::Bind(bind, bound) => self.on_bind_result(bind, bound),
            WriteResult::Preempt { attempt, nomination, eviction, errors } => {
                nomination.inspect(|(status, result)| self.on_status_result(status, *result));
                self.on_preemption_result(attempt, eviction, errors);
            }
            WriteResult::Status(status, result) => self.on_status_result(&status, result),
            WriteResult::Event => {}
        }
    }

    /// Stops scheduling. Later steps only write statuses and Events.
    pub(crate) fn stop(&mut self) {
        self.is_stopping = true;
    }

    pub(crate) fn is_binding(&self) -> bool {
        self.limiter.in_flight(WritePriority::Binds) > 0
    }

    fn sync_cache(&mut self) {
        for pod in self.engine.change_nodes(std::mem::take(&mut self.node_changes)) {
            self.on_node_deleted(pod);
        }
        self.apply_queueing_hints();
        self.queue.advance(self.now);
        self.engine.compact();
        self.objects.compact_devices(&mut self.engine);
    }

    /// Requeues a pod that lost its node, unless its bind has been sent.
    fn on_node_deleted(&mut self, pod: PodId) {
        if self.stage(pod).is_some_and(|stage| !matches!(stage, Stage::Binding(_) | Stage::Bound)) {
            self.requeue(pod, "NodeDelete");
        }
    }

    fn apply_queueing_hints(&mut self) {
        let mut hints_run = 0;
        for event in self.engine.take_events() {
            let mut requeued = self.engine.nominees_affected(&event);
            for (group, pods) in
                self.queue.unschedulable_groups().filter(|(group, _)| event.concerns(group.plugins))
            {
                let skips_hints = hints_run > MAX_HINTS_PER_STEP;
                hints_run += pods.len();
                requeued.extend(pods.filter(|pod| {
                    skips_hints || self.engine.may_help(&event, *pod, group.plugins)
                }));
            }
            requeued
                .into_iter()
                .for_each(|pod| self.queue.move_to_active_or_backoff(pod, event.label, self.now));
        }
    }

    fn pause(&self) -> Duration {
        let has_pods = !self.is_stopping && self.queue.peek(true).is_some();
        if has_pods && self.limiter.admits(WritePriority::Binds) {
            return Duration::ZERO;
        }
        let backoff = self.queue.next_due().map(|due| due - self.now);
        let tokens = self
            .limiter
            .wait_for(WritePriority::Binds)
            .or(self.limiter.wait_for(WritePriority::Statuses));
        backoff.into_iter().chain(tokens).fold(TICK, Duration::min)
    }

    fn stage(&self, pod: PodId) -> Option<Stage> {
        self.pending.get(&pod).map(|pending| pending.stage)
    }

    fn set_stage(&mut self, pod: PodId, stage: Stage) {
        let Some(pending) = self.pending.get_mut(&pod) else { return };
        pending.stage = stage;
        if stage == Stage::Assumed {
            self.assumed
                .insert(pod, self.now + self.configuration.volume_timeouts[pending.profile]);
        } else {
            self.assumed.remove(&pod);
        }
    }

    /// Forgets the pod's assumed node, and makes it active at once.
    fn requeue(&mut self, pod: PodId, event: &'static str) {
        self.engine.forget(pod);
        self.set_stage(pod, Stage::Queued);
        self.queue.activate(pod, event);
    }

    /// Moves the pod to a stage that awaits a write.
    fn start_write(&mut self, pod: PodId, stage: impl FnOnce(u64) -> Stage) -> AttemptId {
        self.last_attempt_number += 1;
        self.set_stage(pod, stage(self.last_attempt_number));
        AttemptId {
            pod,
            number: self.last_attempt_number,
            profile: self.pending[&pod].profile,
            issued: Instant::now(),
        }
    }

    fn send(&mut self, write: Write) {
        self.limiter.begin(write.priority(), write.requests());
        self.writes.push(write);
    }

    fn pod_ref(&self, pod: PodId) -> PodRef {
        let (namespace, name) = self.engine.pod_name(pod).split_once('/').unwrap_or_default();
        PodRef { namespace: namespace.into(), name: name.into(), uid: self.pods[&pod].uid.clone() }
    }

    /// A condition's `observedGeneration`, if the API server keeps that field.
    fn generation(&self, pod: PodId) -> Option<i64> {
        self.features.has(Gate::PodObservedGenerationTracking).then(|| self.pods[&pod].generation)
    }

    fn profile_name(&self, profile: usize) -> &'a str {
        self.configuration.profile_names().nth(profile).unwrap_or_default()
    }
}
