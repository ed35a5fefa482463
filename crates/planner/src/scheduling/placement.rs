//! Places the pods of a simulation in the order of the scheduler's queue, and records where each goes.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use refit_engine::{Decision, NodeId, Outcome, PodId};
use refit_model::plan::{Finding, Findings};
use refit_model::scheduling::{DeletedPod, Fit, Origin, Placement};
use refit_model::{Code, Kind, ObjectRef};
use rustc_hash::FxHashMap;

use super::autoscale::Autoscaling;
use super::error::InputError;
use super::manifests::Manifests;
use super::ordered_ready::{self, CreationOrder};
use crate::admission::NotAdmitted;
use crate::drain::{self, Replacement};
use crate::node_template::NewNode;
use crate::simulator::{CandidateNode, NewPod, Simulator, scale_up};

pub(super) struct Run<'a> {
    pub simulator: Simulator<'a>,
    pub findings: Findings,
    pub placements: Vec<Placement>,
    /// For each replacement, the pod that it replaces, under whose name it is reported.
    pub replaced: BTreeMap<PodId, PodId>,
    /// Whether to say why a pod is pending. That takes a look at every node, so with an autoscaler
    /// it is put off until the pods that get a new node are known.
    pub explains: bool,
    queue: Vec<(PodId, Origin)>,
    order: CreationOrder,
    /// The pod of each row of `placements`.
    pods_by_row: BTreeMap<usize, PodId>,
    /// Where the pods were to begin with.
    first_nodes: BTreeMap<PodId, NodeId>,
}

impl<'a> Run<'a> {
    pub(super) fn new(simulator: Simulator<'a>, findings: Findings) -> Self {
        let engine = &simulator.engine;
        let on = |node| engine.pods_on(node).iter().map(move |pod| (*pod, node));
        Self {
            first_nodes: engine.nodes().flat_map(on).collect(),
            simulator,
            findings,
            placements: Vec::new(),
            replaced: BTreeMap::new(),
            explains: true,
            queue: Vec::new(),
            order: CreationOrder::default(),
            pods_by_row: BTreeMap::new(),
        }
    }

    /// Places the pods that are pending, those of the nodes that come and go, and those of the
    /// manifests. Returns the pods that the manifests delete.
    pub(super) fn place_all(
        &mut self,
        added: &[NewNode],
        removed: &BTreeSet<String>,
        manifests: Manifests,
        explains: bool,
    ) -> Result<Vec<DeletedPod>, InputError> {
        let pending = self.simulator.engine.pending();
        self.start_nodes(added, &manifests.objects());
        let existing = manifests.existing_pods(&self.simulator);
        let replacements = self.remove_nodes(removed);
        let applied = manifests.apply(&mut self.simulator, &existing, false, &mut self.findings)?;
        self.order = applied.order;
        let dropped: BTreeSet<PodId> = applied.dropped.into_iter().collect();
        self.queue.extend(pending.into_iter().map(|pod| (pod, Origin::Pending)));
        self.queue.retain(|(pod, _)| !dropped.contains(pod));
        replacements
            .into_iter()
            .filter(|replacement| !dropped.contains(&replacement.pod))
            .for_each(|replacement| self.place_replacement(replacement));
        applied.new_pods.into_iter().for_each(|pod| self.enqueue(pod, Origin::Manifest));
        self.explains = explains;
        self.schedule_queued();
        let deleted = dropped.into_iter().map(|pod| DeletedPod {
            pod: self.simulator.engine.pod_name(pod).to_owned(),
            node: self.first_node(pod),
        });
        Ok(deleted.collect())
    }

    /// The pods that found no node, each with its row of `placements`.
    fn pending(&self) -> BTreeMap<PodId, usize> {
        let rows = self.pods_by_row.iter().map(|(row, pod)| (*pod, *row));
        rows.filter(|(_, row)| self.placements[*row].verdict == Fit::Pending).collect()
    }

    /// Those of them that do not wait for another pod to be created.
    pub(super) fn unschedulable(&self) -> Vec<PodId> {
        self.pending().into_keys().filter(|pod| !self.order.is_waiting(*pod)).collect()
    }

    /// Fills in the node that each pod has left.
    pub(super) fn note_origins(&mut self) {
        for (row, pod) in &self.pods_by_row {
            self.placements[*row].from = self.first_node(*self.replaced.get(pod).unwrap_or(pod));
        }
    }

    fn first_node(&self, pod: PodId) -> Option<String> {
        Some(self.simulator.engine.node(*self.first_nodes.get(&pod)?).metadata.name.clone())
    }

    /// Adds a row for a pod that has been put on a node without the queue.
    fn note_move(&mut self, pod: PodId, node: NodeId) {
        let engine = &self.simulator.engine;
        self.pods_by_row.insert(self.placements.len(), pod);
        self.placements.push(Placement {
            pod: engine.pod_name(*self.replaced.get(&pod).unwrap_or(&pod)).to_owned(),
            origin: Origin::RemovedNode,
            verdict: Fit::Fits,
            node: Some(engine.node(node).metadata.name.clone()),
            from: None,
            message: None,
            victims: Vec::new(),
        });
    }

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
                self.note_move(made, node);
            }
            (made, _) => self.enqueue(
                made.map_err(|why| (name, NotAdmitted::Unknown(why))),
                Origin::RemovedNode,
            ),
        }
    }

    /// Scales up for the pending pods, and then scales down the nodes that are not needed.
    pub(super) fn autoscale(
        &mut self,
        autoscaling: &Autoscaling,
        candidates: &[CandidateNode],
        is_new: &BTreeSet<NodeId>,
    ) {
        while self.scale_up(autoscaling, candidates) {
            self.schedule_queued();
        }
        let waiting = self.unschedulable();
        for pool in scale_up::would_help(&mut self.simulator, candidates, &waiting) {
            let message = format!(
                "it is at its maximum of {}, and another node would take a pod that is left",
                autoscaling.bounds(pool).max
            );
            let object = refit_model::pool::object(pool);
            let fix = format!("raise its maximum with --bounds {pool}=MIN:MAX");
            self.findings.warnings.push(Finding::new(Code::AtMaximum, object, message).fix(fix));
        }
        drain::scale_down(&mut self.simulator, &autoscaling.rules, is_new, |pool| {
            autoscaling.bounds(pool).min as usize
        });
        for (row, pod) in &self.pods_by_row {
            let engine = &self.simulator.engine;
            self.placements[*row].node =
                engine.node_of(*pod).map(|node| engine.node(node).metadata.name.clone());
        }
        let listed: BTreeSet<&PodId> = self.pods_by_row.values().collect();
        let moved: Vec<(PodId, NodeId)> = (self.first_nodes.iter())
            .filter(|(pod, _)| !listed.contains(pod))
            .filter_map(|(pod, first)| {
                Some((*pod, self.simulator.engine.node_of(*pod).filter(|now| now != first)?))
            })
            .collect();
        moved.into_iter().for_each(|(pod, node)| self.note_move(pod, node));
    }

    /// Returns whether that has let a StatefulSet go on, whose further pods are then in the queue.
    fn scale_up(&mut self, autoscaling: &Autoscaling, candidates: &[CandidateNode]) -> bool {
        let (pending, mut unschedulable) = (self.pending(), self.unschedulable());
        let uncreated = pending.keys().filter(|pod| self.order.is_waiting(**pod));
        let uncreated: Vec<_> = uncreated.map(|pod| (*pod, Origin::Manifest)).collect();
        let sizes = autoscaling.pool_sizes(&self.simulator.engine);
        let allowance = |pool: &str| autoscaling.allowance(&sizes, pool);
        let gained =
            scale_up::grow(&mut self.simulator, candidates, &mut unschedulable, allowance, |_| {
                None
            });
        let left = unschedulable.iter().map(|pod| (*pod, pending[pod]));
        self.explain_pending(left, gained.iter().map(|(node, _)| node.id));
        let mut goes_on = false;
        for pod in gained.into_iter().flat_map(|(_, pods)| pods) {
            let placement = &mut self.placements[pending[&pod]];
            (placement.verdict, placement.message) = (Fit::Fits, None);
            goes_on |= self.order.release(pod);
        }
        if goes_on {
            self.queue = uncreated;
        }
        goes_on
    }

    /// Gives each pod's row the message that was put off, as it was before the `gained` nodes came.
    fn explain_pending(
        &mut self,
        pods: impl Iterator<Item = (PodId, usize)>,
        gained: impl Iterator<Item = NodeId>,
    ) {
        let engine = &mut self.simulator.engine;
        let checkpoint = engine.checkpoint();
        gained.for_each(|node| drop(engine.remove_node(node)));
        for (pod, row) in pods.filter(|_| self.explains) {
            if let message @ None = &mut self.placements[row].message
                && let Ok(Decision::Fails(failure)) = engine.decide(pod)
            {
                *message = Some(failure.message);
            }
        }
        engine.rollback(checkpoint);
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
            from: None,
            message: Some(message),
            victims: Vec::new(),
        });
    }

    /// A pod that does not fit is tried again once others have been placed, as they may be what its
    /// affinity or spread was waiting for.
    fn schedule_queued(&mut self) {
        let origins: FxHashMap<PodId, Origin> = self.queue.iter().copied().collect();
        let mut order: Vec<PodId> = self.queue.drain(..).map(|(pod, _)| pod).collect();
        self.simulator.engine.sort_as_queued(&mut order);
        // A new node's own pods are there before it takes any other.
        order.sort_by_cached_key(|pod| origins[pod] != Origin::AddedNode);

        let mut rows: FxHashMap<PodId, usize> =
            self.pods_by_row.iter().map(|(row, pod)| (*pod, *row)).collect();
        self.placements.reserve(order.len());
        let mut queue: VecDeque<PodId> = order.into();
        let mut failures_in_a_row = 0;
        while failures_in_a_row < queue.len()
            && let Some(pod) = queue.pop_front()
        {
            self.simulator.engine.look_ahead(queue.iter().copied());
            let origin = origins.get(&pod).copied().unwrap_or(Origin::Preempted);
            let (placement, victims) = self.place(pod, origin);
            failures_in_a_row =
                if placement.verdict == Fit::Pending { failures_in_a_row + 1 } else { 0 };
            if placement.verdict == Fit::Pending {
                queue.push_back(pod);
            } else {
                self.order.release(pod);
            }
            queue.extend(victims.into_iter().filter(|victim| {
                self.simulator.engine.is_replaceable(*victim) || origins.contains_key(victim)
            }));
            let row = *rows.entry(pod).or_insert(self.placements.len());
            match self.placements.get_mut(row) {
                Some(earlier) => *earlier = placement,
                None => self.placements.push(placement),
            }
        }
        self.pods_by_row.append(&mut rows.into_iter().map(|(pod, row)| (row, pod)).collect());
    }

    fn place(&mut self, pod: PodId, origin: Origin) -> (Placement, Vec<PodId>) {
        let outcome = if self.order.is_waiting(pod) {
            Some(Outcome::Pending(ordered_ready::WAITS.to_owned()))
        } else if origin == Origin::Preempted && self.simulator.engine.has_ephemeral_volume(pod) {
            Some(Outcome::Unknown(
                "its replacement gets a new ephemeral volume, which is not simulated".to_owned(),
            ))
        } else if self.explains {
            Some(self.simulator.schedule(pod))
        } else {
            self.simulator.try_schedule(pod, i32::MAX)
        };
        let engine = &self.simulator.engine;
        let name = engine.pod_name(self.replaced.get(&pod).copied().unwrap_or(pod));
        let unplaced = |verdict, message| Placement {
            pod: name.to_owned(),
            origin,
            verdict,
            node: None,
            from: None,
            message,
            victims: Vec::new(),
        };
        let Some(outcome) = outcome else { return (unplaced(Fit::Pending, None), Vec::new()) };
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
