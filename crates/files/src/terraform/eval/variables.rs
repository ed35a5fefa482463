//! Where a variable's value comes from, and what its type makes of it.

use std::env;
use std::path::Path;
use std::rc::Rc;

use super::module::Inputs;
use super::value::{Entry, Form, Site, Subject, Value, entry};
use super::{Evaluator, Scope};
use crate::Error;
use crate::terraform::folder::{self, Role};
use crate::terraform::syntax::{Block, Expr, Location, Node};

impl Evaluator<'_> {
    /// `inputs` are Terragrunt's, which every file of values overrides.
    pub(super) fn root_module(&mut self, path: &Path, inputs: Vec<Value>) -> Result<(), Error> {
        let module = self.read_module(path)?;
        let values = self.root_values(&module.folder, inputs)?;
        self.result.root = Some(Rc::clone(&module));
        let root = self.add_module(module, Inputs::Root(values.into()));
        self.add_instances(&Scope::of(root));
        Ok(())
    }

    /// In order of precedence, lowest first.
    pub(super) fn root_values(
        &mut self,
        module: &Path,
        mut values: Vec<Value>,
    ) -> Result<Vec<Value>, Error> {
        let (environment, mut automatic) = (self.environment, folder::files(module)?);
        // Terragrunt copies the unit's own files beside the module's.
        if environment.root.folder() != module {
            automatic.extend(folder::files(environment.root.folder())?);
        }
        automatic.retain(|(role, _)| *role >= Role::MainValues);
        automatic.sort_by_key(|(role, _)| *role);
        let paths = automatic.into_iter().map(|(_, path)| path);
        let named = [&self.unit_var_files[..], &environment.var_files].concat();
        for path in paths.chain(named) {
            let id = self.open(&path)?;
            let value = self.file_value(id);
            if value.entries().is_none() {
                return Err(Error::new(path.display(), None, "this is not an object of variables"));
            }
            values.push(value);
        }
        Ok(values)
    }

    pub(super) fn variable(&mut self, scope: &Scope, at: Location, name: &str) -> Value {
        self.cached(scope, at, ("var", name), |this, scope| {
            let declaration = Rc::clone(this.module_of(scope).blocks("variable", &[name]).next()?);
            let value = this.variable_value(scope, &declaration);
            let value = match declaration.body.get("type") {
                Some(constraint) => this.convert(value, constraint),
                None => value,
            };
            // What is unknown cannot reach a message or another file.
            let reason = format!("var.{name} is sensitive");
            Some(if this.flag(&declaration, "sensitive") == Some(true) && !value.is_null() {
                Value::unknown(declaration.at, &reason, Subject::Other, value.digest)
            } else {
                value
            })
        })
    }

    fn flag(&mut self, block: &Block, key: &str) -> Option<bool> {
        self.evaluate(&Scope::of(0), block.body.get(key)?).flag()
    }

    fn variable_value(&mut self, scope: &Scope, declaration: &Block) -> Value {
        let name = declaration.label();
        let unknown = |why: &str| {
            Value::unknown(declaration.at, &format!("var.{name} {why}"), Subject::Other, name)
        };
        let (given, overrides) = match self.modules[scope.module].inputs.clone() {
            Inputs::Call(caller, call) => (
                call.body.get(name).map(|node| self.evaluate(&caller, node)),
                vec![Site { at: call.at, form: Form::Missing(name.into()) }],
            ),
            Inputs::Root(maps) => {
                let sets = |map: &&Value| map.as_unknown().is_some() || map.child(name).is_some();
                let given = maps.iter().rfind(sets).map(|map| map.get(&[name]));
                if given.is_none() && env::var_os(format!("TF_VAR_{name}")).is_some() {
                    return unknown(&format!("is set by the environment variable TF_VAR_{name}"));
                }
                (given, maps.last().map(|map| map.sites_for(name)).unwrap_or_default())
            }
            Inputs::None | Inputs::Terragrunt => (None, Vec::new()),
        };
        let refuses_null = self.flag(declaration, "nullable") == Some(false);
        match (given.filter(|it| !(refuses_null && it.is_null())), declaration.body.get("default"))
        {
            // A file that several environments load can be overridden in the last.
            (Some(given), _) => overrides.into_iter().fold(given, |given, site| {
                let is_there = given.sites.iter().any(|own| site.at.contains(own.at));
                if is_there { given } else { given.via(site.at, site.form) }
            }),
            (None, Some(default)) => self.evaluate(&Scope::of(0), default).unless_set_at(overrides),
            (None, None) => {
                unknown("has no value here; name the file that sets it with --var-file")
            }
        }
    }

    /// Converts primitives, fills in optional attributes and drops those that the type lacks.
    fn convert(&mut self, value: Value, constraint: &Node) -> Value {
        let converted = match &constraint.expr {
            Expr::Variable(name) => match &**name {
                "string" if value.parts.is_none() => value.text().map(|text| Value::from(&*text)),
                "number" => value.number().map(Value::from),
                "bool" => value.flag().map(Value::from),
                _ => None,
            },
            Expr::Call(call) => match (&*call.name, call.arguments.first()) {
                ("optional", Some(inner)) => return self.convert(value, inner),
                (kind @ ("list" | "set"), Some(inner)) => value.items().map(|items| {
                    let items: Vec<_> =
                        items.iter().map(|item| self.convert(item.clone(), inner)).collect();
                    if kind == "set" { Value::set(&items) } else { Value::list(items) }
                }),
                ("map", Some(inner)) => value.entries().cloned().map(|mut entries| {
                    for entry in entries.values_mut() {
                        entry.value = self.convert(entry.value.clone(), inner);
                    }
                    Value::map(entries)
                }),
                ("object", Some(Node { expr: Expr::Object(attributes), .. })) => {
                    value.entries().map(|_| self.convert_object(&value, attributes))
                }
                _ => None,
            },
            _ => None,
        };
        converted.map(|converted| converted.with_sites_of(&value)).unwrap_or(value)
    }

    fn convert_object(&mut self, object: &Value, attributes: &[(Node, Node)]) -> Value {
        let attribute = |(name, constraint): &(Node, Node)| -> Option<(String, Entry)> {
            let name = name.text()?;
            let mut value = object.get(&[name]);
            if let Expr::Call(call) = &constraint.expr
                && let ("optional", [_, default]) = (&*call.name, &call.arguments[..])
                && value.is_null()
            {
                value = self.evaluate(&Scope::of(0), default).unless_set_at(value.sites);
            }
            Some(entry(name.to_owned(), self.convert(value, constraint)))
        };
        Value::map(attributes.iter().filter_map(attribute).collect())
    }
}
