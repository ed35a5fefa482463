//! A count for each offer, what that costs, and whether pools can be made that way.

use std::ops::{Deref, DerefMut};

use super::problem::Problem;
use super::{count_of, float, floor};

/// No provider's pool is larger.
const MOST_NODES: u32 = 1000;

/// A new node counts as this much dearer than a present one, so that a trivial gain moves nothing.
pub(super) const NEW_NODE_PENALTY: f64 = 1.02;

#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) struct Layout(Vec<u32>);

impl Deref for Layout {
    type Target = [u32];

    fn deref(&self) -> &[u32] {
        &self.0
    }
}

impl DerefMut for Layout {
    fn deref_mut(&mut self) -> &mut [u32] {
        &mut self.0
    }
}

impl Layout {
    pub(super) fn with(&self, offer: usize, count: u32) -> Self {
        let mut layout = self.clone();
        layout[offer] = count;
        layout
    }

    /// The offers that have nodes, with their counts.
    pub(super) fn used(&self) -> impl Iterator<Item = (usize, u32)> + Clone {
        self.iter().copied().enumerate().filter(|(_, count)| *count > 0)
    }

    pub(super) fn is_within(&self, other: &Self) -> bool {
        self.iter().zip(other.iter()).all(|(own, theirs)| own <= theirs)
    }
}

impl Problem<'_> {
    pub(super) fn present(&self) -> Layout {
        Layout(self.offers.iter().map(|offer| offer.present_count()).collect())
    }

    pub(super) fn offers_of(&self, family: usize) -> impl Iterator<Item = usize> + Clone {
        (0..self.offers.len()).filter(move |offer| self.offers[*offer].family == family)
    }

    /// The layout with only those of the family's nodes that pods are tied to.
    pub(super) fn without(&self, layout: &Layout, family: usize) -> Layout {
        let mut layout = layout.clone();
        self.offers_of(family).for_each(|offer| layout[offer] = self.offers[offer].least);
        layout
    }

    pub(super) fn weight(&self, layout: &Layout) -> f64 {
        layout.used().map(|(offer, count)| self.offers[offer].weight * f64::from(count)).sum()
    }

    /// By offer, as the lower bound takes them.
    pub(super) fn weights(&self) -> Vec<Option<f64>> {
        self.offers.iter().map(|offer| Some(offer.weight)).collect()
    }

    /// What the search minimises: the weight, with a penalty on new nodes.
    pub(super) fn cost(&self, layout: &Layout) -> f64 {
        layout.used().map(|(offer, count)| self.cost_of(offer, count)).sum()
    }

    pub(super) fn cost_of(&self, offer: usize, count: u32) -> f64 {
        let offer = &self.offers[offer];
        let new = f64::from(count.saturating_sub(offer.present_count()));
        offer.weight * (f64::from(count) + new * (NEW_NODE_PENALTY - 1.0))
    }

    /// The highest count of the offer that costs no more than the `budget`.
    pub(super) fn affordable(&self, offer: usize, budget: f64) -> u32 {
        let (nodes, present) =
            (budget / self.offers[offer].weight, f64::from(self.offers[offer].present_count()));
        let count = floor(nodes.min(present + (nodes - present) / NEW_NODE_PENALTY));
        count.min(self.most(offer))
    }

    /// The highest count that the offer's pool allows.
    pub(super) fn most(&self, offer: usize) -> u32 {
        let offer = &self.offers[offer];
        let bounds = self.groups[offer.group].bounds();
        bounds.map_or(MOST_NODES, |bounds| bounds.max).max(offer.present_count())
    }

    /// Of a family's offers, the one that carries on its first pool, with its name and its limits.
    pub(super) fn successor(&self, layout: &Layout, family: usize) -> Option<usize> {
        let first = self.families[family].groups[0];
        let own = layout.used().filter(|(offer, _)| self.offers[*offer].group == first);
        own.max_by_key(|(offer, count)| (*offer == first, *count)).map(|(offer, _)| offer)
    }

    pub(super) fn is_valid(&self, layout: &Layout) -> bool {
        (0..self.families.len()).all(|family| self.keeps_family(layout, family))
            && self.exceeded_limit(layout).is_none()
    }

    fn keeps_family(&self, layout: &Layout, family: usize) -> bool {
        let first = &self.groups[self.families[family].groups[0]];
        let own = layout.used().filter(|(offer, _)| self.offers[*offer].family == family);
        let can_have = |(index, count): (usize, u32)| {
            let offer = &self.offers[index];
            let step = self.groups[offer.group].pool.count_step();
            count <= offer.present_count() || (count <= self.most(index) && count % step == 0)
        };
        let has_zone =
            |zone: usize| own.clone().any(|(it, count)| count >= self.offers[it].reach[zone]);
        let successor = self.successor(layout, family).map(|offer| layout[offer]);
        let keeps_bounds = first.bounds().is_none_or(|bounds| {
            let nodes = own.clone().map(|(_, count)| count).sum::<u32>();
            let now =
                self.families[family].groups.iter().map(|it| self.offers[*it].present_count());
            let (least, most) = (bounds.min.min(count_of(first.nodes.len())), bounds.max);
            successor >= Some(least) && nodes <= most.max(now.sum())
        });
        // A second pool could not have the name that pods select.
        let keeps_name = !first.is_selected
            || own.clone().all(|(it, _)| it < self.groups.len())
            || own.clone().count() == 1;
        own.clone().all(can_have)
            && self.families[family].groups.iter().all(|it| layout[*it] >= self.offers[*it].least)
            && (0..self.families[family].zones.len()).all(has_zone)
            && keeps_bounds
            && keeps_name
    }

    /// The first of the provider's limits that has too little free, once old nodes have gone.
    pub(super) fn exceeded_limit(&self, layout: &Layout) -> Option<usize> {
        (0..self.limits.len()).find(|limit| {
            let taken = self.offers.iter().zip(layout.iter()).map(|(offer, count)| {
                offer.takes[*limit] * (f64::from(*count) - f64::from(offer.present_count()))
            });
            taken.sum::<f64>() > float(self.limits[*limit].free)
        })
    }
}
