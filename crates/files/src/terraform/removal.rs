//! Deletes the resource of a pool whose pods have moved to another.

use super::PoolId;
use super::changes::Changes;
use super::module::{Blocker, Module};
use super::pool::{Pool, PoolKind};
use super::syntax::starts_with;

pub(super) fn changes(module: &Module, id: PoolId) -> Result<Changes, Blocker> {
    module.check_supported()?;
    let pool = Pool::find(module, id, id.name)?;
    if pool.kind == PoolKind::AksDefault {
        return Err(pool.blocker(
            "azurerm needs a default_node_pool, and replaces the cluster if that is gone; \
             migrate it with --to-size",
        ));
    }
    let address = [pool.kind.resource_type(), pool.label()];
    if let Some((file, reference)) =
        module.references().find(|(_, to)| starts_with(&to.path, &address))
    {
        return Err(file.blocker(reference.start, format!("{} is used here", pool.address())));
    }
    let (span, text) = (&pool.resource.span, pool.file.text());
    let end = text.len() - text[span.end..].trim_start().len();
    let mut changes = Changes::default();
    changes.notes.extend(pool.unverified_cluster_note(id.cluster));
    changes.replace(pool.file, span.start..end, String::new());
    Ok(changes)
}
