use refit_model::scheduling::{Explanation, Fit};
use refit_model::{Code, Kind};
use refit_planner::scheduling::{InputError, explain};
use serde_json::{Value, json};

use crate::fixture::{Fixture, asking, only, pod};

fn explained(fixture: &Fixture, spec: &Value) -> Result<Explanation, InputError> {
    explain(fixture.cluster(), "shop", &[pod("new", spec)])
}

fn two_nodes() -> Fixture {
    let mut fixture = Fixture::empty();
    fixture.add_node("busy", json!({"disk": "ssd"})).add_node("tainted", json!({}));
    fixture.object("tainted")["spec"]["taints"] =
        json!([{"key": "kind", "value": "gpu", "effect": "NoSchedule"}]);
    fixture.add_deployment("web", &asking("1500m", json!({})), &["busy"]);
    fixture
}

#[test]
fn the_smallest_change_does_let_the_pod_run() {
    let ssd = json!({"nodeSelector": {"disk": "ssd"}});
    let tolerant = json!({"tolerations": [{"key": "kind", "value": "gpu"}]});
    for (spec, node, changes, changed) in [
        (
            asking("600m", ssd.clone()),
            "busy",
            &["lower its cpu request from 600m to 500m"][..],
            asking("500m", ssd),
        ),
        (
            asking("2", json!({"nodeSelector": {"disk": "none"}})),
            "busy",
            &["stop requiring disk=none", "lower its cpu request from 2 to 500m"],
            asking("500m", json!({})),
        ),
    ] {
        let smallest = explained(&two_nodes(), &spec).unwrap().smallest_change.unwrap();
        assert_eq!(
            (&*smallest.node, &smallest.changes[..]),
            (node, &changes.iter().map(ToString::to_string).collect::<Vec<_>>()[..])
        );
        assert_eq!(explained(&two_nodes(), &changed).unwrap().node.as_deref(), Some(node));
    }
    let mut full = two_nodes();
    full.add_deployment("more", &asking("500m", json!({})), &["busy"]);
    assert_eq!(
        explained(&full, &asking("1", json!({}))).unwrap().smallest_change.unwrap().changes,
        ["tolerate kind=gpu:NoSchedule"]
    );
    assert_eq!(explained(&full, &asking("1", tolerant)).unwrap().verdict, Fit::Fits);
}

#[test]
fn a_priority_class_lets_a_manifest_preempt() {
    let mut fixture = two_nodes();
    fixture.add(Kind::PriorityClass, "high", json!({"value": 10}));
    let found = explained(&fixture, &asking("1", json!({"priorityClassName": "high"}))).unwrap();
    assert_eq!(
        (found.verdict, &found.victims[..]),
        (Fit::Preempts, &["shop/web-abc-0".to_owned()][..])
    );
    let refused = explained(&fixture, &asking("1", json!({"priorityClassName": "hihg"}))).unwrap();
    assert_eq!(
        refused.message.unwrap(),
        "the API server would refuse it: there is no PriorityClass hihg"
    );
}

#[test]
fn what_is_not_modelled_is_never_a_fit() {
    for (more, expected) in [
        (json!({"schedulerName": "volcano"}), "scheduler volcano"),
        (json!({"schedulingGroup": {}}), "spec.schedulingGroup"),
        (
            json!({"affinity": {"nodeAffinity": {"requiredDuringScheduling": {}}}}),
            "spec.affinity.nodeAffinity.requiredDuringScheduling",
        ),
        (json!({"nodeName": "busy"}), "no scheduler is asked"),
    ] {
        let found = explained(&two_nodes(), &asking("1m", more)).unwrap();
        assert_eq!((found.verdict, &found.message), (Fit::Unknown, &None));
        assert!(only(&found.findings.unknowns).contains(expected));
    }
}

#[test]
fn a_claim_is_missing_only_if_claims_were_read() {
    let spec = asking(
        "1m",
        json!({"volumes": [{"name": "data", "persistentVolumeClaim": {"claimName": "data"}}]}),
    );
    let mut fixture = two_nodes();
    assert!(
        explained(&fixture, &spec)
            .unwrap()
            .message
            .unwrap()
            .contains(r#"persistentvolumeclaim "data" not found"#)
    );
    fixture.info.kinds.remove("PersistentVolumeClaim");
    assert_eq!(explained(&fixture, &spec).unwrap().verdict, Fit::Unknown);
}

#[test]
fn an_invalid_node_affinity_is_bad_input() {
    let terms =
        json!([{"matchExpressions": [{"key": "disk", "operator": "In", "values": ["fast ssd"]}]}]);
    let spec = asking(
        "1m",
        json!({"affinity": {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": terms}}}}),
    );
    assert_eq!(
        explained(&two_nodes(), &spec).unwrap_err().to_string(),
        r#"pod/new: its node affinity on disk is invalid: "fast ssd" is not a valid label value"#
    );
}

#[test]
fn later_releases_score_and_word_things_their_own_way() {
    let on = |release: &str, cpu| {
        explained(&two_nodes().version(release), &asking(cpu, json!({}))).unwrap()
    };
    assert!(on("v1.33.4", "1").message.unwrap().contains("untolerated taint {kind: gpu}"));
    assert!(on("v1.35.0", "1").message.unwrap().contains("untolerated taint(s)"));
    // With the pod cpu is 100% used and memory 0%, which scores 50; without it, 75% scores 62.
    let balance = |release| on(release, "500m").nodes[0].scores["NodeResourcesBalancedAllocation"];
    assert_eq!((balance("v1.35.0"), balance("v1.36.0")), (50, 50 + (50 + 50 - 62) / 2));
}

#[test]
fn a_changed_workload_is_one_more_replica_beside_its_old_pods() {
    let manifests = [crate::fixture::deployment("web", 1, &asking("1600m", json!({})))];
    assert_eq!(explain(two_nodes().cluster(), "shop", &manifests).unwrap().verdict, Fit::Pending);
}

#[test]
fn a_label_or_claim_that_is_nearly_right_gets_a_suggestion() {
    let mut fixture = two_nodes();
    fixture.add(Kind::PersistentVolumeClaim, "data", json!({}));
    let term = json!({"matchExpressions": [{"key": "disk", "operator": "In", "values": ["sdd"]}]});
    let affinity = json!({"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [term]}}});
    let mount = json!({"name": "data", "persistentVolumeClaim": {"claimName": "dta"}});
    for (spec, expected) in [
        (
            json!({"nodeSelector": {"dsik": "ssd"}}),
            &["no node has the label dsik; did you mean disk?"][..],
        ),
        (json!({"affinity": affinity}), &["no node has the label disk=sdd; did you mean ssd?"]),
        (json!({"volumes": [mount]}), &["there is no claim dta; did you mean data?"]),
        (json!({"nodeSelector": {"disk": "ssd", "colour": "blue"}}), &[]),
    ] {
        let warnings = explained(&fixture, &asking("100m", spec)).unwrap().findings.warnings;
        let slips = warnings.iter().filter(|found| found.code == Code::NoSuchName);
        assert_eq!(slips.map(|found| &found.message).collect::<Vec<_>>(), expected);
    }
}
