//! What the controllers and the scheduler do about one outage, with no help from a person.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, HashMap};

use refit_engine::{NodeId, Outcome, PodId};
use refit_model::Code;
use refit_model::outage::{Fate, LostPod, Outage};
use refit_model::plan::{Finding, Verdict};

use super::workloads::{Replaces, Replica};
use super::{Failure, Outages, node_controller};
use crate::admission::NotAdmitted;
use crate::drain;
use crate::quota::QuotaLedger;

const NO_CONTROLLER: &str = "it has no controller, so nothing creates it again";
const NO_OTHER_NODE: &str = "its DaemonSet has a serving pod on no other node";
const OPERATOR_DECIDES: &str = "its controller decides whether to replace a pod on a dead node";
const NEVER_EVICTED: &str =
    "it tolerates node.kubernetes.io/unreachable for ever, so it is never evicted";
const STAYS_TERMINATING: &str =
    "it stays Terminating on the dead node, and a StatefulSet replaces a pod only once it is gone";
const WAITS_ITS_TURN: &str = "its StatefulSet creates no pod while one of a lower ordinal is down";
const MAY_RETURN: &str =
    "its replacement tolerates node.kubernetes.io/unreachable, and may be bound to a dead node";

/// A pod that stops in an outage, with its node or by preemption.
pub(super) struct Displaced<'a> {
    pub pod: PodId,
    pub replica: Replica<'a>,
    pub replacement: Option<PodId>,
    pub fate: Fate,
    message: Option<String>,
    from: NodeId,
    evicted_after: Option<u64>,
    preempted_by: Option<PodId>,
}

impl Displaced<'_> {
    fn ends(&mut self, fate: Fate, message: impl Into<String>) {
        (self.fate, self.message) = (fate, Some(message.into()));
    }
}

pub(super) struct Recovery<'a, 'run, 'one> {
    pub outages: &'one mut Outages<'a, 'run>,
    pub lost: BTreeSet<NodeId>,
    pub pods: Vec<Displaced<'a>>,
    /// The engine's stand-ins for the evicted pods.
    pub terminating: Vec<PodId>,
    /// The index in `pods` of each replacement.
    by_replacement: HashMap<PodId, usize>,
    /// By workload, how many of its serving pods have stopped.
    stopped: BTreeMap<usize, usize>,
    quotas: QuotaLedger,
}

impl<'a, 'run, 'one> Recovery<'a, 'run, 'one> {
    /// The `lost` nodes must be tainted already.
    pub(super) fn run(outages: &'one mut Outages<'a, 'run>, lost: BTreeSet<NodeId>) -> Self {
        let engine = &outages.simulator.engine;
        let on_lost =
            lost.iter().flat_map(|node| engine.pods_on(*node).iter().map(|pod| (*pod, *node)));
        let mut on_lost: Vec<_> = on_lost.collect();
        // A rollback reorders a node's pods, and no outage may depend on those before it.
        on_lost.sort_unstable();
        let mut recovery = Self {
            outages,
            lost,
            pods: Vec::new(),
            terminating: Vec::new(),
            by_replacement: HashMap::new(),
            stopped: BTreeMap::new(),
            quotas: QuotaLedger::default(),
        };
        let mut queue: Vec<usize> =
            on_lost.into_iter().filter_map(|(pod, node)| recovery.lose(pod, node)).collect();
        // Pods of one priority race for the room that is left. Assume the worst: those whose
        // workload has no other pod come last.
        queue.sort_by_cached_key(|index| {
            let Displaced { pod, replica, .. } = &recovery.pods[*index];
            let priority = recovery.outages.simulator.engine.priority_of(*pod);
            (Reverse(priority), !recovery.has_survivor(replica.workload), replica.workload)
        });
        queue.retain(|index| recovery.create_replacement(*index));
        recovery.schedule(queue);
        recovery.check_volumes();
        recovery
    }

    fn has_survivor(&self, workload: usize) -> bool {
        self.outages.workloads.serving(workload) > self.stopped[&workload]
    }

    /// Records that a pod has stopped, and returns its index.
    fn stop(&mut self, pod: PodId, from: NodeId) -> Option<usize> {
        let replica = self.outages.workloads.replica(pod)?;
        *self.stopped.entry(replica.workload).or_default() += usize::from(replica.is_serving);
        // A quota stops counting a pod whose grace period has passed.
        if let Some(object) = replica.object {
            self.quotas.release_pods(self.outages.simulator.snapshot, object, 1);
        }
        self.pods.push(Displaced {
            pod,
            replica,
            replacement: None,
            fate: Fate::Pending,
            message: None,
            from,
            evicted_after: None,
            preempted_by: None,
        });
        Some(self.pods.len() - 1)
    }

    /// Returns the pod's index if its controller replaces it.
    fn lose(&mut self, pod: PodId, node: NodeId) -> Option<usize> {
        let index = self.stop(pod, node)?;
        let (engine, lost) = (&mut self.outages.simulator.engine, &mut self.pods[index]);
        if lost.replica.replaces != Replaces::OnTheSameNode {
            lost.evicted_after = node_controller::eviction_delay(engine.tolerations_of(pod));
        }
        if lost.evicted_after.is_some() {
            self.terminating.extend(engine.leave_terminating(pod));
        }
        match (lost.replica.replaces, lost.evicted_after) {
            (Replaces::OnTheSameNode, _) => lost.ends(Fate::Gone, NO_OTHER_NODE),
            (Replaces::Never, _) => lost.ends(Fate::Gone, NO_CONTROLLER),
            (Replaces::Unknown, _) => lost.ends(Fate::Unknown, OPERATOR_DECIDES),
            (_, None) => lost.ends(Fate::NotEvicted, NEVER_EVICTED),
            (Replaces::OnceDeleted, _) => lost.ends(Fate::Terminating, STAYS_TERMINATING),
            (Replaces::OnceTerminating, _) => return Some(index),
        }
        None
    }

    /// Returns the victim's index if it has a replacement to schedule.
    fn preempt(&mut self, victim: PodId, node: NodeId, by: PodId) -> Option<usize> {
        if let Some(index) = self.by_replacement.get(&victim) {
            return Some(*index);
        }
        let index = self.stop(victim, node)?;
        let Replica { workload, ordinal, replaces, .. } = self.pods[index].replica;
        let must_wait = ordinal.is_some()
            && self.pods.iter().any(|other| {
                other.replica.workload == workload
                    && other.replica.ordinal < ordinal
                    && other.fate.is_stuck()
                    && other.preempted_by.is_none()
            });
        let victim = &mut self.pods[index];
        victim.preempted_by = Some(by);
        match replaces {
            Replaces::Never => victim.ends(Fate::Gone, NO_CONTROLLER),
            Replaces::Unknown => victim.ends(Fate::Unknown, OPERATOR_DECIDES),
            _ if must_wait => victim.ends(Fate::Terminating, WAITS_ITS_TURN),
            _ => return self.create_replacement(index).then_some(index),
        }
        None
    }

    /// Returns whether it was created.
    pub(super) fn create_replacement(&mut self, index: usize) -> bool {
        match self.new_pod(index) {
            Ok(pod) => {
                self.pods[index].replacement = Some(pod);
                self.by_replacement.insert(pod, index);
            }
            Err(NotAdmitted::Unknown(reason)) => self.pods[index].ends(Fate::Unknown, reason),
            Err(NotAdmitted::Refused(why) | NotAdmitted::Invalid(why)) => self.pods[index]
                .ends(Fate::Pending, format!("the API server would refuse its replacement: {why}")),
        }
        self.pods[index].replacement.is_some()
    }

    fn new_pod(&mut self, index: usize) -> Result<PodId, NotAdmitted> {
        let (Displaced { pod, replica, .. }, outages) = (&self.pods[index], &mut *self.outages);
        let simulator = &mut *outages.simulator;
        let Some(object) = replica.object.filter(|_| replica.replaces != Replaces::OnTheSameNode)
        else {
            // There is no template to hand, so the pod stands for its own replacement.
            simulator.engine.evict(*pod);
            return if simulator.engine.has_ephemeral_volume(*pod) {
                let reason = "its replacement gets a new ephemeral volume, which is not simulated";
                Err(NotAdmitted::Unknown(reason.to_owned()))
            } else {
                Ok(*pod)
            };
        };
        let mut replacement = drain::replacement_for(&outages.index, object);
        if let Some(over) = self.quotas.charge_pod(simulator.snapshot, &replacement) {
            return Err(NotAdmitted::Refused(over.message));
        }
        outages.pods_created += 1;
        replacement.metadata.name = format!("{}-new-{}", object.name(), outages.pods_created);
        simulator.create_pod(replacement, Vec::new())
    }

    /// A pod that does not fit is tried again for as long as others are placed, as they may be what
    /// its affinity or spread was waiting for.
    fn schedule(&mut self, mut queue: Vec<usize>) {
        let mut has_progressed = true;
        while std::mem::take(&mut has_progressed) {
            for index in std::mem::take(&mut queue) {
                let displaced = &mut self.pods[index];
                let Some(pod) = displaced.replacement else { continue };
                match self.outages.simulator.schedule(pod) {
                    Outcome::Unknown(reason) => displaced.ends(Fate::Unknown, reason),
                    Outcome::Pending(message) => {
                        displaced.ends(Fate::Pending, message);
                        queue.push(index);
                    }
                    Outcome::Placed { node, .. } if self.lost.contains(&node) => {
                        displaced.ends(Fate::Unknown, MAY_RETURN)
                    }
                    Outcome::Placed { node, victims, .. } => {
                        (displaced.fate, displaced.message) = (Fate::Replaced, None);
                        let by = displaced.replica.reported_as;
                        queue.extend(
                            victims.into_iter().filter_map(|it| self.preempt(it, node, by)),
                        );
                        has_progressed = true;
                    }
                }
            }
        }
    }

    /// A volume of the pod that cannot be attached elsewhere while the pod terminates.
    pub(super) fn held_volume(&self, displaced: &Displaced<'a>) -> Option<&'a str> {
        let object = displaced.replica.object.filter(|_| self.lost.contains(&displaced.from))?;
        self.outages.volumes.exclusively_attached(object)
    }

    fn check_volumes(&mut self) {
        for index in 0..self.pods.len() {
            let (displaced, outages) = (&self.pods[index], &*self.outages);
            let Some(object) = displaced.replica.object else { continue };
            let (engine, lost) = (&outages.simulator.engine, &self.lost);
            let left = || engine.nodes().filter(|it| !lost.contains(it)).map(|it| engine.node(it));
            let (fate, volumes) = (displaced.fate, &outages.volumes);
            if fate.is_stuck()
                && let Some(volume) = volumes.out_of_reach(object, left)
            {
                let message = format!("no node that is left can reach its volume {volume}");
                self.pods[index].ends(fate, message);
            } else if fate == Fate::Replaced
                && let Some(volume) = self.held_volume(displaced)
            {
                let message = format!(
                    "its replacement cannot start, as ReadWriteOnce volume {volume} stays attached to the dead node"
                );
                self.pods[index].ends(Fate::VolumeAttached, message);
            } else if fate == Fate::Replaced
                && let Some(volume) = volumes.left_behind(object)
            {
                let message =
                    format!("on another node it starts without the data of volume {volume}");
                let workload = outages.workloads.object(displaced.replica.workload).clone();
                let finding = Finding::new(Code::LocalData, workload, message);
                self.outages.findings.warnings.push(finding);
            }
        }
    }

    pub(super) fn report(&self, failure: &Failure) -> Outage {
        let (engine, workloads) = (&self.outages.simulator.engine, &self.outages.workloads);
        let with_fate = |fate| -> BTreeSet<usize> {
            self.pods.iter().filter(|it| it.fate == fate).map(|it| it.replica.workload).collect()
        };
        let (replaced, unknown) = (with_fate(Fate::Replaced), with_fate(Fate::Unknown));
        let [mut dark, mut interrupted, mut undecided] = [const { Vec::new() }; 3];
        for workload in self.stopped.keys().filter(|workload| !self.has_survivor(**workload)) {
            let list = if replaced.contains(workload) {
                &mut interrupted
            } else if unknown.contains(workload) {
                &mut undecided
            } else {
                &mut dark
            };
            list.push(workloads.name(*workload));
        }
        [&mut dark, &mut interrupted, &mut undecided].into_iter().for_each(|list| list.sort());

        let node_name = |node| engine.node(node).metadata.name.clone();
        // A DaemonSet's pod is not missed if its node is gone, unless it was the last.
        let missed = (self.pods.iter())
            .filter(|it| it.fate != Fate::Gone || !self.has_survivor(it.replica.workload));
        let pods = missed.map(|displaced| LostPod {
            pod: engine.pod_name(displaced.replica.reported_as).to_owned(),
            workload: workloads.name(displaced.replica.workload),
            from: node_name(displaced.from),
            fate: displaced.fate,
            node: displaced.replacement.and_then(|pod| engine.node_of(pod)).map(node_name),
            message: displaced.message.clone(),
            evicted_after_seconds: displaced.evicted_after,
            preempted_by: displaced.preempted_by.map(|pod| engine.pod_name(pod).to_owned()),
        });
        let mut pods: Vec<LostPod> = pods.collect();
        pods.sort_by(|one, other| one.pod.cmp(&other.pod));
        let verdict = if !dark.is_empty() || pods.iter().any(|pod| pod.fate.is_stuck()) {
            Verdict::Blocked
        } else if unknown.is_empty() {
            Verdict::Works
        } else {
            Verdict::Unknown
        };
        let nodes = self.lost.iter().copied().map(node_name).collect();
        let selector = match &failure.nodes.selectors[..] {
            [only]
                if self.lost.iter().all(|it| only.matches(&engine.node(*it).metadata.labels)) =>
            {
                Some(only.to_string())
            }
            _ => None,
        };
        let lost = failure.name.clone();
        Outage { lost, nodes, selector, verdict, dark, interrupted, undecided, pods, cure: None }
    }
}
