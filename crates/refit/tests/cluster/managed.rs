//! The restrictions of managed clusters, imposed by admission policies and RBAC on real Kubernetes.

use std::path::Path;

use refit_testkit::{App, Cluster, Namespace, NodeSpec, Version, can_run_kubelets, eventually};
use serde_json::{Value, json};

use crate::fixture::{Refit, TIMEOUT};
use crate::rights::user_with;

const ROLE: &str = include_str!("../../../../examples/role.yaml");
const KUBELET_READER: &str = include_str!("../../../../examples/kubelet-reader.yaml");
const POLICIES: &str = "/apis/admissionregistration.k8s.io/v1/validatingadmissionpolicies";
const BINDINGS: &str = "/apis/admissionregistration.k8s.io/v1/validatingadmissionpolicybindings";

/// Denies the writes to `resource` of `group` for which the CEL expression `allowed` is false.
pub(crate) fn deny(cluster: &Cluster, name: &str, (group, resource): (&str, &str), allowed: &str) {
    let rule = json!({"apiGroups": [group], "apiVersions": ["*"], "operations": ["CREATE", "UPDATE"], "resources": [resource]});
    let policy = json!({"matchConstraints": {"resourceRules": [rule]}, "validations": [{"expression": allowed, "message": "not here"}]});
    let binding = json!({"policyName": name, "validationActions": ["Deny"]});
    cluster.api().create(POLICIES, &json!({"metadata": {"name": name}, "spec": policy}));
    cluster.api().create(BINDINGS, &json!({"metadata": {"name": name}, "spec": binding}));
}

#[test]
fn a_cluster_that_restricts_node_edits_and_kubelet_access() {
    if !can_run_kubelets() {
        return;
    }
    let [old, new] = ["old", "new"].map(|name| NodeSpec::new(name, 1000, 1024));
    let cluster = Cluster::builder(Version::V1_34).node(old).node(new).start().unwrap();
    kubelets_are_asked_directly(&Namespace::create(&cluster));
    a_drain_finds_each_refused_write_before_its_first(&Namespace::create(&cluster));
}

fn kubelets_are_asked_directly(here: &Namespace) {
    let fixed = json!({"cpu": "100m", "memory": "128Mi"});
    let app = App::new("Pod", "fixed").resources(json!({"requests": fixed, "limits": fixed}));
    here.deploy(&app);
    user_with(here, ROLE);
    let account = format!("--serviceaccount {}:sre", here.name);
    here.kubectl("create clusterrole room --verb list --resource nodes,pods", "");
    here.kubectl(&format!("create clusterrolebinding room --clusterrole room {account}"), "");

    // Kubelets can be reached only from the cluster's own network.
    let plan = |flags: &str| {
        let command = format!(
            "resize pod/fixed -n {0} --as system:serviceaccount:{0}:sre --requests memory=96Mi --limits memory=96Mi --dry-run {flags}",
            here.name
        );
        let arguments: Vec<&str> = command.split_whitespace().collect();
        let process = here.cluster.host(Path::new(env!("CARGO_BIN_EXE_refit")), &arguments);
        eventually("a verdict", TIMEOUT, || {
            Some(process.log()).filter(|log| log.contains("Verdict"))
        })
    };
    let unknown = plan("");
    assert!(
        unknown.contains("cannot tell") && unknown.contains("examples/kubelet-reader.yaml"),
        "{unknown}"
    );

    let mut apply = here.cluster.kubectl();
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, KUBELET_READER).unwrap();
    assert!(apply.args(["apply", "-f"]).arg(file.path()).output().unwrap().status.success());
    here.kubectl(
        &format!("create clusterrolebinding ask --clusterrole refit-ask-kubelets {account}"),
        "",
    );
    let unverified = eventually("the hint", TIMEOUT, || {
        Some(plan("")).filter(|it| it.contains("--kubelet-insecure-tls"))
    });
    assert!(unverified.contains("cannot tell"), "{unverified}");
    eventually("the kubelet's answers", TIMEOUT, || {
        plan("--kubelet-insecure-tls").contains("Verdict: works").then_some(())
    });
    here.kubectl("delete pod fixed", "");
}

fn a_drain_finds_each_refused_write_before_its_first(here: &Namespace) {
    let api = here.cluster.api();
    let cordon_new =
        |is_on| api.merge_patch("/api/v1/nodes/new", &json!({"spec": {"unschedulable": is_on}}));
    let single = App::new("Deployment", "single")
        .replicas(1)
        .spec(json!({"strategy": {"type": "Recreate"}}));
    cordon_new(true);
    here.deploy(&App::new("Deployment", "web").replicas(1));
    here.deploy(&single);
    cordon_new(false);
    eventually("the taint to go", TIMEOUT, || {
        api.get("/api/v1/nodes/new")["spec"]["taints"].is_null().then_some(())
    });

    let drain = |flag: &str| here.refit(&format!("drain old --allow-downtime {flag}"));
    for (resource, allowed, write) in [
        (("", "nodes"), "object.spec == oldObject.spec", "cordon it"),
        (("", "pods"), "object.metadata.labels == oldObject.metadata.labels", "detach its pod"),
        (("", "pods/eviction"), "false", "evict its pod"),
        (("apps", "deployments"), "object.spec.replicas > 0", "scale it to 0"),
    ] {
        deny(here.cluster, "frozen", resource, allowed);
        eventually("the policy", TIMEOUT, || (drain("--dry-run").code == Some(3)).then_some(()));
        drain("--yes").exits(3).says(&format!("refuses to {write}")).says("not here");
        assert_eq!(api.get("/api/v1/nodes/old")["spec"]["unschedulable"], Value::Null);
        for kind in [BINDINGS, POLICIES] {
            api.delete(&format!("{kind}/frozen"));
        }
        eventually("the policy to go", TIMEOUT, || {
            (drain("--dry-run").code == Some(0)).then_some(())
        });
    }
    assert_eq!(here.get(&single)["metadata"]["generation"], 1);
    drain("--yes").exits(0);
}
