//! The workloads that refit resizes, and the revisions that their controllers keep.

use serde::{Deserialize, Deserializer, de};
use serde_json::Value;

use super::{Condition, Meta, PersistentVolumeClaim, Pod, Selector, Template, parse};
use crate::resize::Sizes;
use crate::workload::{
    Adapter, HoldStrategy, PodController, REPLICA_SET, Replicas, RevisionLabel, Rollouts,
};
use crate::{Kind, ObjectRef};

/// The label by which a StatefulSet or DaemonSet tells whether a pod is up to date.
pub const REVISION_LABEL: &str = "controller-revision-hash";

/// On the ReplicaSets and pods of a Deployment.
pub const TEMPLATE_HASH_LABEL: &str = "pod-template-hash";

/// An object of one of [`Kind::WORKLOADS`]. Reading any other kind as one fails.
#[derive(Debug, Clone)]
pub struct Workload {
    pub kind: Kind,
    pub adapter: &'static Adapter,
    /// Copied from the adapter, where it is optional.
    pub rollouts: Rollouts,
    pub metadata: Meta,
    pub spec: WorkloadSpec,
    pub status: WorkloadStatus,
}

impl<'de> Deserialize<'de> for Workload {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        #[derive(Deserialize)]
        struct Fields {
            kind: Kind,
            metadata: Meta,
            spec: WorkloadSpec,
            #[serde(default)]
            status: WorkloadStatus,
        }

        let Fields { kind, metadata, spec, status } = Fields::deserialize(deserializer)?;
        let Some((adapter, rollouts)) = kind.adapter().zip(kind.rollouts()) else {
            return Err(de::Error::custom(format!("a {kind} is not a workload")));
        };
        Ok(Self { kind, adapter, rollouts, metadata, spec, status })
    }
}

#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct WorkloadSpec {
    pub replicas: Option<usize>,
    pub selector: Selector,
    pub template: Template,
    pub paused: bool,
    pub min_ready_seconds: u32,
    pub pod_management_policy: String,
    /// A StatefulSet's, with the `start` of its numbering.
    pub ordinals: Value,
    pub progress_deadline_seconds: Option<u32>,
    /// Only a Deployment has this.
    pub strategy: Value,
    /// A StatefulSet or DaemonSet has this. It is raw JSON so that it can be restored exactly.
    pub update_strategy: Value,
    pub volume_claim_templates: Vec<PersistentVolumeClaim>,
    pub persistent_volume_claim_retention_policy: Value,
}

#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct WorkloadStatus {
    pub observed_generation: i64,
    #[serde(alias = "currentNumberScheduled")]
    pub replicas: usize,
    #[serde(alias = "updatedNumberScheduled")]
    pub updated_replicas: usize,
    #[serde(alias = "numberAvailable")]
    pub available_replicas: usize,
    pub desired_number_scheduled: usize,
    pub current_revision: String,
    pub update_revision: String,
    pub conditions: Vec<Condition>,
}

#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default)]
pub struct ReplicaSet {
    pub metadata: Meta,
    pub spec: WorkloadSpec,
    pub status: WorkloadStatus,
}

#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default)]
pub struct ControllerRevision {
    pub metadata: Meta,
    pub revision: i64,
    /// Other controllers keep other shapes here.
    data: Value,
}

impl Workload {
    pub fn object(&self) -> ObjectRef {
        self.metadata.object(self.kind)
    }

    pub fn pod_spec(&self) -> &super::PodSpec {
        &self.spec.template.spec
    }

    pub fn desired_replicas(&self) -> usize {
        match self.adapter.replicas {
            Replicas::Interchangeable | Replicas::Ordinal => self.spec.replicas.unwrap_or(1),
            Replicas::PerNode => self.status.desired_number_scheduled,
            // Pods that run to completion are not expected to stay.
            Replicas::Parallelism => 0,
        }
    }

    /// The strategic merge patch that gives its template these sizes.
    pub fn template_patch(&self, sizes: &Sizes) -> Value {
        self.adapter.pod_spec_patch(sizes.to_patch(self.pod_spec()))
    }

    /// Whether a drain stops its pod by scaling to zero, so that the replacement cannot start
    /// early.
    pub fn stops_by_scaling(&self) -> bool {
        self.adapter.drain.detaches_pods() && self.desired_replicas() == 1
    }

    /// Whether its status counts a new pod for each replica, and no old one.
    pub fn has_replaced_all_pods(&self) -> bool {
        let WorkloadStatus { replicas, updated_replicas, .. } = self.status;
        updated_replicas >= self.desired_replicas() && replicas <= updated_replicas
    }

    /// Whether the pod is known to come from an older template.
    pub fn is_outdated(&self, pod: &Pod) -> bool {
        let status = &self.status;
        if self.rollouts.revisions.are_named_in_status() {
            !status.update_revision.is_empty() && pod.revision() != status.update_revision
        } else {
            status.updated_replicas == 0 && status.replicas > 0
        }
    }

    /// Whether its controller has acted on the latest spec.
    pub fn is_observed(&self) -> bool {
        self.status.observed_generation >= self.metadata.generation
    }

    pub fn is_recreate(&self) -> bool {
        self.spec.strategy["type"] == "Recreate"
    }

    pub fn is_on_delete(&self) -> bool {
        self.spec.update_strategy["type"] == "OnDelete"
    }

    /// Whether rollouts are paused or `OnDelete`, so that a template change starts none.
    pub fn is_held(&self) -> bool {
        match self.rollouts.hold {
            HoldStrategy::Pause => self.spec.paused,
            HoldStrategy::OnDelete => self.is_on_delete(),
        }
    }

    pub fn partition(&self) -> u64 {
        self.spec.update_strategy["rollingUpdate"]["partition"].as_u64().unwrap_or(0)
    }

    /// Whether its controller replaces this pod by itself once the pod is outdated.
    pub fn rolls_out_to(&self, pod: &Pod) -> bool {
        !self.is_held() && pod.ordinal().unwrap_or(0) >= self.partition()
    }

    /// The volume claim template that the PVC belongs to. Only the name decides, so the PVCs of
    /// scaled-down ordinals count too.
    pub fn template_of(&self, claim: &PersistentVolumeClaim) -> Option<&PersistentVolumeClaim> {
        let is_source = |template: &&PersistentVolumeClaim| {
            let prefix = format!("{}-{}-", template.metadata.name, self.metadata.name);
            let ordinal = claim.metadata.name.strip_prefix(&prefix).unwrap_or_default();
            ordinal.parse::<u32>().is_ok_and(|number| number.to_string() == ordinal)
        };
        let is_near = claim.metadata.namespace == self.metadata.namespace;
        self.spec.volume_claim_templates.iter().find(is_source).filter(|_| is_near)
    }

    pub fn controls(&self, child: &Meta) -> bool {
        child.is_controlled_by(self.kind, &self.metadata)
    }

    /// `replica_sets` may include those of other workloads. If the pod's ReplicaSet is not among
    /// them, its name decides, because a Deployment names each ReplicaSet after itself.
    pub fn owns(&self, pod: &Pod, replica_sets: &[ReplicaSet]) -> bool {
        let is_named_after_it = |kind| {
            let owner = pod.metadata.controller().filter(|owner| owner.known_kind() == Some(kind));
            let parts = owner.and_then(|owner| owner.name.rsplit_once('-'));
            parts.is_some_and(|(name, _)| self.metadata.is(&pod.metadata.namespace, name))
        };
        let is_parent =
            |set: &&ReplicaSet| pod.metadata.is_controlled_by(Kind::ReplicaSet, &set.metadata);
        match self.adapter.pod_controller {
            PodController::Workload => self.controls(&pod.metadata),
            PodController::Job => is_named_after_it(Kind::Job),
            PodController::ReplicaSet => {
                self.metadata.namespace == pod.metadata.namespace
                    && self.spec.selector.matches(&pod.metadata.labels)
                    && match replica_sets.iter().find(is_parent) {
                        Some(set) => self.controls(&set.metadata),
                        None => is_named_after_it(Kind::ReplicaSet),
                    }
            }
        }
    }

    /// Why its active `pods` are not all on its current template, if they are not. Readiness and
    /// scaling play no part.
    pub fn unfinished_rollout(&self, replica_sets: &[ReplicaSet], pods: &[&Pod]) -> Option<String> {
        if replica_sets.iter().any(|set| self.controls(&set.metadata)) {
            let mut wanted =
                replica_sets.iter().filter(|set| self.controls(&set.metadata) && set.wants_pods());
            let is_current = |set: &ReplicaSet| {
                self.controls(&set.metadata) && set.spec.template.same_as(&self.spec.template)
            };
            if wanted.clone().next().is_none()
                && self.desired_replicas() > 0
                && !replica_sets.iter().any(is_current)
            {
                return Some(
                    "its old pods are stopping, and its new ones have yet to be made".to_owned(),
                );
            }
            let old = wanted.clone().find(|set| !set.spec.template.same_as(&self.spec.template));
            let name = &old.or_else(|| wanted.nth(1))?.metadata.name;
            return Some(format!("ReplicaSet {name} still has pods of an older revision"));
        }
        if !self.is_observed() {
            return Some("its controller has not yet acted on the latest change".to_owned());
        }
        let WorkloadStatus { replicas, updated_replicas, update_revision, .. } = &self.status;
        // A StatefulSet's own count takes a terminating pod for an outdated one.
        let (updated, all) = if update_revision.is_empty() {
            (*updated_replicas, *replicas)
        } else {
            (pods.iter().filter(|pod| pod.revision() == update_revision).count(), pods.len())
        };
        (updated < all).then(|| format!("{updated} of {all} pods are on the current revision"))
    }
}

impl Pod {
    /// The kind and name of the workload that this pod belongs to.
    pub fn workload(&self) -> Option<(Kind, &str)> {
        let owner = self.metadata.controller()?;
        let kind = owner.known_kind()?;
        if kind == Kind::ReplicaSet {
            return Some((Kind::Deployment, owner.name.rsplit_once('-')?.0));
        }
        kind.is_workload().then_some((kind, &owner.name))
    }

    /// A Deployment names each ReplicaSet after itself and the hash that it labels the pods with.
    pub fn deployment(&self) -> Option<&str> {
        let owner = self.metadata.controller().filter(|owner| owner.is(Kind::ReplicaSet))?;
        owner.name.strip_suffix(self.metadata.label(TEMPLATE_HASH_LABEL)?)?.strip_suffix('-')
    }

    /// Whether it is a DaemonSet pod or a static pod, which no drain moves. A DaemonSet of any API
    /// group counts.
    pub fn belongs_to_node(&self) -> bool {
        self.metadata.annotation("kubernetes.io/config.mirror").is_some()
            || self.metadata.controller().is_some_and(|owner| {
                owner.kind == Kind::Node.name()
                    || Adapter::named(&owner.kind)
                        .is_some_and(|adapter| adapter.drain.stays_on_node())
            })
    }

    /// Its ordinal, if it is a StatefulSet's pod.
    pub fn ordinal(&self) -> Option<u64> {
        self.name().rsplit('-').next()?.parse().ok()
    }

    pub fn revision(&self) -> &str {
        self.metadata.label(REVISION_LABEL).unwrap_or_default()
    }
}

impl ReplicaSet {
    pub fn revision(&self) -> Option<u64> {
        self.metadata.annotation("deployment.kubernetes.io/revision")?.parse().ok()
    }

    /// The strategic merge patch that gives its template these sizes.
    pub fn template_patch(&self, sizes: &Sizes) -> Value {
        REPLICA_SET.pod_spec_patch(sizes.to_patch(&self.spec.template.spec))
    }

    pub fn wants_pods(&self) -> bool {
        self.spec.replicas != Some(0)
    }
}

impl ControllerRevision {
    pub fn template(&self) -> Option<Template> {
        parse(&self.data["spec"]["template"]).ok()
    }

    /// The value of [`REVISION_LABEL`] on pods of this revision.
    pub fn pod_label(&self, label: RevisionLabel) -> &str {
        match label {
            RevisionLabel::Name => &self.metadata.name,
            RevisionLabel::Hash => self.metadata.label(REVISION_LABEL).unwrap_or_default(),
        }
    }
}
