//! The configuration files of a node's kubelet, containerd and pod network.

use std::fs;
use std::net::Ipv4Addr;
use std::path::Path;

use anyhow::{Context, Result};
use serde_json::{Value, json};

use super::{IMAGE, NodeSpec};
use crate::merge::merge;

pub(super) const MAX_PODS: u32 = 200;

pub(super) fn kubelet(node: &NodeSpec, address: Ipv4Addr, authority: &Path) -> Result<Value> {
    let mut config = json!({
        "apiVersion": "kubelet.config.k8s.io/v1beta1",
        "kind": "KubeletConfiguration",
        "address": address,
        "authentication": {"x509": {"clientCAFile": authority}},
        "containerRuntimeEndpoint": "unix:///run/containerd/containerd.sock",
        "maxPods": MAX_PODS,
        "kubeAPIQPS": 500,
        "kubeAPIBurst": 1000,

        // Allocatable is exactly what was asked for, and a full disk disturbs no test.
        "systemReserved": surplus(node)?,
        "evictionHard": {"nodefs.available": "0%"},
        "imageGCHighThresholdPercent": 100,

        // The machine is borrowed, and shared with the other nodes.
        "failSwapOn": false,
        "healthzPort": 0,
        "makeIPTablesUtilChains": false,
        "oomScoreAdj": 0,
        "resolvConf": "",
        "volumePluginDir": "/var/lib/volume-plugins",
    });
    merge(&mut config, node.kubelet_config.clone());
    Ok(config)
}

pub(super) fn machine_cores_and_kibibytes() -> Result<(u64, u64)> {
    let cpuinfo = fs::read_to_string("/proc/cpuinfo")?;
    let cores = cpuinfo.lines().filter(|line| line.starts_with("processor")).count() as u64;
    let meminfo = fs::read_to_string("/proc/meminfo")?;
    let total = meminfo.split_whitespace().skip_while(|&word| word != "MemTotal:").nth(1);
    Ok((cores, total.context("/proc/meminfo has no MemTotal")?.parse()?))
}

/// What the machine has beyond the node's size.
fn surplus(node: &NodeSpec) -> Result<Value> {
    let (cores, kibibytes) = machine_cores_and_kibibytes()?;
    let cpu = (cores * 1000).checked_sub(node.millicores);
    let memory = kibibytes.checked_sub(node.mebibytes * 1024);
    let (cpu, memory) = cpu.zip(memory).with_context(|| {
        format!("the node is larger than this machine's {cores} cores and {} MiB", kibibytes / 1024)
    })?;
    Ok(json!({"cpu": format!("{cpu}m"), "memory": format!("{memory}Ki")}))
}

pub(super) fn containerd(node_dir: &Path, cni_plugins: &Path) -> String {
    // A JSON string is also a TOML string.
    let (bin_dir, conf_dir) = (json!(cni_plugins), json!(node_dir.join("cni")));
    format!(
        r#"version = 2

[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "{IMAGE}"
# Lowering the score takes CAP_SYS_RESOURCE, which root in a sandbox often lacks.
restrict_oom_score_adj = true
disable_apparmor = true
disable_hugetlb_controller = true

[plugins."io.containerd.grpc.v1.cri".cni]
bin_dir = {bin_dir}
conf_dir = {conf_dir}

[plugins."io.containerd.internal.v1.opt"]
path = "/var/lib/containerd-opt"
"#
    )
}

pub(super) fn bridge(node_number: u8) -> String {
    format!("pods{node_number}")
}

pub(super) fn pod_network(node_number: u8) -> Value {
    json!({
        "cniVersion": "1.0.0",
        "name": "pods",
        "plugins": [{
            "type": "bridge",
            "bridge": bridge(node_number),
            "isDefaultGateway": true,
            "ipam": {"type": "host-local", "subnet": format!("10.77.{node_number}.0/24")},
        }],
    })
}
