use refit_model::Kind;
use refit_model::plan::Verdict;
use refit_planner::resize::Options;
use serde_json::json;

use crate::fixture::{ALLOW_RESTART, Fixture, assert_works, burstable, codes, only};

fn guaranteed() -> Fixture {
    let both = json!({"cpu": "100m", "memory": "128Mi"});
    Fixture::new(&json!({"requests": both, "limits": both}))
}

#[test]
fn a_qos_change_blocks_with_the_missing_flag() {
    let plan = guaranteed().plan("limits.cpu=1");
    assert!(only(&plan.findings.blockers).contains("Guaranteed to Burstable"));
    assert!(
        only(&plan.findings.blockers)
            .contains("by adding --requests cpu=1; or add --allow-restart")
    );
    assert_eq!(plan.findings.blockers[0].pods, ["web-0", "web-1"]);
    assert!(plan.steps().is_empty());
    assert_works(&guaranteed().plan("limits.cpu=1 requests.cpu=1"));

    let to_guaranteed =
        Fixture::new(&burstable()).plan("requests.cpu=1 limits.cpu=1 requests.memory=256Mi");
    assert_eq!(codes(&to_guaranteed.findings.blockers), ["QosChange"]);
    assert_eq!(
        codes(&Fixture::new(&json!({})).plan("requests.cpu=1").findings.blockers),
        ["QosChange"]
    );
}

#[test]
fn a_rollout_avoids_an_in_place_blocker_but_not_an_invalid_size() {
    let plan = Fixture::new(&json!({})).plan_with("requests.cpu=1", ALLOW_RESTART);
    assert_eq!(
        plan.steps().iter().map(|step| step.action).collect::<Vec<_>>(),
        ["setTemplate", "awaitRollout"]
    );
    assert!(only(&plan.findings.warnings).contains("every pod is replaced, because the QoS class"));

    let plan = guaranteed().plan_with("requests.cpu=1", ALLOW_RESTART);
    assert!(only(&plan.findings.blockers).starts_with("RequestAboveLimit"));
    let plan = Fixture::new(&json!({})).plan_with("requests.cpu=3", ALLOW_RESTART);
    assert!(only(&plan.findings.blockers).contains("would stop after 0 of 2 pods"));
    let plan = Fixture::new(&json!({}))
        .plan_all(&[(Kind::Pod, "web-0", "app", "requests.cpu=1")], ALLOW_RESTART);
    assert_eq!(codes(&plan.findings.blockers), ["QosChange"]);
}

#[test]
fn only_1_33_refuses_a_lower_memory_limit() {
    let plan = |version| {
        Fixture::new(&burstable()).using(10, Some(20)).version(version).plan("limits.memory=200Mi")
    };
    assert_eq!(codes(&plan("v1.33.4").findings.blockers), ["MemoryLimitLowered"]);
    for version in ["v1.34.3", "v1.35.0", "v1.36.2-gke.1"] {
        assert_works(&plan(version));
    }
    assert_eq!(codes(&plan("v1.32.9").findings.blockers), ["ServerTooOld"]);
    assert_eq!(codes(&plan("").findings.unknowns), ["UnknownVersion"]);
}

#[test]
fn init_containers_and_pod_level_resources_need_1_36() {
    let app = json!({"name": "app", "resources": burstable()});
    let with_init = json!({"containers": [app], "initContainers": [{"name": "init", "resources": burstable()}]});
    let pod_level = json!({"containers": [app], "resources": {"requests": {"cpu": "500m"}}});
    for (spec, container, code) in
        [(with_init, "init", "InitContainer"), (pod_level, "app", "PodLevelResources")]
    {
        let plan = |server, kubelet: &str| {
            let mut fixture = Fixture::with_pod_spec(&spec).version(server);
            fixture.object("n1")["status"]["nodeInfo"]["kubeletVersion"] = kubelet.into();
            fixture.plan_all(
                &[(Kind::StatefulSet, "web", container, "requests.cpu=200m")],
                Options::default(),
            )
        };
        assert_eq!(codes(&plan("v1.35.3", "v1.35.3").findings.blockers), [code]);
        assert_eq!(codes(&plan("v1.36.3", "v1.35.3").findings.blockers), [code]);
        assert_works(&plan("v1.36.3", "v1.36.3"));
    }
}

#[test]
fn containers_stay_within_the_pods_own_resources() {
    let spec = json!({"containers": [{"name": "app", "resources": burstable()}], "resources": {"requests": {"cpu": "500m"}}});
    let plan = Fixture::with_pod_spec(&spec).version("v1.36.0").plan("requests.cpu=600m");
    assert_eq!(codes(&plan.findings.blockers), ["AbovePodLevel"]);
}

#[test]
fn a_memory_limit_must_clear_the_use() {
    let plan = |fixture: Fixture| fixture.plan("limits.memory=160Mi").findings;
    let fixture = || Fixture::new(&burstable());
    assert!(only(&plan(fixture().using(150, Some(150))).blockers).contains("uses 150Mi of memory"));
    assert!(
        only(&plan(fixture().using(150, Some(150))).blockers).contains("ask for at least 165Mi")
    );
    assert!(only(&plan(fixture().using(20, Some(170))).blockers).contains("page cache"));
    assert_eq!(codes(&plan(fixture().using(20, None)).unknowns), ["MemoryUse"]);
    assert_eq!(codes(&plan(fixture()).unknowns), ["MemoryUse"]);
}

#[test]
fn some_pods_cannot_be_resized_at_all() {
    for (path, value, code) in [
        ("/metadata/annotations", json!({"kubernetes.io/config.mirror": "x"}), "StaticPod"),
        ("/spec/os", json!({"name": "windows"}), "UnsupportedPlatform"),
        (
            "/status/containerStatuses",
            json!([{"name": "app", "state": {"running": {}}}]),
            "KubeletTooOld",
        ),
        ("/status/nodeAllocatableResourceClaimStatuses", json!([{}]), "ResourceClaims"),
    ] {
        let mut fixture = Fixture::new(&burstable());
        *path.split('/').skip(1).fold(fixture.object("web-1"), |parent, key| &mut parent[key]) =
            value;
        let blockers = fixture.plan("requests.cpu=200m").findings.blockers;
        assert_eq!(codes(&blockers), [code]);
        assert_eq!(blockers[0].pods, ["web-1"]);
    }
}

#[test]
fn kubelet_settings_block_or_leave_the_verdict_open() {
    let mut fixture = guaranteed();
    fixture.info.kubelets.get_mut("n1").unwrap().static_cpu_manager = true;
    assert!(
        only(&fixture.plan("requests.cpu=1 limits.cpu=1").findings.blockers)
            .contains("static CPU manager")
    );
    assert_works(&fixture.plan("requests.memory=1Gi limits.memory=1Gi"));
    fixture.info.kubelets.clear();
    assert_eq!(fixture.plan("requests.cpu=1 limits.cpu=1").verdict(), Verdict::Unknown);

    let mut fixture = Fixture::new(&burstable());
    fixture.object("n1")["status"]["nodeInfo"]["swap"]["capacity"] = 1024.into();
    fixture.info.kubelets.get_mut("n1").unwrap().pods_may_swap = true;
    assert!(only(&fixture.plan("requests.memory=200Mi").findings.blockers).contains("swap"));
}

#[test]
fn a_hold_or_an_operator_owner_blocks() {
    let operator = json!([{"kind": "Prometheus", "name": "k8s", "controller": true}]);
    for (name, path, value, expected) in [
        ("web", "/metadata/ownerReferences", operator, "make the change in prometheus/k8s"),
        ("web", "/metadata/annotations", json!({"refit.dev/held-by": "x"}), "operation x"),
    ] {
        let mut fixture = Fixture::new(&burstable());
        *path.split('/').skip(1).fold(fixture.object(name), |parent, key| &mut parent[key]) = value;
        let found = only(&fixture.plan_with("requests.cpu=200m", ALLOW_RESTART).findings.blockers);
        assert!(found.contains(expected), "{found}");
    }
}

#[test]
fn limit_ranges_bound_containers_and_pods() {
    for (item, expected) in [
        (
            json!({"type": "Container", "max": {"memory": "300Mi"}}),
            "container app: the memory limit 1Gi is above the maximum 300Mi",
        ),
        (
            json!({"type": "Pod", "min": {"cpu": "80m"}}),
            "the whole pod: the cpu request 50m is below the minimum 80m",
        ),
        (
            json!({"type": "Container", "maxLimitRequestRatio": {"memory": "7.9"}}),
            "above the ratio 7900m",
        ),
    ] {
        let mut fixture = Fixture::new(&burstable());
        fixture.add(Kind::LimitRange, "bounds", json!({"spec": {"limits": [item]}}));
        let found = only(&fixture.plan("requests.cpu=50m limits.memory=1Gi").findings.blockers);
        assert!(found.contains(expected), "{found}");
        assert_works(&fixture.plan("requests.cpu=90m"));
    }
}

#[test]
fn quota_counts_every_replica_in_its_scope() {
    let plan = |scopes, amounts| {
        let quota = json!({"spec": {"hard": {"cpu": "1"}, "scopes": scopes}, "status": {"used": {"cpu": "200m"}}});
        Fixture::new(&burstable()).add(Kind::ResourceQuota, "team", quota).plan(amounts)
    };
    assert_works(&plan(["NotBestEffort"], "requests.cpu=500m"));
    assert_works(&plan(["Terminating"], "requests.cpu=501m"));
    assert!(
        only(&plan(["NotBestEffort"], "requests.cpu=501m").findings.blockers)
            .contains("has 800m cpu left, and 802m more")
    );
}

#[test]
fn a_restart_needs_the_flag_and_a_budget_that_can_allow_it() {
    let policy = json!([{"resourceName": "memory", "restartPolicy": "RestartContainer"}]);
    let mut fixture = Fixture::with_pod_spec(
        &json!({"containers": [{"name": "app", "resources": burstable(), "resizePolicy": policy}]}),
    );
    assert_works(&fixture.plan("requests.cpu=200m"));
    assert_eq!(codes(&fixture.plan("limits.memory=200Mi").findings.blockers), ["RestartRequired"]);
    assert_works(&fixture.plan_with("limits.memory=200Mi", ALLOW_RESTART));

    let budget =
        json!({"spec": {"selector": {}}, "status": {"desiredHealthy": 2, "expectedPods": 2}});
    fixture.add(Kind::PodDisruptionBudget, "tight", budget);
    assert_eq!(
        codes(&fixture.plan_with("limits.memory=200Mi", ALLOW_RESTART).findings.blockers),
        ["DisruptionBudget"]
    );
}

#[test]
fn a_canary_blocks_an_ordinary_rollout() {
    let options = Options { canary: Some(1), ..ALLOW_RESTART };
    assert_eq!(
        codes(&Fixture::new(&json!({})).plan_with("requests.cpu=1", options).findings.blockers),
        ["CanaryNeedsInPlace"]
    );
}

#[test]
fn a_critical_pod_does_not_grow_if_node_room_is_unknown() {
    let spec = json!({"priorityClassName": "system-node-critical", "containers": [{"name": "app", "resources": burstable()}]});
    let mut fixture = Fixture::with_pod_spec(&spec);
    assert_works(&fixture.plan("requests.cpu=200m"));
    fixture.info.all_namespaces = false;
    assert_eq!(codes(&fixture.plan("requests.cpu=200m").findings.blockers), ["CriticalPod"]);
}

#[test]
fn a_quota_refuses_a_resize_that_leaves_its_field_unset() {
    let quota =
        json!({"spec": {"hard": {"limits.cpu": "4"}}, "status": {"used": {"limits.cpu": "0"}}});
    // The first is resized in place, and the second is rolled out.
    for resources in [json!({"requests": {"cpu": "100m"}}), json!({})] {
        let mut fixture = Fixture::new(&resources);
        fixture.add(Kind::ResourceQuota, "team", quota.clone());
        let blocker =
            only(&fixture.plan_with("requests.cpu=200m", ALLOW_RESTART).findings.blockers);
        assert!(blocker.contains("limits.cpu, which container app does not set"), "{blocker}");
        assert_works(&fixture.plan_with("requests.cpu=200m limits.cpu=1", ALLOW_RESTART));
    }
}

#[test]
fn a_restart_that_waits_for_unready_pods_leaves_the_verdict_open() {
    let policy = json!([{"resourceName": "memory", "restartPolicy": "RestartContainer"}]);
    let app = json!({"name": "app", "resources": burstable(), "resizePolicy": policy});
    let mut fixture = Fixture::with_pod_spec(&json!({"containers": [app]}));
    fixture.object("web-1")["status"]["conditions"] = json!([]);
    let status = json!({"currentHealthy": 1, "desiredHealthy": 1, "expectedPods": 2});
    fixture.add(
        Kind::PodDisruptionBudget,
        "one",
        json!({"spec": {"selector": {}}, "status": status}),
    );
    let plan = fixture.plan_with("limits.memory=512Mi", ALLOW_RESTART);
    assert_eq!(codes(&plan.findings.unknowns), ["DisruptionBudget"]);
}
