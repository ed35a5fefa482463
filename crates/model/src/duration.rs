//! Durations in kubectl's notation: `90s`, `2m`, `1h30m`.

use std::time::Duration;

use jiff::SignedDuration;

/// Keeps every deadline far from the limits of a clock.
const LONGEST: Duration = Duration::from_hours(24 * 365);

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("write a duration of up to a year with its unit, like 90s, 2m or 1h30m")]
pub struct InvalidDuration;

pub fn parse(text: &str) -> Result<Duration, InvalidDuration> {
    let text = if text == "0" { "0s" } else { text };
    text.parse::<SignedDuration>()
        .ok()
        .and_then(|duration| Duration::try_from(duration).ok())
        .filter(|duration| *duration <= LONGEST)
        .ok_or(InvalidDuration)
}

pub fn show(duration: Duration) -> String {
    let seconds = duration.as_secs();
    let parts = [(seconds / 3600, "h"), (seconds / 60 % 60, "m"), (seconds % 60, "s")];
    let parts = parts.iter().filter(|(amount, _)| *amount > 0);
    let text = parts.map(|(amount, unit)| format!("{amount}{unit}")).collect::<Vec<_>>().concat();
    if text.is_empty() { "0s".into() } else { text }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_and_prints_kubectl_durations() {
        assert_eq!(parse("90s").map(show).as_deref(), Ok("1m30s"));
        assert_eq!(parse("1.5h").map(show).as_deref(), Ok("1h30m"));
        assert_eq!(parse("0").map(show).as_deref(), Ok("0s"));
        for bad in ["30", "-1s", "soon", "99999999h"] {
            assert!(parse(bad).is_err(), "{bad}");
        }
    }
}
