//! Searches for the cheapest pools on which the scheduler places every pod.

mod advice;

pub use advice::{
    AdvisedPool, Counted, Hourly, NodeAdvice, PoolChange, PresentPool, Spare, Totals,
};
