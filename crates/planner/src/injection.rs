//! What admission webhooks add to a workload's pods, such as a mesh's sidecar.
//!
//! No webhook is called. Whatever one added to a running pod is assumed to be added to the next.

use std::collections::BTreeMap;

use refit_model::Kind;
use refit_model::objects::{Container, Pod, PodSpec, Workload};
use refit_model::snapshot::Snapshot;

use crate::admission::with_default_resources;

/// A pod beside the template that it was made from.
#[derive(Clone, Copy)]
pub(crate) struct Injection<'a> {
    pub template: &'a PodSpec,
    pub pod: &'a Pod,
}

impl<'a> Injection<'a> {
    /// `spec`, which is the template or a later one, as admission would store it.
    pub(crate) fn apply(self, snapshot: &Snapshot, spec: PodSpec) -> PodSpec {
        let mut spec = with_default_resources(snapshot, &self.pod.metadata.namespace, spec);
        self.add_requests(&mut spec);
        self.add_containers(&mut spec);
        self.add_placement(&mut spec);
        spec
    }

    pub(crate) fn containers(self) -> impl Iterator<Item = &'a Container> {
        self.pod.spec.all_containers().filter(|one| self.template.container(&one.name).is_none())
    }

    /// Each keeps its place, as an init container counts beside the sidecars that start before it.
    pub(crate) fn add_containers(self, spec: &mut PodSpec) {
        for (own, running) in [
            (&mut spec.containers, &self.pod.spec.containers),
            (&mut spec.init_containers, &self.pod.spec.init_containers),
        ] {
            let mut next = 0;
            for container in running {
                if let Some(index) = own.iter().position(|known| known.name == container.name) {
                    next = index + 1;
                } else if self.template.container(&container.name).is_none() {
                    own.insert(next, container.clone());
                    next += 1;
                }
            }
        }
    }

    /// Policy engines fill in the requests that a template leaves out.
    fn add_requests(self, spec: &mut PodSpec) {
        if !spec.resources.is_empty() {
            return;
        }
        for container in spec.all_containers_mut() {
            let name = &container.name;
            let both = self.template.container(name).zip(self.pod.spec.container(name));
            let Some((written, running)) = both else { continue };
            for (resource, amount) in &running.resources.requests {
                let written = &written.resources;
                if !written.requests.contains_key(resource)
                    && !written.limits.contains_key(resource)
                {
                    container.resources.requests.entry(resource.clone()).or_insert(*amount);
                }
            }
        }
    }

    fn add_placement(self, spec: &mut PodSpec) {
        let (written, running) = (self.template, &self.pod.spec);
        let is_default = |scheduler: &str| ["", "default-scheduler"].contains(&scheduler);
        if is_default(&spec.scheduler_name) && is_default(&written.scheduler_name) {
            spec.scheduler_name.clone_from(&running.scheduler_name);
        }
        if spec.runtime_class_name == written.runtime_class_name {
            spec.overhead.clone_from(&running.overhead);
        }
        fill(
            &mut spec.topology_spread_constraints,
            &written.topology_spread_constraints,
            &running.topology_spread_constraints,
        );
        // A DaemonSet's pod has its own node in its affinity.
        if !self.pod.belongs_to_node() {
            fill(&mut spec.affinity, &written.affinity, &running.affinity);
        }
        if spec.priority_class_name == written.priority_class_name {
            spec.priority_class_name.clone_from(&running.priority_class_name);
            spec.priority = running.priority.or(spec.priority);
        }
        for (key, value) in &running.node_selector {
            if !written.node_selector.contains_key(key) {
                spec.node_selector.entry(key.clone()).or_insert_with(|| value.clone());
            }
        }
        spec.tolerations.extend(added(&written.tolerations, &running.tolerations));
        fill(&mut spec.gang_field, &written.gang_field, &running.gang_field);
        spec.unknown_fields.extend(added(&written.unknown_fields, &running.unknown_fields));
    }
}

/// Copies the running pod's value only if neither template sets the field. Otherwise the running
/// value may include labels of its own revision, merged in by the API server.
fn fill<T: Clone + Default + PartialEq>(field: &mut T, written: &T, running: &T) {
    if field == written && *written == T::default() {
        field.clone_from(running);
    }
}

fn added<T: Clone + PartialEq>(written: &[T], running: &[T]) -> impl Iterator<Item = T> {
    running.iter().filter(|item| !written.contains(item)).cloned()
}

/// For each workload, its newest pod whose template is known.
pub(crate) struct Injections<'a>(BTreeMap<(&'a str, Kind, &'a str), Injection<'a>>);

impl<'a> Injections<'a> {
    pub(crate) fn find(snapshot: &'a Snapshot) -> Self {
        let key = |workload: &'a Workload| {
            (&*workload.metadata.namespace, workload.kind, &*workload.metadata.name)
        };
        let workloads: BTreeMap<_, _> =
            snapshot.workloads.iter().map(|one| (key(one), one)).collect();
        let sets = snapshot.replica_sets.iter();
        let sets: BTreeMap<_, _> =
            sets.map(|set| ((&set.metadata.namespace, &set.metadata.name), set)).collect();
        let of_pod = |pod: &'a Pod| {
            let (namespace, (kind, name)) = (&pod.metadata.namespace, pod.workload()?);
            let workload = *workloads.get(&(&**namespace, kind, name))?;
            let template = match sets.get(&(namespace, &pod.metadata.controller()?.name)) {
                Some(set) if workload.rollouts.revisions.are_replica_sets() => {
                    &set.spec.template.spec
                }
                // An outdated pod's extra containers may have been removed from the template, not
                // injected.
                _ if workload.is_outdated(pod) => return None,
                _ => workload.pod_spec(),
            };
            (!template.containers.is_empty())
                .then_some((key(workload), Injection { template, pod }))
        };
        let pods = snapshot.pods.iter().chain(snapshot.pod_samples.iter());
        let mut found: Vec<_> = pods.filter_map(of_pod).collect();
        found.sort_by_key(|(_, injection)| &injection.pod.metadata.creation_timestamp);
        let mut newest = BTreeMap::new();
        newest.extend(found);
        Self(newest)
    }

    pub(crate) fn of(&self, namespace: &str, kind: Kind, name: &str) -> Option<Injection<'a>> {
        self.0.get(&(namespace, kind, name)).copied()
    }

    /// The sidecars that every workload of a namespace gets, if it has several workloads.
    pub(crate) fn of_namespace(&self, namespace: &str) -> Option<Injection<'a>> {
        let near = self.0.iter().filter(|((of, ..), _)| *of == namespace);
        // Meshes leave pods on the host's network alone.
        let near: Vec<_> =
            near.map(|(_, one)| *one).filter(|one| !one.template.host_network).collect();
        let fewest = *near.iter().min_by_key(|one| one.containers().count())?;
        let is_shared = |container: &Container| {
            near.iter().all(|one| one.containers().any(|other| other.name == container.name))
        };
        (near.len() > 1 && fewest.containers().count() > 0 && fewest.containers().all(is_shared))
            .then_some(fewest)
    }
}
