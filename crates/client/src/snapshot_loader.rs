//! Reads what a plan needs from a live cluster, as far as the caller's rights go.

use std::collections::BTreeSet;
use std::sync::Mutex;
use std::time::Duration;

use futures::{StreamExt, TryStreamExt, stream};
use refit_model::objects::Pod;
use refit_model::progress::{Progress, Unit};
use refit_model::snapshot::{Info, KINDS, NodeQuestions, Snapshot};
use refit_model::{Features, Kind, ObjectRef};
use serde_json::Value;

use crate::api::{Api, ApiError, ResourcePath, decode};
use crate::kubelet_access::Kubelets;
use crate::{kubelet, lock};

/// For more nodes than this, one list of everything is cheaper than a request for each.
const FEW_NODES: usize = 40;
pub const AT_ONCE: usize = 16;

pub struct SnapshotLoader<'a> {
    pub api: &'a Api,
    info: Info,
    /// Kinds that were refused in some namespace.
    refused: BTreeSet<Kind>,
    /// `None` once every namespace has been read.
    namespaces: Option<BTreeSet<String>>,
}

impl<'a> SnapshotLoader<'a> {
    pub async fn new(api: &'a Api) -> Result<Self, ApiError> {
        let version: Value = api.get(&ResourcePath::of("/version")).await?;
        let server_version = version["gitVersion"].as_str().unwrap_or_default().to_owned();
        let info = Info { server_version, ..Info::default() };
        Ok(Self { api, info, refused: BTreeSet::new(), namespaces: Some(BTreeSet::new()) })
    }

    pub fn info(&self) -> &Info {
        &self.info
    }

    pub async fn may_list_everywhere(&self, kind: Kind) -> Result<bool, ApiError> {
        match self.api.get::<Value>(&ResourcePath::all(kind, None).with("limit", 1)).await {
            Err(error) if error.is_forbidden() => Ok(false),
            listed => listed.map(|_| true),
        }
    }

    /// Hands each object of a kind to `take`. Returns whether the caller may list them.
    pub async fn read(
        &mut self,
        kind: Kind,
        namespace: Option<&str>,
        mut take: impl FnMut(Value),
    ) -> Result<bool, ApiError> {
        let (api, mut result) = (self.api_for(kind), Ok(()));
        let progress = Progress::new(kind.plural().to_owned(), Unit::Objects);
        for version in kind.api_versions() {
            let path = ResourcePath::resource(
                version,
                kind.plural(),
                namespace.filter(|_| kind.is_namespaced()),
            );
            result = api
                .for_each(Some(kind), path, |item| {
                    progress.add(1);
                    take(item);
                    Ok(())
                })
                .await;
            if !result.as_ref().is_err_and(ApiError::is_not_found) {
                break;
            }
        }
        Ok(self.record(kind, namespace, result)?.is_none())
    }

    pub async fn read_cluster(&mut self) -> Result<Snapshot, ApiError> {
        self.read_everything(None, Snapshot::assume_pod).await
    }

    /// Replaces a snapshot of some namespaces with one of the whole cluster.
    pub async fn widen_to_cluster(&mut self, snapshot: &mut Snapshot) -> Result<(), ApiError> {
        snapshot.keep_only_extras();
        self.read_kinds(snapshot, None, Snapshot::assume_pod).await
    }

    /// A snapshot of every kind, with the pods handed over as they come.
    pub async fn read_everything(
        &mut self,
        namespace: Option<&str>,
        take_pod: impl FnMut(&mut Snapshot, Pod),
    ) -> Result<Snapshot, ApiError> {
        let mut snapshot = Snapshot::default();
        self.read_kinds(&mut snapshot, namespace, take_pod).await?;
        Ok(snapshot)
    }

    async fn read_kinds(
        &mut self,
        snapshot: &mut Snapshot,
        namespace: Option<&str>,
        mut take_pod: impl FnMut(&mut Snapshot, Pod),
    ) -> Result<(), ApiError> {
        let mut outcome = Ok(());
        for kind in KINDS {
            let take = |object: Value| match kind {
                _ if outcome.is_err() => {}
                Kind::Pod => outcome = decode(&object).map(|pod| take_pod(snapshot, pod)),
                _ => outcome = add(snapshot, &object),
            };
            self.read(kind, namespace, take).await?;
        }
        let _ = self.read_feature_gates().await;
        snapshot.info = Some(self.info.clone());
        outcome
    }

    /// The API server's gates stand in for the scheduler's, which are rarely set apart from them.
    /// They are in its metrics, so most callers may not read them, and then the release's defaults hold.
    pub async fn read_feature_gates(&mut self) -> Result<(), ApiError> {
        let metrics = self.api.get_text(&ResourcePath::of("/metrics")).await?;
        let gates = metrics.lines().filter_map(|line| {
            line.strip_prefix("kubernetes_feature_enabled{name=\"")?.split_once('"')
        });
        let relevant = gates.filter(|(name, _)| Features::gate_names().any(|known| known == *name));
        self.info.feature_gates =
            relevant.map(|(name, rest)| (name.to_owned(), rest.ends_with(" 1"))).collect();
        Ok(())
    }

    /// Reads the namespaced `kinds` into a snapshot. The `required` ones must be readable.
    pub async fn read_into(
        &mut self,
        snapshot: &mut Snapshot,
        kinds: &[Kind],
        required: &[Kind],
        namespace: Option<&str>,
    ) -> Result<(), ApiError> {
        let shared = Mutex::new(&mut *snapshot);
        let progress = Progress::new("the cluster".to_owned(), Unit::Objects);
        let lists = kinds.iter().map(async |kind| {
            let (api, path) = (self.api_for(*kind), ResourcePath::all(*kind, namespace));
            api.for_each(Some(*kind), path, |object| {
                progress.add(1);
                add(&mut lock(&shared), &object)
            })
            .await
        });
        for (kind, added) in kinds.iter().zip(futures::future::join_all(lists).await) {
            if let Some(refusal) =
                self.record(*kind, namespace, added)?.filter(|_| required.contains(kind))
            {
                return Err(refusal);
            }
        }
        snapshot.info = Some(self.info.clone());
        Ok(())
    }

    /// Adds the objects of that name in any namespace, if the caller may look for them.
    pub async fn add_namesakes(&self, snapshot: &mut Snapshot, kind: Kind, name: &str) {
        let path =
            ResourcePath::all(kind, None).with("fieldSelector", format!("metadata.name={name}"));
        let _ = self.api.for_each(Some(kind), path, |object| add(snapshot, &object)).await;
    }

    /// An optional API is retried only briefly, and not at all once its group was found to be down.
    fn api_for(&self, kind: Kind) -> Api {
        let is_down = |other: &Kind| self.info.unavailable.contains(other.name());
        if KINDS.iter().any(|other| other.group() == kind.group() && is_down(other)) {
            self.api.retrying_unavailable_for(Duration::ZERO)
        } else if kind.is_optional() {
            self.api.retrying_unavailable_for(Duration::from_secs(1))
        } else {
            self.api.clone()
        }
    }

    /// Records whether a kind could be read. A refusal is returned in `Ok`, as most are not fatal.
    fn record(
        &mut self,
        kind: Kind,
        namespace: Option<&str>,
        result: Result<(), ApiError>,
    ) -> Result<Option<ApiError>, ApiError> {
        match result {
            Err(refusal)
                if refusal.is_forbidden() || (refusal.is_unavailable() && kind.is_optional()) =>
            {
                self.info
                    .unavailable
                    .extend(refusal.is_unavailable().then(|| kind.name().to_owned()));
                self.refused.insert(kind);
                self.info.kinds.remove(kind.name());
                return Ok(Some(refusal));
            }
            // A kind that is not installed has no objects.
            Err(error) if !error.is_not_found() => return Err(error),
            _ => {}
        }
        if !self.refused.contains(&kind) {
            self.info.kinds.insert(kind.name().to_owned());
        }
        match (kind, namespace, &mut self.namespaces) {
            (Kind::Pod, Some(namespace), Some(read)) => drop(read.insert(namespace.to_owned())),
            (Kind::Pod, None, all) => (*all, self.info.all_namespaces) = (None, true),
            _ => {}
        }
        Ok(None)
    }

    /// Adds the nodes that a planner asks about, the pods on them, and what their kubelets know.
    pub async fn answer(
        &mut self,
        snapshot: &mut Snapshot,
        mut questions: NodeQuestions,
    ) -> Result<(), ApiError> {
        let added =
            self.select(snapshot, Kind::Node, "metadata.name", &questions.room, |_| true).await;
        self.record(Kind::Node, None, added)?;

        if let Some(read) = &self.namespaces {
            let is_new = |pod: &Value| !read.contains(&ObjectRef::of(pod).namespace);
            match self.select(snapshot, Kind::Pod, "spec.nodeName", &questions.room, is_new).await {
                Ok(()) => self.info.all_namespaces = true,
                Err(error) if error.is_forbidden() => {}
                Err(error) => return Err(error),
            }
        }
        let with_swap = snapshot
            .nodes
            .iter()
            .filter(|(name, node)| node.has_swap() && questions.room.contains(*name));
        questions.kubelet_settings.extend(with_swap.map(|(name, _)| name.clone()));
        self.ask_kubelets(&questions).await;
        snapshot.info = Some(self.info.clone());
        Ok(())
    }

    /// Whatever cannot be read stays unknown, and the plan says so.
    pub async fn ask_kubelets(&mut self, questions: &NodeQuestions) {
        let (api, kubelets) = (self.api, &Kubelets::new(self.api));
        let settings = stream::iter(&questions.kubelet_settings).map(|node| async move {
            kubelet::settings(kubelets, node).await.map(|settings| (node.clone(), settings))
        });
        let settings: Vec<_> = settings.buffer_unordered(AT_ONCE).collect().await;
        self.info.kubelets.extend(settings.into_iter().flatten());

        let summaries =
            stream::iter(&questions.memory_use).map(|node| kubelet::memory_use(kubelets, node));
        let summaries: Vec<_> = summaries.buffer_unordered(AT_ONCE).collect().await;
        if summaries.iter().any(Option::is_none) {
            let namespaces = self
                .namespaces
                .as_ref()
                .map_or(vec![None], |read| read.iter().map(|name| Some(&**name)).collect());
            for namespace in namespaces {
                self.info
                    .memory_use
                    .extend(kubelet::working_sets(api, namespace).await.unwrap_or_default());
            }
        }
        // A kubelet reports on every namespace, and a snapshot of one must not name the others' pods.
        let is_covered = |key: &str| {
            self.namespaces
                .as_ref()
                .is_none_or(|read| read.contains(key.split('/').next().unwrap_or_default()))
        };
        let covered: Vec<_> =
            summaries.into_iter().flatten().flatten().filter(|(pod, _)| is_covered(pod)).collect();
        let volumes =
            stream::iter(&questions.volume_use).map(|node| kubelet::volume_use(kubelets, node));
        let mut volumes = volumes.buffer_unordered(AT_ONCE).concat().await;
        volumes.retain(|(claim, _)| is_covered(claim));
        self.info.memory_use.extend(covered);
        self.info.volume_use.extend(volumes);
    }

    /// Adds the objects whose `field` names one of the nodes, if they are new to the snapshot.
    async fn select(
        &self,
        snapshot: &mut Snapshot,
        kind: Kind,
        field: &str,
        nodes: &BTreeSet<String>,
        is_new: impl Fn(&Value) -> bool,
    ) -> Result<(), ApiError> {
        let (all, pointer) =
            (ResourcePath::all(kind, None), format!("/{}", field.replace('.', "/")));
        let mut take = |object: Value| {
            let node = object.pointer(&pointer).and_then(Value::as_str).unwrap_or_default();
            if nodes.contains(node) && is_new(&object) { add(snapshot, &object) } else { Ok(()) }
        };
        if nodes.len() > FEW_NODES {
            return self.api.for_each(Some(kind), all, take).await;
        }
        let lists = nodes.iter().map(|node| {
            self.api.list(kind, all.clone().with("fieldSelector", format!("{field}={node}")))
        });
        let mut lists = stream::iter(lists).buffered(AT_ONCE);
        while let Some(objects) = lists.try_next().await? {
            objects.into_iter().try_for_each(&mut take)?;
        }
        Ok(())
    }
}

fn add(snapshot: &mut Snapshot, object: &Value) -> Result<(), ApiError> {
    let named = |problem| ApiError::Malformed(format!("{}: {problem}", ObjectRef::of(object)));
    snapshot.add(object).map_err(named)
}
