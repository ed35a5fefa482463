//! A running cluster, as tests see it.

use std::env;
use std::path::{self, Path, PathBuf};
use std::process::Command;
use std::sync::{Arc, OnceLock};
use std::time::SystemTime;

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};

use crate::api::Api;
use crate::builder::ClusterBuilder;
use crate::command::CommandExt;
use crate::component::Component;
use crate::control_plane::ControlPlane;
use crate::limits::{CgroupLimits, PRINT_LIMITS};
use crate::node::{ElasticNodes, Launcher, NodeSpec};
use crate::sandbox::Daemon;
use crate::state_dir::StateDir;
use crate::tools::{self, Version};
use crate::{kube_proxy, kubeconfig, node};

const PUBLIC_IMAGE: &str = "busybox:1.37";

/// A cluster that the harness started is torn down when this is dropped or the process ends.
pub struct Cluster {
    api: Api,
    kubeconfig: PathBuf,
    kubectl: PathBuf,
    kube_proxy: OnceLock<Daemon>,
    /// Present if the cluster is elastic.
    elastic_nodes: Option<Arc<ElasticNodes>>,
    /// Absent for an external cluster. Dropped before `state`, whose removal waits for it.
    control_plane: Option<Arc<ControlPlane>>,
    state: Arc<StateDir>,
}

impl Cluster {
    pub fn builder(version: Version) -> ClusterBuilder {
        ClusterBuilder::new(version)
    }

    /// The cluster of the current context of `kubeconfig`. The file is never changed.
    pub fn external(kubeconfig: &Path) -> Result<Self> {
        let api = Api::connect(kubeconfig)?;
        let (status, body) = api
            .send("GET", "/api", "application/json", None)
            .with_context(|| format!("cannot reach the cluster of {}", kubeconfig.display()))?;
        ensure!(status == 200, "the cluster of {} returned {status}: {body}", kubeconfig.display());
        Ok(Self {
            api,
            kubeconfig: path::absolute(kubeconfig)?,
            kubectl: tools::kubectl(Version::V1_34)?,
            kube_proxy: OnceLock::new(),
            elastic_nodes: None,
            control_plane: None,
            state: Arc::new(StateDir::create()?),
        })
    }

    /// The external cluster that `REFIT_TEST_KUBECONFIG` names, if it is set.
    pub fn from_env() -> Option<Result<Self>> {
        let path = env::var_os("REFIT_TEST_KUBECONFIG").filter(|path| !path.is_empty())?;
        Some(Self::external(path.as_ref()))
    }

    pub(crate) fn owning(control_plane: ControlPlane, state: StateDir, kubectl: PathBuf) -> Self {
        Self {
            api: control_plane.api.clone(),
            kubeconfig: control_plane.kubeconfig.clone(),
            kubectl,
            kube_proxy: OnceLock::new(),
            elastic_nodes: None,
            control_plane: Some(Arc::new(control_plane)),
            state: Arc::new(state),
        }
    }

    pub(crate) fn with_elastic_nodes(
        mut self,
        launcher: Option<Launcher>,
        fixed_nodes: usize,
    ) -> Self {
        self.elastic_nodes = launcher.zip(self.control_plane.clone()).map(|(launcher, plane)| {
            Arc::new(ElasticNodes::new(launcher, plane, Arc::clone(&self.state), fixed_nodes))
        });
        self
    }

    /// Adds a node to an elastic cluster, and returns once it can take pods.
    pub fn start_node(&self, node: &NodeSpec) -> Result<()> {
        self.elastic_nodes()?.start(node)
    }

    /// Ends a node of [`Self::start_node`] as deleting its VM would, with no grace for its pods.
    pub fn stop_node(&self, name: &str) -> Result<()> {
        self.elastic_nodes()?.stop(name).map(drop)
    }

    /// Ends a node of [`Self::start_node`] as a power cut would. Its Node and its pods stay as objects.
    pub fn power_off_node(&self, name: &str) -> Result<()> {
        self.elastic_nodes()?.power_off(name).map(drop)
    }

    pub(crate) fn elastic_nodes(&self) -> Result<&Arc<ElasticNodes>> {
        self.elastic_nodes.as_ref().context("the cluster was not built with `elastic`")
    }

    #[track_caller]
    pub(crate) fn ensure_kube_proxy(&self) {
        self.kube_proxy.get_or_init(|| {
            kube_proxy::start(self).unwrap_or_else(|error| panic!("no kube-proxy: {error:#}"))
        });
    }

    pub fn is_external(&self) -> bool {
        self.control_plane.is_none()
    }

    pub fn api(&self) -> &Api {
        &self.api
    }

    /// An administrator's kubeconfig, good for any local process.
    pub fn kubeconfig(&self) -> &Path {
        &self.kubeconfig
    }

    /// A new kubeconfig whose only credential is `token`.
    #[track_caller]
    pub fn kubeconfig_with_token(&self, token: &str) -> PathBuf {
        self.kubeconfig_with_user(&json!({"token": token}))
    }

    /// A new kubeconfig with this as its `user`.
    #[track_caller]
    pub fn kubeconfig_with_user(&self, user: &Value) -> PathBuf {
        let path = self.state.fresh_path("kubeconfig");
        kubeconfig::write_for_user(&path, &self.kubeconfig, user)
            .expect("cannot write a kubeconfig for the user");
        path
    }

    /// An administrator's client certificate and its key, as PEM.
    #[track_caller]
    pub fn certificate_until(&self, expiry: SystemTime) -> [String; 2] {
        let plane = self.control_plane().expect("the harness started the cluster");
        plane.pki.issue_until(expiry).expect("cannot issue a certificate")
    }

    /// A busybox image that the nodes can run. Give it a command: the public one exits without.
    pub fn image(&self) -> &str {
        if self.is_external() { PUBLIC_IMAGE } else { node::IMAGE }
    }

    #[track_caller]
    pub fn log(&self, component: Component) -> PathBuf {
        assert!(!self.is_external(), "an external cluster has no local logs");
        self.state.log(component)
    }

    /// `kubectl` aimed at this cluster, without the user's cache and preferences.
    pub fn kubectl(&self) -> Command {
        let mut command = Command::new(&self.kubectl);
        command.env("KUBECONFIG", &self.kubeconfig).env("KUBERC", "off");
        command.env("KUBECACHEDIR", self.state.path().join("kubectl-cache"));
        command
    }

    /// Reads the kernel's files from inside a running container, which needs `sh` and `cat`.
    #[track_caller]
    pub fn cgroup_limits(&self, namespace: &str, pod: &str, container: &str) -> CgroupLimits {
        let mut exec = self.kubectl();
        exec.args(["exec", "--namespace", namespace, pod, "--container", container]);
        let output = exec.args(["--", "sh", "-c", PRINT_LIMITS]).run();
        match output.and_then(|output| CgroupLimits::parse(&output)) {
            Ok(limits) => limits,
            Err(error) => {
                panic!("cannot read the cgroup of {namespace}/{pod}/{container}: {error:#}")
            }
        }
    }

    pub(crate) fn control_plane(&self) -> Option<&ControlPlane> {
        self.control_plane.as_deref()
    }

    pub(crate) fn state(&self) -> &StateDir {
        &self.state
    }
}
