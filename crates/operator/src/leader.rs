//! What a leader's controllers share.

use std::cell::Cell;
use std::time::Duration;

use refit_client::Api;
use tokio::time::sleep;

use crate::metrics::Metrics;

/// Lives for one term as leader.
pub(crate) struct Leader<'a> {
    /// Writes only while the lease is held.
    pub api: &'a Api,
    pub metrics: &'a Metrics,
    /// How many pieces of work are under way.
    busy: Cell<usize>,
}

/// A guard that delays a shutdown until it is dropped.
pub(crate) struct Busy<'a>(&'a Cell<usize>);

impl<'a> Leader<'a> {
    pub(crate) fn new(api: &'a Api, metrics: &'a Metrics) -> Self {
        Self { api, metrics, busy: Cell::new(0) }
    }

    pub(crate) fn busy(&self) -> Busy<'_> {
        self.busy.update(|count| count + 1);
        Busy(&self.busy)
    }

    pub(crate) async fn idle(&self) {
        while self.busy.get() > 0 {
            sleep(Duration::from_millis(50)).await;
        }
    }
}

impl Drop for Busy<'_> {
    fn drop(&mut self) {
        self.0.update(|count| count - 1);
    }
}
