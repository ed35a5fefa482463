//! The harness against real clusters.

use std::io::{BufRead, BufReader};
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use refit_testkit::{
    CgroupLimits, Cluster, Component, Exchange, Interceptor, NodeSpec, Proxy, Reply, Version,
    can_run_kubelets, eventually,
};
use serde_json::json;

const TIMEOUT: Duration = Duration::from_mins(2);
const PODS: &str = "/api/v1/namespaces/default/pods";

fn run_pod(cluster: &Cluster, name: &str) {
    let resources = json!({"limits": {"cpu": "250m", "memory": "64Mi"}});
    let container = json!({"name": "app", "image": cluster.image(), "resources": resources});
    let pod = json!({"metadata": {"name": name}, "spec": {"containers": [container]}});
    cluster.api().create(PODS, &pod);
    eventually("the pod to run", TIMEOUT, || {
        (cluster.api().get(&format!("{PODS}/{name}"))["status"]["phase"] == "Running").then_some(())
    });
}

#[track_caller]
fn stdout_of(command: &mut Command) -> String {
    let output = command.output().unwrap();
    assert!(output.status.success(), "{command:?}: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap().trim().to_owned()
}

fn state_dir(cluster: &Cluster) -> PathBuf {
    cluster.kubeconfig().parent().unwrap().to_owned()
}

#[test]
fn a_pod_runs_with_its_limits_in_the_cgroup() {
    if !can_run_kubelets() {
        return;
    }
    let node = NodeSpec::new("n1", 500, 512)
        .label("node-role.kubernetes.io/worker", "yes")
        .kubelet_config(json!({"syncFrequency": "7s"}));
    let cluster = Cluster::builder(Version::V1_34).node(node).start().unwrap();
    let api = cluster.api();

    run_pod(&cluster, "web");
    let expected = CgroupLimits { cpu_millis: Some(250), memory_bytes: Some(64 << 20) };
    assert_eq!(cluster.cgroup_limits("default", "web", "app"), expected);

    let node = api.get("/api/v1/nodes/n1");
    assert_eq!(node["metadata"]["labels"]["node-role.kubernetes.io/worker"], "yes");
    assert_eq!(node["status"]["allocatable"]["cpu"], "500m");
    assert_eq!(node["status"]["allocatable"]["memory"], "512Mi");
    assert_eq!(api.get("/api/v1/nodes/n1/proxy/configz")["kubeletconfig"]["syncFrequency"], "7s");
    eventually("the pod's memory use to be reported", TIMEOUT, || {
        let summary = api.get("/api/v1/nodes/n1/proxy/stats/summary");
        summary["pods"][0]["containers"][0]["memory"]["workingSetBytes"].as_u64()
    });

    let state = state_dir(&cluster);
    drop(cluster);
    assert!(!state.exists());
}

/// Records writes, and refuses deletions itself.
#[derive(Default)]
struct Recorder(Mutex<Vec<(String, u16)>>);

impl Interceptor for Recorder {
    fn before(&self, request: &Exchange) -> Option<Reply> {
        let body = json!({"apiVersion": "v1", "kind": "Status", "status": "Failure", "message": "replayed"});
        (request.method == "DELETE").then_some(Reply { status: 409, body })
    }

    fn after(&self, request: &Exchange, status: u16) {
        if request.is_write() {
            self.0.lock().unwrap().push((request.method.clone(), status));
        }
    }
}

#[test]
#[cfg_attr(not(target_os = "linux"), ignore = "the API server is released for Linux only")]
fn a_bare_control_plane_serves_tokens_and_proxies() {
    let cluster = Cluster::builder(Version::V1_34).without_scheduler().start().unwrap();
    assert!(!cluster.log(Component::Scheduler).exists());

    let token = stdout_of(cluster.kubectl().args(["create", "token", "default"]));
    let account = Cluster::external(&cluster.kubeconfig_with_token(&token)).unwrap();
    assert_eq!(account.api().send("GET", PODS, "application/json", None).unwrap().0, 403);

    let recorder = Arc::new(Recorder::default());
    let proxy = Proxy::start(&cluster, recorder.clone()).unwrap();
    let proxied = Cluster::external(proxy.kubeconfig()).unwrap();
    let maps = "/api/v1/namespaces/default/configmaps";
    let watch = format!("{maps}?watch=1&timeoutSeconds=60&fieldSelector=metadata.name=seen");
    let mut watcher = proxied.kubectl();
    let mut watcher =
        watcher.args(["get", "--raw", &watch]).stdout(Stdio::piped()).spawn().unwrap();

    proxied.api().create(maps, &json!({"metadata": {"name": "seen"}}));
    let event = BufReader::new(watcher.stdout.take().unwrap()).lines().next().unwrap().unwrap();
    assert!(event.contains("ADDED"), "{event}");
    assert!(watcher.try_wait().unwrap().is_none(), "the event came only when the watch ended");
    watcher.kill().unwrap();
    watcher.wait().unwrap();

    let seen = format!("{maps}/seen");
    let (status, body) = proxied.api().send("DELETE", &seen, "application/json", None).unwrap();
    assert_eq!((status, &body["message"]), (409, &json!("replayed")));
    assert!(cluster.api().try_get(&seen).is_some());
    assert_eq!(*recorder.0.lock().unwrap(), [("POST".to_owned(), 201)]);
}

#[test]
#[cfg_attr(not(target_os = "linux"), ignore = "the API server is released for Linux only")]
fn a_component_that_cannot_start_is_reported_with_its_log() {
    let builder = Cluster::builder(Version::V1_34).flags(Component::ApiServer, &["--no-such-flag"]);
    let error = format!("{:#}", builder.start().err().unwrap());
    assert!(error.contains("unknown flag: --no-such-flag"), "{error}");
}

#[cfg(target_os = "linux")]
mod teardown {
    use std::io::Write;
    use std::os::unix::process::CommandExt;
    use std::path::Path;
    use std::{env, fs, io};

    use super::*;

    #[test]
    fn ctrl_c_leaves_nothing_behind() {
        if can_run_kubelets() {
            signal_owner("INT", "node");
        }
    }

    #[test]
    fn sigkill_leaves_nothing_behind() {
        if can_run_kubelets() {
            signal_owner("KILL", "node");
        }
    }

    #[test]
    fn sigkill_leaves_nothing_of_a_bare_control_plane() {
        signal_owner("KILL", "bare");
    }

    /// Starts a cluster, prints its folder and waits to be killed.
    #[test]
    #[ignore = "the process that the other teardown tests kill"]
    fn owner() {
        let Ok(kind) = env::var("REFIT_TEST_OWNER") else { return };
        // The older version, which no other test here starts.
        let builder = Cluster::builder(Version::V1_33);
        let cluster = if kind == "node" {
            let cluster = builder.node(NodeSpec::new("n1", 500, 512)).start().unwrap();
            run_pod(&cluster, "web");
            cluster
        } else {
            builder.start().unwrap()
        };
        writeln!(io::stdout(), "\nstate: {}", state_dir(&cluster).display()).unwrap();
        io::read_to_string(io::stdin()).unwrap();
    }

    fn signal_owner(signal: &str, kind: &str) {
        // A shell's background job inherits an ignored SIGINT.
        let mut owner = Command::new("env")
            .arg("--default-signal=INT")
            .arg(env::current_exe().unwrap())
            .args(["teardown::owner", "--exact", "--ignored"])
            .env("REFIT_TEST_OWNER", kind)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .process_group(0)
            .spawn()
            .unwrap();
        let mut lines = BufReader::new(owner.stdout.take().unwrap()).lines().map(Result::unwrap);
        let state = lines.find_map(|line| line.strip_prefix("state: ").map(PathBuf::from)).unwrap();

        let cgroups = fs::read_to_string(state.join("cgroups")).unwrap_or_default();
        assert_eq!(cgroups.is_empty(), kind == "bare");
        assert!(processes_of(&state) >= 4);

        // To the whole group, as a terminal does. Stdin stays open so that only the signal counts.
        let _stdin = owner.stdin.take();
        stdout_of(Command::new("sh").args(["-c", &format!("kill -{signal} -{}", owner.id())]));
        assert!(!owner.wait().unwrap().success());

        eventually("the folder to go", TIMEOUT, || (!state.exists()).then_some(()));
        eventually("the processes to go", TIMEOUT, || (processes_of(&state) == 0).then_some(()));
        for cgroup in cgroups.lines() {
            assert!(!Path::new(cgroup).exists(), "{cgroup} is left");
        }
    }

    /// Daemons name the folder in their arguments, and containers in their cgroups.
    fn processes_of(state: &Path) -> usize {
        let name = state.file_name().unwrap().to_str().unwrap();
        let mentions = |file| fs::read_to_string(file).is_ok_and(|text| text.contains(name));
        let processes = fs::read_dir("/proc").unwrap().flatten().map(|entry| entry.path());
        processes.filter(|it| mentions(it.join("cmdline")) || mentions(it.join("cgroup"))).count()
    }
}
