//! Flux's controllers do not run here. These tests use a stand-in that follows their documentation.

use refit_testkit::{App, Disks, Driver, Flux, Namespace, Repository, eventually};
use serde_json::{Value, json};

use super::resize::template_size;
use super::{await_commit_step, committing, journal};
use crate::expand::{Volumes, small_app};
use crate::fixture::{LARGE, Refit, SMALL, Size, TIMEOUT, resize};
use crate::operator::OperatorChecks;

/// Its chart is `app`, with the value `resources`.
fn deploy(here: &Namespace, app: &App, manifest: Value) -> (Repository, Flux) {
    let repository = Repository::create(here.cluster);
    repository.commit_manifests([manifest]);
    let template = here.manifest(app);
    let flux = Flux::start(here, &repository, move |values| {
        let mut rendered = template.clone();
        rendered["spec"]["template"]["spec"]["containers"][0]["resources"] =
            values["resources"].clone();
        rendered
    });
    Flux::await_interval(here);
    here.await_ready(app);
    (repository, flux)
}

fn helm_release(size: Size) -> Value {
    let spec =
        json!({"driftDetection": {"mode": "enabled"}, "values": {"resources": size.resources()}});
    json!({"apiVersion": "helm.toolkit.fluxcd.io/v2", "kind": "HelmRelease", "metadata": {"name": "shop"}, "spec": spec})
}

#[track_caller]
fn assert_resumed(here: &Namespace, kind: &str) {
    let resource = here.cluster.api().get(&Flux::path(here, kind));
    assert_eq!(resource["spec"]["suspend"], Value::Null);
    assert!(!resource["metadata"].to_string().contains("refit.dev"), "{resource}");
}

#[test]
fn a_kustomization_is_resumed_by_the_commit_that_has_the_edit_and_by_no_other() {
    let gitops = gitops!();
    let here = Namespace::create(&gitops.cluster);
    let app = App::new("Deployment", "web").replicas(1);
    let (repository, _flux) = deploy(&here, &app, here.manifest(&app));
    let (containers, file) = (here.container_ids(&app), repository.path().join("app.yaml"));
    let place = format!("commit the change to {} at main, path ./", repository.url());
    here.refit(&format!("{} --dry-run", resize(&app, LARGE))).exits(0).says(&place);

    let running =
        here.start(&format!("{} --suspend-sync --write {}", resize(&app, LARGE), file.display()));
    eventually("the edit", TIMEOUT, || {
        repository.git("diff --name-only").contains("app").then_some(())
    });
    repository.commit(&[("README.md", "Another change.".to_owned())]);
    let source =
        format!("/apis/source.toolkit.fluxcd.io/v1/namespaces/{}/gitrepositories/shop", here.name);
    let handled = || here.cluster.api().get(&source)["status"]["lastHandledReconcileAt"].take();
    for _ in 0..3 {
        let last = handled();
        eventually("refit to look again", TIMEOUT, || (handled() != last).then_some(()));
    }
    assert_eq!(journal(&here)["phase"], "running");

    repository.git("commit --all -m squashed");
    running.finish().exits(0);
    Flux::await_interval(&here);
    assert_resumed(&here, "Kustomization");
    here.assert_settled(&app, LARGE);
    assert_eq!(here.container_ids(&app), containers);
}

#[test]
fn a_helm_release_stays_suspended_until_the_user_resumes_after_a_commit() {
    let gitops = gitops!();
    let here = Namespace::create(&gitops.cluster);
    let app = App::new("Deployment", "web").replicas(1);
    let (repository, _flux) = deploy(&here, &app, helm_release(SMALL));
    let (containers, command) =
        (here.container_ids(&app), |size| format!("{} --suspend-sync", resize(&app, size)));
    here.refit(&command(LARGE)).exits(1).says("resume only once yours is merged");
    Flux::await_interval(&here);
    here.refit("status")
        .says("helmrelease/shop")
        .says("the values of HelmRelease shop, in file://");

    let resumed = here.start("resume --yes");
    repository.commit_manifests([helm_release(LARGE)]);
    resumed.finish().exits(0);
    Flux::await_interval(&here);
    assert_resumed(&here, "HelmRelease");
    here.assert_settled(&app, LARGE);
    assert_eq!(here.container_ids(&app), containers);

    // A resume after the wrong commit loses the change, and says so.
    here.refit(&command(SMALL)).exits(1);
    repository.commit_manifests([helm_release(LARGE)]);
    here.refit("resume --yes")
        .exits(1)
        .says("a sync has put the old values back in deployment/web");
    assert_eq!(template_size(&here, &app), LARGE.resources());

    let mut pinned = helm_release(LARGE);
    pinned["spec"]["suspend"] = false.into();
    repository.commit_manifests([pinned]);
    Flux::await_interval(&here);
    here.refit(&command(SMALL)).exits(3).says("has `suspend: false`");
}

#[test]
fn a_kustomization_ends_ready_after_a_growth_and_is_resumed_by_an_abort() {
    let gitops = gitops!();
    let here = Namespace::create(&gitops.cluster);
    let disks = Disks::start(&here, Driver::Online);
    let app = small_app(&disks, "StatefulSet", 1);
    let (repository, _flux) = deploy(&here, &app, here.manifest(&app));
    let containers = here.container_ids(&app);
    let ready = || {
        Flux::await_interval(&here);
        here.cluster.api().get(&Flux::path(&here, "Kustomization"))["status"]["conditions"][0]["status"].take()
    };
    let flags = committing(&repository, "app.yaml");
    here.refit(&format!("expand sts/db --to 400Mi --yes --suspend-sync {flags}")).exits(0);
    assert_eq!(ready(), "True");
    here.assert_df(&app, "400Mi");

    crate::intercept::delete_journals(&here);
    here.refit("expand sts/db --to 480Mi --yes --suspend-sync").exits(1);
    await_commit_step(&here);
    here.refit("abort --yes").says("Stopped");
    assert_resumed(&here, "Kustomization");
    assert_eq!(ready(), "False");
    assert_eq!(here.container_ids(&app), containers);
}

#[test]
fn the_operator_resumes_a_kustomization_whose_suspension_has_run_out() {
    let gitops = gitops!();
    gitops.start_operator();
    let here = Namespace::create(&gitops.cluster);
    let app = App::new("Deployment", "web").replicas(1);
    let (_repository, _flux) = deploy(&here, &app, here.manifest(&app));
    here.refit(&format!("{} --suspend-sync=1m", resize(&app, LARGE))).exits(1);
    crate::intercept::delete_journals(&here);
    here.await_event("shop", "SuspensionExpired");
    Flux::await_interval(&here);
    assert_resumed(&here, "Kustomization");
    assert_eq!(template_size(&here, &app), SMALL.resources());
}
