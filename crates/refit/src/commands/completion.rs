//! `refit completion`

use clap::CommandFactory;
use clap_complete::Shell;

use crate::cli::Cli;
use crate::exit::Exit;
use crate::output;

#[derive(clap::Args)]
#[command(after_help = "For bash, put this into ~/.bashrc: source <(refit completion bash)")]
pub(crate) struct Args {
    /// The shell
    shell: Shell,
}

pub(super) fn run(args: &Args) -> Exit {
    let mut script = Vec::new();
    clap_complete::generate(args.shell, &mut Cli::command(), "refit", &mut script);
    output::result(&String::from_utf8_lossy(&script));
    Exit::Done
}
