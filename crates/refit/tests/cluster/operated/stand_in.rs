//! Stand-ins for operators. Each does what its operator documents, and nothing more.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use refit_testkit::{Api, Namespace, eventually};
use serde_json::{Value, json};

use crate::fixture::TIMEOUT;

const JSON: &str = "application/json";

/// A custom resource, and the client of the stand-in that serves it.
#[derive(Clone)]
pub(crate) struct Resource {
    pub api: Api,
    pub path: String,
    /// A controller reference to it.
    pub owner: Value,
    namespace: String,
}

/// Reconciles until it is dropped.
pub(crate) struct StandIn(Arc<AtomicBool>, Option<JoinHandle<()>>);

impl Resource {
    /// Defines the kind too, with no schema. `id` is like `prometheuses.monitoring.coreos.com`.
    pub(crate) fn create(
        here: &Namespace,
        [id, version, kind]: [&str; 3],
        mut object: Value,
    ) -> Self {
        let (api, (plural, group)) = (here.cluster.api().clone(), id.split_once('.').unwrap());
        let schema = json!({"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}});
        let definition = json!({"metadata": {"name": id}, "spec": {
            "group": group, "scope": "Namespaced", "names": {"plural": plural, "kind": kind},
            "versions": [{"name": version, "served": true, "storage": true, "schema": schema}],
        }});
        api.send(
            "POST",
            "/apis/apiextensions.k8s.io/v1/customresourcedefinitions",
            JSON,
            Some(&definition),
        )
        .unwrap();
        let api_version = format!("{group}/{version}");
        (object["apiVersion"], object["kind"]) = (json!(api_version), json!(kind));
        let name = object["metadata"]["name"].as_str().unwrap();
        let path = format!("/apis/{api_version}/namespaces/{}/{plural}/{name}", here.name);
        let created = eventually("the kind to be served", TIMEOUT, || {
            let apply = format!("{path}?fieldManager=helm");
            let (status, body) =
                api.send("PATCH", &apply, "application/apply-patch+yaml", Some(&object)).unwrap();
            (status < 300).then_some(body)
        });
        let uid = &created["metadata"]["uid"];
        let owner = json!({"apiVersion": api_version, "kind": kind, "name": name, "uid": uid, "controller": true});
        Self { api, path, owner, namespace: here.name.clone() }
    }

    pub(crate) fn get(&self) -> Value {
        self.api.get(&self.path)
    }

    /// The path of an object beside it, like `pods/db-0`.
    pub(crate) fn beside(&self, object: &str) -> String {
        let is_core = object.starts_with("pods") || object.starts_with("persistent");
        let group = if is_core { "api/v1" } else { "apis/apps/v1" };
        format!("/{group}/namespaces/{}/{object}", self.namespace)
    }

    /// A write whose failure the next reconciliation makes up for.
    pub(crate) fn write(&self, method: &str, object: &str, body: &Value) {
        let content_type =
            if method == "PATCH" { "application/strategic-merge-patch+json" } else { JSON };
        let _ = self.api.send(method, &self.beside(object), content_type, Some(body));
    }

    pub(crate) fn serve(&self, mut reconcile: impl FnMut(&Self) + Send + 'static) -> StandIn {
        let (resource, is_stopped) = (self.clone(), Arc::new(AtomicBool::new(false)));
        let stopped = Arc::clone(&is_stopped);
        let thread = thread::spawn(move || {
            while !stopped.load(Ordering::Relaxed) {
                reconcile(&resource);
                thread::sleep(Duration::from_millis(300));
            }
        });
        StandIn(is_stopped, Some(thread))
    }

    /// Creates each of the `pods` that is missing, and returns the others.
    pub(crate) fn keep_pods(&self, pods: &[Value]) -> Vec<Value> {
        let existing = pods.iter().filter_map(|pod| {
            let name = pod["metadata"]["name"].as_str().unwrap();
            let found = self.api.try_get(&self.beside(&format!("pods/{name}")));
            if found.is_none() {
                let mut pod = pod.clone();
                pod["metadata"]["ownerReferences"] = json!([self.owner]);
                self.write("POST", "pods", &pod);
            }
            found
        });
        existing.collect()
    }

    #[track_caller]
    pub(crate) fn assert_unmarked(&self) {
        let metadata = self.get()["metadata"].to_string();
        assert!(!metadata.contains("refit.dev") && !metadata.contains("paused\":\""), "{metadata}");
        assert!(!metadata.contains(r#""manager":"refit""#), "{metadata}");
    }
}

impl Drop for StandIn {
    fn drop(&mut self) {
        self.0.store(true, Ordering::Relaxed);
        drop(self.1.take().map(JoinHandle::join));
    }
}

/// Keeps the StatefulSet `db` like `set`, with the resource's `spec.resources` and the size at
/// `storage`. Unless it `grows_claims` itself, it answers a new size as the Prometheus
/// operator does: by deleting the set with its pods.
pub(crate) fn stateful_set_operator(
    resource: &Resource,
    mut set: Value,
    storage: &'static str,
    grows_claims: bool,
) -> StandIn {
    const RESOURCES: &str = "/spec/template/spec/containers/0/resources";
    const SIZE: &str = "/spec/volumeClaimTemplates/0/spec/resources/requests/storage";
    set["metadata"]["ownerReferences"] = json!([resource.owner]);
    resource.serve(move |resource| {
        let own = resource.get();
        if own["spec"]["paused"] == true {
            return;
        }
        let size = own.pointer(storage).unwrap();
        *set.pointer_mut(RESOURCES).unwrap() = own["spec"]["resources"].clone();
        *set.pointer_mut(SIZE).unwrap() = size.clone();
        match resource.api.try_get(&resource.beside("statefulsets/db")) {
            None => resource.write("POST", "statefulsets", &set),
            Some(live) if live.pointer(SIZE) != Some(size) => {
                if grows_claims {
                    let request = json!({"spec": {"resources": {"requests": {"storage": size}}}});
                    resource.write("PATCH", "persistentvolumeclaims/persistence-db-0", &request);
                }
                let policy = if grows_claims { "Orphan" } else { "Foreground" };
                resource.write("DELETE", "statefulsets/db", &json!({"propagationPolicy": policy}));
            }
            Some(live) if live.pointer(RESOURCES) != set.pointer(RESOURCES) => {
                let patch = json!({"spec": {"template": set["spec"]["template"]}});
                resource.write("PATCH", "statefulsets/db", &patch);
            }
            Some(_) => {}
        }
    })
}
