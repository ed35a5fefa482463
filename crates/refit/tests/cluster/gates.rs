//! Rules of later releases that 1.34 has too, some behind feature gates, against its real controllers.

use refit_testkit::{App, Cluster, Namespace, NodeSpec, Version, can_run_kubelets, eventually};
use serde_json::{Value, json};

use crate::fixture::{Refit, TIMEOUT};
use crate::run::signal;

#[test]
fn a_derived_pod_level_request_follows_its_container_through_a_rollout() {
    let here = namespace!(OwnCluster);
    let app = App::new("Deployment", "web")
        .replicas(1)
        .pod(json!({"resources": {"limits": {"cpu": "500m", "memory": "128Mi"}}}));
    here.deploy(&app);
    let requests = || -> Vec<Value> {
        here.pods(&app)
            .values()
            .map(|pod| pod["spec"]["resources"]["requests"]["cpu"].clone())
            .collect()
    };
    assert_eq!(requests(), ["5m"]);
    here.refit("resize deployment/web --requests cpu=9m --yes")
        .exits(3)
        .says("add --allow-restart");
    here.refit("resize deployment/web --requests cpu=9m --yes --allow-restart").exits(0);
    eventually("the new pod alone", TIMEOUT, || (requests() == ["9m"]).then_some(()));
}

#[test]
fn before_1_37_the_server_refuses_to_resize_a_container_with_claims() {
    let here = namespace!(OwnCluster);
    let app = App::new("Pod", "gpu")
        .container(json!({"resources": {"claims": [{"name": "gpu"}]}}))
        .pod(json!({"resourceClaims": [{"name": "gpu", "resourceClaimName": "later"}]}));
    here.submit(&app);
    here.refit("resize pod/gpu --requests cpu=9m --yes").exits(3).says("only from Kubernetes 1.37");
    let patch = json!({"spec": {"containers": [{"name": "app", "resources": {"requests": {"cpu": "9m"}}}]}});
    let path = format!("{}/resize?dryRun=All", here.path("Pod", "gpu"));
    let api = here.cluster.api();
    let reply = api.send("PATCH", &path, "application/strategic-merge-patch+json", Some(&patch));
    assert_eq!(reply.unwrap().0, 422);
}

#[test]
fn max_unavailable_stops_as_many_pods_of_a_stateful_set_as_the_plan_says() {
    if !can_run_kubelets() {
        return;
    }
    let builder = Cluster::builder(Version::V1_34).feature_gates("MaxUnavailableStatefulSet=true");
    let cluster = builder.node(NodeSpec::new("n1", 1000, 1024)).start().unwrap();
    let here = Namespace::create(&cluster);
    for (name, most, stopped) in [("some", "99%", 2), ("all", "100%", 3)] {
        let strategy = json!({"updateStrategy": {"rollingUpdate": {"maxUnavailable": most}}});
        let app = App::new("StatefulSet", name).replicas(3).resources(json!({})).spec(strategy);
        here.deploy(&app);
        // The finalizer keeps the rollout at its first step.
        for pod in here.pods(&app).keys() {
            let held = json!({"metadata": {"finalizers": ["example.com/held"]}});
            cluster.api().merge_patch(&here.path("Pod", pod), &held);
        }
        let command = format!("resize {} --requests cpu=9m --allow-restart", app.target());
        let plan = here.refit(&format!("{command} --dry-run -o json")).exits(0).json();
        assert_eq!(plan["warnings"].to_string().contains("Downtime"), stopped == 3);

        let rollout = here.start(&format!("{command} --yes"));
        let terminating = || {
            let pods = here.list("Pod", &format!("app={name}"));
            pods.iter().filter(|pod| pod["metadata"]["deletionTimestamp"].is_string()).count()
        };
        eventually("the rollout's first step", TIMEOUT, || {
            (terminating() >= stopped).then_some(())
        });
        eventually("the controller to count it", TIMEOUT, || {
            (here.get(&app)["status"]["availableReplicas"] == 3 - stopped).then_some(())
        });
        signal("KILL", rollout.id());
        rollout.finish();
        assert_eq!(terminating(), stopped);
    }
}
