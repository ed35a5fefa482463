//! Searches for the cheapest pools on which the scheduler places every pod.
//!
//! Each pool's own size, and each other size that it could have, is an *offer*. A *layout* is a
//! count for each offer. Arithmetic gives a lower bound and ranks layouts, but only a *trial* on
//! the engine accepts one.

mod advice;
mod bound;
mod candidates;
mod groups;
mod layout;
mod offers;
mod orders;
mod outcome;
mod pods;
mod problem;
mod search;
mod simplex;
mod trial;

pub use advice::{
    AdvisedPool, Counted, Hourly, NodeAdvice, PoolChange, PresentPool, Spare, Totals,
};
pub use groups::{NodeGroup, node_groups};

use std::collections::BTreeMap;

use refit_engine::InvalidObject;
use refit_model::Code;
use refit_model::plan::{Finding, Findings, Verdict};
use refit_model::pool::{CloudLimit, InstanceType};
use refit_model::snapshot::Snapshot;
use refit_model::usage::{Source, Usage};
use refit_planner::cluster_ref;
use refit_planner::pool::Inventory;
use refit_planner::scheduling::{Cluster, SimulatorError};

use self::bound::Demand;
use self::offers::Slot;
use self::pods::Origin;
use self::problem::Problem;
use self::search::{Found, Searched};
use self::trial::Trial;
use crate::cost::Bill;

#[derive(Clone, Default)]
pub struct Request<'a> {
    pub spare: Spare,
    /// The sizes to search besides each pool's own. With none, its catalogue is searched.
    pub sizes: Vec<String>,
    /// Only counts are searched.
    pub keeps_sizes: bool,
    /// By [`NodeGroup::name`]. A group with none has the inventory's sizes and limits.
    pub catalogues: BTreeMap<String, Catalogue>,
    /// It gives the peaks of replicas.
    pub usage: Option<&'a Usage>,
}

/// What a provider has for a pool, at that pool's prices.
#[derive(Debug, Clone, Default)]
pub struct Catalogue {
    pub sizes: Vec<InstanceType>,
    pub limits: Vec<CloudLimit>,
}

/// Bad input.
#[derive(Debug, thiserror::Error)]
pub enum NodesError {
    #[error("size {size} cannot be searched: {why}")]
    UnknownSize { size: String, why: String },
    #[error(transparent)]
    Simulator(#[from] SimulatorError),
    #[error(transparent)]
    InvalidObject(#[from] InvalidObject),
}

/// The cluster's pods must be in its snapshot.
pub fn advise(
    cluster: &Cluster,
    inventory: &Inventory,
    request: &Request,
) -> Result<NodeAdvice, NodesError> {
    solve(cluster, inventory, request, |_, _| Ok(())).map(|(advice, ())| advice)
}

/// Also returns the bill for the present nodes with the pods of `today`, and that for the advised ones.
pub(crate) fn advise_with_bills(
    cluster: &Cluster,
    inventory: &Inventory,
    request: &Request,
    today: &Snapshot,
) -> Result<(NodeAdvice, [Bill; 2]), NodesError> {
    solve(cluster, inventory, request, |problem, found| {
        let after = match found {
            Some(found) => advised_bill(problem, found)?,
            None => present_bill(problem, &cluster.snapshot),
        };
        Ok([present_bill(problem, today), after])
    })
}

fn solve<T>(
    cluster: &Cluster,
    inventory: &Inventory,
    request: &Request,
    inspect: impl FnOnce(&Problem, Option<&Found>) -> Result<T, NodesError>,
) -> Result<(NodeAdvice, T), NodesError> {
    let (groups, mut findings) = (node_groups(&cluster.snapshot, inventory), Findings::default());
    let mut problem = Problem::new(cluster, inventory, request, &groups, &mut findings)?;
    if let Some(cloud) = inventory.cloud.as_ref()
        && inventory.is_elsewhere(&cluster.snapshot, None)
    {
        let message = format!("no machine of {cloud} is a node of this Kubernetes cluster");
        let blocker = Finding::new(Code::WrongCluster, cluster_ref(), message);
        findings.blockers.push(blocker.fix("check the context, and the cluster that you named"));
    }
    if cluster.snapshot.nodes.is_empty() && findings.unknowns.is_empty() {
        let unknown = Finding::new(Code::NotInSnapshot, cluster_ref(), "no node was found");
        findings.unknowns.push(unknown.fix("take the snapshot with `refit snapshot`"));
    }
    let can_tell = findings.unknowns.is_empty() && findings.blockers.is_empty();
    if can_tell {
        problem.set_aside(search::hopeless(&problem)?, &mut findings);
    }
    if request.spare != Spare::None {
        problem.add_rollouts();
    }
    let (demand, present) = (Demand::of(&problem), problem.present());
    let (mut found, mut present_suffices) = (None, true);
    if can_tell {
        let Searched { best, present_suffices: suffices } = search::search(&problem, &demand)?;
        match &best {
            Ok(found) => problem.warn_of(found, &mut findings),
            Err(unplaced) => findings.blockers.push(problem.blocker(*unplaced)),
        }
        (found, present_suffices) = (best.ok(), suffices);
    }

    let layout = found.as_ref().map_or(&present, |found| &found.layout);
    let (before, after) = (problem.totals(&present), problem.totals(layout));
    let lower_bound = problem.lower_bound(&demand, after.hourly.is_some());
    let has_history = request.usage.is_some_and(|usage| {
        usage.source == Source::Prometheus && usage.doubts.is_empty() && !usage.workloads.is_empty()
    });
    let priced = present.used().chain(layout.used());
    let advice = NodeAdvice {
        verdict: match &found {
            Some(_) => Verdict::Works,
            None if findings.blockers.is_empty() => Verdict::Unknown,
            None => Verdict::Blocked,
        },
        spare: request.spare,
        pools: problem.advised_pools(layout, inventory),
        present: problem.present_pools(layout),
        hourly: Hourly {
            before: before.hourly,
            after: after.hourly,
            lower_bound: lower_bound.hourly,
        },
        before,
        after,
        lower_bound,
        present_suffices,
        counted: problem.counted(found.as_ref(), has_history),
        priced_at: priced.filter_map(|(offer, _)| problem.offers[offer].size.priced_at).min(),
        findings,
    };
    Ok((advice, inspect(&problem, found.as_ref())?))
}

fn present_bill(problem: &Problem, snapshot: &Snapshot) -> Bill {
    let mut by_node = BTreeMap::<&str, Vec<_>>::new();
    for pod in snapshot.pods.iter().filter(|pod| pod.is_active()) {
        by_node.entry(&pod.spec.node_name).or_default().push(pod);
    }
    let mut bill = Bill::default();
    for offer in &problem.offers {
        for node in offer.present.iter().map(|present| &present.node) {
            let pods = by_node.remove(&*node.metadata.name).unwrap_or_default();
            bill.add_node(&node.status.allocatable, offer.size.price, pods);
        }
    }
    bill
}

/// The room that is kept for peaks is idle now.
fn advised_bill(problem: &Problem, found: &Found) -> Result<Bill, NodesError> {
    let (trial, mut bill) = (Trial::new(problem, &found.layout, found.start), Bill::default());
    for (node, members) in trial.placement()? {
        let offer = &problem.offers[node.offer];
        let own = match node.slot {
            Slot::Present(present) => &present.pods,
            Slot::New(zone) => &offer.new[zone].pods,
        };
        let placed = members.into_iter().map(|member| &problem.members[member].wanted);
        let placed = placed.filter(|it| it.origin != Origin::Peak).map(|it| &*it.pod);
        bill.add_node(offer.allocatable_of(node.slot), offer.size.price, own.iter().chain(placed));
    }
    Ok(bill)
}

fn count_of(length: usize) -> u32 {
    length.try_into().unwrap_or(u32::MAX)
}

#[expect(clippy::cast_precision_loss, reason = "amounts are far below 2^53, or mean no limit")]
fn float(amount: impl Into<i128>) -> f64 {
    amount.into() as f64
}

#[expect(clippy::cast_possible_truncation, clippy::cast_sign_loss, reason = "the cast saturates")]
fn floor(number: f64) -> u32 {
    number as u32
}
