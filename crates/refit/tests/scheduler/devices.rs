//! Device claims, with Kubernetes' own claim and eviction controllers.

use refit_testkit::{Cluster, Component, Scheduler, Version, eventually};
use serde_json::{Value, json};

use crate::fixture::{Fixture, TIMEOUT, condition, node, pod_with, with};
use crate::proxy::{RecordingProxy, refusal};

const DRIVER: &str = "gpu.example.com";

/// Makes objects of the device API, whose versions from this one on have the same shape.
#[derive(Clone, Copy)]
pub(crate) struct Gpus(pub &'static str);

impl Gpus {
    fn object(self, kind: &str, name: &str, spec: Value) -> Value {
        let namespace = kind.starts_with("ResourceClaim").then_some("default");
        let head = json!({"apiVersion": format!("resource.k8s.io/{}", self.0), "kind": kind, "metadata": {"namespace": namespace, "name": name}});
        with(head, Value::from_iter([("spec", spec)]))
    }

    pub(crate) fn class(self) -> Value {
        self.object(
            "DeviceClass",
            "gpu",
            json!({"config": [{"opaque": {"driver": DRIVER, "parameters": {"mode": "shared"}}}]}),
        )
    }

    pub(crate) fn slice(self, node: &str, count: usize) -> Value {
        let devices: Vec<Value> =
            (0..count).map(|index| json!({"name": format!("gpu-{index}")})).collect();
        let pool = json!({"name": node, "generation": 1, "resourceSliceCount": 1});
        self.object(
            "ResourceSlice",
            node,
            json!({"driver": DRIVER, "nodeName": node, "pool": pool, "devices": devices}),
        )
    }

    pub(crate) fn claim(self, name: &str, exactly: Value) -> Value {
        let request =
            json!({"name": "gpu", "exactly": with(json!({"deviceClassName": "gpu"}), exactly)});
        let config = json!({"requests": ["gpu"], "opaque": {"driver": DRIVER, "parameters": {"clock": "fast"}}});
        self.object(
            "ResourceClaim",
            name,
            json!({"devices": {"requests": [request], "config": [config]}}),
        )
    }
}

pub(crate) fn using(claim: &str) -> Value {
    json!({"resourceClaims": [{"name": "gpu", "resourceClaimName": claim}]})
}

fn start(version: Version) -> Fixture {
    let builder = Cluster::builder(version)
        .feature_gates("DynamicResourceAllocation=true,DRADeviceTaints=true");
    let builder = builder.flags(Component::ApiServer, &["--runtime-config=api/all=true"]);
    Fixture::with_controllers(builder, "resourceclaim-controller,device-taint-eviction-controller")
}

fn tolerant() -> Value {
    json!({"tolerations": [{"key": "example.com/overheated", "operator": "Exists", "effect": "NoExecute", "tolerationSeconds": 3600}]})
}

#[test]
fn claims_are_allocated_as_kube_scheduler_does_shared_and_freed() {
    let (fixture, gpus) = (start(Version::V1_34), Gpus("v1"));
    fixture.store_all(&[node("a", 4), node("b", 4), gpus.class(), gpus.slice("a", 1)]);
    let proxy = RecordingProxy::to(&fixture);
    let _ours = fixture.scheduler_at(proxy.kubeconfig(), json!({}));
    let theirs =
        Scheduler::start(&fixture.cluster, fixture.cluster.kubeconfig(), &json!({}), &[]).unwrap();
    let [upstream, own] = ["default-scheduler", "refit"].map(|scheduler| {
        let claim = fixture.store(&gpus.claim(scheduler, json!({})));
        let user = fixture.store(&pod_with(
            scheduler,
            0,
            with(using(scheduler), json!({"schedulerName": scheduler})),
        ));
        assert_eq!(fixture.await_bound(scheduler), "a");
        let mut written = fixture.fetch(&claim);
        assert_eq!(
            written["status"]["reservedFor"],
            json!([{"resource": "pods", "name": scheduler, "uid": user["metadata"]["uid"]}])
        );
        fixture.remove(&user);
        [written["metadata"]["finalizers"].take(), written["status"]["allocation"].take()]
    });
    assert_eq!(own, upstream);
    drop(theirs);

    // The pods come before their claim, and all but one find it being written.
    let sharers = ["one", "two", "three"].map(|name| pod_with(name, 0, using("shared")));
    fixture.store_all(&sharers);
    proxy.once("resourceclaims/shared/status", |_| Some(refusal(403)));
    let shared = fixture.store(&gpus.claim("shared", json!({})));
    assert_eq!(["one", "two", "three"].map(|name| fixture.await_bound(name)), ["a"; 3]);
    assert_eq!(fixture.fetch(&shared)["status"]["reservedFor"].as_array().unwrap().len(), 3);

    let template = json!({"spec": gpus.claim("", json!({}))["spec"]});
    fixture.store(&gpus.object("ResourceClaimTemplate", "gpu", template));
    fixture.store(&pod_with(
        "next",
        0,
        json!({"resourceClaims": [{"name": "gpu", "resourceClaimTemplateName": "gpu"}]}),
    ));
    fixture.await_condition("next", "cannot allocate all claims");
    sharers.iter().for_each(|pod| fixture.remove(pod));
    assert_eq!(fixture.await_bound("next"), "a");

    // Its node goes between the allocation and the bind.
    fixture.store_all(&[gpus.slice("b", 1), gpus.claim("stranded", json!({}))]);

    let api = fixture.clone();
    let gated =
        with(using("stranded"), json!({"schedulingGates": [{"name": "example.com/later"}]}));
    let sharer = json!({"resource": "pods", "name": "sharer", "uid": fixture.store(&pod_with("sharer", 0, gated))["metadata"]["uid"]});
    // As if another pod's attempt had been given up too.
    proxy.once("unlucky/binding", move |_| {
        let status = "/apis/resource.k8s.io/v1/namespaces/default/resourceclaims/stranded/status";
        api.strategic_patch(status, &json!({"status": {"reservedFor": [sharer]}}));
        api.remove(&node("b", 4));
        api.store_all(&[node("c", 4), gpus.slice("c", 1)]);
        Some(refusal(403))
    });
    fixture.store(&pod_with("unlucky", 0, using("stranded")));
    assert_eq!(fixture.await_bound("unlucky"), "c");
}

#[test]
fn a_tainted_device_loses_its_pods_unless_they_tolerate_it_and_gets_no_more() {
    for (version, gpus) in [(Version::V1_33, Gpus("v1beta2")), (Version::V1_34, Gpus("v1"))] {
        let fixture = start(version);
        fixture.store_all(&[node("a", 4), node("b", 4), gpus.class(), gpus.slice("a", 3)]);
        let _scheduler = fixture.scheduler();
        let run = |name: &str, exactly| {
            fixture.store(&gpus.claim(name, exactly));
            fixture.store(&pod_with(name, 0, using(name)));
        };
        run("tough", tolerant());
        run("delicate", json!({}));
        assert_eq!([fixture.await_bound("tough"), fixture.await_bound("delicate")], ["a"; 2]);

        let rule = json!({"deviceSelector": {"pool": "a"}, "taint": {"key": "example.com/overheated", "effect": "NoExecute"}});
        fixture.store(&Gpus("v1alpha3").object("DeviceTaintRule", "hot", rule));
        eventually("the eviction", TIMEOUT, || {
            fixture.pod("delicate")["metadata"]["deletionTimestamp"].as_str().map(drop)
        });
        assert_eq!(
            condition(&fixture.pod("delicate"), "DisruptionTarget")["reason"],
            "DeletionByDeviceTaintManager"
        );

        run("replacement", json!({}));
        fixture.await_condition("replacement", "cannot allocate all claims");
        fixture.store(&gpus.slice("b", 1));
        assert_eq!(fixture.await_bound("replacement"), "b");
        assert_eq!(fixture.pod("tough")["metadata"]["deletionTimestamp"], Value::Null);
    }
}
