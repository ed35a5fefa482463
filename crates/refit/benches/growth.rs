//! Shows how the cpu of the largest questions grows for eight times the work.
//!
//! `--refit PATH` measures another binary. `--nodes N` sizes the larger cluster, and the larger
//! backlog has eight pods for each. `--snapshots SMALL LARGE POOL SIZE` migrates and resizes those
//! files in place of generated clusters.

#![expect(clippy::print_stdout, reason = "the figures are the result")]

use std::fs::{self, File};
use std::io::{BufWriter, Write};
use std::path::{Path, PathBuf};
use std::process::Command;

use clap::Parser;
use refit_testkit::{PodMix, SyntheticCluster};
use serde_json::{Value, json};

const FACTOR: usize = 8;
const PODS_PER_NODE: usize = 30;

#[derive(Parser)]
struct Args {
    #[arg(long, default_value = env!("CARGO_BIN_EXE_refit"))]
    refit: PathBuf,
    #[arg(long, default_value_t = 1000)]
    nodes: usize,
    /// The least cpu of this many runs counts.
    #[arg(long, default_value_t = 3)]
    runs: usize,
    #[arg(long, num_args = 4, value_names = ["SMALL", "LARGE", "POOL", "SIZE"])]
    snapshots: Option<Vec<String>>,
    /// Cargo passes it.
    #[arg(long = "bench", hide = true)]
    _bench: bool,
}

fn main() {
    let (args, folder) = (Args::parse(), tempfile::tempdir().expect("a temporary folder"));
    let sizes = [args.nodes / FACTOR, args.nodes];
    let written = |name: &str, objects: fn(usize) -> Box<dyn Iterator<Item = Value>>| {
        sizes.map(|nodes| {
            let path = folder.path().join(format!("{name}-{nodes}.json"));
            write_list(objects(nodes), &path).expect("the snapshot is written");
            path
        })
    };
    let (running, pool, size) = match args.snapshots.as_deref() {
        Some([small, large, pool, size]) => ([small.into(), large.into()], &**pool, &**size),
        _ => (written("running", running_cluster), "moving", "Standard_D16s_v5"),
    };
    let backlog = written("backlog", backlog);

    println!("{:22} {:^25} {:^25}", "", "whole process", "net of reading");
    println!("{:22}{}", "cpu seconds", "    small    large  ratio ".repeat(2));
    let reading = |files| args.cpu("resize deployment/none -n none --requests cpu=1", 2, files);
    let (of_backlog, of_running) = (reading(&backlog), reading(&running));
    let resize = "resize deployments --all -A -c * --requests cpu=+10m";
    row("simulate --autoscale", args.cpu("simulate --autoscale", 0, &backlog), of_backlog);
    row("resize --all -A", args.cpu(resize, 0, &running), of_running);
    let migration = args.cpu(&format!("migrate {pool} --to-size {size}"), 0, &running);
    row("migrate", migration, of_running);
    println!("The aim is a ratio of at most 12.");

    let mut python = Command::new("python3");
    python.args(["-c", "import json, sys; json.load(open(sys.argv[1]))"]).arg(&running[1]);
    if let Some((Some(0), seconds)) = cpu_of(&mut python) {
        let ratio = migration[1] / seconds;
        println!(
            "Python's json.load takes {seconds:.2} s, and the migration {ratio:.2} times that."
        );
    }
}

impl Args {
    /// The command must exit with `code`, or as blocked.
    fn cpu(&self, arguments: &str, code: i32, files: &[PathBuf; 2]) -> [f64; 2] {
        files.each_ref().map(|file| {
            let runs = (0..self.runs).map(|_| {
                let mut command = Command::new(&self.refit);
                command.args(arguments.split(' ')).args(["-o", "json", "--from"]).arg(file);
                let (found, seconds) = cpu_of(&mut command).expect("refit starts");
                assert!([Some(code), Some(3)].contains(&found), "{command:?} ended with {found:?}");
                seconds
            });
            runs.fold(f64::INFINITY, f64::min)
        })
    }
}

fn row(name: &str, whole: [f64; 2], reading: [f64; 2]) {
    let cells = [whole, [whole[0] - reading[0], whole[1] - reading[1]]]
        .map(|[small, large]| format!("{small:>9.2}{large:>9.2}{:>7.1} ", large / small));
    println!("{name:22}{}", cells.concat());
}

/// The exit code, and the seconds in user and system mode.
fn cpu_of(command: &mut Command) -> Option<(Option<i32>, f64)> {
    // The 16th and 17th fields are the hundredths of a second that waited-for children have used.
    let of_children = || -> Option<f64> {
        let stat = fs::read_to_string("/proc/self/stat").ok()?;
        let ticks = stat.rsplit_once(')')?.1.split_whitespace().skip(13).take(2);
        ticks.map(|ticks| ticks.parse::<f64>().ok()).sum()
    };
    let before = of_children()?;
    let status = command.output().ok()?.status;
    Some((status.code(), (of_children()? - before) / 100.0))
}

/// Pods that all differ, and nine nodes in three pools to copy for them.
fn backlog(size: usize) -> Box<dyn Iterator<Item = Value>> {
    let cluster =
        SyntheticCluster { nodes: 9, pods: FACTOR * size, mix: PodMix::Distinct, seed: 1 };
    Box::new(cluster.objects().map(|mut object| {
        if object["kind"] == "Node" {
            let pool = object["metadata"]["labels"]["node.kubernetes.io/instance-type"].clone();
            join_pool(&mut object, pool);
        }
        object
    }))
}

/// Two nodes of every seven, or 29%, are in the pool `moving`.
fn running_cluster(nodes: usize) -> Box<dyn Iterator<Item = Value>> {
    let cluster =
        SyntheticCluster { nodes, pods: PODS_PER_NODE * nodes, mix: PodMix::Mixed, seed: 1 };
    let (mut names, mut placed) = (Vec::new(), 0);
    Box::new(cluster.objects().flat_map(move |mut object| {
        let mut deployment = None;
        match object["kind"].as_str() {
            Some("Node") => {
                join_pool(&mut object, if names.len() % 7 < 2 { "moving" } else { "staying" }.into());
                names.push(object["metadata"]["name"].clone());
            }
            Some("ReplicaSet") => {
                let name = object["metadata"]["name"].clone();
                deployment.insert(object.clone())["kind"] = "Deployment".into();
                object["metadata"]["ownerReferences"] =
                    json!([{"apiVersion": "apps/v1", "kind": "Deployment", "name": name, "controller": true}]);
            }
            Some("Pod") => {
                object["spec"]["nodeName"] = names[placed % names.len()].clone();
                object["status"] =
                    json!({"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]});
                placed += 1;
            }
            _ => {}
        }
        deployment.into_iter().chain([object])
    }))
}

fn join_pool(node: &mut Value, pool: Value) {
    node["metadata"]["labels"]["agentpool"] = pool;
    node["status"]["nodeInfo"]["kubeletVersion"] = "v1.34.3".into();
}

fn write_list(objects: impl Iterator<Item = Value>, path: &Path) -> std::io::Result<()> {
    let mut file = BufWriter::new(File::create(path)?);
    write!(file, r#"{{"apiVersion":"v1","kind":"List","items":["#)?;
    for (index, object) in objects.enumerate() {
        writeln!(file, "{}{object}", if index == 0 { "" } else { "," })?;
    }
    write!(file, "]}}")?;
    file.flush()
}
