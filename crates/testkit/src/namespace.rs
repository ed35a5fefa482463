//! A namespace of one test's own, and the apps in it.

use std::collections::BTreeMap;
use std::io::Write;
use std::process::{self, Command, Stdio};
use std::time::Duration;

use serde_json::{Value, json};

use crate::command::CommandExt;
use crate::{App, Cluster, Tool, eventually, tool};

/// Generous, as many tests share few cores. Only a failing test waits this long.
const TIMEOUT: Duration = Duration::from_mins(4);

/// Its pods end when it is dropped.
pub struct Namespace<'a> {
    pub cluster: &'a Cluster,
    pub name: String,
}

impl<'a> Namespace<'a> {
    pub fn create(cluster: &'a Cluster) -> Self {
        Self::with_metadata(cluster, &json!({"generateName": "refit-test-"}))
    }

    /// For a cluster that no other test uses.
    pub fn named(cluster: &'a Cluster, name: &str) -> Self {
        Self::with_metadata(cluster, &json!({"name": name}))
    }

    fn with_metadata(cluster: &'a Cluster, metadata: &Value) -> Self {
        let created = cluster.api().create("/api/v1/namespaces", &json!({"metadata": metadata}));
        let namespace = Self {
            cluster,
            name: created["metadata"]["name"].as_str().expect("it has a name").to_owned(),
        };
        eventually("the default service account", TIMEOUT, || {
            cluster.api().try_get(&namespace.path("ServiceAccount", "default"))
        });
        namespace
    }

    /// The path of an object, or with an empty name that of its collection.
    pub fn path(&self, kind: &str, name: &str) -> String {
        let group = match kind {
            "Deployment" | "StatefulSet" | "DaemonSet" | "ReplicaSet" | "ControllerRevision" => {
                "apis/apps/v1"
            }
            "Role" | "RoleBinding" => "apis/rbac.authorization.k8s.io/v1",
            "PodDisruptionBudget" => "apis/policy/v1",
            "HorizontalPodAutoscaler" => "apis/autoscaling/v2",
            "Job" | "CronJob" => "apis/batch/v1",
            "Lease" => "apis/coordination.k8s.io/v1",
            _ => "api/v1",
        };
        format!("/{group}/namespaces/{}/{}s/{name}", self.name, kind.to_lowercase())
            .trim_end_matches('/')
            .to_owned()
    }

    pub fn add(&self, kind: &str, name: &str, mut object: Value) -> Value {
        object["metadata"]["name"] = name.into();
        self.cluster.api().create(&self.path(kind, ""), &object)
    }

    pub fn list(&self, kind: &str, selector: &str) -> Vec<Value> {
        let list =
            self.cluster.api().get(&format!("{}?labelSelector={selector}", self.path(kind, "")));
        list["items"].as_array().cloned().unwrap_or_default()
    }

    pub fn manifest(&self, app: &App) -> Value {
        app.manifest(self.cluster.image())
    }

    pub fn get(&self, app: &App) -> Value {
        self.cluster.api().get(&self.path(app.kind, &app.name))
    }

    pub fn patch(&self, app: &App, changes: &Value) {
        self.cluster.api().strategic_patch(&self.path(app.kind, &app.name), changes);
    }

    /// Creates the app without waiting for it.
    pub fn submit(&self, app: &App) {
        self.add(app.kind, &app.name, self.manifest(app));
    }

    pub fn deploy(&self, app: &App) {
        self.submit(app);
        self.await_ready(app);
    }

    /// Waits until the app has just the pods that it wants, all up to date and ready.
    pub fn await_ready(&self, app: &App) {
        eventually(&format!("{} to be ready", app.target()), TIMEOUT, || {
            let (object, pods) = (self.get(app), self.list("Pod", &format!("app={}", app.name)));
            let count = |value: &Value| value.as_u64().unwrap_or(0);
            let status = &object["status"];
            let (wanted, updated) = match app.kind {
                "Pod" => (1, 1),
                "DaemonSet" => (
                    count(&status["desiredNumberScheduled"]).max(1),
                    count(&status["updatedNumberScheduled"]),
                ),
                "ReplicaSet" => (count(&object["spec"]["replicas"]), count(&status["replicas"])),
                _ => (count(&object["spec"]["replicas"]), count(&status["updatedReplicas"])),
            };
            let is_observed = app.kind == "Pod"
                || status["observedGeneration"] == object["metadata"]["generation"];
            (is_observed
                && updated == wanted
                && pods.len() as u64 == wanted
                && pods.iter().all(is_ready))
            .then_some(())
        });
    }

    /// The app's pods that are not terminating, by name.
    pub fn pods(&self, app: &App) -> BTreeMap<String, Value> {
        let pods = self.list("Pod", &format!("app={}", app.name)).into_iter();
        let staying = pods.filter(|pod| pod["metadata"]["deletionTimestamp"].is_null());
        staying
            .map(|pod| (pod["metadata"]["name"].as_str().unwrap_or_default().to_owned(), pod))
            .collect()
    }

    /// The runtime's ID of every container, by pod. Any restart or replacement changes it.
    pub fn container_ids(&self, app: &App) -> BTreeMap<String, Vec<String>> {
        let ids = |pod: &Value| {
            let statuses = ["containerStatuses", "initContainerStatuses"]
                .map(|list| pod["status"][list].as_array());
            let ids = statuses
                .into_iter()
                .flatten()
                .flatten()
                .filter_map(|status| status["containerID"].as_str());
            ids.map(str::to_owned).collect()
        };
        self.pods(app).iter().map(|(name, pod)| (name.clone(), ids(pod))).collect()
    }

    /// Runs the shell script in the pod, and returns what it printed.
    #[track_caller]
    pub fn exec(&self, pod: &str, script: &str) -> String {
        self.kubectl(&format!("exec --stdin {pod} -- sh -e"), script)
    }

    /// Runs kubectl here, with `input` on its standard input. The arguments are split at spaces.
    #[track_caller]
    pub fn kubectl(&self, arguments: &str, input: &str) -> String {
        let mut command = self.cluster.kubectl();
        command.args(["--namespace", &self.name]).args(arguments.split(' '));
        let mut child = command
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .spawn()
            .expect("kubectl starts");
        child
            .stdin
            .take()
            .expect("stdin is piped")
            .write_all(input.as_bytes())
            .expect("kubectl reads its input");
        let process::Output { status, stdout, stderr } =
            child.wait_with_output().expect("kubectl ends");
        assert!(status.success(), "kubectl {arguments}: {}", String::from_utf8_lossy(&stderr));
        String::from_utf8_lossy(&stdout).into_owned()
    }

    /// The program's output. The arguments are split at spaces.
    #[track_caller]
    pub fn run(&self, program: Tool, arguments: &str) -> String {
        let mut command = Command::new(tool(program).expect("it can be installed"));
        command.env("KUBECONFIG", self.cluster.kubeconfig()).env("HELM_NAMESPACE", &self.name);
        command.env("HELM_CACHE_HOME", self.cluster.state().fresh_path("helm-cache"));
        match command.args(arguments.split(' ')).run() {
            Ok(output) => output,
            Err(error) => panic!("{arguments}: {error:#}"),
        }
    }
}

fn is_ready(pod: &Value) -> bool {
    let mut conditions = pod["status"]["conditions"].as_array().into_iter().flatten();
    pod["metadata"]["deletionTimestamp"].is_null()
        && conditions.any(|found| found["type"] == "Ready" && found["status"] == "True")
}

impl Namespace<'_> {
    /// Deletes all that could run a pod, without waiting and without a panic.
    pub fn clear(&self) {
        for kind in ["Deployment", "StatefulSet", "DaemonSet", "ReplicaSet", "Job", "Pod"] {
            self.try_delete(&format!("{}?propagationPolicy=Background", self.path(kind, "")));
        }
    }

    fn try_delete(&self, path: &str) {
        let _ = self.cluster.api().send("DELETE", path, "application/json", None);
    }
}

impl Drop for Namespace<'_> {
    fn drop(&mut self) {
        if self.cluster.is_external() {
            self.try_delete(&format!("/api/v1/namespaces/{}", self.name));
        } else {
            // Deleting a namespace takes over a hundred requests, and the cluster is thrown away.
            self.clear();
        }
    }
}
