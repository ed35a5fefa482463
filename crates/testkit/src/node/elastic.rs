//! The nodes that come and go while a cluster runs.

use std::collections::BTreeMap;
use std::process::Command;
use std::sync::{Arc, Mutex, MutexGuard};

use anyhow::{Context, Result, ensure};
use serde_json::Value;

use super::{Launcher, NODE_NUMBERS, NodeSpec, address, config, folder, is_up};
use crate::command::{CommandExt, script};
use crate::component::Component;
use crate::control_plane::ControlPlane;
use crate::sandbox::Daemon;
use crate::state_dir::StateDir;

/// Keeps the cluster alive. The fields are in the order in which they must be dropped.
pub(crate) struct ElasticNodes {
    launcher: Launcher,
    fixed_nodes: usize,
    plane: Arc<ControlPlane>,
    slots: Mutex<BTreeMap<u8, Slot>>,
    state: Arc<StateDir>,
}

struct Slot {
    name: String,
    /// Absent while the node starts or stops.
    kubelet: Option<Daemon>,
}

impl ElasticNodes {
    pub(crate) fn new(
        launcher: Launcher,
        plane: Arc<ControlPlane>,
        state: Arc<StateDir>,
        fixed_nodes: usize,
    ) -> Self {
        Self { launcher, fixed_nodes, plane, slots: Mutex::default(), state }
    }

    pub(crate) fn start(&self, node: &NodeSpec) -> Result<()> {
        let number = self.reserve(&node.name)?;
        let started = self.launcher.set_up(node, number, &self.plane, &self.state);
        let is_registered = started.is_ok();
        match started.and_then(|command| self.boot(&node.name, command)) {
            Ok(kubelet) => {
                self.slots()
                    .insert(number, Slot { name: node.name.clone(), kubelet: Some(kubelet) });
                Ok(())
            }
            Err(error) => {
                let _ = self.destroy(number);
                if is_registered {
                    let _ = self.delete(&format!("/api/v1/nodes/{}", node.name));
                }
                self.slots().remove(&number);
                Err(error.context(format!("starting node {}", node.name)))
            }
        }
    }

    /// Returns the pods that were on the node.
    pub(crate) fn stop(&self, name: &str) -> Result<Vec<Value>> {
        let on_node = format!("/api/v1/pods?fieldSelector=spec.nodeName%3D{name}");
        let list = self.plane.api.probe(&on_node).context("cannot list the node's pods")?;
        let pods = list["items"].as_array().cloned().unwrap_or_default();
        let number = self.power_off(name)?;
        self.delete(&format!("/api/v1/nodes/{name}"))?;
        // The pod garbage collector would do this too, but only after a minute.
        for pod in &pods {
            let field = |name: &str| pod["metadata"][name].as_str().unwrap_or_default();
            let (namespace, name) = (field("namespace"), field("name"));
            self.delete(&format!(
                "/api/v1/namespaces/{namespace}/pods/{name}?gracePeriodSeconds=0"
            ))?;
        }
        self.slots().remove(&number);
        Ok(pods)
    }

    /// Ends the node's processes and tells no one. Returns its number, which stays taken.
    pub(crate) fn power_off(&self, name: &str) -> Result<u8> {
        let running = self
            .slots()
            .iter_mut()
            .find(|(_, slot)| slot.name == name)
            .and_then(|(&number, slot)| Some((number, slot.kubelet.take()?)));
        let (number, kubelet) =
            running.with_context(|| format!("no added node {name} is running"))?;
        self.destroy(number)?;
        drop(kubelet);
        Ok(number)
    }

    fn reserve(&self, name: &str) -> Result<u8> {
        let mut slots = self.slots();
        ensure!(slots.values().all(|slot| slot.name != name), "two nodes are named {name}");
        let number = NODE_NUMBERS.skip(self.fixed_nodes).find(|it| !slots.contains_key(it));
        let number = number.context("no more nodes fit")?;
        slots.insert(number, Slot { name: name.to_owned(), kubelet: None });
        Ok(number)
    }

    fn boot(&self, name: &str, mut command: Command) -> Result<Daemon> {
        let log = self.state.log(Component::Kubelet);
        let mut kubelet = Daemon::spawn(Component::Kubelet.program(), &mut command, log)?;
        kubelet.wait_until(|| is_up(&self.plane.api, name))?;
        Ok(kubelet)
    }

    fn destroy(&self, number: u8) -> Result<()> {
        Command::new("sh").args(script!("kill-node")).arg(folder(number, &self.state)).run()?;
        let ip = |args: &[&str]| self.plane.sandbox.ip(&self.launcher.busybox, args);
        // The bridge exists only if a pod has run.
        let _ = ip(&["link", "delete", &config::bridge(number)]);
        ip(&["address", "del", &format!("{}/32", address(number)), "dev", "lo"]).map(drop)
    }

    fn delete(&self, path: &str) -> Result<()> {
        let (status, reply) = self.plane.api.send("DELETE", path, "application/json", None)?;
        ensure!(status < 300 || status == 404, "cannot delete {path}: {}", reply["message"]);
        Ok(())
    }

    fn slots(&self) -> MutexGuard<'_, BTreeMap<u8, Slot>> {
        self.slots.lock().expect("no holder panics")
    }
}
