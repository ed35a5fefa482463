//! `refit operator`

use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::time::Duration;

use clap::ValueEnum;
use refit_operator::{Endpoint, NodeSettings, Settings, WebhookSettings};

use super::cloud::ProviderFlags;
use crate::exit::{Error, Exit, Result};
use crate::flags::{Globals, positive_duration};
use crate::{daemon, output};

#[derive(clap::Args)]
#[command(
    after_help = "Logs go to standard error, as JSON with -o json. In a cluster, install it with its Helm chart."
)]
pub(crate) struct Args {
    /// The features to run
    #[arg(
        long,
        value_name = "LIST",
        value_delimiter = ',',
        default_value = "in-place,nodes,volumes"
    )]
    features: Vec<Feature>,
    /// When running outside the cluster: the URL at which API servers reach the webhook, which is then registered
    #[arg(long, value_name = "URL", value_parser = Endpoint::url, group = "webhook")]
    webhook_url: Option<Endpoint>,
    /// When running in the cluster: the Service of the webhook, which must already be registered
    #[arg(long, value_name = "NAMESPACE/NAME", value_parser = Endpoint::service, group = "webhook")]
    webhook_service: Option<Endpoint>,
    /// Where the webhook listens [default: the URL's port, or 9443]
    #[arg(long, value_name = "IP:PORT", requires = "webhook")]
    webhook_address: Option<SocketAddr>,
    /// How long the webhook's certificate is valid; it is renewed after half that time
    #[arg(long, value_name = "DURATION", default_value = "720h", value_parser = positive_duration)]
    certificate_lifetime: Duration,
    /// Serve /healthz, /readyz and /metrics here
    #[arg(long, value_name = "IP:PORT")]
    metrics_address: Option<SocketAddr>,
    /// How long a resize in place may take before it becomes an ordinary rollout
    #[arg(long, value_name = "DURATION", default_value = "2m", value_parser = positive_duration)]
    resize_timeout: Duration,
    /// How to choose between pools that could take a pod
    #[arg(long, value_name = "MEASURE", default_value = "waste")]
    choose_by: Measure,
    /// How often to check for unneeded nodes and for volumes that are filling up
    #[arg(long, value_name = "DURATION", default_value = "15s", value_parser = positive_duration)]
    scan_interval: Duration,
    /// Do not create the CustomResourceDefinitions or the refit-system namespace
    #[arg(long)]
    skip_crds: bool,
    /// Print the CustomResourceDefinitions and exit
    #[arg(long, group = "one_off")]
    print_crds: bool,
    /// After stopping the operator: remove its webhook, release every hold, and exit
    #[arg(long, group = "one_off")]
    uninstall: bool,
    #[command(flatten)]
    provider: ProviderFlags,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
enum Feature {
    InPlace,
    Nodes,
    Volumes,
    ClaimTemplates,
    FluxExpiry,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
enum Measure {
    Waste,
    Price,
}

pub(super) async fn run(globals: &Globals, args: &Args) -> Result {
    if args.print_crds {
        let documents =
            refit_operator::definitions().map(|definition| format!("---\n{definition:#}\n"));
        output::result(&documents.concat());
        return Ok(Exit::Done);
    }
    let api = globals.connect().await?;
    if args.uninstall {
        return Box::pin(refit_operator::uninstall(&api))
            .await
            .map(|()| Exit::Done)
            .map_err(Error::failed);
    }
    let has = |feature| args.features.contains(&feature);
    if has(Feature::ClaimTemplates) && !has(Feature::InPlace) {
        return Err(Error::bad_input("claim-templates needs in-place; add that to --features"));
    }
    let nodes = NodeSettings {
        provider: args.provider.choice(),
        management: args.provider.management.open(globals, &api).await?,
        chooses_by_price: args.choose_by == Measure::Price,
        scan_interval: args.scan_interval,
    };
    let settings = Settings {
        in_place: has(Feature::InPlace).then_some(args.resize_timeout),
        nodes: has(Feature::Nodes).then_some(nodes),
        volumes: has(Feature::Volumes).then_some(args.scan_interval),
        webhook: args.webhook().filter(|_| has(Feature::InPlace)),
        grows_claim_templates: has(Feature::ClaimTemplates),
        expires_flux_suspensions: has(Feature::FluxExpiry),
        installs_definitions: !args.skip_crds,
        listen: args.metrics_address,
    };
    if settings.in_place.is_some() && settings.webhook.is_none() {
        tracing::warn!("no change is held for a resize in place without --webhook-url");
    }
    daemon::until_stopped(|stop| refit_operator::run(&api, settings, stop)).await
}

impl Args {
    fn webhook(&self) -> Option<WebhookSettings> {
        let endpoint = self.webhook_url.clone().or_else(|| self.webhook_service.clone())?;
        let host = match &*endpoint.host() {
            "localhost" => Some(Ipv4Addr::LOCALHOST.into()),
            host => host.parse().ok().filter(IpAddr::is_loopback),
        };
        let usual = SocketAddr::new(host.unwrap_or(Ipv4Addr::UNSPECIFIED.into()), endpoint.port());
        Some(WebhookSettings {
            endpoint,
            listen: self.webhook_address.unwrap_or(usual),
            certificate_lifetime: self.certificate_lifetime,
        })
    }
}
