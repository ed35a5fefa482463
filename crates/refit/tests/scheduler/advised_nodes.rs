//! The real kube-scheduler binds every pod on the nodes that `refit advise nodes` names.

use std::process::Command;

use refit_testkit::{OversizedCluster, Scheduler, Workloads, eventually, write_dump};
use serde_json::{Value, json};

use crate::fixture::{Fixture, HOSTNAME, REFIT, TIMEOUT, condition, with};

fn advise(objects: &[Value]) -> Value {
    let folder = tempfile::tempdir().unwrap();
    let dump = folder.path().join("cluster.json");
    write_dump(objects.iter().cloned(), &dump).unwrap();
    let mut command = Command::new(REFIT);
    command.args(["advise", "nodes", "--spare", "none", "-o", "json", "--from"]).arg(dump);
    for (size, dollars) in OversizedCluster::prices() {
        command.args(["--sizes", &size, "--price", &format!("{size}={dollars}")]);
    }
    let output = command.output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    serde_json::from_slice(&output.stdout).unwrap()
}

fn nodes_of(pool: &Value) -> Vec<Value> {
    let size = json!({"cpu": pool["allocatableCpu"], "memory": pool["allocatableMemory"], "pods": pool["allocatablePods"]});
    let zones = pool["zones"].as_object().unwrap().iter();
    let places =
        zones.flat_map(|(zone, count)| (0..count.as_u64().unwrap()).map(move |it| (zone, it)));
    let nodes = places.map(|(zone, number)| {
        let name = format!("{}-{zone}-{number}", pool["name"].as_str().unwrap());
        let labels = json!({HOSTNAME: name, "topology.kubernetes.io/zone": zone});
        json!({"apiVersion": "v1", "kind": "Node", "metadata": {"name": name, "labels": labels}, "status": {"capacity": size, "allocatable": size}})
    });
    nodes.collect()
}

/// The pods are created one by one, in an order that the search has not tried, and kube-scheduler
/// draws its own ties. The `nodes` suite checks that each cluster has a margin in that order.
fn every_pod_is_bound(cluster: OversizedCluster) {
    let objects = cluster.objects();
    let advice = advise(&objects);
    let hourly = |key: &str| advice["hourly"][key].as_f64().unwrap();
    assert!(hourly("after") <= 1.2 * hourly("lowerBound"), "{advice:#}");

    let fixture = Fixture::start();
    let api = fixture.cluster.api();
    for name in ["team-0", "team-1", "team-2"] {
        api.store(&json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}}));
    }
    let nodes: Vec<Value> = advice["pools"].as_array().unwrap().iter().flat_map(nodes_of).collect();
    api.store_all(&nodes);
    let of_kind = |kind: &'static str| objects.iter().filter(move |it| it["kind"] == kind);
    api.store_all(&of_kind("ReplicaSet").cloned().collect::<Vec<_>>());
    let (daemons, mut pods): (Vec<&Value>, Vec<&Value>) =
        of_kind("Pod").partition(|pod| pod["metadata"]["namespace"] == "kube-system");
    for name in nodes.iter().map(|node| &node["metadata"]["name"]) {
        let there = json!({"metadata": {"name": name}, "spec": {"nodeName": name}});
        api.store(&with(daemons[0].clone(), there));
    }
    let cluster = &fixture.cluster;
    let mut scheduler = Scheduler::start(cluster, cluster.kubeconfig(), &json!({}), &[]).unwrap();
    fastrand::Rng::with_seed(1 << 40).shuffle(&mut pods);
    for pod in &pods {
        api.store(&with((*pod).clone(), json!({"spec": {"nodeName": ""}})));
    }

    let unbound = eventually("the scheduler's verdicts", TIMEOUT, || {
        scheduler.check_alive().unwrap();
        let waiting = api.get("/api/v1/pods?fieldSelector=spec.nodeName%3D");
        let waiting = waiting["items"].as_array().unwrap().iter();
        let refusals = waiting
            .map(|pod| condition(pod, "PodScheduled")["message"].as_str().map(str::to_owned));
        // A pod that its spread holds back is bound once its peers are.
        let refusals = refusals.collect::<Option<Vec<_>>>()?;
        refusals.iter().all(|why| !why.contains("topology spread")).then_some(refusals)
    });
    assert_eq!(unbound, Vec::<String>::new(), "{advice:#}");
    let all = api.get("/api/v1/pods")["items"].as_array().unwrap().len();
    assert_eq!(all, pods.len() + nodes.len());
}

#[test]
fn kube_scheduler_binds_lopsided_pods_on_the_advised_nodes() {
    every_pod_is_bound(OversizedCluster {
        deployments: 30,
        workloads: Workloads::Lopsided,
        zones: 3,
        seed: 7,
    });
}

#[test]
fn kube_scheduler_binds_spread_pods_on_the_advised_nodes() {
    every_pod_is_bound(OversizedCluster {
        deployments: 40,
        workloads: Workloads::Constrained,
        zones: 3,
        seed: 0,
    });
}
