//! The YAML tree: what each node means, and where it is in the text.

use std::ops::Range;
use std::rc::Rc;

use serde_json::{Map, Value};

#[derive(Clone)]
pub(crate) struct Node {
    /// Empty for an omitted value. A block collection ends with its last scalar, so it includes no
    /// trailing comment.
    pub span: Range<usize>,
    pub content: Content,
}

#[derive(Clone)]
pub(crate) enum Content {
    Scalar(Value),
    Alias(Rc<Node>),
    List(Vec<Node>),
    Map { entries: Vec<Entry>, is_flow: bool },
}

#[derive(Clone)]
pub(crate) struct Entry {
    pub key: Key,
    pub key_span: Range<usize>,
    pub value: Node,
}

#[derive(Clone)]
pub(crate) enum Key {
    Name(String),
    /// `<<`
    Merge,
}

/// The accessors see only what is written in place. They follow no alias and no merge key, because
/// an edit there would also change the other users of the anchor.
impl Node {
    pub(crate) fn entries(&self) -> &[Entry] {
        match &self.content {
            Content::Map { entries, .. } => entries,
            _ => &[],
        }
    }

    pub(crate) fn items(&self) -> &[Node] {
        match &self.content {
            Content::List(items) => items,
            _ => &[],
        }
    }

    pub(crate) fn entry(&self, key: &str) -> Option<&Entry> {
        self.entries().iter().rfind(|entry| entry.is(key))
    }

    pub(crate) fn text_at(&self, path: &[&str]) -> Option<&str> {
        match &path.iter().try_fold(self, |node, key| Some(&node.entry(key)?.value))?.content {
            Content::Scalar(value) => value.as_str(),
            _ => None,
        }
    }

    /// Expands aliases and merge keys.
    pub(crate) fn into_value(self) -> Value {
        match self.content {
            Content::Scalar(value) => value,
            Content::Alias(target) => Rc::unwrap_or_clone(target).into_value(),
            Content::List(items) => items.into_iter().map(Self::into_value).collect(),
            Content::Map { entries, .. } => {
                // Of two equal keys the last counts, even if a merge brought it.
                let mut map = Map::new();
                for Entry { key, value, .. } in entries {
                    match key {
                        Key::Name(name) => map.extend([(name, value.into_value())]),
                        Key::Merge => merge(&mut map, value.into_value()),
                    }
                }
                map.into()
            }
        }
    }

    pub(super) fn resolved(&self) -> &Content {
        match &self.content {
            Content::Alias(target) => &target.content,
            content => content,
        }
    }
}

impl Entry {
    /// `None` for a merge key.
    pub(crate) fn name(&self) -> Option<&str> {
        if let Key::Name(name) = &self.key { Some(name) } else { None }
    }

    fn is(&self, key: &str) -> bool {
        self.name() == Some(key)
    }
}

/// Of several maps in one merge, the first counts.
fn merge(map: &mut Map<String, Value>, merged: Value) {
    match merged {
        Value::Array(maps) => maps.into_iter().rev().for_each(|other| merge(map, other)),
        Value::Object(other) => map.extend(other),
        _ => {}
    }
}
