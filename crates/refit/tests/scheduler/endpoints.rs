//! Health, metrics and who may read them, and the election that they show.

use std::collections::{BTreeMap, BTreeSet};

use refit_testkit::{Api, Scheduler, eventually};
use serde_json::{Value, json};

use crate::fixture::{Fixture, Replica, TIMEOUT, node, pod, pod_with};

fn fetch(client: &Api, path: &str) -> (u16, String) {
    let (status, body) =
        eventually("an answer", TIMEOUT, || client.send("GET", path, "text/plain", None).ok());
    (status, body.as_str().map_or_else(|| body.to_string(), str::to_owned))
}

fn token(fixture: &Fixture, name: &str) -> String {
    let accounts = "/api/v1/namespaces/default/serviceaccounts";
    fixture.create(accounts, &json!({"metadata": {"name": name}}));
    fixture.create(&format!("{accounts}/{name}/token"), &json!({"spec": {}}))["status"]["token"]
        .as_str()
        .unwrap()
        .to_owned()
}

#[test]
fn all_but_health_needs_authorisation() {
    let fixture = Fixture::start();
    let rule = json!({"nonResourceURLs": ["/metrics", "/flagz", "/statusz"], "verbs": ["get"]});
    let rbac = "/apis/rbac.authorization.k8s.io/v1";
    fixture.create(
        &format!("{rbac}/clusterroles"),
        &json!({"metadata": {"name": "reader"}, "rules": [rule]}),
    );
    let binding = json!({
        "metadata": {"name": "reader"},
        "roleRef": {"kind": "ClusterRole", "name": "reader"},
        "subjects": [{"kind": "ServiceAccount", "namespace": "default", "name": "reader"}],
    });
    fixture.create(&format!("{rbac}/clusterrolebindings"), &binding);
    let tokens = [
        None,
        Some("forged".to_owned()),
        Some(token(&fixture, "stranger")),
        Some(token(&fixture, "reader")),
    ];
    let scheduler = fixture.replica(
        fixture.cluster.kubeconfig(),
        json!({}),
        &["--leader-elect=false", "--verbose"],
    );
    scheduler.await_log("scheduling");

    let clients =
        tokens.each_ref().map(|token| fixture.cluster.client_of(scheduler.port, token.as_deref()));
    let codes = |path| clients.each_ref().map(|client| fetch(client, path).0);
    for path in ["/healthz", "/livez", "/readyz"] {
        assert_eq!(codes(path), [200; 4], "{path}");
    }
    for path in ["/metrics", "/flagz", "/statusz"] {
        assert_eq!(codes(path), [403, 401, 403, 200], "{path}");
    }
    assert!(fetch(&clients[3], "/flagz").1.contains("\nleader-elect=false\nname=refit\n"));
    assert!(fetch(&clients[3], "/statusz").1.contains("\nUp: 0 hr 0"));
    assert!(tokens.iter().flatten().all(|token| !scheduler.process.log().contains(token)));

    // Without its rights it schedules nothing, and says why.
    let powerless = fixture.cluster.kubeconfig_with_token(tokens[2].as_ref().unwrap());
    let scheduler = fixture.replica(&powerless, json!({}), &["--leader-elect=false"]);
    scheduler.await_log("cannot list resource \"nodes\"");
    assert_eq!(
        fetch(&scheduler.client, "/readyz"),
        (500, "not ready: it has not yet read the cluster\n".to_owned())
    );
}

/// For each series: the names of its labels, and the bounds of its buckets.
fn shapes(page: &str) -> BTreeMap<String, BTreeSet<String>> {
    let mut shapes = BTreeMap::<_, BTreeSet<_>>::new();
    for line in page.lines().filter(|line| !line.starts_with(['#']) && !line.starts_with("refit_"))
    {
        let (name, labels) = line.split_once(['{', ' ']).unwrap();
        let pairs = labels.split(',').filter_map(|pair| pair.split_once("=\""));
        shapes.entry(name.to_owned()).or_default().extend(pairs.map(|(key, rest)| match key {
            "le" => format!("{:.4}", rest.split('"').next().unwrap().parse::<f64>().unwrap()),
            _ => key.to_owned(),
        }));
    }
    shapes
}

#[test]
fn every_metric_has_the_name_labels_and_buckets_of_kube_schedulers() {
    let fixture = Fixture::start();
    let election = json!({"leaderElection": {"leaderElect": true}});
    let (_process, theirs) = Scheduler::with_metrics(&fixture.cluster, &election).unwrap();
    let ours = fixture.scheduler();
    for scheduler in ["refit", "default-scheduler"] {
        let own = |name: &str, millicores, mut spec: Value| {
            (spec["schedulerName"], spec["nodeSelector"]) =
                (scheduler.into(), json!({crate::fixture::HOSTNAME: scheduler}));
            fixture.store(&pod_with(&format!("{name}-{scheduler}"), millicores, spec));
        };
        fixture.store(&node(scheduler, 1));
        own("victim", 1000, json!({"nodeName": scheduler, "terminationGracePeriodSeconds": 0}));
        own("preemptor", 1000, json!({"priority": 10}));
        fixture.await_event(&format!("preemptor-{scheduler}"), "Scheduled");
        own("hopeless", 2000, json!({}));
        fixture.await_condition(&format!("hopeless-{scheduler}"), "Insufficient cpu");
    }
    ours.await_metric(r#"scheduler_unschedulable_pods{plugin="NodeResourcesFit""#, 1);
    let [ours, theirs] = [&ours.client, &theirs].map(|client| shapes(&fetch(client, "/metrics").1));
    for (name, shape) in &ours {
        assert_eq!(Some(shape), theirs.get(name), "{name}");
    }
    for name in [
        "scheduler_cache_size",
        "scheduler_pod_scheduling_sli_duration_seconds_bucket",
        "scheduler_preemption_victims_sum",
    ] {
        assert!(ours.contains_key(name), "{name}");
    }
}

#[test]
fn one_replica_leads_and_the_other_takes_over() {
    let fixture = Fixture::start();
    fixture.store(&node("only", 4));
    let start = || {
        fixture.replica(
            fixture.cluster.kubeconfig(),
            json!({}),
            &["--authorization-always-allow-paths=/metrics,/readyz"],
        )
    };
    let leads = |replica: &Replica| replica.metric("leader_election_master_status") == 1;
    let first = start();
    first.await_log("scheduling");
    let mut second = start();
    second.await_log("standing by");
    assert!(leads(&first) && !leads(&second));
    assert_eq!(fetch(&second.client, "/readyz").0, 200);

    // A leader that wakes from a long pause finds that it is one no longer.
    first.process.signal("STOP");
    fixture.store(&pod("during", 100));
    fixture.await_bound("during");
    first.process.signal("CONT");
    first.await_log("stepping down");
    assert_eq!(first.metric("scheduler_schedule_attempts_total"), 0);

    second.process.end("TERM");
    fixture.store(&pod("after", 100));
    fixture.await_bound("after");
    assert!(leads(&first));
}
