//! What `-v` logs, and what it must not.

use std::sync::atomic::{AtomicBool, Ordering};

use refit_testkit::{Namespace, throttling};
use serde_json::json;

use super::control_plane;
use crate::intercept::refit_behind;
use crate::run::Running;

#[test]
fn each_request_and_wait_is_logged_to_standard_error() {
    let cluster = control_plane();
    let here = Namespace::create(&cluster);
    let is_first = AtomicBool::new(true);
    let run = refit_behind(&here, "-v status -o json", move |_| {
        is_first.swap(false, Ordering::Relaxed).then(|| throttling(1))
    });
    run.exits(0)
        .says(&format!(r#""method":"GET","path":"/api/v1/namespaces/{}/configmaps?"#, here.name))
        .says(r#""status":429,"duration":""#)
        .says(r#""message":"waiting for a retry of the request","delay":"1s""#)
        .says(r#""status":200,"duration":""#);

    let quiet = refit_behind(&here, "status -o json", |_| None);
    assert_eq!(run.stdout, quiet.exits(0).stdout);
    assert!(!quiet.to_string().contains("/configmaps"), "{quiet}");
}

#[test]
fn no_token_and_no_body_is_logged() {
    let cluster = control_plane();
    let here = Namespace::create(&cluster);
    let token = super::credentials::token(&here);
    here.kubectl("create configmap refit-x --from-literal=password=hunter2", "");
    here.kubectl("label configmap refit-x refit.dev/journal=x", "");
    let kubeconfig = cluster.kubeconfig_with_user(&json!({"token": token}));
    let run = Running::start(&kubeconfig, &format!("status -n {} -v", here.name), "").finish();
    let output = run.says("request method=GET path=/api/v1/").says("status=200").to_string();
    assert!(!output.contains(&token) && !output.contains("hunter2"), "{output}");
}
