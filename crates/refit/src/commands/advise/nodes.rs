//! `refit advise nodes`, and the part of `refit advise -A` that is about nodes and money.

use refit_advisor::cost::{self, Costs};
use refit_advisor::nodes::{self, Catalogue, NodeGroup, Request, Spare};
use refit_client::Api;
use refit_executor::{NodePoolProvider, ProviderError};
use refit_model::plan::{Finding, Verdict};
use refit_model::pool::{InstanceType, Price, finding, instance_types};
use refit_model::snapshot::Snapshot;
use refit_model::usage::Usage;
use refit_model::{Code, words};
use refit_planner::cluster_ref;
use refit_planner::scheduling::Cluster;

use super::apply::{self, NodeApplyFlags, NodesAdvised};
use crate::commands::cloud::{CloudFlags, NoProvider, Pools};
use crate::commands::migrate::{entry, price};
use crate::commands::scheduling::{ClusterFlags, Pods};
use crate::exit::{Error, Exit, Result};
use crate::flags::Globals;
use crate::output;
use crate::output::advice::{Invocation, nodes_text};
use crate::prometheus_flags::PrometheusFlags;

#[derive(clap::Args)]
#[command(after_help = "It changes nothing without --apply.\n\nExamples:\n  \
    refit advise nodes\n  \
    refit advise nodes --spare zone --apply\n  \
    refit advise nodes --from cluster.json --sizes m6i.xlarge --price m5.2xlarge=0.384,m6i.xlarge=0.192")]
pub(super) struct Args {
    #[command(flatten)]
    cluster: ClusterFlags,
    #[command(flatten)]
    nodes: NodeFlags,
    #[command(flatten)]
    prometheus: PrometheusFlags,
    #[command(flatten)]
    apply: NodeApplyFlags,
}

#[derive(clap::Args)]
pub(super) struct NodeFlags {
    /// Search these machine sizes besides the present ones [default: all that the provider has]
    #[arg(long, value_name = "SIZES", value_delimiter = ',', value_parser = clap::builder::NonEmptyStringValueParser::new())]
    sizes: Vec<String>,
    /// What a machine costs for an hour, in US dollars; may be repeated [default: the provider's list price]
    #[arg(long, value_name = "SIZE=DOLLARS", value_delimiter = ',', value_parser = price)]
    price: Vec<(String, Price)>,
    /// What to keep room for [default: node]
    #[arg(long, value_name = "LOSS")]
    spare: Option<SpareFlag>,
    #[command(flatten)]
    cloud: CloudFlags,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum SpareFlag {
    /// Nothing but the pods
    None,
    /// Losing any one node during the largest rollout
    Node,
    /// Losing any one zone during the largest rollout
    Zone,
}

/// All that the search needs besides the cluster.
struct Gathered<'a> {
    pools: Pools,
    request: Request<'a>,
    /// What the provider would not say.
    warnings: Vec<Finding>,
}

pub(super) async fn run(globals: &Globals, args: &Args) -> Result {
    args.apply.validate()?;
    let (cluster, api, scheduler) = args.cluster.read_with_settings(globals, Pods::Whole).await?;
    let (api, snapshot) = (api.as_ref(), &cluster.snapshot);
    let usage = args.prometheus.read(api, snapshot, None).await?;
    let Gathered { pools, request, warnings } =
        args.nodes.gather(globals, api, snapshot, &usage).await?;
    let mut advice =
        nodes::advise(&cluster, &pools.inventory, &request).map_err(Error::bad_input)?;
    advice.findings.warnings.extend(warnings);

    if !args.apply.is_wanted() {
        let next = Invocation::current(&args.cluster.input, args.apply.run_flags());
        output::print(globals.output, &advice, || nodes_text(&advice, globals.output, Some(&next)));
        return Ok(if advice.verdict == Verdict::Blocked { Exit::Blocked } else { Exit::Done });
    }
    if globals.output.is_text() {
        output::result(&nodes_text(&advice, globals.output, None));
    }
    let advised = NodesAdvised { api, cluster, scheduler, advice: &advice, pools };
    Box::pin(apply::run_nodes(globals, &args.apply, advised)).await
}

impl NodeFlags {
    pub(super) fn is_given(&self) -> bool {
        !self.sizes.is_empty() || !self.price.is_empty() || self.spare.is_some()
    }

    /// `resized` is the cluster's snapshot with the advised requests.
    pub(super) async fn costs(
        &self,
        globals: &Globals,
        api: Option<&Api>,
        cluster: &Cluster,
        resized: Snapshot,
        usage: &Usage,
    ) -> Result<(Costs, Pools)> {
        let Gathered { pools, request, warnings } =
            self.gather(globals, api, &cluster.snapshot, usage).await?;
        let resized = Cluster {
            snapshot: resized,
            config: cluster.config.clone(),
            release: cluster.release.clone(),
            gates: cluster.gates.clone(),
            ..Cluster::default()
        };
        let mut costs = cost::costs(&cluster.snapshot, &resized, &pools.inventory, &request)
            .map_err(Error::bad_input)?;
        costs.nodes.findings.warnings.extend(warnings);
        Ok((costs, pools))
    }

    /// The inventory ends with every size and limit that was read, for a plan to use.
    async fn gather<'a>(
        &self,
        globals: &Globals,
        api: Option<&Api>,
        snapshot: &Snapshot,
        usage: &'a Usage,
    ) -> Result<Gathered<'a>> {
        let mut pools = self.cloud.read_pools(globals, snapshot, api).await?;
        let groups = nodes::node_groups(snapshot, &pools.inventory);
        let mut warnings = Vec::from_iter(self.without_provider(&pools));
        let mut request = Request {
            spare: match self.spare {
                Some(SpareFlag::None) => Spare::None,
                Some(SpareFlag::Node) | None => Spare::Node,
                Some(SpareFlag::Zone) => Spare::Zone,
            },
            sizes: self.sizes.clone(),
            usage: Some(usage),
            ..Request::default()
        };
        for group in &groups {
            let mut catalogue = match &pools.cloud {
                Ok(cloud) => self.read_catalogue(&**cloud, group, &mut warnings).await,
                Err(_) => Catalogue::default(),
            };
            let own = instance_types(&group.pool.size).chain(self.sizes.iter().map(String::as_str));
            let own: Vec<&str> = own.collect();
            for (name, price) in &self.price {
                let is_named = |other: &str| other.eq_ignore_ascii_case(name);
                let mut known =
                    own.iter().copied().chain(catalogue.sizes.iter().map(|it| &*it.name));
                if let Some(name) = known.find(|it| is_named(it)).map(str::to_owned) {
                    let size = entry(&mut catalogue.sizes, &name);
                    (size.price, size.priced_at) = (Some(*price), None);
                }
            }
            let inventory = &mut pools.inventory;
            let is_new = |size: &&InstanceType| inventory.size(&size.name).is_none();
            let new: Vec<_> = catalogue.sizes.iter().filter(is_new).cloned().collect();
            inventory.sizes.extend(new);
            let new = catalogue.limits.iter().filter(|it| !inventory.limits.contains(it));
            inventory.limits.extend(new.cloned().collect::<Vec<_>>());
            request.catalogues.insert(group.name.clone(), catalogue);
        }
        warnings.extend(self.unused_prices(&pools));
        Ok(Gathered { pools, request, warnings })
    }

    /// A question that the provider does not answer is only a warning.
    async fn read_catalogue(
        &self,
        cloud: &dyn NodePoolProvider,
        group: &NodeGroup<'_>,
        warnings: &mut Vec<Finding>,
    ) -> Catalogue {
        let (like, mut catalogue) = (&group.pool, Catalogue::default());
        let mut warn = |code, what: &str, error: ProviderError| {
            let message = format!("its provider's {what} could not be read: {error}");
            warnings.push(finding(&like.name, code, message));
        };
        let mut names: Vec<String> = instance_types(&like.size).map(str::to_owned).collect();
        names.extend(self.sizes.iter().cloned());
        names.sort();
        names.dedup();
        match cloud.sizes(like, &names).await {
            Ok(sizes) => catalogue.sizes = sizes,
            Err(error) => warn(Code::Size, "sizes", error),
        }
        if !group.is_managed() {
            return catalogue;
        }
        if self.sizes.is_empty() && group.may_change_size() {
            match cloud.catalogue(like).await {
                Ok(all) => {
                    let is_new = |size: &InstanceType| {
                        names.iter().all(|name| !name.eq_ignore_ascii_case(&size.name))
                    };
                    catalogue.sizes.extend(all.into_iter().filter(is_new));
                }
                Err(error) => warn(Code::Size, "catalogue", error),
            }
        }
        for (what, reply) in [
            ("quotas", cloud.quotas(like, &catalogue.sizes).await),
            ("free addresses", cloud.subnets(like, &catalogue.sizes).await),
        ] {
            match reply {
                Ok(limits) => catalogue.limits.extend(limits),
                Err(error) => warn(Code::CloudLimit, what, error),
            }
        }
        catalogue
    }

    fn without_provider(&self, pools: &Pools) -> Option<Finding> {
        let why = pools.cloud.as_ref().err()?;
        let finding = |message| Finding::new(Code::NoCloud, cluster_ref(), message);
        match why {
            NoProvider::Unreachable(_) => Some(
                finding(format!("the provider's sizes, prices and limits are unknown: {why}"))
                    .fix("log in to the provider, or give --sizes and --price"),
            ),
            _ if self.sizes.is_empty() => Some(
                finding(format!("only the present sizes are searched, as {why}"))
                    .fix("name others with --sizes"),
            ),
            _ => None,
        }
    }

    /// A price for a size that is not searched is most likely misspelt.
    fn unused_prices(&self, pools: &Pools) -> Option<Finding> {
        let names = self.price.iter().map(|(name, _)| name);
        let unused: Vec<_> = names.filter(|name| pools.inventory.size(name).is_none()).collect();
        (!unused.is_empty()).then(|| {
            let message = format!("--price names {}, which no node has", words::list(unused));
            Finding::new(Code::NoPrice, cluster_ref(), message)
                .fix("check the spelling, or add it to --sizes")
        })
    }
}
