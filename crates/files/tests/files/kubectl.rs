//! YAML is read as the real kubectl reads it.

use std::process::Command;

use refit_files::read_manifests;
use refit_testkit::{Tool, tool};
use serde_json::Value;

use crate::saved;

const SCALARS: &str = "yes Yes YES yEs no on ON off oFF y Y n N true True TRUE tRUE ~ null Null NULL nULL \
    0 -0 +1 007 010 0644 0o17 0O17 08 09 0x1F 0X1f -0x1F 0b101 1_000 1__0 _1 1_ 1,000 1:30 190:20:30 \
    1.0 1.50 .5 -.5 +.5 5. 1e3 1E3 1e-3 1.5e+3 1e 1_0.5 00.5 0.1e1 12e03 1e21 100000000000000000000 1e999 -inf +infinity -.e 0x+1 0+1 --1 -010 0b2 1e_3 + . 5e7a1b2  \
    9223372036854775807 9223372036854775808 -9223372036854775808 1.2.3 100m 1Gi 1e3m 0x inf nan .Nan. \
    2001-12-14 2001-12-14T21:59:43Z '010' \"yes\" = <<";

const VALUES: [&str; 24] = [
    "",
    "!local 1",
    "!!bool 'on'",
    "!!timestamp 2001-12-14",
    "{one: &a {x: 1, z: 1}, all: {z: 3, <<: *a}}",
    "{one: &k name, *k : 1, '<<': 2}",
    "{<<: {a: 1}, <<: {a: 2, b: 2}}",
    "!!str 010",
    "!!int '12'",
    "!!float 1",
    "!!binary aGk=",
    "|\n    a\n     b\n\n",
    ">-\n    a\n    b\n\n    c",
    "|+\n    a\n\n",
    "a\n    b",
    r#""\x41\u00e9\t\N""#,
    "a #b",
    "a#b",
    "[a, b: c, {d: }, ]",
    "{a: 1, a: 2}",
    "{1: a, 1.5: b, true: c, 0x10: d}",
    "{y: a, 'n': b, Off: c}",
    "{one: &a {x: 1, z: 1}, two: &b {x: 2, w: 2}, all: {<<: [*a, *b], z: 3}}",
    "{one: &a [1], two: *a, three: &a [2], four: *a}",
];

/// A field that is null counts as absent, and a number by its value.
fn plain(value: &Value) -> Value {
    match value {
        Value::Object(fields) => fields
            .iter()
            .filter(|(_, field)| !field.is_null())
            .map(|(key, field)| (key.clone(), plain(field)))
            .collect(),
        Value::Array(items) => items.iter().map(plain).collect(),
        Value::Number(number) => number.as_f64().into(),
        other => other.clone(),
    }
}

#[test]
fn every_spelling_means_what_it_does_to_kubectl() {
    let cases: Vec<&str> = SCALARS.split_whitespace().chain(VALUES).collect();
    let documents = cases.iter().enumerate().map(|(index, case)| format!("---\napiVersion: example.com/v1\nkind: Case\nmetadata: {{name: case-{index}}}\nspec:\n  value: {case}\n"));
    let (folder, path) = saved(documents.collect::<Vec<_>>().concat());
    let mut kubectl = Command::new(tool(Tool::Kubectl).unwrap());
    kubectl.env("KUBECONFIG", folder.path().join("none")).env("KUBERC", "off");
    let output = kubectl
        .args(["label", "--local", "--output=json", "a=b", "--filename"])
        .arg(&path)
        .output()
        .unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    let theirs: Vec<Value> = serde_json::Deserializer::from_slice(&output.stdout)
        .into_iter()
        .map(Result::unwrap)
        .collect();
    let ours = read_manifests(&[path], false).unwrap().objects;
    assert_eq!([ours.len(), theirs.len()], [cases.len(); 2]);

    let pairs = ours.iter().zip(&theirs).map(|(ours, theirs)| [&ours["spec"], &theirs["spec"]]);
    let differences =
        cases.iter().zip(pairs).filter(|(_, [ours, theirs])| plain(ours) != plain(theirs));
    let differences: Vec<String> = differences
        .map(|(case, [ours, theirs])| format!("{case}: {ours}, and to kubectl {theirs}"))
        .collect();
    assert!(differences.is_empty(), "{}", differences.join("\n"));
}
