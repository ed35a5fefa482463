//! The scheduling queue: active pods, pods in backoff, and unschedulable pods that await an event.
//!
//! Active pods are taken by priority and then by age, as in kube-scheduler. They are kept in two
//! tiers, so that the caller can skip the retries once those have used up their share of its time.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use refit_engine::{PluginSet, PodId};
use rustc_hash::FxHashMap;

/// An unschedulable pod is retried after this long, in case a helpful event was missed.
const MAX_IN_UNSCHEDULABLE: Duration = Duration::from_mins(5);

#[derive(Debug, Clone, Copy)]
pub(crate) struct Backoff {
    pub initial: Duration,
    pub max: Duration,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Tier {
    /// Pods that have not yet failed to find a node.
    Fresh,
    Retry,
}

/// Unschedulable pods are grouped by the plugins that rejected them, so an event skips whole
/// groups.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct UnschedulableGroup {
    pub plugins: PluginSet,
    pub profile: usize,
    /// The pods are gated, so they have not been tried.
    pub is_gated: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct SortKey {
    priority: Reverse<i32>,
    /// The scheduling cycle in which it was queued or last failed.
    scheduling_cycle: u64,
    created: i64,
    pod: PodId,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum SubQueue {
    Active(Tier),
    BackingOff,
    Unschedulable(UnschedulableGroup),
    /// The pod is being scheduled or bound.
    InFlight,
}

struct Entry {
    key: SortKey,
    sub_queue: SubQueue,
    failures: u32,
    /// Consecutive errors.
    errors: u32,
    last_failure: Instant,
}

pub(crate) struct Queue {
    backoff: Backoff,
    entries: FxHashMap<PodId, Entry>,
    active: [BTreeSet<SortKey>; 2],
    /// By when they are due: those that found no node, and those that met an error.
    backing_off: [BTreeSet<(Instant, SortKey)>; 2],
    unschedulable: BTreeMap<UnschedulableGroup, BTreeSet<(Instant, PodId)>>,
    scheduling_cycle: u64,
    incoming: BTreeMap<[&'static str; 2], u64>,
}

impl Entry {
    fn due(&self, Backoff { initial, max }: Backoff) -> Instant {
        let count = if self.errors > 0 { self.errors } else { self.failures };
        let doubled = |times| initial.saturating_mul(2_u32.saturating_pow(times)).min(max);
        self.last_failure + count.checked_sub(1).map_or(Duration::ZERO, doubled)
    }

    fn tier(&self) -> Tier {
        if self.failures == 0 { Tier::Fresh } else { Tier::Retry }
    }
}

impl Queue {
    pub(crate) fn new(backoff: Backoff) -> Self {
        Self {
            backoff,
            entries: FxHashMap::default(),
            active: <_>::default(),
            backing_off: <_>::default(),
            unschedulable: BTreeMap::new(),
            scheduling_cycle: 0,
            incoming: BTreeMap::new(),
        }
    }

    pub(crate) fn add(
        &mut self,
        pod: PodId,
        priority: i32,
        created: i64,
        tier: Tier,
        now: Instant,
    ) {
        let key = SortKey {
            priority: Reverse(priority),
            scheduling_cycle: self.scheduling_cycle,
            created,
            pod,
        };
        let failures = (tier == Tier::Retry).into();
        self.entries.insert(
            pod,
            Entry { key, sub_queue: SubQueue::InFlight, failures, errors: 0, last_failure: now },
        );
        self.move_to(pod, SubQueue::Active(tier), "UnscheduledPodAdd");
    }

    pub(crate) fn remove(&mut self, pod: PodId) {
        self.take(pod);
        self.entries.remove(&pod);
    }

    /// The next pod to try. If none is active, an unschedulable pod may leave its backoff early. A
    /// pod that met an error may not.
    pub(crate) fn peek(&self, with_retries: bool) -> Option<(PodId, Tier)> {
        let first = |tier: Tier| self.active[tier as usize].first().map(|key| (*key, tier));
        let retry = first(Tier::Retry).filter(|_| with_retries);
        let active = first(Tier::Fresh).into_iter().chain(retry).min_by_key(|(key, _)| *key);
        let early = || {
            self.backing_off[0].first().filter(|_| with_retries).map(|(_, key)| (*key, Tier::Retry))
        };
        active.or_else(early).map(|(key, tier)| (key.pod, tier))
    }

    /// Takes the pod out of whichever sub-queue it is in.
    pub(crate) fn take(&mut self, pod: PodId) {
        let Some(entry) = self.entries.get_mut(&pod) else { return };
        match std::mem::replace(&mut entry.sub_queue, SubQueue::InFlight) {
            SubQueue::Active(tier) => {
                self.active[tier as usize].remove(&entry.key);
                self.scheduling_cycle += 1;
            }
            SubQueue::BackingOff => {
                self.backing_off[usize::from(entry.errors > 0)]
                    .remove(&(entry.due(self.backoff), entry.key));
            }
            SubQueue::Unschedulable(group) => {
                self.unschedulable.entry(group).or_default().remove(&(entry.last_failure, pod));
            }
            SubQueue::InFlight => {}
        }
    }

    /// Moves a fresh pod that fits no node to the retries, where the costly diagnosis is done. It
    /// keeps its sort key.
    pub(crate) fn defer(&mut self, pod: PodId) {
        self.insert(pod, SubQueue::Active(Tier::Retry));
    }

    /// Makes the pod active at once, ignoring its backoff.
    pub(crate) fn activate(&mut self, pod: PodId, event: &'static str) {
        if let Some(entry) =
            self.entries.get(&pod).filter(|entry| !matches!(entry.sub_queue, SubQueue::Active(_)))
        {
            self.move_to(pod, SubQueue::Active(entry.tier()), event);
        }
    }

    pub(crate) fn add_unschedulable(
        &mut self,
        pod: PodId,
        group: UnschedulableGroup,
        now: Instant,
    ) {
        self.fail(pod, now, |entry| {
            (entry.failures, entry.errors) = (entry.failures + u32::from(!group.is_gated), 0)
        });
        self.move_to(pod, SubQueue::Unschedulable(group), "ScheduleAttemptFailure");
    }

    /// The pod is retried when its backoff ends, without waiting for an event.
    pub(crate) fn back_off_from_error(&mut self, pod: PodId, now: Instant) {
        self.fail(pod, now, |entry| entry.errors += 1);
        self.move_to(pod, SubQueue::BackingOff, "ScheduleAttemptFailure");
    }

    /// Does nothing unless the pod is unschedulable.
    pub(crate) fn move_to_active_or_backoff(
        &mut self,
        pod: PodId,
        event: &'static str,
        now: Instant,
    ) {
        if let Some(entry) = self
            .entries
            .get(&pod)
            .filter(|entry| matches!(entry.sub_queue, SubQueue::Unschedulable(_)))
        {
            let sub_queue = if entry.due(self.backoff) <= now {
                SubQueue::Active(entry.tier())
            } else {
                SubQueue::BackingOff
            };
            self.move_to(pod, sub_queue, event);
        }
    }

    /// Moves the pods whose backoff has ended, or that have been unschedulable for too long.
    pub(crate) fn advance(&mut self, now: Instant) {
        for set in 0..self.backing_off.len() {
            while let Some((_, key)) = self.backing_off[set].first().filter(|(due, _)| *due <= now)
            {
                self.activate(key.pod, "BackoffComplete");
            }
        }
        self.unschedulable.retain(|_, pods| !pods.is_empty());
        let overdue = self.unschedulable.values().flat_map(|pods| {
            pods.iter().take_while(|(since, _)| *since + MAX_IN_UNSCHEDULABLE <= now)
        });
        for pod in overdue.map(|(_, pod)| *pod).collect::<Vec<_>>() {
            self.move_to_active_or_backoff(pod, "UnschedulableTimeout", now);
        }
    }

    /// When the next backoff after an error ends.
    pub(crate) fn next_due(&self) -> Option<Instant> {
        self.backing_off[1].first().map(|(due, _)| *due)
    }

    pub(crate) fn unschedulable_groups(
        &self,
    ) -> impl Iterator<Item = (UnschedulableGroup, impl ExactSizeIterator<Item = PodId>)> {
        self.unschedulable.iter().map(|(group, pods)| (*group, pods.iter().map(|(_, pod)| *pod)))
    }

    /// The length of each sub-queue, under kube-scheduler's name for it.
    pub(crate) fn lengths(&self) -> [(&'static str, usize); 4] {
        let unschedulable = |is_gated| {
            self.unschedulable_groups()
                .filter(|(group, _)| group.is_gated == is_gated)
                .map(|(_, pods)| pods.len())
                .sum()
        };
        [
            ("active", self.active.iter().map(BTreeSet::len).sum()),
            ("backoff", self.backing_off.iter().map(BTreeSet::len).sum()),
            ("unschedulable", unschedulable(false)),
            ("gated", unschedulable(true)),
        ]
    }

    /// How many pods have entered each queue since the last call, by event and queue.
    pub(crate) fn take_incoming(&mut self) -> BTreeMap<[&'static str; 2], u64> {
        std::mem::take(&mut self.incoming)
    }

    fn fail(&mut self, pod: PodId, now: Instant, count: impl FnOnce(&mut Entry)) {
        self.take(pod);
        if let Some(entry) = self.entries.get_mut(&pod) {
            (entry.key.scheduling_cycle, entry.last_failure) = (self.scheduling_cycle, now);
            count(entry);
        }
    }

    fn move_to(&mut self, pod: PodId, sub_queue: SubQueue, event: &'static str) {
        let queue = match sub_queue {
            SubQueue::Active(_) | SubQueue::InFlight => "active",
            SubQueue::BackingOff => "backoff",
            SubQueue::Unschedulable(_) => "unschedulable",
        };
        *self.incoming.entry([event, queue]).or_default() += 1;
        self.insert(pod, sub_queue);
    }

    fn insert(&mut self, pod: PodId, sub_queue: SubQueue) {
        self.take(pod);
        let Some(entry) = self.entries.get_mut(&pod) else { return };
        entry.sub_queue = sub_queue;
        match sub_queue {
            SubQueue::Active(tier) => self.active[tier as usize].insert(entry.key),
            SubQueue::BackingOff => self.backing_off[usize::from(entry.errors > 0)]
                .insert((entry.due(self.backoff), entry.key)),
            SubQueue::Unschedulable(group) => {
                self.unschedulable.entry(group).or_default().insert((entry.last_failure, pod))
            }
            SubQueue::InFlight => false,
        };
    }
}
