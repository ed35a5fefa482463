//! Reads what a plan for an operator's custom resource needs.

use std::collections::BTreeMap;

use refit_client::{Api, ApiError, forbidden_as_empty, list_custom_resources};
use refit_executor::StoredJournal;
use refit_model::operated::{Adapter, Adapters, CustomResource, SizeChange};
use refit_model::plan::Plan;
use refit_model::{Kind, Task};
use refit_planner::operated::{self, ExpandRequest, ResizeRequest, ResourceTarget};
use refit_planner::{Target, expand, resize};

use crate::Planning;

/// The resources of the kinds that these journals change, as far as they can be read.
pub(crate) async fn read_changed_resources(
    api: &Api,
    records: &[&StoredJournal],
) -> Vec<CustomResource> {
    let mut kinds = BTreeMap::new();
    for record in records {
        for task in &record.journal.tasks {
            let Task::Operated(task) = task else { continue };
            let resource = task.resource();
            if let Some(adapter) = Adapters::default().find(&resource.api_version, &resource.kind) {
                kinds.insert((record.scope().to_owned(), adapter.id()), adapter);
            }
        }
    }
    let mut resources = Vec::new();
    for ((namespace, _), adapter) in kinds {
        let listed = list_custom_resources(api, adapter, Some(namespace.as_str())).await;
        resources.extend(listed.unwrap_or_default());
    }
    resources
}

/// What a task of any kind changes in the `resources`.
pub(crate) fn size_changes(task: &Task, resources: &[CustomResource]) -> Vec<SizeChange> {
    let Task::Operated(task) = task else { return Vec::new() };
    task.size_changes(resources)
}

impl Planning<'_> {
    /// Adds the resources of the `named` kinds, and of those that may own one of the `targets`.
    pub async fn load_resources(
        &mut self,
        namespace: Option<&str>,
        named: impl IntoIterator<Item = &'static Adapter>,
        targets: &[Target],
    ) -> Result<(), ApiError> {
        let Some(loader) = &self.loader else { return Ok(()) };
        let owners =
            operated::adapters_of(&self.snapshot, targets).into_iter().map(|it| (it, false));
        let kinds = owners.chain(named.into_iter().map(|adapter| (adapter, true)));
        let kinds: BTreeMap<_, _> = kinds.map(|kind| (kind.0.id(), kind)).collect();
        for (adapter, is_named) in kinds.into_values() {
            let added = loader.add_custom_resources(&mut self.snapshot, adapter, namespace).await;
            // A workload whose owner may not be read is treated as an unknown operator's.
            if is_named { added } else { forbidden_as_empty(added) }?;
        }
        Ok(())
    }

    /// With `suspends_sync`, [`crate::review_sources`] suspends the tool or blocks the plan.
    async fn note_tolerated_drift(
        &mut self,
        targets: impl Iterator<Item = &ResourceTarget>,
        suspends_sync: bool,
    ) {
        let Some(loader) = &self.loader else { return };
        for target in targets {
            if let Some(component) = target.find(&self.snapshot)
                && (suspends_sync || loader.tolerates_drift_of(component.resource).await)
            {
                self.snapshot.drift_tolerated.insert(target.object.clone());
            }
        }
    }

    /// Call it before [`Self::resize`].
    pub async fn resize_resources(
        &mut self,
        requests: &[ResizeRequest],
        options: resize::Options,
        writes_source: bool,
        suspends_sync: bool,
    ) -> Result<Plan, ApiError> {
        if let Some(loader) = self.loader.as_mut().filter(|_| !requests.is_empty()) {
            // Replaced pods may land on any node, so the simulation needs the whole cluster.
            if loader.may_list_everywhere(Kind::Pod).await? {
                loader.widen_to_cluster(&mut self.snapshot).await?;
            }
            let questions = operated::node_questions(&self.snapshot, requests);
            loader.answer(&mut self.snapshot, questions).await?;
        }
        self.note_tolerated_drift(requests.iter().map(|request| &request.target), suspends_sync)
            .await;
        Ok(operated::resize(&self.snapshot, requests, options, writes_source))
    }

    pub async fn expand_resources(
        &mut self,
        requests: &[ExpandRequest],
        options: expand::Options,
        suspends_sync: bool,
    ) -> Plan {
        let claims: Vec<_> = requests.iter().flat_map(|it| it.claims(&self.snapshot)).collect();
        if !claims.is_empty() {
            self.ask_kubelets(&expand::node_questions(&self.snapshot, &claims)).await;
        }
        self.note_tolerated_drift(requests.iter().map(|request| &request.target), suspends_sync)
            .await;
        operated::expand(&self.snapshot, requests, options)
    }
}
