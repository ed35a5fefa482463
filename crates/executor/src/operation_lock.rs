//! Keeps two operations off one object.
//!
//! Each writes its journal and then reads the others', so of two that overlap at least one sees
//! the other. An unfinished journal excludes others even when its process is dead, and
//! one that cannot be read excludes every operation that it might overlap.

use std::collections::BTreeSet;
use std::time::Duration;

use futures::future::try_join_all;
use refit_client::{Api, ApiError};
use refit_model::journal::Phase;
use refit_model::plan::{Finding, NODE_NAMESPACE, Task};
use refit_model::{Code, Kind, ObjectRef};
use tokio::time::{Instant, sleep};

use crate::journal_store::{JournalError, JournalStore, StoredJournal};

/// How long a rival that should give way is given to do so.
const PATIENCE: Duration = Duration::from_secs(5);

/// The unfinished operations that share an object with `tasks`, which are to act in `namespace`
/// under a journal in `home`. One whose journal cannot be read has no record.
pub(crate) async fn rivals(
    api: &Api,
    home: &str,
    namespace: &str,
    tasks: &[Task],
) -> Result<Vec<(Option<StoredJournal>, Finding)>, ApiError> {
    let own = locks(namespace, tasks);
    let mut places: BTreeSet<&str> = own.iter().map(|object| &*object.namespace).collect();
    places.extend([namespace, NODE_NAMESPACE]);
    places.remove("");
    let lists = places.into_iter().map(async |place| {
        let records = match JournalStore::new(api).maybe_unfinished(place).await {
            // With rights in one namespace, only that one's operations can be kept apart.
            Err(error) if error.is_forbidden() && place != home => Vec::new(),
            listed => listed?,
        };
        let rivals = records.into_iter().filter_map(|record| match record {
            Ok(record) => {
                let object =
                    locks(record.scope(), &record.journal.tasks).intersection(&own).next()?.clone();
                let busy = Finding::busy_in(place, object, &record.id);
                Some((Some(record), busy))
            }
            Err(JournalError::Unreadable { name, problem, .. }) => {
                Some((None, unreadable(place, &name, &problem)))
            }
            Err(_) => None,
        });
        Ok::<Vec<_>, ApiError>(rivals.collect())
    });
    Ok(try_join_all(lists).await?.into_iter().flatten().collect())
}

fn unreadable(namespace: &str, name: &str, problem: &str) -> Finding {
    let message = format!(
        "the journal {name} in {namespace} is not finished and cannot be read, so it may be changing the same objects: {problem}"
    );
    Finding::new(Code::Busy, ObjectRef::new(Kind::ConfigMap, namespace, name), message).fix(format!(
        "finish it with the refit that wrote it; if none did, `kubectl delete configmap {name} -n {namespace}`"
    ))
}

fn locks(namespace: &str, tasks: &[Task]) -> BTreeSet<ObjectRef> {
    tasks.iter().flat_map(|task| task.locks(namespace)).collect()
}

/// Returns the blocker if another operation has the better claim. Of two that are both still
/// claiming, the one with the greater ID gives way.
pub(crate) async fn contest(api: &Api, own: &StoredJournal) -> Result<Option<Finding>, ApiError> {
    let deadline = Instant::now() + PATIENCE;
    loop {
        let rivals = rivals(api, &own.namespace, own.scope(), &own.journal.tasks).await?;
        let is_own = |rival: &StoredJournal| rival.id == own.id;
        let mut rivals =
            rivals.into_iter().filter(|(rival, _)| !rival.as_ref().is_some_and(is_own)).peekable();
        if rivals.peek().is_none() {
            return Ok(None);
        }
        let wins = |rival: &StoredJournal| {
            rival.journal.phase != Phase::Claiming || rival.id < own.id || Instant::now() > deadline
        };
        if let Some((_, busy)) = rivals.find(|(rival, _)| rival.as_ref().is_none_or(wins)) {
            return Ok(Some(busy));
        }
        sleep(Duration::from_millis(100)).await;
    }
}
