//! What is particular to EKS: launch templates, Auto Scaling groups, and a group's own bounds.

use std::sync::{Arc, Mutex};

use refit_testkit::{App, Exchange, Faults, PoolSpec, Provider, Reply, eventually};
use serde_json::json;

use super::autoscaler::Autoscaler;
use super::fixture::{FIXTURE_LABEL, PoolFixture};
use crate::fixture::TIMEOUT;
use crate::intercept::Before;

const TARGET_GROUP: &str = "arn:aws:elasticloadbalancing:us-east-1:123456789012:targetgroup/web/1";

fn customised(pool: PoolSpec) -> PoolSpec {
    let tags =
        [("cost-centre", "7"), ("k8s.io/cluster-autoscaler/node-template/resources/cpu", "2")];
    PoolSpec {
        has_launch_template: true,
        group_tags: tags.map(|(key, value)| (key.to_owned(), value.to_owned())).into(),
        target_groups: vec![TARGET_GROUP.to_owned()],
        ..pool
    }
}

fn query_error(code: &str, message: &str) -> serde_json::Value {
    let error = format!("<Error><Code>{code}</Code><Message>{message}</Message></Error>");
    format!("<ErrorResponse>{error}</ErrorResponse>").into()
}

fn versions(fixture: &PoolFixture) -> Vec<u32> {
    fixture.cloud.aws_account().template_versions.into_keys().collect()
}

#[test]
fn a_copy_gets_a_new_template_version_and_the_tags_and_target_groups() {
    let cluster = elastic_cluster!();
    let fixture = PoolFixture::with(&cluster, Provider::Eks, 1, customised);
    let (new, app) = (&fixture.new, fixture.app("web", 1));
    fixture.here.deploy(&app);
    assert_eq!(fixture.refit("pool list -o json").json()["pools"][0]["size"], "m4.large");
    let several = format!("migrate {} --to-size m5.large,m5.xlarge --yes", fixture.old);
    fixture.refit(&several).exits(3).says("can name only one");

    let migration = format!("{} --disk-size 100", fixture.migration());
    fixture
        .refit(&migration)
        .exits(0)
        .says("a new version of its launch template")
        .says("still registering");
    fixture.assert_has(&[new], &app);
    let account = fixture.cloud.aws_account();
    let mut expected = account.template_versions[&1]["launchTemplateData"].clone();
    expected["instanceType"] = "m5.large".into();
    expected["blockDeviceMappingSet"][0]["ebs"]["volumeSize"] = 100.into();
    assert_eq!(account.template_versions[&2]["launchTemplateData"], expected);
    assert_eq!(fixture.cloud.pools()[new]["launchTemplate"]["version"], "2");
    assert_eq!(json!(account.group_tags[new]), json!({"cost-centre": "7"}));
    assert_eq!(json!(account.instance_tags.values().collect::<Vec<_>>()), json!([["cost-centre"]]));
    assert!(account.target_groups[new].contains(TARGET_GROUP));

    let extra = format!("{new}-extra");
    fixture.refit(&format!("pool add {extra} --count 0 --yes")).exits(0);
    assert!(!fixture.cloud.aws_account().target_groups.contains_key(&extra));
    assert_eq!(versions(&fixture), [1, 2]);
}

#[test]
fn a_template_version_goes_with_a_copy_that_fails() {
    let cluster = elastic_cluster!();
    let fixture = PoolFixture::with(&cluster, Provider::Eks, 0, customised);
    let addition = format!("pool add {} --size m5.large --count 0 --yes", fixture.new);
    let refuse = |is_refused: fn(&Exchange) -> bool, body: serde_json::Value| {
        fixture.cloud.intercept(Arc::new(Before(move |request: &Exchange| {
            (request.is_write() && is_refused(request))
                .then(|| Reply { status: 403, body: body.clone() })
        })));
    };
    refuse(
        |request| request.path.ends_with("node-groups"),
        json!({"code": "AccessDeniedException", "message": "no PassRole"}),
    );
    fixture.refit(&addition).exits(1).says("no PassRole");
    assert_eq!(versions(&fixture), [1]);

    refuse(
        |request| request.body.starts_with(b"Action=CreateOrUpdateTags"),
        query_error("LimitExceeded", "no tags"),
    );
    fixture.refit(&addition).exits(1).says("no tags").says("Rolled back");
    assert_eq!((versions(&fixture), fixture.cloud.pools().len()), (vec![1], 1));

    refuse(
        |request| {
            let body = String::from_utf8_lossy(&request.body);
            body.contains("=CreateOrUpdateTags") || body.contains("=DeleteLaunchTemplateVersions")
        },
        query_error("LimitExceeded", "not now"),
    );
    let run = fixture.refit(&addition);
    let [1, left] = versions(&fixture)[..] else { panic!("no version is left by {run}") };
    run.exits(1).says("Rolled back in part").says(&format!("--versions {left}`"));
}

#[test]
fn a_policy_without_tags_and_target_groups_never_costs_a_copy() {
    let cluster = elastic_cluster!();
    let fixture = PoolFixture::with(&cluster, Provider::Eks, 0, customised);
    fixture.cloud.intercept(Arc::new(Before(|request: &Exchange| {
        let body = String::from_utf8_lossy(&request.body);
        let denied = ["Action=CreateOrUpdateTags", "Action=DescribeTargetHealth"];
        let is_denied = denied.iter().any(|action| body.contains(*action));
        is_denied.then(|| Reply { status: 403, body: query_error("AccessDenied", "not allowed") })
    })));
    fixture.refit(&fixture.migration()).exits(1).says("elasticloadbalancing:DescribeTargetHealth");
    assert_eq!((versions(&fixture), fixture.cloud.pools().len()), (vec![1], 1));

    let addition = format!("pool add {} --size m5.large --count 0 --yes", fixture.new);
    fixture.refit(&addition).exits(0).says("autoscaling:CreateOrUpdateTags is denied");
    assert_eq!(fixture.cloud.pools().len(), 2);
}

#[test]
fn an_update_that_fails_gives_its_reason() {
    let cluster = elastic_cluster!();
    let fixture = PoolFixture::new(&cluster, Provider::Eks, 0);
    fixture.cloud.set_faults(Faults { failing_updates: true, ..Faults::default() });
    let scale = format!("pool scale {} --min 0 --max 4 --yes --timeout 1m", fixture.old);
    fixture.refit(&scale).exits(1).says("The service role may not change the group.");
}

#[test]
fn the_autoscaler_replaces_a_machine_that_never_joins_and_leaves_the_bounds_alone() {
    let cluster = elastic_cluster!(own);
    let fixture = PoolFixture::with(&cluster, Provider::Eks, 1, |pool| pool.bounds(1, 2));
    let (here, pool, operator) = (&fixture.here, &fixture.old, Autoscaler::new(&fixture));
    let updates = Arc::new(Mutex::new(String::new()));
    let seen = Arc::clone(&updates);
    fixture.cloud.intercept(Arc::new(Before(move |request: &Exchange| {
        if request.path.ends_with("update-config") {
            seen.lock().unwrap().push_str(&String::from_utf8_lossy(&request.body));
        }
        None
    })));
    fixture.cloud.set_faults(Faults { broken_machines: 1, ..Faults::default() });
    operator.autoscale(pool, &json!({"maxNodes": 5, "provisionTimeout": "5s", "backoff": "1s"}));
    let app = App::new("Deployment", "web")
        .replicas(3)
        .resources(json!({"requests": {"cpu": "1500m"}}))
        .pod(json!({"nodeSelector": {FIXTURE_LABEL: pool}}));
    here.submit(&app);
    let events = "/api/v1/events?fieldSelector=reason=DeleteUnregistered";
    eventually("a deletion", TIMEOUT, || cluster.api().get(events)["items"].get(0).cloned());
    // A real kubelet gets all the time that it needs.
    operator.autoscale(pool, &json!({"maxNodes": 5, "backoff": "1s"}));
    operator.await_status(pool, "two nodes, and no more", |status| {
        status["readyNodes"] == 2 && status["conditions"][1]["reason"] == "AtMaximum"
    });

    here.clear();
    operator.await_status(pool, "the group's minimum", |status| {
        status["nodes"].as_array().is_some_and(|nodes| nodes.len() == 1)
    });
    let updates = updates.lock().unwrap().clone();
    assert!(
        updates.contains("desiredSize")
            && !updates.contains("minSize")
            && !updates.contains("maxSize"),
        "{updates}"
    );
}
