//! Migrations of workloads that select their pool by name.

use refit_model::Kind;
use refit_model::plan::{Plan, Task};
use refit_model::pool::{Action, Pool, Repoint};
use refit_planner::pool::{self, Destination, Inventory, Migration, Replacement};
use serde_json::{Value, json};

use crate::fixture::{Fixture, actions, asking, codes, only};
use crate::pools::aks_pool;

fn pinned() -> Value {
    asking("100m", json!({"nodeSelector": {"agentpool": "default", "kubernetes.io/os": "linux"}}))
}

/// The pool, with Deployment `web` on both its nodes.
fn with_web(spec: &Value) -> (Fixture, Inventory) {
    let (mut fixture, inventory) = aks_pool(|_| {});
    for node in ["a", "b"] {
        fixture.object(node)["metadata"]["labels"]["kubernetes.io/os"] = "linux".into();
    }
    fixture.add_deployment("web", spec, &["a", "b"]);
    (fixture, inventory)
}

fn copy(keeps_name: bool) -> Destination {
    let size = "Standard_D4s_v5".to_owned();
    Destination::InstanceType(Replacement { size, keeps_name, ..Replacement::default() })
}

fn plan(
    (fixture, inventory): &(Fixture, Inventory),
    destination: Destination,
    repoints: bool,
) -> Plan {
    let migration =
        Migration { pool: "default".into(), destination, repoints, ..Migration::default() };
    fixture.checked(pool::migrate(&fixture.cluster(), inventory, &migration).unwrap())
}

fn repoints(plan: &Plan) -> Vec<&Repoint> {
    let tasks = plan.operations[0].tasks.iter().filter_map(Task::on_pool);
    tasks
        .filter_map(|it| if let Action::Repoint(step) = &it.action { Some(&**step) } else { None })
        .collect()
}

fn selected(plan: &Plan) -> Vec<String> {
    repoints(plan).iter().map(|step| format!("{} {}", step.name, step.describe())).collect()
}

fn edits(fixture: &Fixture, plan: &Plan) -> Vec<String> {
    let edits = pool::source_edits(&fixture.snapshot(), plan).into_iter();
    edits.map(|edit| format!("{} {} -> {}", edit.path, edit.from.unwrap(), edit.to)).collect()
}

#[test]
fn a_pinned_workload_blocks_until_it_may_be_repointed() {
    let fixture = with_web(&pinned());
    assert!(
        only(&plan(&fixture, copy(false), false).findings.blockers).contains("| add --repoint")
    );

    let plan = plan(&fixture, copy(false), true);
    let steps = ["createPool", "fitPool", "repoint", "drainPool", "deletePool", "untagPool"];
    assert_eq!(actions(&plan), steps);
    assert_eq!(selected(&plan), ["web agentpool=default2"]);
    assert_eq!(repoints(&plan)[0].reversed().describe(), "agentpool=default");
    let edit = r#"spec.template.spec.nodeSelector.agentpool "default" -> "default2""#;
    assert_eq!(edits(&fixture.0, &plan), [edit]);
}

#[test]
fn affinities_follow_and_a_pod_that_avoids_the_pool_avoids_its_copy() {
    let term = |operator: &str, values: Value| json!({"matchExpressions": [{"key": "agentpool", "operator": operator, "values": values}]});
    let affinity = |key: &str, value: Value| {
        asking(
            "100m",
            json!({"affinity": {"nodeAffinity": {format!("{key}DuringSchedulingIgnoredDuringExecution"): value}}}),
        )
    };
    let required = |term: Value| affinity("required", json!({"nodeSelectorTerms": [term]}));
    let mut fixture = with_web(&required(term("In", json!(["other", "default"]))));
    let preference = json!([{"weight": 1, "preference": term("In", json!(["default"]))}]);
    fixture.0.add_deployment("fond", &affinity("preferred", preference), &[]);
    fixture.0.add_deployment("shy", &required(term("NotIn", json!(["default"]))), &[]);
    fixture.0.add_deployment("aloof", &required(term("In", json!(["other"]))), &[]);

    let repointed = plan(&fixture, copy(false), true);
    assert_eq!(
        selected(&repointed),
        [
            "web agentpool in (other,default2)",
            "fond agentpool=default2",
            "shy agentpool notin (default,default2)"
        ]
    );
    let edits = edits(&fixture.0, &repointed);
    assert!(
        edits[0].ends_with(r#"values ["other","default"] -> ["other","default2"]"#),
        "{edits:?}"
    );
    assert!(edits[1].contains("preference.matchExpressions"), "{edits:?}");
    let warned = plan(&fixture, copy(false), false).findings.warnings;
    assert!(
        warned.iter().any(|it| it.object.name == "shy" && it.message.contains("will not apply"))
    );
}

#[test]
fn a_daemon_set_runs_on_both_pools_until_the_old_one_is_empty() {
    let mut fixture = with_web(&pinned());
    fixture.0.add(Kind::DaemonSet, "agent", json!({"spec": {"template": {"spec": pinned()}}}));
    let plan = plan(&fixture, copy(false), true);
    assert_eq!(
        selected(&plan),
        [
            "agent agentpool in (default,default2)",
            "web agentpool=default2",
            "agent agentpool=default2"
        ]
    );
    assert_eq!(actions(&plan)[2..7], ["repoint", "repoint", "drainPool", "repoint", "deletePool"]);
    assert_eq!(edits(&fixture.0, &plan).len(), 2);
    let combined = Repoint::combined(repoints(&plan));
    let origins: Vec<_> = combined.iter().map(|step| step.reversed().describe()).collect();
    assert_eq!(origins, ["agentpool=default"; 2]);
}

#[test]
fn a_pinned_workload_with_no_pod_is_not_left_behind() {
    let mut fixture = with_web(&asking("100m", json!({})));
    let job = json!({"spec": {"template": {"spec": pinned()}}});
    fixture.0.add(Kind::CronJob, "nightly", json!({"spec": {"jobTemplate": job}}));
    assert!(
        only(&plan(&fixture, copy(false), false).findings.blockers).contains("could run no pod")
    );
    assert_eq!(codes(&plan(&fixture, copy(true), false).findings.blockers), [""; 0]);
    let edits = edits(&fixture.0, &plan(&fixture, copy(false), true));
    assert!(edits[0].starts_with("spec.jobTemplate.spec.template.spec.nodeSelector"), "{edits:?}");
}

#[test]
fn with_the_name_kept_workloads_come_back_and_their_source_stays() {
    let fixture = with_web(&pinned());
    let plan = plan(&fixture, copy(true), true);
    assert_eq!(selected(&plan), ["web agentpool=default2", "web agentpool=default"]);
    assert_eq!(edits(&fixture.0, &plan), [""; 0]);
    assert!(Repoint::combined(repoints(&plan)).is_empty());
}

#[test]
fn workloads_are_pointed_at_a_pool_that_exists() {
    let mut fixture = with_web(&pinned());
    fixture.0.add_node("c", json!({"agentpool": "apps", "kubernetes.io/os": "linux"}));
    fixture.1.pools.push(Pool { name: "apps".into(), count: 1, ..Pool::default() });
    let plan = plan(&fixture, Destination::Pool("apps".into()), true);
    assert_eq!(actions(&plan), ["repoint", "drainPool", "deletePool"]);
    assert_eq!(selected(&plan), ["web agentpool=apps"]);
}

#[test]
fn a_rollout_that_would_not_end_or_would_stop_every_pod_blocks() {
    let blockers = |field: &str, value: Value| {
        let mut fixture = with_web(&pinned());
        fixture.0.object("web")["spec"][field] = value;
        codes(&plan(&fixture, copy(false), true).findings.blockers).join(" ")
    };
    assert_eq!(blockers("paused", json!(true)), "RolloutHeld");
    assert_eq!(blockers("strategy", json!({"type": "Recreate"})), "Downtime");
    assert_eq!(blockers("strategy", json!({"rollingUpdate": {"maxUnavailable": 2}})), "Downtime");
    assert_eq!(blockers("strategy", json!({"rollingUpdate": {"maxUnavailable": 1}})), "");

    let mut fixture = with_web(&pinned());
    fixture.0.object("web")["metadata"]["annotations"] = json!({"refit.dev/stop-first": "true"});
    assert_eq!(codes(&plan(&fixture, copy(false), true).findings.blockers), ["RolloutStuck"]);
    fixture.0.object("web")["spec"]["strategy"] =
        json!({"rollingUpdate": {"maxUnavailable": 1, "maxSurge": 0}});
    assert_eq!(codes(&plan(&fixture, copy(false), true).findings.blockers), [""; 0]);
}

#[test]
fn a_workload_that_an_operator_owns_is_not_repointed() {
    let mut fixture = with_web(&pinned());
    let owner =
        json!({"apiVersion": "example.com/v1", "kind": "Shop", "name": "main", "controller": true});
    fixture.0.object("web")["metadata"]["ownerReferences"] = json!([owner]);
    let blocker = only(&plan(&fixture, copy(false), true).findings.blockers);
    assert!(blocker.contains("| let it select default2 as well as default first"), "{blocker}");
}

#[test]
fn a_workload_that_flux_would_put_back_must_list_both_pools() {
    let of_flux = |spec: &Value| {
        let mut fixture = with_web(spec);
        fixture.0.object("web")["metadata"]["labels"]["kustomize.toolkit.fluxcd.io/name"] =
            "shop".into();
        fixture
    };
    let fixture = of_flux(&pinned());
    for repoints in [false, true] {
        let blocker = only(&plan(&fixture, copy(false), repoints).findings.blockers);
        assert!(blocker.contains("affinity that lists default2 beside default"), "{blocker}");
    }

    let mut suspended = fixture.0.cluster();
    let workloads = suspended.snapshot.workloads.iter();
    suspended.snapshot.drift_tolerated = workloads.map(|it| it.metadata.object(it.kind)).collect();
    let migration = Migration {
        pool: "default".into(),
        destination: copy(false),
        repoints: true,
        ..Migration::default()
    };
    let findings = pool::migrate(&suspended, &fixture.1, &migration).unwrap().findings;
    assert_eq!(codes(&findings.blockers), [""; 0]);

    let both = json!({"key": "agentpool", "operator": "In", "values": ["default", "default2"]});
    let required = json!({"nodeSelectorTerms": [{"matchExpressions": [both]}]});
    let affinity = json!({"requiredDuringSchedulingIgnoredDuringExecution": required});
    let fixed = of_flux(&asking("100m", json!({"affinity": {"nodeAffinity": affinity}})));
    let followed = plan(&fixed, copy(false), true);
    assert_eq!(codes(&followed.findings.blockers), [""; 0]);
    assert_eq!(selected(&followed), [""; 0]);
}

#[test]
fn a_daemon_set_of_the_pool_is_needed_on_its_copy_but_not_on_another_pool() {
    let mut fixture = with_web(&asking("100m", json!({})));
    fixture.0.add(Kind::DaemonSet, "agent", json!({"spec": {"template": {"spec": pinned()}}}));
    assert_eq!(codes(&plan(&fixture, copy(false), false).findings.blockers), ["Pinned"]);

    fixture.0.add_node("c", json!({"agentpool": "apps", "kubernetes.io/os": "linux"}));
    fixture.1.pools.push(Pool { name: "apps".into(), count: 1, ..Pool::default() });
    let findings = plan(&fixture, Destination::Pool("apps".into()), false).findings;
    assert_eq!(codes(&findings.blockers), [""; 0]);
    assert!(findings.warnings.iter().any(|it| it.object.name == "agent"));
}
