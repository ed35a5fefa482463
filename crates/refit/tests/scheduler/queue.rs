//! Who waits, who is woken by what, and what they are told.

use refit_testkit::{Scheduler, eventually};
use serde_json::{Value, json};

use crate::site::{HOSTNAME, PATIENCE, Site, condition, node, pod, pod_path, pod_with, with};
use crate::wire::Wire;

const FAILURES: &str =
    r#"scheduler_schedule_attempts_total{profile="refit",result="unschedulable"}"#;
const PARKED: &str = r#"scheduler_pending_pods{queue="unschedulable"}"#;

fn labelled(pod: Value, app: &str) -> Value {
    with(pod, json!({"metadata": {"labels": {"app": app}}}))
}

fn affinity(kind: &str, app: &str) -> Value {
    let term = json!({"topologyKey": HOSTNAME, "labelSelector": {"matchLabels": {"app": app}}});
    json!({"affinity": {kind: {"requiredDuringSchedulingIgnoredDuringExecution": [term]}}})
}

#[test]
fn a_change_wakes_the_pods_that_it_can_help_and_no_others() {
    let site = Site::start();
    let only = site.store(&node("only", 4));
    let on_it = |name, millicores, spec| {
        site.store(&pod_with(name, millicores, with(spec, json!({"nodeName": "only"}))))
    };
    let with_port = || json!({"containers": [{"name": "app", "image": "app", "ports": [{"containerPort": 80, "hostPort": 80}]}]});
    let (hog, listener) = (on_it("hog", 3000, json!({})), on_it("listener", 0, with_port()));
    let rival = site.store(&labelled(pod_with("rival", 0, json!({"nodeName": "only"})), "rival"));
    site.store_all(&[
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
    let scheduler = site.scheduler();
    scheduler.await_metric(PARKED, 7);
    assert_eq!(scheduler.metric(r#"scheduler_pending_pods{queue="gated"}"#), 1);
    assert_eq!(scheduler.metric(r#"scheduler_unschedulable_pods{plugin="NodeResourcesFit""#), 3);

    let resized = json!({"spec": {"containers": [{"name": "app", "resources": {"requests": {"cpu": "1m"}}}]}});
    let changes: [(&str, &dyn Fn()); 8] = [
        ("ported", &|| site.remove(&listener)),
        ("shy", &|| site.remove(&rival)),
        ("lonely", &|| drop(site.store(&labelled(pod("friend", 0), "friend")))),
        ("roomy", &|| site.remove(&hog)),
        ("picky", &|| drop(site.amend(&only, &json!({"metadata": {"labels": {"disk": "fast"}}})))),
        ("gated", &|| {
            drop(site.merge_patch(&pod_path("gated"), &json!({"spec": {"schedulingGates": null}})))
        }),
        ("shrinking", &|| drop(site.strategic_patch(&pod_path("shrinking/resize"), &resized))),
        ("huge", &|| drop(site.store(&node("large", 8)))),
    ];
    for (helped, change) in changes {
        assert_eq!(site.pod(helped)["spec"]["nodeName"], Value::Null);
        change();
        site.await_bound(helped);
        assert_eq!(scheduler.metric(FAILURES), 7, "another pod was woken with {helped}");
    }
    assert_eq!(site.pod("foreign")["status"]["conditions"], Value::Null);

    let nowhere = json!({"spec": {"unschedulable": true, "taints": [{"key": "new", "effect": "NoSchedule"}]}});
    let closed = site.store(&with(node("closed", 16), nowhere));
    site.store(&pod("patient", 12_000));
    site.await_verdict("patient", "1 node(s) were unschedulable");
    site.amend(&closed, &json!({"spec": {"unschedulable": false}}));
    site.await_verdict("patient", "1 node(s) had untolerated taint");
    site.amend(&closed, &json!({"spec": {"taints": null}}));
    assert_eq!(site.await_bound("patient"), "closed");
}

#[test]
fn conditions_and_events_are_those_of_kube_scheduler_beside_it() {
    let site = Site::start();
    site.store_all(&[
        node("small", 1),
        with(
            node("tainted", 8),
            json!({"spec": {"taints": [{"key": "a", "effect": "NoSchedule"}]}}),
        ),
    ]);
    let _theirs =
        Scheduler::start(&site.cluster, site.cluster.kubeconfig(), &json!({}), &[]).unwrap();
    let _ours = site.scheduler();
    for (name, millicores, reason) in
        [("large", 2000, "FailedScheduling"), ("small", 10, "Scheduled")]
    {
        let [ours, theirs] = ["refit", "default-scheduler"].map(|scheduler| {
            let name = format!("{name}-{scheduler}");
            site.store(&pod_with(&name, millicores, json!({"schedulerName": scheduler})));
            let event = eventually("an Event after the nodes are known", PATIENCE, || {
                site.events(&name, reason)
                    .into_iter()
                    .find(|event| !event["note"].to_string().contains("no nodes"))
            });
            let mut condition = eventually("the condition", PATIENCE, || {
                Some(condition(&site.pod(&name), "PodScheduled")).filter(Value::is_object)
            });
            assert!(condition["lastTransitionTime"].take().is_string());
            let said = ["type", "action", "note", "reportingController"].map(|field| &event[field]);
            json!([condition, said]).to_string().replace(scheduler, "NAME")
        });
        assert_eq!(ours, theirs.replace("no new claims to deallocate, ", ""));
    }
    assert_eq!(site.await_verdict("large-refit", "Insufficient cpu")["observedGeneration"], 1);
}

#[test]
fn profiles_score_by_their_own_strategies() {
    let site = Site::start();
    site.store_all(&[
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
        site.scheduler_at(site.cluster.kubeconfig(), json!({"profiles": [{}, packing]}));
    for (profile, expected) in [("packer", "busy"), ("refit", "idle")] {
        site.store(&pod_with(profile, 100, json!({"schedulerName": profile})));
        assert_eq!(site.await_bound(profile), expected);
    }
}

/// By the order of things, and not by the clock.
#[test]
fn thousands_of_unschedulable_pods_do_not_delay_one_that_fits() {
    const HOPELESS: u32 = 2000;
    let site = Site::start();
    let nodes = (0..200).map(|index| node(&format!("node-{index}"), 4));
    let hopeless = (0..HOPELESS).map(|index| pod(&format!("hopeless-{index}"), 5000 + index));
    site.store_all(&nodes.chain(hopeless).collect::<Vec<_>>());

    // At 50 requests a second, their statuses alone take 40 s.
    let wire = Wire::to(&site);
    let limited = site.scheduler_at(wire.kubeconfig(), json!({"clientConnection": {"qps": 50}}));
    limited.await_metric(PARKED, HOPELESS.into());
    site.store(&pod("first", 100));
    let waiting = wire.writes().len();
    site.await_bound("first");
    let overtaking = wire
        .writes()
        .iter()
        .position(|write| write.ends_with("/binding"))
        .unwrap()
        .saturating_sub(waiting);
    assert!(overtaking < 200 && waiting < 1800, "{overtaking} writes went first, after {waiting}");
    drop(limited);

    let scheduler = site.scheduler();
    eventually("every status", PATIENCE, || {
        let pods = site.get("/api/v1/pods?fieldSelector=spec.nodeName=");
        pods["items"]
            .as_array()?
            .iter()
            .all(|pod| condition(pod, "PodScheduled").is_object())
            .then_some(())
    });
    drop(scheduler);

    // A new leader has all of them to try again, and all are older than the pod that fits.
    site.store(&pod("second", 100));
    let wire = Wire::to(&site);
    let scheduler = site.scheduler_at(wire.kubeconfig(), json!({}));
    scheduler.await_metric(PARKED, HOPELESS.into());
    scheduler.await_log("bound");
    let tried_first =
        scheduler.guest.log().lines().take_while(|line| !line.contains("bound")).count();
    assert!(tried_first < 1000, "{tried_first} were tried first");
    assert_eq!(wire.count("/status"), 0, "a status was written that had not changed");
}
