//! What a cloud has left for more nodes.

use std::collections::BTreeMap;

use super::instance_types;

/// A quota, or a subnet's addresses.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct CloudLimit {
    /// Like `quota standardDSv5Family` or `subnet nodes`.
    pub name: String,
    /// In the plural, like `vCPUs` or `addresses`.
    pub unit: &'static str,
    pub free: u64,
    /// What one node takes, by instance type. A type that is not listed takes none.
    pub per_node: BTreeMap<String, u64>,
    /// What each pod takes, unless its node has reserved that.
    pub per_pod: u64,
    /// Only nodes in this one of [`super::Pool::zones`] take from it.
    pub zone: Option<String>,
    /// How to get more, like `ask for more with ...`.
    pub fix: String,
}

impl CloudLimit {
    /// What one node takes, for each of the instance types in a pool's `size`.
    pub fn per_node_of(&self, size: &str) -> impl Iterator<Item = u64> {
        instance_types(size).map(|name| {
            let listed = self.per_node.iter().find(|(key, _)| key.eq_ignore_ascii_case(name));
            listed.map_or(0, |(_, amount)| *amount)
        })
    }
}
