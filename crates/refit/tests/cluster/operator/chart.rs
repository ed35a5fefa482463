//! Installs, uses and uninstalls the chart. The operator runs as pods, under its ServiceAccount.

use std::fs;
use std::path::Path;
use std::time::Duration;

use refit_testkit::{
    App, Cluster, Component, Disks, Driver, Namespace, NodeSpec, Tool, Version, can_run_kubelets,
    eventually,
};
use serde_json::{Value, json};

use super::{CHART, OperatorChecks};
use crate::fixture::{LARGE, Refit, SMALL, Size, TIMEOUT};

const IMAGE: &str = "refit.test/refit:0.1.0";
const LEASE: &str = "/apis/coordination.k8s.io/v1/namespaces/refit-system/leases/refit-operator";

#[test]
fn the_chart_is_installed_used_disrupted_and_uninstalled() {
    if !can_run_kubelets() {
        return;
    }
    let node =
        NodeSpec::new("n1", 1500, 3072).kubelet_config(json!({"volumeStatsAggPeriod": "2s"}));
    let builder = Cluster::builder(Version::V1_34)
        .disks()
        .image(IMAGE, Path::new(env!("CARGO_BIN_EXE_refit")));
    let cluster = builder.node(node).start().unwrap();
    let (system, here) = (Namespace::create(&cluster), Namespace::create(&cluster));
    let _logs = Logs(&system);
    install(&system);

    helm_upgrades_in_place_and_an_image_change_rolls(&here);
    a_filling_volume_grows_before_a_write_fails(&here);

    let app = App::new("Deployment", "api");
    here.kubectl("apply -f -", &here.opted_in(&app).to_string());
    here.await_ready(&app);
    let containers = here.container_ids(&app);
    in_mid_operation(&here, &app, LARGE, || {
        let holder = cluster.api().get(LEASE)["spec"]["holderIdentity"].take();
        let pod = holder.as_str().and_then(|identity| identity.split(' ').next()).unwrap();
        system.kubectl(&format!("delete pod {pod} --grace-period 1"), "");
    });
    let mut successor = None;
    in_mid_operation(&here, &app, Size { cpu_limit: 300, ..LARGE }, || {
        successor = Some(cluster.restart_api_server(Duration::from_secs(5)));
    });
    assert_eq!(here.container_ids(&app), containers);

    a_hold_outlives_no_uninstall(&system, &here, &app);
    assert_eq!(here.container_ids(&app), containers);
}

fn install(system: &Namespace) {
    let folder = tempfile::tempdir().unwrap();
    // With no kube-proxy, the API server is not at its Service's address.
    let env = json!([{"name": "KUBERNETES_SERVICE_HOST", "value": "10.77.0.1"}, {"name": "KUBERNETES_SERVICE_PORT", "value": "6443"}]);
    let values = json!({"image": {"repository": "refit.test/refit"}, "volumes": {"enabled": true}, "kubelets": {"insecureTLS": true}, "scanInterval": "2s", "extraEnv": env});
    // As AKS Automatic does. The volume below grows only if the operator asks its kubelet directly.
    let has_no_proxy = "!has(object.rules) || object.rules.all(rule, !has(rule.resources) || !('nodes/proxy' in rule.resources))";
    let roles = ("rbac.authorization.k8s.io", "clusterroles");
    crate::managed::deny(system.cluster, "aks-managed-block-nodes-proxy-rbac", roles, has_no_proxy);
    let file = folder.path().join("values.json");
    fs::write(&file, values.to_string()).unwrap();
    let restricted =
        json!({"metadata": {"labels": {"pod-security.kubernetes.io/enforce": "restricted"}}});
    system.cluster.api().merge_patch(&format!("/api/v1/namespaces/{}", system.name), &restricted);
    system.run(Tool::Helm, &format!("install refit {CHART} --wait --values {}", file.display()));
}

fn helm_upgrades_in_place_and_an_image_change_rolls(here: &Namespace) {
    let (folder, app) = (tempfile::tempdir().unwrap(), App::new("Deployment", "web"));
    let mut manifest = here.opted_in(&app);
    let container = &mut manifest["spec"]["template"]["spec"]["containers"][0];
    (container["image"], container["resources"]["limits"]["cpu"]) =
        ("{{ .Values.image }}".into(), "{{ .Values.cpu }}".into());
    fs::create_dir(folder.path().join("templates")).unwrap();
    fs::write(folder.path().join("Chart.yaml"), "{apiVersion: v2, name: shop, version: 1.0.0}")
        .unwrap();
    fs::write(folder.path().join("templates/web.yaml"), manifest.to_string()).unwrap();
    let upgrade = |cpu: &str, image: &str| {
        here.run(
            Tool::Helm,
            &format!(
                "upgrade --install --wait shop {} --set cpu={cpu},image={image}",
                folder.path().display()
            ),
        );
        here.await_release(&app);
        here.await_ready(&app);
        here.container_ids(&app)
    };
    let containers = upgrade("100m", here.cluster.image());
    assert_eq!(upgrade("200m", here.cluster.image()), containers);
    here.assert_cgroup_limits(&app, Size { cpu_limit: 200, ..SMALL });
    assert!(upgrade("300m", IMAGE).keys().all(|pod| !containers.contains_key(pod)));
}

fn a_filling_volume_grows_before_a_write_fails(here: &Namespace) {
    let disks = Disks::start(here, Driver::Online);
    // 300Mi in 40 s into a file system of 256Mi, in one of the two pods.
    let writer = "[ $(hostname) = db-1 ] || for n in $(seq 100); do fallocate -l 3M /data/$n || touch /tmp/failed; sleep 0.4; done; touch /tmp/done";
    let app = disks
        .mount(App::new("StatefulSet", "db").running(writer), "320Mi")
        .spec(json!({"podManagementPolicy": "Parallel"}));
    let spec = json!({"selector": {}, "thresholdPercent": 30, "step": "100%", "ceiling": "600Mi", "cooldown": "0", "keepEqual": true});
    let mut autoscaler = json!({"apiVersion": "refit.dev/v1", "kind": "VolumeAutoscaler", "metadata": {"name": "db"}, "spec": spec});
    here.kubectl("apply -f -", &autoscaler.to_string());
    here.deploy(&app);
    let containers = here.container_ids(&app);

    here.exec("db-0", "until [ -e /tmp/done ]; do sleep 1; done; [ ! -e /tmp/failed ]");
    assert!(here.await_event("data-db-0", "VolumeGrown").contains("from 320Mi to 600Mi"));
    assert!(
        here.await_event("data-db-1", "VolumeGrown").contains("another claim of statefulset/db")
    );
    assert!(here.await_event("data-db-0", "VolumeAtCeiling").contains("raise spec.ceiling"));
    eventually("the status", TIMEOUT, || {
        here.kubectl("get volumeautoscalers", "").contains("AtCeiling").then_some(())
    });
    assert_eq!(here.container_ids(&app), containers);

    autoscaler["spec"]["ceiling"].take();
    let all = format!("/apis/refit.dev/v1/namespaces/{}/volumeautoscalers", here.name);
    assert_eq!(
        here.cluster.api().send("POST", &all, "application/json", Some(&autoscaler)).unwrap().0,
        422
    );
    here.kubectl("delete volumeautoscaler/db statefulset/db", "");
}

fn unfinished(cluster: &Cluster) -> usize {
    let stored = cluster
        .api()
        .get("/api/v1/namespaces/refit-system/configmaps?labelSelector=refit.dev/journal");
    let journals = stored["items"]
        .as_array()
        .unwrap()
        .iter()
        .map(|stored| stored["data"]["journal.json"].as_str().unwrap());
    let phases = journals.map(|text| serde_json::from_str::<Value>(text).unwrap()["phase"].take());
    phases.filter(|phase| phase != "done" && phase != "rolledBack").count()
}

/// With the controller manager stopped, a resize gets as far as the pods and waits there for `disrupt`.
fn in_mid_operation(here: &Namespace, app: &App, size: Size, disrupt: impl FnOnce()) {
    here.cluster.signal(Component::ControllerManager, "STOP");
    here.patch(app, &size.template_patch());
    eventually("the pods to be resized", TIMEOUT, || {
        here.pods(app)
            .values()
            .all(|pod| pod["spec"]["containers"][0]["resources"] == size.resources())
            .then_some(())
    });
    assert!(unfinished(here.cluster) > 0);
    disrupt();
    here.cluster.signal(Component::ControllerManager, "CONT");
    here.await_release(app);
    here.assert_settled(app, size);
    eventually("every journal to end", TIMEOUT, || (unfinished(here.cluster) == 0).then_some(()));
}

fn a_hold_outlives_no_uninstall(system: &Namespace, here: &Namespace, app: &App) {
    system.kubectl("rollout status deployment/refit", "");
    // Without this binding no replica can lead, but the webhook still places holds.
    let api = here.cluster.api();
    api.delete("/apis/rbac.authorization.k8s.io/v1/namespaces/refit-system/rolebindings/refit");
    here.patch(app, &Size { cpu_limit: 400, ..LARGE }.template_patch());
    assert_eq!(here.get(app)["spec"]["paused"], true);

    system.run(Tool::Helm, "uninstall refit --wait");
    here.assert_settled(app, Size { cpu_limit: 400, ..LARGE });
    assert_eq!(
        api.get("/apis/admissionregistration.k8s.io/v1/mutatingwebhookconfigurations")["items"],
        json!([])
    );
}

/// Shows what the operator said if the test fails.
struct Logs<'a>(&'a Namespace<'a>);

impl Drop for Logs<'_> {
    #[expect(clippy::print_stderr, reason = "it goes with the failure")]
    fn drop(&mut self) {
        let mut logs = self.0.cluster.kubectl();
        logs.args([
            "logs",
            "--namespace",
            &self.0.name,
            "--selector",
            "app.kubernetes.io/name=refit",
            "--tail",
            "60",
            "--prefix",
        ]);
        if let Some(Ok(output)) = std::thread::panicking().then(|| logs.output()) {
            eprintln!("{}", String::from_utf8_lossy(&output.stdout));
        }
    }
}
