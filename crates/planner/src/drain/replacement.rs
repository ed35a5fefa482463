//! The pod that would take another's place.
//!
//! It comes from the template, as a pod that was resized in place comes back at the template's size.
//! What admission added to the running pod would be added again, so that is carried over.

use refit_model::Kind;
use refit_model::objects::{Pod, PodSpec, Workload};

use super::index::Index;

pub(super) fn of(index: &Index, workload: Option<&Workload>, pod: &Pod) -> Pod {
    let set = workload.filter(|workload| workload.kind == Kind::StatefulSet);
    let is_outdated = set.is_some_and(|set| pod.revision() != set.status.update_revision);
    let template = match (index.replica_set_of(pod), set) {
        (Some(replica_set), _) => Some(&replica_set.spec.template.spec),
        (None, Some(set))
            if is_outdated && pod.ordinal().is_some_and(|ordinal| ordinal < set.partition()) =>
        {
            None
        }
        (None, _) => workload.map(Workload::pod_spec),
    };
    let mut spec = match template.filter(|template| !template.containers.is_empty()) {
        Some(template) => with_additions(template.clone(), &pod.spec, !is_outdated),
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

/// Of a pod of an older revision, what the template lacks may be just what was taken out of it.
fn with_additions(mut spec: PodSpec, running: &PodSpec, is_same_revision: bool) -> PodSpec {
    // A StatefulSet's claims are in no template of a pod.
    spec.volumes.retain(|volume| running.volumes.iter().all(|own| own.name != volume.name));
    spec.volumes.extend_from_slice(&running.volumes);
    if !is_same_revision {
        return spec;
    }
    for (own, all) in [
        (&mut spec.containers, &running.containers),
        (&mut spec.init_containers, &running.init_containers),
    ] {
        let injected: Vec<_> = all
            .iter()
            .filter(|one| own.iter().all(|known| known.name != one.name))
            .cloned()
            .collect();
        own.extend(injected);
    }
    for (key, value) in &running.node_selector {
        spec.node_selector.entry(key.clone()).or_insert_with(|| value.clone());
    }
    if spec.affinity == <_>::default() {
        spec.affinity = running.affinity.clone();
    }
    spec.tolerations.clone_from(&running.tolerations);
    spec.priority = running.priority;
    spec
}
