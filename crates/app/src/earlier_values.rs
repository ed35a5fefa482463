//! Lets a source catch up with what refit has already done to the cluster.
//!
//! A source whose value is not the live one is refused. But after a run without `--write`, or one that
//! was killed before it saved, the journals show that the source's value is the one that refit replaced.

use std::collections::BTreeSet;

use refit_client::{Api, ApiError, forbidden_as_empty};
use refit_executor::JournalStore;
use refit_model::journal::Phase;
use refit_model::manifest::{FieldPath, Segment};
use refit_model::operated::{CustomResource, SizeChange};
use refit_model::resize::Sizes;
use refit_model::source_edit::{FieldValue, SourceEdit};
use refit_model::{Kind, Quantity, Task, expand, resize};

use crate::operated::{read_changed_resources, size_changes};

/// Fills in [`SourceEdit::earlier`] for the fields that have their new value already, and adds
/// edits for the sizes that a custom resource was given along with them.
pub async fn recall_earlier_values(api: &Api, edits: &mut Vec<SourceEdit>) -> Result<(), ApiError> {
    let live = edits.iter().filter(|edit| is_live(edit));
    let mut namespaces: BTreeSet<String> = live.map(|edit| edit.object.namespace.clone()).collect();
    namespaces.remove("");
    for namespace in namespaces {
        let records = forbidden_as_empty(JournalStore::new(api).list(Some(&namespace)).await)?;
        let kept: Vec<_> =
            records.iter().flatten().filter(|it| it.journal.phase != Phase::RolledBack).collect();
        let resources = read_changed_resources(api, &kept).await;
        let tasks = kept.iter().flat_map(|record| &record.journal.tasks).rev();
        let newest_first: Vec<_> =
            tasks.map(|task| (task, size_changes(task, &resources))).collect();
        for (_, changes) in &newest_first {
            add_inherited_sizes(edits, changes, &resources);
        }
        for edit in edits.iter_mut().filter(|it| is_live(it) && it.object.namespace == namespace) {
            for (task, changes) in &newest_first {
                let in_resource = changes.iter().find(|change| is_same_field(edit, change));
                let values = in_resource.map(|it| [it.from, it.to]).or(effect(task, edit));
                let latest = edit.earlier.last().unwrap_or(&edit.from);
                if let Some([from, to]) = values.map(|it| it.map(|it| it.map(FieldValue::from)))
                    && to == *latest
                {
                    edit.earlier.push(from);
                }
            }
        }
    }
    Ok(())
}

fn is_live(edit: &SourceEdit) -> bool {
    edit.from.as_ref() == Some(&edit.to)
}

fn is_same_field(edit: &SourceEdit, change: &SizeChange) -> bool {
    edit.object == change.object && edit.path == change.path
}

/// A container's first size is written together with the operator's defaults, which it displaces.
/// A repeated command does not name those, and a source without them would lose them.
fn add_inherited_sizes(
    edits: &mut Vec<SourceEdit>,
    changes: &[SizeChange],
    resources: &[CustomResource],
) {
    let added = || changes.iter().filter(|change| change.from.is_none());
    for change in added() {
        let is_repeated = added().any(|other| {
            resources_of(&other.path) == resources_of(&change.path)
                && edits.iter().any(|edit| is_live(edit) && is_same_field(edit, other))
        });
        if is_repeated
            && !edits.iter().any(|edit| is_same_field(edit, change))
            && let Some(resource) = resources.iter().find(|it| it.object() == change.object)
            && let Some(size) = change.to.filter(|_| change.size_in(&resource.json) == change.to)
        {
            let (object, path) = (change.object.clone(), change.path.clone());
            edits.push(SourceEdit::new(object, &resource.metadata, path, Some(size), size));
        }
    }
}

/// The path without its end, which is like `limits.cpu`.
fn resources_of(path: &FieldPath) -> &[Segment] {
    let segments = path.segments();
    &segments[..segments.len().saturating_sub(2)]
}

/// The field's value before and after the task, if it changed that field.
fn effect(
    task: &Task,
    SourceEdit { object, path, .. }: &SourceEdit,
) -> Option<[Option<Quantity>; 2]> {
    let is = |kind: Kind, name: &str| object.kind == kind.name() && object.name == name;
    let in_sizes = |from: &Sizes, to: &Sizes| Some([size_at(from, path)?, size_at(to, path)?]);
    let growth = |growth: &expand::Growth| [Some(growth.from), Some(growth.to)];
    match task {
        Task::Resize(
            resize::Task::Workload { template, .. }
            | resize::Task::Rollout { template }
            | resize::Task::Job { template },
        ) if is(template.kind, &template.name) => in_sizes(&template.from, &template.to),
        Task::Resize(resize::Task::Pods { named, pods })
            if named.keys().any(|it| is(Kind::Pod, it)) =>
        {
            in_sizes(pods.from.of(&object.name), pods.to.of(&object.name))
        }
        Task::Expand(expand::Task::Templates { set, templates }) if is(Kind::StatefulSet, set) => {
            let mut templates = templates.iter();
            templates
                .find(|(name, _)| FieldPath::storage_request(Some(name)) == *path)
                .map(|it| growth(it.1))
        }
        Task::Expand(expand::Task::Claims { claims, .. }) => claims
            .iter()
            .find(|(name, _)| is(Kind::PersistentVolumeClaim, name))
            .map(|it| growth(it.1)),
        _ => None,
    }
}

#[expect(clippy::option_option, reason = "a size may be listed as absent, or not be listed")]
fn size_at(sizes: &Sizes, path: &FieldPath) -> Option<Option<Quantity>> {
    let ([.., Segment::NamedItem(container)], keys) = path.split_at_last_item() else {
        return None;
    };
    let mut fields = sizes.of(container);
    fields
        .find(|(it, _)| keys == ["resources", it.bound().key(), it.resource().name()])
        .map(|it| it.1)
}
