//! Empties a node under HTTP load in several ways, and counts the requests that fail.
//!
//! An argument keeps only the cases whose names contain it.

#![expect(clippy::print_stdout, reason = "the figures are the result")]

use std::process::Command;
use std::time::{Duration, Instant};
use std::{env, thread};

use refit_testkit::{App, Cluster, ClusterBuilder, Namespace, NodeSpec, Traffic, Version};
use serde_json::json;

const ROUNDS: usize = 5;

/// Deploys web servers while only the old node takes pods.
type Workloads = fn(&Namespace) -> Vec<App>;

/// Empties the node, and returns whether it succeeded.
type Method = fn(&Namespace, &str) -> bool;

const CASES: [(&str, Workloads, Method); 6] = [
    ("kubectl drain --timeout 30s", three_apps, kubectl_drain),
    ("cordon, rollout restart, wait, drain", three_apps, restart_first),
    ("refit drain --deregistration-delay 0", three_apps, refit_without_delay),
    ("refit drain", three_apps, refit),
    ("under a NetworkPolicy: kubectl", pair_under_a_policy, kubectl_drain),
    ("under a NetworkPolicy: refit", pair_under_a_policy, refit),
];

fn main() {
    let filter = env::args().skip(1).find(|word| !word.starts_with('-')).unwrap_or_default();
    let nodes = ["old", "new"].map(|name| NodeSpec::new(name, 1000, 2048));
    let cluster =
        nodes.into_iter().fold(Cluster::builder(Version::V1_34), ClusterBuilder::node).start();
    let cluster = cluster.unwrap_or_else(|error| panic!("the cluster did not start: {error:#}"));
    println!("{ROUNDS} rounds; failed requests are per round and app");
    println!("{:38} {:>8} {:>14} {:>8}  failed requests", "method", "median", "range", "emptied");
    for (name, workloads, method) in CASES.into_iter().filter(|case| case.0.contains(&filter)) {
        let mut rounds: Vec<_> = (0..ROUNDS).map(|_| round(&cluster, workloads, method)).collect();
        rounds.sort_by(|a, b| a.0.total_cmp(&b.0));
        let (median, range) =
            (rounds[ROUNDS / 2].0, format!("{:.1}-{:.1} s", rounds[0].0, rounds[ROUNDS - 1].0));
        let emptied = rounds.iter().filter(|round| round.1).count();
        let failed: Vec<_> = rounds.iter().map(|round| &round.2).collect();
        println!("{name:38} {median:>6.1} s {range:>14} {emptied:>8}  {failed:?}");
    }
}

/// The seconds taken, whether the node was emptied, and each app's failed requests.
fn round(cluster: &Cluster, workloads: Workloads, method: Method) -> (f64, bool, Vec<usize>) {
    let here = Namespace::create(cluster);
    here.kubectl("uncordon old", "");
    here.kubectl("cordon new", "");
    let apps = workloads(&here);
    here.kubectl("uncordon old new", "");

    let traffic: Vec<_> = apps.iter().map(|app| Traffic::start(&here, app)).collect();
    // The new Services have just made kube-proxy sync.
    thread::sleep(Duration::from_secs(2));
    let started = Instant::now();
    let is_emptied = method(&here, "old");
    let seconds = started.elapsed().as_secs_f64();
    apps.iter().for_each(|app| here.await_ready(app));
    let failed = traffic.into_iter().map(|traffic| traffic.stop().failed()).collect();
    here.kubectl("delete deployments --all --cascade=foreground", "");
    (seconds, is_emptied, failed)
}

fn three_apps(here: &Namespace) -> Vec<App> {
    let apps = [("single", 1), ("budgeted", 1), ("pair", 2)]
        .map(|(name, replicas)| App::new("Deployment", name).replicas(replicas).web_server());
    apps.iter().for_each(|app| here.submit(app));
    let budget = json!({"minAvailable": 1, "selector": {"matchLabels": {"app": "budgeted"}}});
    here.add("PodDisruptionBudget", "budgeted", json!({"spec": budget}));
    apps.iter().for_each(|app| here.await_ready(app));
    apps.into()
}

/// One pod on each node, which is kubectl's best case. The policy keeps refit from changing labels.
fn pair_under_a_policy(here: &Namespace) -> Vec<App> {
    let app = App::new("Deployment", "pair").replicas(1).web_server();
    here.deploy(&app);
    here.kubectl("cordon old", "");
    here.kubectl("uncordon new", "");
    here.kubectl("scale deployment pair --replicas 2", "");
    here.await_ready(&app);
    let spec = json!({"podSelector": {"matchLabels": {"app": "pair"}}, "ingress": [{}]});
    let policies = format!("/apis/networking.k8s.io/v1/namespaces/{}/networkpolicies", here.name);
    here.cluster.api().create(&policies, &json!({"metadata": {"name": "pair"}, "spec": spec}));
    vec![app]
}

fn succeeds(command: &mut Command) -> bool {
    command.output().expect("it starts").status.success()
}

fn kubectl_drain(here: &Namespace, node: &str) -> bool {
    succeeds(here.cluster.kubectl().args(["drain", node, "--timeout", "30s"]))
}

fn restart_first(here: &Namespace, node: &str) -> bool {
    here.kubectl(&format!("cordon {node}"), "");
    here.kubectl("rollout restart deployments", "");
    here.kubectl("rollout status deployments", "");
    kubectl_drain(here, node)
}

fn refit(here: &Namespace, node: &str) -> bool {
    succeeds(&mut refit_drain(here, node))
}

fn refit_without_delay(here: &Namespace, node: &str) -> bool {
    succeeds(refit_drain(here, node).arg("--deregistration-delay=0"))
}

fn refit_drain(here: &Namespace, node: &str) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_refit"));
    command.env("KUBECONFIG", here.cluster.kubeconfig()).args(["drain", node, "--yes"]);
    command
}
