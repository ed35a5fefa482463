//! Self-heal puts a changed template back within seconds, so only the pods are resized.

use refit_testkit::{App, Flux, Namespace, Tracking, eventually, sample};
use serde_json::{Value, json};

use super::METHODS;
use crate::fixture::{LARGE, Refit, SMALL, Size, TIMEOUT, resize};
use crate::intercept::{delete_journals, delete_leases};
use crate::kill::killed_after;
use crate::operator::OperatorChecks;

pub(super) fn template_size(here: &Namespace, app: &App) -> Value {
    here.get(app)["spec"]["template"]["spec"]["containers"][0]["resources"].clone()
}

#[test]
fn a_resize_under_self_heal_keeps_its_pods_undisturbed_or_killed_after_each_write() {
    let gitops = gitops!();
    let cases =
        METHODS.into_iter().flat_map(|method| [(method, "Deployment"), (method, "StatefulSet")]);
    gitops.each(cases, |here, (tracking, kind)| {
        let app = App::new(kind, "web");
        let application = gitops.deploy(here, tracking, &[here.manifest(&app)]);
        let (containers, generation) =
            (here.container_ids(&app), here.get(&app)["metadata"]["generation"].take());
        let (run, total) = killed_after(here, usize::MAX, &resize(&app, LARGE));
        run.exits(0)
            .says(&format!("it belongs to Argo CD application {}", here.name))
            .says("the template is Git's to change")
            .says(&format!(
                "commit the change to {} at main, path .;",
                application.repository.url()
            ))
            .says("unless you add --suspend-sync");
        assert!(total >= 6, "only {total} writes were seen");

        let mut size = LARGE;
        for writes in sample(1..=total, 2) {
            delete_journals(here);
            size = Size { cpu_limit: size.cpu_limit + 10, ..size };
            killed_after(here, writes, &resize(&app, size));
            application.refresh();
            delete_leases(here);
            here.refit("resume --yes").exits(0);
            here.assert_cgroup_limits(&app, size);
        }
        application.refresh();
        application.await_synced();
        assert_eq!(here.container_ids(&app), containers);
        assert_eq!(here.get(&app)["metadata"]["generation"], generation);

        let uncommitted = || here.refit("status -o json").json()["uncommitted"].take();
        let check = format!(
            "apply -f {} --check",
            application.repository.path().join("app.yaml").display()
        );
        assert_eq!(uncommitted()[0]["object"]["name"], "web");
        here.refit(&check).exits(3).says("its pods have a size that the manifest lacks");

        application.commit(&[here.manifest(&app.clone().resources(size.resources()))]);
        application.await_synced();
        assert_eq!(uncommitted(), json!([]));
        here.refit(&check).exits(0);
        here.assert_settled(&app, size);
        here.refit("undo --yes").exits(3).says("has since been given the new size");
    });
}

#[test]
fn without_self_heal_the_template_changes_too() {
    let gitops = gitops!();
    let here = Namespace::create(&gitops.cluster);
    let app = App::new("Deployment", "web").replicas(1);
    let application = gitops.deploy(&here, Tracking::Label, &[here.manifest(&app)]);
    let guaranteed = "resize deploy/web --requests cpu=100m,memory=32Mi --allow-restart --yes";
    here.refit(guaranteed).exits(3).says("commit the size to Git");

    application.patch(&json!({"spec": {"syncPolicy": {"automated": {"selfHeal": false}}}}));
    application.refresh();
    let containers = here.container_ids(&app);
    here.refit(&resize(&app, LARGE)).exits(0).says("whose next sync restores the old size");
    application.refresh();
    here.assert_settled(&app, LARGE);

    application.commit(&[here.manifest(&app.clone().resources(LARGE.resources()))]);
    application.await_synced();
    assert_eq!(here.container_ids(&app), containers);
}

/// Flux's controllers do not run here, so this checks only what refit reads from their objects.
#[test]
fn flux_decides_by_its_own_settings() {
    let (kustomization, release) =
        (("kustomize", "v1", "Kustomization"), ("helm", "v2", "HelmRelease"));
    let cases = [
        (kustomization, json!({}), true),
        (kustomization, json!({"suspend": true}), false),
        (release, json!({"driftDetection": {"mode": "enabled"}}), true),
        (release, json!({"driftDetection": {"mode": "warn"}}), false),
        // It is in another cluster.
        (release, Value::Null, true),
    ];
    gitops!().each(cases, |here, ((controller, version, kind), spec, reverts)| {
        let group = format!("{controller}.toolkit.fluxcd.io");
        Flux::define(here.cluster.api());
        if spec.is_object() {
            let source = json!({"apiVersion": format!("{group}/{version}"), "kind": kind, "metadata": {"name": "shop"}, "spec": spec});
            let all = format!("/apis/{group}/{version}/namespaces/{}/{}s", here.name, kind.to_lowercase());
            here.cluster.api().create(&all, &source);
        }
        let app = App::new("Deployment", "web").replicas(0);
        let mut manifest = here.manifest(&app);
        manifest["metadata"]["labels"] = json!({format!("{group}/name"): "shop", format!("{group}/namespace"): here.name});
        here.add(app.kind, "web", manifest);
        eventually("its ReplicaSet", TIMEOUT, || here.list("ReplicaSet", "").pop());

        let plan = here.refit(&format!("{} -o json", resize(&app, LARGE))).exits(0).json();
        assert_eq!((&plan["warnings"][0]["code"], &plan["changes"][0]["podsOnly"]), (&json!("Flux"), &json!(reverts)));
        assert_eq!(template_size(here, &app), if reverts { SMALL } else { LARGE }.resources());

        here.refit(&format!("{} --force-template", resize(&app, LARGE))).exits(0);
        assert_eq!(template_size(here, &app), LARGE.resources());
    });
}

#[test]
fn the_operator_makes_a_commit_in_place_whether_or_not_the_pods_have_the_size() {
    let gitops = gitops!();
    gitops.start_operator();
    let cases =
        METHODS.into_iter().flat_map(|method| [(method, "Deployment"), (method, "StatefulSet")]);
    gitops.each(cases, |here, (tracking, kind)| {
        let app = App::new(kind, "web").replicas(1);
        let application = gitops.deploy(here, tracking, &[here.opted_in(&app)]);
        let containers = here.container_ids(&app);
        if tracking == Tracking::Label {
            here.refit(&resize(&app, LARGE)).exits(0).says("operator then applies it in place");
        }
        application.commit(&[here.opted_in(&app.clone().resources(LARGE.resources()))]);
        here.await_event("web", "ResizedInPlace");
        application.refresh();
        application.await_synced();
        here.assert_settled(&app, LARGE);
        assert_eq!(here.container_ids(&app), containers);
    });
}
