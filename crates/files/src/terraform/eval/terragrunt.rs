//! Terragrunt's units: their includes, their inputs and the module that these go to.

use std::path::{Path, PathBuf};
use std::rc::Rc;

use super::functions::merge;
use super::module::{Inputs, Module};
use super::value::Value;
use super::{Evaluator, Instance, Kind, Scope};
use crate::Error;
use crate::terraform::environment::repository_of;
use crate::terraform::files::Blocker;
use crate::terraform::folder::TERRAGRUNT;
use crate::terraform::syntax::{Block, Location};

impl Evaluator<'_> {
    pub(super) fn terragrunt_unit(&mut self, path: &Path) -> Result<(), Error> {
        let unit = self.terragrunt_file(path)?;
        let start = Location::new(self.module_of(&unit).documents[0].0, 0..0);
        let (mut inputs, mut files) = (self.inputs(&unit), vec![unit.clone()]);
        // The unit's own settings win, and then those of the last include.
        let module = self.module_of(&unit);
        for include in module.blocks("include", &[]).collect::<Vec<_>>().into_iter().rev() {
            let Some(file) = self.included(&unit, include) else {
                self.doubt(Blocker::at(include.at, "the included file cannot be found"));
                continue;
            };
            let strategy = include.body.get("merge_strategy").and_then(|node| node.text());
            if strategy != Some("no_merge") {
                let both = [self.inputs(&file), inputs];
                inputs = merge(&both, strategy == Some("deep"))
                    .unwrap_or_else(|| Value::derived(include.at, "merge", &both));
                files.push(file);
            }
        }
        let folder = self.environment.root.folder();
        let (at, source) = match self.terraform_settings(&files) {
            Some((at, source)) => (at, source.text().unwrap_or_default()),
            None => return self.root_module(folder, vec![inputs]),
        };
        let local = folder.join(source.split('?').next().unwrap_or_default());
        if !source.is_empty() && local.is_dir() {
            self.root_module(&local, vec![inputs])?;
            self.result.called.extend(self.result.root.iter().map(|root| root.folder.clone()));
            return Ok(());
        }
        let values = self.root_values(folder, vec![inputs])?;
        let value =
            merge(&values, false).unwrap_or_else(|| Value::derived(start, "merge", &values));
        self.add(Instance::alone(String::new(), Kind::Module(source), at, value));
        Ok(())
    }

    /// Notes the files of values that `extra_arguments` name, and returns the module's source.
    fn terraform_settings(&mut self, files: &[Scope]) -> Option<(Location, Value)> {
        let mut source = None;
        for file in files.iter().rev() {
            for settings in self.module_of(file).blocks("terraform", &[]) {
                if let Some(node) = settings.body.get("source") {
                    source = Some((node.at, self.evaluate(file, node)));
                }
                let extra = settings.body.blocks.iter().filter(|it| it.kind == "extra_arguments");
                extra.for_each(|arguments| self.note_var_files(file, arguments));
            }
        }
        source
    }

    fn note_var_files(&mut self, file: &Scope, extra: &Block) {
        let lists =
            [("arguments", "-var-file="), ("required_var_files", ""), ("optional_var_files", "")];
        for (key, prefix) in lists {
            let Some(node) = extra.body.get(key) else { continue };
            let list = self.evaluate(file, node);
            let texts = list.items().unwrap_or_default().iter().filter_map(Value::text);
            let folder = self.environment.root.folder();
            let paths = texts.filter_map(|text| Some(folder.join(text.strip_prefix(prefix)?)));
            self.unit_var_files.extend(paths.filter(|path| path.is_file()));
        }
    }

    fn terragrunt_file(&mut self, path: &Path) -> Result<Scope, Error> {
        let id = self.open(path)?;
        let file = &self.files[id];
        let folder = file.path.parent().unwrap_or(path).to_owned();
        let module = Module { folder, documents: vec![(id, Rc::clone(&file.document))] };
        Ok(Scope::of(self.add_module(module.into(), Inputs::Terragrunt)))
    }

    fn included(&mut self, scope: &Scope, include: &Block) -> Option<Scope> {
        let path = self.evaluate(scope, include.body.get("path")?).text()?;
        self.other_file(scope, &path)
    }

    fn other_file(&mut self, scope: &Scope, path: &str) -> Option<Scope> {
        let path = Some(self.module_of(scope).folder.join(path)).filter(|path| path.is_file())?;
        self.terragrunt_file(&path).map_err(|error| self.error.get_or_insert(error)).ok()
    }

    fn inputs(&mut self, file: &Scope) -> Value {
        let module = self.module_of(file);
        let node = module.documents[0].1.body.get("inputs");
        node.map_or_else(Value::null, |node| self.evaluate(file, node))
    }

    /// What `include` and `read_terragrunt_config` show of a file.
    fn exposed(&mut self, file: &Scope) -> Value {
        Value::object([("locals", self.locals(file)), ("inputs", self.inputs(file))])
    }

    pub(super) fn includes(&mut self, scope: &Scope, at: Location) -> Value {
        self.cached(scope, at, ("include", ""), |this, scope| {
            let mut named = Vec::new();
            for include in this.module_of(scope).blocks("include", &[]) {
                let file = this.included(scope, include)?;
                if include.labels.is_empty() {
                    return Some(this.exposed(&file));
                }
                named.push((include.label().to_owned(), this.exposed(&file)));
            }
            Some(Value::object(named))
        })
    }

    pub(super) fn terragrunt_function(
        &mut self,
        scope: &Scope,
        name: &str,
        arguments: &[Value],
    ) -> Option<Value> {
        if !self.is_terragrunt(scope) {
            return None;
        }
        let (unit, own) = (self.environment.root.folder(), self.module_of(scope));
        let fallback = arguments.get(1).cloned();
        let path: PathBuf = match name {
            "get_terragrunt_dir" | "get_original_terragrunt_dir" => unit.to_owned(),
            "get_parent_terragrunt_dir" if own.folder != unit => own.folder.clone(),
            "get_repo_root" | "get_path_to_repo_root" => repository_of(unit)?.to_owned(),
            "path_relative_to_include" if own.folder != unit => {
                unit.strip_prefix(&own.folder).ok()?.to_owned()
            }
            "find_in_parent_folders" => {
                let name = arguments.first().map_or(Some(TERRAGRUNT.into()), Value::text)?;
                let mut above = unit.ancestors().skip(1).map(|folder| folder.join(&name));
                let Some(found) = above.find(|path| path.exists()) else { return fallback };
                found
            }
            "read_terragrunt_config" => {
                let file = self.other_file(scope, &arguments.first()?.text()?);
                return file.map(|file| self.exposed(&file)).or(fallback);
            }
            _ => return None,
        };
        Some(path.to_str()?.into())
    }
}
