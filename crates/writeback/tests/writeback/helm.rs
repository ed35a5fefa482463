use std::process::Command;

use indoc::indoc;
use refit_writeback::Destination;
use serde_json::json;

use crate::{Checkout, expand, resize, set};

const HELPERS: &str = indoc! {r#"
    {{- define "resources" -}}
    {{- if .resources }}{{ toJson .resources }}
    {{- else if eq (.preset | default "") "small" -}}
    {"requests": {"cpu": "1", "memory": "64Mi"}, "limits": {"memory": "96Mi", "ephemeral-storage": "1Gi"}}
    {{- else }}{}{{ end }}
    {{- end }}
"#};

const WEB: &str = indoc! {r#"
    {{- $web := .Values.web }}
    apiVersion: apps/v1
    kind: Deployment
    metadata: {name: {{ .Release.Name }}-web}
    spec:
      replicas: {{ $web.replicas }}
      template:
        metadata:
          annotations: {checksum: {{ include (print .Template.BasePath "/secret.yaml") . | sha256sum }}}
        spec:
          nodeSelector: {{ toJson $web.nodeSelector }}
          initContainers:
          - name: init
            resources: {{ toJson ($web.init.resources | default $web.resources) }}
          containers:
          - name: app
            resources: {{ toJson $web.resources }}
            {{- if $web.heap }}
            env: [{name: HEAP, value: "{{ $web.password }}-{{ $web.resources.limits.memory }}"}]
            {{- end }}
          - name: proxy
            resources: {{ include "resources" $web.proxy }}
          - name: metrics
            resources: {{ include "resources" $web.metrics }}
          - name: fixed
            resources: {limits: {cpu: 10m}}
          {{- range $web.sidecars }}
          - {{ toJson . }}
          {{- end }}
"#};

const WORKERS: &str = indoc! {"
    {{- range $name, $worker := .Values.workers }}
    ---
    apiVersion: apps/v1
    kind: Deployment
    metadata: {name: {{ $name }}}
    spec: {template: {spec: {containers: [{name: app, resources: {{ toJson ($worker.resources | default $.Values.global.resources) }} }]}}}
    {{- end }}
    {{- range list \"left\" \"right\" }}
    ---
    apiVersion: apps/v1
    kind: Deployment
    metadata: {name: {{ . }}}
    spec: {template: {spec: {containers: [{name: app, resources: {limits: {memory: {{ $.Values.pairMemory }} }}}]}}}
    {{- end }}
"};

const SECRET: &str = indoc! {r#"
    {{- if eq .Values.web.password "" }}{{ fail "set web.password" }}{{ end }}
    {{- if .Values.web.reject }}{{ fail (print "bad password " .Values.web.password) }}{{ end }}
    apiVersion: v1
    kind: Secret
    metadata: {name: web}
    stringData: {password: {{ .Values.web.password }}, salt: s{{ randAlphaNum 16 }}}
    ---
    apiVersion: batch/v1
    kind: Job
    metadata: {name: migrate-{{ randAlpha 8 | lower }}}
"#};

const DEFAULTS: &str = indoc! {"
    global: {resources: {limits: {cpu: 100m, memory: 32Mi}}}
    pairMemory: 48Mi
    workers: {mail: {image: mail}, sms: {image: sms}}
    web:
      password: hunter2
      replicas: 1
      nodeSelector: {pool: general}
      resources: {limits: {cpu: 1, memory: 256Mi}}
      init: {resources: {limits: {cpu: 1, memory: 256Mi}}}
      proxy: {preset: small, resources: {}}
      metrics: {enabled: true}
"};

const STORE: &str = indoc! {r#"
    apiVersion: apps/v1
    kind: StatefulSet
    metadata: {name: {{ .Chart.Name }}}
    spec:
      template: {spec: {containers: [{name: db, resources: {{ toJson .Values.primary.resources }} }]}}
      volumeClaimTemplates:
      - metadata: {name: data}
        spec: {resources: {requests: {storage: {{ .Values.persistence.size | default "8Gi" | quote }} }}}
"#};

/// Its one subchart is there twice, as `db` and `cache`.
pub(crate) fn shop() -> Checkout {
    let subcharts =
        "[{name: store, version: 1.0.0, alias: db}, {name: store, version: 1.0.0, alias: cache}]";
    Checkout::new(&[
        (
            "chart/Chart.yaml",
            &format!("{{apiVersion: v2, name: shop, version: 1.0.0, dependencies: {subcharts}}}"),
        ),
        ("chart/values.yaml", DEFAULTS),
        ("chart/templates/_helpers.tpl", HELPERS),
        ("chart/templates/web.yaml", WEB),
        ("chart/templates/workers.yaml", WORKERS),
        ("chart/templates/secret.yaml", SECRET),
        ("chart/charts/store/Chart.yaml", "{apiVersion: v2, name: store, version: 1.0.0}"),
        (
            "chart/charts/store/values.yaml",
            "primary: {resources: {requests: {memory: 256Mi}}}\npersistence: {}",
        ),
        ("chart/charts/store/templates/set.yaml", STORE),
    ])
}

pub(crate) fn with_chart(checkout: &Checkout, file: &str) -> Destination {
    Destination { chart: Some(checkout.path("chart").display().to_string()), ..checkout.at(file) }
}

#[track_caller]
fn assert_values(values: &str, edits: &[&str]) {
    let checkout = shop().with(&[("prod.yaml", values)]);
    let edits: Vec<_> = edits.iter().map(|edit| resize(edit)).collect();
    checkout.assert_edits(&with_chart(&checkout, "prod.yaml"), &edits);
}

#[track_caller]
fn assert_refused(values: &str, edit: &str, phrases: &[&str]) {
    let checkout = shop().with(&[("prod.yaml", values)]);
    checkout.assert_refuses(&with_chart(&checkout, "prod.yaml"), &[resize(edit)], phrases);
}

#[test]
fn a_key_is_told_from_others_with_the_same_value() {
    assert_values(
        "web:\n  password: hunter2\n  resources:\n    limits: {cpu: «1¦2», memory: 256Mi} # measured\n  init:\n    resources: {limits: {cpu: 1, memory: «256Mi¦1Gi»}}\n",
        &[
            "Deployment/shop-web app limits.cpu 1>2",
            "Deployment/shop-web init limits.memory 256Mi>1Gi",
        ],
    );
}

#[test]
fn a_key_is_added_to_the_file_even_if_no_default_shows_it() {
    assert_values(
        "# production\n«¦web:\n  metrics:\n    resources:\n      limits:\n        cpu: \"1\"\n  resources:\n    requests:\n      memory: 64Mi\n»",
        &[
            "Deployment/shop-web app requests.memory >64Mi",
            "Deployment/shop-web metrics limits.cpu >1",
        ],
    );
}

#[test]
fn an_item_of_a_list_is_edited_where_it_stands() {
    assert_values(
        "web:\n  sidecars:\n  - name: logs\n    args: [hunter2]«¦\n    resources:\n      limits:\n        cpu: 50m»\n",
        &["Deployment/shop-web logs limits.cpu >50m"],
    );
}

#[test]
fn the_rest_of_a_preset_is_spelt_out() {
    assert_values(
        "web:\n  proxy:\n    preset: small«¦\n    resources:\n      limits:\n        ephemeral-storage: 1Gi\n        memory: 128Mi\n      requests:\n        cpu: \"1\"\n        memory: 64Mi»\n",
        &["Deployment/shop-web proxy limits.memory 96Mi>128Mi"],
    );
}

#[test]
fn a_container_gets_its_own_key_in_place_of_a_shared_default() {
    assert_values(
        "workers:\n  mail:\n    image: mail«¦\n    resources:\n      limits:\n        cpu: 100m\n        memory: 64Mi»\n",
        &["Deployment/mail app limits.memory 32Mi>64Mi"],
    );
}

#[test]
fn an_init_container_that_falls_back_on_the_key_keeps_its_size() {
    let defaults = DEFAULTS
        .replace("init: {resources: {limits: {cpu: 1, memory: 256Mi}}}", "init: {resources: {}}");
    let values = "web:\n  resources: {limits: {memory: «256Mi¦1Gi»}}«¦\n  init:\n    resources:\n      limits:\n        cpu: 1\n        memory: 256Mi»\n";
    let checkout = shop().with(&[("chart/values.yaml", &defaults), ("prod.yaml", values)]);
    let edit = resize("Deployment/shop-web app limits.memory 256Mi>1Gi");
    checkout.assert_edits(&with_chart(&checkout, "prod.yaml"), &[edit]);
}

/// A chart with one more Deployment, `queue`, whose container `main` has these resources.
fn shop_with_queue(resources: &str) -> Checkout {
    let head = "apiVersion: apps/v1\nkind: Deployment\nmetadata: {name: queue}\n";
    let spec = "spec: {template: {spec: {containers: [{name: main, resources: SIZES }]}}}\n";
    let template = format!("{head}{}", spec.replace("SIZES", resources));
    shop().with(&[("chart/templates/queue.yaml", &template)])
}

#[test]
fn another_workload_that_falls_back_on_the_key_keeps_its_size() {
    let values = "web: {resources: {limits: {memory: «256Mi¦1Gi»}}}\nqueue:\n  enabled: true«¦\n  resources:\n    limits:\n      cpu: 1\n      memory: 256Mi»\n";
    let checkout =
        shop_with_queue("{{ toJson (.Values.queue.resources | default .Values.web.resources) }}")
            .with(&[("prod.yaml", values)]);
    let edit = resize("Deployment/shop-web app limits.memory 256Mi>1Gi");
    checkout.assert_edits(&with_chart(&checkout, "prod.yaml"), &[edit]);
}

#[test]
fn containers_of_different_names_that_share_a_key_are_named_together() {
    let checkout = shop_with_queue("{limits: {memory: {{ .Values.pairMemory }} }}")
        .with(&[("prod.yaml", "pairMemory: «48Mi¦1Gi»\n")]);
    let to = with_chart(&checkout, "prod.yaml");
    let edits = ["left app", "queue main", "right app"]
        .map(|it| resize(&format!("Deployment/{it} limits.memory 48Mi>1Gi")));
    let arguments = "`deployment/left deployment/queue deployment/right -c '*'`";
    checkout.assert_refuses(&to, &edits[..1], &[arguments]);
    checkout.assert_edits(&to, &edits);
}

#[test]
fn what_is_left_to_set_by_hand_includes_the_rest_of_a_preset() {
    let copy = "apiVersion: v1\nkind: ConfigMap\nmetadata: {name: copy}\ndata: {values: {{ toJson .Values.web | quote }} }\n";
    let checkout = shop().with(&[("chart/templates/copy.yaml", copy), ("prod.yaml", "")]);
    checkout.assert_refuses(
        &with_chart(&checkout, "prod.yaml"),
        &[resize("Deployment/shop-web proxy limits.memory 96Mi>128Mi")],
        &["configmap/copy", r#"web.proxy.resources.requests.memory to "64Mi""#],
    );
}

#[test]
fn a_key_that_feeds_several_is_set_only_if_all_get_that_size() {
    let [left, right] =
        ["left", "right"].map(|it| format!("Deployment/{it} app limits.memory 48Mi>1Gi"));
    assert_refused(
        "",
        &left,
        &[
            "also change",
            "limits.memory of deployment/right",
            "`deployment/left deployment/right -c app`",
        ],
    );
    assert_values("pairMemory: «48Mi¦1Gi»\n", &[&left, &right]);

    let checkout = shop().with(&[("prod.yaml", "")]);
    let edits = [resize(&left), resize(&right.replace("1Gi", "2Gi"))];
    checkout.assert_refuses(&with_chart(&checkout, "prod.yaml"), &edits, &["would not change"]);
}

#[test]
fn a_subchart_is_reached_by_its_alias_even_in_an_archive() {
    let values = "db:\n  persistence: {size: «8Gi¦20Gi»}«¦\ncache:\n  persistence:\n    size: 9Gi\n  primary:\n    resources:\n      requests:\n        memory: 1Gi»\n";
    let edits = [
        expand("StatefulSet/db", "8Gi>20Gi"),
        expand("StatefulSet/cache", "8Gi>9Gi"),
        resize("StatefulSet/cache db requests.memory 256Mi>1Gi"),
    ];
    let mut checkout = shop().with(&[("prod.yaml", values)]);
    let mut to = with_chart(&checkout, "prod.yaml");
    for (chart, into) in [("chart/charts/store", "chart/charts"), ("chart", ".")] {
        let mut helm = Command::new(&to.programs.helm);
        helm.args(["package", chart, "-d", into]).current_dir(&checkout.folder);
        assert!(helm.output().unwrap().status.success());
        std::fs::remove_dir_all(checkout.path(chart)).unwrap();
    }
    checkout.files.retain(|name, _| !name.starts_with("chart/"));
    to.chart = Some(checkout.path("shop-1.0.0.tgz").display().to_string());
    checkout.assert_edits(&to, &edits);
}

#[test]
fn text_is_found_like_an_amount() {
    let checkout = shop()
        .with(&[("prod.yaml", "tier: general\nweb: {nodeSelector: {pool: «general¦large»}}\n")]);
    let edit = set(
        "Deployment/shop-web",
        "spec.template.spec.nodeSelector.pool",
        json!("general"),
        json!("large"),
    );
    checkout.assert_edits(&with_chart(&checkout, "prod.yaml"), &[edit]);
}

#[test]
fn values_files_keep_their_order() {
    let limit = |memory| format!("web: {{resources: {{limits: {{memory: {memory}}}}}}}\n");
    let checkout =
        shop().with(&[("common.yaml", &limit("300Mi")), ("prod.yaml", &limit("«400Mi¦1Gi»"))]);
    let edit = [resize("Deployment/shop-web app limits.memory 400Mi>1Gi")];
    let to = |file, values: &[&str]| Destination {
        values: values.iter().map(|it| checkout.path(it)).collect(),
        ..with_chart(&checkout, file)
    };
    checkout.assert_refuses(
        &to("common.yaml", &[]),
        &edit,
        &["it gives 300Mi, but the cluster has 400Mi"],
    );
    checkout.assert_refuses(
        &to("common.yaml", &["common.yaml", "prod.yaml"]),
        &edit,
        &["no value that can be set"],
    );
    checkout.assert_refuses(
        &to("chart/values.yaml", &["prod.yaml"]),
        &edit,
        &["no value that can be set"],
    );
    checkout.assert_refuses(
        &to("chart/charts/store/values.yaml", &[]),
        &edit,
        &["is not a values file"],
    );
    checkout.assert_edits(&to("prod.yaml", &["common.yaml"]), &edit);
}

#[test]
fn what_cannot_be_proved_is_spelt_out_without_secrets() {
    let app = "Deployment/shop-web app limits.memory 256Mi>1Gi";
    assert_refused(
        "web: {heap: true}",
        app,
        &["containers[app].env[HEAP].value", r#"web.resources.limits.memory to "1Gi""#],
    );
    assert_refused(
        "",
        "Deployment/shop-web fixed limits.cpu 10m>20m",
        &["no value that", "deployment/shop-web to 20m"],
    );
    assert_refused("web: {reject: true}", app, &["templates/web.yaml:9", "may quote secrets"]);
    assert_refused("web: {password: ''}", app, &["set web.password; give any other values"]);
    assert_refused(
        "",
        "Deployment/other app limits.cpu 1>2",
        &["holds no deployment/other", "--release"],
    );
}

#[test]
fn a_size_beside_a_generated_password_is_seen() {
    let template = indoc! {r#"
        {{- $memory := .Values.web.resources.limits.memory }}
        apiVersion: v1
        kind: KIND
        metadata: {name: settings}
        data:
          file: {{ printf "user=hunter2\npassword=%s\n%s" (randAlphaNum 16) LINE | ENCODING }}
    "#};
    let values = "web: {resources: {limits: {memory: «256Mi¦1Gi»}}}\n";
    let edit = [resize("Deployment/shop-web app limits.memory 256Mi>1Gi")];
    for (kind, encoding, named) in [
        ("ConfigMap", "quote", "data.file of configmap/settings"),
        ("Secret", "b64enc", "secret/settings"),
    ] {
        let with_line = |line: &str| {
            let text = template.replace("KIND", kind).replace("ENCODING", encoding);
            let text = text.replace("LINE", line);
            shop().with(&[("chart/templates/settings.yaml", &text), ("prod.yaml", values)])
        };
        for line in
            [r#"(print "heap=" $memory)"#, r#"(ternary "large" "" (eq (print $memory) "1Gi"))"#]
        {
            let checkout = with_line(line);
            checkout.assert_refuses(
                &with_chart(&checkout, "prod.yaml"),
                &edit,
                &["also change", named],
            );
        }
        let checkout = with_line(r#""heap=fixed""#);
        checkout.assert_edits(&with_chart(&checkout, "prod.yaml"), &edit);
    }
}

#[test]
fn the_schema_judges_the_edit_but_not_the_markers() {
    let schema = r#"{"properties": {"pairMemory": {"enum": ["48Mi", "1Gi"]}}}"#;
    let checkout = shop()
        .with(&[("chart/values.schema.json", schema), ("prod.yaml", "pairMemory: «48Mi¦1Gi»")]);
    let both = |to| {
        ["left", "right"].map(|it| resize(&format!("Deployment/{it} app limits.memory 48Mi>{to}")))
    };
    checkout.assert_refuses(&with_chart(&checkout, "prod.yaml"), &both("2Gi"), &["schema"]);
    checkout.assert_edits(&with_chart(&checkout, "prod.yaml"), &both("1Gi"));
}

#[test]
fn a_marker_that_breaks_the_chart_is_left_out() {
    let guard = r#"{{ if ne .Values.buffer "256Mi" }}{{ fail "no" }}{{ end }}"#;
    let values = "buffer: 256Mi\nweb: {resources: {limits: {memory: «256Mi¦1Gi»}}}\n";
    let checkout = shop().with(&[("chart/templates/guard.yaml", guard), ("prod.yaml", values)]);
    let edit = resize("Deployment/shop-web app limits.memory 256Mi>1Gi");
    checkout.assert_edits(&with_chart(&checkout, "prod.yaml"), &[edit]);
}

#[cfg(unix)]
#[test]
fn two_hundred_workloads_take_four_renders() {
    use std::fs;
    use std::os::unix::fs::PermissionsExt;

    let worker = |n| format!("  w{n}: {{resources: {{limits: {{cpu: «5m¦{n}m»}}}}}}\n");
    let values = format!("workers:\n{}", (10..210).map(worker).collect::<String>());
    let checkout = shop().with(&[("prod.yaml", &values)]);
    let mut to = with_chart(&checkout, "prod.yaml");
    let script =
        format!("#!/bin/sh\necho >> \"$0.log\"\nexec '{}' \"$@\"\n", to.programs.helm.display());
    to.programs.helm = checkout.path("helm");
    // A file that this process has open for writing cannot be run while another test forks.
    fs::write(checkout.path("script"), script).unwrap();
    assert!(
        Command::new("cp")
            .arg(checkout.path("script"))
            .arg(&to.programs.helm)
            .status()
            .unwrap()
            .success()
    );
    fs::set_permissions(&to.programs.helm, fs::Permissions::from_mode(0o755)).unwrap();

    let edits: Vec<_> =
        (10..210).map(|n| resize(&format!("Deployment/w{n} app limits.cpu 5m>{n}m"))).collect();
    checkout.assert_edits(&to, &edits);
    assert_eq!(fs::read_to_string(checkout.path("helm.log")).unwrap().lines().count(), 4);
}
