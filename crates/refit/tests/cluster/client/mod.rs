//! Credentials, outages and journals. No test here needs a kubelet.

mod credentials;
mod journals;
mod operator;
mod outages;
mod verbose;

use std::sync::Arc;

use refit_testkit::{App, Cluster, Namespace, Shared, Version};
use serde_json::{Value, json};

/// A control plane with controllers. It ends with the last test that uses it.
fn control_plane() -> Arc<Cluster> {
    static SHARED: Shared<Cluster> = Shared::new();
    SHARED.get_or_start(|| Cluster::builder(Version::V1_34).without_scheduler().start().unwrap())
}

/// A new namespace, with a Deployment that has no pods.
fn idle_deployment(cluster: &Cluster) -> (Namespace<'_>, App) {
    let (here, app) = (Namespace::create(cluster), App::new("Deployment", "idle").replicas(0));
    here.deploy(&app);
    (here, app)
}

/// A Ready node of two cores, with no kubelet.
fn node(name: &str) -> Value {
    let size = json!({"cpu": "2", "memory": "8Gi", "pods": "110"});
    json!({
        "apiVersion": "v1",
        "kind": "Node",
        "metadata": {"name": name, "labels": {"pool": name}},
        "spec": {"providerID": format!("aws:///us-east-1a/{name}")},
        "status": {"capacity": size, "allocatable": size, "conditions": [{"type": "Ready", "status": "True"}]},
    })
}

/// Stores the Deployment `web` in a cluster with no controllers, with one Ready pod of 100m on the node `old`.
fn store_web(cluster: &Cluster, template_cpu: &str) {
    let pod_spec = |cpu: &str| json!({"containers": [{"name": "app", "image": "web", "resources": {"requests": {"cpu": cpu}}}]});
    let (labels, mut owners) = (json!({"app": "web", "pod-template-hash": "1"}), json!([]));
    for (kind, name, labels) in
        [("Deployment", "web", &json!({"app": "web"})), ("ReplicaSet", "web-1", &labels)]
    {
        let template = json!({"metadata": {"labels": labels}, "spec": pod_spec(template_cpu)});
        let stored = cluster.api().store(&json!({
            "apiVersion": "apps/v1",
            "kind": kind,
            "metadata": {"namespace": "default", "name": name, "labels": labels, "ownerReferences": owners},
            "spec": {"replicas": 1, "selector": {"matchLabels": labels}, "template": template},
            "status": {"observedGeneration": 1, "replicas": 1, "readyReplicas": 1, "availableReplicas": 1},
        }));
        if kind == "Deployment" {
            let path = "/apis/apps/v1/namespaces/default/deployments/web/status";
            cluster.api().merge_patch(path, &json!({"status": {"updatedReplicas": 1}}));
        }
        owners = json!([{"apiVersion": "apps/v1", "kind": kind, "name": name, "uid": stored["metadata"]["uid"], "controller": true}]);
    }
    let mut spec = pod_spec("100m");
    spec["nodeName"] = "old".into();
    cluster.api().store(&json!({
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {"namespace": "default", "name": "web-1-a", "labels": labels, "ownerReferences": owners},
        "spec": spec,
        "status": {"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]},
    }));
}

fn is_cordoned(cluster: &Cluster, node: &str) -> bool {
    cluster.api().get(&format!("/api/v1/nodes/{node}"))["spec"]["unschedulable"] == true
}
