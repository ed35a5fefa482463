//! Parses the command line.

use std::ffi::OsString;
use std::path::Path;

use clap::Parser;
use clap::error::{ContextKind, ContextValue};

use crate::commands::Command;
use crate::flags::Globals;

/// Resize things in a running Kubernetes cluster without taking them down, and see the result first.
#[derive(Parser)]
#[command(
    name = "refit",
    version,
    max_term_width = 100,
    after_help = "Exit codes: 0 done or would work, 1 failed, 2 bad usage or input, 3 blocked with nothing written."
)]
pub(crate) struct Cli {
    #[command(subcommand)]
    pub command: Command,
    #[command(flatten)]
    pub globals: Globals,
}

impl Cli {
    /// Under the name of a kubectl plugin, its usage says `kubectl refit`.
    pub(crate) fn from_arguments() -> Self {
        let mut arguments: Vec<_> = std::env::args_os().collect();
        let is_plugin = |program: &&mut OsString| {
            Path::new(program).file_stem().is_some_and(|name| name == "kubectl-refit")
        };
        arguments
            .first_mut()
            .filter(is_plugin)
            .into_iter()
            .for_each(|program| *program = "kubectl refit".into());
        Self::try_parse_from(arguments).unwrap_or_else(|error| with_size_tip(error).exit())
    }
}

/// For `--cpu` and `--memory`, clap's own tip is to pass them as values.
fn with_size_tip(mut error: clap::Error) -> clap::Error {
    let example = match error.get(ContextKind::InvalidArg).map(ToString::to_string).as_deref() {
        Some("--cpu") => "cpu=250m",
        Some("--memory") => "memory=256Mi",
        _ => return error,
    };
    let tip = format!("`refit resize` takes --requests {example} and --limits {example}");
    error.insert(ContextKind::Suggested, ContextValue::StyledStrs(vec![tip.into()]));
    error
}
