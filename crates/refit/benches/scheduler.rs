//! Binds one backlog three times, each on a fresh API server: blindly, which is the ceiling, with
//! kube-scheduler, and with refit.
//!
//! Arguments pick rows: `plain`, `mixed` or `preempting`, and `blind`, `kube-scheduler` or `refit`.
//! The argument `standby` instead times how soon a standby binds once it has the Lease.

#![expect(clippy::print_stdout, reason = "the figures are the result")]

use std::process::{Command, Stdio};
use std::thread;
use std::time::{Duration, Instant};

use refit_testkit::{
    Api, Cluster, PodMix, Scheduler, SyntheticCluster, Usage, Version, eventually,
};
use serde_json::{Value, json};

const NODES: usize = 5_000;
const PODS: u32 = 10_000;
const TAKEOVERS: usize = 3;
const CONNECTIONS: usize = 32;
const MIXES: [(&str, PodMix); 3] =
    [("plain", PodMix::Plain), ("mixed", PodMix::Mixed), ("preempting", PodMix::Preempting)];
const BINDERS: [&str; 3] = ["blind", "kube-scheduler", "refit"];

const POLL: Duration = Duration::from_millis(200);
const TIMEOUT: Duration = Duration::from_mins(30);

/// A scheduler is done once it has written no Event for this long.
const QUIET: Duration = Duration::from_secs(2);

struct Run {
    /// From the start of the process until the last pod is bound.
    time: Duration,
    events_by_then: u64,
    events: u64,
    /// Until the last Event.
    total_time: Duration,
    usage: Usage,
}

fn main() {
    let arguments: Vec<String> = std::env::args().collect();
    let is_named = |name: &str| arguments.iter().any(|argument| argument == name);
    if is_named("standby") {
        return time_takeover();
    }
    let is_picked =
        |name: &str, among: [&str; 3]| is_named(name) || !among.into_iter().any(is_named);
    println!(
        "{:11} {:15} {:>7} {:>12} {:>8}  Events at the last bind, in all, and when",
        "", "", "pods/s", "cpu per pod", "memory"
    );
    for (label, mix) in
        MIXES.into_iter().filter(|(name, _)| is_picked(name, MIXES.map(|(name, _)| name)))
    {
        let objects: Vec<Value> =
            SyntheticCluster { nodes: NODES, pods: PODS as usize, mix, seed: 1 }
                .objects()
                .collect();
        let runs = BINDERS
            .map(|binder| is_picked(binder, BINDERS).then(|| measure(label, binder, &objects)));
        if let [Some(blind), Some(theirs), Some(ours)] = runs {
            println!(
                "{label}: {:.1}x kube-scheduler's pods a second and {:.0}% of the ceiling, 1/{:.0} of its cpu, {}% of its memory",
                theirs.time.div_duration_f64(ours.time),
                100.0 * blind.time.div_duration_f64(ours.time),
                theirs.usage.processor_time.div_duration_f64(ours.usage.processor_time),
                100 * ours.usage.peak_mebibytes / theirs.usage.peak_mebibytes,
            );
        }
    }
}

fn measure(label: &str, binder: &str, objects: &[Value]) -> Run {
    let cluster = Cluster::builder(Version::V1_34).api_server_only().start().expect("a cluster");
    let api = cluster.api();
    api.store_all(objects);
    let started = Instant::now();
    let run = match binder {
        "blind" => thread::scope(|scope| {
            scope.spawn(|| bind_blindly(api, objects));
            follow(api, started, None)
        }),
        "kube-scheduler" => {
            let scheduler = Scheduler::as_shipped(&cluster).expect("kube-scheduler starts");
            follow(api, started, Some(scheduler.id()))
        }
        _ => {
            let mut command = Command::new(env!("CARGO_BIN_EXE_refit"));
            command.args(["scheduler", "--name=default-scheduler", "--secure-port=0"]);
            let mut child = command
                .env("KUBECONFIG", cluster.kubeconfig())
                .stderr(Stdio::null())
                .spawn()
                .expect("refit starts");
            let run = follow(api, started, Some(child.id()));
            child.kill().and_then(|()| child.wait()).expect("refit ends");
            run
        }
    };
    println!(
        "{label:11} {binder:15} {:>7.0} {:>12.2?} {:>4} MiB  {}, {} after {:.1?}",
        f64::from(PODS) / run.time.as_secs_f64(),
        run.usage.processor_time / PODS,
        run.usage.peak_mebibytes,
        run.events_by_then,
        run.events,
        run.total_time,
    );
    run
}

fn time_takeover() {
    let cluster = Cluster::builder(Version::V1_34).api_server_only().start().expect("a cluster");
    let backlog =
        SyntheticCluster { nodes: NODES, pods: PODS as usize, mix: PodMix::Mixed, seed: 1 };
    let mut objects: Vec<Value> = backlog.objects().collect();
    let late = objects.split_off(objects.len() - TAKEOVERS);
    cluster.api().store_all(&objects);
    let start = |awaited: &str| {
        let arguments = ["scheduler", "--name=default-scheduler", "--secure-port=0"];
        let replica = cluster.host(env!("CARGO_BIN_EXE_refit").as_ref(), &arguments);
        eventually(awaited, TIMEOUT, || replica.log().contains(awaited).then_some(()));
        replica
    };
    let mut leader = start("scheduling");
    follow(cluster.api(), Instant::now(), None);
    for pod in late {
        let standby = start("the cache is warm");
        leader.end("KILL");
        cluster.api().store(&pod);
        let await_that = |is_so: &dyn Fn() -> bool| {
            while !is_so() {
                thread::sleep(Duration::from_millis(10));
            }
            Instant::now()
        };
        let name = pod["metadata"]["name"].as_str().unwrap_or_default();
        let path = format!("/api/v1/namespaces/default/pods/{name}");
        let leading = await_that(&|| standby.log().contains("leading"));
        let bound = await_that(&|| cluster.api().get(&path)["spec"]["nodeName"].is_string());
        println!("From gaining the Lease to the first bind: {:.2?}", bound - leading);
        leader = standby;
    }
}

fn follow(api: &Api, started: Instant, process: Option<u32>) -> Run {
    let usage = || process.map(|id| Usage::of(id).expect("the scheduler runs")).unwrap_or_default();
    while api.get("/api/v1/pods?fieldSelector=spec.nodeName=&limit=1")["items"] != json!([]) {
        assert!(started.elapsed() < TIMEOUT, "pods are still pending after {:?}", usage());
        thread::sleep(POLL);
    }
    let (time, events_by_then) = (started.elapsed(), count_events(api));
    let (mut events, mut total_time) = (events_by_then, time);
    while started.elapsed() < total_time + QUIET {
        thread::sleep(POLL);
        let now = count_events(api);
        if now > events {
            (events, total_time) = (now, started.elapsed());
        }
    }
    Run { time, events_by_then, events, total_time, usage: usage() }
}

fn count_events(api: &Api) -> u64 {
    let page = api.get("/api/v1/namespaces/default/events?limit=1");
    page["metadata"]["remainingItemCount"].as_u64().unwrap_or(0)
        + u64::from(page["items"] != json!([]))
}

/// It reads nothing, decides nothing, preempts nobody and writes no Event.
fn bind_blindly(api: &Api, objects: &[Value]) {
    let pending = objects
        .iter()
        .filter(|object| object["kind"] == "Pod" && object["spec"]["nodeName"].is_null());
    let names: Vec<_> =
        pending.filter_map(|pod| pod["metadata"]["name"].as_str()).enumerate().collect();
    thread::scope(|scope| {
        for share in names.chunks(names.len().div_ceil(CONNECTIONS)) {
            scope.spawn(move || {
                for (index, name) in share {
                    let binding = json!({"metadata": {"name": name}, "target": {"name": format!("node-{}", index % NODES)}});
                    api.create(&format!("/api/v1/namespaces/default/pods/{name}/binding"), &binding);
                }
            });
        }
    });
}
