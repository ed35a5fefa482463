//! `VolumeBinding`: whether a pod's claims are, or can be, bound to volumes that a node reaches.

use std::collections::BTreeMap;

use refit_model::objects::{Node, PersistentVolume, PersistentVolumeClaim};
use refit_model::{Gate, Quantity};

use super::scores::Scores;
use super::volume_restrictions::not_found;
use super::{Attempt, EventKind, Filter, MaybeFilter};
use crate::node_set::{NodeId, NodeSet};
use crate::pods::PodId;
use crate::reason::Reason;
use crate::state::ClusterState;
use crate::state::volumes::Binding;
use crate::status::CycleStatus;

pub(super) const REQUEUE_ON: &[EventKind] = &[EventKind::NodeLabels, EventKind::Storage];

/// Why an assumed pod's volumes will never be bound, in kube-scheduler's words.
#[derive(Debug, thiserror::Error)]
pub enum VolumeBindingError {
    #[error("its node was deleted")]
    NodeDeleted,
    #[error("persistentvolumeclaim {0:?} was deleted")]
    ClaimDeleted(String),
    #[error("pv {volume:?} node affinity doesn't match node {node:?}")]
    Unreachable { volume: String, node: String },
    #[error("provisioning failed for PVC {0:?}")]
    ProvisioningFailed(String),
}

/// A pod's claims, sorted into those that have a volume and those that wait for a node.
struct Claims<'a> {
    state: &'a ClusterState,
    bound: Vec<(&'a PersistentVolumeClaim, Option<&'a PersistentVolume>)>,
    /// Those with a selected node and then the smallest first, each with the volumes that it could
    /// have on some node, the best first.
    waiting: Vec<(&'a PersistentVolumeClaim, Vec<&'a PersistentVolume>)>,
}

/// How the waiting claims would be met on one node.
#[derive(Default)]
struct Plan<'a> {
    matched: Vec<(&'a PersistentVolumeClaim, &'a PersistentVolume)>,
    /// With the capacity object that covers each, if its driver publishes any.
    provisioned: Vec<(&'a PersistentVolumeClaim, Option<usize>)>,
}

impl<'a> Claims<'a> {
    fn of(state: &'a ClusterState, pod: PodId) -> Result<Option<Self>, CycleStatus> {
        let Some(own) = state.pods.claims(pod).filter(|claims| !claims.volume_claims.is_empty())
        else {
            return Ok(None);
        };
        let (volumes, namespace) = (&state.volumes, &*state.pods.meta(pod).namespace);
        let (mut claims, mut has_immediate) =
            (Self { state, bound: Vec::new(), waiting: Vec::new() }, false);
        for named in &own.volume_claims {
            let claim = volumes.claim(namespace, &named.name).ok_or_else(|| not_found(named))?;
            let (name, volume) = (&named.name, &claim.spec.volume_name);
            if claim.status.phase == "Lost" {
                return Err(CycleStatus::Unschedulable(format!(
                    "persistentvolumeclaim {name:?} bound to non-existent persistentvolume {volume:?}"
                )));
            } else if claim.metadata.is_terminating() {
                return Err(CycleStatus::Unschedulable(format!(
                    "persistentvolumeclaim {name:?} is being deleted"
                )));
            } else if named.is_ephemeral && is_owned_by_another(claim, &own.uid) {
                let pod = &state.pods.record(pod).key;
                return Err(CycleStatus::Unschedulable(format!(
                    "PVC {namespace}/{name} was not created for pod {pod} (pod is not owner)"
                )));
            } else if claim.is_bound() {
                claims.bound.push((claim, volumes.volume_of(claim)));
            } else if volume.is_empty()
                && volumes
                    .storage
                    .classes
                    .get(claim.class())
                    .is_some_and(|class| class.waits_for_consumer())
            {
                claims.waiting.push((claim, candidates(state, claim)));
            } else {
                has_immediate = true;
            }
        }
        if has_immediate {
            return Err(CycleStatus::Unschedulable(
                "pod has unbound immediate PersistentVolumeClaims".to_owned(),
            ));
        }
        claims.waiting.sort_by_key(|(claim, _)| {
            claim
                .metadata
                .annotation(PersistentVolumeClaim::SELECTED_NODE_ANNOTATION)
                .is_none()
                .then(|| claim.requested())
        });
        Ok(Some(claims))
    }

    fn plan(&self, node: &Node) -> Result<Plan<'a>, Reason<'a>> {
        let (mut plan, mut unmatched) = (Plan::default(), Vec::new());
        for (claim, candidates) in &self.waiting {
            let is_free = |volume: &&&PersistentVolume| {
                plan.matched.iter().all(|(_, taken)| !std::ptr::eq(*taken, **volume))
            };
            match claim.metadata.annotation(PersistentVolumeClaim::SELECTED_NODE_ANNOTATION) {
                Some(selected) if selected != node.metadata.name => {
                    return Err(Reason::NoVolume(&claim.metadata.name));
                }
                Some(_) => unmatched.push(*claim),
                None => match candidates
                    .iter()
                    .filter(is_free)
                    .find(|volume| volume.is_reachable_from(&node.metadata.labels))
                {
                    Some(volume) => plan.matched.push((claim, volume)),
                    None => unmatched.push(*claim),
                },
            }
        }
        for claim in unmatched {
            plan.provisioned.push((claim, self.capacity_for(claim, node)?));
        }
        Ok(plan)
    }

    /// Each claim is tested alone: the scheduler adds nothing up.
    fn capacity_for(
        &self,
        claim: &'a PersistentVolumeClaim,
        node: &Node,
    ) -> Result<Option<usize>, Reason<'a>> {
        let (storage, labels) = (&self.state.volumes.storage, &node.metadata.labels);
        let class =
            storage.classes.get(claim.class()).filter(|class| class.can_provision_for(labels));
        let class = class.ok_or(Reason::NoVolume(&claim.metadata.name))?;
        if !storage.reporting_drivers.contains(&class.provisioner) {
            return Ok(None);
        }
        let covering = storage.capacities.iter().position(|capacity| {
            capacity.storage_class_name == class.metadata.name
                && capacity
                    .maximum_volume_size
                    .or(capacity.capacity)
                    .is_some_and(|largest| largest >= claim.requested())
                && capacity.node_topology.as_ref().is_some_and(|topology| topology.matches(labels))
        });
        covering.map(Some).ok_or(Reason::NoStorage(&claim.metadata.name))
    }
}

/// An earlier pod of the same name may have left the claim behind. Simulated objects have no UID.
fn is_owned_by_another(claim: &PersistentVolumeClaim, pod_uid: &str) -> bool {
    claim
        .metadata
        .controller()
        .is_some_and(|owner| !["", pod_uid].contains(&owner.uid.as_str()) && !pod_uid.is_empty())
}

/// A volume that is reserved for the claim is its only choice.
fn candidates<'a>(
    state: &'a ClusterState,
    claim: &PersistentVolumeClaim,
) -> Vec<&'a PersistentVolume> {
    let mode = |mode: &Option<String>| mode.clone().unwrap_or("Filesystem".to_owned());
    let suitable = state.volumes.storage.volumes.values().filter(|volume| {
        volume.class() == claim.class()
            && volume.capacity() >= claim.requested()
            && !volume.metadata.is_terminating()
            && volume.spec.volume_attributes_class_name == claim.spec.volume_attributes_class_name
            && mode(&volume.spec.volume_mode) == mode(&claim.spec.volume_mode)
    });
    let is_reserved = |volume: &&PersistentVolume| {
        volume.spec.claim_ref.as_ref().is_some_and(|owner| {
            owner.is(&claim.metadata.namespace, &claim.metadata.name)
                && (owner.uid.is_empty() || owner.uid == claim.metadata.uid)
        })
    };
    if let Some(reserved) = suitable.clone().find(is_reserved) {
        return vec![reserved];
    }
    let mut available: Vec<_> = suitable
        .filter(|volume| volume.spec.claim_ref.is_none() && volume.status.phase == "Available")
        .filter(|volume| {
            claim
                .spec
                .selector
                .as_ref()
                .is_none_or(|selector| selector.matches(&volume.metadata.labels))
        })
        .filter(|volume| {
            claim.spec.access_modes.iter().all(|wanted| volume.spec.access_modes.contains(wanted))
        })
        .collect();
    available.sort_by_key(|volume| volume.capacity());
    available
}

pub(super) fn filter<'a>(attempt: &Attempt<'a>) -> Result<MaybeFilter<'a>, CycleStatus> {
    Ok(Claims::of(attempt.state, attempt.pod)?.map(|claims| Box::new(claims) as _))
}

impl<'a> Filter<'a> for Claims<'a> {
    fn reasons(&self, node: NodeId, found: &mut Vec<Reason<'a>>) {
        let node = self.state.nodes.get(node);
        found.extend(self.bound.iter().find_map(|(claim, volume)| {
            match volume {
                None => Some(Reason::VolumeMissing(&claim.metadata.name)),
                Some(volume) => (!volume.is_reachable_from(&node.metadata.labels))
                    .then_some(Reason::VolumeElsewhere(&claim.metadata.name)),
            }
        }));
        found.extend(self.plan(node).err());
    }
}

/// How full each class of storage would be, on the profile's curve.
pub(super) fn score(attempt: &Attempt, feasible: &NodeSet) -> Option<Scores> {
    let state = attempt.state;
    if !state.features.has(Gate::StorageCapacityScoring) {
        return None;
    }
    let Ok(Some(claims)) = Claims::of(state, attempt.pod) else { return Some(Scores::Same(0)) };
    let mut scores = vec![0; state.nodes.len()];
    for node in feasible.iter() {
        let plan = claims.plan(attempt.node(node)).unwrap_or_default();
        let mut by_class = BTreeMap::<&str, (Quantity, Quantity)>::new();
        for (claim, volume) in &plan.matched {
            let (asked, capacity) = by_class.entry(claim.class()).or_default();
            (*asked, *capacity) = (*asked + claim.requested(), *capacity + volume.capacity());
        }
        for (claim, covering) in plan.provisioned.iter().filter(|_| plan.matched.is_empty()) {
            // A class whose driver publishes no capacity is left out of the mean.
            let Some(covering) = covering else { continue };
            let (asked, capacity) = by_class.entry(claim.class()).or_default();
            *asked += claim.requested();
            *capacity = state.volumes.storage.capacities[*covering].capacity.unwrap_or_default();
        }
        let percent = |(asked, capacity): &(Quantity, Quantity)| {
            (100 * asked.units()).checked_div(capacity.units()).unwrap_or(100)
        };
        let total: usize = by_class
            .values()
            .map(|used| {
                usize::from(
                    attempt.profile.storage_curve.at(percent(used).try_into().unwrap_or(100)),
                )
            })
            .sum();
        let rounded_mean =
            (2 * total + by_class.len()).checked_div(2 * by_class.len()).unwrap_or(0);
        scores[node.0] = rounded_mean.try_into().unwrap_or(0);
    }
    Some(Scores::each(scores))
}

/// How the pod's waiting claims would be met on that node.
pub(crate) fn bindings(
    state: &ClusterState,
    pod: PodId,
    node: NodeId,
) -> Vec<(PersistentVolumeClaim, Binding)> {
    let claims = Claims::of(state, pod).ok().flatten();
    let plan =
        claims.and_then(|claims| claims.plan(state.nodes.get(node)).ok()).unwrap_or_default();
    let matched = plan
        .matched
        .iter()
        .map(|(claim, volume)| ((*claim).clone(), Binding::To(volume.metadata.name.clone())));
    let provisioned = plan
        .provisioned
        .iter()
        .map(|(claim, covering)| ((*claim).clone(), Binding::Provision(*covering)));
    matched.chain(provisioned).collect()
}

/// Whether the volume controller and provisioners have bound all of an assumed pod's claims.
pub(crate) fn are_bound(
    state: &ClusterState,
    pod: PodId,
    node: NodeId,
) -> Result<bool, VolumeBindingError> {
    let (volumes, node) = (&state.volumes, &state.nodes.get(node).metadata);
    let mut are_all_bound = true;
    for named in state.pods.claims(pod).iter().flat_map(|claims| &claims.volume_claims) {
        let name = &named.name;
        let claim = volumes
            .claim(&state.pods.meta(pod).namespace, name)
            .filter(|claim| !claim.metadata.is_terminating());
        let claim = claim.ok_or_else(|| VolumeBindingError::ClaimDeleted(name.clone()))?;
        // A provisioner that gives up removes the selected-node annotation.
        let is_on_its_way = || {
            !claim.spec.volume_name.is_empty()
                || claim.metadata.annotation(PersistentVolumeClaim::SELECTED_NODE_ANNOTATION)
                    == Some(&node.name)
                || candidates(state, claim)
                    .first()
                    .is_some_and(|volume| volume.spec.claim_ref.is_some())
        };
        match volumes.volume_of(claim).filter(|_| claim.is_bound()) {
            Some(volume) if volume.is_reachable_from(&node.labels) => {}
            Some(volume) => {
                return Err(VolumeBindingError::Unreachable {
                    volume: volume.metadata.name.clone(),
                    node: node.name.clone(),
                });
            }
            None if is_on_its_way() => are_all_bound = false,
            None => return Err(VolumeBindingError::ProvisioningFailed(name.clone())),
        }
    }
    Ok(are_all_bound)
}
