//! The command that a reader would run next.

use anstyle::Style;
use refit_model::words;

use super::layout::WIDTH;
use crate::flags::{RunFlags, SourceFlags};
use crate::output::Page;

/// The command that is running.
pub(crate) struct Invocation {
    /// Its words, quoted for a shell. `None` if it cannot be shown and run again.
    command: Option<Vec<String>>,
    /// What it would do with `--apply`.
    purpose: &'static str,
}

impl Invocation {
    pub(crate) fn current(input: &SourceFlags, run: &RunFlags) -> Self {
        let arguments = std::env::args_os().skip(1).map(|it| it.to_string_lossy().into_owned());
        let only_plans = input.from.is_some() || run.is_dry_run();
        Self { command: repeatable(arguments), purpose: purpose(only_plans, run.yes) }
    }
}

fn purpose(only_plans: bool, yes: bool) -> &'static str {
    match (only_plans, yes) {
        (true, _) => "To see the plan",
        (false, true) => "To make the change without being asked",
        (false, false) => "To see the plan and confirm it",
    }
}

/// Every flag is kept, as one such as `--context` decides what the command would change.
fn repeatable(mut arguments: impl Iterator<Item = String>) -> Option<Vec<String>> {
    let mut command = vec!["refit".to_owned()];
    while let Some(argument) = arguments.next() {
        let (flag, value) = argument.split_once('=').unwrap_or((&argument, ""));
        let may_be_secret = flag.starts_with("--prometheus-")
            || (argument.contains("://") && argument.contains(['@', '?']));
        if may_be_secret || ["-", "--"].contains(&flag) || value == "-" {
            return None;
        } else if argument == "--report" {
            arguments.next();
        } else if flag != "--report" {
            command.push(words::shell_word(&argument).into_owned());
        }
    }
    Some(command)
}

impl Page {
    /// Says how to make the change, which takes these `flags`.
    pub(super) fn next_command(&mut self, invocation: &Invocation, flags: &str) {
        let purpose = invocation.purpose;
        let Some(command) = &invocation.command else {
            let rest = format!(" {purpose}, run this again with {flags}.");
            return self.heading(Style::new(), "Nothing was changed.", rest);
        };
        self.heading(Style::new(), "Nothing was changed.", format!(" {purpose}:"));
        let mut line = " ".to_owned();
        for word in command.iter().map(String::as_str).chain([flags]) {
            if format!("{line} {word} \\").chars().count() > WIDTH {
                self.line(std::mem::replace(&mut line, "   ".to_owned()) + " \\");
            }
            line.extend([" ", word]);
        }
        self.line(line);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn repeated(arguments: &str) -> Option<String> {
        repeatable(arguments.split(' ').map(str::to_owned)).map(|words| words.join(" "))
    }

    #[test]
    fn the_cluster_is_kept_and_the_report_is_not() {
        assert_eq!(
            repeated("--context prod advise --report a.html -l a!=b --report=b.html").unwrap(),
            "refit --context prod advise -l 'a!=b'"
        );
    }

    #[test]
    fn a_question_is_promised_only_if_it_will_be_asked() {
        assert_eq!(purpose(false, false), "To see the plan and confirm it");
        assert_eq!(purpose(false, true), "To make the change without being asked");
        assert_eq!(purpose(true, true), "To see the plan");
    }

    #[test]
    fn what_may_hold_a_secret_or_read_standard_input_is_not_shown() {
        for flags in [
            "--prometheus https://me:secret@example.com",
            "--prometheus=https://example.com?token=secret",
            "--prometheus-header Authorization=secret",
            "--from -",
            "--from=-",
        ] {
            assert_eq!(repeated(&format!("advise {flags}")), None, "{flags}");
        }
    }
}
