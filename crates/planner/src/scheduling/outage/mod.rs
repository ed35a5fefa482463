//! Simulates nodes that die without warning.
//!
//! This is not a drain. Nothing asks a PodDisruptionBudget, and no kubelet confirms that a pod has
//! stopped. So a dead node stays as an object with the `unreachable` taints, and the pods that are
//! evicted from it stay there as terminating. Each outage runs under a checkpoint of the one engine,
//! and costs only what it touches.

mod cure;
mod node_controller;
mod recovery;
mod volumes;
mod workloads;

pub(super) use cure::{Limits, Shortfall, SpareNodes, SparesForOlder};
pub(super) use workloads::Workloads;

use std::collections::{BTreeMap, BTreeSet};

use refit_engine::{Engine, NodeId, PodId};
use refit_model::objects::Node;
use refit_model::outage::Outage;
use refit_model::plan::{Findings, Verdict};
use refit_model::pool::ZONE;

use self::node_controller::NodeController;
use self::recovery::Recovery;
use self::volumes::Volumes;
use super::error::InputError;
use super::node_selection::NodeSelection;
use crate::drain::SnapshotIndex;
use crate::simulator::{CandidateNode, Simulator};

/// The nodes that die.
pub enum Loss {
    /// All at once. Each text is a comma list of names, or a label selector.
    Nodes(Vec<String>),
    EachZone,
    EachNode,
}

/// Nodes that die together.
pub(super) struct Failure {
    name: String,
    pub nodes: NodeSelection,
}

impl Loss {
    /// `named` is what the texts of [`Self::Nodes`] select.
    pub(super) fn failures<'a>(
        &self,
        named: &NodeSelection,
        nodes: impl Iterator<Item = &'a Node>,
    ) -> Result<Vec<Failure>, InputError> {
        if let Self::Nodes(texts) = self {
            return Ok(vec![Failure { name: texts.join(" and "), nodes: named.among(nodes) }]);
        }
        let (by_zone, mut groups) =
            (matches!(self, Self::EachZone), BTreeMap::<&str, NodeSelection>::new());
        for Node { metadata, .. } in nodes {
            let name = if by_zone { metadata.label(ZONE) } else { Some(&*metadata.name) };
            if let Some(name) = name {
                groups.entry(name).or_default().names.insert(metadata.name.clone());
            }
        }
        if by_zone {
            if groups.is_empty() {
                return Err(InputError::NoZones);
            }
            for (zone, nodes) in &mut groups {
                nodes.selectors.extend(format!("{ZONE}={zone}").parse());
            }
        }
        let failures = groups.into_iter();
        Ok(failures.map(|(name, nodes)| Failure { name: name.to_owned(), nodes }).collect())
    }
}

/// What all the outages of one run share.
pub(super) struct Outages<'a, 'run> {
    simulator: &'run mut Simulator<'a>,
    findings: &'run mut Findings,
    index: SnapshotIndex<'a>,
    workloads: Workloads<'a>,
    volumes: Volumes<'a>,
    node_controller: NodeController,
    spares: Vec<CandidateNode>,
    limits: Option<&'run Limits<'run>>,
    /// They would compete for any new node.
    already_pending: Vec<PodId>,
    /// Unless it is empty, a cure may have too few nodes.
    pub shortfall: Shortfall,
    /// Numbers the replacements, as the engine keeps them after a rollback.
    pods_created: usize,
}

impl<'a, 'run> Outages<'a, 'run> {
    pub(super) fn new(
        simulator: &'run mut Simulator<'a>,
        findings: &'run mut Findings,
        workloads: Workloads<'a>,
        spares: Vec<CandidateNode>,
        limits: Option<&'run Limits<'run>>,
        already_pending: Vec<PodId>,
    ) -> Self {
        Self {
            index: SnapshotIndex::new(simulator.snapshot),
            volumes: Volumes::new(simulator.snapshot),
            node_controller: NodeController::new(&simulator.engine),
            simulator,
            findings,
            workloads,
            spares,
            limits,
            already_pending,
            shortfall: Shortfall::new(),
            pods_created: 0,
        }
    }

    /// Calls `observe` once the scheduler has done what it can, and leaves the cluster as it was.
    pub(super) fn simulate(&mut self, failure: &Failure, observe: impl FnOnce(&Engine)) -> Outage {
        let engine = &mut self.simulator.engine;
        let lost: BTreeSet<NodeId> =
            failure.nodes.names.iter().filter_map(|name| engine.find_node(name)).collect();
        let doubts = self.node_controller.doubts(engine, &failure.name, &lost);
        let own_taints: Vec<_> =
            lost.iter().map(|node| (*node, node_controller::taint(engine, *node))).collect();
        let checkpoint = engine.checkpoint();

        let mut recovery = Recovery::run(self, lost);
        observe(&recovery.outages.simulator.engine);
        let mut outage = recovery.report(failure);
        outage.cure = recovery.cure(&failure.nodes.selectors);

        let engine = &mut self.simulator.engine;
        engine.rollback(checkpoint);
        own_taints.into_iter().for_each(|(node, taints)| drop(engine.replace_taints(node, taints)));
        let is_in_doubt = !doubts.is_empty() || self.simulator.incomplete_reason().is_some();
        if is_in_doubt && outage.verdict == Verdict::Works {
            outage.verdict = Verdict::Unknown;
        }
        self.findings.unknowns.extend(doubts);
        outage
    }
}
