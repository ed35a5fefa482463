use refit_model::plan::Findings;
use refit_model::redact::{LAST_APPLIED, redact};
use refit_planner::apply::{DesiredChanges, Live};
use serde_json::{Value, json};

const CONTAINER: &str = "/spec/template/spec/containers/0";

fn manifest() -> Value {
    json!({
        "apiVersion": "apps/v1",
        "kind": "Deployment",
        "metadata": {"name": "web", "namespace": "shop"},
        "spec": {"replicas": 2, "strategy": {}, "template": {"spec": {
            "hostNetwork": false,
            "tolerations": [{"key": "a"}, {"key": "b"}],
            "containers": [{
                "name": "app",
                "image": "web:1",
                "env": [{"name": "A", "value": "hunter2"}, {"name": "B", "value": "2"}],
                "ports": [{"containerPort": 80}],
                "resources": {"requests": {"cpu": 0.5, "ephemeral-storage": "1024Mi"}},
            }],
        }}},
    })
}

/// The manifest as the server would hold it.
fn live() -> Value {
    let mut live = manifest();
    live["spec"]["strategy"]["type"] = "RollingUpdate".into();
    live["spec"]["template"]["metadata"]["annotations"]["kubectl.kubernetes.io/restartedAt"] =
        "now".into();
    live["spec"]["template"]["spec"].as_object_mut().unwrap().remove("hostNetwork");
    live["spec"]["template"]["spec"]["dnsPolicy"] = "ClusterFirst".into();
    let container = live.pointer_mut(CONTAINER).unwrap();
    container["imagePullPolicy"] = "IfNotPresent".into();
    container["ports"][0]["protocol"] = "TCP".into();
    container["resources"]["requests"] = json!({"cpu": "500m", "ephemeral-storage": "1Gi"});
    live
}

/// The live object as left by a client-side apply, and by a tool that keeps no record.
fn lives() -> [Value; 2] {
    let mut applied = live();
    applied["metadata"]["annotations"][LAST_APPLIED] = manifest().to_string().into();
    [applied, live()]
}

fn edited(path: &str, value: Value) -> Value {
    let mut manifest = manifest();
    let (parent, key) = path.rsplit_once('/').unwrap();
    manifest.pointer_mut(parent).unwrap()[key] = value;
    manifest
}

fn outcome(manifest: &Value, live: Value) -> (String, Vec<String>, Findings) {
    let mut findings = Findings::default();
    let mut desired = DesiredChanges::default();
    desired.compare(manifest, &Live::Found(live), &mut findings);
    let sizes = desired.resizes.first().map(|request| request.sizes.describe());
    let differences = findings
        .blockers
        .iter()
        .map(|found| found.message.replace("spec.template.spec.", ""))
        .collect();
    (sizes.unwrap_or_default(), differences, findings)
}

#[test]
fn defaults_and_spellings_are_no_difference() {
    for live in lives() {
        let (sizes, differences, _) = outcome(&manifest(), live);
        assert_eq!((sizes.as_str(), differences), ("", vec![]));
    }
}

#[test]
fn cpu_and_memory_become_a_resize() {
    let resources = json!({"requests": {"ephemeral-storage": "1Gi"}, "limits": {"memory": "1Gi"}});
    for live in lives() {
        let (sizes, differences, _) =
            outcome(&edited(&format!("{CONTAINER}/resources"), resources.clone()), live);
        assert_eq!(
            (sizes.as_str(), differences),
            ("app: no cpu request, memory limit 1Gi", vec![])
        );
    }
}

#[test]
fn every_other_difference_is_listed_without_its_value() {
    let (a, b) = (json!({"name": "A", "value": "hunter2"}), json!({"name": "B", "value": "2"}));
    let env = format!("{CONTAINER}/env");
    for (path, value, expected) in [
        ("/spec/replicas", json!(0), "spec.replicas would change from 2 to 0"),
        ("/metadata/labels", json!({"team": "a"}), "metadata.labels would be added"),
        (
            &env,
            json!([{"name": "A", "value": "hunter3"}, b]),
            "containers[app].env[A].value would change",
        ),
        (&env, json!([a]), "containers[app].env[B] would be removed"),
        (&env, json!([b, a]), "containers[app].env would be reordered"),
        (&format!("{CONTAINER}/ports"), Value::Null, "containers[app].ports would be removed"),
        ("/spec/template/spec/tolerations", json!([{"key": "a"}]), "tolerations would change"),
        (
            "/spec/template/spec/automountServiceAccountToken",
            json!(false),
            "automountServiceAccountToken would be added",
        ),
        (
            &format!("{CONTAINER}/resources/requests/ephemeral-storage"),
            json!("2Gi"),
            "containers[app].resources.requests.ephemeral-storage would change",
        ),
    ] {
        for live in lives() {
            assert_eq!(outcome(&edited(path, value.clone()), live).1, [expected]);
        }
    }
}

#[test]
fn a_secret_is_compared_by_its_encoded_data() {
    let secret = |field: &str, text: &str| json!({"apiVersion": "v1", "kind": "Secret", field: {"image": text}});
    let live = || secret("data", "aHVudGVyMg==");
    assert!(outcome(&secret("stringData", "hunter2"), live()).1.is_empty());
    assert_eq!(outcome(&secret("stringData", "hunter3"), live()).1, ["data.image would change"]);
}

#[test]
fn what_a_snapshot_leaves_out_is_unknown() {
    let mut live = live();
    redact(&mut live);
    let (_, differences, findings) = outcome(&manifest(), live);
    assert!(differences.is_empty());
    assert!(findings.unknowns[0].message.contains("env[A].value"));
}

#[test]
fn a_size_that_someone_else_added_stays() {
    let [mut applied, _] = lives();
    applied.pointer_mut(CONTAINER).unwrap()["resources"]["limits"] = json!({"cpu": "1"});
    assert_eq!(outcome(&manifest(), applied).0, "");
}
