//! `refit advise --apply`, with a real Prometheus. Advice with `-A` is about a whole cluster, so each
//! test has its own.

use std::fs;

use refit_testkit::{
    App, Cluster, History, Namespace, NodeSpec, Prometheus, Shop, Tool, Traffic, Version,
    can_run_kubelets, path_with_renderers,
};
use serde_json::{Value, json};

use crate::fixture::Refit;
use crate::intercept::delete_leases;
use crate::kill::killed_when;
use crate::run::Running;

fn resources(spec: &Value) -> &Value {
    &spec["containers"][0]["resources"]
}

/// The resources that the template and every pod have.
#[track_caller]
fn size(here: &Namespace, app: &App) -> Value {
    here.await_ready(app);
    let size = resources(&here.get(app)["spec"]["template"]["spec"]).clone();
    for (name, pod) in here.pods(app) {
        assert_eq!(*resources(&pod["spec"]), size, "{name}");
    }
    size
}

fn cordoned_nodes(cluster: &Cluster) -> Vec<Value> {
    let mut nodes = cluster.api().get("/api/v1/nodes?fieldSelector=spec.unschedulable=true");
    let nodes = nodes["items"].as_array_mut().unwrap();
    nodes.iter_mut().map(|node| node["metadata"]["name"].take()).collect()
}

#[test]
fn one_command_resizes_two_workloads_frees_a_node_and_writes_the_values() {
    if !can_run_kubelets() {
        return;
    }
    let cluster = Shop::cluster().unwrap();
    let here = Namespace::named(&cluster, "shop");
    let shop @ Shop { web, worker, .. } = &Shop::install(&here).unwrap();
    let folder = shop.folder.display();
    let path = [("PATH".to_owned(), path_with_renderers().unwrap().into_string().unwrap())];
    let command = format!(
        "advise -A --no-cloud --apply --write {folder}/values.yaml --chart {folder}/chart --soak 3s --yes -o json"
    );
    let advise = || Running::start_with(&path, cluster.kubeconfig(), &command, "").finish();
    let (before, traffic) = (here.container_ids(web), Traffic::start(&here, web));

    let run = advise();
    let done = run.exits(0).says("Left to do: delete node-").json();
    traffic.stop().assert_all_served(100);
    assert_eq!(done["leftOut"], json!([]), "{run}");
    for (index, app) in [web, worker].into_iter().enumerate() {
        let (advised, live) = (&done["workloads"][index]["containers"][0], size(&here, app));
        assert_eq!(live["requests"], advised["requests"], "{run}");
    }
    assert_ne!(size(&here, web)["requests"]["cpu"], "700m");
    assert_ne!(size(&here, worker)["limits"]["memory"], "32Mi");
    let kept =
        here.container_ids(web).into_iter().filter(|(pod, ids)| before.get(pod) == Some(ids));
    assert_eq!(kept.count(), 2, "only the pod of the freed node is replaced: {run}");
    let [freed] = &cordoned_nodes(&cluster)[..] else { panic!("{run}") };
    assert!(here.list("Pod", "").iter().all(|pod| pod["spec"]["nodeName"] != *freed));

    // The values say what the cluster has, so the next release rolls nothing.
    let generations = || [web, worker].map(|app| here.get(app)["metadata"]["generation"].take());
    let resized = generations();
    here.run(Tool::Helm, &format!("upgrade shop {folder}/chart -f {folder}/values.yaml"));
    assert_eq!(generations(), resized);

    // The web server's old requests no longer fit two pods on a node, so only the rest goes back.
    let undo = here.refit("undo --dry-run");
    undo.exits(0).says("uncordon").says("Left out").says("deployment/web: node ");
}

/// It fills 400M once its limit has been lowered.
const FRAGILE: &str = "limit() { cat /sys/fs/cgroup/memory.max /sys/fs/cgroup/memory/memory.limit_in_bytes 2>/dev/null; }; \
    large() { [ $(limit) -gt 400000000 ]; }; \
    ! large || { while large; do sleep 1; done; sleep 2; exec dd if=/dev/zero of=/dev/null bs=400M count=1; }";

fn hpa(percent: u32) -> Value {
    let target = json!({"type": "Utilization", "averageUtilization": percent});
    let spec = json!({
        "scaleTargetRef": {"apiVersion": "apps/v1", "kind": "Deployment", "name": "web"},
        "maxReplicas": 1,
        "metrics": [{"type": "Resource", "resource": {"name": "cpu", "target": target}}],
    });
    json!({"apiVersion": "autoscaling/v2", "kind": "HorizontalPodAutoscaler", "metadata": {"name": "web"}, "spec": spec})
}

#[test]
fn a_failed_soak_stops_the_batch_and_a_killed_one_is_resumed_written_and_undone() {
    if !can_run_kubelets() {
        return;
    }
    let cluster =
        Cluster::builder(Version::V1_34).node(NodeSpec::new("n1", 1000, 1024)).start().unwrap();
    let [a, b] = ["a", "b"].map(|name| Namespace::named(&cluster, name));
    let app = |kind, name, cpu: &str, memory: &str| {
        App::new(kind, name)
            .replicas(1)
            .resources(json!({"requests": {"cpu": cpu, "memory": memory}}))
    };
    // The node is full, so each of `db` and `batch` grows into what the other frees.
    let web = app("Deployment", "web", "100m", "32Mi");
    let db = app("StatefulSet", "db", "800m", "32Mi");
    let batch = app("Deployment", "batch", "50m", "800Mi");
    let limited =
        json!({"requests": {"cpu": "20m", "memory": "96Mi"}, "limits": {"memory": "512Mi"}});
    let fragile = App::new("Deployment", "fragile").replicas(1).running(FRAGILE).resources(limited);
    let all =
        [(&a, &web, 10, 20), (&a, &db, 50, 300), (&b, &batch, 400, 100), (&b, &fragile, 10, 20)];
    all.iter().for_each(|(here, app, ..)| here.submit(app));
    a.add("HorizontalPodAutoscaler", "web", hpa(20));
    let sizes = || all.map(|(here, app, ..)| size(here, app));
    let target =
        || cluster.api().get(&a.path("HorizontalPodAutoscaler", "web"))["spec"]["metrics"].take();
    let (original, first_target, mut history) = (sizes(), target(), History::default());
    for (here, app, millicores, mebibytes) in all {
        history.steady(here, app, millicores, mebibytes);
    }
    let prometheus = Prometheus::start(&history).unwrap();
    let advise = format!(
        "advise -A --no-cloud --prometheus {} --apply --keep-nodes --yes",
        prometheus.url()
    );

    let run = Running::start(cluster.kubeconfig(), &format!("{advise} --soak 30s"), "").finish();
    run.exits(1).says("b: Rolled back").says("OOM-killed").says("2 later operations never began");
    let stopped = sizes();
    assert_eq!(stopped[2..], original[2..], "{run}");
    assert_ne!(stopped[1]["requests"]["cpu"], "800m", "{run}");
    assert_eq!(stopped[1]["requests"]["memory"], "32Mi", "{run}");
    a.refit("undo --yes").exits(0);
    assert_eq!((sizes(), target()), (original.clone(), first_target.clone()));

    b.kubectl("annotate deployment/fragile refit.dev/advise=false", "");
    let folder = tempfile::tempdir().unwrap();
    let manifests = [a.manifest(&web), hpa(20), a.manifest(&db), b.manifest(&batch)];
    let file = folder.path().join("all.json");
    fs::write(
        &file,
        format!("{:#}", json!({"apiVersion": "v1", "kind": "List", "items": manifests})),
    )
    .unwrap();
    let write = format!("--write {}", file.display());
    // It is killed once both operations of the growth have their journals.
    let is_due = |writes: &[refit_testkit::Exchange]| {
        writes.iter().filter(|it| it.method == "POST" && it.path.ends_with("/configmaps")).count()
            == 4
    };
    killed_when(&cluster, is_due, |kubeconfig, _| {
        Running::start(kubeconfig, &format!("{advise} --soak 0s {write}"), "")
    });
    [&a, &b].into_iter().for_each(delete_leases);
    let resumed = a.refit("resume --yes -o json");
    let id = resumed.exits(0).says("The files lack this change").json()["operations"][0].take();
    a.refit(&format!("resume {} -A {write} --yes", id["id"].as_str().unwrap())).exits(0);
    let written: Value = serde_json::from_slice(&fs::read(&file).unwrap()).unwrap();
    let in_file =
        [0, 2, 3].map(|at| resources(&written["items"][at]["spec"]["template"]["spec"]).clone());
    assert_eq!(in_file, sizes()[..3]);
    assert_ne!(in_file[2]["requests"]["cpu"], "50m");
    assert_eq!(written["items"][1]["spec"]["metrics"], target());
    assert_ne!(target(), first_target);

    b.refit("undo --yes").exits(0);
    assert_eq!((sizes(), target()), (original, first_target));
}
