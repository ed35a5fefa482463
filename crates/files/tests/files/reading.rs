use indoc::indoc;
use refit_files::{read_manifests, read_snapshot};
use refit_model::{Field, Quantity};
use serde_json::json;

use crate::{saved, utf16};

const POD: &str = indoc! {"
    apiVersion: v1
    kind: Pod
    metadata:
      name: web
      labels:
    spec:
      containers:
      - name: app
        resources:
          requests:
            cpu: 0.5
"};

fn error(content: impl AsRef<[u8]>) -> String {
    let (_folder, path) = saved(content);
    let message = read_manifests(&[path], false).unwrap_err().to_string();
    message[message.find("app.yaml").unwrap()..].to_owned()
}

#[test]
fn of_two_copies_of_a_manifest_the_last_counts_unless_its_name_is_generated() {
    let requests = |first: &str| {
        let folder = tempfile::tempdir().unwrap();
        std::fs::write(folder.path().join("b.yaml"), first.replace("0.5", "2")).unwrap();
        std::fs::write(folder.path().join("a.yaml"), first).unwrap();
        let objects = read_manifests(&[folder.path().into()], false).unwrap().objects;
        let cpu = "/spec/containers/0/resources/requests/cpu";
        objects.iter().map(|pod| pod.pointer(cpu).unwrap().to_string()).collect::<Vec<_>>()
    };
    assert_eq!(requests(POD), ["2"]);
    assert_eq!(requests(&POD.replace("name: web", "generateName: web-")), ["0.5", "2"]);
}

#[test]
fn a_pod_reads_the_same_however_it_was_saved() {
    let spec = json!({"containers": [{"name": "app", "resources": {"requests": {"cpu": "500m"}}}]});
    let bare = json!({"metadata": {"name": "web"}, "spec": spec});
    let pod = json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "web"}, "spec": spec});
    let other = json!({"apiVersion": "example.com/v1", "kind": "Pod", "metadata": {"name": "x"}, "spec": 1});
    let kind_last = format!(
        r#"{{"spec": {spec}, "metadata": {{"name": "web", "namespace": "default"}}, "apiVersion": "v1", "kind": "Pod"}}"#
    );
    let forms: [Vec<u8>; 15] = [
        POD.into(),
        format!("\u{feff}{}", POD.replace('\n', "\r\n")).into(),
        utf16(POD),
        format!("\u{feff}{POD}").encode_utf16().flat_map(u16::to_be_bytes).collect(),
        POD.replace("  - name", &format!("  -\n{}    name", "    # why\n".repeat(2000))).into(),
        format!("{other}\n---\n{pod}").into(),
        format!("kind: List\nitems:\n- {other}\n- {pod}").into(),
        format!(r#"{{"items": [{other}, {kind_last}], "kind": "List"}}"#).into(),
        format!("---\n# nothing\n---\n{POD}---\n{POD}...\n").into(),
        pod.to_string().into(),
        format!("{other}\n{pod}").into(),
        format!("[]\n[{pod}]").into(),
        json!({"apiVersion": "v1", "kind": "List", "items": [pod]}).to_string().into(),
        json!({"apiVersion": "v1", "kind": "PodList", "items": [bare]}).to_string().into(),
        "{apiVersion: v1, kind: Pod, metadata: {name: web}, x: &r {requests: {cpu: .5}},
          spec: {containers: [{name: app, resources: {<<: *r}}]}}"
            .into(),
    ];
    for (index, form) in forms.iter().enumerate() {
        let (_folder, path) = saved(form);
        let snapshot = read_snapshot(&path).unwrap();
        assert_eq!(snapshot.pods.len(), 1, "form {index}");
        let pod = snapshot.pod("default", "web").unwrap();
        assert_eq!(pod.spec.total(Field::CpuRequest), Quantity::from_millis(500), "form {index}");
    }
}

#[test]
fn an_empty_namespace_is_no_namespace() {
    let (_folder, path) = saved(POD.replace("  labels:", "  namespace: ''"));
    assert_eq!(
        read_manifests(&[path], false).unwrap().objects[0]["metadata"],
        json!({"name": "web"})
    );
}

#[test]
fn yaml_is_version_1_1() {
    let (_folder, path) = saved(format!("{POD}  mode: 0644\n  enabled: yes\n  priority: 3.0\n"));
    let spec = &read_manifests(&[path], false).unwrap().objects[0]["spec"];
    assert_eq!((&spec["mode"], &spec["enabled"]), (&json!(420), &json!(true)));
    assert!(spec["priority"].is_i64());
}

#[test]
fn errors_name_the_line_and_the_fix() {
    assert_eq!(
        error(POD.replace("cpu: 0.5", "memory: 512mb")),
        "app.yaml:11: pod/web: spec.containers[0].resources.requests.memory: \
         \"512mb\" has no valid unit; did you mean 512Mi?"
    );
    assert!(
        error(POD.replace("  labels:", " labels:"))
            .starts_with("app.yaml:5: this is not valid YAML")
    );
    assert!(
        error("{\"kind\": \"Pod\",\n\"spec\": [}")
            .starts_with("app.yaml:2: this is not valid JSON")
    );
    assert!(
        error(format!("{POD}---\nreplicas: 2\n"))
            .starts_with("app.yaml:13: object 2 has no apiVersion")
    );
    assert!(error(b"a: b\nc: \xE9\n").starts_with("app.yaml:2: this is not valid text"));
    for typo in ["kind: pod", "kind: Pdo"] {
        assert!(error(POD.replace("kind: Pod", typo)).ends_with("did you mean Pod?"));
    }
    for kind in ["kind: ' Pod '", "kind: Ｐｏｄ"] {
        assert!(
            error(POD.replace("kind: Pod", kind)).starts_with("app.yaml:1: the kind of object 1")
        );
    }
    assert!(error(format!("{POD}  priority: '3'\n")).ends_with("expected a whole number"));
    assert_eq!(error("# nothing\n"), "app.yaml: holds no Kubernetes objects");
}

#[test]
fn an_alias_bomb_is_refused() {
    let levels = (1..12).map(|n| format!("a{n}: &a{n} [{}]\n", format!("*a{},", n - 1).repeat(9)));
    assert!(
        error(format!("a0: &a0 x\n{}", levels.collect::<Vec<_>>().concat()))
            .contains("aliases expand")
    );
}
