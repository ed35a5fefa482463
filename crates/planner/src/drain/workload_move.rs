//! Groups the pods that must leave by owner, and picks the least disruptive method for each group.

use std::collections::BTreeMap;

use refit_engine::{NodeId, PodId};
use refit_model::drain::{
    Concurrency, DETACH_LABEL, Method, PodOwner, STOP_FIRST_ANNOTATION, affected_policy,
};
use refit_model::objects::{Pod, Workload};
use refit_model::operated::Adapter;
use refit_model::plan::{Finding, Findings};
use refit_model::snapshot::Coverage;
use refit_model::workload::DrainStrategy;
use refit_model::{Code, Field, Kind, Quantity};
use serde_json::Value;

use super::index::SnapshotIndex;
use super::pod_rules::SAFE_TO_EVICT;
use super::unschedulable::UnschedulableReason;
use super::{Options, operators, replacement};
use crate::admission::NotAdmitted;
use crate::simulator::Simulator;

/// How one owner's pods leave the drained nodes.
pub(super) struct WorkloadMove<'a> {
    pub owner: PodOwner,
    pub workload: Option<&'a Workload>,
    /// Set if an operator runs its pods.
    pub operator: Option<&'static Adapter>,
    pub members: Vec<Member<'a>>,
    /// How many of the owner's pods are ready, on any node.
    pub ready: usize,
    pub method: Method,
    pub concurrency: Concurrency,
    /// Why a replacement cannot start first.
    pub why_stop_first: Option<(Code, String)>,
    /// Its only replica can run on no other node, and could wait for its own.
    pub is_tied_to_node: bool,
    pub leaves_services: bool,
    pub findings: Findings,
    pub is_blocked: bool,
}

pub(super) struct Member<'a> {
    pub pod: &'a Pod,
    pub id: PodId,
    /// A copy of the pod without `pod-template-hash`, if its affinity or spread could depend on
    /// that label.
    pub detached: Option<PodId>,
    /// `None` if the pod is not replaced, and an error if the replacement cannot be simulated.
    pub replacement: Option<Result<PodId, String>>,
    pub destination: Option<NodeId>,
    /// Why its replacement fits no other node.
    pub unschedulable: Option<UnschedulableReason>,
    /// Its replacement waits for this pod's node to be uncordoned.
    pub is_pending: bool,
    /// Its replacement would not wait, but take the place of pods of lower priority.
    pub would_preempt: bool,
}

pub(super) fn group_by_owner<'a>(
    simulator: &mut Simulator,
    index: &SnapshotIndex<'a>,
    pods: Vec<&'a Pod>,
    options: &Options,
) -> Vec<WorkloadMove<'a>> {
    let mut by_owner = BTreeMap::<PodOwner, Vec<&Pod>>::new();
    for pod in pods {
        by_owner.entry(PodOwner::of(pod)).or_default().push(pod);
    }
    let groups = by_owner.into_iter().map(|(owner, mut pods)| {
        let ready = index.pods_of(&owner).iter().filter(|pod| pod.is_ready()).count();
        // Unready pods go first: moving one disrupts nothing, and may free the PodDisruptionBudget.
        pods.sort_by_key(|pod| (pod.is_ready(), pod.name()));
        let (method, why_stop_first) = method(index, &owner, &pods, options);
        let mut group = WorkloadMove {
            workload: index.workload(&owner),
            operator: pods.first().and_then(|pod| operators::adapter_of(index, &owner, pod)),
            owner,
            members: Vec::new(),
            ready,
            method,
            concurrency: if method == Method::StopFirst {
                Concurrency::OneByOne
            } else {
                Concurrency::Together
            },
            why_stop_first,
            is_tied_to_node: false,
            leaves_services: false,
            findings: Findings::default(),
            is_blocked: false,
        };
        pods.into_iter().for_each(|pod| group.add_pod(simulator, index, pod));
        group
    });
    groups.collect()
}

fn method(
    index: &SnapshotIndex,
    owner: &PodOwner,
    pods: &[&Pod],
    options: &Options,
) -> (Method, Option<(Code, String)>) {
    let asks_to_finish =
        |pod: &&Pod| pod.metadata.annotation(SAFE_TO_EVICT) == Some("on-completion");
    let is_finite = match owner.drain_strategy() {
        DrainStrategy::Evict => true,
        DrainStrategy::Surge | DrainStrategy::StopFirst(_) | DrainStrategy::Stay => {
            pods.iter().all(|pod| pod.spec.runs_to_completion)
        }
    };
    let should_finish =
        options.wait_for_jobs || (pods.iter().any(asks_to_finish) && !options.ignore_do_not_evict);
    if is_finite && should_finish {
        (Method::Wait, None)
    } else if owner.is(Kind::Pod) {
        (Method::Remove, None)
    } else if is_finite {
        (Method::Evict, None)
    } else {
        let chosen =
            why_chosen_to_stop_first(owner, index.workload(owner), pods.iter().copied(), options);
        match chosen.or_else(|| pods.iter().find_map(|pod| why_not_start_first(index, owner, pod)))
        {
            Some(why) => (Method::StopFirst, Some((Code::Downtime, why))),
            None => (Method::StartFirst, None),
        }
    }
}

fn why_chosen_to_stop_first<'a>(
    owner: &PodOwner,
    workload: Option<&'a Workload>,
    pods: impl Iterator<Item = &'a Pod>,
    options: &Options,
) -> Option<String> {
    let mut metadata = pods.map(|pod| &pod.metadata).chain(workload.map(|it| &it.metadata));
    if options.stop_first.contains(owner) {
        Some("--stop-first names it".to_owned())
    } else if metadata.any(|meta| meta.annotation(STOP_FIRST_ANNOTATION) == Some("true")) {
        Some(format!("it is annotated {STOP_FIRST_ANNOTATION}=true"))
    } else {
        None
    }
}

pub(super) fn why_not_start_first(
    index: &SnapshotIndex,
    owner: &PodOwner,
    pod: &Pod,
) -> Option<String> {
    let (kind, adapter) = (&owner.kind, owner.adapter());
    if adapter.is_some_and(|adapter| adapter.replicas.has_ordinals()) {
        return Some(format!("a {kind} never runs two of one pod"));
    }
    let labels = detach_labels(index, pod);
    let strategy = match (adapter.filter(|it| it.drain.detaches_pods()), index.workload(owner)) {
        (None, _) if labels.is_empty() => {
            return Some(format!("a {kind} cannot be made to start a replacement early"));
        }
        (None, _) => &Value::Null,
        (_, Some(workload)) => &workload.spec.strategy,
        // The plan warns that a dump has no Deployments, and nothing is ever run from one.
        (Some(adapter), None) if index.snapshot.coverage(adapter.kind) == Coverage::Absent => {
            &Value::Null
        }
        (Some(_), None) => return Some(format!("its {kind} could not be read")),
    };
    let surge = &strategy["rollingUpdate"]["maxSurge"];
    let mut disks = pod.spec.volumes.iter().flat_map(|volume| {
        [
            &volume.gce_persistent_disk,
            &volume.aws_elastic_block_store,
            &volume.azure_disk,
            &volume.iscsi,
            &volume.rbd,
        ]
    });

    if strategy["type"] == "Recreate" {
        Some("its strategy is Recreate".to_owned())
    } else if *surge == 0 || *surge == "0%" {
        Some("its maxSurge is 0".to_owned())
    } else if let Some(claim) = single_node_claims(index, pod).next() {
        let is_known = index.snapshot.storage.claim(&owner.namespace, claim).is_some();
        Some(format!(
            "claim {claim} {}",
            if is_known { "takes one writer" } else { "could not be read" }
        ))
    } else if disks.any(|disk| disk.as_ref().is_some_and(|disk| !disk.read_only)) {
        Some("its disk takes one writer".to_owned())
    } else if detach_label(index, pod).is_some() {
        None
    } else {
        why_label_stays(index, pod, labels.first().unwrap_or(&DETACH_LABEL))
    }
}

/// The labels that the pod's ReplicaSet selects by, if something other than a Deployment owns it.
/// The revision's hash comes first, as the fewest other things select by it.
fn detach_labels<'a>(index: &SnapshotIndex<'a>, pod: &Pod) -> Vec<&'a str> {
    let set = index.replica_set_of(pod).filter(|set| {
        let owner = set.metadata.controller();
        pod.deployment().is_none() && owner.is_some_and(|owner| !owner.is(Kind::Deployment))
    });
    let labels = set.into_iter().flat_map(|set| set.spec.selector.exact_labels());
    let mut keys: Vec<&str> = labels.map(|(key, _)| key).collect();
    keys.sort_by_key(|key| !key.ends_with("hash"));
    keys
}

/// The first of [`detach_labels`] that the pod can do without.
pub(super) fn detach_label<'a>(index: &SnapshotIndex<'a>, pod: &Pod) -> Option<&'a str> {
    detach_labels(index, pod).into_iter().find(|key| why_label_stays(index, pod, key).is_none())
}

fn why_label_stays(index: &SnapshotIndex, pod: &Pod, key: &str) -> Option<String> {
    let mut detached = pod.clone();
    detached.metadata.labels.remove(key);
    let service = index.services_of(pod).find(|(_, selector)| selector.contains_key(key));
    let policy =
        || affected_policy(&index.snapshot.network_policies, pod, &detached.metadata.labels);
    let budget = || {
        let found = index.budgets_of(pod).into_iter().find(|budget| !budget.covers(&detached))?;
        Some(format!("PodDisruptionBudget {}", found.metadata.name))
    };
    let user =
        service.map(|(name, _)| format!("Service {name}")).or_else(policy).or_else(budget)?;
    Some(format!("{user} selects by {key}, so a detached pod would leave it"))
}

/// Its claims that are not known to be usable on two nodes at once.
pub(super) fn single_node_claims<'a>(
    index: &SnapshotIndex,
    pod: &'a Pod,
) -> impl Iterator<Item = &'a str> {
    let sources =
        pod.spec.volumes.iter().filter_map(|volume| volume.persistent_volume_claim.as_ref());
    sources.map(|source| &*source.claim_name).filter(|name| {
        index.snapshot.storage.claim(&pod.metadata.namespace, name).is_none_or(|claim| {
            let modes = &claim.spec.access_modes;
            *modes != ["ReadOnlyMany"] && !modes.iter().any(|mode| mode == "ReadWriteMany")
        })
    })
}

impl<'a> WorkloadMove<'a> {
    fn add_pod(&mut self, simulator: &mut Simulator, index: &SnapshotIndex<'a>, pod: &'a Pod) {
        let Some(id) = simulator.engine.find_pod(&pod.metadata.namespace, pod.name()) else {
            return;
        };
        let replacement = (!matches!(self.method, Method::Remove | Method::Wait)).then(|| {
            let made = replacement::of(index, self.workload, pod);
            let pinned = made.spec.node_name.clone();
            simulator.create_pod(made, Vec::new()).map_err(|problem| match problem {
                _ if pinned == pod.spec.node_name => {
                    let message = format!("its template names node {pinned}");
                    self.block(
                        self.finding(Code::Pinned, &message)
                            .fix("take nodeName out of its template"),
                    );
                    message
                }
                NotAdmitted::Unknown(reason) => {
                    let unknown = self.finding(
                        Code::Scheduling,
                        format!("where its replacement would go: {reason}"),
                    );
                    self.findings.unknowns.push(unknown);
                    reason
                }
                NotAdmitted::Refused(why) | NotAdmitted::Invalid(why) => {
                    let message = format!("the API server would refuse its replacement: {why}");
                    self.block(
                        self.finding(Code::Refused, &message).fix("correct its template first"),
                    );
                    message
                }
            })
        });
        let depends_on_labels = !pod.spec.topology_spread_constraints.is_empty()
            || pod.spec.affinity.pod_terms().next().is_some();
        let detached = (self.method == Method::StartFirst && depends_on_labels).then(|| {
            let mut detached_pod = pod.clone();
            detached_pod.metadata.labels.remove(detach_label(index, pod).unwrap_or(DETACH_LABEL));
            detached_pod.metadata.name.push_str("/detached");
            (
                detached_pod.spec.node_name,
                detached_pod.spec.volumes,
                detached_pod.spec.resource_claims,
            ) = <_>::default();
            let known =
                simulator.engine.find_pod(&detached_pod.metadata.namespace, detached_pod.name());
            known.or_else(|| simulator.engine.add_pod(&detached_pod))
        });
        self.members.push(Member {
            pod,
            id,
            detached: detached.flatten(),
            replacement,
            destination: None,
            unschedulable: None,
            is_pending: false,
            would_preempt: false,
        });
    }

    pub(super) fn pods(&self) -> impl Iterator<Item = &'a Pod> + use<'a, '_> {
        self.members.iter().map(|member| member.pod)
    }

    /// Whether the owner's last ready pod stops before there is another.
    pub(super) fn has_downtime(&self) -> bool {
        self.method == Method::StopFirst && self.loses_last_ready_pod()
    }

    /// Whether stopping its pods one by one would at some point leave none ready.
    pub(super) fn loses_last_ready_pod(&self) -> bool {
        self.ready > 0 && self.most_down() >= self.ready
    }

    /// The most ready pods that are missing at once, if they stop one by one.
    pub(super) fn most_down(&self) -> usize {
        let mut ready = self.members.iter().filter(|member| member.pod.is_ready());
        ready.next_back().map_or(0, |_| 1 + ready.filter(|member| member.is_pending).count())
    }

    pub(super) fn has_pending_pods(&self) -> bool {
        self.members.iter().any(|member| member.is_pending)
    }

    /// Whoever asks for this one workload to stop first accepts the gap. So does whoever lets an
    /// only replica wait for the node that it is tied to.
    pub(super) fn accepts_downtime(&self, options: &Options) -> bool {
        options.allow_downtime
            || (self.is_tied_to_node && self.has_pending_pods())
            || why_chosen_to_stop_first(&self.owner, self.workload, self.pods(), options).is_some()
    }

    /// The cpu and memory requests of its largest pod.
    pub(super) fn size(&self) -> (Quantity, Quantity) {
        let size =
            |pod: &Pod| (pod.spec.total(Field::CpuRequest), pod.spec.total(Field::MemoryRequest));
        self.pods().map(size).max().unwrap_or_default()
    }

    pub(super) fn finding(&self, code: Code, message: impl Into<String>) -> Finding {
        Finding::new(code, self.owner.object(), message)
    }

    pub(super) fn block(&mut self, finding: Finding) {
        self.findings.blockers.push(finding);
    }

    pub(super) fn warn(&mut self, finding: Finding) {
        self.findings.warnings.push(finding);
    }
}
