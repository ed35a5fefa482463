//! The causes of stuck pods that a test cluster cannot readily produce, and the timing of all.

use refit_model::Kind;
use refit_model::objects::{Selector, parse};
use refit_model::scheduling::{Explanations, Fit};
use refit_model::snapshot::VolumeUse;
use refit_planner::diagnosis::{Inquiry, diagnose};
use refit_planner::doctor;
use serde_json::{Value, json};

use crate::fixture::{Fixture, asking, deployment};

const NOW: &str = "2030-01-01T12:00:00Z";
const JUST_NOW: &str = "2030-01-01T11:59:58Z";
const LONG_AGO: &str = "2030-01-01T11:00:00Z";

fn cluster() -> Fixture {
    let mut fixture = Fixture::empty();
    fixture.info.taken_at = NOW.parse().ok();
    fixture.add_node("n1", json!({}));
    fixture
}

/// With a pod `p` on `n1`, whose container has that status.
fn with_pod(phase: &str, mut status: Value) -> Fixture {
    let mut fixture = cluster();
    status["name"] = "app".into();
    let pod = json!({
        "metadata": {"uid": "new", "creationTimestamp": LONG_AGO},
        "spec": asking("1m", json!({"nodeName": "n1"})),
        "status": {"phase": phase, "containerStatuses": [status]},
    });
    fixture.add(Kind::Pod, "p", pod);
    fixture
}

fn waiting(reason: &str, message: &str) -> Value {
    json!({"state": {"waiting": {"reason": reason, "message": message}}})
}

fn warn(fixture: &mut Fixture, about: &str, reason: &str, message: &str) {
    let (kind, name) = about.split_once('/').unwrap();
    let about = json!({"kind": kind, "namespace": "shop", "name": name});
    let event =
        json!({"type": "Warning", "involvedObject": about, "reason": reason, "message": message});
    fixture.add(Kind::Event, "event", event);
}

fn ask(fixture: &Fixture, targets: &[(Kind, &str)]) -> Explanations {
    let targets = targets.iter().map(|(kind, name)| (*kind, (*name).to_owned())).collect();
    let mut inquiry = Inquiry::new(Some("shop".into()), targets, Selector::default());
    for pod in fixture.objects.iter().filter(|object| object["kind"] == "Pod") {
        inquiry.inspect(&parse(pod).unwrap());
    }
    diagnose(fixture.cluster(), &inquiry).unwrap()
}

/// The only cause must read `Code object: message | fix` with `expected` in it.
#[track_caller]
fn assert_cause(fixture: &Fixture, expected: &str) {
    let all = ask(fixture, &[]);
    let [cause] = &all.causes[..] else { panic!("expected one cause: {all:#?}") };
    let text = format!("{} {}: {} | {}", cause.code, cause.object, cause.message, cause.fix);
    assert!(text.contains(expected) && !cause.fix.is_empty(), "{text}");
    assert!(all.pods.iter().all(|pod| pod.verdict != Fit::Fits) && !all.is_clean());
    assert!(!json!(all).to_string().contains("hunter2"), "{text}");
}

#[test]
fn a_container_that_waits_is_explained_by_its_status() {
    for (reason, message, expected) in [
        ("ErrImagePull", "failed to resolve reference: a:1: not found", "has no such image or tag"),
        ("ImagePullBackOff", "pull access denied, repository does not exist", "imagePullSecrets"),
        ("ErrImagePull", "429 Too Many Requests", "limits the rate"),
        (
            "ErrImagePull",
            r#"Get "https://a/b?sig=hunter2": i/o timeout"#,
            ": i/o timeout | let the",
        ),
        (
            "CreateContainerConfigError",
            "container has runAsNonRoot and image will run as root",
            "runAsUser",
        ),
        (
            "RunContainerError",
            r#"exec: "go hunter2": executable file not found"#,
            "correct its command",
        ),
        ("PostStartHookError", "hunter2", "postStart hook"),
        ("CreateContainerConfigError", r#"secret "a;b" not found"#, "create secret generic 'a;b'"),
    ] {
        assert_cause(&with_pod("Pending", waiting(reason, message)), expected);
    }
}

#[test]
fn a_pod_that_is_being_created_is_explained_by_its_events() {
    for (reason, message, expected) in [
        ("FailedAttachVolume", r#"Multi-Attach error for volume "v""#, "Recreate strategy"),
        (
            "FailedMount",
            "mount failed\nMounting arguments: -o pw=hunter2\nOutput: denied",
            "Output: denied",
        ),
        (
            "FailedMount",
            r#"for volume "c" : configmap references non-existent config key: k"#,
            "no key k",
        ),
        (
            "FailedCreatePodSandBox",
            r#"failed to setup network for sandbox "0a1b": no IP addresses"#,
            "Sandbox node/n1: failed to setup network for sandbox: no IP",
        ),
    ] {
        let mut fixture = with_pod("Pending", waiting("ContainerCreating", ""));
        warn(&mut fixture, "Pod/p", reason, message);
        assert_cause(&fixture, expected);

        fixture.object("event")["involvedObject"]["uid"] = "old".into();
        assert_cause(&fixture, "NotStarted");
    }
}

#[test]
fn a_pod_with_no_error_gets_time_to_start_and_to_stop() {
    for field in ["creationTimestamp", "deletionTimestamp"] {
        for (time, verdict) in [(JUST_NOW, Fit::Progressing), (LONG_AGO, Fit::Stuck)] {
            let mut fixture = with_pod("Pending", waiting("ContainerCreating", ""));
            fixture.object("p")["metadata"][field] = time.into();
            assert_eq!(ask(&fixture, &[(Kind::Pod, "p")]).pods[0].verdict, verdict);
            assert_eq!(ask(&fixture, &[]).pods.len(), usize::from(verdict == Fit::Stuck));
        }
    }
}

#[test]
fn a_crash_loop_counts_between_its_exits_until_it_has_recovered() {
    let after = |reason: &str, time: &str| {
        let exit =
            json!({"reason": reason, "exitCode": 137, "finishedAt": time, "message": "hunter2"});
        let status = json!({"ready": true, "restartCount": 4, "state": {"running": {}}, "lastState": {"terminated": exit}});
        with_pod("Running", status)
    };
    let mut fixture = after("Error", JUST_NOW);
    assert_cause(
        &fixture,
        "code 137, killed by SIGKILL | see why with `kubectl logs pod/p -c app --previous",
    );
    warn(&mut fixture, "Pod/p", "Unhealthy", "Liveness probe failed: hunter2: connection refused");
    assert_cause(&fixture, "is restarted: Liveness probe failed: connection refused");

    let recovered = ask(&after("OOMKilled", LONG_AGO), &[(Kind::Pod, "p")]);
    assert!(recovered.is_clean() && recovered.findings.warnings[0].message.contains("OOM-killed"));
}

#[test]
fn a_dead_node_comes_before_what_it_last_reported() {
    for status in [waiting("ErrImagePull", ""), json!({"ready": true, "state": {"running": {}}})] {
        let mut fixture = with_pod("Running", status);
        fixture.object("n1")["status"]["conditions"] =
            json!([{"type": "Ready", "status": "Unknown"}]);
        assert_cause(&fixture, "NodeUnreachable node/n1");
    }
}

#[test]
fn an_evicted_pod_and_a_deferred_resize_are_explained() {
    let mut fixture = with_pod("Failed", json!({}));
    fixture.object("p")["status"]["reason"] = "Evicted".into();
    assert_cause(&fixture, "PodFailed pod/p: it has failed: Evicted");

    let mut fixture = with_pod("Running", json!({"ready": true, "state": {"running": {}}}));
    fixture.object("p")["status"]["conditions"] =
        json!([{"type": "PodResizePending", "status": "True", "reason": "Deferred"}]);
    assert_cause(&fixture, "waits for room on node/n1");
}

#[test]
fn a_pending_pod_that_fits_is_stuck_if_its_scheduler_disagrees_or_is_silent() {
    let mut fixture = cluster();
    let pod = json!({"metadata": {"creationTimestamp": JUST_NOW}, "spec": asking("1m", json!({}))});
    fixture.add(Kind::Pod, "p", pod);
    assert_eq!(ask(&fixture, &[(Kind::Pod, "p")]).pods[0].verdict, Fit::Fits);
    fixture.object("p")["metadata"]["creationTimestamp"] = LONG_AGO.into();
    assert_cause(&fixture, "scheduler kube-scheduler has not looked at it");
    fixture.object("p")["status"] =
        json!({"conditions": [{"type": "PodScheduled", "status": "False"}]});
    assert_cause(&fixture, "last try failed");
}

#[test]
fn a_misspelt_claim_is_found_among_many() {
    let mut fixture = cluster();
    for index in 0..200 {
        fixture.add(Kind::PersistentVolumeClaim, &format!("cache-{index}"), json!({}));
        fixture.add(Kind::PersistentVolumeClaim, &format!("logs-{index}"), json!({}));
    }
    fixture.add(Kind::PersistentVolumeClaim, "data", json!({}));
    for typed in ["daat", "dtaa"] {
        let mut fixture = Fixture { objects: fixture.objects.clone(), ..cluster() };
        let volume = json!({"name": "d", "persistentVolumeClaim": {"claimName": typed}});
        fixture.add(Kind::Pod, "p", json!({"spec": asking("1m", json!({"volumes": [volume]}))}));
        assert_cause(&fixture, "did you mean data?");
    }
}

#[test]
fn an_unbound_claim_names_its_provisioner() {
    let mut fixture = cluster();
    let volumes =
        json!({"volumes": [{"name": "d", "persistentVolumeClaim": {"claimName": "data"}}]});
    fixture.add(Kind::Pod, "p", json!({"spec": asking("1m", volumes)}));
    assert_cause(&fixture, "MissingClaim persistentvolumeclaim/data");
    fixture.add(Kind::PersistentVolumeClaim, "data", json!({"spec": {"storageClassName": "fast"}}));
    fixture.add(Kind::StorageClass, "fast", json!({"provisioner": "disk.example"}));
    assert_cause(&fixture, "disk.example has not made its volume");
    warn(&mut fixture, "PersistentVolumeClaim/data", "ProvisioningFailed", "bad token=hunter2");
    assert_cause(&fixture, "disk.example cannot make its volume: bad token=");
}

#[test]
fn a_refusal_is_read_from_a_condition_or_predicted_from_the_template() {
    let spec = json!({"containers": [{"name": "app", "env": [{"name": "A", "value": "hunter2"}]}]});
    let mut fixture = cluster();
    fixture.objects.push(deployment("web", 2, &spec));
    fixture.add(Kind::ResourceQuota, "team", json!({"spec": {"hard": {"pods": "0"}}}));
    assert_cause(&fixture, "ResourceQuota team has 0 pods left");
    for (message, expected) in [
        (
            r#"admission webhook "a.example" denied the request: hunter2 is weak"#,
            "webhook/a.example",
        ),
        (
            r#"admission webhook "a.example" denied the request: validation error: no hunter2x"#,
            "(redacted) | read its reason with `kubectl describe",
        ),
        (r#"failed calling webhook "a.example": no endpoints available"#, "bring back the Service"),
        ("forbidden: failed quota: team: must specify requests.cpu", "requires requests.cpu"),
        (
            r#"pods "a" is forbidden: pod rejected: RuntimeClass "kata" not found"#,
            "runtimeclass/kata",
        ),
    ] {
        let failure = json!({"type": "ReplicaFailure", "status": "True", "message": message});
        fixture.object("web")["status"] = json!({"conditions": [failure]});
        assert_cause(&fixture, expected);
    }
}

#[test]
fn replicas_share_a_cause_and_its_fix_says_what_would_undo_it() {
    let mut fixture = cluster();
    fixture.add_deployment("web", &asking("1m", json!({})), &["n1", "n1"]);
    fixture.object("web")["metadata"]["annotations"] = json!({"meta.helm.sh/release-name": "shop"});
    fixture.object("web")["metadata"]["labels"] = json!({"app.kubernetes.io/managed-by": "Helm"});
    for pod in ["web-abc-0", "web-abc-1"] {
        let mut status = waiting("InvalidImageName", "");
        status["name"] = "app".into();
        fixture.object(pod)["status"] = json!({"containerStatuses": [status]});
    }
    assert_cause(
        &fixture,
        "app=IMAGE -n shop`; also commit the manifest change to the release's values",
    );
    assert_eq!(ask(&fixture, &[]).causes[0].pods.len(), 2);
}

#[test]
fn doctor_lists_volumes_that_are_short_of_space_or_inodes() {
    let mut fixture = cluster();
    fixture.add(Kind::StorageClass, "fast", json!({"allowVolumeExpansion": true}));
    for (name, used_bytes, inodes_used) in [("roomy", 84, 1), ("full", 91, 1), ("files", 1, 99)] {
        let bound = json!({"annotations": {"pv.kubernetes.io/bind-completed": "yes"}});
        let spec = json!({"storageClassName": "fast", "volumeName": name});
        fixture.add(Kind::PersistentVolumeClaim, name, json!({"metadata": bound, "spec": spec}));
        let used = VolumeUse { used_bytes, capacity_bytes: 100, inodes_used, inodes: 100 };
        fixture.info.volume_use.insert(format!("shop/{name}"), used);
    }
    let checks = doctor::volumes(&fixture.snapshot());
    assert_eq!(
        checks.iter().map(|check| &check.message).collect::<Vec<_>>(),
        [
            "pvc/files in shop has used 99% of its inodes",
            "pvc/full in shop has used 91% of its space"
        ]
    );
}
