//! What the usage and the pods' statuses show about one container.

use jiff::{SignedDuration, Timestamp};
use refit_model::objects::{ContainerStatus, Pod};
use refit_model::snapshot::Snapshot;
use refit_model::usage::{ContainerUsage, DAY_SECONDS, Day, OomKill, Source, Usage};
use refit_model::{Field, Kind, Quantity};

use super::group::PodGroup;
use super::{Reason, Settings};

/// A VerticalPodAutoscaler adds this to what it has seen, and advises no less than these.
const VPA_MARGIN_PERCENT: u32 = 15;
const VPA_LEAST_CPU: Quantity = Quantity::from_millis(25);
const VPA_LEAST_MEMORY: Quantity = Quantity::from_bytes(250 << 20);

/// A shorter run of a Job has too few samples to show its peak.
const LEAST_SECONDS_OF_A_RUN: u32 = 600;

/// A kill this soon after a resize may have come before the kubelet applied it.
const RESIZE_DELAY: SignedDuration = SignedDuration::from_secs(5);

#[derive(Debug, Default)]
pub(super) struct Observed {
    /// Why nothing may shrink on this evidence.
    pub doubt: Option<Reason>,
    pub days: f64,
    pub cpu: Option<Quantity>,
    pub cpu_peak: Option<Quantity>,
    pub startup_cpu: Option<Quantity>,
    pub memory_peak: Option<Quantity>,
    /// The most that a pod holds now, counting page cache.
    pub with_page_cache: Option<Quantity>,
    pub kills: Vec<OomKill>,
    pub throttling: Vec<ThrottledDay>,
}

#[derive(Debug, Clone, Copy)]
pub(super) struct ThrottledDay {
    pub ago: u32,
    pub percent: u8,
    /// The lowest cpu limit of that day, if it is known.
    pub limit: Option<Quantity>,
    pub cpu_peak: Quantity,
}

/// One container of a group, and where to learn about it.
pub(super) struct Observer<'a> {
    pub snapshot: &'a Snapshot,
    pub usage: &'a Usage,
    pub settings: &'a Settings,
    pub group: &'a PodGroup<'a>,
    pub name: &'a str,
    pub present: super::Size,
}

impl Observer<'_> {
    pub(super) fn observe(&self) -> Observed {
        let (usage, object) = (self.usage, &self.group.object);
        let is_foreign = usage.doubts_of(object).any(|doubt| doubt.kind.is_foreign());
        let none = ContainerUsage::default();
        let history = usage.container(object, self.name).filter(|_| !is_foreign).unwrap_or(&none);

        let cached = self.group.pods.iter().filter_map(|pod| {
            self.snapshot.memory_use(pod, self.name)?.with_page_cache.map(Quantity::from_bytes)
        });
        let (startup, latest) =
            (history.startup.unwrap_or_default(), history.latest.unwrap_or_default());
        let vpa = history.vpa_target.unwrap_or_default();
        let cpu = self.cpu_level(history);
        let cpu_peak = history.days.iter().filter_map(|day| day.cpu.max()).max().map(millicores);
        let memory_peak = history.memory_peak();
        Observed {
            doubt: match usage.source {
                _ if usage.may_shrink(object) => None,
                Source::Cluster => Some(Reason::NoHistory),
                Source::Prometheus => Some(Reason::DoubtfulUsage),
            },
            days: self.days(history),
            cpu: cpu.or(latest.cpu.max(seen_by_vpa(vpa.cpu, VPA_LEAST_CPU))),
            cpu_peak,
            startup_cpu: startup.cpu,
            memory_peak: (memory_peak.or(seen_by_vpa(vpa.memory, VPA_LEAST_MEMORY)))
                .max(latest.memory)
                .max(startup.memory),
            with_page_cache: cached.max(),
            kills: self.kills(history),
            throttling: history.days.iter().filter_map(|it| self.throttling(history, it)).collect(),
        }
    }

    fn days(&self, history: &ContainerUsage) -> f64 {
        if !self.group.is(Kind::CronJob) {
            return history.days_seen();
        }
        let runs = history.days.iter().filter(|day| day.seen_seconds >= LEAST_SECONDS_OF_A_RUN);
        runs.map(|_| 1.0).fold(0.0, |days, day| days + day)
    }

    /// The latest day counts alone too, as a new version may use more than all the days before.
    /// So does the busiest pod, as pooling hides a leader or a DaemonSet's pod on a large node.
    fn cpu_level(&self, history: &ContainerUsage) -> Option<Quantity> {
        let share = f64::from(self.settings.cpu_percentile) / 100.0;
        let of_latest_day = history.days.iter().find_map(|day| day.cpu.percentile(share));
        let mut busiest: Vec<_> = history.days.iter().filter_map(|day| day.busiest_pod).collect();
        busiest.sort();
        let usual_busiest = busiest.get(busiest.len() / 2).copied();
        history
            .cpu_percentile(share, f64::INFINITY)
            .max(of_latest_day.map(millicores))
            .max(usual_busiest)
    }

    fn throttling(&self, history: &ContainerUsage, day: &Day) -> Option<ThrottledDay> {
        let days_back = |days: u32| {
            let span = SignedDuration::from_secs(i64::from(days) * i64::from(DAY_SECONDS));
            self.usage.window.end.checked_sub(span).unwrap_or(Timestamp::MIN)
        };
        let (from, to) = (days_back(day.ago.saturating_add(1)), days_back(day.ago));
        Some(ThrottledDay {
            ago: day.ago,
            percent: day.throttled_percent?,
            limit: self.lowest_limit(history, Field::CpuLimit, from, to),
            cpu_peak: day.cpu.max().map(millicores).unwrap_or_default(),
        })
    }

    /// Today's limit is no stand-in for an unknown one: each run would then raise it again.
    fn lowest_limit(
        &self,
        history: &ContainerUsage,
        field: Field,
        from: Timestamp,
        to: Timestamp,
    ) -> Option<Quantity> {
        let past = &history.past_sizes;
        let first = past.partition_point(|size| size.since <= from).saturating_sub(1);
        let in_force = past[first..].iter().take_while(|size| size.since <= to);
        let recorded = in_force.filter_map(|size| size.sizes.get(&field).copied()).min();
        let is_as_then = || self.group.unchanged_since().is_some_and(|since| since < from);
        recorded.or_else(|| self.present.get(field).filter(|_| is_as_then()))
    }

    /// Each has the limit of its time, where that is known.
    fn kills(&self, history: &ContainerUsage) -> Vec<OomKill> {
        let pods = self.group.all_pods();
        let mut of_statuses: Vec<_> =
            pods.filter_map(|pod| self.last_kill(pod, pod.status_of(self.name)?)).collect();
        // The history knows its times only to a step.
        let step = SignedDuration::from_secs(self.usage.window.step_seconds.max(600).into());
        let mut kills = history.oom_kills.clone();
        for kill in &mut kills {
            let is_same = |it: &mut OomKill| kill.at.duration_since(it.at).abs() <= step;
            let same: Vec<_> = of_statuses.extract_if(.., is_same).collect();
            kill.limit = same.iter().map(|it| it.limit).fold(kill.limit, Option::max);
        }
        kills.append(&mut of_statuses);
        for kill in kills.iter_mut().filter(|kill| kill.limit.is_none()) {
            let from = kill.at.checked_sub(step).unwrap_or(Timestamp::MIN);
            kill.limit = self.lowest_limit(history, Field::MemoryLimit, from, kill.at);
        }
        kills
    }

    /// A status goes on saying `OOMKilled` after its limit has been raised in place.
    fn last_kill(&self, pod: &Pod, status: &ContainerStatus) -> Option<OomKill> {
        let at = status.latest_exit().filter(|_| status.was_oom_killed())?.finished_at;
        let is_same_limit = match pod.metadata.managed_fields.resized_at.as_deref() {
            Some(resized) => at.is_some_and(|at| at.duration_since(*resized) > RESIZE_DELAY),
            None => pod.metadata.generation <= 1,
        };
        let window = self.usage.window;
        let is_old =
            at.is_some_and(|at| at < window.start) && self.usage.source == Source::Prometheus;
        if is_old && !is_same_limit {
            return None;
        }
        let applied = status.resources.as_ref().and_then(|it| it.get(Field::MemoryLimit));
        let limit = applied.or(pod.spec.get(self.name, Field::MemoryLimit));
        let at = at.unwrap_or(Timestamp::MIN);
        Some(OomKill { at, count: 1, limit: limit.filter(|_| is_same_limit) })
    }
}

/// A target at the autoscaler's floor says nothing of the use.
fn seen_by_vpa(target: Option<Quantity>, floor: Quantity) -> Option<Quantity> {
    target.filter(|target| *target > floor).map(|it| it.scaled(100, 100 + VPA_MARGIN_PERCENT))
}

fn millicores(count: u32) -> Quantity {
    Quantity::from_millis(count.into())
}
