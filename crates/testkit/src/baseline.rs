//! Timing the real kube-scheduler on a backlog, by its own metrics.

use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use refit_model::Kind;
use serde_json::{Value, json};

use crate::cluster::Cluster;

use crate::scheduler::Scheduler;
use crate::tools::Version;

const ALGORITHM_TIME: &str = "scheduler_scheduling_algorithm_duration_seconds";
/// Rare, because serving metrics takes processor time from what is being measured.
const SCRAPE_INTERVAL: Duration = Duration::from_secs(1);
const STALL_TIMEOUT: Duration = Duration::from_mins(2);

/// kube-scheduler's mean time to filter and score the nodes for one pod, in a fresh control plane
/// that holds `objects`. Every pending pod must fit. A `percentage_of_nodes_to_score` of 0 is
/// kube-scheduler's default sampling.
pub fn kube_scheduler_time_per_pod(
    version: Version,
    objects: &[Value],
    percentage_of_nodes_to_score: u8,
) -> Result<Duration> {
    let is_pending = |object: &&Value| {
        Kind::of(object) == Some(Kind::Pod) && object["spec"]["nodeName"].is_null()
    };
    let pending = f64::from(u32::try_from(objects.iter().filter(is_pending).count())?);
    ensure!(pending > 0.0, "there is no pod to schedule");

    let cluster = Cluster::builder(version).api_server_only().start()?;
    cluster.api().store_all(objects);
    let config = json!({"percentageOfNodesToScore": percentage_of_nodes_to_score});
    let (mut scheduler, endpoint) = Scheduler::with_metrics(&cluster, &config)?;

    let (mut attempts, mut last_progress) = (0.0, Instant::now());
    loop {
        thread::sleep(SCRAPE_INTERVAL);
        scheduler.check_alive()?;
        let page = endpoint.probe("/metrics").unwrap_or_default();
        let metrics = page.as_str().unwrap_or_default();
        let refused = total(
            metrics,
            r#"scheduler_schedule_attempts_total{profile="default-scheduler",result="unschedulable"}"#,
        );
        ensure!(refused == 0.0, "kube-scheduler found no node for some pods");
        let count = total(metrics, &format!("{ALGORITHM_TIME}_count"));
        if count >= pending {
            let seconds = total(metrics, &format!("{ALGORITHM_TIME}_sum"));
            return Ok(Duration::from_secs_f64(seconds / count));
        }
        if count > attempts {
            (attempts, last_progress) = (count, Instant::now());
        }
        ensure!(
            last_progress.elapsed() < STALL_TIMEOUT,
            "kube-scheduler stalled after {attempts} of {pending} pods"
        );
    }
}

/// A series that has not appeared yet is 0.
fn total(metrics: &str, series: &str) -> f64 {
    let value = |line: &str| line.strip_prefix(series)?.trim().parse().ok();
    metrics.lines().find_map(value).unwrap_or_default()
}
