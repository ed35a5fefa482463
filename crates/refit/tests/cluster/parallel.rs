//! Runs the cases of one test side by side, with a limit for the whole suite.

use std::fmt::Debug;
use std::sync::{Condvar, Mutex};
use std::thread;

/// Without a limit, a few tests with many cases would starve those that have deadlines.
const MOST_CASES: usize = 8;

static RUNNING: Mutex<usize> = Mutex::new(0);
static CASE_ENDED: Condvar = Condvar::new();

struct Permit;

impl Permit {
    fn acquire() -> Self {
        let running = RUNNING.lock().unwrap();
        *CASE_ENDED.wait_while(running, |running| *running == MOST_CASES).unwrap() += 1;
        Self
    }
}

impl Drop for Permit {
    fn drop(&mut self) {
        *RUNNING.lock().unwrap() -= 1;
        CASE_ENDED.notify_one();
    }
}

/// Each case has a thread that is named after it, so that a panic tells which one failed.
pub(crate) fn each<T: Send + Debug>(cases: impl IntoIterator<Item = T>, run: impl Fn(T) + Sync) {
    let test = thread::current().name().unwrap_or_default().to_owned();
    thread::scope(|scope| {
        for case in cases {
            let thread = thread::Builder::new().name(format!("{test} {case:?}"));
            let (permit, run) = (Permit::acquire(), &run);
            let run_case = move || {
                run(case);
                drop(permit);
            };
            thread.spawn_scoped(scope, run_case).unwrap();
        }
    });
}
