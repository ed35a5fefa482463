//! Generates `examples/production.json` and the usage in `examples/shop.json`, and checks that they
//! are current.

use std::{env, fs};

use fastrand::Rng;
use refit_model::Kind::{DaemonSet, Deployment, Pod, StatefulSet};
use refit_model::ObjectRef;
use serde_json::json;

use super::cluster::{Cluster, container};
use super::usage::{self, Load};
use crate::{ROOT, shop};

const UPDATE: &str = "REFIT_UPDATE_EXAMPLES";

pub(super) fn production() -> Cluster {
    let mut cluster = Cluster::of_nodes(10);
    let search = container("search", "2 8Gi - 8Gi", Load::of(620, 2900))
        .with_variable("JAVA_TOOL_OPTIONS", "(redacted) -Xmx3g");
    let web = container("web", "1 2Gi - 2Gi", Load::of(560, 640));
    let proxy = container("proxy", "250m 512Mi - 512Mi", Load::of(60, 75));
    let only = |name, sizes, load| (name, vec![container(name, sizes, load)]);
    for (kind, namespace, replicas, (name, containers)) in [
        (DaemonSet, "kube-system", 10, only("logs", "100m 128Mi - 512Mi", Load::of(45, 210))),
        (Deployment, "media", 3, only("transcoder", "4 8Gi - 8Gi", Load::of(950, 2100))),
        (Deployment, "shop", 4, only("checkout", "2 4Gi - 4Gi", Load::of(310, 880))),
        (Deployment, "shop", 3, ("search", vec![search])),
        (StatefulSet, "shop", 2, only("db", "2 8Gi - 8Gi", Load::of(1850, 7150))),
        (Deployment, "data", 4, only("ingest", "2 4Gi - 6Gi", Load::of(420, 1150))),
        (Deployment, "shop", 8, ("web", vec![web, proxy])),
        (StatefulSet, "data", 3, only("queue", "1 4Gi - 4Gi", Load::of(300, 1400))),
        (Deployment, "media", 2, only("ranker", "1 4Gi - 4Gi", Load::of(240, 900).for_days(3))),
        (Deployment, "data", 2, only("reports", "500m 1Gi - 2Gi", Load::of(380, 820))),
        (
            Deployment,
            "media",
            4,
            only("thumbs", "500m 512Mi 500m 1Gi", Load::of(500, 450).throttled()),
        ),
        (Deployment, "shop", 3, only("cart", "250m 256Mi - 256Mi", Load::of(220, 256).leaking())),
        (Deployment, "kube-system", 2, only("coredns", "100m 70Mi - 170Mi", Load::of(88, 62))),
    ] {
        cluster.run(&ObjectRef::new(kind, namespace, name), replicas, &containers);
    }
    cluster.mount("shop", "db-0", 84_300, 1350);
    cluster.mount("shop", "db-1", 41_800, 90);
    let opted_out = json!({"metadata": {"annotations": {"refit.dev/advise": "false"}}});
    cluster.edit("StatefulSet", "queue", opted_out);
    let web = cluster.usage.workloads.get_mut(&ObjectRef::new(Deployment, "shop", "web"));
    web.unwrap().peak_replicas = Some(11);

    let target = |name| json!({"apiVersion": "apps/v1", "kind": "Deployment", "name": name});
    let cpu = json!({"name": "cpu", "target": {"type": "Utilization", "averageUtilization": 50}});
    let metrics = [json!({"type": "Resource", "resource": cpu})];
    cluster.add(json!({
        "apiVersion": "autoscaling/v2",
        "kind": "HorizontalPodAutoscaler",
        "metadata": {"name": "web", "namespace": "shop"},
        "spec": {"scaleTargetRef": target("web"), "minReplicas": 4, "maxReplicas": 20, "metrics": metrics},
    }));
    cluster.add(json!({
        "apiVersion": "autoscaling.k8s.io/v1",
        "kind": "VerticalPodAutoscaler",
        "metadata": {"name": "reports", "namespace": "data"},
        "spec": {"targetRef": target("reports"), "updatePolicy": {"updateMode": "Recreate"}},
    }));
    cluster.add(json!({
        "apiVersion": "storage.k8s.io/v1",
        "kind": "StorageClass",
        "metadata": {"name": "ssd"},
        "provisioner": "disk.csi.azure.com",
        "allowVolumeExpansion": true,
    }));
    cluster
}

/// The usage is the last field of the last item.
fn shop_with_usage() -> String {
    let (mut usage, mut rng) = (usage::empty(), Rng::with_seed(1));
    for (kind, namespace, name, container, replicas, load) in [
        (Deployment, "shop", "web", "web", 3, Load::of(200, 256).leaking().throttled()),
        (Deployment, "shop", "search", "search", 3, Load::of(210, 1500)),
        (StatefulSet, "shop", "db", "db", 1, Load::of(480, 3050)),
        (Pod, "reports", "nightly", "job", 1, Load::of(700, 2300)),
    ] {
        let object = ObjectRef::new(kind, namespace, name);
        usage = usage.with(object.clone(), container, load.usage(&mut rng));
        usage.workloads.get_mut(&object).unwrap().peak_replicas = Some(replicas);
    }
    let history = usage::claim(86_785, 900, 100_221, &mut rng);
    usage.claims.insert("shop/data-db-0".to_owned(), history);
    let shop = shop();
    let (start, _) = shop.split_once(r#","usage":"#).or_else(|| shop.rsplit_once("}\n]}")).unwrap();
    format!("{start},\"usage\":{}}}\n]}}\n", json!(usage))
}

#[test]
fn the_examples_are_current() {
    for (name, text) in [("production", production().snapshot()), ("shop", shop_with_usage())] {
        let path = format!("{ROOT}/examples/{name}.json");
        if env::var_os(UPDATE).is_some() {
            fs::write(&path, &text).unwrap();
        }
        let is_current = fs::read_to_string(&path).unwrap() == text;
        assert!(is_current, "examples/{name}.json is out of date; run this test with {UPDATE}=1");
    }
}
