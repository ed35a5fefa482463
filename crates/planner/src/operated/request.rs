//! Resolves the containers, volumes and amounts of a command line against a custom resource.

use std::collections::{BTreeMap, BTreeSet};

use refit_model::objects::{PersistentVolumeClaim, Pod, Workload};
use refit_model::operated::{Adapter, Component, VolumeSizes};
use refit_model::resize::Sizes;
use refit_model::snapshot::Snapshot;
use refit_model::source_edit::SourceEdit;
use refit_model::{Field, Kind, ObjectRef, Quantity, words};

use super::ResourceTarget;
use crate::{Target, expand, resize};

#[derive(Debug, Clone)]
pub struct ResizeRequest {
    pub target: ResourceTarget,
    pub sizes: Sizes,
}

#[derive(Debug, Clone)]
pub struct ExpandRequest {
    pub target: ResourceTarget,
    pub sizes: VolumeSizes,
}

#[derive(Debug, thiserror::Error)]
pub enum RequestError {
    #[error(transparent)]
    Container(#[from] resize::RequestError),
    #[error("{object} has no field for the size of container {container}{}", advice(adapter))]
    NoField { object: ObjectRef, container: String, adapter: &'static Adapter },
    #[error("{0} sets the size of no volume; name a claim as pvc/NAME")]
    NoVolumes(ObjectRef),
    #[error("{object} has volumes {}; choose with --claim", words::list(known))]
    Volume { object: ObjectRef, known: Vec<String> },
}

pub(super) fn advice(adapter: &Adapter) -> String {
    adapter.advice.as_ref().map(|advice| format!("; {advice}")).unwrap_or_default()
}

fn find<'a>(
    snapshot: &'a Snapshot,
    target: &ResourceTarget,
) -> Result<Component<'a>, RequestError> {
    Ok(target
        .find(snapshot)
        .ok_or_else(|| resize::RequestError::NotFound(target.object.clone()))?)
}

impl ResizeRequest {
    /// With no container named, the one that the adapter names, or the only one.
    pub fn new(
        snapshot: &Snapshot,
        target: ResourceTarget,
        containers: &[String],
        amounts: &[(Field, resize::Amount)],
    ) -> Result<Self, RequestError> {
        let component = find(snapshot, &target)?;
        let (pods, object) = (component.pods(snapshot), || target.object.clone());
        let mut entries = Vec::new();
        let names = choose_containers(snapshot, &component, &pods, containers)?;
        for name in &names {
            for &(field, amount) in amounts {
                if !has_field(snapshot, &component, name) {
                    let (container, adapter) = (name.clone(), component.resource.adapter);
                    return Err(RequestError::NoField { object: object(), container, adapter });
                }
                let of_pods = pods.iter().filter_map(|pod| pod.spec.get(name, field));
                let present = || of_pods.chain(component.size(name, field)).max();
                let amount = resize::resolve(field, amount, present).map_err(|problem| {
                    let (container, problem) = (name.clone(), Box::new(problem));
                    resize::RequestError::RelativeAmount { object: object(), container, problem }
                })?;
                entries.push((name.as_str(), field, Some(amount)));
            }
            let mut kept = inherited_sizes(&component, &pods, name);
            kept.retain(|(field, _)| amounts.iter().all(|(given, _)| given != field));
            entries
                .extend(kept.into_iter().map(|(field, size)| (name.as_str(), field, Some(size))));
        }
        Ok(Self { sizes: entries.into_iter().collect(), target })
    }

    /// One for each size that is set, even if the resource has it already: its source may not.
    pub fn source_edits(&self, snapshot: &Snapshot) -> Vec<SourceEdit> {
        let Some(component) = self.target.find(snapshot) else { return Vec::new() };
        let resource = component.resource;
        let edits = self.sizes.iter().filter_map(|(container, field, to)| {
            let path = component.size_path(container, field)?.in_manifest(&resource.json);
            let from = component.size(container, field);
            Some(SourceEdit::new(resource.object(), &resource.metadata, path, from, to?))
        });
        edits.collect()
    }
}

/// A `*` also matches an init container or an injected sidecar. Listing one among the resource's
/// containers would give the operator's workload a container with no image.
fn has_field(snapshot: &Snapshot, component: &Component, container: &str) -> bool {
    let Some(path) = component.size_path(container, Field::CpuRequest) else { return false };
    let Some(workload) = snapshot.workloads.iter().find(|it| component.owns(it)) else {
        return true;
    };
    component.is_main(container)
        || path.to_string().contains("initContainers")
        || workload.spec.template.spec.containers.iter().any(|it| it.name == container)
}

/// The sizes of a container for which the resource sets none. They are defaults, which operators
/// such as ECK and Strimzi drop as soon as the resource sets any.
fn inherited_sizes(
    component: &Component,
    pods: &[&Pod],
    container: &str,
) -> Vec<(Field, Quantity)> {
    let sets_any = Field::ALL.into_iter().any(|field| component.size(container, field).is_some());
    if sets_any || !component.is_main(container) {
        return Vec::new();
    }
    let sizes = Field::ALL.into_iter().filter_map(|field| {
        let largest = pods.iter().filter_map(|pod| pod.spec.get(container, field)).max()?;
        Some((field, largest))
    });
    sizes.collect()
}

fn choose_containers(
    snapshot: &Snapshot,
    component: &Component,
    pods: &[&Pod],
    wanted: &[String],
) -> Result<Vec<String>, resize::RequestError> {
    let object = component.resource.object();
    let known = pods.first().map_or_else(
        || component.declared_containers(),
        |pod| pod.spec.containers.iter().map(|container| container.name.clone()).collect(),
    );
    let mut settable = known.clone();
    settable.retain(|name| has_field(snapshot, component, name));
    if settable.is_empty() {
        settable.clone_from(&known);
    }
    if wanted.is_empty() {
        let main = settable.iter().find(|name| component.is_main(name));
        return match main.or(settable.first().filter(|_| settable.len() == 1)) {
            Some(name) => Ok(vec![name.clone()]),
            None => Err(resize::RequestError::AmbiguousContainer { object, known: settable }),
        };
    }
    let mut names = Vec::new();
    for name in wanted {
        if name == "*" {
            names.extend(settable.iter().cloned());
        } else if known.contains(name) || pods.iter().any(|pod| pod.spec.container(name).is_some())
        {
            names.push(name.clone());
        } else {
            let container = name.clone();
            return Err(resize::RequestError::UnknownContainer { object, container, known });
        }
    }
    Ok(names)
}

pub(super) fn stateful_sets<'a>(
    snapshot: &'a Snapshot,
    component: &Component,
) -> Vec<&'a Workload> {
    let sets = snapshot.workloads.iter().filter(|workload| workload.kind == Kind::StatefulSet);
    sets.filter(|set| component.owns(set)).collect()
}

/// The component's claims by volume, those of scaled-down replicas too. It leaves out volumes whose
/// size the resource does not set.
pub(super) fn claims_by_volume<'a>(
    snapshot: &'a Snapshot,
    component: &Component,
) -> BTreeMap<&'a str, Vec<&'a PersistentVolumeClaim>> {
    let (storage, sets) = (&snapshot.storage, stateful_sets(snapshot, component));
    let mut names = BTreeMap::<&str, BTreeSet<&str>>::new();
    for set in &sets {
        for template in &set.spec.volume_claim_templates {
            names.entry(&template.metadata.name).or_default();
        }
        for claim in storage.claims.values() {
            if let Some(template) = set.template_of(claim) {
                names.entry(&template.metadata.name).or_default().insert(&claim.metadata.name);
            }
        }
    }
    // A StatefulSet's pods may also mount claims that the resource only refers to.
    let has_templates = !names.is_empty();
    for pod in component.pods(snapshot).into_iter().filter(|_| !has_templates) {
        for volume in &pod.spec.volumes {
            if let Some(source) = &volume.persistent_volume_claim {
                names.entry(&volume.name).or_default().insert(&source.claim_name);
            }
        }
    }
    names.retain(|volume, _| component.storage(volume).is_some());
    let namespace = &component.resource.metadata.namespace;
    let claims = |names: BTreeSet<&str>| {
        let claims = names.into_iter().filter_map(|name| storage.claim(namespace, name));
        claims.filter(|claim| !claim.metadata.is_terminating()).collect()
    };
    names.into_iter().map(|(volume, names)| (volume, claims(names))).collect()
}

impl ExpandRequest {
    /// A step counts from the largest of a volume's claims, so that they end up alike.
    pub fn new(
        snapshot: &Snapshot,
        target: ResourceTarget,
        volumes: &[String],
        amount: expand::Amount,
    ) -> Result<Self, RequestError> {
        let component = find(snapshot, &target)?;
        let (mut all, object) = (claims_by_volume(snapshot, &component), target.object.clone());
        let is_known = |name: &String| all.contains_key(name.as_str());
        if all.is_empty() {
            return Err(RequestError::NoVolumes(object));
        } else if (volumes.is_empty() && all.len() > 1) || !volumes.iter().all(is_known) {
            let known = all.keys().map(|name| (*name).to_owned()).collect();
            return Err(RequestError::Volume { object, known });
        }
        all.retain(|name, _| volumes.is_empty() || volumes.iter().any(|wanted| wanted == name));
        let sizes = all.into_iter().filter_map(|(volume, claims)| {
            let largest = claims.iter().map(|claim| claim.capacity()).max();
            let present = largest.filter(|size| size.is_positive());
            Some((
                volume.to_owned(),
                amount.on_top_of(present.unwrap_or(component.storage(volume)?.1)),
            ))
        });
        Ok(Self { sizes: sizes.collect(), target })
    }

    /// Whether a resource that a label selector matched has anything to expand.
    pub fn applies_to(snapshot: &Snapshot, target: &ResourceTarget, volumes: &[String]) -> bool {
        target.find(snapshot).is_some_and(|component| {
            let mut names = claims_by_volume(snapshot, &component).into_keys();
            names.any(|name| volumes.is_empty() || volumes.iter().any(|wanted| wanted == name))
        })
    }

    /// An ordinary request for each claim that this one grows.
    pub fn claims(&self, snapshot: &Snapshot) -> Vec<expand::Request> {
        let Some(component) = self.target.find(snapshot) else { return Vec::new() };
        let mut requests = Vec::new();
        for (volume, claims) in claims_by_volume(snapshot, &component) {
            let Some(size) = self.sizes.get(volume) else { continue };
            requests.extend(claims.into_iter().map(|claim| {
                let ObjectRef { namespace, name, .. } = claim.object();
                // A claim that is larger already stays so.
                let sizes = [(name.clone(), claim.capacity().max(*size))].into();
                let target = Target { kind: Kind::PersistentVolumeClaim, namespace, name };
                expand::Request { target, sizes }
            }));
        }
        requests
    }

    pub fn source_edits(&self, snapshot: &Snapshot) -> Vec<SourceEdit> {
        let Some(component) = self.target.find(snapshot) else { return Vec::new() };
        let resource = component.resource;
        let edits = self.sizes.iter().filter_map(|(volume, to)| {
            let (path, from) = component.storage(volume)?;
            let (path, to) = (path.in_manifest(&resource.json), from.max(*to));
            Some(SourceEdit::new(resource.object(), &resource.metadata, path, Some(from), to))
        });
        edits.collect()
    }
}
