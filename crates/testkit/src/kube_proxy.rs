//! The real kube-proxy. The nodes share one network namespace, so one serves them all.

use std::env;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result};
use serde_json::json;

use crate::command::path_folders;
use crate::control_plane::{ISOLATED_ADDRESS, SERVICE_RANGE, path_flag};
use crate::sandbox::Daemon;
use crate::{Cluster, Component, Namespace, Version, node, tools};

const HEALTH_PORT: u16 = 10256;
/// No node has this number.
const CGROUP_NUMBER: u8 = 0;

/// Returns once it has written its first rules, which exist only in the cluster's network namespace.
pub(crate) fn start(cluster: &Cluster) -> Result<Daemon> {
    let plane = cluster.control_plane().context("the harness did not start the cluster")?;
    let (nft, source) = (tools::nft()?, ISOLATED_ADDRESS.to_string());
    // A connection needs a route before any rule can redirect it.
    let route = ["route", "replace", SERVICE_RANGE, "dev", "lo", "src", &source];
    plane.sandbox.ip(&tools::busybox()?, &route)?;

    let nodes = cluster.api().get("/api/v1/nodes");
    let node = nodes["items"][0]["metadata"]["name"].as_str().context("there is no node")?;
    let flags = [
        path_flag("kubeconfig", &plane.inner_kubeconfig),
        format!("--hostname-override={node}"),
        format!("--healthz-bind-address=127.0.0.1:{HEALTH_PORT}"),
        "--proxy-mode=nftables".to_owned(),
        // The size of the conntrack table is the machine's.
        "--conntrack-max-per-core=0".to_owned(),
        "--oom-score-adj=0".to_owned(),
    ];
    // From 1.34 it exits when its node is deleted, which can happen to any node of an elastic cluster.
    let version =
        if cluster.elastic_nodes().is_ok() { Version::V1_33 } else { plane.settings.version };
    // Among the control planes' many threads it would starve, and send requests to pods that are gone.
    let mut command = node::in_own_cgroups(CGROUP_NUMBER, plane, cluster.state())?;
    command.arg(tools::component(Component::KubeProxy, version)?);
    command.args(flags).args(plane.settings.flags_of(Component::KubeProxy));
    let programs = nft.parent().map(ToOwned::to_owned).into_iter().chain(path_folders());
    let libraries = format!("../lib/{}-linux-gnu", env::consts::ARCH);
    command.env("PATH", env::join_paths(programs)?);
    command.env("LD_LIBRARY_PATH", nft.with_file_name(libraries));

    let (name, log) = (Component::KubeProxy.program(), cluster.log(Component::KubeProxy));
    let mut daemon = Daemon::spawn(name, &mut command, log)?;
    daemon.wait_until(|| {
        cluster.fetch(HEALTH_PORT, "/healthz").is_some_and(|it| it.contains("200 OK"))
    })?;
    Ok(daemon)
}

/// Changes an unrelated endpoint twice a second until it is dropped, as a busy cluster does.
/// kube-proxy then applies every change late, at the end of its minimum sync period.
pub struct EndpointChurn {
    _stop_on_drop: mpsc::Sender<()>,
}

impl EndpointChurn {
    pub fn start(here: &Namespace) -> Self {
        const NAME: &str = "churn";
        here.add("Service", NAME, json!({"spec": {"ports": [{"port": 80}]}}));
        let slices = format!("/apis/discovery.k8s.io/v1/namespaces/{}/endpointslices", here.name);
        let metadata = json!({"name": NAME, "labels": {"kubernetes.io/service-name": NAME}});
        let slice = json!({"metadata": metadata, "addressType": "IPv4", "ports": [{"name": "", "port": 80}]});
        let (api, (stop, stopped)) = (here.cluster.api().clone(), mpsc::channel());
        api.create(&slices, &slice);
        thread::spawn(move || {
            for host in (1..=9).cycle() {
                let endpoints = json!([{"addresses": [format!("10.77.9.{host}")]}]);
                api.merge_patch(&format!("{slices}/{NAME}"), &json!({"endpoints": endpoints}));
                if stopped.recv_timeout(Duration::from_millis(500))
                    != Err(RecvTimeoutError::Timeout)
                {
                    break;
                }
            }
        });
        Self { _stop_on_drop: stop }
    }
}
