//! Checks periodically that a scheduler or an operator still has the RBAC permissions for its writes.
//!
//! A 403 alone cannot tell, as an admission policy refuses one object in the same way.

use std::collections::BTreeSet;
use std::time::Duration;

use tokio::sync::watch;
use tokio::time::sleep;
use tracing::{info, warn};

use crate::api::Api;
use crate::permissions::{Permission, missing_permissions};

const INTERVAL: Duration = Duration::from_secs(10);

pub struct PermissionMonitor {
    permissions: BTreeSet<Permission>,
    are_held: watch::Sender<bool>,
}

impl PermissionMonitor {
    /// A permission that names no namespace is needed in all.
    pub fn new(permissions: impl IntoIterator<Item = Permission>) -> Self {
        Self { permissions: permissions.into_iter().collect(), are_held: watch::Sender::new(true) }
    }

    /// Never returns. A missing permission shows in [`Api::problem`].
    pub async fn run(&self, api: &Api) {
        let check = api.health_check();
        loop {
            // An outage says nothing about rights, and the watches report it.
            if let Ok(missing) = missing_permissions(api, "", &self.permissions).await {
                let was_held = self.are_held.send_replace(missing.is_empty());
                if let Some(first) = missing.first() {
                    check.fail("it lacks an RBAC right, which its log names".to_owned());
                    if was_held {
                        warn!(fix = first.fix, "pausing, as an RBAC right is missing");
                    }
                } else if !was_held {
                    check.pass();
                    info!("its RBAC rights are back");
                }
            }
            sleep(INTERVAL).await;
        }
    }

    pub fn are_held(&self) -> bool {
        *self.are_held.borrow()
    }

    /// Runs `work` while the rights are held, and afresh each time that they come back.
    pub async fn while_held(&self, work: impl AsyncFn()) {
        let mut changes = self.are_held.subscribe();
        loop {
            drop(changes.wait_for(|are_held| *are_held).await);
            tokio::select! {
                () = work() => return,
                _ = changes.wait_for(|are_held| !are_held) => {}
            }
        }
    }
}
