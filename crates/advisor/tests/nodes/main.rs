//! The search for nodes, and the sharing of their cost.

mod costs;
mod fixture;
mod pods;
mod pools;
mod quality;
mod sizes;
mod spare;
