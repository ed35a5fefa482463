//! Keeps journals in ConfigMaps, beside the objects that they change.

use jiff::Timestamp;
use refit_client::lease::{self, Holder, LeaseLockConfig};
use refit_client::{Api, ApiError, Patch, ResourcePath, decode, retry_on_conflict};
use refit_model::Kind;
use refit_model::journal::{Journal, Phase};
use refit_model::objects::{Labels, Meta};
use refit_model::plan::NODE_NAMESPACE;
use serde::Deserialize;
use serde_json::json;

const JOURNAL_LABEL: &str = "refit.dev/journal";
const NAME_PREFIX: &str = "refit-";
const DATA_KEY: &str = "journal.json";

/// How many finished journals a namespace keeps, and so how far back `undo` reaches.
const KEPT: usize = 20;

pub struct JournalStore<'a> {
    api: &'a Api,
}

/// A stored journal.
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
struct Head {
    phase: Phase,
}

impl StoredJournal {
    /// The namespace that its tasks act in.
    pub fn scope(&self) -> &str {
        self.journal.acts_in.as_ref().unwrap_or(&self.namespace)
    }

    /// Of both the ConfigMap and the Lease.
    pub(crate) fn name(&self) -> String {
        format!("{NAME_PREFIX}{}", self.id)
    }

    /// The lease is owned by the journal, so that a dead holder's goes when the journal does.
    pub(crate) fn seat(&self) -> LeaseLockConfig {
        let owner =
            json!({"apiVersion": "v1", "kind": "ConfigMap", "name": self.name(), "uid": self.uid});
        LeaseLockConfig::new(&self.namespace, &self.name()).owned_by(owner)
    }

    fn address(&self) -> ResourcePath {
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
            is_finished: serde_json::from_str(text).is_ok_and(|Head { phase }| phase.is_finished()),
        };
        let id = metadata
            .name
            .strip_prefix(NAME_PREFIX)
            .ok_or_else(|| unreadable("refit did not name it".into()))?;
        let journal = Journal::decode(text).map_err(unreadable)?;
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

    /// Of those that can be read.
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
        lease::holder(self.api, &record.seat()).await
    }

    pub(crate) async fn create(
        &self,
        namespace: &str,
        journal: Journal,
    ) -> Result<StoredJournal, ApiError> {
        self.create_as(&new_id(journal.created), namespace, journal).await
    }

    /// For an operation whose journal was deleted.
    pub async fn create_as(
        &self,
        id: &str,
        namespace: &str,
        journal: Journal,
    ) -> Result<StoredJournal, ApiError> {
        if namespace == NODE_NAMESPACE {
            self.api.ensure_namespace(NODE_NAMESPACE).await?;
        }
        let mut record = StoredJournal {
            id: id.to_owned(),
            namespace: namespace.to_owned(),
            journal,
            uid: String::new(),
        };
        let object = json!({
            "apiVersion": "v1",
            "kind": "ConfigMap",
            "metadata": {"name": record.name(), "labels": {JOURNAL_LABEL: record.id}},
            "data": {DATA_KEY: record.journal.encode()},
        });
        let all = ResourcePath::all(Kind::ConfigMap, Some(namespace));
        let created = match self.api.create_if_absent(all, &object).await? {
            Some(created) => created,
            // The name is ours alone, so an earlier try landed.
            None => self.api.get(&record.address()).await?,
        };
        record.uid = decode::<ConfigMap>(&created)?.metadata.uid;
        Ok(record)
    }

    /// Names the version that it replaces, so a write that was long on its way cannot land over a
    /// later holder's.
    pub(crate) async fn save(&self, record: &StoredJournal) -> Result<(), ApiError> {
        let write = || async {
            let stored: ConfigMap = self.api.get(&record.address()).await?;
            let metadata =
                json!({"uid": record.uid, "resourceVersion": stored.metadata.resource_version});
            let patch = json!({"metadata": metadata, "data": {DATA_KEY: record.journal.encode()}});
            self.api.patch(record.address(), Patch::Merge, &patch).await
        };
        retry_on_conflict(write).await.map(drop)
    }

    pub(crate) async fn delete(&self, record: &StoredJournal) -> Result<(), ApiError> {
        self.api.delete(record.address(), &record.uid).await
    }

    /// The operator's journals are counted apart, so that they push out none that `undo` needs.
    pub(crate) async fn prune(&self, newest: &StoredJournal) -> Result<(), ApiError> {
        let records = self.list(Some(&newest.namespace)).await?;
        let is_spent = |StoredJournal { journal, .. }: &&StoredJournal| {
            journal.phase.is_finished()
                && journal.saved.is_empty()
                && journal.by_operator == newest.journal.by_operator
        };
        for old in records.iter().flatten().filter(is_spent).rev().skip(KEPT) {
            self.delete(old).await?;
        }
        Ok(())
    }
}

/// The day, for people, and enough randomness never to collide.
fn new_id(created: Timestamp) -> String {
    let random = std::iter::repeat_with(|| {
        fastrand::choice(*b"bcdfghjklmnpqrstvwxz2456789").map(char::from)
    })
    .take(6);
    format!("{}-{}", created.strftime("%m%d"), random.flatten().collect::<String>())
}
