//! Reads JSON and YAML files into the same tree as HCL.

use std::collections::BTreeMap;

use serde_json::Value as Json;
use serde_json::value::RawValue;

use super::syntax::{Document, Expr, FileId, Location, Node};
use crate::source::Source;
use crate::{Error, yaml};

pub(super) fn parse_json(file: FileId, source: &Source) -> Result<Document, Error> {
    let text = &source.text;
    // Reading it whole first gives a true line number and bounds the nesting.
    let root = serde_json::from_str::<Json>(text)
        .and_then(|_| json_node(file, text, serde_json::from_str(text)?))
        .map_err(|error| source.error(Some(error.line()), "this is not valid JSON"))?;
    Ok(Document { data: vec![root], ..Document::default() })
}

pub(super) fn parse_yaml(file: FileId, source: &Source) -> Result<Document, Error> {
    let data = yaml::parse(source)?.iter().map(|root| yaml_node(file, root)).collect();
    Ok(Document { data, ..Document::default() })
}

/// `raw` borrows from `whole`, which is how its position is known.
fn json_node(file: FileId, whole: &str, raw: &RawValue) -> serde_json::Result<Node> {
    let text = raw.get();
    let expr = if text.starts_with('[') {
        let items: Vec<&RawValue> = serde_json::from_str(text)?;
        Expr::List(items.iter().map(|item| json_node(file, whole, item)).collect::<Result<_, _>>()?)
    } else if text.starts_with('{') {
        let entry = |(key, raw): (String, &RawValue)| {
            let value = json_node(file, whole, raw)?;
            // Only whitespace and a colon part a key from its value.
            let before = whole[..value.at.start].trim_end_matches([' ', '\t', '\r', '\n', ':']);
            let start = before.strip_suffix(&Json::from(&*key).to_string()).unwrap_or(before).len();
            Ok((
                Node { at: Location::new(file, start..before.len()), expr: Expr::Text(key) },
                value,
            ))
        };
        let entries: BTreeMap<String, &RawValue> = serde_json::from_str(text)?;
        Expr::Object(entries.into_iter().map(entry).collect::<serde_json::Result<_>>()?)
    } else {
        scalar(&serde_json::from_str(text)?)
    };
    let start = text.as_ptr().addr() - whole.as_ptr().addr();
    Ok(Node { at: Location::new(file, start..start + text.len()), expr })
}

fn yaml_node(file: FileId, node: &yaml::Node) -> Node {
    let expr = match &node.content {
        yaml::Content::Scalar(value) => scalar(value),
        yaml::Content::Alias(target) => Expr::Alias(yaml_node(file, target).into()),
        yaml::Content::List(items) => {
            Expr::List(items.iter().map(|item| yaml_node(file, item)).collect())
        }
        yaml::Content::Map { entries, .. } => {
            let (mut merged, mut own) = (Vec::new(), Vec::new());
            for entry in entries {
                let (at, value) =
                    (Location::new(file, entry.key_span.clone()), yaml_node(file, &entry.value));
                match &entry.key {
                    yaml::Key::Name(key) => {
                        own.push((Node { at, expr: Expr::Text(key.clone()) }, value));
                    }
                    yaml::Key::Merge => merged.extend(entries_of(value)),
                }
            }
            merged.extend(own);
            Expr::Object(merged)
        }
    };
    Node { at: Location::new(file, node.span.clone()), expr }
}

/// What `<<` brings in. Of several maps the first counts, so it comes last.
fn entries_of(node: Node) -> Vec<(Node, Node)> {
    match node.expr {
        Expr::Alias(target) => entries_of(*target),
        Expr::List(maps) => maps.into_iter().rev().flat_map(entries_of).collect(),
        Expr::Object(entries) => entries,
        _ => Vec::new(),
    }
}

fn scalar(value: &Json) -> Expr {
    match value {
        Json::Bool(flag) => Expr::Bool(*flag),
        Json::Number(number) => (number.as_i64().map(hcl::Number::from))
            .or_else(|| hcl::Number::from_f64(number.as_f64()?))
            .map_or(Expr::Null, Expr::Number),
        Json::String(text) => Expr::Text(text.clone()),
        _ => Expr::Null,
    }
}
