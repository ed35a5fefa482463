//! Histories on which nothing may shrink.

use refit_model::usage::DoubtKind;
use refit_testkit::History;
use serde_json::json;

use super::{
    DAY, END, HOUR, MIB, NEW, OLD, Question, app, doubts, quantity, scrapes, time, web, workload,
};

pub(super) fn write(history: &mut History) {
    let usual = |_| (0.1, 100.0 * MIB);
    history.container(["stopped", NEW[0], "app"], scrapes(4 * DAY, 3 * DAY, 300), usual);
    history.container(["one-node", NEW[0], "app"], scrapes(DAY, 0, 300), usual);
    history.container(["one-node", NEW[1], "app"], scrapes(DAY, 12 * HOUR, 300), usual);
    let labels = [("namespace", "no-cpu"), ("pod", NEW[0]), ("container", "app")];
    let memory = scrapes(DAY, 0, 300).map(|time| (time, MIB));
    history.series("container_memory_working_set_bytes", &labels, memory);
    for (cluster, pod, bytes) in [("prod", NEW[0], 500.0 * MIB), ("staging", NEW[1], 900.0 * MIB)] {
        for (namespace, label) in [("labelled", "cluster"), ("unlabelled", "node")] {
            let labels =
                [("namespace", namespace), ("pod", pod), ("container", "app"), (label, cluster)];
            history.labelled_container(&labels, scrapes(DAY, 0, 300), |_| (0.1, bytes));
        }
    }
    for (namespace, until_ago) in [("retired", 6 * HOUR), ("renamed", 12 * HOUR)] {
        for (cluster, times) in
            [("old", scrapes(DAY, until_ago, 300)), ("new", scrapes(12 * HOUR, 0, 300))]
        {
            let labels = [
                ("namespace", namespace),
                ("pod", NEW[0]),
                ("container", "app"),
                ("cluster", cluster),
            ];
            history.labelled_container(&labels, times, usual);
        }
    }
    history.container(["one-container", NEW[0], "proxy"], scrapes(3 * DAY, 0, 300), usual);
    history.container(["one-container", NEW[0], "app"], scrapes(3 * DAY, DAY, 300), usual);
    history.container(["late", NEW[0], "app"], scrapes(3 * DAY, 0, 300), usual);
    history.container(["late", NEW[1], "app"], scrapes(2 * HOUR, 0, 300), usual);
    history.container(["zero", NEW[0], "app"], scrapes(DAY, 0, 300), |_| (0.1, 0.0));
    history.container(["twin", OLD[0], "app"], scrapes(DAY, 0, 300), usual);
}

fn question(namespace: &'static str) -> Question {
    Question::new(namespace, web(namespace, &NEW[..1]))
}

#[test]
fn a_missing_series_is_doubted() {
    for namespace in ["nothing", "no-cpu", r#"a"} or up{b=".*"#] {
        assert_eq!(doubts(&question(namespace).ask()), [DoubtKind::Empty], "{namespace}");
    }
}

#[test]
fn a_scrape_that_stopped_is_stale_unless_the_window_ends_with_it() {
    let mut question = question("stopped");
    let usage = question.ask();
    assert_eq!(doubts(&usage), [DoubtKind::Stale]);
    assert_eq!(usage.doubts[0].message, "Prometheus has no samples from the last 3 days");
    question.end = END - 3 * DAY;
    assert_eq!(app(&question.ask()).memory_peak(), quantity("100Mi"));
}

#[test]
fn a_replica_that_is_not_scraped_leaves_its_workload_in_doubt() {
    let usage = Question::new("one-node", web("one-node", &NEW[..2])).ask();
    let own: Vec<_> =
        workload(&usage, "deployment/web").doubts.iter().map(ToString::to_string).collect();
    assert_eq!(own, [format!("Prometheus has no recent samples of {}", NEW[1])]);
    assert_eq!(doubts(&usage), []);
}

/// The doubts about `web`, whose pods have run these containers since that long ago.
fn doubts_of_web(
    namespace: &'static str,
    pods: &[&str],
    containers: &[&str],
    ago: i64,
) -> Vec<String> {
    let status = |name: &&str| json!({"name": name, "state": {"running": {}}});
    let statuses: Vec<_> = containers.iter().map(status).collect();
    let mut objects = web(namespace, pods);
    for pod in &mut objects[..pods.len()] {
        pod["status"]["startTime"] = json!(time(END - ago).to_string());
        pod["status"]["containerStatuses"] = json!(statuses);
    }
    let usage = Question::new(namespace, objects).ask();
    assert_eq!(doubts(&usage), []);
    workload(&usage, "deployment/web").doubts.iter().map(ToString::to_string).collect()
}

#[test]
fn a_sidecar_does_not_stand_in_for_a_container_whose_series_have_stopped() {
    let with = |containers: &[&str]| doubts_of_web("one-container", &NEW[..1], containers, 3 * DAY);
    let expected = format!("Prometheus has no recent samples of app in {}", NEW[0]);
    assert_eq!(with(&["app", "proxy"]), [expected]);
    assert_eq!(with(&["proxy", "never-scraped"]), Vec::<String>::new());
}

#[test]
fn a_replica_does_not_stand_in_for_one_that_was_scraped_only_lately() {
    let started = |ago| doubts_of_web("late", &NEW[..2], &["app"], ago);
    assert_eq!(started(3 * DAY), [format!("Prometheus lacks most of the history of {}", NEW[1])]);
    assert_eq!(started(5 * HOUR), Vec::<String>::new());
}

#[test]
fn memory_that_is_always_zero_is_unknown() {
    assert_eq!(app(&question("zero").ask()).memory_peak(), None);
}

#[test]
fn another_clusters_figures_are_not_kept() {
    for (namespace, end, kind) in [
        ("twin", END, DoubtKind::OtherCluster),
        ("twin", END - 12 * HOUR, DoubtKind::OtherCluster),
        ("labelled", END, DoubtKind::MixedClusters),
        ("unlabelled", END, DoubtKind::MixedClusters),
    ] {
        let usage = Question { end, ..question(namespace) }.ask();
        assert_eq!((doubts(&usage), usage.workloads.len()), (vec![kind], 0), "{namespace}");
    }
}

#[test]
fn the_fix_for_a_shared_store_names_this_cluster() {
    let mut question = question("labelled");
    assert_eq!(
        question.ask().doubts[0].fix.as_deref(),
        Some("add --prometheus-label cluster=prod")
    );
    question.settings.labels = vec![("cluster".into(), "prod".into())];
    assert_eq!(app(&question.ask()).memory_peak(), quantity("500Mi"));
    question.settings.labels = vec![("cluster".into(), "staging".into())];
    assert_eq!(doubts(&question.ask()), [DoubtKind::OtherCluster]);
}

#[test]
fn a_second_cluster_counts_after_it_has_gone_but_a_new_name_does_not() {
    let retired = question("retired").ask();
    assert_eq!(retired.doubts[0].fix.as_deref(), Some("add --prometheus-label cluster=new"));
    assert_eq!(doubts(&question("renamed").ask()), []);
}
