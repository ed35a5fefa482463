//! Keeps journals in ConfigMaps, beside the objects that they change.

use std::collections::BTreeSet;

use jiff::Timestamp;
use refit_client::lease::{self, Holder, LeaseLockConfig};
use refit_client::{Api, ApiError, Patch, ResourcePath, decode, retry_on_conflict};
use refit_model::Kind;
use refit_model::journal::{Batch, Journal, Phase};
use refit_model::objects::{Labels, Meta};
use refit_model::plan::{NODE_NAMESPACE, Operation};
use serde::Deserialize;
use serde_json::{Value, json};

const JOURNAL_LABEL: &str = "refit.dev/journal";
const NAME_PREFIX: &str = "refit-";
const DATA_KEY: &str = "journal.json";

/// How many finished journals a namespace keeps, and so how far back `undo` reaches. Those of one
/// batch count as one.
const HISTORY_LIMIT: usize = 20;

pub struct JournalStore<'a> {
    api: &'a Api,
}

/// A journal, and the ConfigMap that holds it.
#[derive(Debug, Clone)]
pub struct StoredJournal {
    pub id: String,
    pub namespace: String,
    pub journal: Journal,
    pub(crate) uid: String,
}

#[derive(Debug, thiserror::Error)]
pub enum JournalError {
    #[error(transparent)]
    Api(#[from] ApiError),
    #[error(
        "there is no operation {id} in namespace {namespace}; `refit status -A` lists them all"
    )]
    NotFound { id: String, namespace: String },
    #[error(
        "the journal in configmap/{name} cannot be read: {problem}; use the refit that wrote it, or a newer one"
    )]
    Unreadable { name: String, problem: String, is_finished: bool },
    #[error(
        "the journal in configmap/{name} acts beyond its namespace from outside {NODE_NAMESPACE}, so refit did not write it; delete it"
    )]
    OutOfBounds { name: String },
}

#[derive(Deserialize)]
struct ConfigMap {
    metadata: Meta,
    #[serde(default)]
    data: Labels,
}

/// The part of a journal that every format version has.
#[derive(Deserialize)]
struct PhaseOnly {
    phase: Phase,
}

impl StoredJournal {
    /// With a new ID. It is not in the cluster until [`JournalStore::create`].
    pub fn new(namespace: &str, journal: Journal) -> Self {
        Self::with_id(new_id(journal.created), namespace, journal)
    }

    /// As [`Self::new`], for an operation whose journal was deleted.
    pub fn with_id(id: String, namespace: &str, journal: Journal) -> Self {
        Self { id, namespace: namespace.to_owned(), journal, uid: String::new() }
    }

    /// The namespace that its tasks act in.
    pub fn scope(&self) -> &str {
        self.journal.acts_in.as_ref().unwrap_or(&self.namespace)
    }

    /// Its own ID, if it belongs to no batch.
    pub fn batch_id(&self) -> &str {
        self.journal.batch.as_ref().map_or(&self.id, |batch| &batch.id)
    }

    /// The name of both the ConfigMap and the Lease.
    pub(crate) fn name(&self) -> String {
        format!("{NAME_PREFIX}{}", self.id)
    }

    /// For objects that must be deleted with the journal.
    pub(crate) fn owner_reference(&self) -> Value {
        json!({"apiVersion": "v1", "kind": "ConfigMap", "name": self.name(), "uid": self.uid})
    }

    /// The journal owns the Lease, so that one left by a dead process is deleted with it.
    pub(crate) fn lease_config(&self) -> LeaseLockConfig {
        LeaseLockConfig::new(&self.namespace, &self.name()).owned_by(self.owner_reference())
    }

    fn path(&self) -> ResourcePath {
        ResourcePath::one(Kind::ConfigMap, &self.namespace, &self.name())
    }
}

impl TryFrom<ConfigMap> for StoredJournal {
    type Error = JournalError;

    fn try_from(ConfigMap { metadata, data }: ConfigMap) -> Result<Self, JournalError> {
        let text = data.get(DATA_KEY).map_or("", String::as_str);
        let unreadable = |problem: String| JournalError::Unreadable {
            name: metadata.name.clone(),
            problem,
            is_finished: serde_json::from_str(text)
                .is_ok_and(|PhaseOnly { phase }| phase.is_finished()),
        };
        let id = metadata
            .name
            .strip_prefix(NAME_PREFIX)
            .ok_or_else(|| unreadable("refit did not name it".into()))?;
        let journal = Journal::decode(text).map_err(|error| unreadable(error.to_string()))?;
        if journal.acts_beyond_its_namespace() && metadata.namespace != NODE_NAMESPACE {
            return Err(JournalError::OutOfBounds { name: metadata.name });
        }
        Ok(Self { id: id.to_owned(), journal, namespace: metadata.namespace, uid: metadata.uid })
    }
}

impl<'a> JournalStore<'a> {
    pub fn new(api: &'a Api) -> Self {
        Self { api }
    }

    pub async fn get(&self, namespace: &str, id: &str) -> Result<StoredJournal, JournalError> {
        let id = id.strip_prefix(NAME_PREFIX).unwrap_or(id);
        let address = ResourcePath::one(Kind::ConfigMap, namespace, &format!("{NAME_PREFIX}{id}"));
        let found: Option<ConfigMap> = self.api.get_if_exists(&address).await?;
        found
            .ok_or_else(|| JournalError::NotFound {
                id: id.to_owned(),
                namespace: namespace.to_owned(),
            })?
            .try_into()
    }

    /// Oldest first, with the unreadable ones ahead of all.
    pub async fn list(
        &self,
        namespace: Option<&str>,
    ) -> Result<Vec<Result<StoredJournal, JournalError>>, ApiError> {
        let address =
            ResourcePath::all(Kind::ConfigMap, namespace).with("labelSelector", JOURNAL_LABEL);
        let found: Vec<ConfigMap> = self.api.list(Kind::ConfigMap, address).await?;
        let mut records: Vec<_> = found.into_iter().map(StoredJournal::try_from).collect();
        records.sort_by_key(|record| record.as_ref().ok().map(|record| record.journal.created));
        Ok(records)
    }

    /// The journals of `record`'s batch, oldest first, or `record` alone.
    pub async fn batch_of(&self, record: &StoredJournal) -> Result<Vec<StoredJournal>, ApiError> {
        let mut members = vec![record.clone()];
        // Anyone can copy a batch into a journal, so only the namespaces that it names are part of it.
        let batch = record.journal.batch.as_ref();
        let batch = batch.filter(|batch| batch.namespaces.contains(&record.namespace));
        for namespace in batch.into_iter().flat_map(|batch| &batch.namespaces) {
            let others = self.list(Some(namespace)).await?.into_iter().flatten();
            members.extend(others.filter(|other| {
                other.journal.batch == record.journal.batch && other.uid != record.uid
            }));
        }
        members.sort_by_key(|member| member.journal.created);
        Ok(members)
    }

    /// Leaves out journals that cannot be read.
    pub async fn unfinished(
        &self,
        namespace: Option<&str>,
    ) -> Result<Vec<StoredJournal>, ApiError> {
        let records = self.list(namespace).await?.into_iter().flatten();
        Ok(records.filter(|record| !record.journal.phase.is_finished()).collect())
    }

    /// Also gives the error of each unreadable journal that may be unfinished. Nobody can tell which
    /// objects such an operation is changing.
    pub async fn maybe_unfinished(
        &self,
        namespace: &str,
    ) -> Result<Vec<Result<StoredJournal, JournalError>>, ApiError> {
        let mut records = self.list(Some(namespace)).await?;
        records.retain(|record| match record {
            Ok(record) => !record.journal.phase.is_finished(),
            Err(error) => matches!(error, JournalError::Unreadable { is_finished: false, .. }),
        });
        Ok(records)
    }

    /// Who last held the operation's lease, if anyone still does.
    pub async fn holder(&self, record: &StoredJournal) -> Result<Option<Holder>, ApiError> {
        lease::holder(self.api, &record.lease_config()).await
    }

    /// Stores a new journal, and gives `record` its ConfigMap's UID.
    pub async fn create(&self, record: &mut StoredJournal) -> Result<(), ApiError> {
        if record.namespace == NODE_NAMESPACE {
            self.api.ensure_namespace(NODE_NAMESPACE).await?;
        }
        let object = json!({
            "apiVersion": "v1",
            "kind": "ConfigMap",
            "metadata": {"name": record.name(), "labels": {JOURNAL_LABEL: record.id}},
            "data": {DATA_KEY: record.journal.encode()},
        });
        let all = ResourcePath::all(Kind::ConfigMap, Some(&record.namespace));
        let created = match self.api.create_if_absent(all, &object).await? {
            Some(created) => created,
            // The name is unique, so an earlier try of this request created it.
            None => self.api.get(&record.path()).await?,
        };
        record.uid = decode::<ConfigMap>(&created)?.metadata.uid;
        Ok(())
    }

    /// The resourceVersion precondition keeps a delayed write from overwriting a later lease holder's.
    pub(crate) async fn save(&self, record: &StoredJournal) -> Result<(), ApiError> {
        let write = || async {
            let stored: ConfigMap = self.api.get(&record.path()).await?;
            let metadata =
                json!({"uid": record.uid, "resourceVersion": stored.metadata.resource_version});
            let patch = json!({"metadata": metadata, "data": {DATA_KEY: record.journal.encode()}});
            self.api.patch(record.path(), Patch::Merge, &patch).await
        };
        retry_on_conflict(write).await.map(drop)
    }

    pub(crate) async fn delete(&self, record: &StoredJournal) -> Result<(), ApiError> {
        self.api.delete(record.path(), &record.uid).await
    }

    /// Deletes the oldest finished journals. The operator's are counted separately, so that they
    /// displace none that `undo` needs.
    pub(crate) async fn prune(&self, newest: &StoredJournal) -> Result<(), ApiError> {
        let records = self.list(Some(&newest.namespace)).await?;
        let is_prunable = |StoredJournal { journal, .. }: &&StoredJournal| {
            journal.phase.is_finished()
                && journal.saved.is_empty()
                && journal.by_operator == newest.journal.by_operator
        };
        let mut kept = BTreeSet::new();
        for record in records.iter().flatten().filter(is_prunable).rev() {
            if kept.len() < HISTORY_LIMIT {
                kept.insert(record.batch_id());
            } else if !kept.contains(record.batch_id()) {
                self.delete(record).await?;
            }
        }
        Ok(())
    }
}

/// `None` unless the operations are in waves.
pub fn new_batch(operations: &[Operation]) -> Option<Batch> {
    operations.iter().any(|operation| operation.wave.is_some()).then(|| Batch {
        id: new_id(Timestamp::now()),
        namespaces: operations.iter().map(|operation| operation.namespace.clone()).collect(),
        operations: operations.len(),
    })
}

/// The month and day, then a random suffix.
fn new_id(created: Timestamp) -> String {
    let random = std::iter::repeat_with(|| {
        fastrand::choice(*b"bcdfghjklmnpqrstvwxz2456789").map(char::from)
    })
    .take(6);
    format!("{}-{}", created.strftime("%m%d"), random.flatten().collect::<String>())
}
