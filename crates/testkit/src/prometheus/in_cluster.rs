//! A Prometheus in a cluster's network, which scrapes its kubelets and stands behind a Service.

use std::fs;
use std::sync::atomic::{AtomicU16, Ordering};

use anyhow::{Context, Result};
use serde_json::{Value, json};

use super::{History, Host, Prometheus, launch, prepare};
use crate::control_plane::ISOLATED_ADDRESS;
use crate::forwarder::Forwarder;
use crate::{Api, Cluster};

const TARGETS: &str = "kubelets.json";

/// A cluster's network is its own, so only another Prometheus competes for a port.
static NEXT_PORT: AtomicU16 = AtomicU16::new(19090);

impl Prometheus {
    /// Serves as the Service `prometheus` in `namespace`, which is created if it is missing.
    /// The cluster must have nodes.
    pub fn in_cluster(cluster: &Cluster, namespace: &str, history: &History) -> Result<Self> {
        let plane = cluster.control_plane().context("the harness did not start the cluster")?;
        let network = plane.sandbox.network_namespace().context("the cluster has no nodes")?;
        let folder = cluster.state().fresh_path("prometheus");
        let job = |name: &str, path: &str| {
            json!({
                "job_name": name,
                "metrics_path": path,
                "scheme": "https",
                "tls_config": {
                    "insecure_skip_verify": true,
                    "cert_file": plane.pki.admin.certificate,
                    "key_file": plane.pki.admin.key,
                },
                "file_sd_configs": [{"files": [folder.join(TARGETS)], "refresh_interval": "2s"}],
            })
        };
        let config = json!({
            "global": {"scrape_interval": "2s"},
            "scrape_configs": [job("cadvisor", "/metrics/cadvisor"), job("kubelet", "/metrics")],
        });
        let inner_port = NEXT_PORT.fetch_add(1, Ordering::Relaxed);
        let mut command = prepare(&plane.sandbox, &folder, history, &config)?;
        command.arg(format!("--web.listen-address=:{inner_port}"));
        fs::write(folder.join(TARGETS), kubelets(cluster).to_string())?;
        let forwarder = Forwarder::start(&network, inner_port)?;
        let port = forwarder.port();
        let server = launch(&mut command, &folder, port, "/-/ready")?;
        expose(cluster.api(), namespace, inner_port)?;
        Ok(Self { port, server, folder, _host: Host::Cluster { _forwarder: forwarder } })
    }

    /// Scrapes the nodes that the cluster has now.
    #[track_caller]
    pub fn scrape_nodes(&self, cluster: &Cluster) {
        let written = fs::write(self.folder.join(TARGETS), kubelets(cluster).to_string());
        written.expect("its folder can be written");
    }
}

fn kubelets(cluster: &Cluster) -> Value {
    let nodes = cluster.api().get("/api/v1/nodes");
    let target = |node: &Value| {
        let addresses = node["status"]["addresses"].as_array()?;
        let address =
            addresses.iter().find(|it| it["type"] == "InternalIP")?["address"].as_str()?;
        let labels = json!({"node": node["metadata"]["name"]});
        Some(json!({"targets": [format!("{address}:10250")], "labels": labels}))
    };
    nodes["items"].as_array().into_iter().flatten().filter_map(target).collect()
}

/// The API server proxies only to an address that a pod has. A finished pod that no node runs lends
/// its name, and takes no room.
fn expose(api: &Api, namespace: &str, port: u16) -> Result<()> {
    let root = format!("/api/v1/namespaces/{namespace}");
    if api.try_get(&root).is_none() {
        api.create("/api/v1/namespaces", &json!({"metadata": {"name": namespace}}));
    }
    let metadata =
        json!({"name": "prometheus", "labels": {"app.kubernetes.io/name": "prometheus"}});
    api.create(&format!("{root}/serviceaccounts"), &json!({"metadata": metadata}));
    let spec = json!({
        "schedulerName": "none",
        "serviceAccountName": "prometheus",
        "restartPolicy": "Never",
        "containers": [{"name": "prometheus", "image": "prometheus"}],
    });
    api.create(&format!("{root}/pods"), &json!({"metadata": metadata, "spec": spec}));
    let status = json!({
        "phase": "Succeeded",
        "podIP": ISOLATED_ADDRESS,
        "podIPs": [{"ip": ISOLATED_ADDRESS}],
    });
    api.merge_patch(&format!("{root}/pods/prometheus/status"), &json!({"status": status}));
    let spec = json!({"ports": [{"name": "web", "port": 9090, "targetPort": port}]});
    api.create(&format!("{root}/services"), &json!({"metadata": metadata, "spec": spec}));
    let pod = json!({"kind": "Pod", "namespace": namespace, "name": "prometheus"});
    let subset = json!({
        "addresses": [{"ip": ISOLATED_ADDRESS, "targetRef": pod}],
        "ports": [{"name": "web", "port": port}],
    });
    api.create(&format!("{root}/endpoints"), &json!({"metadata": metadata, "subsets": [subset]}));
    let ready = format!("{root}/services/prometheus:9090/proxy/-/ready");
    let reached = crate::wait::poll(std::time::Duration::from_mins(1), || api.probe(&ready));
    reached.map(drop).context("the API server does not proxy to Prometheus")
}
