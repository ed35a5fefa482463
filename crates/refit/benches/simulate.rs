//! Times the whole `simulate` process on large backlogs, beside the real kube-scheduler.
//!
//! `--no-baseline` leaves out kube-scheduler, which takes most of the time.

#![expect(clippy::print_stdout, reason = "the figures are the result")]

use std::collections::HashMap;
use std::fs::{self, File};
use std::path::Path;
use std::process::Command;
use std::thread;
use std::time::{Duration, Instant};

use refit_testkit::{
    PodMix, SyntheticCluster, Usage, Version, kube_scheduler_time_per_pod, write_dump,
};
use serde_json::Value;

const HEADLINE: SyntheticCluster =
    SyntheticCluster { nodes: 5_000, pods: 150_000, mix: PodMix::Mixed, seed: 1 };
const RUNS: usize = 3;

/// kube-scheduler only slows as the cluster fills, so a short backlog flatters it.
const BASELINE_PODS: usize = 2_000;

fn main() {
    let cases = [
        HEADLINE,
        SyntheticCluster { pods: 15_000, ..HEADLINE },
        SyntheticCluster { mix: PodMix::Plain, ..HEADLINE },
        SyntheticCluster { mix: PodMix::Distinct, ..HEADLINE },
        SyntheticCluster { nodes: 50_000, ..HEADLINE },
    ];
    println!(
        "{:9} {:>7} {:>8} {:>9} {:>10} {:>9}",
        "pods are", "nodes", "pods", "median", "per pod", "memory"
    );
    let times = cases.map(measure);
    println!("Ten times the pods takes {:.1} times as long.", times[0].div_duration_f64(times[1]));
    judge_every_node(times[0]);
    if std::env::args().any(|argument| argument == "--no-baseline") {
        return;
    }

    let objects: Vec<Value> =
        SyntheticCluster { pods: BASELINE_PODS, ..HEADLINE }.objects().collect();
    for (percentage, setting) in [(100, "every node scored"), (0, "its default sampling")] {
        let theirs = kube_scheduler_time_per_pod(Version::V1_34, &objects, percentage)
            .expect("kube-scheduler runs");
        let ratio = |case: usize| theirs.div_duration_f64(per_pod(times[case], cases[case]));
        println!(
            "kube-scheduler, mixed, {setting}: {theirs:.1?} per pod; refit is {:.0}x faster, and {:.0}x with distinct pods.",
            ratio(0),
            ratio(3)
        );
    }
}

fn per_pod(time: Duration, backlog: SyntheticCluster) -> Duration {
    time / u32::try_from(backlog.pods).expect("the count is small")
}

/// Prints one row, and returns the median time.
fn measure(backlog: SyntheticCluster) -> Duration {
    let folder = tempfile::tempdir().expect("a temporary folder");
    let (snapshot, result) =
        (folder.path().join("snapshot.json"), folder.path().join("result.json"));
    write_dump(backlog.objects(), &snapshot).expect("the snapshot is written");
    let mut runs: Vec<_> = (0..RUNS).map(|_| timed("simulate", &snapshot, &result)).collect();
    runs.sort();

    let result = read(&result);
    let placed = result["placements"]
        .as_array()
        .into_iter()
        .flatten()
        .filter(|placement| placement["node"].is_string());
    assert_eq!(placed.count(), backlog.pods, "not every pod was placed");

    let (SyntheticCluster { nodes, pods, mix, .. }, (time, mebibytes)) = (backlog, runs[RUNS / 2]);
    let mix = format!("{mix:?}").to_lowercase();
    println!(
        "{mix:9} {nodes:>7} {pods:>8} {time:>9.2?} {:>10.1?} {:>5} MiB",
        per_pod(time, backlog),
        mebibytes
    );
    time
}

/// Times `explain nodes` on the cluster that simulating the headline backlog leads to.
fn judge_every_node(simulation: Duration) {
    let folder = tempfile::tempdir().expect("a temporary folder");
    let (snapshot, result) =
        (folder.path().join("snapshot.json"), folder.path().join("result.json"));
    write_dump(HEADLINE.objects(), &snapshot).expect("the snapshot is written");
    timed("simulate", &snapshot, &result);
    let simulated = read(&result);
    let placements = simulated["placements"].as_array().into_iter().flatten();
    let nodes: HashMap<_, _> =
        placements.filter_map(|one| Some((one["pod"].as_str()?, &one["node"]))).collect();
    let placed = HEADLINE.objects().map(|mut object| {
        let key = format!("default/{}", object["metadata"]["name"].as_str().unwrap_or_default());
        if let Some(node) = nodes.get(&*key).filter(|_| object["kind"] == "Pod") {
            object["spec"]["nodeName"] = (*node).clone();
        }
        object
    });
    write_dump(placed, &snapshot).expect("the snapshot is written");

    let mut runs: Vec<_> = (0..RUNS).map(|_| timed("explain nodes", &snapshot, &result)).collect();
    runs.sort();
    let (judged, (time, mebibytes)) = (read(&result), runs[RUNS / 2]);
    let pods =
        judged["nodes"].as_array().into_iter().flatten().filter_map(|node| node["pods"].as_u64());
    assert_eq!(pods.sum::<u64>(), HEADLINE.pods as u64, "not every pod was judged");
    println!(
        "Judging every node takes {time:.2?} and {} MiB, {:.2} times as long as the simulation.",
        mebibytes,
        time.div_duration_f64(simulation)
    );
}

fn read(result: &Path) -> Value {
    serde_json::from_slice(&fs::read(result).expect("a result")).expect("JSON")
}

/// The time from start to exit, and the peak resident memory in MiB.
fn timed(question: &str, snapshot: &Path, result: &Path) -> (Duration, u64) {
    let started = Instant::now();
    let mut command = Command::new(env!("CARGO_BIN_EXE_refit"));
    command
        .args(question.split(' '))
        .args(["-o", "json", "--kube-version", "1.34.3", "--from"])
        .arg(snapshot);
    let mut child =
        command.stdout(File::create(result).expect("a result file")).spawn().expect("refit starts");
    let mut peak = 0;
    loop {
        if let Some(status) = child.try_wait().expect("refit can be waited for") {
            assert!(status.success(), "refit failed");
            return (started.elapsed(), peak);
        }
        peak = Usage::of(child.id()).map_or(peak, |usage| usage.peak_mebibytes);
        thread::sleep(Duration::from_millis(5));
    }
}
