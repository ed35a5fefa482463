//! Expands `count`, `for_each` and `dynamic`, and evaluates each block that comes of it.

use std::collections::BTreeMap;
use std::rc::Rc;

use super::expression::elements_or_unknown;
use super::module::{Inputs, Module};
use super::value::{Entry, Form, Value};
use super::{Evaluator, Scope};
use crate::terraform::syntax::{Block, Body, Location};

/// The arguments and blocks that are Terraform's own, and that no provider or module sees.
const META: [&str; 6] = ["count", "for_each", "depends_on", "provider", "providers", "lifecycle"];

const MAX_COUNT: usize = 10_000;

/// Something that Terraform would act on: one instance of a resource, say.
pub(crate) struct Instance {
    pub address: String,
    /// The steps of the address.
    pub path: Vec<String>,
    pub kind: Kind,
    pub at: Location,
    /// Its arguments, and each kind of nested block as a list.
    pub value: Value,
    pub declaration: Option<Declaration>,
}

pub(crate) struct Declaration {
    pub block: Rc<Block>,
    pub module: Rc<Module>,
    /// The names of the module calls that lead to it.
    pub calls: Vec<String>,
    /// The instance's key, and `each.value`.
    pub each: Option<Entry>,
}

#[derive(PartialEq, Eq)]
pub(crate) enum Kind {
    /// With its type.
    Resource(String),
    Data(String),
    /// A call of a module whose files are not at hand, with its source.
    Module(String),
    Provider,
    /// An output of the root module.
    Output,
    /// An `import` or `removed` block.
    StateChange,
    Eksctl,
}

pub(super) struct Repetition {
    pub key: Option<Value>,
    pub scope: Scope,
}

impl Instance {
    pub(super) fn alone(address: String, kind: Kind, at: Location, value: Value) -> Self {
        Self { address, path: Vec::new(), kind, at, value, declaration: None }
    }

    pub(crate) fn is_resource(&self, kind: &str) -> bool {
        matches!(&self.kind, Kind::Resource(own) if own == kind)
    }
}

impl Evaluator<'_> {
    pub(super) fn add_instances(&mut self, scope: &Scope) {
        let module = self.module_of(scope);
        let is_root = matches!(self.modules[scope.module].inputs, Inputs::Root(_));
        for (number, block) in module.all_blocks().enumerate() {
            if let Some(dependencies) = block.body.get("depends_on") {
                self.evaluate(scope, dependencies);
            }
            let labels: Vec<_> = block.labels.iter().map(String::as_str).collect();
            match (&*block.kind, &labels[..]) {
                ("resource", &[kind, _]) => {
                    self.add_repeated(scope, block, &labels, || Kind::Resource(kind.into()));
                }
                ("data", &[kind, name]) => {
                    self.add_repeated(scope, block, &["data", kind, name], || {
                        Kind::Data(kind.into())
                    });
                }
                ("module", &[name]) => self.add_call(scope, block, name),
                ("provider", &[name]) => {
                    let alias = block.body.get("alias").and_then(|alias| alias.text());
                    let names: Vec<_> = ["provider", name].into_iter().chain(alias).collect();
                    self.add_repeated(scope, block, &names, || Kind::Provider);
                }
                ("variable", &[name]) => self.add_validations(scope, block, name),
                ("output", &[name]) => {
                    let value = self.output(scope, block.at, name);
                    if is_root {
                        self.add(Instance::alone(
                            format!("output.{name}"),
                            Kind::Output,
                            block.at,
                            value,
                        ));
                    }
                }
                ("import" | "removed", []) if is_root => {
                    let address = format!("{} block {number}", block.kind);
                    let text = Value::from(self.files.text_at(block.at));
                    self.add(Instance::alone(address, Kind::StateChange, block.at, text));
                }
                _ => {}
            }
        }
        // Terraform fails on a broken reference even in a local that nothing uses.
        self.locals(scope);
    }

    fn add_call(&mut self, scope: &Scope, block: &Rc<Block>, name: &str) {
        if let Some(children) = self.children(scope, name) {
            children.iter().for_each(|child| self.add_instances(&Scope::of(child.module)));
        } else {
            let source = block.body.get("source").and_then(|node| node.text()).unwrap_or_default();
            self.add_repeated(scope, block, &["module", name], || Kind::Module(source.into()));
        }
    }

    fn add_repeated(
        &mut self,
        scope: &Scope,
        block: &Rc<Block>,
        names: &[&str],
        kind: impl Fn() -> Kind,
    ) {
        for Repetition { key, scope } in self.repetitions(scope, block) {
            let value = self.body(&scope, &block.body, &META).via(block.at, Form::Container);
            let parent = &self.modules[scope.module];
            let (address, path) = parent.address_of(names, key.as_ref());
            let each = scope.binding("each").map_or_else(Value::null, |each| each.get(&["value"]));
            let declaration = Some(Declaration {
                block: Rc::clone(block),
                module: Rc::clone(&parent.module),
                calls: parent.calls.clone(),
                each: key.map(|key| Entry { key, value: each }),
            });
            self.add(Instance { address, path, kind: kind(), at: block.at, value, declaration });
        }
    }

    fn add_validations(&mut self, scope: &Scope, block: &Block, name: &str) {
        let rules = block.body.blocks.iter().filter_map(|rule| rule.body.get("condition"));
        for (number, condition) in rules.enumerate() {
            let address = format!("{}var.{name}", self.modules[scope.module].prefix);
            let value = self.evaluate(scope, condition);
            self.result.validations.insert((address, number), (condition.at, value));
        }
    }

    /// Where the number of instances is unknown, one with an unknown key stands for them all.
    pub(super) fn repetitions(&mut self, scope: &Scope, block: &Block) -> Vec<Repetition> {
        if let Some(node) = block.body.get("for_each") {
            let mut collection = self.evaluate(scope, node);
            if let Some(items) = collection.items() {
                collection = Value::set(items);
            }
            let repeat = |Entry { key, value }| {
                let each = Value::object([("key", key.clone()), ("value", value)]);
                Repetition { key: Some(key), scope: scope.binding_name("each", each) }
            };
            return elements_or_unknown(node.at, &collection).0.into_iter().map(repeat).collect();
        }
        let Some(node) = block.body.get("count") else {
            return vec![Repetition { key: None, scope: scope.clone() }];
        };
        let count = self.evaluate(scope, node);
        let repeat = |index: Value| Repetition {
            scope: scope.binding_name("count", Value::object([("index", index.clone())])),
            key: Some(index),
        };
        let Some(count) = count.count() else {
            return vec![repeat(Value::derived(node.at, "count", [&count]))];
        };
        if count > MAX_COUNT {
            self.give_up(node.at);
            return Vec::new();
        }
        (0..count).map(Value::from).map(repeat).collect()
    }

    pub(super) fn body(&mut self, scope: &Scope, body: &Body, skipped: &[&str]) -> Value {
        let mut nested = BTreeMap::<&str, Vec<Value>>::new();
        let mut pairs = BTreeMap::<&str, Value>::new();
        for block in body.blocks.iter().filter(|block| !skipped.contains(&&*block.kind)) {
            if block.kind == "dynamic" {
                nested.entry(block.label()).or_default().extend(self.dynamic_block(scope, block));
            } else {
                let value = self.body(scope, &block.body, &[]).via(block.at, Form::Container);
                nested.entry(&block.kind).or_default().push(value);
            }
        }
        pairs.extend(nested.into_iter().map(|(name, values)| (name, Value::list(values))));
        for (name, node) in body.attributes.iter().filter(|(name, _)| !skipped.contains(&&**name)) {
            pairs.insert(name, self.evaluate(scope, node));
        }
        Value::object(pairs)
    }

    /// Where the number of blocks is unknown, one unknown value stands for them all.
    fn dynamic_block(&mut self, scope: &Scope, block: &Block) -> Vec<Value> {
        let (Some(node), Some(content)) = (block.body.get("for_each"), block.body.block("content"))
        else {
            return vec![Value::error(block.at, "this dynamic block is incomplete")];
        };
        let iterator = block.body.get("iterator").and_then(|name| name.path()?.pop());
        let (elements, unknowns) = elements_or_unknown(node.at, &self.evaluate(scope, node));
        let expand = |Entry { key, value }| {
            let element = Value::object([("key", key), ("value", value)]);
            let scope = scope.binding_name(iterator.as_deref().unwrap_or(block.label()), element);
            self.body(&scope, &content.body, &[]).via(content.at, Form::Container)
        };
        let values: Vec<_> = elements.into_iter().map(expand).collect();
        if unknowns.is_empty() {
            return values;
        }
        vec![Value::derived(block.at, Value::list(values).digest, &unknowns)]
    }
}
