//! The writes that the state returns, how each is sent, and its result.

mod bind;
mod pre_bind;
mod preempt;

pub(crate) use bind::{Bind, BindResult};
pub(crate) use pre_bind::{PreBindPatch, PreBindResult, extended_claim};
pub(crate) use preempt::{Eviction, Victim};

use std::time::Duration;

use futures::future::{OptionFuture, join_all};
use refit_client::{Api, ApiError, Patch, ResourcePath};
use refit_engine::PodId;
use refit_model::Kind;
use serde_json::Value;
use tokio::time::sleep;
use tracing::warn;

use crate::object_cache::Key;
use crate::rate_limiter::WritePriority;

#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct PodRef {
    pub namespace: Box<str>,
    pub name: Box<str>,
    pub uid: Box<str>,
}

/// Which attempt a write belongs to. By the time it ends, the pod may be on a later attempt or
/// gone.
#[derive(Debug, Clone, Copy)]
pub(crate) struct AttemptId {
    pub pod: PodId,
    pub number: u64,
    pub profile: usize,
    pub issued: std::time::Instant,
}

#[derive(Debug)]
pub(crate) struct StatusWrite {
    pub id: PodId,
    pub pod: PodRef,
    pub version: String,
    pub patch: Value,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum StatusResult {
    Applied,
    /// The patch changed nothing, or the pod has changed or gone.
    NoChange,
    Failed,
}

#[derive(Debug)]
pub(crate) enum Write {
    /// `held` are the cached objects to release when it ends.
    PreBind {
        attempt: AttemptId,
        held: Vec<Key>,
        patches: Vec<PreBindPatch>,
    },
    Bind(Bind),
    /// The nomination goes first, so that a later leader keeps the room for the pod.
    Preempt {
        attempt: AttemptId,
        nomination: Option<StatusWrite>,
        eviction: Eviction,
    },
    Status(StatusWrite),
    Event(Box<refit_client::Event>),
}

#[derive(Debug)]
pub(crate) enum WriteResult {
    PreBind {
        attempt: AttemptId,
        held: Vec<Key>,
        result: PreBindResult,
    },
    Bind(Bind, BindResult),
    Preempt {
        attempt: AttemptId,
        nomination: Option<(StatusWrite, StatusResult)>,
        eviction: Eviction,
        errors: Vec<Option<ApiError>>,
    },
    Status(StatusWrite, StatusResult),
    Event,
}

impl PodRef {
    pub(crate) fn address(&self) -> ResourcePath {
        ResourcePath::one(Kind::Pod, &self.namespace, &self.name)
    }
}

impl Write {
    pub(crate) fn priority(&self) -> WritePriority {
        match self {
            Self::PreBind { .. } | Self::Bind(_) | Self::Preempt { .. } => WritePriority::Binds,
            Self::Status(_) => WritePriority::Statuses,
            Self::Event(_) => WritePriority::Events,
        }
    }

    pub(crate) fn requests(&self) -> usize {
        match self {
            Self::PreBind { patches, .. } => patches.iter().map(PreBindPatch::requests).sum(),
            Self::Preempt { eviction, .. } => 1 + 2 * eviction.victims.len(),
            Self::Bind(_) | Self::Status(_) | Self::Event(_) => 1,
        }
    }

    pub(crate) async fn send(self, api: &Api) -> WriteResult {
        match self {
            Self::PreBind { attempt, held, patches } => WriteResult::PreBind {
                attempt,
                held,
                result: pre_bind::patch_all(api, patches).await,
            },
            Self::Bind(bind) => {
                let bound = bind.send(api).await;
                WriteResult::Bind(bind, bound)
            }
            Self::Preempt { attempt, nomination, eviction } => {
                let nomination =
                    OptionFuture::from(nomination.map(|status| status.send(api))).await;
                let errors = join_all(
                    eviction
                        .victims
                        .iter()
                        .map(async |victim| eviction.evict(api, victim).await.err()),
                )
                .await;
                WriteResult::Preempt { attempt, nomination, eviction, errors }
            }
            Self::Status(status) => {
                let (status, result) = status.send(api).await;
                WriteResult::Status(status, result)
            }
            Self::Event(event) => {
                match event.create(api).await {
                    // A namespace that is being deleted takes no more Events.
                    Err(error)
                        if !(error.is_not_found() || error.has_cause("NamespaceTerminating")) =>
                    {
                        warn!(%error, "cannot write an Event");
                    }
                    _ => {}
                }
                WriteResult::Event
            }
        }
    }
}

impl WriteResult {
    pub(crate) fn priority(&self) -> WritePriority {
        match self {
            Self::PreBind { .. } | Self::Bind(..) | Self::Preempt { .. } => WritePriority::Binds,
            Self::Status(..) => WritePriority::Statuses,
            Self::Event => WritePriority::Events,
        }
    }
}

impl StatusWrite {
    async fn send(self, api: &Api) -> (Self, StatusResult) {
        let result = match api
            .patch(self.pod.address().join("status"), Patch::Strategic, &self.patch)
            .await
        {
            Ok(pod) if pod["metadata"]["resourceVersion"] == self.version.as_str() => {
                StatusResult::NoChange
            }
            Ok(_) => StatusResult::Applied,
            Err(error) if error.is_conflict() || error.is_not_found() => StatusResult::NoChange,
            Err(error) => {
                warn!(namespace = &*self.pod.namespace, pod = &*self.pod.name, %error, "cannot write a pod's status");
                StatusResult::Failed
            }
        };
        (self, result)
    }
}

/// A write that failed may still have landed. This reads until that is known, and the pod keeps its
/// room meanwhile.
async fn read_back(api: &Api, address: &ResourcePath) -> Result<Option<Value>, ApiError> {
    loop {
        match api.get_if_exists(address).await {
            Err(error) if error.is_transient() => sleep(Duration::from_secs(1)).await,
            found => return found,
        }
    }
}
