//! Evaluates expressions. hcl-rs works out operators and templates. What passes a value on is walked
//! here, as hcl-rs has no unknown values and forgets where a value was written.

use std::collections::BTreeMap;

use hcl::eval::{Context, Evaluate};
use hcl::expr::{BinaryOp, BinaryOperator, UnaryOp, UnaryOperator};

use super::value::{Entries, Entry, Form, Subject, Value};
use super::{Evaluator, Scope, functions};
use crate::terraform::syntax::{Call, Expr, For, Location, Node, Step};

/// hcl-rs panics if its arithmetic overflows.
const MAX_OPERAND: f64 = 2e9;

impl Evaluator<'_> {
    pub(super) fn evaluate(&mut self, scope: &Scope, node: &Node) -> Value {
        if !self.enter(node.at) {
            return Value::error(node.at, "this is too large to evaluate");
        }
        let value = self.dispatch(scope, node);
        self.leave();
        if value.is_too_large() {
            self.give_up(node.at);
            return Value::error(node.at, "this is too large to evaluate");
        }
        value
    }

    fn dispatch(&mut self, scope: &Scope, node: &Node) -> Value {
        let at = node.at;
        match &node.expr {
            Expr::Null => Value::null().via(at, Form::Literal),
            Expr::Bool(flag) => Value::from(*flag).via(at, Form::Literal),
            Expr::Number(number) => Value::from(*number).via(at, Form::Literal),
            Expr::Text(text) => Value::from(&**text).via(at, Form::Literal),
            Expr::Fragment(text) => Value::from(&**text).via(at, Form::Fragment),
            Expr::List(items) => {
                let item = |item: &Node| self.evaluate(scope, item).via(item.at, Form::Entry);
                Value::list(items.iter().map(item)).via(at, Form::Literal)
            }
            Expr::Object(entries) => self.object(scope, at, entries),
            Expr::Variable(name) => self.reference(scope, at, name, &[]),
            Expr::Traversal(root, steps) => self.traversal(scope, at, root, steps),
            Expr::Template(parts) => self.template(scope, at, parts),
            Expr::FullTemplate(template, inputs) => {
                self.full_template(scope, at, template.as_deref(), inputs)
            }
            Expr::Call(call) => self.call(scope, at, call),
            Expr::Conditional(parts) => self.conditional(scope, at, parts),
            Expr::Unary(operator, operand) => unary(at, *operator, &self.evaluate(scope, operand)),
            Expr::Binary(operator, operands) => {
                binary(at, *operator, &operands.each_ref().map(|one| self.evaluate(scope, one)))
            }
            Expr::For(each) => self.for_expression(scope, at, each),
            Expr::Alias(target) => self.evaluate(scope, target).via(at, Form::Reference),
        }
    }

    fn object(&mut self, scope: &Scope, at: Location, nodes: &[(Node, Node)]) -> Value {
        let mut pairs = Vec::new();
        for (key, value) in nodes {
            let whole = Location { end: value.at.end, ..key.at };
            let key = match key.text() {
                Some(name) => Value::from(name).via(key.at, Form::Key),
                None => self.evaluate(scope, key),
            };
            let value = self.evaluate(scope, value).via(whole, Form::Entry);
            pairs.push(Entry { key, value });
        }
        map_of(at, &pairs).via(at, Form::Container)
    }

    fn traversal(&mut self, scope: &Scope, at: Location, root: &Node, steps: &[Step]) -> Value {
        let key = |step: &Step| match step {
            Step::Key(key) => Some(self.evaluate(scope, key)),
            Step::Splat => None,
        };
        let keys: Vec<_> = steps.iter().map(key).collect();
        let value = if let Expr::Variable(name) = &root.expr {
            self.reference(scope, at, name, &keys)
        } else {
            let value = self.evaluate(scope, root);
            self.walk(value, at, &keys)
        };
        self.passed_on(scope, at, value)
    }

    /// A literal may take the place of a reference, but not of one that varies in a loop, as with
    /// `each.key`: it would apply to the entries that are added later too.
    fn passed_on(&self, scope: &Scope, at: Location, value: Value) -> Value {
        let mut words = self.files.text_at(at).split(|c: char| !c.is_alphanumeric() && c != '_');
        let varies = words.any(|word| scope.binding(word).is_some());
        if varies { value } else { value.via(at, Form::Reference) }
    }

    /// Indexes `value` by each key in turn. `None` is a splat.
    pub(super) fn walk(&mut self, mut value: Value, at: Location, keys: &[Option<Value>]) -> Value {
        for (position, key) in keys.iter().enumerate() {
            value = match key {
                Some(key) => self.index(&value, at, key),
                None if value.as_unknown().is_some() => Value::derived(at, "*", [&value]),
                None if value.is_null() => return Value::list([]),
                None => {
                    let items = value.items().map_or_else(|| vec![value.clone()], <[_]>::to_vec);
                    let rest = &keys[position + 1..];
                    return Value::list(items.into_iter().map(|item| self.walk(item, at, rest)));
                }
            };
        }
        value
    }

    fn index(&mut self, value: &Value, at: Location, key: &Value) -> Value {
        let Some(step) = key.text() else { return Value::derived(at, "index", [key, value]) };
        if let Some(path) = value.reference() {
            return self.refer(
                at,
                [path, std::slice::from_ref(&step)].concat(),
                (value.digest, step),
            );
        }
        if value.as_unknown().is_some() {
            return Value::derived(at, "index", [value, key]);
        }
        self.note_workspaces(value, &step);
        value.child(&step).unwrap_or_else(|| {
            Value::error(at, "this refers to something that is left out")
                .unless_set_at(value.sites_for(&step))
        })
    }

    fn template(&mut self, scope: &Scope, at: Location, nodes: &[Node]) -> Value {
        let mut parts: Vec<_> = nodes.iter().map(|part| self.evaluate(scope, part)).collect();
        // Terraform reads "${var.size}" as var.size, which is not replaced inside its quotes.
        if let [only] = &mut parts[..] {
            only.sites.retain(|site| site.form != Form::Reference || !at.contains(site.at));
            return self.passed_on(scope, at, parts.remove(0));
        }
        let unknown = Value::derived(at, "template", &parts);
        Value::joined(parts).map_or(unknown, |text| self.passed_on(scope, at, text))
    }

    fn full_template(
        &mut self,
        scope: &Scope,
        at: Location,
        template: Option<&hcl::Expression>,
        references: &[Vec<String>],
    ) -> Value {
        let (mut inputs, mut roots) = (Vec::new(), BTreeMap::<&str, hcl::Value>::new());
        for (root, rest) in references.iter().filter_map(|path| path.split_first()) {
            let name = rest.first().filter(|_| scope.binding(root).is_none());
            let keys: Vec<_> = name.iter().map(|name| Some(name.as_str().into())).collect();
            let input = self.reference(scope, at, root, &keys);
            match (input.to_hcl(), name) {
                (Some(known), Some(name)) => {
                    let all = roots.entry(root).or_insert(hcl::Value::Object(hcl::Map::new()));
                    all.as_object_mut().map(|all| all.insert(name.clone(), known));
                }
                (Some(known), None) => drop(roots.insert(root, known)),
                (None, _) => {}
            }
            inputs.push(input);
        }
        let mut context = Context::new();
        for (root, value) in roots {
            context.declare_var(hcl::Identifier::unchecked(root), value);
        }
        match template.and_then(|template| template.evaluate(&context).ok()) {
            Some(text) => Value::from(text).via(at, Form::Computed),
            None => Value::derived(at, self.files.text_at(at), &inputs),
        }
    }

    fn conditional(&mut self, scope: &Scope, at: Location, parts: &[Node; 3]) -> Value {
        let condition = self.evaluate(scope, &parts[0]);
        if let Some(holds) = condition.flag() {
            return self.evaluate(scope, &parts[if holds { 1 } else { 2 }]);
        }
        let branches = [&parts[1], &parts[2]].map(|branch| self.evaluate(scope, branch).digest);
        Value::derived(at, ("if", branches), [&condition])
    }

    fn for_expression(&mut self, scope: &Scope, at: Location, each: &For) -> Value {
        let collection = self.evaluate(scope, &each.collection);
        let (elements, mut unknowns) = elements_or_unknown(at, &collection);
        let mut results = Vec::new();
        for Entry { key, value } in elements {
            let mut inner = scope.binding_name(&each.value_name, value);
            if let Some(name) = &each.key_name {
                inner = inner.binding_name(name, key);
            }
            if let Some(condition) = &each.condition {
                let condition = self.evaluate(&inner, condition);
                match condition.flag() {
                    Some(false) => continue,
                    Some(true) => {}
                    None => unknowns.push(condition),
                }
            }
            let key = each.key.as_ref().map_or_else(Value::null, |key| self.evaluate(&inner, key));
            results.push(Entry { key, value: self.evaluate(&inner, &each.value) });
        }
        if !unknowns.is_empty() {
            let digests: Vec<_> =
                results.iter().map(|it| (it.key.digest, it.value.digest)).collect();
            return Value::derived(at, ("for", digests), &unknowns);
        }
        match each.key {
            None => Value::list(results.into_iter().map(|result| result.value)),
            Some(_) if each.groups => map_of(at, &grouped(results)),
            Some(_) => map_of(at, &results),
        }
    }

    fn call(&mut self, scope: &Scope, at: Location, call: &Call) -> Value {
        let mut arguments: Vec<_> =
            call.arguments.iter().map(|argument| self.evaluate(scope, argument)).collect();
        if call.expands {
            let Some(items) = arguments.last().and_then(Value::items).map(<[_]>::to_vec) else {
                return Value::derived(at, &call.name, &arguments);
            };
            arguments.pop();
            arguments.extend(items);
        }
        if let ("lookup", [map, key, ..]) = (&*call.name, &arguments[..]) {
            self.note_workspaces(map, &key.text().unwrap_or_default());
        }
        (self.file_function(scope, at, &call.name, &arguments))
            .or_else(|| self.terragrunt_function(scope, &call.name, &arguments))
            .or_else(|| functions::call(at, &call.name, &arguments))
            .unwrap_or_else(|| Value::derived(at, &call.name, &arguments))
    }

    /// Only JSON and YAML files are opened, as other files decide no pool and may be secrets.
    fn file_function(
        &mut self,
        scope: &Scope,
        at: Location,
        name: &str,
        arguments: &[Value],
    ) -> Option<Value> {
        match (name, arguments) {
            ("file", [path]) => {
                let id = self.open_data(&self.working_folder(scope).join(path.text()?))?;
                let text = self.files[id].text();
                Some(Value::unknown(at, "it is the text of a file", Subject::File(id), text))
            }
            ("yamldecode" | "jsondecode", [text]) => {
                let Subject::File(id) = text.as_unknown()?.subject else { return None };
                Some(self.file_value(id))
            }
            _ => None,
        }
    }
}

/// The elements to repeat something for. An unknown collection has one unknown element, and is
/// also returned.
pub(super) fn elements_or_unknown(at: Location, collection: &Value) -> (Vec<Entry>, Vec<Value>) {
    if let Some(elements) = collection.elements() {
        return (elements, Vec::new());
    }
    let [key, value] = ["key", "value"].map(|part| Value::derived(at, part, [collection]));
    (vec![Entry { key, value }], vec![collection.clone()])
}

fn map_of(at: Location, pairs: &[Entry]) -> Value {
    let named = pairs.iter().map(|pair| Some((pair.key.text()?, pair.clone())));
    if let Some(entries) = named.collect::<Option<Entries>>() {
        return Value::map(entries);
    }
    let values: Vec<_> = pairs.iter().map(|pair| pair.value.digest).collect();
    Value::derived(at, values, pairs.iter().map(|pair| &pair.key))
}

fn grouped(pairs: Vec<Entry>) -> Vec<Entry> {
    let mut groups = BTreeMap::<u64, (Value, Vec<Value>)>::new();
    for Entry { key, value } in pairs {
        groups.entry(key.digest).or_insert((key, Vec::new())).1.push(value);
    }
    groups.into_values().map(|(key, values)| Entry { key, value: Value::list(values) }).collect()
}

fn unary(at: Location, operator: UnaryOperator, operand: &Value) -> Value {
    let known = match operator {
        UnaryOperator::Not => operand.flag().map(hcl::Value::from),
        UnaryOperator::Neg => operand.number().map(hcl::Value::from),
    };
    match known.and_then(|known| UnaryOp::new(operator, known).evaluate(&Context::new()).ok()) {
        Some(result) => Value::from(result).via(at, Form::Computed),
        None => Value::derived(at, operator.as_str(), [operand]),
    }
}

fn binary(at: Location, operator: BinaryOperator, operands: &[Value; 2]) -> Value {
    use BinaryOperator::{And, Div, Eq, Mod, NotEq, Or};
    let convert = |operand: &Value| match operator {
        Eq | NotEq => operand.to_hcl(),
        And | Or => operand.flag().map(hcl::Value::from),
        _ => (operand.number())
            .filter(|number| number.as_f64().is_some_and(|number| number.abs() < MAX_OPERAND))
            .map(hcl::Value::from),
    };
    let decides = |flag| operands.iter().any(|operand| operand.flag() == Some(flag));
    let result = match (operator, operands.each_ref().map(convert)) {
        (And, _) if decides(false) => Some(false.into()),
        (Or, _) if decides(true) => Some(true.into()),
        (Div | Mod, _) if operands[1].count() == Some(0) => None,
        (_, [Some(left), Some(right)]) => {
            BinaryOp::new(left, operator, right).evaluate(&Context::new()).ok()
        }
        // A list or a map is not null, whatever is unknown in it.
        (Eq | NotEq, _)
            if operands.iter().any(Value::is_null)
                && operands.iter().all(|operand| operand.as_unknown().is_none()) =>
        {
            Some((operator == NotEq).into())
        }
        _ => None,
    };
    match result {
        Some(result) => Value::from(result).via(at, Form::Computed),
        None => Value::derived(at, operator.as_str(), operands),
    }
}
