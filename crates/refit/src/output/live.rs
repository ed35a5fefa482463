//! What a long wait looks like: a line that is redrawn on a terminal, and in a log a line now and then.
//!
//! There is one standard error, so there is one such line. Whatever else writes to the terminal goes
//! through [`without_status_line`], or holds the guard of [`lend_terminal`].

use std::sync::Mutex;
use std::time::Duration;

use indicatif::{ProgressBar, ProgressStyle};
use refit_client::lock;
use refit_model::duration;
use tokio::time::{Instant, sleep};

use super::{escape_controls, progress};

const TICK: Duration = Duration::from_millis(120);
/// A log's silences double from the first length to the last, under the limits of CI systems.
const FIRST_SILENCE: Duration = Duration::from_secs(15);
const LONGEST_SILENCE: Duration = Duration::from_mins(4);

static STATUS: Mutex<Status> =
    Mutex::new(Status { awaited: String::new(), bar: None, loans: 0, last_line: None });

struct Status {
    awaited: String,
    /// Present while the line is drawn.
    bar: Option<ProgressBar>,
    /// How many child processes have the terminal.
    loans: usize,
    /// When progress was last printed.
    last_line: Option<Instant>,
}

impl Status {
    fn erase(&mut self) {
        self.bar.take().iter().for_each(ProgressBar::finish_and_clear);
    }

    fn draw(&mut self, elapsed: Duration) {
        let bar = self.bar.get_or_insert_with(|| {
            let style = ProgressStyle::with_template("{spinner} {prefix} {wide_msg}");
            let style = style.expect("the template is valid").tick_chars(r"|/-\ ");
            ProgressBar::new_spinner().with_style(style)
        });
        bar.set_prefix(format!("[{}]", duration::show(elapsed)));
        bar.set_message(self.awaited.clone());
        bar.tick();
    }
}

/// Whether standard error is a terminal that can redraw a line.
pub(crate) fn is_drawn() -> bool {
    !indicatif::ProgressDrawTarget::stderr().is_hidden()
}

/// Says what is being waited for now.
pub(crate) fn awaiting(what: &str) {
    lock(&STATUS).awaited = escape_controls(&what);
}

/// Draws the line at once, for work that never yields to [`during`].
pub(super) fn draw(what: &str, elapsed: Duration) {
    let mut status = lock(&STATUS);
    if status.loans == 0 {
        let awaited = std::mem::replace(&mut status.awaited, escape_controls(&what));
        status.draw(elapsed);
        status.awaited = awaited;
    }
}

pub(super) fn erase() {
    lock(&STATUS).erase();
}

/// Runs `work`, and meanwhile shows the time that it has taken and what it is [`awaiting`].
pub(crate) async fn during<T>(work: impl Future<Output = T>) -> T {
    struct Erase;
    impl Drop for Erase {
        fn drop(&mut self) {
            lock(&STATUS).erase();
        }
    }
    let _erase = Erase;
    tokio::select! {
        result = work => result,
        never = keep_showing() => match never {},
    }
}

async fn keep_showing() -> std::convert::Infallible {
    let (started, is_drawn) = (Instant::now(), is_drawn());
    let mut reminders = Reminders::new(started);
    loop {
        sleep(TICK).await;
        let mut status = lock(&STATUS);
        if status.loans > 0 || status.awaited.is_empty() {
            continue;
        }
        if is_drawn {
            status.draw(started.elapsed());
        } else if reminders.is_due(status.last_line.take(), Instant::now()) {
            let elapsed = duration::show(started.elapsed());
            let line = format!("  still waiting after {elapsed}: {}", status.awaited);
            drop(status);
            progress(&line);
            lock(&STATUS).last_line = None;
        }
    }
}

/// Decides when a log has been silent for too long.
struct Reminders {
    since: Instant,
    silence: Duration,
}

impl Reminders {
    fn new(since: Instant) -> Self {
        Self { since, silence: FIRST_SILENCE }
    }

    /// `news` is when another line was printed, if one was since the last call.
    fn is_due(&mut self, news: Option<Instant>, now: Instant) -> bool {
        if let Some(printed) = news {
            *self = Self::new(printed);
        }
        let is_due = now >= self.since + self.silence;
        if is_due {
            *self = Self { since: now, silence: LONGEST_SILENCE.min(self.silence * 2) };
        }
        is_due
    }
}

/// Erases the line while `write` prints whole lines, and draws it again below them.
pub(super) fn without_status_line<T>(write: impl FnOnce() -> T) -> T {
    let mut status = lock(&STATUS);
    status.last_line = Some(Instant::now());
    match &status.bar {
        Some(bar) => bar.suspend(write),
        None => write(),
    }
}

/// Keeps the line away for as long as the guard lives, for a child process that prints or prompts.
pub(crate) fn lend_terminal() -> TerminalLoan {
    let mut status = lock(&STATUS);
    status.loans += 1;
    status.erase();
    TerminalLoan(())
}

#[must_use]
pub(crate) struct TerminalLoan(());

impl Drop for TerminalLoan {
    fn drop(&mut self) {
        lock(&STATUS).loans -= 1;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_log_is_reminded_ever_more_seldom_until_there_is_news() {
        let started = Instant::now();
        let mut reminders = Reminders::new(started);
        let due = (0..800).filter(|second| {
            let now = started + Duration::from_secs(*second);
            reminders.is_due((*second == 720).then_some(now), now)
        });
        assert_eq!(due.collect::<Vec<_>>(), [15, 45, 105, 225, 465, 705, 735, 765]);
    }
}
