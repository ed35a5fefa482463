//! What kube-state-metrics and the kubelet's volume figures add.

use refit_model::Field;
use refit_model::usage::{OomKill, Usage};
use refit_testkit::History;
use serde_json::json;

use super::{
    DAY, END, HOUR, MIB, MINUTE, NEW, Question, app, object, quantity, scrapes, time, web, workload,
};

/// How long ago it restarted: twice for memory, and then for an error.
const RESTARTS: [i64; 3] = [20 * HOUR + 2 * MINUTE, 10 * HOUR + 2 * MINUTE, 5 * HOUR + 2 * MINUTE];

/// Two replicas of kube-state-metrics report each value.
fn state(
    history: &mut History,
    metric: &str,
    labels: &[(&str, &str)],
    [from_ago, to_ago]: [i64; 2],
    value: impl Fn(i64) -> f64,
) {
    for instance in ["a", "b"] {
        let labels = [labels, &[("namespace", "state"), ("instance", instance)]].concat();
        history.series(
            metric,
            &labels,
            scrapes(from_ago, to_ago, 60).map(|time| (time, value(END - time))),
        );
    }
}

#[expect(clippy::cast_precision_loss, reason = "times and counts are small")]
pub(super) fn write(history: &mut History) {
    history.container(["state", NEW[0], "app"], scrapes(DAY, 0, 60), |_| (0.1, 100.0 * MIB));
    let of = |container, label| [("pod", NEW[0]), ("container", container), label];
    let (whole, plain, oom) = ([DAY, 0], ("uid", "1"), ("reason", "OOMKilled"));
    let (restarts, reason) = (
        "kube_pod_container_status_restarts_total",
        "kube_pod_container_status_last_terminated_reason",
    );
    state(history, restarts, &of("app", plain), whole, |ago| {
        RESTARTS.iter().filter(|restart| ago < **restart).count() as f64
    });
    // A series that ends lingers for five minutes here, as a backfill has no marks of staleness.
    state(history, reason, &of("app", oom), [RESTARTS[0], RESTARTS[2]], |_| 1.0);
    state(history, reason, &of("app", ("reason", "Error")), [RESTARTS[2], 0], |_| 1.0);
    state(
        history,
        "kube_pod_container_resource_limits",
        &of("app", ("resource", "memory")),
        whole,
        |ago| {
            if ago > RESTARTS[0] - MINUTE { 128.0 * MIB } else { 256.0 * MIB }
        },
    );
    state(
        history,
        "kube_pod_container_resource_requests",
        &of("app", ("resource", "cpu")),
        whole,
        |_| 0.25,
    );

    // Killed before the history begins.
    state(history, restarts, &of("calm", plain), whole, |_| 7.0);
    state(history, reason, &of("calm", oom), whole, |_| 1.0);

    // Killed before its first scrape.
    let (early, life) = ([("pod", NEW[1]), ("container", "early"), oom], [2 * HOUR, HOUR]);
    state(history, restarts, &early[..2], life, |_| 1.0);
    state(history, reason, &early, life, |_| 1.0);
    state(history, "kube_pod_start_time", &early[..1], life, |_| (END - 2 * HOUR - 20) as f64);

    let init = |metric: &str| metric.replace("pod_container", "pod_init_container");
    state(history, &init(restarts), &of("sidecar", plain), whole, |ago| f64::from(ago < HOUR));
    state(history, &init(reason), &of("sidecar", oom), [HOUR, 0], |_| 1.0);

    let job = [("pod", "by-hand-x2k4p"), ("container", "app"), oom];
    state(history, "kube_pod_container_status_terminated_reason", &job, [3 * HOUR, 0], |_| 1.0);
    let owner = [("pod", "by-hand-x2k4p"), ("owner_kind", "Job"), ("owner_name", "by-hand")];
    state(history, "kube_pod_owner", &owner, [3 * HOUR, 0], |_| 1.0);
    let owner = [("job_name", "by-hand"), ("owner_kind", "CronJob"), ("owner_name", "sum")];
    state(history, "kube_job_owner", &owner, [3 * HOUR, 0], |_| 1.0);

    state(history, "kube_pod_container_state_started", &of("app", plain), whole, |_| {
        (END - DAY) as f64
    });
    state(history, "kube_pod_status_ready_time", &[("pod", NEW[0])], whole, |ago| {
        (END - DAY + if ago > HOUR { 40 } else { 3000 }) as f64
    });
    let desired = "kube_horizontalpodautoscaler_status_desired_replicas";
    state(history, desired, &[("horizontalpodautoscaler", "scaler")], whole, |ago| {
        if ago / MINUTE == 100 { 9.0 } else { 1.0 }
    });
    let claim = [("persistentvolumeclaim", "data")];
    state(history, "kubelet_volume_stats_used_bytes", &claim, whole, |ago| {
        (500 - ago / HOUR) as f64 * MIB
    });
    state(history, "kubelet_volume_stats_capacity_bytes", &claim, whole, |_| 1000.0 * MIB);
}

pub(super) fn question() -> Question {
    let mut autoscaler = object("state", "HorizontalPodAutoscaler", "scaler");
    autoscaler["spec"] =
        json!({"scaleTargetRef": {"apiVersion": "apps/v1", "kind": "Deployment", "name": "web"}});
    let others = vec![autoscaler, object("state", "CronJob", "sum")];
    Question::new("state", [web("state", &NEW[..1]), others].concat())
}

#[track_caller]
pub(super) fn assert_kills(usage: &Usage) {
    let kill = |ago, limit| OomKill { at: time(END - ago), count: 1, limit: quantity(limit) };
    assert_eq!(app(usage).oom_kills, [kill(20 * HOUR, "128Mi"), kill(10 * HOUR, "256Mi")]);
    let containers = &workload(usage, "deployment/web").containers;
    assert_eq!(containers["sidecar"].oom_kills, [kill(55 * MINUTE, "")]);
    assert!(!containers.contains_key("calm"));
    let job = &workload(usage, "cronjob/sum").containers["app"];
    assert_eq!(job.oom_kills, [kill(3 * HOUR - 5 * MINUTE, "")]);
}

#[test]
fn a_kill_is_a_restart_for_memory_with_the_limit_before_it() {
    let usage = question().ask();
    assert_kills(&usage);
    let early = &workload(&usage, "deployment/web").containers["early"].oom_kills;
    assert_eq!(early[..], [OomKill { at: time(END - 115 * MINUTE), count: 1, limit: None }]);
}

#[test]
fn past_sizes_readiness_replicas_and_volumes_are_read() {
    let usage = question().ask();
    let sizes = app(&usage).past_sizes.iter().map(|past| {
        [Field::CpuRequest, Field::MemoryLimit].map(|field| past.sizes[&field].to_string())
    });
    assert_eq!(sizes.collect::<Vec<_>>(), [["250m", "128Mi"], ["250m", "256Mi"]]);
    assert_eq!(app(&usage).past_sizes[1].since, time(END - 20 * HOUR));
    assert_eq!(app(&usage).startup.unwrap().seconds, Some(40));
    assert_eq!(workload(&usage, "deployment/web").peak_replicas, Some(9));

    let claim = usage.claim("state", "data").unwrap();
    let (used, capacity) = (&claim.used_mebibytes, &claim.capacity_mebibytes);
    assert_eq!(
        [used.values().next().unwrap(), used.latest(), capacity.latest()],
        [477, 500, 1000].map(Some)
    );
}
