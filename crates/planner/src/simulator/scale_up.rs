//! Chooses the nodes that an autoscaler would add for pending pods: one at a time, by least waste or
//! by price. A node is filled first-fit, the largest pods first.
//!
//! All that changes is in the engine, so after a rollback the same candidates can be used again.

use std::cell::OnceCell;
use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, VecDeque};

use refit_engine::{Engine, NodeId, PodId};
use refit_model::pool::{Price, ZONE};

use super::Simulator;
use super::request_tree::RequestTree;
use crate::node_template::NewNode;

/// A core is worth 4 GiB, as on general-purpose instance types.
const BYTES_PER_MILLICORE: i128 = (4 << 30) / 1000;

/// A node that a pool could gain. The engine does not see it until it is chosen.
pub(crate) struct CandidateNode {
    pub id: NodeId,
    pub pool: String,
    name: String,
    zone: Option<String>,
    /// Made when it is first tried, as most candidates never are. While it is not chosen they are
    /// pending in the engine, so the pods that need a node must be listed before that.
    daemons: OnceCell<Vec<PodId>>,
}

impl CandidateNode {
    /// Puts it in the engine with its DaemonSet pods.
    fn start(&self, simulator: &mut Simulator) {
        let spawn = || simulator.spawn_daemons(&self.name, &[]).into_iter().flatten().collect();
        let daemons = self.daemons.get_or_init(spawn);
        simulator.engine.restore_node(self.id);
        daemons.iter().for_each(|pod| drop(simulator.engine.place(*pod, self.id)));
    }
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
        daemons: OnceCell::new(),
    })
}

/// Chooses `candidates` for the `pending` pods, and returns each with its pods. `allowance` is how
/// many nodes a pool may gain. Pools with a price are preferred, the cheapest first.
pub(crate) fn grow<'a>(
    simulator: &mut Simulator,
    candidates: &'a [CandidateNode],
    pending: &mut Vec<PodId>,
    allowance: impl Fn(&str) -> usize,
    price: impl Fn(&str) -> Option<Price>,
) -> Vec<(&'a CandidateNode, Vec<PodId>)> {
    pending.sort_by_cached_key(|pod| Reverse(simulator.engine.requests_of(*pod)));
    let mut runs = runs_of(&simulator.engine, pending);
    let mut groups = ZonalGroup::all(simulator, candidates, &runs, |pool| allowance(pool) > 0);
    let (mut gained, mut counts) = (Vec::new(), BTreeMap::<&str, usize>::new());
    loop {
        let offers = groups.iter().enumerate().filter_map(|(index, group)| {
            let &(position, candidate) = group.unused.front()?;
            if counts.get(&*candidate.pool).copied().unwrap_or(0) >= allowance(&candidate.pool) {
                return None;
            }
            let checkpoint = simulator.engine.checkpoint();
            let taken = group.fill(simulator, candidate, &runs);
            let found = simulator.engine.node_use(candidate.id);
            simulator.engine.rollback(checkpoint);
            let value =
                price(&candidate.pool).map(|it| value_for_money(&simulator.engine, &taken, it));
            let used = found.cpu.percent() + found.memory.percent();
            (!taken.is_empty()).then_some((value, used, Reverse(position), index))
        });
        let Some((.., index)) = offers.max() else { break };
        let Some((_, candidate)) = groups[index].unused.pop_front() else { break };
        let taken = groups[index].fill(simulator, candidate, &runs);
        for &(run, _) in &taken {
            runs[run] = &runs[run][1..];
            if runs[run].is_empty() {
                groups.iter_mut().for_each(|group| group.forget(run));
            }
        }
        *counts.entry(&candidate.pool).or_default() += 1;
        gained.push((candidate, taken.into_iter().map(|(_, pod)| pod).collect()));
    }
    pending.retain(|pod| simulator.engine.node_of(*pod).is_none());
    gained
}

/// The pools whose next node would take any of the pods.
pub(crate) fn would_help<'a>(
    simulator: &mut Simulator,
    candidates: &'a [CandidateNode],
    pending: &[PodId],
) -> BTreeSet<&'a str> {
    let runs = runs_of(&simulator.engine, pending);
    let groups = ZonalGroup::all(simulator, candidates, &runs, |_| true);
    let helping = groups.iter().filter_map(|group| {
        let &(_, candidate) = group.unused.front()?;
        let checkpoint = simulator.engine.checkpoint();
        let taken = group.fill(simulator, candidate, &runs);
        simulator.engine.rollback(checkpoint);
        (!taken.is_empty()).then_some(&*candidate.pool)
    });
    helping.collect()
}

/// A run is consecutive pods that fit the same nodes, so that one refusal stands for the rest.
fn runs_of<'a>(engine: &Engine, pods: &'a [PodId]) -> Vec<&'a [PodId]> {
    pods.chunk_by(|one, next| engine.are_equivalent(*one, *next)).collect()
}

/// The pods' requests, in bytes of memory, per unit of price.
fn value_for_money(engine: &Engine, pods: &[(usize, PodId)], price: Price) -> i128 {
    let asked = pods.iter().map(|(_, pod)| engine.requests_of(*pod));
    let worth = asked.map(|[cpu, memory]| 1 + cpu.millis() * BYTES_PER_MILLICORE + memory.units());
    1000 * worth.sum::<i128>() / i128::from(price.0.max(1))
}

/// The candidates of one pool in one zone. They differ only in name.
struct ZonalGroup<'a> {
    /// Each with its position among all candidates, which breaks ties.
    unused: VecDeque<(usize, &'a CandidateNode)>,
    /// The indexes of the runs that such a node could take, in order.
    eligible: Vec<usize>,
    /// An entry for each of `eligible`.
    requests: RequestTree,
}

impl<'a> ZonalGroup<'a> {
    fn all(
        simulator: &mut Simulator,
        candidates: &'a [CandidateNode],
        runs: &[&[PodId]],
        may_grow: impl Fn(&str) -> bool,
    ) -> Vec<Self> {
        let mut groups = BTreeMap::<_, VecDeque<_>>::new();
        for (position, one) in candidates.iter().enumerate() {
            if !runs.is_empty() && simulator.engine.find_node(&one.name).is_none() {
                groups.entry((&one.pool, &one.zone)).or_default().push_back((position, one));
            }
        }
        groups.retain(|(pool, _), _| may_grow(pool));
        groups.into_values().map(|unused| Self::new(simulator, unused, runs)).collect()
    }

    fn new(
        simulator: &mut Simulator,
        unused: VecDeque<(usize, &'a CandidateNode)>,
        runs: &[&[PodId]],
    ) -> Self {
        let (checkpoint, (_, first)) = (simulator.engine.checkpoint(), unused[0]);
        first.start(simulator);
        let engine = &mut simulator.engine;
        let eligible: Vec<usize> =
            (0..runs.len()).filter(|run| engine.may_come_to_fit(runs[*run][0], first.id)).collect();
        engine.rollback(checkpoint);
        let requests: Vec<_> = eligible.iter().map(|run| engine.needs(runs[*run][0])).collect();
        Self { unused, eligible, requests: RequestTree::new(&requests) }
    }

    fn forget(&mut self, run: usize) {
        if let Ok(entry) = self.eligible.binary_search(&run) {
            self.requests.remove(entry);
        }
    }

    /// Starts the candidate and places pods on it. Returns each with the index of its run.
    fn fill(
        &self,
        simulator: &mut Simulator,
        candidate: &CandidateNode,
        runs: &[&[PodId]],
    ) -> Vec<(usize, PodId)> {
        candidate.start(simulator);
        let (engine, node) = (&mut simulator.engine, candidate.id);
        let (mut taken, mut from) = (Vec::new(), 0);
        while let Some(entry) = self.requests.first_within(&engine.free_on(node), from) {
            let run = self.eligible[entry];
            for &pod in runs[run] {
                if !engine.fits_on(pod, node) {
                    break;
                }
                engine.place(pod, node);
                taken.push((run, pod));
            }
            from = entry + 1;
        }
        taken
    }
}
