//! Node pools, at stand-ins for their providers that start and stop real kubelets.

#[macro_use]
mod site;

mod autoscaling;
mod crashes;
mod credentials;
mod faults;
mod going_back;
mod lifecycle;
mod migration;
mod moto;
mod operated;
mod removal;
