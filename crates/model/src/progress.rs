//! How far a long read has come. Readers count, and the program decides whether to show it.

use std::sync::OnceLock;
use std::sync::atomic::{AtomicU64, Ordering};

/// Gets each step of a read, and `None` when it ends.
pub type Observer = fn(Option<&Progress>);

static OBSERVER: OnceLock<Observer> = OnceLock::new();

/// Only the first observer of a process counts.
pub fn observe(observer: Observer) {
    let _ = OBSERVER.set(observer);
}

/// One read, which ends when this is dropped.
#[derive(Debug)]
pub struct Progress {
    /// Such as a path, or `pods`.
    pub source: String,
    pub unit: Unit,
    done: AtomicU64,
}

#[derive(Debug, Clone, Copy)]
pub enum Unit {
    /// The length of a pipe is not known.
    Bytes {
        total: Option<u64>,
    },
    Objects,
    Queries {
        total: u64,
    },
}

impl Progress {
    pub fn new(source: String, unit: Unit) -> Self {
        Self { source, unit, done: AtomicU64::new(0) }
    }

    pub fn done(&self) -> u64 {
        self.done.load(Ordering::Relaxed)
    }

    pub fn add(&self, amount: u64) {
        self.done.fetch_add(amount, Ordering::Relaxed);
        OBSERVER.get().into_iter().for_each(|observer| observer(Some(self)));
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        OBSERVER.get().into_iter().for_each(|observer| observer(None));
    }
}
