//! Measures the node autoscaler on a real API server whose nodes and pods are only objects: how soon
//! it orders a node, how much memory it takes, and whether it writes while nothing changes.

#![expect(clippy::print_stdout, reason = "the figures are the result")]

use std::process::{Child, Command, Stdio};
use std::thread;
use std::time::{Duration, Instant};

use refit_testkit::{
    Api, Cluster, PodMix, StaticPool, SyntheticCluster, Usage, Version, eventually,
};
use serde_json::{Value, json};

const AUTOSCALERS: &str = "/apis/refit.dev/v1/nodeautoscalers";
const TIMEOUT: Duration = Duration::from_mins(10);

/// Four scans.
const IDLE_FOR: Duration = Duration::from_mins(1);
const ORDERS: u32 = 15;

/// Not a multiple of anything, so that pods arrive in every part of a round.
const BETWEEN_ORDERS: Duration = Duration::from_millis(1370);

fn main() {
    let fixture = Fixture::start(1_000, 30_000);
    fixture.idle();
    let mut times: Vec<_> = (0..ORDERS).map(|number| fixture.order(number)).collect();
    times.sort();
    println!(
        "  from pending pod to order: median {:.2?}, {:.2?} to {:.2?}",
        times[times.len() / 2],
        times[0],
        times[times.len() - 1]
    );
    fixture.memory();
    drop(fixture);

    let fixture = Fixture::start(5_000, 50_000);
    fixture.idle();
    fixture.memory();
}

struct Fixture {
    operator: Child,
    pool: StaticPool,
    cluster: Cluster,
}

impl Fixture {
    /// Returns once every node has been judged.
    fn start(nodes: usize, pods: usize) -> Self {
        println!("{nodes} nodes and {pods} pods");
        let cluster =
            Cluster::builder(Version::V1_34).api_server_only().start().expect("a cluster");
        let (api, backlog) =
            (cluster.api(), SyntheticCluster { nodes, pods, mix: PodMix::Mixed, seed: 1 });
        api.store_all(&backlog.objects().map(|object| running(object, nodes)).collect::<Vec<_>>());
        let pool = StaticPool::create(
            api,
            &(0..nodes).map(|index| format!("node-{index}")).collect::<Vec<_>>(),
        );

        let mut command = Command::new(env!("CARGO_BIN_EXE_refit"));
        command.args(["operator", "--features=nodes", &pool.flag()]);
        command.env("KUBECONFIG", cluster.kubeconfig()).stderr(Stdio::null());
        let fixture = Self { operator: command.spawn().expect("refit starts"), pool, cluster };
        let api = fixture.cluster.api();
        eventually("the definitions", TIMEOUT, || api.try_get(AUTOSCALERS));
        let spec = json!({"minNodes": 1, "maxNodes": 5000, "scaleDown": {"unneededFor": "24h"}});
        let metadata = json!({"name": StaticPool::NAME});
        api.create(AUTOSCALERS, &json!({"apiVersion": "refit.dev/v1", "kind": "NodeAutoscaler", "metadata": metadata, "spec": spec}));
        eventually("a verdict on every node", TIMEOUT, || {
            let judged = api.get(AUTOSCALERS)["items"][0]["status"]["nodes"].as_array()?.len();
            (judged == nodes).then_some(())
        });
        fixture
    }

    fn idle(&self) {
        let before = writes(self.cluster.api());
        assert!(before > 0, "the API server's counters are not understood");
        thread::sleep(IDLE_FOR);
        println!(
            "  writes in an idle minute, but for leases: {}",
            writes(self.cluster.api()) - before
        );
    }

    /// The pod avoids all others, so that it must be checked against them, and fits only a new node.
    fn order(&self, number: u32) -> Duration {
        thread::sleep(BETWEEN_ORDERS * (number % 5));
        let others = json!({"matchExpressions": [{"key": "app", "operator": "Exists"}]});
        let term = json!({"topologyKey": "kubernetes.io/hostname", "labelSelector": others});
        let pod = json!({
            "apiVersion": "v1",
            "kind": "Pod",
            "metadata": {"namespace": "default", "name": format!("loner-{number}"), "labels": {"app": "loner"}},
            "spec": {
                "containers": [{"name": "app", "image": "example.com/app:1"}],
                "affinity": {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}},
            },
            "status": {"conditions": [{"type": "PodScheduled", "status": "False", "reason": "Unschedulable"}]},
        });
        let (before, started) = (self.pool.ordered(), Instant::now());
        self.cluster.api().store(&pod);
        while self.pool.ordered() == before {
            assert!(started.elapsed() < TIMEOUT, "no node was ordered");
            thread::sleep(Duration::from_millis(20));
        }
        let time = started.elapsed();
        assert_eq!(self.pool.ordered(), before + 1);
        time
    }

    fn memory(&self) {
        let usage = Usage::of(self.operator.id()).expect("the operator runs");
        println!("  peak memory: {} MiB", usage.peak_mebibytes);
    }
}

impl Drop for Fixture {
    fn drop(&mut self) {
        let _ = self.operator.kill();
        let _ = self.operator.wait();
    }
}

/// Deals the pods out in order, so that no two of an app share a node, and has them run.
fn running(mut object: Value, nodes: usize) -> Value {
    if object["kind"] == "Pod" {
        let name = object["metadata"]["name"].as_str().unwrap_or_default();
        let index = name
            .split('-')
            .filter_map(|part| part.parse::<usize>().ok())
            .fold(0, |app, replica| app * 50 + replica);
        object["spec"]["nodeName"] = format!("node-{}", index % nodes).into();
        let resources = &object["spec"]["containers"][0]["resources"];
        let container = json!({"name": "app", "ready": true, "state": {"running": {}}, "resources": resources, "allocatedResources": resources["requests"]});
        object["status"] = json!({"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}], "containerStatuses": [container]});
    }
    object
}

fn writes(api: &Api) -> u64 {
    let page = api.get("/metrics");
    let counters = page.as_str().unwrap_or_default().lines().filter(|line| {
        let has_verb = |verb| line.contains(&format!("verb=\"{verb}\""));
        line.starts_with("apiserver_request_total{")
            && ["POST", "PUT", "PATCH", "APPLY", "DELETE"].into_iter().any(has_verb)
            && !line.contains("resource=\"leases\"")
    });
    counters.filter_map(|line| line.rsplit(' ').next()?.parse::<u64>().ok()).sum()
}
