//! All that refit asks of a provider of node pools.

use async_trait::async_trait;
use refit_client::ApiError;
use refit_model::pool::{CloudRef, InstanceType, Machine, NewPool, Pool, Settings};

/// No text here holds a credential.
#[derive(Debug, Clone, thiserror::Error)]
pub enum ProviderError {
    #[error("{0}")]
    NoCredentials(String),
    /// Another operation, a changed `ETag`, throttling or an outage: the same call may succeed later.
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

    async fn pool(&self, name: &str) -> Result<Option<Pool>>;

    async fn machines(&self, pool: &str) -> Result<Vec<Machine>>;

    /// What is known of these sizes, for a pool that is otherwise `like` that one.
    async fn sizes(&self, like: &Pool, names: &[String]) -> Result<Vec<InstanceType>>;

    /// Marks the pool as the `operation`'s. It never changes a pool that exists.
    async fn create(&self, name: &str, spec: &NewPool, operation: &str) -> Result;

    /// It never changes the count.
    async fn configure(&self, pool: &str, settings: Settings) -> Result;

    /// It never lowers the count.
    async fn grow(&self, pool: &str, count: u32) -> Result;

    /// Deletes just these machines, and lowers the count with them.
    async fn remove(&self, pool: &str, machines: &[Machine]) -> Result;

    /// Takes back what a [`Self::remove`] that came to nothing has left on the machines.
    async fn unmark_for_deletion(&self, _pool: &str) -> Result {
        Ok(())
    }

    async fn delete(&self, pool: &str) -> Result;

    /// Calls off the work under way, where the provider can.
    async fn cancel(&self, pool: &str) -> Result;
}
