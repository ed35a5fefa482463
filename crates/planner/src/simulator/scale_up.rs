//! Chooses the nodes that an autoscaler would add for pending pods: one at a time, by least waste or
//! by price.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use refit_engine::{Engine, NodeId, PodId};
use refit_model::pool::{Price, ZONE};

use super::Simulator;
use crate::node_template::NewNode;

/// A core is worth 4 GiB, as on general-purpose instance types.
const BYTES_PER_MILLICORE: i128 = (4 << 30) / 1000;

/// A node that a pool could gain. The engine does not see it until it is chosen.
pub(crate) struct CandidateNode {
    pub id: NodeId,
    pub pool: String,
    name: String,
    zone: Option<String>,
    daemons: Vec<PodId>,
}

/// Turns a new node of the snapshot into a candidate.
pub(crate) fn add_candidate_node(
    simulator: &mut Simulator,
    node: &NewNode,
    pool: &str,
) -> Option<CandidateNode> {
    let (id, found) =
        (simulator.engine.find_node(&node.name)?, &simulator.snapshot.nodes[&node.name]);
    simulator.copy_devices(node);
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
pub(crate) fn add_daemons(simulator: &mut Simulator, candidates: &mut [CandidateNode]) {
    for candidate in candidates {
        candidate.daemons =
            simulator.spawn_daemons(&candidate.name, &[]).into_iter().flatten().collect();
    }
}

/// Chooses `candidates` for the `pending` pods, and returns each with its pods. `allowance` is how
/// many nodes a pool may gain. Pools with a price are preferred, the cheapest first.
pub(crate) fn grow(
    engine: &mut Engine,
    candidates: &mut Vec<CandidateNode>,
    pending: &mut Vec<PodId>,
    allowance: impl Fn(&str) -> usize,
    price: impl Fn(&str) -> Option<Price>,
) -> Vec<(CandidateNode, Vec<PodId>)> {
    pending.sort_by_key(|pod| Reverse(engine.requests_of(*pod)));
    let (mut gained, mut counts) = (Vec::new(), BTreeMap::<String, usize>::new());
    while !pending.is_empty() {
        let (mut tried, mut best) = (BTreeSet::new(), None);
        for (index, candidate) in candidates.iter().enumerate() {
            let so_far = counts.get(&candidate.pool).copied().unwrap_or(0);
            if !tried.insert((&candidate.pool, &candidate.zone))
                || so_far >= allowance(&candidate.pool)
            {
                continue;
            }
            let checkpoint = engine.checkpoint();
            let taken = fill(engine, candidate, pending);
            let found = engine.node_use(candidate.id);
            let used = found.cpu.percent() + found.memory.percent();
            engine.rollback(checkpoint);
            let value = price(&candidate.pool).map(|price| value_for_money(engine, &taken, price));
            best = best.max((!taken.is_empty()).then_some((value, used, Reverse(index))));
        }
        let Some((.., Reverse(index))) = best else { break };
        let candidate = candidates.remove(index);
        let taken = fill(engine, &candidate, pending);
        pending.retain(|pod| engine.node_of(*pod).is_none());
        *counts.entry(candidate.pool.clone()).or_default() += 1;
        gained.push((candidate, taken));
    }
    gained
}

/// The pools whose candidates would take any of the pods.
pub(crate) fn would_help<'a>(
    engine: &mut Engine,
    candidates: &'a [CandidateNode],
    pending: &[PodId],
) -> BTreeSet<&'a str> {
    let mut tried = BTreeSet::new();
    let helps = |candidate: &&CandidateNode| {
        let checkpoint = engine.checkpoint();
        let taken = fill(engine, candidate, pending);
        engine.rollback(checkpoint);
        !taken.is_empty()
    };
    candidates
        .iter()
        .filter(|candidate| tried.insert((&candidate.pool, &candidate.zone)))
        .filter(helps)
        .map(|candidate| candidate.pool.as_str())
        .collect()
}

/// The pods' requests, in bytes of memory, per unit of price.
fn value_for_money(engine: &Engine, pods: &[PodId], price: Price) -> i128 {
    let asked = pods.iter().map(|pod| engine.requests_of(*pod));
    let worth = asked.map(|[cpu, memory]| 1 + cpu.millis() * BYTES_PER_MILLICORE + memory.units());
    1000 * worth.sum::<i128>() / i128::from(price.0.max(1))
}

fn fill(engine: &mut Engine, candidate: &CandidateNode, pending: &[PodId]) -> Vec<PodId> {
    engine.restore_node(candidate.id);
    candidate.daemons.iter().for_each(|pod| drop(engine.place(*pod, candidate.id)));
    let (mut taken, mut refused) = (Vec::new(), None);
    for pod in pending {
        if !refused.is_some_and(|other| engine.are_equivalent(*pod, other))
            && engine.fits_on(*pod, candidate.id)
        {
            engine.place(*pod, candidate.id);
            taken.push(*pod);
        } else {
            refused = Some(*pod);
        }
    }
    taken
}
