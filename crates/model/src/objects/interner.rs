//! Makes equal parts of different objects one copy in memory.
//!
//! A hash only finds a candidate, so it may leave fields out. Two parts are shared only if their
//! derived `==` holds, so a field that is added to a type needs no change here.

use std::any::{Any, TypeId};
use std::fmt;
use std::hash::{Hash, Hasher};
use std::sync::{Arc, Weak};

use rustc_hash::{FxHashMap, FxHasher};

use super::pod_spec::Container;
use super::workload::WorkloadSpec;
use super::{
    ContainerStatus, Labels, Meta, Node, Pod, PodSpec, ResourceList, Resources, Shareable, Shared,
    Template,
};

/// Admission gives each pod this volume, with a random suffix.
const TOKEN_VOLUME: &str = "kube-api-access-";
const TOKEN_SUFFIX_LENGTH: usize = 5;

/// It keeps no part alive, so it can serve a cache that runs for months.
#[derive(Default)]
pub struct Interner {
    parts: FxHashMap<u64, Weak<dyn Any + Send + Sync>>,
}

/// A clone starts empty, which keeps a snapshot cheap to copy.
impl Clone for Interner {
    fn clone(&self) -> Self {
        Self::default()
    }
}

impl fmt::Debug for Interner {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Interner").finish_non_exhaustive()
    }
}

impl Interner {
    pub fn pod(&mut self, Pod { metadata, spec, status }: &mut Pod) {
        rename_token_volume(spec);
        self.meta(metadata);
        self.pod_spec(spec);
        self.resource_list(&mut status.allocated_resources);
        status.resources.iter_mut().for_each(|resources| self.resources(resources));
        self.share_by(&mut status.conditions, |conditions, state| {
            for found in conditions {
                (&found.name, &found.status, &found.reason, &found.message).hash(state);
                found.observed_generation.hash(state);
            }
        });
        self.statuses(&mut status.container_statuses);
        self.statuses(&mut status.init_container_statuses);
    }

    pub(crate) fn node(&mut self, Node { metadata, status, .. }: &mut Node) {
        self.meta(metadata);
        self.resource_list(&mut status.allocatable);
        self.resource_list(&mut status.capacity);
        items(&mut status.images).for_each(|image| self.share(&mut image.names));
    }

    pub(crate) fn workload(&mut self, metadata: &mut Meta, spec: &mut WorkloadSpec) {
        self.meta(metadata);
        self.labels(&mut spec.selector.match_labels);
        let Template { metadata, spec, json } = &mut spec.template;
        self.meta(metadata);
        self.pod_spec(spec);
        self.share(json);
    }

    pub(crate) fn labels(&mut self, labels: &mut Labels) {
        self.share(labels);
    }

    fn meta(&mut self, meta: &mut Meta) {
        self.share(&mut meta.labels);
        self.share(&mut meta.annotations);
        self.share_by(&mut meta.owner_references, |owners, state| {
            owners.iter().for_each(|owner| (&owner.name, &owner.uid).hash(state));
        });
    }

    fn pod_spec(&mut self, spec: &mut PodSpec) {
        self.containers(&mut spec.containers);
        self.containers(&mut spec.init_containers);
        self.resources(&mut spec.resources);
        self.resource_list(&mut spec.overhead);
        self.share(&mut spec.node_selector);
        self.share(&mut spec.affinity);
        self.share(&mut spec.tolerations);
        self.share(&mut spec.topology_spread_constraints);
        let containers = spec.containers.address();
        self.share_by(&mut spec.volumes, |volumes, state| {
            containers.hash(state);
            for volume in volumes {
                volume.name.hash(state);
                volume.persistent_volume_claim.as_ref().map(|it| &it.claim_name).hash(state);
            }
        });
    }

    fn containers(&mut self, containers: &mut Shared<Vec<Container>>) {
        for container in items(containers) {
            self.resources(&mut container.resources);
            self.share_by(&mut container.env, |variables, state| {
                variables.iter().for_each(|it| (&it.name, &it.value).hash(state));
            });
        }
        self.share_by(containers, |containers, state| {
            for it in containers {
                (&it.name, &it.image, &it.args, it.volume_mounts.len()).hash(state);
                (it.env.address(), addresses(&it.resources)).hash(state);
            }
        });
    }

    fn statuses(&mut self, statuses: &mut Shared<Vec<ContainerStatus>>) {
        for status in items(statuses) {
            self.resource_list(&mut status.allocated_resources);
            status.resources.iter_mut().for_each(|resources| self.resources(resources));
        }
        self.share_by(statuses, |statuses, state| {
            for it in statuses {
                (&it.name, it.ready, it.restart_count).hash(state);
                (it.allocated_resources.address(), it.resources.as_ref().map(addresses))
                    .hash(state);
            }
        });
    }

    fn resources(&mut self, resources: &mut Resources) {
        self.resource_list(&mut resources.requests);
        self.resource_list(&mut resources.limits);
    }

    /// `1Gi` equals `1073741824`, but each must print as it was written.
    fn resource_list(&mut self, list: &mut ResourceList) {
        self.share_by(list, |list, state| {
            for (name, amount) in list {
                (name, amount.millis(), amount.is_binary()).hash(state);
            }
        });
    }

    fn share<T: Shareable + PartialEq + Hash + Send + Sync>(&mut self, part: &mut Shared<T>) {
        self.share_by(part, T::hash);
    }

    /// Of two unequal parts with one hash the later is remembered, so a poor hash costs only memory.
    fn share_by<T: Shareable + PartialEq + Send + Sync>(
        &mut self,
        part: &mut Shared<T>,
        hash: impl FnOnce(&T, &mut FxHasher),
    ) {
        let Some(value) = &mut part.0 else { return };
        let mut state = FxHasher::default();
        TypeId::of::<T>().hash(&mut state);
        hash(value, &mut state);
        let known = self.parts.get(&state.finish()).and_then(Weak::upgrade);
        if let Some(known) = known.and_then(|it| it.downcast::<T>().ok()).filter(|it| it == value) {
            *value = known;
            return;
        }
        Arc::get_mut(value).into_iter().for_each(T::shrink);
        if self.parts.len() == self.parts.capacity() {
            self.parts.retain(|_, part| part.strong_count() > 0);
            self.parts.reserve(self.parts.len());
        }
        self.parts.insert(state.finish(), Arc::<T>::downgrade(value));
    }
}

/// Unlike `iter_mut`, it allocates nothing for an empty list.
fn items<T: Clone>(list: &mut Shared<Vec<T>>) -> impl Iterator<Item = &mut T> {
    list.0.iter_mut().flat_map(Arc::make_mut)
}

fn addresses(resources: &Resources) -> [usize; 2] {
    [resources.requests.address(), resources.limits.address()]
}

/// The suffix is all that tells the containers and volumes of most replicas apart, and nothing
/// outside the pod refers to it.
fn rename_token_volume(spec: &mut PodSpec) {
    let is_token = |volume: &super::Volume| {
        volume.name.strip_prefix(TOKEN_VOLUME).is_some_and(|it| it.len() == TOKEN_SUFFIX_LENGTH)
            && volume.ephemeral.is_none()
            && volume.persistent_volume_claim.is_none()
    };
    let Some(index) = spec.volumes.iter().position(is_token) else { return };
    let name = spec.volumes[index].name.clone();
    let containers = items(&mut spec.containers).chain(items(&mut spec.init_containers));
    let mounts = containers.flat_map(|container| &mut container.volume_mounts);
    // No valid name ends in a hyphen, so the new one is unique in the pod.
    mounts.filter(|it| it.name == name).for_each(|it| it.name.truncate(TOKEN_VOLUME.len()));
    spec.volumes[index].name.truncate(TOKEN_VOLUME.len());
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::objects::parse;
    use crate::{Field, Quantity};

    fn replica(token: &str) -> Value {
        let (token, memory) = (format!("{TOKEN_VOLUME}{token}"), json!({"memory": "1Gi"}));
        let container = json!({
            "name": "app",
            "command": ["serve"],
            "env": [{"name": "A", "valueFrom": {"fieldRef": {"fieldPath": "metadata.name"}}}],
            "ports": [{"containerPort": 80}],
            "resources": {"requests": memory},
            "volumeMounts": [{"name": token, "readOnly": true}],
        });
        json!({
            "metadata": {"labels": {"app": "web"}, "ownerReferences": [{"kind": "Job", "name": "a"}]},
            "spec": {
                "containers": [container],
                "volumes": [{"name": token}, {"name": "scratch", "emptyDir": {"medium": "Memory"}}],
                "tolerations": [{"key": "spot"}],
            },
            "status": {
                "conditions": [{"type": "Ready", "status": "True"}],
                "containerStatuses": [{"name": "app", "state": {"waiting": {"reason": "A"}}}],
            },
        })
    }

    fn interned(interner: &mut Interner, object: &Value) -> Pod {
        let mut pod = parse(object).unwrap();
        interner.pod(&mut pod);
        pod
    }

    #[test]
    fn replicas_share_their_parts_until_one_is_changed() {
        let mut interner = Interner::default();
        let [a, mut b] = ["x7k2p", "9qwzr"].map(|it| interned(&mut interner, &replica(it)));
        assert!(a.metadata.labels.is_shared_with(&b.metadata.labels));
        assert!(a.spec.containers.is_shared_with(&b.spec.containers));
        assert!(a.spec.volumes.is_shared_with(&b.spec.volumes));
        assert!(a.status.container_statuses.is_shared_with(&b.status.container_statuses));
        assert!(a.spec.only_reads(&a.spec.volumes[0]));

        b.spec.containers[0].resources.set(Field::MemoryRequest, None);
        assert_eq!(a.spec.total(Field::MemoryRequest), Quantity::from_bytes(1 << 30));
    }

    #[test]
    fn a_pod_keeps_each_value_in_which_it_differs_from_its_replicas() {
        fn leaves(value: &Value, pointer: &str) -> Vec<String> {
            let below = |key: &dyn fmt::Display, child| leaves(child, &format!("{pointer}/{key}"));
            match value {
                Value::Object(map) => map.iter().flat_map(|(key, it)| below(key, it)).collect(),
                Value::Array(items) => {
                    items.iter().enumerate().flat_map(|(key, it)| below(&key, it)).collect()
                }
                _ => vec![pointer.to_owned()],
            }
        }
        let usual = replica("x7k2p");
        for pointer in leaves(&usual, "") {
            let mut other = usual.clone();
            let leaf = other.pointer_mut(&pointer).unwrap();
            *leaf = match &leaf {
                Value::Bool(value) => json!(!value),
                Value::Number(_) => json!(7),
                _ => json!("1073741824"),
            };
            let mut interner = Interner::default();
            let _usual = interned(&mut interner, &usual);
            let [after, alone] = [&mut interner, &mut Interner::default()]
                .map(|interner| format!("{:?}", interned(interner, &other)));
            assert_eq!(after, alone, "{pointer}");
        }
    }

    #[test]
    fn parts_that_no_object_holds_are_forgotten() {
        let mut interner = Interner::default();
        for number in 0..10_000 {
            interned(&mut interner, &json!({"metadata": {"labels": {"n": number.to_string()}}}));
        }
        assert!(interner.parts.capacity() < 100);
    }
}
