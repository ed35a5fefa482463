//! Plain applies, with one operator beside the shared cluster.

use std::path::Path;
use std::sync::OnceLock;

use refit_testkit::{
    App, Cluster, HostedProcess, Namespace, NodeSpec, Version, can_run_kubelets, eventually,
};
use serde_json::{Value, json};

use super::{METRICS_PORT, OperatorChecks, start_operator};
use crate::fixture::{KINDS, LARGE, Refit, SMALL, Size, TIMEOUT};
use crate::kubelet::start_oom_loop;

const LARGER: Size = Size { cpu_limit: 300, ..LARGE };

fn operator(cluster: &Cluster) -> &'static HostedProcess {
    static OPERATOR: OnceLock<HostedProcess> = OnceLock::new();
    OPERATOR.get_or_init(|| start_operator(cluster))
}

fn deploy(here: &Namespace, apply: &str, app: &App) {
    operator(here.cluster);
    here.kubectl(apply, &here.opted_in(app).to_string());
    here.await_ready(app);
}

/// Of an unfinished operation on the workload.
fn journal_of(app: &App) -> Value {
    let template = json!({"kind": app.kind, "name": app.name, "uid": "", "fingerprint": "", "from": {}, "to": {}});
    json!({
        "formatVersion": 1, "created": "2026-01-01T00:00:00Z", "phase": "running", "position": 0, "problems": [],
        "tasks": [{"resize": {"method": "rollout", "template": template}}],
    })
}

/// Keeps the operator waiting with the hold in place, by an operation on the workload that nobody runs.
fn stall(here: &Namespace, app: &App) -> impl FnOnce() {
    let journal = journal_of(app);
    let stored = json!({"metadata": {"labels": {"refit.dev/journal": "stall"}}, "data": {"journal.json": journal.to_string()}});
    let name = format!("refit-stall-{}", app.name);
    here.add("ConfigMap", &name, stored);
    move || here.cluster.api().delete(&here.path("ConfigMap", &name))
}

fn is_held(workload: &Value) -> bool {
    workload["spec"]["paused"] == true || workload["spec"]["updateStrategy"]["type"] == "OnDelete"
}

/// Its manifest spells out the settings that a hold overrides.
fn explicit(kind: &'static str, size: Size, pace: u64) -> App {
    let spec = match kind {
        "Deployment" => json!({"paused": false}),
        "StatefulSet" => {
            json!({"updateStrategy": {"type": "RollingUpdate", "rollingUpdate": {"partition": 0}}})
        }
        _ => json!({"updateStrategy": {"rollingUpdate": {"maxUnavailable": pace}}}),
    };
    App::new(kind, "web").spec(spec).resources(size.resources())
}

#[test]
fn an_apply_keeps_every_container_however_often_it_is_repeated() {
    let cases = KINDS
        .into_iter()
        .flat_map(|kind| [(kind, "apply -f -"), (kind, "apply --server-side -f -")]);
    cluster!(OwnCluster).each(cases, |here, (kind, apply)| {
        let app = explicit(kind, SMALL, 1);
        deploy(here, apply, &app);
        let containers = here.container_ids(&app);
        let write = |size, pace| {
            here.kubectl(apply, &here.opted_in(&explicit(kind, size, pace)).to_string())
        };

        write(LARGE, 1);
        match kind {
            "Deployment" => drop(here.kubectl("rollout status deployment/web", "")),
            _ => drop(here.refit(&format!("wait {}", app.target())).exits(0)),
        }
        let applied =
            |pod: &Value| pod["status"]["containerStatuses"][0]["resources"] == LARGE.resources();
        assert!(here.pods(&app).values().all(applied), "the wait ended early");
        here.await_release(&app);
        here.refit(&format!("wait {}", app.target())).says("The operator's last Event");

        let unblock = stall(here, &app);
        for (size, pace) in [(LARGER, 1), (LARGE, 1), (LARGER, 2)] {
            write(size, pace);
            assert!(is_held(&here.get(&app)));
        }
        here.refit(&format!("resize {} --limits cpu=1 --yes", app.target()))
            .exits(3)
            .says("the operator is resizing it");
        unblock();
        here.await_release(&app);
        here.assert_settled(&app, LARGER);
        assert_eq!(here.container_ids(&app), containers);
        assert!(
            kind != "DaemonSet"
                || here.get(&app)["spec"]["updateStrategy"]["rollingUpdate"]["maxUnavailable"] == 2
        );
        let event = here.await_event("web", "ResizedInPlace");
        assert!(event.contains("cpu limit 100m -> ") && event.contains(", by "), "{event}");
        write(LARGER, 3);

        // The release wrote the update strategy, and must have given it back.
        here.kubectl(
            apply,
            &here.opted_in(&App::new(kind, "web").resources(LARGER.resources())).to_string(),
        );
        assert_ne!(here.get(&app)["spec"]["updateStrategy"]["rollingUpdate"]["maxUnavailable"], 3);
    });
}

#[test]
fn another_change_drops_the_hold_and_rolls() {
    cluster!(OwnCluster).each(["Deployment", "StatefulSet"], |here, kind| {
        let app = App::new(kind, "web").replicas(1);
        deploy(here, "apply -f -", &app);
        let (containers, _stalled) = (here.container_ids(&app), stall(here, &app));
        here.patch(&app, &LARGE.template_patch());
        assert!(is_held(&here.get(&app)));

        here.kubectl(&format!("set env {} A=b", app.target()), "");
        assert!(!is_held(&here.get(&app)));
        here.refit(&format!("wait {}", app.target())).exits(0);
        here.assert_settled(&app, LARGE);
        assert_ne!(here.container_ids(&app), containers);
        assert!(here.await_event("web", "NotInPlace").contains("more than cpu and memory"));
    });
}

#[test]
fn what_cannot_be_done_in_place_rolls_and_an_event_says_why() {
    let here = namespace!(OwnCluster);
    let app = App::new("Deployment", "web").replicas(1);
    deploy(&here, "apply -f -", &app);
    let (containers, fixed) = (here.container_ids(&app), json!({"cpu": "100m", "memory": "32Mi"}));
    here.kubectl(
        "apply -f -",
        &here
            .opted_in(&app.clone().resources(json!({"requests": fixed, "limits": fixed})))
            .to_string(),
    );
    here.kubectl("rollout status deployment/web", "");
    assert_ne!(here.container_ids(&app), containers);
    assert!(here.await_event("web", "NotInPlace").contains("QoS class would change"));

    let stuck = App::new("Deployment", "stuck").replicas(1);
    deploy(&here, "apply -f -", &stuck);
    here.patch(
        &stuck,
        &json!({"spec": {"template": {"spec": {"nodeSelector": {"no-such": "node"}}}}}),
    );
    here.patch(&stuck, &LARGE.template_patch());
    assert!(!is_held(&here.get(&stuck)));
    assert!(here.await_event("stuck", "NotInPlace").contains("earlier rollout"));
}

#[test]
fn a_way_back_that_is_blocked_replaces_the_pods_that_had_moved() {
    let here = namespace!(OwnCluster);
    let app =
        App::new("Deployment", "web").replicas(1).resources(json!({"requests": {"cpu": "10m"}}));
    deploy(&here, "apply -f -", &app);
    let (containers, unblock) = (here.container_ids(&app), stall(&here, &app));
    let limited = json!({"requests": {"cpu": "10m"}, "limits": {"cpu": "100m"}});
    here.kubectl("apply -f -", &here.opted_in(&app.clone().resources(limited.clone())).to_string());
    // As if the operator had got this far. A limit cannot be taken off a pod again.
    let pod = here.path("Pod", here.pods(&app).keys().next().unwrap());
    let patch = json!({"spec": {"containers": [{"name": "app", "resources": limited}]}});
    here.cluster.api().strategic_patch(&format!("{pod}/resize"), &patch);
    here.kubectl("apply -f -", &here.opted_in(&app).to_string());

    let mut backup = here.get(&app);
    (backup["metadata"]["name"], backup["metadata"]["resourceVersion"]) =
        ("copy".into(), Value::Null);
    let restored =
        here.cluster.api().create(&format!("{}?dryRun=All", here.path("Deployment", "")), &backup);
    assert!(is_held(&backup) && !is_held(&restored));

    unblock();
    here.refit("wait deployment/web").exits(0);
    assert_ne!(here.container_ids(&app), containers);
    assert!(
        here.pods(&app)
            .values()
            .all(|pod| pod["spec"]["containers"][0]["resources"]["limits"].is_null())
    );
}

#[test]
fn a_pause_of_the_users_own_survives() {
    cluster!(OwnCluster).each(
        ["before", "apply -f -", "apply --server-side -f -"],
        |here, when| {
            let (app, apply) =
                (App::new("Deployment", "web").replicas(1), when.replace("before", "apply -f -"));
            deploy(here, &apply, &app);
            let (containers, unblock) = (here.container_ids(&app), stall(here, &app));
            if when == "before" {
                here.kubectl("rollout pause deployment/web", "");
            }
            let large = app.clone().resources(LARGE.resources());
            here.kubectl(&apply, &here.opted_in(&large).to_string());
            if when != "before" {
                here.kubectl(
                    &apply,
                    &here.opted_in(&large.spec(json!({"paused": true}))).to_string(),
                );
            }
            unblock();
            here.await_release(&app);
            assert!(is_held(&here.get(&app)));
            here.kubectl("rollout resume deployment/web", "");
            here.assert_settled(&app, LARGE);
            assert_eq!(here.container_ids(&app), containers);
        },
    );
}

#[test]
fn a_dry_run_and_a_forged_hold_change_nothing() {
    let here = namespace!(OwnCluster);
    let app = App::new("Deployment", "web").replicas(1);
    deploy(&here, "apply -f -", &app);
    let (containers, large) =
        (here.container_ids(&app), here.opted_in(&app.clone().resources(LARGE.resources())));
    let tried: Value = serde_json::from_str(
        &here.kubectl("apply --dry-run=server -o json -f -", &large.to_string()),
    )
    .unwrap();
    assert!(is_held(&tried) && !is_held(&here.get(&app)));

    let marks = &tried["metadata"]["annotations"];
    let forgery = json!({"metadata": {"annotations": {"refit.dev/hold": marks["refit.dev/hold"], "refit.dev/held-by": "operator"}}});
    here.patch(&app, &forgery);
    assert!(!here.get(&app)["metadata"]["annotations"].to_string().contains("refit.dev/h"));
    // Past the webhook, it is only taken off again.
    let unseen = format!("{}?fieldManager=refit", here.path("Deployment", "web"));
    here.cluster.api().merge_patch(&unseen, &forgery);
    here.await_release(&app);
    here.assert_settled(&app, SMALL);
    assert_eq!(here.container_ids(&app), containers);

    let operator = operator(here.cluster);
    eventually("a rotation", TIMEOUT, || {
        operator.log().contains("serving a new certificate").then_some(())
    });
    assert!(
        here.kubectl("apply --dry-run=server -o json -f -", &large.to_string())
            .contains("refit.dev/held-by")
    );
    assert!(operator.log().lines().all(|line| {
        serde_json::from_str::<Value>(line).is_ok_and(|entry| entry["level"].is_string())
    }));
    let metrics = here.cluster.fetch(METRICS_PORT, "/metrics").unwrap();
    assert!(
        metrics.contains("refit_leader 1")
            && metrics.contains(r#"refit_admission_reviews_total{ruling="hold"}"#),
        "{metrics}"
    );
}

#[test]
fn a_crash_looping_pod_ends_up_running_or_an_event_says_that_it_does_not() {
    let cases = [(160, "ResizedInPlace"), (40, "StillFailing")];
    cluster!(OwnCluster).each(cases, |here, (memory_limit, reason)| {
        operator(here.cluster);
        let app = start_oom_loop(here, "Deployment", Some("refit.dev/in-place"));
        here.patch(&app, &Size { memory_limit, ..SMALL }.template_patch());
        assert!(
            here.await_event("hungry", "RolloutsHeld").contains("refit abort deployment/hungry")
        );
        here.await_event("hungry", reason);
        let is_ready = |pod: &Value| pod["status"]["containerStatuses"][0]["ready"] == true;
        assert!(reason == "StillFailing" || here.pods(&app).values().any(is_ready));
    });
}

#[test]
fn a_hold_is_ended_by_an_operator_that_returns_with_in_place_off_or_by_abort() {
    if !can_run_kubelets() {
        return;
    }
    let node = NodeSpec::new("n1", 1000, 1024);
    let cluster = Cluster::builder(Version::V1_34).node(node).start().unwrap();
    let (here, refit) = (Namespace::create(&cluster), Path::new(env!("CARGO_BIN_EXE_refit")));
    let mut first = start_operator(&cluster);
    let apps = ["resumed", "aborted"].map(|name| App::new("StatefulSet", name).replicas(1));
    for app in &apps {
        here.kubectl("apply -f -", &here.opted_in(app).to_string());
        here.await_ready(app);
    }
    let containers = here.container_ids(&apps[0]);
    let stalls = apps.each_ref().map(|app| stall(&here, app));
    apps.iter().for_each(|app| here.patch(app, &LARGE.template_patch()));
    first.end("KILL");
    stalls.into_iter().for_each(|unblock| unblock());
    assert!(apps.iter().all(|app| is_held(&here.get(app))));

    // As if it had died in the middle of its resize.
    let sizes = json!({"usual": {}, "byPod": {}});
    let pods = json!({"from": sizes, "to": sizes, "pacing": {"soakSeconds": 0, "restarts": false}, "count": 1, "unready": [], "oomKilled": []});
    let mut journal = journal_of(&apps[1]);
    let task = &mut journal["tasks"][0]["resize"];
    (task["method"], task["pods"], task["hold"]) =
        ("held".into(), pods, json!({"by": "pause", "wasPaused": false}));
    (journal["byOperator"], journal["actsIn"]) = (true.into(), here.name.clone().into());
    let metadata = json!({"name": "refit-dead", "labels": {"refit.dev/journal": "dead"}});
    cluster.api().create(
        "/api/v1/namespaces/refit-system/configmaps",
        &json!({"metadata": metadata, "data": {"journal.json": journal.to_string()}}),
    );

    here.refit("status").says("refit abort statefulset/aborted");
    here.refit("abort statefulset/aborted --yes").exits(0).says("Operation dead is aborted first");
    here.assert_settled(&apps[1], LARGE);

    let _second = cluster.host(refit, &["operator", "--features", "volumes"]);
    here.await_release(&apps[0]);
    here.assert_settled(&apps[0], LARGE);
    assert_eq!(here.container_ids(&apps[0]), containers);
}
