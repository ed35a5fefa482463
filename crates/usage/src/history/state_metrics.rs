//! What kube-state-metrics adds, where it is scraped: owners, OOM kills, past sizes, the time until
//! ready, and autoscalers' replicas.

use std::collections::BTreeMap;

use jiff::Timestamp;
use refit_model::usage::{OomKill, PastSize, Window};
use refit_model::{Field, Quantity};

use super::attribution::WorkloadId;
use super::fetch::{Fetcher, Rows, steps_of};
use super::summary::{Summary, seconds_ago, whole};
use super::{Subject, queries};
use crate::prometheus::Error;

/// Native sidecars are among the init containers.
const PREFIXES: [&str; 2] = ["kube_pod_container", "kube_pod_init_container"];

const KILL_STEP: i64 = 300;

/// Each is keyed by namespace, name, and the owner's kind and name.
#[derive(Default)]
pub(super) struct OwnerRows {
    pub pods: Rows<4>,
    pub replica_sets: Rows<4>,
    pub jobs: Rows<4>,
}

pub(super) async fn owners(fetcher: &Fetcher<'_>, window: &Window) -> Result<OwnerRows, Error> {
    let step = i64::from(window.step_seconds);
    let read = async |metric, label| {
        fetcher.over(&queries::owners(metric, label, step), steps_of(window, step)).await
    };
    let pods = read("kube_pod_owner", "pod").await?;
    if pods.is_empty() {
        return Ok(OwnerRows::default());
    }
    let replica_sets = read("kube_replicaset_owner", "replicaset").await?;
    Ok(OwnerRows { pods, replica_sets, jobs: read("kube_job_owner", "job_name").await? })
}

pub(super) async fn add(
    summary: &mut Summary<'_>,
    fetcher: &Fetcher<'_>,
    subject: Subject<'_>,
) -> Result<(), Error> {
    for prefix in PREFIXES {
        add_kills(summary, fetcher, prefix).await?;
        add_sizes(summary, fetcher, prefix).await?;
    }
    let step = i64::from(summary.usage.window.step_seconds);
    let range = steps_of(&summary.usage.window, step);

    for (labels, samples) in fetcher.over(&queries::seconds_until_ready(step), range).await? {
        // Later values are those of a pod that lost its readiness and regained it.
        let first = samples.first().map(|sample| whole(sample.value));
        if let Some(usage) = summary.container_of(&labels) {
            let seconds = &mut usage.startup.get_or_insert_default().seconds;
            *seconds = (*seconds).max(first);
        }
    }

    let desired = fetcher.over(&queries::autoscaled_replicas(step), range).await?;
    for autoscaler in &subject.snapshot.horizontal_autoscalers {
        let meta = &autoscaler.metadata;
        let Some(samples) = desired.get(&[meta.namespace.clone(), meta.name.clone()]) else {
            continue;
        };
        let peak = samples.iter().map(|sample| whole(sample.value)).max();
        let mut workloads = subject.snapshot.workloads.iter();
        let target = workloads.find(|it| {
            it.metadata.namespace == meta.namespace
                && autoscaler.targets(it.kind, &it.metadata.name)
        });
        if let Some(usage) = target.and_then(|it| summary.usage.workloads.get_mut(&it.object())) {
            usage.peak_replicas = usage.peak_replicas.max(peak);
        }
    }
    Ok(())
}

async fn add_kills(
    summary: &mut Summary<'_>,
    fetcher: &Fetcher<'_>,
    prefix: &'static str,
) -> Result<(), Error> {
    let window = summary.usage.window;
    let range = steps_of(&window, KILL_STEP);
    let kills = fetcher.over(&queries::oom_kills(prefix, KILL_STEP), range).await?;
    if kills.is_empty() {
        return Ok(());
    }
    let limits = fetcher.over(&queries::limits_at_kills(prefix, KILL_STEP), range).await?;
    let step_of = |kill: &OomKill| seconds_ago(&window, kill.at.as_second()) / window.step_seconds;
    for (labels, samples) in &kills {
        let Some(usage) = summary.container_of(labels) else { continue };
        for sample in samples {
            let Ok(at) = Timestamp::from_second(sample.time) else { continue };
            let limit = limits.get(labels).into_iter().flatten().find(|it| it.time == sample.time);
            let kill =
                OomKill { at, count: whole(sample.value), limit: limit.map(|it| bytes(it.value)) };
            let mut earlier = usage.oom_kills.iter_mut();
            match earlier.find(|it| it.limit == kill.limit && step_of(it) == step_of(&kill)) {
                Some(same) => {
                    same.count = same.count.saturating_add(kill.count);
                    same.at = same.at.max(at);
                }
                None => usage.oom_kills.push(kill),
            }
        }
        usage.oom_kills.sort_by_key(|kill| kill.at);
    }
    Ok(())
}

/// While pods differ, as in a rollout, the larger size stands.
async fn add_sizes(
    summary: &mut Summary<'_>,
    fetcher: &Fetcher<'_>,
    prefix: &'static str,
) -> Result<(), Error> {
    let window = summary.usage.window;
    let step = i64::from(window.step_seconds);
    let mut containers = BTreeMap::<(WorkloadId, String), BTreeMap<i64, [Option<f64>; 4]>>::new();
    for (bound, fields) in [
        ("requests", [Field::CpuRequest, Field::MemoryRequest]),
        ("limits", [Field::CpuLimit, Field::MemoryLimit]),
    ] {
        let rows =
            fetcher.over(&queries::sizes(prefix, bound, step), steps_of(&window, step)).await?;
        for ([namespace, pod, name, resource], samples) in rows {
            let Some(id) = summary.workload_of(&namespace, &pod) else { continue };
            let field = fields[usize::from(resource == "memory")];
            let times = containers.entry((id, name)).or_default();
            for sample in samples {
                let sizes = Field::ALL.iter().zip(times.entry(sample.time).or_default());
                for (_, size) in sizes.filter(|(it, _)| **it == field) {
                    *size = Some(size.map_or(sample.value, |size| size.max(sample.value)));
                }
            }
        }
    }
    for ((id, name), times) in containers {
        let mut changes: Vec<_> = times.into_iter().collect();
        changes.dedup_by_key(|(_, sizes)| *sizes);
        let past = changes.into_iter().filter_map(|(time, values)| {
            let known = Field::ALL.into_iter().zip(values);
            let sizes = known.filter_map(|(field, value)| Some((field, quantity(field, value?))));
            Some(PastSize { since: Timestamp::from_second(time).ok()?, sizes: sizes.collect() })
        });
        summary.container(id, &name).past_sizes = past.collect();
    }
    Ok(())
}

fn quantity(field: Field, value: f64) -> Quantity {
    match field {
        Field::CpuRequest | Field::CpuLimit => Quantity::from_millis(whole(value * 1000.0).into()),
        Field::MemoryRequest | Field::MemoryLimit => bytes(value),
    }
}

#[expect(clippy::cast_possible_truncation, clippy::cast_sign_loss, reason = "it saturates")]
fn bytes(value: f64) -> Quantity {
    Quantity::from_bytes((value as u64).min(i64::MAX.unsigned_abs()))
}
