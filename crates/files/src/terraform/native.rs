//! Parses HCL's native syntax and quotes strings for it. The parser's own writer is not used: it
//! changes other bytes.

use std::fmt::Write;
use std::rc::Rc;

use hcl_edit::expr::{
    BinaryOperator, Expression, ForExpr, FuncCall, ObjectKey, Traversal, TraversalOperator,
};
use hcl_edit::template::{Element, ForTemplateExpr, StringTemplate};
use hcl_edit::visit::{self, Visit};
use hcl_edit::{Decorated, Span, structure};

use super::syntax::{
    Block, Body, Call, Document, Expr, FileId, For, Location, Node, Reference, Step,
};
use crate::Error;
use crate::source::Source;

pub(super) fn parse(file: FileId, source: &Source) -> Result<Document, Error> {
    let parsed = hcl_edit::parser::parse_body(&source.text).map_err(|error| {
        let message = format!("this is not valid HCL: {}", error.message());
        source.error(Some(error.location().line()), message)
    })?;
    let mut references = References(Converter(file), Vec::new());
    references.visit_body(&parsed);
    Ok(Document { body: Converter(file).body(&parsed), references: references.1, data: Vec::new() })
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

pub(super) fn is_identifier(text: &str) -> bool {
    hcl_edit::Ident::try_new(text).is_ok()
}

#[derive(Clone, Copy)]
struct Converter(FileId);

impl Converter {
    fn at(self, part: &impl Span) -> Location {
        Location::new(self.0, part.span().unwrap_or_default())
    }

    fn body(self, parsed: &structure::Body) -> Body {
        let attributes =
            parsed.attributes().map(|one| (one.key.as_str().to_owned(), self.node(&one.value)));
        let blocks = parsed.blocks().map(|block| Block {
            kind: block.ident.as_str().to_owned(),
            labels: block.labels.iter().map(|label| label.as_str().to_owned()).collect(),
            last_label: block.labels.last().map(|label| self.at(label)),
            at: self.at(block),
            body: self.body(&block.body),
        });
        Body { attributes: attributes.collect(), blocks: blocks.map(Rc::new).collect() }
    }

    fn node(self, expression: &Expression) -> Node {
        let node = |inner| self.node(inner);
        let expr = match expression {
            Expression::Parenthesis(parenthesis) => return node(parenthesis.inner()),
            Expression::Null(_) => Expr::Null,
            Expression::Bool(flag) => Expr::Bool(*flag.value()),
            Expression::Number(number) => Expr::Number(*number.value()),
            Expression::String(text) => Expr::Text(text.value().clone()),
            Expression::Array(items) => Expr::List(items.iter().map(node).collect()),
            Expression::Object(entries) => Expr::Object(
                entries.iter().map(|(key, value)| (self.key(key), node(value.expr()))).collect(),
            ),
            Expression::StringTemplate(parts) => {
                self.template(parts).unwrap_or_else(|| self.full_template(expression))
            }
            Expression::HeredocTemplate(_) => self.full_template(expression),
            Expression::Variable(name) => Expr::Variable(name.as_str().to_owned()),
            Expression::Traversal(traversal) => Expr::Traversal(
                node(&traversal.expr).into(),
                traversal.operators.iter().map(|operator| self.step(operator)).collect(),
            ),
            Expression::FuncCall(call) => Expr::Call(self.call(call)),
            Expression::Conditional(choice) => Expr::Conditional(
                [&choice.cond_expr, &choice.true_expr, &choice.false_expr].map(node).into(),
            ),
            Expression::UnaryOp(op) => Expr::Unary(*op.operator.value(), node(&op.expr).into()),
            Expression::BinaryOp(op) => {
                Expr::Binary(*op.operator.value(), [&op.lhs_expr, &op.rhs_expr].map(node).into())
            }
            Expression::ForExpr(each) => Expr::For(self.for_expression(each).into()),
        };
        Node { at: self.at(expression), expr }
    }

    fn key(self, key: &ObjectKey) -> Node {
        match key {
            ObjectKey::Ident(name) => {
                Node { at: self.at(name), expr: Expr::Text(name.as_str().to_owned()) }
            }
            ObjectKey::Expression(expression) => self.node(expression),
        }
    }

    fn step(self, operator: &TraversalOperator) -> Step {
        Step::Key(match operator {
            TraversalOperator::GetAttr(name) => {
                Node { at: self.at(name), expr: Expr::Text(name.as_str().to_owned()) }
            }
            TraversalOperator::Index(index) => self.node(index),
            TraversalOperator::LegacyIndex(index) => {
                Node { at: self.at(index), expr: Expr::Number((*index.value()).into()) }
            }
            TraversalOperator::AttrSplat(_) | TraversalOperator::FullSplat(_) => {
                return Step::Splat;
            }
        })
    }

    fn call(self, call: &FuncCall) -> Call {
        let name = call.name.namespace.iter().chain([&call.name.name]);
        Call {
            name: name.map(|part| part.as_str()).collect::<Vec<_>>().join("::"),
            arguments: call.args.iter().map(|argument| self.node(argument)).collect(),
            expands: call.args.expand_final(),
        }
    }

    fn for_expression(self, each: &ForExpr) -> For {
        For {
            key_name: each.intro.key_var.as_ref().map(|name| name.as_str().to_owned()),
            value_name: each.intro.value_var.as_str().to_owned(),
            collection: self.node(&each.intro.collection_expr),
            key: each.key_expr.as_ref().map(|key| self.node(key)),
            value: self.node(&each.value_expr),
            condition: each.cond.as_ref().map(|condition| self.node(&condition.expr)),
            groups: each.grouping,
        }
    }

    /// `None` unless it has only text and plain interpolations.
    fn template(self, elements: &StringTemplate) -> Option<Expr> {
        let part = |element: &Element| match element {
            Element::Literal(text) => {
                Some(Node { at: self.at(text), expr: Expr::Fragment(text.value().clone()) })
            }
            Element::Interpolation(inner)
                if !inner.strip.strip_start() && !inner.strip.strip_end() =>
            {
                Some(self.node(&inner.expr))
            }
            _ => None,
        };
        elements.iter().map(part).collect::<Option<_>>().map(Expr::Template)
    }

    fn full_template(self, expression: &Expression) -> Expr {
        let mut references = References(self, Vec::new());
        references.visit_expr(expression);
        let heads = references.1.into_iter().map(|found| found.path.into_iter().take(2).collect());
        let mut arithmetic = Arithmetic(false);
        arithmetic.visit_expr(expression);
        let template = (!arithmetic.0).then(|| Box::new(expression.clone().into()));
        Expr::FullTemplate(template, heads.collect())
    }

    fn reference(self, traversal: &Traversal) -> Option<Reference> {
        let steps = traversal.operators.iter().map_while(|operator| match operator.value() {
            TraversalOperator::GetAttr(name) => Some(name.as_str().to_owned()),
            TraversalOperator::Index(Expression::String(key)) => Some(key.value().clone()),
            TraversalOperator::Index(Expression::Number(index)) => Some(index.value().to_string()),
            TraversalOperator::LegacyIndex(index) => Some(index.value().to_string()),
            _ => None,
        });
        let root = traversal.expr.as_variable()?.as_str().to_owned();
        let name = match traversal.operators.first()?.value() {
            TraversalOperator::GetAttr(name) => Some(self.at(name)),
            _ => None,
        };
        let path = std::iter::once(root).chain(steps).collect();
        Some(Reference { path, at: name.unwrap_or_else(|| self.at(traversal)), name })
    }
}

struct Arithmetic(bool);

impl Visit for Arithmetic {
    /// hcl-edit's own walk skips the collection.
    fn visit_for_template_expr(&mut self, each: &ForTemplateExpr) {
        self.visit_expr(&each.collection_expr);
        self.visit_template(&each.template);
    }

    fn visit_binary_operator(&mut self, operator: &Decorated<BinaryOperator>) {
        use BinaryOperator::{Div, Minus, Mod, Mul, Plus};
        self.0 |= matches!(operator.value(), Plus | Minus | Mul | Div | Mod);
    }
}

struct References(Converter, Vec<Reference>);

impl Visit for References {
    /// hcl-edit's own walk skips the collection.
    fn visit_for_template_expr(&mut self, each: &ForTemplateExpr) {
        self.visit_expr(&each.collection_expr);
        self.visit_template(&each.template);
    }

    fn visit_expr(&mut self, expression: &Expression) {
        match expression {
            Expression::Variable(name) => {
                let path = vec![name.as_str().to_owned()];
                self.1.push(Reference { path, at: self.0.at(name), name: None });
            }
            // The root of a traversal is no reference of its own.
            Expression::Traversal(traversal) if traversal.expr.is_variable() => {
                self.1.extend(self.0.reference(traversal));
                traversal.operators.iter().for_each(|step| self.visit_traversal_operator(step));
            }
            _ => visit::visit_expr(self, expression),
        }
    }
}
