//! Polling with a deadline.

use std::thread;
use std::time::{Duration, Instant};

/// The pause between polls grows, because on a busy machine polling slows what it waits for.
const FIRST_PAUSE: Duration = Duration::from_millis(100);
const LONGEST_PAUSE: Duration = Duration::from_millis(800);

/// Polls `check` until it yields a value. Panics, naming `what`, once `timeout` has passed.
#[track_caller]
pub fn eventually<T>(what: &str, timeout: Duration, check: impl FnMut() -> Option<T>) -> T {
    let Some(value) = poll(timeout, check) else {
        panic!("timed out after {timeout:?} waiting for: {what}");
    };
    value
}

pub(crate) fn poll<T>(timeout: Duration, mut check: impl FnMut() -> Option<T>) -> Option<T> {
    let (deadline, mut pause) = (Instant::now() + timeout, FIRST_PAUSE);
    loop {
        let outcome = check();
        if outcome.is_some() || Instant::now() >= deadline {
            return outcome;
        }
        thread::sleep(pause);
        pause = (pause * 3 / 2).min(LONGEST_PAUSE);
    }
}
