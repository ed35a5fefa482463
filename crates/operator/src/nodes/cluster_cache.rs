//! A cache of the whole cluster. Pods share what they have in common, and other objects are kept
//! as JSON text.

use std::sync::{Arc, Mutex, PoisonError};

use futures::future::join_all;
use refit_client::{Api, ApiError, SnapshotLoader, Store};
use refit_model::Kind;
use refit_model::objects::{Interner, PackedPod, ParseError, trim};
use refit_model::snapshot::{Info, KINDS, Snapshot};
use serde_json::Value;
use tokio::sync::Notify;

pub(super) struct ClusterCache {
    pods: Store<Arc<PackedPod>>,
    others: Vec<(Kind, Store<Arc<str>>)>,
}

/// The cache at one moment. It is cheap to take, and can be parsed on another thread.
pub(super) struct ClusterSnapshot {
    info: Info,
    objects: Vec<Arc<str>>,
    pub pods: Vec<Arc<PackedPod>>,
}

#[derive(Debug, thiserror::Error)]
#[error("it cannot watch {}", .0.plural())]
pub(super) struct BrokenWatch(Kind);

impl ClusterCache {
    pub(super) fn new() -> Self {
        let kinds = KINDS.into_iter().filter(|kind| *kind != Kind::Pod);
        Self {
            pods: Store::of(Kind::Pod),
            others: kinds.map(|kind| (kind, Store::of(kind))).collect(),
        }
    }

    /// Never returns. It notifies `wake` when a pod starts to need room, and when a node changes.
    pub(super) async fn follow(&self, api: &Api, wake: &Notify) {
        let interner = Mutex::new(Interner::default());
        let pods = self.pods.run(
            api,
            |object| {
                let mut interner = interner.lock().unwrap_or_else(PoisonError::into_inner);
                Ok(Some(PackedPod::new(object)?.interned(&mut interner).into()))
            },
            |old, new| {
                if new.is_some_and(|pod| pod.needs_new_room(old.map(|old| &**old))) {
                    wake.notify_one();
                }
            },
        );
        let others = self.others.iter().map(|(kind, store)| {
            store.run(
                api,
                |object| pack(*kind, object),
                move |old, new| {
                    if *kind == Kind::Node && old != new {
                        wake.notify_one();
                    }
                },
            )
        });
        tokio::join!(pods, join_all(others));
    }

    /// Waits for lists that are under way. It fails if a watch is broken, unless its kind is optional.
    pub(super) async fn snapshot(&self, release: &Info) -> Result<ClusterSnapshot, BrokenWatch> {
        let mut info = Info { all_namespaces: true, ..release.clone() };
        let mut note = |kind: Kind, is_synced: bool| match (is_synced, kind.is_optional()) {
            (true, _) => Ok(info.kinds.insert(kind.name().to_owned())),
            (false, true) => Ok(info.unavailable.insert(kind.name().to_owned())),
            (false, false) => Err(BrokenWatch(kind)),
        };
        let mut objects = Vec::new();
        for (kind, store) in &self.others {
            let is_synced = store.is_synced().await;
            note(*kind, is_synced)?;
            objects.extend(if is_synced { store.all() } else { Vec::new() });
        }
        note(Kind::Pod, self.pods.is_synced().await)?;
        Ok(ClusterSnapshot { info, objects, pods: self.pods.all() })
    }
}

/// The API server's version and feature gates.
pub(super) async fn server_info(api: &Api) -> Result<Info, ApiError> {
    let mut loader = SnapshotLoader::new(api).await?;
    let _ = loader.read_feature_gates().await;
    Ok(loader.info().clone())
}

impl ClusterSnapshot {
    /// Parses everything but the pods.
    pub(super) fn parse(&self) -> Result<Snapshot, ParseError> {
        let mut snapshot = Snapshot::default();
        for text in &self.objects {
            snapshot.add(&serde_json::from_str(text)?)?;
        }
        snapshot.info = Some(self.info.clone());
        Ok(snapshot)
    }
}

/// Skips ReplicaSets that are scaled to zero. It also parses the object once, so that an unreadable
/// one is dropped here and does not fail every later snapshot.
fn pack(kind: Kind, mut object: Value) -> Result<Option<Arc<str>>, ParseError> {
    if kind == Kind::ReplicaSet
        && object["spec"]["replicas"] == 0
        && object["status"]["replicas"] == 0
    {
        return Ok(None);
    }
    trim::for_planning(kind, &mut object);
    Snapshot::default().add(&object)?;
    Ok(Some(object.to_string().into()))
}
