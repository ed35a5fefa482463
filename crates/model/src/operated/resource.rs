//! A custom resource, read through its adapter.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Value, json};

use super::{Adapter, Adapters, ComponentSpec, Path, ResourceRef};
use crate::objects::{Labels, Meta, Ownership, ParseError, Pod, ReplicaSet, Workload, parse};
use crate::redact::redact;
use crate::resize::Sizes;
use crate::snapshot::Snapshot;
use crate::{Field, Kind, ObjectRef, Quantity};

#[derive(Debug, Clone)]
pub struct CustomResource {
    pub adapter: &'static Adapter,
    pub metadata: Meta,
    pub json: Value,
}

/// The pods of a resource that share their sizes, such as one node set of an Elasticsearch.
#[derive(Debug, Clone)]
pub struct Component<'a> {
    pub resource: &'a CustomResource,
    /// Empty if the resource has only one.
    pub name: String,
    spec: &'static ComponentSpec,
}

impl CustomResource {
    /// `None` for a kind that has no adapter.
    pub fn read(adapters: Adapters, object: &Value) -> Result<Option<Self>, ParseError> {
        let text = |key: &str| object[key].as_str().unwrap_or_default();
        let Some(adapter) = adapters.find(text("apiVersion"), text("kind")) else {
            return Ok(None);
        };
        let metadata = parse(&object["metadata"]).map_err(|error| error.in_field("metadata"))?;
        Ok(Some(Self { adapter, metadata, json: object.clone() }))
    }

    pub fn object(&self) -> ObjectRef {
        let Meta { namespace, name, .. } = &self.metadata;
        ObjectRef {
            kind: self.adapter.kind.clone(),
            namespace: namespace.clone(),
            name: name.clone(),
        }
    }

    pub fn reference(&self) -> ResourceRef {
        ResourceRef {
            api_version: self.json["apiVersion"].as_str().unwrap_or_default().to_owned(),
            kind: self.adapter.kind.clone(),
            plural: self.adapter.plural.clone(),
            name: self.metadata.name.clone(),
            uid: self.metadata.uid.clone(),
            component: String::new(),
        }
    }

    /// Argo CD, Flux or Helm.
    pub fn deployer(&self) -> Option<Ownership<'_>> {
        Ownership::deployer_of_kind(&self.adapter.group, &self.adapter.kind, &self.metadata)
    }

    pub fn is_paused(&self) -> bool {
        self.adapter.pause.as_ref().is_some_and(|pause| pause.is_set_in(&self.json))
    }

    pub fn controls(&self, child: &Meta) -> bool {
        let own = &self.metadata;
        child.namespace == own.namespace
            && child.controller().is_some_and(|owner| {
                self.adapter.describes(owner)
                    && owner.name == own.name
                    && (owner.uid == own.uid || owner.uid.is_empty() || own.uid.is_empty())
            })
    }

    /// Whether it is an autoscaler of that Deployment.
    pub fn scales(&self, deployment: &str) -> bool {
        let target = self.adapter.scales.as_ref().and_then(|path| path.get(&self.json));
        target.is_some_and(|target| {
            target["name"] == deployment
                && target["kind"].as_str().is_none_or(|kind| kind == Kind::Deployment.name())
        })
    }

    pub fn components(&self) -> Vec<Component<'_>> {
        let of_spec = |spec: &'static ComponentSpec| {
            let names = spec.each.as_ref().map_or(vec![spec.name.clone()], |list| {
                let items = list.get(&self.json).and_then(Value::as_array).into_iter().flatten();
                items.filter_map(|item| Some(item["name"].as_str()?.to_owned())).collect()
            });
            names.into_iter().map(move |name| Component { resource: self, name, spec })
        };
        self.adapter.components.iter().flat_map(of_spec).collect()
    }

    pub fn component(&self, name: &str) -> Option<Component<'_>> {
        self.components().into_iter().find(|component| component.name == name)
    }

    /// Only what the adapter reads, for a snapshot. Any other field may hold a secret.
    pub fn trimmed(&self, adapters: Adapters) -> Value {
        let (adapter, whole) = (self.adapter, &self.json);
        let mut kept = json!({
            "apiVersion": whole["apiVersion"], "kind": whole["kind"], "metadata": whole["metadata"],
        });
        redact(&mut kept);
        for spec in &adapter.components {
            let paths = spec.containers.values().chain(spec.volumes.values()).flatten();
            paths.for_each(|path| path.copy(whole, &mut kept));
        }
        let is_child = |it: &&Adapter| {
            adapters.parent_of(it).is_some_and(|parent| std::ptr::eq(parent, adapter))
        };
        for Adapter { pause, resize, .. } in adapters.all().filter(is_child).chain([adapter]) {
            for setting in [pause, &resize.in_place_when, &resize.keeps_pods_when] {
                if let Some(setting) = setting.as_ref().filter(|it| it.is_set_in(whole)) {
                    setting.write(&mut kept, setting.value.clone());
                }
            }
        }
        kept
    }
}

impl<'a> Component<'a> {
    pub fn reference(&self) -> ResourceRef {
        ResourceRef { component: self.name.clone(), ..self.resource.reference() }
    }

    /// The labels of its pods. Empty if their owners tell them instead.
    pub fn pod_labels(&self) -> Labels {
        let name = &self.resource.metadata.name;
        let fill = |value: &str| value.replace("{name}", name).replace("{component}", &self.name);
        let labels = self.spec.pod_labels.iter().map(|(key, value)| (key.clone(), fill(value)));
        labels.collect::<BTreeMap<_, _>>().into()
    }

    /// Whether `object`, whose pods have these `labels`, belongs to it.
    fn has(&self, object: &Meta, labels: &Labels, wanted: &Labels) -> bool {
        if wanted.is_empty() {
            return self.resource.controls(object);
        }
        object.namespace == self.resource.metadata.namespace
            && wanted.iter().all(|(key, value)| labels.get(key) == Some(value))
    }

    pub fn owns(&self, workload: &Workload) -> bool {
        self.has(&workload.metadata, &workload.spec.template.metadata.labels, &self.pod_labels())
    }

    /// A test for its active pods. They may belong to one of these workloads or ReplicaSets.
    pub fn pod_filter(
        &self,
        workloads: &[Workload],
        replica_sets: &[ReplicaSet],
    ) -> impl Fn(&Pod) -> bool + use<'a> {
        let (component, wanted) = (self.clone(), self.pod_labels());
        let workloads = workloads.iter().filter(|it| self.owns(it));
        let sets = replica_sets.iter().filter(|it| self.resource.controls(&it.metadata));
        let owners: BTreeSet<ObjectRef> = workloads
            .map(Workload::object)
            .chain(sets.map(|set| set.metadata.object(Kind::ReplicaSet)))
            .collect();
        move |pod| {
            let meta = &pod.metadata;
            let is_own = |kind, name| owners.contains(&ObjectRef::new(kind, &meta.namespace, name));
            let set = meta.controller().filter(|owner| owner.is(Kind::ReplicaSet));
            pod.is_active()
                && (component.has(meta, &meta.labels, &wanted)
                    || pod.workload().is_some_and(|(kind, name)| is_own(kind, name))
                    || set.is_some_and(|set| is_own(Kind::ReplicaSet, &set.name)))
        }
    }

    /// Its active pods, by name.
    pub fn pods<'s>(&self, snapshot: &'s Snapshot) -> Vec<&'s Pod> {
        let is_own = self.pod_filter(&snapshot.workloads, &snapshot.replica_sets);
        let mut pods: Vec<&Pod> = snapshot.pods.iter().filter(|pod| is_own(pod)).collect();
        pods.sort_by_key(|pod| pod.name());
        pods
    }

    /// The containers that the adapter or the resource names, for a component with no pods.
    pub fn declared_containers(&self) -> Vec<String> {
        let names = self.spec.containers.iter().flat_map(|(name, paths)| match name.as_str() {
            "*" => paths[0].with("{component}", &self.name).wildcard_values(&self.resource.json),
            _ => vec![name.replace('*', &self.resource.metadata.name)],
        });
        names.collect()
    }

    /// Whether the adapter names this container, and not just any.
    pub fn is_main(&self, container: &str) -> bool {
        self.spec.containers.keys().any(|name| name != "*" && matched(name, container).is_some())
    }

    /// Where the resource keeps this request or limit. `None` if it has no place for it.
    pub fn size_path(&self, container: &str, field: Field) -> Option<Path> {
        let resources = self.place(&self.spec.containers, container)?;
        Some(resources.join([field.bound().key(), field.resource().name()]))
    }

    pub fn size(&self, container: &str, field: Field) -> Option<Quantity> {
        parse(self.size_path(container, field)?.get(&self.resource.json)?).ok()
    }

    /// The amounts that it has now in the fields of `sizes`.
    pub fn current(&self, sizes: &Sizes) -> Sizes {
        sizes.iter().map(|(name, field, _)| (name, field, self.size(name, field))).collect()
    }

    /// Where the resource keeps the size of this volume, and that size. `None` if it sets none.
    pub fn storage(&self, volume: &str) -> Option<(Path, Quantity)> {
        let path = self.place(&self.spec.volumes, volume)?;
        let size = parse(path.get(&self.resource.json)?).ok()?;
        Some((path, size))
    }

    /// Of the paths under the longest name that matches, the first that the resource has, or else
    /// the last that it can be given.
    fn place(&self, places: &BTreeMap<String, Vec<Path>>, name: &str) -> Option<Path> {
        let matching = places.iter().filter_map(|(key, paths)| Some((matched(key, name)?, paths)));
        let (wildcard, paths) = matching.min_by_key(|(wildcard, _)| wildcard.len())?;
        let json = &self.resource.json;
        let paths = paths.iter().map(|it| it.with("{component}", &self.name).with("*", wildcard));
        let mut usable: Vec<Path> = paths.filter(|path| path.can_be_set_in(json)).collect();
        let has_value = |path: &Path| path.get(json).is_some_and(|found| *found != json!({}));
        usable.iter().find(|path| has_value(path)).cloned().or_else(|| usable.pop())
    }
}

/// What the `*` of `pattern` stands for in `name`. It is empty if the pattern has none.
fn matched<'a>(pattern: &str, name: &'a str) -> Option<&'a str> {
    match pattern.split_once('*') {
        Some((start, end)) => name.strip_prefix(start)?.strip_suffix(end),
        None => (pattern == name).then_some(""),
    }
}
