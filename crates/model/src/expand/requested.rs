//! The annotation by which the operator's webhook hands larger claim templates to its leader.

use std::collections::BTreeMap;
use std::fmt;

use serde::{Deserialize, Serialize};

use crate::objects::Workload;
use crate::{Quantity, words};

/// By the name of the claim template. This is a stored format.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct RequestedSizes(pub BTreeMap<String, Quantity>);

impl RequestedSizes {
    pub const ANNOTATION: &str = "refit.dev/grow-claims";

    /// Empty if the annotation cannot be read.
    pub fn of(set: &Workload) -> Option<Self> {
        Some(serde_json::from_str(set.metadata.annotation(Self::ANNOTATION)?).unwrap_or_default())
    }
}

impl fmt::Display for RequestedSizes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&words::list(self.0.iter().map(|(name, size)| format!("{name} to {size}"))))
    }
}
