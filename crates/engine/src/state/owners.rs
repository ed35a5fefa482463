//! The selectors of Services and controllers, which give a pod its default spread.

use std::collections::{BTreeMap, HashMap};

use refit_model::Kind;
use refit_model::objects::{Labels, Selector};
use refit_model::snapshot::Snapshot;

use crate::labels::Symbol;
use crate::pod_rules::PodMeta;

#[derive(Default)]
pub(crate) struct Owners {
    /// By namespace and the selector's first label, so that a pod is tried against few.
    services: HashMap<[String; 3], Vec<Labels>>,
    controllers: BTreeMap<(Kind, String, String), Selector>,
}

impl Owners {
    pub(crate) fn new(snapshot: &Snapshot) -> Self {
        let mut owners = Self::default();
        for ((namespace, _), selector) in &snapshot.services {
            owners.add_service(namespace, selector.clone());
        }
        for ((namespace, name), selector) in &snapshot.replication_controllers {
            owners.set_controller(
                Kind::ReplicationController,
                namespace,
                name,
                Some(selector.clone().into()),
            );
        }
        let replica_sets =
            snapshot.replica_sets.iter().map(|set| (Kind::ReplicaSet, &set.metadata, &set.spec));
        let stateful_sets =
            snapshot.workloads.iter().filter(|workload| workload.kind == Kind::StatefulSet);
        for (kind, meta, spec) in
            replica_sets.chain(stateful_sets.map(|set| (set.kind, &set.metadata, &set.spec)))
        {
            owners.set_controller(kind, &meta.namespace, &meta.name, Some(spec.selector.clone()));
        }
        owners
    }

    pub(crate) fn add_service(&mut self, namespace: &str, selector: Labels) {
        if let Some(key) = service_key(namespace, &selector) {
            self.services.entry(key).or_default().push(selector);
        }
    }

    pub(crate) fn remove_service(&mut self, namespace: &str, selector: &Labels) {
        let Some(key) = service_key(namespace, selector) else { return };
        let mut alike = self.services.remove(&key).unwrap_or_default();
        if let Some(index) = alike.iter().position(|known| known == selector) {
            alike.remove(index);
        }
        if !alike.is_empty() {
            self.services.insert(key, alike);
        }
    }

    pub(crate) fn set_controller(
        &mut self,
        kind: Kind,
        namespace: &str,
        name: &str,
        selector: Option<Selector>,
    ) {
        let key = (kind, namespace.to_owned(), name.to_owned());
        match selector {
            Some(selector) => self.controllers.insert(key, selector),
            None => self.controllers.remove(&key),
        };
    }

    /// What the pod's controller and all its Services select.
    pub(crate) fn selector(&self, meta: &PodMeta, controller: Option<&(Kind, Symbol)>) -> Selector {
        let controller = controller.and_then(|(kind, name)| {
            self.controllers.get(&(*kind, meta.namespace.to_string(), name.to_string()))
        });
        let mut selector = controller.cloned().unwrap_or_default();
        let labels = meta.labels.iter().filter(|_| !self.services.is_empty());
        let candidates = labels.filter_map(|(key, value)| {
            self.services.get(&[&meta.namespace, key, value].map(|text| text.to_string()))
        });
        for service in candidates.flatten().filter(|service| {
            service.iter().all(|(key, value)| meta.labels.get(key) == Some(value.as_str()))
        }) {
            service.iter().for_each(|(key, value)| selector.require(key, value, true));
        }
        selector
    }
}

/// `None` for a Service that selects nothing.
fn service_key(namespace: &str, selector: &Labels) -> Option<[String; 3]> {
    selector
        .first_key_value()
        .map(|(key, value)| [namespace.to_owned(), key.clone(), value.clone()])
}
