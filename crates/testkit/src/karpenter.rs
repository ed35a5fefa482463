//! A stand-in for Karpenter's controllers for one NodePool, whose machines are real kubelets.
//!
//! It follows Karpenter's documentation. It launches NodeClaims, and marks those as drifted that no
//! longer meet the NodePool's requirements or have another hash. As far as the active budgets allow,
//! it deletes drifted and empty nodes. It launches no replacements, and nothing for pending pods.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard};
use std::thread::{self, JoinHandle, Scope};
use std::time::Duration;

use jiff::tz::Offset;
use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};

use crate::node::ElasticNodes;
use crate::{Api, Cluster, NodeSpec, eventually, merge};

const TICK: Duration = Duration::from_millis(300);
const TIMEOUT: Duration = Duration::from_mins(6);

const ROOT: &str = "/apis/karpenter.sh/v1";
const POOL_LABEL: &str = "karpenter.sh/nodepool";
const INSTANCE_TYPE: &str = "node.kubernetes.io/instance-type";
const HASH: &str = "karpenter.sh/nodepool-hash";
const FINALIZER: &str = "karpenter.sh/termination";

/// Each has 2 cores and 8Gi. Any other type is out of stock.
const ON_OFFER: [&str; 2] = ["m4.large", "m5.large"];

/// Dropping it stops its nodes.
pub struct Karpenter {
    controller: Arc<Controller>,
    thread: Option<JoinHandle<()>>,
}

struct Controller {
    api: Api,
    nodes: Arc<ElasticNodes>,
    node_pool: String,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// By NodeClaim, whose name its node has too: whether it runs, and is not starting or stopping.
    machines: BTreeMap<String, bool>,
    launched: Vec<String>,
    disrupted: Vec<String>,
    lost_pods: Vec<String>,
    most_nodes: usize,
    clock_ahead: SignedDuration,
    disrupts: bool,
    is_closing: bool,
}

impl Karpenter {
    /// Creates a NodePool of `m4.large`, with `changes` merged into its spec, and returns when it has
    /// that many nodes. The cluster must have been built with [`crate::ClusterBuilder::elastic`].
    pub fn start(cluster: &Cluster, node_pool: &str, count: usize, changes: Value) -> Self {
        let api = cluster.api().clone();
        for names in [("NodePool", "nodepools"), ("NodeClaim", "nodeclaims")] {
            api.define_as("Cluster", "karpenter.sh", "v1", names, &json!({}));
        }
        let template = json!({
            "nodeClassRef": {"group": "karpenter.k8s.aws", "kind": "EC2NodeClass", "name": "default"},
            "requirements": [
                {"key": "karpenter.sh/capacity-type", "operator": "In", "values": ["spot", "on-demand"]},
                {"key": INSTANCE_TYPE, "operator": "In", "values": [ON_OFFER[0]]},
            ],
        });
        let mut spec = json!({
            "template": {"spec": template},
            "disruption": {"consolidateAfter": "0s", "budgets": [{"nodes": "100%"}]},
        });
        merge(&mut spec, changes);
        let metadata = json!({"name": node_pool, "annotations": {HASH: "1"}});
        create(&api, "NodePool", &metadata, &spec);
        for number in 1..=count {
            let labels = json!({POOL_LABEL: node_pool, "karpenter.sh/capacity-type": "on-demand"});
            let name = format!("{node_pool}-old{number}");
            let metadata = json!({"name": name, "labels": labels, "annotations": {HASH: "1"}});
            create(&api, "NodeClaim", &metadata, &spec["template"]["spec"]);
        }

        let nodes = Arc::clone(cluster.elastic_nodes().expect("Karpenter adds nodes"));
        let controller = Arc::new(Controller {
            api,
            nodes,
            node_pool: node_pool.into(),
            state: Mutex::default(),
        });
        let thread = thread::spawn({
            let controller = Arc::clone(&controller);
            move || controller.run()
        });
        let this = Self { controller, thread: Some(thread) };
        eventually("the NodePool's first nodes", TIMEOUT, || {
            let claims = this.claims();
            claims.values().all(|claim| is_true(claim, "Initialized")).then_some(())
        });
        this.controller.state().launched.clear();
        this
    }

    /// Until then it leaves drifted and empty nodes alone, so that a test can put pods on them.
    pub fn begin_disrupting(&self) {
        self.controller.state().disrupts = true;
    }

    /// Budgets with a schedule are judged as if it were that much later.
    pub fn advance_clock(&self, hours: i64) {
        self.controller.state().clock_ahead = SignedDuration::from_hours(hours);
    }

    pub fn path(&self) -> String {
        self.controller.path()
    }

    /// By name.
    pub fn claims(&self) -> BTreeMap<String, Value> {
        self.controller.claims().expect("NodeClaims can be listed")
    }

    /// Every NodeClaim that got a machine since the start.
    pub fn launched(&self) -> Vec<String> {
        self.controller.state().launched.clone()
    }

    /// The NodeClaims that it deleted of its own accord.
    pub fn disrupted(&self) -> Vec<String> {
        self.controller.state().disrupted.clone()
    }

    /// The pods that were still on a node when its NodeClaim was deleted.
    pub fn lost_pods(&self) -> Vec<String> {
        self.controller.state().lost_pods.clone()
    }

    /// The most machines that it has had at once.
    pub fn most_nodes(&self) -> usize {
        self.controller.state().most_nodes
    }
}

impl Drop for Karpenter {
    fn drop(&mut self) {
        self.controller.state().is_closing = true;
        drop(self.thread.take().map(JoinHandle::join));
        self.controller.delete(&self.path());
    }
}

impl Controller {
    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().expect("no holder panics")
    }

    fn path(&self) -> String {
        format!("{ROOT}/nodepools/{}", self.node_pool)
    }

    fn claims(&self) -> Option<BTreeMap<String, Value>> {
        let path = format!("{ROOT}/nodeclaims?labelSelector={POOL_LABEL}%3D{}", self.node_pool);
        let list = self.api.probe(&path)?;
        Some(
            items(&list["items"])
                .map(|it| (text(&it["metadata"]["name"]).into(), it.clone()))
                .collect(),
        )
    }

    fn patch(&self, claim: &str, changes: &Value) {
        let path = format!("{ROOT}/nodeclaims/{claim}");
        let _ = self.api.send("PATCH", &path, "application/merge-patch+json", Some(changes));
    }

    fn delete(&self, path: &str) {
        let _ = self.api.send("DELETE", path, "application/json", None);
    }

    fn run(&self) {
        thread::scope(|scope| {
            loop {
                let is_closing = self.state().is_closing;
                match self.claims().zip(self.api.probe(&self.path())) {
                    Some((claims, _)) if is_closing && claims.is_empty() => return,
                    None if is_closing => return,
                    Some((claims, node_pool)) => {
                        // As in Karpenter, this acts on conditions that may be out of date.
                        self.disrupt(&node_pool, &claims);
                        for (name, claim) in &claims {
                            self.reconcile(scope, &node_pool, name, claim);
                        }
                    }
                    None => {}
                }
                thread::sleep(TICK);
            }
        });
    }

    fn reconcile<'a>(
        &'a self,
        scope: &'a Scope<'a, '_>,
        node_pool: &Value,
        name: &str,
        claim: &Value,
    ) {
        let (is_running, is_closing) = {
            let state = self.state();
            (state.machines.get(name).copied(), state.is_closing)
        };
        let (owned, path) = (name.to_owned(), format!("{ROOT}/nodeclaims/{name}"));
        match (is_deleted(claim), is_running) {
            (false, _) if is_closing => self.delete(&path),
            (_, Some(false)) => {}
            (true, Some(true)) => {
                self.state().machines.insert(owned.clone(), false);
                scope.spawn(move || self.stop(&owned));
            }
            (true, None) => self.patch(name, &json!({"metadata": {"finalizers": null}})),
            (false, None) => {
                let Some(labels) = choose_labels(claim) else { return self.give_up(name, &path) };
                let status = status(name, &["Launched"], None);
                let metadata = json!({"labels": labels, "finalizers": [FINALIZER]});
                self.patch(name, &json!({"metadata": metadata, "status": status}));
                let mut state = self.state();
                state.machines.insert(owned.clone(), false);
                state.launched.push(owned.clone());
                state.most_nodes = state.most_nodes.max(state.machines.len());
                scope.spawn(move || self.launch(&owned, &labels));
            }
            (false, Some(true)) => {
                let stages = ["Launched", "Registered", "Initialized", "Consolidatable"];
                let status = status(name, &stages, drift(node_pool, claim));
                if claim["status"] != status {
                    self.patch(name, &json!({"status": status}));
                }
            }
        }
    }

    fn give_up(&self, name: &str, path: &str) {
        let event = json!({
            "metadata": {"generateName": name},
            "involvedObject": {"apiVersion": "karpenter.sh/v1", "kind": "NodeClaim", "name": name},
            "type": "Warning",
            "reason": "InsufficientCapacityError",
            "message": format!("NodeClaim {name} event: insufficient capacity"),
        });
        self.api.create("/api/v1/namespaces/default/events", &event);
        self.delete(path);
    }

    fn launch(&self, name: &str, labels: &Value) {
        let labels = labels.as_object().into_iter().flatten();
        let node = labels.fold(NodeSpec::new(name, 1930, 7000), |it, (k, v)| it.label(k, text(v)));
        let started = node.capped_by_machine().and_then(|node| self.nodes.start(&node));
        self.state().machines.insert(name.to_owned(), true);
        started.expect("a node starts");
    }

    fn stop(&self, name: &str) {
        let stopped = self.nodes.stop(name);
        let mut state = self.state();
        state.machines.remove(name);
        let lost = stopped.iter().flatten().filter(|pod| needs_a_node(pod));
        state.lost_pods.extend(lost.map(|pod| text(&pod["metadata"]["name"]).to_owned()));
    }

    fn disrupt(&self, node_pool: &Value, claims: &BTreeMap<String, Value>) {
        let now = match &*self.state() {
            State { disrupts: true, clock_ahead, .. } => Timestamp::now() + *clock_ahead,
            _ => return,
        };
        let active =
            items(&node_pool["spec"]["disruption"]["budgets"]).filter(|it| is_active(it, now));
        let allowed = active.map(|budget| match text(&budget["nodes"]).strip_suffix('%') {
            Some(percent) => (claims.len() * percent.parse::<usize>().unwrap()).div_ceil(100),
            None => text(&budget["nodes"]).parse().unwrap(),
        });
        let deleting = claims.values().filter(|claim| is_deleted(claim)).count();
        let allowed = allowed.min().unwrap_or(usize::MAX).saturating_sub(deleting);
        let is_candidate = |(name, claim): &(&String, &Value)| {
            let pods =
                || self.api.probe(&format!("/api/v1/pods?fieldSelector=spec.nodeName%3D{name}"));
            let is_empty = || pods().is_some_and(|it| !items(&it["items"]).any(needs_a_node));
            let is_free = |node: Value| {
                node["metadata"]["annotations"]["karpenter.sh/do-not-disrupt"] != "true"
            };
            let consolidates = node_pool["spec"]["disruption"]["consolidateAfter"] != "Never";
            is_true(claim, "Initialized")
                && !is_deleted(claim)
                && (is_true(claim, "Drifted") || (consolidates && is_empty()))
                && self.api.probe(&format!("/api/v1/nodes/{name}")).is_some_and(is_free)
        };
        for (name, _) in claims.iter().filter(is_candidate).take(allowed) {
            self.state().disrupted.push(name.clone());
            self.delete(&format!("{ROOT}/nodeclaims/{name}"));
        }
    }
}

/// The labels of the cheapest machine that meets the NodeClaim's requirements, Spot first.
fn choose_labels(claim: &Value) -> Option<Value> {
    let offers = ["spot", "on-demand"].into_iter().flat_map(|capacity_type| {
        ON_OFFER.map(|size| {
            let mut labels =
                json!({INSTANCE_TYPE: size, "karpenter.sh/capacity-type": capacity_type});
            merge(&mut labels, claim["metadata"]["labels"].clone());
            labels
        })
    });
    offers.into_iter().find(|labels| meets(labels, &claim["spec"]["requirements"]))
}

fn meets(labels: &Value, requirements: &Value) -> bool {
    items(requirements).all(|requirement| {
        assert_eq!(requirement["operator"], "In", "no other operator is modelled");
        items(&requirement["values"]).any(|value| labels[text(&requirement["key"])] == *value)
    })
}

fn drift(node_pool: &Value, claim: &Value) -> Option<&'static str> {
    let requirements = &node_pool["spec"]["template"]["spec"]["requirements"];
    let hash = &claim["metadata"]["annotations"][HASH];
    if hash.is_string() && *hash != node_pool["metadata"]["annotations"][HASH] {
        Some("NodePoolDrifted")
    } else {
        (!meets(&claim["metadata"]["labels"], requirements)).then_some("RequirementsDrifted")
    }
}

fn status(name: &str, stages: &[&str], drift: Option<&str>) -> Value {
    let all = stages.iter().map(|stage| (*stage, *stage)).chain(drift.map(|why| ("Drifted", why)));
    let conditions: Value = all
        .map(|(name, reason)| json!({"type": name, "status": "True", "reason": reason}))
        .collect();
    let node = stages.contains(&"Registered").then_some(name);
    json!({"nodeName": node, "capacity": {"cpu": "2", "memory": "8Gi"}, "conditions": conditions})
}

/// Of cron it knows only numbers and `*`.
fn is_active(budget: &Value, now: Timestamp) -> bool {
    let Some(schedule) = budget["schedule"].as_str() else { return true };
    let duration: SignedDuration = text(&budget["duration"]).parse().expect("a duration");
    assert_eq!(schedule.split(' ').count(), 5, "{schedule} is no schedule");
    (0..duration.as_mins()).any(|ago| {
        let time = Offset::UTC.to_datetime(now - SignedDuration::from_mins(ago));
        let weekday = time.weekday().to_sunday_zero_offset();
        let fields = [time.minute(), time.hour(), time.day(), time.month(), weekday];
        schedule.split(' ').zip(fields).all(|(given, own)| given == "*" || given.parse() == Ok(own))
    })
}

fn is_true(claim: &Value, condition: &str) -> bool {
    items(&claim["status"]["conditions"]).any(|it| it["type"] == condition)
}

fn is_deleted(object: &Value) -> bool {
    object["metadata"]["deletionTimestamp"].is_string()
}

fn needs_a_node(pod: &Value) -> bool {
    !matches!(text(&pod["status"]["phase"]), "Succeeded" | "Failed")
        && items(&pod["metadata"]["ownerReferences"]).all(|owner| owner["kind"] != "DaemonSet")
}

fn create(api: &Api, kind: &str, metadata: &Value, spec: &Value) {
    let object =
        json!({"apiVersion": "karpenter.sh/v1", "kind": kind, "metadata": metadata, "spec": spec});
    api.create(&format!("{ROOT}/{}s", kind.to_lowercase()), &object);
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

fn items(value: &Value) -> impl Iterator<Item = &Value> {
    value.as_array().into_iter().flatten()
}
