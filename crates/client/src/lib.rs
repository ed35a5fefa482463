//! The Kubernetes client layer: requests, watches, leases, Events and snapshots.
//!
//! It knows nothing of plans or operations. The executor, the operator and the scheduler build on it.

mod api;
mod custom_resources;
mod events;
mod fence;
pub mod gitops;
mod helm;
pub mod kubelet;
mod kubelet_access;
mod leader_election;
pub mod lease;
mod list_watch;
mod live_objects;
mod permission_monitor;
mod permissions;
mod retry;
mod snapshot_loader;
mod store;
mod warning_events;

use std::sync::{Mutex, MutexGuard, PoisonError};

pub use api::{
    Api, ApiError, ConnectError, Connection, FIELD_MANAGER, Patch, ResourcePath, absent_as_none,
    decode, forbidden_as_empty,
};
pub use custom_resources::{list_custom_resources, served_adapters};
pub use events::{Event, EventSource, EventType, InvolvedObject};
pub use fence::Fence;
pub use helm::read_release;
pub use kubelet_access::Kubelets;
pub use leader_election::{ElectionEvent, LeaderElector, Leadership, TermEnd};
pub use lease::{Holder, LEASE_DURATION};
pub use list_watch::{ListWatch, Object, Reflector, WatchEvent, is_older_version};
pub use live_objects::fetch_live_objects;
pub use permission_monitor::PermissionMonitor;
pub use permissions::{Permission, missing_permissions};
pub use retry::{Backoff, Transient, retry_for, retry_on_conflict, wait};
pub use snapshot_loader::{AT_ONCE, SnapshotLoader};
pub use store::{Store, SyncStatus};
pub use warning_events::{for_each_warning, warnings_about};

/// Locks a mutex whose data stays valid even if a holder panicked.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
