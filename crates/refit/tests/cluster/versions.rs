//! Where Kubernetes releases differ: 1.33 for real, and later ones from their replies.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use refit_testkit::{App, Disks, Driver};
use serde_json::json;

use crate::expand::{Volumes, small_app};
use crate::fixture::{KINDS, LARGE, Refit, SMALL, Size, resize};
use crate::in_place::resize_and_undo;
use crate::intercept::{hide_nodes, recorded, refit_behind};
use crate::run::signal;

const VERSION_1_35: &str = include_str!("../fixtures/replies/1.35-version.json");
const VERSION_1_36: &str = include_str!("../fixtures/replies/1.36-version.json");
const NODE_CAPACITY: &str = include_str!("../fixtures/replies/1.36-node-capacity.json");
const UNSUPPORTED_PLATFORM: &str =
    include_str!("../fixtures/replies/1.36-unsupported-platform.json");

const OVERSIZE: &str = "resize deployment/web --requests cpu=64 --limits cpu=64 --yes";
const MORE_CPU: Size = Size { memory_limit: SMALL.memory_limit, ..LARGE };

#[test]
fn on_1_33_each_kind_is_resized_and_undone() {
    cluster!(Kubernetes133).each(KINDS, |here, kind| {
        let app = App::new(kind, "web");
        here.deploy_with_history(&app);
        resize_and_undo(here, &app, MORE_CPU);
    });
}

#[test]
fn on_1_33_a_memory_limit_goes_down_only_by_a_rollout() {
    let here = namespace!(Kubernetes133);
    let app = App::new("StatefulSet", "web").replicas(1);
    here.deploy(&app);
    here.refit(&resize(&app, LARGE)).exits(0).says("1.33 cannot lower the memory limit again");
    here.assert_cgroup_limits(&app, LARGE);

    here.refit("undo --yes")
        .exits(3)
        .says("Kubernetes 1.33 cannot lower or add a memory limit in place");
    let patch = json!({"spec": {"containers": [{"name": "app", "resources": SMALL.resources()}]}});
    let path = format!("{}/resize", here.path("Pod", "web-0"));
    let (_, refusal) = here
        .cluster
        .api()
        .send("PATCH", &path, "application/strategic-merge-patch+json", Some(&patch))
        .unwrap();
    assert!(refusal["message"].as_str().unwrap().contains("memory limits cannot be decreased"));

    here.refit("undo --yes --allow-restart").exits(0);
    here.assert_settled(&app, SMALL);
}

#[test]
fn on_1_33_a_rollback_says_what_it_had_to_leave() {
    let here = namespace!(Kubernetes133);
    let app = App::new("Deployment", "web").replicas(1);
    here.deploy(&app);
    let containers = here.container_ids(&app);
    let running = here.start(&format!("{} --soak 5m", resize(&app, LARGE)));
    let is_large = |pod: &serde_json::Value| {
        pod["status"]["containerStatuses"][0]["resources"] == LARGE.resources()
    };
    refit_testkit::eventually("the resize", crate::fixture::TIMEOUT, || {
        here.pods(&app).values().all(is_large).then_some(())
    });
    signal("INT", running.id());

    running.finish().exits(1).says("Rolled back in part").says("app: memory limit 64Mi");
    here.assert_cgroup_limits(&app, Size { memory_limit: LARGE.memory_limit, ..SMALL });
    here.await_ready(&app);
    assert_eq!(here.container_ids(&app), containers);
    assert_ne!(here.get(&app)["spec"]["paused"], true);
}

#[test]
fn on_1_33_an_infeasible_resize_is_taken_back() {
    let here = namespace!(Kubernetes133);
    let app = App::new("Deployment", "web").replicas(1);
    here.deploy(&app);
    refit_behind(&here, OVERSIZE, hide_nodes)
        .exits(1)
        .says("Infeasible: Node didn't have enough capacity");
    here.assert_settled(&app, SMALL);
}

#[test]
fn on_1_33_a_claim_grows() {
    let here = namespace!(Kubernetes133);
    let disks = Disks::start(&here, Driver::Online);
    let app = small_app(&disks, "StatefulSet", 1);
    here.deploy(&app);
    let containers = here.container_ids(&app);
    here.refit("expand -l app=db --by 100% --yes").exits(0);
    here.assert_df(&app, "640Mi");
    here.assert_template(&app, "640Mi");
    assert_eq!(here.container_ids(&app), containers);
}

#[test]
fn on_1_35_the_kubelet_finds_an_oversize_request_infeasible() {
    let here = namespace!(OwnCluster);
    let app = App::new("Deployment", "web");
    here.deploy(&app);
    let as_1_35 = |request: &refit_testkit::Exchange| {
        (request.path == "/version").then(|| recorded(VERSION_1_35))
    };
    assert_eq!(
        refit_behind(&here, &format!("{OVERSIZE} -o json"), as_1_35).exits(3).json()["blockers"][0]
            ["code"],
        "NodeCapacity"
    );
    refit_behind(&here, OVERSIZE, move |request| as_1_35(request).or(hide_nodes(request)))
        .exits(1)
        .says("Rolled back")
        .says("Infeasible");
    here.assert_settled(&app, SMALL);
}

#[test]
fn on_1_36_admission_refuses_it_and_the_cause_is_understood() {
    let here = namespace!(OwnCluster);
    let app = App::new("Deployment", "web").replicas(1);
    here.deploy(&app);
    let as_1_36 = |refusal: &'static str, refuses_dry_runs: bool, tries: Arc<AtomicUsize>| {
        move |request: &refit_testkit::Exchange| match request.path.as_str() {
            "/version" => Some(recorded(VERSION_1_36)),
            path if path.ends_with("/resize") && (refuses_dry_runs || request.is_write()) => {
                tries.fetch_add(1, Ordering::SeqCst);
                Some(recorded(refusal))
            }
            _ => hide_nodes(request),
        }
    };
    for (refusal, code) in
        [(NODE_CAPACITY, "NodeCapacity"), (UNSUPPORTED_PLATFORM, "UnsupportedPlatform")]
    {
        let run = refit_behind(
            &here,
            &format!("{OVERSIZE} -o json"),
            as_1_36(refusal, true, Arc::default()),
        );
        assert_eq!(run.exits(3).json()["blockers"][0]["code"], code);
    }

    // As if the node had shrunk between the dry run and the write.
    let tries = Arc::<AtomicUsize>::default();
    refit_behind(&here, OVERSIZE, as_1_36(NODE_CAPACITY, false, tries.clone()))
        .exits(1)
        .says("Rolled back")
        .says("Infeasible");
    assert_eq!(tries.load(Ordering::SeqCst), 1, "a refusal is not retried");
    here.assert_settled(&app, SMALL);
}
