//! Has a provider delete nodes or a whole pool. It is told to only just after they were seen empty.

use std::time::Duration;

use refit_model::drain::Options;
use refit_model::journal::Journal;
use refit_model::plan;
use refit_model::pool::{Action, Machine, Nodes, ProviderIdSet, State, Task};
use tokio::time::sleep;

use super::balancers;
use super::client::{Pause, Target};
use crate::context::{Context, Failure};

/// How long a provider is given to act on a request whose answer was not waited for.
const ORDER_SHOWS_IN: Duration = Duration::from_secs(30);

/// Finds out, before a rollback, whether the last deletion that was to be ordered has begun.
pub(crate) async fn review(
    context: &Context<'_>,
    position: usize,
    is_forced: bool,
) -> Result<(), Failure> {
    if context.has_unanswered_order.take() {
        sleep(ORDER_SHOWS_IN).await;
    }
    let Journal { tasks, committed, .. } = context.journal(|journal| journal.clone());
    let Some(last) = committed.filter(|last| last + 1 == position) else { return Ok(()) };
    let Some(task @ Task { action: Action::Remove { nodes }, .. }) = tasks[last].on_pool() else {
        return Ok(());
    };
    let target = Target { is_forced, ..Target::of(context, task) };
    let is_at_rest = target
        .find()
        .await?
        .is_some_and(|pool| !matches!(pool.state, State::Changing(_) | State::Deleting));
    if is_at_rest && target.is_whole(nodes).await? {
        let removes = |task: &plan::Task| {
            task.on_pool().is_some_and(|task| matches!(task.action, Action::Remove { .. }))
        };
        context.journal(|journal| journal.committed = tasks[..last].iter().rposition(removes));
    }
    Ok(())
}

impl Target<'_> {
    /// With `is_final`, the operation can no longer be rolled back once the provider may have begun.
    pub(super) async fn remove(&self, which: &Nodes, is_final: bool) -> Result<(), Failure> {
        let (context, moving) = (self.context, self.consent());
        if self.find().await?.is_some_and(|pool| pool.state != State::Deleting) {
            // Something may have come since the drain, or since an earlier run.
            self.empty(which, &moving).await?;
            balancers::exclude(context, &self.nodes(which).await?).await?;
        }
        let mut pause = Pause::new();
        while let Some(pool) = self.find().await? {
            let (nodes, mut machines) = (self.nodes(which).await?, self.machines().await?);
            if let Nodes::These(names) = which {
                machines.retain(|machine| {
                    let own = ProviderIdSet::of([machine]);
                    names.contains(&machine.node) || nodes.iter().any(|node| own.has(node))
                });
                if machines.is_empty() && !matches!(pool.state, State::Changing(_)) {
                    break;
                }
            }
            match pool.state {
                State::Deleting => self.waits("its provider is deleting it"),
                State::Changing(what) => self.waits(what),
                State::Settled | State::Short(_) | State::Failed(_) => {
                    if let Some(occupant) = self.occupant(&nodes, &moving).await? {
                        return Err(self.failure(format!("it is not deleted, as {occupant}")));
                    }
                    self.order_removal(which, &machines, is_final).await?;
                }
            }
            pause.take().await;
        }
        context.pod_finished(&self.label(), "done");
        Ok(())
    }

    async fn order_removal(
        &self,
        which: &Nodes,
        machines: &[Machine],
        is_final: bool,
    ) -> Result<(), Failure> {
        let context = self.context;
        let before = context.journal(|journal| journal.committed);
        if is_final {
            context.journal(|journal| journal.committed = Some(journal.position));
            context.store().await?;
        }
        let ordered = self.write(async |cloud| match which {
            Nodes::All(_) => cloud.delete(self.name).await,
            Nodes::These(_) => cloud.remove(self.name, machines).await,
        });
        let ordered = ordered.await;
        // A pool that the provider has refused to delete can still be gone back to.
        if matches!((&ordered, which), (Err(Failure::Step(_)), Nodes::All(_))) {
            context.journal(|journal| journal.committed = before);
        }
        ordered.map(drop)
    }

    /// Whether the machines that were to go are still there.
    async fn is_whole(&self, which: &Nodes) -> Result<bool, Failure> {
        let machines = ProviderIdSet::of(&self.machines().await?);
        let Nodes::These(names) = which else { return Ok(!machines.is_empty()) };
        let nodes = self.nodes(which).await?;
        Ok(nodes.iter().filter(|node| machines.has(node)).count() == names.len())
    }

    /// What the user has allowed the operation's drains.
    fn consent(&self) -> Options {
        self.context.journal(|journal| {
            let given = journal.pool_tasks().find_map(|task| match &task.action {
                Action::Empty { moving, .. } => Some(moving.clone()),
                _ => None,
            });
            given.unwrap_or_default()
        })
    }

    pub(super) async fn unmark_for_deletion(&self, which: &Nodes) -> Result<(), Failure> {
        let context = self.context;
        let Journal { tasks, committed, position, .. } = context.journal(|journal| journal.clone());
        if committed.is_none_or(|last| last + 1 != position) {
            let mut pause = Pause::new();
            while self.reference.is_some()
                && !self.write(async |cloud| cloud.unmark_for_deletion(self.name).await).await?
            {
                pause.take().await;
            }
            return balancers::include(context, &self.nodes(which).await?).await;
        }
        let (name, id) = (self.name, &context.id);
        context.note_problem(format!(
            "the deletion in pool {name} has been ordered, and nothing before it is taken back"
        ));
        match tasks.get(position).and_then(plan::Task::on_pool).map(|next| &next.action) {
            // A pool that was held still while it shrank gets its autoscaler back.
            Some(Action::Configure { to, .. }) => self.configure(*to).await?,
            _ => context.note(format!(
                "if Terraform manages it, do not apply before `refit resume {id} --terraform DIR`"
            )),
        }
        Ok(())
    }

    pub(super) async fn discard(&self, moving: &Options) -> Result<(), Failure> {
        let (all, mut pause) = (Nodes::All(None), Pause::new());
        while let Some(pool) =
            self.find().await?.filter(|pool| pool.creator.as_ref() == Some(&self.context.id))
        {
            if matches!(pool.state, State::Changing(_)) {
                self.write(async |cloud| cloud.cancel(self.name).await).await?;
            }
            if pool.state != State::Deleting {
                self.empty(&all, moving).await?;
                balancers::exclude(self.context, &self.nodes(&all).await?).await?;
                self.write(async |cloud| cloud.delete(self.name).await).await?;
            }
            pause.take().await;
        }
        self.context.pod_finished(&self.label(), "is gone");
        Ok(())
    }
}
