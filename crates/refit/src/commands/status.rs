//! `refit status`

use jiff::Timestamp;
use refit_app::Uncommitted;
use refit_client::{Holder, LEASE_DURATION};
use refit_executor::{JournalStore, StoredJournal, edits_of};
use refit_model::duration;
use refit_model::resize::{Edit, EditState};
use serde_json::json;

use super::journals::{self, NodeOperations};
use super::leftovers::{self, Leftover};
use crate::exit::{Exit, Result};
use crate::flags::{Format, Globals};
use crate::output::{self, Page};

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The operation's ID [default: all]
    id: Option<String>,
}

struct Status {
    record: StoredJournal,
    /// Judged by the clock, so only for display.
    live_holder: Option<Holder>,
    edits: Vec<(Edit, Option<EditState>)>,
}

pub(super) async fn run(globals: &Globals, args: &Args) -> Result {
    let api = globals.connect().await?;
    let mut leftovers = leftovers::find(&api, globals.scope(Some(&api))).await?;
    leftovers.retain(|left| args.id.as_ref().is_none_or(|id| *id == left.operation));
    let records = match journals::find(&api, globals, args.id.as_deref(), NodeOperations::All).await
    {
        // The journal is gone, so only what it left on the objects can be shown.
        Err(error) if error.exit == Exit::BadInput && !leftovers.is_empty() => Vec::new(),
        found => found?,
    };
    let mut statuses = Vec::new();
    for record in records {
        let holder = if record.journal.phase.is_finished() {
            None
        } else {
            JournalStore::new(&api).holder(&record).await?
        };
        let is_live =
            |holder: &Holder| holder.renewed.is_some_and(|renewed| since(renewed) < LEASE_DURATION);
        let edits = edits_of(&api, &record).await;
        statuses.push(Status { record, live_holder: holder.filter(is_live), edits });
    }
    let records: Vec<_> = statuses.iter().map(|status| &status.record).collect();
    let uncommitted = refit_app::uncommitted(&api, &records).await;
    let mut page = Page::new(globals.output);
    match (globals.output, statuses.as_slice()) {
        (Format::Json | Format::Yaml, _) => {
            let operations: Vec<_> = statuses.iter().map(Status::json).collect();
            let leftovers: Vec<_> = leftovers.iter().map(Leftover::json).collect();
            let uncommitted: Vec<_> = uncommitted.iter().map(uncommitted_json).collect();
            let document = json!({"operations": operations, "leftovers": leftovers, "uncommitted": uncommitted});
            output::print(globals.output, &document, String::new);
            return Ok(Exit::Done);
        }
        (_, []) if leftovers.is_empty() => {
            output::progress(&format!(
                "There are no operations {}.",
                journals::place(&api, globals)
            ));
            return Ok(Exit::Done);
        }
        (_, []) => {}
        (_, [status]) if args.id.is_some() => status.details(&mut page),
        _ => table(&mut page, &statuses),
    }
    if !leftovers.is_empty() {
        leftovers::show(&mut page, &leftovers);
    }
    if !uncommitted.is_empty() {
        uncommitted_table(&mut page, &uncommitted);
    }
    output::result(&page.finish());
    Ok(Exit::Done)
}

fn uncommitted_json(Uncommitted { change, operation, source }: &Uncommitted) -> serde_json::Value {
    json!({"object": change.object(), "operation": operation, "change": change.to_string(), "source": source})
}

fn uncommitted_table(page: &mut Page, all: &[Uncommitted]) {
    page.section("Live, and not yet in the source");
    let mut rows =
        vec![["OBJECT", "NAMESPACE", "OPERATION", "CHANGE", "SOURCE"].map(String::from).to_vec()];
    rows.extend(all.iter().map(|Uncommitted { change, operation, source }| {
        let object = change.object();
        let namespace = object.namespace.clone();
        vec![object.to_string(), namespace, operation.clone(), change.to_string(), source.clone()]
    }));
    page.table("", &rows);
}

fn table(page: &mut Page, statuses: &[Status]) {
    let mut rows = vec![["ID", "NAMESPACE", "STATE", "AGE", "WHAT"].map(String::from).to_vec()];
    rows.extend(statuses.iter().map(|status| {
        let StoredJournal { id, namespace, journal, .. } = &status.record;
        vec![
            id.clone(),
            namespace.clone(),
            status.state(),
            duration::show(since(journal.created)),
            journal.summary(),
        ]
    }));
    page.table("", &rows);
}

impl Status {
    fn is_interrupted(&self) -> bool {
        !self.record.journal.phase.is_finished() && self.live_holder.is_none()
    }

    fn state(&self) -> String {
        let journal = &self.record.journal;
        let state = match journal.problems.as_slice() {
            _ if journal.awaits_commit() => "waiting for its commit".to_owned(),
            _ if self.is_interrupted() => format!("cut off while {}", journal.phase),
            [] => journal.phase.to_string(),
            _ => format!("{}, with problems", journal.phase),
        };
        let count = |wanted| self.edits.iter().filter(|(_, state)| *state == Some(wanted)).count();
        match (count(EditState::Reverted), count(EditState::Changed)) {
            (0, 0) => state,
            (0, _) => format!("{state}, {}", EditState::Changed),
            (all, _) if all == self.edits.len() => format!("{state}, {}", EditState::Reverted),
            _ => format!("{state}, {} in part", EditState::Reverted),
        }
    }

    fn started_by(&self) -> Option<&str> {
        let journal = &self.record.journal;
        journal.user.as_deref().or(journal.by_operator.then_some("the operator"))
    }

    fn json(&self) -> serde_json::Value {
        let mut document = output::report::record_json(&self.record);
        document["holder"] = json!(self.live_holder.as_ref().map(|holder| &holder.identity));
        document["user"] = json!(self.record.journal.user);
        let with_state = |(edit, state): &(Edit, Option<EditState>)| {
            let mut change = json!(edit);
            change["state"] = json!(state);
            change
        };
        document["changes"] = self.edits.iter().map(with_state).collect();
        document["steps"] = json!(self.record.journal.remaining_steps(self.record.scope()));
        document
    }

    fn details(&self, page: &mut Page) {
        let StoredJournal { id, namespace, journal, .. } = &self.record;
        let mut rows = vec![
            ("Operation", format!("{id} in {namespace}")),
            ("Started", format!("{:.0}", journal.created)),
            ("State", self.state()),
        ];
        rows.extend(self.started_by().map(|user| ("Started by", user.to_owned())));
        rows.extend(self.live_holder.iter().map(|holder| ("Run by", holder.identity.clone())));
        rows.extend(journal.acts_in.iter().map(|namespace| ("Acts in", namespace.clone())));
        rows.extend(journal.tasks.iter().map(|task| ("Task", task.details())));
        rows.extend(self.edits.iter().map(|(edit, state)| {
            let state = state.map(|state| format!("; {state}")).unwrap_or_default();
            ("Change", format!("{}: {edit}{state}", edit.object))
        }));
        rows.extend(journal.saved.values().map(|saved| ("Saved", saved.describe())));
        rows.extend(journal.notes.iter().map(|note| ("Note", note.clone())));
        rows.extend(journal.rollback_reason.iter().map(|reason| ("Reason", reason.clone())));
        rows.extend(journal.problems.iter().map(|problem| ("Problem", problem.clone())));
        if self.is_interrupted() {
            rows.push((
                "Next",
                format!(
                    "refit resume {id} -n {namespace}{}, or refit abort {id} -n {namespace}",
                    journal.resume_flags()
                ),
            ));
        }
        page.table(
            "",
            &rows.into_iter().map(|(label, text)| vec![label.to_owned(), text]).collect::<Vec<_>>(),
        );
        output::plan::steps(page, &journal.remaining_steps(self.record.scope()));
    }
}

fn since(moment: Timestamp) -> std::time::Duration {
    Timestamp::now().duration_since(moment).try_into().unwrap_or_default()
}
