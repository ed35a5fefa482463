//! Changes a snapshot into the cluster as it will be after some resizes, to plan what follows them.

use std::collections::BTreeMap;

use refit_model::objects::{Meta, Pod, PodSpec};
use refit_model::resize::Sizes;
use refit_model::snapshot::Snapshot;
use refit_model::{Bound, Kind};

use super::Request;
use super::index::ResizeIndex;
use super::resize_target::ResizeTarget;
use crate::quota::{COMPUTE_KEYS, cost};

/// Gives the sizes to the objects, their pods, current ReplicaSets and quotas. Every pod stays on its node.
pub fn assume(snapshot: &mut Snapshot, requests: &[Request]) {
    let (index, mut changes) = (ResizeIndex::new(snapshot), BTreeMap::new());
    for target in requests.iter().filter_map(|request| ResizeTarget::find(&index, request)) {
        for resize in target.changing() {
            changes.insert(resize.pod.object(), resize.changes.clone());
        }
        if let Some(workload) = target.workload {
            let sets = index.replica_sets_of(workload);
            for set in sets.iter().filter(|it| it.spec.template.same_as(&workload.spec.template)) {
                changes.insert(set.metadata.object(Kind::ReplicaSet), target.changes.clone());
            }
        }
        if target.changes_template() {
            changes.insert(target.object.clone(), target.changes.clone());
        }
    }

    let resize = |kind, meta: &Meta, spec: &mut PodSpec| {
        if let Some(sizes) = changes.get(&meta.object(kind)) {
            *spec = sizes.applied_to(spec);
        }
    };
    for workload in &mut snapshot.workloads {
        resize(workload.kind, &workload.metadata, &mut workload.spec.template.spec);
    }
    for set in &mut snapshot.replica_sets {
        resize(Kind::ReplicaSet, &set.metadata, &mut set.spec.template.spec);
    }
    for job in &mut snapshot.batch_workloads {
        resize(job.kind, &job.metadata, &mut job.template.spec);
    }
    for pod in &mut snapshot.pods {
        let Some(sizes) = changes.get(&pod.object()) else { continue };
        let before = pod.spec.clone();
        resize_pod(pod, sizes);
        let quotas = snapshot.quotas.iter_mut();
        for quota in quotas.filter(|quota| quota.metadata.namespace == pod.metadata.namespace) {
            for (key, field) in COMPUTE_KEYS {
                let growth = cost(quota, &pod.spec, field) - cost(quota, &before, field);
                quota.status.used.get_mut(key).into_iter().for_each(|used| *used += growth);
            }
        }
    }
}

/// The scheduler counts the largest of the spec, the allocation and what is applied, so all three change.
fn resize_pod(pod: &mut Pod, sizes: &Sizes) {
    pod.spec = sizes.applied_to(&pod.spec);
    // The pod's own totals are derived from its containers' when absent.
    if pod.spec.resources.is_empty() {
        (pod.status.allocated_resources, pod.status.resources) = <_>::default();
    }
    let statuses = pod.status.container_statuses.iter_mut();
    for status in statuses.chain(pod.status.init_container_statuses.iter_mut()) {
        for (field, amount) in sizes.of(&status.name) {
            if let Some(applied) = &mut status.resources {
                applied.set(field, amount);
            }
            if let (Bound::Requests, Some(amount)) = (field.bound(), amount) {
                status.allocated_resources.insert(field.resource().name().to_owned(), amount);
            }
        }
    }
}
