//! Resizes that a kubelet cannot apply. The plan predicts them if it may read nodes; otherwise the
//! run reports the cause and rolls back.

use refit_testkit::{App, Namespace, eventually};
use serde_json::{Value, json};

use crate::fixture::{Refit, SMALL, Size, TIMEOUT, resize};
use crate::intercept::{hide_nodes, refit_behind};

fn cpu(millis: u64) -> Size {
    Size { cpu_request: millis, cpu_limit: millis, ..SMALL }
}

#[test]
fn no_room_is_predicted_or_else_deferred_and_taken_back() {
    let here = namespace!(TightNode);
    let app = here.on_tight_node(App::new("Deployment", "web"));
    here.deploy(&app);
    let containers = here.container_ids(&app);

    here.refit(&resize(&app, cpu(600))).exits(3).says("ask for at most 500m");
    refit_behind(&here, &format!("{} --timeout 40s", resize(&app, cpu(600))), hide_nodes)
        .exits(1)
        .says("Verdict: cannot tell")
        .says("Rolled back: timed out after 40s")
        .says("Deferred: Node didn't have enough resource");
    here.assert_settled(&app, SMALL);

    here.refit(&resize(&app, cpu(500))).exits(0);
    assert_eq!(here.container_ids(&app), containers);
}

#[test]
fn a_shrink_makes_room_for_a_growth_in_the_same_run() {
    let here = namespace!(TightNode);
    let app = |name, size: Size| {
        here.on_tight_node(App::new("Deployment", name)).replicas(1).resources(size.resources())
    };
    here.deploy(&app("a", cpu(100)));
    here.deploy(&app("b", cpu(800)));
    let wanted = [app("a", cpu(800)), app("b", cpu(100))];
    here.pipe(&here.manifest(&wanted[0]).to_string(), "apply -f - --yes").exits(3).says("free");
    here.pipe(
        &format!("{}{}", here.manifest(&wanted[0]), here.manifest(&wanted[1])),
        "apply -f - --yes",
    )
    .exits(0);
    here.assert_settled(&wanted[0], cpu(800));
    here.assert_settled(&wanted[1], cpu(100));
}

#[test]
fn a_memory_limit_below_use_is_refused_or_else_taken_back() {
    // Alone, the pod's limit falls below its use too; beside a roomy container only its own does.
    cluster!(OwnCluster).each([false, true], |here, has_neighbour| {
        let roomy = Size { memory_limit: 256, cpu_limit: 500, ..SMALL };
        let neighbour = json!({"name": "side", "restartPolicy": "Always", "command": ["sleep", "1000000"], "resources": roomy.resources()});
        let app = App::new("Pod", "hog")
            .resources(roomy.resources())
            .running("dd if=/dev/zero of=/dev/shm/held bs=1M count=60")
            .pod(json!({"initContainers": if has_neighbour { vec![neighbour] } else { vec![] }}));
        here.deploy(&app);
        let containers = here.container_ids(&app);

        let command = "resize pod/hog --limits memory=40Mi";
        let predicted = || Some(here.refit(&format!("{command} --dry-run"))).filter(|run| run.code == Some(3));
        eventually("the kubelet's figures", TIMEOUT, predicted).says("of memory, which with 10% to spare is above 40Mi");

        refit_behind(here, &format!("{command} --yes"), hide_nodes).exits(1).says("Error: cannot decrease memory limits");
        here.assert_settled(&app, roomy);
        assert_eq!(here.container_ids(&app), containers);
    });
}

/// It needs 64Mi to start. Returns once it is in a crash loop.
pub(crate) fn start_oom_loop(here: &Namespace, kind: &'static str, label: Option<&str>) -> App {
    let script = "dd if=/dev/zero of=/dev/null bs=64M count=1 || exit 137; exec sleep 1000000";
    let app =
        App::new(kind, "hungry").replicas(1).container(json!({"command": ["sh", "-c", script]}));
    let mut manifest = here.manifest(&app);
    if let Some(key) = label {
        manifest["metadata"]["labels"][key] = "true".into();
    }
    here.add(kind, &app.name, manifest);
    eventually("an OOM loop", TIMEOUT, || {
        let pod = here.pods(&app).into_values().next()?;
        let status = &pod["status"]["containerStatuses"][0];
        (status["restartCount"].as_u64() > Some(0) && status["state"]["running"].is_null())
            .then_some(())
    });
    app
}

#[test]
fn an_oom_loop_is_over_only_when_a_pod_stays_up() {
    let cases = [("Deployment", 160, true), ("StatefulSet", 160, true), ("Deployment", 40, false)];
    cluster!().each(cases, |here, (kind, memory_limit, is_enough)| {
        let (app, size) = (start_oom_loop(here, kind, None), Size { memory_limit, ..SMALL });
        // A pod that is down already is no reason to fail a soak.
        let run = here.refit(&format!("{} --soak 5s", resize(&app, size)));
        if is_enough {
            run.exits(0).says(": stays up");
            let is_ready = |pod: &Value| pod["status"]["containerStatuses"][0]["ready"] == true;
            assert!(here.pods(&app).values().any(is_ready), "{run}");
            here.assert_settled(&app, size);
        } else {
            run.exits(1).says("Done, with problems").says("it may need more");
        }
    });
}

#[test]
fn a_pod_that_is_not_scheduled_is_resized_too() {
    let here = namespace!();
    let app = App::new("Pod", "waiting").pod(json!({"nodeSelector": {"no-such": "node"}}));
    here.submit(&app);
    here.refit(&resize(&app, cpu(200))).exits(0).says("not scheduled yet");
    assert_eq!(here.get(&app)["spec"]["containers"][0]["resources"], cpu(200).resources());
}

#[test]
fn a_pod_that_is_being_placed_grows_only_once_its_kubelet_has_it() {
    let here = namespace!(OwnCluster);
    let app = App::new("Pod", "arriving").pod(json!({"schedulerName": "the-test"}));
    here.submit(&app);
    let running = here.start(&resize(&app, cpu(200)));
    eventually("the operation to begin", TIMEOUT, || here.list("Lease", "").pop());
    std::thread::sleep(std::time::Duration::from_secs(2));
    assert_eq!(here.get(&app)["metadata"]["generation"], 1);

    let binding = json!({"apiVersion": "v1", "kind": "Binding", "metadata": {"name": "arriving"}, "target": {"name": "n1"}});
    here.cluster.api().create(&format!("{}/binding", here.path("Pod", "arriving")), &binding);
    running.finish().exits(0).says("waiting until it is on a node");
    here.assert_settled(&app, cpu(200));
}
