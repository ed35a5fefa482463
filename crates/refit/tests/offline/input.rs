use crate::{SHOP, refit, shop};

#[test]
fn a_typo_exits_2_with_a_suggestion() {
    for (arguments, expected) in [
        ("deploy/web --limits memory=512mb", "did you mean 512Mi?"),
        ("deploy/web --limits memory=512m", "did you mean 512Mi?"),
        ("deploy/web --limits memory=512", "did you mean 512Mi?"),
        ("deploy/web --limits cpu=500M", "did you mean 500m?"),
        ("deploy/web --limits mem=1Gi", "did you mean memory?"),
        ("deploy/web --limits cpu=-1", "limit of 200m, and -1 would leave nothing"),
        ("deploy/web --limits memory=-100%", "-100% would leave nothing"),
        ("deploy/web --limits memory=+64", "did you mean +64Mi?"),
        ("deploy/web --limits cpu=+-1", "one sign"),
        ("deploy/web --limits cpu=50%", "did you mean +50% or -50%?"),
        ("deploy/web --limits cpu=0", "must be above zero"),
        ("deploy/web --limits cpu=1,cpu=2", "given twice"),
        ("deploy/web", "--requests"),
        ("deploy/web --cpu 1", "takes --requests cpu=250m"),
        ("deploy/web --limits cpu=1 memory=1Gi", "with a comma"),
        ("deploy/wbe --limits cpu=1", "did you mean web?"),
        ("pod/nightly --limits cpu=1", "did you mean -n reports?"),
        ("deploymnet/web --limits cpu=1", "did you mean deployment?"),
        ("deploy/web -c wb --limits cpu=1", "did you mean web?"),
        ("deploy --limits cpu=1", "name what to resize"),
        ("deploy/web -l app=web --limits cpu=1", "not both"),
        ("deploy/web -A --limits cpu=1", "across all namespaces"),
        ("-l app=none --limits cpu=1", "nothing in namespace shop matches"),
        ("deploy/web --limits cpu=1 --soak 30", "with its unit"),
        (
            "deploy/web --limits cpu=1 --write examples/role.yaml",
            "examples/role.yaml: holds no deployment/web",
        ),
    ] {
        let run = refit(&format!("resize {arguments} {SHOP}"), "").exits(2);
        assert!(run.stderr.contains(expected), "{arguments}: {}", run.stderr);
    }
}

#[test]
fn with_no_cluster_the_error_suggests_from() {
    let run = refit("resize deploy/web --limits cpu=1 -o json", "").exits(2);
    assert!(run.json()["error"].as_str().unwrap().contains("--from"));
}

#[test]
fn a_broken_kubeconfig_is_not_quoted() {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, "users:\n- user: {token: hunter2\n").unwrap();
    let run = refit(&format!("status --kubeconfig {}", file.path().display()), "").exits(2);
    assert!(!run.stderr.contains("hunter2"), "{}", run.stderr);
}

#[test]
fn a_missing_unit_gets_a_warning_in_flags_and_manifests() {
    let plan = |arguments: &str, input: &str| refit(&format!("{arguments} {SHOP}"), input).stdout;
    assert!(plan("resize deploy/web --limits cpu=500", "").contains("did you mean 500m?"));
    assert!(plan("resize deploy/web --limits memory=500Gi", "").contains("over ten times"));
    assert!(!plan("resize deploy/web --requests cpu=250", "").contains("raise the limit"));

    let shop: serde_json::Value = serde_json::from_str(&shop()).unwrap();
    let mut web = shop["items"]
        .as_array()
        .unwrap()
        .iter()
        .find(|item| item["kind"] == "Deployment")
        .unwrap()
        .clone();
    web["spec"]["template"]["spec"]["containers"][0]["resources"]["limits"]["memory"] =
        "512m".into();
    let said = plan("apply -f -", &web.to_string());
    assert!(said.contains("did you mean 512Mi?") && !said.contains("raise the limit"), "{said}");
}

#[test]
fn kubectls_ways_of_saying_dry_run_are_understood() {
    for flag in ["--dry-run", "--dry-run=client", "--dry-run=server"] {
        refit(&format!("resize {flag} deploy/web --limits cpu=1 {SHOP}"), "").exits(0);
    }
    refit(&format!("resize --dry-run=maybe deploy/web --limits cpu=1 {SHOP}"), "").exits(2);
}

#[test]
fn a_signed_amount_is_relative_or_is_refused() {
    let run = |arguments: &str| refit(&format!("{arguments} {SHOP}"), "");
    for (signed, plain) in [
        (
            "resize deploy/web --limits memory=+64Mi,cpu=-25%",
            "resize deploy/web --limits memory=320Mi,cpu=150m",
        ),
        ("expand sts/db --by +50%", "expand sts/db --by 50%"),
        ("expand sts/db --to +5Gi", "expand sts/db --by 5Gi"),
        ("pool scale general --count +2", "pool scale general --count 5"),
        ("pool scale general --count -1", "pool scale general --count 2"),
    ] {
        let (signed, plain) = (run(signed), run(plain));
        assert!(signed.stdout.contains("Verdict"), "{}", signed.stderr);
        assert_eq!(signed.stdout, plain.stdout);
    }
    for (arguments, expected) in [
        ("expand sts/db --by -10%", "cannot shrink"),
        ("expand sts/db --to -1Gi", "cannot shrink"),
        ("pool scale general --count -4", "cannot lose 4 of its 3"),
        ("pool scale general --min 1 --max +2", "no sign"),
        ("migrate general --to-size x --count +1", "no sign"),
        ("migrate general --to-size x --disk-size +50", "no sign"),
        ("migrate general --to-size x --capacity cpu=+2,memory=8Gi", "write it like"),
        ("simulate --autoscale --bounds general=1:+2", "no sign"),
    ] {
        let error = run(arguments).exits(2).stderr;
        assert!(error.contains(expected), "{arguments}: {error}");
    }
}

#[test]
fn a_manifest_that_the_api_server_would_refuse_is_bad_input() {
    for container in ["{name: a, resource: {}}", "{name: a, resources: {limits: {memory: -1Gi}}}"] {
        let pod = format!(
            "{{apiVersion: v1, kind: Pod, metadata: {{name: p}}, spec: {{containers: [{container}]}}}}"
        );
        for command in ["explain", "simulate", "apply"] {
            let error = refit(&format!("{command} -f - {SHOP}"), &pod).exits(2).stderr;
            assert!(
                error.contains("standard input:1: pod/p: spec.containers[0].resource"),
                "{error}"
            );
        }
    }
}
