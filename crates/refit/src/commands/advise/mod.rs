//! `refit advise`

mod apply;
mod nodes;

use std::path::PathBuf;

use refit_model::objects::Selector;

use crate::exit::Result;
use crate::flags::{Globals, SourceFlags};

#[derive(clap::Args)]
#[command(args_conflicts_with_subcommands = true, disable_help_subcommand = true)]
pub(crate) struct Args {
    #[command(subcommand)]
    command: Option<Command>,
    /// Deployments, StatefulSets, DaemonSets, CronJobs or pods: KIND/NAME, or KIND [default: all in the namespace]
    #[arg(value_name = "KIND/NAME")]
    targets: Vec<String>,
    /// Select by label
    #[arg(short = 'l', long)]
    selector: Option<Selector>,
    /// Also write the advice as an HTML page, with a chart of each container's use
    #[arg(long, value_name = "FILE.html")]
    report: Option<PathBuf>,
    #[command(flatten)]
    input: SourceFlags,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Find the cheapest node pools that hold the pods at the requests that they have today
    Nodes(Box<nodes::Args>),
}

pub(super) async fn run(globals: &Globals, args: &Args) -> Result {
    if let Some(Command::Nodes(args)) = &args.command {
        return nodes::run(globals, args).await;
    }
    todo!()
}
