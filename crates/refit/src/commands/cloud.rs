//! What the commands on pools share: reaching the provider, and reading its pools.

use std::path::PathBuf;

use refit_client::{Api, Connection, SnapshotLoader};
use refit_executor::{NodePoolProvider, ProviderError};
use refit_model::journal::Journal;
use refit_model::plan::{Finding, Plan};
use refit_model::pool::{self, CloudRef};
use refit_model::snapshot::Snapshot;
use refit_model::{Code, Kind};
use refit_planner::pool::Inventory;
use refit_providers::{Access, ClusterName};

use crate::exit::{Error, Exit, Result};
use crate::flags::{Globals, RunFlags};
use crate::output;

#[derive(clap::Args)]
#[command(next_help_heading = "The provider [default: the one that the nodes point to]")]
pub(super) struct ProviderFlags {
    /// An AKS cluster: its resource ID, or SUBSCRIPTION/GROUP/NAME
    #[arg(long, value_name = "CLUSTER", value_parser = ClusterName::aks, group = "provider")]
    aks: Option<ClusterName>,
    /// An EKS cluster: its name or ARN
    #[arg(long, value_name = "CLUSTER", group = "provider")]
    eks: Option<String>,
    /// A Cluster API cluster
    #[arg(long, value_name = "NAMESPACE/NAME", value_parser = ClusterName::cluster_api, group = "provider")]
    cluster_api: Option<ClusterName>,
    #[command(flatten)]
    pub management: ManagementFlags,
}

#[derive(clap::Args)]
pub(super) struct CloudFlags {
    #[command(flatten)]
    provider: ProviderFlags,
    /// Ask no provider, and know pools by their nodes alone
    #[arg(long, group = "provider")]
    no_cloud: bool,
    /// The label that names a node's pool, with no provider asked [default: that of AKS, EKS, GKE or Karpenter]
    #[arg(long, value_name = "LABEL", conflicts_with_all = ["aks", "eks", "cluster_api"])]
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
    /// The error says why the pools are known by their nodes alone.
    pub cloud: std::result::Result<Box<dyn NodePoolProvider>, String>,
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
        self.aks
            .clone()
            .or_else(|| self.eks.as_deref().map(ClusterName::eks))
            .or_else(|| self.cluster_api.clone())
    }
}

impl CloudFlags {
    /// The cluster, if the user has named it in full.
    pub(super) fn named(&self) -> Option<CloudRef> {
        if let ClusterName::Known(cloud) = self.provider.choice()? { Some(cloud) } else { None }
    }

    /// A provider that the user has named must answer. One that was deduced need not.
    pub(super) async fn survey(
        &self,
        globals: &Globals,
        snapshot: &Snapshot,
        api: Option<&Api>,
    ) -> Result<Pools> {
        let why = match api {
            None => "the cluster is a file".to_owned(),
            Some(_) if self.no_cloud || self.pool_label.is_some() => {
                "no provider was to be asked".to_owned()
            }
            Some(workload) => {
                let management = &self.provider.management.open(globals, workload).await?;
                match self.ask(&Access { workload, management }, snapshot).await {
                    Ok(Some(pools)) => return Ok(pools),
                    Ok(None) => "the nodes point to no AKS, EKS or Cluster API cluster".to_owned(),
                    Err(error) if self.provider.choice().is_some() => {
                        return Err(Error::from(error));
                    }
                    Err(error) => error.to_string(),
                }
            }
        };
        Ok(Pools {
            inventory: Inventory::from_nodes(snapshot, self.pool_label.as_deref()),
            cloud: Err(why),
        })
    }

    async fn ask(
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
    let mut inventory = Inventory {
        provider: Some(cloud.reference().provider()),
        cloud: Some(cloud.reference()),
        pools: cloud.pools().await?,
        ..Inventory::default()
    };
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
    /// Asks about these sizes and the pool's own. A plan can do without the answer.
    pub(super) async fn learn_sizes(
        &mut self,
        pool: Option<&str>,
        names: impl IntoIterator<Item = &String>,
    ) {
        let like = pool.map_or(self.inventory.pools.first(), |name| self.inventory.pool(name).ok());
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
        if api.is_some() && !run.dry_run {
            let blocker = Finding::new(
                Code::NoCloud,
                object,
                format!("only its provider can do this, and {why}"),
            );
            findings.blockers.push(blocker.fix(
                "log in to the provider, and name the cluster with --aks, --eks or --cluster-api",
            ));
        } else {
            findings.unknowns.push(Finding::new(
                Code::NoCloud,
                object,
                format!("what its provider allows, as {why}"),
            ));
        }
    }
}
