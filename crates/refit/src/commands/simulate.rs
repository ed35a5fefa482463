//! `refit simulate`

use std::path::PathBuf;

use refit_model::objects::Taint;
use refit_model::pool::AutoscalingLimits;
use refit_planner::HypotheticalPool;
use refit_planner::scheduling::{self, Autoscaling, Scenario};

use super::autoscaler::AutoscalerFlags;
use super::scheduling::{ClusterFlags, Pods};
use crate::exit::{Error, Exit, Result};
use crate::flags::{Globals, label, unsigned};
use crate::output;

/// Twenty times what Kubernetes supports.
const MOST_NODES: u32 = 100_000;

#[derive(clap::Args)]
#[command(after_help = "It changes nothing.\n\nExamples:\n  \
    refit simulate -f release.yaml --add-nodes general=2\n  \
    refit simulate --remove-nodes topology.kubernetes.io/zone=zone-a --report zone-a.html")]
pub(crate) struct Args {
    /// Manifests to place beside the pending pods: a file, a folder or -; may be repeated
    #[arg(short, long = "filename", value_name = "PATH")]
    filenames: Vec<PathBuf>,
    /// Read folders recursively
    #[arg(short = 'R', long)]
    recursive: bool,
    /// Add that many nodes like those of the pool; may be repeated
    #[arg(long, value_name = "POOL=N", value_delimiter = ',', value_parser = pool_and_count)]
    add_nodes: Vec<(String, usize)>,
    /// Add a pool of machines of that size, with one node to begin with
    #[arg(long, value_name = "NAME=SIZE", value_parser = pool_and_size)]
    new_pool: Option<(String, String)>,
    /// Labels for the new pool's nodes
    #[arg(long, value_name = "KEY=VALUE", value_delimiter = ',', value_parser = label, requires = "new_pool")]
    labels: Vec<(String, String)>,
    /// Taints for the new pool's nodes
    #[arg(long, value_name = "KEY=VALUE:EFFECT", value_delimiter = ',', requires = "new_pool")]
    taints: Vec<Taint>,
    /// Remove the nodes that match, or the node of that name; may be repeated
    #[arg(long, value_name = "SELECTOR")]
    remove_nodes: Vec<String>,
    /// Add and remove nodes as cluster-autoscaler would
    #[arg(long)]
    autoscale: bool,
    /// Autoscale only these pools, within these bounds [default: all, from 1 to 1000]
    #[arg(long, value_name = "POOL=MIN:MAX", value_delimiter = ',', value_parser = pool_and_bounds, requires = "autoscale")]
    bounds: Vec<(String, AutoscalingLimits)>,
    #[command(flatten)]
    autoscaler: AutoscalerFlags,
    /// Also write an HTML report of the nodes before and after
    #[arg(long, value_name = "FILE.html")]
    report: Option<PathBuf>,
    #[command(flatten)]
    cluster: ClusterFlags,
}

pub(super) async fn run(globals: &Globals, args: &Args) -> Result {
    super::read_stdin_once(args.filenames.iter().chain(&args.cluster.input.from))?;
    let mut manifests = refit_files::read_manifests(&args.filenames, args.recursive)?;
    let keep =
        if args.remove_nodes.is_empty() && !args.autoscale { Pods::Interned } else { Pods::Whole };
    let (cluster, api) = args.cluster.read(globals, keep).await?;
    super::check_fields(&mut manifests, cluster.version())?;
    let rules = args.autoscaler.rules();
    let scenario = Scenario {
        manifests: manifests.objects,
        namespace: globals.namespace(api.as_ref()).to_owned(),
        added_nodes: args.add_nodes.clone(),
        new_pool: args.new_pool.clone().map(|(name, size)| HypotheticalPool {
            name,
            size,
            labels: args.labels.iter().cloned().collect(),
            taints: args.taints.clone(),
            registry: refit_providers::REGISTRY,
        }),
        removed_nodes: args.remove_nodes.clone(),
        pool_label: rules.pool_label.clone(),
        autoscaling: args
            .autoscale
            .then(|| Autoscaling { bounds: args.bounds.iter().cloned().collect(), rules }),
    };
    let simulation = scheduling::simulate(cluster, &scenario).map_err(Error::bad_input)?;
    output::print(globals.output, &simulation, || output::simulation::text(&simulation));
    if let Some(path) = &args.report {
        std::fs::write(path, output::html::page(&simulation)).map_err(|error| {
            Error::failed(format!("{} cannot be written: {error}", path.display()))
        })?;
        output::progress(&format!("Wrote {}.", path.display()));
    }
    Ok(Exit::Done)
}

fn pool_and_size(pair: &str) -> std::result::Result<(String, String), &'static str> {
    label(pair).map_err(|_| "write it like batch=Standard_D4s_v5")
}

fn pool_and_count(pair: &str) -> std::result::Result<(String, usize), String> {
    let (pool, count) = pair.split_once('=').ok_or("write it like general=3")?;
    let count = count.parse().ok().filter(|count| (1..=MOST_NODES as usize).contains(count));
    Ok((pool.to_owned(), count.ok_or(format!("the count must be from 1 to {MOST_NODES}"))?))
}

fn pool_and_bounds(pair: &str) -> std::result::Result<(String, AutoscalingLimits), &'static str> {
    let count = unsigned(0..=MOST_NODES);
    let parsed = pair.split_once('=').and_then(|(pool, range)| {
        let (min, max) = range.split_once(':')?;
        Some((pool.to_owned(), AutoscalingLimits { min: count(min).ok()?, max: count(max).ok()? }))
    });
    parsed
        .filter(|(_, bounds)| bounds.min <= bounds.max)
        .ok_or("write it like general=2:10, the lower first and with no sign")
}
