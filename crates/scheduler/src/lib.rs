//! A live scheduler on refit's engine.
//!
//! One [`state::State`] owns the engine and the queue. It does no I/O: it takes watch events and
//! the results of writes, and returns more writes. Each write carries the `resourceVersion` or UID
//! that it was decided on, so it cannot land on a changed object.

mod cache;
mod configuration;
mod endpoints;
mod events;
mod leader;
mod metrics;
mod object_cache;
mod queue;
mod rate_limiter;
mod run_loop;
mod state;
mod status;
mod writes;

pub use configuration::{Configuration, ConfigurationError, ProfileError};
pub use endpoints::Serving;

use std::cell::Cell;
use std::collections::BTreeMap;
use std::error::Error;
use std::path::PathBuf;

use refit_client::{Api, Permission, PermissionMonitor};
use refit_model::Kind;

use crate::endpoints::Endpoints;
use crate::metrics::Metrics;

pub struct Settings {
    pub configuration: Configuration,
    /// These override the API server's.
    pub gates: BTreeMap<String, bool>,
    pub serving: Option<Serving>,
}

/// Why the scheduler cannot start.
#[derive(Debug, thiserror::Error)]
pub enum StartError {
    #[error("cannot read {}: {error}", file.display())]
    UnreadableFile { file: PathBuf, error: std::io::Error },
    #[error("cannot use {} with {}: {error}", files[0].display(), files[1].display())]
    InvalidCertificate { files: [PathBuf; 2], error: Box<dyn Error> },
    #[error("cannot make a certificate: {0}")]
    SelfSigning(Box<dyn Error>),
    #[error("{0}")]
    Listen(String),
    #[error("the API server's version {0:?} is not one of Kubernetes")]
    ServerVersion(String),
}

/// What the parts of one replica share.
struct Replica {
    settings: Settings,
    metrics: Metrics,
    /// The right to bind. Without it, preemption would evict pods for nothing.
    permissions: PermissionMonitor,
    /// Why it is not ready.
    unreadiness: Cell<Option<&'static str>>,
}

/// Schedules until `stop` completes, and returns once the lease is released.
pub async fn run(
    api: &Api,
    settings: Settings,
    stop: impl Future<Output = ()>,
) -> Result<(), StartError> {
    let metrics = Metrics::new(&settings.configuration);
    let permissions =
        PermissionMonitor::new([Permission::on_subresource("create", Kind::Pod, "binding")]);
    let replica =
        Replica { settings, metrics, permissions, unreadiness: Cell::new(Some("it is starting")) };
    let endpoints = Endpoints::open(api, &replica).await?;
    let serve = async {
        match &endpoints {
            Some(endpoints) => endpoints.serve().await,
            None => std::future::pending().await,
        }
    };
    tokio::select! {
        () = serve => Ok(()),
        () = replica.permissions.run(api) => Ok(()),
        ended = Box::pin(leader::campaign(api, &replica, stop)) => ended,
    }
}
