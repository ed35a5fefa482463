//! Holds back the writes of a process whose lease may have passed to another.

use std::time::{Duration, SystemTime};

use tokio::sync::watch;
use tokio::time::{Instant, timeout_at};
use tracing::debug;

use crate::api::ApiError;

pub(crate) const SAFE_TO_WRITE_FOR: Duration = Duration::from_secs(6);

/// A time by two clocks. The monotonic one stands still while a laptop sleeps, and the other can be set back.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Moment {
    pub monotonic: Instant,
    wall: SystemTime,
}

/// The outcome of the latest attempt to renew a lease.
#[derive(Debug, Clone)]
pub(crate) struct Renewal {
    pub renewed: Moment,
    /// Since when renewals have been failing, and the latest error.
    pub failure: Option<(Instant, ApiError)>,
    pub abort_requested: bool,
}

/// Lets writes through only while the lease was renewed recently.
#[derive(Clone)]
pub struct Fence {
    /// It is closed once the lease is lost or given up.
    pub(crate) renewal: watch::Receiver<Renewal>,
    /// How long renewals may fail before writes do.
    pub(crate) timeout: Duration,
}

impl Moment {
    pub(crate) fn now() -> Self {
        Self { monotonic: Instant::now(), wall: SystemTime::now() }
    }

    pub(crate) fn elapsed(self) -> Duration {
        self.monotonic.elapsed().max(self.wall.elapsed().unwrap_or_default())
    }
}

impl Fence {
    /// Whether the lease is certainly still held.
    pub fn is_open(&self) -> bool {
        self.renewal.has_changed().is_ok()
            && self.renewal.borrow().renewed.elapsed() < SAFE_TO_WRITE_FOR
    }

    /// Waits for the lease to be renewed. It is still ours however long that takes, unless another took it.
    pub async fn opened(&self) -> Result<(), ApiError> {
        let mut changes = self.renewal.clone();
        let failing_since = changes.borrow_and_update().failure.as_ref().map(|(since, _)| *since);
        let deadline = failing_since.unwrap_or_else(Instant::now) + self.timeout;
        while !self.is_open() {
            debug!("waiting for the lease to be renewed");
            let Ok(change) = timeout_at(deadline, changes.changed()).await else {
                let failure = changes.borrow().failure.clone();
                return Err(failure.map_or(ApiError::LeaseLost, |(_, error)| error));
            };
            change.map_err(|_| ApiError::LeaseLost)?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn after_the_machine_has_slept_a_write_waits_for_a_renewal() {
        let renewed = Moment { wall: SystemTime::now() - Duration::from_hours(8), ..Moment::now() };
        let (renewer, renewal) =
            watch::channel(Renewal { renewed, failure: None, abort_requested: false });
        let fence = Fence { renewal, timeout: Duration::from_mins(2) };
        assert!(!fence.is_open());

        let renew = async { renewer.send_modify(|state| state.renewed = Moment::now()) };
        assert!(tokio::join!(fence.opened(), renew).0.is_ok());

        drop(renewer);
        assert!(matches!(fence.opened().await, Err(ApiError::LeaseLost)));
    }
}
