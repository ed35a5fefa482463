//! Decides whether a claim's pods can safely be restarted so that its volume can expand.

use crate::expand::Progress;
use crate::objects::{PersistentVolumeClaim, Pod, Workload};
use crate::workload::KeepDown;

/// A proposed restart, with the objects needed to check it.
pub struct RestartCheck<'a> {
    /// The pods that mount the claim.
    pub pods: &'a [&'a Pod],
    /// The driver expands offline only, so the pod must stay down until the volume has grown.
    pub must_stay_down: bool,
    /// At least all claims of the namespace.
    pub claims: &'a [&'a PersistentVolumeClaim],
    pub workloads: &'a [Workload],
}

impl RestartCheck<'_> {
    /// Why the restart would do harm, or not help.
    pub fn blocker(&self) -> Option<String> {
        if self.must_stay_down && self.pods.len() > 1 {
            return Some(format!("all its {} pods would have to be down at once", self.pods.len()));
        }
        self.pods.iter().find_map(|pod| {
            let why = self.risk_to_claims(pod).or_else(|| self.risk_to_pod(pod))?;
            Some(format!("pod {} is not restarted, as {why}", pod.name()))
        })
    }

    fn risk_to_claims(&self, pod: &Pod) -> Option<String> {
        self.claims.iter().find_map(|claim| {
            let (name, owners) = (&claim.metadata.name, &claim.metadata.owner_references);
            let is_stuck = matches!(Progress::of(claim, claim.requested()), Progress::NodeError(_));
            if owners.iter().any(|owner| owner.kind == "Pod" && owner.uid == pod.metadata.uid) {
                Some(format!("claim {name} would be deleted with it"))
            } else {
                // The pod keeps running on a file system that failed to grow, but may not remount it.
                (is_stuck && pod.mounts(claim))
                    .then(|| format!("claim {name} has a NodeResizeError"))
            }
        })
    }

    fn risk_to_pod(&self, pod: &Pod) -> Option<String> {
        if pod.spec.runs_to_completion {
            return Some("it would lose its work".to_owned());
        }
        let owner = pod.metadata.controller()?;
        let workload = self.workloads.iter().find(|workload| workload.owns(pod, &[]));
        let why = match (owner.known_kind(), workload) {
            (None, _) => format!("its {} may not make it again", owner.kind),
            (_, Some(set))
                if set.rollouts.revisions.are_named_in_status()
                    && pod.revision() != set.status.update_revision
                    && (self.must_stay_down || set.is_on_delete()) =>
            {
                "it would come back on a newer template".to_owned()
            }
            _ if !self.must_stay_down => return None,
            (_, Some(found)) if can_keep_down(found) => return None,
            _ => "its controller would bring it straight back".to_owned(),
        };
        Some(why)
    }
}

/// An operator that owns the workload would undo the change.
fn can_keep_down(workload: &Workload) -> bool {
    match workload.adapter.keep_down {
        KeepDown::ScaleDeployment | KeepDown::RecreateStatefulSet => {
            workload.metadata.controller().is_none()
        }
        KeepDown::Impossible => false,
    }
}
