//! Tries edits one at a time, and keeps those that evaluation shows to be right.

use std::collections::BTreeSet;
use std::path::PathBuf;

use super::environment::{self, Environment, Evaluated, Root};
use super::eval::{Evaluation, Form, Value, evaluate};
use super::files::{Blocker, Files, Replacement, shown};
use super::pools::Pool;
use super::proof::{self, Intent};
use super::syntax::{FileId, Location};
use super::write::{self, Literal};
use super::{Edit, PoolId, Refusal, Target};
use crate::Error;

pub(super) struct Editor {
    pub files: Files,
    pub own: Evaluated,
    pub notes: Vec<String>,
    /// Why the state needs commands, if it does.
    pub manual_import: Option<String>,
    /// The file to save first, as it tells a rerun how to finish.
    pub saved_first: Option<FileId>,
    others: Vec<Evaluated>,
    top: PathBuf,
}

impl Editor {
    pub(super) fn open(target: &Target) -> Result<Self, Error> {
        let (mut files, environment) = (Files::default(), Environment::of(target)?);
        let own = Evaluated { evaluation: evaluate(&mut files, &environment)?, environment };
        let top = environment::top(&files, &own);
        let (notes, others) = (Vec::new(), Vec::new());
        Ok(Self { files, own, notes, manual_import: None, saved_first: None, others, top })
    }

    /// Finds the pool, and the other environments that an edit of it must leave alone.
    pub(super) fn locate(&mut self, id: PoolId, new_name: &str) -> Result<Pool, Blocker> {
        self.own.evaluation.doubt.clone().map_or(Ok(()), Err)?;
        self.others = environment::others(&mut self.files, &self.own, &self.top)?;
        let own = &self.own.environment;
        // With -var-file, the folder alone is an environment only if it is another cluster's.
        self.others.retain(|Evaluated { environment, evaluation }| {
            environment.root != own.root
                || !environment.var_files.is_empty()
                || environment.workspace.is_some()
                || Pool::all(evaluation, id.provider).iter().any(|pool| pool.is_elsewhere(id))
        });
        let found = Pool::find(&self.own.evaluation, id, new_name);
        let is_plain = matches!(own.root, Root::Folder(_)) && own.var_files.is_empty();
        for Evaluated { environment, evaluation } in &self.others {
            let uses_ours =
                environment.root == own.root || evaluation.called.contains(own.root.folder());
            let is_rival =
                found.is_err() || is_plain && uses_ours && environment.workspace.is_none();
            if let (true, Ok(pool)) = (is_rival, Pool::find(evaluation, id, new_name)) {
                return Err(pool.blocker(rival(environment, found.is_ok())));
            }
        }
        let pool = found?;
        if let Some(cluster) = id.cluster.filter(|_| pool.cluster.is_none()) {
            self.notes.push(format!(
                "{} was chosen by the pool's name alone; check that it belongs to cluster {cluster}",
                pool.address()
            ));
        }
        if let Some(workspace) = &self.own.evaluation.workspace {
            self.notes.push(format!(
                "the files were evaluated for workspace {workspace}; set TF_WORKSPACE if the cluster is another's"
            ));
        }
        Ok(pool)
    }

    /// Gives a setting the `wanted` value, at the first place where that has only the intended effect.
    /// `intent` is asked of each result.
    pub(super) fn set(
        &mut self,
        (key, value, block): (&str, &Value, Location),
        wanted: &Literal,
        intent: impl Fn(&Evaluation) -> Option<Intent>,
    ) -> Result<(), Blocker> {
        let mut first: Option<Blocker> = None;
        for candidate in write::candidates(value, wanted) {
            let Some(replacement) = candidate.replacement(&self.files) else { continue };
            let place = self.files.place(candidate.site.at);
            let objection = first.as_ref().map(|first| self.describe(first));
            match self.attempt(&[replacement], &intent) {
                Ok(()) => {
                    if let Some(why) = objection.filter(|_| candidate.site.form == Form::Reference)
                    {
                        self.notes.push(format!("{key} is now spelled out at {place}, and not changed where it came from ({why})"));
                    }
                    return Ok(());
                }
                // Going round a rule that forbids the value would defeat it.
                Err(blocker) if self.is_validation(&blocker) => return Err(blocker),
                Err(blocker) => first = first.or(Some(blocker)),
            }
        }
        Err(match first {
            Some(Blocker { at, reason }) => {
                Blocker { at, reason: format!("{key} has to change, but {reason}") }
            }
            None => write::unwritable(value, key, block),
        })
    }

    /// Keeps the replacements only if they do what `intent` makes of the result, and nothing else in
    /// this environment or any other.
    pub(super) fn attempt(
        &mut self,
        replacements: &[Replacement],
        intent: impl Fn(&Evaluation) -> Option<Intent>,
    ) -> Result<(), Blocker> {
        let Some(&(at, _)) = replacements.first() else { return Ok(()) };
        replacements.iter().try_for_each(|(at, _)| self.check_writable(*at))?;
        let touched = replacements.iter().map(|(at, _)| at.file).collect();
        let undo = self.files.apply(replacements).ok_or_else(|| no_effect(at))?;
        match self.prove(at, &touched, intent) {
            Ok(after) => {
                self.note_validations(&after);
                self.own.evaluation = after;
                Ok(())
            }
            Err(blocker) => {
                self.files.revert(undo);
                Err(blocker)
            }
        }
    }

    fn prove(
        &mut self,
        at: Location,
        touched: &BTreeSet<FileId>,
        intent: impl Fn(&Evaluation) -> Option<Intent>,
    ) -> Result<Evaluation, Blocker> {
        let after = evaluate(&mut self.files, &self.own.environment).map_err(|_| no_effect(at))?;
        let intent = intent(&after).ok_or_else(|| no_effect(at))?;
        proof::check(&self.own.evaluation, &after, &intent, at)?;
        for other in self.others.iter().filter(|other| !other.evaluation.files.is_disjoint(touched))
        {
            let now = evaluate(&mut self.files, &other.environment).map_err(|_| no_effect(at))?;
            if !proof::is_same(&other.evaluation, &now) {
                let reason =
                    format!("that would also change another environment, {}", other.environment);
                return Err(Blocker::at(at, reason));
            }
        }
        Ok(after)
    }

    fn check_writable(&self, at: Location) -> Result<(), Blocker> {
        let (file, Evaluated { environment, evaluation }) = (&self.files[at.file], &self.own);
        let is_in_module = file.path.parent().is_some_and(|it| evaluation.called.contains(it));
        let reason = if file.is_linked {
            "the file is a link to another folder, so other clusters may share it"
        } else if file.path.components().any(|part| part.as_os_str() == ".terraform") {
            "this is in a module that Terraform has downloaded"
        } else if is_in_module && !file.path.starts_with(environment.root.folder()) {
            "this module lies outside the root, so other environments may call it too"
        } else if !file.path.starts_with(&self.top) {
            "the file is outside the repository, so other clusters may share it"
        } else {
            return Ok(());
        };
        Err(Blocker::at(at, reason))
    }

    fn is_validation(&self, blocker: &Blocker) -> bool {
        self.own.evaluation.validations.values().any(|(at, _)| Some(*at) == blocker.at)
    }

    fn note_validations(&mut self, after: &Evaluation) {
        for (rule @ (variable, _), (_, new)) in &after.validations {
            let old = self.own.evaluation.validations.get(rule);
            let note = format!("check that the validation of {variable} allows the new values");
            if new.flag().is_none()
                && old.is_some_and(|(_, old)| old.digest != new.digest)
                && !self.notes.contains(&note)
            {
                self.notes.push(note);
            }
        }
    }

    fn place(&self, blocker: &Blocker) -> String {
        let root = match &self.own.environment.root {
            Root::Folder(path) | Root::Terragrunt(path) | Root::Eksctl(path) => path,
        };
        blocker.at.map_or_else(|| shown(root).display().to_string(), |at| self.files.place(at))
    }

    pub(super) fn describe(&self, blocker: &Blocker) -> String {
        format!("{}: {}", self.place(blocker), blocker.reason)
    }

    pub(super) fn refuse(&self, blocker: Blocker, manual_edit: String) -> Refusal {
        Refusal { place: self.place(&blocker), reason: blocker.reason, manual_edit }
    }

    pub(super) fn finish(self) -> Edit {
        let files = self.files.into_contents(&self.own.evaluation.files, self.saved_first);
        Edit { files, notes: self.notes, manual_import: self.manual_import }
    }
}

fn no_effect(at: Location) -> Blocker {
    Blocker::at(at, "an edit here does not have that effect alone")
}

/// `is_ours_too` if the environment that was named also defines the pool.
fn rival(environment: &Environment, is_ours_too: bool) -> String {
    match &environment.workspace {
        Some(name) => format!("the pool is that of workspace {name}; set TF_WORKSPACE={name}"),
        None if is_ours_too => format!(
            "the pool may be that of `--terraform {environment}`; name that, or if it is not, name an empty file with --var-file"
        ),
        None => format!("the pool is defined by `--terraform {environment}`; name that"),
    }
}
