//! Runs the cases of one test side by side.

use std::fmt::Debug;
use std::thread;

/// Each case has a thread that is named after it, so that a panic tells which one failed.
pub(crate) fn each<T: Send + Debug>(cases: impl IntoIterator<Item = T>, run: impl Fn(T) + Sync) {
    thread::scope(|scope| {
        for case in cases {
            let (thread, run) = (thread::Builder::new().name(format!("{case:?}")), &run);
            thread.spawn_scoped(scope, move || run(case)).unwrap();
        }
    });
}
