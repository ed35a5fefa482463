//! Everything that the user sees. Results go to standard output, and all else to standard error.
//!
//! Text from a cluster or a file passes through [`escape_controls`] before it reaches a terminal.

pub(crate) mod advice;
pub(crate) mod doctor;
pub(crate) mod document;
pub(crate) mod drain;
pub(crate) mod events;
mod expand;
pub(crate) mod explanation;
mod findings;
pub(crate) mod html;
pub(crate) mod live;
mod moves;
mod names;
mod outage;
pub(crate) mod plan;
pub(crate) mod pool;
pub(crate) mod reading;
pub(crate) mod report;
mod resize;
pub(crate) mod simulation;
pub(crate) mod steps;
pub(crate) mod stuck_pods;
mod summary;

use std::fmt::Display;
use std::io::Write;

use anstyle::{AnsiColor, Style};
use serde::Serialize;
use serde_json::json;

use crate::exit::Error;
use crate::flags::Format;

/// More objects than this are counted rather than listed. `-o wide` has them all.
const ROWS_LISTED: usize = 10;

pub(crate) const HEADING: Style = Style::new().bold();
const GOOD: Style = AnsiColor::Green.on_default().bold();
const CAUTION: Style = AnsiColor::Yellow.on_default().bold();
const BAD: Style = AnsiColor::Red.on_default().bold();

/// Implemented for each variant of [`refit_model::Change`]: its paragraph in a plan.
pub(crate) trait Render {
    /// What the plan's first line says is done to the object.
    fn verb(&self) -> &'static str;

    fn render(&self, page: &mut Page);
}

/// Text under construction. Control characters are escaped, so only its own styles reach a terminal.
#[derive(Default)]
pub(crate) struct Page {
    text: String,
    /// Nothing is grouped or left out.
    is_wide: bool,
    /// The command has an `-o wide` that shows what this page leaves out.
    has_wide_form: bool,
    /// Something was left out that `-o wide` shows.
    is_abridged: bool,
}

impl Page {
    pub(crate) fn new(format: Format) -> Self {
        Self { is_wide: format == Format::Wide, has_wide_form: true, ..Self::default() }
    }

    pub(crate) fn line(&mut self, text: impl Display) {
        self.text.push_str(escape_controls(&text).trim_end());
        self.text.push('\n');
    }

    pub(crate) fn section(&mut self, title: &str) {
        self.heading(HEADING, title, "");
    }

    /// Starts a paragraph whose first line has `lead` in `style`, followed by `rest`.
    pub(crate) fn heading(&mut self, style: Style, lead: impl Display, rest: impl Display) {
        let gap = if self.text.is_empty() { "" } else { "\n" };
        self.text.extend([format!("{gap}{style}{}{style:#}", escape_controls(&lead))]);
        self.line(rest);
    }

    /// A column with nothing in it is left out.
    pub(crate) fn table(&mut self, indent: &str, rows: &[Vec<String>]) {
        let width =
            |column: usize| rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0);
        let widths: Vec<usize> = (0..rows.first().map_or(0, Vec::len)).map(width).collect();
        for row in rows {
            let cells: Vec<String> = row
                .iter()
                .zip(&widths)
                .filter(|(_, width)| **width > 0)
                .map(|(cell, width)| format!("{cell:width$}"))
                .collect();
            self.line(format!("{indent}{}", cells.join("  ")));
        }
    }

    /// A table whose rows end in their outcome, and are sorted by it.
    pub(crate) fn outcomes(&mut self, mut rows: Vec<Vec<String>>) {
        let is_long = rows.len() > ROWS_LISTED + 1 && !self.is_wide;
        let rest = rows.split_off(if is_long { ROWS_LISTED } else { rows.len() });
        self.is_abridged |= is_long;
        for alike in rest.chunk_by(|a, b| a.last() == b.last()) {
            let mut row = vec![String::new(); alike[0].len() - 1];
            row[0] = format!("{} more", alike.len());
            rows.push(row.into_iter().chain(alike[0].last().cloned()).collect());
        }
        self.table("  ", &rows);
    }

    /// `a, b, c, d and 8 more`, or all the names if they are `grave`.
    fn names(&mut self, names: impl IntoIterator<Item: Display>, grave: bool) -> String {
        let names: Vec<_> = names.into_iter().map(|name| name.to_string()).collect();
        let all = match names.split_last() {
            Some((last, rest)) if !rest.is_empty() => format!("{} and {last}", rest.join(", ")),
            _ => names.concat(),
        };
        if grave || self.is_wide {
            return all;
        }
        let few = refit_model::words::list(names);
        self.is_abridged |= few != all;
        few
    }

    /// Says how many were left out, if any were.
    fn more(&mut self, indent: &str, count: usize, noun: &str) {
        if count > 0 {
            self.line(format!(
                "{indent}and {}",
                refit_model::words::count(count, &format!("more {noun}"))
            ));
        }
    }

    /// Says that `-o wide` shows what is `hidden`, if anything was left out.
    fn offer_wide(&mut self, hidden: &str) {
        if self.is_abridged {
            self.heading(Style::new(), "Add -o wide", format!(" for {hidden}."));
        }
    }

    pub(crate) fn finish(self) -> String {
        self.text
    }
}

/// Escapes control characters, and the Unicode characters that reorder text.
fn escape_controls(text: &impl Display) -> String {
    let is_active = |c: char| {
        (c.is_control() && c != '\t')
            || matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
    };
    text.to_string()
        .chars()
        .map(|c| if is_active(c) { c.escape_default().to_string() } else { c.to_string() })
        .collect()
}

// A closed pipe must not stop an operation halfway, so failures to print are ignored.

pub(crate) fn result(page: &str) {
    let _ = live::without_status_line(|| anstream::stdout().write_all(page.as_bytes()));
}

/// Prints the answer to a question: `document` for a program, or `text` for a person.
pub(crate) fn print(format: Format, document: &impl Serialize, text: impl FnOnce() -> String) {
    match format {
        Format::Json => document::print_json(document),
        Format::Yaml => document::print_yaml(document),
        Format::Text | Format::Wide => result(&text()),
    }
}

/// Standard error, shared with the status line. Each write must be whole lines.
pub(crate) struct Stderr;

impl Write for Stderr {
    fn write(&mut self, lines: &[u8]) -> std::io::Result<usize> {
        live::without_status_line(|| anstream::stderr().write_all(lines)).map(|()| lines.len())
    }

    fn flush(&mut self) -> std::io::Result<()> {
        Ok(())
    }
}

pub(crate) fn styled_progress(page: &str) {
    let _ = Stderr.write_all(page.as_bytes());
}

pub(crate) fn progress(line: &str) {
    styled_progress(&format!("{}\n", escape_controls(&line)));
}

pub(crate) fn prompt(question: &str) {
    styled_progress(&format!("\n{}", escape_controls(&question)));
}

pub(crate) fn error(error: &Error, format: Format) {
    styled_progress(&format!("{BAD}error:{BAD:#} {}\n", escape_controls(&error.message)));
    error_document(&error.message, format);
}

/// Tells a program what went wrong. A person has been told on standard error.
pub(crate) fn error_document(message: &str, format: Format) {
    print(format, &json!({"error": message}), String::new);
}
