//! When a plan predicts that the API server would refuse a resize, the server does refuse it.

use refit_testkit::{App, Namespace, eventually};
use serde_json::{Value, json};

use crate::fixture::{LARGE, Refit, SMALL, Size, TIMEOUT, resize};

/// The server's answer to a dry run of the same resize.
fn server_says(here: &Namespace, pod: &str, resources: &Value) -> (u16, Value) {
    let path = format!("{}/resize?dryRun=All", here.path("Pod", pod));
    let patch = json!({"spec": {"containers": [{"name": "app", "resources": resources}]}});
    here.cluster
        .api()
        .send("PATCH", &path, "application/strategic-merge-patch+json", Some(&patch))
        .unwrap()
}

fn blocker(here: &Namespace, arguments: &str) -> Value {
    here.refit(&format!("resize {arguments} --yes -o json")).exits(3).json()["blockers"][0]["code"]
        .clone()
}

#[test]
fn the_plan_and_the_server_agree_on_invalid_resizes() {
    let here = namespace!();
    here.deploy(&App::new("Pod", "burstable"));
    here.deploy(&App::new("Pod", "best-effort").resources(json!({})));
    for (pod, flags, resources, code, refusal) in [
        (
            "best-effort",
            "--requests cpu=5m",
            json!({"requests": {"cpu": "5m"}}),
            "QosChange",
            "QOS Class may not change",
        ),
        (
            "burstable",
            "--requests cpu=100m,memory=32Mi",
            json!({"requests": {"cpu": "100m", "memory": "32Mi"}}),
            "QosChange",
            "QOS Class may not change",
        ),
        (
            "burstable",
            "--requests cpu=101m",
            json!({"requests": {"cpu": "101m"}}),
            "RequestAboveLimit",
            "less than or equal to",
        ),
    ] {
        assert_eq!(blocker(&here, &format!("pod/{pod} {flags}")), code);
        assert!(
            server_says(&here, pod, &resources).1["message"].as_str().unwrap().contains(refusal)
        );
    }
    assert!(here.list("ConfigMap", "refit.dev/journal").is_empty());
}

#[test]
fn quota_is_summed_over_replicas_and_may_be_used_up_exactly() {
    let here = namespace!();
    let app = App::new("StatefulSet", "web");
    here.deploy(&app);
    here.add("ResourceQuota", "team", json!({"spec": {"hard": {"limits.cpu": "400m"}}}));
    let quota = here.path("ResourceQuota", "team");
    let counted = |used: &str| {
        eventually("the quota's count", TIMEOUT, || {
            (here.cluster.api().get(&quota)["status"]["used"]["limits.cpu"] == used).then_some(())
        })
    };
    counted("200m");

    let too_much = Size { cpu_limit: 201, ..LARGE };
    assert_eq!(
        server_says(&here, "web-0", &too_much.resources()).0,
        200,
        "one pod alone would pass"
    );
    assert_eq!(blocker(&here, &format!("sts/web {}", too_much.flags())), "Quota");
    here.refit(&resize(&app, LARGE)).exits(0);
    counted("400m");
    assert_eq!(server_says(&here, "web-0", &too_much.resources()).0, 403);
}

#[test]
fn a_limit_range_bounds_a_resize_and_would_add_its_defaults() {
    let here = namespace!();
    let app = App::new("Pod", "web").resources(json!({"requests": {"cpu": "5m"}}));
    here.deploy(&app);
    here.add(
        "LimitRange",
        "bounds",
        json!({"spec": {"limits": [{"type": "Container", "max": {"cpu": "150m"}}]}}),
    );
    eventually("the range to be enforced", TIMEOUT, || {
        (server_says(&here, "web", &json!({"limits": {"cpu": "200m"}})).0 == 403).then_some(())
    });
    assert_eq!(blocker(&here, "pod/web --limits cpu=200m"), "LimitRange");

    let (_, resized) = server_says(&here, "web", &json!({"requests": {"cpu": "6m"}}));
    assert_eq!(resized["spec"]["containers"][0]["resources"]["limits"]["cpu"], "150m");
    assert_eq!(blocker(&here, "pod/web --requests cpu=6m"), "LimitRangeDefault");
    here.refit("resize pod/web --requests cpu=6m --limits cpu=120m --yes")
        .exits(0)
        .says("cannot be removed in place");
}

#[test]
fn an_admission_policy_is_found_before_the_first_write() {
    let here = namespace!(OwnCluster);
    let app = App::new("Deployment", "web");
    here.deploy(&app);
    let (api, group) = (here.cluster.api(), "/apis/admissionregistration.k8s.io/v1");
    let rule = json!({"apiGroups": [""], "apiVersions": ["v1"], "operations": ["UPDATE"], "resources": ["pods/resize"]});
    let policy = json!({"matchConstraints": {"resourceRules": [rule]}, "validations": [{"expression": "false", "message": "sizes are frozen"}]});
    let only_here =
        json!({"namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": here.name}}});
    let binding = json!({"policyName": here.name, "validationActions": ["Deny"], "matchResources": only_here});
    api.create(
        &format!("{group}/validatingadmissionpolicies"),
        &json!({"metadata": {"name": here.name}, "spec": policy}),
    );
    api.create(
        &format!("{group}/validatingadmissionpolicybindings"),
        &json!({"metadata": {"name": here.name}, "spec": binding}),
    );
    let pod = here.pods(&app).into_keys().next().unwrap();
    eventually("the policy", TIMEOUT, || {
        (server_says(&here, &pod, &LARGE.resources()).0 != 200).then_some(())
    });

    here.refit(&resize(&app, LARGE)).exits(3).says("sizes are frozen");
    here.assert_settled(&app, SMALL);
}
