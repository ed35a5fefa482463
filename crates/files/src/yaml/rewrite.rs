//! Works out the splices that make YAML or JSON mean something else, in the style of the text
//! around them.
//!
//! The result is parsed again. If it does not mean exactly what was asked, as happens through a
//! shared anchor, there is no result.

use std::ops::Range;

use serde_json::{Map, Value};
use similar::{Algorithm, DiffTag, capture_diff_slices};

use super::emit::{self, Dialect};
use super::{Content, Entry, Node};
use crate::source::{Source, newline_of};
use crate::splice::{self, Splice};

/// Where new keys go in a block map.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Position {
    Last,
    /// For a map that ends in a block scalar, such as `|+`, whose value a line after it would change.
    BeforeLast,
}

/// The text whose documents are `wanted`. A number stays in quotes where its old value had them.
pub(crate) fn rewrite(source: &Source, wanted: &[Value]) -> Option<Source> {
    let (text, roots) = (&source.text, super::parse(source).ok()?);
    let attempt = |(position, copies_sizes): (Position, bool)| {
        let mut editor =
            Editor { text, position, copies_sizes, dialect: Dialect::Yaml, splices: Vec::new() };
        for (index, new) in wanted.iter().enumerate() {
            editor.document(roots.get(index), new)?;
        }
        // The sort is stable, so an inner map's new keys come before those of its parent.
        editor.splices.sort_by_key(|splice| (splice.range.start, splice.range.end));
        let splices: Vec<_> = editor.splices.iter().collect();
        let edited = source.with_text(splice::apply(text, &splices)?.text);
        let actual = super::parse(&edited).ok()?.into_iter().map(Node::into_value).collect();
        means(&Value::Array(actual), &wanted.into()).then_some(edited)
    };
    let ways = [(Position::Last, false), (Position::BeforeLast, false), (Position::Last, true)];
    ways.into_iter().find_map(attempt)
}

/// Whether it is a map of requests and limits and nothing else, so that a copy shows no secret.
fn holds_only_sizes(value: &Value) -> bool {
    value.as_object().is_some_and(|map| {
        map.iter().all(|(key, inner)| match key.as_str() {
            "requests" | "limits" => holds_only_sizes(inner),
            "cpu" | "memory" | "ephemeral-storage" => !inner.is_object() && !inner.is_array(),
            _ => false,
        })
    })
}

fn means(actual: &Value, wanted: &Value) -> bool {
    match (actual, wanted) {
        (Value::String(quoted), Value::Number(number)) => *quoted == number.to_string(),
        (Value::Array(actual), Value::Array(wanted)) => {
            actual.len() == wanted.len() && actual.iter().zip(wanted).all(|(a, w)| means(a, w))
        }
        (Value::Object(actual), Value::Object(wanted)) => {
            actual.keys().eq(wanted.keys())
                && actual.iter().all(|(key, value)| means(value, &wanted[key]))
        }
        _ => actual == wanted,
    }
}

struct Editor<'a> {
    text: &'a str,
    position: Position,
    /// Whether sizes that come from an alias or a merge key are written out, to differ from it.
    copies_sizes: bool,
    dialect: Dialect,
    splices: Vec<Splice>,
}

impl Editor<'_> {
    fn document(&mut self, root: Option<&Node>, new: &Value) -> Option<()> {
        match root.filter(|root| !root.span.is_empty()) {
            Some(root) => self.node(root, &root.clone().into_value(), new)?,
            None if new.is_null() => {}
            // A file of comments alone.
            None => {
                let newline = newline_of(self.text);
                let is_open = !self.text.is_empty() && !self.text.ends_with('\n');
                let lines = emit::block(new).join(newline);
                let text = format!("{}{lines}{newline}", if is_open { newline } else { "" });
                self.splices.push(Splice::insert(self.text.len(), text));
            }
        }
        Some(())
    }

    fn node(&mut self, node: &Node, old: &Value, new: &Value) -> Option<()> {
        let span = node.span.clone();
        match (&node.content, old, new) {
            _ if old == new => {}
            (Content::Map { is_flow, .. }, Value::Object(old), Value::Object(new)) => {
                self.map(node, *is_flow, old, new)?;
            }
            (Content::List(items), Value::Array(old), Value::Array(new)) => {
                self.list(node, items, old, new)?;
            }
            (Content::Alias(_), ..) if self.copies_sizes && holds_only_sizes(new) => {
                self.replace_flow(node, new);
            }
            // It follows its anchor, which may be edited in the same way.
            (Content::Alias(_), Value::Object(_) | Value::Array(_), _) => {}
            (Content::Scalar(_), Value::String(old), Value::String(new))
                if old.contains('\n') || self.follows_literal_header(span.start) =>
            {
                self.text_of_lines(span, old, new)?;
            }
            (Content::Scalar(_) | Content::Alias(_), ..) => {
                let quote = self.text[span.clone()].chars().next().filter(|c| "\"'".contains(*c));
                let text = match (quote, new) {
                    (Some('\''), Value::String(new)) => format!("'{}'", new.replace('\'', "''")),
                    (Some(_), Value::String(_)) => new.to_string(),
                    (Some(quote), Value::Number(new)) => format!("{quote}{new}{quote}"),
                    _ => emit::flow(new, self.dialect),
                };
                self.splices.push(Splice { range: span, text });
            }
            _ => return None,
        }
        Some(())
    }

    fn map(
        &mut self,
        map: &Node,
        is_flow: bool,
        old: &Map<String, Value>,
        new: &Map<String, Value>,
    ) -> Option<()> {
        if let Some(first) = map.entries().first().filter(|_| is_flow) {
            let is_json = self.text[first.key_span.clone()].starts_with('"');
            self.dialect = if is_json { Dialect::Json } else { Dialect::Yaml };
        }
        for key in old.keys().filter(|key| !new.contains_key(*key)) {
            if is_flow {
                self.replace_flow(map, &new.clone().into());
                return Some(());
            }
            let entry = map.entry(key)?;
            self.remove_lines(entry.key_span.start..self.end_of(entry)?)?;
        }
        let mut added = Map::new();
        for (key, value) in new {
            match (map.entry(key), old.get(key)) {
                (_, Some(old)) if old == value => {}
                (Some(entry), Some(old)) => self.entry(entry, is_flow, old, value)?,
                // Overriding a merged map would copy the rest of it, and that may hold secrets.
                (_, Some(Value::Object(_) | Value::Array(_)))
                    if !(self.copies_sizes && holds_only_sizes(value)) => {}
                _ => _ = added.insert(key.clone(), value.clone()),
            }
        }
        if added.is_empty() {
            return Some(());
        }
        let entries = emit::flow_entries(&added, self.dialect);
        let splice = match map.entries().last() {
            None => Splice::insert(map.span.start + 1, entries),
            Some(last) if is_flow => Splice::insert(self.end_of(last)?, format!(", {entries}")),
            Some(last) => {
                let (start, lines) = (last.key_span.start, emit::block(&added.into()));
                match self.position {
                    Position::Last => self.lines_below(map.span.end, self.column(start), &lines),
                    Position::BeforeLast => self.lines_at(start, &lines),
                }
            }
        };
        self.splices.push(splice);
        Some(())
    }

    fn entry(&mut self, entry: &Entry, is_flow: bool, old: &Value, new: &Value) -> Option<()> {
        let (key, span) = (&entry.key_span, &entry.value.span);
        let is_empty_list = &self.text[span.clone()] == "[]" && new.is_array();
        if !is_flow && emit::is_block(new) && (span.is_empty() || is_empty_list) {
            if is_empty_list {
                let start = self.text[..span.start].trim_end_matches(' ').len();
                self.splices.push(Splice { range: start..span.end, text: String::new() });
            }
            let indent = self.column(key.start) + emit::indent_below_key(new);
            self.splices.push(self.lines_below(key.end, indent, &emit::block(new)));
        } else if span.is_empty() {
            let text = format!(" {}", emit::flow(new, self.dialect));
            self.splices.push(Splice::insert(self.end_of(entry)?, text));
        } else {
            self.node(&entry.value, old, new)?;
        }
        Some(())
    }

    fn list(&mut self, list: &Node, items: &[Node], old: &[Value], new: &[Value]) -> Option<()> {
        let is_flow = self.text[list.span.start..].starts_with('[');
        if is_flow && (new.len() < old.len() || old.is_empty()) {
            self.replace_flow(list, &new.into());
            return Some(());
        }
        let (mut rest, mut surplus) = (new.iter().peekable(), old.len().saturating_sub(new.len()));
        for (item, old) in items.iter().zip(old) {
            if surplus > 0 && rest.peek() != Some(&old) {
                surplus -= 1;
                self.remove_lines(self.dash_of(item)?..item.span.end)?;
            } else {
                self.node(item, old, rest.next()?)?;
            }
        }
        let (added, last): (Vec<Value>, _) = (rest.cloned().collect(), items.last()?);
        if is_flow {
            let texts = added.iter().map(|item| format!(", {}", emit::flow(item, self.dialect)));
            self.splices.extend(texts.map(|text| Splice::insert(last.span.end, text)));
        } else if !added.is_empty() {
            let (indent, lines) = (self.column(self.dash_of(last)?), emit::block(&added.into()));
            self.splices.push(self.lines_below(last.span.end, indent, &lines));
        }
        Some(())
    }

    /// Changes a literal block scalar line by line. Any other spelling would be rewritten whole, and
    /// a diff would then show all of it.
    fn text_of_lines(&mut self, span: Range<usize>, old: &str, new: &str) -> Option<()> {
        if self.text[span.clone()] == serde_json::to_string(old).ok()? {
            self.splices.push(Splice { range: span, text: Value::from(new).to_string() });
            return Some(());
        }
        let [old, new] =
            [old, new].map(|text| text.trim_matches('\n').split('\n').collect::<Vec<_>>());
        let (indent, newline) = (self.column(span.start), newline_of(self.text));
        let start = span.start.checked_sub(indent)?;
        let written: Vec<&str> = self.text.get(start..)?.lines().take(old.len()).collect();
        let contents = written.iter().map(|line| line.get(indent..).unwrap_or_default());
        if !contents.eq(old.iter().copied()) {
            return None;
        }
        // Each line is replaced with the break before it, so that the last needs none after it.
        let breaks = self.text[start..].match_indices('\n').map(|(offset, _)| start + offset + 1);
        let starts = [start].into_iter().chain(breaks);
        let above = self.text[..start].strip_suffix('\n')?;
        let header_end = above.trim_end_matches('\r').len();
        let ends = starts.zip(&written).map(|(start, line)| start + line.len());
        let ends: Vec<usize> = [header_end].into_iter().chain(ends).collect();
        for operation in capture_diff_slices(Algorithm::Myers, &old, &new) {
            let (tag, removed, added) = operation.as_tag_tuple();
            if tag != DiffTag::Equal {
                let lines = new[added]
                    .iter()
                    .flat_map(|line| [newline.to_owned(), emit::indented(line, indent)]);
                self.splices.push(Splice {
                    range: ends[removed.start]..ends[removed.end],
                    text: lines.collect(),
                });
            }
        }
        Some(())
    }

    fn follows_literal_header(&self, offset: usize) -> bool {
        self.text[..offset].trim_end().ends_with("|-")
    }

    fn replace_flow(&mut self, node: &Node, new: &Value) {
        self.splices.push(Splice { range: node.span.clone(), text: emit::flow(new, self.dialect) });
    }

    /// `None` if the range shares its first line, as with a list's dash.
    fn remove_lines(&mut self, range: Range<usize>) -> Option<()> {
        let before = self.text[..range.start].trim_end_matches(' ');
        let start = before.strip_suffix(newline_of(self.text))?.len();
        self.splices.push(Splice { range: start..self.line_end(range.end), text: String::new() });
        Some(())
    }

    /// The end of an entry's value, or of its colon if the value is omitted.
    fn end_of(&self, Entry { key_span, value, .. }: &Entry) -> Option<usize> {
        if value.span.is_empty() {
            Some(key_span.end + self.text[key_span.end..].find(':')? + 1)
        } else {
            Some(value.span.end)
        }
    }

    /// The start of the nearest line, up from the item, that begins with a dash.
    fn dash_of(&self, item: &Node) -> Option<usize> {
        let mut dashes = self.text[..item.span.start].rmatch_indices('-').map(|(offset, _)| offset);
        dashes.find(|offset| {
            self.text[..*offset].trim_end_matches(' ').ends_with('\n') || *offset == 0
        })
    }

    fn column(&self, offset: usize) -> usize {
        self.text[..offset].chars().rev().take_while(|c| *c != '\n').count()
    }

    fn line_end(&self, offset: usize) -> usize {
        self.text[offset..].find(['\r', '\n']).map_or(self.text.len(), |length| offset + length)
    }

    /// New lines below the line that holds `offset`.
    fn lines_below(&self, offset: usize, indent: usize, lines: &[String]) -> Splice {
        let newline = newline_of(self.text);
        let lines =
            lines.iter().flat_map(|line| [newline.to_owned(), emit::indented(line, indent)]);
        Splice::insert(self.line_end(offset), lines.collect())
    }

    /// New lines that take the place of a key, which may be after a list's dash, and push it down.
    fn lines_at(&self, offset: usize, lines: &[String]) -> Splice {
        let line_break = format!("{}{}", newline_of(self.text), " ".repeat(self.column(offset)));
        Splice::insert(offset, lines.join(&line_break) + &line_break)
    }
}
