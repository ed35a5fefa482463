//! What the pods need by arithmetic alone: the lower bound, and a first guess at which layouts work.
//!
//! For each set of offers, the pods that can use no others must fit in those offers' total room.
//! Every layout that holds the pods meets these rows, so the cheapest fractional one is a true bound.

use std::collections::{BTreeMap, BTreeSet};

use refit_model::objects::Pod;
use refit_model::pool::ZONE;

use super::layout::Layout;
use super::problem::{CPU_AND_MEMORY, Problem};
use super::simplex::{self, TOLERANCE};
use super::{Spare, count_of};

/// How much of a node is of use to spread pods when some other zone lacks its like.
const USE_OF_AN_ODD_NODE: f64 = 0.4;

pub(super) struct Row {
    /// By offer, the share of the demand that one node holds.
    pub shares: Vec<f64>,
    /// For cpu and memory, the share that a node is likely to lose to gaps too small for a pod.
    waste: Option<f64>,
}

pub(super) struct Demand {
    rows: Vec<Row>,
    /// As rows too: each family keeps a node in each of its zones.
    zone_rows: Vec<Vec<f64>>,
    spare: Spare,
    /// By offer.
    zones: Vec<u32>,
    /// Some pods must be spread evenly over several zones, so the smallest zone fills first.
    pub is_spread: bool,
}

/// What a class of pods asks of one resource.
#[derive(Clone, Copy, Default)]
struct Sums {
    total: f64,
    squares: f64,
    largest: f64,
}

impl Sums {
    fn add(self, other: Self) -> Self {
        Self {
            total: self.total + other.total,
            squares: self.squares + other.squares,
            largest: self.largest.max(other.largest),
        }
    }
}

impl Demand {
    pub(super) fn of(problem: &Problem) -> Self {
        let Problem { offers, classes, families, .. } = problem;
        let resources = offers.first().map_or(0, |offer| offer.room.len());
        let mut sums = vec![vec![Sums::default(); resources]; classes.len()];
        let mut loners = BTreeMap::<_, u32>::new();
        for member in problem.members[..problem.steady()].iter().chain(&problem.tied) {
            for (sums, &need) in sums[member.class].iter_mut().zip(&member.needs) {
                *sums = sums.add(Sums { total: need, squares: need * need, largest: need });
            }
            let pod = &member.wanted.pod;
            if let Some(controller) = pod.metadata.controller().filter(|_| avoids_replicas(pod)) {
                *loners
                    .entry((member.class, member.wanted.owner, &controller.name))
                    .or_default() += 1;
            }
        }

        let mut compartments = BTreeMap::<usize, BTreeSet<usize>>::new();
        for (index, offer) in offers.iter().enumerate() {
            compartments.entry(families[offer.family].compartment).or_default().insert(index);
        }
        let mut rows = Vec::new();
        for set in classes.iter().chain(compartments.values()).collect::<BTreeSet<_>>() {
            let is_within: Vec<bool> = classes.iter().map(|class| class.is_subset(set)).collect();
            let row = |share: &dyn Fn(usize) -> f64, waste| Row {
                shares: (0..offers.len())
                    .map(|it| if set.contains(&it) { share(it) } else { 0.0 })
                    .collect(),
                waste,
            };
            for resource in 0..resources {
                let within = sums.iter().zip(&is_within).filter(|(_, is_within)| **is_within);
                let Sums { total, squares, largest } =
                    within.map(|(sums, _)| sums[resource]).fold(Sums::default(), Sums::add);
                if total > 0.0 {
                    let gap = f64::midpoint(largest, squares / total) / total;
                    // A resource that a node does not list has no limit.
                    let share = |offer: usize| (offers[offer].room[resource] / total).min(1e6);
                    rows.push(row(&share, CPU_AND_MEMORY.contains(&resource).then_some(gap)));
                }
            }
            let within = loners.iter().filter(|((class, ..), _)| is_within[*class]);
            if let Some(&most) = within.map(|(_, replicas)| replicas).max().filter(|it| **it > 1) {
                rows.push(row(&|_| 1.0 / f64::from(most), None));
            }
        }
        let zone_rows = families.iter().enumerate().map(|(index, family)| {
            let present = family.groups.iter().map(|it| offers[*it].present_count()).sum();
            let share = 1.0 / f64::from(count_of(family.zones.len()).min(present));
            offers.iter().map(|offer| if offer.family == index { share } else { 0.0 }).collect()
        });
        let zones = offers.iter().map(|offer| count_of(offer.new.len())).collect();
        let is_spread = families.iter().any(|family| family.zones.len() > 1)
            && problem.members.iter().any(|member| spreads_over_zones(&member.wanted.pod));
        Self { rows, zone_rows: zone_rows.collect(), spare: problem.spare, zones, is_spread }
    }

    /// The first row that the layout falls short of, with the share that is missing.
    pub(super) fn shortfall(&self, layout: &Layout) -> Option<(&Row, f64)> {
        let used: Vec<_> = layout.used().collect();
        self.rows.iter().find_map(|row| {
            let held: f64 =
                used.iter().map(|(it, count)| row.shares[*it] * f64::from(*count)).sum();
            (held < 1.0 - TOLERANCE).then_some((row, 1.0 - held))
        })
    }

    /// How many times over the layout is likely to hold the pods that can use this offer, after
    /// gaps and the loss that it must survive. It only ranks layouts, and proves nothing.
    pub(super) fn slack(&self, layout: &Layout, offer: usize) -> f64 {
        let used: Vec<_> = layout.used().collect();
        let of_row = |row: &Row| {
            let (mut held, mut lost) = (0.0, 0.0_f64);
            for &(offer, count) in &used {
                let share = row.shares[offer];
                let share = (share - row.waste.unwrap_or(0.0)).max(share / 2.0);
                let odd = if self.is_spread { count % self.zones[offer] } else { 0 };
                held += share * (f64::from(count - odd) + USE_OF_AN_ODD_NODE * f64::from(odd));
                lost = match self.spare {
                    Spare::None => 0.0,
                    Spare::Zone if self.zones[offer] > 1 => {
                        lost + share * f64::from(count.div_ceil(self.zones[offer]))
                    }
                    Spare::Node | Spare::Zone => lost.max(share),
                };
            }
            let left = held - lost;
            // Pods and devices leave no gaps, so enough of them is as good as more.
            if row.waste.is_none() && left >= 1.0 - TOLERANCE { f64::INFINITY } else { left }
        };
        let rows = self.rows.iter().filter(|row| row.shares[offer] > 0.0);
        rows.map(of_row).fold(f64::INFINITY, f64::min)
    }

    /// The least total of `costs`, which are by offer, and the fractional counts that reach it.
    /// An offer with no cost is not used.
    pub(super) fn cheapest(&self, costs: &[Option<f64>]) -> Option<(f64, Vec<f64>)> {
        let rows: Vec<&[f64]> = self.rows.iter().map(|row| &*row.shares).collect();
        simplex::cheapest_cover(costs, &rows)
    }

    /// No layout has a lower total of `costs`. With nothing spare the advice is held to this figure,
    /// so it then counts whole nodes, and one in each zone.
    pub(super) fn least_cost(&self, costs: &[Option<f64>]) -> Option<f64> {
        if self.spare != Spare::None {
            return self.cheapest(costs).map(|(cost, _)| cost);
        }
        let rows = self.rows.iter().map(|row| &row.shares).chain(&self.zone_rows);
        simplex::whole_cover_bound(costs, &rows.map(Vec::as_slice).collect::<Vec<_>>())
    }
}

fn spreads_over_zones(pod: &Pod) -> bool {
    pod.spec.topology_spread_constraints.iter().any(|it| it.topology_key == ZONE && it.is_hard())
}

/// Whether no two of its replicas may share a node.
fn avoids_replicas(pod: &Pod) -> bool {
    pod.spec.affinity.pod_anti_affinity.required.iter().any(|term| {
        term.topology_key == "kubernetes.io/hostname"
            && term.namespaces.is_empty()
            && term.namespace_selector.is_none()
            && term.label_selector.as_ref().is_some_and(|it| it.matches(&pod.metadata.labels))
    })
}
