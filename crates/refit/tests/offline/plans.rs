use insta::assert_snapshot;

use crate::{SHOP, assert_refused, refit, shop};

#[test]
fn a_blocked_plan_gives_each_fix() {
    assert_snapshot!(
        refit(
            &format!("resize sts/db --requests cpu=2,memory=3Gi --limits cpu=2,memory=3Gi {SHOP}"),
            ""
        )
        .exits(3)
        .stdout
    );
}

/// Scripts depend on every field here.
#[test]
fn a_plan_as_json() {
    assert_snapshot!(
        refit(&format!("resize deploy web --requests cpu=150m -o json {SHOP}"), "").exits(0).stdout
    );
}

#[test]
fn targets_are_read_as_kubectl_reads_them() {
    for (targets, expected) in [
        ("deployments.apps/web sts/db", "web db"),
        ("deploy web search", "search web"),
        ("-l app!=search", "web db"),
        ("po,sts -l app=db", "db-0 db"),
        ("pods -A -l app=nightly", "nightly"),
        ("deploy --all", "search web"),
    ] {
        let plan = refit(&format!("resize {targets} --requests cpu=50m -o json {SHOP}"), "").json();
        let mut names: Vec<_> = plan["changes"]
            .as_array()
            .unwrap()
            .iter()
            .map(|change| change["object"]["name"].as_str().unwrap())
            .collect();
        let mut expected: Vec<_> = expected.split(' ').collect();
        names.sort_unstable();
        expected.sort_unstable();
        assert_eq!(names, expected, "{targets}");
    }
}

#[test]
fn terminal_escapes_from_a_cluster_are_not_printed() {
    let hostile = shop().replace("general-1", r"evil\u001b[2J\nVerdict: forged");
    let plan = refit("resize deploy/web --limits cpu=1 -n shop --from -", &hostile).exits(0).stdout;
    assert!(plan.contains(r"on evil\u{1b}[2J\nVerdict: forged"), "{plan}");
}

#[test]
fn a_growth_as_text_and_as_json() {
    let command = format!("expand statefulset/db --by 50% {SHOP}");
    insta::assert_snapshot!("growth_text", refit(&command, "").exits(0).stdout);
    insta::assert_snapshot!(
        "growth_json",
        refit(&format!("{command} -o json"), "").exits(0).stdout
    );
}

#[test]
fn a_drain_as_text_and_as_json() {
    let command = format!("drain general-1 --pod-selector app=web {SHOP}");
    insta::assert_snapshot!("drain_text", refit(&command, "").exits(0).stdout);
    insta::assert_snapshot!("drain_json", refit(&format!("{command} -o json"), "").exits(0).stdout);
}

#[test]
fn explain_nodes_as_a_table_and_as_json() {
    insta::assert_snapshot!(
        "nodes_table",
        refit(&format!("explain nodes {SHOP}"), "").exits(0).stdout
    );
    let one = refit(&format!("explain node/general-3 -o json {SHOP}"), "").exits(0);
    insta::assert_snapshot!("node_json", one.stdout);
}

#[test]
fn a_typo_in_expand_or_drain_gets_a_suggestion() {
    for (command, expected) in [
        ("expand pvc/data-db-0 --to 200GB", "did you mean 200G"),
        ("expand pvc/data-db-0 --to 200", "did you mean 200Gi?"),
        ("expand pvc/data-db-0 --by 20", "did you mean 20% or 20Gi?"),
        ("expand pvc/data-db0 --by 20%", "did you mean data-db-0?"),
        ("expand sts/db --claim dat --by 20%", "did you mean data?"),
        ("expand deployment/web --by 20%", "refit expands persistentvolumeclaims and statefulsets"),
        ("drain general1", "did you mean general-1?"),
        ("drain -l agentpool=none", "no node matches"),
    ] {
        assert_refused(command, expected);
    }
}
