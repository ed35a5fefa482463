//! What a test asks of a cloud.

use std::collections::BTreeMap;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Provider {
    Aks,
    Eks,
    Gke,
    ClusterApi,
}

/// A pool that exists from the start.
#[derive(Clone, Debug)]
pub struct PoolSpec {
    pub name: String,
    pub size: String,
    pub count: u32,
    pub bounds: Option<(u32, u32)>,
    pub labels: BTreeMap<String, String>,
    /// As in `key=value:NoSchedule`.
    pub taints: Vec<String>,
    /// Only AKS has System pools.
    pub is_system: bool,
    /// As the cloud's API names them: `1`, `us-east-1a` or `us-central1-a`. Cluster API takes only the first.
    pub zones: Vec<String>,
    /// On EKS, a launch template names its instance type and its disk.
    pub has_launch_template: bool,
    /// On EKS, what a user has put on its Auto Scaling group.
    pub group_tags: BTreeMap<String, String>,
    pub target_groups: Vec<String>,
}

impl PoolSpec {
    pub fn new(name: &str, size: &str, count: u32) -> Self {
        Self {
            name: name.to_owned(),
            size: size.to_owned(),
            count,
            bounds: None,
            labels: BTreeMap::new(),
            taints: Vec::new(),
            is_system: false,
            zones: Vec::new(),
            has_launch_template: false,
            group_tags: BTreeMap::new(),
            target_groups: Vec::new(),
        }
    }

    pub fn label(mut self, key: &str, value: &str) -> Self {
        self.labels.insert(key.to_owned(), value.to_owned());
        self
    }

    pub fn taint(mut self, taint: &str) -> Self {
        self.taints.push(taint.to_owned());
        self
    }

    pub fn bounds(mut self, min: u32, max: u32) -> Self {
        self.bounds = Some((min, max));
        self
    }

    pub fn system(mut self) -> Self {
        self.is_system = true;
        self
    }

    pub fn zones(mut self, zones: &[&str]) -> Self {
        self.zones = zones.iter().map(|&zone| zone.to_owned()).collect();
        self
    }
}

#[derive(Clone, Debug, Default)]
pub struct Faults {
    /// Once each: a busy reply, a throttled one and, on AKS and GKE, a moved `ETag` and an expired token.
    pub transient: bool,
    /// A new pool gets only this many nodes, and goes on being created until the fault is lifted.
    pub delivers_at_most: Option<u32>,
    /// This pool accepts a higher count, but gets no more nodes.
    pub exhausted_pool: Option<String>,
    /// The next this many machines are delivered, and never start a kubelet.
    pub broken_machines: u32,
    /// EKS accepts each update of a node group, which then fails.
    pub failing_updates: bool,
    /// What the quota of vCPUs leaves at this moment. To exceed it fails the test.
    pub free_cores: Option<u32>,
    /// What each subnet reports, however many nodes there are.
    pub free_addresses: Option<u32>,
    /// AKS's `nextLink` and operation URLs point at a second loopback origin.
    pub foreign_links: bool,
}
