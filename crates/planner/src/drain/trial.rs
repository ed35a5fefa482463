//! Plays the moves in the engine. kube-scheduler takes replacements as they come and draws lots among
//! equal nodes, so they are played in several orders, and what fits in only some is a tight fit.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use refit_engine::{Engine, NodeId, Outcome, PodId};
use refit_model::Code;
use refit_model::drain::{Method, Pace};
use refit_model::plan::{Finding, Findings};
use refit_model::words;

use super::misfit::{self, Misfit};
use super::mover::{Member, Mover};
use crate::simulator::{Simulator, cluster_ref};

/// Beside the largest pods first, and the smallest first.
const SHUFFLES: u64 = 6;

/// How one group fared in one order.
#[derive(Clone)]
struct Fate {
    method: Method,
    pace: Pace,
    /// One for each member.
    landings: Vec<Landing>,
    /// What stood in the way of starting first, if it fell back.
    crowding: Option<Misfit>,
}

#[derive(Clone)]
enum Landing {
    /// With the names of the pods that it preempts.
    On(NodeId, Vec<String>),
    /// It tolerates the cordon and the old node suits it best, but it fits this one too.
    Reluctant(NodeId),
    Nowhere(Option<Misfit>),
    Unknown(String),
    NotSimulated,
}

impl Fate {
    fn misses(&self) -> usize {
        self.landings.iter().filter(|landing| matches!(landing, Landing::Nowhere(_))).count()
    }
}

/// Gives each group its method, its pace and its destinations. The world is left as it was.
pub(super) fn settle(
    simulator: &mut Simulator,
    nodes: &BTreeSet<String>,
    movers: &mut Vec<Mover>,
    findings: &mut Findings,
) {
    movers.sort_by_cached_key(|mover| (mover.pace == Pace::Alone, Reverse(mover.size())));
    let largest_first: Vec<usize> = (0..movers.len()).collect();
    let mut orders =
        vec![(largest_first.clone(), None), (largest_first.iter().copied().rev().collect(), None)];
    orders.extend((0..SHUFFLES).map(|seed| {
        let mut order = largest_first.clone();
        fastrand::Rng::with_seed(seed).shuffle(&mut order);
        (order, Some(seed))
    }));

    let mut stage = Stage { simulator, nodes, explains: false };
    let costs: Vec<_> =
        orders.iter().map(|(order, seed)| stage.cost(movers, order, *seed)).collect();
    let Some((best, least)) = costs.iter().enumerate().min_by_key(|(_, cost)| **cost) else {
        return;
    };
    let (order, seed) = &orders[best];
    let worse = costs.iter().filter(|cost| *cost > least).count();
    if worse > 0 && least.0 == 0 {
        movers.iter_mut().for_each(|mover| mover.pace = Pace::Alone);
        let is_sure = orders.iter().all(|(_, seed)| stage.cost(movers, order, *seed) <= *least);
        let (list, outlook) = if is_sure {
            (&mut findings.warnings, "in an order that fits")
        } else {
            (
                &mut findings.unknowns,
                "and even so it depends on which of equal nodes the scheduler draws",
            )
        };
        let message = format!(
            "it is a tight fit: a replacement finds no node in {worse} of {} orders tried, so pods move \
             one at a time, {outlook}",
            costs.len()
        );
        list.push(Finding::new(Code::TightFit, cluster_ref(), message).fix("add a node first"));
    }

    stage.explains = true;
    let fates = stage.play(movers, order, *seed);
    let mut unsettled: Vec<_> = movers.drain(..).map(Some).collect();
    for (index, fate) in fates {
        let Some(mut mover) = unsettled[index].take() else { continue };
        stage.record(&mut mover, fate);
        movers.push(mover);
    }
}

struct Stage<'a, 'b> {
    simulator: &'a mut Simulator<'b>,
    /// Those that are being left.
    nodes: &'a BTreeSet<String>,
    /// Whether to find out why a pod has no node, which takes a look at every one.
    explains: bool,
}

impl Stage<'_, '_> {
    /// How many pods find no node, and how many groups must stop first.
    fn cost(&mut self, movers: &[Mover], order: &[usize], seed: Option<u64>) -> (usize, usize) {
        let fates = self.play(movers, order, seed);
        let fallbacks = fates.iter().filter(|(index, fate)| fate.method != movers[*index].method);
        (fates.iter().map(|(_, fate)| fate.misses()).sum(), fallbacks.count())
    }

    fn play(&mut self, movers: &[Mover], order: &[usize], seed: Option<u64>) -> Vec<(usize, Fate)> {
        let checkpoint = self.simulator.engine.checkpoint();
        self.simulator.engine.set_tie_break_seed(seed);
        let fates = order.iter().map(|index| (*index, self.gentlest(&movers[*index]))).collect();
        self.simulator.engine.set_tie_break_seed(None);
        self.simulator.engine.rollback(checkpoint);
        fates
    }

    /// Moves the group in the first way that leaves no pod without a node, or else in the last.
    fn gentlest(&mut self, mover: &Mover) -> Fate {
        let (mut method, mut pace, mut crowding) = (mover.method, mover.pace, None);
        loop {
            let checkpoint = self.simulator.engine.checkpoint();
            let fate = Fate {
                method,
                pace,
                landings: self.move_all(&mover.members, method, pace),
                crowding,
            };
            if fate.misses() == 0 {
                self.simulator.engine.commit(checkpoint);
                return fate;
            }
            (method, pace) = match (method, pace) {
                (Method::StartFirst, Pace::Together) => (method, Pace::OneByOne),
                (Method::StartFirst, _) => (Method::StopFirst, pace),
                _ => {
                    self.simulator.engine.commit(checkpoint);
                    return Fate { method: mover.method, crowding: None, ..fate };
                }
            };
            self.simulator.engine.rollback(checkpoint);
            crowding = fate.landings.into_iter().find_map(|landing| match landing {
                Landing::Nowhere(misfit) => misfit,
                _ => None,
            });
        }
    }

    fn move_all(&mut self, members: &[Member], method: Method, pace: Pace) -> Vec<Landing> {
        let at_once = if pace == Pace::Together { members.len().max(1) } else { 1 };
        let (mut landings, mut misfit) = (Vec::new(), None);
        for batch in members.chunks(at_once) {
            let engine = &mut self.simulator.engine;
            for member in batch {
                match (method, member.detached.zip(engine.node_of(member.id))) {
                    (Method::StartFirst, None) => {}
                    (Method::StartFirst, Some((detached, node))) => {
                        engine.evict(member.id);
                        engine.place(detached, node);
                    }
                    _ => engine.evict(member.id),
                }
            }
            for member in batch {
                let Some(Ok(replacement)) = member.replacement else {
                    landings.push(Landing::NotSimulated);
                    continue;
                };
                landings.push(self.land(replacement).unwrap_or_else(|| {
                    // Pods without claims of their own all miss for the same reason.
                    if self.explains && (misfit.is_none() || member.pod.claims().next().is_some()) {
                        misfit = Some(misfit::of(
                            &mut self.simulator.engine,
                            self.nodes,
                            replacement,
                            member.pod,
                        ));
                    }
                    Landing::Nowhere(misfit.clone())
                }));
            }
            let old =
                batch.iter().flat_map(|member| member.detached.into_iter().chain([member.id]));
            old.for_each(|pod| self.simulator.engine.evict(pod));
        }
        landings
    }

    fn land(&mut self, pod: PodId) -> Option<Landing> {
        let checkpoint = self.simulator.engine.checkpoint();
        let outcome = self.simulator.schedule(pod);
        let engine = &mut self.simulator.engine;
        let is_elsewhere =
            |engine: &Engine, node| !self.nodes.contains(&engine.node(node).metadata.name);
        // Pods of negative priority are there to be preempted, and hold room for just this.
        if let Outcome::Placed { node, victims, .. } = &outcome
            && is_elsewhere(engine, *node)
            && victims.iter().all(|victim| engine.priority_of(*victim) < 0)
        {
            engine.commit(checkpoint);
            let victims = victims.iter().map(|victim| engine.pod_name(*victim).to_owned());
            return Some(Landing::On(*node, victims.collect()));
        }
        engine.rollback(checkpoint);
        match outcome {
            Outcome::Unknown(reason) => Some(Landing::Unknown(reason)),
            Outcome::Pending(_) => None,
            Outcome::Placed { .. } => {
                let node = engine
                    .all_fits(pod)
                    .ok()?
                    .into_iter()
                    .find(|node| is_elsewhere(engine, *node))?;
                engine.place(pod, node);
                Some(Landing::Reluctant(node))
            }
        }
    }

    fn record(&self, mover: &mut Mover, fate: Fate) {
        (mover.method, mover.pace) = (fate.method, fate.pace);
        if let Some(Misfit { code, message, .. }) = fate.crowding {
            mover.why_stop_first = Some((code, format!("while the old pod runs, {message}")));
        }
        for (position, landing) in fate.landings.into_iter().enumerate() {
            let name = mover.members[position].pod.name();
            match landing {
                Landing::On(node, victims) => {
                    mover.members[position].destination = Some(node);
                    if !victims.is_empty() {
                        let node = &self.simulator.engine.node(node).metadata.name;
                        let message =
                            format!("its replacement preempts {} on {node}", words::list(victims));
                        mover.warn(mover.finding(Code::Preempts, message).pod(name));
                    }
                }
                Landing::Reluctant(node) => {
                    mover.members[position].destination = Some(node);
                    let message = "whether it will leave: it tolerates a cordon, and the old node suits it best";
                    let doubt =
                        mover.finding(Code::ToleratesCordon, message).fix("narrow its tolerations");
                    mover.findings.unknowns.push(doubt.pod(name));
                }
                Landing::Nowhere(Some(Misfit { code, message, fix })) => {
                    mover.block(mover.finding(code, message).fix(fix).pod(name));
                }
                Landing::Unknown(reason) => {
                    let doubt = mover.finding(
                        Code::Scheduling,
                        format!("where its replacement would go: {reason}"),
                    );
                    mover.findings.unknowns.push(doubt.pod(name));
                }
                Landing::Nowhere(None) | Landing::NotSimulated => {}
            }
        }
    }
}
