//! The clusters that the tests share, and a namespace in one of them for each test.

use std::ops::Deref;
use std::path::Path;
use std::sync::{LazyLock, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use refit_testkit::{
    App, CgroupLimits, Cluster, Namespace, NodeSpec, Version, eventually, kubelets_unavailable,
    skip,
};
use serde_json::{Value, json};

use crate::intercept::delete_leases;
use crate::kill::killed_on;
use crate::parallel;
use crate::run::{Run, Running};

pub(crate) const KINDS: [&str; 3] = ["Deployment", "StatefulSet", "DaemonSet"];
pub(crate) const TIMEOUT: Duration = Duration::from_mins(3);

/// What an [`App`] starts with.
pub(crate) const SMALL: Size = Size { cpu_request: 5, cpu_limit: 100, memory_limit: 32 };
pub(crate) const LARGE: Size = Size { cpu_request: 8, cpu_limit: 200, memory_limit: 64 };

type LazyCluster = LazyLock<Result<Cluster, String>>;

/// Two nodes for any test, and two tainted ones for tests that ask for them.
static CURRENT: LazyCluster = LazyLock::new(|| {
    if let Some(external) = Cluster::from_env() {
        return Ok(external.unwrap());
    }
    // This kubelet grows a file system only when a pod changes.
    let slow_sync = tainted("slow-sync").kubelet_config(json!({"syncFrequency": "1h"}));
    let [n1, n2] = ["n1", "n2"].map(|name| {
        NodeSpec::new(name, 1500, 3072).kubelet_config(json!({"volumeStatsAggPeriod": "5s"}))
    });
    start(Version::V1_34, [n1, n2, tainted("tight"), slow_sync])
});
static OLDEST: LazyCluster =
    LazyLock::new(|| start(Version::V1_33, [NodeSpec::new("n1", 1000, 2048)]));
static TIGHT_NODE: Mutex<()> = Mutex::new(());

fn tainted(name: &str) -> NodeSpec {
    NodeSpec::new(name, 1000, 1024).taint(&format!("{name}:NoSchedule"))
}

/// Pins the app to one of the tainted nodes.
pub(crate) fn on_node(name: &str, app: App) -> App {
    app.pod(
        json!({"nodeSelector": {"kubernetes.io/hostname": name}, "tolerations": [{"key": name}]}),
    )
}

fn start(version: Version, nodes: impl IntoIterator<Item = NodeSpec>) -> Result<Cluster, String> {
    match kubelets_unavailable() {
        Some(reason) => Err(reason),
        None => Ok(nodes
            .into_iter()
            .fold(Cluster::builder(version).disks(), refit_testkit::ClusterBuilder::node)
            .start()
            .unwrap()),
    }
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Needs {
    AnyCluster,
    /// The harness's own nodes and administrator.
    OwnCluster,
    /// The 1000m node, with no other test on it.
    TightNode,
    Kubernetes133,
}

/// A [`TestNamespace`], or an announced early return where the test cannot run.
macro_rules! namespace {
    () => {
        namespace!(AnyCluster)
    };
    ($needs:ident) => {
        match crate::fixture::TestNamespace::new(crate::fixture::Needs::$needs) {
            Some(namespace) => namespace,
            None => return,
        }
    };
}

/// A [`SharedCluster`], or an announced early return where the test cannot run.
macro_rules! cluster {
    ($($needs:ident)?) => { crate::fixture::SharedCluster(namespace!($($needs)?).cluster) };
}

pub(crate) struct TestNamespace {
    namespace: Namespace<'static>,
    tight_node: Option<MutexGuard<'static, ()>>,
}

impl TestNamespace {
    pub(crate) fn new(needs: Needs) -> Option<Self> {
        let shared = match needs {
            Needs::Kubernetes133 => &*OLDEST,

            Needs::AnyCluster | Needs::OwnCluster | Needs::TightNode => &*CURRENT,
        };
        let why_not = match shared {
            Ok(cluster) if cluster.is_external() && needs != Needs::AnyCluster => {
                "it needs the harness's own cluster"
            }
            Ok(cluster) => {
                let tight_node = (needs == Needs::TightNode)
                    .then(|| TIGHT_NODE.lock().unwrap_or_else(PoisonError::into_inner));
                // The last test's pods may still be stopping.
                let on_it = "/api/v1/pods?fieldSelector=spec.nodeName=tight";
                eventually("the tight node to be empty", TIMEOUT, || {
                    (tight_node.is_none() || cluster.api().get(on_it)["items"] == json!([]))
                        .then_some(())
                });
                return Some(Self { namespace: Namespace::create(cluster), tight_node });
            }
            Err(reason) => reason,
        };
        skip(std::thread::current().name().unwrap_or("a cluster test"), why_not);
        None
    }

    pub(crate) fn on_tight_node(&self, app: App) -> App {
        assert!(self.tight_node.is_some());
        on_node("tight", app)
    }
}

impl Deref for TestNamespace {
    type Target = Namespace<'static>;

    fn deref(&self) -> &Self::Target {
        &self.namespace
    }
}

#[derive(Clone, Copy)]
pub(crate) struct SharedCluster(pub &'static Cluster);

impl SharedCluster {
    /// Runs each case in a namespace of its own.
    pub(crate) fn each<T: Send + std::fmt::Debug>(
        self,
        cases: impl IntoIterator<Item = T>,
        run: impl Fn(&Namespace<'static>, T) + Sync,
    ) {
        parallel::each(cases, |case| run(&Namespace::create(self.0), case));
    }
}

/// In millicores and mebibytes.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Size {
    pub cpu_request: u64,
    pub cpu_limit: u64,
    pub memory_limit: u64,
}

impl Size {
    pub(crate) fn flags(self) -> String {
        format!(
            "--requests cpu={}m --limits cpu={}m,memory={}Mi",
            self.cpu_request, self.cpu_limit, self.memory_limit
        )
    }

    pub(crate) fn resources(self) -> Value {
        json!({
            "requests": {"cpu": format!("{}m", self.cpu_request), "memory": "8Mi"},
            "limits": {"cpu": format!("{}m", self.cpu_limit), "memory": format!("{}Mi", self.memory_limit)},
        })
    }

    pub(crate) fn template_patch(self) -> Value {
        json!({"spec": {"template": {"spec": {"containers": [{"name": "app", "resources": self.resources()}]}}}})
    }

    pub(crate) fn cgroup_limits(self) -> CgroupLimits {
        CgroupLimits {
            cpu_millis: Some(self.cpu_limit),
            memory_bytes: Some(self.memory_limit << 20),
        }
    }
}

/// `resize deployment/web` to that size, without asking.
pub(crate) fn resize(app: &App, size: Size) -> String {
    format!("resize {} {} --yes", app.target(), size.flags())
}

/// Runs refit in a namespace, and checks the result.
pub(crate) trait Refit {
    fn start_as(&self, kubeconfig: &Path, arguments: &str, input: &str) -> Running;
    fn start(&self, arguments: &str) -> Running;
    fn pipe(&self, input: &str, arguments: &str) -> Run;

    fn refit(&self, arguments: &str) -> Run {
        self.start(arguments).finish()
    }

    /// Deploys the app so that an older ReplicaSet or revision holds the large size.
    fn deploy_with_history(&self, app: &App);

    /// The template and every pod have the size, the controller has nothing left to do, and no
    /// trace of refit remains on the workload.
    fn assert_settled(&self, app: &App, size: Size);

    fn assert_cgroup_limits(&self, app: &App, size: Size);

    /// Waits until some pod has been given the size.
    fn await_resizing(&self, app: &App, size: Size);

    /// Kills a resize just after the write that holds rollouts.
    fn kill_during_hold(&self, app: &App, size: Size);
}

impl Refit for Namespace<'_> {
    fn start_as(&self, kubeconfig: &Path, arguments: &str, input: &str) -> Running {
        Running::start(kubeconfig, &format!("{arguments} -n {}", self.name), input)
    }

    fn start(&self, arguments: &str) -> Running {
        self.start_as(self.cluster.kubeconfig(), arguments, "")
    }

    fn pipe(&self, input: &str, arguments: &str) -> Run {
        self.start_as(self.cluster.kubeconfig(), arguments, input).finish()
    }

    fn deploy_with_history(&self, app: &App) {
        if app.kind != "Deployment" {
            return self.deploy(app);
        }
        self.deploy(&app.clone().replicas(0).resources(LARGE.resources()));
        // Of two ReplicaSets made in one second, the name would decide which is older.
        std::thread::sleep(Duration::from_millis(1100));
        self.patch(app, &SMALL.template_patch());
        self.await_ready(app);
        self.patch(app, &json!({"spec": {"replicas": self.manifest(app)["spec"]["replicas"]}}));
        self.await_ready(app);
    }

    #[track_caller]
    fn assert_settled(&self, app: &App, size: Size) {
        self.await_ready(app);
        for (name, pod) in self.pods(app) {
            assert_eq!(
                pod["spec"]["containers"][0]["resources"],
                size.resources(),
                "the spec of {name}"
            );
            assert_eq!(
                pod["status"]["containerStatuses"][0]["resources"],
                size.resources(),
                "the status of {name}"
            );
            assert!(
                !pod["status"]["conditions"].to_string().contains("PodResize"),
                "{name} is still resizing"
            );
        }
        if app.kind == "Pod" {
            return;
        }
        let workload = self.get(app);
        assert_eq!(
            workload["spec"]["template"]["spec"]["containers"][0]["resources"],
            size.resources()
        );
        assert_ne!(workload["spec"]["paused"], true);
        assert_ne!(workload["spec"]["updateStrategy"]["type"], "OnDelete");
        let managers = workload["metadata"]["managedFields"].as_array().unwrap();
        assert!(
            managers.iter().all(|entry| entry["manager"] != "refit"),
            "refit still owns fields"
        );
        for object in
            self.list("ReplicaSet", &format!("app={}", app.name)).iter().chain([&workload])
        {
            for mark in ["refit.dev/held-by", "refit.dev/hold", "refit.dev/field-owners"] {
                assert_eq!(object["metadata"]["annotations"][mark], Value::Null);
            }
        }
    }

    #[track_caller]
    fn assert_cgroup_limits(&self, app: &App, size: Size) {
        for pod in self.pods(app).keys() {
            assert_eq!(
                self.cluster.cgroup_limits(&self.name, pod, "app"),
                size.cgroup_limits(),
                "{pod}"
            );
        }
    }

    fn await_resizing(&self, app: &App, size: Size) {
        let has_size = |pod: &Value| pod["spec"]["containers"][0]["resources"] == size.resources();
        eventually("a resized pod", TIMEOUT, || {
            self.pods(app).values().any(has_size).then_some(())
        });
    }

    fn kill_during_hold(&self, app: &App, size: Size) {
        let workload = self.path(app.kind, &app.name);
        killed_on(self, &resize(app, size), move |request| request.path == workload);
        assert!(self.get(app)["metadata"]["annotations"]["refit.dev/held-by"].is_string());
        delete_leases(self);
    }
}
