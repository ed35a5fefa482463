//! Runs refit's planners and executor continuously: for in-place applies, node pools and volumes.
//!
//! Every replica serves the webhook, and one leads. A leader keeps nothing in memory that matters:
//! holds are on the workloads, operations in their journals, and the rest in statuses.

mod detached_pods;
mod events;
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
use refit_client::Api;
use refit_providers::ClusterName;
use refit_server::listen;

use crate::metrics::Metrics;
use crate::permissions::Rights;
use crate::webhook::Webhook;

pub struct Settings {
    /// How long a resize may take before it becomes a rollout. For this field and the next
    /// three, `None` turns the feature off.
    pub in_place: Option<Duration>,
    pub nodes: Option<NodeSettings>,
    /// How often the kubelets are asked for volume usage.
    pub volumes: Option<Duration>,
    pub webhook: Option<WebhookSettings>,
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

/// What the parts of one replica share.
struct Replica {
    settings: Settings,
    metrics: Metrics,
    permissions: Rights,
    is_leading: Cell<bool>,
}

/// Returns after `stop` completes and the lease is handed over. It fails only at startup.
pub async fn run(
    api: &Api,
    settings: Settings,
    stop: impl Future<Output = ()>,
) -> Result<(), String> {
    let replica = Replica {
        settings,
        metrics: Metrics::new(),
        permissions: Rights::new(),
        is_leading: false.into(),
    };
    let (settings, stop) = (&replica.settings, stop.shared());
    let probes = OptionFuture::from(settings.listen.map(listen)).await.transpose()?;
    let webhook = match &settings.webhook {
        Some(own) => Some(Webhook::new(api, &replica, own, listen(own.listen).await?)?),
        None => None,
    };
    if settings.installs_definitions {
        api.ensure_namespace(refit_model::plan::NODE_NAMESPACE)
            .await
            .map_err(|error| format!("cannot make its namespace: {error}"))?;
        resources::install(api)
            .await
            .map_err(|error| format!("cannot install its custom resources: {error}"))?;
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
