//! Reads what advice on sizes is drawn from, which is also all that a plan of that advice needs.

use refit_client::{Api, ApiError, SnapshotLoader, list_custom_resources, served_adapters};
use refit_model::Kind;
use refit_planner::expand;

use crate::{LoadError, Needs, Planning, Source};

/// A snapshot of the whole cluster does not have these.
const EXTRA_KINDS: [Kind; 3] = [Kind::Job, Kind::CronJob, Kind::ControllerRevision];

impl<'a> Planning<'a> {
    /// Only pods and the kinds of the `targets` must be readable. With no namespace it reads the
    /// whole cluster, as advice on nodes needs it.
    pub async fn for_advice(
        source: Source<'a>,
        namespace: Option<&str>,
        targets: &[Kind],
    ) -> Result<Self, LoadError> {
        let needs = Needs::resize(targets.iter().copied())
            .with_owners()
            .with_optional(expand::KINDS.into_iter().chain(EXTRA_KINDS).chain([Kind::Node]));
        let Source::Live(api) = source else {
            return Self::load(source, [namespace], &needs).await;
        };
        let whole = if namespace.is_none() { Self::of_whole_cluster(api).await? } else { None };
        let mut planning = match whole {
            Some(planning) => planning,
            None => Self::from_cluster(api, [namespace], &needs).await?,
        };
        for adapter in served_adapters(api).await? {
            match list_custom_resources(api, adapter, namespace).await {
                // Its workloads are then treated as an unknown operator's.
                Err(error) if error.is_forbidden() || error.is_unavailable() => {}
                listed => planning.snapshot.custom_resources.extend(listed?),
            }
        }
        Ok(planning)
    }

    /// `None` if the caller may not list every namespace's pods.
    async fn of_whole_cluster(api: &'a Api) -> Result<Option<Self>, ApiError> {
        let mut loader = SnapshotLoader::new(api).await?;
        if !loader.may_list_everywhere(Kind::Pod).await? {
            return Ok(None);
        }
        let mut snapshot = loader.read_cluster().await?;
        loader.read_into(&mut snapshot, &EXTRA_KINDS, &[], None).await?;
        Ok(Some(Self { snapshot, loader: Some(loader), is_widened: true }))
    }
}
