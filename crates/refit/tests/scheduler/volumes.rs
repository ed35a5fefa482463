//! Claims that wait for their first consumer, with Kubernetes' own volume controller.

use refit_testkit::{Cluster, Version, eventually};
use serde_json::{Value, json};

use crate::fixture::{Fixture, HOSTNAME, TIMEOUT, node, pod_with, with};
use crate::proxy::{RecordingProxy, refusal};

const SELECTED_NODE: &str = "volume.kubernetes.io/selected-node";

pub(crate) fn claim(name: &str, class: &str) -> Value {
    let spec = json!({"storageClassName": class, "accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}});
    json!({"apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": {"namespace": "default", "name": name}, "spec": spec})
}

pub(crate) fn mounting(claim: &str) -> Value {
    json!({"volumes": [{"name": "data", "persistentVolumeClaim": {"claimName": claim}}]})
}

fn class(name: &str, provisioner: &str) -> Value {
    json!({"apiVersion": "storage.k8s.io/v1", "kind": "StorageClass", "metadata": {"name": name}, "provisioner": provisioner, "volumeBindingMode": "WaitForFirstConsumer"})
}

fn volume(name: &str, class: &str, node: &str) -> Value {
    let term = json!({"matchExpressions": [{"key": HOSTNAME, "operator": "In", "values": [node]}]});
    json!({"apiVersion": "v1", "kind": "PersistentVolume", "metadata": {"name": name}, "spec": {
        "storageClassName": class,
        "capacity": {"storage": "1Gi"},
        "accessModes": ["ReadWriteOnce"],
        "local": {"path": format!("/disks/{name}")},
        "nodeAffinity": {"required": {"nodeSelectorTerms": [term]}},
    }})
}

#[test]
fn claims_are_bound_or_provisioned_before_their_pods() {
    let fixture = Fixture::with_controllers(
        Cluster::builder(Version::V1_34),
        "persistentvolume-binder-controller",
    );
    fixture.store_all(&[
        node("a", 4),
        node("b", 4),
        class("local", "kubernetes.io/no-provisioner"),
        class("made", "example.com/disk"),
    ]);
    let proxy = RecordingProxy::to(&fixture);
    let hasty = json!({"schedulerName": "hasty", "pluginConfig": [{"name": "VolumeBinding", "args": {"bindTimeoutSeconds": 1}}]});
    let _scheduler = fixture.scheduler_at(proxy.kubeconfig(), json!({"profiles": [{}, hasty]}));
    each_claim_gets_a_volume_of_its_own(&fixture, &proxy);
    a_provisioner_may_give_up_and_be_asked_again(&fixture);

    let owner = json!({"apiVersion": "v1", "kind": "Pod", "name": "heir", "uid": "of-an-earlier-pod", "controller": true});
    fixture.store(&with(
        claim("heir-scratch", "made"),
        json!({"metadata": {"ownerReferences": [owner]}}),
    ));
    let scratch = json!({"name": "scratch", "ephemeral": {"volumeClaimTemplate": {"spec": claim("", "made")["spec"]}}});
    fixture.store(&pod_with("heir", 0, json!({"volumes": [scratch]})));
    fixture.await_condition("heir", "was not created for pod default/heir");

    fixture.store(&claim("never", "made"));
    fixture.store(&pod_with(
        "hasty",
        0,
        with(mounting("never"), json!({"schedulerName": "hasty"})),
    ));
    fixture.await_condition("hasty", "binding volumes: context deadline exceeded");
}

fn each_claim_gets_a_volume_of_its_own(fixture: &Fixture, proxy: &RecordingProxy) {
    let names = ["one", "two", "three"];
    fixture.store_all(&names.map(|name| pod_with(name, 0, mounting(name))));
    fixture.await_condition("one", r#"persistentvolumeclaim "one" not found"#);
    fixture.store_all(&names.map(|name| claim(name, "local")));
    fixture.await_condition("one", "didn't find available persistent volumes to bind");

    proxy.once("persistentvolumes/on-a", |_| Some(refusal(403)));
    fixture.store_all(&[
        volume("on-a", "local", "a"),
        volume("on-b", "local", "b"),
        volume("also-on-b", "local", "b"),
    ]);
    for name in names {
        let node = fixture.await_bound(name);
        let volume = fixture.fetch(&claim(name, "local"))["spec"]["volumeName"].take();
        assert!(
            volume.as_str().unwrap().ends_with(&format!("on-{node}")),
            "{name} is on {node} with {volume}"
        );
    }
    assert_eq!(proxy.count("persistentvolumes/on-a"), 2);
}

fn a_provisioner_may_give_up_and_be_asked_again(fixture: &Fixture) {
    let data = fixture.store(&claim("data", "made"));
    fixture.store_all(&["first", "sharer"].map(|name| pod_with(name, 0, mounting("data"))));
    let selected = || {
        eventually("a selected node", TIMEOUT, || {
            fixture.fetch(&data)["metadata"]["annotations"][SELECTED_NODE]
                .as_str()
                .map(str::to_owned)
        })
    };
    selected();
    fixture.patch_object(&data, &json!({"metadata": {"annotations": {SELECTED_NODE: null}}}));
    eventually("the failure", TIMEOUT, || {
        let events = [
            fixture.events("first", "FailedScheduling"),
            fixture.events("sharer", "FailedScheduling"),
        ]
        .concat();
        events
            .iter()
            .any(|event| event["note"].to_string().contains("provisioning failed for PVC"))
            .then_some(())
    });

    let node = selected();
    assert_eq!(fixture.pod("first")["spec"]["nodeName"], Value::Null);
    let mut made = volume("made", "made", &node);
    made["spec"]["claimRef"] =
        json!({"namespace": "default", "name": "data", "uid": data["metadata"]["uid"]});
    fixture.store(&made);
    assert_eq!([fixture.await_bound("first"), fixture.await_bound("sharer")], [node.as_str(); 2]);
}
