//! Real nodes without kube-scheduler. One `refit scheduler` schedules the chart's pods, and those
//! schedule the rest with only the chart's RBAC permissions.

use std::fs;
use std::path::Path;

use refit_testkit::{
    App, Cluster, Disks, Driver, Namespace, NodeSpec, Tool, Version, can_run_kubelets, eventually,
};
use serde_json::{Value, json};

use crate::fixture::{HOSTNAME, REFIT, TIMEOUT};

const CHART: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../charts/refit");

fn ours(app: App, millicores: u32) -> App {
    app.pod(json!({"schedulerName": "refit"}))
        .resources(json!({"requests": {"cpu": format!("{millicores}m")}}))
}

#[test]
fn workloads_volumes_and_a_preemption_work_and_no_kubelet_refuses_a_pod() {
    if !can_run_kubelets() {
        return;
    }
    let builder = Cluster::builder(Version::V1_34)
        .without_scheduler()
        .disks()
        .image("refit.test/refit:0.1.0", Path::new(REFIT));
    let cluster = builder
        .node(NodeSpec::new("n1", 1000, 2048))
        .node(NodeSpec::new("n2", 1000, 2048))
        .start()
        .unwrap();
    let _in_its_place = cluster.host(
        REFIT.as_ref(),
        &["scheduler", "--name=default-scheduler", "--bind-address=127.0.0.1"],
    );
    let (system, here) = (Namespace::create(&cluster), Namespace::create(&cluster));
    install(&system);

    let apart = json!({"topologyKey": HOSTNAME, "labelSelector": {"matchLabels": {"app": "web"}}});
    let web = ours(App::new("Deployment", "web"), 100).pod(json!({"affinity": {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [apart]}}}));
    here.deploy(&web);
    let mut nodes: Vec<String> =
        here.pods(&web).values().map(|pod| pod["spec"]["nodeName"].to_string()).collect();
    nodes.dedup();
    assert_eq!(nodes.len(), 2);

    let disks = Disks::start(&here, Driver::Online);
    let database = disks.mount(ours(App::new("StatefulSet", "db"), 100), "320Mi");
    here.deploy(&database);
    here.exec("db-0", "echo kept >/data/file");
    here.kubectl("delete pod db-0", "");
    here.await_ready(&database);
    here.exec("db-0", "grep kept /data/file");

    // Each node has room for one of these, so a third must preempt.
    let filler =
        ours(App::new("Deployment", "filler"), 550).pod(json!({"priorityClassName": "spare"}));
    here.kubectl("create priorityclass spare --value=-10", "");
    here.deploy(&filler);
    here.deploy(&ours(App::new("Deployment", "urgent").replicas(1), 550));
    let reasons = || {
        let events = cluster.api().get("/api/v1/events")["items"].take();
        events
            .as_array()
            .unwrap()
            .iter()
            .map(|event| event["reason"].as_str().unwrap().to_owned())
            .collect::<Vec<_>>()
    };
    eventually("the victim's Event", TIMEOUT, || {
        reasons().contains(&"Preempted".to_owned()).then_some(())
    });
    let is_refusal = |reason: &String| {
        reason.starts_with("OutOf")
            || ["NodeAffinity", "NodePorts", "UnexpectedAdmissionError"].contains(&&**reason)
    };
    assert_eq!(reasons().into_iter().find(is_refusal), None);
    assert_eq!(
        cluster.api().get("/api/v1/pods?fieldSelector=status.phase=Failed")["items"],
        Value::Array(Vec::new())
    );
    let log = system.kubectl("logs --selector app.kubernetes.io/component=scheduler --tail=-1", "");
    assert!(log.contains("preempting") && !log.contains("forbidden"), "{log}");
}

fn install(system: &Namespace) {
    // With no kube-proxy, the API server is not at its Service's address.
    let env = json!([{"name": "KUBERNETES_SERVICE_HOST", "value": "10.77.0.1"}, {"name": "KUBERNETES_SERVICE_PORT", "value": "6443"}]);
    let scheduler = json!({"enabled": true, "resources": {"requests": {"cpu": "10m"}}, "config": {"podMaxBackoffSeconds": 5}});
    let values = json!({"image": {"repository": "refit.test/refit"}, "inPlace": {"enabled": false}, "scheduler": scheduler, "extraEnv": env});
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("values.json");
    fs::write(&file, values.to_string()).unwrap();
    system.run(Tool::Helm, &format!("install refit {CHART} --wait --values {}", file.display()));
}
