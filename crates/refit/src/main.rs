//! The `refit` command.

mod cli;
mod commands;
mod commit;
mod daemon;
mod exit;
mod flags;
mod flow;
mod interrupt;
mod logging;
mod output;
mod prometheus_flags;
#[cfg(test)]
mod reference;
mod terraform;
mod write;

use std::process::ExitCode;

#[tokio::main(flavor = "current_thread")]
async fn main() -> ExitCode {
    let cli = cli::Cli::from_arguments();
    logging::start(&cli);
    output::reading::show_progress();
    let exit = Box::pin(cli.command.run(&cli.globals)).await.unwrap_or_else(|error| {
        output::error(&error, cli.globals.output);
        error.exit
    });
    ExitCode::from(exit as u8)
}
