//! A small syntax tree with byte positions, shared by HCL and `.tfvars.json` files.

use std::ops::Range;

#[derive(Default)]
pub(super) struct Document {
    pub body: Body,
    /// Every reference, also those inside computed values.
    pub references: Vec<Reference>,
}

#[derive(Default)]
pub(super) struct Body {
    pub attributes: Vec<Attribute>,
    pub blocks: Vec<Block>,
}

pub(super) struct Attribute {
    pub key: String,
    pub start: usize,
    pub node: Node,
}

pub(super) struct Block {
    pub kind: String,
    pub labels: Vec<String>,
    /// With its quotes.
    pub last_label: Option<Range<usize>>,
    pub span: Range<usize>,
    pub body: Body,
}

pub(super) struct Node {
    pub span: Range<usize>,
    pub value: Value,
}

pub(super) enum Value {
    Null,
    Bool(bool),
    Number(String),
    Text(String),
    List(Vec<Node>),
    Map(Vec<(String, Node)>),
    Reference(Reference),
    /// Text with interpolations, as its parts.
    Template(Vec<Node>),
    Computed,
}

/// Like `var.pools["web"].size`.
pub(super) struct Reference {
    /// The steps, up to the first that is computed.
    pub path: Vec<String>,
    pub start: usize,
    /// Where the second step is spelled, if it follows a dot.
    pub name_span: Option<Range<usize>>,
}

impl Body {
    pub(super) fn get(&self, key: &str) -> Option<&Node> {
        self.attributes.iter().find(|found| found.key == key).map(|found| &found.node)
    }

    pub(super) fn block(&self, kind: &str) -> Option<&Block> {
        self.blocks.iter().find(|block| block.kind == kind)
    }

    pub(super) fn dynamic_block(&self, kind: &str) -> Option<&Block> {
        self.blocks.iter().find(|block| block.is("dynamic", &[kind]))
    }
}

impl Block {
    /// Whether it is of this kind, and its labels begin with these.
    pub(super) fn is(&self, kind: &str, labels: &[&str]) -> bool {
        self.kind == kind && starts_with(&self.labels, labels)
    }
}

impl Node {
    pub(super) fn child(&self, step: &str) -> Option<&Node> {
        match &self.value {
            Value::List(items) => items.get(step.parse::<usize>().ok()?),
            Value::Map(entries) => {
                entries.iter().rfind(|(key, _)| key == step).map(|(_, node)| node)
            }
            _ => None,
        }
    }

    pub(super) fn refers_to(&self, path: &[&str]) -> bool {
        matches!(&self.value, Value::Reference(reference) if starts_with(&reference.path, path))
    }
}

pub(super) fn starts_with(path: &[String], prefix: &[&str]) -> bool {
    path.get(..prefix.len()).is_some_and(|start| start == prefix)
}
