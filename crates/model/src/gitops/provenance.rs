//! All that the cluster tells of where one object comes from.

use std::collections::BTreeSet;
use std::sync::Arc;

use serde_json::Value;

use super::{LiveChange, Reconciler, Release, ResourceKind};
use crate::objects::{Meta, Ownership};
use crate::redact::LAST_APPLIED;
use crate::{Change, ObjectRef};

pub struct Provenance {
    /// Of a built-in kind, or of an operator's custom resource.
    pub group: &'static str,
    pub kind: &'static str,
    pub metadata: Meta,
    /// The whole object.
    pub live: Value,
    /// These two are `None` if there is none, or it cannot be read.
    pub reconciler: Option<Arc<Reconciler>>,
    pub release: Option<Arc<Release>>,
}

impl Provenance {
    pub fn object(&self) -> ObjectRef {
        let Meta { namespace, name, .. } = &self.metadata;
        ObjectRef { kind: self.kind.to_owned(), namespace: namespace.clone(), name: name.clone() }
    }

    pub fn deployer(&self) -> Option<Ownership<'_>> {
        Ownership::deployer_of_kind(self.group, self.kind, &self.metadata)
    }

    /// The namespace and name under which Helm stores the object's release.
    pub fn helm_release(&self) -> Option<(&str, &str)> {
        if let Some(reconciler) = &self.reconciler {
            return reconciler.helm_release();
        }
        let annotation = |part| self.metadata.annotation(&format!("meta.helm.sh/release-{part}"));
        let namespace = annotation("namespace").unwrap_or(&self.metadata.namespace);
        Some((namespace, annotation("name")?))
    }

    /// Where a change is committed, if more is known than the tool's name.
    pub fn location(&self) -> Option<String> {
        match (&self.reconciler, self.deployer()?) {
            (Some(reconciler), _) => reconciler.location(),
            (None, helm @ Ownership::Helm { release: Some(_) }) => {
                Some(format!("the values of {helm}"))
            }
            _ => None,
        }
    }

    /// The Helm values that appear to hold the sizes that change.
    pub fn values_keys(&self, change: &Change) -> BTreeSet<String> {
        let (Some(release), object) = (&self.release, change.object()) else {
            return BTreeSet::new();
        };
        let candidates: Vec<Vec<String>> = match change {
            Change::Resize(change) => {
                let containers = change.fields.iter().map(|field| &field.container);
                containers.map(|name| release.keys_of_container(object, name)).collect()
            }
            Change::Expand(change) if change.templates.is_empty() => {
                vec![release.keys_of_claim(object, None)]
            }
            Change::Expand(change) => {
                let templates = change.templates.iter().map(|template| &*template.name);
                templates.map(|name| release.keys_of_claim(object, Some(name))).collect()
            }
            _ => Vec::new(),
        };
        candidates.iter().filter(|keys| !keys.is_empty()).map(|keys| keys.join(" or ")).collect()
    }

    /// Whether the source is known to lack a change that the cluster has.
    pub fn lacks(&self, change: &LiveChange) -> bool {
        let object = change.object();
        if !change.is_set_in(&self.live) {
            return change.is_pods_only();
        }
        if let Some(manifest) = self.release.as_ref().and_then(|it| it.manifest_of(object)) {
            return !change.is_set_in(manifest);
        }
        self.reconciler.as_ref().is_some_and(|reconciler| match reconciler.id.kind {
            // The object may also be out of sync for something else, long after the change was synced.
            ResourceKind::Application => {
                let last = self.metadata.annotation(LAST_APPLIED).unwrap_or_default();
                reconciler.sync_status(object) == Some("OutOfSync")
                    && !serde_json::from_str(last).is_ok_and(|last| change.is_set_in(&last))
            }
            _ => reconciler.is_suspended() || reconciler.fails_on(object),
        })
    }
}
