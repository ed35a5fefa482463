//! A credential that expires, and watches and rights that are taken away.

use std::sync::Arc;
use std::thread;
use std::time::{Duration, SystemTime};

use refit_testkit::{Exchange, ExecPlugin, Interceptor, Proxy, Reply, eventually};
use serde_json::{Value, json};

use crate::fixture::{Fixture, Replica, TIMEOUT, node, pod, pod_with};
use crate::proxy::{RecordingProxy, refusal};

const FLAGS: [&str; 2] = ["--leader-elect=false", "--as=scheduler"];
const VERBS: [&str; 6] = ["create", "get", "list", "watch", "patch", "delete"];

/// Long enough for a pod to be bound, if it were going to be.
const LONG_ENOUGH_TO_BIND: Duration = Duration::from_secs(2);

#[track_caller]
fn await_probes(scheduler: &Replica, status: u16, words: &str) {
    for path in ["/livez", "/healthz", "/readyz"] {
        eventually(&format!("{path} to say {words}"), TIMEOUT, || {
            let (code, body) = scheduler.client.send("GET", path, "text/plain", None).ok()?;
            (code == status && body.as_str()?.contains(words)).then_some(())
        });
    }
}

#[test]
fn a_plugins_certificate_is_renewed_for_watches_and_writes() {
    let fixture = Fixture::start();
    fixture.store(&node("only", 2));
    let expiry = SystemTime::now() + Duration::from_secs(8);
    let plugin = ExecPlugin::new(&[expiry, expiry + Duration::from_hours(1)].map(|expiry| {
        let [certificate, key] = fixture.cluster.certificate_until(expiry);
        json!({"clientCertificateData": certificate, "clientKeyData": key})
    }));
    let _scheduler =
        fixture.scheduler_at(&fixture.cluster.kubeconfig_with_user(&plugin.user()), json!({}));
    fixture.store(&pod("before", 100));
    fixture.await_bound("before");

    // A watch that is open outlives its credential.
    let left = expiry.duration_since(SystemTime::now()).unwrap_or_default();
    let _server = fixture.cluster.restart_api_server(left);
    fixture.store(&pod("after", 100));
    fixture.await_bound("after");
    assert!(plugin.runs().len() >= 2);
}

#[test]
fn nothing_is_decided_while_a_watch_is_broken_or_binds_are_forbidden() {
    let fixture = Fixture::start();
    fixture.store_all(&[node("only", 2), pod("first", 0)]);
    fixture.grant("scheduler", &VERBS);
    let proxy = RecordingProxy::to(&fixture);
    let scheduler = fixture.replica(proxy.kubeconfig(), json!({}), &FLAGS);
    fixture.await_bound("first");

    proxy.refuse_watches(Some("/nodes"));
    await_probes(&scheduler, 500, "cannot watch nodes");
    fixture.remove(&node("only", 2));
    fixture.store_all(&[node("other", 2), pod("second", 2000)]);
    thread::sleep(LONG_ENOUGH_TO_BIND);
    assert_eq!(proxy.count("second/binding"), 0);
    proxy.refuse_watches(None);
    assert_eq!(fixture.await_bound("second"), "other");
    await_probes(&scheduler, 200, "ok");

    fixture.grant("scheduler", &VERBS[1..]);
    await_probes(&scheduler, 500, "lacks an RBAC right");
    fixture.store(&pod_with("preemptor", 2000, json!({"priority": 10})));
    thread::sleep(LONG_ENOUGH_TO_BIND);
    assert_eq!(fixture.pod("second")["metadata"]["deletionTimestamp"], Value::Null);
    fixture.grant("scheduler", &VERBS);
    fixture.await_event("second", "Preempted");
    await_probes(&scheduler, 200, "ok");
}

#[test]
fn only_pods_with_device_claims_wait_for_the_device_api() {
    let fixture = Fixture::start();
    let claim = json!({"apiVersion": "resource.k8s.io/v1", "kind": "ResourceClaim", "metadata": {"namespace": "default", "name": "none"}, "spec": {}});
    let claims = json!({"resourceClaims": [{"name": "none", "resourceClaimName": "none"}]});
    fixture.store_all(&[node("only", 2), claim, pod("plain", 100), pod_with("user", 100, claims)]);
    let proxy = RecordingProxy::to(&fixture);
    proxy.refuse_watches(Some("/resourceslices"));
    let scheduler = fixture.scheduler_at(proxy.kubeconfig(), json!({}));

    fixture.await_bound("plain");
    fixture.await_condition("user", "cannot watch resourceslices");
    await_probes(&scheduler, 200, "ok");
    proxy.refuse_watches(None);
    fixture.await_bound("user");
}

#[test]
fn a_watch_that_expires_after_every_list_fails_the_probes() {
    struct AlwaysExpired;

    impl Interceptor for AlwaysExpired {
        fn before(&self, request: &Exchange) -> Option<Reply> {
            let is_hit = request.path.ends_with("/nodes") && request.query.contains("watch=");
            is_hit.then(|| refusal(410))
        }
    }

    let fixture = Fixture::start();
    let proxy = Proxy::start(&fixture.cluster, Arc::new(AlwaysExpired)).unwrap();
    let scheduler = fixture.scheduler_at(proxy.kubeconfig(), json!({}));
    eventually("the liveness probe to fail", TIMEOUT, || {
        let reply = scheduler.client.send("GET", "/livez", "text/plain", None).ok();
        reply.filter(|(_, body)| body == "failing: it cannot watch nodes\n")
    });
}
