//! Keeps two operations from changing the same object.
//!
//! Each writes its journal and then lists the others, so of two that overlap at least one sees the
//! other. An unfinished journal keeps its locks even when its process is dead. One that cannot be
//! read blocks every operation that it might overlap.

use std::collections::BTreeSet;
use std::time::Duration;

use futures::future::try_join_all;
use refit_client::{Api, ApiError};
use refit_model::journal::Phase;
use refit_model::plan::{Finding, NODE_NAMESPACE, Task};
use refit_model::{Code, Kind, ObjectRef};
use tokio::time::Instant;

use crate::journal_store::{JournalError, JournalStore, StoredJournal};

/// How long to wait for a conflicting operation that should give way.
const YIELD_TIMEOUT: Duration = Duration::from_secs(5);

/// The unfinished operations that share an object with `tasks`, which are to act in `namespace`
/// under a journal in `journal_namespace`. One whose journal cannot be read has no record.
pub(crate) async fn conflicts(
    api: &Api,
    journal_namespace: &str,
    namespace: &str,
    tasks: &[Task],
) -> Result<Vec<(Option<StoredJournal>, Finding)>, ApiError> {
    let own = locks(namespace, tasks);
    let mut namespaces: BTreeSet<&str> = own.iter().map(|object| &*object.namespace).collect();
    namespaces.extend([namespace, NODE_NAMESPACE]);
    namespaces.remove("");
    let lists = namespaces.into_iter().map(async |listed_in| {
        let records = match JournalStore::new(api).maybe_unfinished(listed_in).await {
            // A caller with access to one namespace can check only that one.
            Err(error) if error.is_forbidden() && listed_in != journal_namespace => Vec::new(),
            listed => listed?,
        };
        let conflicts = records.into_iter().filter_map(|record| match record {
            // It changes nothing more, and its wait may be long.
            Ok(record) if record.journal.awaits_commit() => None,
            Ok(record) => {
                let object =
                    locks(record.scope(), &record.journal.tasks).intersection(&own).next()?.clone();
                let busy = Finding::busy_in(listed_in, object, &record.id);
                Some((Some(record), busy))
            }
            Err(JournalError::Unreadable { name, problem, .. }) => {
                Some((None, unreadable(listed_in, &name, &problem)))
            }
            Err(_) => None,
        });
        Ok::<Vec<_>, ApiError>(conflicts.collect())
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

/// Returns a blocker if another operation keeps one of the objects. Of two that start together, the
/// one with the greater ID gives way.
pub(crate) async fn acquire(api: &Api, own: &StoredJournal) -> Result<Option<Finding>, ApiError> {
    let deadline = Instant::now() + YIELD_TIMEOUT;
    loop {
        let conflicts = conflicts(api, &own.namespace, own.scope(), &own.journal.tasks).await?;
        let is_own = |other: &StoredJournal| other.id == own.id;
        let mut conflicts = conflicts
            .into_iter()
            .filter(|(other, _)| !other.as_ref().is_some_and(is_own))
            .peekable();
        if conflicts.peek().is_none() {
            return Ok(None);
        }
        let wins = |other: &StoredJournal| {
            other.journal.phase != Phase::Claiming || other.id < own.id || Instant::now() > deadline
        };
        if let Some((_, busy)) = conflicts.find(|(other, _)| other.as_ref().is_none_or(wins)) {
            return Ok(Some(busy));
        }
        refit_client::wait(Duration::from_millis(100), "a competing operation to withdraw").await;
    }
}
