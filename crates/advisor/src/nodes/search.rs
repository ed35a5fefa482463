//! Finds a cheap layout that passes its trials.
//!
//! It starts from the present nodes, adds to them until they pass, and then takes any cheaper
//! layout that passes too. A few hard orders screen each layout, and all the others confirm the
//! last. An order that disagrees joins the screening, and the search goes on. If that happens
//! often, every order screens.

use std::collections::BTreeMap;

use super::bound::Demand;
use super::candidates::Candidates;
use super::layout::Layout;
use super::orders::Order;
use super::problem::{CPU_AND_MEMORY, Problem};
use super::trial::{Caveats, Failure, Outcome, Start, Trial};
use super::{NodesError, Spare, count_of, floor};

/// How many pods each of two threads may place in search of a cheaper layout. It is a count and not
/// a time, so that one input always gives one answer.
const EFFORT: usize = 2_000_000;

/// The present nodes stay unless other ones save this share.
const LEAST_SAVING: f64 = 0.02;

/// With nothing spare, room for the hard orders may cost up to this many times the lower bound.
const MOST_OVER_BOUND: f64 = 1.2;

/// How often a layout is grown before the search gives up.
const MOST_REPAIRS: u32 = 20;

type Result<T> = std::result::Result<T, NodesError>;

pub(super) struct Found {
    pub layout: Layout,
    pub start: Start,
    pub caveats: Caveats,
    pub orders: usize,
    /// It passes only the plain orders.
    pub is_tight: bool,
}

pub(super) struct Searched {
    /// The error has a member that the present nodes lack room for, if the engine was asked.
    pub best: std::result::Result<Found, Option<usize>>,
    pub present_suffices: bool,
}

pub(super) fn search(problem: &Problem, demand: &Demand) -> Result<Searched> {
    let present = problem.present();
    let mut keeping = Search::new(problem, demand, Start::InPlace, Order::hard());
    let kept = keeping.repair(present.clone())?;

    let mut anew = Search::new(problem, demand, Start::Empty, Order::hard());
    let first = anew.repair(present.clone())?.unwrap_or_else(|| present.clone());
    let mut found = anew.settle(first)?;
    if let Some(roomy) = found.as_ref().filter(|_| problem.spare == Spare::None) {
        found = tighten(&anew, &roomy.layout)?.or(found);
    }
    let gains_on = |kept: &Layout| {
        let limit = (1.0 - LEAST_SAVING) * problem.weight(kept);
        found.as_ref().is_some_and(|found| problem.weight(&found.layout) < limit)
    };
    // Growth may have overshot, so only the present layout can be judged as it is.
    let is_outdone = kept.as_ref() == Some(&present) && gains_on(&present);
    let kept = match kept {
        Some(kept) if !is_outdone => keeping.settle(kept)?,
        _ => None,
    };
    let present_suffices = is_outdone || kept.as_ref().is_some_and(|it| it.layout == present);
    let best = kept.filter(|kept| !gains_on(&kept.layout)).or(found);
    let unplaced =
        keeping.failed.first().and_then(|(_, failure)| failure.unplaced.first().copied());
    Ok(Searched { best: best.ok_or(unplaced), present_suffices })
}

/// For a layout that is too far above the bound, a roomy one that is not, and passes the plain orders.
fn tighten(earlier: &Search, layout: &Layout) -> Result<Option<Found>> {
    let &Search { problem, demand, effort, .. } = earlier;
    let target = demand.least_cost(&problem.weights()).map(|bound| MOST_OVER_BOUND * bound);
    if target.is_none_or(|target| problem.weight(layout) <= target) {
        return Ok(None);
    }
    let search = Search::new(problem, demand, Start::Empty, Order::plain());
    // With no margin from the hard orders, only many orders show a rare failure.
    let count = (100_000 / problem.steady().max(1)).clamp(search.orders.len(), 1024);
    let orders = Order::plain().take(count).collect();
    let found = Search { orders, target, effort, ..search }.settle(layout.clone())?;
    Ok(found.map(|found| Found { is_tight: true, ..found }))
}

/// The members that no number of nodes would place: those that doubling the nodes does not help.
pub(super) fn hopeless(problem: &Problem) -> Result<Vec<usize>> {
    let (mut layout, mut before) = (problem.present(), usize::MAX);
    loop {
        let unplaced = Trial::new(problem, &layout, Start::Empty).unplaced()?;
        if unplaced.is_empty() || unplaced.len() >= before {
            return Ok(unplaced);
        }
        before = unplaced.len();
        let mut by_class = BTreeMap::<usize, u32>::new();
        unplaced
            .iter()
            .for_each(|it| *by_class.entry(problem.members[*it].class).or_default() += 1);
        let mut grown = layout.clone();
        for (class, pods) in by_class {
            let offers = problem.classes[class].iter().copied();
            let is_used = |offer: &usize| layout[*offer] > 0;
            for offer in offers.clone().filter(is_used).chain(offers.take(1)) {
                let zones = count_of(problem.offers[offer].new.len());
                grown[offer] = grown[offer].max(2 * layout[offer] + zones * pods.min(8));
            }
        }
        layout = grown;
    }
}

struct Search<'a> {
    problem: &'a Problem<'a>,
    demand: &'a Demand,
    start: Start,
    orders: Vec<Order>,
    /// The first of the `orders` to begin with. The last to have failed leads.
    screening: Vec<Order>,
    /// A layout of this weight is cheap enough, and no dearer one will do.
    target: Option<f64>,
    failed: Vec<(Layout, Failure)>,
    effort: usize,
}

impl<'a> Search<'a> {
    /// A small cluster varies more from one order to the next, and affords more of them.
    fn new(
        problem: &'a Problem<'a>,
        demand: &'a Demand,
        start: Start,
        orders: impl Iterator<Item = Order>,
    ) -> Self {
        let pods = problem.steady().max(1);
        let count = (200_000 / pods).clamp(8, 64).max((20_000 / pods).min(256));
        let orders: Vec<Order> = orders.take(count).collect();
        let screening = orders[..(20_000 / pods).clamp(2, 7)].to_vec();
        Self {
            problem,
            demand,
            start,
            orders,
            screening,
            target: None,
            failed: Vec::new(),
            effort: 0,
        }
    }

    /// Improves the layout and confirms it, until both are done.
    fn settle(&mut self, mut layout: Layout) -> Result<Option<Found>> {
        let (start, orders) = (self.start, self.orders.len());
        // Losses make each order dearer, and a few orders then say more about the others.
        let screened_rounds = if self.problem.spare == Spare::None { 3 } else { 12 };
        for round in 0..orders {
            layout = self.improve(layout)?;
            if self.target.is_some() && !self.is_cheap_enough(&layout) {
                break;
            }
            if let Ok(caveats) = self.run(&layout, &self.orders.clone())? {
                let holds = self.demand.shortfall(&layout).is_none();
                return Ok(holds.then_some(Found {
                    layout,
                    start,
                    caveats,
                    orders,
                    is_tight: false,
                }));
            }
            if round == screened_rounds {
                let rest = self.orders.iter().filter(|order| !self.screening.contains(order));
                self.screening.extend(rest.copied().collect::<Vec<_>>());
            }
            let Some(repaired) = self.repair(layout)? else { break };
            layout = repaired;
        }
        Ok(None)
    }

    fn run(&mut self, layout: &Layout, orders: &[Order]) -> Result<Outcome> {
        if let Some((_, failure)) = self.failed.iter().find(|(failed, _)| failed == layout) {
            return Ok(Err(failure.clone()));
        }
        let outcome = Trial::new(self.problem, layout, self.start).run(orders)?;
        let mut tried = orders.len();
        if let Err(failure) = &outcome {
            tried = 1 + orders.iter().take_while(|order| **order != failure.order).count();
            self.screening.retain(|order| *order != failure.order);
            self.screening.insert(0, failure.order);
            self.failed.push((layout.clone(), failure.clone()));
        }
        // Losses place each pod about twice more, and building an engine is worth one placement.
        let placements = if self.problem.spare == Spare::None { 1 } else { 3 };
        self.effort += (tried.div_ceil(2) * placements + 1) * self.problem.steady();
        Ok(outcome)
    }

    fn is_cheap_enough(&self, layout: &Layout) -> bool {
        self.target.is_some_and(|target| self.problem.weight(layout) <= target)
    }

    /// Fewer nodes than have failed are taken to fail too.
    fn passes(&mut self, layout: &Layout) -> Result<bool> {
        if self.effort > EFFORT || self.failed.iter().any(|(failed, _)| layout.is_within(failed)) {
            return Ok(false);
        }
        Ok(self.run(layout, &self.screening.clone())?.is_ok())
    }

    fn improve(&mut self, mut layout: Layout) -> Result<Layout> {
        let problem = self.problem;
        layout = self.prune(layout, None)?;
        if self.start == Start::InPlace {
            return Ok(layout);
        }
        let ideal = self.demand.cheapest(&problem.weights());
        let ideal = ideal.map(|(_, counts)| counts).unwrap_or_default();
        let widening = if self.target.is_some() { 3 } else { 1 };
        let [even, any] = [true, false].map(|is_even| Candidates {
            problem,
            demand: self.demand,
            ideal: (0..ideal.len()).filter(|offer| ideal[*offer] > 0.0).collect(),
            breadth: (8000 / problem.steady().max(1)).clamp(3, 48) * widening,
            target: self.target,
            is_even,
        });
        loop {
            for family in 0..problem.families.len() {
                let is_spread = self.demand.is_spread && problem.families[family].zones.len() > 1;
                for candidates in is_spread.then_some(&even).into_iter().chain([&any]) {
                    while !self.is_cheap_enough(&layout)
                        && let Some(cheaper) =
                            self.first_passing(candidates.other_sizes(&layout, family))?
                    {
                        layout = self.prune(cheaper, Some(family))?;
                    }
                }
            }
            let before = layout.clone();
            while !self.is_cheap_enough(&layout)
                && let Some(cheaper) = self.first_passing(any.transfers(&layout))?
            {
                layout = self.prune(cheaper, None)?;
            }
            if layout == before {
                return Ok(layout);
            }
        }
    }

    fn first_passing(&mut self, layouts: Vec<Layout>) -> Result<Option<Layout>> {
        for layout in layouts {
            if self.passes(&layout)? {
                return Ok(Some(layout));
            }
        }
        Ok(None)
    }

    /// Takes away what nodes it can, of one family or of all, starting with the worst value.
    fn prune(&mut self, mut layout: Layout, family: Option<usize>) -> Result<Layout> {
        let offers = &self.problem.offers;
        let mut used: Vec<(usize, u32)> = layout.used().collect();
        used.retain(|(offer, _)| family.is_none_or(|family| offers[*offer].family == family));
        let value = |offer: usize| offers[offer].room[CPU_AND_MEMORY[0]] / offers[offer].weight;
        used.sort_by(|a, b| value(a.0).total_cmp(&value(b.0)).then(a.1.cmp(&b.1)));
        for (offer, _) in used {
            layout = self.fewest(layout, offer)?;
        }
        Ok(layout)
    }

    /// Gallops from the count that arithmetic suggests, and then bisects.
    fn fewest(&mut self, layout: Layout, offer: usize) -> Result<Layout> {
        let (problem, demand) = (self.problem, self.demand);
        let least = match self.start {
            Start::InPlace => problem.offers[offer].present_count(),
            Start::Empty => 0,
        };
        // One node in a hundred is as fine as a large cluster's results are steady.
        let step = (layout.iter().sum::<u32>() / 100).clamp(1, (layout[offer] / 25).max(1));
        let mut smaller: Vec<Layout> = (least..layout[offer])
            .filter(|count| !self.is_cheap_enough(&layout.with(offer, count + 1)))
            .map(|count| layout.with(offer, count))
            .filter(|it| problem.is_valid(it) && demand.shortfall(it).is_none())
            .collect();
        smaller.dedup_by(|next, last| next[offer] < last[offer] + step);

        let (mut failing, mut passing, mut stride) = (0, smaller.len(), 1);
        let likely = smaller.partition_point(|it| demand.slack(it, offer) < 1.0);
        let mut probe = likely.min(passing.saturating_sub(1));
        while failing < passing {
            if self.passes(&smaller[probe])? {
                (passing, probe) = (probe, probe.saturating_sub(stride));
            } else {
                (failing, probe) = (probe + 1, probe + stride);
            }
            stride *= 2;
            if !(failing..passing).contains(&probe) {
                probe = usize::midpoint(failing, passing);
            }
        }
        Ok(smaller.into_iter().nth(passing).unwrap_or(layout))
    }

    /// Adds nodes until the layout passes. `None` if its pools and quotas allow too few.
    fn repair(&mut self, mut layout: Layout) -> Result<Option<Layout>> {
        let mut failures = BTreeMap::<usize, u32>::new();
        for _ in 0..MOST_REPAIRS {
            while let Some((row, missing)) = self.demand.shortfall(&layout) {
                let usable = row.shares.iter().enumerate().filter(|(_, share)| **share > 0.0);
                let options = usable.map(|(offer, share)| (offer, missing / share, false));
                let Some(grown) = self.grow(&layout, options.collect()) else { return Ok(None) };
                layout = grown;
            }
            let Err(failure) = self.run(&layout, &self.screening.clone())? else {
                return Ok(Some(layout));
            };
            let members = &self.problem.members;
            let class = members[failure.unplaced[0]].class;
            let attempt = *failures.entry(class).and_modify(|it| *it += 1).or_default();
            let unplaced = failure.unplaced.iter().map(|it| &members[*it]);
            let unplaced = unplaced.filter(|member| member.class == class);
            let options = self.problem.classes[class].iter().map(|&offer| {
                let room = &self.problem.offers[offer].room;
                let share = |needs: &[f64]| {
                    needs
                        .iter()
                        .zip(room)
                        .map(|(need, room)| need / room.max(1.0))
                        .fold(0.0, f64::max)
                };
                let shares = unplaced.clone().map(|member| share(&member.needs));
                let at_least = f64::from((layout[offer] / 50).max(1) << attempt.saturating_sub(1));
                // More nodes that a pod nearly fills leave it no larger a gap.
                let is_cramped = attempt > 2 && shares.clone().any(|share| share > 0.5);
                (offer, shares.sum::<f64>().max(at_least), is_cramped)
            });
            let Some(grown) = self.grow(&layout, options.collect()) else { return Ok(None) };
            layout = grown;
        }
        Ok(None)
    }

    /// Each option is an offer, how many more nodes it would take, and whether it is a last resort.
    /// A size that is in use is grown if it can be.
    fn grow(&self, layout: &Layout, mut options: Vec<(usize, f64, bool)>) -> Option<Layout> {
        let problem = self.problem;
        let price =
            |&(offer, nodes, _): &(usize, f64, bool)| problem.offers[offer].weight * nodes.ceil();
        let rank = |it: &(usize, f64, bool)| (it.2, layout[it.0] == 0);
        options.sort_by(|a, b| rank(a).cmp(&rank(b)).then(price(a).total_cmp(&price(b))));

        let added = options.iter().find_map(|&(offer, nodes, _)| {
            let wanted = layout[offer].saturating_add(floor(nodes.ceil()).max(1));
            let (most, now) = (problem.most(offer), layout[offer]);
            let counts = (wanted..=most.min(wanted.saturating_add(8)))
                .chain((now + 1..wanted.min(most + 1)).rev());
            counts.map(|count| layout.with(offer, count)).find(|it| problem.is_valid(it))
        });
        // A pool that can have no more nodes, or no second size, may have larger ones.
        added.or_else(|| {
            let unused = options.iter().map(|it| it.0).filter(|_| self.start == Start::Empty);
            unused.filter(|offer| layout[*offer] == 0).find_map(|offer| {
                let family = problem.offers[offer].family;
                let own = problem.offers_of(family).filter(|it| layout[*it] > 0);
                let is_larger = |other: usize| {
                    let [new, old] = [offer, other].map(|it| &problem.offers[it].room[..2]);
                    new != old && new.iter().zip(old).all(|(new, old)| new >= old)
                };
                let count = own.clone().map(|it| layout[it]).sum();
                let replaced = problem.without(layout, family).with(offer, count);
                (own.clone().all(is_larger) && problem.is_valid(&replaced)).then_some(replaced)
            })
        })
    }
}
