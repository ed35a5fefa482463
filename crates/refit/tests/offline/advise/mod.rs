//! `advise` from snapshots.

mod cluster;
mod examples;
mod usage;
