//! Logs to standard error.

use tracing::level_filters::LevelFilter;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

use crate::cli::Cli;
use crate::commands::Command;
use crate::flags::Format;
use crate::output::Stderr;

/// It says why a kubelet cannot be read and how to mend that, which no plan shows.
const KUBELET_ACCESS: &str = "refit_client::kubelet_access";

/// The operator and the scheduler always log. Other commands need `-v`, except to warn of kubelets.
pub(crate) fn start(Cli { command, globals }: &Cli) {
    let (target, level) = match command {
        _ if globals.verbose => ("refit", LevelFilter::DEBUG),
        Command::Operator(_) | Command::Scheduler(_) => ("refit", LevelFilter::INFO),
        _ => (KUBELET_ACCESS, LevelFilter::WARN),
    };
    let lines = tracing_subscriber::fmt::layer().with_writer(|| Stderr).with_target(false);
    let lines = match globals.output {
        Format::Json => lines.json().flatten_event(true).boxed(),
        Format::Text | Format::Wide | Format::Yaml => lines.boxed(),
    };
    // Libraries are left out, as at their finer levels they log requests with their tokens.
    let own_crates = Targets::new().with_target(target, level);
    tracing_subscriber::registry().with(lines).with(own_crates).init();
}
