//! Finds an object or a field in a file's text, for error messages and for edits.
//!
//! JSON is parsed as YAML here, because the JSON parser reports no positions.

use refit_model::ObjectRef;

use crate::limits::MAX_LOCATED_BYTES;
use crate::source::{Source, line_at};
use crate::yaml::{self, Content, Node};

/// Every object in the text, with lists unwrapped. Empty if the text does not parse.
pub(crate) fn objects(source: &Source) -> Vec<Node> {
    fn objects_in(mut node: Node) -> Vec<Node> {
        let is_list = |kind: &str| kind.ends_with("List");
        match node.content {
            Content::List(items) => items.into_iter().flat_map(objects_in).collect(),
            _ if node.span.is_empty() => Vec::new(),
            _ if node.text_at(&["kind"]).is_some_and(is_list) => {
                let items = node.take_items().unwrap_or_default();
                items.into_iter().flat_map(objects_in).collect()
            }
            _ => vec![node],
        }
    }
    yaml::parse(source).unwrap_or_default().into_iter().flat_map(objects_in).collect()
}

fn objects_if_small(source: &Source) -> Vec<Node> {
    if source.text.len() > MAX_LOCATED_BYTES { Vec::new() } else { objects(source) }
}

pub(crate) fn line_of_nth(source: &Source, index: usize) -> Option<usize> {
    objects_if_small(source).get(index).map(|node| line_at(&source.text, node.span.start))
}

/// The line of an object or, where `problem` starts with a path such as `spec.containers[0]: `,
/// of the deepest part of that path which the text spells out.
pub(crate) fn line_of(source: &Source, object: &ObjectRef, problem: &str) -> Option<usize> {
    let objects = objects_if_small(source);
    let mut node = objects.iter().rfind(|node| describes(node, object))?;
    let (paths, mut start) =
        (problem.split(": ").take_while(|part| !part.contains(' ')), node.span.start);
    for step in paths.flat_map(|path| path.split(['.', '[', ']'])).filter(|step| !step.is_empty()) {
        let field = node.entry(step).map(|entry| (entry.key_span.start, &entry.value));
        let item =
            || node.items().get(step.parse::<usize>().ok()?).map(|item| (item.span.start, item));
        let Some(child) = field.or_else(item) else { break };
        (start, node) = child;
    }
    Some(line_at(&source.text, start))
}

/// An object with no namespace of its own may be applied to any.
fn describes(node: &Node, object: &ObjectRef) -> bool {
    node.text_at(&["kind"]).is_none_or(|kind| kind == object.kind)
        && node.text_at(&["metadata", "name"]) == Some(&object.name)
        && node.text_at(&["metadata", "namespace"]).is_none_or(|found| found == object.namespace)
}
