//! Updates a Terraform root module after a node pool has been replaced or removed.
//!
//! Values are changed where they are really set, by splicing bytes. The result is parsed and
//! planned again, and refused unless its structure is intact and nothing is left to change.

mod address;
mod changes;
mod fields;
mod folder;
mod hcl;
mod json;
mod module;
mod plan_file;
mod pool;
mod removal;
mod syntax;
mod trace;

use std::path::Path;

use self::changes::Changes;
use self::module::{Blocker, Module};
pub use self::plan_file::{Destruction, check_plan};
use self::pool::{Pool, PoolKind};
use crate::Error;
use crate::edited_file::{self, EditedFile};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Provider {
    Aks,
    Eks,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct PoolChange {
    pub provider: Provider,
    /// The cloud's name for the cluster. It tells apart pools of the same name.
    pub cluster: Option<String>,
    /// The ARM id of an AKS cluster, for import ids.
    pub cluster_id: Option<String>,
    pub old_name: String,
    /// Equal to `old_name` when the name is kept.
    pub new_name: String,
    pub size: String,
    pub count: u32,
    /// The minimum and maximum, only when they changed.
    pub bounds: Option<(u32, u32)>,
    /// Only when it changed.
    pub disk_gib: Option<u32>,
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
    /// The pool of the old name or, in files that already hold the edit, of the new one.
    fn find<'a>(&self, module: &'a Module) -> Result<Pool<'a>, Blocker> {
        let id = PoolId {
            provider: self.provider,
            cluster: self.cluster.as_deref(),
            name: &self.old_name,
        };
        Pool::find(module, id, &self.new_name)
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
}

impl Edit {
    /// The outer error is bad input: an unreadable folder, or a syntax error.
    pub fn plan(dir: &Path, change: &PoolChange) -> Result<Result<Edit, Refusal>, Error> {
        let mut module = Module::read(dir)?;
        let pool = match module.check_supported().and_then(|()| change.find(&module)) {
            Ok(pool) => pool,
            Err(blocker) => return Ok(Err(refusal(blocker, manual_edit(None, change)))),
        };
        let manual_edit = manual_edit(Some(&pool), change);
        let edited = changes(&module, &pool, change).and_then(|changes| {
            changes::apply(&mut module, &changes.splices)?;
            check_idempotent(&module, change)?;
            Ok(changes.notes)
        });
        Ok(match edited {
            Ok(notes) => Ok(Self { files: module.into_contents(), notes }),
            Err(blocker) => Err(refusal(blocker, manual_edit)),
        })
    }

    /// Takes the pool's resource out of the files. The errors are those of [`Self::plan`].
    pub fn plan_removal(dir: &Path, id: PoolId) -> Result<Result<Edit, Refusal>, Error> {
        let mut module = Module::read(dir)?;
        let edited = removal::changes(&module, id).and_then(|changes| {
            changes::apply(&mut module, &changes.splices)?;
            Ok(changes.notes)
        });
        Ok(match edited {
            Ok(notes) => Ok(Self { files: module.into_contents(), notes }),
            Err(blocker) => {
                let name = hcl::quote(id.name);
                Err(refusal(
                    blocker,
                    format!("delete the definition of pool {name}, and what refers to it"),
                ))
            }
        })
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

fn changes(module: &Module, pool: &Pool, change: &PoolChange) -> Result<Changes, Blocker> {
    let mut changes = Changes::default();
    pool.check_new_name(module, change)?;
    changes.notes.extend(pool.unverified_cluster_note(change.cluster.as_deref()));
    fields::update(module, pool, change, &mut changes)?;
    address::update(module, pool, change, &mut changes)?;
    Ok(changes)
}

fn check_idempotent(module: &Module, change: &PoolChange) -> Result<(), Blocker> {
    let left = changes(module, &change.find(module)?, change)?;
    left.splices.first().map_or(Ok(()), |(file, splice)| {
        let reason = "the edited value does not read back as it was written";
        Err(module.files[*file].blocker(splice.range.start, reason))
    })
}

fn refusal(Blocker { place, reason }: Blocker, manual_edit: String) -> Refusal {
    Refusal { place, reason, manual_edit }
}

fn manual_edit(pool: Option<&Pool>, change: &PoolChange) -> String {
    let old_name = hcl::quote(&change.old_name);
    let target = pool.map_or_else(|| format!("the definition of pool {old_name}"), Pool::address);
    let settings = fields::describe_settings(change);
    let kind = pool.map(|pool| pool.kind);
    if change.old_name == change.new_name || kind == Some(PoolKind::AksDefault) {
        return format!("in {target}, set {settings}");
    }
    let unless = if kind.is_none() && change.provider == Provider::Aks {
        ", unless it is the default_node_pool,"
    } else {
        ""
    };
    let id = hcl::quote(&address::import_id(pool, change));
    format!(
        "in {target}, set {settings}; then{unless} run `terraform state rm` on its address and \
         `terraform import` it with the id {id}"
    )
}
