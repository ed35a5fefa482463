//! Runs the cases of one test side by side, with a limit for the whole suite.

use std::fmt::Debug;
use std::thread;

use refit_testkit::Semaphore;

/// Without a limit, a few tests with many cases would starve those that have deadlines.
static CASES: Semaphore = Semaphore::new(8);

/// Each case has a thread that is named after it, so that a panic tells which one failed.
pub(crate) fn each<T: Send + Debug>(cases: impl IntoIterator<Item = T>, run: impl Fn(T) + Sync) {
    let test = thread::current().name().unwrap_or_default().to_owned();
    thread::scope(|scope| {
        for case in cases {
            let thread = thread::Builder::new().name(format!("{test} {case:?}"));
            let ([permit], run) = (CASES.acquire(), &run);
            let run_case = move || {
                run(case);
                drop(permit);
            };
            thread.spawn_scoped(scope, run_case).unwrap();
        }
    });
}
