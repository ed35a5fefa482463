//! Explains whether cluster-autoscaler could remove a node, by its documented rules. Its own status
//! gives no reason for a single node.
//!
//! Like cluster-autoscaler, this checks each node alone, and moves pods unchanged to the first node
//! that fits.

use std::collections::BTreeSet;

use refit_engine::{CycleStatus, NodeId};
use refit_model::drain::{
    NodeRemoval, PendingPods, PodOwner, Removals, SCALE_DOWN_DISABLED, UnremovableReason,
};
use refit_model::objects::{Node, Pod};
use refit_model::plan::{Finding, Findings};
use refit_model::pool::pool_of;
use refit_model::scheduling::Share;
use refit_model::{Code, Kind, UnremovableCode, words};

use super::budgets::PdbCounts;
use super::index::SnapshotIndex;
use super::pod_rules::{SAFE_TO_EVICT, has_no_controller, local_volumes};
use super::workload_move::why_not_start_first;
use super::{Drain, KINDS, Options, cordon, unschedulable};
use crate::simulator::{Cluster, Simulator, SimulatorError, cluster_ref};
use crate::{GPU, fixes};

/// Pods below this priority do not keep a node. It is cluster-autoscaler's default cutoff.
pub(crate) const EXPENDABLE_BELOW: i32 = -10;

const UNMANAGED_NODE_LABELS: [&str; 2] =
    ["node-role.kubernetes.io/control-plane", "karpenter.sh/nodepool"];

/// The controllers that cluster-autoscaler trusts to make a pod again. The list is its own, so it does
/// not follow refit's workload adapters.
const REPLICATED_KINDS: [Kind; 4] =
    [Kind::ReplicaSet, Kind::ReplicationController, Kind::StatefulSet, Kind::Job];

const DRAIN: &str = "refit drain";

/// cluster-autoscaler's settings.
#[derive(Debug, Clone)]
pub struct AutoscalerRules {
    pub utilization_percent: u8,
    pub skips_local_storage: bool,
    pub skips_system_pods: bool,
    /// A timestamp. A kube-system pod created before it no longer blocks scale-down.
    pub system_pods_since: String,
    pub pool_label: Option<String>,
}

/// The cluster's pods must be in its snapshot. With one node named, it also plans a drain of it.
pub fn removals(
    mut cluster: Cluster,
    names: &BTreeSet<String>,
    rules: &AutoscalerRules,
) -> Result<Removals, SimulatorError> {
    let mut findings = Findings::default();
    let features = cluster.resolve_features(&KINDS, &mut findings)?;
    let is_single = names.len() == 1;
    if is_single {
        cordon(&mut cluster.snapshot, names);
    }
    let mut simulator = Simulator::new(&cluster.snapshot, cluster.pods, features, &cluster.config)?;
    findings.unknowns.extend(
        simulator.unread_reason().map(|reason| Finding::new(Code::NotRead, cluster_ref(), reason)),
    );
    let index = SnapshotIndex::new(&cluster.snapshot);
    let checkpoint = simulator.engine.checkpoint();
    for pod in cluster.snapshot.pods.iter().filter(|pod| is_expendable(pod)) {
        let found = simulator.engine.find_pod(&pod.metadata.namespace, pod.name());
        found.into_iter().for_each(|pod| simulator.engine.evict(pod));
    }
    let mut checker = ScaleDownChecker {
        explains: is_single,
        simulates_busy_nodes: true,
        ..ScaleDownChecker::new(&mut simulator, &index, rules)
    };
    let known = names.iter().filter_map(|name| cluster.snapshot.nodes.get(name));
    let mut nodes: Vec<NodeRemoval> = known.filter_map(|node| checker.node(node)).collect();
    findings.append(checker.findings);
    simulator.engine.rollback(checkpoint);

    if let Some(only) = nodes.first_mut().filter(|_| is_single) {
        let options = Options { pending: PendingPods::Refused, ..Options::default() };
        let mut plan = Drain::of_nodes(&mut simulator, &index, names, &options)
            .into_plan(&simulator, &index, &options);
        let node = words::list(names);
        fixes::reword(&mut plan.findings.blockers, |Finding { fix, .. }| {
            fix.contains(" --").then(|| format!("for `{DRAIN} {node}`, {fix}"))
        });
        only.drain = Some(plan.verdict());
        findings.blockers.extend(plan.findings.blockers);
    }
    Ok(Removals { nodes, findings })
}

pub(crate) struct ScaleDownChecker<'a, 'b, 'c> {
    pub(super) simulator: &'b mut Simulator<'c>,
    index: &'b SnapshotIndex<'a>,
    rules: &'b AutoscalerRules,
    /// Whether to find out why a pod has no place, which takes a look at every node.
    pub explains: bool,
    /// Whether to simulate the moves even for a node that is above the utilization threshold.
    simulates_busy_nodes: bool,
    pub findings: Findings,
}

impl<'a, 'b, 'c> ScaleDownChecker<'a, 'b, 'c> {
    pub(crate) fn new(
        simulator: &'b mut Simulator<'c>,
        index: &'b SnapshotIndex<'a>,
        rules: &'b AutoscalerRules,
    ) -> Self {
        Self {
            simulator,
            index,
            rules,
            explains: false,
            simulates_busy_nodes: false,
            findings: Findings::default(),
        }
    }

    pub(crate) fn node(&mut self, node: &Node) -> Option<NodeRemoval> {
        let (name, id) =
            (&node.metadata.name, self.simulator.engine.find_node(&node.metadata.name)?);
        let shares = self.shares(node, id);
        let utilization = shares.iter().map(|share| share.percent()).max().unwrap_or(0);
        let threshold = self.rules.utilization_percent;

        let mut reasons = Vec::new();
        let mut add_reason = |code, message: String, refit| {
            reasons.push(UnremovableReason { code, pod: None, message, refit })
        };
        if let Some(label) =
            UNMANAGED_NODE_LABELS.iter().find(|label| node.metadata.label(label).is_some())
        {
            add_reason(
                UnremovableCode::NotAutoscaled,
                format!("it is labelled {label}, so it is in none of its groups"),
                Some(DRAIN),
            );
        }
        if node.metadata.annotation(SCALE_DOWN_DISABLED) == Some("true") {
            add_reason(
                UnremovableCode::ScaleDownDisabledAnnotation,
                format!("it is annotated {SCALE_DOWN_DISABLED}"),
                Some(DRAIN),
            );
        }
        if node.spec.taints.iter().any(|taint| taint.key == "ToBeDeletedByClusterAutoscaler") {
            add_reason(
                UnremovableCode::CurrentlyBeingDeleted,
                "it is being removed already".to_owned(),
                None,
            );
        }
        let is_busy = |share: &Share| {
            share.requested.is_positive()
                && share.requested >= share.allocatable.scaled(threshold.into(), 100)
        };
        let is_busy = shares.iter().any(is_busy);
        if is_busy {
            let message =
                format!("{utilization}% of it is requested, and the threshold is {threshold}%");
            add_reason(UnremovableCode::NotUnderutilized, message, Some(DRAIN));
        }

        let all = self.index.pods_on(name);
        let pods: Vec<&Pod> = all.iter().copied().filter(|pod| must_move(pod)).collect();
        let mut blockers: Vec<_> =
            pods.iter().filter_map(|pod| self.scale_down_blocker(pod)).collect();
        blockers.sort_by_key(|reason| <&str>::from(reason.code));
        reasons.extend(blockers);
        let to_place = if is_busy && !self.simulates_busy_nodes { &[][..] } else { &pods };
        let is_known = match self.first_unplaceable(id, to_place) {
            Ok(unplaced) => {
                reasons.extend(unplaced);
                self.simulator.incomplete_reason().is_none()
            }
            Err(unknown) => {
                self.findings.unknowns.push(*unknown);
                false
            }
        };
        Some(NodeRemoval {
            name: name.clone(),
            pool: pool_of(node, self.rules.pool_label.as_deref()).to_owned(),
            removable: if reasons.is_empty() { is_known.then_some(true) } else { Some(false) },
            utilization,
            pods: all.len(),
            reasons,
            drain: None,
            karpenter: None,
        })
    }

    /// A node with GPUs is judged by those alone.
    pub(super) fn shares(&self, node: &Node, id: NodeId) -> Vec<Share> {
        if let Some(allocatable) =
            node.status.allocatable.get(GPU).copied().filter(|count| count.is_positive())
        {
            let pods =
                self.index.pods_on(&node.metadata.name).iter().filter(|pod| !is_expendable(pod));
            let requested = pods
                .map(|pod| pod.spec.peak(|container| container.resources.limits.get(GPU).copied()));
            return vec![Share { requested: requested.sum(), allocatable }];
        }
        let found = self.simulator.engine.node_use(id);
        vec![found.cpu, found.memory]
    }

    /// Why the pod blocks scale-down, by the first rule that applies.
    pub(crate) fn scale_down_blocker(&self, pod: &Pod) -> Option<UnremovableReason> {
        let (index, safe_to_evict) = (self.index, pod.metadata.annotation(SAFE_TO_EVICT));
        let controller = pod.metadata.controller();
        let is_replicated = controller
            .and_then(|owner| owner.known_kind())
            .is_some_and(|kind| REPLICATED_KINDS.contains(&kind));
        let budgets = index.budgets_of(pod);
        let is_young = pod
            .metadata
            .creation_timestamp
            .as_ref()
            .is_none_or(|made| *made > self.rules.system_pods_since);
        let local = local_volumes(pod, |volume| {
            volume.host_path.is_some()
                || volume.empty_dir.as_ref().is_some_and(|dir| dir.medium != "Memory")
        });
        let (code, message, refit) = match (safe_to_evict, controller) {
            (Some("true"), _) => return None,
            (Some("on-completion"), _) => (
                UnremovableCode::BlockedByOnCompletionPod,
                "it may go only once it has finished".into(),
                None,
            ),
            (_, None) => (UnremovableCode::NotReplicated, "it has no controller".into(), None),
            (_, Some(owner)) if !is_replicated => (
                UnremovableCode::NotReplicated,
                format!("its controller is a {}", owner.kind),
                Some(DRAIN),
            ),
            _ if has_no_controller(index, pod) => {
                (UnremovableCode::ControllerNotFound, "its controller is gone".into(), None)
            }
            _ if self.rules.skips_system_pods
                && pod.metadata.namespace == "kube-system"
                && budgets.is_empty()
                && is_young =>
            {
                (
                    UnremovableCode::UnmovableKubeSystemPod,
                    "it is a system pod with no budget, and under an hour old".into(),
                    Some(DRAIN),
                )
            }
            (Some("false"), _) => (
                UnremovableCode::NotSafeToEvictAnnotation,
                format!("it is annotated {SAFE_TO_EVICT}=false"),
                None,
            ),
            _ if self.rules.skips_local_storage && !local.is_empty() => {
                let message = format!("it keeps data on the node, in {}", words::list(local));
                (
                    UnremovableCode::LocalStorageRequested,
                    message,
                    Some("refit drain --delete-emptydir-data"),
                )
            }
            _ => {
                let counts = budgets.iter().map(|budget| (budget, PdbCounts::of(index, budget)));
                let (budget, PdbCounts { healthy, desired, .. }) =
                    counts.into_iter().find(|(_, found)| found.healthy <= found.desired)?;
                let can_surge = budgets.len() == 1
                    && healthy == desired
                    && why_not_start_first(index, &PodOwner::of(pod), pod).is_none();
                let message =
                    format!("PodDisruptionBudget {} allows no disruption", budget.metadata.name);
                (UnremovableCode::NotEnoughPdb, message, can_surge.then_some(DRAIN))
            }
        };
        Some(UnremovableReason { code, pod: Some(pod.key()), message, refit })
    }

    fn first_unplaceable(
        &mut self,
        node: NodeId,
        pods: &[&Pod],
    ) -> Result<Option<UnremovableReason>, Box<Finding>> {
        let engine = &mut self.simulator.engine;
        let leaving = BTreeSet::from([engine.node(node).metadata.name.clone()]);
        let checkpoint = engine.checkpoint();
        engine.remove_node(node);
        let (mut last, mut outcome) = (node, Ok(None));
        for pod in pods {
            let Some(id) = engine.find_pod(&pod.metadata.namespace, pod.name()) else { continue };
            outcome = match engine.any_fit(id, last) {
                Ok(Some(found)) => {
                    engine.place(id, found);
                    last = found;
                    continue;
                }
                Err(CycleStatus::Unknown(reason)) => {
                    let message = format!("where its pods would go: {reason}");
                    Err(Finding::new(Code::Scheduling, PodOwner::of(pod).object(), message)
                        .pod(pod.name())
                        .into())
                }
                _ => {
                    let message = if self.explains {
                        unschedulable::diagnose(engine, &leaving, id, pod).message
                    } else {
                        "it fits no other node".to_owned()
                    };
                    Ok(Some(UnremovableReason {
                        code: UnremovableCode::NoPlaceToMovePods,
                        pod: Some(pod.key()),
                        message,
                        refit: None,
                    }))
                }
            };
            break;
        }
        engine.rollback(checkpoint);
        outcome
    }
}

fn must_move(pod: &Pod) -> bool {
    pod.is_active()
        && !pod.belongs_to_node()
        && pod.metadata.annotation("cluster-autoscaler.kubernetes.io/daemonset-pod") != Some("true")
        && !is_expendable(pod)
}

pub(crate) fn is_expendable(pod: &Pod) -> bool {
    pod.spec.priority.unwrap_or(0) < EXPENDABLE_BELOW
}
