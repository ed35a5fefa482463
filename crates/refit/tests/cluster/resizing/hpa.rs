//! `--adjust-hpa`. The cluster has no metrics, so the autoscaler itself does nothing.

use refit_testkit::{App, Namespace};
use serde_json::{Value, json};

use super::undisturbed_and_killed;
use crate::fixture::{Refit, SMALL, Size, resize};

const BUSIER: Size = Size { cpu_request: 8, ..SMALL };

fn metrics(cpu_percent: u64) -> Value {
    let metric = |name, percent| json!({"type": "Resource", "resource": {"name": name, "target": {"type": "Utilization", "averageUtilization": percent}}});
    json!([metric("memory", 90), metric("cpu", cpu_percent)])
}

fn apply_hpa(here: &Namespace, cpu_percent: u64) {
    let target = json!({"apiVersion": "apps/v1", "kind": "Deployment", "name": "web"});
    let spec = json!({"scaleTargetRef": target, "maxReplicas": 1, "metrics": metrics(cpu_percent)});
    let hpa = json!({"apiVersion": "autoscaling/v2", "kind": "HorizontalPodAutoscaler", "metadata": {"name": "web"}, "spec": spec});
    here.kubectl("apply --server-side -f -", &hpa.to_string());
}

#[test]
fn a_target_moves_with_the_request_despite_a_kill_and_back_with_undo() {
    let app = App::new("Deployment", "web").replicas(1);
    let prepare = |here: &Namespace| {
        here.deploy(&app);
        apply_hpa(here, 80);
        (format!("{} --adjust-hpa", resize(&app, BUSIER)), ())
    };
    undisturbed_and_killed(cluster!(OwnCluster), prepare, |here, (), is_done| {
        let stored = || {
            here.cluster.api().get(&here.path("HorizontalPodAutoscaler", "web"))["spec"]["metrics"]
                .take()
        };
        if is_done {
            assert_eq!(stored(), metrics(50));
            here.assert_settled(&app, BUSIER);
            here.refit("undo --yes").exits(0).says("cpu target 50% -> 80%");
        }
        assert_eq!(stored(), metrics(80));
        here.assert_settled(&app, SMALL);
        apply_hpa(here, 70);
    });
}
