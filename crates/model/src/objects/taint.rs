//! Taints and tolerations, of nodes and of devices.

use std::fmt;

use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default)]
pub struct Taint {
    pub key: String,
    pub value: String,
    pub effect: String,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Toleration {
    pub key: String,
    pub operator: String,
    pub value: String,
    pub effect: String,
    pub toleration_seconds: Option<i64>,
}

impl Taint {
    pub const CORDON_KEY: &str = "node.kubernetes.io/unschedulable";
    pub const AWAITING_DRAIN_KEY: &str = "refit.dev/awaiting-drain";

    pub fn cordon() -> Self {
        Self { key: Self::CORDON_KEY.into(), effect: "NoSchedule".into(), ..Self::default() }
    }

    /// Whether it reports one node's condition, as opposed to a setting of its pool.
    pub fn is_passing(&self) -> bool {
        const PREFIXES: [&str; 12] = [
            "startup-taint.cluster-autoscaler.kubernetes.io/",
            "ignore-taint.cluster-autoscaler.kubernetes.io/",
            "status-taint.cluster-autoscaler.kubernetes.io/",
            "node.kubernetes.io/",
            "node.cloudprovider.kubernetes.io/",
            "node.cluster.x-k8s.io/uninitialized",
            "node.cilium.io/agent-not-ready",
            "ebs.csi.aws.com/agent-not-ready",
            "ToBeDeletedByClusterAutoscaler",
            "DeletionCandidateOfClusterAutoscaler",
            "karpenter.sh/disrupted",
            Taint::AWAITING_DRAIN_KEY,
        ];
        PREFIXES.iter().any(|prefix| self.key.starts_with(prefix))
    }

    /// Whether it keeps new pods off. `PreferNoSchedule` only lowers a score.
    pub fn forbids(&self) -> bool {
        matches!(self.effect.as_str(), "NoSchedule" | "NoExecute")
    }

    pub fn is_tolerated_by(&self, tolerations: &[Toleration]) -> bool {
        tolerations.iter().any(|toleration| toleration.tolerates(self))
    }
}

impl Toleration {
    /// Tolerates that key and effect, whatever the value.
    pub fn of(key: &str, effect: &str) -> Self {
        Self {
            key: key.to_owned(),
            operator: "Exists".to_owned(),
            effect: effect.to_owned(),
            ..Self::default()
        }
    }

    pub fn tolerates(&self, taint: &Taint) -> bool {
        (self.effect.is_empty() || self.effect == taint.effect)
            && (self.key.is_empty() || self.key == taint.key)
            && match self.operator.as_str() {
                "" | "Equal" => self.value == taint.value,
                "Gt" => integer(&taint.value).zip(integer(&self.value)).is_some_and(|(a, b)| a > b),
                "Lt" => integer(&taint.value).zip(integer(&self.value)).is_some_and(|(a, b)| a < b),
                operator => operator == "Exists",
            }
    }

    /// Whether it needs the feature gate `TaintTolerationComparisonOperators`.
    pub fn compares(&self) -> bool {
        matches!(self.operator.as_str(), "Gt" | "Lt")
    }
}

/// Kubernetes takes no plus sign and no leading zero.
fn integer(text: &str) -> Option<i64> {
    text.parse().ok().filter(|number: &i64| number.to_string() == text)
}

impl fmt::Display for Taint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { key, value, effect } = self;
        if value.is_empty() {
            write!(f, "{key}:{effect}")
        } else {
            write!(f, "{key}={value}:{effect}")
        }
    }
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum TaintError {
    #[error("write it like kind=app:NoSchedule")]
    NoEffect,
    #[error("a taint has a key, and the effect NoSchedule, PreferNoSchedule or NoExecute{hint}")]
    Invalid { hint: String },
}

impl std::str::FromStr for Taint {
    type Err = TaintError;

    /// Reads `key=value:Effect`, as kubectl and AKS write it.
    fn from_str(text: &str) -> Result<Self, TaintError> {
        const EFFECTS: [&str; 3] = ["NoSchedule", "PreferNoSchedule", "NoExecute"];
        let (pair, effect) = text.rsplit_once(':').ok_or(TaintError::NoEffect)?;
        let (key, value) = pair.split_once('=').unwrap_or((pair, ""));
        if key.is_empty() || !EFFECTS.contains(&effect) {
            return Err(TaintError::Invalid { hint: crate::words::suggestion(effect, EFFECTS) });
        }
        Ok(Self { key: key.to_owned(), value: value.to_owned(), effect: effect.to_owned() })
    }
}
