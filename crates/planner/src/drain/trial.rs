//! A drain that is prepared once and then simulated on many sets of nodes, for its cost alone.

use std::collections::BTreeSet;

use refit_model::drain::{Concurrency, Method};

use super::index::SnapshotIndex;
use super::simulation::{self, Cost, Order};
use super::workload_move::{self, WorkloadMove};
use super::{Options, pods_to_move, surge_quota};
use crate::simulator::Simulator;

pub(crate) struct DrainTrial<'a> {
    nodes: &'a BTreeSet<String>,
    groups: Vec<WorkloadMove<'a>>,
    orders: Vec<Order>,
}

impl<'a> DrainTrial<'a> {
    /// Adds the replacements to the simulator, unplaced.
    pub(crate) fn new(
        simulator: &mut Simulator,
        index: &SnapshotIndex<'a>,
        nodes: &'a BTreeSet<String>,
        options: &Options,
    ) -> Self {
        let pods = pods_to_move(index, nodes, options);
        let mut groups = workload_move::group_by_owner(simulator, index, pods, options);
        surge_quota::limit_surge(index, &mut groups);
        let orders = simulation::orders(&mut groups);
        Self { nodes, groups, orders }
    }

    /// The cost of the moves in one of the orders, or some cost above `limit` once it is past that.
    /// The simulator is left unchanged.
    pub(crate) fn cost(&self, simulator: &mut Simulator, order: usize, limit: Cost) -> Cost {
        simulation::cost_up_to(simulator, self.nodes, &self.groups, &self.orders[order], limit)
    }

    /// Whether at this cost every group stops first or goes in turn, so that a tight fit, which
    /// makes them go in turn, loses nothing.
    pub(crate) fn is_slowed_throughout(&self, cost: Cost) -> bool {
        let is_quick = |group: &&WorkloadMove| {
            group.method != Method::StopFirst && group.concurrency != Concurrency::Alone
        };
        self.groups.iter().filter(is_quick).count() <= cost.fallbacks
    }
}
