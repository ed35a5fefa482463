//! Evaluates one environment as Terraform would before it asks a provider anything.
//!
//! What only a provider, a secret or the command line could tell is unknown, but has a digest of all
//! that it depends on. So two evaluations can be compared even where neither is complete.

mod expression;
mod functions;
mod instances;
mod module;
mod terragrunt;
mod value;
mod variables;

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::rc::Rc;

pub(super) use self::instances::{Declaration, Instance, Kind};
pub(super) use self::module::Module;
use self::module::{Inputs, ModuleInstance};
use self::value::Subject;
pub(super) use self::value::{Form, Site, Value};
use super::environment::{Environment, Root};
use super::files::{Blocker, Files, Format};
use super::syntax::{FileId, Location};
use crate::Error;

/// These end cycles through modules, and loops within loops.
const MAX_DEPTH: usize = 160;
const MAX_STEPS: usize = 5_000_000;

#[derive(Default)]
pub(super) struct Evaluation {
    /// By address.
    pub instances: BTreeMap<String, Rc<Instance>>,
    /// The condition of each `validation`, by the variable's address and the rule's number.
    pub validations: BTreeMap<(String, usize), (Location, Value)>,
    /// The steps of each reference to a resource or a remote module, and one place that has it.
    pub references: BTreeMap<Vec<String>, Location>,
    /// `None` for an eksctl config, and if Terragrunt fetches the module.
    pub root: Option<Rc<Module>>,
    pub files: BTreeSet<FileId>,
    /// The folders of the modules that it calls.
    pub called: BTreeSet<PathBuf>,
    /// The workspace if anything depends on it, and the others that the files name.
    pub workspace: Option<String>,
    pub other_workspaces: BTreeSet<String>,
    /// Why it may not be what Terraform sees.
    pub doubt: Option<Blocker>,
}

/// The module instance that an expression is in, and the names that are bound around it.
#[derive(Clone)]
struct Scope {
    module: usize,
    bindings: Vec<(String, Rc<Value>)>,
}

impl Scope {
    fn of(module: usize) -> Self {
        Self { module, bindings: Vec::new() }
    }

    fn binding(&self, name: &str) -> Option<&Value> {
        self.bindings.iter().rfind(|(own, _)| own == name).map(|(_, value)| &**value)
    }

    fn binding_name(&self, name: &str, value: Value) -> Self {
        let mut inner = self.clone();
        inner.bindings.push((name.to_owned(), value.into()));
        inner
    }
}

struct Evaluator<'a> {
    files: &'a mut Files,
    environment: &'a Environment,
    modules: Vec<ModuleInstance>,
    /// Each folder is read once, however often it is called.
    folders: BTreeMap<PathBuf, Rc<Module>>,
    /// The files of values that a Terragrunt unit names.
    unit_var_files: Vec<PathBuf>,
    result: Evaluation,
    /// The first file that could not be read.
    error: Option<Error>,
    depth: usize,
    steps: usize,
}

pub(super) fn evaluate(files: &mut Files, environment: &Environment) -> Result<Evaluation, Error> {
    let mut evaluator = Evaluator {
        files,
        environment,
        modules: Vec::new(),
        folders: BTreeMap::new(),
        unit_var_files: Vec::new(),
        result: Evaluation::default(),
        error: None,
        depth: 0,
        steps: 0,
    };
    // Files of values are evaluated here, where nothing can be referred to.
    evaluator.add_module(Rc::default(), Inputs::None);
    match &environment.root {
        Root::Folder(folder) => evaluator.root_module(folder, Vec::new())?,
        Root::Terragrunt(file) => evaluator.terragrunt_unit(file)?,
        Root::Eksctl(file) => evaluator.eksctl_config(file)?,
    }
    evaluator.error.map_or(Ok(evaluator.result), Err)
}

impl Evaluator<'_> {
    fn enter(&mut self, at: Location) -> bool {
        self.steps += 1;
        let has_room = self.depth < MAX_DEPTH && self.steps < MAX_STEPS;
        if has_room {
            self.depth += 1;
        } else {
            self.give_up(at);
        }
        has_room
    }

    fn leave(&mut self) {
        self.depth -= 1;
    }

    fn give_up(&mut self, at: Location) {
        self.steps = MAX_STEPS;
        self.doubt(Blocker::at(at, "this is too large or too deeply nested to evaluate"));
    }

    fn doubt(&mut self, blocker: Blocker) {
        self.result.doubt.get_or_insert(blocker);
    }

    fn open(&mut self, path: &Path) -> Result<FileId, Error> {
        let id = self.files.open(path)?;
        self.result.files.insert(id);
        Ok(id)
    }

    fn open_data(&mut self, path: &Path) -> Option<FileId> {
        (Format::of(path) != Format::Hcl && path.is_file()).then(|| self.open(path).ok())?
    }

    /// What a file of values, or a JSON or YAML file, holds.
    fn file_value(&mut self, id: FileId) -> Value {
        let (file, scope) = (&self.files[id], Scope::of(0));
        let (document, whole) =
            (Rc::clone(&file.document), Location::new(id, 0..file.text().len()));
        match document.data.first() {
            Some(root) => self.evaluate(&scope, root),
            None => self.body(&scope, &document.body, &[]).via(whole, Form::Container),
        }
    }

    fn eksctl_config(&mut self, path: &Path) -> Result<(), Error> {
        let id = self.open(path)?;
        for (number, root) in Rc::clone(&self.files[id].document).data.iter().enumerate() {
            let value = self.evaluate(&Scope::of(0), root);
            self.add(Instance::alone(
                format!("document {}", number + 1),
                Kind::Eksctl,
                root.at,
                value,
            ));
        }
        Ok(())
    }

    fn add(&mut self, instance: Instance) {
        self.result.instances.insert(instance.address.clone(), instance.into());
    }

    /// A value that only a provider knows.
    fn refer(&mut self, at: Location, path: Vec<String>, identity: impl std::hash::Hash) -> Value {
        self.result.references.entry(path.clone()).or_insert(at);
        Value::unknown(at, "it is known only to Terraform", Subject::Reference(path), identity)
    }

    fn workspace(&mut self) -> Value {
        let name = self.environment.workspace_name();
        self.result.workspace.insert(name).as_str().into()
    }

    /// A map that is indexed by the workspace's name lists the others.
    fn note_workspaces(&mut self, map: &Value, key: &str) {
        if self.result.workspace.as_deref() == Some(key) {
            let names = map.entries().into_iter().flat_map(|entries| entries.keys());
            self.result.other_workspaces.extend(names.filter(|name| *name != key).cloned());
        }
    }
}
