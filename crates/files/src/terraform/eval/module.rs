//! Modules, their instances, and what the names in them stand for.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use serde::Deserialize;

use super::instances::Repetition;
use super::value::{Subject, Value};
use super::{Evaluator, Scope};
use crate::Error;
use crate::terraform::files::{Blocker, canonical};
use crate::terraform::folder::{self, Role};
use crate::terraform::syntax::{Block, Document, FileId, Location, Reference};

/// Ends a module that calls itself.
const MAX_NESTING: usize = 16;

/// The configuration in one folder, or in one Terragrunt file.
#[derive(Default)]
pub(crate) struct Module {
    pub folder: PathBuf,
    pub documents: Vec<(FileId, Rc<Document>)>,
}

pub(super) struct ModuleInstance {
    pub module: Rc<Module>,
    pub inputs: Inputs,
    /// Like `module.pool["web"].`, and its steps.
    pub prefix: String,
    pub path: Vec<String>,
    /// The names of the calls that lead to it.
    pub calls: Vec<String>,
    /// Variables, locals and outputs. `None` while one is being evaluated.
    values: BTreeMap<(&'static str, String), Option<Value>>,
    children: BTreeMap<String, Option<Rc<[Child]>>>,
}

#[derive(Clone)]
pub(super) enum Inputs {
    None,
    /// The maps that set a root module's variables, of which the last wins.
    Root(Rc<[Value]>),
    Call(Scope, Rc<Block>),
    Terragrunt,
}

/// An instance of a module whose files can be read.
pub(super) struct Child {
    key: Option<Value>,
    pub module: usize,
}

/// `.terraform/modules/modules.json`
#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Installed {
    modules: Vec<InstalledModule>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct InstalledModule {
    key: String,
    dir: PathBuf,
}

impl Module {
    /// The top-level blocks of this kind whose labels begin with these.
    pub(crate) fn blocks<'a>(
        &'a self,
        kind: &'a str,
        labels: &'a [&str],
    ) -> impl Iterator<Item = &'a Rc<Block>> {
        self.all_blocks().filter(move |block| block.is(kind, labels))
    }

    pub(crate) fn all_blocks(&self) -> impl Iterator<Item = &Rc<Block>> {
        self.documents.iter().flat_map(|(_, document)| &document.body.blocks)
    }

    pub(crate) fn references(&self) -> impl Iterator<Item = &Reference> {
        self.documents.iter().flat_map(|(_, document)| &document.references)
    }
}

impl Evaluator<'_> {
    pub(super) fn read_module(&mut self, path: &Path) -> Result<Rc<Module>, Error> {
        let path = canonical(path)?;
        if let Some(module) = self.folders.get(&path) {
            return Ok(Rc::clone(module));
        }
        let mut documents = Vec::new();
        for (role, file) in folder::files(&path)? {
            if role == Role::Unsupported {
                let reason = format!(
                    "{} is not read, as it is a .tf.json or .tofu file, and may define or use the pool",
                    file.file_name().unwrap_or_default().display()
                );
                self.doubt(Blocker { at: None, reason });
            } else if role <= Role::Override {
                let id = self.open(&file)?;
                let document = Rc::clone(&self.files[id].document);
                let matters =
                    |block: &&Rc<Block>| !matches!(&*block.kind, "terraform" | "provider");
                if role == Role::Configuration {
                    documents.push((id, document));
                } else if let Some(block) = document.body.blocks.iter().find(matters) {
                    let reason = "an override file may replace what the other files say";
                    self.doubt(Blocker::at(block.at, reason));
                }
            }
        }
        let module = Rc::new(Module { folder: path.clone(), documents });
        self.folders.insert(path, Rc::clone(&module));
        Ok(module)
    }

    pub(super) fn add_module(&mut self, module: Rc<Module>, inputs: Inputs) -> usize {
        self.modules.push(ModuleInstance {
            module,
            inputs,
            prefix: String::new(),
            path: Vec::new(),
            calls: Vec::new(),
            values: BTreeMap::new(),
            children: BTreeMap::new(),
        });
        self.modules.len() - 1
    }

    pub(super) fn module_of(&self, scope: &Scope) -> Rc<Module> {
        Rc::clone(&self.modules[scope.module].module)
    }

    /// What relative paths start from.
    pub(super) fn working_folder(&self, scope: &Scope) -> PathBuf {
        let root = self.result.root.clone().filter(|_| !self.is_terragrunt(scope));
        root.unwrap_or_else(|| self.module_of(scope)).folder.clone()
    }

    pub(super) fn is_terragrunt(&self, scope: &Scope) -> bool {
        matches!(self.modules[scope.module].inputs, Inputs::Terragrunt)
    }

    /// The value of `root`, indexed by `keys`.
    pub(super) fn reference(
        &mut self,
        scope: &Scope,
        at: Location,
        root: &str,
        keys: &[Option<Value>],
    ) -> Value {
        if let Some(bound) = scope.binding(root) {
            return self.walk(bound.clone(), at, keys);
        }
        if root == "include" && self.is_terragrunt(scope) {
            let includes = self.includes(scope, at);
            return self.walk(includes, at, keys);
        }
        let name_at = |position: usize| keys.get(position)?.as_ref()?.text();
        let Some(name) = name_at(0) else {
            return Value::unknown(at, "this is no value", Subject::Other, root);
        };
        let folder = |path: &Path| Value::from(&*path.to_string_lossy());
        let value = match (root, &*name) {
            ("var", _) => self.variable(scope, at, &name),
            ("local", _) => self.local(scope, at, &name),
            ("module", _) => return self.module_reference(scope, at, &name, &keys[1..]),
            ("path", "module") => folder(&self.module_of(scope).folder),
            ("path", _) => folder(&self.working_folder(scope)),
            ("terraform", "workspace") => self.workspace(),
            _ => {
                let own = [root.to_owned(), name];
                let path = [&self.modules[scope.module].path[..], &own].concat();
                // The digest leaves out the label, which changes when a pool gets a new address.
                self.refer(at, path, root)
            }
        };
        self.walk(value, at, &keys[1..])
    }

    /// Evaluates something of a module instance once.
    pub(super) fn cached(
        &mut self,
        scope: &Scope,
        at: Location,
        key: (&'static str, &str),
        evaluate: impl FnOnce(&mut Self, &Scope) -> Option<Value>,
    ) -> Value {
        let key = (key.0, key.1.to_owned());
        if let Some(known) = self.modules[scope.module].values.get(&key) {
            let circle = || Value::error(at, "the references here go round in a circle");
            return known.clone().unwrap_or_else(circle);
        }
        self.modules[scope.module].values.insert(key.clone(), None);
        let value = evaluate(self, &Scope::of(scope.module))
            .unwrap_or_else(|| Value::error(at, &format!("{}.{} is not declared", key.0, key.1)));
        self.modules[scope.module].values.insert(key, Some(value.clone()));
        value
    }

    pub(super) fn local(&mut self, scope: &Scope, at: Location, name: &str) -> Value {
        self.cached(scope, at, ("local", name), |this, scope| {
            let module = this.module_of(scope);
            let node = module.blocks("locals", &[]).find_map(|block| block.body.get(name))?;
            Some(this.evaluate(scope, node))
        })
    }

    /// Every local of a module, as one map.
    pub(super) fn locals(&mut self, scope: &Scope) -> Value {
        let module = self.module_of(scope);
        let all = module.blocks("locals", &[]).flat_map(|block| &block.body.attributes);
        Value::object(all.map(|(name, node)| (name, self.local(scope, node.at, name))))
    }

    pub(super) fn output(&mut self, scope: &Scope, at: Location, name: &str) -> Value {
        self.cached(scope, at, ("output", name), |this, scope| {
            let module = this.module_of(scope);
            let block = Rc::clone(module.blocks("output", &[name]).next()?);
            Some(this.evaluate(scope, block.body.get("value")?))
        })
    }

    /// Only the output that is asked for is evaluated, as two modules may each use one of the other.
    fn module_reference(
        &mut self,
        scope: &Scope,
        at: Location,
        name: &str,
        keys: &[Option<Value>],
    ) -> Value {
        let Some(children) = self.children(scope, name) else {
            let own = ["module".to_owned(), name.to_owned()];
            let path = [&self.modules[scope.module].path[..], &own].concat();
            let module = self.refer(at, path, own);
            return self.walk(module, at, keys);
        };
        let text_at = |position: usize| keys.get(position)?.as_ref()?.text();
        let is_repeated = children.first().is_none_or(|child| child.key.is_some());
        let (chosen, position) = if is_repeated {
            let has_key = |child: &&Child| child.key.as_ref().and_then(Value::text) == text_at(0);
            (children.iter().find(has_key), 1)
        } else {
            (children.first(), 0)
        };
        if let (Some(child), Some(output)) = (chosen, text_at(position)) {
            let value = self.output(&Scope::of(child.module), at, &output);
            return self.walk(value, at, &keys[position + 1..]);
        }
        let all: Vec<_> = children.iter().map(|child| self.outputs(child.module, at)).collect();
        let names = children.iter().map(|child| child.key.as_ref()?.text());
        let is_counted = |child: &Child| child.key.as_ref().is_some_and(is_number);
        let whole = match names.collect::<Option<Vec<_>>>() {
            _ if !is_repeated => all[0].clone(),
            Some(_) if children.iter().all(is_counted) => Value::list(all),
            Some(names) => Value::object(names.into_iter().zip(all)),
            None => Value::derived(at, "module", &all),
        };
        self.walk(whole, at, keys)
    }

    fn outputs(&mut self, module: usize, at: Location) -> Value {
        let scope = Scope::of(module);
        let module = self.module_of(&scope);
        let names = module.blocks("output", &[]).map(|block| block.label());
        Value::object(names.map(|name| (name, self.output(&scope, at, name))))
    }

    /// The instances of a module call, or `None` if its files are not at hand.
    pub(super) fn children(&mut self, scope: &Scope, name: &str) -> Option<Rc<[Child]>> {
        if let Some(known) = self.modules[scope.module].children.get(name) {
            return known.clone();
        }
        self.modules[scope.module].children.insert(name.to_owned(), None);
        let call = Rc::clone(self.module_of(scope).blocks("module", &[name]).next()?);
        let module = self.called_module(scope, &call)?;
        let mut children = Vec::new();
        for Repetition { key, scope: inner } in self.repetitions(&Scope::of(scope.module), &call) {
            let parent = &self.modules[scope.module];
            let (address, path) = parent.address_of(&["module", name], key.as_ref());
            let calls = [&parent.calls[..], &[name.to_owned()]].concat();
            let id = self.add_module(Rc::clone(&module), Inputs::Call(inner, Rc::clone(&call)));
            let child = &mut self.modules[id];
            (child.prefix, child.path, child.calls) = (address + ".", path, calls);
            children.push(Child { key, module: id });
        }
        let children = Some(Rc::from(children));
        self.modules[scope.module].children.insert(name.to_owned(), children.clone());
        children
    }

    fn called_module(&mut self, scope: &Scope, call: &Block) -> Option<Rc<Module>> {
        let (source, caller) = (call.body.get("source")?.text()?, &self.modules[scope.module]);
        if caller.calls.len() >= MAX_NESTING {
            self.give_up(call.at);
            return None;
        }
        let folder = if ["./", "../", "/"].iter().any(|start| source.starts_with(start)) {
            Some(caller.module.folder.join(source)).filter(|folder| folder.is_dir())?
        } else if crate::terraform::pools::is_known_module(source) {
            return None;
        } else {
            let key = [&caller.calls[..], &[call.label().to_owned()]].concat().join(".");
            installed_module(&self.result.root.as_ref()?.folder, &key)?
        };
        let module = self.read_module(&folder).map_err(|error| self.error.get_or_insert(error));
        let module = module.ok()?;
        self.result.called.insert(module.folder.clone());
        Some(module)
    }
}

impl ModuleInstance {
    /// The address of something in it, and the steps of that.
    pub(super) fn address_of(&self, names: &[&str], key: Option<&Value>) -> (String, Vec<String>) {
        let text = key.map(|key| key.text().unwrap_or_else(|| "?".to_owned()));
        let index = match (key, &text) {
            (Some(key), Some(text)) if is_number(key) || key.as_unknown().is_some() => {
                format!("[{text}]")
            }
            (_, Some(text)) => format!("[{}]", crate::terraform::native::quote(text)),
            _ => String::new(),
        };
        let steps = names.iter().map(|name| (*name).to_owned()).chain(text);
        let address = format!("{}{}{index}", self.prefix, names.join("."));
        (address, self.path.iter().cloned().chain(steps).collect())
    }
}

fn is_number(value: &Value) -> bool {
    matches!(value.data, super::value::Data::Number(_))
}

/// Where `terraform init` has put a module.
fn installed_module(root: &Path, key: &str) -> Option<PathBuf> {
    let list = std::fs::read(root.join(".terraform/modules/modules.json")).ok()?;
    let Installed { modules } = serde_json::from_slice(&list).ok()?;
    let folder = root.join(modules.into_iter().find(|module| module.key == key)?.dir);
    folder.is_dir().then_some(folder)
}
