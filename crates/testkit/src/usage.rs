//! What a running process has used so far, as `/proc` reports it.

use std::fs;
use std::time::Duration;

const TICK: Duration = Duration::from_millis(10);

#[derive(Clone, Copy, Debug, Default)]
pub struct Usage {
    pub processor_time: Duration,
    pub peak_mebibytes: u64,
}

impl Usage {
    /// `None` once it has ended.
    pub fn of(process: u32) -> Option<Self> {
        let [stat, status] = ["stat", "status"]
            .map(|file| fs::read_to_string(format!("/proc/{process}/{file}")).ok());
        let ticks: u32 = stat?
            .rsplit_once(')')?
            .1
            .split_whitespace()
            .skip(11)
            .take(2)
            .filter_map(|ticks| ticks.parse::<u32>().ok())
            .sum();
        let peak: u64 = status?.lines().find_map(|line| {
            line.strip_prefix("VmHWM:")?.trim().strip_suffix(" kB")?.parse().ok()
        })?;
        Some(Self { processor_time: TICK * ticks, peak_mebibytes: peak / 1024 })
    }
}
