//! What happens between the drain of a pool's nodes and their deletion.

use std::sync::{Arc, Mutex, Once};
use std::time::{Duration, Instant};

use refit_testkit::{App, Exchange, Provider, Proxy, Reply, eventually, refusal};
use serde_json::{Value, json};

use super::fixture::PoolFixture;
use crate::fixture::TIMEOUT;
use crate::intercept::Before;
use crate::run::{Running, signal};

fn start_behind(fixture: &PoolFixture, proxy: &Proxy, arguments: &str) -> Running {
    let command = format!("{arguments} {} -n {}", fixture.cloud.flag(), fixture.here.name);
    Running::start_with(&fixture.cloud.env(), proxy.kubeconfig(), &command, "")
}

#[test]
fn each_pod_moves_once_and_nodes_leave_their_load_balancers_one_by_one() {
    // In the shared cluster, the Service would make every other test wait too.
    let cluster = elastic_cluster!(own);
    let fixture = PoolFixture::new(&cluster, Provider::Aks, 2);
    let app = fixture.app("web", 2);
    fixture.here.deploy(&app);
    let spec =
        json!({"type": "LoadBalancer", "externalTrafficPolicy": "Local", "ports": [{"port": 80}]});
    fixture.here.add("Service", "edge", json!({"spec": spec}));
    let seen = Arc::new(Mutex::new(Vec::new()));
    let record = |is_it: fn(&Exchange) -> bool| {
        let seen = Arc::clone(&seen);
        Arc::new(Before(move |request: &Exchange| -> Option<Reply> {
            seen.lock().unwrap().extend(is_it(request).then(Instant::now));
            None
        }))
    };
    fixture.cloud.intercept(record(|request| request.method == "DELETE"));
    let exclusions = record(|request| {
        String::from_utf8_lossy(&request.body).contains("exclude-from-external-load-balancers")
    });
    let proxy = Proxy::start(&cluster, exclusions).unwrap();
    start_behind(&fixture, &proxy, &fixture.migration()).finish().exits(0);

    let seen = seen.lock().unwrap().clone();
    let [first, second, deleted, ..] = seen[..] else { panic!("{seen:?}") };
    assert!(second - first >= Duration::from_secs(2) && deleted - second >= Duration::from_mins(1));
    fixture.assert_has(&[&fixture.new], &app);
    assert_eq!(
        fixture
            .here
            .list("Event", "")
            .iter()
            .filter(|event| event["reason"] == "Scheduled")
            .count(),
        4
    );
}

#[test]
fn a_pod_that_arrives_after_the_drain_stops_the_delete() {
    let cluster = elastic_cluster!();
    let fixture = PoolFixture::new(&cluster, Provider::Aks, 1);
    let node = fixture.cloud.nodes(&fixture.old).remove(0);
    let late = fixture.here.manifest(&App::new("Pod", "late").pod(json!({"nodeName": node})));
    let (api, path, once) = (cluster.api().clone(), fixture.here.path("Pod", ""), Once::new());
    fixture.cloud.intercept(Arc::new(Before(move |request: &Exchange| {
        let mut reply = None;
        if request.method == "DELETE" {
            once.call_once(|| {
                api.create(&path, &late);
                reply = Some(refusal(409, "OperationNotAllowed"));
            });
        }
        reply
    })));
    fixture.refit(&fixture.migration()).exits(1).says("it is not deleted, as pod");
    assert!(fixture.cloud.pools().contains_key(&fixture.old));
    fixture.here.kubectl("delete pod late", "");
    fixture.refit_without_provider("resume --yes").exits(0);
    assert_eq!(fixture.cloud.lost_pods(), [""; 0]);
}

#[test]
fn a_refused_scale_down_leaves_no_machine_marked() {
    let cluster = elastic_cluster!();
    let fixture = PoolFixture::new(&cluster, Provider::ClusterApi, 2);
    let refuse =
        |request: &Exchange| lowers_count(request).then(|| refusal(403, "its count is locked"));
    let proxy = Proxy::start(&cluster, Arc::new(Before(refuse))).unwrap();
    start_behind(&fixture, &proxy, &format!("pool scale {} --count 1 --yes", fixture.old))
        .finish()
        .exits(1)
        .says("its count is locked");
    assert_eq!(delete_marks(&fixture), [false; 2]);
    fixture.refit_without_provider("abort --yes").exits(0);
}

#[test]
fn a_scale_down_that_is_killed_and_aborted_leaves_no_machine_marked() {
    let cluster = elastic_cluster!();
    let fixture = PoolFixture::new(&cluster, Provider::ClusterApi, 2);
    let stall = |request: &Exchange| lowers_count(request).then(|| refusal(409, "it is busy"));
    let proxy = Proxy::start(&cluster, Arc::new(Before(stall))).unwrap();
    let running =
        start_behind(&fixture, &proxy, &format!("pool scale {} --count 1 --yes", fixture.old));
    eventually("a mark", TIMEOUT, || delete_marks(&fixture).contains(&true).then_some(()));
    signal("KILL", running.id());
    running.finish();

    fixture.refit_without_provider("abort --yes").exits(0);
    assert_eq!(delete_marks(&fixture), [false; 2]);
}

fn lowers_count(request: &Exchange) -> bool {
    request.path.contains("/machinedeployments/")
        && String::from_utf8_lossy(&request.body).contains("replicas")
}

/// Whether each Machine is marked to go first.
fn delete_marks(fixture: &PoolFixture) -> Vec<bool> {
    let path = format!(
        "/apis/cluster.x-k8s.io/v1beta2/machines?labelSelector=cluster.x-k8s.io/deployment-name={}",
        fixture.old
    );
    let is_marked =
        |machine: &Value| machine["metadata"]["annotations"].to_string().contains("delete-machine");
    fixture.here.cluster.api().get(&path)["items"]
        .as_array()
        .unwrap()
        .iter()
        .map(is_marked)
        .collect()
}
