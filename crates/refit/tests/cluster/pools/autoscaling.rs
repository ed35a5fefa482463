//! The operator's node autoscaler, on each provider.

use std::time::Duration;

use refit_testkit::{App, Faults, Provider, Traffic, eventually};
use serde_json::{Value, json};

use super::autoscaler::Autoscaler;
use super::fixture::{FIXTURE_LABEL, PoolFixture};
use crate::fixture::{Refit, TIMEOUT};
use crate::operator::OperatorChecks;

fn reason<'a>(status: &'a Value, node: &str) -> &'a Value {
    let mut nodes = status["nodes"].as_array().into_iter().flatten();
    nodes.find(|found| found["name"] == node).unwrap_or(&Value::Null)
}

fn asking(app: App, millicores: u32) -> App {
    app.resources(json!({"requests": {"cpu": format!("{millicores}m"), "memory": "8Mi"}}))
}

#[test]
fn a_tainted_pool_grows_as_predicted_and_shrinks_with_no_failed_request() {
    let cluster = elastic_cluster!(own);
    let fixture =
        PoolFixture::with(&cluster, Provider::Aks, 1, |pool| pool.taint("kind=app:NoSchedule"));
    let (here, pool, mut operator) = (&fixture.here, &fixture.old, Autoscaler::new(&fixture));
    let on_pool = json!({"nodeSelector": {"agentpool": pool}, "tolerations": [{"key": "kind", "value": "app"}]});
    let web =
        asking(App::new("Deployment", "web").replicas(4).web_server(), 1000).pod(on_pool.clone());
    let predicted = here
        .pipe(&here.manifest(&web).to_string(), "simulate -f - --autoscale -o json")
        .exits(0)
        .json();
    let predicted =
        predicted["pools"].as_array().unwrap().iter().find(|found| found["name"] == *pool).unwrap();
    assert_eq!(predicted["after"]["nodes"], 4);

    operator.autoscale(
        pool,
        &json!({"minNodes": 1, "maxNodes": 5, "scaleDown": {"maxNodesAtOnce": 0}}),
    );
    here.deploy(&web);
    let nodes = fixture.cloud.nodes(pool);
    assert_eq!(nodes.len(), 4);

    let small = |kind, name| App::new(kind, name).replicas(1).pod(on_pool.clone());
    let on = |node: &str| json!({"matchExpressions": [{"key": "kubernetes.io/hostname", "operator": "In", "values": [node]}]});
    let prefers = json!({"preferredDuringSchedulingIgnoredDuringExecution": [{"weight": 100, "preference": on(&nodes[1])}]});
    let holders = [
        small("Pod", "bare").pod(json!({"nodeName": nodes[0]})),
        small("Deployment", "budgeted").pod(json!({"affinity": {"nodeAffinity": prefers}})),
        small("Deployment", "pinned")
            .pod(json!({"nodeSelector": {"kubernetes.io/hostname": nodes[2]}})),
    ];
    holders.iter().for_each(|app| here.submit(app));
    here.add(
        "PodDisruptionBudget",
        "tight",
        json!({"spec": {"minAvailable": 1, "selector": {"matchLabels": {"app": "budgeted"}}}}),
    );
    holders.iter().for_each(|app| here.await_ready(app));
    here.refit("resize deployment/web --requests cpu=50m --yes").exits(0);
    let traffic = Traffic::start(here, &web);
    let quick = json!({"unneededFor": "2s", "delayAfterGrowth": "0", "maxNodesAtOnce": 2});
    operator.autoscale(pool, &json!({"minNodes": 1, "maxNodes": 5, "scaleDown": quick}));

    // Its successor finishes the drain.
    eventually("a drain", TIMEOUT, || {
        cluster.api().get(&format!("/api/v1/nodes/{}", nodes[3]))["spec"]
            .get("unschedulable")
            .map(drop)
    });
    operator.stop("KILL");
    operator.start();
    let status = operator.await_status(pool, "three nodes that are held", |status| {
        status["nodes"].as_array().is_some_and(|all| {
            all.len() == 3 && all.iter().all(|node| node["message"].to_string().contains("pod "))
        })
    });
    let expected = [
        ("NotReplicated", "/bare"),
        ("NotEnoughPdb", "PodDisruptionBudget tight"),
        ("NoPlaceToMovePods", "its selector"),
    ];
    for (node, (code, words)) in nodes.iter().zip(expected) {
        let found = reason(&status, node);
        assert!(
            found["reason"] == code && found["message"].to_string().contains(words),
            "{status}"
        );
    }

    here.kubectl("delete pod/bare poddisruptionbudget/tight", "");
    operator.await_status(pool, "one node", |status| {
        status["nodes"].as_array().is_some_and(|all| all.len() == 1)
    });
    traffic.stop().assert_all_served(100);
    assert_eq!(fixture.cloud.nodes(pool), [&*nodes[2]]);
    fixture.assert_has(&[pool], &web);
    assert!(operator.stop("TERM"));
}

#[test]
fn from_zero_the_pool_that_wastes_least_is_tried_first_and_then_another() {
    let cluster = elastic_cluster!(own);
    let fixture = PoolFixture::new(&cluster, Provider::Eks, 0);
    let (small_pool, large_pool, operator) =
        (&fixture.old, &fixture.new, Autoscaler::new(&fixture));
    fixture
        .refit(&format!(
            "pool add {large_pool} --size m5.xlarge --count 0 --labels {FIXTURE_LABEL}={small_pool} --yes"
        ))
        .exits(0);
    fixture
        .cloud
        .set_faults(Faults { exhausted_pool: Some(small_pool.clone()), ..Faults::default() });
    operator.autoscale(small_pool, &json!({"provisionTimeout": "3s", "backoff": "1h"}));
    operator.autoscale(large_pool, &json!({}));
    operator.await_status(large_pool, "both pools to be known", |status| {
        status["conditions"][0]["reason"] == "Scaling"
    });

    let app = asking(App::new("Deployment", "web").replicas(1), 1500)
        .pod(json!({"nodeSelector": {FIXTURE_LABEL: small_pool}}));
    fixture.here.deploy(&app);
    operator.await_status(small_pool, "a backoff", |status| {
        status["conditions"][1]["reason"] == "BackingOff"
    });
    fixture.assert_has(&[large_pool, small_pool], &app);

    fixture.here.submit(&asking(App::new("Pod", "huge"), 64_000));
    assert!(fixture.here.await_event("huge", "NotTriggerScaleUp").contains("cannot grow just now"));
    fixture.here.clear();
    let status =
        operator.await_status(large_pool, "no node", |status| status["nodes"] == json!([]));
    assert_eq!(
        (&status["template"]["labels"][FIXTURE_LABEL], fixture.cloud.nodes(large_pool).len()),
        (&json!(small_pool), 0)
    );
}

#[test]
fn another_autoscalers_pool_is_only_reported_on_and_a_deferred_resize_is_demand() {
    let cluster = elastic_cluster!(own);
    let fixture = PoolFixture::with(&cluster, Provider::ClusterApi, 1, |pool| pool.bounds(1, 3));
    let (here, pool, operator) = (&fixture.here, &fixture.old, Autoscaler::new(&fixture));
    let app = |kind, name| {
        asking(App::new(kind, name).replicas(1), 400)
            .pod(json!({"nodeSelector": {FIXTURE_LABEL: pool}}))
    };
    let [growing, neighbour] = [app("Pod", "growing"), app("Deployment", "neighbour")];
    [&growing, &neighbour].into_iter().for_each(|app| here.deploy(app));

    operator.autoscale(pool, &json!({"minNodes": 2, "maxNodes": 3}));
    operator.await_status(pool, "a refusal", |status| {
        status["conditions"][0]["reason"] == "ManagedElsewhere"
    });
    operator.autoscale(pool, &json!({"minNodes": 2, "maxNodes": 3, "mode": "Report"}));
    operator.await_status(pool, "a report", |status| {
        status["conditions"][0]["reason"] == "Reporting" && status["wantedNodes"] == 2
    });
    assert_eq!(fixture.cloud.nodes(pool).len(), 1);

    let flag = fixture.cloud.flag();
    let namespace = flag.split([' ', '/']).nth(1).unwrap();
    let bounds = ["min", "max"]
        .map(|end| format!("cluster.x-k8s.io/cluster-api-autoscaler-node-group-{end}-size-"))
        .join(" ");
    here.kubectl(
        &format!("annotate machinedeployment {pool} {bounds} --namespace {namespace}"),
        "",
    );
    operator.autoscale(
        pool,
        &json!({"minNodes": 1, "maxNodes": 3, "scaleDown": {"unneededFor": "1m"}}),
    );
    let containers = here.container_ids(&growing);
    let patch = json!({"spec": {"containers": [{"name": "app", "resources": {"requests": {"cpu": "900m"}}}]}});
    cluster.api().strategic_patch(&format!("{}/resize", here.path("Pod", "growing")), &patch);
    eventually("the resize to land", TIMEOUT, || {
        (here.get(&growing)["status"]["containerStatuses"][0]["allocatedResources"]["cpu"]
            == "900m")
            .then_some(())
    });
    assert_eq!((fixture.cloud.nodes(pool).len(), here.container_ids(&growing)), (2, containers));

    operator.await_status(pool, "both nodes to be needed", |status| {
        let reasons = status["nodes"]
            .as_array()
            .into_iter()
            .flatten()
            .filter_map(|node| node["reason"].as_str());
        reasons.collect::<Vec<_>>() == ["NotUnderutilized", "NoPlaceToMovePods"]
    });
    eventually("three idle rounds without a write", TIMEOUT, || {
        let before = operator.writes();
        std::thread::sleep(Duration::from_secs(7));
        (operator.writes() == before).then_some(())
    });
}
