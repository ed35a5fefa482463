//! Limits the rate of writes and the number in flight, and lets binds go first.

use std::time::{Duration, Instant};

/// Pods are decided no further ahead than this, so a decision is fresh when it is written, and an
/// important pod never waits behind a backlog.
const MAX_BINDS_IN_FLIGHT: usize = 32;
const MAX_STATUSES_IN_FLIGHT: usize = 8;
const MAX_EVENTS_IN_FLIGHT: usize = 4;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum WritePriority {
    /// Binds, and the claim patches and preemptions that lead to them.
    Binds,
    Statuses,
    Events,
}

/// `clientConnection.qps` and `burst`.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Rate {
    pub per_second: f64,
    pub burst: f64,
}

pub(crate) struct RateLimiter {
    in_flight: [usize; 3],
    rate: Option<Rate>,
    tokens: f64,
    filled: Instant,
}

impl RateLimiter {
    pub(crate) fn new(rate: Option<Rate>, now: Instant) -> Self {
        Self { in_flight: [0; 3], rate, tokens: rate.map_or(0.0, |rate| rate.burst), filled: now }
    }

    pub(crate) fn refill(&mut self, now: Instant) {
        if let Some(Rate { per_second, burst }) = self.rate {
            self.tokens = burst.min(self.tokens + per_second * (now - self.filled).as_secs_f64());
        }
        self.filled = now;
    }

    /// While binds are at their limit, one status at a time still goes out, as autoscalers act on them.
    pub(crate) fn admits(&self, priority: WritePriority) -> bool {
        let limit = match (priority, self.in_flight(WritePriority::Binds) >= MAX_BINDS_IN_FLIGHT) {
            (WritePriority::Binds, _) => MAX_BINDS_IN_FLIGHT,
            (WritePriority::Statuses, false) => MAX_STATUSES_IN_FLIGHT,
            (WritePriority::Statuses, true) => 1,
            (WritePriority::Events, false) => MAX_EVENTS_IN_FLIGHT,
            (WritePriority::Events, true) => 0,
        };
        self.in_flight(priority) < limit && self.wait_for(priority).is_none()
    }

    /// How long until the rate allows a write. Half of the burst is kept for binds.
    pub(crate) fn wait_for(&self, priority: WritePriority) -> Option<Duration> {
        let Rate { per_second, burst } = self.rate?;
        let needed =
            if priority == WritePriority::Binds { 1.0 } else { f64::max(1.0, burst / 2.0) };
        let seconds = (needed - self.tokens) / per_second;
        (self.tokens < needed)
            .then(|| Duration::try_from_secs_f64(seconds).unwrap_or(Duration::MAX))
    }

    pub(crate) fn begin(&mut self, priority: WritePriority, requests: usize) {
        self.in_flight[priority as usize] += 1;
        self.tokens -= f64::from(u32::try_from(requests).unwrap_or(u32::MAX));
    }

    pub(crate) fn end(&mut self, priority: WritePriority) {
        self.in_flight[priority as usize] -= 1;
    }

    pub(crate) fn in_flight(&self, priority: WritePriority) -> usize {
        self.in_flight[priority as usize]
    }
}
