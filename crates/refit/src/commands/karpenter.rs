//! What `migrate`, `pool list` and `explain` do for Karpenter's NodePools.

use refit_app::WriteBack;
use refit_client::gitops::find_reconcilers;
use refit_client::{Api, SnapshotLoader, forbidden_as_empty};
use refit_executor::JournalStore;
use refit_model::Kind;
use refit_model::karpenter::{self, Action, NodePool, Task, node_pool_of};
use refit_model::objects::{Node, NodeOperator, NodeRequirement, Ownership};
use refit_model::plan::{self, NODE_NAMESPACE, Plan};
use refit_model::pool::{INSTANCE_TYPE, pool_labels};
use refit_model::snapshot::Snapshot;
use refit_model::source_edit::SourceEdit;
use refit_planner::karpenter::{Migration, is_node_pool, migrate, source_edit};
use refit_planner::pool::Inventory;
use refit_planner::scheduling::Cluster;

use crate::exit::{Error, Result};
use crate::write::WriteFlags;

/// Adds the NodePools and NodeClaims of a live cluster, if there are any and the caller may list them.
pub(super) async fn read(api: Option<&Api>, snapshot: &mut Snapshot) -> Result<()> {
    let Some(api) = api else { return Ok(()) };
    let mut info = snapshot.info.take().unwrap_or_default();
    let mut loader = SnapshotLoader::new(api).await?;
    loader.read_into(snapshot, &karpenter::KINDS, &[], None).await?;
    info.kinds.extend(loader.info().kinds.iter().cloned());
    snapshot.info = Some(info);
    Ok(())
}

/// The NodePool that the user means by `name`. A provider's pool of the same name comes first,
/// unless it is written `nodepool/NAME`. One that was not read counts only if it `is_changed`, as
/// its nodes are enough to compare sizes.
pub(super) fn named<'a>(
    name: &'a str,
    snapshot: &Snapshot,
    inventory: &Inventory,
    is_changed: bool,
) -> Option<&'a str> {
    let bare = name.strip_prefix("pool/").unwrap_or(name);
    let is_in_another = |node: &Node| {
        node_pool_of(node).is_none()
            && pool_labels().any(|key| node.metadata.label(key) == Some(bare))
    };
    let is_another = inventory.label.is_some()
        || (inventory.cloud.is_some() && inventory.pool(name).is_ok())
        || snapshot.nodes.values().any(is_in_another);
    let is_known = snapshot.karpenter.node_pools.contains_key(bare)
        || (is_changed && is_node_pool(snapshot, bare));
    name.strip_prefix("nodepool/").or((is_known && !is_another).then_some(bare))
}

/// Plans the migration, and finds the edit that `--write` asks for.
pub(super) async fn plan(
    api: Option<&Api>,
    cluster: &Cluster,
    inventory: &Inventory,
    mut migration: Migration,
    write: &WriteFlags,
) -> Result<(Plan, Option<Box<dyn WriteBack>>)> {
    if let Some((api, live)) =
        api.zip(cluster.snapshot.karpenter.node_pools.get(&migration.node_pool))
    {
        migration.is_reverted = is_reverted(api, live).await;
    }
    let plan = migrate(cluster, inventory, &migration).map_err(Error::bad_input)?;
    let edit = edit(api, &cluster.snapshot, &migration).await?;
    Ok((plan, write.prepare(api, edit).await?))
}

/// Whether Argo CD or Flux would revert a change by itself. `None` if its settings cannot be read.
async fn is_reverted(api: &Api, node_pool: &NodePool) -> Option<bool> {
    let deployer = Ownership::deployer_of(Kind::NodePool, &node_pool.metadata)?;
    let objects = [(karpenter::object(node_pool.name()), deployer)];
    let (_, reconciler) = find_reconcilers(api, &objects).await.pop_first()?;
    Some(reconciler.reverts_drift())
}

/// The value of `--to-size`, which becomes a requirement's values.
pub(super) fn instance_types(size: Option<&str>) -> Result<Vec<String>> {
    let mut values = Vec::<String>::new();
    for name in size.into_iter().flat_map(refit_model::pool::instance_types) {
        let (key, operator) = (INSTANCE_TYPE.to_owned(), NodeOperator::In);
        let requirement = NodeRequirement { key, operator, values: vec![name.to_owned()] };
        if name.is_empty() || requirement.flaw().is_some() {
            return Err(Error::bad_input(format!(
                "--to-size: {name:?} is no instance type; write it like m6i.large,m6a.large"
            )));
        }
        if !values.iter().any(|known| known == name) {
            values.push(name.to_owned());
        }
    }
    Ok(values)
}

/// The edit for `--write`. The source may still have the types from before a finished migration.
async fn edit(
    api: Option<&Api>,
    snapshot: &Snapshot,
    Migration { node_pool, instance_types, .. }: &Migration,
) -> Result<Option<SourceEdit>> {
    let live = snapshot.karpenter.node_pools.get(node_pool);
    let Some(live) = live.filter(|_| !instance_types.is_empty()) else { return Ok(None) };
    let mut records = Vec::new();
    if let Some(api) = api.filter(|_| live.instance_types() == Some(&instance_types[..])) {
        records = forbidden_as_empty(JournalStore::new(api).list(Some(NODE_NAMESPACE)).await)?;
    }
    let tasks = records.into_iter().flatten().flat_map(|record| record.journal.tasks);
    let earlier = tasks.filter_map(|task| match task {
        plan::Task::NodePool(Task {
            action: Action::SetInstanceTypes { before },
            node_pool: own,
            instance_types: after,
            ..
        }) if own == *node_pool && after == *instance_types => Some(before),
        _ => None,
    });
    Ok(Some(source_edit(live, instance_types, &earlier.collect::<Vec<_>>())))
}
