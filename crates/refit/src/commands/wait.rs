//! `refit wait`

use std::time::Duration;

use refit_client::{Api, LEASE_DURATION, ResourcePath};
use refit_executor::{JournalStore, Outcome, Report, StoredJournal};
use refit_model::expand::RequestedSizes;
use refit_model::journal::Phase;
use refit_model::objects::Workload;
use refit_model::resize::{HOLD_ANNOTATION, HoldRecord};
use refit_model::{Kind, duration};
use serde_json::{Value, json};
use tokio::time::Instant;

use super::journals::{self, NodeOperations};
use crate::exit::{Error, Exit, Result};
use crate::flags::{Globals, positive_duration};
use crate::output::{self, live};

#[derive(clap::Args)]
#[command(
    after_help = "It exits 0 if the operation is done, and 1 if it was rolled back, cut off or still runs."
)]
pub(crate) struct Args {
    /// The operation's ID, or a workload like statefulset/db [default: all unfinished or held ones]
    #[arg(value_name = "ID|KIND/NAME")]
    id: Option<String>,
    /// Stop waiting after this long; the operation goes on
    #[arg(long, value_name = "DURATION", value_parser = positive_duration)]
    timeout: Option<Duration>,
}

pub(super) async fn run(globals: &Globals, args: &Args) -> Result {
    let (api, started) = (globals.connect().await?, Instant::now());
    let (mut reports, id) = (Vec::new(), args.id.as_deref());
    let workloads = match id.map(|id| id.split_once('/')) {
        Some(Some((kind, name))) => vec![journals::workload(&api, globals, kind, name).await?],
        Some(None) => Vec::new(),
        None => held(&api, globals).await?,
    };
    for workload in &workloads {
        live::awaiting(&format!("the pods of {} to match its template", workload.object()));
        live::during(follow_workload(&api, workload, started, args.timeout)).await?;
    }
    if id.is_none() || workloads.is_empty() {
        for record in journals::find_unfinished(&api, globals, id, NodeOperations::All).await? {
            let store = JournalStore::new(&api);
            reports.push(live::during(follow(&store, record, started, args.timeout)).await?);
        }
    }
    if reports.is_empty() && workloads.is_empty() {
        output::progress(&format!(
            "There is no unfinished operation {}.",
            journals::place(&api, globals)
        ));
    }
    output::report::finish(globals.output, json!({}), &reports);
    let are_done = reports.iter().all(|report| report.ended_cleanly(Phase::Done));
    Ok(if are_done { Exit::Done } else { Exit::Failed })
}

async fn follow(
    store: &JournalStore<'_>,
    mut record: StoredJournal,
    started: Instant,
    timeout: Option<Duration>,
) -> Result<Report> {
    let (mut holder, mut renewed) = (None, Instant::now());
    let outcome = loop {
        if record.journal.phase.is_finished() {
            break Outcome::Finished;
        }
        if let Some(timeout) = timeout.filter(|timeout| started.elapsed() > *timeout) {
            break Outcome::Unfinished(format!(
                "it is still {} after {}",
                record.journal.phase,
                duration::show(timeout)
            ));
        }
        let StoredJournal { id, journal, .. } = &record;
        live::awaiting(&format!("operation {id} is {}: {}", journal.phase, journal.summary()));
        let latest = store.holder(&record).await?;
        if latest != holder {
            (holder, renewed) = (latest, Instant::now());
        } else if renewed.elapsed() > LEASE_DURATION {
            break Outcome::Unfinished("its process is gone".to_owned());
        }
        refit_client::wait(Duration::from_millis(500), "the operation to end").await;
        record = store.get(&record.namespace, &record.id).await?;
    };
    Ok(Report { record, outcome })
}

/// The workloads that the operator holds. The caller may not be allowed to read its journals.
async fn held(api: &Api, globals: &Globals) -> Result<Vec<Workload>> {
    let mut workloads: Vec<Workload> = Vec::new();
    for kind in Kind::WORKLOADS {
        match api
            .list(
                kind,
                ResourcePath::all(kind, globals.scope(Some(api)))
                    .with("labelSelector", HoldRecord::LABEL),
            )
            .await
        {
            Err(error) if error.is_forbidden() => {}
            listed => workloads.extend(listed?),
        }
    }
    workloads.retain(HoldRecord::is_held_by_operator);
    Ok(workloads)
}

/// Waits until its pods match its template, whether by a resize in place or by a rollout.
async fn follow_workload(
    api: &Api,
    first: &Workload,
    started: Instant,
    timeout: Option<Duration>,
) -> Result<()> {
    let (object, mut workload) = (first.object(), first.clone());
    loop {
        let (status, wanted) = (&workload.status, workload.desired_replicas());
        let behind = usize::try_from(workload.partition()).unwrap_or(usize::MAX);
        let is_updated =
            status.updated_replicas >= wanted.max(status.replicas).saturating_sub(behind);
        let state = match workload.metadata.annotation(HOLD_ANNOTATION) {
            Some(_) => "held",
            None if RequestedSizes::of(&workload).is_some() => "growing its claims",
            None if !workload.is_observed() => "changing",
            None if workload.is_held() && status.updated_replicas < status.replicas => {
                return Err(Error::failed(format!(
                    "{object} has pods of an older template, and its rollouts are paused or OnDelete"
                )));
            }
            None if is_updated && status.available_replicas >= wanted => {
                output::progress(&format!("{object} has nothing left to do."));
                break last_operator_event(api, &workload)
                    .await
                    .iter()
                    .for_each(|event| output::progress(event));
            }
            None => "rolling out",
        };
        if let Some(timeout) = timeout.filter(|timeout| started.elapsed() > *timeout) {
            let message = format!(
                "{object} is still {state} after {}; its Events say more",
                duration::show(timeout)
            );
            return Err(Error::failed(message));
        }
        refit_client::wait(Duration::from_millis(250), "the workload to be resized").await;
        match api.get(&ResourcePath::one(first.kind, &object.namespace, &object.name)).await {
            // The operator replaces a StatefulSet to change its claim templates.
            Err(error) if error.is_not_found() && RequestedSizes::of(&workload).is_some() => {}
            read => workload = read?,
        }
    }
    Ok(())
}

/// The Event that says whether the last change was made in place, if it can still be read.
async fn last_operator_event(api: &Api, Workload { metadata, .. }: &Workload) -> Option<String> {
    let own = format!("involvedObject.uid={},source=refit-operator", metadata.uid);
    let path = ResourcePath::resource("v1", "events", Some(&metadata.namespace))
        .with("fieldSelector", own);
    // The operator writes the outcome just after it ends the hold.
    for _ in 0..8 {
        let events = api.list_raw(path.clone()).await.ok()?;
        let last = latest(&events)?;
        if !is_hold(last) {
            let [time, reason, message] = ["lastTimestamp", "reason", "message"]
                .map(|key| last[key].as_str().unwrap_or_default());
            return Some(format!("The operator's last Event, at {time}: {reason}: {message}"));
        }
        refit_client::wait(Duration::from_millis(250), "the operator's Event").await;
    }
    None
}

/// Timestamps are whole seconds, so a hold's Event may have the same as its outcome's.
fn latest(events: &[Value]) -> Option<&Value> {
    events.iter().max_by_key(|event| (event["lastTimestamp"].as_str(), !is_hold(event)))
}

fn is_hold(event: &Value) -> bool {
    event["reason"] == "RolloutsHeld"
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_outcome_of_an_earlier_hold_is_not_taken_for_the_latest() {
        let event = |second: u8, reason: &str| json!({"lastTimestamp": format!("2026-01-01T00:00:0{second}Z"), "reason": reason});
        let mut events = vec![event(1, "ResizedInPlace"), event(5, "RolloutsHeld")];
        assert_eq!(latest(&events).unwrap()["reason"], "RolloutsHeld");
        events.insert(0, event(5, "StillFailing"));
        assert_eq!(latest(&events).unwrap()["reason"], "StillFailing");
    }
}
