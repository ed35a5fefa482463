//! Summaries and grouping, the output formats, `--check`, and kubectl's habits.

use std::io::Write;

use insta::assert_snapshot;
use serde_json::{Value, json};

use crate::{Run, SHOP, refit, shop};

const NAMES: [&str; 12] = [
    "ads",
    "cart",
    "checkout",
    "currency",
    "email",
    "frontend",
    "load",
    "payment",
    "products",
    "recommend",
    "redis",
    "shipping",
];

/// The example with twelve copies of `web` and its HPA for workloads, all from one Helm release.
/// The first three request 200m and not 100m, and the last two have two pods and not three.
fn twelve_deployments(edit: impl Fn(&mut Value)) -> String {
    let shop: Value = serde_json::from_str(&shop()).unwrap();
    let all = || shop["items"].as_array().unwrap().iter();
    let is_kept = |it: &&Value| it["kind"] == "Node" || it["kind"] == "SnapshotInfo";
    let mut items: Vec<Value> = all().filter(is_kept).cloned().collect();
    for node in items.iter_mut().filter(|it| it["kind"] == "Node") {
        node["status"]["allocatable"]["cpu"] = json!("4");
    }
    for (index, name) in NAMES.iter().enumerate() {
        let is_web =
            |it: &&Value| it["metadata"]["name"].as_str().is_some_and(|it| it.starts_with("web"));
        for object in all().filter(is_web) {
            let mut text = object.to_string().replace("web", name);
            if index < 3 {
                text = text.replace("100m", "200m");
            }
            if index >= 10 {
                text = text.replace(r#""replicas":3"#, r#""replicas":2"#);
            }
            let mut copy: Value = serde_json::from_str(&text).unwrap();
            if copy["kind"] == "Deployment" {
                copy["metadata"]["labels"]["app.kubernetes.io/managed-by"] = json!("Helm");
                copy["metadata"]["annotations"] = json!({"meta.helm.sh/release-name": "boutique"});
            }
            edit(&mut copy);
            if index < 10 || copy["spec"]["nodeName"] != "general-3" {
                items.push(copy);
            }
        }
    }
    json!({"apiVersion": "v1", "kind": "List", "items": items}).to_string()
}

fn on_twelve(command: &str) -> Run {
    refit(&format!("{command} -n shop --from -"), &twelve_deployments(|_| {}))
}

/// Reads YAML in kubectl's dialect, where `on` is true and `0644` is octal.
fn read_yaml(run: &Run) -> Value {
    assert!(!run.stdout.starts_with('{'), "{}", run.stdout);
    let mut file = tempfile::NamedTempFile::new().unwrap();
    file.write_all(run.stdout.as_bytes()).unwrap();
    refit_files::read_document(file.path()).unwrap()
}

/// That reader drops a field that is null, as the API server does.
fn without_nulls(value: Value) -> Value {
    match value {
        Value::Array(items) => items.into_iter().map(without_nulls).collect(),
        Value::Object(fields) => {
            let set = fields.into_iter().filter(|(_, value)| !value.is_null());
            set.map(|(key, value)| (key, without_nulls(value))).collect()
        }
        other => other,
    }
}

#[test]
fn twelve_deployments_fit_a_screen_and_wide_has_the_rest() {
    let command = "resize deploy --all --requests cpu=50m";
    let brief = on_twelve(command).exits(0).stdout;
    assert!(brief.lines().count() <= 32, "{brief}");
    assert_snapshot!("twelve_deployments", brief);

    let wide = on_twelve(&format!("{command} -o wide")).exits(0).stdout;
    assert!(!wide.contains(" more\n") && !wide.contains("each of"), "{wide}");
    for name in NAMES {
        for detail in [
            "pod/NAME-7d4b9c6f5-2xkqp",
            "deployment/NAME: pause",
            "for deployment/NAME",
            "HPA NAME",
        ] {
            assert!(wide.contains(&detail.replace("NAME", name)), "{detail} of {name}: {wide}");
        }
    }

    let plan = on_twelve(&format!("{command} -o json")).json();
    assert_eq!(plan["steps"].as_array().unwrap().len(), 48);
    assert_eq!(plan["summary"]["objects"], 12);
    // Nine pods give up 150m each, and 25 give up 50m.
    assert_eq!(plan["summary"]["requests"], json!({"cpu": "-2600m", "memory": "0"}));
}

#[test]
fn the_summary_counts_each_pod_from_its_own_size_and_no_new_limit() {
    let drifted = twelve_deployments(|object| {
        if object["metadata"]["name"] == "email-7d4b9c6f5-2xkqp" {
            *object = serde_json::from_str(&object.to_string().replace("100m", "130m")).unwrap();
        }
    });
    let plan = refit("resize deploy/email --requests cpu=150m -n shop --from - -o json", &drifted);
    assert_eq!(plan.json()["summary"]["requests"]["cpu"], "120m");

    let plan = refit(&format!("resize deploy/search --limits cpu=2 -o json {SHOP}"), "");
    assert_eq!(plan.json()["summary"]["limits"]["cpu"], "0");
}

#[test]
fn a_large_drain_is_counted_and_its_moves_are_grouped() {
    assert_snapshot!("large_drain", on_twelve("drain general-1").exits(0).stdout);
}

#[test]
fn every_object_is_named_that_is_blocked_or_loses_data() {
    let scratch = twelve_deployments(|object| {
        if object["kind"] == "Pod" {
            object["spec"]["volumes"] = json!([{"name": "tmp", "emptyDir": {}}]);
            object["spec"]["containers"][0]["volumeMounts"] =
                json!([{"name": "tmp", "mountPath": "/tmp"}]);
        }
    });
    for (flag, code, title) in [("", 3, "Blockers"), ("--delete-emptydir-data", 0, "Warnings")] {
        let plan = refit(&format!("drain general-1 {flag} --from -"), &scratch).exits(code).stdout;
        let findings = plan.split_once(title).unwrap().1;
        assert_eq!(findings.matches("the data in volume tmp is lost").count(), 1, "{plan}");
        assert!(NAMES.iter().all(|name| findings.contains(name)), "{plan}");
    }
}

#[test]
fn every_claim_is_named_that_grows() {
    let mut shop: Value = serde_json::from_str(&shop()).unwrap();
    let items = shop["items"].as_array_mut().unwrap();
    let claim = items.iter().find(|it| it["kind"] == "PersistentVolumeClaim").unwrap().to_string();
    let copy = |name: &&str| claim.replace("data-db-0", name).replace(r#""db""#, r#""copy""#);
    items.extend(NAMES.iter().map(|name| serde_json::from_str::<Value>(&copy(name)).unwrap()));
    let plan = refit("expand pvc -l app=copy --by +50% -n shop --from -", &shop.to_string());
    assert_snapshot!("twelve_claims", plan.exits(0).stdout);
}

#[test]
fn yaml_holds_what_json_holds_whatever_the_names_look_like() {
    for name in
        ["on", "no", "y", "0644", "1e3", "1_000", "12:30", "2026-01-01", "~", r"a: b\u0085#"]
    {
        let cluster = shop().replace("general-1", name).replace("zone-a", name);
        for command in
            ["resize deploy/web --limits cpu=1", "migrate general --sizes Standard_D4s_v5"]
        {
            let run = |format| refit(&format!("{command} -n shop --from - -o {format}"), &cluster);
            let (json, yaml) = (run("json"), run("yaml"));
            assert!(json.stdout.contains("verdict"), "{}", json.stderr);
            assert_eq!(read_yaml(&yaml), without_nulls(json.json()), "{name}");
            assert!(!yaml.stdout.contains(&format!("node: {name}\n")), "{}", yaml.stdout);
        }
    }
}

#[test]
fn an_error_is_a_document_too_even_if_the_flags_do_not_parse() {
    for (arguments, expected) in [
        ("resize deploy/wbe --limits cpu=1", "did you mean web?"),
        ("resize deploy/web --limits cpu=lots", "is not a quantity"),
        ("resize deploy/web --cpu 1", "takes --requests cpu=250m"),
        ("resize deploy/web", "required arguments were not provided"),
        ("resize deploy/web --limits cpu=1 --request-timeout soon", "write a duration"),
        ("resise", "resize"),
    ] {
        let run = |format: &str| refit(&format!("{arguments} {SHOP} {format}"), "").exits(2);
        let document = run("-o json").json();
        let message = document["error"].as_str().unwrap();
        assert!(message.contains(expected) && !message.contains("Usage"), "{message}");
        assert_eq!(read_yaml(&run("--output=yaml")), document);
        assert_eq!(run("-yojson").json(), document);
        assert_eq!(run("-o wide").stdout, "");
    }
    assert!(refit("resize --help -o json", "").exits(0).stdout.starts_with("Change the cpu"));
}

#[test]
fn check_passes_only_a_plan_that_is_known_to_work() {
    for (command, without_check, with_check) in [
        ("resize deploy/web --limits cpu=1", 0, 0),
        ("expand sts/db --by 20%", 0, 0),
        ("drain general-1 --pod-selector app=web", 0, 0),
        ("drain batch-1", 3, 3),
        ("pool scale general --count 4", 0, 3),
    ] {
        refit(&format!("{command} {SHOP}"), "").exits(without_check);
        let run = refit(&format!("{command} --check {SHOP}"), "").exits(with_check);
        assert_eq!(run.stderr.contains("Check failed"), with_check == 3, "{}", run.stderr);
    }
}

#[test]
fn commas_part_targets_and_files() {
    let changed = |arguments: &str| {
        let plan = refit(&format!("{arguments} -o json {SHOP}"), "").json();
        let changes = plan["changes"].as_array().unwrap_or_else(|| panic!("{plan}")).iter();
        let mut names: Vec<_> = changes.map(|it| it["object"]["name"].as_str().unwrap()).collect();
        names.sort_unstable();
        names.join(" ")
    };
    for (targets, expected) in [
        ("deploy/web,sts/db", "db web"),
        ("deploy/web,search sts/db", "db search web"),
        ("deploy web,search,web,", "search web"),
    ] {
        assert_eq!(changed(&format!("resize {targets} --requests cpu=50m")), expected);
    }

    let (folder, shop) = (tempfile::tempdir().unwrap(), shop());
    let file = |name: &str, start: &str| {
        let line = shop.lines().find(|line| line.contains(start)).unwrap();
        let path = folder.path().join(name);
        std::fs::write(&path, line.trim_end_matches(',')).unwrap();
        path.display().to_string()
    };
    let (web, db) = (r#""Deployment","metadata":{"name":"web""#, r#""StatefulSet","metadata""#);
    assert_eq!(
        changed(&format!("apply -f {},{}", file("a.json", web), file("b.json", db))),
        "db web"
    );
    assert_eq!(changed(&format!("apply -f {}", file("c,d.json", web))), "web");
}
