//! Finds a field in an object's text, for error messages.
//!
//! JSON is parsed as YAML here, because the JSON parser reports no positions.

use crate::source::{Source, line_at};
use crate::yaml::{self, Node};

/// The line of an object's text, counted from 0. Where `problem` starts with a path such as
/// `spec.containers[0]: `, it is that of the deepest part of that path which the text spells out.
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
