//! Says what a plan could not check because the snapshot lacks a kind.

use refit_model::plan::{Finding, Findings};
use refit_model::snapshot::{Coverage, Snapshot};
use refit_model::{Kind, ObjectRef, words};

use crate::world::the_cluster;

/// A kind that was refused leaves the verdict open. A kind that a kubectl dump lacks is only a
/// warning, as most namespaces do have none.
pub(crate) fn note_gaps(
    snapshot: &Snapshot,
    kinds: &[Kind],
    object: &ObjectRef,
    findings: &mut Findings,
) {
    let with = |coverage| {
        let lacking = kinds.iter().filter(|kind| snapshot.coverage(**kind) == coverage);
        lacking.map(|kind| kind.plural()).collect::<Vec<_>>()
    };
    let (unread, absent) = (with(Coverage::Unread), with(Coverage::Absent));
    if !unread.is_empty() {
        let message =
            format!("{} could not be read, so they were not checked", words::list(&unread));
        let fix = format!("get the right to list {}", unread.join(","));
        findings.unknowns.push(Finding::new("NotRead", object.clone(), message).fix(fix));
    }
    if let Some(info) = snapshot.info.as_ref().filter(|info| !info.unavailable.is_empty()) {
        let kinds = words::list(&info.unavailable);
        let message = format!("the API for {kinds} is unavailable, so none was checked");
        let fix = "`kubectl get apiservices` shows which API is down";
        findings.warnings.push(Finding::new("NotRead", the_cluster(), message).fix(fix));
    }
    if !absent.is_empty() {
        let message = format!(
            "the snapshot holds no {}; the plan assumes that there are none",
            absent.join(", ")
        );
        let fix = "take the snapshot with `refit snapshot`";
        findings.warnings.push(Finding::new("NotInSnapshot", object.clone(), message).fix(fix));
    }
}

/// For a question of room on nodes.
pub(crate) fn one_namespace(snapshot: &Snapshot, object: &ObjectRef) -> Option<Finding> {
    let message = "the snapshot has pods of one namespace only; the plan assumes that the nodes run no others";
    snapshot.is_dump_of_one_namespace().then(|| {
        Finding::new("NotInSnapshot", object.clone(), message)
            .fix("take the snapshot with `refit snapshot`")
    })
}
