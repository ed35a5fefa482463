//! Reasons not to trust a history.

use std::fmt;

use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Doubt {
    pub kind: DoubtKind,
    pub message: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub fix: Option<String>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum DoubtKind {
    /// The source failed, refused or was too slow.
    Unavailable,
    /// It has no series for these pods.
    Empty,
    /// Some of the history is missing.
    Partial,
    /// Its latest samples are old.
    Stale,
    OtherCluster,
    /// It holds several clusters, and nothing selects this one.
    MixedClusters,
    /// One that a later refit stored.
    #[serde(other)]
    Other,
}

impl Doubt {
    pub fn new(kind: DoubtKind, message: impl Into<String>) -> Self {
        Self { kind, message: message.into(), fix: None }
    }

    pub fn with_fix(self, fix: impl Into<String>) -> Self {
        Self { fix: Some(fix.into()), ..self }
    }
}

impl DoubtKind {
    /// Whether the figures may be those of other pods, so that they justify no growth either.
    pub fn is_foreign(self) -> bool {
        matches!(self, Self::OtherCluster | Self::MixedClusters)
    }
}

impl fmt::Display for Doubt {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}
