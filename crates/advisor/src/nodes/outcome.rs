//! Turns a layout into advice: pools with names, totals, and what the user should know.

use std::collections::BTreeMap;

use refit_model::plan::{Finding, Findings};
use refit_model::pool::{Basis, Pool, Price, finding};
use refit_model::{Code, Quantity, Resource, words};
use refit_planner::cluster_ref;
use refit_planner::pool::Inventory;

use super::advice::{AdvisedPool, Counted, PoolChange, PresentPool, Spare, Totals};
use super::bound::Demand;
use super::floor;
use super::layout::Layout;
use super::offers::{Offer, Slot, amount};
use super::pods::{Origin, requests};
use super::problem::Problem;
use super::search::Found;
use super::trial::Start;
use crate::cost;

impl Offer {
    fn totals(&self, count: u32) -> Totals {
        let [cpu, memory] = Resource::ALL.map(|resource| {
            self.slots(count).map(|slot| amount(self.allocatable_of(slot), resource.name())).sum()
        });
        Totals { nodes: count, cpu, memory, hourly: self.size.price.map(|it| it.times(count)) }
    }
}

impl Problem<'_> {
    pub(super) fn totals(&self, layout: &Layout) -> Totals {
        layout.used().map(|(offer, count)| self.offers[offer].totals(count)).sum()
    }

    /// Each figure is the least that any layout could have, so they need not be of one layout.
    pub(super) fn lower_bound(&self, demand: &Demand, is_priced: bool) -> Totals {
        let least = |cost: &dyn Fn(&Offer) -> Option<f64>| {
            demand.cheapest(&self.offers.iter().map(cost).collect::<Vec<_>>()).map(|it| it.0)
        };
        let allocatable = |offer: &Offer, resource: Resource| {
            let present = offer.present.iter().map(Slot::Present);
            let slots = present.chain((0..offer.new.len()).map(Slot::New));
            slots.map(|slot| amount(offer.allocatable_of(slot), resource.name())).min()
        };
        let cores = least(&|offer| allocatable(offer, Resource::Cpu).map(cost::cores));
        let gibibytes = least(&|offer| allocatable(offer, Resource::Memory).map(cost::gibibytes));
        let prices: Vec<_> = self.offers.iter().map(|it| it.size.price.map(f64::from)).collect();
        let dollars = is_priced.then(|| demand.least_cost(&prices)).flatten();
        Totals {
            nodes: floor(least(&|_| Some(1.0)).map_or(0.0, |nodes| (nodes - 1e-6).ceil())),
            cpu: Quantity::from_millis(floor(1000.0 * cores.unwrap_or(0.0)).into()),
            memory: Quantity::from_bytes(u64::from(floor(1024.0 * gibibytes.unwrap_or(0.0))) << 20),
            hourly: dollars.and_then(Price::of_dollars),
        }
    }

    pub(super) fn present_pools(&self, layout: &Layout) -> Vec<PresentPool> {
        let pools = self.groups.iter().zip(&self.offers).zip(layout.iter());
        let pools = pools.map(|((group, offer), count)| {
            let surplus = offer.present.iter().skip(*count as usize);
            let mut surplus_nodes: Vec<_> =
                surplus.map(|it| it.node.metadata.name.clone()).collect();
            surplus_nodes.sort();
            PresentPool {
                name: group.name.clone(),
                size: group.pool.size.clone(),
                count: offer.present_count(),
                allocatable_cpu: amount(offer.allocatable(), Resource::Cpu.name()),
                allocatable_memory: amount(offer.allocatable(), Resource::Memory.name()),
                hourly: offer.totals(offer.present_count()).hourly,
                surplus_nodes,
                unmanaged: group.unmanaged.clone(),
            }
        });
        pools.collect()
    }

    pub(super) fn advised_pools(&self, layout: &Layout, inventory: &Inventory) -> Vec<AdvisedPool> {
        let mut inventory = inventory.clone();
        let mut next_name = |source: &Pool| {
            let name = inventory.next_name(source);
            inventory.pools.push(Pool { name: name.clone(), ..Pool::default() });
            name
        };
        let is_successor = |it: usize| self.successor(layout, self.offers[it].family) == Some(it);
        let mut used: Vec<_> = layout.used().collect();
        used.sort_by_key(|(offer, _)| (self.offers[*offer].group, !is_successor(*offer)));
        let pools = used.into_iter().map(|(index, count)| {
            let offer = &self.offers[index];
            let (group, family) = (&self.groups[offer.group], &self.families[offer.family]);
            let (name, change) = match offer.present_count() {
                0 if is_successor(index) => {
                    let (copy_name, keeps_name) = (next_name(&group.pool), group.is_selected);
                    (group.name.clone(), PoolChange::Migrate { copy_name, keeps_name })
                }
                0 => (next_name(&group.pool), PoolChange::Create),
                present if present == count => (group.name.clone(), PoolChange::Keep),
                _ => (group.name.clone(), PoolChange::Scale),
            };
            let mut zones = BTreeMap::new();
            for zone in offer.slots(count).filter_map(|slot| family.zones[slot.zone()]) {
                *zones.entry(zone.to_owned()).or_default() += 1;
            }
            let bounds = group.bounds().filter(|_| change != PoolChange::Create);
            AdvisedPool {
                name,
                from: group.name.clone(),
                size: offer.size.name.clone(),
                count,
                allocatable_cpu: amount(offer.allocatable(), Resource::Cpu.name()),
                allocatable_memory: amount(offer.allocatable(), Resource::Memory.name()),
                allocatable_pods: amount(offer.allocatable(), "pods"),
                basis: offer.basis,
                zones,
                bounds: bounds.map(|bounds| bounds.including(count)),
                hourly: offer.size.price.map(|price| price.times(count)),
                change,
            }
        });
        pools.collect()
    }

    pub(super) fn counted(&self, found: Option<&Found>, has_history: bool) -> Counted {
        let all = self.members[..self.steady()].iter().chain(&self.tied).map(|it| &it.wanted);
        let with = |origin: Origin| all.clone().filter(|it| it.origin == origin).count();
        let [cpu, memory] =
            [0, 1].map(|resource| all.clone().map(|it| requests(&it.pod.spec)[resource]).sum());
        let rollouts = self.rollouts.iter().filter_map(|rollout| {
            let object = &self.owners[self.members.get(rollout.start)?.wanted.owner].object;
            Some(format!("{}/{object}", object.namespace))
        });
        Counted {
            pods: all.clone().count(),
            pending: with(Origin::Pending),
            peak: with(Origin::Peak),
            has_history,
            cpu,
            memory,
            orders: found.map_or(0, |found| found.orders),
            in_place: found.is_some_and(|found| found.start == Start::InPlace),
            rollouts: rollouts.collect(),
        }
    }

    pub(super) fn warn_of(&self, found: &Found, findings: &mut Findings) {
        let warnings = &mut findings.warnings;
        for (index, count) in found.layout.used() {
            let offer = &self.offers[index];
            let (group, size) = (&self.groups[offer.group], &offer.size.name);
            if offer.basis == Basis::Estimate {
                let source = if offer.is_guessed { " from its name" } else { "" };
                let message = format!(
                    "no node has size {size} yet, so what it allocates is an estimate{source}"
                );
                warnings.push(finding(&group.name, Code::Estimate, message));
            }
            if let Some(bounds) = group.bounds().filter(|_| count != offer.present_count()) {
                let message =
                    format!("its limits are {bounds}, so an autoscaler may change its count again");
                warnings.push(finding(&group.name, Code::Autoscaled, message));
            }
        }
        for ((group, offer), count) in self.groups.iter().zip(&self.offers).zip(found.layout.iter())
        {
            if let Some(why) = group.unmanaged.as_ref().filter(|_| *count != offer.present_count())
            {
                let message = format!("refit cannot make this change: {why}");
                warnings.push(finding(&group.pool.name, Code::Managed, message));
            }
        }
        for wanted in found.caveats.made_room.iter().map(|it| &self.members[*it].wanted) {
            let message =
                "its pods take over half a node, so smaller ones may have to be moved for them";
            let finding =
                Finding::new(Code::TightFit, self.owners[wanted.owner].object.clone(), message);
            warnings
                .push(finding.fix("give it a higher priority, or name a larger size with --sizes"));
        }
        if found.is_tight {
            let message = "the pods fit in every usual order that was tried, but a large one that comes last may find no room";
            let finding = Finding::new(Code::TightFit, cluster_ref(), message);
            warnings.push(finding.fix("keep more room with --spare node"));
        }
        let mut stranded = BTreeMap::<bool, Vec<String>>::new();
        for wanted in found.caveats.stranded.iter().map(|it| &self.members[*it].wanted) {
            let object = &self.owners[wanted.owner].object;
            let names = stranded.entry(wanted.origin == Origin::Surge).or_default();
            names.push(format!("{}/{object}", object.namespace));
            names.dedup();
        }
        for (is_surge, names) in stranded {
            let pods = if is_surge { "the surge pods" } else { "all pods" };
            let message = format!(
                "once a {} is lost, no number of nodes places {pods} of {}",
                self.spare,
                words::list(names)
            );
            let fix =
                format!("`refit simulate --lose-each {}` shows what holds them back", self.spare);
            let finding = Finding::new(Code::NoSpare, cluster_ref(), message);
            warnings.push(if is_surge { finding } else { finding.fix(fix) });
        }
        if self.spare == Spare::Zone && self.families.iter().all(|family| family.zones == [None]) {
            let message = "no node names a zone, so room is kept for losing a node";
            warnings.push(Finding::new(Code::NoSpare, cluster_ref(), message));
        }
    }

    /// Says what kept the search from any layout. `unplaced` is a member that lacks room now.
    pub(super) fn blocker(&self, unplaced: Option<usize>) -> Finding {
        let member = unplaced.map(|it| &self.members[it]);
        let present = self.present();
        let offers = (0..self.groups.len())
            .filter(|offer| member.is_none_or(|it| self.classes[it.class].contains(offer)));
        let (mut causes, mut fixes) = (Vec::new(), Vec::new());
        for offer in offers {
            let group = &self.groups[offer];
            if let Some(limit) = self.exceeded_limit(&present.with(offer, self.most(offer))) {
                let limit = &self.limits[limit];
                causes.push(format!("{} has {} {} free", limit.name, limit.free, limit.unit));
                fixes.push(limit.fix.clone());
            } else if let Some(bounds) = group.bounds() {
                causes.push(format!("pool {} has at most {} nodes", group.name, bounds.max));
                fixes.push(format!("raise the maximum of pool {}", group.name));
            }
        }
        causes.dedup();
        fixes.dedup();
        fixes.retain(|fix| !fix.is_empty());
        fixes.push("name larger sizes with --sizes".to_owned());
        if self.spare != Spare::None {
            fixes.push("keep no room with --spare none".to_owned());
        }
        let because =
            if causes.is_empty() { String::new() } else { format!(": {}", words::list(causes)) };
        let object =
            member.map_or_else(cluster_ref, |it| self.owners[it.wanted.owner].object.clone());
        Finding::new(
            Code::NoRoom,
            object,
            format!("no pools were found that hold all its pods{because}"),
        )
        .fix(fixes.join(", or "))
    }
}
