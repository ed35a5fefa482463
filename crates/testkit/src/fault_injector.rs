//! Loses replies, delays them, and answers with errors in the API server's place.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::Duration;

use fastrand::Rng;

use crate::proxy::{Exchange, Interceptor, Reply, refusal};

/// Seeded faults for a [`Proxy`](crate::Proxy). It prints its counts when it is dropped.
pub struct FaultInjector(Mutex<(Rng, BTreeMap<&'static str, usize>)>);

impl FaultInjector {
    pub fn new(seed: u64) -> Arc<Self> {
        Arc::new(Self(Mutex::new((
            Rng::with_seed(seed.wrapping_add(crate::seed())),
            BTreeMap::new(),
        ))))
    }

    /// How many faults it has caused.
    pub fn count(&self) -> usize {
        self.0.lock().expect("no hook panics").1.values().sum()
    }

    fn injects(&self, name: &'static str, percent: u8) -> bool {
        let (rng, counts) = &mut *self.0.lock().expect("no hook panics");
        let injects = rng.u8(..100) < percent;
        *counts.entry(name).or_default() += usize::from(injects);
        injects
    }
}

impl Interceptor for FaultInjector {
    /// Only a write can conflict, and only a watch or a list can expire.
    fn before(&self, request: &Exchange) -> Option<Reply> {
        let (is_watch, is_list) =
            (request.query.contains("watch="), request.query.contains("limit=500"));
        let expiries = if is_watch { 25 } else { is_list.into() };
        let odds = [
            (409, "409", 5 * u8::from(request.is_write())),
            (410, "410", expiries),
            (429, "429", 4),
            (500, "500", 4),
        ];
        let (status, ..) =
            odds.into_iter().find(|(_, name, percent)| self.injects(name, *percent))?;
        Some(refusal(status, &format!("the test's {status} for {}", request.path)))
    }

    fn after(&self, _request: &Exchange, _status: u16) {
        if self.injects("delayed", 5) {
            thread::sleep(Duration::from_millis(700));
        }
    }

    fn loses_reply(&self, request: &Exchange) -> bool {
        request.is_write() && self.injects("lost", 15)
    }
}

impl Drop for FaultInjector {
    #[expect(clippy::print_stderr, reason = "the counts are published")]
    fn drop(&mut self) {
        if let Ok((_, counts)) = self.0.get_mut() {
            eprintln!("faults {counts:?}");
        }
    }
}
