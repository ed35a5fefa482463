//! Finds the operations that `status`, `wait`, `resume`, `abort` and `undo` are about.

use refit_client::{Api, ResourcePath};
use refit_executor::{JournalError, JournalStore, StoredJournal};
use refit_model::Kind;
use refit_model::objects::Workload;
use refit_model::plan::NODE_NAMESPACE;

use crate::exit::{Error, Result};
use crate::flags::Globals;
use crate::output;

/// Which operations on nodes are in scope. Those started from the current namespace always are.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum NodeOperations {
    /// All, unless `-n` is given.
    All,
    /// No others: a script for one namespace must not roll back someone else's drain.
    Own,
}

/// The named operation, or else all in scope, oldest first.
pub(super) async fn find(
    api: &Api,
    globals: &Globals,
    id: Option<&str>,
    node_operations: NodeOperations,
) -> Result<Vec<StoredJournal>> {
    let store = JournalStore::new(api);
    let scope = globals.scope(Some(api));
    if let (Some(id), Some(namespace)) = (id, scope) {
        let found = match store.get(namespace, id).await {
            Err(missing @ JournalError::NotFound { .. }) => {
                store.get(NODE_NAMESPACE, id).await.or(Err(missing))
            }
            found => found,
        };
        return Ok(vec![found?]);
    }
    let mut records = Vec::new();
    for record in store.list(scope).await? {
        match record {
            Ok(record) if id.is_none_or(|id| record.id == id) => records.push(record),
            Ok(_) => {}
            Err(unreadable) => output::progress(&format!("warning: {unreadable}")),
        }
    }
    if scope.is_some_and(|namespace| namespace != NODE_NAMESPACE) {
        let takes_any = node_operations == NodeOperations::All && globals.namespace.is_none();
        let is_meant = |StoredJournal { journal, .. }: &StoredJournal| match &journal.acts_in {
            Some(namespace) => {
                node_operations == NodeOperations::All && Some(&**namespace) == scope
            }
            None => takes_any || journal.origin.as_deref() == scope,
        };
        records.extend(on_nodes(&store).await?.into_iter().filter(is_meant));
        records.sort_by_key(|record| record.journal.created);
    }
    match id {
        Some(id) if records.is_empty() => {
            Err(Error::bad_input(format!("there is no operation {id} in any namespace")))
        }
        _ => Ok(records),
    }
}

async fn on_nodes(store: &JournalStore<'_>) -> Result<Vec<StoredJournal>> {
    match store.list(Some(NODE_NAMESPACE)).await {
        Err(error) if error.is_forbidden() => Ok(Vec::new()),
        listed => Ok(listed?.into_iter().flatten().collect()),
    }
}

/// As [`find`], but with no name only the unfinished ones.
pub(super) async fn find_unfinished(
    api: &Api,
    globals: &Globals,
    id: Option<&str>,
    node_operations: NodeOperations,
) -> Result<Vec<StoredJournal>> {
    let mut records = find(api, globals, id, node_operations).await?;
    records.retain(|record| id.is_some() || !record.journal.phase.is_finished());
    Ok(records)
}

/// `in namespace shop`, for a message that nothing was found.
pub(super) fn place(api: &Api, globals: &Globals) -> String {
    globals.scope(Some(api)).map_or("in any namespace".to_owned(), |name| {
        format!("in namespace {name} (-A looks in all)")
    })
}

/// The workload that an argument names in place of an operation.
pub(super) async fn workload(
    api: &Api,
    globals: &Globals,
    kind: &str,
    name: &str,
) -> Result<Workload> {
    let kind = Kind::from_argument(kind).filter(|kind| kind.is_workload());
    let kind = kind.ok_or_else(|| {
        Error::bad_input("name an operation, or a deployment, statefulset or daemonset")
    })?;
    let namespace = globals.namespace(Some(api));
    let found = api.get_if_exists(&ResourcePath::one(kind, namespace, name)).await?;
    found.ok_or_else(|| {
        Error::bad_input(format!("there is no {kind} {name} in namespace {namespace}"))
    })
}
