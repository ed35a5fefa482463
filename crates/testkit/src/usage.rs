//! What a running process has used so far, as `/proc` reports it.

use std::process::Command;
use std::time::Duration;
use std::{fs, thread};

const TICK: Duration = Duration::from_millis(10);

#[derive(Clone, Copy, Debug, Default)]
pub struct Usage {
    pub processor_time: Duration,
    pub peak_mebibytes: u64,
}

impl Usage {
    /// Runs a command to its end. A plan that is blocked, which exits 3, is as much work as any other.
    pub fn measure(command: &mut Command) -> Self {
        let mut child = command.spawn().expect("it starts");
        let mut usage = Self::default();
        loop {
            if let Some(status) = child.try_wait().expect("it can be waited for") {
                assert!(matches!(status.code(), Some(0 | 3)), "{command:?}: {status}");
                return usage;
            }
            usage = Self::of(child.id()).unwrap_or(usage);
            thread::sleep(Duration::from_millis(2));
        }
    }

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
