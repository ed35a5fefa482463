//! Says what size containers, volumes and node pools should be, and what that saves.
//!
//! It is as pure as the planner: no network, clock or ambient randomness.

pub mod cost;
pub mod nodes;
pub mod sizes;
pub mod volumes;
