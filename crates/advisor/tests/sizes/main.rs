//! The advice on sizes, from small snapshots and their usage.

mod bounds;
mod fixture;
mod properties;
mod rule;
mod volumes;
mod workloads;
