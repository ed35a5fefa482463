//! Reads how much cpu, memory and disk the workloads have used.
//!
//! History comes from Prometheus or a store that speaks its API. Without one, the cluster itself
//! tells a little.

mod cluster;
pub mod history;
pub mod prometheus;
mod source;

pub use source::{Choice, Request, read};
