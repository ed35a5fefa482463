//! The cluster as it would be after the advice.

use std::collections::BTreeMap;

use jiff::Timestamp;
use refit_model::objects::Pod;
use refit_model::resize::Sizes;
use refit_model::snapshot::Snapshot;
use refit_model::{Kind, ObjectRef};
use refit_planner::COMPUTE_KEYS;

use super::{Advice, group};

impl Advice {
    /// The cluster with the advised sizes in its pods and templates. Every pod stays on its node.
    pub fn applied_to(&self, snapshot: &Snapshot) -> Snapshot {
        let changed = self.workloads.iter().filter(|it| it.is_changed());
        let mut sizes: BTreeMap<ObjectRef, &Sizes> =
            changed.map(|it| (it.object.clone(), &it.changes)).collect();
        for group in group::all(snapshot) {
            if let Some(changes) = sizes.get(&group.object).copied() {
                sizes.extend(group.pods.iter().map(|pod| (pod.object(), changes)));
            }
        }

        let mut after = snapshot.clone();
        for workload in &mut after.workloads {
            if let Some(changes) = sizes.get(&workload.object()) {
                workload.spec.template.spec = changes.applied_to(workload.pod_spec());
                workload.metadata.generation += 1;
                workload.status.observed_generation += 1;
            }
        }
        for job in &mut after.batch_workloads {
            if let Some(changes) = sizes.get(&job.metadata.object(job.kind)) {
                job.template.spec = changes.applied_to(&job.template.spec);
                job.metadata.generation += 1;
            }
        }
        for set in after.replica_sets.iter_mut().filter(|set| set.wants_pods()) {
            let own = set.metadata.object(Kind::ReplicaSet);
            let owner = set.metadata.controller().map(|it| ObjectRef {
                kind: it.kind.clone(),
                name: it.name.clone(),
                ..own.clone()
            });
            if let Some(changes) = sizes.get(&owner.unwrap_or(own)) {
                set.spec.template.spec = changes.applied_to(&set.spec.template.spec);
            }
        }
        for pod in &mut after.pods {
            let Some(changes) = sizes.get(&pod.object()) else { continue };
            let before = pod.spec.clone();
            resize(pod, changes, self.at);
            let quotas = after
                .quotas
                .iter_mut()
                .filter(|it| it.metadata.namespace == pod.metadata.namespace);
            for quota in quotas.filter(|quota| quota.covers(&before)) {
                for (key, field) in COMPUTE_KEYS {
                    if let Some(used) = quota.status.used.get_mut(key) {
                        *used += pod.spec.total(field) - before.total(field);
                    }
                }
            }
        }
        for workload in &self.workloads {
            for change in &workload.autoscalers {
                let mut all = after.horizontal_autoscalers.iter_mut();
                if let Some(hpa) = all.find(|it| it.metadata.is(&workload.namespace, &change.name))
                {
                    hpa.assume_targets(&change.targets);
                }
            }
        }
        after
    }
}

/// The scheduler counts the largest of a pod's spec, allocation and applied sizes, so all change.
fn resize(pod: &mut Pod, changes: &Sizes, at: Timestamp) {
    pod.spec = changes.applied_to(&pod.spec);
    pod.metadata.managed_fields.resized_at = Some(Box::new(at));
    let status = &mut pod.status;
    (status.allocated_resources, status.resources) = <_>::default();
    for container in status.container_statuses.iter_mut().chain(&mut status.init_container_statuses)
    {
        let Some(spec) = pod.spec.container(&container.name) else { continue };
        container.allocated_resources.clone_from(&spec.resources.requests);
        if let Some(applied) = &mut container.resources {
            applied.clone_from(&spec.resources);
        }
    }
}
