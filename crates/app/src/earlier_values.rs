//! Lets a source catch up with what refit has already done to the cluster.
//!
//! A source whose value is not the live one is refused. But after a run without `--write`, or one that
//! was killed before it saved, the journals show that the source's value is the one that refit replaced.

use std::collections::BTreeMap;

use refit_client::{Api, ApiError, forbidden_as_empty};
use refit_executor::JournalStore;
use refit_model::journal::{Journal, Phase};
use refit_model::manifest::{FieldPath, Segment};
use refit_model::resize::Sizes;
use refit_model::source_edit::{FieldValue, SourceEdit};
use refit_model::{Kind, Quantity, Task, expand, resize};

/// Fills in [`SourceEdit::earlier`] for the fields that have their new value already.
pub async fn recall_earlier_values(api: &Api, edits: &mut [SourceEdit]) -> Result<(), ApiError> {
    let mut by_namespace = BTreeMap::<_, Vec<_>>::new();
    for edit in edits.iter_mut().filter(|edit| edit.from.as_ref() == Some(&edit.to)) {
        by_namespace.entry(edit.object.namespace.clone()).or_default().push(edit);
    }
    by_namespace.remove("");
    for (namespace, edits) in by_namespace {
        let records = forbidden_as_empty(JournalStore::new(api).list(Some(&namespace)).await)?;
        let journals: Vec<Journal> = records.into_iter().flatten().map(|it| it.journal).collect();
        let kept = journals.iter().filter(|journal| journal.phase != Phase::RolledBack);
        let newest_first: Vec<_> = kept.flat_map(|journal| &journal.tasks).rev().collect();
        for edit in edits {
            for task in &newest_first {
                let latest = edit.earlier.last().unwrap_or(&edit.from);
                if let Some([from, to]) =
                    effect(task, edit).map(|it| it.map(|it| it.map(FieldValue::from)))
                    && to == *latest
                {
                    edit.earlier.push(from);
                }
            }
        }
    }
    Ok(())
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
