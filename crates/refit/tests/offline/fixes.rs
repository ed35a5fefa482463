//! Provokes findings, does what their fixes say, and requires that it helps.
//!
//! The cases are in `tests/fixtures/fixes.json`. Each has a `code`, the `commands` that print it,
//! the `workloads` on three nodes, and `objects` that are added or merged into those of the same name.
//! With `accepted`, the flag only accepts a cost, which a warning with the same code must still name.

use std::fs;

use refit_testkit::merge;
use serde_json::{Value, json};

use crate::{ROOT, refit};

#[test]
fn following_a_fix_removes_its_finding() {
    let cases = fs::read_to_string(format!("{ROOT}/crates/refit/tests/fixtures/fixes.json"));
    let cases: Vec<Value> = serde_json::from_str(&cases.unwrap()).unwrap();
    let mut failures = Vec::new();
    for case in &cases {
        for command in list(&case["commands"]).iter().map(text) {
            if let Err(why) = follow(case, command) {
                failures.push(format!("{} of `refit {command}`: {why}", text(&case["code"])));
            }
        }
    }
    assert!(failures.is_empty(), "{}", failures.join("\n\n"));
}

fn follow(case: &Value, command: &str) -> Result<(), String> {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("manifest.json");
    let command = command.replace("MANIFEST", path.to_str().unwrap());
    let mut manifest = workload(&case["workloads"][0]).remove(0);
    let resources = "/spec/template/spec/containers/0/resources";
    if case["manifest"].is_object() {
        merge(manifest.pointer_mut(resources).unwrap(), case["manifest"].clone());
    }
    let snapshot = snapshot(case);
    let plan = |command: &str, manifest: &Value| {
        fs::write(&path, manifest.to_string()).unwrap();
        let namespace = if command.contains(" -n ") { "" } else { "-n shop" };
        let run = refit(&format!("{command} {namespace} --from - -o json"), &snapshot);
        match run.code {
            0 | 3 => Ok(run.json()),
            _ => Err(format!("`refit {command}` fails: {}{}", run.stdout, run.stderr)),
        }
    };

    let before = plan(&command, &manifest)?;
    let found = findings(&before).find(|found| found["code"] == case["code"]);
    let fix = text(&found.ok_or_else(|| format!("not among {}", summary(&before)))?["fix"]);
    let followed = match field_in(fix) {
        Some(field) => {
            merge(manifest.pointer_mut(resources).unwrap(), field);
            command
        }
        None => amended(&command, fix),
    };

    let after = plan(&followed, &manifest)?;
    let left: Vec<_> = findings(&after).filter(|found| found["code"] == case["code"]).collect();
    let is_cured = if case["accepted"] == true {
        !left.is_empty() && left.iter().all(|found| !text(&found["fix"]).contains("--"))
    } else {
        left.is_empty()
    };
    if is_cured && list(&after["blockers"]).is_empty() {
        Ok(())
    } else {
        Err(format!("{fix:?} leads to `refit {followed}`, which has {}", summary(&after)))
    }
}

/// The command that the fix quotes, or else the same one, with the first flags that the fix offers.
fn amended(command: &str, fix: &str) -> String {
    let (command, advice) = match fix.splitn(3, '`').collect::<Vec<_>>()[..] {
        [_, quoted, rest] if quoted.starts_with("refit ") => (&quoted["refit ".len()..], rest),
        _ => (command, fix),
    };
    let advice = advice.split("; ").find(|way| way.contains("--")).unwrap_or_default();
    let (added, removed) = advice.split_once("leave out").unwrap_or((advice, ""));
    let mut command = command.to_owned();
    for (name, _) in flags(added).into_iter().chain(flags(removed)) {
        if let Some((_, value)) = flags(&command).into_iter().find(|(given, _)| *given == name) {
            command = command.replace(format!(" {name} {value}").trim_end(), "");
        }
    }
    let added = flags(added).into_iter().map(|(name, value)| format!("{name} {value}"));
    [command].into_iter().chain(added).collect::<Vec<_>>().join(" ")
}

/// Each flag in the text, with its value if it has one.
fn flags(text: &str) -> Vec<(&str, &str)> {
    let words: Vec<_> =
        text.split(' ').map(|word| word.trim_end_matches(',')).chain([""]).collect();
    let is_value = |word: &str| word.contains(|it: char| it == '=' || it.is_ascii_digit());
    let pairs = words.windows(2).filter(|pair| pair[0].starts_with("--"));
    pairs.map(|pair| (pair[0], if is_value(pair[1]) { pair[1] } else { "" })).collect()
}

/// A container's resources, from a word like `limits.cpu=2`.
fn field_in(fix: &str) -> Option<Value> {
    fix.split([' ', ',', ';']).find_map(|word| {
        let (field, amount) = word.split_once('=')?;
        let (bound, resource) = field.split_once('.')?;
        matches!(bound, "requests" | "limits").then(|| json!({bound: {resource: amount}}))
    })
}

fn findings(plan: &Value) -> impl Iterator<Item = &Value> {
    ["blockers", "warnings", "unknowns"].into_iter().flat_map(|kind| list(&plan[kind]))
}

fn summary(plan: &Value) -> String {
    let describe = |it: &Value| format!("\n  {}: {} | {}", it["code"], it["message"], it["fix"]);
    findings(plan).map(describe).collect::<Vec<_>>().concat()
}

fn list(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

/// `n1` and `n2` are in pool `a`, and `n3` is in pool `b`.
fn snapshot(case: &Value) -> String {
    let mut items = vec![node("n1", "a"), node("n2", "a"), node("n3", "b")];
    items.extend(list(&case["workloads"]).iter().flat_map(workload));
    for object in list(&case["objects"]).iter().cloned() {
        let is_same = |item: &&mut Value| {
            item["kind"] == object["kind"] && item["metadata"]["name"] == object["metadata"]["name"]
        };
        match items.iter_mut().find(is_same) {
            Some(item) => merge(item, object),
            None => items.push(object),
        }
    }
    json!({"apiVersion": "v1", "kind": "List", "items": items}).to_string()
}

fn node(name: &str, pool: &str) -> Value {
    let labels = json!({
        "kubernetes.io/hostname": name,
        "kubernetes.azure.com/agentpool": pool,
        "node.kubernetes.io/instance-type": "Standard_D2_v2",
    });
    let status = json!({
        "allocatable": {"cpu": "2", "memory": "4Gi", "pods": "110"},
        "conditions": [{"type": "Ready", "status": "True"}],
        "nodeInfo": {"kubeletVersion": "v1.34.3"},
    });
    json!({"apiVersion": "v1", "kind": "Node", "metadata": {"name": name, "labels": labels}, "status": status})
}

/// A workload, and then what it owns. `given` is laid over a Deployment `web` on `n1` and `n2`.
fn workload(given: &Value) -> Vec<Value> {
    let mut shape = json!({
        "kind": "Deployment",
        "name": "web",
        "nodes": ["n1", "n2"],
        "spec": {},
        "pod": {},
        "container": {"name": "app", "resources": {"requests": {"cpu": "100m", "memory": "128Mi"}}},
    });
    merge(&mut shape, given.clone());
    let (kind, name, nodes) = (text(&shape["kind"]), text(&shape["name"]), list(&shape["nodes"]));
    let labels = json!({"app": name});
    let mut pod =
        json!({"metadata": {"labels": labels}, "spec": {"containers": [shape["container"]]}});
    merge(&mut pod, shape["pod"].clone());

    let version = if kind == "Job" { "batch/v1" } else { "apps/v1" };
    let owner = |kind: &str| json!([{"apiVersion": version, "kind": kind, "name": name, "controller": true}]);
    let mut top = json!({
        "apiVersion": version,
        "kind": kind,
        "metadata": {"name": name, "namespace": "shop"},
        "spec": {"replicas": nodes.len(), "selector": {"matchLabels": labels}, "template": pod},
    });
    merge(&mut top["spec"], shape["spec"].clone());
    let mut objects = Vec::new();
    if kind != "Pod" {
        pod["metadata"]["ownerReferences"] = owner(kind);
        objects.push(top.clone());
    }
    if kind == "Deployment" {
        let hash = json!({"metadata": {"labels": {"pod-template-hash": "abc"}}});
        merge(&mut pod, hash.clone());
        let set = format!("{name}-abc");
        merge(
            &mut pod["metadata"]["ownerReferences"][0],
            json!({"kind": "ReplicaSet", "name": set}),
        );
        let metadata = json!({"name": set, "ownerReferences": owner(kind)});
        merge(
            &mut top,
            json!({"kind": "ReplicaSet", "metadata": metadata, "spec": {"template": hash}}),
        );
        objects.push(top);
    }
    let status = json!({
        "phase": "Running",
        "conditions": [{"type": "Ready", "status": "True"}],
        "containerStatuses": [{"name": "app", "state": {"running": {}}, "resources": shape["container"]["resources"]}],
    });
    for (ordinal, node) in nodes.iter().enumerate() {
        let metadata = json!({"name": format!("{name}-{ordinal}"), "namespace": "shop"});
        let own = json!({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": {"nodeName": node}, "status": status});
        merge(&mut pod, own);
        objects.push(pod.clone());
    }
    objects
}
