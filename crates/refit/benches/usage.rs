//! Measures the cpu time and peak memory of `refit advise` on a long history, beside the cpu time
//! that a real Prometheus spends answering it.

#![expect(clippy::print_stdout, reason = "the figures are the result")]

use std::fs::File;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Instant;

use clap::Parser;
use jiff::Timestamp;
use refit_testkit::{History, Prometheus, Usage, write_dump};
use serde_json::{Value, json};

const END: i64 = 1_780_000_000;
const DAY: i64 = 86_400;
/// With `-A` the search for nodes would be measured too.
const NAMESPACE: &str = "shop";
const REQUESTED_CPU: &str = "4";

#[derive(Parser)]
struct Args {
    /// Each is a Deployment of its own, which was rolled out half way
    #[arg(long, default_value_t = 2000)]
    containers: u32,
    #[arg(long, default_value_t = 14, value_parser = clap::value_parser!(i64).range(2..=366))]
    days: i64,
    /// Seconds between samples. Writing the default history takes 3 GiB of memory and of disk
    #[arg(long, default_value_t = 300)]
    interval: usize,
    /// The binary to measure [default: the one built with this benchmark]
    #[arg(long, value_name = "PATH")]
    refit: Option<PathBuf>,
    /// Cargo passes it
    #[arg(long = "bench", hide = true)]
    _bench: bool,
}

fn main() {
    let args = Args::parse();
    let folder = tempfile::tempdir().expect("a temporary folder");
    let [dump, advice] = ["cluster.json", "advice.json"].map(|name| folder.path().join(name));
    write_dump((0..args.containers).flat_map(objects), &dump).expect("the dump is written");
    let prometheus = Prometheus::start(&history(&args)).expect("Prometheus starts");

    let mut refit =
        Command::new(args.refit.as_deref().unwrap_or(Path::new(env!("CARGO_BIN_EXE_refit"))));
    let end = Timestamp::from_second(END).expect("it is a time").to_string();
    refit.args(["advise", "-n", NAMESPACE, "-o", "json", "--at", &end]);
    refit.args(["--prometheus", &prometheus.url()]);
    refit.arg(format!("--history={}d", args.days)).arg("--from").arg(&dump);
    refit.stdout(File::create(&advice).expect("the folder can be written"));
    let (before, started) = (prometheus.cpu_seconds(), Instant::now());
    let Usage { processor_time, peak_mebibytes } = Usage::measure(&mut refit);
    let (elapsed, answering) = (started.elapsed(), prometheus.cpu_seconds() - before);

    // A run that gave up early would look fast.
    let advice: Value =
        serde_json::from_slice(&std::fs::read(advice).expect("it is there")).expect("JSON");
    let workloads = advice["workloads"].as_array().expect("it has workloads").iter();
    let shrunk =
        workloads.filter(|it| it["containers"][0]["requests"]["cpu"] != REQUESTED_CPU).count();
    assert_eq!(shrunk, args.containers as usize, "every container is advised on");

    println!(
        "{} containers, {} days, a sample every {} s",
        args.containers, args.days, args.interval
    );
    println!(
        "\n| Time | refit's cpu | Prometheus' cpu | refit's peak memory |\n|---:|---:|---:|---:|"
    );
    println!("| {elapsed:.1?} | {processor_time:.2?} | {answering:.2}s | {peak_mebibytes} MiB |");
}

fn objects(index: u32) -> [Value; 2] {
    let name = format!("app{index}");
    let resources = json!({"requests": {"cpu": REQUESTED_CPU, "memory": "2Gi"}});
    let spec = json!({"containers": [{"name": "app", "image": "app:1", "resources": resources}]});
    let owner =
        json!({"kind": "ReplicaSet", "name": format!("{name}-7d9f8b6c5"), "controller": true});
    let deployment = json!({
        "apiVersion": "apps/v1",
        "kind": "Deployment",
        "metadata": {"namespace": NAMESPACE, "name": name},
        "spec": {
            "replicas": 1,
            "selector": {"matchLabels": {"app": name}},
            "template": {"metadata": {"labels": {"app": name}}, "spec": spec},
        },
    });
    let pod = json!({
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {
            "namespace": NAMESPACE,
            "name": format!("{name}-7d9f8b6c5-x2k4p"),
            "labels": {"app": name, "pod-template-hash": "7d9f8b6c5"},
            "ownerReferences": [owner],
        },
        "spec": spec,
        "status": {"phase": "Running"},
    });
    [deployment, pod]
}

fn history(args: &Args) -> History {
    let (mut history, mut random) = (History::default(), fastrand::Rng::with_seed(1));
    let [start, rollout] = [args.days * DAY, args.days * DAY / 2].map(|ago| END - ago);
    for index in 0..args.containers {
        let cores = 0.05 + random.f64();
        for (hash, times) in [("56b8c7d9f", start..rollout), ("7d9f8b6c5", rollout..END)] {
            let pod = format!("app{index}-{hash}-x2k4p");
            history.container([NAMESPACE, &pod, "app"], times.step_by(args.interval), |_| {
                (cores * (0.5 + random.f64()), f64::from(random.u32(200 << 20..300 << 20)))
            });
        }
    }
    history
}
