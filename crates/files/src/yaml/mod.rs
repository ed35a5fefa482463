//! YAML to values, as kubectl converts it.
//!
//! The syntax is the parser crate's. What it means is ours, because kubectl's dialect is neither
//! YAML 1.1 nor 1.2, and no crate reads that one.

mod scalar;

use std::collections::BTreeMap;

use serde_json::{Map, Value};
use serde_saphyr::granit_parser::{ErrorKind, Event, Parser, ScalarStyle};

use crate::Error;
use crate::limits::{self, DEEPEST, VALUE_WEIGHT};
use crate::source::Source;

pub(crate) fn documents(source: &Source) -> Result<Vec<Value>, Error> {
    let mut composer =
        Composer { allowance: limits::alias_allowance(source.text.len()), ..Composer::default() };
    let invalid =
        |line: usize, problem: Problem| source.error(Some(line), problem.in_words(&source.text));
    for event in Parser::new_from_str(&source.text) {
        let (event, span) = event.map_err(|error| {
            let is_deep = matches!(error.kind(), ErrorKind::RecursionLimitExceeded);
            invalid(
                error.marker().line(),
                if is_deep { Problem::TooDeep } else { Problem::Invalid(error.info()) },
            )
        })?;
        composer.take(event).map_err(|problem| invalid(span.start.line(), problem))?;
    }
    Ok(composer.documents)
}

enum Problem {
    Invalid(String),
    TooDeep,
    TooManyAliases,
}

impl Problem {
    fn in_words(self, text: &str) -> String {
        match self {
            Self::TooDeep => limits::too_deep(),
            Self::TooManyAliases => {
                "its aliases expand beyond the limit; write the values out".to_owned()
            }
            Self::Invalid(why) if text.contains("{{") => {
                format!(
                    "this is not valid YAML: {why}; if it is a Helm template, pipe in `helm template`"
                )
            }
            Self::Invalid(why) => format!("this is not valid YAML: {why}"),
        }
    }
}

impl From<&str> for Problem {
    fn from(why: &str) -> Self {
        Self::Invalid(why.to_owned())
    }
}

/// A value, with what a copy of it costs.
#[derive(Clone)]
struct Node {
    value: Value,
    weight: usize,
    height: usize,
}

enum Key {
    Name(String),
    /// `<<`
    Merge,
}

/// A list or map whose end is still to come.
struct Open {
    node: Node,
    anchor: usize,
    key: Option<Key>,
}

#[derive(Default)]
struct Composer {
    documents: Vec<Value>,
    open: Vec<Open>,
    anchors: BTreeMap<usize, Node>,
    /// The weight that copies may still add.
    allowance: usize,
}

impl Composer {
    fn take(&mut self, event: Event<'_>) -> Result<(), Problem> {
        match event {
            Event::Scalar { value: text, style, anchor_id, tag, .. } => {
                let is_plain = matches!(style, ScalarStyle::Plain { .. });
                let expecting = self
                    .open
                    .last_mut()
                    .filter(|open| open.node.value.is_object() && open.key.is_none());
                if let Some(map) = expecting.filter(|_| is_plain && text == "<<") {
                    map.key = Some(Key::Merge);
                    return Ok(());
                }
                let value = scalar::meaning(&text, is_plain, tag.as_deref())?;
                self.finish(Node { value, weight: VALUE_WEIGHT + text.len(), height: 0 }, anchor_id)
            }
            Event::SequenceStart { anchor_id, .. } => {
                self.start(Value::Array(Vec::new()), anchor_id)
            }
            Event::MappingStart { anchor_id, .. } => {
                self.start(Value::Object(Map::new()), anchor_id)
            }
            Event::SequenceEnd { .. } | Event::MappingEnd { .. } => {
                self.open.pop().map_or(Ok(()), |open| self.finish(open.node, open.anchor))
            }
            Event::Alias { anchor_id, .. } => {
                let anchored = self
                    .anchors
                    .get(&anchor_id)
                    .ok_or("an alias is inside the value that it names")?;
                let copy = anchored.copy(&mut self.allowance)?;
                self.place(copy)
            }
            _ => Ok(()),
        }
    }

    fn start(&mut self, value: Value, anchor: usize) -> Result<(), Problem> {
        self.open.push(Open {
            node: Node { value, weight: VALUE_WEIGHT, height: 1 },
            anchor,
            key: None,
        });
        if self.open.len() > DEEPEST { Err(Problem::TooDeep) } else { Ok(()) }
    }

    /// The parser numbers anchors from 1.
    fn finish(&mut self, node: Node, anchor: usize) -> Result<(), Problem> {
        if anchor > 0 {
            self.anchors.insert(anchor, node.copy(&mut self.allowance)?);
        }
        self.place(node)
    }

    fn place(&mut self, node: Node) -> Result<(), Problem> {
        if self.open.len() + node.height > DEEPEST {
            return Err(Problem::TooDeep);
        }
        let Some(parent) = self.open.last_mut() else {
            self.documents.push(node.value);
            return Ok(());
        };
        parent.node.weight += node.weight;
        parent.node.height = parent.node.height.max(node.height + 1);
        match (&mut parent.node.value, parent.key.take()) {
            (Value::Array(items), _) => items.push(node.value),
            // Of two equal keys the last counts, even where a merge brought it.
            (Value::Object(map), Some(Key::Name(name))) => map.extend([(name, node.value)]),
            (Value::Object(map), Some(Key::Merge)) => merge(map, node.value)?,
            _ => parent.key = Some(Key::Name(as_key(node.value)?)),
        }
        Ok(())
    }
}

impl Node {
    fn copy(&self, allowance: &mut usize) -> Result<Self, Problem> {
        *allowance = allowance.checked_sub(self.weight).ok_or(Problem::TooManyAliases)?;
        Ok(self.clone())
    }
}

/// A key is read like a value first, so `on:` is the key `true`.
fn as_key(value: Value) -> Result<String, Problem> {
    match value {
        Value::String(name) => Ok(name),
        Value::Bool(_) | Value::Number(_) => Ok(value.to_string()),
        _ => Err("a key is empty, or a list or a map".into()),
    }
}

/// Of several maps in one merge, the first counts.
fn merge(map: &mut Map<String, Value>, merged: Value) -> Result<(), Problem> {
    let maps = if let Value::Array(maps) = merged { maps } else { vec![merged] };
    for other in maps.into_iter().rev() {
        let Value::Object(other) = other else {
            return Err("`<<` takes a map or a list of maps".into());
        };
        map.extend(other);
    }
    Ok(())
}
