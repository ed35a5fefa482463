//! What users' own tools see after a resize: revisions, and who owns which field.

use refit_testkit::App;
use serde_json::{Value, json};

use crate::fixture::{KINDS, LARGE, Refit, SMALL, resize};

#[test]
fn a_resize_is_a_revision_and_rollout_undo_returns_only_the_old_size() {
    let cases = KINDS.into_iter().flat_map(|kind| [(kind, None), (kind, Some("release 2"))]);
    cluster!().each(cases, |here, (kind, own_cause)| {
        let app = App::new(kind, "web").replicas(1);
        let (target, cause) = (app.target(), "kubernetes.io/change-cause");
        here.deploy(&app);
        let container = json!({"name": "app", "env": [{"name": "RELEASE", "value": "2"}]});
        let template = json!({"spec": {"containers": [container]}});
        here.patch(&app, &json!({"metadata": {"annotations": {cause: own_cause}}, "spec": {"template": template}}));
        here.await_ready(&app);

        here.refit(&resize(&app, LARGE)).exits(0);
        let history = here.kubectl(&format!("rollout history {target}"), "");
        let revisions: Vec<_> = history.lines().skip(2).filter(|line| !line.is_empty()).collect();
        assert_eq!(revisions.len(), 3, "{history}");
        assert!(revisions[1].contains(own_cause.unwrap_or("<none>")), "{history}");
        assert!(revisions[2].contains("refit resize to app: cpu request 8m"), "{history}");
        // Otherwise the next release would be labelled as a resize too.
        assert!(own_cause.is_some() || here.get(&app)["metadata"]["annotations"][cause].is_null());

        here.kubectl(&format!("rollout undo {target}"), "");
        here.assert_settled(&app, SMALL);
        let is_release_2 = |pod: &Value| pod["spec"]["containers"][0]["env"][0]["value"] == "2";
        assert!(here.pods(&app).values().all(is_release_2));
    });
}

#[test]
fn a_server_side_apply_that_drops_a_field_removes_it_after_a_resize() {
    let cases = KINDS.into_iter().flat_map(|kind| [(kind, false), (kind, true)]);
    cluster!().each(cases, |here, (kind, by_rollout)| {
        let app = App::new(kind, "web").replicas(1);
        let pace = match kind {
            "DaemonSet" => json!({"updateStrategy": {"rollingUpdate": {"maxUnavailable": 2}}}),
            _ => json!({}),
        };
        here.kubectl(
            "apply --server-side -f -",
            &here.manifest(&app.clone().spec(pace)).to_string(),
        );
        here.await_ready(&app);
        // A Guaranteed pod is of another QoS class, which takes a rollout.
        let guaranteed = "--requests cpu=200m,memory=32Mi --limits cpu=200m --allow-restart";
        let sizes = if by_rollout { guaranteed.to_owned() } else { LARGE.flags() };
        here.refit(&format!("resize {} {sizes} --yes", app.target())).exits(0);

        let unlimited = json!({"requests": {"cpu": "5m", "memory": "8Mi"}});
        here.kubectl(
            "apply --server-side -f -",
            &here.manifest(&app.clone().resources(unlimited.clone())).to_string(),
        );
        let workload = here.get(&app);
        assert_eq!(workload["spec"]["template"]["spec"]["containers"][0]["resources"], unlimited);
        assert_ne!(workload["spec"]["updateStrategy"]["rollingUpdate"]["maxUnavailable"], 2);
        assert!(!workload["metadata"].to_string().contains("refit.dev"), "{workload}");
    });
}
