//! Finds an object or a field in a file's text, for error messages and for edits.
//!
//! JSON is parsed as YAML here, because the JSON parser reports no positions.

use refit_model::ObjectRef;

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

/// The line of an object or, where `problem` starts with a path such as `spec.containers[0]: `,
/// of the deepest part of that path which the text spells out.
pub(crate) fn line_of(source: &Source, object: &ObjectRef, problem: &str) -> Option<usize> {
    let objects = objects(source);
    let node = objects.iter().rfind(|node| describes(node, object))?;
    Some(line_at(&source.text, start_of_field(node, problem)))
}

/// As [`line_of`], in the text of a single object, and counted from 0.
pub(crate) fn lines_before_field(text: &str, problem: &str) -> usize {
    let root = yaml::parse(&Source::of_text(text)).unwrap_or_default().pop();
    root.map_or(0, |root| line_at(text, start_of_field(&root, problem)) - 1)
}

fn start_of_field(mut node: &Node, problem: &str) -> usize {
    let (paths, mut start) =
        (problem.split(": ").take_while(|part| !part.contains(' ')), node.span.start);
    for step in paths.flat_map(|path| path.split(['.', '[', ']'])).filter(|step| !step.is_empty()) {
        let field = node.entry(step).map(|entry| (entry.key_span.start, &entry.value));
        let item =
            || node.items().get(step.parse::<usize>().ok()?).map(|item| (item.span.start, item));
        let Some(child) = field.or_else(item) else { break };
        (start, node) = child;
    }
    start
}

/// An object with no namespace of its own may be applied to any.
fn describes(node: &Node, object: &ObjectRef) -> bool {
    node.text_at(&["kind"]).is_none_or(|kind| kind == object.kind)
        && node.text_at(&["metadata", "name"]) == Some(&object.name)
        && node.text_at(&["metadata", "namespace"]).is_none_or(|found| found == object.namespace)
}
