//! `refit pool`

use clap::{Subcommand, ValueEnum};
use refit_model::objects::Taint;
use refit_model::plan::Plan;
use refit_model::pool::{self as model, AutoscalingLimits, Pool};
use refit_model::snapshot::Snapshot;
use refit_planner::pool::{self, Addition, Inventory, PoolError};
use refit_planner::scheduling::Cluster;
use serde_json::json;

use super::cloud::CloudFlags;
use super::cloud_limits::LimitFlags;
use super::drain::MoveFlags;
use super::scheduling::{ClusterFlags, Pods};
use crate::exit::{Error, Exit, Result};
use crate::flags::{Globals, RunFlags, label, unsigned};
use crate::flow::Flow;
use crate::output;

#[derive(Subcommand)]
pub(crate) enum Command {
    /// Show each pool's size, count, bounds, labels, taints and use
    List(Source),
    /// Create a pool with another's network, image and identity
    Add(Add),
    /// Change a pool's count or bounds; nodes that go are drained first
    Scale(Scale),
    /// Drain a pool and delete it
    Delete(Delete),
}

#[derive(clap::Args)]
pub(crate) struct Source {
    #[command(flatten)]
    cluster: ClusterFlags,
    #[command(flatten)]
    cloud: CloudFlags,
}

#[derive(clap::Args)]
struct PoolArgs {
    /// The pool
    name: String,
    #[command(flatten)]
    run: RunFlags,
    #[command(flatten)]
    source: Source,
}

#[derive(clap::Args)]
struct BoundsFlags {
    /// Let an autoscaler take it down to this many nodes
    #[arg(long, requires = "max", value_parser = node_count(0))]
    min: Option<u32>,
    /// Let an autoscaler take it up to this many nodes
    #[arg(long, requires = "min", value_parser = node_count(1))]
    max: Option<u32>,
}

#[derive(clap::Args)]
pub(crate) struct Add {
    /// Its machines' size [default: that of the pool that it is like]
    #[arg(long)]
    size: Option<String>,
    /// The pool to take the other settings from [default: the first that is neither Spot nor Windows]
    #[arg(long, value_name = "POOL")]
    like: Option<String>,
    /// How many nodes it has
    #[arg(long, value_parser = node_count(0))]
    count: Option<u32>,
    #[command(flatten)]
    bounds: BoundsFlags,
    /// Labels for its nodes
    #[arg(long, value_name = "KEY=VALUE", value_delimiter = ',', value_parser = label)]
    labels: Vec<(String, String)>,
    /// Taints for its nodes
    #[arg(long, value_name = "KEY=VALUE:EFFECT", value_delimiter = ',')]
    taints: Vec<Taint>,
    /// On AKS
    #[arg(long, default_value = "user", ignore_case = true)]
    mode: Mode,
    /// On EKS, copy a group that eksctl or CloudFormation made, whose stack must then be kept
    #[arg(long)]
    share_stack: bool,
    #[command(flatten)]
    limits: LimitFlags,
    #[command(flatten)]
    target: PoolArgs,
}

#[derive(Clone, Copy, ValueEnum)]
enum Mode {
    User,
    System,
}

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("aim").required(true).multiple(true).args(["count", "min"]))]
pub(crate) struct Scale {
    /// How many nodes it has; with a sign, how many it gains or loses
    #[arg(long, allow_negative_numbers = true, value_parser = Count::parse)]
    count: Option<Count>,
    #[command(flatten)]
    bounds: BoundsFlags,
    #[command(flatten)]
    limits: LimitFlags,
    #[command(flatten)]
    moving: MoveFlags,
    #[command(flatten)]
    target: PoolArgs,
}

#[derive(clap::Args)]
pub(crate) struct Delete {
    #[command(flatten)]
    moving: MoveFlags,
    #[command(flatten)]
    target: PoolArgs,
}

pub(super) async fn run(globals: &Globals, command: &Command) -> Result {
    match command {
        Command::List(source) => list(globals, source).await,
        Command::Add(args) => {
            let addition = args.addition()?;
            let plan = |cluster: &_, inventory: &_| pool::add(cluster, inventory, &addition);
            let like = (args.like.as_deref(), args.size.as_ref());
            change(globals, &args.target, like, Some(&args.limits), plan).await
        }
        Command::Scale(Scale { count, bounds, limits, moving, target }) => {
            let bounds = bounds.bounds()?;
            let plan = |cluster: &_, inventory: &Inventory| {
                let pool = inventory.pool(&target.name)?;
                let count = count.map(|count| count.applied_to(pool)).transpose()?;
                pool::scale(cluster, inventory, &target.name, (count, bounds), &moving.options())
            };
            change(globals, target, (Some(&target.name), None), Some(limits), plan).await
        }
        Command::Delete(Delete { moving, target }) => {
            let plan = |cluster: &_, inventory: &_| {
                pool::delete(cluster, inventory, &target.name, &moving.options())
            };
            change(globals, target, (Some(&target.name), None), None, plan).await
        }
    }
}

async fn list(globals: &Globals, source: &Source) -> Result {
    let (mut cluster, api) = source.cluster.read(globals, Pods::Whole).await?;
    let mut node_pools = Vec::new();
    if !source.cloud.has_pool_label() {
        super::karpenter::read(api.as_ref(), &mut cluster.snapshot).await?;
        node_pools = refit_planner::karpenter::take_rows(&mut cluster.snapshot);
    }
    let pools = source.cloud.read_pools(globals, &cluster.snapshot, api.as_ref()).await?;
    let rows = [pool::list(&cluster.snapshot, &pools.inventory), node_pools].concat();
    output::print(globals.output, &json!({"pools": rows, "cloud": pools.inventory.cloud}), || {
        output::pool::table(&rows)
    });
    if let (Some(_), Err(why)) = (api, &pools.cloud)
        && (rows.is_empty() || rows.iter().any(|row| row.node_pool.is_none()))
    {
        output::progress(&format!("The pools are known by their nodes alone, as {why}."));
    }
    Ok(Exit::Done)
}

/// The provider is asked about `size`, for a pool `like` that one, and about its `limits` if nodes
/// may be added.
async fn change(
    globals: &Globals,
    PoolArgs { name, run, source }: &PoolArgs,
    (like, size): (Option<&str>, Option<&String>),
    limits: Option<&LimitFlags>,
    plan: impl FnOnce(&Cluster, &Inventory) -> std::result::Result<Plan, PoolError>,
) -> Result {
    let (cluster, api, scheduler) = source.cluster.read_with_settings(globals, Pods::Whole).await?;
    let mut pools = source.cloud.read_pools(globals, &cluster.snapshot, api.as_ref()).await?;
    pools.read_sizes(like, size).await;
    let unchecked = pools.read_limits(like, limits).await;
    let mut plan = plan(&cluster, &pools.inventory).map_err(Error::bad_input)?;
    unchecked.warn_in(&mut plan);
    pools.require_cloud(&mut plan, name, api.as_ref(), run);
    crate::terraform::warn_of_later_apply(&mut plan, &pools.inventory);
    Flow::new(globals, run, api.as_ref())
        .with_cloud(pools.cloud.as_deref().ok())
        .with_scheduler(scheduler)
        .carry_out(&Snapshot::default(), plan, None)
        .await
}

impl BoundsFlags {
    fn bounds(&self) -> Result<Option<AutoscalingLimits>> {
        match self.min.zip(self.max) {
            Some((min, max)) if min > max => {
                Err(Error::bad_input(format!("--min {min} is above --max {max}")))
            }
            given => Ok(given.map(|(min, max)| AutoscalingLimits { min, max })),
        }
    }
}

impl Add {
    fn addition(&self) -> Result<Addition> {
        Ok(Addition {
            name: self.target.name.clone(),
            like: self.like.clone(),
            size: self.size.clone(),
            count: self.count,
            bounds: self.bounds.bounds()?,
            labels: self.labels.iter().cloned().collect(),
            taints: self.taints.clone(),
            shares_stack: self.share_stack,
            mode: match self.mode {
                Mode::User => model::Mode::User,
                Mode::System => model::Mode::System,
            },
        })
    }
}

/// Kubernetes supports 5,000 nodes.
pub(super) fn node_count(least: u32) -> impl Fn(&str) -> std::result::Result<u32, String> + Clone {
    unsigned(least..=5000)
}

/// A number of nodes, or with a sign a change in it.
#[derive(Clone, Copy)]
enum Count {
    To(u32),
    By(i64),
}

impl Count {
    fn parse(text: &str) -> std::result::Result<Self, String> {
        let number = node_count(0)(text.strip_prefix(['+', '-']).unwrap_or(text))?;
        Ok(match text.chars().next() {
            Some('+') => Self::By(number.into()),
            Some('-') => Self::By(-i64::from(number)),
            _ => Self::To(number),
        })
    }

    fn applied_to(self, pool: &Pool) -> std::result::Result<u32, PoolError> {
        let Pool { name, count, .. } = pool;
        match self {
            Self::To(count) => Ok(count),
            Self::By(change) => {
                u32::try_from(i64::from(*count) + change).map_err(|_| PoolError::TooFewNodes {
                    name: name.clone(),
                    loss: change.unsigned_abs(),
                    count: *count,
                })
            }
        }
    }
}
