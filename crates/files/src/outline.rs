//! Where each part of a YAML or JSON text is, by byte. Values are read elsewhere.

use std::ops::Range;

use refit_model::ObjectRef;
use serde_saphyr::granit_parser::{Event, Parser, StructureStyle};

use crate::limits::LARGEST_OUTLINED;
use crate::source::line_at;

#[derive(Debug)]
pub(crate) struct Node {
    /// A block collection ends with its last scalar, so no trailing comment is inside.
    pub span: Range<usize>,
    pub content: Content,
}

#[derive(Debug)]
pub(crate) enum Content {
    Scalar(String),
    Alias,
    List(Vec<Node>),
    Map { entries: Vec<(Node, Node)>, is_flow: bool },
}

impl Node {
    pub(crate) fn text(&self) -> Option<&str> {
        match &self.content {
            Content::Scalar(text) => Some(text),
            _ => None,
        }
    }

    pub(crate) fn entries(&self) -> &[(Node, Node)] {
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

    pub(crate) fn entry(&self, key: &str) -> Option<&(Node, Node)> {
        self.entries().iter().rfind(|(name, _)| name.text() == Some(key))
    }

    pub(crate) fn at(&self, path: &[&str]) -> Option<&Node> {
        path.iter().try_fold(self, |node, key| node.entry(key).map(|(_, value)| value))
    }

    pub(crate) fn text_at(&self, path: &[&str]) -> Option<&str> {
        self.at(path)?.text()
    }

    /// An object with no namespace of its own may be applied to any.
    pub(crate) fn is(&self, object: &ObjectRef) -> bool {
        self.text_at(&["kind"]).is_none_or(|kind| kind == object.kind)
            && self.text_at(&["metadata", "name"]) == Some(&object.name)
            && self
                .text_at(&["metadata", "namespace"])
                .is_none_or(|namespace| namespace == object.namespace)
    }
}

/// Every object in the text, with lists unwrapped. Empty if the text does not parse.
pub(crate) fn objects(text: &str) -> Vec<Node> {
    fn unwrap_lists(node: Node, found: &mut Vec<Node>) {
        let is_list = node.text_at(&["kind"]).is_some_and(|kind| kind.ends_with("List"));
        match node.content {
            Content::List(items) => items.into_iter().for_each(|item| unwrap_lists(item, found)),
            Content::Map { entries, .. } if is_list => {
                let items = entries.into_iter().filter(|(key, _)| key.text() == Some("items"));
                items.for_each(|(_, items)| unwrap_lists(items, found));
            }
            _ if node.span.is_empty() => {}
            _ => found.push(node),
        }
    }
    let mut found = Vec::new();
    for document in documents(text).unwrap_or_default() {
        unwrap_lists(document, &mut found);
    }
    found
}

fn documents(text: &str) -> Option<Vec<Node>> {
    let mut open: Vec<(usize, bool, Vec<Node>)> = Vec::new();
    let mut finished = Vec::new();
    for event in Parser::new_from_str(text) {
        let (event, span) = event.ok()?;
        let span = span.byte_range()?;
        let is_map = matches!(event, Event::MappingEnd { .. });
        let node = match event {
            Event::Scalar { value, .. } => {
                let written = text.get(span.clone())?.trim_end();
                // The parser reports a value that was left out as `~`, over whatever token comes next.
                let is_left_out = value == "~" && !written.contains('~');
                let length = if is_left_out { 0 } else { written.len() };
                Node {
                    span: span.start..span.start + length,
                    content: Content::Scalar(value.into_owned()),
                }
            }
            Event::Alias { .. } => Node { span, content: Content::Alias },
            Event::MappingStart { style, .. } | Event::SequenceStart { style, .. } => {
                open.push((span.start, style == StructureStyle::Flow, Vec::new()));
                continue;
            }
            Event::MappingEnd { .. } | Event::SequenceEnd { .. } => {
                let (start, is_flow, children) = open.pop()?;
                let last_written = children.iter().rfind(|child| !child.span.is_empty());
                let end = if is_flow {
                    span.start + 1
                } else {
                    last_written.map_or(start, |last| last.span.end)
                };
                Node { span: start..end, content: collection(children, is_map, is_flow) }
            }
            _ => continue,
        };
        open.last_mut().map_or(&mut finished, |(.., children)| children).push(node);
    }
    Some(finished)
}

fn collection(children: Vec<Node>, is_map: bool, is_flow: bool) -> Content {
    if !is_map {
        return Content::List(children);
    }
    let mut children = children.into_iter();
    Content::Map {
        entries: std::iter::from_fn(|| children.next().zip(children.next())).collect(),
        is_flow,
    }
}

fn objects_if_affordable(text: &str) -> Vec<Node> {
    if text.len() > LARGEST_OUTLINED { Vec::new() } else { objects(text) }
}

pub(crate) fn line_of_nth(text: &str, index: usize) -> Option<usize> {
    objects_if_affordable(text).get(index).map(|node| line_at(text, node.span.start))
}

/// The line of an object or, where `problem` starts with a path such as `spec.containers[0]: `,
/// of the deepest part of that path which the text spells out.
pub(crate) fn line_of(text: &str, object: &ObjectRef, problem: &str) -> Option<usize> {
    let objects = objects_if_affordable(text);
    let mut node = objects.iter().rfind(|node| node.is(object))?;
    let (paths, mut start) =
        (problem.split(": ").take_while(|part| !part.contains(' ')), node.span.start);
    for step in paths.flat_map(|path| path.split(['.', '[', ']'])).filter(|step| !step.is_empty()) {
        let field = node.entry(step).map(|(key, value)| (key.span.start, value));
        let item =
            || node.items().get(step.parse::<usize>().ok()?).map(|item| (item.span.start, item));
        let Some(child) = field.or_else(item) else { break };
        (start, node) = child;
    }
    Some(line_at(text, start))
}
