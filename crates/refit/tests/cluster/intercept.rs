//! Runs refit behind a proxy that acts at chosen points of its conversation with the API server.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, Once, OnceLock};

use refit_testkit::{Exchange, Interceptor, Namespace, Proxy, Reply, refusal};
use serde_json::Value;

use crate::fixture::Refit;
use crate::run::{Run, signal};

/// Calls the function before each request is forwarded; a reply from it takes the server's place.
pub(crate) struct Before<F>(pub F);

impl<F: Fn(&Exchange) -> Option<Reply> + Send + Sync + 'static> Interceptor for Before<F> {
    fn before(&self, request: &Exchange) -> Option<Reply> {
        self.0(request)
    }
}

pub(crate) fn refit_behind(
    here: &Namespace,
    arguments: &str,
    before: impl Fn(&Exchange) -> Option<Reply> + Send + Sync + 'static,
) -> Run {
    let proxy = Proxy::start(here.cluster, Arc::new(Before(before))).unwrap();
    here.start_as(proxy.kubeconfig(), arguments, "").finish()
}

/// Does `act` once, just before the first write whose path contains `part` is forwarded.
pub(crate) fn before_writing(
    part: &'static str,
    act: impl Fn() + Send + Sync + 'static,
) -> impl Fn(&Exchange) -> Option<Reply> + Send + Sync {
    let once = Once::new();
    move |request| {
        if request.is_write() && request.path.contains(part) {
            once.call_once(&act);
        }
        None
    }
}

/// As for a user who may not see nodes, so that the plan cannot know about room.
pub(crate) fn hide_nodes(request: &Exchange) -> Option<Reply> {
    request.path.starts_with("/api/v1/nodes").then(|| refusal(403, "nodes is forbidden"))
}

pub(crate) fn recorded(text: &str) -> Reply {
    let body: Value = serde_json::from_str(text).unwrap();
    Reply { status: body["code"].as_u64().map_or(200, |code| code.try_into().unwrap()), body }
}

/// Killing a command after each of its writes is enough work for two cores at a time.
pub(crate) static ONE_MATRIX: Mutex<()> = Mutex::new(());

/// Lets `limit` writes land, and kills refit before it hears of the last.
struct Killer {
    limit: usize,
    sent: AtomicUsize,
    landed: AtomicUsize,
    process: OnceLock<u32>,
}

/// Lease renewals come by the clock, so they would make the count differ from run to run. An Event
/// changes nothing, so a kill after it is the same case as a kill before it.
fn counts(request: &Exchange) -> bool {
    let is_renewal = request.method == "PATCH" && request.path.contains("/leases/");
    request.is_write() && !is_renewal && !request.path.ends_with("/events")
}

impl Interceptor for Killer {
    fn before(&self, request: &Exchange) -> Option<Reply> {
        let is_late = counts(request) && self.sent.fetch_add(1, Ordering::SeqCst) >= self.limit;
        is_late.then(|| refusal(503, "the process is as good as dead"))
    }

    fn after(&self, request: &Exchange, _status: u16) {
        if counts(request) && self.landed.fetch_add(1, Ordering::SeqCst) + 1 == self.limit {
            signal("KILL", *self.process.wait());
        }
    }
}

/// Returns the run, and how many writes it made.
pub(crate) fn killed_after(here: &Namespace, writes: usize, arguments: &str) -> (Run, usize) {
    let killer = Arc::new(Killer {
        limit: writes,
        sent: 0.into(),
        landed: 0.into(),
        process: OnceLock::new(),
    });
    let proxy = Proxy::start(here.cluster, killer.clone()).unwrap();
    let running = here.start_as(proxy.kubeconfig(), arguments, "");
    killer.process.set(running.id()).unwrap();
    (running.finish(), killer.landed.load(Ordering::SeqCst))
}

/// Kills refit once the first write that `is_last` picks has been accepted.
pub(crate) fn killed_on(
    here: &Namespace,
    arguments: &str,
    is_last: impl Fn(&Exchange) -> bool + Send + Sync + 'static,
) -> Run {
    struct KillOn<F>(F, OnceLock<u32>, Once);

    impl<F: Fn(&Exchange) -> bool + Send + Sync + 'static> Interceptor for KillOn<F> {
        fn after(&self, request: &Exchange, status: u16) {
            if request.is_write() && status < 300 && self.0(request) {
                self.2.call_once(|| signal("KILL", *self.1.wait()));
            }
        }
    }

    let killer = Arc::new(KillOn(is_last, OnceLock::new(), Once::new()));
    let proxy = Proxy::start(here.cluster, killer.clone()).unwrap();
    let running = here.start_as(proxy.kubeconfig(), arguments, "");
    killer.1.set(running.id()).unwrap();
    running.finish()
}

/// Deals the cases to that many players. Each sets up once and plays its hand in turn, as starting a
/// pod costs more than a case does.
pub(crate) fn deal<T: Clone>(cases: impl IntoIterator<Item = T>, players: usize) -> Vec<Vec<T>> {
    let cases: Vec<T> = cases.into_iter().collect();
    (0..players).map(|first| cases.iter().skip(first).step_by(players).cloned().collect()).collect()
}

/// The phase of the only journal here.
pub(crate) fn phase(here: &Namespace) -> String {
    let [stored] = &here.list("ConfigMap", "refit.dev/journal")[..] else {
        panic!("there is not one journal")
    };
    let journal: Value =
        serde_json::from_str(stored["data"]["journal.json"].as_str().unwrap()).unwrap();
    journal["phase"].as_str().unwrap().to_owned()
}

/// Saves waiting for the lease of a process that is known to be dead.
pub(crate) fn delete_leases(here: &Namespace) {
    here.cluster.api().delete(&here.path("Lease", ""));
}

pub(crate) fn delete_journals(here: &Namespace) {
    here.cluster
        .api()
        .delete(&format!("{}?labelSelector=refit.dev/journal", here.path("ConfigMap", "")));
}
