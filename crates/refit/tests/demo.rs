//! Starts a throwaway cluster with a Prometheus, and lets one command size its workloads, free a node
//! and write the Helm values, while requests flow.

#![expect(clippy::print_stdout, reason = "printing is all that a demo does")]

use std::path::Path;
use std::process::Command;

use refit_testkit::{Namespace, Shop, Traffic, kubelets_unavailable, path_with_renderers, skip};

fn main() {
    if let Some(reason) = kubelets_unavailable() {
        skip("the live demo", &reason);
        println!("Here is the advice for a bundled snapshot instead.");
        let root = Path::new(concat!(env!("CARGO_MANIFEST_DIR"), "/../.."));
        return refit("advise -A --from examples/shop.json", root, None);
    }
    println!(
        "Starting Kubernetes 1.34 with three nodes, and Prometheus. The first run downloads them."
    );
    let cluster = Shop::cluster().unwrap_or_else(|error| panic!("no cluster: {error:#}"));
    let here = Namespace::named(&cluster, "shop");
    let shop = Shop::install(&here).unwrap_or_else(|error| panic!("no shop: {error:#}"));
    println!(
        "A Helm release runs a web server that is too large, and a worker that is OOM-killed."
    );
    println!("The kills are real, and the last eight days of their use are made up.");

    let traffic = Traffic::start(&here, &shop.web);
    let command =
        "advise -A --no-cloud --apply --write values.yaml --chart ./chart --soak 5s --yes";
    refit(command, &shop.folder, Some(cluster.kubeconfig()));
    let requests = traffic.stop();
    println!("\n$ kubectl get pods -o wide\n{}", here.kubectl("get pods -o wide", ""));
    println!(
        "{} requests were sent meanwhile, and {} failed. Cleaning up.",
        requests.sent,
        requests.failed()
    );
    requests.assert_all_served(1);
}

fn refit(arguments: &str, folder: &Path, kubeconfig: Option<&Path>) {
    println!("\n$ refit {arguments}");
    let mut command = Command::new(env!("CARGO_BIN_EXE_refit"));
    if let Some(path) = kubeconfig {
        command.env("KUBECONFIG", path).env("PATH", path_with_renderers().expect("helm installs"));
    }
    command.args(arguments.split(' '));
    assert!(command.current_dir(folder).status().expect("refit starts").success(), "refit failed");
}
