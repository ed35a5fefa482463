//! `--write` and `apply -k` from the command line. The edits themselves are tested in `refit-writeback`.

use crate::{SHOP, assert_refused, refit};

#[test]
fn a_base_that_an_overlay_overrides_is_refused_and_the_overlay_is_taken() {
    let resize = "resize deploy/web --limits memory=400Mi --write examples/source";
    for base in ["base", "base/web.yaml"] {
        assert_refused(&format!("{resize}/{base}"), "it gives 128Mi, but the cluster has 256Mi");
    }
    let plan = refit(&format!("{resize}/prod {SHOP} -o json"), "").exits(0).json();
    assert!(
        plan["fileDiff"].as_str().unwrap().ends_with("-      value: 256Mi\n+      value: 400Mi\n")
    );
}

#[test]
fn values_without_their_chart_ask_for_it() {
    let resize = "resize deploy/web --limits memory=400Mi --write examples/source";
    assert_refused(&format!("{resize}/values-prod.yaml"), "name the chart with --chart");
    assert_refused(&format!("{resize}/chart"), "is a chart; name its values file");
}

#[test]
fn expand_writes_the_claim_template() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let claim = "{metadata: {name: data}, spec: {resources: {requests: {storage: 100Gi}}}}";
    let set = format!(
        "kind: StatefulSet\nmetadata: {{name: db}}\nspec:\n  volumeClaimTemplates:\n  - {claim}\n"
    );
    std::fs::write(&file, set).unwrap();
    let command =
        format!("expand sts/db --by 20% --write {} {SHOP} -o json", file.path().display());
    let plan = refit(&command, "").exits(0).json();
    assert!(plan["fileDiff"].as_str().unwrap().contains("storage: 120Gi"), "{plan}");
}

#[test]
fn apply_builds_a_kustomize_folder() {
    refit(&format!("apply -k examples/source/prod --check {SHOP}"), "").exits(0);
    let run = refit(&format!("apply -k examples/source/base {SHOP}"), "").exits(0);
    assert!(run.stdout.contains("384Mi of memory less"), "{}", run.stdout);
    assert_refused("apply -k examples/source", "holds no kustomization.yaml");
}
