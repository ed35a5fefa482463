//! Resizes at a bad moment, of Jobs, and with what follows from them.

mod hpa;
mod jobs;
mod out_of_memory;
mod startup_values;
mod takeover;

use refit_testkit::{Namespace, sample};
use serde_json::Value;

use crate::fixture::{Refit, SharedCluster};
use crate::intercept::{delete_leases, phase};
use crate::kill::killed_after;

fn limit_in<'a>(pod_spec: &'a Value, resource: &str) -> &'a Value {
    &pod_spec["containers"][0]["resources"]["limits"][resource]
}

/// Runs the command that `prepare` returns: once undisturbed, and then killed after some of its
/// writes and resumed or aborted. `check` gets what `prepare` saw, and whether the change was made.
fn undisturbed_and_killed<T>(
    cluster: SharedCluster,
    prepare: impl Fn(&Namespace) -> (String, T) + Sync,
    check: impl Fn(&Namespace, T, bool) + Sync,
) {
    let here = Namespace::create(cluster.0);
    let (command, before) = prepare(&here);
    let (run, total) = killed_after(&here, usize::MAX, &command);
    run.exits(0);
    check(&here, before, true);
    drop(here);

    // The first three writes only start the journal, and the last two close it.
    let cases = ["resume", "abort"]
        .into_iter()
        .flat_map(|recovery| sample(4..=total - 2, 2).into_iter().map(move |at| (recovery, at)));
    cluster.each(cases, |here, (recovery, writes)| {
        let (command, before) = prepare(here);
        killed_after(here, writes, &command);
        delete_leases(here);
        let is_done = recovery == "resume" || phase(here) == "done";
        let recovered = here.refit(&format!("{recovery} --yes --timeout 2m"));
        assert_eq!(phase(here), if is_done { "done" } else { "rolledBack" }, "{recovered}");
        if is_done {
            recovered.exits(0);
        }
        check(here, before, is_done);
    });
}
