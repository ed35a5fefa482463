//! Elects one leader among replicas, with the same kind of lease that guards an operation.

use std::time::Duration;

use tokio::time::sleep;
use tracing::{info, warn};

use crate::api::{Api, ApiError, HealthCheck};
use crate::lease::{Attempt, Lease, LeaseLockConfig};
use crate::retry::wait;

/// A replica counts as standing by once it has met no error for this long.
const STANDBY_AFTER: Duration = Duration::from_secs(5);

pub struct LeaderElector {
    api: Api,
    lock: LeaseLockConfig,
    health: HealthCheck,
    creates_namespace: bool,
}

pub struct Leadership {
    /// Writes only while the lease is held.
    pub api: Api,
    lease: Lease,
}

/// For a replica's readiness and metrics.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum ElectionEvent {
    StandingBy,
    Failed,
    StartedLeading,
    StoppedLeading,
}

/// The state in which a leader leaves its writes.
#[derive(PartialEq, Eq)]
pub enum TermEnd {
    /// None is in flight, so the lease is released and the next leader starts at once.
    Flushed,
    /// One may yet land, so the next leader must wait for the lease to expire.
    WritesInFlight,
}

impl LeaderElector {
    pub fn new(api: &Api, namespace: &str, lease: &str) -> Self {
        Self {
            api: api.clone(),
            lock: LeaseLockConfig::new(namespace, lease),
            health: api.health_check(),
            creates_namespace: false,
        }
    }

    /// Whether [`Self::run`] creates the lease's namespace if it is missing.
    pub fn creating_namespace(self, creates_namespace: bool) -> Self {
        Self { creates_namespace, ..self }
    }

    /// Runs `lead` whenever this replica holds the lease, and cancels it when the lease is lost.
    /// Returns once `stop` has completed, or `lead` has failed. `lead` must watch `stop` itself.
    pub async fn run<E>(
        &self,
        stop: impl Future<Output = ()> + Clone,
        on_event: impl Fn(ElectionEvent),
        lead: impl AsyncFn(&Api) -> Result<TermEnd, E>,
    ) -> Result<(), E> {
        loop {
            let leadership = tokio::select! {
                biased;
                () = stop.clone() => return Ok(()),
                leadership = self.acquire_with_retries(&on_event) => leadership,
            };
            info!("leading");
            on_event(ElectionEvent::StartedLeading);
            let end = tokio::select! {
                biased;
                () = leadership.lease.lease_lost() => {
                    warn!("stepping down, as the lease could not be renewed");
                    Ok(TermEnd::WritesInFlight)
                }
                end = Box::pin(lead(&leadership.api)) => end,
            };
            on_event(ElectionEvent::StoppedLeading);
            if !matches!(end, Ok(TermEnd::WritesInFlight)) {
                leadership.release().await;
            }
            end?;
        }
    }

    /// Waits for as long as another leads. An error shows in [`Api::problem`] until the lease is
    /// acquired, or is seen to be another's.
    pub async fn acquire(&self) -> Result<Leadership, ApiError> {
        loop {
            let attempt =
                Lease::acquire(&self.api, &self.lock, |_| {}).await.inspect_err(|_| {
                    self.health.fail("it cannot take part in the election".to_owned());
                })?;
            self.health.pass();
            if let Attempt::Acquired(lease) = attempt {
                return Ok(Leadership { api: self.api.behind(lease.fence()), lease });
            }
        }
    }

    async fn acquire_with_retries(&self, on_event: impl Fn(ElectionEvent)) -> Leadership {
        let LeaseLockConfig { namespace, name: lease, .. } = &self.lock;
        let mut last_error = String::new();
        loop {
            let stand_by = async {
                sleep(STANDBY_AFTER).await;
                info!(namespace, lease, "standing by");
                on_event(ElectionEvent::StandingBy);
                std::future::pending().await
            };
            let acquired = tokio::select! {
                acquired = self.acquire() => acquired,
                never = stand_by => never,
            };
            let error = match acquired {
                Ok(leadership) => return leadership,
                Err(error) => error,
            };
            let previous = std::mem::replace(&mut last_error, error.to_string());
            // A missing namespace is no failure the first time, if it can be created.
            if self.creates_namespace
                && error.is_not_found()
                && self.api.ensure_namespace(namespace).await.is_ok()
                && previous.is_empty()
            {
                continue;
            }
            on_event(ElectionEvent::Failed);
            if previous != last_error {
                warn!(namespace, lease, %error, "cannot take part in the election");
            }
            wait(Duration::from_secs(1), "another try at the election").await;
        }
    }
}

impl Leadership {
    /// Lets the next leader start at once.
    pub async fn release(self) {
        self.lease.release().await;
    }
}
