//! A fixture that the tests of one process share, and that ends with the last of them.

use std::sync::{Arc, Mutex, PoisonError, Weak};

/// Unlike a `LazyLock`, it does not keep an idle cluster using cpu for the rest of the suite.
pub struct Shared<T>(Mutex<Weak<T>>);

impl<T> Shared<T> {
    #[expect(clippy::new_without_default, reason = "it is only made in a `static`")]
    pub const fn new() -> Self {
        Self(Mutex::new(Weak::new()))
    }

    pub fn get_or_start(&self, start: impl FnOnce() -> T) -> Arc<T> {
        let mut current = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let fixture = current.upgrade().unwrap_or_else(|| Arc::new(start()));
        *current = Arc::downgrade(&fixture);
        fixture
    }
}
