//! What a node of a pool would look like at another size.

use refit_model::objects::{Node, ResourceList};
use refit_model::pool::{
    ARCHITECTURE, Basis, INSTANCE_TYPE, InstanceType, POOL_LABELS, Pool, Provider,
};
use refit_model::snapshot::Snapshot;
use refit_model::{Quantity, Resource};

use super::{Inventory, catalog};

/// A machine never has all the memory that it is sold with. Fleets have measured up to 5.3% less.
const MEMORY_SEEN_PER_MILLE: u32 = 945;

const EVICTION_THRESHOLD: Quantity = mebibytes(100);

const fn mebibytes(count: u64) -> Quantity {
    Quantity::from_bytes(count << 20)
}

pub(crate) struct NodeModel {
    pub size: InstanceType,
    pub basis: Basis,
    /// Only its name says that there is such a size, and how large it is.
    pub is_guessed: bool,
    /// Over that of the node that it replaces.
    pub allocatable: ResourceList,
}

impl NodeModel {
    /// `old` is a node of the `pool`, if it has one. On EKS `names` may be several, parted by commas.
    pub(crate) fn new(
        snapshot: &Snapshot,
        inventory: &Inventory,
        pool: &Pool,
        old: Option<&Node>,
        names: &str,
    ) -> Self {
        let of = |name| Self::of_size(snapshot, inventory, pool, old, name);
        match names.split_once(',') {
            Some((first, others)) => others.split(',').map(of).fold(of(first), Self::smaller),
            None => of(names),
        }
    }

    /// What can be counted on where a node may be of either size.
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
        old: Option<&Node>,
        name: &str,
    ) -> Self {
        let described = inventory.size(name).cloned();
        let mut size =
            described.unwrap_or(InstanceType { name: name.to_owned(), ..InstanceType::default() });
        // A size that the provider does not have is not guessed at.
        let by_name = catalog::by_name(name).filter(|_| size.restriction.is_none());
        let is_guessed = by_name.is_some() && !size.cpu.is_positive();
        if let Some(guess) = by_name {
            size.architecture = size.architecture.or(guess.architecture);
            if is_guessed {
                (size.cpu, size.memory) = (guess.cpu, guess.memory);
            }
        }
        if inventory.provider == Some(Provider::Eks) && size.architecture.is_none() {
            size.architecture = catalog::aws_architecture(name).map(str::to_owned);
        }

        let old_pods =
            old.and_then(|node| u32::try_from(node.status.allocatable.get("pods")?.units()).ok());
        let max_pods = pool.max_pods.or(size.max_pods).or(old_pods).unwrap_or(110);
        // AKS reserves memory by the pool's limit on pods, so a node with another limit is no guide.
        let is_alike = |node: &&Node| {
            node.metadata.label(INSTANCE_TYPE).is_some_and(|found| found.eq_ignore_ascii_case(name))
                && node.runs_windows() == pool.is_windows
                && (inventory.provider != Some(Provider::Aks)
                    || node.status.allocatable.get("pods")
                        == old.and_then(|old| old.status.allocatable.get("pods")))
        };
        if let Some(live) = snapshot.nodes.values().find(is_alike) {
            return Self::of_live(live, size);
        }
        if !size.cpu.is_positive() {
            return Self {
                size,
                basis: Basis::Unknown,
                is_guessed,
                allocatable: ResourceList::new(),
            };
        }
        let reserved = match inventory.provider {
            Some(Provider::Aks) => aks_reserves(&size, max_pods, pool.is_windows),
            Some(Provider::Eks) => eks_reserves(&size, max_pods),
            _ => Resource::ALL.map(|resource| {
                old.and_then(|node| reserved_on(node, resource)).unwrap_or_default()
            }),
        };
        let whole = [size.cpu, size.memory.scaled(MEMORY_SEEN_PER_MILLE, 1000)];
        let count = |count: u32| Quantity::from_millis(1000 * i64::from(count));
        let left = Resource::ALL.into_iter().zip(whole).zip(reserved);
        let mut allocatable: ResourceList = left
            .map(|((resource, whole), reserved)| {
                (
                    resource.name().to_owned(),
                    resource.rounded((whole - reserved).max(Quantity::ZERO)),
                )
            })
            .collect();
        allocatable.extend([
            ("pods".to_owned(), count(max_pods)),
            (crate::GPU.to_owned(), count(size.gpus)),
        ]);
        Self { size, basis: Basis::Estimate, is_guessed, allocatable }
    }

    pub(super) fn of_live(node: &Node, mut size: InstanceType) -> Self {
        size.architecture =
            node.metadata.label(ARCHITECTURE).map(str::to_owned).or(size.architecture);
        let mut allocatable = node.status.allocatable.clone();
        allocatable.entry(crate::GPU.to_owned()).or_default();
        Self { size, basis: Basis::Live, is_guessed: false, allocatable }
    }

    pub(super) fn allocatable(&self, resource: Resource) -> Quantity {
        self.allocatable.get(resource.name()).copied().unwrap_or_default()
    }

    /// `old` as it would be in the pool `name`, which was `old_name`.
    pub(super) fn in_place_of(
        &self,
        old: &Node,
        old_name: &str,
        name: &str,
        label: Option<&str>,
    ) -> Node {
        let mut node = old.clone();
        node.status.allocatable.extend(self.allocatable.clone());
        for (key, value) in &mut node.metadata.labels {
            let names_the_pool =
                (POOL_LABELS.contains(&&**key) || label == Some(key)) && value == old_name;
            let new = match key.strip_prefix("beta.").unwrap_or(key) {
                _ if names_the_pool => Some(name),
                INSTANCE_TYPE | "kubernetes.io/instance-type" => Some(&*self.size.name),
                ARCHITECTURE => self.size.architecture.as_deref(),
                _ => None,
            };
            new.into_iter().for_each(|new| new.clone_into(value));
        }
        node
    }
}

fn reserved_on(node: &Node, resource: Resource) -> Option<Quantity> {
    Some(*node.status.capacity.get(resource.name())? - node.allocatable(resource)?)
}

/// The millicores for each of the first cores, and for each one after them, in tenths.
fn cpu_by_core(size: &InstanceType, tenths: [i64; 4], beyond: i64) -> Quantity {
    let cores = usize::try_from(size.cpu.units()).unwrap_or(0).min(1024);
    Quantity::from_millis(
        tenths.into_iter().chain(std::iter::repeat(beyond)).take(cores).sum::<i64>() / 10,
    )
}

fn aks_reserves(size: &InstanceType, max_pods: u32, is_windows: bool) -> [Quantity; 2] {
    let memory = mebibytes(20 * u64::from(max_pods) + 50).min(size.memory.scaled(1, 4));
    let windows = mebibytes(if is_windows { 2048 } else { 0 });
    [cpu_by_core(size, [600, 400, 200, 200], 100), memory + EVICTION_THRESHOLD + windows]
}

fn eks_reserves(size: &InstanceType, max_pods: u32) -> [Quantity; 2] {
    [
        cpu_by_core(size, [600, 100, 50, 50], 25),
        mebibytes(11 * u64::from(max_pods) + 255) + EVICTION_THRESHOLD,
    ]
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reservations_are_those_that_the_providers_document() {
        let cpu = [2, 4, 8, 16, 32, 64].map(|cores| {
            aks_reserves(&catalog::by_name(&format!("Standard_D{cores}s_v5")).unwrap(), 30, false)
                [0]
            .millis()
        });
        assert_eq!(cpu, [100, 140, 180, 260, 420, 740]);
        let [cpu, memory] = eks_reserves(&catalog::by_name("m5.large").unwrap(), 29);
        assert_eq!((cpu.millis(), memory - EVICTION_THRESHOLD), (70, mebibytes(574)));
    }
}
