//! `PodTopologySpread`: spreads matching pods (peers) evenly across zones, hosts or any other
//! label.

use rustc_hash::FxHashMap;

use super::scores::Scores;
use super::{Attempt, ClusterEvent, EventKind, Filter, MaybeFilter, WaitingPod};
use crate::node_set::{NodeId, NodeSet};
use crate::reason::Reason;
use crate::state::resources::whole;
use crate::state::selectors::PodCounts;
use crate::state::spread_constraints::{Constraint, HOSTNAME};
use crate::status::CycleStatus;

pub(super) const REQUEUE_ON: &[EventKind] = &[
    EventKind::NodeLabels,
    EventKind::NodeTaints,
    EventKind::NodeDelete,
    EventKind::PodAdd,
    EventKind::PodDelete,
    EventKind::PodUpdate,
    EventKind::OwnerSelector,
];

/// The nodes that have the label of every constraint.
fn fully_labelled(attempt: &Attempt, constraints: &[Constraint]) -> NodeSet {
    constraints.iter().fold(attempt.state.nodes.present.clone(), |nodes, constraint| {
        nodes.and(&constraint.topology.labelled)
    })
}

/// The nodes whose pods a constraint counts, of those in `among`.
fn counted_nodes(attempt: &Attempt, constraint: &Constraint, among: &NodeSet) -> NodeSet {
    let mut nodes = among.clone();
    if constraint.honours_affinity {
        nodes.intersect(&attempt.cycle.matched.required);
    }
    if constraint.honours_taints {
        nodes.subtract(&attempt.cycle.taints.forbidden);
    }
    nodes
}

fn peers_by_domain(
    attempt: &Attempt,
    constraint: &Constraint,
    counted: &NodeSet,
) -> FxHashMap<usize, i32> {
    attempt
        .state
        .selectors
        .matches(constraint.peers)
        .by_domain(&constraint.topology, |node| counted.contains(node))
}

/// When the scheduler adds a nominee or removes a victim, it corrects its counts by the selector
/// alone. So it also counts moves of pods that it had left out: terminating ones, and any that an
/// empty selector matches.
fn add_upstream_miscounts(
    attempt: &Attempt,
    constraint: &Constraint,
    counted: &NodeSet,
    peers: &mut FxHashMap<usize, i32>,
) {
    let state = attempt.state;
    for (pod, node, change) in state.moves_since(attempt.cycle.start) {
        let meta = state.pods.meta(pod);
        let is_miscounted = *meta.namespace == *attempt.namespace()
            && constraint.selector.as_ref().is_some_and(|selector| {
                (meta.is_terminating || selector.is_empty()) && selector.matches(&meta.labels)
            });
        if is_miscounted
            && counted.contains(node)
            && let Some(domain) = constraint.topology.domain(node)
        {
            *peers.entry(domain).or_default() += change;
        }
    }
}

struct Skews<'a>(Vec<Skew<'a>>);

struct Skew<'a> {
    constraint: &'a Constraint,
    peers: FxHashMap<usize, i32>,
    /// The number of peers in the emptiest domain.
    least: i32,
}

#[expect(clippy::unnecessary_wraps, reason = "every filter has this signature")]
pub(super) fn filter<'a>(attempt: &Attempt<'a>) -> Result<MaybeFilter<'a>, CycleStatus> {
    let hard = &attempt.cycle.peers.spread.hard;
    if hard.is_empty() {
        return Ok(None);
    }
    let labelled = fully_labelled(attempt, hard);
    let skews = hard.iter().map(|constraint| {
        let counted = counted_nodes(attempt, constraint, &labelled);
        let mut peers = peers_by_domain(attempt, constraint, &counted);
        add_upstream_miscounts(attempt, constraint, &counted, &mut peers);
        let domains = constraint.topology.domains_in(&counted);
        let of_empty_domain = (peers.len() < domains).then_some(0);
        let least = peers.values().copied().chain(of_empty_domain).min();
        let least = least.filter(|_| domains >= constraint.min_domains).unwrap_or(0);
        Skew { constraint, peers, least }
    });
    Ok(Some(Box::new(Skews(skews.collect()))))
}

impl<'a> Skew<'a> {
    /// The domain's count with the pod added, if that would exceed `maxSkew`.
    fn excess(&self, peers: i32) -> Option<i32> {
        Some(peers + i32::from(self.constraint.selects_itself))
            .filter(|count| count - self.least > self.constraint.max_skew)
    }

    fn reason(&self, node: NodeId) -> Option<Reason<'a>> {
        let Constraint { topology, max_skew, .. } = self.constraint;
        let Some(domain) = topology.domain(node) else {
            return Some(Reason::MissingLabel(&topology.key));
        };
        let count = self.excess(*self.peers.get(&domain)?)?;
        Some(Reason::Skew {
            key: &topology.key,
            value: topology.value(domain),
            count,
            least: self.least,
            max_skew: *max_skew,
        })
    }
}

impl<'a> Filter<'a> for Skews<'a> {
    fn reasons(&self, node: NodeId, found: &mut Vec<Reason<'a>>) {
        found.extend(self.0.iter().find_map(|skew| skew.reason(node)));
    }

    fn all_reasons(&self, node: NodeId, found: &mut Vec<Reason<'a>>) {
        found.extend(self.0.iter().filter_map(|skew| skew.reason(node)));
    }

    fn retain_feasible(&self, nodes: &mut NodeSet) -> Result<(), CycleStatus> {
        for skew in &self.0 {
            let topology = &skew.constraint.topology;
            let full = skew
                .peers
                .iter()
                .filter(|(_, peers)| skew.excess(**peers).is_some())
                .map(|(domain, _)| *domain);
            nodes.intersect(&topology.labelled);
            nodes.subtract(&topology.nodes_of(full));
        }
        Ok(())
    }
}

/// A `ScheduleAnyway` constraint, ready for scoring. A peer weighs more the more domains there are.
struct SoftConstraint<'a> {
    constraint: &'a Constraint,
    weight: f64,
    peers: Peers<'a>,
}

enum Peers<'a> {
    ByHost(&'a PodCounts),
    ByDomain(FxHashMap<usize, i32>),
}

impl<'a> SoftConstraint<'a> {
    #[expect(clippy::cast_precision_loss, reason = "a count of domains is small")]
    fn new(
        attempt: &Attempt<'a>,
        constraint: &'a Constraint,
        eligible: &NodeSet,
        scored: &NodeSet,
    ) -> Self {
        let topology = &constraint.topology;
        let (peers, domains) = if topology.key == HOSTNAME {
            (Peers::ByHost(attempt.state.selectors.matches(constraint.peers)), scored.len())
        } else {
            let has_unlabelled = !scored.clone().without(&topology.labelled).is_empty();
            let peers =
                peers_by_domain(attempt, constraint, &counted_nodes(attempt, constraint, eligible));
            (Peers::ByDomain(peers), topology.domains_in(scored) + usize::from(has_unlabelled))
        };
        Self { constraint, weight: (domains as f64 + 2.0).ln(), peers }
    }

    fn on(&self, node: NodeId) -> f64 {
        let Some(domain) = self.constraint.topology.domain(node) else { return 0.0 };
        let peers = match &self.peers {
            Peers::ByHost(peers) => peers.on(node),
            Peers::ByDomain(peers) => peers.get(&domain).copied().unwrap_or(0),
        };
        f64::from(peers) * self.weight + f64::from(self.constraint.max_skew - 1)
    }
}

/// Most nodes of a zone have the same score. So one is scored for all, and only the exceptions are
/// scored one by one.
pub(super) fn score(attempt: &Attempt, feasible: &NodeSet) -> Option<Scores> {
    let (spread, nodes) = (&attempt.cycle.peers.spread, &attempt.state.nodes);
    if spread.soft.is_empty() {
        return None;
    }
    let eligible = if spread.are_system_defaults {
        nodes.present.clone()
    } else {
        fully_labelled(attempt, &spread.soft)
    };
    let scored = feasible.clone().and(&eligible);
    let terms: Vec<SoftConstraint> = spread
        .soft
        .iter()
        .map(|constraint| SoftConstraint::new(attempt, constraint, &eligible, &scored))
        .collect();
    let zones = terms.iter().find(|term| matches!(term.peers, Peers::ByDomain(_)));
    let zones = zones.map(|term| &*term.constraint.topology);

    let mut ordinary = scored.clone();
    for SoftConstraint { constraint: Constraint { topology, .. }, peers, .. } in &terms {
        ordinary.intersect(&topology.labelled);
        match peers {
            Peers::ByHost(peers) => peers.iter().for_each(|(node, _)| ordinary.set(node, false)),
            Peers::ByDomain(peers) if zones.is_some_and(|zones| zones.key != topology.key) => {
                ordinary.subtract(&topology.nodes_of(peers.keys().copied()));
            }
            Peers::ByDomain(_) => {}
        }
    }
    let raw_score = |node: NodeId| whole(terms.iter().map(|term| term.on(node)).sum::<f64>() + 0.5);
    let odd: Vec<(NodeId, i64)> =
        scored.clone().without(&ordinary).iter().map(|node| (node, raw_score(node))).collect();
    let typical: Vec<Option<i64>> = match zones {
        Some(zones) => {
            (0..zones.len()).map(|zone| zones.first_in(zone, &ordinary).map(raw_score)).collect()
        }
        None => vec![ordinary.iter().next().map(raw_score)],
    };

    let all = || typical.iter().flatten().chain(odd.iter().map(|(_, raw)| raw)).copied();
    let (least, most) = (all().min().unwrap_or(0), all().max().unwrap_or(0));
    let scale = |raw: i64| {
        (100 * (most + least - raw)).checked_div(most).unwrap_or(100).try_into().unwrap_or(0)
    };
    let by_zone: Vec<u8> = typical.iter().map(|raw| raw.map_or(0, scale)).chain([0]).collect();
    let mut scores = match zones {
        Some(zones) => zones.by_node(&by_zone),
        None => vec![by_zone[0]; nodes.len()],
    };
    odd.iter().for_each(|(node, raw)| scores[node.0] = scale(*raw));
    feasible.clone().without(&scored).runs().for_each(|run| scores[run].fill(0));
    Some(Scores::each(scores))
}

/// Another pod matters only if a hard constraint counts it.
pub(super) fn may_help(waiting: &WaitingPod, event: &ClusterEvent) -> bool {
    event.pod.is_none_or(|other| {
        let selectors = &waiting.state.selectors;
        waiting
            .spread
            .hard
            .iter()
            .any(|constraint| selectors.is_match(other.meta, constraint.peers))
    })
}
