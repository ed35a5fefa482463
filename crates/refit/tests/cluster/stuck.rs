//! Each stuck pod is explained, the printed fix is followed in a shell, and the pod then runs.

use std::path::Path;
use std::process::Command;

use refit_testkit::{App, Disks, Driver, Namespace, eventually};
use serde_json::{Value, json};

use crate::fixture::{Refit, TIMEOUT};
use crate::rights::user_with;

const ROLE: &str = include_str!("../../../../examples/role.yaml");

fn web() -> App {
    App::new("Deployment", "web").replicas(1)
}

/// Waits until the target is stuck for that cause, and returns the cause.
fn await_cause(here: &Namespace, target: &str, code: &str) -> Value {
    eventually(&format!("{code} for {target}"), TIMEOUT, || {
        let run = here.refit(&format!("explain {target} --check -o json"));
        let answer = run.json();
        let cause = answer["causes"].as_array()?.iter().find(|cause| cause["code"] == code)?;
        run.exits(3);
        matches!(answer["verdict"].as_str(), Some("pending" | "stuck")).then(|| cause.clone())
    })
}

/// Runs each command of a fix with its placeholders filled in, except for those that open an editor.
fn follow(here: &Namespace, cause: &Value) {
    let kubectl = here.cluster.kubectl();
    let programs = [Path::new(env!("CARGO_BIN_EXE_refit")), Path::new(kubectl.get_program())];
    let path = std::env::join_paths(programs.map(|program| program.parent().unwrap())).unwrap();
    let commands = cause["fix"].as_str().unwrap().split('`').skip(1).step_by(2);
    let commands: Vec<_> = commands.filter(|line| !line.starts_with("kubectl edit")).collect();
    assert!(!commands.is_empty(), "{cause}");
    for command in commands {
        let consent = if command.starts_with("refit") { " --yes" } else { "" };
        let line = command.replace("IMAGE", here.cluster.image()).replace("CLASS", &here.name);
        let mut shell = Command::new("/bin/sh");
        shell.args(["-c", &(line + consent)]).env("PATH", &path);
        let output = shell.env("KUBECONFIG", here.cluster.kubeconfig()).output().unwrap();
        assert!(output.status.success(), "{command}: {output:?}");
    }
}

/// Submits the app, which must get stuck on `object`, and then mends it.
fn mend(here: &Namespace, app: &App, code: &str, object: &str) {
    here.submit(app);
    let cause = await_cause(here, &app.target(), code);
    assert_eq!(cause["object"]["name"], object, "{cause}");
    here.refit("explain pods --check").exits(3);
    follow(here, &cause);
    if code.ends_with("StorageClass") {
        await_selected_node(here, object);
    }
    here.await_ready(app);
    here.refit(&format!("explain {} --check", app.target())).exits(0);
}

/// kube-scheduler may retry a pod before its cache has the changed claim, and then not again for
/// five minutes. Each write to the claim is another reason to retry.
fn await_selected_node(here: &Namespace, claim: &str) {
    let (path, mut writes) = (here.path("PersistentVolumeClaim", claim), 0);
    eventually("the scheduler to select a node for the claim", TIMEOUT, || {
        writes += 1;
        let touch = json!({"metadata": {"annotations": {"writes": writes.to_string()}}});
        let claim = here.cluster.api().merge_patch(&path, &touch);
        claim["metadata"]["annotations"].get("volume.kubernetes.io/selected-node").map(drop)
    });
}

fn add_quota(here: &Namespace, hard: &Value) {
    here.add("ResourceQuota", "team", json!({"spec": {"hard": hard}}));
    eventually("the quota's status", TIMEOUT, || {
        here.list("ResourceQuota", "")[0]["status"].get("used").map(drop)
    });
}

#[test]
fn pods_that_admission_refuses_run_after_the_fix() {
    let cases = ["pods", "unset", "range", "security", "account", "priority"];
    cluster!(OwnCluster).each(cases, |here, case| match case {
        "pods" => {
            add_quota(here, &json!({"pods": "0"}));
            mend(here, &web().replicas(2), "Quota", "team");
        }
        "unset" => {
            add_quota(here, &json!({"requests.cpu": "2", "limits.memory": "2Gi"}));
            mend(here, &web().resources(json!({})), "Quota", "team");
        }
        "range" => {
            let limits = json!([{"type": "Container", "max": {"cpu": "50m"}}]);
            here.add("LimitRange", "small", json!({"spec": {"limits": limits}}));
            mend(here, &web(), "LimitRange", "small");
        }
        "security" => {
            let level = "pod-security.kubernetes.io/enforce=restricted";
            here.kubectl(&format!("label namespace {} {level}", here.name), "");
            mend(here, &web(), "PodSecurity", &here.name);
        }
        "account" => {
            let set = App::new("StatefulSet", "db").replicas(1);
            mend(
                here,
                &set.pod(json!({"serviceAccountName": "db"})),
                "MissingServiceAccount",
                "db",
            );
        }
        _ => {
            let app = web().pod(json!({"priorityClassName": here.name}));
            mend(here, &app, "MissingClass", &here.name);
        }
    });
}

#[test]
fn a_job_that_a_quota_holds_back_completes_after_the_fix() {
    let here = namespace!();
    add_quota(&here, &json!({"pods": "0"}));
    here.kubectl(&format!("create job once --image {} -- true", here.cluster.image()), "");
    let cause = await_cause(&here, "job/once", "Quota");
    here.refit("explain pods").says("1 workload cannot create pods");
    follow(&here, &cause);
    here.kubectl("wait job/once --for condition=Complete --timeout 3m", "");
    here.refit("explain pods --check").exits(0);
}

#[test]
fn pods_that_wait_to_be_scheduled_run_after_the_fix() {
    let cases = ["MissingStorageClass", "NoDefaultStorageClass", "SchedulingGated", "NoScheduler"];
    cluster!(OwnCluster).each(cases, |here, code| match code {
        "SchedulingGated" => {
            let gates = json!({"schedulingGates": [{"name": "example.com/queue"}]});
            mend(here, &App::new("Pod", "gated").pod(gates), code, "gated");
        }
        "NoScheduler" => mend(here, &web().pod(json!({"schedulerName": "absent"})), code, "web"),
        _ => {
            let disks = Disks::start(here, Driver::Online);
            let mut claim = disks.claim("data", "300Mi");
            claim["spec"]["storageClassName"] =
                json!((code == "MissingStorageClass").then_some("absent"));
            here.add("PersistentVolumeClaim", "data", claim);
            let volume = json!({"name": "data", "persistentVolumeClaim": {"claimName": "data"}});
            mend(here, &web().pod(json!({"volumes": [volume]})), code, "data");
        }
    });
}

#[test]
fn pods_that_fit_no_node_run_after_the_smallest_change() {
    let here = namespace!(TightNode);
    let pinned = here.on_tight_node(web());
    let typo = json!({"nodeSelector": {"kubernetes.io/hostname": "tihgt"}});
    here.submit(&pinned.clone().pod(typo).resources(json!({"requests": {"cpu": "2"}})));
    let after = |text: &Value, start: &str| {
        let (_, rest) =
            text.as_str().unwrap().split_once(start).unwrap_or_else(|| panic!("{text}"));
        rest.trim_end_matches('?').to_owned()
    };

    let node =
        after(&await_cause(&here, "deploy/web", "Unschedulable")["message"], "did you mean ");
    let selector = json!({"nodeSelector": {"kubernetes.io/hostname": node}});
    here.patch(&pinned, &json!({"spec": {"strategy": {"type": "Recreate", "rollingUpdate": null}, "template": {"spec": selector}}}));
    let cause = eventually("the next cause", TIMEOUT, || {
        Some(await_cause(&here, "deploy/web", "Unschedulable"))
            .filter(|cause| cause["message"].to_string().contains("Insufficient cpu"))
    });
    let cpu = after(&cause["fix"], "to run on tight, lower its cpu request from 2 to ");
    here.kubectl(&format!("set resources deploy/web --requests cpu={cpu}"), "");
    here.await_ready(&pinned);
}

#[test]
fn pods_that_cannot_start_on_their_node_run_after_the_fix() {
    let cases = ["Deployment", "StatefulSet", "variable", "key", "volume", "memory"];
    cluster!(OwnCluster).each(cases, |here, case| {
        let from = |source: &str| {
            let variable = json!({"name": "A", "valueFrom": {source: {"name": "settings", "key": "a"}}});
            web().container(json!({"env": [variable]}))
        };
        match case {
            "variable" => mend(here, &from("configMapKeyRef"), "MissingConfig", "settings"),
            "key" => {
                here.add("Secret", "settings", json!({"stringData": {"b": "c"}}));
                mend(here, &from("secretKeyRef"), "MissingConfig", "settings");
            }
            "volume" => {
                let app = web()
                    .pod(json!({"volumes": [{"name": "tls", "secret": {"secretName": "tls"}}]}))
                    .container(json!({"volumeMounts": [{"name": "tls", "mountPath": "/tls"}]}));
                mend(here, &app, "MissingConfig", "tls");
            }
            "memory" => {
                let script = "dd if=/dev/zero of=/dev/null bs=40M count=1 || { sleep 1; exit 1; }";
                let probe = json!({"readinessProbe": {"exec": {"command": ["cat", "/tmp/up"]}, "periodSeconds": 1}});
                let app = web().running(&format!("{script}; mkdir -p /tmp; touch /tmp/up")).container(probe);
                here.submit(&app);
                follow(here, &await_cause(here, "deploy/web", "OutOfMemory"));
                here.await_ready(&app);
            }
            kind => {
                let app = App::new(kind, "web").replicas(1);
                let mut manifest = here.manifest(&app);
                manifest["spec"]["template"]["spec"]["containers"][0]["image"] = "127.0.0.1:1/a:1".into();
                here.add(kind, "web", manifest);
                follow(here, &await_cause(here, &app.target(), "ImagePull"));
                here.await_ready(&app);
            }
        }
    });
}

#[test]
fn an_infeasible_resize_and_a_held_deletion_end_after_the_fix() {
    let (here, app) = (namespace!(OwnCluster), App::new("Pod", "p"));
    here.deploy(&app);
    let huge = json!({"requests": {"cpu": "900"}, "limits": {"cpu": "900"}});
    let resize = json!({"spec": {"containers": [{"name": "app", "resources": huge}]}});
    here.cluster.api().strategic_patch(&here.path("Pod", "p/resize"), &resize);
    follow(&here, &await_cause(&here, "pod/p", "ResizePending"));
    let is_clean = || (here.refit("explain pods --check").code == Some(0)).then_some(());
    eventually("the resize to be withdrawn", TIMEOUT, is_clean);

    here.patch(&app, &json!({"metadata": {"finalizers": ["example.com/hold"]}}));
    here.cluster.api().delete(&here.path("Pod", "p"));
    let cause = eventually("the finalizer to be all that is left", TIMEOUT, || {
        Some(await_cause(&here, "pod/p", "Terminating"))
            .filter(|cause| cause["message"].to_string().contains("example.com/hold"))
    });
    follow(&here, &cause);
    eventually("the pod to go", TIMEOUT, || here.list("Pod", "").is_empty().then_some(()));
}

#[test]
fn one_namespace_or_a_snapshot_gives_the_same_causes_and_no_secret() {
    let here = namespace!(OwnCluster);
    let user = user_with(&here, ROLE);
    let leak = ["sh", "-c", "echo hunter2 | tee /dev/termination-log; exit 3"];
    let probe = json!({"readinessProbe": {"exec": {"command": leak}, "periodSeconds": 1}});
    let host_path = json!({"name": "a", "hostPath": {"path": "/absent", "type": "Directory"}});
    let pod = |name| App::new("Pod", name);
    let apps = [
        ("CannotStart", pod("a").container(json!({"command": ["run hunter2"]}))),
        (
            "CrashLoop",
            pod("b").pod(json!({"initContainers": [{"name": "setup", "command": leak}]})),
        ),
        (
            "FailedMount",
            pod("c")
                .pod(json!({"volumes": [host_path]}))
                .container(json!({"volumeMounts": [{"name": "a", "mountPath": "/a"}]})),
        ),
        ("Unready", pod("d").container(probe)),
        ("Unschedulable", pod("e").resources(json!({"requests": {"cpu": "900"}}))),
    ];
    apps.iter().for_each(|(_, app)| here.submit(app));
    let codes = |answer: Value| -> Vec<Value> {
        assert!(!answer.to_string().contains("hunter2"), "{answer}");
        let pods = answer["pods"].as_array().unwrap().iter();
        pods.map(|pod| pod["causes"][0]["code"].clone()).collect()
    };
    let expected = apps.map(|(code, _)| code);
    eventually("every cause, with rights in one namespace", TIMEOUT, || {
        let run = here.start_as(&user, "explain pods -o json", "").finish();
        (codes(run.exits(0).json()) == expected).then_some(())
    });
    eventually("every cause, from a snapshot", TIMEOUT, || {
        let snapshot = here.refit("snapshot --no-kubelets").stdout;
        assert!(!snapshot.contains("hunter2"), "{snapshot}");
        (codes(here.pipe(&snapshot, "explain pods -o json --from -").json()) == expected)
            .then_some(())
    });
    here.start_as(&user, "explain pods -A", "").finish().says("only the pods of");
}

#[test]
fn a_full_volume_grows_by_doctors_command() {
    let here = namespace!(OwnCluster);
    let disks = Disks::start(&here, Driver::Online);
    let app = disks.mount(App::new("StatefulSet", "db").replicas(1), "300Mi");
    here.deploy(&app);
    here.exec(
        "db-0",
        "set -- $(df -k /data | tail -n 1); fallocate -l $(($4 * 95 / 100))k /data/a",
    );
    let check = || {
        let checks = here.refit("doctor -o json").json()["checks"].take();
        let is_ours = |check: &&Value| {
            check["code"] == "Volumes" && check["message"].to_string().contains(&here.name)
        };
        checks.as_array().unwrap().iter().find(is_ours).cloned()
    };
    follow(&here, &eventually("the full volume to be listed", TIMEOUT, check));
    eventually("it to have room", TIMEOUT, || check().is_none().then_some(()));
}
