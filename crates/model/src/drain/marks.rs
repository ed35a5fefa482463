//! The labels and annotations that a drain sets, so that each change can be undone without the
//! journal. Each is set in the same write as its change. These are stored formats.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use crate::objects::{Labels, Node, Pod, TEMPLATE_HASH_LABEL, Taint};

/// A Deployment's ReplicaSet selects by this label, and a Service as a rule does not. A pod without
/// it is replaced, and goes on serving.
pub const DETACH_LABEL: &str = TEMPLATE_HASH_LABEL;

/// An annotation on a detached pod. The value is the operation's ID.
pub const DETACH_MARK: &str = "refit.dev/detached-by";

/// An annotation on a node. The value is the ID of the operation that cordoned it.
pub const CORDON_MARK: &str = "refit.dev/cordoned-by";

/// On a Deployment that is scaled from 1 to 0. The value is the operation's ID. It is a label
/// because annotations are copied to the ReplicaSet, and come back with `kubectl rollout undo`.
pub const SCALED_TO_ZERO_MARK: &str = "refit.dev/scaled-to-zero-by";

/// Set to `true` by users, on a workload or its pods. It means the same as `--stop-first`.
pub const STOP_FIRST_ANNOTATION: &str = "refit.dev/stop-first";

pub const SCALE_DOWN_DISABLED: &str = "cluster-autoscaler.kubernetes.io/scale-down-disabled";
pub const DO_NOT_DISRUPT: &str = "karpenter.sh/do-not-disrupt";

/// On the nodes that the rolling drain `id` has yet to reach. It only lowers their score, so pods
/// still go there if they must.
pub fn awaiting_drain_taint(id: &str) -> Taint {
    Taint {
        key: Taint::AWAITING_DRAIN_KEY.into(),
        value: id.into(),
        effect: "PreferNoSchedule".into(),
    }
}

/// What was done to a detached pod.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Detachment {
    /// The name of its Deployment, or with a `label`, of its ReplicaSet.
    pub deployment: String,
    /// For a ReplicaSet of another owner, the label that was removed in place of [`DETACH_LABEL`].
    #[serde(skip_serializing_if = "Option::is_none")]
    pub label: Option<String>,
    /// The value that the label had.
    pub hash: String,
    /// The UID in the owner reference that refit added, unless the pod had one already.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub added_owner: Option<String>,
    /// The labels that were removed to take the pod out of its Services.
    #[serde(skip_serializing_if = "Labels::is_empty")]
    pub service_labels: Labels,
    /// How long the pod must run on once it is out of its Services.
    pub delay_seconds: u32,
}

impl Detachment {
    pub const ANNOTATION: &str = "refit.dev/detachment";

    /// `None` unless the pod has [`DETACH_MARK`].
    pub fn of(pod: &Pod) -> Option<Self> {
        pod.metadata.annotation(DETACH_MARK)?;
        let recorded = pod.metadata.annotation(Self::ANNOTATION);
        recorded.and_then(|text| serde_json::from_str(text).ok()).or_else(|| {
            // A ReplicaSet names its pods `DEPLOYMENT-HASH-`.
            let (deployment, hash) =
                pod.metadata.generate_name.strip_suffix('-')?.rsplit_once('-')?;
            Some(Self { deployment: deployment.into(), hash: hash.into(), ..Self::default() })
        })
    }

    /// Like `deployment/web`.
    pub fn source(&self) -> String {
        detached_from(&self.deployment, self.label.as_deref())
    }

    pub fn has_left_services(&self) -> bool {
        !self.service_labels.is_empty()
    }
}

pub(super) fn detached_from(name: &str, label: Option<&str>) -> String {
    format!("{}/{name}", if label.is_some() { "replicaset" } else { "deployment" })
}

/// The operations that keep autoscalers off a node. The last one to end restores the annotations.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct ScaleDownProtection {
    pub operations: BTreeSet<String>,
    /// The autoscalers' annotations as they were.
    pub before: BTreeMap<String, Option<String>>,
}

impl ScaleDownProtection {
    pub const ANNOTATION: &str = "refit.dev/shield";

    pub fn of(node: &Node) -> Self {
        let text = node.metadata.annotation(Self::ANNOTATION);
        text.and_then(|text| serde_json::from_str(text).ok()).unwrap_or_default()
    }
}
