//! What a rolling drain makes of its command, and of nodes that reboot.
//!
//! The harness's kubelets all have the machine's boot ID. So these tests run on a real API server,
//! and write each node's status and heartbeats themselves.

use std::fs;
use std::path::PathBuf;
use std::sync::Arc;
use std::thread::sleep;
use std::time::Duration;

use jiff::Timestamp;
use refit_testkit::{Cluster, Shared, Version, eventually};
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::fixture::TIMEOUT;
use crate::intercept::delete_system_lease;
use crate::run::{Run, Running, signal};

const LEASES: &str = "/apis/coordination.k8s.io/v1/namespaces/kube-node-lease/leases";

/// Holds the command until the test creates the file `go`, or is over.
const HOLD: &str = "while [ -e log ] && [ ! -e go ]; do sleep 0.1; done";

/// Two empty nodes, and a command that logs the node's name.
struct Fleet {
    cluster: Arc<Cluster>,
    folder: TempDir,
    first: String,
    second: String,
}

impl Fleet {
    fn new(name: &str) -> Self {
        static SHARED: Shared<Cluster> = Shared::new();
        let start = || Cluster::builder(Version::V1_34).api_server_only().start().unwrap();
        let (first, second) = (format!("{name}-1"), format!("{name}-2"));
        let folder = tempfile::tempdir().unwrap();
        let fleet = Self { cluster: SHARED.get_or_start(start), folder, first, second };
        for node in [&fleet.first, &fleet.second] {
            for path in ["/api/v1/nodes", LEASES] {
                fleet.cluster.api().create(path, &json!({"metadata": {"name": node}}));
            }
            fleet.patch(
                node,
                &json!({"spec": {"taints": [{"key": "own", "effect": "NoSchedule"}]}}),
            );
            fleet.boot(node, "old");
        }
        fleet.set_command("");
        fleet
    }

    fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    fn set_command(&self, script: &str) {
        let folder = self.folder.path().display();
        fs::write(self.path("next"), format!("cd {folder}; echo $REFIT_NODE >>log\n{script}\n"))
            .unwrap();
        fs::rename(self.path("next"), self.path("command")).unwrap();
    }

    fn exec_flag(&self) -> String {
        format!("--exec sh<{}", self.path("command").display())
    }

    fn log(&self) -> Vec<String> {
        fs::read_to_string(self.path("log")).unwrap_or_default().lines().map(String::from).collect()
    }

    fn await_command(&self, count: usize) {
        eventually("the command", TIMEOUT, || (self.log().len() >= count).then_some(()));
    }

    fn patch(&self, node: &str, patch: &Value) {
        self.cluster.api().merge_patch(&format!("/api/v1/nodes/{node}"), patch);
    }

    fn spec(&self, node: &str) -> Value {
        self.cluster.api().get(&format!("/api/v1/nodes/{node}"))["spec"].take()
    }

    fn is_cordoned(&self, node: &str) -> bool {
        self.spec(node)["unschedulable"] == true
    }

    fn boot(&self, node: &str, id: &str) {
        let ready = json!([{"type": "Ready", "status": "True"}]);
        let status = json!({"status": {"nodeInfo": {"bootID": id}, "conditions": ready}});
        self.cluster.api().merge_patch(&format!("/api/v1/nodes/{node}/status"), &status);
        self.beat(node);
    }

    fn beat(&self, node: &str) {
        let renewal = json!({"spec": {"renewTime": format!("{:.6}", Timestamp::now())}});
        self.cluster.api().merge_patch(&format!("{LEASES}/{node}"), &renewal);
    }

    fn start(&self, arguments: &str) -> Running {
        Running::start(self.cluster.kubeconfig(), arguments, "")
    }

    fn drain(&self, flags: &str) -> Running {
        let Self { first, second, .. } = self;
        self.start(&format!("drain {first},{second} --rolling --yes {} {flags}", self.exec_flag()))
    }

    /// Runs `resume` or `abort` on the operation that has these nodes.
    fn then(&self, verb: &str, flags: &str) -> Running {
        self.start(&format!("{verb} {} -n refit-system --yes {flags}", self.id()))
    }

    fn id(&self) -> String {
        let journals = self.cluster.api().get("/api/v1/namespaces/refit-system/configmaps");
        let mut journals = journals["items"].as_array().unwrap().iter();
        let own = journals.find(|it| it["data"].to_string().contains(&self.first)).unwrap();
        assert!(!own.to_string().contains("sh<"), "the command is in the journal");
        own["metadata"]["labels"]["refit.dev/journal"].as_str().unwrap().to_owned()
    }

    /// Keeps both nodes' heartbeats going until refit ends.
    fn finish(&self, running: Running) -> Run {
        std::thread::scope(|scope| {
            let run = scope.spawn(|| running.finish());
            while !run.is_finished() {
                [&self.first, &self.second].into_iter().for_each(|node| self.beat(node));
                sleep(Duration::from_millis(300));
            }
            run.join().unwrap()
        })
    }

    /// Each node has its own taint, and nothing of refit's.
    #[track_caller]
    fn assert_clean(&self, cordoned: [bool; 2]) {
        for (name, is_cordoned) in [&self.first, &self.second].into_iter().zip(cordoned) {
            let node = self.cluster.api().get(&format!("/api/v1/nodes/{name}"));
            assert_eq!(node["metadata"]["annotations"], Value::Null);
            assert_eq!(node["spec"]["taints"], json!([{"key": "own", "effect": "NoSchedule"}]));
            assert_eq!(self.is_cordoned(name), is_cordoned, "{name}");
        }
    }
}

#[test]
fn a_node_stays_cordoned_until_a_late_reboot_is_over() {
    let fleet = Fleet::new("late");
    fleet.set_command("echo patched; [ $REFIT_NODE = late-1 ] || exit 255");
    let running = fleet.drain("--reboot-wait 10m -o json");
    for (count, node) in [(1, &fleet.first), (2, &fleet.second)] {
        eventually("the command", TIMEOUT, || {
            fleet.beat(&fleet.first);
            (fleet.log().len() == count).then_some(())
        });
        let is_awaiting =
            fleet.spec(&fleet.second)["taints"].to_string().contains("PreferNoSchedule");
        assert!(is_awaiting || count == 2);
        for _ in 0..5 {
            fleet.beat(node);
            sleep(Duration::from_secs(1));
            assert!(fleet.is_cordoned(node) && fleet.log().len() == count);
        }
        fleet.boot(node, "new");
    }
    let run = fleet.finish(running);
    run.exits(0).says("patched").says("a reboot, which cut the command's connection");
    assert_eq!(run.json()["operations"][0]["phase"], "done");
    fleet.assert_clean([false, false]);
}

#[test]
fn a_stale_ready_does_not_bring_a_node_back() {
    let fleet = Fleet::new("stale");
    let run = fleet.drain("--reboot-wait 0 --turn-timeout 35s").finish();
    run.exits(1).says("stale-1: waiting for its kubelet's next heartbeat");
    assert!(fleet.is_cordoned(&fleet.first));

    fleet.finish(fleet.then("resume", &fleet.exec_flag())).exits(0);
    assert_eq!(fleet.log(), ["stale-1", "stale-2"]);
    fleet.assert_clean([false, false]);
}

#[test]
fn a_failing_command_stops_with_its_node_cordoned_and_resume_needs_it_again() {
    let fleet = Fleet::new("fails");
    fleet.set_command("exit 7");
    let run = fleet.finish(fleet.drain("--reboot-wait 0"));
    run.exits(1).says("failed on fails-1 (exit status: 7)").says("-n refit-system --exec COMMAND`");
    assert!(fleet.is_cordoned(&fleet.first));
    assert_eq!(
        fleet.spec(&fleet.second),
        json!({"taints": [{"key": "own", "effect": "NoSchedule"}]})
    );
    fleet.then("resume", "").finish().exits(2).says("--exec COMMAND");
    let skipping = |node| format!("{} --skip-exec {node}", fleet.exec_flag());
    fleet.then("resume", &skipping("fails-2")).finish().exits(2).says("no unfinished command");

    // ssh could not connect, and the node never went down.
    fleet.set_command("exit 255");
    let run = fleet.finish(fleet.then("resume", &fleet.exec_flag()));
    run.exits(1).says("runs on fails-1 again").says("255, and no reboot");
    assert!(fleet.is_cordoned(&fleet.first));

    fleet.set_command("");
    fleet.finish(fleet.then("resume", &skipping("fails-1"))).exits(0);
    assert_eq!(fleet.log(), ["fails-1", "fails-1", "fails-2"]);
    fleet.assert_clean([false, false]);
}

#[test]
fn an_abort_during_the_command_leaves_that_node_cordoned() {
    let fleet = Fleet::new("abort");
    fleet.set_command(HOLD);
    let running = fleet.drain("");
    fleet.await_command(1);
    fleet.then("resume", &fleet.exec_flag()).finish().exits(3).says("is being run by");
    let run = fleet.then("abort", "").finish();
    run.exits(0).says("kubectl uncordon abort-1").says("not reached: abort-2");
    fleet.assert_clean([true, false]);
    fs::write(fleet.path("go"), "").unwrap();
    running.finish().exits(1);
}

#[test]
fn an_abort_without_the_journal_leaves_a_half_patched_node_cordoned() {
    let fleet = Fleet::new("lost");
    fleet.set_command("exit 7");
    fleet.finish(fleet.drain("--reboot-wait 0")).exits(1);
    let id = fleet.id();
    let journal = format!("refit.dev/journal={id}");
    let delete = ["delete", "configmap", "-n", "refit-system", "-l", &journal];
    assert!(fleet.cluster.kubectl().args(delete).output().unwrap().status.success());

    let run = fleet.start(&format!("abort {id} -n refit-system --yes")).finish();
    run.exits(0).says("has no journal").says("kubectl uncordon lost-1");
    fleet.assert_clean([true, false]);
}

#[test]
fn an_interrupt_lets_the_command_end_and_it_is_not_run_twice() {
    let fleet = Fleet::new("interrupt");
    fleet.set_command(HOLD);
    let running = fleet.drain("--reboot-wait 0");
    fleet.await_command(1);
    signal("TERM", running.id());
    fs::write(fleet.path("go"), "").unwrap();
    running.finish().exits(1).says("interrupt-1: stays cordoned");

    fleet.finish(fleet.then("resume", &fleet.exec_flag())).exits(0);
    assert_eq!(fleet.log(), ["interrupt-1", "interrupt-2"]);
    fleet.assert_clean([false, false]);
}

#[test]
fn a_command_that_outlives_refit_ends_before_it_is_run_again() {
    let fleet = Fleet::new("orphan");
    fleet.set_command(&format!("{HOLD}; echo ended >>log"));
    let killed = fleet.drain("--reboot-wait 0");
    fleet.await_command(1);
    signal("KILL", killed.id());
    delete_system_lease(&fleet.cluster, &fleet.id());

    fleet.set_command("");
    let resumed = fleet.then("resume", &fleet.exec_flag());
    let lease =
        format!("/apis/coordination.k8s.io/v1/namespaces/refit-system/leases/refit-{}", fleet.id());
    let renewed = || Some(fleet.cluster.api().try_get(&lease)?["spec"]["renewTime"].take());
    let taken = eventually("the lease", TIMEOUT, renewed);
    eventually("a renewal", TIMEOUT, || renewed().filter(|latest| *latest != taken));
    fs::write(fleet.path("go"), "").unwrap();
    fleet.finish(resumed).exits(0);
    assert_eq!(fleet.log(), ["orphan-1", "ended", "orphan-1", "orphan-2"]);
    killed.finish();
}

#[test]
fn a_process_that_slept_through_an_abort_runs_no_further_command() {
    let fleet = Fleet::new("asleep");
    fleet.set_command(HOLD);
    let running = fleet.drain("--reboot-wait 0");
    fleet.await_command(1);
    signal("STOP", running.id());
    fs::write(fleet.path("go"), "").unwrap();
    let abort = fleet.then("abort", "").finish();
    signal("CONT", running.id());
    abort.exits(0);
    fleet.finish(running).exits(1);
    assert_eq!(fleet.log(), ["asleep-1"]);
    fleet.assert_clean([true, false]);
}

#[test]
fn nodes_of_one_turn_run_together_and_an_earlier_cordon_stays() {
    let fleet = Fleet::new("both");
    fleet.patch(&fleet.second, &json!({"spec": {"unschedulable": true}}));
    fleet.set_command(HOLD);
    let running = fleet.drain("--max-unavailable 2 --reboot-wait 0");
    fleet.await_command(2);
    fs::write(fleet.path("go"), "").unwrap();
    fleet.finish(running).exits(0).says("both-2 stays cordoned, as refit did not cordon it");
    fleet.assert_clean([false, true]);
}
