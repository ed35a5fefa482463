//! Claims that wait for their first consumer, with Kubernetes' own volume controller.

use refit_testkit::{Cluster, Version, eventually};
use serde_json::{Value, json};

use crate::site::{HOSTNAME, PATIENCE, Site, node, pod_with, with};
use crate::wire::{Wire, refusal};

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
    let site = Site::with_controllers(
        Cluster::builder(Version::V1_34),
        "persistentvolume-binder-controller",
    );
    site.store_all(&[
        node("a", 4),
        node("b", 4),
        class("local", "kubernetes.io/no-provisioner"),
        class("made", "example.com/disk"),
    ]);
    let wire = Wire::to(&site);
    let hasty = json!({"schedulerName": "hasty", "pluginConfig": [{"name": "VolumeBinding", "args": {"bindTimeoutSeconds": 1}}]});
    let _scheduler = site.scheduler_at(wire.kubeconfig(), json!({"profiles": [{}, hasty]}));
    each_claim_gets_a_volume_of_its_own(&site, &wire);
    a_provisioner_may_give_up_and_be_asked_again(&site);

    let owner = json!({"apiVersion": "v1", "kind": "Pod", "name": "heir", "uid": "of-an-earlier-pod", "controller": true});
    site.store(&with(
        claim("heir-scratch", "made"),
        json!({"metadata": {"ownerReferences": [owner]}}),
    ));
    let scratch = json!({"name": "scratch", "ephemeral": {"volumeClaimTemplate": {"spec": claim("", "made")["spec"]}}});
    site.store(&pod_with("heir", 0, json!({"volumes": [scratch]})));
    site.await_verdict("heir", "was not created for pod default/heir");

    site.store(&claim("never", "made"));
    site.store(&pod_with("hasty", 0, with(mounting("never"), json!({"schedulerName": "hasty"}))));
    site.await_verdict("hasty", "binding volumes: context deadline exceeded");
}

fn each_claim_gets_a_volume_of_its_own(site: &Site, wire: &Wire) {
    let names = ["one", "two", "three"];
    site.store_all(&names.map(|name| pod_with(name, 0, mounting(name))));
    site.await_verdict("one", r#"persistentvolumeclaim "one" not found"#);
    site.store_all(&names.map(|name| claim(name, "local")));
    site.await_verdict("one", "didn't find available persistent volumes to bind");

    wire.once("persistentvolumes/on-a", |_| Some(refusal(403)));
    site.store_all(&[
        volume("on-a", "local", "a"),
        volume("on-b", "local", "b"),
        volume("also-on-b", "local", "b"),
    ]);
    for name in names {
        let node = site.await_bound(name);
        let volume = site.fetch(&claim(name, "local"))["spec"]["volumeName"].take();
        assert!(
            volume.as_str().unwrap().ends_with(&format!("on-{node}")),
            "{name} is on {node} with {volume}"
        );
    }
    assert_eq!(wire.count("persistentvolumes/on-a"), 2);
}

fn a_provisioner_may_give_up_and_be_asked_again(site: &Site) {
    let data = site.store(&claim("data", "made"));
    site.store_all(&["first", "sharer"].map(|name| pod_with(name, 0, mounting("data"))));
    let selected = || {
        eventually("a selected node", PATIENCE, || {
            site.fetch(&data)["metadata"]["annotations"][SELECTED_NODE].as_str().map(str::to_owned)
        })
    };
    selected();
    site.amend(&data, &json!({"metadata": {"annotations": {SELECTED_NODE: null}}}));
    eventually("the failure", PATIENCE, || {
        let events =
            [site.events("first", "FailedScheduling"), site.events("sharer", "FailedScheduling")]
                .concat();
        events
            .iter()
            .any(|event| event["note"].to_string().contains("provisioning failed for PVC"))
            .then_some(())
    });

    let node = selected();
    assert_eq!(site.pod("first")["spec"]["nodeName"], Value::Null);
    let mut made = volume("made", "made", &node);
    made["spec"]["claimRef"] =
        json!({"namespace": "default", "name": "data", "uid": data["metadata"]["uid"]});
    site.store(&made);
    assert_eq!([site.await_bound("first"), site.await_bound("sharer")], [node.as_str(); 2]);
}
