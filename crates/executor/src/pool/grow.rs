//! Creates and grows pools. A step ends when the nodes are Ready, not when the provider reports success.

use std::collections::BTreeSet;
use std::time::Duration;

use refit_model::drain::Options;
use refit_model::objects::Node;
use refit_model::pool::{NewPool, Nodes, State};
use refit_model::words;

use super::client::{NodePoolClient, provider_backoff};
use super::drain::names;
use super::load_balancers;
use crate::context::{Direction, Failure};
use crate::drain::pods_on_nodes;

impl NodePoolClient<'_> {
    pub(super) async fn create(&self, spec: &NewPool) -> Result<(), Failure> {
        let (id, mut backoff) = (&self.context.id, provider_backoff());
        loop {
            match self.find().await? {
                Some(pool) if pool.creator.as_ref() == Some(id) => {
                    self.await_nodes(spec.count).await?;
                    let (like, replaces) = (&spec.like, spec.replaces_original());
                    if self
                        .write(async |cloud| cloud.finish_copy(self.name, like, replaces).await)
                        .await?
                    {
                        return Ok(());
                    }
                }
                Some(_) => return Err(self.failure("someone else has created a pool of this name")),
                None => {
                    _ = self.write(async |cloud| cloud.create(self.name, spec, id).await).await?
                }
            }
            backoff.wait("the provider").await;
        }
    }

    pub(super) async fn grow(&self, count: u32) -> Result<(), Failure> {
        let mut backoff = provider_backoff();
        while self.get().await?.count < count {
            self.write(async |cloud| cloud.grow(self.name, count).await).await?;
            backoff.wait("the provider").await;
        }
        self.await_nodes(count).await
    }

    async fn await_nodes(&self, count: u32) -> Result<(), Failure> {
        let mut backoff = provider_backoff();
        loop {
            let (pool, nodes) = (self.get().await?, self.nodes(&Nodes::All(None)).await?);
            let (ready, wanted) = (
                nodes.iter().filter(|node| node.takes_pods()).count(),
                count.min(pool.count) as usize,
            );
            self.read(async |cloud| {
                nodes.iter().try_for_each(|node| cloud.verify_node(self.name, node))
            })
            .await?;
            let readiness = format!("{ready} of {} ready", words::count(wanted, "node"));
            match pool.state {
                State::Changing(what) => self.report_wait(format!("{readiness}; {what}")),
                State::Deleting => return Err(self.failure("someone else is deleting it")),
                _ if ready >= wanted => break self.context.pod_finished(&self.label(), &readiness),
                State::Failed(why) => {
                    return Err(
                        self.failure(format!("{readiness}, and its provider has given up: {why}"))
                    );
                }
                State::Short(why) => self.report_wait(format!("{readiness}; {why}")),
                State::Settled => self.report_wait(readiness),
            }
            backoff.wait("the provider").await;
        }
        Ok(())
    }

    pub(super) async fn fit(
        &self,
        source: &str,
        min_count: u32,
        drain_options: &Options,
    ) -> Result<(), Failure> {
        // An earlier run may have been interrupted while the provider was adding nodes.
        self.await_nodes(self.get().await?.count).await?;
        let all = Nodes::All(None);
        let cordoned: Vec<Node> =
            self.nodes(&all).await?.into_iter().filter(|node| node.spec.unschedulable).collect();
        if !cordoned.is_empty() {
            // An earlier run was removing these nodes, and they may be needed by now.
            self.uncordon(
                &all,
                Direction::Back { timeout: Duration::from_mins(30), is_forced: false },
            )
            .await?;
            load_balancers::include(self.context, &cordoned).await?;
        }
        let (old, new) =
            (NodePoolClient { name: source, ..*self }.nodes(&all).await?, self.nodes(&all).await?);
        let (replanner, (snapshot, settings)) =
            (self.context.replanner, self.planning_input().await?);
        let needed =
            replanner.nodes_needed(snapshot, settings, &names(&old), &names(&new), drain_options);
        let (needed, count) = (
            needed.map_err(|problem| self.failure(problem))?.max(min_count),
            self.get().await?.count,
        );
        if needed != count {
            self.context.note(format!(
                "on their real size, pool {} needs {needed} nodes and not {count}",
                self.name
            ));
        }
        if needed > count {
            return self.grow(needed).await;
        }
        let pods = pods_on_nodes(self.context, new.iter().map(|node| &node.metadata.name)).await?;
        let busy: BTreeSet<String> = pods.into_iter().map(|pod| pod.spec.node_name).collect();
        let mut candidates: Vec<&Node> = new.iter().collect();
        candidates.sort_by_key(|node| !node.spec.unschedulable);
        let surplus = &replanner.nodes_to_remove(
            &candidates,
            new.len().saturating_sub(needed as usize),
            &busy,
        ) - &busy;
        if !surplus.is_empty() {
            let surplus = Nodes::Named(surplus);
            self.drain(&surplus, drain_options).await?;
            self.remove(&surplus, false).await?;
        }
        Ok(())
    }
}
