//! The layouts to try next: each is the largest of its kind that costs less than the best so far.
//!
//! So one trial rules out a size, or a pair of sizes, at every count that would be a gain.

use std::collections::{BTreeMap, BTreeSet};

use super::bound::Demand;
use super::count_of;
use super::layout::{Layout, NEW_NODE_PENALTY};
use super::problem::Problem;

/// A smaller gain is not worth a trial.
const LEAST_GAIN: f64 = 0.005;

/// What a further size must save, for the bother of a further pool.
const GAIN_OF_MIXING: f64 = 0.02;
const MOST_SIZES: usize = 3;

/// Up to this many nodes, or sets of one in each zone, each is much of the cost.
const FEW: u32 = 3;

/// How many of the best single sizes are paired, and in how many ratios.
const PAIRED: usize = 8;
const RATIOS: u32 = 12;

/// How many of the cheapest sizes join them. Those are poor alone, but round off a few large nodes.
const FILLERS: usize = 6;

pub(super) struct Candidates<'a> {
    pub problem: &'a Problem<'a>,
    pub demand: &'a Demand,
    /// The offers that the lower bound uses, which complement each other.
    pub ideal: Vec<usize>,
    /// How many of each kind are returned.
    pub breadth: usize,
    /// The weight to reach. A further size then need not pay for the bother of its pool.
    pub target: Option<f64>,
    /// Each size gets as many nodes in one zone as in another.
    pub is_even: bool,
}

impl Candidates<'_> {
    /// The family on one size, and then on several, the likeliest first.
    pub(super) fn other_sizes(&self, layout: &Layout, family: usize) -> Vec<Layout> {
        let problem = self.problem;
        let emptied = problem.without(layout, family);
        let own = layout.used().filter(|(offer, _)| problem.offers[*offer].family == family);
        let own_cost: f64 = own.clone().map(|(offer, count)| problem.cost_of(offer, count)).sum();
        // Each family has its share of what is above the target to save.
        let excess = self.target.map(|it| 1.0 - NEW_NODE_PENALTY * it / problem.cost(layout));
        let limit = problem.cost(layout) - excess.unwrap_or(0.0).max(LEAST_GAIN) * own_cost;
        let anchor = problem.families[family].groups[0];

        let mut offers: Vec<(f64, usize)> = (problem.offers_of(family))
            .map(|offer| {
                let most = emptied.with(offer, self.most(&emptied, offer, limit));
                (self.slack(&most, anchor, offer), offer)
            })
            .collect();
        offers.sort_by(|a, b| b.0.total_cmp(&a.0));
        // One size at the same cost is better than a mix that adds a pool.
        let adds_pool =
            own.clone().count() > 1 && own.clone().any(|(it, _)| it >= problem.groups.len());
        let for_one = if adds_pool && self.target.is_none() {
            limit + 2.0 * LEAST_GAIN * own_cost
        } else {
            limit
        };
        let singles = offers.iter().filter_map(|(_, offer)| self.fill(&emptied, *offer, for_one));
        let singles = singles
            .filter(|it| problem.cost(it) <= limit || it.used().count() < layout.used().count());
        let singles: Vec<Layout> = singles.take(self.breadth).collect();

        let is_own = |offer: &usize| problem.offers[*offer].family == family;
        let mut smallest: Vec<usize> = problem.offers_of(family).collect();
        smallest.sort_by(|a, b| problem.offers[*a].weight.total_cmp(&problem.offers[*b].weight));
        let paired: BTreeSet<usize> =
            (offers.iter().take(PAIRED + self.breadth / 16).map(|(_, offer)| *offer))
                .chain(smallest.into_iter().take(FILLERS))
                .chain(self.ideal.iter().copied().filter(is_own))
                .chain(own.clone().map(|(offer, _)| offer))
                .collect();
        let sizes = |layout: &Layout| layout.used().filter(|(offer, _)| is_own(offer)).count();
        let stricter =
            if self.target.is_some() { limit } else { limit - GAIN_OF_MIXING * own_cost };
        let limit_for = |count: usize| if count > sizes(layout) { stricter } else { limit };

        let fewer = |layout: &Layout, offer: usize| {
            let zones = count_of(problem.offers[offer].new.len());
            let amounts = BTreeSet::from([1, zones]).into_iter().filter(|it| *it < layout[offer]);
            amounts.map(|it| (offer, layout.with(offer, layout[offer] - it))).collect::<Vec<_>>()
        };
        // Spends what is left on a size that is cheaper than the one that the start has just got.
        let round_off = |(first, start): (usize, Layout)| {
            let weight = |offer: usize| (problem.offers[offer].weight, offer);
            let cheaper = paired.iter().copied().filter(|it| weight(*it) < weight(first));
            let filled = cheaper.filter_map(|second| {
                let count = sizes(&start) + usize::from(start[second] == 0);
                let filled = (count <= MOST_SIZES)
                    .then(|| self.fill(&start, second, limit_for(count)))??;
                (filled[second] > start[second])
                    .then(|| (self.slack(&filled, anchor, first), (first, second), filled))
            });
            filled.collect::<Vec<_>>()
        };

        let mut starts: Vec<_> =
            paired.iter().flat_map(|first| self.shares(&emptied, *first, limit)).collect();
        // Where one node is much of the cost, a third size can be worth its pool.
        let step = self.step(anchor);
        let is_few = |start: &Layout| {
            problem.offers_of(family).map(|it| start[it]).sum::<u32>() <= FEW * step
        };
        let with_one_more =
            starts.iter().filter(|(_, start)| is_few(start)).flat_map(|(first, start)| {
                let spare = (limit - problem.cost(start)) / f64::from(step);
                let fits = move |it: &usize| {
                    it != first && (0.4..1.0).contains(&(problem.offers[*it].weight / spare))
                };
                paired.iter().copied().filter(fits).map(|it| (it, start.with(it, start[it] + step)))
            });
        let with_one_more: Vec<_> = with_one_more.collect();
        starts.extend(with_one_more);
        starts.extend(own.flat_map(|(offer, _)| fewer(layout, offer)));
        let mut mixed: Vec<_> = starts.into_iter().flat_map(round_off).collect();
        mixed.sort_by(|a, b| b.0.total_cmp(&a.0));
        // Ratios of one pair tend to fail alike, so few of them are taken.
        let mut taken = BTreeMap::<_, usize>::new();
        mixed.retain(|(_, pair, _)| {
            *taken.entry(*pair).and_modify(|it| *it += 1).or_default() <= self.breadth / 16
        });
        singles.into_iter().chain(mixed.into_iter().take(self.breadth).map(|it| it.2)).collect()
    }

    /// Moves nodes from one family to another that the same pods can run in. Pods that may run
    /// anywhere spread into a pool that others need, unless that pool is large enough for both.
    pub(super) fn transfers(&self, layout: &Layout) -> Vec<Layout> {
        let Problem { offers, families, .. } = self.problem;
        let mut transfers = Vec::new();
        for (from, count) in layout.used() {
            let family = |offer: usize| offers[offer].family;
            let takers = layout.used().map(|(to, _)| to).filter(|to| {
                family(*to) != family(from)
                    && families[family(*to)].compartment == families[family(from)].compartment
            });
            let least = (0..count).find(|it| self.problem.is_valid(&layout.with(from, *it)));
            let Some(least) = least else { continue };
            let limit = self.problem.cost(layout) - LEAST_GAIN * self.problem.cost_of(from, count);
            for to in takers {
                for left in BTreeSet::from([least, u32::midpoint(least, count)]) {
                    let moved = self.fill(&layout.with(from, left), to, limit);
                    transfers.extend(moved.filter(|moved| moved[to] > layout[to]));
                }
            }
        }
        transfers
    }

    fn slack(&self, layout: &Layout, anchor: usize, offer: usize) -> f64 {
        self.demand.slack(layout, anchor).min(self.demand.slack(layout, offer))
    }

    /// The emptied family with several counts of the offer, up to all that the limit allows.
    fn shares(&self, emptied: &Layout, offer: usize, limit: f64) -> Vec<(usize, Layout)> {
        let (most, own) = (self.most(emptied, offer, limit), &self.problem.offers[offer]);
        // Many nodes are best divided evenly among the zones.
        let step = if most > RATIOS { count_of(own.new.len()) } else { self.step(offer) };
        let counts = (1..=RATIOS).map(|part| (most * part / RATIOS).next_multiple_of(step));
        let counts: BTreeSet<u32> =
            counts.filter(|it| (own.least.max(1)..=most).contains(it)).collect();
        counts.into_iter().map(|count| (offer, emptied.with(offer, count))).collect()
    }

    /// The highest count of the offer that keeps the layout's cost within the limit.
    fn most(&self, layout: &Layout, offer: usize, limit: f64) -> u32 {
        let others = self.problem.cost(layout) - self.problem.cost_of(offer, layout[offer]);
        let most = self.problem.affordable(offer, limit - others);
        most - most % self.step(offer)
    }

    fn step(&self, offer: usize) -> u32 {
        if self.is_even { count_of(self.problem.offers[offer].new.len()) } else { 1 }
    }

    /// The layout with as many of the offer as the limit and its pool allow, if that may hold the pods.
    fn fill(&self, layout: &Layout, offer: usize, limit: f64) -> Option<Layout> {
        (1..=self.most(layout, offer, limit))
            .rev()
            .map(|count| layout.with(offer, count))
            .take_while(|layout| self.demand.shortfall(layout).is_none())
            .find(|layout| self.problem.is_valid(layout))
    }
}
