//! An operation's progress, and how it ended.

use refit_client::LEASE_DURATION;
use refit_executor::{Event, Outcome, Report, StoredJournal};
use refit_model::duration;
use refit_model::journal::{Journal, Phase};
use refit_model::plan::Task;
use serde_json::{Value, json};

use super::{BAD, CAUTION, GOOD, Page, plan, progress};
use crate::flags::Format;

pub(crate) fn event(event: &Event) {
    progress(&match event {
        Event::Started { id, namespace } => format!("Operation {id} in {namespace}"),
        Event::WaitingForLease { holder } => {
            format!(
                "Its lease is held by {holder}; if that process is gone, it expires in {}",
                duration::show(LEASE_DURATION)
            )
        }
        Event::Step { object, description } => format!("{object}: {description}"),
        Event::State { name, state } => format!("  {name}: {state}"),
        Event::RollingBack { reason } => format!("Rolling back: {reason}"),
    });
}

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
    })
}

/// Prints how the operations ended; as JSON, together with the rest of `document`.
pub(crate) fn finish(format: Format, mut document: Value, reports: &[Report]) {
    document["operations"] = reports.iter().map(json).collect();
    match format {
        Format::Json => super::json(&document),
        Format::Text | Format::Wide => {
            let shown =
                reports.iter().filter(|report| reports.len() == 1 || !only_made_room(report));
            shown.for_each(|report| super::result(&text(report)));
        }
    }
}

/// A drain that only made room is not reported: the resize that follows it is.
fn only_made_room(report: &Report) -> bool {
    let Journal { phase, tasks, problems, notes, .. } = &report.record.journal;
    *phase == Phase::Done
        && tasks.iter().any(Task::keeps_room)
        && problems.is_empty()
        && notes.is_empty()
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

fn text(report: &Report) -> String {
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
    page.finish()
}
