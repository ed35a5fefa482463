use refit_model::plan::{Change, Plan, Verdict};
use refit_model::{Code, Kind};
use refit_planner::drain::{self, Options};
use serde_json::{Value, json};

use crate::fixture::{Fixture, asking, assert_works, codes, only};

/// Nodes of two cores, each in a zone of its own.
pub(crate) fn with_nodes(names: &[&str]) -> Fixture {
    let mut fixture = Fixture::empty();
    names.iter().for_each(|name| _ = fixture.add_node(name, json!({"zone": name})));
    fixture
}

pub(crate) fn drain_with(fixture: &Fixture, nodes: &[&str], options: &Options) -> Plan {
    let nodes = nodes.iter().map(|name| (*name).to_owned()).collect();
    let waived = options.eviction.bypasses_budgets.then_some(refit_testkit::PlanRule::Budget);
    fixture.checked_but_for(
        waived.as_slice(),
        drain::plan(fixture.cluster(), &nodes, options).unwrap(),
    )
}

pub(crate) fn drain(fixture: &Fixture) -> Plan {
    drain_with(fixture, &["old"], &Options::default())
}

/// Like `web-abc-0 StartFirst new`.
pub(crate) fn moves(plan: &Plan) -> Vec<String> {
    let pods = plan.changes.iter().flat_map(|change| match change {
        Change::Drain(change) => &change.pods[..],
        _ => &[],
    });
    pods.map(|pod| {
        format!("{} {:?} {}", &pod.pod[5..], pod.method, pod.node.as_deref().unwrap_or("-"))
    })
    .collect()
}

fn small() -> Value {
    asking("100m", json!({}))
}

#[test]
fn no_pod_goes_to_another_node_that_is_being_drained() {
    let mut fixture = with_nodes(&["a", "b", "new"]);
    fixture.add_deployment("filler", &asking("1", json!({})), &["new"]).add_deployment(
        "web",
        &small(),
        &["a"],
    );
    let plan = drain_with(&fixture, &["a", "b"], &Options::default());
    assert_works(&plan);
    assert_eq!(moves(&plan), ["web-abc-0 StartFirst new"]);
}

#[test]
fn a_replacement_has_its_templates_size_and_its_injected_sidecar() {
    let mut fixture = with_nodes(&["old", "new"]);
    fixture.add_deployment("filler", &asking("1", json!({})), &["new"]).add_deployment(
        "web",
        &asking("900m", json!({})),
        &["old"],
    );
    fixture.object("web-abc-0")["spec"]["containers"][0]["resources"]["requests"]["cpu"] =
        "1900m".into();
    assert_works(&drain(&fixture));

    let proxy = json!({"name": "proxy", "resources": {"requests": {"cpu": "150m"}}});
    fixture.object("web-abc-0")["spec"]["containers"].as_array_mut().unwrap().push(proxy);
    assert!(only(&drain(&fixture).findings.blockers).ends_with("free the missing 50m cpu on new"));
}

#[test]
fn a_fit_that_depends_on_the_order_is_reported_and_run_in_that_order() {
    let mut fixture = with_nodes(&["old", "roomy", "snug"]);
    fixture.add_deployment("filler-a", &asking("800m", json!({})), &["roomy"]);
    fixture.add_deployment("filler-b", &asking("1400m", json!({})), &["snug"]);
    fixture.add_deployment("large", &asking("1200m", json!({})), &["old"]).add_deployment(
        "little",
        &asking("600m", json!({})),
        &["old"],
    );
    let plan = drain(&fixture);
    assert_eq!(codes(&plan.findings.warnings), ["TightFit"]);
    assert_eq!(moves(&plan), ["large-abc-0 StartFirst roomy", "little-abc-0 StartFirst snug"]);
    let steps: Vec<_> = plan
        .steps()
        .into_iter()
        .filter(|step| step.description.contains("after the others"))
        .collect();
    assert_eq!([&steps[0].object.name, &steps[1].object.name], ["large", "little"]);
}

#[test]
fn a_pod_that_keeps_its_own_replacement_away_stops_first() {
    let apart = json!([{"topologyKey": "zone", "labelSelector": {"matchLabels": {"app": "web"}}}]);
    let spec = asking(
        "100m",
        json!({"affinity": {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": apart}}}),
    );
    let in_zone = |nodes: &[&str]| {
        let mut fixture = with_nodes(&["old", "far"]);
        fixture.add_node("new", json!({"zone": "old"})).add_deployment("web", &spec, nodes);
        fixture.object("far")["spec"]["unschedulable"] = true.into();
        drain(&fixture)
    };
    let plan = in_zone(&["old", "far"]);
    assert_eq!(moves(&plan), ["web-abc-0 StopFirst new"]);
    assert!(only(&plan.findings.warnings).starts_with("AntiAffinity: each pod stops before"));
    assert!(
        only(&in_zone(&["old"]).findings.blockers).ends_with("add a replica, or --allow-downtime")
    );
}

#[test]
fn two_copies_never_run_where_the_owner_forbids_it() {
    let with = |strategy: Value, modes: &[&str]| {
        let mut fixture = with_nodes(&["old", "new"]);
        let volumes = json!([{"name": "data", "persistentVolumeClaim": {"claimName": "data"}}]);
        let claim = json!({
            "metadata": {"annotations": {"pv.kubernetes.io/bind-completed": "yes"}},
            "spec": {"accessModes": modes, "volumeName": "disk"},
        });
        fixture.add(Kind::PersistentVolumeClaim, "data", claim).add(
            Kind::PersistentVolume,
            "disk",
            json!({}),
        );
        fixture.add_deployment("web", &asking("100m", json!({"volumes": volumes})), &["old"]);
        fixture.object("web")["spec"]["strategy"] = strategy;
        moves(&drain_with(
            &fixture,
            &["old"],
            &Options { allow_downtime: true, ..Options::default() },
        ))
        .remove(0)
    };
    assert_eq!(with(json!({}), &["ReadWriteMany"]), "web-abc-0 StartFirst new");
    for found in [
        with(json!({}), &["ReadWriteOnce", "ReadOnlyMany"]),
        with(json!({"type": "Recreate"}), &["ReadWriteMany"]),
        with(json!({"rollingUpdate": {"maxSurge": 0}}), &["ReadWriteMany"]),
    ] {
        assert_eq!(found, "web-abc-0 StopFirst new");
    }
}

#[test]
fn a_stateful_set_of_another_api_group_is_not_taken_for_the_built_in_one() {
    let mut fixture = with_nodes(&["old", "new"]);
    fixture.add_workload("db", &small(), &["old"]);
    assert!(only(&drain(&fixture).findings.blockers).contains("never runs two of one pod"));

    fixture.object("db-0")["metadata"]["ownerReferences"][0]["apiVersion"] =
        "apps.kruise.io/v1beta1".into();
    // The built-in StatefulSet of that name has nothing to do with the pod.
    fixture.object("db")["spec"]["template"]["spec"] = asking("8", json!({}));
    assert!(only(&drain(&fixture).findings.blockers).contains("cannot be made to start"));
}

#[test]
fn a_quota_with_room_for_one_more_pod_slows_the_move() {
    let mut fixture = with_nodes(&["old", "new"]);
    fixture.add_deployment("web", &small(), &["old", "old"]);
    fixture.add(
        Kind::ResourceQuota,
        "few",
        json!({"spec": {"hard": {"pods": "3"}}, "status": {"used": {"pods": "2"}}}),
    );
    let plan = drain(&fixture);
    assert_works(&plan);
    assert!(plan.steps()[1].description.contains("after the others: start the replacement"));
}

#[test]
fn a_controllers_failure_condition_is_reported() {
    let mut fixture = with_nodes(&["old", "new"]);
    fixture.add_deployment("web", &small(), &["old", "new", "new"]);
    let spec = json!({"maxUnavailable": 1, "selector": {"matchLabels": {"app": "web"}}});
    fixture.add(Kind::PodDisruptionBudget, "most", json!({"spec": spec}));
    assert_works(&drain(&fixture));

    let failed = json!({"type": "ReplicaFailure", "status": "True", "reason": "FailedCreate", "message": "a webhook denies it"});
    fixture.object("web-abc")["status"]["conditions"] = json!([failed]);
    assert!(only(&drain(&fixture).findings.unknowns).contains("a webhook denies it"));

    let failed = json!({"type": "DisruptionAllowed", "status": "False", "reason": "SyncFailed", "message": "found no controllers"});
    fixture.object("most")["status"]["conditions"] = json!([failed]);
    let blocker = only(&drain(&fixture).findings.blockers);
    assert!(
        blocker.starts_with("DisruptionBudget") && blocker.contains("found no controllers"),
        "{blocker}"
    );
}

#[test]
fn only_pods_of_negative_priority_may_be_preempted() {
    let with_filler = |priority: i32| {
        let mut fixture = with_nodes(&["old", "new"]);
        fixture.add_deployment("filler", &asking("2", json!({"priority": priority})), &["new"]);
        fixture.add_deployment("web", &asking("1", json!({"priority": 100})), &["old"]);
        drain(&fixture).findings
    };
    assert_eq!(codes(&with_filler(0).blockers), ["NoRoom"]);
    assert_eq!(
        (codes(&with_filler(-1).blockers), codes(&with_filler(-1).warnings)),
        (vec![], vec!["Preempts"])
    );
}

#[test]
fn a_pod_that_would_come_straight_back_leaves_the_verdict_open() {
    let mut fixture = with_nodes(&["old", "new"]);
    fixture.add_deployment("filler", &asking("1800m", json!({})), &["new"]);
    fixture.add_deployment(
        "web",
        &asking("100m", json!({"tolerations": [{"operator": "Exists"}]})),
        &["old"],
    );
    assert_eq!(drain(&fixture).verdict(), Verdict::Unknown);
}

#[test]
fn a_stateful_set_in_order_waits_for_its_earlier_pods() {
    let mut fixture = with_nodes(&["old", "new"]);
    fixture.add_workload("db", &small(), &["new", "new", "old"]);
    assert_works(&drain(&fixture));
    fixture.object("db-0")["status"]["conditions"] = json!([]);
    assert_eq!(codes(&drain(&fixture).findings.blockers), ["OrderedReady"]);
}

#[test]
fn what_could_still_drop_a_request_is_warned_of() {
    let mut fixture = with_nodes(&["old", "new"]);
    fixture.add_deployment("web", &small(), &["old"]);
    assert!(drain(&fixture).findings.warnings.is_empty());
    fixture.add(
        Kind::Service,
        "web",
        json!({"spec": {"selector": {"app": "web"}, "externalTrafficPolicy": "Local"}}),
    );
    assert_eq!(
        codes(&drain(&fixture).findings.warnings),
        ["NoReadinessProbe", "NoPreStop", "NodeLocalService"]
    );
}

/// Two pods on the old node and a Service, after `adjust`. Returns the step that moves the pods, and
/// the `NoPreStop` warning.
fn moving_behind_a_service(adjust: impl Fn(&mut Fixture)) -> (String, String) {
    let mut fixture = with_nodes(&["old", "new"]);
    fixture.add_deployment("web", &small(), &["old", "old"]);
    fixture.add(Kind::Service, "front", json!({"spec": {"selector": {"app": "web"}}}));
    adjust(&mut fixture);
    let plan = drain(&fixture);
    let warning = plan.findings.warnings.iter().find(|found| found.code == Code::NoPreStop);
    (plan.steps()[1].description.clone(), warning.unwrap().message.clone())
}

#[test]
fn a_deployments_pods_leave_their_services_before_they_stop() {
    for surge in [1, 0] {
        let (step, warning) = moving_behind_a_service(|fixture| {
            fixture.object("web")["spec"]["strategy"]["rollingUpdate"]["maxSurge"] = surge.into();
        });
        assert!(step.contains("leave the Services"), "{step}");
        assert!(warning.contains("only requests on kept-alive connections"), "{warning}");
    }
}

#[test]
fn the_plan_says_why_a_pod_stays_in_its_services() {
    type Adjust = fn(&mut Fixture);
    let cases: [(Adjust, &str); 4] = [
        (
            |fixture| {
                let spec = json!({"podSelector": {"matchLabels": {"app": "web"}}});
                fixture.add(Kind::NetworkPolicy, "allow", json!({"spec": spec}));
            },
            "NetworkPolicy shop/allow selects it by label app",
        ),
        (
            |fixture| _ = fixture.info.kinds.remove("NetworkPolicy"),
            "networkpolicies could not be listed",
        ),
        (
            |fixture| fixture.object("front")["spec"]["internalTrafficPolicy"] = "Local".into(),
            "Service front would have no pod on its node",
        ),
        (
            |fixture| fixture.object("web")["spec"]["strategy"]["type"] = "Recreate".into(),
            "its replacement must not start while it runs",
        ),
    ];
    for (adjust, why) in cases {
        let (step, warning) = moving_behind_a_service(adjust);
        assert!(!step.contains("leave the Services"), "{step}");
        assert!(warning.ends_with(why), "{warning}");
    }
}

#[test]
fn kept_alive_connections_and_a_recreate_overlap_are_warned_of() {
    let mut spec = small();
    spec["containers"][0]["readinessProbe"] = json!({});
    spec["containers"][0]["lifecycle"] = json!({"preStop": {}});
    let mut fixture = with_nodes(&["old", "new"]);
    fixture.add_deployment("web", &spec, &["old", "old"]);
    fixture.add(Kind::Service, "front", json!({"spec": {"selector": {"app": "web"}}}));
    assert_eq!(drain(&fixture).findings.warnings[0].pods, ["shop/web-abc-0", "shop/web-abc-1"]);
    fixture.object("web")["spec"]["strategy"]["type"] = "Recreate".into();
    assert_eq!(codes(&drain(&fixture).findings.warnings), ["RecreateOverlap", "KeptAlive"]);
}

#[test]
fn a_drain_that_cannot_see_every_namespace_is_blocked() {
    let mut fixture = with_nodes(&["old", "new"]);
    fixture.info.all_namespaces = false;
    assert_eq!(codes(&drain(&fixture).findings.blockers), ["NotRead"]);
}

#[test]
fn a_quota_that_is_newer_than_a_pod_can_refuse_its_replacement() {
    let with_quota = |hard: Value, used: Value| {
        let mut fixture = with_nodes(&["old", "new"]);
        fixture.object("new")["status"]["allocatable"]["ephemeral-storage"] = "10Gi".into();
        let requests = json!({"cpu": "100m", "ephemeral-storage": "1Gi"});
        let spec = json!({"containers": [{"name": "app", "resources": {"requests": requests}}]});
        fixture.add_deployment("web", &spec, &["old", "new"]);
        let quota = json!({"spec": {"hard": hard}, "status": {"used": used}});
        drain(fixture.add(Kind::ResourceQuota, "team", quota))
    };
    assert_works(&with_quota(json!({"requests.cpu": "1"}), json!({"requests.cpu": "200m"})));
    let unset = with_quota(json!({"limits.cpu": "1"}), json!({"limits.cpu": "0"}));
    assert!(
        only(&unset.findings.blockers).contains("limits.cpu, which container app does not set")
    );

    let storage = |amount: &str| json!({"requests.ephemeral-storage": amount});
    let exceeded = with_quota(storage("1Gi"), storage("2Gi"));
    assert_eq!(codes(&exceeded.findings.blockers), ["Quota"]);
}

#[test]
fn a_move_that_waits_for_unready_pods_leaves_the_verdict_open() {
    let mut fixture = with_nodes(&["old", "new"]);
    fixture.add_workload("db", &small(), &["old", "new", "new"]);
    let budget = json!({"spec": {"maxUnavailable": 1, "selector": {}}});
    fixture.add(Kind::PodDisruptionBudget, "most", budget);
    assert_works(&drain(&fixture));
    fixture.object("db-2")["status"]["conditions"] = json!([]);
    assert_eq!(codes(&drain(&fixture).findings.unknowns), ["DisruptionBudget"]);
}
