//! A cluster for one test, the objects that tests put into it, and what they wait for.

use std::ops::Deref;
use std::path::Path;
use std::time::Duration;

use refit_testkit::{
    Api, Cluster, ClusterBuilder, Component, HostedProcess, Version, eventually, free_port, merge,
};
use serde_json::{Value, json};
use tempfile::NamedTempFile;

pub(crate) const TIMEOUT: Duration = Duration::from_mins(2);
pub(crate) const REFIT: &str = env!("CARGO_BIN_EXE_refit");
pub(crate) const HOSTNAME: &str = "kubernetes.io/hostname";

pub(crate) struct Fixture {
    pub cluster: Cluster,
}

/// A running `refit scheduler`. Its log is shown if the test fails.
pub(crate) struct Replica {
    pub process: HostedProcess,
    pub port: u16,
    pub client: Api,
    _config: NamedTempFile,
}

pub(crate) fn with(mut object: Value, changes: Value) -> Value {
    merge(&mut object, changes);
    object
}

pub(crate) fn node(name: &str, cpu: u32) -> Value {
    let size = json!({"cpu": cpu.to_string(), "memory": "64Gi", "pods": "110"});
    json!({
        "apiVersion": "v1",
        "kind": "Node",
        "metadata": {"name": name, "labels": {HOSTNAME: name}},
        "status": {"capacity": size, "allocatable": size},
    })
}

pub(crate) fn pod(name: &str, millicores: u32) -> Value {
    let container = json!({"name": "app", "image": "example.com/app:1", "resources": {"requests": {"cpu": format!("{millicores}m")}}});
    json!({
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {"namespace": "default", "name": name},
        "spec": {"schedulerName": "refit", "containers": [container]},
    })
}

pub(crate) fn pod_with(name: &str, millicores: u32, spec: Value) -> Value {
    with(pod(name, millicores), Value::from_iter([("spec", spec)]))
}

pub(crate) fn pod_path(name: &str) -> String {
    format!("/api/v1/namespaces/default/pods/{name}")
}

pub(crate) fn condition(pod: &Value, name: &str) -> Value {
    let mut conditions = pod["status"]["conditions"].as_array().into_iter().flatten();
    conditions.find(|found| found["type"] == name).cloned().unwrap_or_default()
}

impl Fixture {
    pub(crate) fn start() -> Self {
        Self { cluster: Cluster::builder(Version::V1_34).api_server_only().start().unwrap() }
    }

    /// With only these controllers, so that nodes still need no kubelet.
    pub(crate) fn with_controllers(builder: ClusterBuilder, controllers: &str) -> Self {
        let controllers = format!("--controllers=serviceaccount-controller,{controllers}");
        let builder =
            builder.without_scheduler().flags(Component::ControllerManager, &[&controllers]);
        Self {
            cluster: builder
                .flags(Component::ApiServer, &["--disable-admission-plugins=TaintNodesByCondition"])
                .start()
                .unwrap(),
        }
    }

    /// It holds no election, which a busy machine could make it lose.
    pub(crate) fn scheduler(&self) -> Replica {
        self.scheduler_at(self.cluster.kubeconfig(), json!({}))
    }

    /// `config` holds fields of a `KubeSchedulerConfiguration`.
    pub(crate) fn scheduler_at(&self, kubeconfig: &Path, config: Value) -> Replica {
        self.replica(
            kubeconfig,
            config,
            &["--leader-elect=false", "--verbose", "--authorization-always-allow-paths=/metrics"],
        )
    }

    pub(crate) fn replica(&self, kubeconfig: &Path, config: Value, flags: &[&str]) -> Replica {
        let head = json!({"apiVersion": "kubescheduler.config.k8s.io/v1", "kind": "KubeSchedulerConfiguration", "clientConnection": {"kubeconfig": kubeconfig}});
        let (file, port) = (NamedTempFile::with_suffix(".json").unwrap(), free_port());
        std::fs::write(&file, with(head, config).to_string()).unwrap();
        let own = [format!("--config={}", file.path().display()), format!("--secure-port={port}")];
        let arguments =
            [&["scheduler", "--bind-address=127.0.0.1", &own[0], &own[1]], flags].concat();
        Replica {
            process: self.cluster.host(REFIT.as_ref(), &arguments),
            port,
            client: self.cluster.client_of(port, None),
            _config: file,
        }
    }

    pub(crate) fn pod(&self, name: &str) -> Value {
        self.get(&pod_path(name))
    }

    /// Returns its node.
    #[track_caller]
    pub(crate) fn await_bound(&self, name: &str) -> String {
        eventually(&format!("{name} to be bound"), TIMEOUT, || {
            self.pod(name)["spec"]["nodeName"].as_str().map(str::to_owned)
        })
    }

    /// Waits for its `PodScheduled` condition to say this, and returns the condition.
    #[track_caller]
    pub(crate) fn await_condition(&self, name: &str, words: &str) -> Value {
        eventually(&format!("{name} to be told {words:?}"), TIMEOUT, || {
            let pod = self.pod(name);
            assert_eq!(pod["spec"]["nodeName"], Value::Null, "{name} is bound");
            Some(condition(&pod, "PodScheduled"))
                .filter(|found| found["message"].as_str().is_some_and(|text| text.contains(words)))
        })
    }

    pub(crate) fn events(&self, name: &str, reason: &str) -> Vec<Value> {
        let path = format!(
            "/apis/events.k8s.io/v1/namespaces/default/events?fieldSelector=regarding.name={name},reason={reason}"
        );
        self.get(&path)["items"].as_array().cloned().unwrap_or_default()
    }

    #[track_caller]
    pub(crate) fn await_event(&self, name: &str, reason: &str) -> Value {
        eventually(&format!("a {reason} Event of {name}"), TIMEOUT, || {
            self.events(name, reason).pop()
        })
    }
}

impl Deref for Fixture {
    type Target = Api;

    fn deref(&self) -> &Api {
        self.cluster.api()
    }
}

impl Replica {
    /// The sum of the series with this prefix.
    pub(crate) fn metric(&self, series: &str) -> u64 {
        let page = self
            .client
            .send("GET", "/metrics", "text/plain", None)
            .map(|(_, page)| page)
            .unwrap_or_default();
        let lines =
            page.as_str().unwrap_or_default().lines().filter(|line| line.starts_with(series));
        lines.filter_map(|line| line.rsplit(' ').next()?.parse::<u64>().ok()).sum()
    }

    #[track_caller]
    pub(crate) fn await_metric(&self, series: &str, value: u64) {
        eventually(&format!("{series} to be {value}"), TIMEOUT, || {
            (self.metric(series) == value).then_some(())
        });
    }

    #[track_caller]
    pub(crate) fn await_log(&self, words: &str) {
        eventually(&format!("{words:?} in the log"), TIMEOUT, || {
            self.process.log().contains(words).then_some(())
        });
    }
}

impl Drop for Replica {
    #[expect(clippy::print_stderr, reason = "it goes with the failure")]
    fn drop(&mut self) {
        if std::thread::panicking() {
            let log = self.process.log();
            // Events are written last, and would crowd out the decisions.
            let lines: Vec<&str> = log.lines().filter(|line| !line.contains("/events")).collect();
            eprintln!(
                "--- the scheduler's log\n{}",
                lines[lines.len().saturating_sub(80)..].join("\n")
            );
        }
    }
}
