//! The documented Role is enough, and a missing RBAC permission is reported before any write.

use std::path::PathBuf;

use refit_testkit::{App, Namespace, eventually};
use serde_json::json;

use crate::fixture::{LARGE, Refit, SMALL, TIMEOUT, resize};

const ROLE: &str = include_str!("../../../../examples/role.yaml");

/// The kubeconfig of a service account that has `role` here, and nothing else anywhere.
pub(crate) fn user_with(here: &Namespace, role: &str) -> PathBuf {
    here.kubectl("apply -f -", role);
    here.add("ServiceAccount", "sre", json!({}));
    here.kubectl(
        &format!("create rolebinding sre --role refit --serviceaccount {}:sre", here.name),
        "",
    );
    let kubeconfig =
        here.cluster.kubeconfig_with_token(here.kubectl("create token sre", "").trim());
    eventually("the binding", TIMEOUT, || {
        (here.start_as(&kubeconfig, "status", "").finish().code == Some(0)).then_some(())
    });
    kubeconfig
}

#[test]
fn rights_in_one_namespace_are_enough() {
    cluster!(OwnCluster).each(["Pod", "Deployment", "StatefulSet", "DaemonSet"], |here, kind| {
        let (app, user) = (App::new(kind, "web"), user_with(here, ROLE));
        let refit = |arguments: &str| here.start_as(&user, arguments, "").finish();
        here.deploy(&app);
        let containers = here.container_ids(&app);

        let plan = refit(&format!("{} -o json", resize(&app, LARGE))).exits(0).json();
        assert_eq!(
            (&plan["verdict"], &plan["unknowns"][0]["code"]),
            (&json!("unknown"), &json!("NodeRoom"))
        );
        here.assert_settled(&app, LARGE);
        refit("undo --yes").exits(0);
        here.assert_settled(&app, SMALL);
        assert_eq!(here.container_ids(&app), containers);
        let advice = refit("advise -o json").exits(0).json();
        assert_eq!(advice["workloads"][0]["object"]["kind"], kind);
        refit("advise -A").exits(3);
        refit("snapshot").exits(0).says("You may not list nodes");
    });
}

#[test]
fn a_missing_right_is_named_before_the_first_write() {
    let cases = [
        ("pods/resize", "patch pods/resize"),
        ("leases", "leases.coordination.k8s.io"),
        ("replicasets", "replicasets"),
    ];
    cluster!(OwnCluster).each(cases, |here, (resource, named)| {
        let app = App::new("Deployment", "web");
        here.deploy(&app);
        user_with(here, &ROLE.replace(resource, "nothing"));
        let as_user =
            format!("{} --as system:serviceaccount:{}:sre", resize(&app, LARGE), here.name);
        here.refit(&as_user).exits(3).says(named);
        assert_eq!(here.get(&app)["metadata"]["generation"], 1);
        assert!(here.list("ConfigMap", "refit.dev/journal").is_empty());
    });
}
