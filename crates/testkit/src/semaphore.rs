//! A limit on how much of one kind of work the tests of a process do at once.

use std::sync::{Condvar, Mutex};

pub struct Semaphore {
    free: Mutex<usize>,
    released: Condvar,
}

/// Goes back to its [`Semaphore`] when it is dropped.
pub struct Permit(&'static Semaphore);

impl Semaphore {
    pub const fn new(permits: usize) -> Self {
        Self { free: Mutex::new(permits), released: Condvar::new() }
    }

    /// Takes all `N` at once, so that no two callers wait for each other.
    pub fn acquire<const N: usize>(&'static self) -> [Permit; N] {
        let free = self.free.lock().expect("no holder panics");
        *self.released.wait_while(free, |free| *free < N).expect("no holder panics") -= N;
        [self; N].map(Permit)
    }
}

impl Drop for Permit {
    fn drop(&mut self) {
        *self.0.free.lock().expect("no holder panics") += 1;
        self.0.released.notify_all();
    }
}
