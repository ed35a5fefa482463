//! Invents two weeks of use. It needs only exact arithmetic, so every machine gets the same figures.

use fastrand::Rng;
use jiff::{SignedDuration, Timestamp};
use refit_model::Quantity;
use refit_model::usage::{ClaimUsage, ContainerUsage, OomKill, Sample, Source, Usage, Window};

const DAYS: u32 = 14;
const MINUTES_A_DAY: u32 = 24 * 60;

/// Prometheus was down for these minutes before the window's end.
const OUTAGE: std::ops::Range<u32> = 12_200..12_900;

/// The load in each hour of a day, as a percentage of the evening's.
const HOURLY_LOAD: [u32; 24] = [
    42, 34, 29, 26, 25, 28, 36, 48, 60, 68, 73, 78, 82, 80, 76, 76, 80, 87, 95, 100, 98, 86, 68, 52,
];

/// What one pod's container uses.
#[derive(Clone, Copy)]
pub(super) struct Load {
    /// On a usual evening.
    millicores: u32,
    mebibytes: u32,
    days: u32,
    sample_minutes: u32,
    /// Its cpu limit is `millicores`, and it wants more.
    is_throttled: bool,
    /// Its memory limit is `mebibytes`, and it grows until it is killed.
    leaks: bool,
}

impl Load {
    pub(super) const fn of(millicores: u32, mebibytes: u32) -> Self {
        Self {
            millicores,
            mebibytes,
            days: DAYS,
            sample_minutes: 10,
            is_throttled: false,
            leaks: false,
        }
    }

    pub(super) const fn for_days(self, days: u32) -> Self {
        Self { days, ..self }
    }

    /// Fewer samples are quicker to make.
    pub(super) const fn hourly(self) -> Self {
        Self { sample_minutes: 60, ..self }
    }

    pub(super) const fn throttled(self) -> Self {
        Self { is_throttled: true, ..self }
    }

    pub(super) const fn leaking(self) -> Self {
        Self { leaks: true, ..self }
    }

    pub(super) fn usage(self, rng: &mut Rng) -> ContainerUsage {
        let window = window();
        let days: Vec<u32> = (0..DAYS).map(|_| rng.u32(82..=104)).collect();
        let minutes = (0..self.days * MINUTES_A_DAY).step_by(self.sample_minutes as usize);
        let (mut samples, mut kills) = (Vec::new(), Vec::new());
        for ago in minutes.rev().filter(|ago| !OUTAGE.contains(ago)) {
            let at = window.end - SignedDuration::from_mins(ago.into());
            let hour = 23 - ago / 60 % 24;
            let load = HOURLY_LOAD[hour as usize] * days[(ago / MINUTES_A_DAY) as usize] / 100;
            let burst = if rng.u32(..150) == 0 { rng.u32(10..35) } else { 0 };
            let mut cpu = load + rng.u32(..8) + burst;
            if self.is_throttled {
                cpu = (cpu * 3 / 2).min(100);
            }
            let mut memory = 84 + load / 8 + rng.u32(..3);
            if self.leaks {
                // It reaches its limit every 70 hours, and last did so 30 hours ago.
                let until_kill = (ago + 2400) % 4200;
                memory = 100 - until_kill * 55 / 4200;
                let limit = Some(Quantity::from_bytes(u64::from(self.mebibytes) << 20));
                kills.extend((until_kill == 0).then_some(OomKill { at, count: 1, limit }));
            }
            samples.push(Sample {
                at,
                // Few distinct values keep the file small.
                millicores: (self.millicores * (cpu / 4 * 4) / 100).into(),
                memory_bytes: f64::from(self.mebibytes * memory / 100) * f64::from(1 << 20),
            });
        }
        let mut usage = ContainerUsage::from_samples(&window, self.sample_minutes * 60, samples);
        usage.oom_kills = kills;
        for day in usage.days.iter_mut().filter(|_| self.is_throttled) {
            day.throttled_percent = Some(rng.u8(34..46));
        }
        usage
    }
}

fn window() -> Window {
    Window::of_days("2026-11-16T00:00:00Z".parse::<Timestamp>().unwrap(), DAYS)
}

pub(super) fn empty() -> Usage {
    let origin = "Service monitoring/prometheus:9090".to_owned();
    Usage { origin, ..Usage::new(Source::Prometheus, window()) }
}

/// A file system that grows by `daily` MiB, and now holds `used`.
pub(super) fn claim(used: u32, daily: u32, capacity: u32, rng: &mut Rng) -> ClaimUsage {
    let steps_a_day = MINUTES_A_DAY * 60 / window().step_seconds;
    let steps = (0..DAYS * steps_a_day).rev();
    let then = |ago: u32| used - daily * ago / steps_a_day - rng.u32(..=(daily / 8).min(ago * 99));
    ClaimUsage {
        used_mebibytes: steps.clone().map(then).map(Some).collect(),
        capacity_mebibytes: steps.map(|_| Some(capacity)).collect(),
    }
}
