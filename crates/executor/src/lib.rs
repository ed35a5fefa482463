//! Executes plans on a cluster, under a journal and a lease.
//!
//! Every step observes, acts and verifies, so that it can be repeated after a crash. The executor
//! decides nothing: where a pool migration needs a fresh plan, it asks the caller's [`Replanner`].

mod context;
mod drain;
mod events;
mod eviction;
mod executor;
mod expand;
mod gitops;
mod journal_store;
mod karpenter;
mod managers;
mod marks;
mod operated;
mod operation_lock;
mod pod_watch;
mod pool;
mod preflight;
mod provider;
mod prune;
mod replanner;
mod resize;
mod scale;
mod task;

pub use context::Event;
pub use drain::NodeCommand;
pub use executor::{Executor, Initiator, Intent, Outcome, Report};
pub use gitops::{Checkout, CommitWait};
pub use journal_store::{JournalError, JournalStore, StoredJournal, new_batch};
pub use marks::Marks;
pub use operated::paused_resources;
pub use preflight::{permissions_by_job, preflight};
pub use provider::{NodePoolProvider, ProviderError};
pub use replanner::{ReplanError, Replanner};
pub use resize::{edits_of, release_hold, rollout_under_way};
