//! `refit apply`, `--write`, and users' own tools afterwards.

use std::fs;

use indoc::formatdoc;
use refit_testkit::{App, Namespace, Tool, tool};
use serde_json::json;

use crate::fixture::{KINDS, LARGE, Refit, SMALL, Size, resize};
use crate::run::{Run, Running};

const LARGER: Size = Size { cpu_limit: 300, ..LARGE };

#[test]
fn a_later_apply_rolls_nothing_and_does_not_conflict() {
    let cases = KINDS
        .into_iter()
        .flat_map(|kind| [(kind, "apply -f -"), (kind, "apply --server-side -f -")]);
    cluster!().each(cases, |here, (kind, apply)| {
        let at = |size: Size, surge: u64| {
            let spec = match kind {
                "Deployment" => json!({"paused": false}),
                "StatefulSet" => json!({"updateStrategy": {"type": "RollingUpdate", "rollingUpdate": {"partition": 0}}}),
                _ => json!({"updateStrategy": {"type": "RollingUpdate", "rollingUpdate": {"maxUnavailable": surge}}}),
            };
            App::new(kind, "web").spec(spec).resources(size.resources())
        };
        let app = at(SMALL, 1);
        here.kubectl(apply, &here.manifest(&app).to_string());
        here.await_ready(&app);
        let containers = here.container_ids(&app);

        let large = here.manifest(&at(LARGE, 1)).to_string();
        here.pipe(&large, "apply -f - --yes").exits(0);
        here.kubectl(apply, &large);
        here.assert_settled(&app, LARGE);
        assert_eq!(here.container_ids(&app), containers);

        here.refit(&resize(&app, SMALL)).exits(0);
        here.kubectl(apply, &here.manifest(&at(LARGER, 2)).to_string());
        here.assert_settled(&app, LARGER);
    });
}

#[test]
fn any_other_difference_blocks_however_the_object_was_made() {
    cluster!().each(["apply -f -", "apply --server-side -f -", "create -f -"], |here, make| {
        let app = App::new("Deployment", "web").replicas(0);
        let env = |names: &[&str]| json!({"env": names.iter().map(|name| json!({"name": name, "value": "hunter2"})).collect::<Vec<_>>()});
        let config = |data| json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "settings"}, "data": data});
        let original = format!("{}{}", here.manifest(&app.clone().container(env(&["A", "B"]))), config(json!({"a": "1", "b": "2"})));
        here.kubectl(make, &original);
        here.kubectl("rollout restart deployment/web", "");
        here.pipe(&original, "apply -f -").exits(0).says("needs no change");

        let changed = here.manifest(&app.clone().container(env(&["A"])).resources(LARGE.resources()));
        let new = json!({"apiVersion": "example.com/v1", "kind": "Widget", "metadata": {"name": "new"}});
        let run = here.pipe(&format!("{changed}{}{new}", config(json!({"a": "1"}))), "apply -f - --yes");
        run.exits(3).says("env[B] would be removed").says("configmap/settings: data.b would be removed").says("widget/new: it does not exist");
        assert!(!run.to_string().contains("hunter2"));
        here.assert_settled(&app, SMALL);
    });
}

fn manifest(here: &Namespace, cpu_limit: &str) -> String {
    formatdoc! {"
        # The web tier.
        apiVersion: apps/v1
        kind: Deployment
        metadata: {{name: web}}
        spec:
          selector: {{matchLabels: {{app: web}}}}
          template:
            metadata: {{labels: {{app: web}}}}
            spec:
              terminationGracePeriodSeconds: 1
              containers:
              - name: app
                image: {}
                command: [sleep, '1000000']
                resources:
                  requests: {{cpu: 5m, memory: 8Mi}}
                  limits:
                    cpu: {cpu_limit}  # measured
                    memory: 32Mi
        ---
        apiVersion: v1
        kind: Service
        metadata: {{name: web}}
        spec: {{selector: {{app: web}}, ports: [{{port: 80}}]}}
    ", here.cluster.image()}
}

#[test]
fn helm_output_is_resized_in_place_and_the_upgrade_rolls_nothing() {
    let here = namespace!();
    let folder = tempfile::tempdir().unwrap();
    fs::create_dir(folder.path().join("templates")).unwrap();
    fs::write(folder.path().join("Chart.yaml"), "{apiVersion: v2, name: shop, version: 1.0.0}")
        .unwrap();
    fs::write(folder.path().join("templates/web.yaml"), manifest(&here, "{{ .Values.cpu }}"))
        .unwrap();
    let helm = |verb: &str, cpu: &str| {
        here.run(Tool::Helm, &format!("{verb} shop {} --set cpu={cpu}", folder.path().display()))
    };
    let app = App::new("Deployment", "web");
    helm("install", "100m");
    here.await_ready(&app);
    let containers = here.container_ids(&app);

    here.pipe(&helm("template", "200m"), "apply -f - --yes").exits(0).says("Helm release shop");
    let uncommitted = || here.refit("status -o json").json()["uncommitted"].take();
    assert_eq!(uncommitted()[0]["source"], "the values of Helm release shop");
    helm("upgrade", "200m");
    assert_eq!(uncommitted(), json!([]));
    here.assert_settled(&app, Size { cpu_limit: 200, ..SMALL });
    assert_eq!(here.container_ids(&app), containers);
    helm("upgrade", "300m");

    here.await_ready(&app);
    here.refit("resize deployment/web --limits cpu=400m --yes").exits(0);
    let template = folder.path().join("templates/web.yaml");
    fs::write(template, manifest(&here, "0").replace("cpu: 0  # measured", "")).unwrap();
    helm("upgrade", "none");
    let limits =
        &here.get(&app)["spec"]["template"]["spec"]["containers"][0]["resources"]["limits"];
    assert_eq!(*limits, json!({"memory": "32Mi"}));
}

#[test]
fn write_edits_the_file_that_kustomize_then_builds() {
    let here = namespace!();
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("web.yaml");
    fs::write(&file, manifest(&here, "100m")).unwrap();
    fs::write(folder.path().join("kustomization.yaml"), "resources: [web.yaml]").unwrap();
    let build = || here.run(Tool::Kustomize, &format!("build {}", folder.path().display()));
    let (app, original) = (App::new("Deployment", "web"), build());
    here.kubectl("apply -f -", &original);
    here.await_ready(&app);

    let command = format!("resize deploy/web --limits cpu=200m --write {}", file.display());
    here.refit(&format!("{command} --dry-run")).exits(0).says("+            cpu: 200m  # measured");
    assert_eq!(fs::read_to_string(&file).unwrap(), manifest(&here, "100m"));
    here.refit(&format!("{command} --yes")).exits(0);
    assert_eq!(fs::read_to_string(&file).unwrap(), manifest(&here, "200m"));

    here.pipe(&build(), "apply -f -").exits(0).says("needs no change");
    here.pipe(&original, "apply -f - --yes").exits(0);
    here.assert_settled(&app, SMALL);
}

/// Runs refit where it finds helm and kustomize.
fn refit_with_renderers(here: &Namespace, arguments: &str) -> Run {
    let programs = [Tool::Helm, Tool::Kustomize].map(|program| tool(program).unwrap());
    let folders = programs.map(|program| program.parent().unwrap().display().to_string());
    let (path, arguments) =
        (("PATH".into(), folders.join(":")), format!("{arguments} -n {}", here.name));
    Running::start_with(&[path], here.cluster.kubeconfig(), &arguments, "").finish()
}

#[test]
fn written_values_and_overlays_deploy_without_a_restart() {
    cluster!().each([Tool::Helm, Tool::Kustomize], |here, renderer| {
        let folder = tempfile::tempdir().unwrap();
        let root = folder.path().display();
        for (name, content) in [
            ("chart/Chart.yaml", "{apiVersion: v2, name: shop, version: 1.0.0}"),
            ("chart/templates/web.yaml", &manifest(here, "{{ .Values.cpu }}")),
            ("values.yaml", "cpu: 100m\n"),
            ("base/kustomization.yaml", "resources: [web.yaml]"),
            ("base/web.yaml", &manifest(here, "100m")),
            ("prod/kustomization.yaml", "resources: [../base]\n"),
        ] {
            fs::create_dir_all(folder.path().join(name).parent().unwrap()).unwrap();
            fs::write(folder.path().join(name), content).unwrap();
        }
        let deploy = || match renderer {
            Tool::Helm => {
                here.run(renderer, &format!("upgrade -i shop {root}/chart -f {root}/values.yaml"))
            }
            _ => here.kubectl(&format!("apply -k {root}/prod"), ""),
        };
        let write = match renderer {
            Tool::Helm => format!("--write {root}/values.yaml --chart {root}/chart"),
            _ => format!("--write {root}/prod"),
        };
        let resize = |cpu: u64, flags: &str| {
            refit_with_renderers(
                here,
                &format!("resize deploy/web --limits cpu={cpu}m --yes {flags}"),
            )
        };
        let app = App::new("Deployment", "web");
        deploy();
        here.await_ready(&app);
        let containers = here.container_ids(&app);
        let assert_deploys = |cpu_limit| {
            deploy();
            here.assert_settled(&app, Size { cpu_limit, ..SMALL });
            assert_eq!(here.container_ids(&app), containers);
        };

        resize(200, &write).exits(0);
        assert_deploys(200);

        // The files fall behind, and catch up through the journals.
        resize(250, "").exits(0);
        resize(300, "").exits(0);
        resize(400, &write).exits(2).says("it gives 200m, but the cluster has 300m");
        resize(300, &write).exits(0);
        assert_deploys(300);
        if renderer == Tool::Kustomize {
            refit_with_renderers(here, &format!("apply -k {root}/prod --check")).exits(0);
        }
    });
}
