//! Parses HCL and quotes strings for it. The parser's own writer is not used: it changes other bytes.

use std::fmt::Write;

use hcl_edit::expr::{Expression, ObjectKey, Traversal, TraversalOperator};
use hcl_edit::template::{Element, StringTemplate};
use hcl_edit::visit::{self, Visit};
use hcl_edit::{Span, structure};

use super::syntax::{Attribute, Block, Body, Document, Node, Reference, Value};
use crate::Error;
use crate::source::Source;

pub(super) fn parse(source: &Source) -> Result<Document, Error> {
    let parsed = hcl_edit::parser::parse_body(&source.text).map_err(|error| {
        let message = format!("this is not valid HCL: {}", error.message());
        source.error(Some(error.location().line()), message)
    })?;
    let mut references = References(Vec::new());
    references.visit_body(&parsed);
    Ok(Document { body: body(&parsed), references: references.0 })
}

/// A string literal that evaluates to exactly `text`.
pub(super) fn quote(text: &str) -> String {
    let mut quoted = String::from('"');
    let mut characters = text.chars().peekable();
    while let Some(character) = characters.next() {
        // The usual `$${` is ambiguous after another `$`; an escape sequence never is.
        let opens_template = matches!(character, '$' | '%') && characters.peek() == Some(&'{');
        if opens_template || character.is_control() {
            let _ = write!(quoted, "\\u{:04x}", u32::from(character));
            continue;
        }
        if matches!(character, '"' | '\\') {
            quoted.push('\\');
        }
        quoted.push(character);
    }
    quoted + "\""
}

fn body(parsed: &structure::Body) -> Body {
    let attributes = parsed.attributes().map(|attribute| Attribute {
        key: attribute.key.as_str().to_owned(),
        start: attribute.span().unwrap_or_default().start,
        node: node(&attribute.value),
    });
    let blocks = parsed.blocks().map(|block| Block {
        kind: block.ident.as_str().to_owned(),
        labels: block.labels.iter().map(|label| label.as_str().to_owned()).collect(),
        last_label: block.labels.last().and_then(Span::span),
        span: block.span().unwrap_or_default(),
        body: body(&block.body),
    });
    Body { attributes: attributes.collect(), blocks: blocks.collect() }
}

fn node(expression: &Expression) -> Node {
    let value = match expression {
        Expression::Parenthesis(parenthesis) => return node(parenthesis.inner()),
        Expression::Null(_) => Value::Null,
        Expression::Bool(flag) => Value::Bool(*flag.value()),
        Expression::Number(number) => Value::Number(number.value().to_string()),
        Expression::String(text) => Value::Text(text.value().clone()),
        Expression::Array(items) => Value::List(items.iter().map(node).collect()),
        Expression::Object(object) => object
            .iter()
            .map(|(key, value)| Some((object_key(key)?, node(value.expr()))))
            .collect::<Option<_>>()
            .map_or(Value::Computed, Value::Map),
        Expression::StringTemplate(parts) => template(parts),
        Expression::Variable(name) => Value::Reference(Reference {
            path: vec![name.as_str().to_owned()],
            start: name.span().unwrap_or_default().start,
            name_span: None,
        }),
        Expression::Traversal(traversal) => reference(traversal)
            .filter(|reference| reference.path.len() > traversal.operators.len())
            .map_or(Value::Computed, Value::Reference),
        _ => Value::Computed,
    };
    Node { span: expression.span().unwrap_or_default(), value }
}

fn template(elements: &StringTemplate) -> Value {
    let part = |element: &Element| match element {
        Element::Literal(text) => Some(Node {
            span: text.span().unwrap_or_default(),
            value: Value::Text(text.value().clone()),
        }),
        Element::Interpolation(inner) if !inner.strip.strip_start() && !inner.strip.strip_end() => {
            Some(node(&inner.expr))
        }
        _ => None,
    };
    let Some(mut parts) = elements.iter().map(part).collect::<Option<Vec<_>>>() else {
        return Value::Computed;
    };
    // Terraform reads "${var.size}" as var.size.
    if let [Node { value: Value::Reference(_), .. }] = parts[..] {
        return parts.remove(0).value;
    }
    Value::Template(parts)
}

fn object_key(key: &ObjectKey) -> Option<String> {
    match key {
        ObjectKey::Ident(name) => Some(name.as_str().to_owned()),
        ObjectKey::Expression(expression) => literal_step(expression),
    }
}

fn literal_step(expression: &Expression) -> Option<String> {
    match expression {
        Expression::String(text) => Some(text.value().clone()),
        Expression::Number(number) => Some(number.value().to_string()),
        _ => None,
    }
}

fn reference(traversal: &Traversal) -> Option<Reference> {
    let root = traversal.expr.as_variable()?;
    let steps = traversal.operators.iter().map_while(|operator| match operator.value() {
        TraversalOperator::GetAttr(name) => Some(name.as_str().to_owned()),
        TraversalOperator::Index(index) => literal_step(index),
        TraversalOperator::LegacyIndex(index) => Some(index.value().to_string()),
        TraversalOperator::AttrSplat(_) | TraversalOperator::FullSplat(_) => None,
    });
    let name_span = match traversal.operators.first()?.value() {
        TraversalOperator::GetAttr(name) => name.span(),
        _ => None,
    };
    Some(Reference {
        path: std::iter::once(root.as_str().to_owned()).chain(steps).collect(),
        start: traversal.span().or_else(|| traversal.expr.span()).unwrap_or_default().start,
        name_span,
    })
}

struct References(Vec<Reference>);

impl Visit for References {
    fn visit_traversal(&mut self, traversal: &Traversal) {
        self.0.extend(reference(traversal));
        visit::visit_traversal(self, traversal);
    }
}
