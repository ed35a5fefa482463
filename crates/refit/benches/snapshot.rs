//! Measures the cpu time and peak memory of commands on a dump of a realistic cluster, from JSON and
//! from YAML, beside Python's `json.load` of the same JSON.

#![expect(clippy::print_stdout, reason = "the figures are the result")]

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use clap::Parser;
use refit_testkit::{RealisticCluster, Usage, write_dump};

const JSON_LOAD: &str = "import json, os, sys; kept = json.load(open(sys.argv[1])); os._exit(0)";

#[derive(Parser)]
struct Args {
    /// Each has 30 pods
    #[arg(long, default_value_t = 1000, value_parser = clap::value_parser!(u16).range(7..))]
    nodes: u16,
    /// The binary to measure [default: the one built with this benchmark]
    #[arg(long, value_name = "PATH")]
    refit: Option<PathBuf>,
    /// The formats to read
    #[arg(long, value_delimiter = ',', default_value = "json,yaml", value_parser = ["json", "yaml"])]
    formats: Vec<String>,
    /// Leave Python out: it takes 3 GiB for each 1,000 nodes
    #[arg(long)]
    no_python: bool,
    /// Keep the dumps in this folder, and use those that are there
    #[arg(long, value_name = "FOLDER")]
    dumps: Option<PathBuf>,
    /// Run only the commands whose names contain this
    filter: Option<String>,
    /// Cargo passes it
    #[arg(long = "bench", hide = true)]
    _bench: bool,
}

fn main() {
    let args = Args::parse();
    let cluster = RealisticCluster { nodes: args.nodes.into(), seed: 1 };
    let temporary = tempfile::tempdir().expect("a temporary folder");
    let dump = |format: &str| {
        let folder = args.dumps.as_deref().unwrap_or(temporary.path());
        let path = folder.join(format!("cluster-{}.{format}", cluster.nodes));
        if !path.exists() {
            write_dump(cluster.objects(), &path).expect("the dump is written");
        }
        path
    };
    let dumps: Vec<_> = args.formats.iter().map(|format| dump(format)).collect();
    let python = (!args.no_python)
        .then(|| measure(Command::new("python3").args(["-c", JSON_LOAD]).arg(dump("json"))));

    println!("{} nodes and {} pods", cluster.nodes, 30 * cluster.nodes);
    if let Some(Usage { processor_time, peak_mebibytes }) = python {
        println!("Python's json.load takes {processor_time:.2?} of cpu and {peak_mebibytes} MiB");
    }
    println!(
        "\n| Command | From | Cpu | Against json.load | Peak memory |\n|---|---|---:|---:|---:|"
    );
    let refit = args.refit.as_deref().unwrap_or(Path::new(env!("CARGO_BIN_EXE_refit")));
    let is_wanted = |name: &str| name.contains(args.filter.as_deref().unwrap_or_default());
    for (name, arguments) in commands(cluster).into_iter().filter(|(name, _)| is_wanted(name)) {
        for (format, path) in args.formats.iter().zip(&dumps) {
            let mut command = Command::new(refit);
            let Usage { processor_time: time, peak_mebibytes } =
                measure(command.args(arguments.split(' ')).arg("--from").arg(path));
            let ratio =
                python.map(|python| format!("{:.2}", time.div_duration_f64(python.processor_time)));
            let size = path.metadata().expect("the dump is there").len() >> 20;
            println!(
                "| {name} | {size} MiB of {} | {:.2} s | {} | {peak_mebibytes} MiB |",
                format.to_uppercase(),
                time.as_secs_f64(),
                ratio.unwrap_or_default(),
            );
        }
    }
}

fn commands(cluster: RealisticCluster) -> [(&'static str, String); 8] {
    let pod = cluster.objects().find(|object| object["kind"] == "Pod").expect("it has pods");
    let [namespace, pod] =
        ["namespace", "name"].map(|key| pod["metadata"][key].as_str().unwrap_or_default());
    [
        ("`explain` a pod", format!("explain pod/{pod} -n {namespace}")),
        ("`simulate`", "simulate".to_owned()),
        ("`explain nodes`", "explain nodes".to_owned()),
        (
            "`resize`, one Deployment",
            format!(
                "resize deployment/app-0 -n {} --requests cpu=+10m",
                RealisticCluster::NAMESPACE
            ),
        ),
        ("`resize --all -A`", "resize deployments --all -A -c app --requests cpu=+10m".to_owned()),
        ("`drain`, one node", format!("drain {}", RealisticCluster::node_name(0))),
        ("`drain`, 10% of the nodes", "drain -l rack=3".to_owned()),
        ("`migrate`, 29% of the nodes", "migrate general --to-size Standard_D32s_v5".to_owned()),
    ]
}

fn measure(command: &mut Command) -> Usage {
    Usage::measure(command.stdout(Stdio::null()))
}
