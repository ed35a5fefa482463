//! Patching every node of a live cluster, and the workloads that an ordinary drain cannot move.

use std::collections::BTreeSet;
use std::fs;

use refit_testkit::{App, Cluster, Namespace, NodeSpec, Traffic, Version, eventually, sample};
use serde_json::{Value, json};
use tempfile::TempDir;

use super::node_pair::NodePair;
use crate::fixture::{Refit, TIMEOUT};
use crate::intercept::delete_system_lease;
use crate::kill::killed_after;

/// A command that fails unless its node is cordoned and has none of the namespace's pods, but for
/// the DaemonSet `agent`.
struct Patch(TempDir);

impl Patch {
    fn new(here: &Namespace, then: &str) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let script = format!(
            "set -e; cd {}; export KUBECONFIG={}; kubectl={}
            cordon=$($kubectl get node $REFIT_NODE -o jsonpath={{.spec.unschedulable}})
            pods=$($kubectl get pods -n {} -o name -l app!=agent --field-selector spec.nodeName=$REFIT_NODE,status.phase!=Succeeded)
            test \"$cordon $pods\" = 'true '
            echo $REFIT_NODE >>log
            {then}\n",
            folder.path().display(),
            here.cluster.kubeconfig().display(),
            here.cluster.kubectl().get_program().display(),
            here.name,
        );
        fs::write(folder.path().join("patch"), script).unwrap();
        Self(folder)
    }

    fn flag(&self) -> String {
        format!("--exec sh<{}/patch", self.0.path().display())
    }

    fn log(&self) -> Vec<String> {
        let log = fs::read_to_string(self.0.path().join("log")).unwrap_or_default();
        log.lines().map(String::from).collect()
    }
}

fn one_per_node(app: App) -> App {
    let selector = json!({"matchLabels": {"app": app.name}});
    let apart = json!([{"topologyKey": "kubernetes.io/hostname", "labelSelector": selector}]);
    let rule = json!({"requiredDuringSchedulingIgnoredDuringExecution": apart});
    app.pod(json!({"affinity": {"podAntiAffinity": rule}}))
}

/// The flags that the blocked plan's fixes name.
fn flags_from_fixes(here: &Namespace, command: &str) -> String {
    let plan = here.refit(&format!("{command} -o json")).exits(3).json();
    let fixes = plan["blockers"].as_array().unwrap().iter().map(|it| it["fix"].as_str().unwrap());
    let flags: BTreeSet<_> = fixes
        .flat_map(|fix| fix.split([' ', ';', ',']))
        .filter(|it| it.starts_with("--"))
        .collect();
    Vec::from_iter(flags).join(" ")
}

#[test]
fn every_node_is_patched_under_load_and_no_request_fails() {
    if !refit_testkit::can_run_kubelets() {
        return;
    }
    let cluster = Cluster::builder(Version::V1_34).elastic().start().unwrap();
    let nodes =
        ["n1", "n2", "n3"].map(|name| NodeSpec::new(name, 1500, 1024).label("pool", "general"));
    nodes.iter().for_each(|node| cluster.start_node(node).unwrap());
    let here = Namespace::create(&cluster);
    let web = |kind, name, replicas| App::new(kind, name).replicas(replicas).web_server();
    let apps = [
        web("Deployment", "single", 1),
        web("Deployment", "cache", 1).pod(json!({"volumes": [{"name": "tmp", "emptyDir": {}}]})),
        web("Deployment", "scaled", 2),
        web("Deployment", "recreate", 2)
            .pre_stop(5)
            .spec(json!({"strategy": {"type": "Recreate"}})),
        one_per_node(web("StatefulSet", "quorum", 3).pre_stop(5))
            .spec(json!({"podManagementPolicy": "Parallel"})),
    ];
    let agent = App::new("DaemonSet", "agent");
    apps.iter().chain([&agent]).for_each(|app| here.submit(app));
    let target = json!({"apiVersion": "apps/v1", "kind": "Deployment", "name": "scaled"});
    let autoscaler =
        json!({"spec": {"scaleTargetRef": target, "minReplicas": 2, "maxReplicas": 2}});
    here.add("HorizontalPodAutoscaler", "scaled", autoscaler);
    apps.iter().chain([&agent]).for_each(|app| here.await_ready(app));
    let budget = json!({"maxUnavailable": 1, "selector": {"matchLabels": {"app": "quorum"}}});
    here.add("PodDisruptionBudget", "quorum", json!({"spec": budget}));
    let traffic = Traffic::start_each(&here, apps.each_ref());
    let before = here.list("Pod", "");

    assert!(flags_from_fixes(&here, "drain -l pool=general").contains("--rolling"));
    let flags = flags_from_fixes(&here, "drain n1,n2,n3 --rolling");
    assert_eq!(flags, "--allow-pending --delete-emptydir-data");
    // The second node's machine is replaced, and its command returns while it is down.
    let patch =
        Patch::new(&here, "while [ $REFIT_NODE = n2 -a -e log -a ! -e down ]; do sleep 0.2; done");
    let command =
        format!("drain n1,n2,n3 --rolling {flags} {} --reboot-wait 0 --yes", patch.flag());
    std::thread::scope(|scope| {
        let run = scope.spawn(|| here.refit(&command));
        eventually("the second command", 2 * TIMEOUT, || {
            (patch.log().len() == 2 || run.is_finished()).then_some(())
        });
        cluster.stop_node("n2").unwrap();
        fs::write(patch.0.path().join("down"), "").unwrap();
        cluster.start_node(&nodes[1]).unwrap();
        run.join().unwrap().exits(0).says("n2: Ready after a reboot");
    });

    assert_eq!(patch.log(), ["n1", "n2", "n3"]);
    let pods = here.list("Pod", "app!=agent");
    assert!(pods.iter().all(|pod| pod["status"]["containerStatuses"][0]["ready"] == true));
    assert_eq!(pods.len(), 9);
    traffic.into_iter().for_each(|traffic| traffic.stop().assert_all_served(30 * 50));
    for node in cluster.api().get("/api/v1/nodes")["items"].as_array().unwrap() {
        let marks = format!("{} {}", node["metadata"]["annotations"], node["spec"]);
        assert!(!marks.contains("refit.dev") && !marks.contains("unschedulable\":"), "{marks}");
    }
    // Only the first node's pods have moved twice.
    let is_moved = |pod: &&Value| pod["metadata"]["ownerReferences"][0]["kind"] == "ReplicaSet";
    let on_first =
        before.iter().filter(is_moved).filter(|pod| pod["spec"]["nodeName"] == "n1").count();
    let events = here.list("Event", "");
    let is_creation = |event: &&Value| {
        event["reason"] == "SuccessfulCreate" && event["involvedObject"]["kind"] == "ReplicaSet"
    };
    assert_eq!(events.iter().filter(is_creation).count(), 2 * 6 + on_first);
}

/// Patches both nodes under load, kills refit after that many writes, and runs `recovery`. Returns
/// how many writes landed.
fn kill_and_recover(pair: &NodePair, recovery: &str, writes: usize) -> usize {
    let (web, db) =
        (pair.app("Deployment", "web", 1).web_server(), pair.app("StatefulSet", "db", 2));
    let db = one_per_node(db);
    pair.deploy_on_old(&[&web]);
    pair.deploy(&db);
    pair.add_budget("db", &db, json!({"minAvailable": 1}));
    let (traffic, patch, nodes) =
        (Traffic::start(pair, &web), Patch::new(pair, ""), [&*pair.old, &pair.new]);

    let flags = format!("--rolling --allow-pending {} --reboot-wait 0 --yes", patch.flag());
    let (killed, landed) =
        killed_after(pair, writes, &format!("drain {} {flags}", nodes.join(",")));
    let Some((id, before)) = pair.latest_operation() else {
        // Its one write made the namespace for journals.
        assert_eq!(writes, 1, "{killed}");
        return landed;
    };
    delete_system_lease(pair.cluster, &id);
    let exec = if recovery == "resume" { patch.flag() } else { String::new() };
    let recovered = pair.refit(&format!("{recovery} --yes {exec}"));
    recovered.exits(0);

    let is_done = before == "done" || recovery == "resume";
    assert_eq!(pair.latest_operation().unwrap().1, if is_done { "done" } else { "rolledBack" });
    for node in nodes {
        let is_held = recovered.stdout.contains(&format!("kubectl uncordon {node}"));
        assert_eq!(pair.is_cordoned(node), is_held, "after {writes} writes: {recovered}");
        assert!(!pair.node(node)["spec"].to_string().contains("refit.dev"));
        pair.cordon(node, false);
    }
    if is_done {
        let mut patched = patch.log();
        patched.dedup();
        assert_eq!(patched, nodes);
    }
    [&web, &db].into_iter().for_each(|app| pair.assert_on(app, &nodes));
    pair.assert_scale_down_allowed();
    traffic.stop().assert_all_served(1);
    landed
}

#[test]
fn rolling_maintenance_survives_a_kill_after_each_write() {
    let cluster = drain_cluster!();
    let total = kill_and_recover(&cluster.pair(), "resume", usize::MAX);
    assert!(total >= 30, "only {total} writes were seen");
    let cases = [("resume", 2), ("abort", 2)].into_iter().flat_map(|(recovery, count)| {
        sample(1..=total, count).into_iter().map(move |writes| (recovery, writes))
    });
    cluster.each(cases, |pair, (recovery, writes)| _ = kill_and_recover(pair, recovery, writes));
}

#[test]
fn a_pod_on_a_local_volume_waits_for_its_node() {
    let cluster = drain_cluster!();
    let (pair, data) = (cluster.pair(), tempfile::tempdir().unwrap());
    let on_old = json!({"key": "kubernetes.io/hostname", "operator": "In", "values": [pair.old]});
    let spec = json!({
        "accessModes": ["ReadWriteOnce"],
        "capacity": {"storage": "1Mi"},
        "storageClassName": pair.name,
        "local": {"path": data.path()},
        "nodeAffinity": {"required": {"nodeSelectorTerms": [{"matchExpressions": [on_old]}]}},
    });
    let volume = json!({"metadata": {"name": pair.name}, "spec": spec});
    pair.cluster.api().create("/api/v1/persistentvolumes", &volume);
    let size = json!({"requests": {"storage": "1Mi"}});
    let claim =
        json!({"accessModes": ["ReadWriteOnce"], "storageClassName": pair.name, "resources": size});
    pair.add("PersistentVolumeClaim", "data", json!({"spec": claim}));
    let volumes = json!([{"name": "data", "persistentVolumeClaim": {"claimName": "data"}}]);
    let app = pair.app("Deployment", "db", 1).pod(json!({"volumes": volumes}));
    pair.deploy(&app);

    let flags = flags_from_fixes(&pair, &format!("drain {}", pair.old));
    assert_eq!(flags, "--allow-pending");
    pair.drain(&flags).exits(0).says("lacks 1 pod until the cordon is lifted");
    let phases = pair.list("Pod", "").into_iter().map(|mut pod| pod["status"]["phase"].take());
    assert_eq!(phases.collect::<Vec<_>>(), ["Pending"]);
    pair.refit("undo --yes").exits(0);
    pair.assert_on(&app, &[&pair.old]);
}

#[test]
fn a_leader_that_holds_a_lock_moves_as_the_hint_says() {
    drain_cluster!().each(["flag", "annotation"], |pair, way| {
        let locks = tempfile::tempdir().unwrap();
        let script = "until mkdir /locks/leader; do sleep 0.5; done; trap 'rmdir /locks/leader; exit' TERM; touch /tmp/leads";
        let probe = json!({"exec": {"command": ["test", "-e", "/tmp/leads"]}, "periodSeconds": 1, "timeoutSeconds": 10});
        let mounts = json!([{"name": "locks", "mountPath": "/locks"}]);
        let volumes = json!([{"name": "locks", "hostPath": {"path": locks.path()}}]);
        let app = pair
            .app("Deployment", "lead", 1)
            .running(script)
            .annotation("cluster-autoscaler.kubernetes.io/safe-to-evict-local-volumes", "locks")
            .container(json!({"readinessProbe": probe, "volumeMounts": mounts}))
            .pod(json!({"volumes": volumes, "terminationGracePeriodSeconds": 30}));
        pair.deploy_on_old(&[&app]);
        let set_deadline = |seconds: u32| pair.patch(&app, &json!({"spec": {"progressDeadlineSeconds": seconds}}));
        set_deadline(15);

        let flag = "--stop-first deployment/lead";
        let annotate = format!("annotate deployment/lead -n {} refit.dev/stop-first=true", pair.name);
        // On a busy machine the replacement may not even have started by the deadline.
        let stuck = eventually("the hint", TIMEOUT, || {
            Some(pair.drain("")).filter(|run| run.exits(1).stdout.contains("a lock"))
        });
        stuck.says(flag).says(&format!("`kubectl {annotate}`"));
        pair.assert_on(&app, &[&pair.old]);
        set_deadline(600);
        if way == "annotation" {
            pair.kubectl(&annotate, "");
        }
        pair.drain(if way == "flag" { flag } else { "" }).exits(0).says("with downtime");
        pair.assert_on(&app, &[&pair.new]);
    });
}
