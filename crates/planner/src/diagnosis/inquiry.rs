//! What is asked, and which pods and Events it takes to answer.

use std::collections::{BTreeMap, BTreeSet};

use refit_model::objects::{Meta, Pod, Selector};
use refit_model::snapshot::Snapshot;
use refit_model::{Kind, ObjectRef};

use super::admission::Creator;

#[derive(Default)]
pub struct Inquiry {
    /// `None` for all namespaces.
    pub namespace: Option<String>,
    /// Pods and workloads by name. With none, the question is which pods are stuck.
    pub targets: Vec<(Kind, String)>,
    pub selector: Selector,
    /// The kinds of evidence that the caller may not list.
    pub refused: Vec<Kind>,
    /// Whole copies of the pods in question, by namespace and name. The engine has all pods, but only
    /// what scheduling reads of them.
    pods: BTreeMap<ObjectRef, Pod>,
}

impl Inquiry {
    pub fn new(
        namespace: Option<String>,
        targets: Vec<(Kind, String)>,
        selector: Selector,
    ) -> Self {
        Self { namespace, targets, selector, ..Self::default() }
    }

    /// Keeps a copy of the pod if the answer may need it. Call it for every pod of the cluster.
    pub fn inspect(&mut self, pod: &Pod) {
        let is_needed = if self.targets.is_empty() {
            // A controller has replaced a failed pod, or given up on it.
            let is_replaced = pod.is_finished() && pod.metadata.controller().is_some();
            (pod.metadata.is_terminating() || !(is_replaced || is_settled(pod)))
                && self.selector.matches(&pod.metadata.labels)
        } else {
            self.targets.iter().any(|(kind, name)| is_or_belongs_to(pod, *kind, name))
        };
        let has_succeeded = pod.status.phase == "Succeeded" && !pod.metadata.is_terminating();
        if is_needed && !has_succeeded && self.covers(&pod.metadata.namespace) {
            self.pods.entry(pod.object()).or_insert_with(|| pod.clone());
        }
    }

    pub fn concerns_jobs(&self) -> bool {
        self.targets.is_empty() || self.targets.iter().any(|(kind, _)| *kind == Kind::Job)
    }

    /// The objects whose Warning Events bear on the answer.
    pub fn event_subjects(&self, snapshot: &Snapshot) -> BTreeSet<ObjectRef> {
        let mut subjects: BTreeSet<_> =
            self.creators(snapshot).iter().map(Creator::controller).collect();
        for pod in self.pods().filter(|pod| !is_settled(pod)) {
            let namespace = &pod.metadata.namespace;
            let claims = pod.claims().filter_map(|name| snapshot.storage.claim(namespace, &name));
            subjects.extend(claims.filter(|claim| !claim.is_bound()).map(|claim| claim.object()));
            subjects.insert(pod.object());
        }
        subjects
    }

    pub(super) fn covers(&self, namespace: &str) -> bool {
        self.namespace.as_ref().is_none_or(|own| own == namespace)
    }

    pub(super) fn pods(&self) -> impl Iterator<Item = &Pod> {
        self.pods.values().filter(|pod| self.covers(&pod.metadata.namespace))
    }

    /// The controllers in question that have fewer pods than they want.
    pub(super) fn creators<'a>(&self, snapshot: &'a Snapshot) -> Vec<Creator<'a>> {
        let is_asked = |kind: Kind, meta: &Meta| {
            self.covers(&meta.namespace)
                && (self.targets.is_empty()
                    || self.targets.iter().any(|target| target.0 == kind && target.1 == meta.name))
        };
        let mut creators = Creator::all(snapshot, is_asked);
        creators.retain(|creator| self.selector.matches(creator.labels));
        creators
    }
}

pub(super) fn is_or_belongs_to(pod: &Pod, kind: Kind, name: &str) -> bool {
    let is_controlled = pod.metadata.controller().is_some_and(|it| it.is(kind) && it.name == name);
    (kind == Kind::Pod && pod.name() == name)
        || is_controlled
        || pod.workload() == Some((kind, name))
}

/// Whether its own status shows nothing to look into. A hand-written pod may have no status at all.
fn is_settled(pod: &Pod) -> bool {
    let is_unready =
        pod.status.conditions.iter().any(|it| it.name == "Ready" && it.status != "True");
    pod.is_scheduled()
        && pod.is_active()
        && pod.status.phase != "Pending"
        && !is_unready
        && !pod.status.conditions.iter().any(|condition| condition.name.starts_with("PodResize"))
        && pod.statuses().all(|status| status.restart_count == 0 && status.waiting_for().is_none())
        && (pod.is_ready() || pod.status.container_statuses.iter().all(|status| status.ready))
}
