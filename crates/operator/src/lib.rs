//! Runs refit's planners and executor continuously: for in-place applies, node pools and volumes.
//!
//! Every replica serves the webhook, and one leads. A leader keeps nothing in memory that matters:
//! holds are on the workloads, operations in their journals, and the rest in statuses.

mod detached_pods;
mod events;
mod flux_expiry;
mod health;
mod in_place;
mod leader;
mod leader_election;
mod metrics;
mod nodes;
mod operations;
mod permissions;
mod resources;
mod uninstall;
mod volumes;
mod webhook;

pub use resources::definitions;
pub use uninstall::uninstall;
pub use webhook::Endpoint;

use std::cell::Cell;
use std::net::SocketAddr;
use std::time::Duration;

use futures::FutureExt;
use futures::future::OptionFuture;
use refit_client::{Api, ApiError};
use refit_providers::ClusterName;
use refit_server::listen;

use crate::metrics::Metrics;
use crate::permissions::RequiredPermissions;
use crate::webhook::Webhook;

pub struct Settings {
    /// How long a resize may take before it becomes a rollout. For this field and the next
    /// three, `None` turns the feature off.
    pub in_place: Option<Duration>,
    pub nodes: Option<NodeSettings>,
    /// How often the kubelets are asked for volume usage.
    pub volumes: Option<Duration>,
    pub webhook: Option<WebhookSettings>,
    /// With `in_place`: a StatefulSet may be applied with larger claim templates.
    pub grows_claim_templates: bool,
    /// Flux is resumed once a suspension has run out.
    pub expires_flux_suspensions: bool,
    pub installs_definitions: bool,
    /// For health and metrics.
    pub listen: Option<SocketAddr>,
}

pub struct NodeSettings {
    pub provider: Option<ClusterName>,
    /// The management cluster, which holds Cluster API's objects.
    pub management: Api,
    pub chooses_by_price: bool,
    /// How often to look for unneeded nodes. Pending pods do not wait for it.
    pub scan_interval: Duration,
}

pub struct WebhookSettings {
    pub endpoint: Endpoint,
    pub listen: SocketAddr,
    pub certificate_lifetime: Duration,
}

/// Why the operator cannot start, register its webhook or be uninstalled.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Api(#[from] ApiError),
    #[error("{0}")]
    Listen(Box<dyn std::error::Error>),
    #[error("cannot make a certificate for {host}: {cause}")]
    Certificate { host: String, cause: Box<dyn std::error::Error> },
    #[error("cannot make its namespace: {0}")]
    Namespace(ApiError),
    #[error("cannot install its custom resources: {0}")]
    Definitions(ApiError),
    #[error("an operator is still running; stop it first")]
    StillRunning,
    /// One message for each operation or hold that an uninstall could not end.
    #[error("{}", .0.join("; "))]
    Leftovers(Vec<String>),
}

/// What the parts of one replica share.
struct Replica {
    settings: Settings,
    metrics: Metrics,
    permissions: RequiredPermissions,
    is_leading: Cell<bool>,
}

/// Returns after `stop` completes and the lease is handed over. It fails only at startup.
pub async fn run(
    api: &Api,
    settings: Settings,
    stop: impl Future<Output = ()>,
) -> Result<(), Error> {
    let replica = Replica {
        settings,
        metrics: Metrics::new(),
        permissions: RequiredPermissions::new(),
        is_leading: false.into(),
    };
    let (settings, stop) = (&replica.settings, stop.shared());
    let bind = async |address| listen(address).await.map_err(|error| Error::Listen(error.into()));
    let probes = OptionFuture::from(settings.listen.map(bind)).await.transpose()?;
    let webhook = match &settings.webhook {
        Some(own) => Some(Webhook::new(api, &replica, own, bind(own.listen).await?)?),
        None => None,
    };
    if settings.installs_definitions {
        api.ensure_namespace(refit_model::plan::NODE_NAMESPACE).await.map_err(Error::Namespace)?;
        resources::install(api).await.map_err(Error::Definitions)?;
    }
    let is_ready = || stop.peek().is_none() && webhook.as_ref().is_none_or(Webhook::is_trusted);
    let servers = async {
        tokio::join!(
            OptionFuture::from(probes.as_ref().map(|probes| health::serve(
                probes,
                api,
                &replica.metrics,
                &is_ready
            ))),
            OptionFuture::from(webhook.as_ref().map(Webhook::serve)),
            replica.permissions.follow(api, settings),
            std::future::pending::<()>(),
        )
    };
    let until_stopped = async {
        leader_election::run(api, &replica, stop.clone()).await;
        OptionFuture::from(webhook.as_ref().map(Webhook::linger)).await;
    };
    tokio::select! {
        _ = servers => {}
        () = until_stopped => {}
    }
    Ok(())
}
