//! The pods that wait: active, backing off, or parked until something changes.
//!
//! Active pods are taken by priority and then by age, as upstream. They stand in two lines, so that
//! the caller can pass over the retries when those have used up their share of its time.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use refit_engine::{PluginSet, PodId};
use rustc_hash::FxHashMap;

/// In case a change that would help it has been missed.
const LONGEST_PARKED: Duration = Duration::from_mins(5);

#[derive(Debug, Clone, Copy)]
pub(crate) struct Backoff {
    pub first: Duration,
    pub longest: Duration,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Tier {
    /// Not yet found to fit nowhere.
    Fresh,
    Retry,
}

/// What parked pods are grouped by, so that a change passes over most groups at once.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct UnschedulableGroup {
    pub rules: PluginSet,
    pub profile: usize,
    /// It was never tried.
    pub is_gated: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Rank {
    priority: Reverse<i32>,
    /// How many pods had been taken when it was queued, or last failed.
    turn: u64,
    created: i64,
    pod: PodId,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Place {
    Active(Tier),
    BackingOff,
    Parked(UnschedulableGroup),
    /// The caller has it.
    Taken,
}

struct Entry {
    rank: Rank,
    place: Place,
    failures: u32,
    /// In a row.
    errors: u32,
    last_failure: Instant,
}

pub(crate) struct Queue {
    backoff: Backoff,
    entries: FxHashMap<PodId, Entry>,
    active: [BTreeSet<Rank>; 2],
    /// By when they are due: those that found no node, and those that met an error.
    backing_off: [BTreeSet<(Instant, Rank)>; 2],
    parked: BTreeMap<UnschedulableGroup, BTreeSet<(Instant, PodId)>>,
    turn: u64,
    arrivals: BTreeMap<[&'static str; 2], u64>,
}

impl Entry {
    fn due(&self, Backoff { first, longest }: Backoff) -> Instant {
        let count = if self.errors > 0 { self.errors } else { self.failures };
        let doubled = |times| first.saturating_mul(2_u32.saturating_pow(times)).min(longest);
        self.last_failure + count.checked_sub(1).map_or(Duration::ZERO, doubled)
    }

    fn line(&self) -> Tier {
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
            parked: BTreeMap::new(),
            turn: 0,
            arrivals: BTreeMap::new(),
        }
    }

    pub(crate) fn add(
        &mut self,
        pod: PodId,
        priority: i32,
        created: i64,
        line: Tier,
        now: Instant,
    ) {
        let rank = Rank { priority: Reverse(priority), turn: self.turn, created, pod };
        let failures = (line == Tier::Retry).into();
        self.entries.insert(
            pod,
            Entry { rank, place: Place::Taken, failures, errors: 0, last_failure: now },
        );
        self.put(pod, Place::Active(line), "UnscheduledPodAdd");
    }

    pub(crate) fn remove(&mut self, pod: PodId) {
        self.take(pod);
        self.entries.remove(&pod);
    }

    /// The next pod. With nothing active, that is one whose backoff has not ended, unless it met an error.
    pub(crate) fn peek(&self, with_retries: bool) -> Option<(PodId, Tier)> {
        let first = |line: Tier| self.active[line as usize].first().map(|rank| (*rank, line));
        let retry = first(Tier::Retry).filter(|_| with_retries);
        let active = first(Tier::Fresh).into_iter().chain(retry).min_by_key(|(rank, _)| *rank);
        let early = || {
            self.backing_off[0]
                .first()
                .filter(|_| with_retries)
                .map(|(_, rank)| (*rank, Tier::Retry))
        };
        active.or_else(early).map(|(rank, line)| (rank.pod, line))
    }

    /// From wherever it is.
    pub(crate) fn take(&mut self, pod: PodId) {
        let Some(entry) = self.entries.get_mut(&pod) else { return };
        match std::mem::replace(&mut entry.place, Place::Taken) {
            Place::Active(line) => {
                self.active[line as usize].remove(&entry.rank);
                self.turn += 1;
            }
            Place::BackingOff => {
                self.backing_off[usize::from(entry.errors > 0)]
                    .remove(&(entry.due(self.backoff), entry.rank));
            }
            Place::Parked(group) => {
                self.parked.entry(group).or_default().remove(&(entry.last_failure, pod));
            }
            Place::Taken => {}
        }
    }

    /// For a fresh pod that fits nowhere. It keeps its rank, and is looked into among the retries.
    pub(crate) fn defer(&mut self, pod: PodId) {
        self.enter(pod, Place::Active(Tier::Retry));
    }

    /// Whatever its backoff.
    pub(crate) fn activate(&mut self, pod: PodId, event: &'static str) {
        if let Some(entry) =
            self.entries.get(&pod).filter(|entry| !matches!(entry.place, Place::Active(_)))
        {
            self.put(pod, Place::Active(entry.line()), event);
        }
    }

    pub(crate) fn park(&mut self, pod: PodId, group: UnschedulableGroup, now: Instant) {
        self.fail(pod, now, |entry| {
            (entry.failures, entry.errors) = (entry.failures + u32::from(!group.is_gated), 0)
        });
        self.put(pod, Place::Parked(group), "ScheduleAttemptFailure");
    }

    /// No change is awaited: it is tried again once its backoff ends.
    pub(crate) fn back_off_from_error(&mut self, pod: PodId, now: Instant) {
        self.fail(pod, now, |entry| entry.errors += 1);
        self.put(pod, Place::BackingOff, "ScheduleAttemptFailure");
    }

    /// Only a parked pod is moved.
    pub(crate) fn wake(&mut self, pod: PodId, event: &'static str, now: Instant) {
        if let Some(entry) =
            self.entries.get(&pod).filter(|entry| matches!(entry.place, Place::Parked(_)))
        {
            let place = if entry.due(self.backoff) <= now {
                Place::Active(entry.line())
            } else {
                Place::BackingOff
            };
            self.put(pod, place, event);
        }
    }

    /// Moves on the pods whose time has come.
    pub(crate) fn advance(&mut self, now: Instant) {
        for set in 0..self.backing_off.len() {
            while let Some((_, rank)) = self.backing_off[set].first().filter(|(due, _)| *due <= now)
            {
                self.activate(rank.pod, "BackoffComplete");
            }
        }
        self.parked.retain(|_, pods| !pods.is_empty());
        let overdue = self
            .parked
            .values()
            .flat_map(|pods| pods.iter().take_while(|(since, _)| *since + LONGEST_PARKED <= now));
        for pod in overdue.map(|(_, pod)| *pod).collect::<Vec<_>>() {
            self.wake(pod, "UnschedulableTimeout", now);
        }
    }

    /// When the next backoff after an error ends.
    pub(crate) fn next_due(&self) -> Option<Instant> {
        self.backing_off[1].first().map(|(due, _)| *due)
    }

    pub(crate) fn unschedulable_groups(
        &self,
    ) -> impl Iterator<Item = (UnschedulableGroup, impl ExactSizeIterator<Item = PodId>)> {
        self.parked.iter().map(|(group, pods)| (*group, pods.iter().map(|(_, pod)| *pod)))
    }

    /// By upstream's names for its queues.
    pub(crate) fn lengths(&self) -> [(&'static str, usize); 4] {
        let parked = |is_gated| {
            self.unschedulable_groups()
                .filter(|(group, _)| group.is_gated == is_gated)
                .map(|(_, pods)| pods.len())
                .sum()
        };
        [
            ("active", self.active.iter().map(BTreeSet::len).sum()),
            ("backoff", self.backing_off.iter().map(BTreeSet::len).sum()),
            ("unschedulable", parked(false)),
            ("gated", parked(true)),
        ]
    }

    /// How many pods have entered each queue since the last call, by event and queue.
    pub(crate) fn take_arrivals(&mut self) -> BTreeMap<[&'static str; 2], u64> {
        std::mem::take(&mut self.arrivals)
    }

    fn fail(&mut self, pod: PodId, now: Instant, count: impl FnOnce(&mut Entry)) {
        self.take(pod);
        if let Some(entry) = self.entries.get_mut(&pod) {
            (entry.rank.turn, entry.last_failure) = (self.turn, now);
            count(entry);
        }
    }

    fn put(&mut self, pod: PodId, place: Place, event: &'static str) {
        let queue = match place {
            Place::Active(_) | Place::Taken => "active",
            Place::BackingOff => "backoff",
            Place::Parked(_) => "unschedulable",
        };
        *self.arrivals.entry([event, queue]).or_default() += 1;
        self.enter(pod, place);
    }

    fn enter(&mut self, pod: PodId, place: Place) {
        self.take(pod);
        let Some(entry) = self.entries.get_mut(&pod) else { return };
        entry.place = place;
        match place {
            Place::Active(line) => self.active[line as usize].insert(entry.rank),
            Place::BackingOff => self.backing_off[usize::from(entry.errors > 0)]
                .insert((entry.due(self.backoff), entry.rank)),
            Place::Parked(group) => {
                self.parked.entry(group).or_default().insert((entry.last_failure, pod))
            }
            Place::Taken => false,
        };
    }
}
