//! `refit scheduler` against real API servers. Each test has its own, and most have nodes that are
//! only objects.

mod checker;
mod churn;
mod devices;
mod endpoints;
mod kubelets;
mod outages;
mod preemption;
mod queue;
mod races;
mod site;
mod volumes;
mod wire;
