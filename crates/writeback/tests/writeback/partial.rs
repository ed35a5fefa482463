//! Edits of many workloads, of which the files can take only some.

use indoc::indoc;
use refit_model::manifest::{FieldPath, Segment};
use refit_model::source_edit::SourceEdit;
use refit_writeback::{Destination, Error, prepare_each};
use serde_json::json;

use crate::{Checkout, live, resize};

fn hpa_target(from: u32, to: u32) -> SourceEdit {
    let (object, meta) = live("HorizontalPodAutoscaler/web");
    let metric = FieldPath::default().keys(&["spec", "metrics"]).item(Segment::Index(0));
    let path = metric.keys(&["resource", "target", "averageUtilization"]);
    SourceEdit::new(object, &meta, path, Some(json!(from)), json!(to))
}

fn chart(values: &str) -> (Checkout, Destination) {
    let templates = indoc! {r#"
        {{- range $name, $resources := dict "web" .Values.web "api" .Values.api "fixed" (dict "requests" (dict "cpu" "1")) }}
        ---
        apiVersion: apps/v1
        kind: Deployment
        metadata: {name: {{ $name }}}
        spec: {template: {spec: {containers: [{name: app, resources: {{ toJson $resources }} }]}}}
        {{- end }}
        ---
        apiVersion: autoscaling/v2
        kind: HorizontalPodAutoscaler
        metadata: {name: web}
        spec:
          metrics:
          - resource: {name: cpu, target: {averageUtilization: {{ .Values.target | default 60 }} }}
    "#};
    let checkout = Checkout::new(&[
        ("chart/Chart.yaml", "apiVersion: v2\nname: shop\nversion: 1.0.0\n"),
        ("chart/templates/all.yaml", templates),
        ("values.yaml", values),
    ]);
    let chart = Some(checkout.path("chart").display().to_string());
    let to = Destination { chart, ..checkout.at("values.yaml") };
    (checkout, to)
}

fn halve(name: &str) -> SourceEdit {
    resize(&format!("Deployment/{name} app requests.cpu 1>500m"))
}

#[test]
fn a_workload_with_no_key_or_of_another_release_is_refused_alone() {
    let (checkout, to) = chart(
        "web: {requests: {cpu: «1¦500m»}}\napi: {requests: {cpu: «1¦500m»}}\ntarget: «40¦80»\n",
    );
    let mut foreign = halve("coredns");
    foreign.release.names = vec!["dns".to_owned()];
    let groups = [
        vec![foreign],
        vec![halve("web"), hpa_target(40, 80)],
        vec![halve("fixed")],
        vec![halve("api")],
    ];
    let partial = prepare_each(&to, &groups).unwrap();
    let refusals = &partial.refusals[..];
    assert!(
        matches!(refusals, [(0, Error::NotFound { .. }), (2, Error::Unproved { .. })]),
        "{refusals:?}"
    );
    partial.files.save().unwrap();
    checkout.assert_files(1);
}

#[test]
fn a_request_is_not_written_without_its_target() {
    let (checkout, to) =
        chart("web: {requests: {cpu: 1}}\napi: {requests: {cpu: «1¦500m»}}\ntarget: 55\n");
    let partial =
        prepare_each(&to, &[vec![halve("web"), hpa_target(40, 80)], vec![halve("api")]]).unwrap();
    assert!(matches!(partial.refusals[..], [(0, Error::NotLive { .. })]), "{:?}", partial.refusals);
    partial.files.save().unwrap();
    checkout.assert_files(1);
}

#[test]
fn one_values_file_is_not_given_the_sizes_of_two_releases() {
    let (_checkout, to) = chart("web: {requests: {cpu: 1}}\napi: {}\n");
    let mut staging = halve("web");
    (staging.object.namespace, staging.release.namespace) = ("staging".into(), "staging".into());
    let error = prepare_each(&to, &[vec![halve("web")], vec![staging]]).err().unwrap().to_string();
    assert!(error.contains("shop in prod and shop in staging"), "{error}");
}

#[test]
fn the_first_version_of_an_autoscaler_has_its_own_field() {
    let hpa = "apiVersion: autoscaling/v1\nkind: HorizontalPodAutoscaler\nmetadata: {name: web}\n\
               spec: {targetCPUUtilizationPercentage: «40¦80»}\n";
    let checkout = Checkout::new(&[("hpa.yaml", hpa)]);
    checkout.assert_edits(&checkout.at("hpa.yaml"), &[hpa_target(40, 80)]);
}
