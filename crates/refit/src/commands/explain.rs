//! `refit explain`

use std::path::PathBuf;

use refit_model::Kind;
use refit_model::objects::Selector;
use refit_planner::scheduling::{self, Subject};
use refit_planner::{drain, select_nodes};

use super::autoscaler::AutoscalerFlags;
use super::scheduling::{ClusterFlags, Pods};
use crate::exit::{Error, Exit, Result};
use crate::flags::Globals;
use crate::output;

#[derive(clap::Args)]
#[command(after_help = "Examples:\n  \
    refit explain pod/web-0\n  \
    refit explain -f job.yaml --from cluster.json\n  \
    refit explain node/node-7\n  \
    refit explain nodes")]
pub(crate) struct Args {
    /// pod/NAME (a running pod is treated as pending), a workload as KIND/NAME, node/NAME, or nodes for a table of all
    #[arg(required_unless_present = "filenames", conflicts_with = "filenames", num_args = 1..=2)]
    target: Vec<String>,
    /// A pod or one workload, with any objects that it needs: a file, a folder or -
    #[arg(short, long = "filename", value_name = "PATH")]
    filenames: Vec<PathBuf>,
    /// List every node, not only the first few of each group
    #[arg(long)]
    all_nodes: bool,
    #[command(flatten)]
    cluster: ClusterFlags,
    #[command(flatten)]
    nodes: NodeFlags,
}

#[derive(clap::Args)]
#[command(next_help_heading = "For nodes")]
struct NodeFlags {
    /// Only the nodes that match
    #[arg(short = 'l', long)]
    selector: Option<Selector>,
    #[command(flatten)]
    autoscaler: AutoscalerFlags,
}

pub(super) async fn run(globals: &Globals, args: &Args) -> Result {
    super::read_stdin_once(args.filenames.iter().chain(&args.cluster.input.from))?;
    let mut manifests = refit_files::read_manifests(&args.filenames, false)?;
    let target = args.target.join("/");
    let (word, name) =
        target.split_once('/').map_or((&*target, None), |(word, name)| (word, Some(name)));
    let subject = match (Kind::from_argument(word), name) {
        _ if target.is_empty() => None,
        (Some(Kind::Pod), Some(name)) => Some(Subject::Existing(name)),
        (Some(kind), Some(name)) if kind.is_workload() => Some(Subject::Workload(kind, name)),
        (Some(Kind::Node), name) => return nodes(globals, args, name).await,
        _ => {
            return Err(Error::bad_input(format!(
                "cannot explain {target:?}; name a pod, a workload or a node as KIND/NAME, or give a manifest with -f"
            )));
        }
    };
    let (cluster, api) = args.cluster.read(globals, Pods::Interned).await?;
    super::check_fields(&mut manifests, cluster.version())?;
    let subject = subject.unwrap_or(Subject::Manifests(&manifests.objects));
    let explanation = scheduling::explain(cluster, globals.namespace(api.as_ref()), &subject)
        .map_err(Error::bad_input)?;
    output::print(globals.output, &explanation, || {
        output::explanation::text(&explanation, args.all_nodes)
    });
    Ok(Exit::Done)
}

async fn nodes(globals: &Globals, args: &Args, name: Option<&str>) -> Result {
    let (flags, (cluster, _)) = (&args.nodes, args.cluster.read(globals, Pods::Whole).await?);
    let names: Vec<String> = name.map(str::to_owned).into_iter().collect();
    let selector = name.is_none().then(|| flags.selector.clone().unwrap_or_default());
    let nodes =
        select_nodes(&cluster.snapshot, &names, selector.as_ref()).map_err(Error::bad_input)?;
    let removals =
        drain::removals(cluster, &nodes, &flags.autoscaler.rules()).map_err(Error::bad_input)?;
    output::print(globals.output, &removals, || output::drain::removals(&removals));
    Ok(Exit::Done)
}
