//! `simulate --scale` and `--lose`, compared with what the real controllers and kube-scheduler do
//! when the workload is really scaled and the node really dies.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Instant;

use refit_testkit::{
    App, Cluster, Component, Namespace, NodeSpec, Version, eventually, kubelets_unavailable, skip,
};
use serde_json::{Value, json};

use crate::fixture::{Refit, TIMEOUT};

const ZONE: &str = "topology.kubernetes.io/zone";

/// By app, how many of its pods are ready, and how many the scheduler has refused.
type Census = BTreeMap<String, [usize; 2]>;

fn node(name: &str) -> NodeSpec {
    NodeSpec::new(name, 1000, 1024)
        .label(ZONE, &name[..1])
        .label("agentpool", "main")
        .kubelet_config(json!({"nodeLeaseDurationSeconds": 8}))
}

fn app(kind: &'static str, name: &str, replicas: usize, cpu: &str) -> App {
    let app = App::new(kind, name).resources(json!({"requests": {"cpu": cpu}}));
    app.replicas(replicas)
}

fn spread(name: &str, taints_policy: &str) -> App {
    let constraint = json!({
        "topologyKey": ZONE, "maxSkew": 1, "whenUnsatisfiable": "DoNotSchedule",
        "nodeTaintsPolicy": taints_policy, "labelSelector": {"matchLabels": {"app": name}},
    });
    app("Deployment", name, 2, "5m").pod(json!({"topologySpreadConstraints": [constraint]}))
}

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

fn condition<'a>(pod: &'a Value, name: &str) -> &'a Value {
    items(&pod["status"]["conditions"]).find(|it| it["type"] == name).unwrap_or(&Value::Null)
}

fn census(here: &Namespace) -> Census {
    let mut census = Census::new();
    for pod in
        here.list("Pod", "").iter().filter(|it| it["metadata"]["deletionTimestamp"].is_null())
    {
        let [ready, refused] =
            census.entry(text(&pod["metadata"]["labels"]["app"]).into()).or_default();
        *ready += usize::from(condition(pod, "Ready")["status"] == "True");
        *refused += usize::from(condition(pod, "PodScheduled")["reason"] == "Unschedulable");
    }
    census.retain(|_, counts| *counts != [0, 0]);
    census
}

#[track_caller]
fn await_census(here: &Namespace, expected: &Census) {
    let started = Instant::now();
    let seen = eventually("the pods to settle", 2 * TIMEOUT, || {
        Some(census(here)).filter(|seen| seen == expected || started.elapsed() > TIMEOUT)
    });
    assert_eq!(seen, *expected);
}

/// The app of a `namespace/kind/name`.
fn app_of(workload: &Value) -> String {
    text(workload).rsplit('/').next().unwrap().to_owned()
}

/// The census that follows from the prediction for each pod.
fn predicted_census(mut census: Census, outage: &Value) -> Census {
    // A DaemonSet's pod is listed only if it is the last.
    census.get_mut("agent").unwrap()[0] -= 1;
    for pod in items(&outage["pods"]).filter(|pod| pod["fate"] != "replaced") {
        let [ready, refused] = census.get_mut(&app_of(&pod["workload"])).unwrap();
        *ready -= 1;
        *refused += usize::from(pod["fate"] == "pending");
    }
    census.retain(|_, counts| *counts != [0, 0]);
    census
}

/// All but `batch` have a pod on a1, which is alone in zone a. `batch` fills b1.
fn deploy(here: &Namespace) {
    let api = here.cluster.api();
    api.create(
        "/apis/scheduling.k8s.io/v1/priorityclasses",
        &json!({"metadata": {"name": "high"}, "value": 9}),
    );
    let term = json!({"matchExpressions": [{"key": ZONE, "operator": "In", "values": ["a"]}]});
    let claim =
        json!({"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Mi"}}});
    let volume = json!({
        "accessModes": ["ReadWriteOnce"], "capacity": {"storage": "1Mi"},
        "hostPath": {"path": "/var/lib/zonal", "type": "DirectoryOrCreate"},
        "nodeAffinity": {"required": {"nodeSelectorTerms": [term]}},
    });
    api.create(
        "/api/v1/persistentvolumes",
        &json!({"metadata": {"name": "zonal"}, "spec": volume}),
    );
    here.add("PersistentVolumeClaim", "data", json!({"spec": claim}));
    let never = json!({"maxUnavailable": 0, "selector": {"matchLabels": {"app": "single"}}});
    here.add("PodDisruptionBudget", "never", json!({"spec": never}));

    let stays = json!({"key": "node.kubernetes.io/unreachable", "operator": "Exists", "effect": "NoExecute"});
    let data = json!({"name": "data", "persistentVolumeClaim": {"claimName": "data"}});
    let start = |apps: &[App]| {
        apps.iter().for_each(|app| here.submit(app));
        apps.iter().for_each(|app| here.await_ready(app));
    };
    start(&[
        app("Deployment", "single", 1, "5m"),
        app("Deployment", "files", 1, "5m").pod(json!({"volumes": [data]})),
        app("Deployment", "stubborn", 1, "5m").pod(json!({"tolerations": [stays]})),
        app("Deployment", "pay", 1, "600m").pod(json!({"priorityClassName": "high"})),
        app("StatefulSet", "db", 1, "5m"),
        app("Pod", "bare", 1, "5m"),
    ]);
    here.cluster.start_node(&node("b1")).unwrap();
    start(&[
        app("Deployment", "batch", 1, "700m"),
        app("DaemonSet", "agent", 1, "5m"),
        spread("strict", "Ignore"),
        spread("lenient", "Honor"),
    ]);
}

#[test]
fn a_lost_zone_and_its_cure_turn_out_as_predicted() {
    if let Some(reason) = kubelets_unavailable() {
        return skip("a_lost_zone_and_its_cure_turn_out_as_predicted", &reason);
    }
    // Only the waits are shortened, from about six minutes.
    let cluster = Cluster::builder(Version::V1_34)
        .elastic()
        .flags(Component::ApiServer, &["--default-unreachable-toleration-seconds=1"])
        .flags(Component::ControllerManager, &["--node-monitor-grace-period=20s"])
        .start()
        .unwrap();
    cluster.start_node(&node("a1")).unwrap();
    let here = Namespace::create(&cluster);
    deploy(&here);

    let before = census(&here);
    let simulation = here.refit("simulate --lose-each zone --check -o json").exits(3).json();
    let outage = &simulation["outages"][0];
    let apps = |list: &str| items(&outage[list]).map(app_of).collect::<BTreeSet<_>>();
    assert_eq!(Vec::from_iter(apps("dark")), ["bare", "batch", "db", "files", "stubborn"]);
    assert_eq!(Vec::from_iter(apps("interrupted")), ["pay", "single"]);
    let advice = here.refit(&format!("simulate --lose {ZONE}=a"));
    advice.exits(0).says("add 1 node to pool main in b");

    cluster.power_off_node("a1").unwrap();
    let mut expected = predicted_census(before.clone(), outage);
    await_census(&here, &expected);
    let has_no_ready_pod = |app: &&String| expected.get(*app).is_none_or(|[ready, _]| *ready == 0);
    assert_eq!(
        before.keys().filter(has_no_ready_pod).cloned().collect::<BTreeSet<_>>(),
        apps("dark")
    );
    let pod = |app: &str| here.list("Pod", &format!("app={app}")).remove(0);
    assert!(pod("db")["metadata"]["deletionTimestamp"].is_string());
    assert!(pod("stubborn")["metadata"]["deletionTimestamp"].is_null());

    // Follow the advice to the letter.
    cluster.start_node(&node("b2")).unwrap();
    let command = advice.stdout.split("`kubectl ").nth(1).unwrap().split('`').next().unwrap();
    here.kubectl(command, "");
    expected.get_mut("agent").unwrap()[0] += 1;
    let cured: Vec<_> = items(&outage["cure"]["pods"]).collect();
    assert_eq!(cured.len(), 3, "{outage:#}");
    for pod in items(&outage["pods"]).filter(|pod| cured.contains(&&pod["pod"])) {
        expected.insert(app_of(&pod["workload"]), [1, 0]);
    }
    await_census(&here, &expected);
}

#[test]
fn a_scale_up_stops_where_predicted_first_at_the_quota_and_then_at_the_node() {
    let here = namespace!(TightNode);
    let web = here.on_tight_node(app("Deployment", "web", 1, "300m"));
    here.add("ResourceQuota", "team", json!({"spec": {"hard": {"cpu": "700m"}}}));
    here.deploy(&web);
    let await_usage = |cpu: &str| {
        eventually("the quota's usage", TIMEOUT, || {
            (here.list("ResourceQuota", "")[0]["status"]["used"]["cpu"] == cpu).then_some(())
        })
    };
    await_usage("300m");
    let predict = |replicas: usize| {
        let command = format!("simulate --scale deploy/web={replicas} -o json");
        here.refit(&command).exits(0).json()
    };
    // Other tests' pods may be pending too.
    let count = |simulation: &Value, field: &str, part: &str| {
        let ours = items(&simulation["placements"]).filter(|it| it["origin"] == "manifest");
        ours.filter(|it| text(&it[field]).contains(part)).count()
    };

    let limited = predict(5);
    assert_eq!(
        (count(&limited, "node", "tight"), count(&limited, "message", "ResourceQuota")),
        (1, 3)
    );
    let warning = items(&limited["warnings"]).find(|it| it["code"] == "Quota").unwrap();
    let hard = json!({"hard": {"cpu": text(&warning["fix"]).rsplit(' ').next()}});
    let raised = json!({"apiVersion": "v1", "kind": "ResourceQuota", "metadata": {"name": "team"}, "spec": hard});
    let unlimited = here.pipe(&raised.to_string(), "simulate -f - --scale deploy/web=5 -o json");
    let unlimited = unlimited.exits(0).json();
    let (placed, pending) =
        (count(&unlimited, "node", "tight"), count(&unlimited, "message", "Insufficient cpu"));
    assert_eq!((placed, pending), (2, 2));

    here.kubectl("scale deployment/web --replicas=5", "");
    eventually("the quota to refuse a pod", TIMEOUT, || {
        text(&condition(&here.get(&web), "ReplicaFailure")["message"])
            .contains("exceeded quota")
            .then_some(())
    });
    await_census(&here, &[("web".to_owned(), [2, 0])].into());
    here.kubectl("apply -f -", &raised.to_string());
    await_census(&here, &[("web".to_owned(), [1 + placed, pending])].into());

    let smaller = predict(3);
    here.kubectl("scale deployment/web --replicas=3", "");
    let names: BTreeSet<_> = items(&smaller["deleted"]).map(|it| app_of(&it["pod"])).collect();
    assert_eq!(names.len(), 2);
    eventually("the predicted pods to be deleted", TIMEOUT, || {
        let left = here.pods(&web);
        (left.len() == 3 && left.keys().all(|name| !names.contains(name))).then_some(())
    });
}
