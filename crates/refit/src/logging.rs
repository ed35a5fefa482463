//! Logs to standard error.

use tracing::level_filters::LevelFilter;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

use crate::cli::Cli;
use crate::commands::Command;
use crate::flags::Format;
use crate::output::Stderr;

/// The operator and the scheduler always log. Other commands log only with `-v`.
pub(crate) fn start(Cli { command, globals }: &Cli) {
    let level = match command {
        _ if globals.verbose => LevelFilter::DEBUG,
        Command::Operator(_) | Command::Scheduler(_) => LevelFilter::INFO,
        _ => return,
    };
    let lines = tracing_subscriber::fmt::layer().with_writer(|| Stderr).with_target(false);
    let lines = match globals.output {
        Format::Json => lines.json().flatten_event(true).boxed(),
        Format::Text | Format::Wide | Format::Yaml => lines.boxed(),
    };
    // Libraries are left out, as at their finer levels they log requests with their tokens.
    let own_crates = Targets::new().with_target("refit", level);
    tracing_subscriber::registry().with(lines).with(own_crates).init();
}
