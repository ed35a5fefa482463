//! A stand-in for Flux's source, kustomize and helm controllers, in one namespace.
//!
//! It follows their documentation: server-side apply with their field managers and labels at every
//! interval, `spec.suspend`, drift detection, `requestedAt`, and revisions in statuses. It builds no
//! overlay, stores no Helm release, prunes nothing and checks no health.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use serde_json::{Value, json};

use crate::{Api, Namespace, Repository, eventually, merge};

const INTERVAL: Duration = Duration::from_millis(700);
const SOURCE: (&str, &str, &str) =
    ("source.toolkit.fluxcd.io/v1", "GitRepository", "gitrepositories");
const KUSTOMIZATION: (&str, &str, &str) =
    ("kustomize.toolkit.fluxcd.io/v1", "Kustomization", "kustomizations");
const RELEASE: (&str, &str, &str) = ("helm.toolkit.fluxcd.io/v2", "HelmRelease", "helmreleases");

/// Serves the `GitRepository` and the Kustomization `shop`, and any HelmRelease `shop` that this
/// applies, until it is dropped.
pub struct Flux {
    is_stopped: Arc<AtomicBool>,
    thread: Option<JoinHandle<()>>,
}

struct Controllers<Chart> {
    api: Api,
    namespace: String,
    repository: Repository,
    chart: Chart,
    /// The values of the last upgrade.
    released: Value,
}

impl Flux {
    /// Installs the custom resources, with no schema.
    pub fn define(api: &Api) {
        for (api_version, kind, plural) in [SOURCE, KUSTOMIZATION, RELEASE] {
            let (group, version) = api_version.split_once('/').expect("it has a group");
            api.define_as("Namespaced", group, version, (kind, plural), &json!({"status": {}}));
        }
    }

    /// `chart` renders a HelmRelease's values.
    pub fn start(
        here: &Namespace,
        repository: &Repository,
        chart: impl Fn(&Value) -> Value + Send + 'static,
    ) -> Self {
        let (api, namespace) = (here.cluster.api().clone(), here.name.clone());
        Self::define(&api);
        let source = json!({"url": repository.url(), "ref": {"branch": "main"}});
        let kustomization = json!({"path": "./", "sourceRef": {"kind": SOURCE.1, "name": "shop"}});
        for (resource, spec) in [(SOURCE, source), (KUSTOMIZATION, kustomization)] {
            let object = json!({"apiVersion": resource.0, "kind": resource.1, "metadata": {"name": "shop"}, "spec": spec});
            api.create(path(resource, &namespace).trim_end_matches("/shop"), &object);
        }
        let repository = repository.clone();
        let mut controllers =
            Controllers { api, namespace, repository, chart, released: Value::Null };
        let is_stopped = Arc::new(AtomicBool::new(false));
        let stop = Arc::clone(&is_stopped);
        let thread = thread::spawn(move || {
            while !stop.load(Ordering::Relaxed) {
                controllers.reconcile();
                thread::sleep(INTERVAL);
            }
        });
        Self { is_stopped, thread: Some(thread) }
    }

    /// The API path of the Kustomization or the HelmRelease.
    pub fn path(here: &Namespace, kind: &str) -> String {
        path(if kind == RELEASE.1 { RELEASE } else { KUSTOMIZATION }, &here.name)
    }

    /// Returns once every controller has run from start to end.
    pub fn await_interval(here: &Namespace) {
        let (api, source) = (here.cluster.api(), path(SOURCE, &here.name));
        for round in ["first", "second", "third"] {
            let requested = json!({"reconcile.fluxcd.io/requestedAt": round});
            api.merge_patch(&source, &json!({"metadata": {"annotations": requested}}));
            eventually("Flux to fetch", Duration::from_mins(3), || {
                let source = api.get(&source);
                let requested =
                    &source["metadata"]["annotations"]["reconcile.fluxcd.io/requestedAt"];
                (source["status"]["lastHandledReconcileAt"] == *requested).then_some(())
            });
        }
    }
}

impl Drop for Flux {
    fn drop(&mut self) {
        self.is_stopped.store(true, Ordering::Relaxed);
        self.thread.take().map(JoinHandle::join);
    }
}

fn path((api_version, _, plural): (&str, &str, &str), namespace: &str) -> String {
    format!("/apis/{api_version}/namespaces/{namespace}/{plural}/shop")
}

impl<Chart: Fn(&Value) -> Value> Controllers<Chart> {
    fn reconcile(&mut self) {
        let source = self.api.get(&path(SOURCE, &self.namespace));
        let commit = self.repository.head();
        let revision = format!("main@sha1:{commit}");
        let requested = &source["metadata"]["annotations"]["reconcile.fluxcd.io/requestedAt"];
        let status =
            json!({"artifact": {"revision": revision}, "lastHandledReconcileAt": requested});
        self.set_status(SOURCE, &source, status);

        if let Some(kustomization) = self.unless_suspended(KUSTOMIZATION) {
            let text = self.repository.git(&format!("show {commit}:{}", Repository::MANIFESTS));
            let objects: Vec<Value> = serde_saphyr::from_multiple(&text).expect("it is YAML");
            let entries: Vec<_> = objects.iter().map(|it| self.inventory_entry(it)).collect();
            let refusal = objects.into_iter().find_map(|it| self.apply("kustomize", it).err());
            let ready = json!({"type": "Ready", "status": if refusal.is_some() { "False" } else { "True" }, "message": refusal});
            let status = json!({"lastAttemptedRevision": revision, "inventory": {"entries": entries}, "conditions": [ready]});
            self.set_status(KUSTOMIZATION, &kustomization, status);
        }
        if let Some(release) = self.unless_suspended(RELEASE) {
            let spec = &release["spec"];
            if spec["values"] != self.released || spec["driftDetection"]["mode"] == "enabled" {
                self.apply("helm", (self.chart)(&spec["values"])).expect("the chart is valid");
                self.released = spec["values"].clone();
            }
            self.set_status(RELEASE, &release, json!({}));
        }
    }

    fn unless_suspended(&self, resource: (&str, &str, &str)) -> Option<Value> {
        self.api
            .try_get(&path(resource, &self.namespace))
            .filter(|it| it["spec"]["suspend"] != true)
    }

    fn set_status(&self, resource: (&str, &str, &str), seen: &Value, mut status: Value) {
        status["observedGeneration"] = seen["metadata"]["generation"].clone();
        let path = format!("{}/status", path(resource, &self.namespace));
        self.api.merge_patch(&path, &json!({"status": status}));
    }

    fn inventory_entry(&self, object: &Value) -> Value {
        let [api_version, kind, name] = identity(object);
        let (group, version) = api_version.split_once('/').unwrap_or(("", &api_version));
        json!({"id": format!("{}_{name}_{group}_{kind}", self.namespace), "v": version})
    }

    fn apply(&self, controller: &str, mut object: Value) -> Result<(), String> {
        let ([api_version, kind, name], namespace) = (identity(&object), &self.namespace);
        let label = |part| format!("{controller}.toolkit.fluxcd.io/{part}");
        let labels = json!({label("name"): "shop", label("namespace"): namespace});
        merge(&mut object, json!({"metadata": {"labels": labels}}));
        let path = format!(
            "/apis/{api_version}/namespaces/{namespace}/{}s/{name}?force=true&fieldManager={controller}-controller",
            kind.to_lowercase()
        );
        match self.api.send("PATCH", &path, "application/apply-patch+yaml", Some(&object)) {
            Ok((200..300, _)) => Ok(()),
            reply => Err(format!("{kind}/{namespace}/{name} dry-run failed: {reply:?}")),
        }
    }
}

fn identity(object: &Value) -> [String; 3] {
    [&object["apiVersion"], &object["kind"], &object["metadata"]["name"]]
        .map(|value| value.as_str().expect("a manifest has it").to_owned())
}
