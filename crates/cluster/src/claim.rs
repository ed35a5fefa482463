//! Keeps two operations off one object.
//!
//! Each writes its journal and then reads the others', so of two that overlap at least one sees
//! the other. An unfinished journal excludes others even when its process is dead.

use std::collections::BTreeSet;
use std::time::Duration;

use futures::future::try_join_all;
use refit_model::ObjectRef;
use refit_model::journal::Phase;
use refit_model::plan::{Finding, NODE_NAMESPACE, Task};
use tokio::time::{Instant, sleep};

use crate::api::{Api, ApiError};
use crate::store::{Record, Store};

/// How long a rival that should give way is given to do so.
const PATIENCE: Duration = Duration::from_secs(5);

/// The unfinished operations that share an object with `tasks`, which are to act in `namespace`
/// under a journal in `home`.
pub(crate) async fn rivals(
    api: &Api,
    home: &str,
    namespace: &str,
    tasks: &[Task],
) -> Result<Vec<(Record, Finding)>, ApiError> {
    let own = locks(namespace, tasks);
    let mut places: BTreeSet<&str> = own.iter().map(|object| &*object.namespace).collect();
    places.extend([namespace, NODE_NAMESPACE]);
    places.remove("");
    let lists =
        places.into_iter().map(async |place| match Store::new(api).unfinished(Some(place)).await {
            // With rights in one namespace, only that one's operations can be kept apart.
            Err(error) if error.is_forbidden() && place != home => Ok(Vec::new()),
            listed => listed,
        });
    let records = try_join_all(lists).await?.into_iter().flatten();
    let rivals = records.filter_map(|record| {
        let object =
            locks(record.scope(), &record.journal.tasks).intersection(&own).next()?.clone();
        let busy = Finding::busy_in(&record.namespace, object, &record.id);
        Some((record, busy))
    });
    Ok(rivals.collect())
}

fn locks(namespace: &str, tasks: &[Task]) -> BTreeSet<ObjectRef> {
    tasks.iter().flat_map(|task| task.locks(namespace)).collect()
}

/// Returns the blocker if another operation has the better claim. Of two that are both still
/// claiming, the one with the greater ID gives way.
pub(crate) async fn contest(api: &Api, own: &Record) -> Result<Option<Finding>, ApiError> {
    let deadline = Instant::now() + PATIENCE;
    loop {
        let rivals = rivals(api, &own.namespace, own.scope(), &own.journal.tasks).await?;
        let mut rivals = rivals.into_iter().filter(|(rival, _)| rival.id != own.id).peekable();
        if rivals.peek().is_none() {
            return Ok(None);
        }
        let wins = |rival: &Record| {
            rival.journal.phase != Phase::Claiming || rival.id < own.id || Instant::now() > deadline
        };
        if let Some((_, busy)) = rivals.find(|(rival, _)| wins(rival)) {
            return Ok(Some(busy));
        }
        sleep(Duration::from_millis(100)).await;
    }
}
