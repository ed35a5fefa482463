//! Whether Prometheus has seen the pods that run now.
//!
//! A workload's days count while any pod has samples, so one replica or one container could be
//! missing from them unnoticed.

use std::collections::BTreeMap;

use refit_model::objects::Pod;
use refit_model::usage::{Doubt, DoubtKind};
use refit_model::{Kind, words};

use super::attribution::WorkloadId;
use super::cadvisor::DayRows;
use super::summary::Summary;
use super::survey::{SCRAPE_CADVISOR, STALE_AFTER, Survey};
use super::{DAY, HOUR, Subject, start_of, started_before};
use crate::prometheus::Sample;

/// The pods that have run for a while, and what has turned up of their containers.
pub(super) struct UnseenPods<'a> {
    since: i64,
    /// By namespace and name.
    expected: BTreeMap<[String; 2], ExpectedPod<'a>>,
}

struct ExpectedPod<'a> {
    pod: &'a Pod,
    containers: BTreeMap<String, Seen>,
}

#[derive(Clone, Copy, Default)]
struct Seen {
    has_recent_cpu: bool,
    has_recent_memory: bool,
    seconds: i64,
}

/// Of one workload. A pod is in at most one list.
#[derive(Default)]
struct Gaps {
    pods: usize,
    not_recent: Vec<String>,
    mostly_missing: Vec<String>,
}

impl<'a> UnseenPods<'a> {
    /// `latest` is the end of the last hour in which anything was scraped.
    pub(super) fn new(subject: Subject<'a>, latest: i64) -> Self {
        let latest = latest.min(subject.time());
        let entry = |pod: &'a Pod| {
            let key = [pod.metadata.namespace.clone(), pod.metadata.name.clone()];
            (key, ExpectedPod { pod, containers: BTreeMap::new() })
        };
        let pods = subject.running_pods().filter(|pod| started_before(pod, latest - HOUR));
        Self { since: latest - STALE_AFTER, expected: pods.map(entry).collect() }
    }

    pub(super) fn strike_off(&mut self, day: &DayRows) {
        let since = self.since;
        let is_recent = |samples: &[Sample]| samples.last().is_some_and(|last| last.time > since);
        for (labels @ [namespace, pod, name], memory) in &day.memory {
            let Some(expected) = self.expected.get_mut(&[namespace.clone(), pod.clone()]) else {
                continue;
            };
            let seen = expected.containers.entry(name.clone()).or_default();
            seen.has_recent_memory |= is_recent(memory);
            seen.has_recent_cpu |= day.cpu.get(labels).is_some_and(|cpu| is_recent(cpu));
            seen.seconds +=
                i64::try_from(memory.len()).unwrap_or_default() * i64::from(day.memory_step);
        }
    }

    /// One node in hundreds is always out of reach, so up to a tenth of the pods may be missing.
    /// In a StatefulSet none may be, as it could be the leader or the largest shard.
    pub(super) fn add_doubts(&self, summary: &mut Summary<'_>, survey: &Survey) {
        for (id, gaps) in self.gaps(summary, survey) {
            let is_stateful = summary.attribution.object(id).kind == Kind::StatefulSet.name();
            let allowed = if is_stateful { 0 } else { gaps.pods / 10 };
            if gaps.not_recent.len() + gaps.mostly_missing.len() <= allowed {
                continue;
            }
            let is_stale = gaps.not_recent.len() == gaps.pods;
            let kind = if is_stale { DoubtKind::Stale } else { DoubtKind::Partial };
            for (lack, names) in [
                ("has no recent samples", gaps.not_recent),
                ("lacks most of the history", gaps.mostly_missing),
            ] {
                if !names.is_empty() {
                    let message = format!("Prometheus {lack} of {}", words::list(names));
                    let doubt = Doubt::new(kind, message).with_fix(SCRAPE_CADVISOR);
                    summary.workload(id).doubts.push(doubt);
                }
            }
        }
    }

    fn gaps(&self, summary: &mut Summary<'_>, survey: &Survey) -> BTreeMap<WorkloadId, Gaps> {
        let mut workloads = BTreeMap::<WorkloadId, Gaps>::new();
        for ([namespace, name], ExpectedPod { pod, containers }) in &self.expected {
            let Some(id) = summary.workload_of(namespace, name) else { continue };
            let mut running = Vec::<(&str, Seen)>::new();
            for status in pod.statuses().filter(|status| status.is_running()) {
                // One that has no history in any pod gets no advice, and need not hold back others.
                let usage = summary.usage.container(summary.attribution.object(id), &status.name);
                if usage.is_some() {
                    let seen = containers.get(&status.name).copied().unwrap_or_default();
                    running.push((status.name.as_str(), seen));
                }
            }
            let scraped = start_of(pod).map_or(0, |start| survey.seconds_scraped_since(start));

            let gaps = workloads.entry(id).or_default();
            gaps.pods += 1;
            if !containers.values().any(|seen| seen.is_recent()) {
                gaps.not_recent.push(name.clone());
            } else if let Some((container, _)) = running.iter().find(|it| !it.1.is_recent()) {
                gaps.not_recent.push(format!("{container} in {name}"));
            } else if running.iter().any(|it| it.1.lacks_most_of(scraped)) {
                gaps.mostly_missing.push(name.clone());
            }
        }
        workloads
    }
}

impl Seen {
    fn is_recent(self) -> bool {
        self.has_recent_cpu && self.has_recent_memory
    }

    /// A pod may wait for hours before its containers start.
    fn lacks_most_of(self, seconds: i64) -> bool {
        seconds - self.seconds > self.seconds.max(DAY)
    }
}
