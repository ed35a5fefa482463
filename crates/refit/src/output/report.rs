//! How an operation ended.

use refit_executor::{Outcome, Report, StoredJournal};
use refit_model::journal::Phase;
use refit_model::plan::Task;
use refit_model::words;
use serde_json::{Value, json};

use super::{BAD, CAUTION, GOOD, Page, escape_controls, plan};
use crate::flags::Format;

pub(crate) fn record_json(record: &StoredJournal) -> Value {
    let StoredJournal { id, namespace, journal, .. } = record;
    json!({
        "id": id,
        "namespace": namespace,
        "summary": journal.summary(),
        "created": journal.created,
        "phase": journal.phase,
        "rollbackReason": journal.rollback_reason,
        "problems": journal.problems,
        "notes": journal.notes,
        "batch": journal.batch.as_ref().map(|batch| &batch.id),
    })
}

/// Prints how the operations ended; as a document, together with the rest of `document`.
pub(crate) fn finish(format: Format, mut document: Value, reports: &[Report]) {
    document["operations"] = reports.iter().map(json).collect();
    super::print(format, &document, || {
        if reports.iter().any(|report| report.record.journal.batch.is_some()) {
            return of_batch(reports);
        }
        let (room, rest): (Vec<_>, Vec<_>) =
            reports.iter().partition(|report| reports.len() > 1 && only_made_room(report));
        let mut pages: Vec<_> = rest.iter().map(|report| text(report, rest.len() > 1)).collect();
        // Its "Done." would read as the outcome of the resize that it made room for.
        let mut remarks = Page::default();
        let notes = room.iter().flat_map(|report| &report.record.journal.notes);
        notes.for_each(|line| remarks.line(format!("  {line}")));
        pages.push(remarks.finish());
        pages.concat()
    });
}

/// Names each operation that is not done, and the others as one.
fn of_batch(reports: &[Report]) -> String {
    let (done, rest): (Vec<_>, Vec<_>) =
        reports.iter().partition(|it| it.ended_cleanly(Phase::Done));
    let mut page = Page::default();
    let records = || done.iter().map(|report| &report.record);
    let undo = records().find(|it| it.journal.tasks.iter().any(|task| task.suggests_undo()));
    let undo = undo.map(|it| format!(" To go back: refit undo {} -n {}", it.id, it.namespace));
    if rest.is_empty() {
        page.heading(GOOD, "Done.", undo.unwrap_or_default());
    } else if !done.iter().all(|report| only_made_room(report)) {
        let others = words::count(done.len(), "other operation");
        page.line(format!("Done, and kept: {others}.{}", undo.unwrap_or_default()));
    }
    records().flat_map(|it| &it.journal.notes).for_each(|line| page.line(format!("  {line}")));
    rest.iter().map(|report| text(report, true)).chain([page.finish()]).collect()
}

pub(crate) fn never_began(operations: usize) -> String {
    let operations = words::count(operations, "later operation");
    format!("{operations} never began. To plan what is left, run the first command again.")
}

/// For a change that the cluster has, or will have once resumed, and the files lack.
pub(crate) fn how_to_write(StoredJournal { id, namespace, .. }: &StoredJournal) -> String {
    format!(
        "The files lack this change. To write it, run `refit resume {id} -n {namespace}` with the first command's flags for files: --write, --chart, --values, --terraform, --commit or --pull-request."
    )
}

fn only_made_room(report: &Report) -> bool {
    report.ended_cleanly(Phase::Done) && report.record.journal.tasks.iter().any(Task::keeps_room)
}

fn json(report: &Report) -> Value {
    let mut document = record_json(&report.record);
    match &report.outcome {
        Outcome::Finished => {}
        Outcome::Blocked(blockers) => document["blockers"] = json!(blockers),
        Outcome::Unfinished(reason) => document["error"] = json!(reason),
    }
    document
}

/// Where there are several, each says which namespace it is about.
fn text(report: &Report, is_one_of_several: bool) -> String {
    let StoredJournal { id, namespace, journal, .. } = &report.record;
    let (mut page, which) = (Page::default(), format!("{id} -n {namespace}"));
    let reason = journal.rollback_reason.as_deref().unwrap_or_default();
    let suggests_undo =
        journal.is_reversible() && journal.tasks.iter().any(|task| task.suggests_undo());
    match (&report.outcome, journal.phase, journal.problems.is_empty()) {
        (Outcome::Blocked(blockers), ..) => {
            page.heading(BAD, "Blocked.", " Nothing was changed.");
            plan::findings(&mut page, blockers);
        }
        (Outcome::Unfinished(why), phase, _) => {
            page.heading(BAD, "Unfinished:", format!(" {why}"));
            if phase == Phase::RollingBack {
                page.line(format!("It was rolling back because: {reason}"));
                page.line("If the way back stays shut, `refit abort --force` lets go without it.");
            }
            let ended = if journal.is_reversible() { "rolled back" } else { "given up" };
            let flags = journal.resume_flags();
            page.line(format!("It can be resumed with `refit resume {which}{flags}`, or {ended} with `refit abort {which}`."));
        }
        (_, Phase::RolledBack, _) if !journal.is_reversible() => {
            page.heading(BAD, "Stopped:", format!(" {reason}"))
        }
        (_, Phase::RolledBack, true) => page.heading(CAUTION, "Rolled back:", format!(" {reason}")),
        (_, Phase::RolledBack, false) => {
            page.heading(BAD, "Rolled back in part:", format!(" {reason}"))
        }
        (_, _, true) if !suggests_undo => page.heading(GOOD, "Done.", ""),
        (_, _, false) if !suggests_undo => page.heading(BAD, "Done, with problems.", ""),
        (_, _, true) => page.heading(GOOD, "Done.", format!(" To go back: refit undo {which}")),
        (_, _, false) => page.heading(
            BAD,
            "Done, with problems.",
            format!(" The change stays; to go back: refit undo {which}"),
        ),
    }
    for line in journal.problems.iter().chain(&journal.notes) {
        page.line(format!("  {line}"));
    }
    let lead = format!("{}: ", escape_controls(namespace));
    if is_one_of_several { lead + &page.finish() } else { page.finish() }
}
