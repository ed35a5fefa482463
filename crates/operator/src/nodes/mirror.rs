//! The whole cluster, kept current by watches and stored as text, as typed objects take many times
//! the memory.

use std::sync::Arc;

use futures::future::join_all;
use refit_client::{Api, ApiError, SnapshotLoader};
use refit_model::Kind;
use refit_model::objects::PackedPod;
use refit_model::redact::LAST_APPLIED;
use refit_model::snapshot::{Info, KINDS, Snapshot};
use serde_json::Value;
use tokio::sync::Notify;

use crate::shelf::Shelf;

pub(super) struct Mirror {
    pods: Shelf<Arc<PackedPod>>,
    others: Vec<(Kind, Shelf<Arc<str>>)>,
}

/// The mirror at one moment. It is cheap to take, and can go to another thread to be read.
pub(super) struct Picture {
    info: Info,
    objects: Vec<Arc<str>>,
    pub pods: Vec<Arc<PackedPod>>,
}

impl Mirror {
    pub(super) fn new() -> Self {
        let kinds = KINDS.into_iter().filter(|kind| *kind != Kind::Pod);
        Self {
            pods: Shelf::of(Kind::Pod),
            others: kinds.map(|kind| (kind, Shelf::of(kind))).collect(),
        }
    }

    /// It never returns. `wake` hears of pods that come to need room, and of nodes.
    pub(super) async fn follow(&self, api: &Api, wake: &Notify) {
        let pods = self.pods.follow(
            api,
            |object| Ok(Some(PackedPod::new(object)?.into())),
            |old, new| {
                if old != new && new.is_some_and(|pod| pod.is_unschedulable || pod.is_deferred) {
                    wake.notify_one();
                }
            },
        );
        let others = self.others.iter().map(|(kind, shelf)| {
            shelf.follow(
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
    pub(super) async fn picture(&self, release: &Info) -> Result<Picture, String> {
        let mut info = Info { all_namespaces: true, ..release.clone() };
        let mut note = |kind: Kind, is_current: bool| match (is_current, kind.is_optional()) {
            (true, _) => Ok(info.kinds.insert(kind.name().to_owned())),
            (false, true) => Ok(info.unavailable.insert(kind.name().to_owned())),
            (false, false) => Err(format!("it cannot watch {}", kind.plural())),
        };
        let mut objects = Vec::new();
        for (kind, shelf) in &self.others {
            let is_current = shelf.is_current().await;
            note(*kind, is_current)?;
            objects.extend(if is_current { shelf.all() } else { Vec::new() });
        }
        note(Kind::Pod, self.pods.is_current().await)?;
        Ok(Picture { info, objects, pods: self.pods.all() })
    }
}

/// The API server's version and feature gates.
pub(super) async fn release(api: &Api) -> Result<Info, ApiError> {
    let mut gatherer = SnapshotLoader::new(api).await?;
    let _ = gatherer.read_feature_gates().await;
    Ok(gatherer.info().clone())
}

impl Picture {
    /// It has no pods.
    pub(super) fn snapshot(&self) -> Result<Snapshot, String> {
        let mut snapshot = Snapshot::default();
        for text in &self.objects {
            snapshot.add(&serde_json::from_str(text).map_err(|error| error.to_string())?)?;
        }
        snapshot.info = Some(self.info.clone());
        Ok(snapshot)
    }
}

/// Leaves out what is large, or changes with no meaning. An object that cannot be read is found here,
/// where it costs only itself.
fn pack(kind: Kind, mut object: Value) -> Result<Option<Arc<str>>, String> {
    if kind == Kind::ReplicaSet
        && object["spec"]["replicas"] == 0
        && object["status"]["replicas"] == 0
    {
        return Ok(None);
    }
    let mut remove = |pointer: &str, keys: &[&str]| {
        if let Some(Value::Object(fields)) = object.pointer_mut(pointer) {
            fields.retain(|key, _| !keys.contains(&key.as_str()));
        }
    };
    remove("/metadata", &["managedFields", "resourceVersion"]);
    remove("/metadata/annotations", &[LAST_APPLIED]);
    if kind == Kind::Node {
        remove(
            "/status",
            &[
                "images",
                "addresses",
                "daemonEndpoints",
                "runtimeHandlers",
                "volumesAttached",
                "volumesInUse",
            ],
        );
        if let Some(Value::Array(conditions)) = object.pointer_mut("/status/conditions") {
            conditions.retain(|found| found["type"] == "Ready");
            conditions
                .iter_mut()
                .filter_map(Value::as_object_mut)
                .for_each(|found| _ = found.remove("lastHeartbeatTime"));
        }
    }
    Snapshot::default().add(&object)?;
    Ok(Some(object.to_string().into()))
}
