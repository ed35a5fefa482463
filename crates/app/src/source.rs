//! Where a plan's input comes from, and how a whole cluster is read from there.

use std::path::Path;

use refit_client::{Api, ApiError, SnapshotLoader};
use refit_engine::PodTable;
use refit_model::Kind;
use refit_model::objects::Pod;
use refit_model::snapshot::Snapshot;
use refit_planner::scheduling::Cluster;

#[derive(Clone, Copy)]
pub enum Source<'a> {
    Live(&'a Api),
    /// A snapshot: a file, a folder, or `-` for standard input.
    File(&'a Path),
}

#[derive(Debug, thiserror::Error)]
pub enum LoadError {
    #[error(transparent)]
    Api(#[from] ApiError),
    #[error(transparent)]
    File(#[from] refit_files::Error),
}

/// How much of each pod is kept in memory.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum PodDetail {
    /// Only what scheduling reads, which is far less.
    Interned,
    Whole,
}

/// Reads every kind that scheduling and drains depend on. The scheduler's settings are left at
/// their defaults.
///
/// A caller who may not list pods everywhere gets only `own_namespace`. No placement can be
/// predicted from that, but the pod in question is still found.
pub async fn load_cluster(
    source: Source<'_>,
    own_namespace: &str,
    detail: PodDetail,
) -> Result<Cluster, LoadError> {
    load_cluster_with(source, own_namespace, detail, |_| {}).await
}

/// As [`load_cluster`], and shows each pod to `inspect` before it is interned.
pub async fn load_cluster_with(
    source: Source<'_>,
    own_namespace: &str,
    detail: PodDetail,
    mut inspect: impl FnMut(&Pod),
) -> Result<Cluster, LoadError> {
    let mut pods = PodTable::default();
    let take = |snapshot: &mut Snapshot, pod| match detail {
        PodDetail::Whole => snapshot.assume_pod(pod),
        PodDetail::Interned => {
            inspect(&pod);
            snapshot.pod_samples.add(&pod);
            pods.insert(pod);
        }
    };
    let snapshot = match source {
        Source::File(path) if detail == PodDetail::Whole => refit_files::read_snapshot(path)?,
        Source::File(path) => refit_files::read_snapshot_with(path, take)?,
        Source::Live(api) => {
            let mut loader = SnapshotLoader::new(api).await?;
            let scope = (!loader.may_list_everywhere(Kind::Pod).await?).then_some(own_namespace);
            loader.read_everything(scope, take).await?
        }
    };
    Ok(Cluster { snapshot, pods, ..Cluster::default() })
}
