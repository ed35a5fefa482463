//! Moves pods in the way that their operator prescribes.

use refit_client::{Patch, Permission};
use refit_model::Kind;
use refit_model::drain::Group;
use refit_model::objects::Pod;
use refit_model::operated::Adapter;
use serde_json::{Value, json};

use super::workload_drainer::WorkloadDrainer;
use crate::context::Failure;
use crate::{eviction, operated};

/// The journal only names the adapter, so it cannot make a drain write anything else to a pod.
pub(super) fn adapter(group: &Group) -> Result<Option<&'static Adapter>, Failure> {
    group.adapter.as_deref().map(operated::adapter).transpose()
}

pub(super) fn permissions(group: &Group) -> Vec<Permission> {
    let request = adapter(group).ok().flatten().and_then(request_patch);
    request.map(|_| Permission::to(&["patch"], Kind::Pod)).unwrap_or_default()
}

/// The merge patch that has the operator replace a pod.
pub(super) fn request_patch(adapter: &Adapter) -> Option<Value> {
    let (request, mut patch) = (adapter.moving.request.as_ref()?, json!({}));
    request.write(&mut patch, request.value.clone());
    Some(patch)
}

impl WorkloadDrainer<'_> {
    pub(super) fn is_primary(&self, pod: &Pod) -> bool {
        let primary = self.operator.and_then(|adapter| adapter.moving.primary.as_ref());
        primary.is_some_and(|primary| primary.is_set_on(&pod.metadata))
    }

    /// Whether the operator has yet to make another of the `ready` pods the primary.
    pub(super) fn awaits_switchover(&self, pod: &Pod, ready: usize) -> bool {
        let is_waiting = self.is_primary(pod) && ready > usize::from(pod.is_ready());
        if is_waiting {
            let state = "waiting for its operator to make another pod the primary";
            self.context.pod_waits(&pod.key(), state.to_owned());
        }
        is_waiting
    }

    pub(super) fn is_moved_by_request(&self) -> bool {
        self.operator.is_some_and(|adapter| adapter.moving.request.is_some())
    }

    /// Returns whether the operator has been asked to replace the pod.
    pub(super) async fn try_to_request_move(&self, pod: &Pod) -> Result<bool, Failure> {
        let Some((adapter, mut patch)) =
            self.operator.and_then(|it| Some((it, request_patch(it)?)))
        else {
            return Ok(false);
        };
        if !adapter.moving.ignores_budgets && !self.drain.guard.would_allow(pod).await? {
            return Ok(false);
        }
        patch["metadata"]["resourceVersion"] = json!(pod.metadata.resource_version);
        let path = eviction::address(&pod.metadata);
        match self.context.patch_existing(path, Patch::Merge, patch).await {
            Err(failure) if failure.is_conflict() => return Ok(false),
            patched => patched?,
        }
        self.context.pod_waits(&pod.key(), format!("asked {} to replace it", adapter.operator));
        Ok(true)
    }
}
