//! Turns the forms and the XML of AWS's query protocols into JSON, so that one check serves all.
//!
//! Whatever does not fit its shape is kept as it is, for that check to find.

use roxmltree::Node;
use serde_json::{Map, Value};

use super::shape::{Kind, Shape, Shapes};

/// `fields` are the form's, each with the parts of its name that are still to be read.
pub(super) fn from_form(shapes: &Shapes, shape: &Shape, fields: &[(&[&str], &str)]) -> Value {
    let shape = shapes.resolve(shape);
    if let [([], text)] = fields {
        return scalar(shape, text);
    }
    let under = |prefix: &[&str]| -> Vec<_> {
        let own = fields.iter().filter(|(name, _)| name.starts_with(prefix));
        own.map(|(name, text)| (&name[prefix.len()..], *text)).collect()
    };
    if let Some(item) = &shape.items {
        let members = (1..).map(|index: usize| {
            let index = index.to_string();
            under(&shape.item_name.as_deref().into_iter().chain([&*index]).collect::<Vec<_>>())
        });
        let members: Vec<_> = members.take_while(|fields| !fields.is_empty()).collect();
        if members.iter().map(Vec::len).sum::<usize>() == fields.len() {
            return members.iter().map(|fields| from_form(shapes, item, fields)).collect();
        }
    }
    let field = |name: &str| {
        let known = shape.properties.get(name);
        known.map_or(Value::Null, |shape| from_form(shapes, shape, &under(&[name])))
    };
    fields.iter().filter_map(|(name, _)| name.first()).map(|name| (*name, field(name))).collect()
}

pub(super) fn from_xml(shapes: &Shapes, shape: &Shape, node: Node) -> Value {
    let (shape, children) = (shapes.resolve(shape), node.children().filter(Node::is_element));
    let is_item = |child: Node| Some(child.tag_name().name()) == shape.item_name.as_deref();
    match &shape.items {
        Some(item) if children.clone().all(is_item) => {
            children.map(|child| from_xml(shapes, item, child)).collect()
        }
        None if shape.kind != Kind::Object && node.first_element_child().is_none() => {
            scalar(shape, node.text().unwrap_or_default())
        }
        _ => {
            let field = |child: Node| {
                let (name, known) = (child.tag_name().name(), &shape.properties);
                let value = known.get(name).map(|shape| from_xml(shapes, shape, child));
                (name.to_owned(), value.unwrap_or_default())
            };
            children.map(field).collect::<Map<_, _>>().into()
        }
    }
}

fn scalar(shape: &Shape, text: &str) -> Value {
    let parsed = serde_json::from_str(text).ok().filter(|_| shape.kind != Kind::String);
    parsed.unwrap_or_else(|| text.into())
}
