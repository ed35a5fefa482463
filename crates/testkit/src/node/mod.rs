//! Nodes: a kubelet and a containerd each, with cgroups and mounts of their own.
//!
//! All nodes share the cluster's network namespace. Node number N has the address `10.77.0.N` and
//! gives its pods addresses in `10.77.N.0/24`.

mod cgroups;
mod config;
mod elastic;

use std::collections::BTreeMap;
use std::net::Ipv4Addr;
use std::path::PathBuf;
use std::process::Command;
use std::{env, fs};

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};

pub(crate) use self::cgroups::Cgroups;
pub(crate) use self::elastic::ElasticNodes;
use crate::api::Api;
use crate::command::{CommandExt, path_folders, script};
use crate::component::Component;
use crate::control_plane::{ControlPlane, path_flag};
use crate::disks;
use crate::merge::merge;
use crate::state_dir::StateDir;
use crate::tools::{self, ContainerRuntime};

pub(crate) const IMAGE: &str = "refit.test/busybox:1";

/// Lower numbers are the control plane's.
const NODE_NUMBERS: std::ops::Range<u8> = 10..255;

/// A node to start.
#[derive(Clone, Debug)]
pub struct NodeSpec {
    pub(crate) name: String,
    millicores: u64,
    mebibytes: u64,
    labels: BTreeMap<String, String>,
    annotations: BTreeMap<String, String>,
    taints: Vec<Value>,
    provider_id: Option<String>,
    kubelet_config: Value,
}

impl NodeSpec {
    /// A node with exactly this much allocatable, which cannot be more than the machine has.
    pub fn new(name: &str, millicores: u64, mebibytes: u64) -> Self {
        let name = name.to_owned();
        Self {
            name,
            millicores,
            mebibytes,
            labels: BTreeMap::new(),
            annotations: BTreeMap::new(),
            taints: Vec::new(),
            provider_id: None,
            kubelet_config: json!({}),
        }
    }

    pub fn label(mut self, key: &str, value: &str) -> Self {
        self.labels.insert(key.to_owned(), value.to_owned());
        self
    }

    pub fn annotation(mut self, key: &str, value: &str) -> Self {
        self.annotations.insert(key.to_owned(), value.to_owned());
        self
    }

    /// As in `key=value:NoSchedule`.
    pub fn taint(mut self, taint: &str) -> Self {
        let (key, value, effect) = split_taint(taint);
        self.taints.push(json!({"key": key, "value": value, "effect": effect}));
        self
    }

    pub fn provider_id(mut self, id: &str) -> Self {
        self.provider_id = Some(id.to_owned());
        self
    }

    pub(crate) fn capped_by_machine(mut self) -> Result<Self> {
        let (cores, kibibytes) = config::machine_cores_and_kibibytes()?;
        self.millicores = self.millicores.min(cores * 1000);
        self.mebibytes = self.mebibytes.min(kibibytes / 1024);
        Ok(self)
    }

    /// Merges `KubeletConfiguration` fields over the defaults, as in `{"syncFrequency": "5s"}`.
    pub fn kubelet_config(mut self, overrides: Value) -> Self {
        merge(&mut self.kubelet_config, overrides);
        self
    }
}

/// The key, value and effect, each empty if it is missing.
pub(crate) fn split_taint(taint: &str) -> (&str, &str, &str) {
    let (pair, effect) = taint.split_once(':').unwrap_or((taint, ""));
    let (key, value) = pair.split_once('=').unwrap_or((pair, ""));
    (key, value, effect)
}

/// Starts the nodes together and waits until each can take pods.
pub(crate) fn start_all(
    nodes: &[NodeSpec],
    launcher: &Launcher,
    plane: &mut ControlPlane,
    state: &StateDir,
) -> Result<()> {
    ensure!(nodes.len() <= NODE_NUMBERS.len(), "at most {} nodes fit", NODE_NUMBERS.len());
    for (node, number) in nodes.iter().zip(NODE_NUMBERS) {
        let mut command = launcher
            .set_up(node, number, plane, state)
            .with_context(|| format!("starting node {}", node.name))?;
        plane.sandbox.spawn(Component::Kubelet, &mut command, state)?;
    }
    for node in nodes {
        let is_up = || is_up(&plane.api, &node.name);
        plane.sandbox.wait_until(&format!("node {}", node.name), is_up)?;
    }
    Ok(())
}

/// Creates the Node ahead of its kubelet, which refuses to set most labels under kubernetes.io.
fn register(node: &NodeSpec, api: &Api) -> Result<()> {
    let (cpu, memory) = (format!("{}m", node.millicores), format!("{}Mi", node.mebibytes));
    let size = json!({"cpu": cpu, "memory": memory, "pods": config::MAX_PODS.to_string()});
    let object = json!({
        "metadata": {"name": node.name, "labels": node.labels, "annotations": node.annotations},
        "spec": {"taints": node.taints, "providerID": node.provider_id},
        "status": {
            "capacity": size,
            "allocatable": size,
            "conditions": [{"type": "Ready", "status": "False", "reason": "KubeletNotReady"}],
        },
    });
    let (status, reply) = api.send("POST", "/api/v1/nodes", "application/json", Some(&object))?;
    ensure!(status == 201, "cannot register node {}: {}", node.name, reply["message"]);
    Ok(())
}

fn is_up(api: &Api, name: &str) -> bool {
    api.probe(&format!("/api/v1/nodes/{name}")).is_some_and(|node| takes_pods(&node))
}

fn address(number: u8) -> Ipv4Addr {
    Ipv4Addr::new(10, 77, 0, number)
}

fn folder(number: u8, state: &StateDir) -> PathBuf {
    state.path().join(format!("node-{number}"))
}

/// A command whose arguments run in new cgroups, which get a fair share of a busy machine's cpu.
pub(crate) fn in_own_cgroups(
    number: u8,
    plane: &ControlPlane,
    state: &StateDir,
) -> Result<Command> {
    let dir = folder(number, state);
    fs::create_dir_all(&dir)?;
    fs::write(dir.join("cgroups"), Cgroups::of_caller()?.create_for_node(number, state)?)?;
    let mut command = plane.sandbox.command("sh");
    command.args(script!("join-cgroups")).arg(&dir);
    Ok(command)
}

fn takes_pods(node: &Value) -> bool {
    let items = |pointer| node.pointer(pointer).and_then(Value::as_array).into_iter().flatten();
    items("/status/conditions").any(|it| it["type"] == "Ready" && it["status"] == "True")
        && items("/spec/taints").all(|taint| taint["key"] != "node.kubernetes.io/not-ready")
}

/// What all the nodes of a cluster share.
pub(crate) struct Launcher {
    runtime: ContainerRuntime,
    busybox: PathBuf,
    kubelet: PathBuf,
    images: PathBuf,
    disk_programs: Option<PathBuf>,
}

impl Launcher {
    pub(crate) fn prepare(plane: &ControlPlane, state: &StateDir) -> Result<Self> {
        let busybox = tools::busybox()?;
        let images = state.path().join("images");
        fs::create_dir(&images)?;
        let own = plane.settings.image.iter().map(|(name, program)| (name.as_str(), Some(program)));
        for (number, (name, program)) in [(IMAGE, None)].into_iter().chain(own).enumerate() {
            let mut build = Command::new("sh");
            build.args(script!("image")).arg(&busybox).args([name, tools::architecture()]);
            build
                .arg(images.join(format!("{number}.tar")))
                .args(program)
                .run()
                .context("cannot build an image")?;
        }
        Ok(Self {
            runtime: tools::container_runtime()?,
            busybox,
            kubelet: tools::component(Component::Kubelet, plane.settings.version)?,
            images,
            disk_programs: plane
                .settings
                .disks
                .then(|| disks::install_programs(state.path()))
                .transpose()?,
        })
    }

    /// Returns the command that runs the node.
    fn set_up(
        &self,
        node: &NodeSpec,
        number: u8,
        plane: &ControlPlane,
        state: &StateDir,
    ) -> Result<Command> {
        let address = address(number);
        plane.sandbox.add_address(&self.busybox, address)?;

        let dir = folder(number, state);
        fs::create_dir_all(dir.join("cni"))?;
        let kubelet_config = config::kubelet(node, address, &plane.pki.authority)?;
        fs::write(dir.join("kubelet.json"), kubelet_config.to_string())?;
        fs::write(
            dir.join("containerd.toml"),
            config::containerd(&dir, &self.runtime.cni_plugins),
        )?;
        fs::write(dir.join("cni/pods.conflist"), config::pod_network(number).to_string())?;

        let folders = self
            .disk_programs
            .iter()
            .chain(&self.runtime.program_folders)
            .cloned()
            .chain(path_folders());
        let mut command = in_own_cgroups(number, plane, state)?;
        command.env("PATH", env::join_paths(folders)?);
        // Many nodes share few cores, so more threads would only spin and switch.
        command.env("GOMAXPROCS", "1");
        command.args(["unshare", "--cgroup", "--mount", "sh"]);
        command.args(script!("node")).args([&dir, &self.images, &self.kubelet]);
        command.args([
            path_flag("config", &dir.join("kubelet.json")),
            path_flag("kubeconfig", &plane.inner_kubeconfig),
            format!("--hostname-override={}", node.name),
            format!("--node-ip={address}"),
        ]);
        command.args(plane.settings.flags_of(Component::Kubelet));
        register(node, &plane.api)?;
        Ok(command)
    }
}
