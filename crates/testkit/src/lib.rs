//! Throwaway Kubernetes clusters for refit's tests, made of upstream binaries.
//!
//! Nothing here reads `KUBECONFIG` or `~/.kube/config`, and nothing outlives the process that
//! started it. `docs/testing.md` describes the sources of the binaries and the limits.

mod api;
mod app;
mod argocd;
mod backlog;
mod baseline;
mod builder;
mod cache;
mod clouds;
mod cluster;
mod command;
mod component;
mod control_plane;
mod disks;
mod forwarder;
mod fuzz;
mod guest;
mod kubeconfig;
mod limits;
mod merge;
mod mischief;
mod moto;
mod namespace;
mod node;
mod objects;
mod pki;
mod proxy;
mod runtime;
mod sandbox;
mod scenario;
mod scheduler;
mod skip;
mod state_dir;
mod tools;
mod traffic;
mod usage;
mod wait;

pub use api::Api;
pub use app::App;
pub use argocd::{Application, ArgoCd, Tracking};
pub use backlog::{Backlog, Mix};
pub use baseline::kube_scheduler_time_per_pod;
pub use builder::ClusterBuilder;
pub use clouds::{Cloud, Faults, PoolSpec, Provider, StillPool};
pub use cluster::Cluster;
pub use component::Component;
pub use disks::{Disks, Driver};
pub use fuzz::{fuzz_json, fuzz_text};
pub use guest::{Guest, free_port};
pub use limits::CgroupLimits;
pub use merge::merge;
pub use mischief::Mischief;
pub use moto::Moto;
pub use namespace::Namespace;
pub use node::NodeSpec;
pub use proxy::{Exchange, Interceptor, Proxy, Reply, refusal};
pub use scenario::{Scenario, Scope, Topic};
pub use scheduler::Scheduler;
pub use skip::{kubelets_unavailable, skip};
pub use tools::{Tool, Version, tool};
pub use traffic::{Tally, Traffic};
pub use usage::Usage;
pub use wait::eventually;
