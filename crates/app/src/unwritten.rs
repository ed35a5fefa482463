//! The edits that sources need for what earlier operations have done, such as one that was killed.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;

use refit_client::{Api, ApiError, forbidden_as_empty};
use refit_executor::{JournalStore, StoredJournal};
use refit_model::journal::Phase;
use refit_model::resize::Edit;
use refit_model::snapshot::Snapshot;
use refit_model::source_edit::{FieldValue, SourceEdit};
use refit_model::{Kind, ObjectRef, Task, expand};
use refit_planner::{Target, resize};
use serde_json::Value;

/// The operations in one namespace, or in all, whose change the cluster has. Oldest first.
pub async fn applied_operations(
    api: &Api,
    namespace: Option<&str>,
) -> Result<Vec<StoredJournal>, ApiError> {
    let records = forbidden_as_empty(JournalStore::new(api).list(namespace).await)?;
    Ok(records.into_iter().flatten().filter(|record| record.journal.is_applied()).collect())
}

/// Adds to `edits` those of the operations' changes that nobody has overwritten since. A field that
/// is in both accepts a source that still has the value from before them. `records` are oldest first.
pub fn with_unwritten(
    snapshot: &Snapshot,
    edits: Vec<SourceEdit>,
    records: &[StoredJournal],
) -> Vec<SourceEdit> {
    let key = |edit: &SourceEdit| (edit.object.clone(), edit.path.clone());
    let mut all: BTreeMap<_, _> = edits.into_iter().map(|edit| (key(&edit), edit)).collect();
    let is_kept =
        |it: &&StoredJournal| !matches!(it.journal.phase, Phase::RollingBack | Phase::RolledBack);
    for record in records.iter().filter(is_kept).rev() {
        let tasks = record.journal.tasks.iter().rev();
        for Made { mut edit, old, is_pods_only } in
            tasks.flat_map(|it| made_by(snapshot, record.scope(), it))
        {
            let is_to_come = edit.from == old && (is_pods_only || !record.journal.is_applied());
            match all.entry(key(&edit)) {
                Entry::Occupied(mut later) => {
                    let SourceEdit { from, earlier, .. } = later.get_mut();
                    if earlier.last().unwrap_or(from).as_ref() == Some(&edit.to) {
                        earlier.push(old);
                    }
                }
                Entry::Vacant(place) if is_to_come || edit.from.as_ref() == Some(&edit.to) => {
                    edit.earlier.push(old);
                    place.insert(edit);
                }
                Entry::Vacant(_) => {}
            }
        }
    }
    all.into_values().collect()
}

/// By workload or claim. A request and its autoscaler's target are written together or not at all.
pub fn by_workload(
    snapshot: &Snapshot,
    edits: Vec<SourceEdit>,
) -> BTreeMap<ObjectRef, Vec<SourceEdit>> {
    let scaled_by = |ObjectRef { kind, namespace, name }: &ObjectRef| {
        let all = snapshot.horizontal_autoscalers.iter();
        let hpa = all
            .filter(|_| kind == Kind::HorizontalPodAutoscaler.name())
            .find(|it| it.metadata.is(namespace, name))?;
        let mut near = snapshot.workloads.iter().filter(|it| it.metadata.namespace == *namespace);
        Some(near.find(|it| hpa.targets(it.kind, &it.metadata.name))?.object())
    };
    let mut groups = BTreeMap::<_, Vec<_>>::new();
    for edit in edits {
        groups
            .entry(scaled_by(&edit.object).unwrap_or(edit.object.clone()))
            .or_default()
            .push(edit);
    }
    groups
}

/// A field that a task has set.
struct Made {
    /// From the live value to the task's.
    edit: SourceEdit,
    old: Option<FieldValue>,
    is_pods_only: bool,
}

fn made_by(snapshot: &Snapshot, namespace: &str, task: &Task) -> Vec<Made> {
    let target =
        |kind, name: &str| Target { kind, namespace: namespace.to_owned(), name: name.to_owned() };
    let grown = |kind, name: &str, key: &String, growth: &expand::Growth| {
        let (target, sizes) = (target(kind, name), [(key.clone(), growth.to)].into());
        let edit = refit_planner::expand::Request { target, sizes }.source_edits(snapshot).pop()?;
        Some(Made { edit, old: Some(growth.from.into()), is_pods_only: false })
    };
    let resized = |Edit { object, kind, pods_only, fields, targets, .. }| {
        let made = |edit, old| Made { edit, old, is_pods_only: pods_only };
        let sizes = fields.iter().filter_map(|field| {
            let sizes = [(field.container.as_str(), field.field, field.to)].into_iter().collect();
            let edit = resize::Request::new(target(kind, &object.name), sizes)
                .source_edits(snapshot)
                .pop()?;
            Some(made(edit, field.from.map(FieldValue::from)))
        });
        let targets = targets.iter().filter_map(|moved| {
            let edit =
                resize::hpa_edits(snapshot, namespace, &object.name, std::slice::from_ref(moved))
                    .pop()?;
            Some(made(edit, Some(Value::from(moved.from).into())))
        });
        sizes.chain(targets).collect::<Vec<_>>()
    };
    match task {
        Task::Resize(task) => task.edits(namespace).into_iter().flat_map(resized).collect(),
        Task::Expand(expand::Task::Templates { set, templates }) => templates
            .iter()
            .filter_map(|(name, it)| grown(Kind::StatefulSet, set, name, it))
            .collect(),
        Task::Expand(expand::Task::Claims { claims, .. }) => {
            let own =
                claims.iter().filter(|(name, _)| !is_from_template(snapshot, namespace, name));
            own.filter_map(|(name, it)| grown(Kind::PersistentVolumeClaim, name, name, it))
                .collect()
        }
        _ => Vec::new(),
    }
}

/// No source holds such a claim.
fn is_from_template(snapshot: &Snapshot, namespace: &str, claim: &str) -> bool {
    let mut near = snapshot.workloads.iter().filter(|it| it.metadata.namespace == namespace);
    near.any(|set| crate::advise::template_of(set, claim).is_some())
}
