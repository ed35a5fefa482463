//! Updates Terraform, Terragrunt or eksctl files after a node pool has been replaced, scaled or removed.
//!
//! The files are evaluated, and each value remembers the places that it came through. An edit tries
//! those places in turn, splicing bytes, and keeps the first at which a new evaluation shows that the
//! pool has changed and nothing else has, in this environment or in any other that shares the file.

mod address;
mod data;
mod editor;
mod environment;
mod eval;
mod fields;
mod files;
mod folder;
mod native;
mod plan_file;
mod pools;
mod proof;
mod removal;
mod syntax;
mod write;

use std::path::PathBuf;

use self::editor::Editor;
use self::eval::Evaluation;
use self::fields::Extent;
use self::files::Blocker;
pub use self::plan_file::{Destruction, check_plan};
use self::pools::{Pool, Renaming};
use crate::Error;
use crate::edited_file::{self, EditedFile};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Provider {
    Aks,
    Eks,
    Gke,
}

/// The files that define a cluster.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Target {
    /// A root module, a Terragrunt unit, or an eksctl config.
    pub path: PathBuf,
    /// As Terraform's `-var-file`.
    pub var_files: Vec<PathBuf>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct PoolChange {
    pub provider: Provider,
    /// The cloud's name for the cluster. It tells apart pools of the same name.
    pub cluster: Option<String>,
    /// The ARM id of an AKS cluster, or `PROJECT/LOCATION/NAME` on GKE, for import ids.
    pub cluster_id: Option<String>,
    pub old_name: String,
    /// Equal to `old_name` when the name is kept.
    pub new_name: String,
    /// Where it is known. Files that disagree may lack some of their values.
    pub old_size: Option<String>,
    /// Several instance types are parted by commas.
    pub size: String,
    /// Here and below, totals over the pool's zones.
    pub count: u32,
    /// The count that the new pool was created with.
    pub initial_count: u32,
    /// How many zones it has. The files of a GKE pool count per zone.
    pub zones: u32,
    /// The minimum and maximum, only when they changed.
    pub bounds: Option<(u32, u32)>,
    /// Only when it changed.
    pub disk_gib: Option<u32>,
    pub disk_type: Option<String>,
    /// Like `arm64`, unless it is known to be the old pool's.
    pub architecture: Option<String>,
    /// On EKS, only when it is known to have changed.
    pub ami_type: Option<String>,
}

/// A pool to look for in the files.
#[derive(Debug, Clone, Copy)]
pub struct PoolId<'a> {
    pub provider: Provider,
    /// The cloud's name for the cluster. It tells apart pools of the same name.
    pub cluster: Option<&'a str>,
    pub name: &'a str,
}

impl PoolChange {
    fn id(&self) -> PoolId<'_> {
        PoolId { provider: self.provider, cluster: self.cluster.as_deref(), name: &self.old_name }
    }

    /// How to define the new pool beside the old, which is left to the user. One line.
    pub fn manual_addition(&self) -> String {
        let [like, id] =
            [&self.old_name, &address::import_id(None, self)].map(|it| native::quote(it));
        let settings = fields::describe(None, self, Extent::Everything);
        format!(
            "copy the definition of pool {like}, set {settings}, and import it with the id {id}"
        )
    }

    /// The pool of the old name or, in files that already hold the edit, of the new one.
    fn find(&self, evaluation: &Evaluation) -> Result<Pool, Blocker> {
        Pool::find(evaluation, self.id(), &self.new_name)
    }
}

/// One pool's part of an edit.
#[derive(Clone, Copy)]
pub enum PoolEdit<'a> {
    Replace(&'a PoolChange),
    /// Only the count and the bounds change.
    Scale(&'a PoolChange),
    Remove(PoolId<'a>),
}

impl PoolEdit<'_> {
    /// The error comes with the edit to make by hand.
    fn make(self, editor: &mut Editor) -> Result<(), (Blocker, String)> {
        let (change, extent) = match self {
            Self::Replace(change) => (change, Extent::Everything),
            Self::Scale(change) => (change, Extent::Counts),
            Self::Remove(id) => {
                let name = native::quote(id.name);
                let edit = format!("delete the definition of pool {name}, and what refers to it");
                return removal::remove(editor, id).map_err(|blocker| (blocker, edit));
            }
        };
        let pool = editor.locate(change.id(), &change.new_name);
        let pool = pool.map_err(|blocker| (blocker, manual_edit(None, change, extent)))?;
        let renamed = if change.old_name == change.new_name {
            Ok(())
        } else {
            address::rename(editor, &pool, change)
        };
        let updated = renamed.and_then(|()| fields::update(editor, change, extent));
        updated.map_err(|blocker| (blocker, manual_edit(Some(&pool), change, extent)))
    }
}

/// Why an edit cannot be made safely, and what to do instead.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Refusal {
    /// `file:line`, or the folder.
    pub place: String,
    pub reason: String,
    /// One line.
    pub manual_edit: String,
}

/// Edited copies of files, not yet saved.
pub struct Edit {
    files: Vec<EditedFile>,
    notes: Vec<String>,
    manual_import: Option<String>,
}

impl Edit {
    /// The outer error is bad input: an unreadable folder, or a syntax error.
    pub fn plan(target: &Target, change: &PoolChange) -> Result<Result<Edit, Refusal>, Error> {
        Ok(Self::plan_all(target, &[PoolEdit::Replace(change)])?.map_err(|(_, refusal)| refusal))
    }

    /// Takes the pool's definition out of the files. The errors are those of [`Self::plan`].
    pub fn plan_removal(target: &Target, id: PoolId) -> Result<Result<Edit, Refusal>, Error> {
        Ok(Self::plan_all(target, &[PoolEdit::Remove(id)])?.map_err(|(_, refusal)| refusal))
    }

    /// Makes each edit on top of those before it. A refusal comes with its edit's index.
    pub fn plan_all(
        target: &Target,
        edits: &[PoolEdit],
    ) -> Result<Result<Edit, (usize, Refusal)>, Error> {
        let mut editor = Editor::open(target)?;
        for (index, edit) in edits.iter().enumerate() {
            if let Err((blocker, manual_edit)) = edit.make(&mut editor) {
                return Ok(Err((index, editor.refuse(blocker, manual_edit))));
            }
        }
        Ok(Ok(editor.finish()))
    }

    /// Why no `import` block could be written, if the state needs the commands that a note gives.
    pub fn manual_import(&self) -> Option<&str> {
        self.manual_import.as_deref()
    }

    /// A unified diff. It shows no other value of the files, as any may be a secret.
    pub fn diff(&self) -> String {
        self.files.iter().map(EditedFile::diff).collect()
    }

    pub fn changes(&self) -> Vec<crate::FileChange> {
        self.files.iter().filter_map(EditedFile::change).collect()
    }

    /// What the user must still know or do.
    pub fn notes(&self) -> &[String] {
        &self.notes
    }

    /// Writes nothing if any file that was read has changed since.
    pub fn save(&self) -> Result<(), Error> {
        edited_file::save_all(&self.files)
    }
}

fn manual_edit(pool: Option<&Pool>, change: &PoolChange, extent: Extent) -> String {
    let old_name = native::quote(&change.old_name);
    let target = pool.map_or_else(|| format!("the definition of pool {old_name}"), Pool::address);
    let settings = fields::describe(pool, change, extent);
    let needs_no_import = pool.is_some_and(|pool| matches!(pool.renaming, Renaming::Free));
    if change.old_name == change.new_name || needs_no_import {
        return format!("in {target}, set {settings}");
    }
    let unless = if pool.is_none() && change.provider == Provider::Aks {
        ", unless it is the default_node_pool,"
    } else {
        ""
    };
    let id = native::quote(&address::import_id(pool, change));
    format!(
        "in {target}, set {settings}; then{unless} run `terraform state rm` on its address and \
         `terraform import` it with the id {id}"
    )
}
