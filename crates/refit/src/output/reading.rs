//! Shows on a terminal how far a long read has come.

use std::sync::Mutex;
use std::time::{Duration, Instant};

use refit_client::lock;
use refit_model::progress::{self, Progress, Unit};
use refit_model::words;

use super::live;

const FIRST_DRAW: Duration = Duration::from_secs(1);
const BETWEEN_DRAWS: Duration = Duration::from_millis(120);

/// When the read began, and how long after that the line is next drawn.
static TIMER: Mutex<Option<(Instant, Duration)>> = Mutex::new(None);

pub(crate) fn show_progress() {
    if live::is_drawn() {
        progress::observe(show);
    }
}

fn show(progress: Option<&Progress>) {
    let mut timer = lock(&TIMER);
    let Some(progress) = progress else {
        if timer.take().is_some_and(|(_, due)| due > FIRST_DRAW) {
            live::erase();
        }
        return;
    };
    let (started, due) = timer.get_or_insert_with(|| (Instant::now(), FIRST_DRAW));
    let elapsed = started.elapsed();
    if elapsed >= *due {
        *due = elapsed + BETWEEN_DRAWS;
        live::draw(&describe(progress), elapsed);
    }
}

fn describe(progress: &Progress) -> String {
    let done = progress.done();
    let amount = match progress.unit {
        Unit::Bytes { total: Some(total) } => format!("{} of {} MiB", done >> 20, total >> 20),
        Unit::Bytes { total: None } => format!("{} MiB", done >> 20),
        Unit::Queries { total } => format!("{done} of {total} queries"),
        Unit::Objects => words::count(done.try_into().unwrap_or(usize::MAX), "object"),
    };
    format!("reading {}: {amount}", progress.source)
}
