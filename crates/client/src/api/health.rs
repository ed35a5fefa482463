//! Collects the current failures of a long-running client, for its health probes.

use std::sync::{Arc, Mutex, Weak};
use std::time::{Duration, Instant};

use crate::lock;

/// A failure that ends within this time fails no probe.
const GRACE: Duration = Duration::from_secs(3);

type Problem = Mutex<Option<(Instant, String)>>;

/// Shared by every handle of one connection.
#[derive(Default)]
pub(super) struct Health(Mutex<Vec<Weak<Problem>>>);

/// One thing that must work, such as a watch. It stops counting when it is dropped.
pub(crate) struct HealthCheck(Arc<Problem>);

impl Health {
    pub(super) fn add_check(&self) -> HealthCheck {
        let (check, mut checks) = (Arc::default(), lock(&self.0));
        checks.retain(|check| check.strong_count() > 0);
        checks.push(Arc::downgrade(&check));
        HealthCheck(check)
    }

    pub(super) fn problem(&self) -> Option<String> {
        let checks = lock(&self.0);
        let problems = checks.iter().filter_map(|check| lock(&*check.upgrade()?).clone());
        problems.min().filter(|(since, _)| since.elapsed() >= GRACE).map(|(_, problem)| problem)
    }
}

impl HealthCheck {
    /// The text is served to anyone who can reach the probes.
    pub(crate) fn fail(&self, problem: String) {
        let mut current = lock(&self.0);
        let since = current.as_ref().map_or_else(Instant::now, |(since, _)| *since);
        *current = Some((since, problem));
    }

    pub(crate) fn pass(&self) {
        lock(&self.0).take();
    }
}
