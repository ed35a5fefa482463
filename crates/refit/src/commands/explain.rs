//! `refit explain`

use std::path::PathBuf;

use refit_app::read_evidence;
use refit_model::Kind;
use refit_model::objects::Selector;
use refit_model::scheduling::Explanation;
use refit_planner::diagnosis::{Inquiry, diagnose};
use refit_planner::{drain, karpenter, scheduling, select_nodes};

use super::autoscaler::AutoscalerFlags;
use super::scheduling::{ClusterFlags, Pods};
use crate::exit::{Error, Exit, Result};
use crate::flags::{Format, Globals};
use crate::output;

#[derive(clap::Args)]
#[command(after_help = "Examples:\n  \
    refit explain pods -A\n  \
    refit explain pod/web-0 deployment/api\n  \
    refit explain -f job.yaml --from cluster.json\n  \
    refit explain node/node-7\n  \
    refit explain nodes")]
pub(crate) struct Args {
    /// Pods, workloads or nodes as KIND/NAME; pods for all that are stuck; or nodes for a table of all
    #[arg(
        required_unless_present = "filenames",
        conflicts_with = "filenames",
        value_delimiter = ','
    )]
    target: Vec<String>,
    /// A pod or one workload, with any objects that it needs: a file, a folder or -
    #[arg(short, long = "filename", value_name = "PATH")]
    filenames: Vec<PathBuf>,
    /// With pods or nodes, only those that match
    #[arg(short = 'l', long, conflicts_with = "filenames")]
    selector: Option<Selector>,
    /// List every node, not only the first few of each group
    #[arg(long)]
    all_nodes: bool,
    /// Exit 3 unless every pod fits and none is stuck, or every node can be removed
    #[arg(long)]
    check: bool,
    #[command(flatten)]
    cluster: ClusterFlags,
    #[command(flatten)]
    nodes: NodeFlags,
}

#[derive(clap::Args)]
#[command(next_help_heading = "For nodes")]
struct NodeFlags {
    #[command(flatten)]
    autoscaler: AutoscalerFlags,
}

/// With no names, each stands for all.
enum Targets {
    Pods(Vec<(Kind, String)>),
    Nodes(Vec<String>),
}

pub(super) async fn run(globals: &Globals, args: &Args) -> Result {
    let is_clean = if args.target.is_empty() {
        manifest(globals, args).await?
    } else {
        match parse(&args.target, args.selector.is_some())? {
            Targets::Pods(targets) => pods(globals, args, targets).await?,
            Targets::Nodes(names) => nodes(globals, args, &names).await?,
        }
    };
    Ok(if args.check && !is_clean { Exit::Blocked } else { Exit::Done })
}

/// A name without a kind has the kind before it, as in `pod a b` or `pod/a,b`.
fn parse(words: &[String], has_selector: bool) -> Result<Targets> {
    let unknown = |word: &str| {
        Error::bad_input(format!(
            "cannot explain {word:?}; name a pod, a workload or a node as KIND/NAME, ask about pods or nodes, or give a manifest with -f"
        ))
    };
    let kind_of = |word: &str| {
        Kind::from_argument(word)
            .filter(|kind| kind.is_workload() || [Kind::Pod, Kind::Job, Kind::Node].contains(kind))
            .filter(|kind| *kind != Kind::CronJob)
    };
    let (mut kind, mut named) = (None, Vec::new());
    for word in words {
        let (own, name) = match (word.split_once('/'), kind) {
            (Some((own, name)), _) => (kind_of(own), Some(name)),
            (None, None) => (kind_of(word), None),
            (None, Some(_)) => (kind, Some(word.as_str())),
        };
        let own = own.filter(|_| name != Some("")).ok_or_else(|| unknown(word))?;
        named.extend(name.map(|name| (own, name.to_owned())));
        kind = Some(own);
    }
    let nodes = named.iter().filter(|(kind, _)| *kind == Kind::Node).count();
    match (kind, named.len()) {
        (_, 1..) if has_selector => Err(Error::bad_input("give names or a selector, not both")),
        (Some(Kind::Node), all) if nodes == all => {
            Ok(Targets::Nodes(named.into_iter().map(|(_, name)| name).collect()))
        }
        _ if nodes > 0 => Err(Error::bad_input("ask about nodes apart from pods and workloads")),
        (Some(Kind::Pod), _) | (_, 1..) => Ok(Targets::Pods(named)),
        _ => Err(unknown(&words.join(" "))),
    }
}

// Each of these prints its answer, and returns whether that is a clean yes.

async fn pods(globals: &Globals, args: &Args, targets: Vec<(Kind, String)>) -> Result<bool> {
    let (is_one, is_all) = (targets.len() == 1, targets.is_empty());
    let named = globals.namespace.clone().filter(|_| !globals.all_namespaces);
    let mut inquiry = Inquiry::new(named, targets, args.selector.clone().unwrap_or_default());
    let reading = args.cluster.read_inspecting(globals, Pods::Interned, |pod| inquiry.inspect(pod));
    let (mut cluster, api, _) = reading.await?;
    // The context's namespace is known only once connected.
    inquiry.namespace = globals.scope(api.as_ref()).map(str::to_owned);
    if let Some(api) = &api {
        read_evidence(api, &mut cluster.snapshot, &mut inquiry).await?;
    }
    let all = diagnose(cluster, &inquiry).map_err(Error::bad_input)?;
    match (&all.pods[..], &all.workloads[..]) {
        ([only], []) | ([], [only]) if is_one => print_one(globals, args, only),
        _ => output::print(globals.output, &all, || {
            if is_all {
                output::stuck_pods::text(
                    &all,
                    inquiry.namespace.as_deref(),
                    text_format(globals, args),
                )
            } else {
                let each = all.pods.iter().chain(&all.workloads);
                let texts =
                    each.map(|one| output::explanation::text(one, text_format(globals, args)));
                texts.collect::<Vec<_>>().join("\n")
            }
        }),
    }
    Ok(all.is_clean())
}

async fn manifest(globals: &Globals, args: &Args) -> Result<bool> {
    super::read_stdin_once(args.filenames.iter().chain(&args.cluster.input.from))?;
    let mut manifests = refit_files::read_manifests(&args.filenames, false)?;
    let (cluster, api) = args.cluster.read(globals, Pods::Interned).await?;
    super::check_fields(&mut manifests, cluster.version())?;
    let explanation =
        scheduling::explain(cluster, globals.namespace(api.as_ref()), &manifests.objects)
            .map_err(Error::bad_input)?;
    print_one(globals, args, &explanation);
    Ok(explanation.is_clean())
}

async fn nodes(globals: &Globals, args: &Args, names: &[String]) -> Result<bool> {
    let (mut cluster, api) = args.cluster.read(globals, Pods::Whole).await?;
    super::karpenter::read(api.as_ref(), &mut cluster.snapshot).await?;
    let snapshot = cluster.snapshot.clone();
    let selector = names.is_empty().then(|| args.selector.clone().unwrap_or_default());
    let nodes =
        select_nodes(&cluster.snapshot, names, selector.as_ref()).map_err(Error::bad_input)?;
    let mut removals = drain::removals(cluster, &nodes, &args.nodes.autoscaler.rules())
        .map_err(Error::bad_input)?;
    let now = snapshot.info.as_ref().and_then(|info| info.taken_at);
    karpenter::explain(&snapshot, &mut removals, now.unwrap_or_else(jiff::Timestamp::now));
    output::print(globals.output, &removals, || output::drain::removals(&removals, globals.output));
    Ok(removals.findings.unknowns.is_empty()
        && removals.nodes.iter().all(|node| node.removable == Some(true)))
}

fn print_one(globals: &Globals, args: &Args, explanation: &Explanation) {
    output::print(globals.output, explanation, || {
        output::explanation::text(explanation, text_format(globals, args))
    });
}

fn text_format(globals: &Globals, args: &Args) -> Format {
    if args.all_nodes { Format::Wide } else { globals.output }
}
