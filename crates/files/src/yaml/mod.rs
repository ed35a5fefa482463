//! Parses YAML: into a tree for editing the text, and as a stream of JSON for reading values.
//!
//! The parser crate handles the syntax. Scalars and merge keys are resolved here, because kubectl's
//! dialect is neither YAML 1.1 nor 1.2, and no setting of `serde-saphyr` reads it.

mod block;
mod emit;
mod node;
mod rewrite;
mod scalar;
mod stream;
mod to_json;

use std::collections::BTreeMap;
use std::ops::Range;
use std::rc::Rc;

use serde_json::Value;
use serde_saphyr::granit_parser::{
    ErrorKind, Event, Options, Parser, ScalarStyle, ScanError, StructureStyle,
};

pub(crate) use self::node::{Content, Entry, Key, Node};
pub(crate) use self::rewrite::rewrite;
pub(crate) use self::stream::as_json;
use crate::Error;
use crate::limits::{self, MAX_DEPTH, MAX_VALUES, VALUE_WEIGHT};
use crate::source::Source;

/// The root of each document.
pub(crate) fn parse(source: &Source) -> Result<Vec<Node>, Error> {
    let text = &source.text;
    let error_at = |line, problem: Problem| {
        let helm = if problem.is_syntax() && text.contains("{{") { HELM_HINT } else { "" };
        source.error(Some(line), format!("{problem}{helm}"))
    };
    let alias_budget = limits::alias_budget(text.len());
    let mut composer = Composer { text, alias_budget, ..Composer::default() };
    for event in Parser::new_from_str_with_options(text, options()) {
        let (event, span) = event.map_err(|error| error_at(error.marker().line(), error.into()))?;
        composer
            .push(event, span.byte_range().unwrap_or_default())
            .map_err(|problem| error_at(span.start.line(), problem))?;
    }
    Ok(composer.documents)
}

fn options() -> Options {
    let mut options = Options::default();
    // The parser buffers comment events, and fails on a long run of them.
    options.emit_comments = false;
    options
}

const HELM_HINT: &str = "; if it is a Helm template, pipe in `helm template`";

#[derive(Debug, thiserror::Error)]
enum Problem {
    #[error("this is not valid YAML: {0}")]
    Syntax(String),
    #[error("this is not valid YAML: an alias is inside the value that it names")]
    RecursiveAlias,
    #[error("this is not valid YAML: a key is empty, or a list or a map")]
    BadKey,
    #[error("this is not valid YAML: `<<` takes a map or a list of maps")]
    BadMerge,
    #[error("this is not valid YAML: !!binary is not base64")]
    BadBinary,
    #[error("this is not valid YAML: JSON has no number for infinity or NaN; put it in quotes")]
    NotFinite,
    #[error("this is nested more than {MAX_DEPTH} levels deep, which is the limit")]
    TooDeep,
    #[error("its aliases expand beyond the limit; write the values out")]
    TooManyAliases,
    #[error("this object is over the limit of {MAX_VALUES} values")]
    TooManyValues,
}

impl Problem {
    fn is_syntax(&self) -> bool {
        !matches!(self, Self::TooDeep | Self::TooManyAliases | Self::TooManyValues)
    }
}

impl From<ScanError> for Problem {
    fn from(error: ScanError) -> Self {
        match error.kind() {
            ErrorKind::RecursionLimitExceeded => Self::TooDeep,
            _ => Self::Syntax(error.info()),
        }
    }
}

/// The size of a node once its aliases are expanded.
#[derive(Clone, Copy)]
struct Size {
    bytes: usize,
    depth: usize,
}

/// A list or map whose end is still to come.
struct Open {
    node: Node,
    size: Size,
    anchor: usize,
    is_flow: bool,
    /// A key that waits for its value.
    key: Option<(Key, Range<usize>)>,
}

/// Builds the tree from the parser's events.
#[derive(Default)]
struct Composer<'a> {
    text: &'a str,
    documents: Vec<Node>,
    open: Vec<Open>,
    anchors: BTreeMap<usize, (Rc<Node>, Size)>,
    /// The bytes that anchors and aliases may still add.
    alias_budget: usize,
}

impl Composer<'_> {
    fn push(&mut self, event: Event<'_>, mut span: Range<usize>) -> Result<(), Problem> {
        match event {
            Event::Scalar(text, style, anchor, tag) => {
                let written = self.text.get(span.clone()).unwrap_or_default().trim_end();
                // The parser reports an omitted value as `~`, with the span of the next token.
                let is_omitted = text == "~" && !written.contains('~');
                span.end = span.start + if is_omitted { 0 } else { written.len() };

                let is_plain = style == ScalarStyle::Plain;
                if let Some(map) = self.open.last_mut().filter(|open| open.expects_key())
                    && is_plain
                    && text == "<<"
                {
                    map.key = Some((Key::Merge, span));
                    return Ok(());
                }
                let content = Content::Scalar(scalar::resolve(&text, is_plain, tag.as_deref())?);
                let size = Size { bytes: VALUE_WEIGHT + text.len(), depth: 0 };
                self.finish(Node { span, content }, size, anchor)
            }
            Event::SequenceStart(style, anchor, _) => {
                self.start(Content::List(Vec::new()), style, span.start, anchor)
            }
            Event::MappingStart(style, anchor, _) => {
                let is_flow = style == StructureStyle::Flow;
                self.start(Content::Map { entries: Vec::new(), is_flow }, style, span.start, anchor)
            }
            Event::SequenceEnd | Event::MappingEnd => {
                let Some(Open { mut node, size, anchor, is_flow, .. }) = self.open.pop() else {
                    return Ok(());
                };
                if is_flow {
                    node.span.end = span.start + 1;
                }
                self.finish(node, size, anchor)
            }
            Event::Alias(anchor) => {
                let (target, size) =
                    self.anchors.get(&anchor).cloned().ok_or(Problem::RecursiveAlias)?;
                self.charge(size)?;
                self.finish(Node { span, content: Content::Alias(target) }, size, 0)
            }
            _ => Ok(()),
        }
    }

    fn start(
        &mut self,
        content: Content,
        style: StructureStyle,
        offset: usize,
        anchor: usize,
    ) -> Result<(), Problem> {
        self.open.push(Open {
            node: Node { span: offset..offset, content },
            size: Size { bytes: VALUE_WEIGHT, depth: 1 },
            anchor,
            is_flow: style == StructureStyle::Flow,
            key: None,
        });
        if self.open.len() > MAX_DEPTH { Err(Problem::TooDeep) } else { Ok(()) }
    }

    /// `anchor` is 0 for a node without one.
    fn finish(&mut self, node: Node, size: Size, anchor: usize) -> Result<(), Problem> {
        if anchor > 0 {
            self.charge(size)?;
            self.anchors.insert(anchor, (Rc::new(node.clone()), size));
        }
        if self.open.len() + size.depth > MAX_DEPTH {
            return Err(Problem::TooDeep);
        }
        match self.open.last_mut() {
            Some(parent) => parent.add(node, size)?,
            None => self.documents.push(node),
        }
        Ok(())
    }

    fn charge(&mut self, size: Size) -> Result<(), Problem> {
        self.alias_budget =
            self.alias_budget.checked_sub(size.bytes).ok_or(Problem::TooManyAliases)?;
        Ok(())
    }
}

impl Open {
    fn expects_key(&self) -> bool {
        matches!(self.node.content, Content::Map { .. }) && self.key.is_none()
    }

    fn add(&mut self, child: Node, size: Size) -> Result<(), Problem> {
        self.size.bytes += size.bytes;
        self.size.depth = self.size.depth.max(size.depth + 1);
        if !child.span.is_empty() {
            self.node.span.end = child.span.end;
        }
        match (&mut self.node.content, self.key.take()) {
            (Content::List(items), _) => items.push(child),
            (_, Some((Key::Merge, _))) if !is_mergeable(&child) => return Err(Problem::BadMerge),
            (Content::Map { entries, .. }, Some((key, key_span))) => {
                entries.push(Entry { key, key_span, value: child });
            }
            _ => {
                let span = child.span.clone();
                self.key = Some((Key::Name(key_name(child.into_value())?), span));
            }
        }
        Ok(())
    }
}

/// A key is resolved like a value first, so `on:` is the key `true`.
fn key_name(value: Value) -> Result<String, Problem> {
    match value {
        Value::String(name) => Ok(name),
        Value::Bool(_) | Value::Number(_) => Ok(value.to_string()),
        _ => Err(Problem::BadKey),
    }
}

fn is_mergeable(node: &Node) -> bool {
    let is_map = |node: &Node| matches!(node.resolved(), Content::Map { .. });
    is_map(node) || matches!(node.resolved(), Content::List(items) if items.iter().all(is_map))
}
