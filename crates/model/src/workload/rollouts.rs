//! How a workload rolls out a new template, and how an in-place resize keeps it from doing so.
//!
//! A resize holds rollouts, sets the template, has the controller adopt the resized pods as pods of
//! the new revision, and releases the hold.

use serde_json::{Value, json};

use super::Access;
use crate::Kind;
use crate::objects::{REVISION_LABEL, TEMPLATE_HASH_LABEL};

/// The part of an adapter that a resize needs.
#[derive(Debug, Clone, Copy)]
pub struct Rollouts {
    pub strategy: RolloutStrategy,
    pub hold: HoldStrategy,
    pub revisions: Revisions,
}

/// How the controller replaces pods after a change of the template.
#[derive(Debug, Clone, Copy)]
pub enum RolloutStrategy {
    /// By `spec.strategy`: all at once, or in no fixed order within `maxSurge` and `maxUnavailable`.
    Surge,
    /// Within `maxUnavailable`, the highest ordinal first. An old pod that is not ready stalls it for good.
    Ordered,
    /// Node by node, within the `maxSurge` of `spec.updateStrategy`.
    PerNode,
}

/// The setting that keeps a changed template from rolling out.
#[derive(Debug, Clone, Copy)]
pub enum HoldStrategy {
    Pause,
    OnDelete,
}

/// Where the controller keeps its revisions, which decides how resized pods are adopted.
#[derive(Debug, Clone, Copy)]
pub enum Revisions {
    /// The live ReplicaSet is given the new template.
    ReplicaSets,
    /// The pods are labelled with the new ControllerRevision.
    ControllerRevisions(RevisionLabel),
}

/// What a pod's `controller-revision-hash` label holds.
#[derive(Debug, Clone, Copy)]
pub enum RevisionLabel {
    /// The ControllerRevision's name. `status.updateRevision` names the current one.
    Name,
    /// The ControllerRevision's own label. The one with the highest number is current.
    Hash,
}

impl Rollouts {
    /// What a resize needs on the objects that the workload owns.
    pub fn access(self, is_in_place: bool) -> Vec<Access> {
        let mut access: Vec<Access> = match self.revisions {
            // Even an ordinary rollout copies refit's annotations to the ReplicaSets.
            Revisions::ReplicaSets => vec![(&["list", "patch"], Kind::ReplicaSet)],
            Revisions::ControllerRevisions(_) if is_in_place => {
                vec![(&["patch"], Kind::Pod), (&["list"], Kind::ControllerRevision)]
            }
            Revisions::ControllerRevisions(_) => Vec::new(),
        };
        if !is_in_place && self.strategy.stalls_on_unready_pods() {
            access.push((&["list", "delete"], Kind::Pod));
        }
        access
    }
}

impl RolloutStrategy {
    /// Whether the order in which old pods are replaced is partly chance.
    pub fn has_random_order(self) -> bool {
        match self {
            Self::Surge => true,
            Self::Ordered | Self::PerNode => false,
        }
    }

    /// Whether refit must delete the old pods that are not ready, for a rollout to finish.
    pub fn stalls_on_unready_pods(self) -> bool {
        match self {
            Self::Ordered => true,
            Self::Surge | Self::PerNode => false,
        }
    }
}

impl HoldStrategy {
    /// The keys of the field that holds rollouts, and the value at which it does.
    pub fn setting(self) -> (&'static [&'static str], Value) {
        match self {
            Self::Pause => (&["spec", "paused"], json!(true)),
            Self::OnDelete => (&["spec", "updateStrategy", "type"], json!("OnDelete")),
        }
    }

    /// Adds the hold to a merge patch of the workload.
    pub fn add_to(self, patch: &mut Value) {
        let (path, value) = self.setting();
        *path.iter().fold(&mut *patch, |field, key| &mut field[key]) = value;
        match self {
            Self::Pause => {}
            // The API server refuses these settings beside OnDelete.
            Self::OnDelete => patch["spec"]["updateStrategy"]["rollingUpdate"] = Value::Null,
        }
    }

    /// The whole fields of a held spec, for a JSON patch that replaces them.
    pub fn spec_fields(self) -> Value {
        let (path, value) = self.setting();
        path[1..].iter().rfold(value, |inner, key| json!({*key: inner}))
    }
}

impl Revisions {
    pub fn are_replica_sets(self) -> bool {
        match self {
            Self::ReplicaSets => true,
            Self::ControllerRevisions(_) => false,
        }
    }

    /// Whether `status.updateRevision` says which pods are up to date.
    pub fn are_named_in_status(self) -> bool {
        match self {
            Self::ControllerRevisions(RevisionLabel::Name) => true,
            Self::ControllerRevisions(RevisionLabel::Hash) | Self::ReplicaSets => false,
        }
    }

    /// The key of the label that gives a pod's revision.
    pub fn pod_label(self) -> &'static str {
        match self {
            Self::ReplicaSets => TEMPLATE_HASH_LABEL,
            Self::ControllerRevisions(_) => REVISION_LABEL,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_hold_is_written_as_a_merge_patch_and_as_whole_fields() {
        let patch = |hold: HoldStrategy| {
            let mut patch = json!({"spec": {"template": {}}});
            hold.add_to(&mut patch);
            patch["spec"].take()
        };
        assert_eq!(patch(HoldStrategy::Pause), json!({"template": {}, "paused": true}));
        assert_eq!(
            patch(HoldStrategy::OnDelete),
            json!({"template": {}, "updateStrategy": {"type": "OnDelete", "rollingUpdate": null}})
        );
        assert_eq!(HoldStrategy::Pause.spec_fields(), json!({"paused": true}));
        assert_eq!(
            HoldStrategy::OnDelete.spec_fields(),
            json!({"updateStrategy": {"type": "OnDelete"}})
        );
    }
}
