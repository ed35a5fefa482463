//! Sets one scalar in YAML or JSON text, in the style of what surrounds it.

use std::ops::Range;

use crate::outline::{Content, Node};
use crate::source::newline_of;

/// `text` with `value` at `path` below the map `node`, adding keys as needed. `None` where the way
/// leads through an alias or anything else that is not a map.
pub(super) fn set(text: &str, node: &Node, path: &[&str], value: &str) -> Option<String> {
    let first_key = &node.entries().first()?.0;
    let is_json = text[first_key.span.clone()].starts_with('"');
    let (range, replacement) = Splicer { text, value, is_json }.in_map(node, path)?;
    Some([&text[..range.start], &replacement, &text[range.end..]].concat())
}

type Splice = (Range<usize>, String);

struct Splicer<'a> {
    text: &'a str,
    value: &'a str,
    is_json: bool,
}

impl Splicer<'_> {
    fn in_map(&self, map: &Node, path: &[&str]) -> Option<Splice> {
        let Content::Map { entries, is_flow } = &map.content else { return None };
        let (name, rest) = path.split_first()?;
        let Some((key, node)) = map.entry(name) else {
            return Some(match entries.last() {
                None => insertion(map.span.start + 1, self.flow_entry(path)),
                Some((key, last)) if *is_flow => {
                    insertion(self.end_of(key, last)?, format!(", {}", self.flow_entry(path)))
                }
                Some((key, _)) => self.block_lines(map.span.end, self.column(key), path),
            });
        };
        match &node.content {
            Content::Scalar(_) if node.span.is_empty() && !is_flow && !rest.is_empty() => {
                Some(self.block_lines(key.span.end, self.column(key) + 2, rest))
            }
            Content::Scalar(_) if node.span.is_empty() => {
                Some(insertion(self.end_of(key, node)?, format!(" {}", self.flow_value(rest))))
            }
            Content::Scalar(_)
                if rest.is_empty() && self.text[node.span.clone()].starts_with(['"', '\'']) =>
            {
                Some((node.span.start + 1..node.span.end - 1, self.value.to_owned()))
            }
            Content::Scalar(_) => Some((node.span.clone(), self.flow_value(rest))),
            Content::Alias if rest.is_empty() => Some((node.span.clone(), self.flow_value(rest))),
            _ => self.in_map(node, rest),
        }
    }

    /// The end of an entry: of its value, or of its colon where the value is left out.
    fn end_of(&self, key: &Node, value: &Node) -> Option<usize> {
        if value.span.is_empty() {
            Some(key.span.end + self.text[key.span.end..].find(':')? + 1)
        } else {
            Some(value.span.end)
        }
    }

    fn column(&self, key: &Node) -> usize {
        self.text[..key.span.start].chars().rev().take_while(|c| *c != '\n').count()
    }

    /// New lines below the line that holds `offset`.
    fn block_lines(&self, offset: usize, indent: usize, path: &[&str]) -> Splice {
        let line_end = self.text[offset..]
            .find(['\r', '\n'])
            .map_or(self.text.len(), |length| offset + length);
        let newline = newline_of(self.text);
        let lines = path
            .iter()
            .enumerate()
            .map(|(depth, key)| format!("{newline}{}{key}:", " ".repeat(indent + 2 * depth)));
        insertion(line_end, format!("{} {}", lines.collect::<Vec<_>>().concat(), self.value))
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

fn insertion(offset: usize, text: String) -> Splice {
    (offset..offset, text)
}
