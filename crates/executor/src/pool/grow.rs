//! Creates and grows pools. A step ends when the nodes are Ready, not when the provider reports success.

use std::cell::Cell;
use std::collections::BTreeSet;
use std::time::Duration;

use refit_model::drain::Options;
use refit_model::objects::Node;
use refit_model::pool::{Action, NewPool, Nodes, State};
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
                    let notes = Cell::new(Vec::<String>::new());
                    let is_finished = self
                        .write(async |cloud| {
                            notes.set(cloud.finish_copy(self.name, like, replaces).await?);
                            Ok(())
                        })
                        .await?;
                    if is_finished {
                        for note in notes.take() {
                            self.context.note(format!("{}: {note}", self.label()));
                        }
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

    /// In a migration, waits until the copy's nodes are Ready. They were once, but a resumed operation
    /// may find them gone.
    pub(super) async fn await_copy(&self) -> Result<(), Failure> {
        let copy = self.context.journal(|journal| {
            let mut earlier = journal.pool_tasks().take(journal.position);
            earlier.find_map(|task| match &task.action {
                Action::Create { spec, .. } if spec.like == self.name => Some(task.pool.clone()),
                _ => None,
            })
        });
        let Some(name) = &copy else { return Ok(()) };
        let copy = NodePoolClient { name, ..*self };
        let count = copy.get().await?.count;
        let ready =
            copy.nodes(&Nodes::All(None)).await?.iter().filter(|it| it.takes_pods()).count();
        if ready < count as usize { copy.await_nodes(count).await } else { Ok(()) }
    }

    /// A tag that stays does no harm to the cluster, so a refusal is only noted.
    pub(super) async fn untag(&self) -> Result<(), Failure> {
        let (mut backoff, mut is_accepted) = (provider_backoff(), false);
        while let Some(pool) = self.find().await? {
            match pool.state {
                State::Changing(what) => self.report_wait(what),
                _ if is_accepted || pool.creator.as_ref() != Some(&self.context.id) => break,
                _ => {
                    match self.write(async |cloud| cloud.remove_creator_tag(self.name).await).await
                    {
                        Err(Failure::Step(why)) => {
                            self.context.note(format!("the tag refit-operation stays on {why}"));
                            break;
                        }
                        accepted => is_accepted = accepted?,
                    }
                }
            }
            backoff.wait("the provider").await;
        }
        self.context.pod_finished(&self.label(), "done");
        Ok(())
    }

    async fn await_nodes(&self, count: u32) -> Result<(), Failure> {
        let mut backoff = provider_backoff();
        loop {
            let (pool, nodes) = (self.get().await?, self.nodes(&Nodes::All(None)).await?);
            // Only an autoscaler has a reason to lower the count. Otherwise the reply is wrong.
            let is_autoscaled = pool.settings.bounds.is_some_and(|it| it.min < it.max);
            let wanted = if is_autoscaled { count.min(pool.count) } else { count } as usize;
            let ready = nodes.iter().filter(|node| node.takes_pods()).count();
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
        let (replanner, (mut snapshot, settings)) =
            (self.context.replanner, self.planning_input().await?);
        self.context.journal(|journal| {
            for task in journal.pool_tasks().filter(|task| task.pool == source) {
                if let Action::Repoint(step) = &task.action {
                    step.assume_in(&mut snapshot);
                }
            }
        });
        let needed =
            replanner.nodes_needed(snapshot, settings, &names(&old), &names(&new), drain_options);
        let (needed, pool) = (needed.map_err(|problem| self.failure(problem))?, self.get().await?);
        let (needed, count) = (pool.round_up(needed.max(min_count)), pool.count);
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
