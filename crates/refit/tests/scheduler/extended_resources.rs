//! Extended resources that a device class provides, on 1.34 with its feature gate on.

use refit_testkit::{Cluster, Scheduler, Version, eventually};
use serde_json::{Value, json};

use crate::devices::Gpus;
use crate::fixture::{Fixture, TIMEOUT, node, pod_with, with};
use crate::proxy::{RecordingProxy, refusal};

const GPU: &str = "example.com/gpu";
const CLAIMS: &str = "/apis/resource.k8s.io/v1/namespaces/default/resourceclaims";

fn asking(name: &str, scheduler: &str, counts: &[u32]) -> Value {
    let containers = counts.iter().enumerate().map(|(index, count)| {
        json!({"name": format!("c{index}"), "image": "example.com/app:1", "resources": {"limits": {"cpu": "10m", GPU: count}}})
    });
    pod_with(
        name,
        0,
        json!({"schedulerName": scheduler, "containers": containers.collect::<Value>()}),
    )
}

/// What the kubelet and the driver read: the pod's mappings and its claim. Also returns the claim's name.
fn written_for(fixture: &Fixture, pod: &str) -> (Value, String) {
    let pod = fixture.pod(pod);
    let status = &pod["status"]["extendedResourceClaimStatus"];
    let name = status["resourceClaimName"].as_str().unwrap();
    let claim = fixture.get(&format!("{CLAIMS}/{name}"));
    assert_eq!(claim["status"]["reservedFor"][0]["uid"], pod["metadata"]["uid"]);
    assert_eq!(claim["metadata"]["ownerReferences"][0]["uid"], pod["metadata"]["uid"]);
    let [annotations, finalizers] = ["annotations", "finalizers"].map(|it| &claim["metadata"][it]);
    let parts = json!([
        status["requestMappings"],
        annotations,
        finalizers,
        claim["spec"],
        claim["status"]["allocation"]
    ]);
    (parts, name.to_owned())
}

#[test]
fn a_claim_is_made_as_kube_scheduler_makes_it_and_survives_failed_writes() {
    let builder = Cluster::builder(Version::V1_34).feature_gates("DRAExtendedResource=true");
    let (fixture, gpus) = (
        Fixture::with_controllers(builder, "resourceclaim-controller,garbage-collector-controller"),
        Gpus("v1"),
    );
    let class = with(gpus.class(), json!({"spec": {"extendedResourceName": GPU}}));
    fixture.store_all(&[node("a", 4), node("bare", 4), class, gpus.slice("a", 3)]);
    let proxy = RecordingProxy::to(&fixture);
    let _ours = fixture.scheduler_at(proxy.kubeconfig(), json!({}));
    let theirs =
        Scheduler::start(&fixture.cluster, fixture.cluster.kubeconfig(), &json!({}), &[]).unwrap();
    let [upstream, own] = ["default-scheduler", "refit"].map(|scheduler| {
        let pod = fixture.store(&asking(scheduler, scheduler, &[1, 2]));
        assert_eq!(fixture.await_bound(scheduler), "a");
        let (written, claim) = written_for(&fixture, scheduler);
        fixture.remove(&pod);
        eventually("the devices to be freed", TIMEOUT, || {
            let claim = fixture.try_get(&format!("{CLAIMS}/{claim}"));
            claim.is_none_or(|claim| claim["status"]["allocation"].is_null()).then_some(())
        });
        written
    });
    assert_eq!(own, upstream);
    drop(theirs);

    // Each retry must find the claim of the attempt before, or the three devices would not do.
    for (name, refused) in
        [("one", "/resourceclaims"), ("two", "two/status"), ("three", "three/binding")]
    {
        proxy.once(refused, |_| Some(refusal(403)));
        fixture.store(&asking(name, "refit", &[1]));
        assert_eq!(fixture.await_bound(name), "a");
    }
    let mut devices = ["one", "two", "three"]
        .map(|pod| written_for(&fixture, pod).0[4]["devices"]["results"][0]["device"].to_string());
    devices.sort();
    assert_eq!(devices, ["\"gpu-0\"", "\"gpu-1\"", "\"gpu-2\""]);

    fixture.store(&asking("four", "refit", &[1]));
    fixture.await_condition("four", "cannot allocate all claims");
    let plugin = json!({"status": {"allocatable": {GPU: "1"}, "capacity": {GPU: "1"}}});
    fixture.store(&with(node("plugin", 4), plugin));
    assert_eq!(fixture.await_bound("four"), "plugin");
    assert_eq!(fixture.pod("four")["status"]["extendedResourceClaimStatus"], Value::Null);

    // Its node goes after the claim is written, and the only other has a device plugin.
    let api = fixture.clone();
    proxy.once("five/binding", move |_| {
        api.remove(&node("b", 4));
        api.remove(&asking("four", "refit", &[1]));
        Some(refusal(403))
    });
    fixture.store_all(&[node("b", 4), gpus.slice("b", 1)]);
    fixture.store(&asking("five", "refit", &[1]));
    assert_eq!(fixture.await_bound("five"), "plugin");
    assert_eq!(fixture.pod("five")["status"]["extendedResourceClaimStatus"], Value::Null);
}
