//! From real series to the summary. Each trap has a namespace, and the tests share one Prometheus.

mod cadvisor;
mod doubts;
mod limits;
mod relay;
mod snapshot;
mod state_metrics;

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use refit_model::snapshot::{Info, Snapshot};
use refit_model::usage::{ContainerUsage, DoubtKind, Usage, WorkloadUsage};
use refit_model::{ObjectRef, Quantity};
use refit_testkit::{History, Prometheus, Shared};
use refit_usage::prometheus::{Client, Settings};
use serde_json::{Value, json};

/// It is no round time, so no step falls on one.
const END: i64 = 1_780_001_777;
const MINUTE: i64 = 60;
const HOUR: i64 = 3600;
const DAY: i64 = 24 * HOUR;
const MIB: f64 = 1_048_576.0;

/// Pods of the Deployment `web`, in two revisions.
const OLD: [&str; 3] = ["web-56b8c7d9f-b2c4d", "web-56b8c7d9f-f5g6h", "web-56b8c7d9f-j7k8l"];
const NEW: [&str; 3] = ["web-7d9f8b6c5-m2n4p", "web-7d9f8b6c5-q5r6s", "web-7d9f8b6c5-t7v8w"];

fn prometheus() -> Arc<Prometheus> {
    static PROMETHEUS: Shared<Prometheus> = Shared::new();
    PROMETHEUS.get_or_start(|| {
        let mut history = History::default();
        for write in [cadvisor::write, doubts::write, limits::write, state_metrics::write] {
            write(&mut history);
        }
        Prometheus::start(&history).unwrap()
    })
}

/// The times of scrapes, between two numbers of seconds before the end.
fn scrapes(from_ago: i64, to_ago: i64, interval: usize) -> impl Iterator<Item = i64> + Clone {
    (END - from_ago + 7..END - to_ago).step_by(interval)
}

fn object(namespace: &str, kind: &str, name: &str) -> Value {
    let version = match kind {
        "Pod" | "Node" => "v1",
        "Job" | "CronJob" => "batch/v1",
        "HorizontalPodAutoscaler" => "autoscaling/v2",
        _ => "apps/v1",
    };
    let metadata = json!({"namespace": namespace, "name": name});
    json!({"apiVersion": version, "kind": kind, "metadata": metadata, "spec": {}})
}

/// The Deployment `web`, with these of its new revision's pods running.
fn web(namespace: &str, pods: &[&str]) -> Vec<Value> {
    let pod = |name: &&str| {
        let mut pod = object(namespace, "Pod", name);
        pod["metadata"]["labels"] = json!({"pod-template-hash": "7d9f8b6c5"});
        pod["metadata"]["ownerReferences"] =
            json!([{"kind": "ReplicaSet", "name": "web-7d9f8b6c5", "controller": true}]);
        pod["status"] = json!({"phase": "Running"});
        pod
    };
    pods.iter().map(pod).chain([object(namespace, "Deployment", "web")]).collect()
}

struct Question {
    objects: Vec<Value>,
    namespace: Option<&'static str>,
    end: i64,
    length: i64,
    settings: Settings,
}

impl Question {
    fn new(namespace: &'static str, objects: Vec<Value>) -> Self {
        let settings = Settings::default();
        Self { objects, namespace: Some(namespace), end: END, length: 14 * DAY, settings }
    }

    fn ask(&self) -> Usage {
        let prometheus = prometheus();
        self.ask_at(&prometheus.url())
    }

    fn ask_at(&self, url: &str) -> Usage {
        let mut snapshot = Snapshot::default();
        self.objects.iter().for_each(|object| snapshot.add(object).unwrap());
        snapshot.info = Some(Info { taken_at: Some(time(END)), ..Info::default() });
        let length = Duration::from_secs(self.length.unsigned_abs());
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        runtime.block_on(Box::pin(async {
            let client = Client::new(url.parse().unwrap(), &self.settings, None).unwrap();
            let end = time(self.end);
            refit_usage::history::read(&client, &snapshot, self.namespace, end, length).await
        }))
    }
}

fn time(seconds: i64) -> Timestamp {
    Timestamp::from_second(seconds).unwrap()
}

fn quantity(text: &str) -> Option<Quantity> {
    text.parse().ok()
}

/// `name` is like `deployment/web`.
#[track_caller]
fn workload<'a>(usage: &'a Usage, name: &str) -> &'a WorkloadUsage {
    let is_named = |(object, _): &(&ObjectRef, _)| object.to_string() == name;
    usage.workloads.iter().find(is_named).unwrap_or_else(|| panic!("no {name} in {usage:#?}")).1
}

/// The container `app` of the Deployment `web`, whose history must be beyond doubt.
#[track_caller]
fn app(usage: &Usage) -> &ContainerUsage {
    let web = workload(usage, "deployment/web");
    assert_eq!([&usage.doubts[..], &web.doubts[..]].concat(), []);
    &web.containers["app"]
}

fn percentile(container: &ContainerUsage, share: f64) -> Option<Quantity> {
    container.cpu_percentile(share, f64::INFINITY)
}

fn doubts(usage: &Usage) -> Vec<DoubtKind> {
    usage.doubts.iter().map(|doubt| doubt.kind).collect()
}

#[track_caller]
fn assert_days(container: &ContainerUsage, expected: f64) {
    let days = container.days_seen();
    assert!((days - expected).abs() < 0.02, "{days} days, and not {expected}");
}
