//! Plans for workloads that operators own.

use std::fs;

use refit_testkit::merge;
use serde_json::{Value, json};

use crate::{ROOT, Run, refit};

/// The example: a Prometheus `k8s`, whose StatefulSet has a pod on each of two nodes.
struct Cluster(Vec<Value>);

impl Cluster {
    fn new() -> Self {
        let text = fs::read_to_string(format!("{ROOT}/examples/monitoring.json")).unwrap();
        Self(serde_json::from_str::<Value>(&text).unwrap()["items"].as_array().unwrap().clone())
    }

    /// The same pods under another operator, which has its own names for the container and volume.
    fn of(api_version: &str, kind: &str, [container, volume]: [&str; 2], spec: Value) -> Self {
        let text = json!(Self::new().0)
            .to_string()
            .replace("monitoring.coreos.com/v1", api_version)
            .replace(r#""Prometheus""#, &format!("{kind:?}"))
            .replace(r#""name":"prometheus""#, &format!(r#""name":{container:?}"#))
            .replace(r#""db""#, &format!("{volume:?}"))
            .replace(r#""db-"#, &format!(r#""{volume}-"#));
        let mut cluster = Self(serde_json::from_str(&text).unwrap());
        cluster.0.iter_mut().find(|it| it["metadata"]["name"] == "k8s").unwrap()["spec"] = spec;
        cluster
    }

    /// Merges into each object whose name starts like that.
    fn with(mut self, name: &str, fields: &Value) -> Self {
        let is_it = |it: &&mut Value| {
            it["metadata"]["name"].as_str().is_some_and(|it| it.starts_with(name))
        };
        self.0.iter_mut().filter(is_it).for_each(|object| merge(object, fields.clone()));
        self
    }

    fn labelled(self, labels: &Value) -> Self {
        let metadata = json!({"labels": labels});
        self.with(
            "prometheus-k8s",
            &json!({"metadata": metadata, "spec": {"template": {"metadata": metadata}}}),
        )
    }

    fn and(mut self, mut object: Value) -> Self {
        object["metadata"]["namespace"] = "monitoring".into();
        self.0.push(object);
        self
    }

    fn run(&self, command: &str) -> Run {
        let list = json!({"apiVersion": "v1", "kind": "List", "items": self.0});
        let namespace = if command.contains(" -n ") { "" } else { "-n monitoring" };
        refit(&format!("{command} {namespace} --from - -o json"), &list.to_string())
    }

    #[track_caller]
    fn plan(&self, command: &str, exit: i32) -> Value {
        self.run(command).exits(exit).json()
    }
}

fn all<'a>(list: &'a Value, key: &str) -> Vec<&'a str> {
    list.as_array().unwrap().iter().map(|item| item[key].as_str().unwrap()).collect()
}

/// The refit command that a finding's fix quotes.
fn quoted(finding: &Value) -> &str {
    finding["fix"].as_str().unwrap().split('`').nth(1).unwrap().strip_prefix("refit ").unwrap()
}

const MORE_CPU: &str = "--requests cpu=1 --allow-restart";

#[test]
fn a_stateful_set_stands_for_its_resource() {
    for flags in ["resize TARGET --requests cpu=+100% --allow-restart", "expand TARGET --by 20%"] {
        let plan = |target| Cluster::new().plan(&flags.replace("TARGET", target), 0);
        assert_eq!(plan("sts/prometheus-k8s"), plan("prom/k8s"));
        assert_eq!(plan("prometheus --all")["changes"][0]["object"]["kind"], "Prometheus");
    }
}

#[test]
fn a_resize_is_refused_if_it_would_harm_the_pods() {
    let blockers = |cluster: Cluster, flags: &str| {
        all(&cluster.plan(&format!("resize prom/k8s {flags}"), 3)["blockers"], "code").join(" ")
    };
    assert_eq!(blockers(Cluster::new(), "--requests cpu=1"), "RestartRequired");
    assert_eq!(blockers(Cluster::new(), "--requests cpu=5 --allow-restart"), "RolloutStuck");
    assert_eq!(
        blockers(Cluster::new(), "--requests memory=3Gi --allow-restart"),
        "RequestAboveLimit"
    );
    let paused = Cluster::new().with("k8s", &json!({"spec": {"paused": true}}));
    assert_eq!(blockers(paused, MORE_CPU), "OperatorPaused");
    let template = json!({"template": {"spec": {"containers": [{"name": "app"}]}}});
    let clones = Cluster::of("apps.kruise.io/v1alpha1", "CloneSet", ["app", "data"], template);
    assert_eq!(
        all(&clones.plan(&format!("resize clone/k8s {MORE_CPU}"), 3)["blockers"], "code"),
        ["LocalData"]
    );
}

#[test]
fn each_shipped_adapter_finds_its_fields() {
    let request = json!({"resources": {"requests": {"storage": "50Gi"}}});
    let template = json!({"volumeClaimTemplate": {"spec": request}});
    let node_set = json!({"name": "hot", "volumeClaimTemplates": [{"metadata": {"name": "data"}, "spec": request}]});
    let cases = [
        (
            "postgresql.cnpg.io/v1",
            "Cluster",
            ["postgres", "pg-wal"],
            json!({"walStorage": {"size": "50Gi"}}),
            json!({}),
            "spec: resources:",
            "walStorage: size:",
        ),
        (
            "kafka.strimzi.io/v1",
            "KafkaNodePool",
            ["kafka", "data-7"],
            json!({"storage": {"volumes": [{"id": 0}, {"id": 7, "size": "50Gi"}]}}),
            json!({"strimzi.io/kind": "Kafka", "strimzi.io/pool-name": "k8s"}),
            "spec: resources:",
            "# item 1 size:",
        ),
        (
            "elasticsearch.k8s.elastic.co/v1",
            "Elasticsearch",
            ["elasticsearch", "data"],
            json!({"nodeSets": [{"name": "cold"}, node_set]}),
            json!({"elasticsearch.k8s.elastic.co/statefulset-name": "k8s-es-hot"}),
            "hot podTemplate: spec: containers: - name: elasticsearch",
            "hot volumeClaimTemplates:",
        ),
        (
            "acid.zalan.do/v1",
            "postgresql",
            ["postgres", "pgdata"],
            json!({"volume": {"size": "50Gi"}}),
            json!({"application": "spilo", "cluster-name": "k8s"}),
            "spec: resources:",
            "volume: size:",
        ),
        (
            "rabbitmq.com/v1beta1",
            "RabbitmqCluster",
            ["rabbitmq", "persistence"],
            json!({"persistence": {"storage": "50Gi"}}),
            json!({}),
            "spec: resources:",
            "persistence: storage:",
        ),
        (
            "operator.victoriametrics.com/v1beta1",
            "VMCluster",
            ["vmstorage", "db"],
            json!({"vmstorage": {"storage": template}}),
            json!({"managed-by": "vm-operator", "app.kubernetes.io/name": "vmstorage", "app.kubernetes.io/instance": "k8s"}),
            "vmstorage: resources:",
            "vmstorage: storage:",
        ),
    ];
    for (api_version, kind, names, spec, labels, resources, storage) in cases {
        let cluster = Cluster::of(api_version, kind, names, spec).labelled(&labels);
        let manifest = |plan: &Value| {
            assert_eq!(plan["changes"][0]["object"]["kind"], kind);
            let text = plan["changes"][0]["manifest"].as_str().unwrap();
            text.split_whitespace().collect::<Vec<_>>().join(" ")
        };
        let resize = cluster.plan(&format!("resize sts/prometheus-k8s {MORE_CPU}"), 0);
        assert!(manifest(&resize).contains(resources), "{}", manifest(&resize));
        // The resource sets no size, so the pods' memory is a default that must not be lost.
        assert!(manifest(&resize).contains("limits: memory: 2Gi"), "{}", manifest(&resize));
        assert_eq!(all(&resize["changes"][0]["pods"], "outcome"), ["replaced"; 2], "{kind}");
        let expand = cluster.plan("expand sts/prometheus-k8s --to 60Gi --allow-restart", 0);
        assert!(manifest(&expand).contains(storage), "{}", manifest(&expand));
        assert_eq!(all(&expand["steps"], "action")[..3], ["setResource", "growClaim", "growClaim"]);
    }
}

#[test]
fn a_size_is_set_only_where_it_decides() {
    let own = json!({"name": "prometheus", "resources": {"requests": {"cpu": "500m"}}});
    let overridden = Cluster::new().with("k8s", &json!({"spec": {"containers": [own]}}));
    let plan = overridden.plan(&format!("resize prom/k8s {MORE_CPU}"), 0);
    assert!(plan["changes"][0]["manifest"].as_str().unwrap().contains("name: prometheus"));

    let containers = json!([{"name": "prometheus"}, {"name": "istio-proxy"}]);
    let meshed =
        Cluster::new().with("prometheus-k8s-", &json!({"spec": {"containers": containers}}));
    let refusal = meshed.run(&format!("resize prom/k8s -c istio-proxy {MORE_CPU}")).exits(2).stdout;
    assert!(refusal.contains("no field for the size of container istio-proxy"), "{refusal}");
}

#[test]
fn a_resource_of_several_parts_needs_one_named() {
    let sets = json!({"nodeSets": [{"name": "cold"}, {"name": "hot"}]});
    let cluster = Cluster::of(
        "elasticsearch.k8s.elastic.co/v1",
        "Elasticsearch",
        ["elasticsearch", "data"],
        sets,
    );
    let refusal = cluster.run(&format!("resize es/k8s {MORE_CPU}")).exits(2).stdout;
    assert!(refusal.contains("elasticsearch/k8s:cold, elasticsearch/k8s:hot"), "{refusal}");
    // No pod has the labels that the adapter expects.
    let refused = cluster.plan("resize elasticsearch/k8s:cold --requests cpu=1", 3);
    assert_eq!(all(&refused["blockers"], "code"), ["RestartRequired"]);
    let plan = cluster.plan(&format!("resize elasticsearch/k8s:cold {MORE_CPU}"), 0);
    assert_eq!(plan["changes"][0]["method"], "template");
}

#[test]
fn what_git_would_put_back_is_changed_only_in_the_file() {
    let id = "metrics:monitoring.coreos.com/Prometheus:monitoring/k8s";
    let tracked = json!({"metadata": {"annotations": {"argocd.argoproj.io/tracking-id": id}}});
    let cluster = Cluster::new().with("k8s", &tracked);
    let command = format!("resize prom/k8s {MORE_CPU}");
    assert_eq!(all(&cluster.plan(&command, 3)["blockers"], "code"), ["ArgoCd"]);
    let forced = cluster.plan(&format!("{command} --force-template"), 0);
    assert_eq!(all(&forced["steps"], "action"), ["setResource", "awaitOperator"]);
    assert_eq!(
        all(&cluster.plan("expand prom/k8s --to 60Gi", 0)["steps"], "action"),
        ["growClaim"; 2]
    );

    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("prometheus.yaml");
    let head = "apiVersion: monitoring.coreos.com/v1\nkind: Prometheus\nmetadata: {name: k8s}\n";
    fs::write(&file, format!("{head}spec:\n  resources:\n    requests:\n      cpu: 500m # busy\n"))
        .unwrap();
    let written = cluster.plan(&format!("{command} --write {}", file.display()), 0);
    assert_eq!(written["steps"], json!([]));
    let added = written["fileDiff"].as_str().unwrap().lines().rfind(|line| line.starts_with('+'));
    assert_eq!(added.unwrap().replace(['"', ' '], ""), "+cpu:1#busy");
}

fn store() -> Cluster {
    Cluster::of(
        "example.com/v1",
        "Store",
        ["store", "data"],
        json!({"server": {"diskSize": "50Gi"}}),
    )
}

#[test]
fn the_advice_for_an_unknown_operator_leads_somewhere() {
    for command in [
        "expand sts/prometheus-k8s --to 60Gi",
        "resize sts/prometheus-k8s -c store --requests cpu=1",
    ] {
        let refused = store().plan(command, 3);
        assert_eq!(all(&refused["blockers"], "code"), ["OperatorOwned"]);
        let followed = store().plan(quoted(&refused["blockers"][0]), 0);
        let fixes = all(&followed["warnings"], "fix").join("\n");
        assert!(
            fixes.contains("make the change in store/k8s") && !fixes.contains("statefulset/"),
            "{fixes}"
        );
    }
    let owner = json!([{"apiVersion": "example.com/v1", "kind": "Store", "name": "k8s", "controller": true}]);
    let owned = store().with("data-", &json!({"metadata": {"ownerReferences": owner}}));
    let plan = owned.plan("expand pvc/data-prometheus-k8s-0 --to 60Gi", 0);
    assert!(all(&plan["warnings"], "code").contains(&"OperatorOwned"));
}

#[test]
fn a_file_adds_an_operator_and_a_bad_one_is_refused() {
    let plan = store().plan("expand store/k8s --to 60Gi --adapters examples/adapters.yaml", 0);
    assert_eq!(all(&plan["steps"], "action")[2..], ["pause", "orphan", "unpause", "recreate"]);

    let good = fs::read_to_string(format!("{ROOT}/examples/adapters.yaml")).unwrap();
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("bad.yaml");
    for (old, new, expected) in [
        ("spec.server.diskSize", "status.size", "starts with `spec.`"),
        ("growth:", "grwoth:", "grwoth"),
        ("    pause:", "    # pause:", "need `pause`"),
        ("value: leader", "value: true", "must be in quotes"),
    ] {
        fs::write(&file, good.replace(old, new)).unwrap();
        let run = store()
            .run(&format!("expand store/k8s --to 60Gi --adapters {}", file.display()))
            .exits(2);
        assert!(run.stdout.contains("bad.yaml") && run.stdout.contains(expected), "{}", run.stdout);
    }
}

#[test]
fn a_drain_keeps_the_grace_period_that_rabbitmq_needs() {
    let cluster = Cluster::of(
        "rabbitmq.com/v1beta1",
        "RabbitmqCluster",
        ["rabbitmq", "persistence"],
        json!({}),
    );
    cluster.plan("drain n1", 0);
    assert_eq!(
        all(&cluster.plan("drain n1 --grace-period 30", 3)["blockers"], "code"),
        ["OperatorBehavior"]
    );
}

#[test]
fn a_rollouts_pod_stops_first_only_if_a_service_needs_each_of_its_labels() {
    let labels = json!({"app": "web", "rollouts-pod-template-hash": "abc"});
    let owner = |api_version, kind, name| json!([{"apiVersion": api_version, "kind": kind, "name": name, "controller": true}]);
    let spec = json!({"nodeName": "n1", "containers": [{"name": "app"}]});
    let cluster = |selector: &Value| {
        Cluster::new()
            .and(json!({
                "apiVersion": "apps/v1", "kind": "ReplicaSet",
                "metadata": {"name": "web-abc", "ownerReferences": owner("argoproj.io/v1alpha1", "Rollout", "web")},
                "spec": {"selector": {"matchLabels": labels}},
            }))
            .and(json!({
                "apiVersion": "v1", "kind": "Pod", "spec": spec,
                "metadata": {"name": "web-abc-1", "labels": labels, "ownerReferences": owner("apps/v1", "ReplicaSet", "web-abc")},
                "status": {"conditions": [{"type": "Ready", "status": "True"}]},
            }))
            .and(json!({"apiVersion": "v1", "kind": "Service", "metadata": {"name": "web"}, "spec": {"selector": selector}}))
    };
    let plan = cluster(&json!({"app": "web"})).plan("drain n1 --pod-selector app=web", 0);
    assert_eq!(all(&plan["changes"][0]["pods"], "method"), ["startFirst"]);
    let by_revision = cluster(&json!({"rollouts-pod-template-hash": "abc"}));
    let plan = by_revision.plan("drain n1 --pod-selector app=web", 0);
    assert_eq!(all(&plan["changes"][0]["pods"], "method"), ["startFirst"]);
    let plan = cluster(&labels).plan("drain n1 --pod-selector app=web", 3);
    assert!(
        all(&plan["blockers"], "message")[0]
            .contains("Service web selects by rollouts-pod-template-hash")
    );
}
