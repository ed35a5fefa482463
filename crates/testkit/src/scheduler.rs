//! A kube-scheduler that a test starts and stops by itself, beside a cluster without nodes.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::{Child, Command};

use anyhow::{Context, Result, bail};
use serde_json::{Value, json};

use crate::api::Api;
use crate::cluster::Cluster;
use crate::component::Component;
use crate::control_plane::path_flag;
use crate::merge::merge;
use crate::port::free_port;

/// It is killed when this is dropped.
pub struct Scheduler {
    process: Child,
    log: PathBuf,
}

impl Scheduler {
    /// `config` holds fields of a `KubeSchedulerConfiguration`. The scheduler reaches the cluster
    /// through `kubeconfig`, as fast as it likes, and `flags` precede those of the cluster.
    pub fn start(
        cluster: &Cluster,
        kubeconfig: &Path,
        config: &Value,
        flags: &[String],
    ) -> Result<Self> {
        Self::spawn(cluster, kubeconfig, config, flags, |_| {})
    }

    /// The second value is a client of the scheduler's own loopback port.
    pub fn with_metrics(cluster: &Cluster, config: &Value) -> Result<(Self, Api)> {
        let port = free_port();
        let flags = [
            format!("--secure-port={port}"),
            "--bind-address=127.0.0.1".into(),
            "--authorization-always-allow-paths=/metrics".into(),
        ];
        Ok((
            Self::start(cluster, cluster.kubeconfig(), config, &flags)?,
            cluster.client_of(port, None),
        ))
    }

    /// With no rate limit, and otherwise as it ships: the harness gives other programs more memory.
    pub fn as_shipped(cluster: &Cluster) -> Result<Self> {
        Self::spawn(cluster, cluster.kubeconfig(), &json!({}), &[], |command| {
            _ = command.env_remove("GOGC")
        })
    }

    fn spawn(
        cluster: &Cluster,
        kubeconfig: &Path,
        config: &Value,
        flags: &[String],
        adjust: impl FnOnce(&mut Command),
    ) -> Result<Self> {
        let control_plane = cluster.control_plane().context("the cluster is external")?;
        let mut whole_config = json!({
            "apiVersion": "kubescheduler.config.k8s.io/v1",
            "kind": "KubeSchedulerConfiguration",
            "leaderElection": {"leaderElect": false},
            "clientConnection": {"kubeconfig": kubeconfig, "qps": 5000, "burst": 5000},
        });
        merge(&mut whole_config, config.clone());
        let config_file = cluster.state().fresh_path("scheduler-config");
        fs::write(&config_file, whole_config.to_string())?;

        let own_flags = [path_flag("config", &config_file), "--secure-port=0".into()];
        let mut command =
            control_plane.command(Component::Scheduler, &[&own_flags, flags].concat())?;
        adjust(&mut command);
        let log = cluster.state().fresh_path("scheduler-log");
        let output = File::create(&log)?;
        let process = command.stdout(output.try_clone()?).stderr(output).spawn();
        Ok(Self { process: process.context("cannot start kube-scheduler")?, log })
    }

    pub fn id(&self) -> u32 {
        self.process.id()
    }

    /// The file is removed with the scheduler.
    pub fn log(&self) -> &Path {
        &self.log
    }

    /// Fails, quoting the log, if the scheduler has ended.
    pub fn check_alive(&mut self) -> Result<()> {
        if let Some(status) = self.process.try_wait()? {
            bail!("kube-scheduler ended ({status}):\n{}", fs::read_to_string(&self.log)?);
        }
        Ok(())
    }
}

impl Drop for Scheduler {
    fn drop(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
        let _ = fs::remove_file(&self.log);
    }
}
