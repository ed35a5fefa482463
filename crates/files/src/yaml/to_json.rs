//! Writes the parser's events as JSON, with each value on the line that it was on.
//!
//! It builds the tree of one object at a time: the items of a list at the root, or under the root's
//! `items`, are written and dropped as each ends. In these trees a span holds a line, not an offset.

use serde_json::Value;
use serde_saphyr::granit_parser::{Event, Parser};

use super::{Composer, Content, Entry, Key, Node, Open, Problem, options};
use crate::limits::{MAX_VALUES, alias_budget};

/// A value has at most a key, a start and an end.
const MAX_EVENTS: usize = 3 * MAX_VALUES;

pub(super) struct Converter {
    composer: Composer<'static>,
    writer: Writer,
    written: Written,
    /// Since the last object ended.
    events: usize,
}

/// How much of the current document has been written.
#[derive(Clone, Copy, PartialEq)]
enum Written {
    Nothing,
    /// All that comes before the next item.
    LeadIn,
    /// An item of a list, which is open inside that many other values.
    Item {
        depth: usize,
    },
    /// The root's entries up to the end of its list.
    List,
}

impl Converter {
    pub(super) fn new(line: usize) -> Self {
        let composer = Composer { alias_budget: alias_budget(0), ..Composer::default() };
        Self { composer, writer: Writer { line }, written: Written::Nothing, events: 0 }
    }

    /// For a document that has been written up to an item of its `items`, on that line.
    pub(super) fn within_items(line: usize) -> Self {
        Self { written: Written::LeadIn, ..Self::new(line) }
    }

    /// `None` if the text is invalid, or if it has an anchor, which later text may need.
    pub(super) fn fragment(yaml: &str) -> Option<String> {
        let (mut converter, mut json) = (Self::new(1), String::new());
        for event in Parser::new_from_str_with_options(yaml, options()) {
            let (event, span) = event.ok()?;
            converter.push(event, span.start.line(), &mut json).ok()?;
            if !converter.composer.anchors.is_empty() {
                return None;
            }
        }
        Some(json)
    }

    /// The budget refills as text is read, so it bounds both each object and the whole.
    pub(super) fn allow_aliases_for(&mut self, length: usize) {
        let (budget, full) = (&mut self.composer.alias_budget, alias_budget(0));
        *budget = full.min(*budget + alias_budget(length) - full);
    }

    /// Returns whether the event ended an object.
    pub(super) fn push(
        &mut self,
        event: Event<'_>,
        line: usize,
        json: &mut String,
    ) -> Result<bool, Problem> {
        self.events += 1;
        if self.events > MAX_EVENTS {
            return Err(Problem::TooManyValues);
        }
        if matches!(event, Event::DocumentEnd) {
            self.composer.anchors.clear();
        }
        self.composer.push(event, line..line)?;
        let has_ended = self.write_item(json) || self.write_end(json);
        if has_ended {
            self.events = 0;
        }
        Ok(has_ended)
    }

    fn write_item(&mut self, json: &mut String) -> bool {
        let (root, list) = match &mut self.composer.open[..] {
            _ if self.written == Written::List => return false,
            [list] => (None, list),
            [root, list] if root.anchor == 0 && awaits_items(root) => (Some(root), list),
            _ => return false,
        };
        let Open { node: Node { content: Content::List(items), .. }, anchor: 0, .. } = list else {
            return false;
        };
        let Some(item) = items.pop() else { return false };
        let depth = usize::from(root.is_some());
        match (self.written, root) {
            (Written::Nothing, None) => json.push('['),
            (Written::Nothing, Some(root)) => {
                self.writer.go_to(root.node.span.start, json);
                json.push('{');
                self.writer.entries(root.node.entries(), json);
                separate(json);
                json.push_str(r#""items":["#);
            }
            (Written::LeadIn, _) => {}
            _ => json.push(','),
        }
        self.writer.node(&item, json);
        self.written = Written::Item { depth };
        true
    }

    fn write_end(&mut self, json: &mut String) -> bool {
        let Composer { open, documents, .. } = &mut self.composer;
        match self.written {
            Written::Item { depth } if open.len() == depth => {
                json.push(']');
                documents.clear();
                self.written = Written::Nothing;
                if let Some(Content::Map { entries, .. }) =
                    open.first_mut().map(|it| &mut it.node.content)
                {
                    entries.clear();
                    self.written = Written::List;
                }
            }
            _ => {
                let Some(root) = documents.pop() else { return false };
                if self.written == Written::List {
                    self.writer.entries(root.entries(), json);
                    json.push('}');
                } else {
                    self.writer.node(&root, json);
                }
                json.push(' ');
                self.written = Written::Nothing;
            }
        }
        true
    }
}

fn awaits_items(map: &Open) -> bool {
    matches!(&map.key, Some((Key::Name(name), _)) if name == "items")
}

struct Writer {
    line: usize,
}

impl Writer {
    fn go_to(&mut self, line: usize, json: &mut String) {
        json.extend((self.line..line).map(|_| '\n'));
        self.line = self.line.max(line);
    }

    fn node(&mut self, node: &Node, json: &mut String) {
        self.go_to(node.span.start, json);
        match &node.content {
            Content::Scalar(value) => json.push_str(&value.to_string()),
            Content::Alias(target) => self.node(target, json),
            Content::List(items) => {
                json.push('[');
                for item in items {
                    separate(json);
                    self.node(item, json);
                }
                json.push(']');
            }
            Content::Map { entries, .. } => {
                json.push('{');
                self.entries(entries, json);
                json.push('}');
            }
        }
    }

    /// Of two equal keys the last counts in JSON too, so a merge is written out in place.
    fn entries(&mut self, entries: &[Entry], json: &mut String) {
        for Entry { key, key_span, value } in entries {
            let Key::Name(name) = key else {
                self.merge(value, json);
                continue;
            };
            separate(json);
            self.go_to(key_span.start, json);
            json.push_str(&Value::from(name.as_str()).to_string());
            json.push(':');
            self.node(value, json);
        }
    }

    /// Of several maps in one merge, the first counts.
    fn merge(&mut self, merged: &Node, json: &mut String) {
        match merged.resolved() {
            Content::List(maps) => maps.iter().rev().for_each(|map| self.merge(map, json)),
            Content::Map { entries, .. } => self.entries(entries, json),
            _ => {}
        }
    }
}

/// Adds a comma, unless a list or a map has just been opened.
fn separate(json: &mut String) {
    if !json.ends_with(['[', '{']) {
        json.push(',');
    }
}
