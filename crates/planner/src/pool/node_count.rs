//! Bisects for the fewest new nodes on which a drain goes as well as on all of them.
//!
//! A count is judged by simulating the moves in several orders. To save most of those simulations
//! the bisection uses one order, and the others only confirm its result. One that disagrees joins
//! in, and the bisection is repeated.

use std::collections::{BTreeMap, BTreeSet};

use refit_engine::NodeId;

use crate::drain::{Cost, DrainTrial, LARGEST_FIRST, ORDERS, SMALLEST_FIRST};
use crate::simulator::Simulator;

/// In which orders the drain must stay within a cost.
#[derive(Clone, Copy)]
enum Orders {
    Every,
    Any,
}

/// How many of the `new` nodes, counted from the first, the drain needs when no other node takes
/// pods, and whether every pod then has a node. The simulator is left unchanged, so this can be
/// asked again with other nodes.
pub(super) fn fewest_nodes(
    simulator: &mut Simulator,
    trial: &DrainTrial,
    new: &[NodeId],
    enough: u32,
) -> (u32, bool) {
    let (engine, own) = (&mut simulator.engine, BTreeSet::from_iter(new));
    let others: Vec<NodeId> = engine.nodes().filter(|node| !own.contains(node)).collect();
    let checkpoint = engine.checkpoint();
    others.into_iter().for_each(|node| engine.set_cordon(node, true));
    let found = Search { simulator, trial, new, enough }.run();
    simulator.engine.rollback(checkpoint);
    found
}

struct Search<'a, 'b> {
    simulator: &'a mut Simulator<'b>,
    trial: &'a DrainTrial<'a>,
    new: &'a [NodeId],
    enough: u32,
}

impl Search<'_, '_> {
    fn run(&mut self) -> (u32, bool) {
        // Nothing beats a cost of zero, so the other orders need not be tried on all the nodes.
        let zero = Cost::default();
        if !self.trial.is_slowed_throughout(zero)
            && self.cost(self.enough, SMALLEST_FIRST, zero) == zero
            && let count = self.bisect(Orders::Every, zero)
            && count < self.enough
        {
            return (count, true);
        }
        let costs: BTreeSet<Cost> =
            (0..ORDERS).map(|order| self.cost(self.enough, order, Cost::MAX)).collect();
        let (best, is_tight) = (costs.first().copied().unwrap_or_default(), costs.len() > 1);
        let count = if best.unschedulable() > 0 {
            self.bisect(Orders::Any, best)
        } else if is_tight || self.trial.is_slowed_throughout(best) {
            self.bisect(Orders::Any, Cost { fallbacks: usize::MAX, ..best })
        } else {
            self.bisect(Orders::Every, best)
        };
        (count, best.unplaced == 0)
    }

    fn bisect(&mut self, orders: Orders, limit: Cost) -> u32 {
        let (enough, mut known) = (self.enough, BTreeMap::new());
        let mut suffices = |count: u32, order: usize| {
            *known.entry((count, order)).or_insert_with(|| self.cost(count, order, limit) <= limit)
        };
        // Largest first packs best, and smallest first worst.
        let mut deciding = vec![match orders {
            Orders::Every => SMALLEST_FIRST,
            Orders::Any => LARGEST_FIRST,
        }];
        let counts: Vec<u32> = (1..enough).collect();
        loop {
            let too_few = counts.partition_point(|count| {
                let mut verdicts = deciding.iter().map(|order| suffices(*count, *order));
                match orders {
                    Orders::Every => verdicts.any(|suffices| !suffices),
                    Orders::Any => verdicts.all(|suffices| !suffices),
                }
            });
            let count = counts.get(too_few).copied().unwrap_or(enough);
            let mut others = (0..ORDERS).filter(|order| !deciding.contains(order));
            let disagreeing = others.find(|order| match orders {
                Orders::Every => count < enough && !suffices(count, *order),
                Orders::Any => count > 1 && suffices(count - 1, *order),
            });
            match disagreeing {
                Some(order) => deciding.push(order),
                None => return count,
            }
        }
    }

    fn cost(&mut self, count: u32, order: usize, limit: Cost) -> Cost {
        let engine = &mut self.simulator.engine;
        let checkpoint = engine.checkpoint();
        self.new.iter().skip(count as usize).for_each(|node| drop(engine.remove_node(*node)));
        let cost = self.trial.cost(self.simulator, order, limit);
        self.simulator.engine.rollback(checkpoint);
        cost
    }
}
