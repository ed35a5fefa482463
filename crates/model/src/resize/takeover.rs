//! The state of a rollout that was unfinished when a resize was planned.
//!
//! The resize adopts the pods whose revision differs from the template in its own fields alone. Any
//! other difference, such as an image, is left for the rollout to deliver.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::Sizes;
use crate::objects::ReplicaSet;

/// It records what an adoption overwrites, so that a rollback leaves the rollout as it found it.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Takeover {
    /// The sizes of each ReplicaSet that differs from the template in nothing else, by name.
    pub replica_sets: BTreeMap<String, Sizes>,
    /// The `controller-revision-hash` of each adopted pod of an older revision, by UID.
    pub pod_revisions: BTreeMap<String, String>,
    /// The pods that are not adopted. Their revision keeps its own sizes.
    pub unadopted: BTreeSet<String>,
    /// The rollout is stuck on the old size, so the resize is done only when the rollout is.
    pub unsticks_rollout: bool,
}

impl Takeover {
    /// The ReplicaSet that becomes the current one: that with the most available pods, so that the
    /// fewest are replaced. `None` if none of [`Self::replica_sets`] has pods.
    pub fn adopter<'a>(
        &self,
        sets: impl IntoIterator<Item = &'a ReplicaSet>,
    ) -> Option<&'a ReplicaSet> {
        sets.into_iter()
            .filter(|set| set.wants_pods() && self.replica_sets.contains_key(&set.metadata.name))
            .max_by_key(|set| (set.status.available_replicas, set.spec.replicas, set.revision()))
    }
}
