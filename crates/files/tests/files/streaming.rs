//! Input that is longer than the reader's window, in each of the layouts that tools write.

use std::fs;

use refit_files::{read_manifests, read_objects, read_snapshot};
use refit_model::snapshot::{Info, MemoryUse, Snapshot};
use refit_model::{Kind, ObjectRef};
use refit_testkit::{RealisticCluster, write_dump};
use serde_json::{Value, json};

use crate::{saved, utf16};

fn objects() -> Vec<Value> {
    RealisticCluster { nodes: 7, seed: 3 }.objects().take(70).collect()
}

fn yaml(objects: &[Value]) -> String {
    let (_folder, path) = saved("");
    write_dump(objects.iter().cloned(), &path).unwrap();
    fs::read_to_string(path).unwrap()
}

fn pretty(objects: &[Value]) -> String {
    format!("{:#}", json!({"apiVersion": "v1", "items": objects, "kind": "List"}))
}

fn read(content: impl AsRef<[u8]>) -> Result<Snapshot, String> {
    let (_folder, path) = saved(content);
    read_snapshot(&path).map_err(|error| error.to_string().split_once("app.yaml").unwrap().1.into())
}

#[test]
fn a_cluster_reads_the_same_in_every_layout() {
    let (objects, mut expected) = (objects(), Snapshot::default());
    objects.iter().for_each(|object| expected.add(object).unwrap());
    let (yaml, pretty) = (yaml(&objects), pretty(&objects));
    let each = || objects.iter().map(Value::to_string).collect::<Vec<_>>();
    let lists = objects.chunk_by(|a, b| a["kind"] == b["kind"]).map(|chunk| {
        let mut items = chunk.to_vec();
        for item in &mut items {
            item.as_object_mut().unwrap().retain(|key, _| key != "kind" && key != "apiVersion");
        }
        let kind = format!("{}List", chunk[0]["kind"].as_str().unwrap());
        (json!(items), chunk[0]["apiVersion"].clone(), json!(kind))
    });
    let layouts: [Vec<u8>; 10] = [
        yaml.clone().into(),
        utf16(&yaml.replace('\n', "\r\n")),
        // An anchor hands the rest of the list to the full parser.
        yaml.replacen("- apiVersion: apps/v1", "- apiVersion: &apps apps/v1", 1)
            .replace("- apiVersion: apps/v1", "- apiVersion: *apps")
            .into(),
        format!("---\n{pretty}").into(),
        format!("\u{feff}{pretty}").into(),
        format!("[{}]", pretty.replace("\"maxUnavailable\": 1", "\"maxUnavailable\": 1.0")).into(),
        each().concat().into(),
        format!("{}\n---\n{}", each()[..50].concat(), each()[50..].join("\n---\n")).into(),
        (lists.clone())
            .map(|(items, version, kind)| {
                format!(r#"{{"kind":{kind},"apiVersion":{version},"items":{items}}}"#)
            })
            .collect::<Vec<_>>()
            .concat()
            .into(),
        lists
            .map(|(items, version, kind)| {
                format!(r#"{{"apiVersion":{version},"items":{items},"kind":{kind}}}"#)
            })
            .collect::<Vec<_>>()
            .concat()
            .into(),
    ];
    for (index, layout) in layouts.iter().enumerate() {
        assert!(
            format!("{:?}", read(layout).unwrap()) == format!("{expected:?}"),
            "layout {index}"
        );
    }
}

#[test]
fn the_replicas_of_a_real_workload_share_their_parts() {
    let snapshot = read(yaml(&objects())).unwrap();
    let daemons = snapshot.workload(Kind::DaemonSet, "kube-system", "log-shipper").unwrap();
    let [a, .., b] = snapshot.pods_of(daemons)[..] else { panic!("it has seven pods") };
    assert!(a.metadata.labels.is_shared_with(&b.metadata.labels));
    assert!(a.spec.containers.is_shared_with(&b.spec.containers));
    assert!(a.status.conditions.is_shared_with(&b.status.conditions));
    assert!(a.spec.containers[0].env.is_shared_with(&daemons.pod_spec().containers[0].env));
    assert_ne!(a.spec.affinity, b.spec.affinity);
}

#[test]
fn an_error_far_into_a_file_names_its_line() {
    let mut objects = objects();
    let pod = objects.iter_mut().rfind(|object| object["kind"] == "Pod").unwrap();
    pod["spec"]["priority"] = "MISTAKE".into();
    let yaml = yaml(&objects);
    let with_anchor = yaml.replacen("kind: Namespace", "kind: &a Namespace", 1);
    for text in [pretty(&objects), yaml, with_anchor] {
        let line = text.lines().position(|line| line.contains("MISTAKE")).unwrap() + 1;
        let (before, after) = text.split_once("MISTAKE").unwrap();
        let cases: [(&[u8], &str); 3] = [
            (b"high", "spec.priority: invalid type"),
            (b"\xff", "not valid text"),
            (b"\"\" @: : ", "this is not valid"),
        ];
        for (middle, expected) in cases {
            let error = read([before.as_bytes(), middle, after.as_bytes()].concat()).unwrap_err();
            assert!(
                error.starts_with(&format!(":{line}: ")) && error.contains(expected),
                "{line}{error}"
            );
        }
    }
}

#[test]
fn a_dump_that_was_cut_short_is_refused() {
    let objects = objects();
    for (text, next_item) in [(pretty(&objects), ",\n    {"), (yaml(&objects), "\n- apiVersion")] {
        for end in [text.len() / 2, text.rfind(next_item).unwrap()] {
            assert!(read(&text[..end]).is_err());
        }
    }
}

#[test]
fn a_custom_resource_keeps_a_field_that_is_called_items() {
    let menu = json!({
        "apiVersion": "example.com/v1",
        "items": [1, [2], {"items": ["a"], "name": "b"}],
        "kind": "Menu",
        "metadata": {"name": "lunch"},
    });
    let (_folder, path) = saved(menu.to_string());
    assert_eq!(read_manifests(&[path], false).unwrap().objects, [menu]);
}

#[test]
fn lists_that_were_joined_without_a_separator_are_a_snapshot_but_not_manifests() {
    let list = |name: &str| {
        let item = format!("- apiVersion: v1\n  kind: Namespace\n  metadata:\n    name: {name}\n");
        format!("apiVersion: v1\nitems:\n{item}kind: List\n")
    };
    let manifests = |text: String| {
        let (_folder, path) = saved(text);
        read_manifests(&[path], false).map(|it| it.objects.len()).map_err(|error| error.to_string())
    };
    let joined = [list("a"), list("b")].concat();
    assert_eq!(read(&joined).unwrap().namespaces.len(), 2);
    let error = manifests(joined).unwrap_err();
    assert!(error.contains(":9: this list has `items` twice"), "{error}");
    assert_eq!(manifests([list("a"), list("b")].join("---\n")), Ok(2));
}

#[test]
fn only_the_objects_that_manifests_name_are_kept_whole() {
    let objects = objects();
    let (_folder, path) = saved(pretty(&objects));
    let wanted = objects.iter().find(|object| object["kind"] == "Deployment").unwrap();
    let manifest = json!({"kind": "Deployment", "metadata": {"name": wanted["metadata"]["name"]}});
    let (_, whole) = read_objects(&path, &[manifest]).unwrap();
    assert_eq!(Vec::from_iter(whole), [(ObjectRef::of(wanted), wanted.clone())]);
}

#[test]
fn the_info_of_a_large_cluster_may_pass_the_limit_on_values() {
    let usage = MemoryUse { working_set: 1, with_page_cache: Some(2) };
    let containers = || ["a", "b", "c"].map(|name| (name.to_owned(), usage)).into();
    let memory_use = (0..30_000).map(|pod| (format!("shop/{pod}"), containers())).collect();
    let info = Info { memory_use, ..Info::default() }.to_object();
    assert_eq!(read(info.to_string()).unwrap().info.unwrap().memory_use.len(), 30_000);
}

#[test]
fn only_the_info_may_pass_the_limit_on_bytes() {
    let pods = format!(r#""memoryUse":{{"shop/{}":{{}}}}"#, "a".repeat(65 << 20));
    let head = r#""apiVersion":"refit.dev/v1","formatVersion":1,"kind":"SnapshotInfo""#;
    let list = |item: String| format!(r#"{{"kind":"List","items":[{item}]}}"#);
    for item in [format!("{{{head},{pods}}}"), format!("{{{pods},{head}}}")] {
        assert_eq!(read(list(item)).unwrap().info.unwrap().memory_use.len(), 1);
    }
    let error = read(list(format!(r#"{{{pods},"kind":"Thing"}}"#))).err().unwrap();
    assert!(error.contains("limit of 64 MiB"), "{error}");
}

#[test]
fn of_two_kinds_the_last_counts() {
    let (head, name) = (r#""apiVersion":"v1","kind":"Pod""#, r#"{"name":"a","namespace":"b"}"#);
    let item = format!(r#"{{"metadata":{name},"kind":"Service"}}"#);
    for text in [
        format!(r#"{{{head},"metadata":{name},"kind":"Service"}}"#),
        format!(r#"{{{head},"metadata":{name},"apiVersion":"example.com/v1"}}"#),
        format!(r#"{{"apiVersion":"v1","kind":"PodList","items":[{item}]}}"#),
        format!("apiVersion: v1\nkind: Pod\nmetadata: {name}\nkind: Service\n"),
    ] {
        assert!(read(&text).unwrap().pods.is_empty(), "{text}");
    }
}
