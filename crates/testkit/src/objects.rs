//! Storing and removing whole objects, whose paths follow from their kinds and names.

use std::time::Duration;
use std::{panic, thread};

use refit_model::{Kind, ObjectRef};
use serde_json::{Value, json};

use crate::api::Api;
use crate::eventually;

const CONNECTIONS: usize = 8;

impl Api {
    /// Creates `object` and returns it as stored. Its status is kept, and a pod with a
    /// `deletionTimestamp` is left terminating.
    #[track_caller]
    pub fn store(&self, object: &Value) -> Value {
        // The server would drop a misspelt field with no more than a warning.
        let mut stored =
            self.create(&format!("{}?fieldValidation=Strict", collection(object)), object);
        if object["status"].is_object() && Kind::of(object) != Some(Kind::Node) {
            stored = self.store_status(object);
        }
        if object["metadata"]["deletionTimestamp"].is_string() {
            self.delete(&path(object));
            stored = self.fetch(object);
        }
        stored
    }

    /// [`Api::store`] for each of `objects`, several at a time. The result is in the same order.
    pub fn store_all(&self, objects: &[Value]) -> Vec<Value> {
        let store = |share: &[Value]| share.iter().map(|object| self.store(object)).collect();
        thread::scope(|scope| {
            let shares = objects.chunks(objects.len().div_ceil(CONNECTIONS).max(1));
            let workers: Vec<_> = shares.map(|share| scope.spawn(move || store(share))).collect();
            let joined = workers.into_iter().map(thread::ScopedJoinHandle::join);
            joined
                .flat_map(|share| -> Vec<Value> {
                    share.unwrap_or_else(|cause| panic::resume_unwind(cause))
                })
                .collect()
        })
    }

    /// Makes sure that there is a namespaced custom resource of this kind, with no schema.
    pub fn define(&self, group: &str, version: &str, kind: &str) {
        self.define_as(
            "Namespaced",
            group,
            version,
            (kind, &format!("{}s", kind.to_lowercase())),
            &json!({}),
        );
    }

    pub(crate) fn define_as(
        &self,
        scope: &str,
        group: &str,
        version: &str,
        (kind, plural): (&str, &str),
        subresources: &Value,
    ) {
        let schema = json!({"type": "object", "x-kubernetes-preserve-unknown-fields": true});
        let definition = json!({
            "metadata": {"name": format!("{plural}.{group}")},
            "spec": {
                "group": group,
                "scope": scope,
                "names": {"kind": kind, "plural": plural},
                "versions": [{"name": version, "served": true, "storage": true, "subresources": subresources, "schema": {"openAPIV3Schema": schema}}],
            },
        });
        let definitions = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions";
        let reply = self.send("POST", definitions, "application/json", Some(&definition));
        assert!(matches!(reply, Ok((201 | 409, _))), "cannot define {kind}: {reply:?}");
        eventually(&format!("{plural} to be served"), Duration::from_mins(2), || {
            self.probe(&format!("/apis/{group}/{version}/{plural}"))
        });
    }

    /// The stored copy of `object`.
    #[track_caller]
    pub fn fetch(&self, object: &Value) -> Value {
        self.get(&path(object))
    }

    /// Merges `changes` into the stored copy of `object`, and returns the result.
    #[track_caller]
    pub fn patch_object(&self, object: &Value, changes: &Value) -> Value {
        self.merge_patch(&path(object), changes)
    }

    /// Deletes `object` at once, without waiting for a kubelet or the garbage collector.
    #[track_caller]
    pub fn remove(&self, object: &Value) {
        self.delete(&format!("{}?gracePeriodSeconds=0&propagationPolicy=Background", path(object)));
    }

    /// Leaves `user` with just these verbs, on every resource.
    #[track_caller]
    pub fn grant(&self, user: &str, verbs: &[&str]) {
        let role = json!({"rules": [{"apiGroups": ["*"], "resources": ["*"], "verbs": verbs}]});
        let binding = json!({"roleRef": {"kind": "ClusterRole", "name": user}, "subjects": [{"kind": "User", "name": user}]});
        for (plural, mut object) in [("clusterroles", role), ("clusterrolebindings", binding)] {
            object["metadata"] = json!({"name": user});
            let path = format!("/apis/rbac.authorization.k8s.io/v1/{plural}/{user}");
            let (status, reply) = (self.send("PUT", &path, "application/json", Some(&object)))
                .expect("the API server answers");
            assert!(status < 300, "{reply}");
        }
    }

    #[track_caller]
    fn store_status(&self, object: &Value) -> Value {
        let path = format!("{}/status?fieldValidation=Strict", path(object));
        self.merge_patch(&path, &json!({"status": object["status"]}))
    }
}

fn path(object: &Value) -> String {
    format!("{}/{}", collection(object), ObjectRef::of(object).name)
}

fn collection(object: &Value) -> String {
    let kind = Kind::of(object).unwrap_or_else(|| panic!("unknown kind: {object}"));
    let api_version = object["apiVersion"].as_str().unwrap_or_default();
    let root = if kind.group().is_empty() { "api" } else { "apis" };
    let namespace = ObjectRef::of(object).namespace;
    let scope =
        if kind.is_namespaced() { format!("/namespaces/{namespace}") } else { String::new() };
    format!("/{root}/{api_version}{scope}/{}", kind.plural())
}
