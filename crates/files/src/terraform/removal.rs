//! Deletes the definition of a pool whose pods have moved to another.

use super::editor::Editor;
use super::eval::{Declaration, Evaluation, Form, Value};
use super::files::{Blocker, Replacement};
use super::pools::Pool;
use super::proof::Intent;
use super::syntax::{Location, starts_with};
use super::{PoolId, address, write};

pub(super) fn remove(editor: &mut Editor, id: PoolId) -> Result<(), Blocker> {
    let pool = editor.locate(id, id.name)?;
    if pool.is_default {
        return Err(pool.blocker(
            "the pool is part of its cluster's definition, as a default_node_pool is, and Terraform \
             would replace the cluster without it; migrate it with --to-size",
        ));
    }
    let address = &pool.instance.address;
    let intent = |after: &Evaluation| {
        Pool::find(after, id, id.name).err()?;
        Some(if pool.path.is_empty() {
            Intent { moved: Some((address.clone(), None)), ..Intent::default() }
        } else {
            Intent { deleted: Some((address.clone(), pool.path.clone())), ..Intent::default() }
        })
    };
    let import = address::import_to(&editor.own.evaluation, &pool).map(|block| block.at);
    editor.saved_first = import.map(|at| at.file);
    let mut first = None;
    for at in places(&pool) {
        let deletions = [at].into_iter().chain(import).map(|at| write::deletion(&editor.files, at));
        let result = check_unused(&pool, at, import).and_then(|()| {
            let deletions: Option<Vec<Replacement>> = deletions.collect();
            deletions.ok_or_else(|| Blocker::at(at, "this shares its lines with something else"))
        });
        match result.and_then(|deletions| editor.attempt(&deletions, intent)) {
            Ok(()) => return Ok(()),
            Err(blocker) => first = first.or(Some(blocker)),
        }
    }
    Err(first.unwrap_or_else(|| pool.blocker("no single entry defines the pool")))
}

/// The entries that the pool may come from, and then its whole block.
fn places(pool: &Pool) -> Vec<Location> {
    let entries = |value: &Value| -> Vec<_> {
        value.sites.iter().filter(|site| site.form == Form::Entry).map(|site| site.at).collect()
    };
    if !pool.path.is_empty() {
        return entries(&pool.instance.value.get(&pool.path));
    }
    match &pool.instance.declaration {
        Some(Declaration { each: Some(each), block, .. }) => {
            [entries(&each.value), vec![block.at]].concat()
        }
        Some(Declaration { block, .. }) => vec![block.at],
        None => Vec::new(),
    }
}

/// Terraform rejects a reference to a deleted block even where it is never evaluated.
fn check_unused(pool: &Pool, deleted: Location, import: Option<Location>) -> Result<(), Blocker> {
    let declaration = pool.instance.declaration.as_ref().filter(|it| it.block.at == deleted);
    let Some(Declaration { block, module, .. }) = declaration else { return Ok(()) };
    let root = (block.kind == "module").then(|| block.kind.clone());
    let own: Vec<_> = root.into_iter().chain(block.labels.iter().cloned()).collect();
    let mut uses = module.references().filter(|reference| starts_with(&reference.path, &own));
    match uses.find(|reference| import.is_none_or(|import| !import.contains(reference.at))) {
        Some(reference) => {
            Err(Blocker::at(reference.at, format!("{} is used here", pool.address())))
        }
        None => Ok(()),
    }
}
