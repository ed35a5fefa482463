//! The calls that refit makes to a provider of node pools. Its offline rules are
//! [`refit_model::pool::ProviderRules`].

use async_trait::async_trait;
use refit_client::{Api, ApiError};
use refit_model::doctor::Check;
use refit_model::objects::Node;
use refit_model::pool::{CloudLimit, CloudRef, InstanceType, Machine, NewPool, Pool, Settings};

/// No text here holds a credential.
#[derive(Debug, Clone, thiserror::Error)]
pub enum ProviderError {
    /// An operation waits for the user to log in again.
    #[error("{0}")]
    NoCredentials(String),
    /// Another operation, a changed `ETag`, throttling, an outage, or a reply that is empty or cut
    /// off. The same call may succeed later, so an operation waits.
    #[error("{0}")]
    Busy(String),
    #[error("{0}")]
    Refused(String),
}

impl From<ApiError> for ProviderError {
    fn from(error: ApiError) -> Self {
        if matches!(error, ApiError::Unauthenticated(_)) {
            Self::NoCredentials(error.to_string())
        } else if error.may_pass() {
            Self::Busy(error.to_string())
        } else {
            Self::Refused(error.to_string())
        }
    }
}

type Result<T = ()> = std::result::Result<T, ProviderError>;

/// A write only starts the work, and is safe to repeat. Its progress shows in the pool's state, so
/// that another process can take over.
#[async_trait(?Send)]
pub trait NodePoolProvider {
    fn reference(&self) -> CloudRef;

    async fn pools(&self) -> Result<Vec<Pool>>;

    /// `None` only if the provider says that there is no such pool.
    async fn pool(&self, name: &str) -> Result<Option<Pool>>;

    /// All of them or an error, as a machine that is left out counts as deleted.
    async fn machines(&self, pool: &str) -> Result<Vec<Machine>>;

    /// These instance types, with their zones and prices for a pool that is otherwise `like` that one.
    async fn sizes(&self, like: &Pool, names: &[String]) -> Result<Vec<InstanceType>>;

    /// Every instance type of the region, as [`Self::sizes`] describes them. Empty if the provider
    /// has no such list.
    async fn catalogue(&self, _like: &Pool) -> Result<Vec<InstanceType>> {
        Ok(Vec::new())
    }

    /// The known quotas that nodes of these `sizes` count against, in a pool `like` that one.
    async fn quotas(&self, _like: &Pool, _sizes: &[InstanceType]) -> Result<Vec<CloudLimit>> {
        Ok(Vec::new())
    }

    /// The subnets that such nodes and their pods take addresses from.
    async fn subnets(&self, _like: &Pool, _sizes: &[InstanceType]) -> Result<Vec<CloudLimit>> {
        Ok(Vec::new())
    }

    /// Marks the pool as the `operation`'s. It never changes a pool that exists.
    async fn create(&self, name: &str, spec: &NewPool, operation: &str) -> Result;

    /// Copies what can be set only on a pool that exists. If the copy `replaces` the pool that it is
    /// `like`, that includes its load balancers. It is [`ProviderError::Busy`] until it is done.
    /// Returns a note on each thing that the copy works without, and that the credentials may not set.
    async fn finish_copy(&self, _pool: &str, _like: &str, _replaces: bool) -> Result<Vec<String>> {
        Ok(Vec::new())
    }

    /// Takes off the mark that [`Self::create`] has set. It never replaces a node.
    async fn remove_creator_tag(&self, _pool: &str) -> Result {
        Ok(())
    }

    /// It never changes the count.
    async fn configure(&self, pool: &str, settings: Settings) -> Result;

    /// It never lowers the count.
    async fn grow(&self, pool: &str, count: u32) -> Result;

    /// Deletes just these machines, and lowers the count with them.
    async fn remove(&self, pool: &str, machines: &[Machine]) -> Result;

    /// Deletes machines that never became nodes. The count falls with them, unless the pool's own
    /// minimum has the provider replace them.
    async fn discard_unregistered(&self, pool: &str, machines: &[Machine]) -> Result {
        self.remove(pool, machines).await
    }

    /// Clears whatever an unfinished [`Self::remove`] has marked the machines with.
    async fn unmark_for_deletion(&self, pool: &str) -> Result;

    /// Refuses a new node that must not receive the pool's pods.
    fn verify_node(&self, pool: &str, node: &Node) -> Result;

    async fn delete(&self, pool: &str) -> Result;

    /// What the writes since the last call have failed to clean up, and how the user can do it.
    fn take_leftovers(&self) -> Vec<String> {
        Vec::new()
    }

    /// Cancels the operation under way, where the provider can.
    async fn cancel(&self, pool: &str) -> Result;

    /// The provider's own checks for `refit doctor`.
    async fn diagnose(&self, _workload: &Api) -> Vec<Check> {
        Vec::new()
    }
}
