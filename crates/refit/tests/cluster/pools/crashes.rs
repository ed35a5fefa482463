//! A migration that is killed after each of its writes, to the cluster or the cloud, and resumed.

use std::collections::BTreeSet;

use refit_testkit::{Exchange, is_exhaustive, seed};

use super::fixture::{PoolFixture, on_each_provider};
use crate::kill::killed_when;
use crate::run::Running;

/// Identifies a write whichever process makes it, as a resumed process repeats some. Every process
/// takes the Lease anew, so that has no identity.
pub(super) fn identity(request: &Exchange) -> Option<String> {
    let body = String::from_utf8_lossy(&request.body);
    let stable: Vec<_> =
        body.split([',', '{', '}']).filter(|part| !part.contains("resourceVersion")).collect();
    (!request.path.contains("/leases"))
        .then(|| format!("{} {} {stable:?}", request.method, request.path))
}

#[test]
fn a_kill_after_each_write_creates_one_pool_and_deletes_no_pod() {
    let cluster = elastic_cluster!();
    on_each_provider(|provider| {
        let fixture = PoolFixture::with(&cluster, provider, 1, |pool| pool.bounds(1, 3));
        let app = fixture.app("web", 1);
        fixture.here.deploy(&app);

        let mut rng = fastrand::Rng::with_seed(seed() + provider as u64);
        let mut seen = BTreeSet::new();
        loop {
            let status = fixture.refit_without_provider("status -o json").json();
            let operation = &status["operations"][0];
            let command = match operation["id"].as_str() {
                Some(_) if operation["phase"] == "done" => break,
                Some(id) => {
                    fixture.delete_lease(id);
                    format!("resume {id} --yes")
                }
                None => format!("{} {}", fixture.migration(), fixture.cloud.flag()),
            };
            let command = format!("{command} -n {}", fixture.here.name);
            let new_writes = if is_exhaustive() { 1 } else { rng.usize(1..=6) };
            let earlier = seen.clone();
            let is_due = move |writes: &[Exchange]| {
                let new = writes.iter().filter_map(identity).filter(|it| !earlier.contains(it));
                new.count() >= new_writes
            };
            let (run, writes) = killed_when(&cluster, is_due, |kubeconfig, killer| {
                fixture.cloud.intercept(killer);
                Running::start_with(&fixture.cloud.env(), kubeconfig, &command, "")
            });
            seen.extend(writes.iter().filter_map(identity));
            // The last run of a sample may have too few writes left to be killed.
            assert!(run.code.is_none() || (run.code == Some(0) && new_writes > 1), "{run}");
            assert!(seen.len() < 100, "it does not end: {run}");
        }
        assert!(seen.len() >= 15, "only {} writes were seen", seen.len());
        assert_eq!(fixture.cloud.creations(), [&*fixture.new]);
        fixture.assert_has(&[&fixture.new], &app);
    });
}
