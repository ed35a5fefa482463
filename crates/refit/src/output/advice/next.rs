//! The command that a reader would run next.

use anstyle::Style;
use refit_model::words;

use super::layout::WIDTH;
use crate::flags::SourceFlags;
use crate::output::Page;

/// The command that is running.
pub(crate) struct Invocation {
    /// Its words, quoted for a shell. `None` if it cannot be shown and run again.
    command: Option<Vec<String>>,
    is_offline: bool,
}

impl Invocation {
    pub(crate) fn current(input: &SourceFlags) -> Self {
        let arguments = std::env::args_os().skip(1).map(|it| it.to_string_lossy().into_owned());
        Self { command: repeatable(arguments), is_offline: input.from.is_some() }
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
        let purpose = if invocation.is_offline {
            "To see the plan"
        } else {
            "To see the plan and confirm it"
        };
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
