//! Deletes machines that never became nodes, so that others take their place.

use refit_executor::{NodePoolProvider, ProviderError, StoredJournal};
use refit_model::objects::Node;
use refit_model::pool::{Machine, ProviderIdSet};
use refit_model::words;
use refit_planner::autoscale::Autoscaler;
use tokio::time::timeout;

use super::{Controller, locks_pool};
use crate::nodes::pool_state::PROVIDER_TIMEOUT;

impl Controller<'_> {
    pub(super) async fn discard_unregistered(
        &mut self,
        cloud: &dyn NodePoolProvider,
        autoscaler: &Autoscaler,
        records: &[StoredJournal],
    ) {
        let nodes: Vec<&Node> = autoscaler.snapshot.nodes.values().collect();
        for state in &mut self.pools {
            let (pool, overdue) =
                (state.pool_name().to_owned(), state.overdue(&nodes, autoscaler.now));
            if overdue.is_empty() || records.iter().any(|record| locks_pool(record, &pool)) {
                continue;
            }
            let names = words::list(overdue.iter().map(|machine| &machine.name));
            let (reason, message) =
                match timeout(PROVIDER_TIMEOUT, discard(cloud, &pool, &overdue, &nodes)).await {
                    Err(_) | Ok(Err(ProviderError::Busy(_))) => continue,
                    Ok(Ok(())) => {
                        ("DeleteUnregistered", format!("Deleting {names}, which did not join"))
                    }
                    Ok(Err(why)) => (
                        "DeleteUnregisteredFailed",
                        format!("{names} did not join, and cannot be deleted: {why}"),
                    ),
                };
            state.record_discard(&overdue);
            self.leader.warning_event(&state.resource.subject(), reason, &message).await;
        }
    }
}

/// If the operator was given the wrong cluster, the machines are another cluster's working nodes.
/// So some machine of the provider's cluster must be a node here.
async fn discard(
    cloud: &dyn NodePoolProvider,
    pool: &str,
    machines: &[Machine],
    nodes: &[&Node],
) -> Result<(), ProviderError> {
    for other in cloud.pools().await? {
        let ids = ProviderIdSet::of(&cloud.machines(&other.name).await?);
        if nodes.iter().any(|node| ids.has(node)) {
            return cloud.discard_unregistered(pool, machines).await;
        }
    }
    Err(ProviderError::Refused(format!(
        "no machine of {} is a node of this cluster",
        cloud.reference()
    )))
}
