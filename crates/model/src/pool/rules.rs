//! What the planner asks of a provider. The answers need no connection, so they serve plans made
//! from a snapshot too.

use super::{AutoscalingLimits, InstanceType, Mode, Pool, Provider};
use crate::objects::{Labels, Node, PodOwner};
use crate::plan::Findings;
use crate::{Quantity, Version};

/// A provider's conventions and limits. The defaults know nothing of instance types and add no
/// conventions. No check has a default, so a new provider must answer each.
pub trait ProviderRules: Sync {
    /// Whether the node's labels or annotations show that this provider created it.
    fn recognises(&self, node: &Node) -> bool;

    /// Fills in what this provider's labels say of the node's pool. The node may be another provider's.
    fn read_pool_labels(&self, _node: &Node, _pool: &mut Pool) {}

    /// The cpu, memory and architecture of an instance type whose name follows a rule.
    fn guess_instance_type(&self, _name: &str) -> Option<InstanceType> {
        None
    }

    /// The architecture of an instance type that [`Self::guess_instance_type`] does not know.
    fn guess_architecture(&self, _name: &str) -> Option<&'static str> {
        None
    }

    /// Fills in the unknown facts that the instance type's name tells. It may be another provider's.
    fn complete_instance_type(&self, _size: &mut InstanceType) {}

    /// Ranks how fast an instance type's cores are, among this provider's. Higher is faster.
    fn core_speed(&self, _name: &str) -> Option<u8> {
        None
    }

    /// The CSI driver whose volumes an instance type limits.
    fn disk_driver(&self) -> Option<DiskDriver> {
        None
    }

    /// The instance type that a misspelt name may stand for.
    fn suggest_instance_type(&self, _name: &str) -> Option<String> {
        None
    }

    /// What a node keeps from its pods. `None` takes it from the pool's present nodes.
    fn overhead(
        &self,
        _size: &InstanceType,
        _max_pods: u32,
        _is_windows: bool,
    ) -> Option<Overhead> {
        None
    }

    /// Whether the pod limit is set per pool and changes the overhead. A live node of the same
    /// instance type is then a guide only if it has the same limit.
    fn overhead_varies_by_pool(&self) -> bool {
        false
    }

    /// The labels in which a new node carries its pool's name.
    fn pool_labels(&self) -> &'static [&'static str] {
        &[]
    }

    /// The value of `topology.kubernetes.io/zone` for one of [`Pool::zones`].
    fn zone_label(&self, zone: &str, _region: Option<&str>) -> String {
        zone.to_owned()
    }

    /// Whether [`Pool::taints`] has every taint that a new node starts with.
    fn reports_all_taints(&self) -> bool;

    fn name_rule(&self, source: &Pool) -> NameRule;

    /// Whether its pools have a [`Mode`].
    fn has_modes(&self) -> bool {
        false
    }

    /// Whether a new pool starts with zone rebalancing on.
    fn rebalances_new_pools(&self) -> bool {
        false
    }

    /// Whether it keeps a pool's count within bounds that no autoscaler uses. By default, bounds mean
    /// that another autoscaler has the pool.
    fn bounds_every_pool(&self) -> bool {
        false
    }

    /// The image type that the new pool needs, if it differs from its source's. Adds a blocker if no
    /// image suits. By default the provider or the source's template chooses one.
    fn choose_image_type(&self, _request: &CreateRequest, _: &mut Findings) -> Option<String> {
        None
    }

    fn check_create(&self, request: &CreateRequest, findings: &mut Findings);

    /// Is asked about every pool, so it must act only on settings that this provider gives a pool.
    fn check_scale(&self, pool: &Pool, count: u32, findings: &mut Findings);

    /// Is asked about every pool too. `pools` are all of the cluster's, including this one.
    fn check_delete(&self, pool: &Pool, pools: &[Pool], findings: &mut Findings);

    /// Names the other autoscaler that may scale a pool with these `limits`, and how to stop it.
    /// `workloads` are the owners of the cluster's pods.
    fn other_autoscaler(
        &self,
        limits: AutoscalingLimits,
        workloads: &mut dyn Iterator<Item = &PodOwner>,
    ) -> Option<String>;
}

/// The capacity that is not allocatable: system reservations and the eviction threshold.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Overhead {
    pub cpu: Quantity,
    pub memory: Quantity,
}

/// A provider's CSI driver for block storage.
#[derive(Debug, Clone, Copy)]
pub struct DiskDriver {
    pub name: &'static str,
    /// The StorageClass parameters that name a volume's type, in any case.
    pub type_parameters: &'static [&'static str],
    /// The type of a volume whose class names none.
    pub default_type: &'static str,
}

/// The names that a provider accepts for a pool.
pub struct NameRule {
    pub max_length: usize,
    /// Completes "its name must be at most N".
    pub description: &'static str,
    /// Checks all but the length.
    pub accepts: fn(&str) -> bool,
}

/// A pool that a plan would create as a copy of `source`.
pub struct CreateRequest<'a> {
    pub name: &'a str,
    pub source: &'a Pool,
    /// For a list of instance types, the least that any of them has.
    pub size: &'a InstanceType,
    pub count: u32,
    pub mode: Option<Mode>,
    /// The labels that the user has asked for.
    pub labels: &'a Labels,
    pub disk_gib: Option<u32>,
    pub disk_type: Option<&'a str>,
    /// `None` if the size is unknown.
    pub has_gpus: Option<bool>,
    /// `None` if it is unknown.
    pub source_architecture: Option<&'a str>,
    /// The newest kubelet among the source's nodes.
    pub source_version: Option<Version>,
    pub cluster_version: Option<Version>,
    /// A Spot source with several instance types may be copied with one.
    pub allows_single_type: bool,
    /// The copy may depend on [`Pool::stack`].
    pub shares_stack: bool,
}

impl CreateRequest<'_> {
    /// The size's architecture, unless it is known to be the source's.
    pub fn new_architecture(&self) -> Option<&str> {
        self.size.architecture.as_deref().filter(|own| Some(*own) != self.source_architecture)
    }
}

/// Gives each provider's rules, and for `None` those of a cluster whose provider is unknown.
#[derive(Debug, Clone, Copy)]
pub struct Registry(pub fn(Option<Provider>) -> &'static dyn ProviderRules);

impl Registry {
    pub fn rules(self, provider: Option<Provider>) -> &'static dyn ProviderRules {
        self.0(provider)
    }

    pub fn all(self) -> impl Iterator<Item = &'static dyn ProviderRules> {
        Provider::all().map(move |provider| self.rules(Some(provider)))
    }

    /// The provider of the first node that has one.
    pub fn detect<'a>(self, nodes: impl IntoIterator<Item = &'a Node>) -> Option<Provider> {
        nodes.into_iter().find_map(|node| {
            Provider::all().rfind(|provider| self.rules(Some(*provider)).recognises(node))
        })
    }
}
