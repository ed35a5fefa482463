use refit_model::Kind;
use refit_model::plan::Verdict;
use refit_model::scheduling::Simulation;
use refit_planner::scheduling::{Scale, Scenario};
use serde_json::{Value, json};

use crate::fixture::{Fixture, asking, codes, deployment, only};
use crate::simulating::{apply, autoscaling, landings, run};

fn two_nodes() -> Fixture {
    let mut fixture = Fixture::empty();
    fixture.add_node("a", json!({})).add_node("b", json!({}));
    fixture
}

fn scale(fixture: &Fixture, counts: &[(Kind, &str, u32)]) -> Simulation {
    let scales =
        counts.iter().map(|&(kind, name, replicas)| Scale { kind, name: name.into(), replicas });
    run(fixture, Scenario { scales: scales.collect(), ..Scenario::default() })
}

fn deleted(simulation: &Simulation) -> Vec<&str> {
    simulation.deleted.iter().map(|it| &it.pod["shop/".len()..]).collect()
}

fn quota(hard: Value, used: Value) -> Value {
    let mut quota =
        json!({"apiVersion": "v1", "kind": "ResourceQuota", "metadata": {"name": "team"}});
    (quota["spec"]["hard"], quota["status"]["used"]) = (hard, used);
    quota
}

#[test]
fn a_deployment_gains_only_the_pods_that_it_lacks_even_in_a_dump_without_replica_sets() {
    let mut fixture = two_nodes();
    fixture.add_deployment("web", &asking("900m", json!({})), &["a", "a"]);
    for _ in 0..2 {
        let found = scale(&fixture, &[(Kind::Deployment, "web", 5)]);
        assert_eq!(landings(&found), ["web-3>b", "web-4>b", "web-5>"]);
        assert_eq!(found.verdict, Verdict::Blocked);
        fixture.objects.retain(|object| object["kind"] != "ReplicaSet");
    }
}

#[test]
fn a_scale_down_deletes_the_pods_that_its_controller_would() {
    let mut fixture = two_nodes();
    fixture.add_deployment("web", &asking("1m", json!({})), &["a", "a", "b"]);
    let down = |fixture: &Fixture, to| scale(fixture, &[(Kind::Deployment, "web", to)]);
    assert_eq!(deleted(&down(&fixture, 1)), ["web-abc-0", "web-abc-1"]);
    fixture.object("web-abc-2")["metadata"]["annotations"] =
        json!({"controller.kubernetes.io/pod-deletion-cost": "-1"});
    assert_eq!(deleted(&down(&fixture, 2)), ["web-abc-2"]);
    fixture.object("web-abc-0")["status"] = json!({});
    assert_eq!(deleted(&down(&fixture, 2)), ["web-abc-0"]);

    // The pending pod has the lowest ordinal, so it stays.
    fixture.add_workload("db", &asking("1m", json!({})), &["", "a", "b"]);
    assert_eq!(deleted(&scale(&fixture, &[(Kind::StatefulSet, "db", 1)])), ["db-1", "db-2"]);
}

#[test]
fn a_quota_says_what_all_the_pods_need_and_gains_from_a_scale_down() {
    let (mut fixture, spec) = (two_nodes(), asking("100m", json!({})));
    fixture.add_deployment("web", &spec, &["a"]).add_deployment("old", &spec, &["a", "b"]);
    fixture.add(Kind::ResourceQuota, "team", quota(json!({"cpu": "300m"}), json!({"cpu": "300m"})));
    let up = (Kind::Deployment, "web", 3);
    assert_eq!(
        only(&scale(&fixture, &[up]).findings.warnings),
        "Quota: it allows 300m cpu, and 500m is needed | raise cpu in resourcequota/team to 500m"
    );
    assert_eq!(scale(&fixture, &[up, (Kind::Deployment, "old", 0)]).verdict, Verdict::Works);
    fixture.object("team")["spec"]["hard"]["cpu"] = "500m".into();
    assert_eq!(scale(&fixture, &[up]).verdict, Verdict::Works);
}

#[test]
fn a_quota_counts_gpus_and_claims_and_insists_on_what_it_counts() {
    let placed = |hard: Value| {
        let mut fixture = two_nodes();
        fixture.object("a")["status"]["allocatable"]["nvidia.com/gpu"] = "4".into();
        let class = json!({"provisioner": "disk", "volumeBindingMode": "WaitForFirstConsumer"});
        fixture.add(Kind::StorageClass, "ssd", class);
        fixture.add(Kind::ResourceQuota, "team", quota(hard, json!({})));
        let spec = json!({"containers": [{"name": "app", "resources": {"limits": {"nvidia.com/gpu": "1"}}}]});
        fixture.add_workload("db", &spec, &[]);
        let claim =
            json!({"storageClassName": "ssd", "resources": {"requests": {"storage": "1Gi"}}});
        fixture.object("db")["spec"]["volumeClaimTemplates"] =
            json!([{"metadata": {"name": "data"}, "spec": claim}]);
        let found = scale(&fixture, &[(Kind::StatefulSet, "db", 4)]);
        found.pools[0].after.gpus.requested.units()
    };
    assert_eq!(placed(json!({"services": "0"})), 4);
    assert_eq!(placed(json!({"requests.nvidia.com/gpu": "3"})), 3);
    assert_eq!(placed(json!({"requests.storage": "2Gi"})), 2);
    assert_eq!(placed(json!({"ssd.storageclass.storage.k8s.io/persistentvolumeclaims": "1"})), 1);
    assert_eq!(placed(json!({"limits.memory": "1Ti"})), 0);
}

#[test]
fn a_quota_among_the_manifests_counts_the_pods_that_exist() {
    let (mut fixture, spec) = (two_nodes(), asking("1m", json!({})));
    fixture.add_deployment("web", &spec, &["a", "b"]);
    let manifests = [quota(json!({"pods": "3"}), json!({})), deployment("api", 2, &spec)];
    assert_eq!(landings(&apply(&fixture, &manifests)), ["api-2>", "api-1>a"]);
}

#[test]
fn of_two_manifests_for_one_workload_the_last_counts() {
    let spec = asking("1m", json!({}));
    let mut unqualified = deployment("web", 1, &spec);
    unqualified["metadata"]["namespace"].take();
    assert_eq!(
        apply(&two_nodes(), &[deployment("web", 3, &spec), unqualified]).placements.len(),
        1
    );
}

#[test]
fn an_ordered_stateful_set_creates_no_pod_behind_a_pending_one() {
    let mut fixture = two_nodes();
    fixture.add_workload("db", &asking("1m", json!({})), &[""]);
    fixture.object("db-0")["spec"] = asking("9", json!({}));
    let up = |fixture: &Fixture| landings(&scale(fixture, &[(Kind::StatefulSet, "db", 3)]));
    assert_eq!(up(&fixture), ["db-0>", "db-1>", "db-2>"]);
    fixture.object("db")["spec"]["podManagementPolicy"] = "Parallel".into();
    assert_eq!(up(&fixture), ["db-0>", "db-1>a", "db-2>b"]);
}

#[test]
fn an_autoscaler_follows_an_ordered_stateful_set_pod_by_pod() {
    let mut fixture = Fixture::empty();
    fixture.add_node("a", json!({"agentpool": "main"}));
    fixture.add_workload("db", &asking("1", json!({})), &["a", "a"]);
    let up = |max| {
        let scales = vec![Scale { kind: Kind::StatefulSet, name: "db".into(), replicas: 6 }];
        let autoscaling = Some(autoscaling(1, max));
        landings(&run(&fixture, Scenario { scales, autoscaling, ..Scenario::default() }))
    };
    assert_eq!(up(9), ["db-2>main-new-1", "db-3>main-new-1", "db-4>main-new-2", "db-5>main-new-2"]);
    assert_eq!(up(2), ["db-2>main-new-1", "db-3>main-new-1", "db-4>", "db-5>"]);
}

#[test]
fn whether_an_ordered_stateful_set_with_an_unready_pod_scales_cannot_be_told() {
    let mut fixture = two_nodes();
    fixture.add_workload("db", &asking("1m", json!({})), &["a", "b"]);
    fixture.object("db")["status"] = json!({"replicas": 2, "availableReplicas": 1});
    let to = |replicas| scale(&fixture, &[(Kind::StatefulSet, "db", replicas)]);
    assert_eq!(codes(&to(3).findings.unknowns), ["OrderedReady"]);
    assert_eq!(
        [3, 2, 0].map(|it| to(it).verdict),
        [Verdict::Unknown, Verdict::Works, Verdict::Works]
    );
}
