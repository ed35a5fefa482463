//! A syntax tree with byte positions, shared by HCL, JSON and YAML files.

use std::ops::Range;
use std::rc::Rc;

use hcl::expr::{BinaryOperator, UnaryOperator};

/// A file's position in [`super::files::Files`].
pub(super) type FileId = usize;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) struct Location {
    pub file: FileId,
    pub start: usize,
    pub end: usize,
}

#[derive(Default)]
pub(super) struct Document {
    /// Of an HCL file.
    pub body: Body,
    /// Every reference in an HCL file, also those that are never evaluated.
    pub references: Vec<Reference>,
    /// The documents of a JSON or YAML file.
    pub data: Vec<Node>,
}

#[derive(Default)]
pub(super) struct Body {
    pub attributes: Vec<(String, Node)>,
    pub blocks: Vec<Rc<Block>>,
}

pub(super) struct Block {
    pub kind: String,
    pub labels: Vec<String>,
    /// With its quotes.
    pub last_label: Option<Location>,
    pub at: Location,
    pub body: Body,
}

pub(super) struct Node {
    pub at: Location,
    pub expr: Expr,
}

pub(super) enum Expr {
    Null,
    Bool(bool),
    Number(hcl::Number),
    Text(String),
    /// The text between a template's interpolations.
    Fragment(String),
    List(Vec<Node>),
    Object(Vec<(Node, Node)>),
    /// A root such as `var`, or a name that `for` has bound.
    Variable(String),
    Traversal(Box<Node>, Vec<Step>),
    Template(Vec<Node>),
    /// A heredoc, or a template with `%{ }` or `~`, and the first two steps of each of its references.
    /// One with arithmetic is `None`, as hcl-rs panics on an overflow or a remainder by zero.
    FullTemplate(Option<Box<hcl::Expression>>, Vec<Vec<String>>),
    Call(Call),
    Conditional(Box<[Node; 3]>),
    Unary(UnaryOperator, Box<Node>),
    Binary(BinaryOperator, Box<[Node; 2]>),
    For(Box<For>),
    /// A YAML alias, and what it names.
    Alias(Box<Node>),
}

pub(super) enum Step {
    Key(Node),
    Splat,
}

pub(super) struct Call {
    pub name: String,
    pub arguments: Vec<Node>,
    /// The last argument has `...`.
    pub expands: bool,
}

pub(super) struct For {
    pub key_name: Option<String>,
    pub value_name: String,
    pub collection: Node,
    pub key: Option<Node>,
    pub value: Node,
    pub condition: Option<Node>,
    pub groups: bool,
}

/// Like `aws_eks_node_group.web["a"].id`.
pub(super) struct Reference {
    /// The steps, up to the first that is computed.
    pub path: Vec<String>,
    pub at: Location,
    /// Where the second step is spelled, if it follows a dot.
    pub name: Option<Location>,
}

impl Location {
    pub(super) fn new(file: FileId, span: Range<usize>) -> Self {
        Self { file, start: span.start, end: span.end }
    }

    pub(super) fn range(self) -> Range<usize> {
        self.start..self.end
    }

    pub(super) fn contains(self, other: Self) -> bool {
        self.file == other.file && self.start <= other.start && other.end <= self.end
    }
}

impl Body {
    pub(super) fn get(&self, key: &str) -> Option<&Node> {
        self.attributes.iter().find(|(name, _)| name == key).map(|(_, node)| node)
    }

    pub(super) fn block(&self, kind: &str) -> Option<&Rc<Block>> {
        self.blocks.iter().find(|block| block.kind == kind)
    }
}

impl Block {
    /// Whether it is of this kind, and its labels begin with these.
    pub(super) fn is(&self, kind: &str, labels: &[&str]) -> bool {
        self.kind == kind && starts_with(&self.labels, labels)
    }

    pub(super) fn label(&self) -> &str {
        self.labels.last().map_or("", String::as_str)
    }
}

impl Node {
    pub(super) fn text(&self) -> Option<&str> {
        if let Expr::Text(text) = &self.expr { Some(text) } else { None }
    }

    /// The steps of a reference that has nothing computed in it.
    pub(super) fn path(&self) -> Option<Vec<String>> {
        let step = |step: &Step| match step {
            Step::Key(Node { expr: Expr::Text(key), .. }) => Some(key.clone()),
            Step::Key(Node { expr: Expr::Number(index), .. }) => Some(index.to_string()),
            _ => None,
        };
        match &self.expr {
            Expr::Variable(name) => Some(vec![name.clone()]),
            Expr::Traversal(root, steps) => {
                root.path()?.into_iter().map(Some).chain(steps.iter().map(step)).collect()
            }
            _ => None,
        }
    }
}

pub(super) fn starts_with(path: &[String], prefix: &[impl AsRef<str>]) -> bool {
    path.len() >= prefix.len() && path.iter().zip(prefix).all(|(step, own)| step == own.as_ref())
}
