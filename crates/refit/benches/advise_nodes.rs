//! Times `refit advise nodes` on a dump of a realistic cluster with 50 sizes to choose from, and
//! shows how near each answer is to its lower bound.

#![expect(clippy::print_stdout, reason = "the figures are the result")]

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::{Duration, Instant};

use clap::Parser;
use refit_testkit::{RealisticCluster, Usage, write_dump};
use serde_json::Value;

/// The letters around the number of cores, and dollars for a core and an hour.
const SERIES: [(&str, &str, f64); 9] = [
    ("D", "s_v5", 0.048),
    ("D", "as_v5", 0.043),
    ("D", "ds_v5", 0.0565),
    ("D", "ls_v5", 0.0425),
    ("E", "s_v5", 0.063),
    ("E", "as_v5", 0.0565),
    ("F", "s_v2", 0.0423),
    ("D", "s_v6", 0.0504),
    ("E", "s_v6", 0.066),
];
const CORES: [u32; 6] = [2, 4, 8, 16, 32, 48];
const SIZES: usize = 50;

#[derive(Parser)]
struct Args {
    /// Each has 30 pods
    #[arg(long, default_value_t = 1000, value_parser = clap::value_parser!(u16).range(7..))]
    nodes: u16,
    /// The binary to measure [default: the one built with this benchmark]
    #[arg(long, value_name = "PATH")]
    refit: Option<PathBuf>,
    /// The values of --spare to run
    #[arg(long, value_delimiter = ',', default_value = "none,node,zone", value_parser = ["none", "node", "zone"])]
    spare: Vec<String>,
    /// Keep the dump in this folder, and use the one that is there
    #[arg(long, value_name = "FOLDER")]
    dumps: Option<PathBuf>,
    /// Cargo passes it
    #[arg(long = "bench", hide = true)]
    _bench: bool,
}

fn main() {
    let args = Args::parse();
    let cluster = RealisticCluster { nodes: args.nodes.into(), seed: 1 };
    let temporary = tempfile::tempdir().expect("a temporary folder");
    let folder = args.dumps.as_deref().unwrap_or(temporary.path());
    let dump = folder.join(format!("cluster-{}.json", cluster.nodes));
    if !dump.exists() {
        write_dump(cluster.objects(), &dump).expect("the dump is written");
    }
    let prices = SERIES.iter().flat_map(|(family, rest, per_core)| {
        CORES.map(|cores| (format!("Standard_{family}{cores}{rest}"), per_core * f64::from(cores)))
    });
    let (sizes, prices): (Vec<_>, Vec<_>) =
        prices.take(SIZES).map(|(size, price)| (size.clone(), format!("{size}={price}"))).unzip();

    println!("{} nodes, {} pods and {SIZES} sizes\n", cluster.nodes, 30 * cluster.nodes);
    println!("| `--spare` | Time | Cpu | Peak memory | Nodes | Against now | Against the bound |");
    println!("|---|---:|---:|---:|---:|---:|---:|");
    let refit = args.refit.as_deref().unwrap_or(Path::new(env!("CARGO_BIN_EXE_refit")));
    for spare in &args.spare {
        let mut command = Command::new(refit);
        command.args(["advise", "nodes", "-o", "json", "--spare", spare, "--from"]).arg(&dump);
        command.args(["--sizes", &sizes.join(","), "--price", &prices.join(",")]);
        let (advice, time, usage) = measure(&mut command, &temporary.path().join("advice.json"));
        let hourly = |key: &str| advice["hourly"][key].as_f64().expect("every size has a price");
        println!(
            "| `{spare}` | {:.1} s | {:.1} s | {} MiB | {} | {:.3} | {:.3} |",
            time.as_secs_f64(),
            usage.processor_time.as_secs_f64(),
            usage.peak_mebibytes,
            advice["after"]["nodes"],
            hourly("after") / hourly("before"),
            hourly("after") / hourly("lowerBound"),
        );
    }
}

fn measure(command: &mut Command, output: &Path) -> (Value, Duration, Usage) {
    let started = Instant::now();
    let usage = Usage::measure(command.stdout(File::create(output).expect("it can be written")));
    let (time, text) = (started.elapsed(), fs::read(output).expect("it can be read"));
    let advice: Value = serde_json::from_slice(&text).expect("it is JSON");
    assert_eq!(advice["verdict"], "works");
    (advice, time, usage)
}
