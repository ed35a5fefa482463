//! Chooses one leader among replicas, on the same lease that guards an operation.

use crate::api::{Api, ApiError, HealthCheck};
use crate::lease::{Attempt, Lease, LeaseLockConfig};

pub struct LeaderElector {
    api: Api,
    seat: LeaseLockConfig,
    health: HealthCheck,
}

pub struct Leadership {
    /// It tries no write unless the lease is held at that moment.
    pub api: Api,
    lease: Lease,
}

impl LeaderElector {
    pub fn new(api: &Api, namespace: &str, lease: &str) -> Self {
        Self {
            api: api.clone(),
            seat: LeaseLockConfig::new(namespace, lease),
            health: api.health_check(),
        }
    }

    /// Waits for as long as another leads. An error shows in [`Api::problem`] until the lease is won, or
    /// is seen to be another's.
    pub async fn win(&self) -> Result<Leadership, ApiError> {
        loop {
            let attempt =
                Lease::acquire(&self.api, &self.seat, |_| {}).await.inspect_err(|_| {
                    self.health.fail("it cannot take part in the election".to_owned());
                })?;
            self.health.pass();
            if let Attempt::Acquired(lease) = attempt {
                return Ok(Leadership { api: self.api.behind(lease.fence()), lease });
            }
        }
    }
}

impl Leadership {
    /// Returns when the leader must stop, which is before another may start.
    pub async fn lease_lost(&self) {
        self.lease.lease_lost().await;
    }

    /// Lets another in at once.
    pub async fn resign(self) {
        self.lease.release().await;
    }
}
