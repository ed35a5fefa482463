use std::path::Path;

use refit_files::{Error, ManifestEdit, YamlFile, yaml_text};
use refit_model::manifest::{FieldPath, Segment};
use serde_json::{Value, json};

use crate::{saved, utf16};

const HEAD: &str =
    "# café\napiVersion: v1\nkind: Pod\nmetadata: {name: web}\nspec:\n  containers:\n";

/// Sets the cpu limit of each pod's container `app` to 250m.
pub(crate) fn limit_cpu(path: &Path) -> Result<ManifestEdit, Error> {
    let mut file = YamlFile::open(path)?;
    let mut documents = file.documents().to_vec();
    for document in &mut documents {
        let pods = match document.get_mut("items") {
            Some(Value::Array(items)) => items.iter_mut().collect(),
            _ => vec![document],
        };
        for pod in pods {
            for list in ["containers", "initContainers"] {
                let app = FieldPath::default()
                    .keys(&["spec", list])
                    .item(Segment::NamedItem("app".into()));
                let limit = app.keys(&["resources", "limits", "cpu"]).indexed_in(pod);
                limit.and_then(|it| it.slot(pod)).into_iter().for_each(|it| *it = "250m".into());
            }
        }
    }
    file.rewrite(&documents)?;
    Ok(ManifestEdit::from_iter([file]))
}

fn edited(content: impl AsRef<[u8]>) -> Result<Vec<u8>, String> {
    let (_folder, path) = saved(&content);
    let edit = limit_cpu(&path).map_err(|error| error.to_string())?;
    assert_eq!(std::fs::read(&path).unwrap(), content.as_ref(), "nothing is written before saving");
    edit.save().unwrap();
    Ok(std::fs::read(&path).unwrap())
}

/// `«old¦new»` marks the only bytes that may change.
fn sides(marked: &str) -> (String, String) {
    let Some((start, rest)) = marked.split_once('«') else {
        return (marked.into(), marked.into());
    };
    let (change, end) = rest.split_once('»').unwrap();
    let ((old, new), (old_end, new_end)) = (change.rsplit_once('¦').unwrap(), sides(end));
    ([start, old, &old_end].concat(), [start, new, &new_end].concat())
}

#[test]
fn only_the_value_or_the_missing_keys_are_written() {
    for containers in [
        "  - name: app\n    resources:\n      limits:\n        cpu:   «1¦250m»   # why\n",
        "  - name: app\n    resources: {limits: {cpu: '«1¦250m»', memory: 1Gi}}\n",
        "  - name: app\n    resources: {limits: {cpu: \"«1¦250m»\"}}",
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
        "  - {name: other, resources: &shared {limits: {cpu: 1}}}\n  - {name: app, resources: «*shared¦{limits: {cpu: 250m}}»}\n",
        "  - &base {name: other, resources: {limits: {memory: 1Gi}}}\n  - {<<: *base, name: app«¦, resources: {limits: {cpu: 250m, memory: 1Gi}}»}\n",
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
fn lists_keys_and_text_within_strings_are_edited_in_their_own_style() {
    for marked in [
        "a:\n  - x # first«¦\n  - k: \"1\"\n    l: \"no\"»\nb: 1\n",
        "a: [x«¦, z»] # flow\n",
        "a:« []¦» # none«¦\n- k: v»\n",
        "a:\n- k: one«\n- k: two # gone¦»\n- k: three # kept\n",
        "a: [«x, z¦z»]\n",
        "a:\n  b: 1«\n  c:\n    d: 2¦»\n  e: 3 # kept\n",
        "# only a comment«¦\na:\n  b: 1Gi\n»",
        "---\n# only a comment\n«¦a: 1\n»",
        "a: | # values\n  b:\n\n    c: «1¦2» # why  \n  \n  d: 3«¦\n  e: 4»\nf: 5\n",
        "a: |-\n  [«1¦2»]\n",
        "a: |\r\n  b: 1\n  c: 2\r\n  d: «3¦4»\ne: 5\r\n",
        "a: \"b: «1¦2»\\nc: 3\\n\"\n",
        "a: 1«¦\npatches:\n- patch: |\n    - op: add\n  target:\n    name: web»\n",
        "a: &a {b: «1¦2»}\nc: *a\n",
        "a: &a {b: 1}\nc:\n  <<: *a«¦\n  b: 2»\n",
    ] {
        let (old, new) = sides(marked);
        let wanted = yaml_text::parse(&new).unwrap();
        assert_eq!(yaml_text::rewrite(&old, &wanted), Some(new), "{old}");
    }
    assert_eq!(yaml_text::rewrite("a: '1'", &[json!({"a": 2})]).unwrap(), "a: '2'");
    assert_eq!(yaml_text::rewrite("a: >\n  b\n  c\n", &[json!({"a": "b d\n"})]), None);
}

#[test]
fn a_file_that_sops_has_sealed_is_left_alone() {
    let error = edited(format!("{HEAD}  - name: app\nsops: {{mac: 'ENC[x]'}}\n")).unwrap_err();
    assert!(error.contains("encrypted with SOPS"), "{error}");
}

#[test]
fn an_edit_that_would_reach_further_is_refused() {
    for containers in [
        "  - {name: app, resources: &shared {limits: {cpu: 1}}}\n  - {name: other, resources: *shared}\n",
        "  - {name: other, resources: &shared {claims: [{name: gpu}]}}\n  - {name: app, resources: *shared}\n",
        "  - &base {name: other, resources: {claims: [{name: gpu}]}}\n  - {<<: *base, name: app}\n",
    ] {
        let error = edited(format!("{HEAD}{containers}")).unwrap_err();
        assert!(error.contains("anchor or a merge key"), "{error}");
    }
}

fn diff(content: &str) -> String {
    let (_folder, path) = saved(content);
    let edit = limit_cpu(&path).unwrap();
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
        let (before, edit) = (owner(), limit_cpu(&path).unwrap());
        edit.save().unwrap();
        assert!(fs::read_to_string(other_name).unwrap().ends_with("{cpu: 250m}}}\n"));
        assert_eq!(owner(), before);
    }
}
