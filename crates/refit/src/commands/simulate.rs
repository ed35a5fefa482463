//! `refit simulate`

use std::path::PathBuf;

use refit_model::objects::Taint;
use refit_model::plan::Verdict;
use refit_model::pool::AutoscalingLimits;
use refit_model::{Kind, words};
use refit_planner::HypotheticalPool;
use refit_planner::scheduling::{self, Autoscaling, Loss, Scale, Scenario};

use super::autoscaler::AutoscalerFlags;
use super::scheduling::{ClusterFlags, Pods};
use crate::exit::{Error, Exit, Result};
use crate::flags::{Globals, label, unsigned};
use crate::output;
use crate::output::html::{self, Occasion, ReportFile};

/// Twenty times what Kubernetes supports.
const MOST_NODES: u32 = 100_000;
/// No cluster holds more, so a larger count is a typo that would only exhaust memory.
const MOST_REPLICAS: u32 = 200_000;

#[derive(clap::Args)]
#[command(after_help = "It changes nothing.\n\nExamples:\n  \
    refit simulate -f release.yaml --add-nodes general=2\n  \
    refit simulate --scale deployment/web=20 --check\n  \
    refit simulate --lose-each zone --report zones.html\n  \
    refit simulate --remove-nodes node-1,node-2")]
pub(crate) struct Args {
    /// Manifests to place beside the pending pods: a file, a folder or -; may be repeated
    #[arg(short, long = "filename", value_name = "PATH")]
    filenames: Vec<PathBuf>,
    /// Read folders recursively
    #[arg(short = 'R', long)]
    recursive: bool,
    /// Give a Deployment or a StatefulSet that many replicas; may be repeated
    #[arg(long, value_name = "KIND/NAME=N", value_delimiter = ',', value_parser = scale)]
    scale: Vec<Scale>,
    /// Let the nodes that match, or those of these names, die without a drain; may be repeated
    #[arg(long, value_name = "SELECTOR")]
    lose: Vec<String>,
    /// Simulate an outage of each zone, or of each node, in turn
    #[arg(long, value_name = "WHAT", conflicts_with = "lose")]
    lose_each: Option<Domain>,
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
    /// Drain and remove the nodes that match, or those of these names; may be repeated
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
    /// Exit 3 unless every pod is placed and nothing goes dark
    #[arg(long)]
    check: bool,
    /// Also write the answer as an HTML page, with the nodes before and after
    #[arg(long, value_name = "FILE.html")]
    report: Option<PathBuf>,
    #[command(flatten)]
    cluster: ClusterFlags,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Domain {
    Zone,
    Node,
}

pub(super) async fn run(globals: &Globals, args: &Args) -> Result {
    super::read_stdin_once(args.filenames.iter().chain(&args.cluster.input.from))?;
    let report = ReportFile::prepare(args.report.as_deref(), &args.cluster.input)?;
    let mut manifests = refit_files::read_manifests(&args.filenames, args.recursive)?;
    let mut scenario = args.scenario(std::mem::take(&mut manifests.objects));
    let keep = if scenario.needs_whole_pods() { Pods::Whole } else { Pods::Interned };
    let (cluster, api) = args.cluster.read(globals, keep).await?;
    super::check_fields(&mut manifests, cluster.version())?;
    globals.namespace(api.as_ref()).clone_into(&mut scenario.namespace);
    let (question, from) = (args.question(&scenario.namespace), args.cluster.input.from.as_deref());
    let occasion = Occasion::new(question, from, api.as_ref(), cluster.version());

    let simulation = scheduling::simulate(cluster, &scenario).map_err(Error::bad_input)?;
    // The file comes first, or a failure would add a second document to the JSON.
    if let Some(report) = &report {
        report.write(&html::simulation::page(&simulation, &occasion))?;
    }
    output::print(globals.output, &simulation, || {
        output::simulation::text(&simulation, globals.output)
    });
    report.iter().for_each(ReportFile::announce);
    Ok(if args.check && simulation.verdict != Verdict::Works { Exit::Blocked } else { Exit::Done })
}

impl Args {
    /// Without its namespace, which may be the context's.
    fn scenario(&self, manifests: Vec<serde_json::Value>) -> Scenario {
        let rules = self.autoscaler.rules();
        Scenario {
            manifests,
            namespace: String::new(),
            added_nodes: self.add_nodes.clone(),
            new_pool: self.new_pool.clone().map(|(name, size)| HypotheticalPool {
                name,
                size,
                labels: self.labels.iter().cloned().collect(),
                taints: self.taints.clone(),
                registry: refit_providers::REGISTRY,
            }),
            removed_nodes: self.remove_nodes.clone(),
            scales: self.scale.clone(),
            loss: match self.lose_each {
                Some(Domain::Zone) => Some(Loss::EachZone),
                Some(Domain::Node) => Some(Loss::EachNode),
                None => (!self.lose.is_empty()).then(|| Loss::Nodes(self.lose.clone())),
            },
            pool_label: rules.pool_label.clone(),
            autoscaling: self
                .autoscale
                .then(|| Autoscaling { bounds: self.bounds.iter().cloned().collect(), rules }),
        }
    }

    /// The flags as a sentence.
    fn question(&self, namespace: &str) -> String {
        let mut changes = Vec::new();
        changes.extend(self.filenames.iter().map(|path| match path.to_str() {
            Some("-") => "apply manifests".to_owned(),
            _ => format!("apply {}", path.display()),
        }));
        changes.extend(self.scale.iter().map(|Scale { kind, name, replicas }| {
            format!("scale {namespace}/{}/{name} to {replicas}", kind.name().to_lowercase())
        }));
        changes.extend(
            self.new_pool.iter().map(|(name, size)| format!("add a pool {name} of {size}")),
        );
        changes.extend(
            (self.add_nodes.iter())
                .map(|(pool, count)| format!("add {} to {pool}", words::count(*count, "node"))),
        );
        changes.extend(self.remove_nodes.iter().map(|nodes| format!("drain and remove {nodes}")));
        changes.extend((self.autoscale && self.bounds.is_empty()).then(|| "autoscale".to_owned()));
        changes.extend(self.bounds.iter().map(|(pool, AutoscalingLimits { min, max })| {
            format!("autoscale {pool} from {min} to {max} nodes")
        }));
        changes.extend(self.lose.iter().map(|nodes| format!("lose {nodes}")));
        changes.extend(self.lose_each.map(|domain| match domain {
            Domain::Zone => "lose any one zone".to_owned(),
            Domain::Node => "lose any one node".to_owned(),
        }));
        match &changes[..] {
            [] => "Where would the pending pods go?".to_owned(),
            [only] => format!("What if we {only}?"),
            [first @ .., last] => format!("What if we {} and {last}?", first.join(", ")),
        }
    }
}

fn scale(text: &str) -> std::result::Result<Scale, String> {
    let parts =
        text.split_once('=').and_then(|(target, count)| Some((target.split_once('/')?, count)));
    let ((kind, name), count) = parts.ok_or("write it like deployment/web=5")?;
    let kind =
        Kind::from_argument(kind).filter(|it| [Kind::Deployment, Kind::StatefulSet].contains(it));
    Ok(Scale {
        kind: kind.ok_or("only a deployment or a statefulset can be scaled")?,
        name: name.to_owned(),
        replicas: unsigned(0..=MOST_REPLICAS)(count)?,
    })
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
