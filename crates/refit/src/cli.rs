//! Parses the command line.

use std::ffi::OsString;
use std::path::Path;

use clap::error::{ContextKind, ContextValue, ErrorKind};
use clap::{Parser, ValueEnum};

use crate::commands::Command;
use crate::flags::{Format, Globals};
use crate::output;

/// Resize things in a running Kubernetes cluster without taking them down, and see the result first.
#[derive(Parser)]
#[command(
    name = "refit",
    version,
    max_term_width = 100,
    after_help = "Exit codes: 0 done or would work, 1 failed, 2 bad usage or input, 3 blocked or --check failed, with nothing written."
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
        Self::try_parse_from(&arguments).unwrap_or_else(|error| {
            let error = with_size_tip(error);
            if let Some(format) = requested_format(&arguments).filter(|_| error.use_stderr()) {
                output::error_document(&one_line(&error), format);
            }
            error.exit()
        })
    }
}

/// The value of the last `-o` in arguments that do not parse.
fn requested_format(arguments: &[OsString]) -> Option<Format> {
    let words = arguments.iter().map(|word| word.to_str().unwrap_or_default());
    let words: Vec<_> = words.take_while(|word| *word != "--").collect();
    words.iter().enumerate().rev().find_map(|(index, word)| {
        // Switches may come before it in one word, as in `-Ao json`.
        let short =
            || word.strip_prefix('-')?.trim_start_matches(['A', 'R', 'v', 'y']).strip_prefix('o');
        let value = match word.strip_prefix("--output").or_else(short)? {
            "" => words.get(index + 1)?,
            joined => joined.trim_start_matches('='),
        };
        Format::from_str(value, false).ok()
    })
}

/// The message and its tips, without the usage.
fn one_line(error: &clap::Error) -> String {
    if error.kind() == ErrorKind::DisplayHelpOnMissingArgumentOrSubcommand {
        return "a command is required".to_owned();
    }
    let text = error.render().to_string();
    let paragraphs = text.trim_start_matches("error: ").split("\n\n");
    let said = paragraphs.take_while(|it| !it.starts_with("Usage:") && !it.starts_with("For more"));
    let lines = said.map(|paragraph| paragraph.split_whitespace().collect::<Vec<_>>().join(" "));
    lines.collect::<Vec<_>>().join("; ")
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
