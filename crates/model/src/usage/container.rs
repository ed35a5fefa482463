//! One container's use, pooled over a workload's pods.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{DAY_SECONDS, Day, Histogram, Series, Window, mebibytes, stored};
use crate::{Field, Quantity};

/// Cpu is in cores, as everywhere. What is absent is unknown, and not zero.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ContainerUsage {
    /// The days that have samples, from the latest.
    #[serde(skip_serializing_if = "Vec::is_empty", deserialize_with = "stored::days")]
    pub days: Vec<Day>,
    /// The busiest pod's use in each step, for charts.
    #[serde(skip_serializing_if = "Series::is_empty")]
    pub cpu_millicores: Series,
    #[serde(skip_serializing_if = "Series::is_empty")]
    pub memory_mebibytes: Series,
    /// From the oldest. Pods' own statuses may tell of more.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub oom_kills: Vec<OomKill>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub startup: Option<Startup>,
    /// From the oldest.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub past_sizes: Vec<PastSize>,
    /// The target of a VerticalPodAutoscaler, which has a margin in it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub vpa_target: Option<Reading>,
    /// The highest use of any pod that the metrics API gave, at the window's end.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub latest: Option<Reading>,
}

/// The kills of one step of the window under one limit.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct OomKill {
    /// The time of the last.
    pub at: Timestamp,
    pub count: u32,
    /// The memory limit at the time. `None` if it had none, or that is not known.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub limit: Option<Quantity>,
}

/// The most that any pod took in its first minutes.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Startup {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cpu: Option<Quantity>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub memory: Option<Quantity>,
    /// From the container's start until its pod was ready.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub seconds: Option<u32>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct PastSize {
    /// It holds until the next.
    pub since: Timestamp,
    pub sizes: BTreeMap<Field, Quantity>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Reading {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cpu: Option<Quantity>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub memory: Option<Quantity>,
}

/// One pod's use at one time.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Sample {
    pub at: Timestamp,
    pub millicores: f64,
    pub memory_bytes: f64,
}

impl ContainerUsage {
    /// Summarises samples that each stand for the `interval_seconds` up to their time.
    pub fn from_samples(
        window: &Window,
        interval_seconds: u32,
        samples: impl IntoIterator<Item = Sample>,
    ) -> Self {
        let (mut usage, mut times) = (Self::default(), BTreeSet::new());
        for sample in samples {
            let Some(ago) = window.seconds_ago(sample.at) else { continue };
            usage.record_cpu(window, ago, sample.millicores);
            usage.record_memory(window, ago, sample.memory_bytes);
            if times.insert(ago) {
                let day = usage.day_mut(ago / DAY_SECONDS);
                day.seen_seconds =
                    day.seen_seconds.saturating_add(interval_seconds).min(DAY_SECONDS);
            }
        }
        usage
    }

    /// The same use every five minutes of the window's last `hours`.
    pub fn steady(window: &Window, hours: u32, millicores: u32, memory_mebibytes: u32) -> Self {
        let samples = (0..i64::from(hours) * 12).filter_map(|index| {
            Some(Sample {
                at: Timestamp::from_second(window.end.as_second() - index * 300).ok()?,
                millicores: millicores.into(),
                memory_bytes: f64::from(memory_mebibytes) * f64::from(1 << 20),
            })
        });
        Self::from_samples(window, 300, samples)
    }

    pub fn record_cpu(&mut self, window: &Window, seconds_ago: u32, millicores: f64) {
        let bucket = Histogram::bucket(millicores);
        self.day_mut(seconds_ago / DAY_SECONDS).cpu.add(bucket, 1);
        self.cpu_millicores.raise((seconds_ago / window.step_seconds) as usize, bucket);
    }

    pub fn record_memory(&mut self, window: &Window, seconds_ago: u32, bytes: f64) {
        let mebibytes = mebibytes(bytes);
        let peak = &mut self.day_mut(seconds_ago / DAY_SECONDS).memory_peak;
        *peak = (*peak).max(Some(Quantity::from_bytes(u64::from(mebibytes) << 20)));
        self.memory_mebibytes.raise((seconds_ago / window.step_seconds) as usize, mebibytes);
    }

    /// Adds it if it is missing.
    pub fn day_mut(&mut self, ago: u32) -> &mut Day {
        let index = self.days.partition_point(|day| day.ago < ago);
        if self.days.get(index).is_none_or(|day| day.ago != ago) {
            self.days.insert(index, Day { ago, ..Day::default() });
        }
        &mut self.days[index]
    }

    /// How much history there is. Gaps do not count, and neither does a second replica.
    pub fn days_seen(&self) -> f64 {
        let seconds = self.days.iter().fold(0.0, |sum, day| sum + f64::from(day.seen_seconds));
        seconds / f64::from(DAY_SECONDS)
    }

    /// A percentile of all pods' samples, where `share` is like 0.95. A sample's weight halves
    /// every `half_life_days`, which may be infinite.
    pub fn cpu_percentile(&self, share: f64, half_life_days: f64) -> Option<Quantity> {
        let latest = self.days.iter().map(|day| day.ago).min()?;
        let weight = |day: &Day| 0.5_f64.powf(f64::from(day.ago - latest) / half_life_days);
        let days = self.days.iter().map(|day| (&day.cpu, weight(day)));
        Some(Quantity::from_millis(Histogram::weighted_percentile(days, share)?.into()))
    }

    pub fn memory_peak(&self) -> Option<Quantity> {
        self.days.iter().filter_map(|day| day.memory_peak).max()
    }

    /// Pools another set of pods into this one.
    pub fn merge(&mut self, other: &Self) {
        other.days.iter().for_each(|day| self.day_mut(day.ago).merge(day));
        self.cpu_millicores.merge(&other.cpu_millicores);
        self.memory_mebibytes.merge(&other.memory_mebibytes);
        self.oom_kills.extend(&other.oom_kills);
        self.oom_kills.sort_by_key(|kill| kill.at);
        if let Some(theirs) = other.startup {
            let own = self.startup.get_or_insert_default();
            own.cpu = own.cpu.max(theirs.cpu);
            own.memory = own.memory.max(theirs.memory);
            own.seconds = own.seconds.max(theirs.seconds);
        }
        if self.past_sizes.is_empty() {
            self.past_sizes.clone_from(&other.past_sizes);
        }
        for (own, theirs) in
            [(&mut self.vpa_target, other.vpa_target), (&mut self.latest, other.latest)]
        {
            if let Some(theirs) = theirs {
                own.get_or_insert_default().raise(theirs);
            }
        }
    }
}

impl Reading {
    /// Keeps the higher of each.
    pub fn raise(&mut self, other: Self) {
        self.cpu = self.cpu.max(other.cpu);
        self.memory = self.memory.max(other.memory);
    }
}
