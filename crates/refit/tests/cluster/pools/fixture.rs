//! A cloud of its own for each test, with its nodes in one shared Kubernetes cluster.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use refit_testkit::{App, Cloud, Cluster, Namespace, PoolSpec, Provider, Shared, Version};
use serde_json::json;

use crate::intercept::delete_system_lease;
use crate::parallel;
use crate::run::{Run, Running};

pub(super) const PROVIDERS: [Provider; 4] =
    [Provider::Aks, Provider::Eks, Provider::Gke, Provider::ClusterApi];

/// Cluster API copies only labels under this domain to nodes.
pub(super) const FIXTURE_LABEL: &str = "node.cluster.x-k8s.io/fixture";

static FIXTURES: AtomicUsize = AtomicUsize::new(0);

/// The shared cluster, or with `own` a new one. Where kubelets cannot run, the test returns early.
macro_rules! elastic_cluster {
    (own) => {
        if refit_testkit::can_run_kubelets() {
            crate::pools::fixture::own_cluster()
        } else {
            return;
        }
    };
    () => {
        if refit_testkit::can_run_kubelets() { crate::pools::fixture::cluster() } else { return }
    };
}

pub(super) fn cluster() -> Arc<Cluster> {
    static SHARED: Shared<Cluster> = Shared::new();
    SHARED.get_or_start(own_cluster)
}

pub(super) fn own_cluster() -> Cluster {
    Cluster::builder(Version::V1_34).elastic().start().unwrap()
}

pub(super) fn on_each_provider(run: impl Fn(Provider) + Sync) {
    parallel::each(PROVIDERS, run);
}

pub(super) struct PoolFixture<'a> {
    pub here: Namespace<'a>,
    pub cloud: Cloud,
    /// The pool that it starts with, and the name that a migration gives its successor.
    pub old: String,
    pub new: String,
}

impl<'a> PoolFixture<'a> {
    pub(super) fn new(cluster: &'a Cluster, provider: Provider, count: u32) -> Self {
        Self::with(cluster, provider, count, |pool| pool)
    }

    pub(super) fn with(
        cluster: &'a Cluster,
        provider: Provider,
        count: u32,
        adjust: impl Fn(PoolSpec) -> PoolSpec,
    ) -> Self {
        let stem = format!("s{}pool", FIXTURES.fetch_add(1, Ordering::Relaxed));
        let size = match provider {
            Provider::Aks => "Standard_D2_v2",
            Provider::Eks => "m4.large",
            Provider::Gke => "n1-standard-2",
            Provider::ClusterApi => "small",
        };
        let pool = adjust(PoolSpec::new(&stem, size, count).label(FIXTURE_LABEL, &stem));
        Self {
            here: Namespace::create(cluster),
            cloud: Cloud::start(cluster, provider, &[pool]),
            new: format!("{stem}2"),
            old: stem,
        }
    }

    /// A web server that runs only on this fixture's nodes.
    pub(super) fn app(&self, name: &str, replicas: usize) -> App {
        App::new("Deployment", name)
            .replicas(replicas)
            .web_server()
            .pod(json!({"nodeSelector": {FIXTURE_LABEL: self.old}}))
    }

    pub(super) fn start(&self, arguments: &str) -> Running {
        let arguments = format!("{arguments} -n {}", self.here.name);
        Running::start_with(&self.cloud.env(), self.here.cluster.kubeconfig(), &arguments, "")
    }

    /// Names no provider, as `resume` and `abort` need none named.
    pub(super) fn refit_without_provider(&self, arguments: &str) -> Run {
        self.start(arguments).finish()
    }

    /// Saves waiting for the lease of a process that is known to be dead.
    pub(super) fn delete_lease(&self, id: &str) {
        delete_system_lease(self.here.cluster, id);
    }

    pub(super) fn refit(&self, arguments: &str) -> Run {
        self.refit_without_provider(&format!("{arguments} {}", self.cloud.flag()))
    }

    pub(super) fn migration(&self) -> String {
        format!("migrate {} --to-size {} --yes", self.old, self.cloud.sizes()[1])
    }

    /// Exactly these pools exist, no pod was lost with a node, and the app is ready on the first pool.
    #[track_caller]
    pub(super) fn assert_has(&self, pools: &[&str], app: &App) {
        let mut expected = pools.to_vec();
        expected.sort_unstable();
        assert_eq!(self.cloud.pools().into_keys().collect::<Vec<_>>(), expected);
        assert_eq!(self.cloud.lost_pods(), [""; 0]);
        self.here.await_ready(app);
        let nodes = self.cloud.nodes(pools[0]);
        for (name, pod) in self.here.pods(app) {
            assert!(
                nodes.iter().any(|node| pod["spec"]["nodeName"] == **node),
                "{name} is elsewhere"
            );
            assert!(pod["metadata"]["ownerReferences"].is_array(), "{name} has no owner");
        }
        for name in &nodes {
            let node = self.here.cluster.api().get(&format!("/api/v1/nodes/{name}"));
            assert_ne!(node["spec"]["unschedulable"], true, "{name} is cordoned");
            assert!(
                !node["metadata"]["annotations"].to_string().contains("refit.dev"),
                "{name} is still marked"
            );
        }
    }
}

impl Drop for PoolFixture<'_> {
    fn drop(&mut self) {
        self.here.kubectl("delete deployments --all", "");
    }
}
