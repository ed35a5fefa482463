use refit_model::Kind;
use refit_model::outage::{Fate, Outage};
use refit_model::plan::Verdict;
use refit_model::scheduling::Simulation;
use refit_planner::scheduling::{Loss, Scale, Scenario};
use serde_json::{Value, json};

use crate::fixture::{Fixture, asking, codes, deployment, only};
use crate::simulating::{autoscaling, run};

const ZONE: &str = "topology.kubernetes.io/zone";

/// Each node is in the zone that its name starts with, and has two cores.
fn cluster(nodes: &[&str]) -> Fixture {
    let mut fixture = Fixture::empty();
    for name in nodes {
        fixture.add_node(name, json!({"agentpool": "main", ZONE: &name[..1]}));
    }
    fixture
}

fn small(more: Value) -> Value {
    asking("100m", more)
}

fn simulate(fixture: &Fixture, loss: Loss) -> Simulation {
    run(fixture, Scenario { loss: Some(loss), ..Scenario::default() })
}

fn lose(fixture: &Fixture, nodes: &str) -> Outage {
    simulate(fixture, Loss::Nodes(vec![nodes.to_owned()])).outages.remove(0)
}

fn fates(outage: &Outage) -> Vec<(&str, Fate)> {
    outage.pods.iter().map(|pod| (&pod.pod["shop/".len()..], pod.fate)).collect()
}

/// The nodes of the cure as `2 in b`, whether it needs the taint, and how many pods it brings back.
fn cure(outage: &Outage) -> Option<(String, bool, usize)> {
    let cure = outage.cure.as_ref()?;
    let nodes =
        cure.nodes.iter().map(|it| format!("{} in {}", it.count, it.zone.as_ref().unwrap()));
    Some((nodes.collect::<Vec<_>>().join(", "), cure.out_of_service, cure.pods.len()))
}

fn with_volume(fixture: &mut Fixture, mode: &str, mut volume: Value) -> Value {
    volume["accessModes"] = json!([mode]);
    let claim = json!({
        "metadata": {"annotations": {"pv.kubernetes.io/bind-completed": "yes"}},
        "spec": {"volumeName": "disk", "accessModes": [mode]},
    });
    fixture.add(Kind::PersistentVolume, "disk", json!({"spec": volume}));
    fixture.add(Kind::PersistentVolumeClaim, "data", claim);
    small(json!({"volumes": [{"name": "data", "persistentVolumeClaim": {"claimName": "data"}}]}))
}

fn only_in(key: &str, value: &str) -> Value {
    let term = json!({"matchExpressions": [{"key": key, "operator": "In", "values": [value]}]});
    json!({"nodeAffinity": {"required": {"nodeSelectorTerms": [term]}}})
}

#[test]
fn an_outage_asks_no_budget_and_tells_dark_from_interrupted() {
    let mut fixture = cluster(&["a1", "b1"]);
    let scratch = small(json!({"volumes": [{"name": "tmp", "emptyDir": {}}]}));
    fixture.add_deployment("single", &scratch, &["a1"]).add_deployment(
        "pair",
        &scratch,
        &["a1", "b1"],
    );
    let budget = json!({"maxUnavailable": 0, "selector": {}});
    fixture.add(Kind::PodDisruptionBudget, "all", json!({"spec": budget}));
    let found = simulate(&fixture, Loss::Nodes(vec![format!("{ZONE}=a")]));
    assert_eq!((found.verdict, found.findings.blockers.len()), (Verdict::Works, 0));
    assert_eq!(found.outages[0].interrupted, ["shop/deployment/single"]);
    assert_eq!((found.pools[0].after.nodes, found.pools[0].after.pods), (1, 3));

    fixture.add(Kind::Pod, "bare", json!({"spec": small(json!({"nodeName": "a1"}))}));
    let outage = lose(&fixture, "a1");
    assert_eq!(
        (outage.verdict, &outage.dark[..]),
        (Verdict::Blocked, &["shop/pod/bare".to_owned()][..])
    );
}

#[test]
fn a_replica_that_is_not_ready_keeps_no_workload_up() {
    let mut fixture = cluster(&["a1", "b1"]);
    fixture.add_deployment("web", &small(json!({})), &["a1", "b1"]);
    fixture.object("web-abc-1")["status"]["conditions"][0]["status"] = "False".into();
    assert_eq!(lose(&fixture, "a1").interrupted, ["shop/deployment/web"]);
}

#[test]
fn a_stateful_set_waits_until_the_node_is_out_of_service() {
    let mut fixture = cluster(&["a1", "b1"]);
    fixture.add_workload("db", &small(json!({})), &["a1"]);
    let outage = lose(&fixture, "a1");
    assert_eq!(outage.dark, ["shop/statefulset/db"]);
    assert_eq!(fates(&outage), [("db-0", Fate::Terminating)]);
    assert_eq!(cure(&outage), Some((String::new(), true, 1)));
}

#[test]
fn a_zonal_volume_needs_a_node_in_its_zone_and_a_local_one_its_own() {
    let mut zonal = cluster(&["a1", "b1"]);
    let spec = with_volume(&mut zonal, "ReadWriteOnce", only_in(ZONE, "a"));
    zonal.add_deployment("files", &spec, &["a1"]);
    let of_zone = lose(&zonal, &format!("{ZONE}=a"));
    assert_eq!(
        of_zone.pods[0].message.as_deref(),
        Some("no node that is left can reach its volume disk")
    );
    assert_eq!((of_zone.dark.len(), cure(&of_zone)), (1, None));
    assert_eq!(cure(&lose(&zonal, "a1")), Some(("1 in a".to_owned(), false, 1)));

    let mut local = cluster(&["a1", "a2"]);
    let spec = with_volume(&mut local, "ReadWriteOnce", only_in("kubernetes.io/hostname", "a1"));
    local.add_workload("db", &spec, &["a1"]);
    let outage = lose(&local, "a1");
    assert_eq!((outage.dark.len(), cure(&outage)), (1, None));
}

#[test]
fn a_volume_that_one_node_holds_keeps_the_replacement_from_starting() {
    let outcome = |mode, is_attached| {
        let mut fixture = cluster(&["a1", "a2"]);
        let spec =
            with_volume(&mut fixture, mode, json!({"csi": {"driver": "d", "volumeHandle": "h"}}));
        fixture.add_deployment("files", &spec, &["a1"]);
        if is_attached {
            let spec = json!({"nodeName": "a1", "source": {"persistentVolumeName": "disk"}});
            fixture.add(Kind::VolumeAttachment, "held", json!({"spec": spec}));
        }
        let outage = lose(&fixture, "a1");
        (outage.pods[0].fate, outage.cure.map(|cure| (cure.node_count(), cure.out_of_service)))
    };
    assert_eq!(outcome("ReadWriteOnce", true), (Fate::VolumeAttached, Some((0, true))));
    assert_eq!(outcome("ReadWriteOncePod", false), (Fate::Pending, Some((0, true))));
    assert_eq!(outcome("ReadWriteOnce", false), (Fate::Replaced, None));
    assert_eq!(outcome("ReadWriteMany", true), (Fate::Replaced, None));
}

#[test]
fn a_host_path_volume_is_said_to_stay_behind() {
    let mut fixture = cluster(&["a1", "a2"]);
    let spec = with_volume(&mut fixture, "ReadWriteOnce", json!({"hostPath": {"path": "/data"}}));
    fixture.add_deployment("files", &spec, &["a1"]);
    assert_eq!(codes(&simulate(&fixture, Loss::EachNode).findings.warnings), ["LocalData"]);
}

#[test]
fn a_dead_zone_still_counts_in_topology_spread_unless_taints_are_honoured() {
    let outcome = |policy| {
        let mut fixture = cluster(&["a1", "b1", "c1"]);
        let spread = json!({
            "topologyKey": ZONE, "maxSkew": 1, "whenUnsatisfiable": "DoNotSchedule",
            "nodeTaintsPolicy": policy, "labelSelector": {"matchLabels": {"app": "web"}},
        });
        let spec = small(json!({"topologySpreadConstraints": [spread]}));
        fixture.add_deployment("web", &spec, &["a1", "b1", "c1"]);
        let outage = lose(&fixture, &format!("{ZONE}=a"));
        (outage.pods[0].fate, outage.verdict, cure(&outage))
    };
    assert_eq!(outcome("Ignore"), (Fate::Pending, Verdict::Blocked, None));
    assert_eq!(outcome("Honor"), (Fate::Replaced, Verdict::Works, None));
}

#[test]
fn a_terminating_pod_keeps_its_own_replacement_out_of_the_zone() {
    let mut fixture = cluster(&["a1", "a2", "b1"]);
    let apart = json!([{"topologyKey": ZONE, "labelSelector": {"matchLabels": {"app": "web"}}}]);
    let affinity =
        json!({"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": apart}});
    fixture.add_deployment("web", &small(json!({"affinity": affinity})), &["a1", "b1"]);
    let outage = lose(&fixture, "a1");
    assert_eq!(fates(&outage), [("web-abc-0", Fate::Pending)]);
    assert_eq!(cure(&outage), Some((String::new(), true, 1)));
}

#[test]
fn a_toleration_decides_when_a_pod_is_replaced_if_ever() {
    let outcome = |toleration: Value| {
        let mut fixture = cluster(&["a1", "b1"]);
        fixture.add_deployment("web", &small(json!({"tolerations": [toleration]})), &["a1"]);
        let outage = lose(&fixture, "a1");
        (outage.pods[0].fate, outage.pods[0].evicted_after_seconds, outage.cure.is_some())
    };
    let mut own = json!({"key": "node.kubernetes.io/unreachable", "operator": "Exists", "effect": "NoExecute"});
    assert_eq!(outcome(json!({"operator": "Exists"})), (Fate::NotEvicted, None, false));
    assert_eq!(outcome(own.clone()), (Fate::NotEvicted, None, true));
    own["tolerationSeconds"] = 30.into();
    assert_eq!(outcome(own), (Fate::Replaced, Some(30), false));
}

#[test]
fn a_preempted_workload_goes_dark_on_a_node_that_is_alive() {
    let mut fixture = cluster(&["a1", "b1"]);
    fixture.add_deployment("pay", &asking("1500m", json!({"priority": 9})), &["a1"]);
    fixture.add_deployment("batch", &asking("1", json!({})), &["b1"]);
    let outage = lose(&fixture, &format!("{ZONE}=a"));
    assert_eq!(fates(&outage), [("batch-abc-0", Fate::Pending), ("pay-abc-0", Fate::Replaced)]);
    assert_eq!(outage.pods[0].preempted_by.as_deref(), Some("shop/pay-abc-0"));
    assert_eq!(outage.dark, ["shop/deployment/batch"]);
    assert_eq!(cure(&outage), Some(("1 in b".to_owned(), false, 1)));
}

#[test]
fn in_a_race_for_room_the_workload_that_would_go_dark_is_taken_to_lose() {
    let (mut fixture, spec) = (cluster(&["a1", "b1"]), asking("900m", json!({})));
    fixture.add_deployment("alone", &spec, &["a1"]).add_deployment("pair", &spec, &["a1", "b1"]);
    assert_eq!(lose(&fixture, "a1").dark, ["shop/deployment/alone"]);
}

#[test]
fn the_nodes_of_a_cure_carry_their_daemons_and_do_cure() {
    let mut fixture = cluster(&["a1", "a2", "b1"]);
    fixture.add_deployment("web", &asking("1", json!({})), &["a1", "a1", "a2", "a2", "b1", "b1"]);
    let zone = || Some(Loss::Nodes(vec![format!("{ZONE}=a")]));
    assert_eq!(cure(&lose(&fixture, &format!("{ZONE}=a"))), Some(("2 in b".to_owned(), false, 4)));

    fixture.add(
        Kind::DaemonSet,
        "agent",
        json!({"spec": {"template": {"spec": small(json!({}))}}}),
    );
    assert_eq!(cure(&lose(&fixture, &format!("{ZONE}=a"))), Some(("4 in b".to_owned(), false, 4)));
    let with = |count| {
        let added_nodes = vec![("main".to_owned(), count)];
        run(&fixture, Scenario { added_nodes, loss: zone(), ..Scenario::default() }).verdict
    };
    assert_eq!((with(3), with(4)), (Verdict::Blocked, Verdict::Works));
}

#[test]
fn a_replacement_has_its_templates_size_and_must_fit_the_quota() {
    let mut fixture = cluster(&["a1", "b1"]);
    fixture.add_deployment("web", &asking("500m", json!({})), &["a1"]);
    let quota = |cpu| json!({"spec": {"hard": {"cpu": cpu}}, "status": {"used": {"cpu": cpu}}});
    fixture.add(Kind::ResourceQuota, "team", quota("500m"));
    assert_eq!(lose(&fixture, "a1").verdict, Verdict::Works);

    fixture.object("web-abc-0")["spec"] = asking("200m", json!({"nodeName": "a1"}));
    let message = lose(&fixture, "a1").pods.remove(0).message.unwrap();
    assert!(message.contains("ResourceQuota team has 200m cpu left"), "{message}");
}

#[test]
fn what_an_operator_or_a_crippled_control_plane_would_do_cannot_be_told() {
    let mut fixture = cluster(&["a1", "a2", "a3", "a4", "b1"]);
    let found = simulate(&fixture, Loss::Nodes(vec!["a1,a2,node/a3".to_owned()]));
    assert_eq!(
        (found.verdict, codes(&found.findings.unknowns)),
        (Verdict::Unknown, vec!["EvictionInDoubt"])
    );
    assert_eq!(lose(&fixture, "a1,a2,a3,a4").verdict, Verdict::Works);
    fixture.object("b1")["metadata"]["labels"]["node-role.kubernetes.io/control-plane"] = "".into();
    assert_eq!(lose(&fixture, "b1").verdict, Verdict::Unknown);

    let owner = json!([{"apiVersion": "example.com/v1", "kind": "Cluster", "name": "pg", "controller": true}]);
    let spec = small(json!({"nodeName": "a1"}));
    fixture.add(Kind::Pod, "pg-1", json!({"metadata": {"ownerReferences": owner}, "spec": spec}));
    let outage = lose(&fixture, "a1");
    assert_eq!((outage.verdict, outage.dark.len()), (Verdict::Unknown, 0));
    assert_eq!(outage.undecided, ["shop/cluster/pg"]);
}

#[test]
fn a_daemon_set_is_missed_only_with_its_last_pod() {
    let mut fixture = cluster(&["a1", "b1"]);
    for (name, node) in [("agent", "a1"), ("agent", "b1"), ("ingress", "a1")] {
        let owner = json!([{"apiVersion": "apps/v1", "kind": "DaemonSet", "name": name, "controller": true}]);
        let pod = json!({"metadata": {"ownerReferences": owner}, "spec": small(json!({"nodeName": node}))});
        fixture.add(Kind::Pod, &format!("{name}-{node}"), pod);
    }
    assert_eq!(fates(&lose(&fixture, "a1")), [("ingress-a1", Fate::Gone)]);
    assert_eq!(lose(&fixture, "b1").verdict, Verdict::Works);
}

#[test]
fn an_outage_hits_the_cluster_as_the_other_flags_leave_it() {
    let mut fixture = cluster(&["a1", "b1"]);
    fixture.add_deployment("web", &small(json!({})), &["a1"]);
    let found = run(
        &fixture,
        Scenario {
            manifests: vec![deployment("api", 1, &small(json!({"nodeSelector": {ZONE: "a"}})))],
            scales: vec![Scale { kind: Kind::Deployment, name: "web".into(), replicas: 2 }],
            loss: Some(Loss::EachZone),
            ..Scenario::default()
        },
    );
    assert_eq!(found.outages[0].dark, ["shop/deployment/api"]);
    assert!(found.outages.iter().all(|outage| outage.interrupted.is_empty()));
    assert_eq!(found.outages[1].pods[0].evicted_after_seconds, Some(300));
}

#[test]
fn outages_in_turn_leave_no_trace_on_each_other() {
    let nodes = ["a1", "a2", "b1", "b2", "c1"];
    let mut fixture = cluster(&nodes);
    let apart = json!([{"topologyKey": ZONE, "labelSelector": {"matchLabels": {"app": "api"}}}]);
    let affinity =
        json!({"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": apart}});
    let spec = with_volume(&mut fixture, "ReadWriteOncePod", only_in(ZONE, "b"));
    fixture
        .add_workload("db", &spec, &["b2"])
        .add_deployment("api", &small(json!({"affinity": affinity})), &["a1", "b1"])
        .add_deployment("pay", &asking("900m", json!({"priority": 9})), &["a1", "b1", "c1"])
        .add_deployment(
            "web",
            &asking("800m", json!({})),
            &["a1", "a2", "a2", "b1", "b2", "b2", "c1"],
        );
    let in_turn = simulate(&fixture, Loss::EachNode).outages;
    assert!(in_turn.iter().flat_map(|it| &it.pods).any(|pod| pod.preempted_by.is_some()));
    assert_eq!(json!(in_turn), json!(nodes.map(|node| lose(&fixture, node))));
}

#[test]
fn a_node_that_is_added_to_a_lost_zone_dies_with_it() {
    let mut fixture = cluster(&["a1", "b1"]);
    fixture.add_deployment("web", &small(json!({"nodeSelector": {ZONE: "a"}})), &["a1"]);
    let loss = Some(Loss::Nodes(vec![format!("{ZONE}=a")]));
    let autoscaling = Some(autoscaling(4, 4));
    let found = run(&fixture, Scenario { loss, autoscaling, ..Scenario::default() });
    assert_eq!(found.outages[0].nodes, ["a1", "main-new-1"]);
    assert_eq!(found.outages[0].dark, ["shop/deployment/web"]);
    assert_eq!((found.nodes.len(), found.pools[0].after.nodes), (4, 2));
}

#[test]
fn a_cure_keeps_to_the_bounds_or_says_what_they_must_be() {
    let mut fixture = cluster(&["a1", "b1"]);
    fixture.add_node("b2", json!({"agentpool": "fixed", ZONE: "b"}));
    fixture.add_deployment("web", &asking("2", json!({})), &["a1", "b1", "b2"]);
    let within = |fixture: &Fixture, max| {
        let loss = Some(Loss::Nodes(vec!["a1".to_owned()]));
        let autoscaling = Some(autoscaling(2, max));
        let mut found = run(fixture, Scenario { loss, autoscaling, ..Scenario::default() });
        (found.outages.remove(0).cure.unwrap().nodes.remove(0).pool, found.findings.warnings)
    };
    let (pool, warnings) = within(&fixture, 3);
    assert_eq!((&*pool, warnings.len()), ("main", 0));
    assert!(
        only(&within(&fixture, 2).1).ends_with("autoscaled | allow that with --bounds fixed=1:2")
    );

    fixture.object("b2")["metadata"]["labels"]["agentpool"] = "main".into();
    assert!(only(&within(&fixture, 3).1).ends_with("is 3 | allow that with --bounds main=2:4"));
    assert_eq!(within(&fixture, 4).1.len(), 0);
}

#[test]
fn a_cure_has_room_only_for_the_older_pending_pods_that_would_take_its_nodes() {
    let mut fixture = cluster(&["a1", "b1"]);
    fixture.add_node("c1", json!({"agentpool": "gpu", ZONE: "c"}));
    let on = |pool, cpu| asking(cpu, json!({"nodeSelector": {"agentpool": pool}}));
    fixture.add_deployment("web", &on("main", "1500m"), &["a1", "b1"]);
    fixture.add_deployment("train", &on("gpu", "2"), &["c1", ""]);
    let zone = format!("{ZONE}=a");
    assert_eq!(cure(&lose(&fixture, &zone)), Some(("1 in b".to_owned(), false, 1)));

    fixture.add_deployment("rival", &on("main", "2"), &[""]);
    let outage = lose(&fixture, &zone);
    assert_eq!(cure(&outage), Some(("2 in b".to_owned(), false, 1)));
    assert_eq!(outage.cure.unwrap().also_places, ["shop/rival-abc-0"]);

    // More of them than the first run has spare nodes.
    fixture.add_deployment("crowd", &on("main", "2"), &[""; 20]);
    let outage = lose(&fixture, &zone);
    assert_eq!(cure(&outage), Some(("22 in b".to_owned(), false, 1)));
    let cure = outage.cure.unwrap();
    assert_eq!((cure.pods, cure.also_places.len()), (vec!["shop/web-abc-0".to_owned()], 21));
}

#[test]
fn nodes_that_are_down_already_count_towards_an_unhealthy_zone() {
    let mut fixture = cluster(&["a1", "a2", "a3", "a4", "b1"]);
    assert_eq!(lose(&fixture, "a1,a2").verdict, Verdict::Works);
    fixture.object("a4")["spec"]["taints"] =
        json!([{"key": "node.kubernetes.io/not-ready", "effect": "NoSchedule"}]);
    assert_eq!(lose(&fixture, "a1,a2").verdict, Verdict::Unknown);
    assert_eq!(lose(&fixture, "a1,a2,a3").verdict, Verdict::Works);
    fixture.object("a4")["metadata"]["labels"]["node.kubernetes.io/exclude-disruption"] = "".into();
    assert_eq!(lose(&fixture, "a1,a2").verdict, Verdict::Works);
}
