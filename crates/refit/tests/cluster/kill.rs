//! Kills refit after a chosen write has been stored, and before refit gets the reply.

use std::path::Path;
use std::sync::{Arc, Mutex, OnceLock};

use refit_testkit::{Cluster, Exchange, Interceptor, Namespace, Proxy, Reply, refusal};

use crate::fixture::Refit;
use crate::run::{Run, Running, signal};

type Condition = Box<dyn Fn(&[Exchange]) -> bool + Send + Sync>;

/// Once the writes so far meet the condition, it refuses later ones and kills the process.
pub(crate) struct Killer {
    is_due: Condition,
    process: OnceLock<u32>,
    writes: Mutex<Writes>,
}

#[derive(Default)]
struct Writes {
    /// Accepted or still unanswered. A rejected write changes nothing, so it is taken out again.
    forwarded: Vec<Exchange>,
    unanswered: usize,
}

/// Lease renewals depend on the clock, so they would make the count differ between runs. An Event
/// changes nothing, so a kill after it is the same case as a kill before it.
fn is_counted(request: &Exchange) -> bool {
    let is_renewal = request.method == "PATCH" && request.path.contains("/leases/");
    request.is_write() && !is_renewal && !request.path.ends_with("/events")
}

impl Interceptor for Killer {
    fn before(&self, request: &Exchange) -> Option<Reply> {
        let mut writes = is_counted(request).then(|| self.writes.lock().unwrap())?;
        if (self.is_due)(&writes.forwarded) {
            return Some(refusal(503, "the process is about to be killed"));
        }
        writes.forwarded.push(request.clone());
        writes.unanswered += 1;
        None
    }

    fn after(&self, request: &Exchange, status: u16) {
        if !is_counted(request) {
            return;
        }
        let mut writes = self.writes.lock().unwrap();
        writes.unanswered -= 1;
        if status >= 400 {
            let index = writes.forwarded.iter().rposition(|write| write == request).unwrap();
            writes.forwarded.remove(index);
        }
        if writes.unanswered == 0 && (self.is_due)(&writes.forwarded) {
            signal("KILL", *self.process.wait());
        }
    }
}

/// Returns the run and its accepted writes. `start` gets the proxy's kubeconfig, and the killer in
/// case it should also see a cloud's requests.
pub(crate) fn killed_when(
    cluster: &Cluster,
    is_due: impl Fn(&[Exchange]) -> bool + Send + Sync + 'static,
    start: impl FnOnce(&Path, Arc<Killer>) -> Running,
) -> (Run, Vec<Exchange>) {
    let killer = Arc::new(Killer {
        is_due: Box::new(is_due),
        process: OnceLock::new(),
        writes: Mutex::default(),
    });
    let proxy = Proxy::start(cluster, killer.clone()).unwrap();
    let running = start(proxy.kubeconfig(), killer.clone());
    killer.process.set(running.id()).unwrap();
    (running.finish(), killer.writes.lock().unwrap().forwarded.clone())
}

/// Kills refit after that many writes. Returns the run, and how many it made.
pub(crate) fn killed_after(here: &Namespace, count: usize, arguments: &str) -> (Run, usize) {
    let is_due = move |writes: &[Exchange]| writes.len() >= count;
    let (run, writes) =
        killed_when(here.cluster, is_due, |kubeconfig, _| here.start_as(kubeconfig, arguments, ""));
    (run, writes.len())
}

/// Kills refit after the first write for which `is_last` holds.
pub(crate) fn killed_on(
    here: &Namespace,
    arguments: &str,
    is_last: impl Fn(&Exchange) -> bool + Send + Sync + 'static,
) -> Run {
    let is_due = move |writes: &[Exchange]| writes.iter().any(&is_last);
    killed_when(here.cluster, is_due, |kubeconfig, _| here.start_as(kubeconfig, arguments, "")).0
}
