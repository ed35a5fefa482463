//! Empties a node under HTTP load in four ways, and counts the requests that fail.

#![expect(clippy::print_stdout, reason = "the figures are the result")]

use std::process::Command;
use std::time::Instant;

use refit_testkit::{App, Cluster, ClusterBuilder, Namespace, NodeSpec, Traffic, Version};
use serde_json::json;

const ROUNDS: usize = 5;
const APPS: [(&str, usize); 3] = [("single", 1), ("budgeted", 1), ("pair", 2)];

/// Empties the node, and returns whether it succeeded.
type Method = fn(&Namespace, &str) -> bool;

fn main() {
    let nodes = ["old", "new"].map(|name| NodeSpec::new(name, 1000, 2048));
    let cluster =
        nodes.into_iter().fold(Cluster::builder(Version::V1_34), ClusterBuilder::node).start();
    let cluster = cluster.unwrap_or_else(|error| panic!("the cluster did not start: {error:#}"));
    let methods: [(&str, Method); 4] = [
        ("kubectl drain --timeout 30s", kubectl_drain),
        ("cordon, rollout restart, wait, drain", restart_first),
        ("refit drain --deregistration-delay 0", |here, node| {
            refit(here, &[node, "--deregistration-delay=0"])
        }),
        ("refit drain", |here, node| refit(here, &[node])),
    ];
    println!("{ROUNDS} rounds; failed requests are per round, for {APPS:?} replicas");
    println!("{:38} {:>8} {:>14} {:>8}  failed requests", "method", "median", "range", "emptied");
    for (name, method) in methods {
        let mut rounds: Vec<_> = (0..ROUNDS).map(|_| round(&cluster, method)).collect();
        rounds.sort_by(|a, b| a.0.total_cmp(&b.0));
        let (median, range) =
            (rounds[ROUNDS / 2].0, format!("{:.1}-{:.1} s", rounds[0].0, rounds[ROUNDS - 1].0));
        let emptied = rounds.iter().filter(|round| round.1).count();
        let failed: Vec<_> = rounds.iter().map(|round| round.2).collect();
        println!("{name:38} {median:>6.1} s {range:>14} {emptied:>8}  {failed:?}");
    }
}

/// The seconds taken, whether the node was emptied, and each app's failed requests.
fn round(cluster: &Cluster, method: Method) -> (f64, bool, [usize; 3]) {
    let here = Namespace::create(cluster);
    let apps =
        APPS.map(|(name, replicas)| App::new("Deployment", name).replicas(replicas).web_server());
    here.kubectl("uncordon old", "");
    here.kubectl("cordon new", "");
    apps.iter().for_each(|app| here.submit(app));
    let budget = json!({"minAvailable": 1, "selector": {"matchLabels": {"app": "budgeted"}}});
    here.add("PodDisruptionBudget", "budgeted", json!({"spec": budget}));
    apps.iter().for_each(|app| here.await_ready(app));
    here.kubectl("uncordon new", "");

    let (traffic, started) =
        (apps.each_ref().map(|app| Traffic::start(&here, app)), Instant::now());
    let is_emptied = method(&here, "old");
    let seconds = started.elapsed().as_secs_f64();
    apps.iter().for_each(|app| here.await_ready(app));
    let failed = traffic.map(|traffic| traffic.stop().failed());
    here.kubectl("delete deployments --all --cascade=foreground", "");
    (seconds, is_emptied, failed)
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

fn refit(here: &Namespace, arguments: &[&str]) -> bool {
    let mut command = Command::new(env!("CARGO_BIN_EXE_refit"));
    succeeds(
        command
            .env("KUBECONFIG", here.cluster.kubeconfig())
            .args(["drain", "--yes"])
            .args(arguments),
    )
}
