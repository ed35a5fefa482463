use refit_files::ManifestEdit;
use refit_model::manifest::FieldPath;
use refit_model::resize::Sizes;
use refit_model::{Field, Kind, ObjectRef};

use crate::{saved, utf16};

const HEAD: &str =
    "# café\napiVersion: v1\nkind: Pod\nmetadata: {name: web}\nspec:\n  containers:\n";

fn edited(content: impl AsRef<[u8]>) -> Result<Vec<u8>, String> {
    let (_folder, path) = saved(&content);
    let sizes = Sizes::from_iter([("app", Field::CpuLimit, "250m".parse().ok())]);
    let mut edit = ManifestEdit::open(&path).unwrap();
    edit.resize(&ObjectRef::new(Kind::Pod, "shop", "web"), &sizes)
        .map_err(|error| error.to_string())?;
    assert_eq!(std::fs::read(&path).unwrap(), content.as_ref(), "nothing is written before saving");
    edit.save().unwrap();
    Ok(std::fs::read(&path).unwrap())
}

/// `«old¦new»` marks the only bytes that may change.
fn sides(marked: &str) -> (String, String) {
    let (start, rest) = marked.split_once('«').unwrap();
    let (change, end) = rest.split_once('»').unwrap();
    let (old, new) = change.rsplit_once('¦').unwrap();
    ([start, old, end].concat(), [start, new, end].concat())
}

#[test]
fn only_the_value_or_the_missing_keys_are_written() {
    for containers in [
        "  - name: app\n    resources:\n      limits:\n        cpu:   «1¦250m»   # why\n",
        "  - name: app\n    resources: {limits: {cpu: '«1¦250m»', memory: 1Gi}}\n",
        "  - name: app\n    resources: {limits: {cpu: \"«1¦250m»\"}}",
        "  - name: app\n    resources: {limits: {cpu: «0.25¦0.25»}}\n",
        "  - name: app\n    resources: {limits: {memory: 1Gi«¦, cpu: 250m» }}\n",
        "  - name: app\n    resources: {«¦limits: {cpu: 250m}»} # none\n",
        "  - name: app\n    resources: «null¦{limits: {cpu: 250m}}»\n",
        "  - name: app\n    resources: # none«¦\n      limits:\n        cpu: 250m»\n    image: x\n",
        "  - name: app\n    resources:\n      limits:\n        cpu:«¦ 250m»\n",
        "  - name: app\n    resources:\n      limits:\n        memory: 1Gi # é«¦\n        cpu: 250m»\n\n    # next\n    image: x\n",
        "  - name: app\n    args:\n    - |\n      run«¦\n    resources:\n      limits:\n        cpu: 250m»\n  - name: other\n",
        "  - name: app\n«¦    resources:\n      limits:\n        cpu: 250m\n»    args:\n    - |+\n      run\n\n",
        "  - name: app\n«¦    resources:\n      limits:\n        cpu: 250m\n»    args:\n    - >+\n      run\n\n\n  - name: other\n",
        "  - name: app\n    args:\n    - |+\n      run\n\n    resources: {limits: {cpu: «1¦250m»}}\n",
        "  - name: app\n    args: [a,\n      b]«¦\n    resources:\n      limits:\n        cpu: 250m»",
        "  - {name: other, resources: {limits: {cpu: &c 1}}}\n  - {name: app, resources: {limits: {cpu: «*c¦250m»}}}\n",
        "  - name: other\n  initContainers:\n  - {name: app«¦, resources: {limits: {cpu: 250m}}»}\n",
    ] {
        let (old, new) = sides(&format!("{HEAD}{containers}"));
        assert_eq!(edited(&old).map(String::from_utf8), Ok(Ok(new.clone())));
        let windows = |text: &str| utf16(&text.replace('\n', "\r\n"));
        assert_eq!(edited(windows(&old)), Ok(windows(&new)), "{old}");
    }
}

#[test]
fn json_stays_json() {
    let (old, new) = sides(
        r#"{"apiVersion": "v1", "kind": "List", "items": [{"apiVersion": "v1", "kind": "Pod",
            "metadata": {"name": "web"},
            "spec": {"containers": [{"name": "app"«¦, "resources": {"limits": {"cpu": "250m"}}»}]}}]}"#,
    );
    assert_eq!(edited(old), Ok(new.into_bytes()));
}

#[test]
fn a_file_keeps_its_encoding() {
    let (old, new) = sides(&format!(
        "\u{feff}{HEAD}  - {{name: app, resources: {{limits: {{cpu: «1¦250m»}}}}}}"
    ));
    assert_eq!(edited(&old), Ok(new.clone().into_bytes()));
    let big_endian =
        |text: &str| text.encode_utf16().flat_map(u16::to_be_bytes).collect::<Vec<_>>();
    assert_eq!(edited(big_endian(&old)), Ok(big_endian(&new)));
}

#[test]
fn any_field_can_be_set() {
    for (kind, spec, field) in [
        (
            "StatefulSet",
            "{volumeClaimTemplates: [{metadata: {name: logs}}, {metadata: {name: data}, spec: {resources: {requests: {storage: «1Gi¦5Gi»}}}}]}",
            FieldPath::storage_request(Some("data")),
        ),
        (
            "Cluster",
            "{instances: 3«¦, storage: {size: 5Gi}»}",
            FieldPath::default().keys(&["spec", "storage", "size"]),
        ),
    ] {
        let (old, new) = sides(&format!("kind: {kind}\nmetadata: {{name: db}}\nspec: {spec}\n"));
        let (_folder, path) = saved(old);
        let object = ObjectRef { kind: kind.into(), namespace: "shop".into(), name: "db".into() };
        let mut edit = ManifestEdit::open(&path).unwrap();
        edit.set(&object, &field, "5Gi".parse().unwrap(), "the size").unwrap();
        edit.save().unwrap();
        assert_eq!(std::fs::read_to_string(path).unwrap(), new);
    }
}

#[test]
fn the_right_document_of_several_is_edited() {
    let pod = |namespace: &str, cpu: &str| {
        let head = HEAD.replace("name: web", &format!("name: web, namespace: {namespace}"));
        format!("---\n---\n{head}  - {{name: app, resources: {{limits: {{cpu: {cpu}}}}}}}\n")
    };
    assert_eq!(
        edited(pod("other", "1") + &pod("shop", "1")),
        Ok((pod("other", "1") + &pod("shop", "250m")).into())
    );
    assert!(edited(pod("other", "1")).unwrap_err().contains("holds no pod/web for namespace shop"));
}

#[test]
fn an_edit_that_would_reach_further_is_refused() {
    for containers in [
        "  - {name: app, resources: &shared {limits: {cpu: 1}}}\n  - {name: other, resources: *shared}\n",
        "  - {name: other, resources: &shared {limits: {cpu: 1}}}\n  - {name: app, resources: *shared}\n",
        "  - &base {name: other, resources: {limits: {memory: 1Gi}}}\n  - {<<: *base, name: app}\n",
    ] {
        let error = edited(format!("{HEAD}{containers}")).unwrap_err();
        assert!(error.contains("anchor or a merge key"), "{error}");
    }
}

fn diff(content: &str) -> String {
    let (_folder, path) = saved(content);
    let mut edit = ManifestEdit::open(&path).unwrap();
    let sizes = Sizes::from_iter([("app", Field::CpuLimit, "250m".parse().ok())]);
    edit.resize(&ObjectRef::new(Kind::Pod, "shop", "web"), &sizes).unwrap();
    edit.diff().lines().skip(3).collect::<Vec<_>>().join("\n")
}

#[test]
fn a_diff_shows_the_edit_and_no_other_value() {
    for (containers, expected) in [
        (
            "  - name: app\n    resources: {limits: {cpu: 1, memory: 1Gi}} # why\n",
            "-    resources: {limits: {cpu: 1, memory: 1Gi}} # why\n+    resources: {limits: {cpu: 250m, memory: 1Gi}} # why",
        ),
        (
            "  - {name: app, args: [hunter2], resources: {limits: {cpu: '1'}}, command: [hunter2]}\n",
            "-…cpu: '1'…\n+…cpu: '250m'…",
        ),
        ("  - {name: app, args: [aHVudGVyMg==]}\n", "-…}\n+…, resources: {limits: {cpu: 250m}}}"),
        (
            "  - name: app\n    args:\n    - hunter2",
            "+    resources:\n+      limits:\n+        cpu: 250m",
        ),
    ] {
        assert_eq!(diff(&format!("{HEAD}{containers}")), expected);
    }
    let one_line = r#"{"apiVersion":"v1","kind":"Pod","metadata":{"name":"web","annotations":{"applied":"{\"a\":\"hunter2\"}"}},"spec":{"containers":[{"name":"app","resources":{"limits":{"cpu":"1"}},"env":[{"name":"A","value":"hunter2"}]}]}}"#;
    assert_eq!(diff(one_line), "-…\"cpu\":\"1\"…\n+…\"cpu\":\"250m\"…");
}

#[cfg(unix)]
#[test]
fn a_file_keeps_its_owner_and_its_hard_links() {
    use std::fs;
    use std::os::unix::fs::{MetadataExt, chown};

    for is_linked in [false, true] {
        let (folder, path) =
            saved(format!("{HEAD}  - {{name: app, resources: {{limits: {{cpu: 1.000000}}}}}}\n"));
        let other_name = if is_linked { folder.path().join("link.yaml") } else { path.clone() };
        if is_linked {
            fs::hard_link(&path, &other_name).unwrap();
        }
        if chown(&path, Some(4321), Some(4321)).is_err() {
            refit_testkit::skip("keeping the owner of another user's file", "it needs root");
        }
        let owner = || fs::metadata(&path).map(|found| (found.uid(), found.gid())).unwrap();
        let (before, mut edit) = (owner(), ManifestEdit::open(&path).unwrap());
        let sizes = Sizes::from_iter([("app", Field::CpuLimit, "250m".parse().ok())]);
        edit.resize(&ObjectRef::new(Kind::Pod, "shop", "web"), &sizes).unwrap();
        edit.save().unwrap();
        assert!(fs::read_to_string(other_name).unwrap().ends_with("{cpu: 250m}}}\n"));
        assert_eq!(owner(), before);
    }
}
