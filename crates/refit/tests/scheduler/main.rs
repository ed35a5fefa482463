//! `refit scheduler` against real API servers. Each test has its own, and most have nodes that are
//! only objects.

mod advised_nodes;
mod checker;
mod churn;
mod devices;
mod endpoints;
mod extended_resources;
mod fixture;
mod kubelets;
mod outages;
mod preemption;
mod proxy;
mod queue;
mod races;
mod volumes;
