//! A cluster of node pairs, so that each test has nodes of its own to cordon.

use std::collections::BTreeSet;
use std::sync::{Arc, Condvar, Mutex};

use refit_model::journal::Journal;
use refit_testkit::{
    App, Cluster, ClusterBuilder, Namespace, NodeSpec, Shared, Version, eventually,
};
use serde_json::{Value, json};

use crate::fixture::{Refit, TIMEOUT};
use crate::parallel;

const PAIRS: usize = 10;

/// The shared [`DrainCluster`], or an announced early return where the test cannot run.
macro_rules! drain_cluster {
    () => {
        if refit_testkit::can_run_kubelets() {
            crate::drain::node_pair::DrainCluster::get()
        } else {
            return;
        }
    };
}

pub(super) struct DrainCluster {
    pub cluster: Cluster,
    free: Mutex<BTreeSet<usize>>,
    freed: Condvar,
}

/// A namespace, and two nodes of 1000m that no other test is using.
pub(super) struct NodePair<'a> {
    owner: &'a DrainCluster,
    number: usize,
    here: Namespace<'a>,
    pub old: String,
    pub new: String,
}

impl DrainCluster {
    pub(super) fn get() -> Arc<Self> {
        static SHARED: Shared<DrainCluster> = Shared::new();
        SHARED.get_or_start(|| Self::start(PAIRS))
    }

    /// Starts a cluster that no other test uses.
    pub(super) fn start(pairs: usize) -> Self {
        let nodes_of = |pair: usize| {
            ["old", "new"].map(|age| {
                NodeSpec::new(&format!("{age}-{pair}"), 1000, 1024)
                    .label("pair", &pair.to_string())
                    .label("age", age)
            })
        };
        let builder = (0..pairs)
            .flat_map(nodes_of)
            .fold(Cluster::builder(Version::V1_34).disks(), ClusterBuilder::node);
        Self {
            cluster: builder.start().unwrap(),
            free: Mutex::new((0..pairs).collect()),
            freed: Condvar::new(),
        }
    }

    pub(super) fn pair(&self) -> NodePair<'_> {
        let free = self.freed.wait_while(self.free.lock().unwrap(), |free| free.is_empty());
        let number = free.unwrap().pop_first().unwrap();
        let (old, new) = (format!("old-{number}"), format!("new-{number}"));
        NodePair { owner: self, number, here: Namespace::create(&self.cluster), old, new }
    }

    /// Runs each case on a pair of its own, as many at once as there are pairs.
    pub(super) fn each<T: Send + std::fmt::Debug>(
        &self,
        cases: impl IntoIterator<Item = T>,
        run: impl Fn(&NodePair, T) + Sync,
    ) {
        parallel::each(cases, |case| run(&self.pair(), case));
    }
}

impl NodePair<'_> {
    /// Keeps the app to this pair's nodes.
    pub(super) fn app(&self, kind: &'static str, name: &str, replicas: usize) -> App {
        App::new(kind, name)
            .replicas(replicas)
            .pod(json!({"nodeSelector": {"pair": self.number.to_string()}}))
    }

    pub(super) fn deploy_on_old(&self, apps: &[&App]) {
        self.cordon(&self.new, true);
        apps.iter().for_each(|app| self.submit(app));
        apps.iter().for_each(|app| self.await_ready(app));
        self.cordon(&self.new, false);
    }

    /// Gives the app a Service, and a budget that needs one pod.
    pub(super) fn expose(&self, app: App) -> App {
        self.add("Service", &app.name, app.service());
        self.add_budget(&app.name, &app, json!({"minAvailable": 1}));
        app
    }

    pub(super) fn pod(&self, name: &str) -> Option<Value> {
        self.cluster.api().try_get(&self.path("Pod", name))
    }

    /// The old node's `Cordoned` Events, as text.
    pub(super) fn cordon_events(&self) -> String {
        let about = format!("reason=Cordoned,involvedObject.name={}", self.old);
        self.cluster.api().get(&format!("/api/v1/events?fieldSelector={about}")).to_string()
    }

    pub(super) fn node(&self, name: &str) -> Value {
        self.cluster.api().get(&format!("/api/v1/nodes/{name}"))
    }

    pub(super) fn patch_node(&self, name: &str, patch: &Value) {
        self.cluster.api().merge_patch(&format!("/api/v1/nodes/{name}"), patch);
    }

    /// Waits for the taint to follow.
    pub(super) fn cordon(&self, name: &str, is_cordoned: bool) {
        self.patch_node(name, &json!({"spec": {"unschedulable": is_cordoned}}));
        eventually("the taint", TIMEOUT, || {
            (self.node(name)["spec"]["taints"].is_array() == is_cordoned).then_some(())
        });
    }

    pub(super) fn is_cordoned(&self, name: &str) -> bool {
        self.node(name)["spec"]["unschedulable"] == true
    }

    pub(super) fn drain(&self, flags: &str) -> crate::run::Run {
        self.refit(&format!("drain {} --yes {flags}", self.old))
    }

    /// The ID and the phase of the last operation that was started from this namespace.
    pub(super) fn latest_operation(&self) -> Option<(String, String)> {
        let stored = self
            .cluster
            .api()
            .get("/api/v1/namespaces/refit-system/configmaps?labelSelector=refit.dev/journal");
        let each = stored["items"].as_array()?.iter().filter_map(|stored| {
            let journal = Journal::decode(stored["data"]["journal.json"].as_str()?).ok()?;
            let id = stored["metadata"]["labels"]["refit.dev/journal"].as_str()?.to_owned();
            (journal.origin? == self.name).then_some((
                journal.created,
                id,
                json!(journal.phase).as_str()?.to_owned(),
            ))
        });
        each.max().map(|(_, id, phase)| (id, phase))
    }

    /// Returns once its controller has counted its pods.
    pub(super) fn add_budget(&self, name: &str, app: &App, mut spec: Value) {
        spec["selector"] = json!({"matchLabels": {"app": app.name}});
        self.add("PodDisruptionBudget", name, json!({"spec": spec}));
        eventually("the budget's status", TIMEOUT, || {
            let status =
                self.cluster.api().get(&self.path("PodDisruptionBudget", name))["status"].take();
            (status["expectedPods"] != 0 && status["observedGeneration"] == 1).then_some(())
        });
    }

    /// The app has just the pods that it wants, each with an owner, and on these nodes.
    #[track_caller]
    pub(super) fn assert_on(&self, app: &App, nodes: &[&str]) {
        self.await_ready(app);
        eventually("every pod to be in its Services", TIMEOUT, || {
            self.list("Pod", "!app").is_empty().then_some(())
        });
        for (name, pod) in self.pods(app) {
            assert!(
                nodes.iter().any(|node| pod["spec"]["nodeName"] == *node),
                "{name} is on {}",
                pod["spec"]["nodeName"]
            );
            assert_eq!(
                pod["metadata"]["ownerReferences"].to_string().matches("controller").count(),
                1,
                "{name} has no controller"
            );
            assert!(
                !pod["metadata"]["annotations"].to_string().contains("refit.dev"),
                "{name} is still marked"
            );
        }
    }

    #[track_caller]
    pub(super) fn assert_scale_down_allowed(&self) {
        for node in [&self.old, &self.new] {
            let annotations = self.node(node)["metadata"]["annotations"].to_string();
            assert!(
                !["shield", "autoscaler", "karpenter"]
                    .iter()
                    .any(|word| annotations.contains(word)),
                "{annotations}"
            );
        }
    }
}

impl<'a> std::ops::Deref for NodePair<'a> {
    type Target = Namespace<'a>;

    fn deref(&self) -> &Self::Target {
        &self.here
    }
}

impl Drop for NodePair<'_> {
    fn drop(&mut self) {
        if std::thread::panicking() {
            self.refit("abort --yes --force");
        }
        self.clear();
        eventually("the pods to go", TIMEOUT, || {
            self.cluster.api().delete(&format!("{}?gracePeriodSeconds=0", self.path("Pod", "")));
            self.list("Pod", "").is_empty().then_some(())
        });
        [&self.old, &self.new].into_iter().for_each(|node| self.cordon(node, false));
        self.owner.free.lock().unwrap().insert(self.number);
        self.owner.freed.notify_one();
    }
}
