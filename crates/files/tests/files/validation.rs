//! Manifests get the API server's validation.

use indoc::indoc;
use refit_files::read_manifests;
use refit_model::Version;

use crate::saved;

const JOB: &str = indoc! {"
    apiVersion: batch/v1
    kind: Job
    metadata: {name: report, labels: {replicas: '-1', requests: x}}
    spec:
      parallelism: 2
      selector: {matchLabels: {app: report}}
      template:
        metadata: {labels: {app: report}}
        spec:
          restartPolicy: Never
          tolerations: [{key: spot, operator: Exists}]
          containers:
          - name: main
            env: [{name: TOKEN, value: hunter2}]
            resources:
              requests: {cpu: 0.5}
              limits: {example.com/gpu: 1}
    status: {anything: 1}
"};

fn check(text: &str, cluster: &str) -> Result<Option<String>, String> {
    let (_folder, path) = saved(text);
    let short =
        |error: refit_files::Error| error.to_string().split_once("app.yaml:").unwrap().1.to_owned();
    let doubt = read_manifests(&[path], false)
        .and_then(|mut read| read.check_fields(Version::parse(cluster)));
    doubt.map(|doubt| doubt.map(short)).map_err(short)
}

#[test]
fn what_the_api_server_refuses_is_named_by_line_object_and_field() {
    assert_eq!(check(JOB, "1.34"), Ok(None));
    let container = "job/report: spec.template.spec.containers[0]";
    for (old, new, expected) in [
        (
            "resources:",
            "resource:",
            format!("15: {container}.resource: Kubernetes has no such field"),
        ),
        (
            "cpu: 0.5",
            "cpu: -0.5",
            format!("16: {container}.resources.requests.cpu: an amount cannot be negative"),
        ),
        (
            "cpu: 0.5",
            "cpus: 8",
            format!(
                "16: {container}.resources.requests.cpus: a container has no such resource; did you mean cpu?"
            ),
        ),
        ("limits: {ex", "claims: []\n          requests: {ex", "give it an equal limit".into()),
        (
            "- name: main",
            "- name: main\n      - name: main",
            "containers[1].name: each container needs".into(),
        ),
        (
            "parallelism: 2",
            "parallelism: -2",
            "5: job/report: spec.parallelism: it cannot be negative".into(),
        ),
        ("parallelism: 2", "parallelism: two", "expected a whole number".into()),
        ("Exists", "exists", "tolerations[0].operator: it must be one of Equal, Exists".into()),
        (
            "{labels: {app: report",
            "{labels: {app: other",
            "spec.selector: it does not match".into(),
        ),
        (
            "batch/v1",
            "batch/v1beta1",
            "1: job/report: apiVersion: Kubernetes does not serve it".into(),
        ),
    ] {
        let error = check(&JOB.replace(old, new), "1.34").unwrap_err();
        assert!(error.contains(&expected), "{new}: {error}");
    }
}

#[test]
fn a_field_of_any_release_is_taken_and_a_newer_cluster_may_know_more() {
    let with = |field: &str| JOB.replace("restartPolicy: Never", field);
    for field in
        ["workloadRef: {name: a}", "schedulingGroup: {podGroupName: a}", "hostnameOverride: a"]
    {
        assert_eq!(check(&with(field), "1.33"), Ok(None), "{field}");
    }
    assert!(check(&with("teleport: true"), "1.37").is_err());
    assert!(check(&with("teleport: true"), "1.38").unwrap().unwrap().contains("teleport"));
}

#[test]
fn no_error_quotes_an_environment_value_or_a_command() {
    for wrong in [
        "env: [TOKEN=hunter2]",
        "env: 'TOKEN=hunter2, expected x'",
        "env: [{'TOKEN=hunter2': x}]",
        "env: [{name: PIN, value: 2222}]",
        "command: login hunter2",
    ] {
        let job = JOB.replace("env: [{name: TOKEN, value: hunter2}]", wrong);
        // A Deployment goes through refit's own types first.
        let deployment = job
            .replace("batch/v1", "apps/v1")
            .replace("Job", "Deployment")
            .replace("  parallelism: 2\n", "");
        for error in [job, deployment].map(|text| check(&text, "1.34").unwrap_err()) {
            assert!(
                error.contains("containers[0]")
                    && !error.contains("hunter2")
                    && !error.contains("2222"),
                "{error}"
            );
        }
    }
}
