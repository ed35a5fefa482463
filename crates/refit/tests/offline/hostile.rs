//! Input that is far too large, too deep or plain wrong ends in an error, and never in a crash.

use std::fs::{self, File};
use std::path::Path;
use std::process::Command;

use refit_testkit::{fuzz_json, write_dump};
use serde_json::json;

use crate::{refit, shop, unchecked};

const HEAD: &str = "apiVersion: example.com/v1\nkind: Thing\nmetadata: {name: a}\n";

/// Returns the error. An allocation beyond the cap would abort the process.
#[cfg(target_os = "linux")]
#[track_caller]
fn refused_within_512_mib(path: &Path) -> String {
    refused_within(512, "simulate --from", path)
}

#[cfg(target_os = "linux")]
#[track_caller]
fn refused_within(mebibytes: usize, arguments: &str, path: &Path) -> String {
    let script = format!(r#"ulimit -d {}; exec "$0" {arguments} "$1""#, mebibytes << 10);
    let output = Command::new("sh")
        .current_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/../.."))
        .args(["-c", &script, env!("CARGO_BIN_EXE_refit")])
        .arg(path)
        .output()
        .unwrap();
    let error = String::from_utf8_lossy(&output.stderr).into_owned();
    assert_eq!(output.status.code(), Some(2), "{error}");
    error
}

#[cfg(target_os = "linux")]
#[test]
fn input_beyond_the_limits_is_refused_in_little_memory() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("input.yaml");
    let bomb = |leaf: &str, open: &str, item: fn(usize, usize) -> String, close: &str| {
        let level = |n: usize| {
            format!(
                "a{n}: &a{n} {open}{}{close}\n",
                (0..9).map(|key| item(key, n - 1)).collect::<Vec<_>>().join(",")
            )
        };
        format!("{HEAD}a0: &a0 {leaf}\n{}", (1..12).map(level).collect::<Vec<_>>().concat())
    };
    let nested = format!("{}{}", "[".repeat(100_000), "]".repeat(100_000));
    for (text, expected) in [
        (bomb("x", "[", |_, n| format!("*a{n}"), "]"), "aliases"),
        (bomb("{k: {k: {k: v}}}", "{", |key, n| format!("k{key}: *a{n}"), "}"), "aliases"),
        (format!("{HEAD}a: &a {}\nb: [{}]", "x".repeat(1 << 20), "*a,".repeat(40_000)), "aliases"),
        (format!("{HEAD}a: {nested}"), "nested"),
        (format!("{HEAD}a:\n{}x", "- ".repeat(100_000)), "nested"),
        (format!("{HEAD}a: &a [{}]", "{a: 1},".repeat(200_000)), "250000 values"),
        (format!(r#"{{"a": [{}1]}}"#, r#"{"a":1},"#.repeat(1_000_000)), "250000 values"),
        (format!(r#"{}"a""#, "[".repeat(100_000)), "nested"),
        (format!(r#"{{"kind": "Thing", "a": {nested}}}"#), "recursion limit"),
        (format!(r#"{{"kind": "List", "items": [{{"a": {nested}}}]}}"#), "recursion limit"),
    ] {
        fs::write(&path, &text).unwrap();
        let error = refused_within_512_mib(&path);
        assert!(
            error.contains("input.yaml:") && error.contains(expected),
            "{}: {error}",
            &text[..120]
        );
    }
    File::create(&path).unwrap().set_len(9 << 30).unwrap();
    assert!(refused_within_512_mib(&path).contains("over the limit of 8 GiB"));
    assert!(
        refused_within_512_mib("/dev/zero".as_ref())
            .contains("/dev/zero:1: this is not valid YAML")
    );
}

#[cfg(target_os = "linux")]
#[test]
fn input_that_the_memory_limit_cannot_hold_is_refused() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let pod = |number| {
        let metadata = json!({"name": format!("p{number}"), "namespace": "a", "labels": {"n": format!("{number}")}});
        json!({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": {"containers": [{"name": "a"}]}})
    };
    write_dump((0..60_000).map(pod), file.path()).unwrap();
    for arguments in ["explain nodes --from", "apply --from examples/shop.json -f"] {
        assert!(refused_within(96, arguments, file.path()).contains("out of memory"));
    }
}

#[cfg(target_os = "linux")]
#[test]
fn a_million_manifests_or_replicas_are_refused() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let thing = r#"{"apiVersion": "example.com/v1", "kind": "T", "metadata": {"name": "a"}}"#;
    fs::write(&file, thing.repeat(1_000_000)).unwrap();
    let error = refused_within(512, "apply --from examples/shop.json -f", file.path());
    assert!(error.contains("more than 100000 manifests"), "{error}");

    let deployment = |name: usize, replicas: usize| {
        let (labels, containers) = (json!({"app": "a"}), json!([{"name": "a", "image": "a"}]));
        let template = json!({"metadata": {"labels": labels}, "spec": {"containers": containers}});
        let spec = json!({"replicas": replicas, "selector": {"matchLabels": labels}, "template": template});
        json!({"apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": format!("d{name}")}, "spec": spec})
    };
    for count in [1, 20] {
        write_dump((0..count).map(|name| deployment(name, 1_000_000 / count)), file.path())
            .unwrap();
        let error = refused_within(512, "simulate --from examples/shop.json -f", file.path());
        assert!(error.contains("more than 200000 pods"), "{error}");
    }
}

#[test]
fn input_within_the_limits_is_read() {
    let deep = format!("{}{}", "[".repeat(120), "]".repeat(120));
    let aliased = format!("a: &a {{k: v}}\nb:\n{}", "- {<<: *a}\n".repeat(60_000));
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("shop.json"), shop()).unwrap();
    fs::write(folder.path().join("thing.yaml"), format!("{HEAD}deep: {deep}\n{aliased}")).unwrap();
    refit(&format!("simulate --from {}", folder.path().display()), "").exits(0);
}

#[test]
fn no_value_in_a_snapshot_makes_a_planner_panic() {
    let commands = [
        "resize deployment/web --limits cpu=1 --requests cpu=900m --make-room --allow-restart",
        "expand statefulset/db --by 20%",
        "drain general-3",
        "migrate general --to-size Standard_D4s_v5",
        "explain nodes",
        "explain pods",
        "simulate --autoscale",
    ];
    fuzz_json(&serde_json::from_str(&shop()).unwrap(), 40, |snapshot| {
        for command in commands {
            let run = unchecked(&format!("{command} -n shop --from -"), &snapshot.to_string());
            assert!([0, 2, 3].contains(&run.code), "{command}: {}", run.stderr);
        }
    });
}
