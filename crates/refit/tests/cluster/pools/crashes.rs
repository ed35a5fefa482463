//! A migration that is killed after each of its writes, to the cluster or the cloud, and resumed.

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex};

use refit_testkit::{Exchange, Interceptor, Proxy, Reply, refusal};

use super::fixture::{PoolFixture, on_each_provider};
use crate::intercept::ONE_MATRIX;
use crate::run::{Running, signal};

/// Lets a process repeat what earlier ones wrote, and kills it before it hears of anything new.
#[derive(Default)]
struct Killer(Mutex<State>);

#[derive(Default)]
struct State {
    seen: BTreeSet<String>,
    /// The write that the process dies of.
    fatal: Option<String>,
    process: u32,
}

/// What tells a write from the others, whichever process makes it and when. A Lease is renewed by
/// the clock, and an Event changes nothing and has a new name each time.
fn identity(request: &Exchange) -> Option<String> {
    let body = String::from_utf8_lossy(&request.body);
    let lasting: Vec<_> =
        body.split([',', '{', '}']).filter(|part| !part.contains("resourceVersion")).collect();
    (request.is_write() && !request.path.contains("/leases") && !request.path.ends_with("/events"))
        .then(|| format!("{} {} {lasting:?}", request.method, request.path))
}

impl Interceptor for Killer {
    fn before(&self, request: &Exchange) -> Option<Reply> {
        let (write, mut state) = (identity(request)?, self.0.lock().unwrap());
        if state.fatal.is_some() {
            return Some(refusal(503, "the process is as good as dead"));
        }
        state.fatal = state.seen.insert(write.clone()).then_some(write);
        None
    }

    fn after(&self, request: &Exchange, _status: u16) {
        let state = self.0.lock().unwrap();
        if state.fatal.is_some() && state.fatal == identity(request) {
            signal("KILL", state.process);
        }
    }
}

#[test]
fn a_kill_after_each_write_creates_one_pool_and_deletes_no_pod() {
    let _alone = ONE_MATRIX.lock();
    let cluster = elastic_cluster!();
    on_each_provider(|provider| {
        let fixture = PoolFixture::with(&cluster, provider, 1, |pool| pool.bounds(1, 3));
        let app = fixture.app("web", 1);
        fixture.here.deploy(&app);
        let killer = Arc::new(Killer::default());
        let proxy = Proxy::start(&cluster, killer.clone()).unwrap();
        fixture.cloud.intercept(killer.clone());

        let operation =
            || fixture.refit_without_provider("status -o json").json()["operations"][0].clone();
        let mut kills = 0;
        while operation()["phase"] != "done" {
            let command = match operation()["id"].as_str() {
                Some(id) => {
                    fixture.delete_lease(id);
                    format!("resume {id} --yes -n {}", fixture.here.name)
                }
                None => format!(
                    "{} {} -n {}",
                    fixture.migration(),
                    fixture.cloud.flag(),
                    fixture.here.name
                ),
            };
            let mut state = killer.0.lock().unwrap();
            let running =
                Running::start_with(&fixture.cloud.env(), proxy.kubeconfig(), &command, "");
            (state.fatal, state.process) = (None, running.id());
            drop(state);
            let run = running.finish();
            kills += 1;
            assert!(run.code.is_none() && kills < 100, "run {kills}: {run}");
        }
        assert!(kills >= 15, "only {kills} writes were seen");
        assert_eq!(fixture.cloud.creations(), [&*fixture.new]);
        fixture.assert_has(&[&fixture.new], &app);
    });
}
