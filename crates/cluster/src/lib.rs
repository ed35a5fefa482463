//! Reads a cluster, and carries out plans on it under a journal and a lease.
//!
//! No decision about what to change is made here: a migration asks the planner again as it goes.
//! Every step observes, acts and verifies, so that it can be repeated after a crash.

mod access;
mod api;
mod claim;
mod cloud;
mod context;
mod counterparts;
mod drain;
mod election;
mod events;
mod eviction;
mod executor;
mod expand;
mod feed;
mod fence;
mod gather;
mod gitops;
mod kubelet;
mod lease;
mod managers;
mod marks;
mod pod_watch;
mod pool;
mod preflight;
mod prune;
mod resize;
mod rights_monitor;
mod scale;
mod store;

pub use access::Right;
pub use api::{
    Address, Api, ApiError, ConnectError, Connection, FIELD_MANAGER, Patch, despite_conflicts,
    forbidden_as_empty,
};
pub use cloud::{Cloud, CloudError};
pub use context::Event;
pub use counterparts::fetch_counterparts;
pub use election::{Candidate, Leadership};
pub use events::{EventRecorder, EventType, InvolvedObject};
pub use executor::{Executor, Intent, Outcome, Report};
pub use feed::{Feed, News, Object};
pub use gather::Gatherer;
pub use lease::{Holder, LEASE_DURATION};
pub use marks::Marks;
pub use preflight::{preflight, rights_by_job};
pub use resize::{release_hold, rollout_under_way};
pub use rights_monitor::RightsMonitor;
pub use store::{Record, Store, StoreError};
