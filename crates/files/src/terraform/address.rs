//! Renames a pool, and writes the `import` and `removed` blocks that bring it into Terraform's state.
//!
//! An import to an address that is in state is silently skipped, even if the object there is gone.
//! So the pool gets a new address to import to: another key, or another resource name. Each step
//! looks at what the files hold, and the import is saved first, so a rerun completes an edit that was
//! cut short between two files.

use std::rc::Rc;

use refit_model::words::shell_word;

use super::editor::Editor;
use super::eval::{Declaration, Evaluation, Form, Kind, Module};
use super::files::{Blocker, Replacement, shown};
use super::pools::{Name, Pool, Renaming};
use super::proof::Intent;
use super::syntax::{Block, Reference, starts_with};
use super::write::{self, Literal};
use super::{PoolChange, Provider, native};

const PLACEHOLDER: &str = "<CLUSTER>";
const ROTATION_NAME: &str = "temporary_name_for_rotation";

/// The cluster's part, and the pool's.
fn id_parts(pool: Option<&Pool>, change: &PoolChange) -> (String, String) {
    let (cluster, separator) = match change.provider {
        Provider::Aks => (change.cluster_id.as_deref(), "/agentPools/"),
        Provider::Gke => (change.cluster_id.as_deref(), "/"),
        Provider::Eks => (change.cluster.as_deref().or_else(|| pool?.cluster.as_deref()), ":"),
    };
    let cluster = cluster.unwrap_or(PLACEHOLDER).trim_end_matches('/');
    (cluster.to_owned(), format!("{separator}{}", change.new_name))
}

pub(super) fn import_id(pool: Option<&Pool>, change: &PoolChange) -> String {
    let (cluster, own) = id_parts(pool, change);
    cluster + &own
}

pub(super) fn rename(editor: &mut Editor, old: &Pool, change: &PoolChange) -> Result<(), Blocker> {
    check_new_name(&editor.own.evaluation, old, change)?;
    let had_old_name = old.name.matches(&change.old_name);
    if !old.name.matches(&change.new_name) {
        set_name(editor, old, change)?;
    }
    match &old.renaming {
        Renaming::Import => import(editor, old, change, had_old_name)?,
        Renaming::Reimport(address) => {
            let why = old.blocker("the module fixes the pool's address in the state");
            import_by_hand(editor, [address, address], old, change, &why);
        }
        Renaming::Free if old.is_default => editor.notes.push(
            "azurerm takes the first System pool that Azure lists for the default pool, and \
             replaces the cluster if its name differs; run `refit migrate --check-plan` before \
             you apply"
                .to_owned(),
        ),
        Renaming::Free | Renaming::Never(_) => {}
    }
    Ok(())
}

fn check_new_name(
    evaluation: &Evaluation,
    pool: &Pool,
    change: &PoolChange,
) -> Result<(), Blocker> {
    if let Renaming::Never(reason) = pool.renaming {
        return Err(pool.blocker(reason));
    }
    if matches!(pool.name, Name::Prefixed(_)) && !pool.name.matches(&change.new_name) {
        return Err(pool.blocker(
            "its name is a prefix and 26 digits, and Terraform would replace a pool of any other",
        ));
    }
    if pool.instance.path.iter().any(|step| step == "?") {
        return Err(pool.blocker("its address is not known, as a count or for_each is not"));
    }
    if pool.get(ROTATION_NAME).text().as_ref() == Some(&change.new_name) {
        return Err(pool.blocker(
            "the new name is the temporary_name_for_rotation, a pool that azurerm may take for its \
             own leftover and delete",
        ));
    }
    let is_rival = |other: &Pool| {
        let is_elsewhere =
            other.cluster.as_ref().zip(pool.cluster.as_ref()).is_some_and(|(a, b)| a != b);
        !other.is_default
            && !is_elsewhere
            && other.get("mode").text().is_some_and(|it| it == "System")
    };
    let pools = Pool::all(evaluation, change.provider);
    match pools.into_iter().find(is_rival).filter(|_| pool.is_default) {
        Some(other) => Err(other.blocker(
            "azurerm may take this System pool for the renamed default pool, and replace the cluster",
        )),
        None => Ok(()),
    }
}

/// The pool's instance moves to wherever the pool is found in `after`.
fn moved(pool: &Pool, after: &Pool) -> Intent {
    let [from, to] = [pool, after].map(|pool| pool.instance.address.clone());
    let changed = [pool.layout.name, ROTATION_NAME].map(|key| (from.clone(), pool.path_of(key)));
    Intent {
        moved: (from != to).then_some((from, Some(to))),
        changed: changed.into(),
        deleted: None,
    }
}

fn set_name(editor: &mut Editor, pool: &Pool, change: &PoolChange) -> Result<(), Blocker> {
    let intent = |after: &Evaluation| {
        let after = change.find(after).ok().filter(|it| it.name.matches(&change.new_name))?;
        let may_move = matches!(pool.renaming, Renaming::Import);
        Some(moved(pool, &after)).filter(|intent| may_move || intent.moved.is_none())
    };
    let (key, wanted) = (pool.layout.name, Literal::Text(change.new_name.clone()));
    editor.set((key, &pool.get(key), pool.at()), &wanted, intent)
}

fn import(
    editor: &mut Editor,
    old: &Pool,
    change: &PoolChange,
    had_old_name: bool,
) -> Result<(), Blocker> {
    let mut pool = change.find(&editor.own.evaluation)?;
    let begun = own_import(&editor.own.evaluation, &pool, change);
    if begun.is_none() && !had_old_name {
        editor.notes.push(format!(
            "{} already has the new name; if the plan creates it, import it with the id {}",
            pool.address(),
            import_id(Some(&pool), change)
        ));
        return Ok(());
    }
    let is_there = begun.is_some_and(|block| imports_to(&block, &pool));
    let mut result = Ok(());
    if is_there {
        finish_references(editor, &pool)?;
    } else if pool.instance.address == old.instance.address {
        result = change_key(editor, &pool, change).or_else(|_| change_label(editor, &pool, change));
        pool = change.find(&editor.own.evaluation)?;
    }
    match result.and_then(|()| write_blocks(editor, old, &pool, change)) {
        Ok(()) if is_there => {}
        Ok(()) => editor.notes.push(format!(
            "{} is now {}; the blocks that tell Terraform so need Terraform 1.7 or OpenTofu 1.10, \
             and can be deleted after the next apply",
            old.address(),
            pool.address()
        )),
        Err(why) => {
            import_by_hand(
                editor,
                [&old.instance.address, &pool.instance.address],
                &pool,
                change,
                &why,
            );
        }
    }
    if import_id(Some(&pool), change).starts_with(PLACEHOLDER) {
        let missing = match change.provider {
            Provider::Aks => "ARM id",
            Provider::Eks => "name",
            Provider::Gke => "PROJECT/LOCATION/NAME",
        };
        let note = format!("{PLACEHOLDER} in the import id stands for the cluster's {missing}");
        editor.notes.push(format!("{note}; fill it in before you plan"));
    }
    Ok(())
}

fn import_by_hand(
    editor: &mut Editor,
    [old, new]: [&str; 2],
    pool: &Pool,
    change: &PoolChange,
    why: &Blocker,
) {
    let (environment, id) = (&editor.own.environment, import_id(Some(pool), change));
    let var_files = environment.var_files.iter().map(|file| {
        let file = file.strip_prefix(environment.root.folder()).unwrap_or(file);
        format!("{} ", shell_word(&format!("-var-file={}", file.display())))
    });
    editor.notes.push(format!(
        "before the next plan, run in {folder}: {program} state rm {} && {program} import {}{} {}",
        shell_word(old),
        var_files.collect::<String>(),
        shell_word(new),
        shell_word(&id),
        folder = shown(environment.root.folder()).display(),
        program = environment.program(),
    ));
    editor.manual_import = Some(editor.describe(why));
}

fn root_blocks(evaluation: &Evaluation, kind: &str) -> Vec<Rc<Block>> {
    evaluation.root.iter().flat_map(|root| root.blocks(kind, &[]).cloned()).collect()
}

/// The import of the new pool, if an earlier run has written it.
fn own_import(evaluation: &Evaluation, pool: &Pool, change: &PoolChange) -> Option<Rc<Block>> {
    let (cluster, own) = id_parts(Some(pool), change);
    root_blocks(evaluation, "import").into_iter().find(|block| {
        let id = block.body.get("id").and_then(|id| id.text()?.strip_suffix(&own));
        id.is_some_and(|found| found == cluster || [found, &cluster].contains(&PLACEHOLDER))
    })
}

fn imports_to(block: &Block, pool: &Pool) -> bool {
    block.body.get("to").and_then(|to| to.path()).is_some_and(|path| path == pool.instance.path)
}

/// An import to the pool's present address, as an earlier migration leaves.
pub(super) fn import_to(evaluation: &Evaluation, pool: &Pool) -> Option<Rc<Block>> {
    root_blocks(evaluation, "import").into_iter().find(|block| imports_to(block, pool))
}

fn write_blocks(
    editor: &mut Editor,
    old: &Pool,
    pool: &Pool,
    change: &PoolChange,
) -> Result<(), Blocker> {
    let evaluation = &editor.own.evaluation;
    let Some(root) = &evaluation.root else { return Ok(()) };
    let id = import_id(Some(pool), change);
    let import =
        format!("import {{\n  to = {}\n  id = {}\n}}", pool.instance.address, native::quote(&id));
    let begun = own_import(evaluation, pool, change);
    let is_complete = begun.as_ref().is_some_and(|block| {
        let has_id = |written: &str| written == id || id.starts_with(PLACEHOLDER);
        imports_to(block, pool) && block.body.get("id").and_then(|it| it.text()).is_some_and(has_id)
    });
    let existing = begun.or_else(|| import_to(evaluation, old));
    // Beside the pool if that is in the root module, or else beside the call that leads to it.
    let call = pool.instance.path.get(1).filter(|_| pool.instance.path[0] == "module");
    let call = root.blocks("module", &[]).find(|block| Some(block.label()) == call.map(|it| &**it));
    let file = existing.as_ref().or(call).map_or(pool.instance.at.file, |block| block.at.file);

    let (mut replacements, mut appended) = (Vec::new(), String::new());
    match existing {
        Some(_) if is_complete => {}
        Some(block) => {
            let newline = crate::source::newline_of(editor.files[file].text());
            replacements.push((block.at, import.replace('\n', newline)));
        }
        None => appended = format!("\n{import}\n"),
    }
    // An old key needs no block: Terraform forgets an instance when it finds the object gone.
    let from = resource_path(old);
    let is_forgotten =
        |block: &Rc<Block>| block.body.get("from").and_then(|it| it.path()).as_ref() == Some(&from);
    if from != resource_path(pool) && !root.blocks("removed", &[]).any(is_forgotten) {
        let from = from.join(".");
        appended = format!(
            "{appended}\nremoved {{\n  from = {from}\n\n  lifecycle {{\n    destroy = false\n  }}\n}}\n"
        );
    }
    if !appended.is_empty() {
        replacements.push(write::append(&editor.files, file, &appended));
    }
    editor.saved_first = Some(file);
    editor.attempt(&replacements, |_| Some(Intent::default()))
}

/// The steps of the address without any keys, as a `removed` block takes it.
fn resource_path(pool: &Pool) -> Vec<String> {
    let Some(Declaration { block, calls, .. }) = &pool.instance.declaration else {
        return Vec::new();
    };
    let modules = calls.iter().flat_map(|call| ["module".to_owned(), call.clone()]);
    modules.chain(block.labels.iter().cloned()).collect()
}

fn moves_alone<'a>(
    pool: &'a Pool,
    change: &'a PoolChange,
) -> impl Fn(&Evaluation) -> Option<Intent> + 'a {
    |after| {
        let intent = moved(pool, &change.find(after).ok()?);
        intent.moved.is_some().then(|| Intent { changed: Vec::new(), ..intent })
    }
}

/// For `for_each` over a map whose keys are not the pools' names.
fn change_key(editor: &mut Editor, pool: &Pool, change: &PoolChange) -> Result<(), Blocker> {
    let each = pool.instance.declaration.as_ref().and_then(|it| it.each.as_ref());
    let mut key = each.ok_or_else(|| pool.blocker("it has no key"))?.key.clone();
    key.sites.retain(|site| site.form == Form::Key);
    let wanted = Literal::Text(successor(&key.text().unwrap_or_default(), change));
    editor.set(("its key", &key, pool.at()), &wanted, moves_alone(pool, change))
}

fn change_label(editor: &mut Editor, pool: &Pool, change: &PoolChange) -> Result<(), Blocker> {
    let (Some(Declaration { block, module, .. }), Kind::Resource(kind)) =
        (&pool.instance.declaration, &pool.instance.kind)
    else {
        return Err(pool.blocker("it is no resource"));
    };
    let label = (block.last_label.filter(|_| native::is_identifier(block.label())))
        .ok_or_else(|| pool.blocker("the resource has no valid name"))?;
    let new = unused_label(&editor.own.evaluation, pool, &successor(block.label(), change));
    let mut replacements = vec![(label, native::quote(&new))];
    replacements.extend(rename_references(module, [kind, block.label()], &new)?);
    editor.attempt(&replacements, moves_alone(pool, change))
}

/// Points at the pool what still refers to a resource that a `removed` block forgets.
fn finish_references(editor: &mut Editor, pool: &Pool) -> Result<(), Blocker> {
    let Some(Declaration { block, module, .. }) = &pool.instance.declaration else { return Ok(()) };
    let (own, mut replacements) = (resource_path(pool), Vec::new());
    for removed in root_blocks(&editor.own.evaluation, "removed") {
        let from = removed.body.get("from").and_then(|it| it.path()).unwrap_or_default();
        if let [.., kind, label] = &from[..]
            && from[..from.len() - 1] == own[..own.len() - 1]
            && module.blocks("resource", &[kind, label]).next().is_none()
        {
            replacements.extend(rename_references(module, [kind, label], block.label())?);
        }
    }
    editor.attempt(&replacements, |_| Some(Intent::default()))
}

fn rename_references(
    module: &Module,
    old: [&str; 2],
    new: &str,
) -> Result<Vec<Replacement>, Blocker> {
    let is_in = |kind: &str, reference: &Reference| {
        module.blocks(kind, &[]).find(|block| block.at.contains(reference.at)).cloned()
    };
    let mut replacements = Vec::new();
    for reference in module.references().filter(|reference| starts_with(&reference.path, &old)) {
        let import = is_in("import", reference);
        if let Some(import) = import.as_ref().filter(|block| block.body.get("for_each").is_some()) {
            return Err(Blocker::at(import.at, "this import has no single id"));
        }
        // A pending move would carry the old pool's state to the new address, and stop the import.
        if import
            .or_else(|| is_in("moved", reference))
            .or_else(|| is_in("removed", reference))
            .is_none()
        {
            let name = reference
                .name
                .ok_or_else(|| Blocker::at(reference.at, "this reference cannot be renamed"))?;
            replacements.push((name, new.to_owned()));
        }
    }
    Ok(replacements)
}

/// `web2` for `web`, and `this_web2` for `this` or `this_web`.
fn successor(label: &str, change: &PoolChange) -> String {
    let as_label = |name: &str| name.replace(|c: char| !c.is_ascii_alphanumeric(), "_");
    let (old, new) = (as_label(&change.old_name), as_label(&change.new_name));
    if refit_model::pool::generated_name_prefix(&change.new_name).is_some() {
        // Its 26 digits would make a poor label, so `unused_label` counts instead.
        label.trim_end_matches(|c: char| c.is_ascii_digit()).trim_end_matches('_').to_owned() + "_2"
    } else if as_label(label) == old && new.starts_with(|c: char| c.is_ascii_alphabetic()) {
        new
    } else {
        format!("{}_{new}", label.strip_suffix(&format!("_{old}")).unwrap_or(label))
    }
}

fn unused_label(evaluation: &Evaluation, pool: &Pool, base: &str) -> String {
    let Some(Declaration { block, module, .. }) = &pool.instance.declaration else {
        return base.into();
    };
    // An address that a moved or removed block mentions may still be in state.
    let blocks = evaluation.root.iter().chain([module]).flat_map(|module| module.all_blocks());
    let paths = blocks.flat_map(|other| match &*other.kind {
        "moved" | "removed" => {
            other.body.attributes.iter().filter_map(|(_, it)| it.path()).collect()
        }
        "resource" => vec![other.labels.clone()],
        _ => Vec::new(),
    });
    let paths: Vec<_> = paths.collect();
    let is_taken = |label: &str| {
        paths
            .iter()
            .flat_map(|path| path.windows(2))
            .any(|pair| pair[0] == block.labels[0] && pair[1] == label)
    };
    let (mut label, mut number) = (base.to_owned(), 1);
    while is_taken(&label) {
        number += 1;
        label = format!("{base}_{number}");
    }
    label
}
