//! Holds back the writes of a process whose lease may have passed to another.

use std::time::Duration;

use tokio::sync::watch;
use tokio::time::Instant;

pub(crate) const SAFE_TO_WRITE_FOR: Duration = Duration::from_secs(6);

/// What the last renewal showed.
#[derive(Debug, Clone, Copy)]
pub(crate) struct State {
    pub renewed: Instant,
    pub is_lost: bool,
    pub abort_requested: bool,
}

/// Stands between a lease's holder and the API server.
#[derive(Clone)]
pub(crate) struct Fence(pub watch::Receiver<State>);

impl Fence {
    /// Waits until a write is sure to be the holder's. `false` once the lease is someone else's, or
    /// could not be renewed in that long.
    pub(crate) async fn opens_within(&self, patience: Duration) -> bool {
        let mut state = self.0.clone();
        let decided =
            state.wait_for(|state| state.is_lost || state.renewed.elapsed() < SAFE_TO_WRITE_FOR);
        matches!(tokio::time::timeout(patience, decided).await, Ok(Ok(state)) if !state.is_lost)
    }
}
