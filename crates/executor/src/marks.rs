//! Finds holds, cordons and detached pods by their annotations, so that they are found even when
//! their journal has been deleted.

use std::collections::BTreeMap;
use std::time::Duration;

use refit_client::{Api, ApiError, ResourcePath, decode, forbidden_as_empty};
use refit_model::Kind;
use refit_model::drain::{DETACH_MARK, LeftBehind, add_held_node_pools, left_behind};
use refit_model::karpenter::NodePool;
use refit_model::objects::{Node, Pod, Workload};
use refit_model::resize::HOLD_ANNOTATION;
use serde::de::DeserializeOwned;

pub struct Marks {
    /// Workloads whose rollouts are held.
    pub held: Vec<Workload>,
    /// By operation ID.
    pub drains: BTreeMap<String, LeftBehind>,
}

impl Marks {
    /// Reads the nodes and one namespace, or all for `None`. Skips what the caller may not list.
    pub async fn find(api: &Api, namespace: Option<&str>) -> Result<Self, ApiError> {
        let mut workloads = marked_workloads(api, namespace).await?;
        let nodes = list(api, Kind::Node, ResourcePath::all(Kind::Node, None), |node: &Node| {
            node.metadata.annotations.keys().any(|key| key.starts_with("refit.dev/"))
        });
        let pods = list(
            api,
            Kind::Pod,
            ResourcePath::all(Kind::Pod, namespace).metadata_only(),
            |pod: &Pod| {
                pod.metadata.annotation(DETACH_MARK).is_some() || pod.metadata.is_terminating()
            },
        );
        let mut drains = left_behind(&nodes.await?, &pods.await?, &workloads);
        add_held_node_pools(&mut drains, &node_pools(api).await?, jiff::Timestamp::now());
        workloads.retain(is_held);
        Ok(Self { held: workloads, drains })
    }

    /// Only the held workloads, which takes no list of nodes or pods.
    pub async fn held(api: &Api, namespace: Option<&str>) -> Result<Vec<Workload>, ApiError> {
        Ok(marked_workloads(api, namespace).await?.into_iter().filter(is_held).collect())
    }
}

/// Empty if Karpenter is not installed, or its API is down, as when its conversion webhook is.
async fn node_pools(api: &Api) -> Result<Vec<NodePool>, ApiError> {
    let api = api.retrying_unavailable_for(Duration::from_secs(1));
    let path = ResourcePath::all(Kind::NodePool, None);
    match list(&api, Kind::NodePool, path, |_: &NodePool| true).await {
        Err(error) if error.is_not_found() || error.is_unavailable() => Ok(Vec::new()),
        listed => listed,
    }
}

fn is_held(workload: &Workload) -> bool {
    workload.metadata.annotation(HOLD_ANNOTATION).is_some()
}

async fn marked_workloads(api: &Api, namespace: Option<&str>) -> Result<Vec<Workload>, ApiError> {
    let is_marked = |Workload { metadata, .. }: &Workload| {
        metadata
            .annotations
            .keys()
            .chain(metadata.labels.keys())
            .any(|key| key.starts_with("refit.dev/"))
    };
    let mut workloads = Vec::new();
    for kind in Kind::WORKLOADS {
        workloads.extend(list(api, kind, ResourcePath::all(kind, namespace), is_marked).await?);
    }
    Ok(workloads)
}

/// Keeps only the marked objects in memory.
async fn list<T: DeserializeOwned>(
    api: &Api,
    kind: Kind,
    address: ResourcePath,
    is_marked: impl Fn(&T) -> bool,
) -> Result<Vec<T>, ApiError> {
    let mut marked = Vec::new();
    let take = |item| decode(&item).map(|object| marked.extend(Some(object).filter(&is_marked)));
    forbidden_as_empty(api.for_each(Some(kind), address, take).await)?;
    Ok(marked)
}
