//! Cpu, memory, throttling and replicas from cAdvisor's series, one day at a time.

use std::collections::BTreeMap;

use refit_model::Quantity;
use refit_model::usage::{DAY_SECONDS, Histogram, Window, mebibytes};

use super::attribution::WorkloadId;
use super::fetch::{Fetcher, Rows, steps};
use super::queries::{self, Sampling};
use super::summary::{Summary, seconds_ago, whole};
use super::survey::Survey;
use super::{DAY, pod_names};
use crate::prometheus::{Error, Sample};

const CPU_STEP: u32 = 300;
const MEMORY_STEP: u32 = 3600;

pub(super) struct DayRows {
    window: Window,
    ago: u32,
    cpu_step: u32,
    pub memory_step: u32,
    pub cpu: Rows<3>,
    cpu_at_start: Rows<3>,
    pub memory: Rows<3>,
    memory_at_start: Rows<3>,
    periods: Rows<3>,
    throttled_periods: Rows<3>,
}

/// What one container's pods add up to in a day.
#[derive(Default)]
struct Pooled {
    /// Whether any pod has a sample, for each step from the day's end.
    cpu_steps: Vec<bool>,
    memory_steps: Vec<bool>,
    pods: usize,
    busiest_millicores: Option<u32>,
    /// For each pod, its periods and those that were throttled.
    periods: Vec<(f64, f64)>,
}

type Containers<'a> = BTreeMap<(WorkloadId, &'a str), Pooled>;

impl DayRows {
    pub(super) async fn read(
        fetcher: &Fetcher<'_>,
        survey: &Survey,
        window: Window,
        ago: i64,
    ) -> Result<Self, Error> {
        let end = window.end.as_second() - ago * DAY;
        let every = |step: u32| steps(end, DAY.min(end - window.start.as_second()), step.into());
        let [cpu_step, memory_step] = [CPU_STEP, MEMORY_STEP].map(|it| it.min(window.step_seconds));
        let scrape_interval = survey.scrape_interval(fetcher, ago).await?;
        let sampling = Sampling { step: cpu_step.into(), scrape_interval };
        let long_range = sampling.range().max(memory_step.into());
        let periods = async |metric| {
            fetcher.over(&queries::periods(metric, long_range), every(memory_step)).await
        };

        let mut day = Self {
            window,
            ago: ago.try_into().unwrap_or_default(),
            cpu_step,
            memory_step,
            cpu_at_start: fetcher.over(&queries::cpu_at_start(sampling), every(cpu_step)).await?,
            memory_at_start: Rows::new(),
            memory: fetcher.over(&queries::memory_peak(long_range), every(memory_step)).await?,
            periods: periods(queries::PERIODS).await?,
            throttled_periods: Rows::new(),
            cpu: fetcher.over(&queries::cpu(sampling), every(cpu_step)).await?,
        };
        if !day.periods.is_empty() {
            day.throttled_periods = periods(queries::THROTTLED_PERIODS).await?;
        }
        if day.cpu_at_start.values().flatten().any(|it| survey.was_scraping_before(it.time)) {
            day.memory_at_start =
                fetcher.over(&queries::memory_at_start(), every(cpu_step)).await?;
        }
        Ok(day)
    }

    pub(super) fn add_to(&self, summary: &mut Summary<'_>, survey: &Survey) {
        let mut containers = Containers::new();
        self.add_cpu(summary, &mut containers);
        for ([namespace, pod, name], samples) in &self.memory {
            let Some(id) = summary.workload_of(namespace, pod) else { continue };
            let usage = summary.container(id, name);
            for sample in samples {
                usage.record_memory(
                    &self.window,
                    seconds_ago(&self.window, sample.time),
                    sample.value,
                );
            }
            let pooled = containers.entry((id, name)).or_default();
            self.mark(&mut pooled.memory_steps, self.memory_step, samples);
        }
        for (labels @ [namespace, pod, name], periods) in &self.periods {
            let sum = |samples: &Vec<Sample>| samples.iter().map(|it| it.value).sum::<f64>();
            let id = summary.workload_of(namespace, pod);
            if let Some(pooled) = id.and_then(|id| containers.get_mut(&(id, name))) {
                pooled
                    .periods
                    .push((sum(periods), self.throttled_periods.get(labels).map_or(0.0, sum)));
            }
        }
        for ((id, name), pooled) in containers {
            let day = summary.container(id, name).day_mut(self.ago);
            day.seen_seconds = self.seen_seconds(&pooled);
            day.throttled_percent = pooled.throttled_percent();
            let busiest = pooled.busiest_millicores.filter(|_| pooled.pods > 1);
            day.busiest_pod = busiest.map(|millicores| Quantity::from_millis(millicores.into()));
        }
        self.add_starts(summary, survey);
        self.add_replicas(summary);
    }

    fn add_cpu<'a>(&'a self, summary: &mut Summary<'_>, containers: &mut Containers<'a>) {
        for (labels @ [namespace, pod, name], samples) in &self.cpu {
            let Some(id) = summary.workload_of(namespace, pod) else { continue };
            let (usage, mut own) = (summary.container(id, name), Histogram::default());
            let starts = self.cpu_at_start.get(labels).map_or(&[][..], Vec::as_slice);
            for sample in samples {
                let start = starts.iter().find(|start| start.time == sample.time);
                let cores = start.map_or(sample.value, |start| start.value.max(sample.value));
                let millicores = Histogram::bucket(cores * 1000.0);
                let steps_ago = seconds_ago(&self.window, sample.time) / self.window.step_seconds;
                usage.cpu_millicores.raise(steps_ago as usize, millicores);
                own.add(millicores, 1);
            }
            usage.day_mut(self.ago).cpu.merge(&own);

            let pooled = containers.entry((id, name)).or_default();
            self.mark(&mut pooled.cpu_steps, self.cpu_step, samples);
            pooled.pods += 1;
            // A pod that ran only at the peak is no busier than the others were then.
            if samples.len() >= (DAY_SECONDS / 2 / self.cpu_step) as usize {
                pooled.busiest_millicores = pooled.busiest_millicores.max(own.percentile(0.95));
            }
        }
    }

    fn add_starts(&self, summary: &mut Summary<'_>, survey: &Survey) {
        let highest = |samples: &[Sample]| {
            let starts = samples.iter().filter(|it| survey.was_scraping_before(it.time - 600));
            starts.map(|it| it.value).reduce(f64::max)
        };
        for (labels, samples) in &self.cpu_at_start {
            let Some(cores) = highest(samples) else { continue };
            let Some(usage) = summary.container_of(labels) else { continue };
            let cpu = &mut usage.startup.get_or_insert_default().cpu;
            *cpu =
                (*cpu).max(Some(Quantity::from_millis(Histogram::bucket(cores * 1000.0).into())));
        }
        for (labels, samples) in &self.memory_at_start {
            let Some(bytes) = highest(samples) else { continue };
            let Some(usage) = summary.container_of(labels) else { continue };
            let memory = &mut usage.startup.get_or_insert_default().memory;
            *memory = (*memory).max(Some(Quantity::from_bytes(u64::from(mebibytes(bytes)) << 20)));
        }
    }

    /// Counts the pods of one revision that run in two steps in a row. So neither a rollout nor a
    /// pod that replaces another counts twice.
    fn add_replicas(&self, summary: &mut Summary<'_>) {
        let rows: Vec<_> = self.cpu.iter().collect();
        let mut revisions = BTreeMap::<(WorkloadId, &str), Vec<u32>>::new();
        for containers in rows.chunk_by(|a, b| a.0[..2] == b.0[..2]) {
            let [namespace, pod, _] = containers[0].0;
            let Some(id) = summary.workload_of(namespace, pod) else { continue };
            let mut runs = Vec::new();
            containers.iter().for_each(|(_, samples)| self.mark(&mut runs, self.cpu_step, samples));
            let counts = revisions.entry((id, pod_names::revision(pod))).or_default();
            counts.resize(runs.len(), 0);
            for (count, pair) in counts.iter_mut().zip(runs.windows(2)) {
                *count += u32::from(pair[0] && pair[1]);
            }
        }
        for ((id, _), counts) in revisions {
            summary.raise_replicas(id, counts.into_iter().fold(1, u32::max));
        }
    }

    fn mark(&self, steps: &mut Vec<bool>, step: u32, samples: &[Sample]) {
        steps.resize(DAY_SECONDS.div_ceil(step) as usize, false);
        for sample in samples {
            steps[(seconds_ago(&self.window, sample.time) % DAY_SECONDS / step) as usize] = true;
        }
    }

    fn seen_seconds(&self, pooled: &Pooled) -> u32 {
        let has_memory =
            |ago: u32| pooled.memory_steps.get((ago / self.memory_step) as usize) == Some(&true);
        let steps = (0..).step_by(self.cpu_step as usize).zip(&pooled.cpu_steps);
        steps.filter(|(ago, has_cpu)| **has_cpu && has_memory(*ago)).map(|_| self.cpu_step).sum()
    }
}

impl Pooled {
    /// Leaves out pods that hardly ran, which a throttled start would make the worst.
    fn throttled_percent(&self) -> Option<u8> {
        let most = self.periods.iter().map(|(periods, _)| *periods).fold(0.0, f64::max);
        let counted = self.periods.iter().filter(|(periods, _)| *periods > most / 4.0);
        let share = counted.map(|(periods, throttled)| throttled / periods).reduce(f64::max)?;
        u8::try_from(whole(share.min(1.0) * 100.0)).ok()
    }
}
