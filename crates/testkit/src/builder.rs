//! Describing a cluster and starting it.

use std::collections::HashSet;
use std::path::Path;

use anyhow::{Result, ensure};

use crate::cluster::Cluster;
use crate::component::Component;
use crate::control_plane::{ControlPlane, Settings};
use crate::node::{self, Launcher, NodeSpec};
use crate::skip::check_kubelet_support;
use crate::state_dir::StateDir;
use crate::tools::{self, Version};

/// Without nodes this is a bare control plane, which needs neither root nor namespaces.
#[must_use]
pub struct ClusterBuilder {
    settings: Settings,
    nodes: Vec<NodeSpec>,
    is_elastic: bool,
}

impl ClusterBuilder {
    pub(crate) fn new(version: Version) -> Self {
        Self {
            settings: Settings {
                version,
                flags: Vec::new(),
                scheduler: true,
                controllers: true,
                disks: false,
                image: None,
            },
            nodes: Vec::new(),
            is_elastic: false,
        }
    }

    pub fn node(mut self, node: NodeSpec) -> Self {
        self.nodes.push(node);
        self
    }

    /// Lets [`Cluster::start_node`] and [`crate::Cloud`] add nodes later, even to a cluster of none.
    pub fn elastic(mut self) -> Self {
        self.is_elastic = true;
        self
    }

    /// Gates such as `A=true,B=false`, for every Kubernetes component.
    pub fn feature_gates(self, gates: &str) -> Self {
        use Component::{ApiServer, ControllerManager, Kubelet, Scheduler};
        let flag = format!("--feature-gates={gates}");
        let components = [ApiServer, ControllerManager, Scheduler, Kubelet];
        components.into_iter().fold(self, |builder, component| builder.flags(component, &[&flag]))
    }

    /// Flags that follow the harness's own, and so override those that take a single value.
    pub fn flags(mut self, component: Component, flags: &[&str]) -> Self {
        self.settings.flags.extend(flags.iter().map(|&flag| (component, flag.to_owned())));
        self
    }

    /// Lets the nodes mount and grow the volumes of [`crate::Disks`].
    pub fn disks(mut self) -> Self {
        self.settings.disks = true;
        self
    }

    /// Gives the nodes a second image, which has the program and its libraries beside busybox.
    pub fn image(mut self, name: &str, program: &Path) -> Self {
        self.settings.image = Some((name.to_owned(), program.to_owned()));
        self
    }

    pub fn without_scheduler(mut self) -> Self {
        self.settings.scheduler = false;
        self
    }

    /// An API server alone, which leaves objects as they were written: a Node needs no kubelet,
    /// and a pod states its own priority and overhead.
    pub fn api_server_only(mut self) -> Self {
        self.settings.controllers = false;
        let admission = "--disable-admission-plugins=\
            Priority,RuntimeClass,ServiceAccount,StorageObjectInUseProtection,TaintNodesByCondition";
        self.without_scheduler().flags(Component::ApiServer, &[admission])
    }

    /// Installs what is missing, and returns once pods can be created and every node can run them.
    pub fn start(self) -> Result<Cluster> {
        let mut names = HashSet::new();
        for node in &self.nodes {
            ensure!(names.insert(&node.name), "two nodes are named {}", node.name);
        }
        let kubectl = tools::kubectl(self.settings.version)?;
        let state = StateDir::create()?;
        let (mut control_plane, launcher) = if self.nodes.is_empty() && !self.is_elastic {
            (ControlPlane::on_loopback(self.settings, &state)?, None)
        } else {
            check_kubelet_support()?;
            let mut control_plane = ControlPlane::isolated(self.settings, &state)?;
            let launcher = Launcher::prepare(&control_plane, &state)?;
            node::start_all(&self.nodes, &launcher, &mut control_plane, &state)?;
            (control_plane, self.is_elastic.then_some(launcher))
        };
        control_plane.wait_to_accept_pods()?;
        let cluster = Cluster::owning(control_plane, state, kubectl);
        Ok(cluster.with_elastic_nodes(launcher, self.nodes.len()))
    }
}
