//! `--suspend-sync` under Argo CD: the template changes while a sync window keeps self-heal away.

use refit_testkit::{App, Application, Disks, Driver, Namespace, Tracking, eventually, sample};
use serde_json::{Value, json};

use super::resize::template_size;
use super::{METHODS, await_commit_step, committing, journal};
use crate::expand::{CLAIM, Volumes, growing_sizes, small_app};
use crate::fixture::{LARGE, Refit, SMALL, Size, TIMEOUT, resize};
use crate::intercept::{delete_journals, delete_leases};
use crate::kill::killed_after;
use crate::rights::user_with;

/// Runs `command` to its end, and then killed after each write, and resumed. `next` gives the
/// command and the manifest that it leads to.
fn kill_matrix(
    here: &Namespace,
    application: &Application,
    app: &App,
    mut next: impl FnMut() -> (String, Value),
) {
    let kept = || (here.container_ids(app), here.uids("Pod"), here.uids(CLAIM));
    let before = kept();
    let mut change = |writes: usize| {
        let (command, manifest) = next();
        let flags = committing(&application.repository, "app.yaml");
        let (run, landed) =
            killed_after(here, writes, &format!("{command} --suspend-sync {flags}"));
        if writes == usize::MAX {
            run.exits(0).says("deny automated syncs for 2h").says("Done.");
        }
        application.refresh();
        assert_eq!(kept(), before, "after {writes} writes: {run}");

        delete_leases(here);
        let resumed = here.start("resume --yes");
        await_commit_step(here);
        application.commit(&[manifest]);
        resumed.finish().exits(0);
        application.await_synced();
        assert_eq!(kept(), before, "after {writes} writes: {run}");
        assert_eq!(application.sync_windows(), [] as [Value; 0]);
        assert_eq!(application.get()["status"]["operationState"]["phase"], "Succeeded");
        delete_journals(here);
        landed
    };
    let total = change(usize::MAX);
    assert!(total >= 12, "only {total} writes were seen");
    for writes in sample(1..=total, 2) {
        change(writes);
    }
}

#[test]
fn a_resize_and_its_commit_keep_every_pod_undisturbed_or_killed_after_each_write() {
    let gitops = gitops!();
    gitops.each(METHODS, |here, tracking| {
        let (app, mut size) = (App::new("Deployment", "web").replicas(1), LARGE);
        let application = gitops.deploy(here, tracking, &[here.manifest(&app)]);
        kill_matrix(here, &application, &app, || {
            size = Size { cpu_limit: size.cpu_limit + 10, ..size };
            (resize(&app, size), here.manifest(&app.clone().resources(size.resources())))
        });
        here.assert_settled(&app, size);
    });
}

#[test]
fn a_growth_and_its_commit_fail_no_sync_undisturbed_or_killed_after_each_write() {
    let gitops = gitops!();
    gitops.each(METHODS, |here, tracking| {
        let disks = Disks::start(here, Driver::Online);
        let (app, mut sizes, mut size) =
            (small_app(&disks, "StatefulSet", 1), growing_sizes(), String::new());
        let application = gitops.deploy(here, tracking, &[here.manifest(&app)]);
        kill_matrix(here, &application, &app, || {
            size = sizes.next().unwrap();
            let manifest = here.manifest(&disks.mount(app.clone(), &size));
            (format!("expand sts/db --to {size} --yes"), manifest)
        });
        here.assert_df(&app, &size);
        here.assert_template(&app, &size);
    });
}

/// Leaves the operation waiting for its commit, with no process. Returns its ID.
fn resize_and_walk_away(here: &Namespace, app: &App, flag: &str) -> String {
    let running = here.start(&format!("{} {flag} -o json", resize(app, LARGE)));
    await_commit_step(here);
    crate::run::signal("INT", running.id());
    running.finish().exits(1).json()["operations"][0]["id"].as_str().unwrap().to_owned()
}

#[test]
fn under_a_parent_application_it_is_listed_outlasts_other_commits_and_is_aborted_in_place() {
    let gitops = gitops!();
    let (here, root) = (Namespace::create(&gitops.cluster), Namespace::create(&gitops.cluster));
    let app = App::new("Deployment", "web").replicas(1);
    let application = gitops.deploy(&here, Tracking::Annotation, &[here.manifest(&app)]);
    let containers = here.container_ids(&app);

    // The parent applies the Application, and a project that has a window of its own.
    let mut child = application.get();
    child["spec"]["project"] = json!(here.name);
    let metadata = json!({"name": here.name, "namespace": child["metadata"]["namespace"]});
    let freeze = json!({"kind": "deny", "schedule": "0 0 1 1 *", "duration": "1h", "applications": ["other"]});
    let project = json!({"sourceRepos": ["*"], "destinations": [{"server": "*", "namespace": "*"}], "syncWindows": [freeze]});
    let resources = [("AppProject", &project), ("Application", &child["spec"])].map(|(kind, spec)| {
        json!({"apiVersion": "argoproj.io/v1alpha1", "kind": kind, "metadata": metadata, "spec": spec})
    });
    let parent = gitops.deploy(&root, Tracking::Annotation, &resources);

    let id = resize_and_walk_away(&here, &app, "--suspend-sync");
    parent.refresh();
    application.commit(&[here.manifest(&app)]);
    application.refresh();
    assert_eq!(template_size(&here, &app), LARGE.resources());
    assert_eq!(application.get()["spec"], child["spec"]);
    here.refit("status")
        .exits(0)
        .says("waiting for its commit")
        .says(&format!("application/{}", root.name))
        .says(&format!("refit resume {id} -n {}", here.name))
        .says("Live, and not yet in the source");
    // The wait keeps no other operation from the workload.
    here.refit("resize deploy/web --limits cpu=300m --dry-run").exits(0);

    here.refit("abort --yes").exits(0);
    for each in [&application, &parent] {
        each.refresh();
        each.await_synced();
        assert_eq!(each.sync_windows(), [] as [Value; 0]);
    }
    here.assert_settled(&app, SMALL);
    assert_eq!(here.container_ids(&app), containers);
}

#[test]
fn an_abandoned_suspension_runs_out_and_is_removed_without_its_journal() {
    let gitops = gitops!();
    let here = Namespace::create(&gitops.cluster);
    let app = App::new("Deployment", "web").replicas(0);
    let application = gitops.deploy(&here, Tracking::Label, &[here.manifest(&app)]);
    let id = resize_and_walk_away(&here, &app, "--suspend-sync=1m");
    delete_journals(&here);

    eventually("the window to run out", TIMEOUT, || {
        std::thread::sleep(std::time::Duration::from_secs(5));
        here.refit("status").stdout.contains("has run out").then_some(())
    });
    application.refresh();
    application.await_synced();
    assert_eq!(template_size(&here, &app), SMALL.resources());

    let fix = here.refit("status -o json").json()["leftovers"][0]["fix"].take();
    assert_eq!(fix, format!("refit abort {id} -n {}", here.name));
    here.refit(&format!("abort {id} --yes")).exits(0);
    assert_eq!(application.sync_windows(), [] as [Value; 0]);
}

#[test]
fn a_tenant_suspends_no_application_without_the_right_or_by_editing_a_journal() {
    let gitops = gitops!();
    let (here, other) = (Namespace::create(&gitops.cluster), Namespace::create(&gitops.cluster));
    let app = App::new("Deployment", "web").replicas(0);
    let [_own, others] =
        [&here, &other].map(|it| gitops.deploy(it, Tracking::Annotation, &[it.manifest(&app)]));

    user_with(&here, include_str!("../../../../../examples/role.yaml"));
    let as_tenant = format!("{} --as system:serviceaccount:{}:sre", resize(&app, LARGE), here.name);
    here.refit(&format!("{as_tenant} --suspend-sync")).exits(3).says("leave out --suspend-sync");
    assert!(!here.refit(&as_tenant).exits(0).stdout.contains("--suspend-sync"));
    delete_journals(&here);

    let id = resize_and_walk_away(&here, &app, "--suspend-sync");
    let mut edited = journal(&here);
    edited["position"] = 0.into();
    edited["tasks"][0]["sync"]["suspend"]["targets"][0]["reconciler"]["name"] = json!(other.name);
    let data = json!({"data": {"journal.json": edited.to_string()}});
    here.cluster.api().merge_patch(&here.path("ConfigMap", &format!("refit-{id}")), &data);
    here.refit("resume --yes").exits(1).says("does not say that it deploys to this namespace");
    assert_eq!(others.sync_windows(), [] as [Value; 0]);
}
