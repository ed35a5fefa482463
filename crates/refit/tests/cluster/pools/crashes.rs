//! A migration that is killed after each of its writes, to the cluster or the cloud, and resumed.

use std::collections::BTreeSet;

use refit_testkit::{Exchange, Provider, is_exhaustive, seed};

use super::batches::leave_cores;
use super::fixture::{PoolFixture, on_each_provider};
use super::repointing::pinned;
use crate::kill::killed_when;
use crate::run::{Run, Running};

/// Identifies a write whichever process makes it, as a resumed process repeats some. Every process
/// takes the Lease anew, so that has no identity.
pub(super) fn identity(request: &Exchange) -> Option<String> {
    let body = String::from_utf8_lossy(&request.body);
    let stable: Vec<_> =
        body.split([',', '{', '}']).filter(|part| !part.contains("resourceVersion")).collect();
    (!request.path.contains("/leases"))
        .then(|| format!("{} {} {stable:?}", request.method, request.path))
}

/// The command that starts the migration or resumes it. `None` once it is done.
fn next_command(fixture: &PoolFixture, migration: &str) -> Option<String> {
    let status = fixture.refit_without_provider("status -o json").json();
    let operation = &status["operations"][0];
    let command = match operation["id"].as_str() {
        Some(_) if operation["phase"] == "done" => return None,
        Some(id) => {
            fixture.delete_lease(id);
            format!("resume {id} --yes")
        }
        None => format!("{migration} {}", fixture.cloud.flag()),
    };
    Some(format!("{command} -n {}", fixture.here.name))
}

fn killed(
    fixture: &PoolFixture,
    command: &str,
    is_due: impl Fn(&[Exchange]) -> bool + Send + Sync + 'static,
) -> (Run, Vec<Exchange>) {
    killed_when(fixture.here.cluster, is_due, |kubeconfig, killer| {
        fixture.cloud.intercept(killer);
        Running::start_with(&fixture.cloud.env(), kubeconfig, command, "")
    })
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
        while let Some(command) = next_command(&fixture, &fixture.migration()) {
            let new_writes = if is_exhaustive() { 1 } else { rng.usize(1..=6) };
            let earlier = seen.clone();
            let is_due = move |writes: &[Exchange]| {
                let new = writes.iter().filter_map(identity).filter(|it| !earlier.contains(it));
                new.count() >= new_writes
            };
            let (run, writes) = killed(&fixture, &command, is_due);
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

#[test]
fn a_migration_in_batches_with_repointing_survives_kills() {
    let cluster = elastic_cluster!();
    let fixture = PoolFixture::with(&cluster, Provider::Aks, 2, |pool| pool.bounds(2, 4));
    let app = pinned(&fixture, "Deployment", "web");
    fixture.here.deploy(&app);
    leave_cores(&fixture, 2);

    // The sample kills it as it repoints the workload, and as it deletes the first batch.
    let mut sample = ["/deployments/web", "/deleteMachines"].into_iter();
    let (migration, mut seen) = (format!("{} --repoint", fixture.migration()), BTreeSet::new());
    while let Some(command) = next_command(&fixture, &migration) {
        let (last_path, earlier) = (sample.next(), seen.clone());
        let is_last = move |write: &Exchange| {
            if is_exhaustive() {
                identity(write).is_some_and(|it| !earlier.contains(&it))
            } else {
                last_path.is_some_and(|path| write.path.ends_with(path))
            }
        };
        let (run, writes) = killed(&fixture, &command, move |writes| writes.iter().any(&is_last));
        seen.extend(writes.iter().filter_map(identity));
        let is_killed = is_exhaustive() || last_path.is_some();
        assert_eq!(run.code, (!is_killed).then_some(0), "{run}");
        assert!(seen.len() < 200, "it does not end: {run}");
    }
    assert_eq!(fixture.cloud.creations(), [&*fixture.new]);
    fixture.assert_has(&[&fixture.new], &app);
    assert_eq!(fixture.cloud.nodes(&fixture.new).len(), 2);
    assert_eq!(fixture.cloud.pools()[&fixture.new]["properties"]["maxCount"], 4);
}
