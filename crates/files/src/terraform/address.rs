//! Writes the `import` and `removed` blocks that bring a renamed pool into Terraform's state.
//!
//! An import to an address that is in state is silently skipped, even if the object there is
//! gone. So the resource gets a new address to import to, and the old one is forgotten. A default
//! pool has no address of its own, and a pool that keeps its name keeps its id: neither needs this.

use hcl_edit::Ident;

use super::changes::Changes;
use super::module::{Blocker, File, Module};
use super::pool::{Pool, PoolKind};
use super::syntax::{Node, Value, starts_with};
use super::{PoolChange, Provider, hcl};

const PLACEHOLDER: &str = "<CLUSTER>";

pub(super) fn import_id(pool: Option<&Pool>, change: &PoolChange) -> String {
    let name = &change.new_name;
    match change.provider {
        Provider::Aks => {
            let cluster = change.cluster_id.as_deref().unwrap_or(PLACEHOLDER);
            format!("{}/agentPools/{name}", cluster.trim_end_matches('/'))
        }
        Provider::Eks => {
            let cluster = change.cluster.as_deref().or_else(|| pool?.cluster.as_deref());
            format!("{}:{name}", cluster.unwrap_or(PLACEHOLDER))
        }
    }
}

pub(super) fn update(
    module: &Module,
    pool: &Pool,
    change: &PoolChange,
    changes: &mut Changes,
) -> Result<(), Blocker> {
    if change.old_name == change.new_name {
        return Ok(());
    }
    if pool.kind == PoolKind::AksDefault {
        changes.notes.push(
            "azurerm takes the first System pool that Azure lists for the default pool, and \
             replaces the cluster if its name differs; run `refit migrate --check-plan` before \
             you apply"
                .to_owned(),
        );
        return Ok(());
    }
    let id = import_id(Some(pool), change);
    let import = existing_import(module, pool)?;
    if pool.name == change.old_name {
        move_to_new_address(module, pool, change, import, changes)?;
    } else if let Some((file, node)) = import {
        if !matches!(&node.value, Value::Text(text) if text.starts_with(PLACEHOLDER)) {
            return Ok(());
        }
        if !id.starts_with(PLACEHOLDER) {
            changes.replace(file, node.span.clone(), hcl::quote(&id));
        }
    } else {
        changes.notes.push(format!(
            "{} already has the new name; if the plan creates it, import it with the id {id}",
            pool.address()
        ));
    }
    if id.starts_with(PLACEHOLDER) {
        let missing = if pool.kind == PoolKind::Eks { "name" } else { "ARM id" };
        let note = format!("{PLACEHOLDER} in the import id stands for the cluster's {missing}");
        changes.notes.push(format!("{note}; fill it in before you plan"));
    }
    Ok(())
}

/// The id of an import to the pool's present address, as an earlier migration leaves.
fn existing_import<'a>(
    module: &'a Module,
    pool: &Pool,
) -> Result<Option<(&'a File, &'a Node)>, Blocker> {
    let address = [pool.kind.resource_type(), pool.label()];
    let mut imports = module.blocks("import", &[]);
    imports.retain(|(_, block)| block.body.get("to").is_some_and(|to| to.refers_to(&address)));
    let Some((file, block)) = imports.pop() else { return Ok(None) };
    match block.body.get("id") {
        Some(id) if imports.is_empty() && block.body.get("for_each").is_none() => {
            Ok(Some((file, id)))
        }
        _ => Err(file.blocker(block.span.start, "this import has no single id; remove it")),
    }
}

fn move_to_new_address(
    module: &Module,
    pool: &Pool,
    change: &PoolChange,
    import: Option<(&File, &Node)>,
    changes: &mut Changes,
) -> Result<(), Blocker> {
    let (kind, old) = (pool.kind.resource_type(), pool.label());
    let new = unused_label(module, pool, change);
    rename(module, pool, &new, changes)?;

    let id = hcl::quote(&import_id(Some(pool), change));
    if let Some((file, node)) = import {
        changes.replace(file, node.span.clone(), id.clone());
    }
    let import = match import {
        Some(_) => String::new(),
        None => format!("\nimport {{\n  to = {kind}.{new}\n  id = {id}\n}}\n"),
    };
    let removed = format!(
        "\nremoved {{\n  from = {kind}.{old}\n\n  lifecycle {{\n    destroy = false\n  }}\n}}\n"
    );
    changes.append(pool.file, &(import + &removed));
    changes.notes.push(format!(
        "{kind}.{old} is now {kind}.{new}; the import and removed blocks need Terraform 1.7 or \
         OpenTofu 1.10, and can be deleted after the next apply"
    ));
    Ok(())
}

fn rename(module: &Module, pool: &Pool, new: &str, changes: &mut Changes) -> Result<(), Blocker> {
    let (kind, old) = (pool.kind.resource_type(), pool.label());
    let label = (pool.resource.last_label.clone())
        .filter(|_| Ident::try_new(old).is_ok())
        .ok_or_else(|| pool.blocker("the resource has no valid name"))?;
    changes.replace(pool.file, label, hcl::quote(new));

    let moves = module.blocks("moved", &[]);
    for (file, reference) in module.references() {
        // A pending move would carry the old pool's state to the new address, and stop the import.
        let is_in_move = (moves.iter())
            .any(|(home, block)| home.index == file.index && block.span.contains(&reference.start));
        if is_in_move || !starts_with(&reference.path, &[kind, old]) {
            continue;
        }
        let span = (reference.name_span.clone())
            .filter(|span| file.text().get(span.clone()) == Some(old))
            .ok_or_else(|| file.blocker(reference.start, "this reference cannot be renamed"))?;
        changes.replace(file, span, new.to_owned());
    }
    Ok(())
}

fn unused_label(module: &Module, pool: &Pool, change: &PoolChange) -> String {
    let as_label = |name: &str| name.replace(|c: char| !c.is_ascii_alphanumeric(), "_");
    let (old, new) = (as_label(&change.old_name), as_label(&change.new_name));
    let label = pool.label();
    let base = if as_label(label) == old && new.starts_with(|c: char| c.is_ascii_alphabetic()) {
        new
    } else {
        format!("{}_{new}", label.strip_suffix(&format!("_{old}")).unwrap_or(label))
    };
    // An address that a moved or removed block mentions may still be in state.
    let is_taken = |label: &str| {
        let address = [pool.kind.resource_type(), label];
        !module.blocks("resource", &address).is_empty()
            || module.references().any(|(_, to)| starts_with(&to.path, &address))
    };
    let (mut label, mut number) = (base.clone(), 1);
    while is_taken(&label) {
        number += 1;
        label = format!("{base}_{number}");
    }
    label
}
