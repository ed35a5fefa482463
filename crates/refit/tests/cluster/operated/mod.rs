//! Resizing and expanding through custom resources, against stand-ins for their operators.

pub(crate) mod stand_in;

use refit_testkit::{App, Disks, Driver, Flux, Namespace, eventually, sample};
use serde_json::{Value, json};

use self::stand_in::{Resource, StandIn, stateful_set_operator};
use crate::expand::{CLAIM, Volumes, growing_sizes, small_app};
use crate::fixture::{LARGE, Refit, SMALL, TIMEOUT};
use crate::intercept::{delete_journals, delete_leases, phase};
use crate::kill::{killed_after, killed_on};

const PROMETHEUS_SIZE: &str = "/spec/storage/volumeClaimTemplate/spec/resources/requests/storage";

fn await_set(here: &Namespace, app: &App) {
    eventually("the set", TIMEOUT, || here.cluster.api().try_get(&here.path(app.kind, &app.name)));
    here.await_ready(app);
}

/// `prometheus/k8s`, with the StatefulSet `db`, whose claims go when it is deleted.
fn prometheus(here: &Namespace, disks: &Disks) -> (App, Resource, StandIn) {
    let retention = json!({"persistentVolumeClaimRetentionPolicy": {"whenDeleted": "Delete"}});
    let app =
        small_app(disks, "StatefulSet", 1).container(json!({"name": "prometheus"})).spec(retention);
    let spec = json!({
        "paused": false,
        "resources": SMALL.resources(),
        "storage": {"volumeClaimTemplate": disks.claim("data", "320Mi")},
        "remoteWrite": [{"url": "https://user:hunter2@example.com"}],
    });
    let kind = ["prometheuses.monitoring.coreos.com", "v1", "Prometheus"];
    let resource = Resource::create(here, kind, json!({"metadata": {"name": "k8s"}, "spec": spec}));
    let operator = stateful_set_operator(&resource, here.manifest(&app), PROMETHEUS_SIZE, false);
    await_set(here, &app);
    (app, resource, operator)
}

fn resources_of(here: &Namespace, app: &App) -> Value {
    here.pods(app).into_values().next().unwrap()["status"]["containerStatuses"][0]["resources"]
        .take()
}

#[test]
fn a_resource_is_resized_by_its_operator_and_back() {
    let here = namespace!(OwnCluster);
    let disks = Disks::start(&here, Driver::Online);
    let (app, resource, _operator) = prometheus(&here, &disks);
    let (before, command) =
        (resource.get()["spec"].take(), format!("resize sts/db {}", LARGE.flags()));

    let snapshot = here.refit("snapshot --no-kubelets").stdout;
    assert!(!snapshot.contains("hunter2"));
    here.pipe(&snapshot, &format!("{command} --from -")).exits(3).says("will replace its 1 pod");

    here.refit(&format!("{command} --allow-restart --yes")).exits(0);
    assert_eq!(resources_of(&here, &app), LARGE.resources());
    resource.assert_unmarked();
    let managers = resource.get()["metadata"]["managedFields"].take();
    assert!(
        managers[0]["fieldsV1"]["f:spec"]["f:resources"]["f:limits"]["f:cpu"].is_object(),
        "{managers}"
    );

    here.refit("undo --yes").exits(3).says("--allow-restart");
    here.refit("undo --yes --allow-restart").exits(0);
    assert_eq!(
        (resource.get()["spec"].take(), resources_of(&here, &app)),
        (before.clone(), SMALL.resources())
    );

    let path = resource.path.clone();
    killed_on(&here, &format!("{command} --allow-restart --yes"), move |write| write.path == path);
    delete_leases(&here);
    assert_ne!(resource.get()["spec"], before);
    here.refit("abort --yes").exits(0);
    assert_eq!(resource.get()["spec"], before);
    resource.assert_unmarked();
}

#[test]
fn a_suspended_sync_covers_a_resource_unless_another_operator_controls_it() {
    let here = namespace!(OwnCluster);
    let api = here.cluster.api();
    Flux::define(api);
    let kustomization = json!({
        "apiVersion": "kustomize.toolkit.fluxcd.io/v1", "kind": "Kustomization",
        "metadata": {"name": "shop"}, "spec": {"path": "./", "targetNamespace": here.name},
    });
    api.create(Flux::path(&here, "Kustomization").trim_end_matches("/shop"), &kustomization);
    let labels = json!({
        "kustomize.toolkit.fluxcd.io/name": "shop",
        "kustomize.toolkit.fluxcd.io/namespace": here.name,
    });
    let resource = Resource::create(
        &here,
        ["prometheuses.monitoring.coreos.com", "v1", "Prometheus"],
        json!({"metadata": {"name": "k8s", "labels": labels}, "spec": {"resources": SMALL.resources()}}),
    );
    let command = format!("resize prom/k8s {} --allow-restart --dry-run", LARGE.flags());
    here.refit(&command).exits(3).says("--suspend-sync");
    let command = format!("{command} --suspend-sync");
    here.refit(&command).exits(0).says("kustomization/shop: suspend it");

    let suspend = |is_suspended: bool| {
        let patch = json!({"spec": {"suspend": is_suspended}});
        api.merge_patch(&Flux::path(&here, "Kustomization"), &patch);
    };
    suspend(true);
    here.refit("resize prom/k8s --limits memory=48Mi --allow-restart --yes").exits(0);
    let change = "spec.resources.limits.memory 32Mi -> 48Mi";
    here.refit("status").says("Live, and not yet in the source").says(change);
    suspend(false);
    assert!(!here.refit("status").stdout.contains(change));

    let parent = Resource::create(
        &here,
        ["stacks.example.com", "v1", "Stack"],
        json!({"metadata": {"name": "metrics"}}),
    );
    api.merge_patch(&resource.path, &json!({"metadata": {"ownerReferences": [parent.owner]}}));
    here.refit(&command).exits(3).says("is controlled by");
}

#[test]
fn a_prometheus_grows_and_keeps_its_pod_after_a_kill_at_each_write() {
    cluster!(OwnCluster).each(["resume", "abort"], |here, recovery| {
        let disks = Disks::start(here, Driver::Online);
        let (app, resource, _operator) = prometheus(here, &disks);
        let (containers, claims, mut sizes) =
            (here.container_ids(&app), here.uids(CLAIM), growing_sizes());
        let mut grow = |writes: usize| {
            let size = sizes.next().unwrap();
            let (_, landed) =
                killed_after(here, writes, &format!("expand prom/k8s --to {size} --yes"));
            delete_leases(here);
            let recovered = here.refit(&format!("{recovery} --yes"));
            await_set(here, &app);
            if recovery == "resume" || writes == usize::MAX {
                assert_eq!(phase(here), "done", "after {writes} writes: {recovered}");
                assert_eq!(resource.get().pointer(PROMETHEUS_SIZE), Some(&json!(size)));
                here.assert_template(&app, &size);
                here.assert_df(&app, &size);
            }
            assert_eq!(
                (here.container_ids(&app), here.uids(CLAIM)),
                (containers.clone(), claims.clone())
            );
            assert_eq!(
                resource.get()["spec"]["paused"],
                false,
                "after {writes} writes: {recovered}"
            );
            assert_eq!(
                here.get(&app)["spec"]["persistentVolumeClaimRetentionPolicy"]["whenDeleted"],
                "Delete"
            );
            resource.assert_unmarked();
            here.assert_no_leftovers();
            delete_journals(here);
            landed
        };
        // The writes before these grow the claim, which has a matrix of its own.
        let total = grow(usize::MAX);
        for writes in sample(7..=total, 2) {
            grow(writes);
        }
    });
}

#[test]
fn an_abandoned_pause_is_shown_and_lifted_with_no_journal() {
    let here = namespace!(OwnCluster);
    let disks = Disks::start(&here, Driver::Online);
    let (app, resource, _operator) = prometheus(&here, &disks);
    let containers = here.container_ids(&app);
    let deletes_set = |write: &refit_testkit::Exchange| {
        write.method == "DELETE" && write.path.contains("statefulsets")
    };
    killed_on(&here, "expand sts/db --to 400Mi --yes", deletes_set);
    delete_leases(&here);
    delete_journals(&here);

    let paused = resource.get();
    assert_eq!(paused["spec"]["paused"], true);
    let fix = format!(
        "abort {}",
        paused["metadata"]["annotations"]["refit.dev/paused-by"].as_str().unwrap()
    );
    here.refit("status").says("paused, so the Prometheus operator does nothing").says(&fix);
    assert!(json!(here.list("Event", "")).to_string().contains("If it stays paused"));
    here.refit(&format!("{fix} --yes")).exits(0);
    resource.assert_unmarked();

    here.refit("expand sts/db --to 400Mi --yes").exits(0);
    here.assert_template(&app, "400Mi");
    assert_eq!(here.container_ids(&app), containers);
}

#[test]
fn a_forged_journal_deletes_no_other_stateful_set() {
    let here = namespace!(OwnCluster);
    let disks = Disks::start(&here, Driver::Online);
    let (_, resource, _operator) = prometheus(&here, &disks);
    let other = disks.mount(App::new("StatefulSet", "other").replicas(0), "320Mi");
    here.submit(&other);
    let (path, sets) = (resource.path.clone(), here.uids("StatefulSet"));
    killed_on(&here, "expand prom/k8s --to 400Mi --yes", move |write| write.path == path);
    delete_leases(&here);

    let stored = here.list("ConfigMap", "refit.dev/journal").remove(0);
    let forged =
        stored["data"]["journal.json"].as_str().unwrap().replace(r#"["db"]"#, r#"["other"]"#);
    let name = stored["metadata"]["name"].as_str().unwrap();
    here.cluster
        .api()
        .merge_patch(&here.path("ConfigMap", name), &json!({"data": {"journal.json": forged}}));
    here.refit("resume --yes").exits(1).says("statefulset/other does not belong to prometheus/k8s");
    assert_eq!(here.uids("StatefulSet"), sets);
    resource.assert_unmarked();
}

#[test]
fn an_operator_that_grows_claims_is_left_to_do_it() {
    let here = namespace!(OwnCluster);
    let disks = Disks::start(&here, Driver::Online);
    let app = App::new("StatefulSet", "db")
        .replicas(1)
        .container(json!({"volumeMounts": [{"name": "persistence", "mountPath": "/data"}]}))
        .spec(json!({"volumeClaimTemplates": [disks.claim("persistence", "320Mi")]}));
    let spec = json!({"resources": SMALL.resources(), "persistence": {"storage": "320Mi"}});
    let kind = ["rabbitmqclusters.rabbitmq.com", "v1beta1", "RabbitmqCluster"];
    let resource = Resource::create(&here, kind, json!({"metadata": {"name": "mq"}, "spec": spec}));
    let _operator =
        stateful_set_operator(&resource, here.manifest(&app), "/spec/persistence/storage", true);
    await_set(&here, &app);

    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("mq.yaml");
    let manifest = "apiVersion: rabbitmq.com/v1beta1\nkind: RabbitmqCluster\nmetadata: {name: mq}\nspec:\n  persistence:\n    storage: 320Mi # queues\n";
    std::fs::write(&file, manifest).unwrap();
    let run = crate::intercept::refit_behind(
        &here,
        &format!("expand rmq/mq --to 400Mi --yes --write {}", file.display()),
        |request| {
            let grows_claim = request.is_write() && request.path.contains("persistentvolumeclaims");
            grows_claim.then(|| refit_testkit::refusal(403, "the operator grows claims"))
        },
    );
    run.exits(0);
    here.assert_df(&app, "400Mi");
    assert_eq!(std::fs::read_to_string(file).unwrap(), manifest.replace("320Mi", "400Mi"));

    let behind = folder.path().join("behind.yaml");
    std::fs::write(&behind, manifest).unwrap();
    here.refit(&format!("expand rmq/mq --to 400Mi --yes --write {}", behind.display())).exits(0);
    assert_eq!(std::fs::read_to_string(behind).unwrap(), manifest.replace("320Mi", "400Mi"));
}

#[test]
fn a_resources_file_catches_up_after_a_kill() {
    let here = namespace!(OwnCluster);
    let resource = Resource::create(
        &here,
        ["prometheuses.monitoring.coreos.com", "v1", "Prometheus"],
        json!({"metadata": {"name": "k8s"}, "spec": {"replicas": 0}}),
    );
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("prometheus.yaml");
    let manifest = "apiVersion: monitoring.coreos.com/v1\nkind: Prometheus\nmetadata: {name: k8s}\nspec:\n  replicas: 0\n";
    let command = format!("resize prom/k8s --allow-restart --yes --write {}", file.display());
    std::fs::write(&file, manifest).unwrap();
    let (first, path) = (format!("{command} --limits cpu=200m,memory=64Mi"), resource.path.clone());
    killed_on(&here, &first, move |write| write.path == path);
    delete_leases(&here);
    assert_eq!(std::fs::read_to_string(&file).unwrap(), manifest);

    // refit never replaced this value.
    let again = format!("{command} --limits memory=64Mi");
    std::fs::write(&file, format!("{manifest}  resources: {{limits: {{memory: 48Mi}}}}\n"))
        .unwrap();
    here.refit(&again).exits(2).says("it gives 48Mi, but the cluster has 64Mi");

    // The container's first sizes are written together.
    std::fs::write(&file, manifest).unwrap();
    here.refit(&again).exits(0);
    let written = std::fs::read_to_string(&file).unwrap();
    assert!(written.contains("memory: 64Mi") && written.contains("cpu: 200m"), "{written}");
}

#[test]
fn strimzi_resizes_in_place_once_its_kafka_opts_in() {
    let here = namespace!(OwnCluster);
    let kafka = Resource::create(
        &here,
        ["kafkas.kafka.strimzi.io", "v1beta2", "Kafka"],
        json!({"metadata": {"name": "bus"}}),
    );
    let metadata = json!({"name": "brokers", "labels": {"strimzi.io/cluster": "bus"}});
    let kind = ["kafkanodepools.kafka.strimzi.io", "v1beta2", "KafkaNodePool"];
    let pool = Resource::create(
        &here,
        kind,
        json!({"metadata": metadata, "spec": {"resources": SMALL.resources()}}),
    );
    let app = App::new("Pod", "broker").container(json!({"name": "kafka"}));
    let mut pod = here.manifest(&app);
    pod["metadata"]["labels"] =
        json!({"app": "broker", "strimzi.io/kind": "Kafka", "strimzi.io/pool-name": "brokers"});
    let _operator = pool.serve(move |pool| {
        let wanted = pool.get()["spec"]["resources"].take();
        for live in pool.keep_pods(std::slice::from_ref(&pod)) {
            if live["spec"]["containers"][0]["resources"] != wanted {
                let patch =
                    json!({"spec": {"containers": [{"name": "kafka", "resources": wanted}]}});
                pool.write("PATCH", "pods/broker/resize", &patch);
            }
        }
    });
    await_set(&here, &app);
    let (containers, command) =
        (here.container_ids(&app), format!("resize knp/brokers {} --yes", LARGE.flags()));

    here.refit(&command).exits(3).says("only with strimzi.io/in-place-resizing=true");
    let opt_in = json!({"metadata": {"annotations": {"strimzi.io/in-place-resizing": "true"}}});
    kafka.api.merge_patch(&kafka.path, &opt_in);
    let snapshot = here.refit("snapshot --no-kubelets").stdout;
    here.pipe(&snapshot, &format!("{command} --from -")).exits(0).says("keeps running");
    here.refit(&command).exits(0);
    assert_eq!(here.cluster.cgroup_limits(&here.name, "broker", "kafka"), LARGE.cgroup_limits());
    assert_eq!(here.container_ids(&app), containers);
}
