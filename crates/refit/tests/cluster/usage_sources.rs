//! Finding a Prometheus through the API server, and doing without one.

use std::sync::Arc;

use refit_testkit::{
    App, Cluster, Exchange, History, Interceptor, Namespace, NodeSpec, Prometheus, Proxy, Reply,
    Version, can_run_kubelets, eventually,
};
use serde_json::{Value, json};

use crate::fixture::{Refit, TIMEOUT};
use crate::rights::user_with;
use crate::run::Run;

const ROLE: &str = include_str!("../../../../examples/role.yaml");
const READER: &str = include_str!("../../../../examples/prometheus-reader.yaml");

#[track_caller]
fn usage_in(snapshot: &Run) -> Value {
    snapshot.exits(0).json()["items"].as_array().unwrap().last().unwrap()["usage"].clone()
}

fn container<'a>(usage: &'a Value, here: &Namespace) -> &'a Value {
    &usage["workloads"][format!("{}/Deployment/web", here.name)]["containers"]["app"]
}

#[test]
fn the_prometheus_with_most_history_is_found_and_the_documented_role_reaches_it() {
    if !can_run_kubelets() {
        return;
    }
    // On a shared cluster, other tests would discover these two.
    let node = NodeSpec::new("n1", 1000, 1024);
    let cluster = Cluster::builder(Version::V1_34).node(node).start().unwrap();
    let (here, other) = (Namespace::create(&cluster), Namespace::create(&cluster));
    let app = App::new("Deployment", "web").replicas(1);
    here.deploy(&app);
    let (pod, now) =
        (here.pods(&app).into_keys().next().unwrap(), jiff::Timestamp::now().as_second());
    let mut history = History::default();
    let times = (now - 3 * 86_400..now - 600).step_by(240);
    history.container([&here.name, &pod, "app"], times, |_| (0.002, 1e6));
    let old = Prometheus::in_cluster(here.cluster, &here.name, &history).unwrap();
    let _young = Prometheus::in_cluster(here.cluster, &other.name, &History::default()).unwrap();
    let scraped = format!(
        r#"container_memory_working_set_bytes{{pod="{pod}",container="app",job="cadvisor"}}"#
    );
    eventually("a scrape of the pod", TIMEOUT, || old.query(&scraped).get(0).map(drop));
    let (name, command) =
        (format!("{}/prometheus:9090", here.name), "snapshot --usage --no-kubelets");

    let found = here.refit(command);
    found
        .says(&format!("from the Service {name}."))
        .says(&format!("{}/prometheus:9090", other.name));
    let usage = usage_in(&found);
    assert_eq!((&usage["source"], &usage["origin"]), (&json!("prometheus"), &json!(name)));
    assert!(container(&usage, &here)["days"].as_array().unwrap().len() >= 3, "{usage}");

    let named = usage_in(&here.refit(&format!("{command} --prometheus {}/prometheus", other.name)));
    assert_eq!(named["origin"], format!("{}/prometheus:9090", other.name));

    let user = user_with(&here, ROLE);
    let as_user = || usage_in(&here.start_as(&user, command, "").finish());
    let refused = as_user();
    assert_eq!(refused["source"], "cluster");
    assert!(refused["doubts"][0]["fix"].as_str().unwrap().contains("`get` on services/proxy"));
    here.kubectl("apply -f -", READER);
    let binding = "create rolebinding reader --role refit-prometheus-reader --serviceaccount";
    here.kubectl(&format!("{binding} {}:sre", here.name), "");
    eventually("the binding", TIMEOUT, || (as_user()["source"] == "prometheus").then_some(()));
}

/// Plays metrics-server and the recommender of VerticalPodAutoscalers, in a cluster with no Service.
struct NoPrometheus {
    namespace: String,
    pods: Vec<String>,
}

impl Interceptor for NoPrometheus {
    fn before(&self, request: &Exchange) -> Option<Reply> {
        let metadata = |name: &str| json!({"namespace": self.namespace, "name": name});
        let items = if request.path.starts_with("/apis/metrics.k8s.io/") {
            let used = [("250000001n", "10Mi"), ("7m", "30720Ki")];
            let item = |(pod, (cpu, memory)): (&String, (&str, &str))| {
                let container = json!({"name": "app", "usage": {"cpu": cpu, "memory": memory}});
                json!({"metadata": metadata(pod), "containers": [container]})
            };
            self.pods.iter().zip(used).map(item).collect()
        } else if request.path.ends_with("/verticalpodautoscalers") {
            let advice = json!({
                "containerName": "app",
                "target": {"cpu": "100m", "memory": "50Mi"},
                "uncappedTarget": {"cpu": "300m", "memory": "50Mi"},
            });
            vec![json!({
                "metadata": metadata("web"),
                "spec": {"targetRef": {"kind": "Deployment", "name": "web"}, "updatePolicy": {"updateMode": "Off"}},
                "status": {"recommendation": {"containerRecommendations": [advice]}},
            })]
        } else if request.path == "/api/v1/services" {
            Vec::new()
        } else {
            return None;
        };
        let body = json!({"apiVersion": "autoscaling.k8s.io/v1", "metadata": {}, "items": items});
        Some(Reply { status: 200, body })
    }
}

#[test]
fn with_no_prometheus_the_metrics_api_and_a_vpa_tell_what_is_too_small() {
    let here = namespace!(OwnCluster);
    let app = App::new("Deployment", "web").replicas(2);
    here.deploy(&app);
    let stand_in =
        NoPrometheus { namespace: here.name.clone(), pods: here.pods(&app).into_keys().collect() };
    let proxy = Proxy::start(here.cluster, Arc::new(stand_in)).unwrap();
    let refit = |arguments| here.start_as(proxy.kubeconfig(), arguments, "").finish();

    let usage = usage_in(&refit("snapshot --usage --no-kubelets"));
    assert_eq!(usage["source"], "cluster");
    assert_eq!(usage["doubts"][0]["message"], "no Prometheus was found in the cluster");
    let evidence = container(&usage, &here);
    assert_eq!(evidence["latest"], json!({"cpu": "251m", "memory": "30Mi"}));
    assert_eq!(evidence["vpaTarget"], json!({"cpu": "300m", "memory": "50Mi"}));

    let advice = refit("advise -o json").exits(0).json();
    let cpu = advice["workloads"][0]["containers"][0]["requests"]["cpu"].as_str().unwrap();
    assert!(cpu.parse::<refit_model::Quantity>().unwrap().millis() >= 251, "{advice}");
}
