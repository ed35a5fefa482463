//! The cron schedules of disruption budgets, which are in UTC.

use std::ops::RangeInclusive;
use std::time::Duration;

use jiff::Timestamp;
use jiff::tz::Offset;

const MONTHS: [&str; 12] =
    ["jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec"];
const WEEKDAYS: [&str; 7] = ["sun", "mon", "tue", "wed", "thu", "fri", "sat"];

/// Whether the schedule has fired within `duration` before `now`. `None` if it cannot be read.
pub(super) fn is_active(schedule: &str, duration: Duration, now: Timestamp) -> Option<bool> {
    let schedule = match schedule.trim() {
        "@yearly" | "@annually" => "0 0 1 1 *",
        "@monthly" => "0 0 1 * *",
        "@weekly" => "0 0 * * 0",
        "@daily" | "@midnight" => "0 0 * * *",
        "@hourly" => "0 * * * *",
        other => other,
    };
    let fields: Vec<&str> = schedule.split_whitespace().collect();
    let [minute, hour, day, month, weekday] = fields[..] else { return None };
    // Where both kinds of day are given, either will do.
    let needs_both_days = [day, weekday].iter().any(|field| ["*", "?"].contains(field));
    let (minutes, hours) = (values(minute, 0..=59, &[])?, values(hour, 0..=23, &[])?);
    let (days, months) = (values(day, 1..=31, &[])?, values(month, 1..=12, &MONTHS)?);
    let weekdays = values(weekday, 0..=6, &WEEKDAYS)?;

    let since = now.as_second() - i64::try_from(duration.as_secs()).ok()?;
    let times = (since / 60 + 1..=now.as_second() / 60).map(|it| Timestamp::from_second(it * 60));
    Some(times.flatten().map(|time| Offset::UTC.to_datetime(time)).any(|time| {
        let is_day = days.contains(&time.day());
        let is_weekday = weekdays.contains(&time.weekday().to_sunday_zero_offset());
        minutes.contains(&time.minute())
            && hours.contains(&time.hour())
            && months.contains(&time.month())
            && if needs_both_days { is_day && is_weekday } else { is_day || is_weekday }
    }))
}

/// The values of a field like `1-5`, `*/15` or `sat,sun`.
fn values(field: &str, all: RangeInclusive<i8>, names: &[&str]) -> Option<Vec<i8>> {
    let number = |text: &str| {
        let named = all.clone().zip(names).find(|(_, name)| name.eq_ignore_ascii_case(text));
        named.map(|(value, _)| value).or(text.parse().ok()).filter(|value| all.contains(value))
    };
    let mut values = Vec::new();
    for part in field.split(',') {
        let (range, step) = part.split_once('/').map_or((part, None), |(a, b)| (a, Some(b)));
        let range = match range.split_once('-') {
            _ if ["*", "?"].contains(&range) => all.clone(),
            Some((first, last)) => number(first)?..=number(last)?,
            None if step.is_some() => number(range)?..=*all.end(),
            None => number(range)?..=number(range)?,
        };
        let step = step.unwrap_or("1").parse().ok().filter(|step| *step > 0)?;
        values.extend(range.step_by(step));
    }
    Some(values)
}

#[cfg(test)]
mod tests {
    use refit_model::karpenter::Hold;

    use super::*;

    fn is_active_at(schedule: &str, hours: u64, time: &str) -> Option<bool> {
        is_active(schedule, Duration::from_hours(hours), time.parse().unwrap())
    }

    #[test]
    fn a_budget_is_active_from_each_firing_for_its_duration() {
        // 2027-01-01 is a Friday.
        for (schedule, time, expected) in [
            ("0 9 * * mon-fri", "2027-01-01T09:00:00Z", Some(true)),
            ("0 9 * * mon-fri", "2027-01-01T16:59:59Z", Some(true)),
            ("0 9 * * mon-fri", "2027-01-01T17:00:00Z", Some(false)),
            ("0 9 * * mon-fri", "2027-01-02T10:00:00Z", Some(false)),
            ("0 9 2 * MON", "2027-01-02T10:00:00Z", Some(true)),
            ("30 */12 * feb *", "2027-01-01T13:00:00Z", Some(false)),
            ("@daily", "2027-01-01T07:00:00Z", Some(true)),
            ("*/0 * * * *", "2027-01-01T07:00:00Z", None),
            ("0 9 L * *", "2027-01-01T07:00:00Z", None),
        ] {
            assert_eq!(is_active_at(schedule, 8, time), expected, "{schedule} at {time}");
        }
    }

    #[test]
    fn a_hold_is_active_until_it_says() {
        let hold = Hold::new("id", "2028-02-29T23:59:00Z".parse().unwrap());
        assert_eq!(hold.until.to_string(), "2028-03-01T02:00:00Z");
        assert_eq!(is_active_at(&hold.schedule, 4, "2028-03-01T01:59:59Z"), Some(true));
        assert_eq!(is_active_at(&hold.schedule, 4, "2028-03-01T02:00:00Z"), Some(false));
    }
}
