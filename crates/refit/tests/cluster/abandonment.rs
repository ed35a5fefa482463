//! refit dies during a resize and never comes back, and its journal may be gone too.

use std::collections::BTreeSet;
use std::io::{Write, stderr};

use refit_testkit::{App, Namespace, sample};
use serde_json::{Value, json};

use crate::fixture::{KINDS, LARGE, Refit, SMALL, Size, resize};
use crate::intercept::{delete_journals, delete_leases};
use crate::kill::{killed_after, killed_on};
use crate::kubelet::start_oom_loop;
use crate::operator::OperatorChecks;

/// The journal, its lease, the journal again, one pod, the journal once more, and the hold.
const UP_TO_THE_HOLD: usize = 6;

fn one_pod(kind: &'static str) -> App {
    App::new(kind, "web").replicas(1).pod(json!({"nodeSelector": {"kubernetes.io/hostname": "n1"}}))
}

fn holder(here: &Namespace, app: &App) -> Option<String> {
    here.get(app)["metadata"]["annotations"]["refit.dev/held-by"].as_str().map(str::to_owned)
}

/// Returns whether the kill left a hold.
fn deploy_after_a_kill(here: &Namespace, app: &App, writes: usize) -> bool {
    killed_after(here, writes, &resize(app, LARGE));
    let (held_by, release) = (holder(here, app), writes.to_string());
    let container = json!({"name": "app", "env": [{"name": "RELEASE", "value": release}], "resources": SMALL.resources()});
    here.patch(app, &json!({"spec": {"template": {"spec": {"containers": [container]}}}}));
    delete_leases(here);
    if let Some(id) = &held_by {
        let advice = format!("refit abort {id} -n {}", here.name);
        assert!(here.kubectl(&format!("describe {}", app.target()), "").contains(&advice));
        here.refit(&format!("abort {id} --yes")).says("rolls out as usual");
    }
    here.await_ready(app);
    let is_new = |pod: &Value| pod["spec"]["containers"][0]["env"][0]["value"] == release;
    assert!(here.pods(app).values().all(is_new), "after {writes} writes");
    delete_journals(here);
    held_by.is_some()
}

#[test]
fn after_a_kill_at_each_write_a_release_rolls_out_or_an_event_says_why_not() {
    // The hold, and then the writes that adopt one pod.
    let cases = [("Deployment", 3), ("StatefulSet", 2), ("DaemonSet", 2)];
    cluster!(OwnCluster).each(cases, |here, (kind, held_for)| {
        let app = one_pod(kind);
        here.deploy(&app);
        let (_, total) = killed_after(here, usize::MAX, &resize(&app, LARGE));
        here.refit(&resize(&app, SMALL)).exits(0);
        here.assert_settled(&app, SMALL);
        delete_journals(here);

        let mut holds = BTreeSet::from_iter(sample(1..=total, 2));
        holds.insert(UP_TO_THE_HOLD);
        holds.retain(|writes| deploy_after_a_kill(here, &app, *writes));
        here.kubectl(&format!("delete {} --cascade=foreground", app.target()), "");
        assert_eq!(here.pods(&app).len(), 0);
        writeln!(stderr(), "{kind}: of {total} writes, kills after {holds:?} left a hold").unwrap();
        assert!((1..=held_for + 3).contains(&holds.len()), "{kind}: {holds:?} of {total}");
        assert!(holds.iter().all(|writes| *writes >= UP_TO_THE_HOLD), "{kind}: {holds:?}");
    });
}

#[test]
fn a_hold_whose_journal_is_gone_is_found_and_lifted_with_the_same_pods() {
    let cases = KINDS.into_iter().zip(["abort", "abort ID", "abort daemonset/web"]);
    cluster!(OwnCluster).each(cases, |here, (kind, abort)| {
        let app = one_pod(kind);
        here.deploy(&app);
        let containers = here.container_ids(&app);
        here.kill_during_hold(&app, LARGE);
        delete_journals(here);
        let id = holder(here, &app).unwrap();
        assert!(here.await_event("web", "RolloutsHeld").contains(&id));

        let fix = format!("refit abort {} -n {}", app.target(), here.name);
        here.refit(&format!("status {id}")).exits(0).says(&fix);
        assert_eq!(here.refit("status -o json").json()["leftovers"][0]["operation"], id);
        here.refit("doctor").says(&fix);
        here.refit(&format!("resume {} --yes", app.target())).exits(2).says(&fix);

        let aborted = here.refit(&format!("{} --yes", abort.replace("ID", &id)));
        for once in [
            "is held by",
            "restore the update strategy; there is nothing to roll",
            "resume rollouts",
        ] {
            assert!(aborted.exits(0).stdout.matches(once).count() <= 1, "{aborted}");
        }
        aborted.says(&format!("{} in {} is held by {id}.", app.target(), here.name));
        here.assert_settled(&app, LARGE);
        assert_eq!(here.container_ids(&app), containers);
        assert!(!here.refit("status").stdout.contains(&fix));
    });
}

/// As format version 1 left it: the template set under a hold with no record, and no pod resized.
#[test]
fn a_version_1_operation_that_was_cut_off_in_its_hold_resumes_and_aborts() {
    let cases =
        KINDS.into_iter().flat_map(|kind| [(kind, "resume", LARGE), (kind, "abort", SMALL)]);
    cluster!(OwnCluster).each(cases, |here, (kind, recovery, size)| {
        let app = one_pod(kind);
        here.deploy(&app);
        let containers = here.container_ids(&app);
        killed_after(here, 3, &resize(&app, LARGE));
        delete_leases(here);
        let stored = here.list("ConfigMap", "refit.dev/journal").remove(0);
        let mut journal: Value =
            serde_json::from_str(stored["data"]["journal.json"].as_str().unwrap()).unwrap();
        journal["formatVersion"] = 1.into();
        journal.as_object_mut().unwrap().remove("unwrittenTemplates").unwrap();
        let path = here.path("ConfigMap", stored["metadata"]["name"].as_str().unwrap());
        here.cluster
            .api()
            .merge_patch(&path, &json!({"data": {"journal.json": journal.to_string()}}));

        let mut hold = LARGE.template_patch();
        hold["metadata"]["annotations"]["refit.dev/held-by"] =
            stored["metadata"]["labels"]["refit.dev/journal"].clone();
        match kind {
            "Deployment" => hold["spec"]["paused"] = true.into(),
            _ => {
                hold["spec"]["updateStrategy"] = json!({"type": "OnDelete", "rollingUpdate": null})
            }
        }
        here.patch(&app, &hold);

        here.refit(&format!("{recovery} --yes")).exits(0);
        here.assert_settled(&app, size);
        assert_eq!(here.container_ids(&app), containers);
    });
}

#[test]
fn an_abort_leaves_the_same_size_alone_if_someone_else_has_deployed_it() {
    cluster!(OwnCluster).each([false, true], |here, is_pods_only| {
        let app = one_pod("Deployment");
        here.deploy(&app);
        if is_pods_only {
            here.kubectl("label deployment/web kustomize.toolkit.fluxcd.io/name=apps", "");
        }
        killed_on(here, &resize(&app, LARGE), |request| request.path.ends_with("/resize"));
        here.patch(&app, &LARGE.template_patch());
        here.await_ready(&app);
        delete_leases(here);
        here.refit("abort --yes").exits(1).says("by someone else");
        here.assert_settled(&app, LARGE);
    });
}

#[test]
fn a_resumed_recovery_checks_the_replacement_pod() {
    let here = namespace!(OwnCluster);
    let app = start_oom_loop(&here, "Deployment", None);
    let too_little = resize(&app, Size { memory_limit: 40, ..SMALL });
    killed_on(&here, &too_little, |request| {
        request.method == "DELETE" && request.path.contains("/pods/")
    });
    delete_leases(&here);
    here.refit("resume --yes").exits(1).says("it may need more");
}
