//! Collects the splices for a module's files, applies them, and checks that the rest of each file
//! still parses as it did.

use std::mem::{Discriminant, discriminant};
use std::ops::Range;
use std::path::Path;

use super::module::{Blocker, File, Module};
use super::syntax::{Block, Body, Node, Value};
use crate::splice::{self, Splice};

#[derive(Default)]
pub(super) struct Changes {
    /// Each with the index of its file.
    pub splices: Vec<(usize, Splice)>,
    pub notes: Vec<String>,
}

impl Changes {
    pub(super) fn replace(&mut self, file: &File, range: Range<usize>, text: String) {
        self.splices.push((file.index, Splice { range, text }));
    }

    pub(super) fn append(&mut self, file: &File, lines: &str) {
        let end = file.text().len();
        let line_end = if file.text().ends_with('\n') { "" } else { "\n" };
        self.replace(file, end..end, format!("{line_end}{lines}").replace('\n', file.newline()));
    }

    /// Adds it last and after a blank line, so that no neighbour has to be aligned with it.
    pub(super) fn add_attribute(
        &mut self,
        file: &File,
        block: &Block,
        key: &str,
        value: &str,
    ) -> Result<(), Blocker> {
        let inside = file.text().get(..block.span.end).and_then(|text| text.strip_suffix('}'));
        let (above, indent) = inside
            .and_then(|text| text.rsplit_once('\n'))
            .filter(|(_, indent)| indent.trim().is_empty())
            .ok_or_else(|| file.blocker(block.span.start, format!("there is no line for {key}")))?;
        let (at, newline) = (above.len() + 1, file.newline());
        self.replace(file, at..at, format!("{newline}{indent}  {key} = {value}{newline}"));
        Ok(())
    }
}

pub(super) fn apply(module: &mut Module, splices: &[(usize, Splice)]) -> Result<(), Blocker> {
    for file in &mut module.files {
        let own = splices.iter().filter(|(index, _)| *index == file.index);
        let mut own: Vec<_> = own.map(|(_, splice)| splice).collect();
        own.sort_by_key(|splice| splice.range.start);
        let Some(first) = own.first() else { continue };
        if is_linked_from_elsewhere(&file.contents.path, &module.dir) {
            let reason = "the file is a link to another folder, so other clusters may share it";
            return Err(file.blocker(first.range.start, reason));
        }
        let reason = "this cannot be edited without changing something else";
        let blocker = file.blocker(first.range.start, reason);
        apply_to(file, &own).ok_or(blocker)?;
    }
    Ok(())
}

fn is_linked_from_elsewhere(path: &Path, dir: &Path) -> bool {
    matches!((path.canonicalize(), dir.canonicalize()), (Ok(path), Ok(dir)) if !path.starts_with(&dir))
}

fn apply_to(file: &mut File, splices: &[&Splice]) -> Option<()> {
    let spliced = splice::apply(file.text(), splices)?;
    let before = shape_within(file, &spliced.kept_before);
    file.contents.edited.text = spliced.text;
    file.parse().ok()?;
    (shape_within(file, &spliced.kept_after) == before).then_some(())
}

#[derive(PartialEq)]
enum Part {
    Block,
    Attribute,
    Value(Discriminant<Value>),
}

/// Where a part starts, how deep it lies, and what it is.
type PartPosition = (usize, usize, Part);

/// The parts that start in each range, placed relative to that range.
fn shape_within(file: &File, ranges: &[Range<usize>]) -> Vec<(usize, PartPosition)> {
    let mut positions = Vec::new();
    collect_body(&file.document.body, 0, &mut positions);
    let relative = |(start, depth, part): PartPosition| {
        let index = ranges.iter().position(|range| range.contains(&start))?;
        Some((index, (start - ranges[index].start, depth, part)))
    };
    positions.into_iter().filter_map(relative).collect()
}

fn collect_body(body: &Body, depth: usize, positions: &mut Vec<PartPosition>) {
    for attribute in &body.attributes {
        positions.push((attribute.start, depth, Part::Attribute));
        collect_node(&attribute.node, depth + 1, positions);
    }
    for block in &body.blocks {
        positions.push((block.span.start, depth, Part::Block));
        collect_body(&block.body, depth + 1, positions);
    }
}

fn collect_node(node: &Node, depth: usize, positions: &mut Vec<PartPosition>) {
    positions.push((node.span.start, depth, Part::Value(discriminant(&node.value))));
    let mut collect = |child| collect_node(child, depth + 1, positions);
    match &node.value {
        Value::List(items) => items.iter().for_each(collect),
        Value::Map(entries) => entries.iter().for_each(|(_, child)| collect(child)),
        _ => {}
    }
}
