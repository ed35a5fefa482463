//! Finds the changes of refit's that the cluster has and their source does not.

use std::collections::BTreeSet;

use refit_client::Api;
use refit_executor::{JournalStore, StoredJournal, edits_of};
use refit_model::gitops::LiveChange;
use refit_model::plan::{Finding, Plan};
use refit_model::resize::EditState;
use refit_model::{Code, ObjectRef};

use super::read_provenances;
use crate::operated::{read_changed_resources, size_changes};

pub struct Uncommitted {
    pub change: LiveChange,
    /// The operation's ID.
    pub operation: String,
    /// Where to commit it.
    pub source: String,
}

/// `records` are oldest first.
pub async fn uncommitted(api: &Api, records: &[&StoredJournal]) -> Vec<Uncommitted> {
    let resources = read_changed_resources(api, records).await;
    let (mut changes, mut changed_later) = (Vec::new(), BTreeSet::new());
    let by_users = records.iter().filter(|it| it.journal.is_applied() && !it.journal.by_operator);
    for record in by_users.rev() {
        let mut own = record.journal.live_changes(record.scope());
        if own.iter().any(LiveChange::is_pods_only) {
            for (edit, state) in edits_of(api, record).await {
                // A pod that has started since has the old size, which counts as a change.
                let is_live = state == Some(EditState::InEffect)
                    || (state == Some(EditState::Changed) && !changed_later.contains(&edit.object));
                own.retain(|it| is_live || !it.is_pods_only() || *it.object() != edit.object);
            }
        }
        for task in &record.journal.tasks {
            own.extend(size_changes(task, &resources).into_iter().map(LiveChange::Resource));
        }
        changed_later.extend(own.iter().map(|change| change.object().clone()));
        changes.extend(own.into_iter().rev().map(|change| (&record.id, change)));
    }
    let objects = changes.iter().map(|(_, change)| change.object().clone()).collect();
    let provenances = read_provenances(api, &objects, &resources).await;
    let lacking = changes.into_iter().rev().filter_map(|(id, change)| {
        let provenance = provenances.get(change.object()).filter(|it| it.lacks(&change))?;
        let source = provenance.location().unwrap_or(provenance.deployer()?.to_string());
        Some(Uncommitted { change, operation: id.clone(), source })
    });
    lacking.collect()
}

/// For a plan that compares manifests with templates, and so cannot see pods that were resized alone.
pub async fn warn_of_uncommitted(api: &Api, plan: &mut Plan) {
    let unchanged = plan.changes.iter().filter(|change| change.is_empty());
    let objects: BTreeSet<&ObjectRef> = unchanged.map(|change| change.object()).collect();
    for namespace in objects.iter().map(|it| &it.namespace).collect::<BTreeSet<_>>() {
        let listed = JournalStore::new(api).list(Some(namespace)).await.unwrap_or_default();
        let records: Vec<_> = listed.iter().flatten().collect();
        for Uncommitted { change, operation, source } in uncommitted(api, &records).await {
            if change.is_pods_only() && objects.contains(change.object()) {
                let message = format!("its pods have a size that the manifest lacks: {change}");
                let fix = format!(
                    "commit it to {source}; or take it back with `refit undo {operation} -n {namespace}`"
                );
                let finding = Finding::new(Code::Uncommitted, change.object().clone(), message);
                plan.findings.warnings.push(finding.fix(fix));
            }
        }
    }
}
