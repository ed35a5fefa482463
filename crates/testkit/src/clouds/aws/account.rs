//! What an account has beside its node groups.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;

/// The parts of an AWS account that refit changes, beside its node groups.
#[derive(Debug, Clone, Default)]
pub struct AwsAccount {
    /// The versions of the one launch template, by number, as EC2 shows them.
    pub template_versions: BTreeMap<u32, Value>,
    /// Numbers are not used again after a deletion.
    pub(super) last_version: u32,
    /// What users have put on Auto Scaling groups, by node group.
    pub group_tags: BTreeMap<String, BTreeMap<String, String>>,
    pub target_groups: BTreeMap<String, BTreeSet<String>>,
    /// The keys of the tags that were added to running instances, by instance.
    pub instance_tags: BTreeMap<String, BTreeSet<String>>,
    /// How often the health of each instance has been asked for while it was a target.
    pub health_checks: BTreeMap<String, u32>,
}
