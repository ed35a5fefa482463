//! How fast a volume's use grows, through cleanups and the sawtooth of logs and compactions.

/// The use in mebibytes, some days before the end of the history. Days are negative.
#[derive(Debug, Clone, Copy)]
pub(super) struct Point {
    pub day: f64,
    pub used: f64,
}

#[derive(Debug, Clone, Copy)]
pub(super) struct Trend {
    /// In mebibytes, and never negative.
    pub per_day: f64,
    /// Where the growth starts from: the top of the latest tooth.
    pub level: f64,
}

const LEAST_DAYS: f64 = 0.5;
/// A fall of this share of the use is a cleanup.
const CLEANUP: f64 = 0.05;
/// The rate of these last days counts alone too, as growth may have quickened.
const RECENT_DAYS: f64 = 3.0;

/// `points` start with the oldest. `None` if there are too few.
pub(super) fn of(points: &[Point]) -> Option<Trend> {
    let (first, last) = (points.first()?, points.last()?);
    let span = last.day - first.day;
    if points.len() < 3 || span < LEAST_DAYS {
        return None;
    }
    let Trend { per_day, level } = sawtooth(points).or_else(|| steady(points, span))?;
    Some(Trend { per_day: per_day.max(0.0), level: level.max(last.used) })
}

/// With cleanups that keep coming, only the growth of the peaks fills the volume.
fn sawtooth(points: &[Point]) -> Option<Trend> {
    let falls = |index: usize| points[index + 1].used < points[index].used * (1.0 - CLEANUP);
    let starts = (0..points.len() - 1).filter(|at| falls(*at) && (*at == 0 || !falls(at - 1)));
    let peaks: Vec<_> = starts.map(|at| points[at]).collect();
    let period = peaks.windows(2).map(|pair| pair[1].day - pair[0].day).reduce(f64::max)?;
    let (latest, now) = (peaks.last()?, points.last()?);
    if now.day - latest.day > 1.5 * period {
        return None;
    }
    let pairs = peaks
        .iter()
        .enumerate()
        .flat_map(|(index, later)| peaks[..index].iter().map(move |it| slope(*it, *later)));
    Some(Trend { per_day: median(pairs)?, level: latest.used })
}

/// Comparing each point with the one a day before cancels a daily cycle, and the median ignores a
/// single cleanup or import.
fn steady(points: &[Point], span: f64) -> Option<Trend> {
    let lag = (span / 2.0).min(1.0) - 1e-6;
    let now = points.last()?.day;
    let rate_to = |to: &Point| {
        let from = points.iter().rfind(|it| to.day - it.day >= lag)?;
        // A gap may be a time in which the volume was full.
        (to.day - from.day <= 2.0 * lag).then(|| slope(*from, *to))
    };
    let rate_since =
        |start: f64| median(points.iter().filter(|it| it.day > start).filter_map(rate_to));
    let per_day = rate_since(f64::MIN)?.max(rate_since(now - RECENT_DAYS).unwrap_or_default());
    Some(Trend { per_day, level: 0.0 })
}

fn slope(from: Point, to: Point) -> f64 {
    (to.used - from.used) / (to.day - from.day)
}

fn median(values: impl Iterator<Item = f64>) -> Option<f64> {
    let mut values: Vec<_> = values.collect();
    values.sort_by(f64::total_cmp);
    values.get(values.len() / 2).copied()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_rate_is_that_which_fills_the_volume() {
        type Shape = fn(f64) -> f64;
        let shapes: [(&str, Shape, f64); 8] = [
            ("steady", |day| 1000.0 + 100.0 * day, 100.0),
            ("shrinking", |day| 5000.0 - 10.0 * day, 0.0),
            (
                "one cleanup",
                |day| 5000.0 + 100.0 * day - if day > 12.9 { 4000.0 } else { 0.0 },
                100.0,
            ),
            ("one import", |day| if day > 12.9 { 9000.0 } else { 1000.0 }, 0.0),
            ("daily teeth", |day| 1000.0 + 3000.0 * (day % 1.0), 0.0),
            ("rising teeth", |day| 1000.0 + 50.0 * day + 1000.0 * (day % 5.0), 50.0),
            (
                "cleanups that stopped",
                |day| 1000.0 + 500.0 * if day < 5.0 { day % 1.0 } else { day - 5.0 },
                500.0,
            ),
            ("quickening", |day| 1000.0 + 400.0 * (day - 10.0).max(0.0), 400.0),
        ];
        for (name, used, expected) in shapes {
            let days = (0..56).map(|step| f64::from(step) / 4.0);
            let points: Vec<_> =
                days.map(|day| Point { day: day - 14.0, used: used(day) }).collect();
            let found = of(&points).unwrap().per_day;
            assert!((found - expected).abs() < 1.0, "{name}: {found}");
        }
    }
}
