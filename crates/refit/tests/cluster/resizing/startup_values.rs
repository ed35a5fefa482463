//! Values that a pod fixes at its start, renewed under `--allow-restart`.

use std::sync::{Arc, Mutex};

use refit_testkit::{App, Namespace};
use serde_json::{Value, json};

use super::undisturbed_and_killed;
use crate::fixture::{LARGE, Refit, resize};
use crate::intercept::refit_behind;

fn sized_at_start(kind: &'static str, strategy: Value) -> App {
    let limit = json!({"resourceFieldRef": {"resource": "limits.memory", "divisor": "1Mi"}});
    App::new(kind, "web")
        .spec(strategy)
        .running("sleep 2; httpd -p 8080")
        .pod(json!({"volumes": [{"name": "shm", "emptyDir": {"medium": "Memory"}}]}))
        .container(json!({
            "env": [{"name": "HEAP", "valueFrom": limit}],
            "volumeMounts": [{"name": "shm", "mountPath": "/scratch"}],
            "readinessProbe": {"tcpSocket": {"port": 8080}, "periodSeconds": 1},
        }))
}

fn assert_renewed(here: &Namespace, app: &App) {
    let pods = here.pods(app);
    assert_eq!(pods.len(), 2);
    for pod in pods.keys() {
        let seen = here.exec(pod, "set -- $(df -m /scratch | tail -1); echo $HEAP $2");
        assert_eq!(seen.trim(), "64 64", "{pod}");
    }
}

fn partitioned() -> App {
    sized_at_start("StatefulSet", json!({"updateStrategy": {"rollingUpdate": {"partition": 2}}}))
}

#[test]
fn new_pods_have_the_new_values_and_each_eviction_waits_for_the_last() {
    let recreating = sized_at_start("Deployment", json!({"strategy": {"type": "Recreate"}}));
    let cases = [(sized_at_start("Deployment", json!({})), 0), (recreating, 2)];
    cluster!(OwnCluster).each(cases, |here, (app, evictions)| {
        here.deploy(&app);
        here.refit(&format!("{} --dry-run", resize(&app, LARGE)))
            .exits(0)
            .says("add --allow-restart");

        let seen = Arc::new(Mutex::new(Vec::new()));
        let (api, pods, log) = (here.cluster.api().clone(), here.path("Pod", ""), seen.clone());
        let run = refit_behind(
            here,
            &format!("{} --allow-restart", resize(&app, LARGE)),
            move |request| {
                if request.path.ends_with("/eviction") {
                    let is_ready =
                        |pod: &&Value| pod["status"]["containerStatuses"][0]["ready"] == true;
                    let all = api.get(&pods);
                    log.lock()
                        .unwrap()
                        .push(all["items"].as_array().unwrap().iter().filter(is_ready).count());
                }
                None
            },
        );
        run.exits(0);
        assert_eq!(*seen.lock().unwrap(), vec![2; evictions], "ready pods before each eviction");
        assert_renewed(here, &app);
    });
}

#[test]
fn a_restart_under_a_partition_survives_a_kill() {
    let app = partitioned();
    let prepare = |here: &Namespace| {
        here.deploy(&app);
        (format!("{} --allow-restart", resize(&app, LARGE)), ())
    };
    undisturbed_and_killed(cluster!(OwnCluster), prepare, |here, (), is_done| {
        assert_eq!(here.get(&app)["spec"]["updateStrategy"]["rollingUpdate"]["partition"], 2);
        if is_done {
            assert_renewed(here, &app);
        }
        here.assert_settled(&app, if is_done { LARGE } else { crate::fixture::SMALL });
    });
}
