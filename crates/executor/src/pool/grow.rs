//! Brings a pool's nodes into being. A provider that calls its work done proves nothing: only nodes
//! that are ready count.

use std::collections::BTreeSet;
use std::time::Duration;

use refit_model::drain::Options;
use refit_model::objects::Node;
use refit_model::pool::{NewPool, Nodes, State};
use refit_model::words;

use super::balancers;
use super::client::{Pause, Target};
use super::empty::names;
use crate::context::{Direction, Failure};
use crate::drain::pods_on_nodes;

impl Target<'_> {
    pub(super) async fn create(&self, spec: &NewPool) -> Result<(), Failure> {
        let (id, mut pause) = (&self.context.id, Pause::new());
        loop {
            match self.find().await? {
                Some(pool) if pool.creator.as_ref() == Some(id) => {
                    return self.await_nodes(spec.count).await;
                }
                Some(_) => return Err(self.failure("someone else has created a pool of this name")),
                None => {
                    _ = self.write(async |cloud| cloud.create(self.name, spec, id).await).await?
                }
            }
            pause.take().await;
        }
    }

    pub(super) async fn grow(&self, count: u32) -> Result<(), Failure> {
        let mut pause = Pause::new();
        while self.get().await?.count < count {
            self.write(async |cloud| cloud.grow(self.name, count).await).await?;
            pause.take().await;
        }
        self.await_nodes(count).await
    }

    async fn await_nodes(&self, count: u32) -> Result<(), Failure> {
        let mut pause = Pause::new();
        loop {
            let (pool, nodes) = (self.get().await?, self.nodes(&Nodes::All(None)).await?);
            let (ready, wanted) = (
                nodes.iter().filter(|node| node.takes_pods()).count(),
                count.min(pool.count) as usize,
            );
            // A custom image's user data may spell out the name of the group that it was made for.
            let mut groups =
                nodes.iter().filter_map(|node| node.metadata.label("eks.amazonaws.com/nodegroup"));
            if let Some(other) = groups.find(|group| *group != self.name) {
                return Err(self
                    .failure(format!("its launch template labels its nodes as those of {other}")));
            }
            let tally = format!("{ready} of {} ready", words::count(wanted, "node"));
            match pool.state {
                State::Changing(what) => self.waits(format!("{tally}; {what}")),
                State::Deleting => return Err(self.failure("someone else is deleting it")),
                _ if ready >= wanted => break self.context.pod_finished(&self.label(), &tally),
                State::Failed(why) => {
                    return Err(
                        self.failure(format!("{tally}, and its provider has given up: {why}"))
                    );
                }
                State::Short(why) => self.waits(format!("{tally}; {why}")),
                State::Settled => self.waits(tally),
            }
            pause.take().await;
        }
        Ok(())
    }

    pub(super) async fn fit(
        &self,
        source: &str,
        least: u32,
        moving: &Options,
    ) -> Result<(), Failure> {
        // An earlier run may have been cut off while the provider was at work.
        self.await_nodes(self.get().await?.count).await?;
        let all = Nodes::All(None);
        let cordoned: Vec<Node> =
            self.nodes(&all).await?.into_iter().filter(|node| node.spec.unschedulable).collect();
        if !cordoned.is_empty() {
            // Or while it gave up nodes, which may be needed by now.
            self.uncordon(
                &all,
                Direction::Back { patience: Duration::from_mins(30), is_forced: false },
            )
            .await?;
            balancers::include(self.context, &cordoned).await?;
        }
        let (old, new) =
            (Target { name: source, ..*self }.nodes(&all).await?, self.nodes(&all).await?);
        let (replanner, (snapshot, settings)) =
            (self.context.replanner, self.planning_input().await?);
        let needed = replanner.nodes_needed(snapshot, settings, &names(&old), &names(&new), moving);
        let (needed, count) =
            (needed.map_err(|problem| self.failure(problem))?.max(least), self.get().await?.count);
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
            let surplus = Nodes::These(surplus);
            self.empty(&surplus, moving).await?;
            self.remove(&surplus, false).await?;
        }
        Ok(())
    }
}
