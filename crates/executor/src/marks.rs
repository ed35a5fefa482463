//! Finds holds, cordons and detached pods by the marks on the objects, so that none depends on its
//! journal to be seen.

use std::collections::BTreeMap;

use refit_client::{Api, ApiError, ResourcePath, decode, forbidden_as_empty};
use refit_model::Kind;
use refit_model::drain::{DETACH_MARK, LeftBehind, left_behind};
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
    /// Reads the nodes and one namespace, or with `None` all. It passes over what the caller may not list.
    pub async fn find(api: &Api, namespace: Option<&str>) -> Result<Self, ApiError> {
        let mut workloads: Vec<Workload> = Vec::new();
        for kind in Kind::WORKLOADS {
            workloads.extend(
                list(api, kind, ResourcePath::all(kind, namespace), |found: &Workload| {
                    let keys =
                        found.metadata.annotations.keys().chain(found.metadata.labels.keys());
                    keys.into_iter().any(|key| key.starts_with("refit.dev/"))
                })
                .await?,
            );
        }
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
        let drains = left_behind(&nodes.await?, &pods.await?, &workloads);
        workloads.retain(|workload| workload.metadata.annotation(HOLD_ANNOTATION).is_some());
        Ok(Self { held: workloads, drains })
    }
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
