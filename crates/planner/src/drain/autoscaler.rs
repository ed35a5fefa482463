//! Whether cluster-autoscaler could remove a node, by the rules that it documents. Its own status
//! gives no reason for any one node.
//!
//! Like it, this judges each node alone, and moves the pods as they are to the first node that fits.

use std::collections::BTreeSet;

use refit_engine::{CycleStatus, NodeId};
use refit_model::drain::{NodeRemoval, PodOwner, Removals, SCALE_DOWN_DISABLED, UnremovableReason};
use refit_model::objects::{Node, Pod};
use refit_model::plan::{Finding, Findings};
use refit_model::pool::pool_of;
use refit_model::scheduling::Share;
use refit_model::{Code, Kind, UnremovableCode, words};

use super::budgets::Standing;
use super::index::SnapshotIndex;
use super::mover::why_not_start_first;
use super::pod_rules::{SAFE_TO_EVICT, is_lost_for_good, local_volumes};
use super::{Drain, KINDS, Options, cordon, misfit};
use crate::GPU;
use crate::simulator::{Cluster, Simulator, SimulatorError, cluster_ref};

/// Pods of a lower priority are not worth a node.
pub(crate) const EXPENDABLE_BELOW: i32 = -10;

const FOREIGN_NODES: [&str; 2] = ["node-role.kubernetes.io/control-plane", "karpenter.sh/nodepool"];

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
    /// A timestamp. A system pod that was made before it no longer holds its node.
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
    let mut judge = ScaleDownChecker {
        explains: is_single,
        is_thorough: true,
        ..ScaleDownChecker::new(&mut simulator, &index, rules)
    };
    let known = names.iter().filter_map(|name| cluster.snapshot.nodes.get(name));
    let mut nodes: Vec<NodeRemoval> = known.filter_map(|node| judge.node(node)).collect();
    findings.append(judge.findings);
    simulator.engine.rollback(checkpoint);

    if let Some(only) = nodes.first_mut().filter(|_| is_single) {
        let options = Options::default();
        let plan = Drain::of_nodes(&mut simulator, &index, names, &options)
            .into_plan(&simulator, &index, &options);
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
    /// Whether to seek places even for the pods of a node that is too busy to go.
    is_thorough: bool,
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
            is_thorough: false,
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
        let mut hinder = |code, message: String, refit| {
            reasons.push(UnremovableReason { code, pod: None, message, refit })
        };
        if let Some(label) = FOREIGN_NODES.iter().find(|label| node.metadata.label(label).is_some())
        {
            hinder(
                UnremovableCode::NotAutoscaled,
                format!("it is labelled {label}, so it is in none of its groups"),
                Some(DRAIN),
            );
        }
        if node.metadata.annotation(SCALE_DOWN_DISABLED) == Some("true") {
            hinder(
                UnremovableCode::ScaleDownDisabledAnnotation,
                format!("it is annotated {SCALE_DOWN_DISABLED}"),
                Some(DRAIN),
            );
        }
        if node.spec.taints.iter().any(|taint| taint.key == "ToBeDeletedByClusterAutoscaler") {
            hinder(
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
            hinder(UnremovableCode::NotUnderutilized, message, Some(DRAIN));
        }

        let all = self.index.pods_on(name);
        let pods: Vec<&Pod> = all.iter().copied().filter(|pod| must_move(pod)).collect();
        let mut held: Vec<_> = pods.iter().filter_map(|pod| self.scale_down_blocker(pod)).collect();
        held.sort_by_key(|reason| <&str>::from(reason.code));
        reasons.extend(held);
        let to_place = if is_busy && !self.is_thorough { &[][..] } else { &pods };
        let is_known = match self.first_without_a_place(id, to_place) {
            Ok(homeless) => {
                reasons.extend(homeless);
                self.simulator.incomplete_reason().is_none()
            }
            Err(doubt) => {
                self.findings.unknowns.push(*doubt);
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

    /// The first rule that speaks decides.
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
            _ if is_lost_for_good(index, pod) => {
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
                let standings = budgets.iter().map(|budget| (budget, Standing::of(index, budget)));
                let (budget, Standing { healthy, desired, .. }) =
                    standings.into_iter().find(|(_, found)| found.healthy <= found.desired)?;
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

    fn first_without_a_place(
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
                        misfit::of(engine, &leaving, id, pod).message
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
