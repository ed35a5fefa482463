//! Simulates where pending pods and the pods of manifests would go, with nodes added or removed.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use refit_engine::{Engine, NodeId, Outcome, PodId};
use refit_model::objects::Selector;
use refit_model::plan::{Finding, Findings};
use refit_model::pool::pool_of;
use refit_model::scheduling::{Fit, NodeChange, Origin, Placement, PoolChange, Simulation, Use};
use refit_model::{Code, Kind, ObjectRef};
use serde_json::Value;

use super::autoscale::Autoscaling;
use super::error::InputError;
use super::manifests::Manifests;
use crate::admission::NotAdmitted;
use crate::drain::{self, Replacement};
use crate::node_template::{self, HypotheticalPool, NewNode};
use crate::simulator::{CandidateNode, Cluster, NewPod, Simulator, scale_up};

#[derive(Default)]
pub struct Scenario {
    pub manifests: Vec<Value>,
    /// For manifests that name none.
    pub namespace: String,
    /// By pool.
    pub added_nodes: Vec<(String, usize)>,
    /// It starts with one node.
    pub new_pool: Option<HypotheticalPool>,
    /// Each is a node's name or a label selector.
    pub removed_nodes: Vec<String>,
    pub pool_label: Option<String>,
    pub autoscaling: Option<Autoscaling>,
}

/// To remove nodes or to autoscale, all of the cluster's pods must be in its snapshot.
pub fn simulate(cluster: Cluster, scenario: &Scenario) -> Result<Simulation, InputError> {
    if scenario.autoscaling.is_none() {
        return run_scenario(cluster, scenario, 0);
    }
    // No pool gains more nodes than there are pods without one.
    let without_autoscaler = run_scenario(cluster.duplicate(), scenario, 0)?;
    run_scenario(
        cluster,
        scenario,
        without_autoscaler.placements.iter().filter(|one| one.verdict == Fit::Pending).count(),
    )
}

/// Each autoscaled pool may gain up to `max_candidates` nodes in each zone.
fn run_scenario(
    mut cluster: Cluster,
    scenario: &Scenario,
    max_candidates: usize,
) -> Result<Simulation, InputError> {
    let (mut findings, label) = (Findings::default(), scenario.pool_label.as_deref());
    let makes_pods = !scenario.manifests.is_empty()
        || !scenario.added_nodes.is_empty()
        || scenario.new_pool.is_some()
        || scenario.autoscaling.is_some();
    let features = cluster
        .resolve_features(if makes_pods { &Manifests::KINDS } else { &[] }, &mut findings)?;
    let removed = removed_nodes(&cluster, &scenario.removed_nodes)?;
    let manifests =
        Manifests::add_to(&mut cluster.snapshot, &scenario.manifests, &scenario.namespace)?;
    let mut added = Vec::new();
    if let Some(pool) = &scenario.new_pool {
        let template = pool.template(&cluster.snapshot, label, &mut findings)?;
        added.push(template.add_node(&mut cluster.snapshot, format!("{}-new-1", pool.name)));
    }
    for (pool, count) in &scenario.added_nodes {
        added.extend(node_template::add_to_pool(
            &mut cluster.snapshot,
            pool,
            *count,
            label,
            &removed,
        )?);
    }

    let candidates = match &scenario.autoscaling {
        Some(autoscaling) => {
            added.extend(autoscaling.reach_minimums(&mut cluster.snapshot, label, &removed)?);
            autoscaling.add_candidate_nodes(
                &mut cluster.snapshot,
                label,
                &removed,
                max_candidates,
            )?
        }
        None => Vec::new(),
    };
    drain::cordon(&mut cluster.snapshot, &removed);

    let simulator = Simulator::new(&cluster.snapshot, cluster.pods, features, &cluster.config)?;
    let mut nodes: Vec<(NodeId, NodeChange)> = simulator
        .engine
        .nodes()
        .map(|node| (node, node_before(&simulator.engine, node, label)))
        .collect();
    let mut run = Run {
        simulator,
        findings,
        queue: Vec::new(),
        placements: Vec::new(),
        replaced: BTreeMap::new(),
        pods_by_row: BTreeMap::new(),
    };
    let candidates = candidates.iter().filter_map(|node| {
        scale_up::add_candidate_node(
            &mut run.simulator,
            node,
            pool_of(&cluster.snapshot.nodes[&node.name], label),
        )
    });
    let candidates: Vec<CandidateNode> = candidates.collect();
    let pending = run.simulator.engine.pending();
    run.start_nodes(&added, &manifests.objects());
    let existing = manifests.existing_pods(&run.simulator);
    let replacements = run.remove_nodes(&removed);
    let applied = manifests.apply(&mut run.simulator, &existing, false, &mut run.findings)?;
    let dropped: BTreeSet<PodId> = applied.dropped.into_iter().collect();
    run.queue.extend(pending.into_iter().map(|pod| (pod, Origin::Pending)));
    run.queue.retain(|(pod, _)| !dropped.contains(pod));
    replacements
        .into_iter()
        .filter(|replacement| !dropped.contains(&replacement.pod))
        .for_each(|replacement| run.place_replacement(replacement));
    applied.new_pods.into_iter().for_each(|pod| run.enqueue(pod, Origin::Manifest));
    run.schedule_queued();

    let mut is_new: BTreeSet<NodeId> = candidates.iter().map(|candidate| candidate.id).collect();
    is_new.extend(added.iter().filter_map(|node| run.simulator.engine.find_node(&node.name)));
    if let Some(autoscaling) = &scenario.autoscaling {
        run.autoscale(autoscaling, candidates, &is_new);
    }

    let engine = &run.simulator.engine;
    for (id, node) in &mut nodes {
        node.before.take_if(|_| is_new.contains(id));
        node.after = engine.find_node(&node.name).map(|id| engine.node_use(id));
    }
    nodes.retain(|(_, node)| node.before.is_some() || node.after.is_some());
    let nodes: Vec<NodeChange> = nodes.into_iter().map(|(_, node)| node).collect();
    Ok(Simulation {
        placements: run.placements,
        pools: pools(&nodes),
        nodes,
        findings: run.findings,
    })
}

fn removed_nodes(cluster: &Cluster, wanted: &[String]) -> Result<BTreeSet<String>, InputError> {
    let (nodes, mut removed) = (&cluster.snapshot.nodes, BTreeSet::new());
    for text in wanted {
        let selector = if nodes.contains_key(text) {
            None
        } else {
            Some(text.parse::<Selector>().map_err(InputError::InvalidSelector)?)
        };
        let selected = nodes.iter().filter(|(name, node)| {
            selector
                .as_ref()
                .map_or(*name == text, |selector| selector.matches(&node.metadata.labels))
        });
        let names: Vec<String> = selected.map(|(name, _)| name.clone()).collect();
        if names.is_empty() {
            let hint = refit_model::words::suggestion(text, nodes.keys().map(String::as_str));
            return Err(InputError::NodeNotFound { text: text.clone(), hint });
        }
        removed.extend(names);
    }
    Ok(removed)
}

struct Run<'a> {
    simulator: Simulator<'a>,
    findings: Findings,
    queue: Vec<(PodId, Origin)>,
    placements: Vec<Placement>,
    /// For each replacement, the pod that it replaces, under whose name it is reported.
    replaced: BTreeMap<PodId, PodId>,
    /// The pod of each row of `placements`.
    pods_by_row: BTreeMap<usize, PodId>,
}

impl Run<'_> {
    /// A new node gets its devices and its DaemonSets' pods. Those among the manifests come later.
    fn start_nodes(&mut self, added: &[NewNode], applied: &[ObjectRef]) {
        for node in added {
            let pods = self.simulator.start_node(node, applied);
            pods.into_iter().for_each(|pod| self.enqueue(pod, Origin::AddedNode));
        }
    }

    /// Plans their drain, once the added nodes have their own pods, and then takes them away.
    fn remove_nodes(&mut self, names: &BTreeSet<String>) -> Vec<Replacement> {
        if names.is_empty() {
            return Vec::new();
        }
        self.schedule_queued();
        let (replacements, findings) = drain::simulate(&mut self.simulator, names);
        self.findings.blockers.extend(findings.blockers);
        self.findings
            .warnings
            .extend(findings.warnings.into_iter().filter(|found| found.code == Code::TightFit));
        let engine = &mut self.simulator.engine;
        for name in names {
            engine.find_node(name).map(|node| engine.remove_node(node));
        }
        replacements
    }

    /// A pod that a drain has no node for is tried again with the old nodes gone.
    fn place_replacement(&mut self, Replacement { pod, replacement, node }: Replacement) {
        let name = self.simulator.engine.pod_name(pod).to_owned();
        self.replaced.extend(replacement.iter().map(|made| (*made, pod)));
        match (replacement, node) {
            (Ok(made), Some(node))
                if self.simulator.engine.all_fits(made).is_ok_and(|fits| fits.contains(&node)) =>
            {
                self.simulator.engine.place(made, node);
                self.pods_by_row.insert(self.placements.len(), made);
                self.placements.push(Placement {
                    pod: name,
                    origin: Origin::RemovedNode,
                    verdict: Fit::Fits,
                    node: Some(self.simulator.engine.node(node).metadata.name.clone()),
                    message: None,
                    victims: Vec::new(),
                });
            }
            (made, _) => self.enqueue(
                made.map_err(|why| (name, NotAdmitted::Unknown(why))),
                Origin::RemovedNode,
            ),
        }
    }

    /// Scales up for the pending pods, and then scales down the nodes that are not needed.
    fn autoscale(
        &mut self,
        autoscaling: &Autoscaling,
        mut candidates: Vec<CandidateNode>,
        is_new: &BTreeSet<NodeId>,
    ) {
        let rows =
            self.placements.iter().enumerate().filter(|(_, one)| one.verdict == Fit::Pending);
        let pending: BTreeMap<PodId, usize> =
            rows.filter_map(|(row, _)| Some((*self.pods_by_row.get(&row)?, row))).collect();
        let label = autoscaling.rules.pool_label.as_deref();
        scale_up::add_daemons(&mut self.simulator, &mut candidates);
        let (engine, mut counts) = (&mut self.simulator.engine, BTreeMap::<String, usize>::new());
        for node in engine.nodes() {
            *counts.entry(pool_of(engine.node(node), label).to_owned()).or_default() += 1;
        }
        let allowance = |pool: &str| {
            (autoscaling.bounds(pool).max as usize)
                .saturating_sub(counts.get(pool).copied().unwrap_or(0))
        };
        let mut waiting = pending.keys().copied().collect();
        let gained = scale_up::grow(engine, &mut candidates, &mut waiting, allowance, |_| None);
        for pool in scale_up::would_help(engine, &candidates, &waiting) {
            let message = format!(
                "it is at its maximum of {}, and another node would take a pod that is left",
                autoscaling.bounds(pool).max
            );
            let object = refit_model::pool::object(pool);
            self.findings
                .warnings
                .push(Finding::new(Code::AtMaximum, object, message).fix("raise it with --bounds"));
        }
        for pod in gained.into_iter().flat_map(|(_, pods)| pods) {
            let placement = &mut self.placements[pending[&pod]];
            (placement.verdict, placement.message) = (Fit::Fits, None);
        }
        drain::scale_down(&mut self.simulator, &autoscaling.rules, is_new, |pool| {
            autoscaling.bounds(pool).min as usize
        });
        for (row, pod) in &self.pods_by_row {
            let engine = &self.simulator.engine;
            self.placements[*row].node =
                engine.node_of(*pod).map(|node| engine.node(node).metadata.name.clone());
        }
    }

    fn enqueue(&mut self, pod: NewPod, origin: Origin) {
        let (pod, verdict, message) = match pod {
            Ok(pod) => return self.queue.push((pod, origin)),
            Err((pod, NotAdmitted::Unknown(reason))) => (pod, Fit::Unknown, reason),
            Err((pod, NotAdmitted::Refused(why) | NotAdmitted::Invalid(why))) => {
                (pod, Fit::Pending, format!("the API server would refuse it: {why}"))
            }
        };
        self.placements.push(Placement {
            pod,
            origin,
            verdict,
            node: None,
            message: Some(message),
            victims: Vec::new(),
        });
    }

    /// A pod that does not fit is tried again once others have been placed, as they may be what its
    /// affinity or spread was waiting for.
    fn schedule_queued(&mut self) {
        let origins: BTreeMap<PodId, Origin> = self.queue.iter().copied().collect();
        let mut order: Vec<PodId> = self.queue.drain(..).map(|(pod, _)| pod).collect();
        self.simulator.engine.sort_as_queued(&mut order);
        // A new node's own pods are there before it takes any other.
        order.sort_by_key(|pod| origins[pod] != Origin::AddedNode);

        let mut rows: BTreeMap<PodId, usize> = BTreeMap::new();
        let mut queue: VecDeque<PodId> = order.into();
        let mut failures_in_a_row = 0;
        while failures_in_a_row < queue.len()
            && let Some(pod) = queue.pop_front()
        {
            let origin = origins.get(&pod).copied().unwrap_or(Origin::Preempted);
            let (placement, victims) = self.place(pod, origin);
            failures_in_a_row =
                if placement.verdict == Fit::Pending { failures_in_a_row + 1 } else { 0 };
            queue.extend((placement.verdict == Fit::Pending).then_some(pod));
            queue.extend(victims.into_iter().filter(|victim| {
                self.simulator.engine.is_replaceable(*victim) || origins.contains_key(victim)
            }));
            let row = *rows.entry(pod).or_insert(self.placements.len());
            match self.placements.get_mut(row) {
                Some(earlier) => *earlier = placement,
                None => self.placements.push(placement),
            }
        }
        self.pods_by_row.extend(rows.into_iter().map(|(pod, row)| (row, pod)));
    }

    fn place(&mut self, pod: PodId, origin: Origin) -> (Placement, Vec<PodId>) {
        let outcome = if origin == Origin::Preempted
            && self.simulator.engine.has_ephemeral_volume(pod)
        {
            Outcome::Unknown(
                "its replacement gets a new ephemeral volume, which is not simulated".to_owned(),
            )
        } else {
            self.simulator.schedule(pod)
        };
        let engine = &self.simulator.engine;
        let name = engine.pod_name(self.replaced.get(&pod).copied().unwrap_or(pod));
        let unplaced = |verdict, message| Placement {
            pod: name.to_owned(),
            origin,
            verdict,
            node: None,
            message,
            victims: Vec::new(),
        };
        match outcome {
            Outcome::Pending(message) => (unplaced(Fit::Pending, Some(message)), Vec::new()),
            Outcome::Unknown(reason) => (unplaced(Fit::Unknown, Some(reason)), Vec::new()),
            Outcome::Placed { node, victims, warnings } => {
                let (namespace, own) = name.split_once('/').unwrap_or_default();
                let warnings = warnings.into_iter().map(|warning| {
                    Finding::new(Code::Unsafe, ObjectRef::new(Kind::Pod, namespace, own), warning)
                });
                self.findings.warnings.extend(warnings);
                let placement = Placement {
                    node: Some(engine.node(node).metadata.name.clone()),
                    victims: victims
                        .iter()
                        .map(|victim| engine.pod_name(*victim).to_owned())
                        .collect(),
                    ..unplaced(if victims.is_empty() { Fit::Fits } else { Fit::Preempts }, None)
                };
                (placement, victims)
            }
        }
    }
}

fn node_before(engine: &Engine, id: NodeId, label: Option<&str>) -> NodeChange {
    let node = engine.node(id);
    NodeChange {
        name: node.metadata.name.clone(),
        pool: pool_of(node, label).to_owned(),
        before: Some(engine.node_use(id)),
        after: None,
    }
}

fn pools(nodes: &[NodeChange]) -> Vec<PoolChange> {
    let mut pools = BTreeMap::<&str, (Use, Use)>::new();
    for node in nodes {
        let (before, after) = pools.entry(&node.pool).or_default();
        *before += node.before.unwrap_or_default();
        *after += node.after.unwrap_or_default();
    }
    pools
        .into_iter()
        .map(|(name, (before, after))| PoolChange { name: name.to_owned(), before, after })
        .collect()
}
