//! Works out the splice that sets one scalar in YAML or JSON, in the style of the text around it.

use crate::source::newline_of;
use crate::splice::Splice;
use crate::yaml::{Content, Entry, Node};

/// Where a new key goes in a block map.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Position {
    Last,
    /// For a map that ends in a block scalar, such as `|+`, whose value a line after it would change.
    BeforeLast,
}

/// Puts `value` at `path` below the map `node`, adding keys as needed. `None` if the path leads
/// through an alias or anything else that is not a map.
pub(super) fn set(
    text: &str,
    node: &Node,
    path: &[&str],
    value: &str,
    position: Position,
) -> Option<Splice> {
    let is_json = text[node.entries().first()?.key_span.clone()].starts_with('"');
    Placement { text, value, is_json, position }.in_map(node, path)
}

struct Placement<'a> {
    text: &'a str,
    value: &'a str,
    is_json: bool,
    position: Position,
}

impl Placement<'_> {
    fn in_map(&self, map: &Node, path: &[&str]) -> Option<Splice> {
        let Content::Map { entries, is_flow } = &map.content else { return None };
        let (name, rest) = path.split_first()?;
        let Some(entry) = map.entry(name) else {
            return Some(match entries.last() {
                None => Splice::insert(map.span.start + 1, self.flow_entry(path)),
                Some(last) if *is_flow => {
                    Splice::insert(self.end_of(last)?, format!(", {}", self.flow_entry(path)))
                }
                Some(last) if self.position == Position::BeforeLast => {
                    self.lines_before(last, path)
                }
                Some(last) => self.block_lines(map.span.end, self.column(last), path),
            });
        };
        let (node, span) = (&entry.value, entry.value.span.clone());
        match &node.content {
            Content::Scalar(_) if span.is_empty() && !is_flow && !rest.is_empty() => {
                Some(self.block_lines(entry.key_span.end, self.column(entry) + 2, rest))
            }
            Content::Scalar(_) if span.is_empty() => {
                Some(Splice::insert(self.end_of(entry)?, format!(" {}", self.flow_value(rest))))
            }
            Content::Scalar(_)
                if rest.is_empty() && self.text[span.clone()].starts_with(['"', '\'']) =>
            {
                Some(Splice { range: span.start + 1..span.end - 1, text: self.value.to_owned() })
            }
            Content::Scalar(_) => Some(Splice { range: span, text: self.flow_value(rest) }),
            Content::Alias(_) if rest.is_empty() => {
                Some(Splice { range: span, text: self.flow_value(rest) })
            }
            _ => self.in_map(node, rest),
        }
    }

    /// The end of an entry's value, or of its colon if the value is omitted.
    fn end_of(&self, Entry { key_span, value, .. }: &Entry) -> Option<usize> {
        if value.span.is_empty() {
            Some(key_span.end + self.text[key_span.end..].find(':')? + 1)
        } else {
            Some(value.span.end)
        }
    }

    fn column(&self, entry: &Entry) -> usize {
        self.text[..entry.key_span.start].chars().rev().take_while(|c| *c != '\n').count()
    }

    /// New lines below the line that holds `offset`.
    fn block_lines(&self, offset: usize, indent: usize, path: &[&str]) -> Splice {
        let line_end = self.text[offset..]
            .find(['\r', '\n'])
            .map_or(self.text.len(), |length| offset + length);
        Splice::insert(line_end, self.lines(indent, path))
    }

    /// New lines that take the entry's place, which may be after a list's dash, and push it down.
    fn lines_before(&self, entry: &Entry, path: &[&str]) -> Splice {
        let indent = self.column(entry);
        let (lines, newline) = (self.lines(indent, path), newline_of(self.text));
        let text = format!("{}{newline}{}", lines.trim_start(), " ".repeat(indent));
        Splice::insert(entry.key_span.start, text)
    }

    /// Each begins with its line break.
    fn lines(&self, indent: usize, path: &[&str]) -> String {
        let newline = newline_of(self.text);
        let lines = path
            .iter()
            .enumerate()
            .map(|(depth, key)| format!("{newline}{}{key}:", " ".repeat(indent + 2 * depth)));
        format!("{} {}", lines.collect::<Vec<_>>().concat(), self.value)
    }

    fn flow_entry(&self, path: &[&str]) -> String {
        format!("{}: {}", self.scalar(path[0]), self.flow_value(&path[1..]))
    }

    fn flow_value(&self, path: &[&str]) -> String {
        if path.is_empty() {
            self.scalar(self.value)
        } else {
            format!("{{{}}}", self.flow_entry(path))
        }
    }

    fn scalar(&self, text: &str) -> String {
        if self.is_json { format!("\"{text}\"") } else { text.to_owned() }
    }
}
