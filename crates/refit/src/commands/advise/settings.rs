//! The flags of the sizing rule.

use clap::value_parser;
use refit_advisor::sizes::Settings;

#[derive(clap::Args)]
#[command(next_help_heading = "The sizing rule")]
pub(super) struct RuleFlags {
    /// The percentile of cpu use that a request covers
    #[arg(long, value_name = "PERCENT", default_value_t = Settings::default().cpu_percentile, value_parser = value_parser!(u8).range(1..=100))]
    cpu_percentile: u8,
    /// What is added to that at one core; it grows with the square root of the use
    #[arg(long, value_name = "PERCENT", default_value_t = Settings::default().cpu_headroom, value_parser = percent)]
    cpu_headroom: u16,
    /// What is added to the peak of memory use
    #[arg(long, value_name = "PERCENT", default_value_t = Settings::default().memory_headroom, value_parser = percent)]
    memory_headroom: u16,
    /// With fewer days of history than this, memory never shrinks
    #[arg(long, value_name = "DAYS", default_value_t = Settings::default().min_history_days, value_parser = days)]
    min_history: u16,
    /// Leave out a change that is smaller than this
    #[arg(long, value_name = "PERCENT", default_value_t = Settings::default().min_change, value_parser = percent)]
    min_change: u16,
    /// How long an expanded volume should last
    #[arg(long, value_name = "DAYS", default_value_t = Settings::default().volume_days, value_parser = days)]
    volume_days: u16,
}

impl RuleFlags {
    pub(super) fn settings(&self) -> Settings {
        Settings {
            cpu_percentile: self.cpu_percentile,
            cpu_headroom: self.cpu_headroom,
            memory_headroom: self.memory_headroom,
            min_history_days: self.min_history,
            min_change: self.min_change,
            volume_days: self.volume_days,
        }
    }
}

fn percent(text: &str) -> Result<u16, &'static str> {
    let number = text.strip_suffix('%').unwrap_or(text).parse().ok();
    number.filter(|number| *number <= 1000).ok_or("write a whole percentage up to 1000, like 15")
}

fn days(text: &str) -> Result<u16, &'static str> {
    let number = text.strip_suffix('d').unwrap_or(text).parse().ok();
    number.filter(|number| *number <= 3650).ok_or("write a whole number of days, like 7 or 7d")
}
