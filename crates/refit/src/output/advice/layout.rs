//! Keeps text within a screen, whatever the size of the cluster and the length of its names.

use std::collections::BTreeSet;

use anstyle::Style;
use refit_model::plan::Finding;

use crate::output::{HEADING, Page};

pub(super) const WIDTH: usize = 100;
const SHORTEST_NAME: usize = 24;
const FINDINGS_LISTED: usize = 3;

/// Rows under their headings. The first column has names.
pub(super) struct Table {
    pub columns: Vec<&'static str>,
    pub rows: Vec<Vec<String>>,
}

impl Page {
    /// The first line.
    pub(super) fn headline(&mut self, advice: &str) {
        const LEAD: &str = "Advice:";
        let mut rest = Self::default();
        rest.paragraph(&format!("{LEAD} "), "  ", advice);
        self.text.extend([format!("{HEADING}{LEAD}{HEADING:#}"), rest.text.split_off(LEAD.len())]);
    }

    /// The first `most` rows, or all with `-o wide`. Long names are shortened to fit.
    pub(super) fn ranking(&mut self, Table { columns, mut rows }: Table, most: usize) {
        let left_out = if self.is_wide { 0 } else { rows.len().saturating_sub(most) };
        rows.truncate(rows.len() - left_out);
        let is_filled = |column: usize| rows.iter().any(|row| !row[column].is_empty());
        let heading = |(column, name): (usize, &&str)| {
            if is_filled(column) { name.to_uppercase() } else { String::new() }
        };
        rows.insert(0, columns.iter().enumerate().map(heading).collect());
        if !self.is_wide {
            let widths = (1..columns.len())
                .filter_map(|column| rows.iter().map(|row| row[column].chars().count()).max());
            let others: usize = widths.filter(|width| *width > 0).map(|width| width + 2).sum();
            let room = WIDTH.saturating_sub(2 + others).max(SHORTEST_NAME);
            for row in &mut rows {
                self.is_abridged |= shorten(&mut row[0], room);
            }
        }
        self.table("  ", &rows);
        self.left_out(left_out);
    }

    pub(super) fn left_out(&mut self, count: usize) {
        if count > 0 {
            self.line(format!("  and {count} more"));
            self.is_abridged = true;
        }
    }

    /// Breaks lines between words, but never within a command in backticks.
    pub(super) fn paragraph(&mut self, first: &str, indent: &str, text: &str) {
        let (mut line, mut is_fresh, mut is_quoted) = (first.to_owned(), true, false);
        let words = text.split(|c| {
            is_quoted ^= c == '`';
            c == ' ' && !is_quoted
        });
        for word in words {
            if !is_fresh && line.chars().count() + 1 + word.chars().count() > WIDTH {
                self.line(std::mem::replace(&mut line, indent.to_owned()));
            } else if !is_fresh {
                line.push(' ');
            }
            line.push_str(word);
            is_fresh = false;
        }
        self.line(line);
    }

    /// A few of the findings, and of different codes if there are several.
    pub(super) fn brief_findings(&mut self, style: Style, title: &str, all: &[&Finding]) {
        if all.is_empty() {
            return;
        }
        self.heading(style, title, "");
        let mut codes = BTreeSet::new();
        let (first, repeats): (Vec<&Finding>, Vec<_>) =
            all.iter().partition(|found| codes.insert(found.code.to_string()));
        let most = if self.is_wide { all.len() } else { FINDINGS_LISTED };
        for found in first.into_iter().chain(repeats).take(most) {
            self.paragraph("  ", "    ", &(subject(found) + &found.message));
            if !found.fix.is_empty() {
                self.paragraph("    fix: ", "      ", &found.fix);
            }
        }
        self.left_out(all.len().saturating_sub(most));
    }
}

/// `deployment/web in shop: `, or nothing for a finding about no object.
pub(super) fn subject(Finding { object, .. }: &Finding) -> String {
    match (object.name.is_empty(), object.namespace.is_empty()) {
        (true, _) => String::new(),
        (false, true) => format!("{object}: "),
        (false, false) => format!("{object} in {}: ", object.namespace),
    }
}

/// Cuts out the middle, as names tend to differ at their ends. Returns whether it had to.
fn shorten(name: &mut String, room: usize) -> bool {
    let letters: Vec<char> = name.chars().collect();
    if letters.len() <= room {
        return false;
    }
    let kept = room.saturating_sub(3);
    let (start, end) = (&letters[..kept / 2], &letters[letters.len() - kept.div_ceil(2)..]);
    *name = start.iter().chain(&['.'; 3]).chain(end).collect();
    true
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_command_stays_on_one_line() {
        let (mut page, before) = (Page::default(), "word ".repeat(17));
        page.paragraph("  ", "    ", &format!("{before}`refit expand pvc/data --to 2Gi` soon"));
        let expected = format!("  {}\n    `refit expand pvc/data --to 2Gi` soon\n", before.trim());
        assert_eq!(page.finish(), expected);
    }

    #[test]
    fn a_long_name_keeps_both_ends() {
        let mut name = "monitoring/prömetheus-node-exporter".to_owned();
        assert!(shorten(&mut name, 24));
        assert_eq!(name, "monitoring...de-exporter");
        assert!(!shorten(&mut name, 24));
    }
}
