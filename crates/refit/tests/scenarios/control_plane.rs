//! The control plane that scenarios share, and the two programs that they run against it.

use std::path::PathBuf;
use std::process::{Command, Output};
use std::sync::Arc;
use std::time::Duration;
use std::{env, fmt};

use refit_testkit::{
    Api, Cluster, Component, Exchange, Interceptor, Proxy, Reply, Version, eventually, refusal,
};
use serde_json::{Value, json};

use crate::kubelet::MEMORY_USE;
use crate::pod::{Pod, items, text};
use crate::workload::{MESH_LABEL, PRIORITIES};

/// Only a failure waits this long.
pub(crate) const PATIENCE: Duration = Duration::from_mins(1);

const CONTROLLERS: &str = "--controllers=deployment,replicaset,statefulset,daemonset,disruption,\
    resourcequota,endpointslice,garbagecollector,nodelifecycle,serviceaccount";

pub(crate) struct ControlPlane {
    proxy: Proxy,
    pub cluster: Cluster,
}

/// One run of refit with `-o json`.
pub(crate) struct Run {
    pub code: Option<i32>,
    pub plan: Value,
    stderr: String,
}

impl ControlPlane {
    pub(crate) fn start() -> Self {
        let api_server = [
            "--feature-gates=MutatingAdmissionPolicy=true,APIResponseCompression=false,SizeBasedListCostEstimate=false",
            "--runtime-config=admissionregistration.k8s.io/v1beta1=true",
            "--disable-admission-plugins=ServiceAccount,StorageObjectInUseProtection,TaintNodesByCondition",
            "--enable-priority-and-fairness=false",
        ];
        // The stand-in kubelets send no heartbeats. A race with admission can leave a quota's use
        // too low until the next full count.
        let controller_manager =
            [CONTROLLERS, "--node-monitor-grace-period=24h", "--resource-quota-sync-period=3s"];
        let cluster = Cluster::builder(Version::V1_34)
            .flags(Component::ApiServer, &api_server)
            .flags(Component::ControllerManager, &controller_manager)
            .start()
            .unwrap();
        for (name, value) in PRIORITIES {
            let class = json!({"metadata": {"name": name}, "value": value});
            cluster.api().create("/apis/scheduling.k8s.io/v1/priorityclasses", &class);
        }
        inject_sidecars(cluster.api(), "container", "containers/-");
        inject_sidecars(cluster.api(), "native", "initContainers");
        let proxy = Proxy::start(&cluster, Arc::new(KubeletPages(cluster.api().clone()))).unwrap();
        Self { proxy, cluster }
    }

    /// The arguments are split at spaces.
    pub(crate) fn refit(&self, arguments: &str) -> Run {
        let binary = env::var_os("REFIT_SCENARIOS_BINARY");
        let mut command =
            Command::new(binary.map_or(env!("CARGO_BIN_EXE_refit").into(), PathBuf::from));
        command.env("KUBECONFIG", self.proxy.kubeconfig());
        let Output { status, stdout, stderr } =
            command.args(arguments.split_whitespace()).args(["-o", "json"]).output().unwrap();
        Run {
            code: status.code(),
            plan: serde_json::from_slice(&stdout).unwrap_or_default(),
            stderr: String::from_utf8_lossy(&stderr).into_owned(),
        }
    }
}

impl fmt::Display for Run {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for field in ["verdict", "blockers", "unknowns", "warnings", "changes", "error"] {
            writeln!(f, "{field}: {}", self.plan[field])?;
        }
        write!(f, "exit code {:?}\n{}", self.code, self.stderr)
    }
}

/// Pods with that value of the label get a sidecar at `place` in their spec, as from a service mesh.
fn inject_sidecars(api: &Api, style: &str, place: &str) {
    let sidecar = |more: &str| {
        format!(
            "{{'name': dyn('proxy'), 'image': dyn('proxy'), {more} 'resources': dyn({{\
             'requests': {{'cpu': '100m', 'memory': '64Mi'}}, 'limits': {{'cpu': '200m', 'memory': '64Mi'}}}})}}"
        )
    };
    let value = match style {
        "native" => format!("[{}]", sidecar("'restartPolicy': dyn('Always'),")),
        _ => sidecar(""),
    };
    let patch = format!("[JSONPatch{{op: 'add', path: '/spec/{place}', value: {value}}}]");
    let on_create = json!({"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"], "resources": ["pods"]});
    let policy = json!({
        "matchConstraints": {"resourceRules": [on_create], "objectSelector": {"matchLabels": {MESH_LABEL: style}}},
        "reinvocationPolicy": "Never",
        "mutations": [{"patchType": "JSONPatch", "jsonPatch": {"expression": patch}}],
    });
    for (plural, spec) in [("policies", policy), ("policybindings", json!({"policyName": style}))] {
        let path = format!("/apis/admissionregistration.k8s.io/v1beta1/mutatingadmission{plural}");
        api.create(&path, &json!({"metadata": {"name": style}, "spec": spec}));
    }
    let probe = json!({
        "metadata": {"name": "probe", "labels": {MESH_LABEL: style}},
        "spec": {"containers": [{"name": "app", "image": "app"}]},
    });
    let path = "/api/v1/namespaces/default/pods?dryRun=All";
    eventually("sidecars to be injected", PATIENCE, || {
        let (status, reply) = api.send("POST", path, "application/json", Some(&probe)).unwrap();
        assert!(status == 201 || text(&reply["message"]).contains("not yet"), "{reply}");
        (Pod::new(reply).containers().count() == 2).then_some(())
    });
}

/// Answers what refit asks of kubelets through the API server.
struct KubeletPages(Api);

impl Interceptor for KubeletPages {
    fn before(&self, request: &Exchange) -> Option<Reply> {
        // Most users may not read them, and they are costly to render.
        if request.path == "/metrics" {
            return Some(refusal(403, "metrics are forbidden"));
        }
        let (node, page) = request.path.strip_prefix("/api/v1/nodes/")?.split_once("/proxy/")?;
        if page == "configz" {
            let body = json!({"kubeletconfig": {"cpuManagerPolicy": "none"}});
            return Some(Reply { status: 200, body });
        }
        let pods = self.0.get(&format!("/api/v1/pods?fieldSelector=spec.nodeName={node}"));
        let memory = json!({"workingSetBytes": MEMORY_USE, "usageBytes": MEMORY_USE});
        let summary = |pod: &Value| {
            let pod = Pod::new(pod.clone());
            let each = pod.containers().map(|it| json!({"name": it["name"], "memory": memory}));
            json!({"podRef": pod["metadata"], "containers": each.collect::<Vec<_>>()})
        };
        let body = json!({"pods": items(&pods["items"]).map(summary).collect::<Vec<_>>()});
        Some(Reply { status: 200, body })
    }
}
