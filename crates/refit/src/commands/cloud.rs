//! What the commands on pools share: the provider flags, connecting, and reading the pools.

use std::path::PathBuf;

use clap::{Arg, ArgMatches, Command};
use refit_client::{Api, Connection, SnapshotLoader};
use refit_executor::{NodePoolProvider, ProviderError};
use refit_model::doctor::{Check, Status};
use refit_model::journal::Journal;
use refit_model::plan::{Finding, Plan};
use refit_model::pool::{self, CloudRef, Provider};
use refit_model::snapshot::Snapshot;
use refit_model::{CheckCode, Code, Kind, words};
use refit_planner::pool::Inventory;
use refit_providers::{Access, ClusterName, Flag, REGISTRY, flag_list, provider_list};

use crate::exit::{Error, Exit, Result};
use crate::flags::{Globals, RunFlags};
use crate::output;

#[derive(clap::Args)]
#[command(next_help_heading = "The provider [default: the one that the nodes point to]")]
pub(super) struct ProviderFlags {
    #[command(flatten)]
    cluster: ClusterFlag,
    #[command(flatten)]
    pub management: ManagementFlags,
}

/// One flag for each provider, of which at most one may be given.
struct ClusterFlag(Option<ClusterName>);

impl clap::Args for ClusterFlag {
    fn augment_args(command: Command) -> Command {
        command.args(Provider::all().map(|provider| {
            let Flag { long, value_name, help, .. } = Flag::of(provider);
            let parse = move |text: &str| ClusterName::parse(provider, text);
            Arg::new(long)
                .long(long)
                .value_name(value_name)
                .help(help)
                .value_parser(parse)
                .group("provider")
        }))
    }

    fn augment_args_for_update(command: Command) -> Command {
        Self::augment_args(command)
    }
}

impl clap::FromArgMatches for ClusterFlag {
    fn from_arg_matches(matches: &ArgMatches) -> std::result::Result<Self, clap::Error> {
        Ok(Self(
            Provider::all().find_map(|provider| matches.get_one(Flag::of(provider).long).cloned()),
        ))
    }

    fn update_from_arg_matches(
        &mut self,
        matches: &ArgMatches,
    ) -> std::result::Result<(), clap::Error> {
        self.0 = Self::from_arg_matches(matches)?.0.or(self.0.take());
        Ok(())
    }
}

#[derive(clap::Args)]
pub(super) struct CloudFlags {
    #[command(flatten)]
    provider: ProviderFlags,
    /// Ask no provider, and know pools by their nodes alone
    #[arg(long, group = "provider")]
    no_cloud: bool,
    /// The label that names a node's pool, with no provider asked [default: that of AKS, EKS, GKE or Karpenter]
    #[arg(long, value_name = "LABEL", conflicts_with_all = Provider::all().map(|provider| Flag::of(provider).long))]
    pool_label: Option<String>,
}

#[derive(clap::Args)]
pub(super) struct ManagementFlags {
    /// The kubeconfig of Cluster API's management cluster [default: the cluster manages itself]
    #[arg(long, value_name = "FILE")]
    management_kubeconfig: Option<PathBuf>,
    /// The context of Cluster API's management cluster
    #[arg(long, value_name = "NAME")]
    management_context: Option<String>,
}

pub(super) struct Pools {
    pub inventory: Inventory,

    pub cloud: std::result::Result<Box<dyn NodePoolProvider>, NoProvider>,
}

/// Why the pools are known only by their nodes.
#[derive(Debug, thiserror::Error)]
pub(super) enum NoProvider {
    #[error("the cluster is a file")]
    Offline,
    #[error("no provider was to be asked")]
    Disabled,
    #[error("the nodes point to no {} cluster", provider_list())]
    NotDetected,
    #[error(transparent)]
    Unreachable(ProviderError),
}

impl ManagementFlags {
    pub(super) async fn open(&self, globals: &Globals, workload: &Api) -> Result<Api> {
        if self.management_kubeconfig.is_none() && self.management_context.is_none() {
            return Ok(workload.clone());
        }
        let own = globals.connection();
        let kubeconfig = self.management_kubeconfig.clone().or(own.kubeconfig);
        Ok(Connection { kubeconfig, context: self.management_context.clone(), ..own }
            .open()
            .await?)
    }

    pub(super) async fn connect(
        &self,
        globals: &Globals,
        workload: &Api,
        cloud: &CloudRef,
    ) -> Result<Box<dyn NodePoolProvider>> {
        let management = &self.open(globals, workload).await?;
        Ok(Access { workload, management }.connect(cloud.clone()).await?)
    }
}

impl ProviderFlags {
    pub(super) fn choice(&self) -> Option<ClusterName> {
        self.cluster.0.clone()
    }
}

impl CloudFlags {
    pub(super) fn has_pool_label(&self) -> bool {
        self.pool_label.is_some()
    }

    /// The cluster, if the user has named it in full.
    pub(super) fn named(&self) -> Option<CloudRef> {
        match self.provider.choice()? {
            ClusterName::Full(cloud) | ClusterName::InAccount(cloud, _) => Some(cloud),
            ClusterName::Short(..) => None,
        }
    }

    /// Fails if a provider that the user has named does not answer. If a detected one does not, the
    /// pools come from the nodes' labels.
    pub(super) async fn read_pools(
        &self,
        globals: &Globals,
        snapshot: &Snapshot,
        api: Option<&Api>,
    ) -> Result<Pools> {
        let why = match api {
            None => NoProvider::Offline,
            Some(_) if self.no_cloud || self.pool_label.is_some() => NoProvider::Disabled,
            Some(workload) => {
                let management = &self.provider.management.open(globals, workload).await?;
                match self.read_from_provider(&Access { workload, management }, snapshot).await {
                    Ok(Some(pools)) => return Ok(pools),
                    Ok(None) => NoProvider::NotDetected,
                    Err(error) if self.provider.choice().is_some() => {
                        return Err(Error::from(error));
                    }
                    Err(error) => NoProvider::Unreachable(error),
                }
            }
        };
        Ok(Pools {
            inventory: Inventory::from_nodes(REGISTRY, snapshot, self.pool_label.as_deref()),
            cloud: Err(why),
        })
    }

    /// Whether the provider answers, and then its own checks.
    pub(super) async fn doctor(
        &self,
        globals: &Globals,
        snapshot: &Snapshot,
        api: &Api,
    ) -> Vec<Check> {
        let why = match self.read_pools(globals, snapshot, Some(api)).await {
            Ok(Pools { inventory, cloud: Ok(cloud) }) => {
                let pools = words::count(inventory.pools.len(), "pool");
                let message = format!("{} shows {pools}; writing is not tried", cloud.reference());
                let connected = Check::new(CheckCode::Cloud, Status::Ok, message);
                return [connected].into_iter().chain(cloud.diagnose(api).await).collect();
            }
            Ok(Pools { cloud: Err(why), .. }) => why.to_string(),
            Err(error) => error.message,
        };
        let fix = format!(
            "to change pools, log in to the provider and name the cluster with {}",
            flag_list()
        );
        vec![Check::new(CheckCode::Cloud, Status::Unknown, why).fix(fix)]
    }

    async fn read_from_provider(
        &self,
        access: &Access<'_>,
        snapshot: &Snapshot,
    ) -> std::result::Result<Option<Pools>, ProviderError> {
        let nodes: Vec<_> = snapshot.nodes.values().collect();
        let Some(cloud) = access.locate(self.provider.choice(), &nodes).await? else {
            return Ok(None);
        };
        Ok(Some(Pools { inventory: inventory(&*cloud).await?, cloud: Ok(cloud) }))
    }
}

async fn inventory(cloud: &dyn NodePoolProvider) -> std::result::Result<Inventory, ProviderError> {
    let mut inventory = Inventory::new(REGISTRY, Some(cloud.reference()));
    inventory.pools = cloud.pools().await?;
    for pool in &inventory.pools {
        inventory.machines.insert(pool.name.clone(), cloud.machines(&pool.name).await?);
    }
    Ok(inventory)
}

/// Another account or management cluster may well have a cluster and pools of the same names.
pub(super) async fn check_same_cluster(
    api: &Api,
    cloud: &dyn NodePoolProvider,
    journal: &Journal,
) -> Result<()> {
    let (inventory, mut snapshot) = (inventory(cloud).await?, Snapshot::default());
    SnapshotLoader::new(api)
        .await?
        .read_into(&mut snapshot, &[Kind::Node], &[Kind::Node], None)
        .await?;
    let is_missing = inventory.pools.is_empty() && journal.committed.is_none();
    if !is_missing && !inventory.is_elsewhere(&snapshot, None) {
        return Ok(());
    }
    let message = format!(
        "no machine of {} is a node of this Kubernetes cluster; use the account or management cluster that the operation was started with",
        cloud.reference()
    );
    Err(Error { exit: Exit::Blocked, message })
}

impl Pools {
    /// Reads these instance types and the pool's own. A failure is only a warning.
    pub(super) async fn read_sizes(
        &mut self,
        pool: Option<&str>,
        names: impl IntoIterator<Item = &String>,
    ) {
        let like =
            pool.map_or(self.inventory.default_source(), |name| self.inventory.pool(name)).ok();
        let (Ok(cloud), Some(like)) = (&self.cloud, like) else { return };
        let lists: Vec<String> = names.into_iter().cloned().chain([like.size.clone()]).collect();
        let mut names: Vec<String> =
            lists.iter().flat_map(|list| list.split(',')).map(str::to_owned).collect();
        names.sort();
        names.dedup();
        match cloud.sizes(like, &names).await {
            Ok(sizes) => self.inventory.sizes = sizes,
            Err(error) => output::progress(&format!(
                "warning: the provider's sizes could not be read: {error}"
            )),
        }
    }

    /// For a plan that only the provider can carry out.
    pub(super) fn require_cloud(
        &self,
        plan: &mut Plan,
        pool: &str,
        api: Option<&Api>,
        run: &RunFlags,
    ) {
        let Err(why) = &self.cloud else { return };
        if plan.operations.is_empty() {
            return;
        }
        let (findings, object) = (&mut plan.findings, pool::object(pool));
        if api.is_some() && !run.is_dry_run() {
            let blocker = Finding::new(
                Code::NoCloud,
                object,
                format!("only its provider can do this, and {why}"),
            );
            findings.blockers.push(
                blocker.fix(format!(
                    "log in to the provider, and name the cluster with {}",
                    flag_list()
                )),
            );
        } else {
            findings.unknowns.push(Finding::new(
                Code::NoCloud,
                object,
                format!("what its provider allows, as {why}"),
            ));
        }
    }
}
