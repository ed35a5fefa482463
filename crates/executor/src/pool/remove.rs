//! Has the provider delete nodes or a whole pool, only just after they were seen to be empty.

use std::time::Duration;

use refit_client::wait;
use refit_model::drain::Options;
use refit_model::journal::Journal;
use refit_model::plan;
use refit_model::pool::{Action, Machine, Nodes, ProviderIdSet, Settings, State, Task};

use super::client::{NodePoolClient, provider_backoff};
use super::drain::names;
use super::{load_balancers, repoint};
use crate::context::{Context, Direction, Failure};

/// How long a provider is given to act on a request whose answer was not waited for.
const REQUEST_VISIBLE_AFTER: Duration = Duration::from_secs(30);

/// Before a rollback, clears the journal's commit point if the deletion that set it never began.
pub(crate) async fn review(
    context: &Context<'_>,
    position: usize,
    is_forced: bool,
) -> Result<(), Failure> {
    if context.has_unanswered_order.take() {
        wait(REQUEST_VISIBLE_AFTER, "the provider to act on an interrupted request").await;
    }
    let Journal { tasks, committed, .. } = context.journal(|journal| journal.clone());
    let Some(last) = committed.filter(|last| last + 1 == position) else { return Ok(()) };
    let Some(task @ Task { action: Action::Remove { nodes }, .. }) = tasks[last].on_pool() else {
        return Ok(());
    };
    let client = NodePoolClient { is_forced, ..NodePoolClient::of(context, task) };
    let is_settled = client
        .find()
        .await?
        .is_some_and(|pool| !matches!(pool.state, State::Changing(_) | State::Deleting));
    if is_settled && client.machines_exist(nodes).await? {
        let removes = |task: &plan::Task| {
            task.on_pool().is_some_and(|task| matches!(task.action, Action::Remove { .. }))
        };
        context.journal(|journal| journal.committed = tasks[..last].iter().rposition(removes));
    }
    Ok(())
}

impl NodePoolClient<'_> {
    /// With `is_final`, the operation can no longer be rolled back once the provider may have begun.
    pub(super) async fn remove(&self, which: &Nodes, is_final: bool) -> Result<(), Failure> {
        let (context, drain_options) = (self.context, self.user_drain_options());
        if self.find().await?.is_some_and(|pool| pool.state != State::Deleting) {
            // A pod or a node may have arrived since the drain.
            self.drain(which, &drain_options).await?;
            load_balancers::exclude(context, &self.nodes(which).await?).await?;
        }
        let mut backoff = provider_backoff();
        while let Some(pool) = self.find().await? {
            let (nodes, mut machines) = (self.nodes(which).await?, self.machines().await?);
            if let Nodes::Named(names) = which {
                if machines.is_empty() && !nodes.is_empty() && pool.count > 0 {
                    self.report_wait("its provider lists none of its machines");
                    backoff.wait("the provider").await;
                    continue;
                }
                machines.retain(|machine| {
                    let own = ProviderIdSet::of([machine]);
                    names.contains(&machine.node) || nodes.iter().any(|node| own.has(node))
                });
                if machines.is_empty() && !matches!(pool.state, State::Changing(_)) {
                    break;
                }
            }
            match pool.state {
                State::Deleting => self.report_wait("its provider is deleting it"),
                State::Changing(what) => self.report_wait(what),
                State::Settled | State::Short(_) | State::Failed(_) => {
                    let mut removal_blocker = self.removal_blocker(&nodes, &drain_options).await?;
                    if is_final && removal_blocker.is_none() {
                        removal_blocker = repoint::removal_blocker(context, self.name).await?;
                    }
                    if let Some(removal_blocker) = removal_blocker {
                        return Err(
                            self.failure(format!("it is not deleted, as {removal_blocker}"))
                        );
                    }
                    self.request_removal(which, &machines, is_final).await?;
                }
            }
            backoff.wait("the provider").await;
        }
        context.pod_finished(&self.label(), "done");
        Ok(())
    }

    async fn request_removal(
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
        let requested = self.write(async |cloud| match which {
            Nodes::All(_) => cloud.delete(self.name).await,
            Nodes::Named(_) => cloud.remove(self.name, machines).await,
        });
        let requested = requested.await;
        // If the provider has refused to delete the pool, a rollback is still possible.
        if matches!((&requested, which), (Err(Failure::Step(_)), Nodes::All(_))) {
            context.journal(|journal| journal.committed = before);
        }
        requested.map(drop)
    }

    /// Whether all machines that were to be deleted still exist.
    async fn machines_exist(&self, which: &Nodes) -> Result<bool, Failure> {
        let machines = ProviderIdSet::of(&self.machines().await?);
        let Nodes::Named(names) = which else { return Ok(!machines.is_empty()) };
        let nodes = self.nodes(which).await?;
        Ok(nodes.iter().filter(|node| machines.has(node)).count() == names.len())
    }

    /// The options that the user gave for this operation's drains.
    fn user_drain_options(&self) -> Options {
        self.context.journal(|journal| {
            let given = journal.pool_tasks().find_map(|task| match &task.action {
                Action::Drain { drain_options, .. } => Some(drain_options.clone()),
                _ => None,
            });
            given.unwrap_or_default()
        })
    }

    pub(super) async fn cancel_removal(&self, which: &Nodes) -> Result<(), Failure> {
        let context = self.context;
        let Journal { tasks, committed, position, .. } = context.journal(|journal| journal.clone());
        if committed.is_none_or(|last| last + 1 != position) {
            let mut backoff = provider_backoff();
            while self.reference.is_some()
                && !self.write(async |cloud| cloud.unmark_for_deletion(self.name).await).await?
            {
                backoff.wait("the provider").await;
            }
            return load_balancers::include(context, &self.nodes(which).await?).await;
        }
        let (name, id) = (self.name, &context.id);
        context.note_problem(format!(
            "the deletion in pool {name} has been ordered, and nothing before it is taken back"
        ));
        if let Some((copy, settings)) = self.unfinished_batches(&tasks, which) {
            let back =
                Direction::Back { timeout: Duration::from_mins(30), is_forced: self.is_forced };
            self.uncordon_all_but(which, back).await?;
            if let Some(settings) = settings {
                self.configure(settings).await?;
            }
            self.configure_copy(&tasks, copy).await?;
            context.note(format!(
                "pools {name} and {copy} both stay; to finish, make room in {copy} with `refit pool scale`, and run `refit migrate {name} --to-pool {copy}`"
            ));
            return Ok(());
        }
        let next = tasks.get(position).and_then(plan::Task::on_pool);
        if let Some(Task { pool: copy, action: Action::GrowBatch { .. }, .. }) = next {
            self.configure_copy(&tasks, copy).await?;
        }
        match next.map(|next| &next.action) {
            // Restore the autoscaling that was suspended while the pool shrank.
            Some(Action::Configure { to, .. }) => self.configure(*to).await?,
            _ => context.note(format!(
                "if Terraform manages it, do not apply before `refit resume {id} --terraform DIR`"
            )),
        }
        Ok(())
    }

    /// Gives a copy that stays the settings that the migration would have ended with.
    async fn configure_copy(&self, tasks: &[plan::Task], copy: &str) -> Result<(), Failure> {
        let mut tasks = tasks.iter().filter_map(plan::Task::on_pool);
        let settings = tasks.find_map(|task| match task.action {
            Action::Configure { to, .. } if task.pool == copy => Some(to),
            _ => None,
        });
        let Some(settings) = settings else { return Ok(()) };
        let client = NodePoolClient { name: copy, ..*self };
        match client.configure(settings).await {
            // The provider may refuse this as it refused the growth, and the abort must still end.
            Err(Failure::Step(why)) => {
                self.context.note_problem(format!(
                    "{why}; it lacks the old pool's settings, so set its bounds with `refit pool scale {copy} --min N --max N`"
                ));
                Ok(())
            }
            outcome => outcome,
        }
    }

    /// If these nodes are a batch of a migration: the copy, and the settings that this pool had.
    fn unfinished_batches<'t>(
        &self,
        tasks: &'t [plan::Task],
        which: &Nodes,
    ) -> Option<(&'t str, Option<Settings>)> {
        let mut tasks = tasks.iter().filter_map(plan::Task::on_pool);
        let copy = tasks.find(|task| matches!(task.action, Action::Create { .. }))?;
        let settings = tasks.find_map(|task| match task.action {
            Action::Configure { from, .. } if task.pool == self.name => Some(from),
            _ => None,
        });
        matches!(which, Nodes::Named(_)).then_some((&copy.pool, settings))
    }

    async fn uncordon_all_but(&self, leaving: &Nodes, direction: Direction) -> Result<(), Failure> {
        let (all, leaving) = (self.nodes(&Nodes::All(None)).await?, self.nodes(leaving).await?);
        self.uncordon(&Nodes::Named(&names(&all) - &names(&leaving)), direction).await
    }

    pub(super) async fn discard(&self, drain_options: &Options) -> Result<(), Failure> {
        let (all, mut backoff) = (Nodes::All(None), provider_backoff());
        while let Some(pool) =
            self.find().await?.filter(|pool| pool.creator.as_ref() == Some(&self.context.id))
        {
            if matches!(pool.state, State::Changing(_)) {
                self.write(async |cloud| cloud.cancel(self.name).await).await?;
            }
            if pool.state != State::Deleting {
                self.drain(&all, drain_options).await?;
                load_balancers::exclude(self.context, &self.nodes(&all).await?).await?;
                self.write(async |cloud| cloud.delete(self.name).await).await?;
            }
            backoff.wait("the provider").await;
        }
        if self.find().await?.is_some() {
            self.context
                .note(format!("pool {} stays, as it lacks this operation's tag", self.name));
        } else {
            self.context.pod_finished(&self.label(), "is gone");
        }
        Ok(())
    }
}
