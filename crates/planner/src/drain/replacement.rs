//! Builds the pod that a controller would create to replace a drained one.
//!
//! It comes from the template, as a pod that was resized in place comes back at the template's size.
//! What admission added to the running pod would be added again, so that is carried over.

use refit_model::drain::PodOwner;
use refit_model::objects::{Pod, PodSpec, Workload};

use super::index::SnapshotIndex;
use crate::injection::Injection;

/// As [`of`], for a caller that has not looked up the workload.
pub(crate) fn replacement_for(index: &SnapshotIndex, pod: &Pod) -> Pod {
    of(index, index.workload(&PodOwner::of(pod)), pod)
}

pub(super) fn of(index: &SnapshotIndex, workload: Option<&Workload>, pod: &Pod) -> Pod {
    let set = workload.filter(|workload| workload.adapter.replicas.has_ordinals());
    let is_current = |pod: &&Pod| set.is_none_or(|set| !set.is_outdated(pod));
    let template = match (index.replica_set_of(pod), set) {
        (Some(replica_set), _) => Some(&replica_set.spec.template.spec),
        (None, Some(set))
            if !is_current(&pod)
                && pod.ordinal().is_some_and(|ordinal| ordinal < set.partition()) =>
        {
            None
        }
        (None, _) => workload.map(Workload::pod_spec),
    };
    let mut spec = match template.filter(|template| !template.containers.is_empty()) {
        Some(template) => {
            let sibling = || index.pods_of(&PodOwner::of(pod)).iter().copied().find(is_current);
            let mut spec = match Some(pod).filter(is_current).or_else(sibling) {
                Some(pod) => Injection { template, pod }.apply(index.snapshot, template.clone()),
                None => template.clone(),
            };
            // A StatefulSet adds PVC volumes that its pod template does not list.
            spec.volumes
                .retain(|volume| pod.spec.volumes.iter().all(|own| own.name != volume.name));
            spec.volumes.extend_from_slice(&pod.spec.volumes);
            spec
        }
        None => PodSpec { node_name: String::new(), ..pod.spec.clone() },
    };
    // A VPA sizes each pod as it is admitted, most likely as it did this one.
    let mut autoscalers = index.snapshot.vertical_autoscalers.iter();
    if autoscalers.any(|autoscaler| {
        workload.is_some_and(|workload| {
            autoscaler.resizes(workload.kind, &pod.metadata.namespace, &workload.metadata.name)
        })
    }) {
        for container in spec.all_containers_mut() {
            if let Some(running) = pod.spec.container(&container.name) {
                container.resources = running.resources.clone();
            }
        }
    }
    Pod { metadata: pod.metadata.clone(), spec, ..Pod::default() }
}
