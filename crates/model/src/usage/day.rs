//! One day of a container's use.

use std::fmt;
use std::str::FromStr;
use std::time::Duration;

use super::{DAY_SECONDS, Histogram};
use crate::{Quantity, duration};

/// Its text is like `ago=0 seen=24h memory=412Mi throttled=3% busiest=124m cpu=120:30,124:8`.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Day {
    /// 0 for the 24 hours before the window's end.
    pub ago: u32,
    /// For how long at least one pod has samples of both cpu and memory.
    pub seen_seconds: u32,
    /// The highest working set of any pod.
    pub memory_peak: Option<Quantity>,
    /// The percentage of its periods in which the most throttled pod was throttled.
    pub throttled_percent: Option<u8>,
    /// The highest 95th percentile of one pod's cpu, where there were several. Pooling hides a
    /// leader among many idle replicas.
    pub busiest_pod: Option<Quantity>,
    /// The samples of every pod.
    pub cpu: Histogram,
}

impl Day {
    pub(super) fn merge(&mut self, other: &Self) {
        let busiest = |day: &Self| {
            let own = || Some(Quantity::from_millis(day.cpu.percentile(0.95)?.into()));
            day.busiest_pod.or_else(own)
        };
        self.busiest_pod =
            if self.cpu.is_empty() { other.busiest_pod } else { busiest(self).max(busiest(other)) };
        self.seen_seconds = self.seen_seconds.max(other.seen_seconds);
        self.memory_peak = self.memory_peak.max(other.memory_peak);
        self.throttled_percent = self.throttled_percent.max(other.throttled_percent);
        self.cpu.merge(&other.cpu);
    }

    /// `None` for a value that is not valid.
    fn set(&mut self, key: &str, value: &str) -> Option<()> {
        let amount = || value.parse().ok().filter(|amount| *amount >= Quantity::ZERO);
        match key {
            "ago" => self.ago = value.parse::<u16>().ok()?.into(),
            "seen" => {
                let seconds = duration::parse(value).ok()?.as_secs();
                self.seen_seconds = seconds.try_into().ok().filter(|it| *it <= DAY_SECONDS)?;
            }
            "memory" => self.memory_peak = Some(amount()?),
            "throttled" => {
                let percent = value.strip_suffix('%')?.parse().ok();
                self.throttled_percent = Some(percent.filter(|percent| *percent <= 100)?);
            }
            "busiest" => self.busiest_pod = Some(amount()?),
            "cpu" => self.cpu = value.parse().ok()?,
            // A later refit may add keys.
            _ => {}
        }
        Some(())
    }
}

impl fmt::Display for Day {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let seen = duration::show(Duration::from_secs(self.seen_seconds.into()));
        write!(f, "ago={} seen={seen}", self.ago)?;
        if let Some(peak) = self.memory_peak {
            write!(f, " memory={peak}")?;
        }
        if let Some(percent) = self.throttled_percent {
            write!(f, " throttled={percent}%")?;
        }
        if let Some(cpu) = self.busiest_pod {
            write!(f, " busiest={cpu}")?;
        }
        if self.cpu.is_empty() { Ok(()) } else { write!(f, " cpu={}", self.cpu) }
    }
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error(
    "a day of usage has no valid {0:?}; write it like \"ago=0 seen=24h memory=412Mi cpu=120:30,124:8\""
)]
pub struct InvalidDay(String);

impl FromStr for Day {
    type Err = InvalidDay;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        if !text.starts_with("ago=") {
            return Err(InvalidDay("ago".into()));
        }
        let mut day = Self::default();
        for word in text.split_ascii_whitespace() {
            let invalid = |key: &str| InvalidDay(key.chars().take(20).collect());
            let (key, value) = word.split_once('=').ok_or_else(|| invalid(word))?;
            day.set(key, value).ok_or_else(|| invalid(key))?;
        }
        Ok(day)
    }
}
