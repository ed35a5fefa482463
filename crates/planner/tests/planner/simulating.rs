use refit_model::Kind;
use refit_model::pool::AutoscalingLimits;
use refit_model::scheduling::{Fit, Origin, Simulation};
use refit_planner::drain::AutoscalerRules;
use refit_planner::scheduling::{Autoscaling, Scenario, simulate};
use serde_json::{Value, json};

use crate::fixture::{Fixture, asking, codes, deployment, only, pod};

const ZONE: &str = "topology.kubernetes.io/zone";

fn two_zones() -> Fixture {
    let mut fixture = Fixture::empty();
    fixture
        .add_node("a", json!({"agentpool": "main", ZONE: "1"}))
        .add_node("b", json!({"agentpool": "main", ZONE: "2"}));
    fixture
}

pub(crate) fn run(fixture: &Fixture, scenario: Scenario) -> Simulation {
    simulate(fixture.cluster(), &Scenario { namespace: "shop".into(), ..scenario }).unwrap()
}

pub(crate) fn apply(fixture: &Fixture, manifests: &[Value]) -> Simulation {
    run(fixture, Scenario { manifests: manifests.to_vec(), ..Scenario::default() })
}

/// `web-1>a`, or `web-1>` for a pod with no node.
pub(crate) fn landings(simulation: &Simulation) -> Vec<String> {
    let landing = |found: &refit_model::scheduling::Placement| {
        format!("{}>{}", &found.pod["shop/".len()..], found.node.as_deref().unwrap_or_default())
    };
    simulation.placements.iter().map(landing).collect()
}

#[test]
fn a_known_workload_is_scaled_and_a_changed_one_replaced() {
    let (mut fixture, spec) = (two_zones(), asking("900m", json!({})));
    fixture.add_deployment("web", &spec, &["a", "a"]);
    assert_eq!(
        landings(&apply(&fixture, &[deployment("web", 5, &spec)])),
        ["web-3>b", "web-4>b", "web-5>"]
    );
    assert_eq!(apply(&fixture, &[deployment("web", 1, &spec)]).pools[0].after.pods, 1);

    let changed = apply(&fixture, &[deployment("web", 2, &asking("2", json!({})))]);
    assert_eq!(landings(&changed), ["web-1>a", "web-2>b"]);
    assert_eq!(codes(&changed.findings.warnings), ["Replaced"]);
}

#[test]
fn added_nodes_balance_zones_and_run_their_daemons_first() {
    let mut fixture = two_zones();
    fixture.add(Kind::DaemonSet, "agent", json!({"spec": {"template": {"spec": asking("500m", json!({"nodeSelector": {ZONE: "2"}}))}}}));
    fixture.add_deployment("full", &asking("2", json!({})), &["a", "b"]);
    let manifests = vec![deployment("web", 2, &asking("1600m", json!({})))];
    let found = run(
        &fixture,
        Scenario { manifests, added_nodes: vec![("main".into(), 2)], ..Scenario::default() },
    );
    assert_eq!(landings(&found), ["agent-main-new-2>main-new-2", "web-1>main-new-1", "web-2>"]);
    assert_eq!((found.pools[0].before.nodes, found.pools[0].after.nodes), (2, 4));

    let unknown_pool = Scenario { added_nodes: vec![("mian".into(), 1)], ..Scenario::default() };
    assert!(
        simulate(fixture.cluster(), &unknown_pool)
            .unwrap_err()
            .to_string()
            .ends_with("did you mean main?")
    );
}

#[test]
fn a_removed_nodes_pods_move_if_anything_would_recreate_them() {
    let mut fixture = two_zones();
    fixture.add_deployment("web", &asking("1500m", json!({})), &["a"]);
    fixture.add(Kind::Pod, "bare", json!({"spec": asking("1m", json!({"nodeName": "a"}))}));
    let found =
        run(&fixture, Scenario { removed_nodes: vec![format!("{ZONE}=1")], ..Scenario::default() });
    assert_eq!(landings(&found), ["web-abc-0>b"]);
    assert_eq!(codes(&found.findings.blockers), ["BarePod"]);
}

#[test]
fn a_pod_is_tried_again_once_the_one_that_it_needs_is_placed() {
    let near = json!([{"topologyKey": ZONE, "labelSelector": {"matchLabels": {"app": "db"}}}]);
    let follower = asking(
        "1m",
        json!({"affinity": {"podAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": near}}}),
    );
    let db = asking("1m", json!({"nodeSelector": {ZONE: "2"}}));
    assert_eq!(
        landings(&apply(&two_zones(), &[pod("api", &follower), pod("db", &db)])),
        ["api>b", "db>b"]
    );
}

#[test]
fn a_victim_needs_a_node_in_its_turn() {
    let mut fixture = two_zones();
    fixture.add_deployment("web", &asking("1500m", json!({})), &["a"]);
    let urgent = asking(
        "1",
        json!({"nodeSelector": {ZONE: "1"}, "priorityClassName": "system-cluster-critical"}),
    );
    let found = apply(&fixture, &[pod("urgent", &urgent)]);
    assert_eq!(landings(&found), ["urgent>a", "web-abc-0>b"]);
    assert_eq!(
        (found.placements[0].verdict, found.placements[1].origin),
        (Fit::Preempts, Origin::Preempted)
    );
}

#[test]
fn pods_without_requests_spread_out() {
    let mut fixture = two_zones();
    let using = |cpu, memory| json!({"containers": [{"name": "app", "resources": {"requests": {"cpu": cpu, "memory": memory}}}]});
    fixture.add_deployment("even", &using("1", "2Gi"), &["a"]).add_deployment(
        "skewed",
        &using("1600m", "410Mi"),
        &["b"],
    );
    let bare: Vec<Value> = (0..20)
        .map(|index| pod(&format!("p{index}"), &json!({"containers": [{"name": "app"}]})))
        .collect();
    let on_a =
        landings(&apply(&fixture, &bare)).iter().filter(|landing| landing.ends_with('a')).count();
    assert!((3..=17).contains(&on_a), "{on_a} of 20 went to one node");
}

#[test]
fn a_nomination_holds_room_only_against_lesser_pods() {
    let mut fixture = Fixture::empty();
    fixture.add_node("a", json!({}));
    let leaving = json!({"deletionTimestamp": "2026-01-01T00:00:00Z"});
    let preempted = json!({"conditions": [{"type": "DisruptionTarget", "status": "True", "reason": "PreemptionByScheduler"}]});
    fixture.add(Kind::Pod, "low", json!({"metadata": leaving, "spec": asking("1", json!({"nodeName": "a"})), "status": preempted}));
    fixture.add(Kind::Pod, "middle", json!({"spec": asking("1500m", json!({"priority": 5})), "status": {"nominatedNodeName": "a"}}));
    let with = |priority: i32| {
        landings(&apply(&fixture, &[pod("other", &asking("750m", json!({"priority": priority})))]))
    };
    assert_eq!(with(9), ["other>a", "middle>"]);
    assert_eq!(with(1), ["middle>", "other>"]);
}

#[test]
fn the_filter_that_refuses_a_nominated_node_is_listed_for_the_nodes_that_are_not_named() {
    let mut fixture = Fixture::empty();
    fixture.add_node("a", json!({})).add_node("b", json!({}));
    let only_a =
        json!({"matchFields": [{"key": "metadata.name", "operator": "In", "values": ["a"]}]});
    let required =
        json!({"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [only_a]}});
    let spec = asking("99", json!({"affinity": {"nodeAffinity": required}}));
    fixture.add(Kind::Pod, "big", json!({"spec": spec, "status": {"nominatedNodeName": "a"}}));
    let message = apply(&fixture, &[]).placements[0].message.clone().unwrap();
    assert!(
        message.contains("1 node(s) didn't satisfy plugin(s) [NodeAffinity NodeResourcesFit]"),
        "{message}"
    );
}

#[test]
fn claims_that_fit_alone_but_not_together_are_flagged() {
    let mut fixture = two_zones();
    fixture.add(Kind::CSIDriver, "disk", json!({"spec": {"storageCapacity": true}}));
    fixture.add(
        Kind::StorageClass,
        "local",
        json!({"provisioner": "disk", "volumeBindingMode": "WaitForFirstConsumer"}),
    );
    fixture.add(Kind::CSIStorageCapacity, "b", json!({"storageClassName": "local", "capacity": "100Gi", "nodeTopology": {"matchLabels": {ZONE: "2"}}}));
    let claim = |name| json!({"metadata": {"name": name}, "spec": {"storageClassName": "local", "resources": {"requests": {"storage": "60Gi"}}}});
    let mut set = deployment("db", 1, &asking("1m", json!({})));
    set["kind"] = "StatefulSet".into();
    set["spec"]["volumeClaimTemplates"] = json!([claim("data"), claim("logs")]);

    let found = apply(&fixture, &[set]);
    assert_eq!(landings(&found), ["db-0>b"]);
    assert!(only(&found.findings.warnings).contains("total 120Gi and the storage has 100Gi"));
}

#[test]
fn each_replica_gets_a_device_of_its_own() {
    let mut fixture = two_zones();
    let devices = json!([{"name": "gpu-0"}, {"name": "gpu-1"}]);
    let pool = json!({"name": "b", "generation": 1, "resourceSliceCount": 1});
    fixture.add(Kind::DeviceClass, "gpu", json!({"spec": {}}));
    fixture.add(Kind::ResourceSlice, "b", json!({"spec": {"driver": "gpu.example.com", "nodeName": "b", "pool": pool, "devices": devices}}));
    let requests = json!([{"name": "gpu", "exactly": {"deviceClassName": "gpu"}}]);
    fixture.add(
        Kind::ResourceClaimTemplate,
        "one",
        json!({"spec": {"spec": {"devices": {"requests": requests}}}}),
    );
    let spec = asking(
        "1m",
        json!({"resourceClaims": [{"name": "gpu", "resourceClaimTemplateName": "one"}]}),
    );

    let found = apply(&fixture, &[deployment("train", 3, &spec)]);
    assert_eq!(landings(&found), ["train-1>b", "train-2>b", "train-3>"]);
    assert!(found.placements[2].message.as_ref().unwrap().contains("2 cannot allocate all claims"));
}

#[test]
fn a_removed_zone_gets_no_new_node_and_its_pods_count_once() {
    let (mut fixture, spec) = (two_zones(), asking("100m", json!({})));
    fixture.add_deployment("web", &spec, &["a", "b"]);
    let manifests = vec![
        deployment("web", 2, &spec),
        pod("zonal", &asking("1m", json!({"nodeSelector": {ZONE: "1"}}))),
    ];
    let scenario = Scenario {
        manifests,
        added_nodes: vec![("main".into(), 1)],
        removed_nodes: vec![format!("{ZONE}=1")],
        ..Scenario::default()
    };
    assert_eq!(landings(&run(&fixture, scenario)), ["web-abc-0>main-new-1", "zonal>"]);
}

#[test]
fn an_edited_limit_range_replaces_the_live_one() {
    let range =
        |cpu| json!({"spec": {"limits": [{"type": "Container", "defaultRequest": {"cpu": cpu}}]}});
    let (mut fixture, mut edited) = (two_zones(), Fixture::empty());
    fixture.add(Kind::LimitRange, "defaults", range("100m"));
    edited.add(Kind::LimitRange, "defaults", range("3"));
    let unsized_pod = pod("p", &json!({"containers": [{"name": "app"}]}));
    assert_eq!(landings(&apply(&fixture, &[edited.objects.remove(0), unsized_pod])), ["p>"]);
}

#[test]
fn what_is_left_out_is_named() {
    let mut fixture = two_zones();
    fixture.add(Kind::Pod, "old", json!({"spec": asking("1m", json!({"nodeName": "a"}))}));
    fixture.info.kinds.remove("LimitRange");
    let database = json!({"apiVersion": "postgresql.cnpg.io/v1", "kind": "Cluster", "metadata": {"name": "db"}});
    let found = apply(&fixture, &[database, pod("old", &asking("64", json!({})))]).findings;
    assert_eq!(
        (codes(&found.warnings), codes(&found.unknowns)),
        (vec!["NotSimulated"; 2], vec!["NotRead"])
    );
}

/// Of the pool `main` alone.
pub(crate) fn autoscaling(min: u32, max: u32) -> Autoscaling {
    let rules = AutoscalerRules {
        utilization_percent: 50,
        skips_local_storage: true,
        skips_system_pods: true,
        system_pods_since: String::new(),
        pool_label: None,
    };
    Autoscaling { bounds: [("main".into(), AutoscalingLimits { min, max })].into(), rules }
}

fn nodes_after_autoscaling(fixture: &Fixture, manifests: &[Value], min: u32) -> usize {
    let autoscaling = Some(autoscaling(min, 100));
    let found = run(
        fixture,
        Scenario { manifests: manifests.to_vec(), autoscaling, ..Scenario::default() },
    );
    assert!(found.placements.iter().all(|one| one.verdict == Fit::Fits), "{:?}", landings(&found));
    found.pools[0].after.nodes
}

#[test]
fn daemon_sets_take_room_on_autoscaled_nodes_and_ask_for_none() {
    let (mut fixture, web) = (two_zones(), deployment("web", 12, &asking("500m", json!({}))));
    assert_eq!(nodes_after_autoscaling(&fixture, std::slice::from_ref(&web), 1), 3);

    let mut daemon = deployment("agent", 1, &asking("100m", json!({"priority": 9})));
    daemon["kind"] = "DaemonSet".into();
    assert_eq!(nodes_after_autoscaling(&fixture, &[daemon.clone(), web.clone()], 1), 4);

    fixture.objects.push(daemon);
    let more = deployment("web", 14, &asking("500m", json!({})));
    assert_eq!(nodes_after_autoscaling(&fixture, &[more], 1), 4);
}

#[test]
fn an_autoscaled_pool_is_brought_up_to_its_minimum() {
    assert_eq!(nodes_after_autoscaling(&two_zones(), &[], 7), 7);
}

#[test]
fn pods_beyond_a_quota_are_refused_and_replaced_ones_give_theirs_back() {
    let (mut fixture, spec) = (two_zones(), asking("300m", json!({})));
    fixture.add_deployment("web", &spec, &["a", "b"]);
    fixture.add(
        Kind::ResourceQuota,
        "team",
        json!({"spec": {"hard": {"cpu": "1"}}, "status": {"used": {"cpu": "600m"}}}),
    );
    let scaled = apply(&fixture, &[deployment("web", 4, &spec)]);
    assert_eq!(landings(&scaled), ["web-4>", "web-3>a"]);
    assert!(
        scaled.placements[0]
            .message
            .as_ref()
            .unwrap()
            .contains("ResourceQuota team has 100m cpu left")
    );
    let larger = apply(&fixture, &[deployment("web", 2, &asking("500m", json!({})))]);
    assert_eq!(landings(&larger), ["web-1>a", "web-2>b"]);
}
