//! The scheduling queue: which changes requeue a pod, and the conditions and Events that it gets.

use refit_testkit::{Scheduler, eventually};
use serde_json::{Value, json};

use crate::fixture::{Fixture, HOSTNAME, TIMEOUT, condition, node, pod, pod_path, pod_with, with};
use crate::proxy::RecordingProxy;

const FAILURES: &str =
    r#"scheduler_schedule_attempts_total{profile="refit",result="unschedulable"}"#;
const UNSCHEDULABLE: &str = r#"scheduler_pending_pods{queue="unschedulable"}"#;

fn labelled(pod: Value, app: &str) -> Value {
    with(pod, json!({"metadata": {"labels": {"app": app}}}))
}

fn affinity(kind: &str, app: &str) -> Value {
    let term = json!({"topologyKey": HOSTNAME, "labelSelector": {"matchLabels": {"app": app}}});
    json!({"affinity": {kind: {"requiredDuringSchedulingIgnoredDuringExecution": [term]}}})
}

#[test]
fn a_change_wakes_the_pods_that_it_can_help_and_no_others() {
    let fixture = Fixture::start();
    let only = fixture.store(&node("only", 4));
    let on_it = |name, millicores, spec| {
        fixture.store(&pod_with(name, millicores, with(spec, json!({"nodeName": "only"}))))
    };
    let with_port = || json!({"containers": [{"name": "app", "image": "app", "ports": [{"containerPort": 80, "hostPort": 80}]}]});
    let (hog, listener) = (on_it("hog", 3000, json!({})), on_it("listener", 0, with_port()));
    let rival =
        fixture.store(&labelled(pod_with("rival", 0, json!({"nodeName": "only"})), "rival"));
    fixture.store_all(&[
        pod("roomy", 2000),
        pod("huge", 6000),
        pod("shrinking", 64_000),
        pod_with("ported", 0, with_port()),
        pod_with("picky", 0, json!({"nodeSelector": {"disk": "fast"}})),
        pod_with("lonely", 0, affinity("podAffinity", "friend")),
        pod_with("shy", 0, affinity("podAntiAffinity", "rival")),
        pod_with("gated", 0, json!({"schedulingGates": [{"name": "example.com/quota"}]})),
        pod_with("foreign", 0, json!({"schedulerName": "another"})),
    ]);
    let scheduler = fixture.scheduler();
    scheduler.await_metric(UNSCHEDULABLE, 7);
    assert_eq!(scheduler.metric(r#"scheduler_pending_pods{queue="gated"}"#), 1);
    assert_eq!(scheduler.metric(r#"scheduler_unschedulable_pods{plugin="NodeResourcesFit""#), 3);

    let resized = json!({"spec": {"containers": [{"name": "app", "resources": {"requests": {"cpu": "1m"}}}]}});
    let changes: [(&str, &dyn Fn()); 8] = [
        ("ported", &|| fixture.remove(&listener)),
        ("shy", &|| fixture.remove(&rival)),
        ("lonely", &|| drop(fixture.store(&labelled(pod("friend", 0), "friend")))),
        ("roomy", &|| fixture.remove(&hog)),
        ("picky", &|| {
            drop(fixture.patch_object(&only, &json!({"metadata": {"labels": {"disk": "fast"}}})))
        }),
        ("gated", &|| {
            drop(
                fixture
                    .merge_patch(&pod_path("gated"), &json!({"spec": {"schedulingGates": null}})),
            )
        }),
        ("shrinking", &|| drop(fixture.strategic_patch(&pod_path("shrinking/resize"), &resized))),
        ("huge", &|| drop(fixture.store(&node("large", 8)))),
    ];
    for (helped, change) in changes {
        assert_eq!(fixture.pod(helped)["spec"]["nodeName"], Value::Null);
        change();
        fixture.await_bound(helped);
        assert_eq!(scheduler.metric(FAILURES), 7, "another pod was woken with {helped}");
    }
    assert_eq!(fixture.pod("foreign")["status"]["conditions"], Value::Null);

    let nowhere = json!({"spec": {"unschedulable": true, "taints": [{"key": "new", "effect": "NoSchedule"}]}});
    let closed = fixture.store(&with(node("closed", 16), nowhere));
    fixture.store(&pod("patient", 12_000));
    fixture.await_condition("patient", "1 node(s) were unschedulable");
    fixture.patch_object(&closed, &json!({"spec": {"unschedulable": false}}));
    fixture.await_condition("patient", "1 node(s) had untolerated taint");
    fixture.patch_object(&closed, &json!({"spec": {"taints": null}}));
    assert_eq!(fixture.await_bound("patient"), "closed");
}

#[test]
fn conditions_and_events_are_those_of_kube_scheduler_beside_it() {
    let fixture = Fixture::start();
    fixture.store_all(&[
        node("small", 1),
        with(
            node("tainted", 8),
            json!({"spec": {"taints": [{"key": "a", "effect": "NoSchedule"}]}}),
        ),
    ]);
    let _theirs =
        Scheduler::start(&fixture.cluster, fixture.cluster.kubeconfig(), &json!({}), &[]).unwrap();
    let _ours = fixture.scheduler();
    for (name, millicores, reason) in
        [("large", 2000, "FailedScheduling"), ("small", 10, "Scheduled")]
    {
        let [ours, theirs] = ["refit", "default-scheduler"].map(|scheduler| {
            let name = format!("{name}-{scheduler}");
            fixture.store(&pod_with(&name, millicores, json!({"schedulerName": scheduler})));
            let event = eventually("an Event after the nodes are known", TIMEOUT, || {
                fixture
                    .events(&name, reason)
                    .into_iter()
                    .find(|event| !event["note"].to_string().contains("no nodes"))
            });
            let mut condition = eventually("the condition", TIMEOUT, || {
                Some(condition(&fixture.pod(&name), "PodScheduled")).filter(Value::is_object)
            });
            assert!(condition["lastTransitionTime"].take().is_string());
            let said = ["type", "action", "note", "reportingController"].map(|field| &event[field]);
            json!([condition, said]).to_string().replace(scheduler, "NAME")
        });
        assert_eq!(ours, theirs.replace("no new claims to deallocate, ", ""));
    }
    assert_eq!(fixture.await_condition("large-refit", "Insufficient cpu")["observedGeneration"], 1);
}

#[test]
fn profiles_score_by_their_own_strategies() {
    let fixture = Fixture::start();
    fixture.store_all(&[
        node("busy", 8),
        node("idle", 8),
        pod_with("resident", 4000, json!({"nodeName": "busy"})),
    ]);
    let packing = json!({
        "schedulerName": "packer",
        "plugins": {"score": {"enabled": [{"name": "NodeResourcesFit", "weight": 5}]}},
        "pluginConfig": [{"name": "NodeResourcesFit", "args": {"scoringStrategy": {"type": "MostAllocated"}}}],
    });
    let _scheduler =
        fixture.scheduler_at(fixture.cluster.kubeconfig(), json!({"profiles": [{}, packing]}));
    for (profile, expected) in [("packer", "busy"), ("refit", "idle")] {
        fixture.store(&pod_with(profile, 100, json!({"schedulerName": profile})));
        assert_eq!(fixture.await_bound(profile), expected);
    }
}

/// It compares the order of writes, not their times.
#[test]
fn thousands_of_unschedulable_pods_do_not_delay_one_that_fits() {
    const HOPELESS: u32 = 2000;
    let fixture = Fixture::start();
    let nodes = (0..200).map(|index| node(&format!("node-{index}"), 4));
    let hopeless = (0..HOPELESS).map(|index| pod(&format!("hopeless-{index}"), 5000 + index));
    fixture.store_all(&nodes.chain(hopeless).collect::<Vec<_>>());

    // At 50 requests a second, their statuses alone take 40 s.
    let proxy = RecordingProxy::to(&fixture);
    let limited =
        fixture.scheduler_at(proxy.kubeconfig(), json!({"clientConnection": {"qps": 50}}));
    limited.await_metric(UNSCHEDULABLE, HOPELESS.into());
    fixture.store(&pod("first", 100));
    let waiting = proxy.writes().len();
    fixture.await_bound("first");
    let overtaking = proxy
        .writes()
        .iter()
        .position(|write| write.ends_with("/binding"))
        .unwrap()
        .saturating_sub(waiting);
    assert!(overtaking < 200 && waiting < 1800, "{overtaking} writes went first, after {waiting}");
    drop(limited);

    let scheduler = fixture.scheduler();
    eventually("every status", TIMEOUT, || {
        let pods = fixture.get("/api/v1/pods?fieldSelector=spec.nodeName=");
        pods["items"]
            .as_array()?
            .iter()
            .all(|pod| condition(pod, "PodScheduled").is_object())
            .then_some(())
    });
    drop(scheduler);

    // A new leader has all of them to try again, and all are older than the pod that fits.
    fixture.store(&pod("second", 100));
    let proxy = RecordingProxy::to(&fixture);
    let scheduler = fixture.scheduler_at(proxy.kubeconfig(), json!({}));
    scheduler.await_metric(UNSCHEDULABLE, HOPELESS.into());
    scheduler.await_log("bound");
    let tried_first =
        scheduler.process.log().lines().take_while(|line| !line.contains("bound")).count();
    assert!(tried_first < 1000, "{tried_first} were tried first");
    assert_eq!(proxy.count("/status"), 0, "a status was written that had not changed");
}
