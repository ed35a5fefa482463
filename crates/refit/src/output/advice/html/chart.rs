//! Use over time against sizes, as a small inline SVG.
//!
//! A step of the series is one unit wide, and the picture is stretched to fit. Its labels are HTML,
//! so they keep their size on any screen.

use std::fmt::{self, Write};

use jiff::{SignedDuration, Timestamp};
use refit_model::usage::{Series, Window};
use refit_model::{Quantity, Resource};

use crate::output::advice::units;

const HEIGHT: i128 = 100;
const MOST_STEPS: usize = 400;

/// A limit that is more than this many times all else would flatten the chart, and is not drawn.
const FARTHEST_LIMIT: i128 = 3;

/// A size, drawn as a level line.
#[derive(Clone, Copy)]
pub(super) struct Level {
    pub amount: Quantity,
    pub is_advised: bool,
    pub is_limit: bool,
}

pub(super) struct Chart<'a> {
    pub window: &'a Window,
    /// Cpu is in millicores. Memory is in MiB, and so is a disk.
    pub series: &'a Series,
    pub resource: Resource,
    pub levels: Vec<Level>,
    pub oom_kills: &'a [Timestamp],
}

impl Chart<'_> {
    /// `what` names the series for a reader who cannot see it.
    pub(super) fn write(&self, html: &mut String, what: &str) -> fmt::Result {
        let values = self.values();
        let Some(peak) = values.iter().flatten().max() else {
            return write!(html, "<p class=blank>No history</p>");
        };
        let (width, top) = (values.len(), self.top(*peak));
        let y = |amount: Quantity| HEIGHT - amount.millis().max(0) * HEIGHT / top.millis();
        let show = |amount| units::measured(self.resource, Some(amount));
        let peak = show(*peak);
        write!(html, "<small>{}</small>", show(top))?;
        write!(
            html,
            "<svg viewBox='0 0 {width} {HEIGHT}' preserveAspectRatio=none role=img aria-label='{what}, at most {peak}'>"
        )?;

        let heights: Vec<_> = values.iter().map(|value| value.map(y)).collect();
        let (mut area, mut gaps, mut x, mut level) = (String::new(), String::new(), 0, HEIGHT);
        for run in heights.chunk_by(|a, b| a == b) {
            // Any use at all stays visible.
            let next = run[0].map_or(HEIGHT, |height| height.min(HEIGHT - 1));
            write!(area, "v{}h{}", next - level, run.len())?;
            if run[0].is_none() {
                write!(gaps, "M{x} 0h{}V{HEIGHT}H{x}", run.len())?;
            }
            (x, level) = (x + run.len(), next);
        }
        write_path(html, "gap", &gaps)?;
        write_path(html, "use", &format!("M0 {HEIGHT}{area}V{HEIGHT}"))?;
        for level in self.levels.iter().filter(|level| level.amount <= top) {
            let age = if level.is_advised { "new" } else { "old" };
            let class = if level.is_limit { format!("'{age} limit'") } else { age.to_owned() };
            write_path(html, &class, &format!("M0 {}H{width}", y(level.amount)))?;
        }
        let mut kills = String::new();
        for ago in self.oom_kills.iter().filter_map(|at| self.window.seconds_ago(*at)) {
            if let Some(step) = (width - 1).checked_sub((ago / self.window.step_seconds) as usize) {
                write!(kills, "M{step}.5 0V{HEIGHT}")?;
            }
        }
        write_path(html, "kill", &kills)?;
        let [start, end] = self.times(width);
        write!(html, "</svg><p class=axis><span>{start}</span>{end}</p>")
    }

    /// One for each step of the window, from the oldest.
    fn values(&self) -> Vec<Option<Quantity>> {
        let seconds = self.window.end.duration_since(self.window.start).unsigned_abs().as_secs();
        let steps = seconds.div_ceil(self.window.step_seconds.into());
        let steps = usize::try_from(steps).unwrap_or(MOST_STEPS).clamp(1, MOST_STEPS);
        let latest_first = self.series.values().rev().chain(std::iter::repeat(None)).take(steps);
        let mut values: Vec<_> = latest_first.map(|value| Some(self.amount(value?))).collect();
        values.reverse();
        values
    }

    fn amount(&self, value: u32) -> Quantity {
        match self.resource {
            Resource::Cpu => Quantity::from_millis(value.into()),
            Resource::Memory => Quantity::from_bytes(u64::from(value) << 20),
        }
    }

    /// The first round amount that is clear of the use and the sizes.
    fn top(&self, peak: Quantity) -> Quantity {
        let of = |is_limit| self.levels.iter().filter(move |it| it.is_limit == is_limit);
        let highest = of(false).map(|level| level.amount).fold(peak, Quantity::max);
        let is_near = |limit: &Quantity| limit.millis() <= highest.millis() * FARTHEST_LIMIT;
        let highest = of(true).map(|level| level.amount).filter(is_near).fold(highest, Ord::max);
        let (first, base, percents): (_, _, &[u32]) = match self.resource {
            Resource::Cpu => (10, 10, &[100, 150, 200, 250, 300, 400, 500, 600, 800]),
            Resource::Memory => (16, 2, &[100, 125, 150]),
        };
        let powers = std::iter::successors(Some(self.amount(first)), |it| Some(it.scaled(base, 1)));
        let mut round =
            powers.flat_map(|power| percents.iter().map(move |it| power.scaled(*it, 100)));
        round.find(|top| *top > highest.scaled(103, 100)).unwrap_or(highest)
    }

    fn times(&self, steps: usize) -> [String; 2] {
        let seconds = i64::try_from(steps).unwrap_or(0) * i64::from(self.window.step_seconds);
        let length = SignedDuration::from_secs(seconds);
        let format = if length.as_hours() < 72 { "%b %-d %H:%M" } else { "%b %-d" };
        let start = self.window.end.checked_sub(length).unwrap_or(self.window.start);
        [start, self.window.end].map(|time| time.strftime(format).to_string())
    }
}

fn write_path(html: &mut String, class: &str, path: &str) -> fmt::Result {
    if path.is_empty() { Ok(()) } else { write!(html, "<path class={class} d='{path}'/>") }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn use_gaps_sizes_and_kills_are_where_they_belong() {
        let end = Timestamp::from_second(6 * 3600).unwrap();
        let level = |mebibytes: u64, is_advised, is_limit| Level {
            amount: Quantity::from_bytes(mebibytes << 20),
            is_advised,
            is_limit,
        };
        let chart = Chart {
            window: &Window { start: Timestamp::UNIX_EPOCH, end, step_seconds: 3600 },
            series: &"256 256 - 768 512".parse().unwrap(),
            resource: Resource::Memory,
            levels: vec![
                level(512, false, false),
                level(896, true, true),
                level(9000, false, true),
            ],
            oom_kills: &[end - SignedDuration::from_mins(90)],
        };
        let mut html = String::new();
        chart.write(&mut html, "memory").unwrap();
        for part in [
            "<small>1Gi</small><svg viewBox='0 0 6 100'",
            "class=gap d='M0 0h1V100H0M3 0h1V100H3'",
            "class=use d='M0 100v0h1v-25h2v25h1v-75h1v25h1V100'",
            "class=old d='M0 50H6'/><path class='new limit' d='M0 13H6'/><path class=kill d='M4.5 0V100'",
        ] {
            assert!(html.contains(part), "{part} is not in {html}");
        }
    }
}
