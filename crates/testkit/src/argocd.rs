//! A real Argo CD in core mode: the application controller, the repo server and Redis.

use std::fs;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result};
use serde_json::{Value, json};

use crate::sandbox::Daemon;
use crate::{Cluster, Namespace, Repository, eventually, merge, tools};

const TIMEOUT: Duration = Duration::from_mins(4);
const INSTANCE_LABEL: &str = "app.kubernetes.io/instance";

/// How Argo CD tells which objects are an application's.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Tracking {
    Label,
    Annotation,
}

/// A cluster with nodes can run one for each kind of [`Tracking`]. It ends with the cluster.
pub struct ArgoCd {
    namespace: String,
    _daemons: [Daemon; 3],
}

/// An application with automated sync, pruning and self-heal, and a Git repository of its own.
pub struct Application<'a> {
    destination: &'a Namespace<'a>,
    path: String,
    pub repository: Repository,
}

impl ArgoCd {
    pub fn start(cluster: &Cluster, tracking: Tracking) -> Result<Self> {
        let plane = cluster.control_plane().context("the harness did not start the cluster")?;
        // The ports are fixed, and the controller's metrics listen on every address.
        plane.sandbox.network_namespace().context("Argo CD needs a cluster with nodes")?;
        let (method, first_port) = match tracking {
            Tracking::Label => ("label", 8100),
            Tracking::Annotation => ("annotation", 8110),
        };
        let [redis, repo, repo_metrics, metrics, commits] = [0, 1, 2, 3, 4].map(|n| first_port + n);
        let namespace = format!("argocd-{method}");
        install(cluster, &namespace, method);

        let home = cluster.state().fresh_path("argocd");
        fs::create_dir(&home)?;
        let path = tools::path_with_renderers()?;
        let spawn = |name: &'static str, program: PathBuf, arguments: &str| {
            let mut command = plane.sandbox.command(program);
            command.args(arguments.split_whitespace()).envs([("HOME", &home), ("TMPDIR", &home)]);
            command.env("KUBECONFIG", &plane.inner_kubeconfig).env("ARGOCD_BINARY_NAME", name);
            command.env("PATH", &path);
            command.env("ARGOCD_ASK_PASS_SOCK", home.join("askpass"));
            command.env("REDIS_SERVER", format!("127.0.0.1:{redis}"));
            command.envs([("ARGOCD_GPG_ENABLED", "false"), ("ARGOCD_FAKE_IN_CLUSTER", "true")]);
            Daemon::spawn(name, &mut command, home.join(name).with_extension("log"))
        };
        let is_healthy =
            |port| cluster.fetch(port, "/healthz").is_some_and(|reply| reply.contains("200 OK"));

        let flags = format!("--bind 127.0.0.1 --port {redis} --dir {}", home.display());
        let cache = spawn("redis-server", tools::redis()?, &flags)?;
        let flags = format!(
            "--address 127.0.0.1 --port {repo} --disable-tls \
             --metrics-address 127.0.0.1 --metrics-port {repo_metrics}"
        );
        let mut repo_server = spawn("argocd-repo-server", tools::argocd()?, &flags)?;
        repo_server.wait_until(|| is_healthy(repo_metrics))?;
        // By default self-heal backs off to five minutes, which would spare all but a test's first case.
        let flags = format!(
            "--namespace {namespace} --repo-server 127.0.0.1:{repo} --repo-server-plaintext \
             --commit-server 127.0.0.1:{commits} --metrics-port {metrics} --self-heal-timeout-seconds 1"
        );
        let mut controller = spawn("argocd-application-controller", tools::argocd()?, &flags)?;
        controller.wait_until(|| is_healthy(metrics))?;
        Ok(Self { namespace, _daemons: [cache, repo_server, controller] })
    }

    /// Makes an application named after the namespace, and returns once it is synced and healthy.
    pub fn deploy<'a>(&self, here: &'a Namespace<'a>, manifests: &[Value]) -> Application<'a> {
        let repository = Repository::create(here.cluster);
        repository.commit_manifests(manifests.iter().map(|it| as_chart(it, &here.name)));
        self.deploy_from(here, repository, json!({"path": "."}))
    }

    /// As [`Self::deploy`]. `source` has the `path`, and any other field of the Application's source.
    pub fn deploy_from<'a>(
        &self,
        here: &'a Namespace<'a>,
        repository: Repository,
        mut source: Value,
    ) -> Application<'a> {
        let all = format!("/apis/argoproj.io/v1alpha1/namespaces/{}/applications", self.namespace);
        merge(&mut source, json!({"repoURL": repository.url(), "targetRevision": "main"}));
        let application =
            Application { destination: here, path: format!("{all}/{}", here.name), repository };
        let spec = json!({
            "project": "default",
            "source": source,
            "destination": {"server": "https://kubernetes.default.svc", "namespace": here.name},
            "syncPolicy": {"automated": {"prune": true, "selfHeal": true}},
        });
        here.cluster.api().create(&all, &custom("Application", &here.name, &spec));
        application.await_synced();
        application
    }
}

impl Application<'_> {
    /// Commits the manifests, and has Argo CD look at once.
    pub fn commit(&self, manifests: &[Value]) {
        let release = &self.destination.name;
        self.repository.commit_manifests(manifests.iter().map(|it| as_chart(it, release)));
        self.refresh();
    }

    /// Merges `changes` into the Application.
    pub fn patch(&self, changes: &Value) {
        self.destination.cluster.api().merge_patch(&self.path, changes);
    }

    /// Returns once Argo CD has compared the cluster with Git again, and has no sync under way.
    pub fn refresh(&self) {
        self.patch(&json!({"metadata": {"annotations": {"argocd.argoproj.io/refresh": "normal"}}}));
        eventually("Argo CD to refresh", TIMEOUT, || {
            let application = self.get();
            let is_retrying = application["status"]["operationState"]["retryCount"].is_number();
            (application["metadata"]["annotations"]["argocd.argoproj.io/refresh"].is_null()
                && (application["operation"].is_null() || is_retrying))
                .then_some(())
        });
    }

    /// Waits until the cluster is healthy, and as the latest commit has it.
    pub fn await_synced(&self) {
        let head = self.repository.head();
        eventually("the application to be synced and healthy", TIMEOUT, || {
            let status = &self.get()["status"];
            (status["sync"]["revision"] == head
                && status["sync"]["status"] == "Synced"
                && status["health"]["status"] == "Healthy")
                .then_some(())
        });
    }

    pub fn get(&self) -> Value {
        self.destination.cluster.api().get(&self.path)
    }

    /// The windows of its project that name it.
    pub fn sync_windows(&self) -> Vec<Value> {
        let (all, name) = self.path.rsplit_once("/applications/").expect("it is an application");
        let project = self.get()["spec"]["project"].take();
        let path = format!("{all}/appprojects/{}", project.as_str().expect("it has a project"));
        let windows = self.destination.cluster.api().get(&path)["spec"]["syncWindows"].take();
        let windows = windows.as_array().into_iter().flatten();
        windows
            .filter(|window| window["applications"].to_string().contains(name))
            .cloned()
            .collect()
    }
}

impl Drop for Application<'_> {
    fn drop(&mut self) {
        let _ = self.destination.cluster.api().send("DELETE", &self.path, "application/json", None);
    }
}

/// A Helm chart puts the release's name in selectors and templates, so pods and claims inherit it.
fn as_chart(manifest: &Value, release: &str) -> Value {
    let (mut manifest, labels) = (manifest.clone(), json!({INSTANCE_LABEL: release}));
    merge(&mut manifest, json!({"metadata": {"labels": labels}}));
    if manifest["spec"]["template"].is_object() {
        let spec = json!({"selector": {"matchLabels": labels}, "template": {"metadata": {"labels": labels}}});
        merge(&mut manifest["spec"], spec);
    }
    manifest
}

fn custom(kind: &str, name: &str, spec: &Value) -> Value {
    json!({"apiVersion": "argoproj.io/v1alpha1", "kind": kind, "metadata": {"name": name}, "spec": spec})
}

/// The definitions have no schema, as the program's package does not include Argo CD's own.
fn install(cluster: &Cluster, namespace: &str, tracking: &str) {
    let api = cluster.api();
    for kind in ["Application", "AppProject"] {
        api.define("argoproj.io", "v1alpha1", kind);
    }
    api.create("/api/v1/namespaces", &json!({"metadata": {"name": namespace}}));
    let metadata = |name| json!({"name": name, "labels": {"app.kubernetes.io/part-of": "argocd"}});
    let settings = json!({
        "application.resourceTrackingMethod": tracking,
        "resource.customizations.ignoreResourceUpdates.all": "jsonPointers: [/status]",
        "resource.exclusions": "[{apiGroups: ['*'], kinds: [Endpoints, EndpointSlice, Lease]}]",
    });
    let core = format!("/api/v1/namespaces/{namespace}");
    api.create(
        &format!("{core}/configmaps"),
        &json!({"metadata": metadata("argocd-cm"), "data": settings}),
    );
    api.create(
        &format!("{core}/secrets"),
        &json!({"metadata": metadata("argocd-secret"), "stringData": {"server.secretkey": "test"}}),
    );
    let anywhere =
        json!({"sourceRepos": ["*"], "destinations": [{"server": "*", "namespace": "*"}]});
    api.create(
        &format!("/apis/argoproj.io/v1alpha1/namespaces/{namespace}/appprojects"),
        &custom("AppProject", "default", &anywhere),
    );
}
