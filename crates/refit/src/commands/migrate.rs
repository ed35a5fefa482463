//! `refit migrate`

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use refit_app::{WriteBack, WriteBacks};
use refit_client::gitops::drift_tolerated;
use refit_client::{Api, ResourcePath, forbidden_as_empty};
use refit_model::objects::{BatchWorkload, Ownership};
use refit_model::plan::{Finding, Plan};
use refit_model::pool::{InstanceType, Price};
use refit_model::snapshot::Snapshot;
use refit_model::{Code, Kind, ObjectRef, Quantity};
use refit_planner::pool::{self, Destination, Inventory, Migration, Replacement};
use serde_json::json;

use super::cloud::CloudFlags;
use super::cloud_limits::LimitFlags;
use super::drain::MoveFlags;
use super::karpenter;
use super::pool::node_count;
use super::scheduling::{ClusterFlags, Pods};
use crate::commit::CommitFlags;
use crate::exit::{Error, Exit, Result};
use crate::flags::{Globals, RunFlags, unsigned};
use crate::flow::Flow;
use crate::output;
use crate::terraform::{Context, TerraformFlags, TerraformWriteBack};
use crate::write::WriteFlags;

#[derive(clap::Args)]
#[command(
    group = clap::ArgGroup::new("aim").required(true).multiple(true).args(["to_size", "to_pool", "sizes", "check_plan"]),
    group = clap::ArgGroup::new("destination").args(["to_size", "to_pool"]),
    group = clap::ArgGroup::new("pool_files").requires("destination"),
    group = clap::ArgGroup::new("copy").multiple(true).conflicts_with_all(["to_pool", "check_plan"])
        .args(["name", "keep_name", "count", "disk_size", "disk_type", "capacity", "single_instance_type", "share_stack"]),
    after_help = "Examples:\n  \
    refit migrate default --to-size Standard_D4s_v5 --terraform infra/\n  \
    refit migrate general --sizes m6i.large,m6i.xlarge,m7g.xlarge\n  \
    refit migrate general --sizes\n  \
    refit migrate old --to-pool new --repoint --write apps.yaml"
)]
#[expect(clippy::struct_excessive_bools, reason = "each is a flag of the command")]
pub(crate) struct Args {
    /// The pool whose pods move, or a Karpenter NodePool
    #[arg(required_unless_present = "check_plan")]
    pool: Option<String>,
    /// Replace it with a copy whose machines have this size; on EKS and Karpenter, several may be parted by commas
    #[arg(long, alias = "size", value_name = "SIZE")]
    to_size: Option<String>,
    /// Move its pods to a pool that exists, and delete it if its provider can be reached
    #[arg(long, value_name = "POOL", conflicts_with = "to_size")]
    to_pool: Option<String>,
    /// Compare these sizes by count, waste and price; with none, the likeliest that its provider has
    #[arg(long, value_name = "SIZES", value_delimiter = ',', num_args = 0..=1)]
    sizes: Option<Vec<String>>,
    /// Point the workloads that select the pool by name at the new one, which rolls their pods
    #[arg(long, requires = "destination")]
    repoint: bool,
    /// The copy's name [default: the pool's, with the next number]
    #[arg(long, requires = "to_size")]
    name: Option<String>,
    /// Move twice, to end on the pool's own name
    #[arg(long, requires = "to_size")]
    keep_name: bool,
    /// How many nodes the copy has [default: as many cores as now, or more if the pods need it]
    #[arg(long, requires = "to_size", value_parser = node_count(1))]
    count: Option<u32>,
    /// The copy's system disk
    #[arg(long, value_name = "GIB", requires = "to_size", value_parser = unsigned(1..=65_536))]
    disk_size: Option<u32>,
    /// The type of that disk, such as Managed or Ephemeral on AKS
    #[arg(long, value_name = "TYPE", requires = "to_size")]
    disk_type: Option<String>,
    /// Let a Spot group of several instance types end with one
    #[arg(long, requires = "to_size")]
    single_instance_type: bool,
    /// On EKS, copy a group that eksctl or CloudFormation made, whose stack must then be kept
    #[arg(long, requires = "to_size")]
    share_stack: bool,
    /// How large the new size is, where neither its provider nor its name says; also takes gpus, pods and volumes
    #[arg(long, value_name = "cpu=N,memory=N", requires = "to_size", value_parser = capacity)]
    capacity: Option<GivenCapacity>,
    /// What a machine costs for an hour, in US dollars; may be repeated
    #[arg(long, value_name = "SIZE=DOLLARS", value_delimiter = ',', value_parser = price)]
    price: Vec<(String, Price)>,
    #[command(flatten)]
    terraform: TerraformFlags,
    /// Only read `terraform show -json` output, or -, and exit 3 if it deletes or replaces anything
    #[arg(long, value_name = "FILE", conflicts_with_all = ["pool", "to_size", "to_pool", "sizes", "pool_files"])]
    check_plan: Option<PathBuf>,
    #[command(flatten)]
    write: WriteFlags,
    #[command(flatten)]
    commit: CommitFlags,
    #[command(flatten)]
    limits: LimitFlags,
    #[command(flatten)]
    moving: MoveFlags,
    #[command(flatten)]
    cluster: ClusterFlags,
    #[command(flatten)]
    run: RunFlags,
    #[command(flatten)]
    cloud: CloudFlags,
}

pub(super) async fn run(globals: &Globals, args: &Args) -> Result {
    if let Some(path) = &args.check_plan {
        return check_plan(globals, path);
    }
    let commit = args.commit.request("Migrate", args.terraform.path().or(args.write.path()))?;
    let name = args.pool.clone().unwrap_or_default();
    let (mut cluster, api, scheduler) =
        args.cluster.read_with_settings(globals, Pods::Whole).await?;
    karpenter::read(api.as_ref(), &mut cluster.snapshot).await?;
    let mut pools = args.cloud.read_pools(globals, &cluster.snapshot, api.as_ref()).await?;
    let node_pool =
        karpenter::named(&name, &cluster.snapshot, &pools.inventory, args.to_size.is_some());
    if let Some(node_pool) = node_pool.filter(|_| args.to_pool.is_none()) {
        let migration = args.of_node_pool(node_pool)?;
        pools.read_sizes(None, args.to_size.iter().chain(args.sizes.iter().flatten())).await;
        args.describe_sizes(&mut pools.inventory);
        let (plan, files) =
            karpenter::plan(api.as_ref(), &cluster, &pools.inventory, migration, &args.write)
                .await?;
        let flow = Flow::new(globals, &args.run, api.as_ref()).with_scheduler(scheduler);
        return flow
            .with_commit(commit)
            .carry_out(&Snapshot::default(), plan, files.as_deref())
            .await;
    }
    pools.read_sizes(Some(&name), args.to_size.iter().chain(args.sizes.iter().flatten())).await;
    let proposes_sizes = args.sizes.as_ref().is_some_and(Vec::is_empty);
    if proposes_sizes {
        pools.read_catalogue(&name).await?;
    }
    args.describe_sizes(&mut pools.inventory);
    let adds_nodes = args.to_size.is_some() || proposes_sizes;
    let unchecked = pools.read_limits(Some(&name), adds_nodes.then_some(&args.limits)).await;
    if let Some(api) = &api {
        read_cron_jobs(api, &mut cluster.snapshot).await?;
        if args.repoint {
            read_drift_tolerance(api, &mut cluster.snapshot).await;
        }
    }

    let mut migration = Migration {
        pool: name,
        destination: args.destination(),
        candidates: args.sizes.clone().unwrap_or_default(),
        proposes_sizes,
        repoints: args.repoint,
        drain_options: args.moving.options(),
    };
    let mut plan =
        pool::migrate(&cluster, &pools.inventory, &migration).map_err(Error::bad_input)?;
    let named = args.cloud.named();
    let context = Context::new(&pools.inventory, named.as_ref());
    if let Destination::InstanceType(copy) = &mut migration.destination
        && (copy.name.is_none() && !copy.keeps_name)
        && let Some(reason) = args.terraform.reason_to_keep_name(&plan, context)?
    {
        copy.keeps_name = true;
        plan = pool::migrate(&cluster, &pools.inventory, &migration).map_err(Error::bad_input)?;
        plan.findings.warnings.push(reason);
    }
    if args.to_size.is_some() {
        pools.require_cloud(&mut plan, &migration.pool, api.as_ref(), &args.run);
    }
    unchecked.warn_in(&mut plan);
    let sources = args.write_back(api.as_ref(), &cluster.snapshot, &mut plan).await?;
    let files = args.terraform.plan(&mut plan, &migration.pool, context)?;
    let files = files.map(|files| TerraformWriteBack { files, cloud: pools.cloud.as_deref().ok() });
    let files = files.map(|files| Box::new(files) as Box<dyn WriteBack + '_>);
    let files = WriteBacks::of([sources, files].into_iter().flatten());
    Flow::new(globals, &args.run, api.as_ref())
        .with_cloud(pools.cloud.as_deref().ok())
        .with_scheduler(scheduler)
        .with_commit(commit)
        .carry_out(&Snapshot::default(), plan, files.as_ref().map(|files| files as _))
        .await
}

/// A CronJob may select the pool too, with no pod to show for it.
async fn read_cron_jobs(api: &Api, snapshot: &mut Snapshot) -> Result<()> {
    let listed =
        api.list::<BatchWorkload>(Kind::CronJob, ResourcePath::all(Kind::CronJob, None)).await;
    snapshot.batch_workloads.extend(forbidden_as_empty(listed)?);
    Ok(())
}

/// A template is repointed only where Argo CD or Flux is known to leave it so.
async fn read_drift_tolerance(api: &Api, snapshot: &mut Snapshot) {
    let workloads = snapshot.workloads.iter().map(|it| (it.kind, &it.metadata));
    let jobs = snapshot.batch_workloads.iter().map(|it| (it.kind, &it.metadata));
    let objects: Vec<_> = workloads
        .chain(jobs)
        .map(|(kind, meta)| (meta.object(kind), meta, Ownership::deployer_of(kind, meta)))
        .collect();
    let tolerated = drift_tolerated(api, objects).await;
    snapshot.drift_tolerated = tolerated;
}

impl Args {
    /// The edit of the repointed workloads' sources, if `--write` asks for one.
    async fn write_back(
        &self,
        api: Option<&Api>,
        snapshot: &Snapshot,
        plan: &mut Plan,
    ) -> Result<Option<Box<dyn WriteBack>>> {
        let edits = pool::source_edits(snapshot, plan);
        let edited: BTreeSet<ObjectRef> = edits.iter().map(|edit| edit.object.clone()).collect();
        if self.write.path().is_some() && !self.repoint {
            return Err(Error::bad_input(
                "--write edits the workloads that --repoint changes; add that too",
            ));
        }
        if self.write.path().is_none() {
            let message = "its source will still select the old pool, and applying that would leave its pods pending";
            let fix = "add --write, or make the same change there before the next deployment";
            let stale =
                edited.into_iter().map(|it| Finding::new(Code::Pinned, it, message).fix(fix));
            plan.findings.warnings.extend(stale);
        }
        self.write.prepare(api, edits).await
    }

    fn destination(&self) -> Destination {
        match (self.to_size.clone(), self.to_pool.clone()) {
            (Some(size), _) => Destination::InstanceType(Replacement {
                size,
                name: self.name.clone(),
                keeps_name: self.keep_name,
                count: self.count,
                disk_gib: self.disk_size,
                disk_type: self.disk_type.clone(),
                allows_single_type: self.single_instance_type,
                shares_stack: self.share_stack,
            }),
            (None, Some(pool)) => Destination::Pool(pool),
            (None, None) => Destination::Nothing,
        }
    }

    /// A NodePool is changed in place, so the flags about a copy do not apply.
    fn of_node_pool(&self, name: &str) -> Result<refit_planner::karpenter::Migration> {
        let flags = [
            (self.name.is_some(), "--name", "keeps its name"),
            (self.disk_size.is_some(), "--disk-size", "has its disks from its NodeClass"),
            (self.disk_type.is_some(), "--disk-type", "has its disks from its NodeClass"),
            (self.repoint, "--repoint", "keeps its name"),
            (
                self.sizes.as_ref().is_some_and(Vec::is_empty),
                "--sizes, or name some",
                "has no catalogue",
            ),
            (self.terraform.path().is_some(), "--terraform", "takes --write with its manifest"),
        ];
        if let Some((_, flag, why)) = flags.iter().find(|(is_given, ..)| *is_given) {
            return Err(Error::bad_input(format!(
                "{name} is a NodePool, which {why}; leave out {flag}"
            )));
        }
        Ok(refit_planner::karpenter::Migration {
            node_pool: name.to_owned(),
            instance_types: karpenter::instance_types(self.to_size.as_deref())?,
            candidates: self.sizes.clone().unwrap_or_default(),
            count: self.count,
            drain_options: self.moving.options(),
            is_reverted: None,
        })
    }

    /// `--capacity` and `--price` override what the provider reports.
    fn describe_sizes(&self, inventory: &mut Inventory) {
        if let Some((names, given)) = self.to_size.as_ref().zip(self.capacity) {
            for name in names.split(',') {
                let size = entry(&mut inventory.sizes, name);
                (size.cpu, size.memory) = (given.cpu, given.memory);
                size.gpus = given.gpus.unwrap_or(size.gpus);
                size.max_pods = given.pods.or(size.max_pods);
                size.max_volumes = given.volumes.or(size.max_volumes);
            }
        }
        for (name, price) in &self.price {
            let size = entry(&mut inventory.sizes, name);
            (size.price, size.priced_at) = (Some(*price), None);
        }
    }
}

pub(super) fn entry<'a>(sizes: &'a mut Vec<InstanceType>, name: &str) -> &'a mut InstanceType {
    let index =
        sizes.iter().position(|size| size.name.eq_ignore_ascii_case(name)).unwrap_or_else(|| {
            sizes.push(InstanceType { name: name.to_owned(), ..InstanceType::default() });
            sizes.len() - 1
        });
    &mut sizes[index]
}

fn check_plan(globals: &Globals, path: &Path) -> Result {
    let destructions = refit_files::terraform::check_plan(path)?;
    let rows: Vec<_> = destructions
        .iter()
        .map(|one| json!({"address": one.address, "replaces": one.replaces}))
        .collect();
    output::print(globals.output, &json!({"destructions": rows}), || {
        output::pool::destructions(&destructions)
    });
    Ok(if destructions.is_empty() { Exit::Done } else { Exit::Blocked })
}

/// What `--capacity` says of a size.
#[derive(Clone, Copy, Default)]
struct GivenCapacity {
    cpu: Quantity,
    memory: Quantity,
    gpus: Option<u32>,
    pods: Option<u32>,
    volumes: Option<u32>,
}

fn capacity(text: &str) -> std::result::Result<GivenCapacity, &'static str> {
    let mut given = GivenCapacity::default();
    let parsed = text.split(',').try_for_each(|pair| {
        let (key, value) = pair.split_once('=').filter(|(_, value)| !value.starts_with('+'))?;
        match key {
            "cpu" => given.cpu = value.parse().ok()?,
            "memory" => given.memory = value.parse().ok()?,
            "gpus" => given.gpus = Some(value.parse().ok()?),
            "pods" => given.pods = Some(value.parse().ok()?),
            "volumes" => given.volumes = Some(value.parse().ok()?),
            _ => return None,
        }
        Some(())
    });
    let is_whole = parsed.is_some() && given.cpu.is_positive() && given.memory.is_positive();
    is_whole
        .then_some(given)
        .ok_or("write it like cpu=4,memory=16Gi, with gpus=1, pods=58 or volumes=8 if need be")
}

pub(super) fn price(pair: &str) -> std::result::Result<(String, Price), &'static str> {
    let parsed = pair.split_once('=').and_then(|(size, dollars)| {
        Some((size.to_owned(), Price::of_dollars(dollars.parse().ok()?)?))
    });
    parsed.ok_or("write it like m6i.large=0.096")
}
