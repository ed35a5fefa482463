//! Sets up the cluster that `refit simulate` is asked about, and puts the answer together.
//!
//! Nodes are added and removed first, then pods are placed, and any outage hits the result.

use std::collections::{BTreeMap, BTreeSet};

use refit_engine::{Engine, NodeId};
use refit_model::outage::Outage;
use refit_model::plan::{Finding, Findings, Verdict};
use refit_model::pool::{ZONE, pool_of};
use refit_model::scheduling::{Fit, NodeChange, Placement, PoolChange, Simulation, Use};
use refit_model::snapshot::Snapshot;
use refit_model::{Code, Kind};
use serde_json::Value;

use super::autoscale::Autoscaling;
use super::error::InputError;
use super::manifests::Manifests;
use super::node_selection::NodeSelection;
use super::outage::{Limits, Loss, Outages, Shortfall, SpareNodes, SparesForOlder, Workloads};
use super::placement::Run;
use super::scale::Scale;
use crate::drain;
use crate::node_template::{self, HypotheticalPool, NewNode};
use crate::simulator::{CandidateNode, Cluster, Simulator, cluster_ref, scale_up};

#[derive(Default)]
pub struct Scenario {
    pub manifests: Vec<Value>,
    /// For manifests that name none.
    pub namespace: String,
    /// By pool.
    pub added_nodes: Vec<(String, usize)>,
    /// It starts with one node.
    pub new_pool: Option<HypotheticalPool>,
    /// Each is a comma list of names, or a label selector.
    pub removed_nodes: Vec<String>,
    /// Of workloads in `namespace`.
    pub scales: Vec<Scale>,
    pub loss: Option<Loss>,
    pub pool_label: Option<String>,
    pub autoscaling: Option<Autoscaling>,
}

impl Scenario {
    /// Whether all of the cluster's pods must be in its snapshot, and not only interned.
    pub fn needs_whole_pods(&self) -> bool {
        !self.removed_nodes.is_empty()
            || !self.scales.is_empty()
            || self.loss.is_some()
            || self.autoscaling.is_some()
            || self.manifests.iter().any(|it| Kind::of(it) == Some(Kind::ResourceQuota))
    }

    fn makes_pods(&self) -> bool {
        !self.manifests.is_empty()
            || !self.added_nodes.is_empty()
            || !self.scales.is_empty()
            || self.new_pool.is_some()
            || self.loss.is_some()
            || self.autoscaling.is_some()
    }

    /// Adds no node to a zone whose nodes are all `leaving`.
    fn add_nodes(
        &self,
        snapshot: &mut Snapshot,
        leaving: &BTreeSet<String>,
        findings: &mut Findings,
    ) -> Result<Vec<NewNode>, InputError> {
        let (label, mut added) = (self.pool_label.as_deref(), Vec::new());
        if let Some(pool) = &self.new_pool {
            let template = pool.template(snapshot, label, findings)?;
            added.push(template.add_node(snapshot, format!("{}-new-1", pool.name)));
        }
        for (pool, count) in &self.added_nodes {
            added.extend(node_template::add_to_pool(snapshot, pool, *count, label, leaving)?);
        }
        Ok(added)
    }
}

pub fn simulate(cluster: Cluster, scenario: &Scenario) -> Result<Simulation, InputError> {
    let (mut max_candidates, mut for_older) = (0, SparesForOlder::default());
    if scenario.autoscaling.is_some() {
        // No pool gains more nodes than there are pods without one.
        let (first, _) = run_scenario(cluster.duplicate(), scenario, None, 0, &for_older)?;
        max_candidates = first.placements.iter().filter(|one| one.verdict == Fit::Pending).count();
        if max_candidates == 0 && scenario.loss.is_none() {
            return Ok(first);
        }
    }
    let Some(loss) = &scenario.loss else {
        return Ok(run_scenario(cluster, scenario, None, max_candidates, &for_older)?.0);
    };
    // An engine cannot grow, so a run that lacked spare nodes is repeated with more.
    loop {
        let (simulation, shortfall) =
            run_scenario(cluster.duplicate(), scenario, Some(loss), max_candidates, &for_older)?;
        if shortfall.is_empty() {
            return Ok(simulation);
        }
        for_older.make_up(shortfall);
    }
}

/// Each autoscaled pool may gain up to `max_candidates` nodes in each zone.
fn run_scenario(
    mut cluster: Cluster,
    scenario: &Scenario,
    loss: Option<&Loss>,
    max_candidates: usize,
    for_older: &SparesForOlder,
) -> Result<(Simulation, Shortfall), InputError> {
    let (mut findings, label) = (Findings::default(), scenario.pool_label.as_deref());
    let kinds: &[Kind] = if scenario.makes_pods() { &Manifests::KINDS } else { &[] };
    let features = cluster.resolve_features(kinds, &mut findings)?;
    let snapshot = &mut cluster.snapshot;
    let removed = NodeSelection::of(&snapshot.nodes, &scenario.removed_nodes)?.names;
    let lost = match &scenario.loss {
        Some(Loss::Nodes(texts)) => NodeSelection::of(&snapshot.nodes, texts)?,
        _ => NodeSelection::default(),
    };
    let mut manifests = Manifests::add_to(snapshot, &scenario.manifests, &scenario.namespace)?;
    for scale in &scenario.scales {
        manifests.scale(snapshot, &scenario.namespace, scale)?;
        findings.warnings.extend(scale.autoscaler_warning(snapshot, &scenario.namespace));
    }
    // Nodes that are lost by name leave their zone usable.
    let leaving = if lost.selectors.is_empty() { removed.clone() } else { &removed | &lost.names };
    let mut added = scenario.add_nodes(snapshot, &leaving, &mut findings)?;
    if let Some(autoscaling) = &scenario.autoscaling {
        added.extend(autoscaling.reach_minimums(snapshot, label, &removed)?);
    }
    let failures = loss.map(|loss| loss.failures(&lost, snapshot.nodes.values())).transpose()?;
    let spares = failures.map(|failures| SpareNodes::plan(snapshot, label, &failures, for_older));
    let candidates = match &scenario.autoscaling {
        Some(rules) => rules.add_candidate_nodes(snapshot, label, &removed, max_candidates)?,
        None => Vec::new(),
    };
    let spares = spares.unwrap_or_default().add_to(snapshot);
    drain::cordon(snapshot, &removed);

    let mut simulator = Simulator::new(&cluster.snapshot, cluster.pods, features, &cluster.config)?;
    if let Some(reason) = simulator.unread_reason().filter(|_| findings.unknowns.is_empty()) {
        findings.unknowns.push(Finding::new(Code::NotRead, cluster_ref(), reason));
    }
    let spares = hide(&mut simulator, &spares, label);
    let mut nodes: Vec<(NodeId, NodeChange)> = simulator
        .engine
        .nodes()
        .map(|id| (id, node_before(&simulator.engine, id, label)))
        .collect();
    let candidates = hide(&mut simulator, &candidates, label);
    let mut is_new: BTreeSet<NodeId> = candidates.iter().map(|candidate| candidate.id).collect();
    is_new.extend(added.iter().filter_map(|node| simulator.engine.find_node(&node.name)));

    let applied = manifests.objects();
    let mut run = Run::new(simulator, findings);
    let deleted = run.place_all(&added, &removed, manifests, scenario.autoscaling.is_none())?;
    if let Some(autoscaling) = &scenario.autoscaling {
        run.explains = max_candidates > 0;
        run.autoscale(autoscaling, &candidates, &is_new);
    }
    run.note_origins();
    let mut observe = |engine: &Engine, lost: &BTreeSet<String>| {
        for (id, node) in &mut nodes {
            node.before.take_if(|_| is_new.contains(id));
            let left = engine.find_node(&node.name).filter(|_| !lost.contains(&node.name));
            node.after = left.map(|id| node_use(engine, id));
        }
    };
    observe(&run.simulator.engine, &BTreeSet::new());

    let (mut outages, mut shortfall) = (Vec::new(), Shortfall::new());
    if let Some(loss) = loss {
        let engine = &run.simulator.engine;
        let failures = loss.failures(&lost, engine.nodes().map(|id| engine.node(id)))?;
        let workloads = Workloads::new(&run.simulator, &applied, &run.replaced);
        let limits = scenario.autoscaling.as_ref().map(|rules| Limits::new(rules, engine));
        let pending = run.unschedulable();
        let mut all = Outages::new(
            &mut run.simulator,
            &mut run.findings,
            workloads,
            spares,
            limits.as_ref(),
            pending,
        );
        // Of outages that are taken in turn, none is the cluster's end state.
        let is_lasting = matches!(loss, Loss::Nodes(_));
        for failure in &failures {
            outages.push(all.simulate(failure, |engine| {
                if is_lasting {
                    observe(engine, &failure.nodes.names);
                }
            }));
        }
        shortfall = all.shortfall;
        let exceeded = limits.iter().flat_map(|limits| limits.exceeded_by(&outages));
        run.findings.warnings.extend(exceeded);
    }

    // Candidates that were not chosen are left out, but not a node that was added and then lost.
    let dead: BTreeSet<&String> = outages.iter().flat_map(|outage| &outage.nodes).collect();
    nodes.retain(|(_, it)| it.before.is_some() || it.after.is_some() || dead.contains(&it.name));
    let nodes: Vec<NodeChange> = nodes.into_iter().map(|(_, node)| node).collect();
    let Run { placements, findings, .. } = run;
    let verdict = verdict(&placements, &outages, &findings);
    let pools = pools(&nodes);
    Ok((Simulation { verdict, placements, deleted, outages, pools, nodes, findings }, shortfall))
}

/// Takes new nodes out of the engine until they are chosen.
fn hide(simulator: &mut Simulator, nodes: &[NewNode], label: Option<&str>) -> Vec<CandidateNode> {
    let snapshot = simulator.snapshot;
    let hide = |node: &NewNode| {
        scale_up::add_candidate_node(simulator, node, pool_of(&snapshot.nodes[&node.name], label))
    };
    nodes.iter().filter_map(hide).collect()
}

fn verdict(placements: &[Placement], outages: &[Outage], findings: &Findings) -> Verdict {
    let any = |fit, verdict| {
        placements.iter().any(|placement| placement.verdict == fit)
            || outages.iter().any(|outage| outage.verdict == verdict)
    };
    if any(Fit::Pending, Verdict::Blocked) || !findings.blockers.is_empty() {
        Verdict::Blocked
    } else if any(Fit::Unknown, Verdict::Unknown) || !findings.unknowns.is_empty() {
        Verdict::Unknown
    } else {
        Verdict::Works
    }
}

fn node_before(engine: &Engine, id: NodeId, label: Option<&str>) -> NodeChange {
    let node = engine.node(id);
    NodeChange {
        name: node.metadata.name.clone(),
        pool: pool_of(node, label).to_owned(),
        zone: node.metadata.label(ZONE).map(str::to_owned),
        before: Some(node_use(engine, id)),
        after: None,
    }
}

/// With the GPUs of every vendor's device plugin.
fn node_use(engine: &Engine, id: NodeId) -> Use {
    let mut used = engine.node_use(id);
    for (name, count) in &engine.node(id).status.allocatable {
        if name.ends_with("/gpu") || ["gpu.intel.com/i915", "gpu.intel.com/xe"].contains(&&**name) {
            used.gpus.allocatable += *count;
            used.gpus.requested += engine.requested_on(id, name);
        }
    }
    used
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
