//! Node pools, at stand-ins for their providers that start and stop real kubelets.

#[macro_use]
mod fixture;

mod abort;
mod autoscaler;
mod autoscaling;
mod aws_credentials;
mod batches;
mod catalogue;
mod crashes;
mod credentials;
mod eks;
mod faults;
mod gke;
mod gke_credentials;
mod karpenter;
mod lifecycle;
mod migration;
mod moto;
mod removal;
mod replies;
mod repointing;
mod terraform;
