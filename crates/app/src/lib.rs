//! The path from a request to a changed cluster, shared by the command line and the operator.
//!
//! 1. **Gather.** [`Planning`] reads what a request needs, and [`load_cluster`] everything, from a
//!    live cluster or a snapshot file.
//! 2. **Plan.** The planner turns that into a plan, and [`preflight`] adds what only the live API
//!    server can tell.
//! 3. **Execute.** [`apply`] runs the plan's operations on an [`executor`].
//! 4. **Write back.** Once the cluster has the change, [`apply`] saves a [`WriteBack`].
//!
//! Nothing here prints or asks: callers show the plan and confirm it between steps 2 and 3.

mod advice_input;
mod advise;
mod apply;
mod earlier_values;
mod evidence;
mod gitops;
mod operated;
mod planning;
mod replanner;
mod source;
mod unwritten;
mod write_back;

pub use advise::{drain_surplus, expand_requests, join_steps, pool_steps, resize_requests};
pub use apply::{Applied, apply, executor, preflight, resume_and_save, resume_together, review};
pub use earlier_values::recall_earlier_values;
pub use evidence::read_evidence;
pub use gitops::{Uncommitted, review_sources, uncommitted, warn_of_uncommitted};
pub use planning::{Needs, Planning};
pub use source::{LoadError, PodDetail, Source, load_cluster, load_cluster_with};
pub use unwritten::{applied_operations, by_workload, with_unwritten};
pub use write_back::{SaveError, WriteBack, WriteBackError, WriteBacks};
