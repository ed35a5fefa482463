//! Deletes NodeClaims, only just after their nodes were seen to be empty. Karpenter then ends the
//! machines.

use std::collections::BTreeSet;
use std::time::Duration;

use refit_client::wait;
use refit_model::karpenter::{NodeClaim, is_kept_by_owners};
use refit_model::objects::Node;
use refit_model::{Kind, words};

use super::launch::claim_prefix;
use super::{Migration, node_names};
use crate::context::{Direction, Failure};
use crate::pool;

impl Migration<'_> {
    /// Those of an old type that have a node, and if `named` is given one of those. A node that is
    /// annotated `do-not-disrupt` is left out, unless the user has waived that.
    pub(super) async fn old_claims(
        &self,
        named: Option<&BTreeSet<String>>,
    ) -> Result<Vec<NodeClaim>, Failure> {
        let mut nodes: Vec<Node> = self.context.list(Kind::Node).await?;
        nodes.retain(|node| {
            named.is_none_or(|named| named.contains(&node.metadata.name))
                && (self.task.drain_options.ignore_do_not_evict || !is_kept_by_owners(node))
        });
        let names: BTreeSet<String> = nodes.into_iter().map(|node| node.metadata.name).collect();
        let mut claims = self.claims().await?;
        claims.retain(|claim| {
            claim.is_outside(&self.task.instance_types) && names.contains(&claim.status.node_name)
        });
        Ok(claims)
    }

    pub(super) async fn remove(&self, named: Option<&BTreeSet<String>>) -> Result<(), Failure> {
        let (context, old) = (self.context, self.old_claims(named).await?);
        self.vacate(&old).await?;
        if !old.is_empty() {
            context.journal(|journal| journal.committed = Some(journal.position));
            context.store().await?;
        }
        self.delete(&old).await?;
        if named.is_none() {
            let mut left = self.claims().await?;
            left.retain(|claim| {
                claim.is_outside(&self.task.instance_types) && !claim.metadata.is_terminating()
            });
            if !left.is_empty() {
                let names = words::list(left.iter().map(|claim| &claim.metadata.name));
                context.note_problem(format!(
                    "NodeClaim {names} is still of an old type, and is left to Karpenter"
                ));
            }
        }
        Ok(())
    }

    pub(super) async fn cancel_removal(&self, direction: Direction) -> Result<(), Failure> {
        let context = self.context;
        if let Err(failure) = self.uncordon(direction).await {
            context.note_problem(failure.to_string());
        }
        if context.journal(|journal| journal.committed.map(|it| it + 1) != Some(journal.position)) {
            return Ok(());
        }
        context.note_problem(format!(
            "{} keeps the types {}, as the deletion of old nodes had begun; put them in its source. \
             Karpenter replaces any old node that is left",
            self.label(),
            self.task.instance_types.join(",")
        ));
        self.release().await
    }

    pub(super) async fn discard(&self, direction: Direction) -> Result<(), Failure> {
        let context = self.context;
        // The pods may have nowhere to go back to.
        if context.journal(|journal| journal.committed.is_some()) {
            return Ok(());
        }
        let (mut own, prefix) =
            (self.claims().await?, claim_prefix(&self.task.node_pool, &context.id));
        own.retain(|claim| claim.metadata.name.starts_with(&prefix));
        if own.is_empty() {
            return Ok(());
        }
        let stay = |why: &dyn std::fmt::Display| {
            self.failure(format!("its new nodes are left to Karpenter: {why}"))
        };
        if matches!(direction, Direction::Back { is_forced: true, .. }) {
            return Err(stay(&"the rollback is forced"));
        }
        self.vacate(&own).await.map_err(|failure| stay(&failure))?;
        self.delete(&own).await
    }

    async fn vacate(&self, claims: &[NodeClaim]) -> Result<(), Failure> {
        self.drain(claims).await?;
        pool::exclude_nodes(self.context, &self.task.node_pool, node_names(claims)).await?;
        // A pod may have arrived while the load balancers let go.
        self.drain(claims).await
    }

    async fn delete(&self, claims: &[NodeClaim]) -> Result<(), Failure> {
        let context = self.context;
        for NodeClaim { metadata, .. } in claims.iter().filter(|it| !it.metadata.is_terminating()) {
            context.delete(context.one(Kind::NodeClaim, &metadata.name), &metadata.uid).await?;
        }
        let uids: BTreeSet<&str> = claims.iter().map(|claim| &*claim.metadata.uid).collect();
        loop {
            let present = self.claims().await?;
            let left = present.iter().filter(|claim| uids.contains(&*claim.metadata.uid)).count();
            if left == 0 {
                context.pod_finished(&self.label(), "done");
                return Ok(());
            }
            let nodes = words::count(left, "node");
            context.pod_waits(&self.label(), format!("Karpenter is ending {nodes}"));
            wait(Duration::from_secs(1), "Karpenter").await;
        }
    }
}
