//! Which nodes an autoscaler would add for pending pods: one at a time, from the pool that wastes least.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use refit_engine::{Engine, NodeId, PodId};
use refit_model::pool::{Price, ZONE};

use super::{NewNode, Simulator};

/// A core counts as 4 GiB, as in machines for general use.
const BYTES_LIKE_A_MILLICORE: i128 = (4 << 30) / 1000;

/// A node that a pool could gain. It is out of the engine until then.
pub(crate) struct CandidateNode {
    pub id: NodeId,
    pub pool: String,
    name: String,
    zone: Option<String>,
    daemons: Vec<PodId>,
}

/// Takes the node out of the engine until it is wanted.
pub(crate) fn add_candidate_node(
    simulator: &mut Simulator,
    node: &NewNode,
    pool: &str,
) -> Option<CandidateNode> {
    let (id, found) =
        (simulator.engine.find_node(&node.name)?, &simulator.snapshot.nodes[&node.name]);
    simulator.engine.devices_mut().copy_node(&node.like, &node.name);
    simulator.engine.remove_node(id);
    Some(CandidateNode {
        id,
        pool: pool.to_owned(),
        name: node.name.clone(),
        zone: found.metadata.label(ZONE).map(str::to_owned),
        daemons: Vec::new(),
    })
}

/// Makes the DaemonSet pods that each would start with. They are pending in the engine until then,
/// so the pods that need a node must be listed before this.
pub(crate) fn add_daemons(simulator: &mut Simulator, spares: &mut [CandidateNode]) {
    for spare in spares {
        spare.daemons = simulator.spawn_daemons(&spare.name, &[]).into_iter().flatten().collect();
    }
}

/// Takes nodes out of `spares` for the `pending` pods, and returns each with those that it got.
/// `allowance` is how many a pool may gain. Pools with a price go by that, ahead of the others.
pub(crate) fn grow(
    engine: &mut Engine,
    spares: &mut Vec<CandidateNode>,
    pending: &mut Vec<PodId>,
    allowance: impl Fn(&str) -> usize,
    price: impl Fn(&str) -> Option<Price>,
) -> Vec<(CandidateNode, Vec<PodId>)> {
    pending.sort_by_key(|pod| Reverse(engine.requests_of(*pod)));
    let (mut gained, mut counts) = (Vec::new(), BTreeMap::<String, usize>::new());
    while !pending.is_empty() {
        let (mut tried, mut best) = (BTreeSet::new(), None);
        for (index, spare) in spares.iter().enumerate() {
            let so_far = counts.get(&spare.pool).copied().unwrap_or(0);
            if !tried.insert((&spare.pool, &spare.zone)) || so_far >= allowance(&spare.pool) {
                continue;
            }
            let checkpoint = engine.checkpoint();
            let taken = fill(engine, spare, pending);
            let found = engine.node_use(spare.id);
            let used = found.cpu.percent() + found.memory.percent();
            engine.rollback(checkpoint);
            let value = price(&spare.pool).map(|price| value_for_money(engine, &taken, price));
            best = best.max((!taken.is_empty()).then_some((value, used, Reverse(index))));
        }
        let Some((.., Reverse(index))) = best else { break };
        let spare = spares.remove(index);
        let taken = fill(engine, &spare, pending);
        pending.retain(|pod| engine.node_of(*pod).is_none());
        *counts.entry(spare.pool.clone()).or_default() += 1;
        gained.push((spare, taken));
    }
    gained
}

/// The pools whose spares would take any of the pods.
pub(crate) fn would_help<'a>(
    engine: &mut Engine,
    spares: &'a [CandidateNode],
    pending: &[PodId],
) -> BTreeSet<&'a str> {
    let mut tried = BTreeSet::new();
    let helps = |spare: &&CandidateNode| {
        let checkpoint = engine.checkpoint();
        let taken = fill(engine, spare, pending);
        engine.rollback(checkpoint);
        !taken.is_empty()
    };
    spares
        .iter()
        .filter(|spare| tried.insert((&spare.pool, &spare.zone)))
        .filter(helps)
        .map(|spare| spare.pool.as_str())
        .collect()
}

/// What the pods ask for, in bytes of memory, for each unit of the price.
fn value_for_money(engine: &Engine, pods: &[PodId], price: Price) -> i128 {
    let asked = pods.iter().map(|pod| engine.requests_of(*pod));
    let worth =
        asked.map(|[cpu, memory]| 1 + cpu.millis() * BYTES_LIKE_A_MILLICORE + memory.units());
    1000 * worth.sum::<i128>() / i128::from(price.0.max(1))
}

fn fill(engine: &mut Engine, spare: &CandidateNode, pending: &[PodId]) -> Vec<PodId> {
    engine.restore_node(spare.id);
    spare.daemons.iter().for_each(|pod| drop(engine.place(*pod, spare.id)));
    let (mut taken, mut refused) = (Vec::new(), None);
    for pod in pending {
        if !refused.is_some_and(|other| engine.are_equivalent(*pod, other))
            && engine.fits_on(*pod, spare.id)
        {
            engine.place(*pod, spare.id);
            taken.push(*pod);
        } else {
            refused = Some(*pod);
        }
    }
    taken
}
