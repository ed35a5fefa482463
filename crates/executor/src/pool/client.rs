//! Calls the provider about one pool, with retries, and only writes while the lease is held.

use std::time::Duration;

use refit_client::Backoff;
use refit_model::Kind;
use refit_model::objects::Node;
use refit_model::pool::{
    CloudRef, Machine, Nodes, Pool, ProviderIdSet, Settings, State, Task, is_in,
};

use crate::context::{Context, Failure};
use crate::provider::{NodePoolProvider, ProviderError};

/// The delays between polls of a provider, which may allow as little as one read per second.
pub(super) fn provider_backoff() -> Backoff {
    Backoff::new(Duration::from_millis(400), 1.25, Duration::from_secs(15))
}

#[derive(Clone, Copy)]
pub(super) struct NodePoolClient<'a> {
    pub context: &'a Context<'a>,
    pub name: &'a str,
    pub reference: Option<&'a CloudRef>,
    /// A forced rollback does not wait for a credential.
    pub is_forced: bool,
}

/// The provider's error, if the operation needs a provider and has no credential for it.
pub(crate) async fn lost_credentials(context: &Context<'_>) -> Option<String> {
    let cloud = context.cloud.filter(|_| context.journal(|journal| journal.cloud().is_some()))?;
    match cloud.pools().await {
        Err(ProviderError::NoCredentials(problem)) => Some(problem),
        _ => None,
    }
}

impl<'a> NodePoolClient<'a> {
    pub(super) fn of(context: &'a Context<'a>, task: &'a Task) -> Self {
        Self { context, name: &task.pool, reference: task.cloud.as_ref(), is_forced: false }
    }

    pub(super) fn label(&self) -> String {
        format!("pool/{}", self.name)
    }

    pub(super) fn report_wait(&self, state: impl Into<String>) {
        self.context.pod_waits(&self.label(), state.into());
    }

    pub(super) fn failure(&self, what: impl std::fmt::Display) -> Failure {
        Failure::Step(format!("{}: {what}", self.label()))
    }

    /// Reports a transient error as progress, and returns any other.
    fn report_transient(&self, error: ProviderError) -> Result<(), ProviderError> {
        match error {
            ProviderError::Busy(why) => self.report_wait(format!("its provider is busy: {why}")),
            ProviderError::NoCredentials(why) if !self.is_forced => self.report_wait(format!(
                "waiting for a credential ({why}); log in again in another terminal, or interrupt and resume"
            )),
            other => return Err(other),
        }
        Ok(())
    }

    /// Repeats a call while the provider is busy or the credential is gone. The caller supplies the deadline.
    pub(super) async fn read<T>(
        &self,
        call: impl AsyncFn(&dyn NodePoolProvider) -> Result<T, ProviderError>,
    ) -> Result<T, Failure> {
        let cloud = self.context.cloud.filter(|cloud| Some(&cloud.reference()) == self.reference);
        let (cloud, mut backoff) = (
            cloud.ok_or_else(|| self.failure("its provider is not connected"))?,
            provider_backoff(),
        );
        loop {
            match call(cloud).await {
                Ok(value) => return Ok(value),
                Err(error) => self.report_transient(error).map_err(|error| self.failure(error))?,
            }
            backoff.wait("the provider").await;
        }
    }

    /// One attempt. Returns whether the provider accepted it. The caller must read again before retrying.
    pub(super) async fn write(
        &self,
        call: impl AsyncFn(&dyn NodePoolProvider) -> Result<(), ProviderError>,
    ) -> Result<bool, Failure> {
        self.context.lease.fence().opened().await?;
        self.context.has_unanswered_order.set(true);
        let accepted = self.read(async |cloud| match call(cloud).await {
            Ok(()) => Ok(true),
            Err(error) => self.report_transient(error).map(|()| false),
        });
        let accepted = accepted.await;
        self.context.has_unanswered_order.set(false);
        for leftover in self.context.cloud.iter().flat_map(|cloud| cloud.take_leftovers()) {
            self.context.note_problem(leftover);
        }
        accepted
    }

    pub(super) async fn find(&self) -> Result<Option<Pool>, Failure> {
        self.read(async |cloud| cloud.pool(self.name).await).await
    }

    pub(super) async fn get(&self) -> Result<Pool, Failure> {
        self.find().await?.ok_or_else(|| self.failure("it has been deleted"))
    }

    pub(super) async fn machines(&self) -> Result<Vec<Machine>, Failure> {
        match self.reference {
            Some(_) => self.read(async |cloud| cloud.machines(self.name).await).await,
            None => Ok(Vec::new()),
        }
    }

    /// A node counts as the pool's if either its labels or the provider say so.
    pub(super) async fn nodes(&self, which: &Nodes) -> Result<Vec<Node>, Failure> {
        let mut nodes: Vec<Node> = self.context.list(Kind::Node).await?;
        match which {
            Nodes::Named(names) => nodes.retain(|node| names.contains(&node.metadata.name)),
            Nodes::All(label) => {
                let machines = ProviderIdSet::of(&self.machines().await?);
                nodes.retain(|node| {
                    is_in(node, self.name, label.as_deref(), self.reference.map(|_| &machines))
                });
            }
        }
        Ok(nodes)
    }

    pub(super) async fn configure(&self, settings: Settings) -> Result<(), Failure> {
        let mut backoff = provider_backoff();
        while let Some(pool) = self.find().await? {
            let wanted = Settings {
                bounds: settings.bounds.map(|bounds| bounds.including(pool.count)),
                ..settings
            };
            // A provider whose pools always have bounds shows a fixed count as equal bounds.
            let is_held = wanted.bounds.is_none()
                && pool.settings.bounds.is_some_and(|bounds| {
                    bounds.min == pool.count && bounds.max == pool.count.max(1)
                });
            let is_set = (is_held || pool.settings.bounds == wanted.bounds)
                && pool.settings.rebalances == wanted.rebalances;
            match pool.state {
                State::Changing(what) => self.report_wait(what),
                State::Deleting => break,
                _ if is_set => break,
                _ => _ = self.write(async |cloud| cloud.configure(self.name, wanted).await).await?,
            }
            backoff.wait("the provider").await;
        }
        self.context.pod_finished(&self.label(), "done");
        Ok(())
    }
}
