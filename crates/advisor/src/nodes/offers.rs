//! The kinds of node that the search may use: each group's own, and its family's on other sizes.

use std::collections::{BTreeMap, BTreeSet};

use refit_model::objects::{Node, Pod, ResourceList};
use refit_model::plan::{Finding, Findings};
use refit_model::pool::{
    self, Basis, CloudLimit, INSTANCE_TYPE, InstanceType, Price, ZONE, finding,
};
use refit_model::{Code, Quantity, Resource, words};
use refit_planner::cluster_ref;
use refit_planner::pool::{Alternatives, Inventory};
use refit_planner::scheduling::Cluster;
use refit_planner::{Capacity, NodeTemplate};

use super::groups::{Family, NodeGroup, SelectedLabels};
use super::{NodesError, Request, count_of, float};
use crate::cost;

/// Nodes of one size in one pool. The first offers are the present groups', in their order.
pub(super) struct Offer {
    pub group: usize,
    pub family: usize,
    pub size: InstanceType,
    pub basis: Basis,
    pub is_guessed: bool,
    /// The nodes that it has now, in the order in which they are kept.
    pub present: Vec<PresentNode>,
    /// How many of those must stay, as pods are tied to them.
    pub least: u32,
    /// For each of its family's zones, a node that it would add there.
    pub new: Vec<NewNode>,
    /// For each of those zones, the lowest count that is sure to have a node in it.
    pub reach: Vec<u32>,
    /// What a node has left for pods, by the engine's resources.
    pub room: Vec<f64>,
    /// Its price, or a stand-in for one.
    pub weight: f64,
    /// What a node takes of each of the provider's limits.
    pub takes: Vec<f64>,
}

pub(super) struct PresentNode {
    pub node: Node,
    /// Its place among its family's zones.
    pub zone: usize,
    /// The pods that are on it in every layout.
    pub pods: Vec<Pod>,
}

pub(super) struct NewNode {
    pub template: NodeTemplate,
    /// The live node that it is modelled on.
    pub like: String,
    /// Its DaemonSet pods and static pods.
    pub pods: Vec<Pod>,
}

#[derive(Clone, Copy)]
pub(super) enum Slot<'a> {
    Present(&'a PresentNode),
    /// With its zone.
    New(usize),
}

impl Offer {
    pub(super) fn present_count(&self) -> u32 {
        count_of(self.present.len())
    }

    pub(super) fn allocatable(&self) -> &ResourceList {
        &self.new[0].template.allocatable
    }

    pub(super) fn allocatable_of<'a>(&'a self, slot: Slot<'a>) -> &'a ResourceList {
        match slot {
            Slot::Present(present) => &present.node.status.allocatable,
            Slot::New(zone) => &self.new[zone].template.allocatable,
        }
    }

    /// Its nodes at that count: the present ones, and then new ones, each in the emptiest zone.
    pub(super) fn slots(&self, count: u32) -> impl Iterator<Item = Slot<'_>> {
        let mut in_zone = vec![0; self.new.len()];
        self.present.iter().for_each(|node| in_zone[node.zone] += 1);
        let new = std::iter::from_fn(move || {
            let zone = (0..in_zone.len()).min_by_key(|zone| in_zone[*zone])?;
            in_zone[zone] += 1;
            Some(Slot::New(zone))
        });
        self.present.iter().map(Slot::Present).chain(new).take(count as usize)
    }
}

impl Slot<'_> {
    pub(super) fn zone(self) -> usize {
        match self {
            Self::Present(node) => node.zone,
            Self::New(zone) => zone,
        }
    }
}

pub(super) fn amount(list: &ResourceList, name: &str) -> Quantity {
    list.get(name).copied().unwrap_or_default()
}

pub(super) struct OfferBuilder<'a> {
    pub cluster: &'a Cluster,
    pub inventory: &'a Inventory,
    pub request: &'a Request<'a>,
    pub groups: &'a [NodeGroup<'a>],
    pub families: &'a [Family<'a>],
}

impl OfferBuilder<'_> {
    /// Also returns the provider's limits, in the order of [`Offer::takes`].
    pub(super) fn build(
        &self,
        findings: &mut Findings,
    ) -> Result<(Vec<Offer>, Vec<CloudLimit>), NodesError> {
        let selected = SelectedLabels::of(&self.cluster.snapshot);
        let (mut offers, mut others, mut named) = (Vec::new(), Vec::new(), Named::default());
        for (family, Family { groups, .. }) in self.families.iter().enumerate() {
            let own_sizes: Vec<&str> =
                groups.iter().map(|it| &*self.groups[*it].pool.size).collect();
            for (place, &index) in groups.iter().enumerate() {
                let (group, inventory) = (&self.groups[index], self.inventory_of(index));
                let source =
                    Alternatives::new(self.cluster, &inventory, &group.pool, group.nodes.clone());
                let own = source.capacity(&group.pool.size);
                if place == 0 && group.may_change_size() && !self.request.keeps_sizes {
                    let mut sizes = if self.request.sizes.is_empty() {
                        shortlist(&source, &inventory, group, &own, &selected)
                    } else {
                        named.suiting(&source, &self.request.sizes, &own, &group.name)
                    };
                    sizes.retain(|it| {
                        !own_sizes.iter().any(|own| it.size.name.eq_ignore_ascii_case(own))
                    });
                    others.extend(
                        sizes.into_iter().map(|it| self.offer(&source, family, index, it, false)),
                    );
                }
                offers.push(self.offer(&source, family, index, own, true));
            }
        }
        named.report(findings)?;
        offers.sort_by_key(|offer| offer.group);
        offers.append(&mut others);
        self.set_weights(&mut offers, findings);
        let limits = self.set_takes(&mut offers);
        Ok((offers, limits))
    }

    /// Prices and limits depend on a pool's zones, system and market.
    fn inventory_of(&self, group: usize) -> Inventory {
        let mut inventory = self.inventory.clone();
        if let Some(catalogue) = self.request.catalogues.get(&self.groups[group].name) {
            inventory.sizes.clone_from(&catalogue.sizes);
            inventory.limits.clone_from(&catalogue.limits);
        }
        inventory
    }

    fn offer(
        &self,
        source: &Alternatives,
        family: usize,
        group: usize,
        capacity: Capacity,
        is_present: bool,
    ) -> Offer {
        let zones = &self.families[family].zones;
        // A new node of a group with several instance types may have the smallest.
        let is_as_live = is_present && !capacity.size.name.contains(',');
        let new = zones.iter().map(|zone| {
            let (template, like) = source.template(*zone, (!is_as_live).then_some(&capacity));
            NewNode { template, like: like.to_owned(), pods: Vec::new() }
        });
        let new = new.collect();
        let present = self.groups[group].nodes.iter().filter(|_| is_present).map(|node| {
            let zone = zones.iter().position(|zone| *zone == node.metadata.label(ZONE));
            PresentNode { node: (*node).clone(), zone: zone.unwrap_or(0), pods: Vec::new() }
        });
        Offer {
            group,
            family,
            basis: if is_present { Basis::Live } else { capacity.basis },
            is_guessed: capacity.is_guessed && capacity.basis != Basis::Live && !is_present,
            size: capacity.size,
            present: present.collect(),
            least: 0,
            new,
            // Which zones get the odd nodes of a new pool is up to the provider.
            reach: vec![count_of(zones.len()); zones.len()],
            room: Vec::new(),
            weight: 0.0,
            takes: Vec::new(),
        }
    }

    /// A size with no price counts by its cores and memory, and as dearer than any that has one.
    fn set_weights(&self, offers: &mut [Offer], findings: &mut Findings) {
        let bulk = |offer: &Offer| {
            let [cpu, memory] = Resource::ALL.map(|it| amount(offer.allocatable(), it.name()));
            cost::weight(cpu.max(offer.size.cpu), memory.max(offer.size.memory)).max(0.001)
        };
        // A free machine is still not worth more of them.
        let dollars = |offer: &Offer| Some(f64::from(offer.size.price?.max(Price(1))));
        let rates = offers.iter().filter_map(|offer| Some(dollars(offer)? / bulk(offer)));
        let dearest = rates.reduce(f64::max);
        for offer in &mut *offers {
            offer.weight =
                dollars(offer).unwrap_or_else(|| bulk(offer) * dearest.map_or(1.0, |it| 2.0 * it));
        }
        let present = &offers[..self.groups.len()];
        let unpriced: BTreeSet<&str> =
            present.iter().filter(|it| it.size.price.is_none()).map(|it| &*it.size.name).collect();
        if let Some(first) = unpriced.first() {
            let effect = match dearest {
                Some(_) => "so there is no total, and a size with a price is taken to be cheaper",
                None => "so sizes are compared by cores and memory",
            };
            let message = format!("no price is known for {}, {effect}", words::list(&unpriced));
            let example = first.split(',').next().unwrap_or(first);
            let fix = format!("give what a machine costs an hour with --price {example}=DOLLARS");
            findings.warnings.push(Finding::new(Code::NoPrice, cluster_ref(), message).fix(fix));
        }
    }

    fn set_takes(&self, offers: &mut [Offer]) -> Vec<CloudLimit> {
        let limits_of = |group: usize| {
            let catalogue = self.request.catalogues.get(&self.groups[group].name);
            catalogue.map_or(&self.inventory.limits, |it| &it.limits)
        };
        let is_same = |a: &CloudLimit, b: &CloudLimit| (&a.name, &a.zone) == (&b.name, &b.zone);
        let mut limits: Vec<CloudLimit> = Vec::new();
        for limit in (0..self.groups.len()).flat_map(limits_of) {
            if !limits.iter().any(|known| is_same(known, limit)) {
                limits.push(limit.clone());
            }
        }
        for offer in offers {
            let taken = limits.iter().map(|limit| {
                let own = limits_of(offer.group).iter().find(|own| is_same(own, limit));
                let each = own.and_then(|own| own.per_node_of(&offer.size.name).max());
                let zones = if limit.zone.is_some() { offer.new.len() } else { 1 };
                float(each.unwrap_or(0)) / f64::from(count_of(zones))
            });
            offer.takes = taken.collect();
        }
        limits
    }
}

/// The catalogue's sizes that are worth trying for the group.
fn shortlist(
    source: &Alternatives,
    inventory: &Inventory,
    group: &NodeGroup,
    own: &Capacity,
    selected: &SelectedLabels,
) -> Vec<Capacity> {
    if source.uses_devices() {
        return Vec::new();
    }
    let mut all: Vec<Capacity> = (inventory.sizes.iter())
        .filter(|size| size.price.is_some() || own.size.price.is_none())
        .filter(|size| !size.is_special && !source.is_slower(&size.name))
        .map(|size| source.capacity(&size.name))
        .filter(|capacity| !capacity.size.is_special)
        .collect();
    all.sort_by_cached_key(|Capacity { size, .. }| {
        (size.price.is_none(), size.price, size.cpu, size.memory, size.name.clone())
    });

    // A size that a quota holds back cannot stand for another.
    let cores = own.size.cpu.units().unsigned_abs() * group.nodes.len() as u128;
    let is_plentiful = |size: &InstanceType| {
        let nodes = cores.div_ceil(size.cpu.units().unsigned_abs().max(1));
        inventory.limits.iter().all(|limit| {
            limit.per_node_of(&size.name).all(|each| u128::from(each) * nodes <= limit.free.into())
        })
    };
    let mut kept: Vec<Capacity> = Vec::new();
    for capacity in all {
        let is_outdone = |other: &Capacity| {
            let mut attach_limits = capacity.attach_limits.iter();
            capacity.allocatable.iter().all(|(name, it)| amount(&other.allocatable, name) >= *it)
                && attach_limits.all(|(driver, it)| other.attach_limits.get(driver) >= Some(it))
                && is_plentiful(&other.size)
        };
        let is_named_by_pods = selected.has(INSTANCE_TYPE, &capacity.size.name)
            || capacity.size.labels.iter().any(|(key, value)| selected.has(key, value));
        if (is_named_by_pods || !kept.iter().any(is_outdone))
            && source.objection(&capacity).is_none()
        {
            kept.push(capacity);
        }
    }
    kept
}

/// What became of the sizes that the user has named.
#[derive(Default)]
struct Named {
    used: BTreeSet<String>,
    /// Each with the first objection to it.
    refused: BTreeMap<String, Finding>,
    unknown: BTreeMap<String, String>,
}

impl Named {
    fn suiting(
        &mut self,
        source: &Alternatives,
        names: &[String],
        own: &Capacity,
        group: &str,
    ) -> Vec<Capacity> {
        let mut suiting: Vec<Capacity> = Vec::new();
        for name in names {
            let capacity = source.capacity(name);
            let refusal = match source.objection(&capacity) {
                Some(why) if capacity.basis == Basis::Unknown => {
                    self.unknown.insert(name.clone(), why);
                    continue;
                }
                Some(why) => finding(group, Code::Size, format!("{name} is left out: {why}")),
                None if capacity.size.price.is_none() && own.size.price.is_some() => {
                    let message = format!("{name} is left out: it has no price");
                    Finding::new(Code::NoPrice, pool::object(group), message)
                        .fix(format!("add --price {name}=DOLLARS"))
                }
                None => {
                    self.used.insert(name.clone());
                    if suiting.iter().all(|other| other.size.name != capacity.size.name) {
                        suiting.push(capacity);
                    }
                    continue;
                }
            };
            self.refused.entry(name.clone()).or_insert(refusal);
        }
        suiting
    }

    fn report(mut self, findings: &mut Findings) -> Result<(), NodesError> {
        self.refused.retain(|name, _| !self.used.contains(name));
        let is_known = |name: &String| self.used.contains(name) || self.refused.contains_key(name);
        if let Some((size, why)) = self.unknown.into_iter().find(|(name, _)| !is_known(name)) {
            return Err(NodesError::UnknownSize { size, why });
        }
        findings.warnings.extend(self.refused.into_values());
        Ok(())
    }
}
