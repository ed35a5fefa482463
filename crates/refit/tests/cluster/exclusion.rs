//! One operation at a time on a workload, and `wait`, `abort` and `resume` beside a running one.

use refit_testkit::App;
use serde_json::json;

use crate::fixture::{LARGE, Refit, SMALL, Size, resize};
use crate::kill::killed_after;
use crate::run::signal;

const LONG_SOAK: &str = "--soak 5m";

#[test]
fn of_runs_started_together_exactly_one_goes_ahead() {
    cluster!().each(1..=3, |here, _| {
        let app = App::new("Deployment", "web");
        here.deploy(&app);
        let containers = here.container_ids(&app);
        let sizes = [210, 220, 230].map(|cpu_limit| Size { cpu_limit, ..LARGE });
        let runs = sizes
            .map(|size| here.start(&format!("{} --soak 15s", resize(&app, size))))
            .map(|run| run.finish());

        let winner = runs
            .iter()
            .position(|run| run.code == Some(0))
            .unwrap_or_else(|| panic!("{}", runs[0]));
        for (_, loser) in runs.iter().enumerate().filter(|(index, _)| *index != winner) {
            loser.exits(3);
        }
        here.assert_settled(&app, sizes[winner]);
        assert_eq!(here.container_ids(&app), containers);
        assert_eq!(here.list("ConfigMap", "refit.dev/journal").len(), 1);
    });
}

#[test]
fn a_cut_off_operation_still_excludes_others() {
    let here = namespace!(OwnCluster);
    let app = App::new("StatefulSet", "web");
    here.deploy(&app);
    killed_after(&here, 3, &resize(&app, LARGE));

    here.refit(&resize(&app, LARGE)).exits(3).says("is not finished");
    here.refit("resize pod/web-0 --limits cpu=1 --yes").exits(3).says("is not finished");
    here.refit("wait").exits(1).says("its process is gone");
    here.refit("status").exits(0).says("cut off while running");
    here.refit("resume").exits(2).says("to app: cpu request 8m").says("add --yes");
    here.refit("resume --yes").exits(0);
    here.assert_settled(&app, LARGE);
    here.refit("resume").exits(0).says("no unfinished operation");
}

#[test]
fn abort_stops_a_running_operation_and_resume_leaves_it_alone() {
    let here = namespace!();
    let app = App::new("Deployment", "web");
    here.deploy(&app);
    let running = here.start(&format!("{} {LONG_SOAK}", resize(&app, LARGE)));
    here.await_resizing(&app, LARGE);
    let waiting = here.start("wait");

    here.refit("resume --yes").exits(3).says("is being run by");
    here.refit("wait --timeout 1s").exits(1).says("still running");
    here.refit("abort --yes").exits(0);
    running.finish().exits(1).says("Rolled back: it was aborted");
    waiting.finish().exits(1).says("Rolled back");
    here.assert_settled(&app, SMALL);
}

#[test]
fn a_process_that_was_suspended_writes_nothing_once_it_is_replaced() {
    let here = namespace!();
    let app = App::new("Deployment", "web");
    here.deploy(&app);
    let containers = here.container_ids(&app);
    let running = here.start(&format!("{} --canary 1 --soak 8s", resize(&app, LARGE)));
    here.await_resizing(&app, LARGE);
    signal("STOP", running.id());
    let aborted = here.refit("abort --yes");
    signal("CONT", running.id());

    aborted.exits(0);
    running.finish().exits(1).says("its lease was lost");
    here.assert_settled(&app, SMALL);
    assert_eq!(here.container_ids(&app), containers);
    assert_eq!(here.refit("status -o json").json()["operations"][0]["phase"], "rolledBack");
}

#[test]
fn ctrl_c_puts_the_old_values_back() {
    cluster!().each(["INT", "TERM"], |here, name| {
        let app = App::new("StatefulSet", "web");
        here.deploy(&app);
        let containers = here.container_ids(&app);
        let running = here.start(&format!("{} {LONG_SOAK}", resize(&app, LARGE)));
        here.await_resizing(&app, LARGE);
        signal(name, running.id());
        running.finish().exits(1).says("Rolled back: it was interrupted");
        here.assert_settled(&app, SMALL);
        assert_eq!(here.container_ids(&app), containers);
    });
}

#[test]
fn a_journal_cannot_reach_into_another_namespace() {
    let (home, away) = (namespace!(OwnCluster), namespace!(OwnCluster));
    let app = App::new("Deployment", "web");
    away.deploy(&app);
    killed_after(&away, 3, &resize(&app, LARGE));
    let journal = away.list("ConfigMap", "refit.dev/journal")[0]["data"]["journal.json"]
        .as_str()
        .unwrap()
        .to_owned();

    let escaping = format!(r#""name":"../../{}/deployments/web""#, away.name);
    for (name, text) in [
        ("refit-copied", journal.clone()),
        ("refit-forged", journal.replace(r#""name":"web""#, &escaping)),
    ] {
        home.add("ConfigMap", name, json!({"metadata": {"labels": {"refit.dev/journal": "x"}}, "data": {"journal.json": text}}));
        home.refit(&format!("resume {name} --yes")).exits(1);
    }
    away.assert_settled(&app, SMALL);

    home.add(
        "ConfigMap",
        "refit-future",
        json!({"data": {"journal.json": r#"{"formatVersion": 99}"#}}),
    );
    home.refit("resume future --yes").exits(2).says("format version 99");
}
