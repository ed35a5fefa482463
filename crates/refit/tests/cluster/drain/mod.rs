//! Drains, on real kubelets.

#[macro_use]
mod node_pair;

mod abandoned;
mod argocd;
mod blockers;
mod crashes;
mod faults;
mod methods;
mod nodes;
mod operators;
mod patch_day;
mod reboots;
mod room;
mod services;
mod traffic;
mod tutorial;
