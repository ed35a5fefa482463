//! `explain` and `simulate` on a live cluster, compared with what kube-scheduler then does.

use refit_testkit::{App, eventually};
use serde_json::{Value, json};

use crate::fixture::{Refit, SMALL, TIMEOUT, resize};

fn scheduler_message(pod: &Value) -> Option<String> {
    let condition = pod["status"]["conditions"]
        .as_array()?
        .iter()
        .find(|found| found["reason"] == "Unschedulable")?;
    Some(condition["message"].as_str()?.replace("no new claims to deallocate, ", ""))
}

/// Defaults, a LimitRange, a RuntimeClass and a priority all bear on the third replica.
#[test]
fn a_manifest_is_predicted_to_the_pod_and_to_the_word() {
    let here = namespace!(TightNode);
    let api = here.cluster.api();
    let tight = json!({"nodeSelector": {"kubernetes.io/hostname": "tight"}, "tolerations": [{"key": "tight"}]});
    let runtime = json!({"metadata": {"name": here.name}, "handler": "runc", "overhead": {"podFixed": {"cpu": "50m"}}, "scheduling": tight});
    api.create("/apis/node.k8s.io/v1/runtimeclasses", &runtime);
    api.create(
        "/apis/scheduling.k8s.io/v1/priorityclasses",
        &json!({"metadata": {"name": here.name}, "value": 7, "preemptionPolicy": "Never"}),
    );
    here.add(
        "LimitRange",
        "defaults",
        json!({"spec": {"limits": [{"type": "Container", "defaultRequest": {"cpu": "300m"}}]}}),
    );
    let app = App::new("StatefulSet", "db")
        .replicas(3)
        .resources(json!({}))
        .spec(json!({"podManagementPolicy": "Parallel"}))
        .pod(json!({"runtimeClassName": here.name, "priorityClassName": here.name}));

    let manifest = here.manifest(&app).to_string();
    let simulation = here.pipe(&manifest, "simulate -f - -o json").exits(0).json();
    let ours = simulation["placements"]
        .as_array()
        .unwrap()
        .iter()
        .filter(|found| found["origin"] == "manifest");
    let predicted: Vec<_> =
        ours.map(|found| found["node"].as_str().or(found["message"].as_str()).unwrap()).collect();

    here.submit(&app);
    let (pending, message) = eventually("the scheduler's verdicts", TIMEOUT, || {
        let pods = here.pods(&app);
        let on_tight = pods.values().filter(|pod| pod["spec"]["nodeName"] == "tight").count();
        pods.iter()
            .find_map(|(name, pod)| Some((name.clone(), scheduler_message(pod)?)))
            .filter(|_| on_tight == 2)
    });
    assert_eq!(predicted, ["tight", "tight", &message]);
    let explanation = here.refit(&format!("explain pod/{pending} -o json")).exits(0).json();
    assert_eq!(explanation["message"], message);
    assert_eq!(
        explanation["smallestChange"]["changes"],
        json!(["lower its cpu request from 350m to 300m"])
    );
}

#[test]
fn a_rollout_that_is_predicted_to_stick_does_stick() {
    let here = namespace!(TightNode);
    let app = here.on_tight_node(App::new("Deployment", "web")).resources(json!({}));
    here.deploy(&app);
    let too_large = crate::fixture::Size { cpu_request: 600, cpu_limit: 600, ..SMALL };
    here.refit(&format!("{} --allow-restart", resize(&app, too_large)))
        .exits(3)
        .says("would stop after 1 of 2 pods");

    here.patch(&app, &too_large.template_patch());
    eventually("a new pod with no room", TIMEOUT, || {
        here.pods(&app).values().find_map(scheduler_message)
    });
    let is_new_and_placed = |pod: &&Value| {
        pod["status"]["qosClass"] == "Burstable" && pod["spec"]["nodeName"] == "tight"
    };
    assert_eq!(here.pods(&app).values().filter(is_new_and_placed).count(), 1);
}
