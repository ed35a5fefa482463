//! The metrics. Where kube-scheduler has the same one, its name, labels and buckets are used.

use std::fs;
use std::sync::atomic::AtomicU64;
use std::time::{Duration, Instant};

use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use prometheus_client::registry::{Metric, Registry};
use refit_engine::{CycleStatus, Decision};

use crate::configuration::Configuration;
use crate::queue::Queue;
use crate::writes::{AttemptId, Bind};

/// The unit of `/proc/self/stat`.
const TICKS_PER_SECOND: f64 = 100.0;

/// Higher counts share a label.
const MAX_ATTEMPTS_LABEL: u32 = 15;

/// How an attempt failed, as a condition's reason and as a label.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct FailureReason {
    pub reason: &'static str,
    pub result: &'static str,
}

pub(crate) const UNSCHEDULABLE: FailureReason =
    FailureReason { reason: "Unschedulable", result: "unschedulable" };
pub(crate) const ERROR: FailureReason = FailureReason { reason: "SchedulerError", result: "error" };

type Labels<const N: usize> = [(&'static str, String); N];
type Histograms<const N: usize> = Family<Labels<N>, Histogram, fn() -> Histogram>;

pub(crate) struct Metrics {
    registry: Registry,
    profiles: Vec<String>,
    lease: String,
    attempts: Family<Labels<2>, Counter>,
    attempt_seconds: Histograms<2>,
    algorithm_seconds: Histogram,
    point_seconds: Histograms<3>,
    pod_attempts: Histogram,
    pod_seconds: Histograms<1>,
    pending: Family<Labels<1>, Gauge>,
    incoming: Family<Labels<2>, Counter>,
    unschedulable: Family<Labels<2>, Gauge>,
    cache: Family<Labels<1>, Gauge>,
    preemption_attempts: Counter,
    victims: Histogram,
    evictions: Family<Labels<1>, Counter>,
    eviction_seconds: Histograms<1>,
    leader: Family<Labels<1>, Gauge>,
    backlog: Family<Labels<1>, Gauge>,
    dropped_events: Counter,
    cpu_seconds: Counter<f64, AtomicU64>,
    memory: Gauge,
}

fn doubling(from: f64, buckets: u16) -> Histogram {
    Histogram::new(exponential_buckets(from, 2.0, buckets))
}

fn labels<const N: usize>(names: [&'static str; N], values: [&str; N]) -> Labels<N> {
    std::array::from_fn(|index| (names[index], values[index].to_owned()))
}

fn gauge(count: usize) -> i64 {
    count.try_into().unwrap_or(i64::MAX)
}

fn add<M: Metric + Clone>(registry: &mut Registry, name: &str, help: &str, metric: M) -> M {
    registry.register(name, help, metric.clone());
    metric
}

impl Metrics {
    #[expect(clippy::too_many_lines, reason = "it is a table")]
    pub(crate) fn new(configuration: &Configuration) -> Self {
        let mut registry = Registry::default();
        let own = registry.sub_registry_with_prefix("scheduler");
        let metrics = Self {
            attempts: add(own, "schedule_attempts", "Attempts by result", <_>::default()),
            attempt_seconds: add(
                own,
                "scheduling_attempt_duration_seconds",
                "One attempt, with its bind",
                Histograms::new_with_constructor(|| doubling(0.001, 15)),
            ),
            algorithm_seconds: add(
                own,
                "scheduling_algorithm_duration_seconds",
                "The engine's part of an attempt",
                doubling(0.001, 15),
            ),
            point_seconds: add(
                own,
                "framework_extension_point_duration_seconds",
                "Each stage of an attempt",
                Histograms::new_with_constructor(|| doubling(0.0001, 12)),
            ),
            pod_attempts: add(
                own,
                "pod_scheduling_attempts",
                "Attempts until a pod was bound",
                doubling(1.0, 5),
            ),
            pod_seconds: add(
                own,
                "pod_scheduling_sli_duration_seconds",
                "From a pod's first attempt until it was bound",
                Histograms::new_with_constructor(|| doubling(0.01, 20)),
            ),
            pending: add(own, "pending_pods", "Pods by queue", <_>::default()),
            incoming: add(
                own,
                "queue_incoming_pods",
                "Pods that entered each queue, by cause",
                <_>::default(),
            ),
            unschedulable: add(
                own,
                "unschedulable_pods",
                "Waiting pods, by each plugin that rejected them",
                <_>::default(),
            ),
            cache: add(own, "cache_size", "Nodes, placed pods and assumed pods", <_>::default()),
            preemption_attempts: add(
                own,
                "preemption_attempts",
                "Attempts that found no node as things were",
                <_>::default(),
            ),
            victims: add(own, "preemption_victims", "Victims of each preemption", doubling(1.0, 7)),
            evictions: add(
                own,
                "preemption_goroutines_execution",
                "Preemptions by result",
                <_>::default(),
            ),
            eviction_seconds: add(
                own,
                "preemption_goroutines_duration_seconds",
                "Deleting a preemption's victims",
                Histograms::new_with_constructor(|| doubling(0.01, 20)),
            ),
            leader: add(
                &mut registry,
                "leader_election_master_status",
                "Whether this replica leads",
                <_>::default(),
            ),
            backlog: add(
                &mut registry,
                "refit_scheduler_waiting_writes",
                "Statuses and Events that wait for binds",
                <_>::default(),
            ),
            dropped_events: add(
                &mut registry,
                "refit_scheduler_dropped_events",
                "Events that waited too long",
                <_>::default(),
            ),
            cpu_seconds: add(
                &mut registry,
                "process_cpu_seconds",
                "Processor time",
                <_>::default(),
            ),
            memory: add(
                &mut registry,
                "process_resident_memory_bytes",
                "Resident memory",
                <_>::default(),
            ),
            profiles: configuration.profile_names().map(str::to_owned).collect(),
            lease: configuration.lease.1.clone(),
            registry,
        };
        metrics.set_leading(false);
        metrics
    }

    pub(crate) fn gather(&self) -> &Registry {
        if let Some((seconds, bytes)) = process_usage() {
            self.cpu_seconds.inc_by(seconds - self.cpu_seconds.get());
            self.memory.set(bytes);
        }
        &self.registry
    }

    /// Only a leader has a cache and a queue.
    pub(crate) fn set_leading(&self, is_leading: bool) {
        self.leader.get_or_create(&labels(["name"], [&self.lease])).set(is_leading.into());
        [&self.pending, &self.cache, &self.backlog].into_iter().for_each(Family::clear);
        self.unschedulable.clear();
    }

    pub(crate) fn decided(
        &self,
        profile: usize,
        decision: &Result<Decision, CycleStatus>,
        time: Duration,
    ) {
        let (point, status) = match decision {
            Ok(Decision::Fits(_)) => ("Filter", "Success"),
            Ok(Decision::Fails(failure)) if failure.preemption.is_some() => {
                ("PostFilter", "Success")
            }
            Ok(Decision::Fails(_)) => ("PostFilter", "Unschedulable"),
            Err(_) => ("Filter", "Error"),
        };
        self.preemption_attempts.inc_by((point == "PostFilter").into());
        self.algorithm_seconds.observe(time.as_secs_f64());
        self.observe_point(point, profile, status, time);
    }

    pub(crate) fn passed(&self, point: &str, attempt: &AttemptId, is_success: bool) {
        self.observe_point(
            point,
            attempt.profile,
            if is_success { "Success" } else { "Error" },
            attempt.issued.elapsed(),
        );
    }

    pub(crate) fn attempted(&self, profile: usize, result: &str, began: Instant) {
        let labels = labels(["profile", "result"], [&self.profiles[profile], result]);
        self.attempts.get_or_create(&labels).inc();
        self.attempt_seconds.get_or_create(&labels).observe(began.elapsed().as_secs_f64());
    }

    pub(crate) fn scheduled(&self, bind: &Bind) {
        self.attempted(bind.attempt.profile, "scheduled", bind.last_attempt);
        self.pod_attempts.observe(bind.attempts.into());
        let attempts = if bind.attempts < MAX_ATTEMPTS_LABEL {
            bind.attempts.to_string()
        } else {
            format!("{MAX_ATTEMPTS_LABEL}+")
        };
        self.pod_seconds
            .get_or_create(&[("attempts", attempts)])
            .observe(bind.first_attempt.elapsed().as_secs_f64());
    }

    pub(crate) fn chose_victims(&self, count: usize) {
        self.victims.observe(u32::try_from(count).unwrap_or(u32::MAX).into());
    }

    pub(crate) fn preempted(&self, attempt: &AttemptId, is_success: bool) {
        let labels = labels(["result"], [if is_success { "success" } else { "error" }]);
        self.evictions.get_or_create(&labels).inc();
        self.eviction_seconds
            .get_or_create(&labels)
            .observe(attempt.issued.elapsed().as_secs_f64());
    }

    pub(crate) fn dropped_event(&self) {
        self.dropped_events.inc();
    }

    pub(crate) fn set_cache(&self, sizes: [(&str, usize); 3]) {
        set_each(&self.cache, "type", &sizes);
    }

    pub(crate) fn set_backlog(&self, sizes: [(&str, usize); 2]) {
        set_each(&self.backlog, "kind", &sizes);
    }

    pub(crate) fn set_queue(&self, queue: &mut Queue) {
        set_each(&self.pending, "queue", &queue.lengths());
        for (values, count) in queue.take_incoming() {
            self.incoming.get_or_create(&labels(["event", "queue"], values)).inc_by(count);
        }
        self.unschedulable.clear();
        for (group, pods) in queue.unschedulable_groups() {
            for plugin in group.plugins.names() {
                let labels = labels(["plugin", "profile"], [plugin, &self.profiles[group.profile]]);
                self.unschedulable.get_or_create(&labels).inc_by(gauge(pods.len()));
            }
        }
    }

    fn observe_point(&self, point: &str, profile: usize, status: &str, time: Duration) {
        let labels = labels(
            ["extension_point", "profile", "status"],
            [point, &self.profiles[profile], status],
        );
        self.point_seconds.get_or_create(&labels).observe(time.as_secs_f64());
    }
}

fn set_each(gauges: &Family<Labels<1>, Gauge>, label: &'static str, sizes: &[(&str, usize)]) {
    for (value, size) in sizes {
        gauges.get_or_create(&labels([label], [value])).set(gauge(*size));
    }
}

/// Seconds of processor time and bytes of memory, on Linux.
fn process_usage() -> Option<(f64, i64)> {
    let (stat, status) = (
        fs::read_to_string("/proc/self/stat").ok()?,
        fs::read_to_string("/proc/self/status").ok()?,
    );
    let user_and_system = stat.rsplit_once(')')?.1.split_whitespace().skip(11).take(2);
    let ticks: f64 = user_and_system.filter_map(|ticks| ticks.parse::<f64>().ok()).sum();
    let resident = status.lines().find_map(|tier| {
        tier.strip_prefix("VmRSS:")?.trim().strip_suffix(" kB")?.parse::<i64>().ok()
    })?;
    Some((ticks / TICKS_PER_SECOND, resident * 1024))
}
