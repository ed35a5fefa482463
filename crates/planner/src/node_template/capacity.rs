//! What a node of some instance type offers to pods: read from a live node, or else estimated.

use std::collections::BTreeMap;

use refit_model::objects::{Node, ResourceList};
use refit_model::pool::{
    ARCHITECTURE, Basis, INSTANCE_TYPE, InstanceType, Overhead, Pool, Registry, instance_types,
};
use refit_model::snapshot::Snapshot;
use refit_model::{Quantity, Resource};

use crate::GPU;
use crate::pool::Inventory;

/// A kernel sees less memory than a machine is sold with. Fleets have measured up to 5.3% less.
const VISIBLE_MEMORY_PER_MILLE: u32 = 945;

pub struct Capacity {
    pub size: InstanceType,
    pub basis: Basis,
    /// Only its name suggests that the instance type exists, and how large it is.
    pub is_guessed: bool,
    /// Resources that it leaves out are as on the pool's present nodes.
    pub allocatable: ResourceList,
    /// Nothing but the present nodes, or the kubelet's default, suggests its pod limit.
    pub assumes_max_pods: bool,
    /// By CSI driver. Those that it leaves out are as on the present nodes too.
    pub attach_limits: BTreeMap<String, usize>,
    /// The instance type of those nodes, whose own labels and taints a new node does not get.
    pub replaces: InstanceType,
}

impl Capacity {
    /// The kubelet's default.
    pub(crate) const DEFAULT_MAX_PODS: u32 = 110;

    /// For the `pool` on other instance types, whose `names` are separated by commas. `present` is
    /// one of its nodes.
    pub(crate) fn new(
        snapshot: &Snapshot,
        inventory: &Inventory,
        pool: &Pool,
        present: Option<&Node>,
        names: &str,
    ) -> Self {
        let of = |name| Self::of_size(snapshot, inventory, pool, present, name);
        instance_types(names).map(of).reduce(Self::smaller).unwrap_or_else(|| of(names))
    }

    fn unknown(size: InstanceType) -> Self {
        Self {
            size,
            basis: Basis::Unknown,
            is_guessed: false,
            allocatable: ResourceList::new(),
            assumes_max_pods: false,
            attach_limits: BTreeMap::new(),
            replaces: InstanceType::default(),
        }
    }

    /// What is certain when a node may have either instance type.
    fn smaller(mut self, other: Self) -> Self {
        let (own, size) = (&mut self.size, other.size);
        let is_mixed =
            own.architecture.as_ref().zip(size.architecture.as_ref()).is_some_and(|(a, b)| a != b);
        own.restriction = (own.restriction.take())
            .or(size.restriction.map(|why| format!("for {}, {why}", size.name)))
            .or(is_mixed.then(|| "they are not of one architecture".to_owned()));
        own.name = format!("{},{}", own.name, size.name);
        (own.cpu, own.memory, own.gpus) =
            (own.cpu.min(size.cpu), own.memory.min(size.memory), own.gpus.min(size.gpus));
        own.price = own.price.max(size.price);
        own.zones.extend(size.zones);
        own.unsupported.extend(size.unsupported);
        own.unsupported_volume_types.extend(size.unsupported_volume_types);
        own.max_volumes = own.max_volumes.zip(size.max_volumes).map(|(a, b)| a.min(b));
        own.labels.retain(|key, value| size.labels.get(key) == Some(value));
        for (driver, limit) in other.attach_limits {
            self.attach_limits.entry(driver).and_modify(|it| *it = limit.min(*it)).or_insert(limit);
        }
        self.assumes_max_pods |= other.assumes_max_pods;
        for (resource, amount) in &mut self.allocatable {
            *amount =
                other.allocatable.get(resource).map_or(*amount, |theirs| (*theirs).min(*amount));
        }
        if self.basis == Basis::Live || other.basis == Basis::Unknown {
            self.basis = other.basis;
        }
        self.is_guessed |= other.is_guessed;
        self
    }

    fn of_size(
        snapshot: &Snapshot,
        inventory: &Inventory,
        pool: &Pool,
        present: Option<&Node>,
        name: &str,
    ) -> Self {
        let (rules, (size, is_guessed)) = (inventory.rules(), describe(inventory, name));
        let present_pods = present.and_then(|node| node.status.allocatable.get("pods"));
        let is_comparable = |node: &&Node| {
            node.metadata.label(INSTANCE_TYPE).is_some_and(|found| found.eq_ignore_ascii_case(name))
                && node.runs_windows() == pool.is_windows
                && (!rules.overhead_varies_by_pool()
                    || node.status.allocatable.get("pods") == present_pods)
        };
        let present_type = present.and_then(|node| node.metadata.label(INSTANCE_TYPE));
        let replaces = present_type.map(|name| describe(inventory, name).0).unwrap_or_default();
        if let Some(live) = snapshot.nodes.values().find(is_comparable) {
            let attach_limits = snapshot.storage.attach_limits.get(&live.metadata.name);
            let attach_limits = attach_limits.cloned().unwrap_or_default();
            return Self { attach_limits, replaces, ..Self::of_live(live, size) };
        }
        let drivers = inventory.registry.all().filter_map(|rules| rules.disk_driver());
        let attach_limits = drivers
            .filter_map(|it| Some((it.name.to_owned(), size.max_volumes? as usize)))
            .collect();
        if !size.cpu.is_positive() {
            return Self { attach_limits, replaces, ..Self::unknown(size) };
        }

        let present_pods = present_pods.and_then(|pods| u32::try_from(pods.units()).ok());
        let max_pods = pool.max_pods.or_else(|| max_pods(&size, &replaces, present_pods));
        // Where the limit is set per pool, the copy has the present nodes' for certain.
        let assumes_max_pods = max_pods.is_none() && !rules.overhead_varies_by_pool();
        let max_pods = max_pods.or(present_pods).unwrap_or(Self::DEFAULT_MAX_PODS);
        let overhead = rules
            .overhead(&size, max_pods, pool.is_windows)
            .unwrap_or_else(|| overhead_on(present));
        let memory = size.memory.scaled(VISIBLE_MEMORY_PER_MILLE, 1000);
        let left = [
            (Resource::Cpu, size.cpu - overhead.cpu),
            (Resource::Memory, memory - overhead.memory),
        ]
        .map(|(resource, left)| (resource.name(), resource.rounded(left.max(Quantity::ZERO))));
        let counted =
            [("pods", max_pods), (GPU, size.gpus)].map(|(name, count)| (name, whole(count)));
        let allocatable =
            left.into_iter().chain(counted).map(|(name, amount)| (name.to_owned(), amount));
        let (basis, allocatable) = (Basis::Estimate, allocatable.collect());
        Self { size, basis, is_guessed, allocatable, assumes_max_pods, attach_limits, replaces }
    }

    pub(crate) fn of_live(node: &Node, mut size: InstanceType) -> Self {
        size.architecture =
            node.metadata.label(ARCHITECTURE).map(str::to_owned).or(size.architecture);
        let mut allocatable = node.status.allocatable.clone();
        allocatable.entry(GPU.to_owned()).or_default();
        Self { basis: Basis::Live, allocatable, ..Self::unknown(size) }
    }

    pub(crate) fn allocatable(&self, resource: Resource) -> Quantity {
        self.allocatable.get(resource.name()).copied().unwrap_or_default()
    }

    /// `None` if the instance type is unknown.
    pub(crate) fn has_gpus(&self) -> Option<bool> {
        let are_live = self.allocatable.get(GPU).is_some_and(|count| count.is_positive());
        (self.basis != Basis::Unknown).then_some(self.size.gpus > 0 || are_live)
    }
}

pub(crate) fn whole(count: u32) -> Quantity {
    Quantity::from_millis(1000 * i64::from(count))
}

/// The instance type's own pod limit, unless the present nodes show that the pool sets another, as
/// it does with prefix delegation.
fn max_pods(size: &InstanceType, replaces: &InstanceType, present: Option<u32>) -> Option<u32> {
    let own = size.max_pods?;
    match present.zip(replaces.max_pods) {
        Some((present, expected)) if present > expected => None,
        Some((present, expected)) if present < expected => (own < present).then_some(own),
        _ => Some(own),
    }
}

/// The instance type as the provider or the user has described it, completed from its name. Also
/// returns whether its cpu and memory are a guess.
fn describe(inventory: &Inventory, name: &str) -> (InstanceType, bool) {
    let undescribed = || InstanceType { name: name.to_owned(), ..InstanceType::default() };
    let mut size = inventory.size(name).cloned().unwrap_or_else(undescribed);
    // Every provider is asked, as one may run on another's machines.
    let guess = inventory.registry.all().find_map(|rules| rules.guess_instance_type(name));
    let mut is_guessed = false;
    if let Some(guess) = guess.filter(|_| size.restriction.is_none()) {
        size.architecture = size.architecture.or(guess.architecture);
        is_guessed = !size.cpu.is_positive();
        if is_guessed {
            (size.cpu, size.memory) = (guess.cpu, guess.memory);
        }
    }
    let by_family = || inventory.rules().guess_architecture(name).map(str::to_owned);
    size.architecture = size.architecture.or_else(by_family);
    let max_pods = size.max_pods;
    inventory.registry.all().for_each(|rules| rules.complete_instance_type(&mut size));
    // A pod limit comes from a provider's own networking, and not from the machine alone.
    size.max_pods = max_pods;
    inventory.rules().complete_instance_type(&mut size);
    (size, is_guessed)
}

/// `; did you mean NAME?`, or nothing.
pub(crate) fn suggest_instance_type(registry: Registry, name: &str) -> String {
    let meant = registry.all().find_map(|rules| rules.suggest_instance_type(name));
    meant.map(|meant| format!("; did you mean {meant}?")).unwrap_or_default()
}

fn overhead_on(node: Option<&Node>) -> Overhead {
    let reserved = |resource: Resource| {
        Some(*node?.status.capacity.get(resource.name())? - node?.allocatable(resource)?)
    };
    let [cpu, memory] = Resource::ALL.map(|resource| reserved(resource).unwrap_or_default());
    Overhead { cpu, memory }
}
