//! `refit pool`

use clap::builder::RangedI64ValueParser;
use clap::{Subcommand, ValueEnum};
use refit_model::objects::Taint;
use refit_model::plan::Plan;
use refit_model::pool::{self as model, Bounds};
use refit_model::snapshot::Snapshot;
use refit_planner::pool::{self, Addition, Inventory};
use refit_planner::scheduling::Cluster;
use serde_json::json;

use super::cloud::CloudFlags;
use super::drain::MoveFlags;
use super::scheduling::{ClusterFlags, Pods};
use crate::exit::{Error, Exit, Result};
use crate::flags::{Format, Globals, RunFlags, label};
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
struct Target {
    /// The pool
    name: String,
    #[command(flatten)]
    run: RunFlags,
    #[command(flatten)]
    source: Source,
}

#[derive(clap::Args)]
struct Counts {
    /// How many nodes it has
    #[arg(long, value_parser = node_count(0))]
    count: Option<u32>,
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
    #[command(flatten)]
    counts: Counts,
    /// Labels for its nodes
    #[arg(long, value_name = "KEY=VALUE", value_delimiter = ',', value_parser = label)]
    labels: Vec<(String, String)>,
    /// Taints for its nodes
    #[arg(long, value_name = "KEY=VALUE:EFFECT", value_delimiter = ',')]
    taints: Vec<Taint>,
    /// On AKS
    #[arg(long, default_value = "user", ignore_case = true)]
    mode: Mode,
    #[command(flatten)]
    target: Target,
}

#[derive(Clone, Copy, ValueEnum)]
enum Mode {
    User,
    System,
}

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("aim").required(true).multiple(true).args(["count", "min"]))]
pub(crate) struct Scale {
    #[command(flatten)]
    counts: Counts,
    #[command(flatten)]
    moving: MoveFlags,
    #[command(flatten)]
    target: Target,
}

#[derive(clap::Args)]
pub(crate) struct Delete {
    #[command(flatten)]
    moving: MoveFlags,
    #[command(flatten)]
    target: Target,
}

pub(super) async fn run(globals: &Globals, command: &Command) -> Result {
    match command {
        Command::List(source) => list(globals, source).await,
        Command::Add(args) => {
            let addition = args.addition()?;
            let plan = |cluster: &_, inventory: &_| pool::add(cluster, inventory, &addition);
            change(globals, &args.target, (args.like.as_deref(), args.size.as_ref()), plan).await
        }
        Command::Scale(Scale { counts, moving, target }) => {
            let wanted = (counts.count, counts.bounds()?);
            let plan = |cluster: &_, inventory: &_| {
                pool::scale(cluster, inventory, &target.name, wanted, &moving.options())
            };
            change(globals, target, (Some(&target.name), None), plan).await
        }
        Command::Delete(Delete { moving, target }) => {
            let plan = |cluster: &_, inventory: &_| {
                pool::delete(cluster, inventory, &target.name, &moving.options())
            };
            change(globals, target, (Some(&target.name), None), plan).await
        }
    }
}

async fn list(globals: &Globals, source: &Source) -> Result {
    let (cluster, api) = source.cluster.read(globals, Pods::Whole).await?;
    let pools = source.cloud.survey(globals, &cluster.snapshot, api.as_ref()).await?;
    let rows = pool::list(&cluster.snapshot, &pools.inventory);
    match globals.output {
        Format::Json => output::json(&json!({"pools": rows, "cloud": pools.inventory.cloud})),
        Format::Text => output::result(&output::pool::table(&rows)),
    }
    if let (Some(_), Err(why)) = (api, &pools.cloud) {
        output::progress(&format!("The pools are known by their nodes alone, as {why}."));
    }
    Ok(Exit::Done)
}

/// The provider is asked about `size`, for a pool `like` that one.
async fn change(
    globals: &Globals,
    Target { name, run, source }: &Target,
    (like, size): (Option<&str>, Option<&String>),
    plan: impl FnOnce(&Cluster, &Inventory) -> std::result::Result<Plan, String>,
) -> Result {
    let (cluster, api, scheduler) = source.cluster.read_with_settings(globals, Pods::Whole).await?;
    let mut pools = source.cloud.survey(globals, &cluster.snapshot, api.as_ref()).await?;
    pools.learn_sizes(like, size).await;
    let mut plan = plan(&cluster, &pools.inventory).map_err(Error::bad_input)?;
    pools.require_cloud(&mut plan, name, api.as_ref(), run);
    Flow::new(globals, run, api.as_ref())
        .with_cloud(pools.cloud.as_deref().ok())
        .with_scheduler(scheduler)
        .carry_out(&Snapshot::default(), plan, None)
        .await
}

impl Counts {
    fn bounds(&self) -> Result<Option<Bounds>> {
        match self.min.zip(self.max) {
            Some((min, max)) if min > max => {
                Err(Error::bad_input(format!("--min {min} is above --max {max}")))
            }
            given => Ok(given.map(|(min, max)| Bounds { min, max })),
        }
    }
}

impl Add {
    fn addition(&self) -> Result<Addition> {
        Ok(Addition {
            name: self.target.name.clone(),
            like: self.like.clone(),
            size: self.size.clone(),
            count: self.counts.count,
            bounds: self.counts.bounds()?,
            labels: self.labels.iter().cloned().collect(),
            taints: self.taints.clone(),
            mode: match self.mode {
                Mode::User => model::Mode::User,
                Mode::System => model::Mode::System,
            },
        })
    }
}

/// Kubernetes supports 5,000 nodes.
pub(super) fn node_count(least: i64) -> RangedI64ValueParser<u32> {
    clap::value_parser!(u32).range(least..=5000)
}
