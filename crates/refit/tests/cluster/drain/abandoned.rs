//! Drains that are killed and never resumed.

use std::path::Path;

use refit_testkit::{App, Tool, eventually, sample};
use serde_json::{Value, json};

use super::crashes::{count_writes, drain_command};
use super::node_pair::NodePair;
use crate::fixture::{Refit, TIMEOUT};
use crate::intercept::delete_system_lease;
use crate::kill::killed_after;
use crate::operator::{CHART, OperatorChecks};
use crate::run::signal;

const ARGO_CD_OPTIONS: &str = "argocd.argoproj.io/sync-options";

impl NodePair<'_> {
    /// Kills a drain of the old node once `is_due`, and returns the operation's ID.
    fn abandon_drain(&self, is_due: impl Fn() -> bool) -> String {
        let drain = self.start(&drain_command(&self.old));
        eventually("the moment to kill", TIMEOUT, || is_due().then_some(()));
        signal("KILL", drain.id());
        drain.finish();
        let (id, _) = self.latest_operation().unwrap();
        delete_system_lease(self.cluster, &id);
        id
    }

    /// An app whose replacement is never ready in time, and the name of its pod.
    fn deploy_slow_starter(&self) -> (App, String) {
        let node =
            json!([{"name": "NODE", "valueFrom": {"fieldRef": {"fieldPath": "spec.nodeName"}}}]);
        let probe = json!({"exec": {"command": ["test", "-e", "/tmp/ready"]}, "periodSeconds": 1, "timeoutSeconds": 20});
        let app = self
            .app("Deployment", "web", 1)
            .running("case $NODE in old*) touch /tmp/ready; esac")
            .container(json!({"env": node, "readinessProbe": probe}))
            .annotation(ARGO_CD_OPTIONS, "Delete=false");
        self.deploy_on_old(&[&app]);
        let pod = self.pods(&app).into_keys().next().unwrap();
        (app, pod)
    }

    /// Deletes the operation's journal, and aborts it using only the annotations that it left.
    fn lift_by_marks(&self, id: &str) {
        self.cluster
            .api()
            .delete(&format!("/api/v1/namespaces/refit-system/configmaps/refit-{id}"));
        let fix = format!("refit abort {id}");
        self.refit(&format!("status {id}")).exits(0).says(&format!("node/{}", self.old)).says(&fix);
        self.refit("doctor").says(&fix);
        self.refit(&format!("abort {id} --yes")).exits(0);
        assert!(!self.is_cordoned(&self.old));
        self.assert_scale_down_allowed();
    }
}

#[test]
fn after_a_kill_at_each_write_an_event_says_what_is_left_and_deleting_leaves_no_pod() {
    let cluster = drain_cluster!();
    let pair = &cluster.pair();
    let app = pair.app("Deployment", "web", 1);
    pair.deploy_on_old(&[&app]);
    let total = count_writes(pair, &pair.expose(app.clone()), || {});
    pair.kubectl("delete deployment web --cascade=foreground", "");
    for writes in sample(2..=total, 4) {
        pair.deploy_on_old(&[&app]);
        killed_after(pair, writes, &drain_command(&pair.old));
        let Some((id, _)) = pair.latest_operation() else { continue };
        for pod in pair.list("Pod", "!pod-template-hash") {
            let event = pair.await_event(pod["metadata"]["name"].as_str().unwrap(), "Detached");
            assert!(event.contains(&format!("refit abort {id} -n refit-system")), "{event}");
        }
        assert!(!pair.is_cordoned(&pair.old) || pair.cordon_events().contains(&id));

        pair.kubectl("delete deployment web", "");
        eventually(&format!("no pod, after {writes} writes"), TIMEOUT, || {
            pair.list("Pod", "").is_empty().then_some(())
        });
        delete_system_lease(pair.cluster, &id);
        pair.refit("abort --yes").exits(0);
        pair.cordon(&pair.old, false);
    }
}

#[test]
fn the_marks_alone_give_a_pod_back_as_it_was() {
    drain_cluster!().each(["recorded", "with a user's own owner", "named only"], |pair, case| {
        let (app, name) = pair.deploy_slow_starter();
        let patch = |changes: Value| {
            pair.cluster.api().strategic_patch(&pair.path("Pod", &name), &json!({"metadata": changes}))
        };
        let uid = pair.get(&app)["metadata"]["uid"].take();
        if case == "with a user's own owner" {
            let owner = json!({"apiVersion": "apps/v1", "kind": "Deployment", "name": "web", "uid": uid});
            patch(json!({"ownerReferences": [owner]}));
        }
        let marks = || {
            let mut metadata = pair.pod(&name).unwrap()["metadata"].take();
            metadata["ownerReferences"].as_array_mut().unwrap().sort_by_key(Value::to_string);
            ["labels", "annotations", "ownerReferences"].map(|field| metadata[field].take())
        };
        let before = marks();
        let id = pair.abandon_drain(|| pair.pods(&app).len() == 2);
        let [_, annotations, owners] = marks();
        assert_eq!(annotations[ARGO_CD_OPTIONS], "Delete=false,Prune=false");
        assert!(owners.as_array().unwrap().iter().any(|owner| owner["uid"] == uid), "{owners}");

        if case == "named only" {
            // The first release marked a pod with the operation's ID alone.
            let mut older: Value = annotations.as_object().unwrap().keys().map(|key| (key, ())).collect();
            older[ARGO_CD_OPTIONS] = "Delete=false".into();
            older["refit.dev/detached-by"] = json!(id);
            patch(json!({"annotations": older, "ownerReferences": [{"$patch": "delete", "uid": uid}]}));
        }
        pair.lift_by_marks(&id);
        assert_eq!(marks(), before);
        pair.assert_on(&app, &[&pair.old]);
    });
}

#[test]
fn the_marks_alone_scale_a_deployment_back_from_zero() {
    let cluster = drain_cluster!();
    let pair = cluster.pair();
    let app = pair
        .app("Deployment", "web", 1)
        .pre_stop(10)
        .spec(json!({"strategy": {"type": "Recreate"}}));
    pair.deploy_on_old(&[&app]);
    let id = pair.abandon_drain(|| pair.get(&app)["spec"]["replicas"] == 0);
    assert!(pair.await_event("web", "ScaledToZero").contains(&format!("refit abort {id}")));
    pair.lift_by_marks(&id);
    let deployment = pair.get(&app);
    assert_eq!(deployment["spec"]["replicas"], 1);
    assert_eq!(deployment["metadata"]["labels"], json!({"app": "web"}));
}

#[test]
fn the_operator_evicts_a_detached_pod_once_a_later_release_is_available() {
    let cluster = drain_cluster!();
    let pair = cluster.pair();
    let values = "image.repository=none,inPlace.enabled=false,volumes.enabled=true";
    let templates = "-s templates/namespace.yaml -s templates/rights.yaml";
    let rights = pair.run(Tool::Helm, &format!("template {CHART} --set {values} {templates}"));
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, rights).unwrap();
    let mut apply = pair.cluster.kubectl();
    apply.args(["apply", "--server-side", "-f", &format!("{CHART}/crds"), "-f"]).arg(file.path());
    assert!(apply.output().unwrap().status.success());

    let (app, pod) = pair.deploy_slow_starter();
    pair.abandon_drain(|| pair.pods(&app).len() == 2);
    let account = format!("system:serviceaccount:{}:refit", pair.name);
    let arguments = ["operator", "--features", "volumes", "--skip-crds", "--as", &account];
    let release = |script: &str| {
        let container = pair.manifest(&app.clone().running(script))["spec"]["template"].take();
        pair.patch(&app, &json!({"spec": {"template": container}}));
    };

    // A release that never gets ready leaves the old pod as the only one that serves.
    release("true");
    let operator = pair.cluster.host(Path::new(env!("CARGO_BIN_EXE_refit")), &arguments);
    eventually("the operator to lead", TIMEOUT, || {
        operator.log().contains("leading").then_some(())
    });
    std::thread::sleep(std::time::Duration::from_secs(2));
    assert!(pair.pods(&app).contains_key(&pod));

    release("touch /tmp/ready");
    pair.await_event(&pod, "DetachedPodEvicted");
    pair.assert_on(&app, &[&pair.new]);
    pair.refit("abort --yes").exits(0);
}
