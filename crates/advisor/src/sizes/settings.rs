//! The settings of the sizing rule. `docs/sizing.md` states the rule.

use serde::Serialize;

/// On a workload or its pod template. `"false"` leaves the whole workload or claim alone.
pub const ADVISE_ANNOTATION: &str = "refit.dev/advise";

/// On a workload or its pod template: the containers to leave alone, with commas between.
pub const SKIP_CONTAINERS_ANNOTATION: &str = "refit.dev/advise-skip-containers";

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Settings {
    /// The percentile of cpu use that a request covers, from 1 to 100.
    pub cpu_percentile: u8,
    /// The percentage added to it at one core. The addition grows with the square root of the use.
    pub cpu_headroom: u16,
    /// The percentage added to the peak of memory use.
    pub memory_headroom: u16,
    /// With fewer days of history, memory never shrinks.
    pub min_history_days: u16,
    /// A change of fewer percent is not worth making.
    pub min_change: u16,
    /// How many days an expanded volume should last.
    pub volume_days: u16,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            cpu_percentile: 95,
            cpu_headroom: 6,
            memory_headroom: 10,
            min_history_days: 7,
            min_change: 10,
            volume_days: 90,
        }
    }
}
