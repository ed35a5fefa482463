//! What a resize did to each object, for its Event and for `refit status`.

use std::collections::BTreeMap;
use std::fmt;

use serde::Serialize;

use super::{FieldChange, PodChange, Sizes, TargetChange, Task};
use crate::objects::PodSpec;
use crate::{Kind, ObjectRef, Quantity, words};

#[derive(Debug, Clone, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Edit {
    pub object: ObjectRef,
    #[serde(skip)]
    pub kind: Kind,
    #[serde(skip)]
    pub uid: String,
    /// A workload's pods changed, and its template did not.
    pub pods_only: bool,
    pub fields: Vec<FieldChange>,
    /// For a HorizontalPodAutoscaler.
    pub targets: Vec<TargetChange>,
}

/// What has become of a finished edit.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum EditState {
    InEffect,
    /// Every value is the old one again.
    Reverted,
    Changed,
    Deleted,
}

impl Task {
    pub fn edits(&self, namespace: &str) -> Vec<Edit> {
        let edit = |kind, name: &str, uid: &str, fields| Edit {
            object: ObjectRef::new(kind, namespace, name),
            kind,
            uid: uid.to_owned(),
            pods_only: false,
            fields,
            targets: Vec::new(),
        };
        let mut edits = match (self, self.template()) {
            (Self::Hpa { hpa }, _) => vec![Edit {
                targets: hpa.targets.clone(),
                ..edit(Kind::HorizontalPodAutoscaler, &hpa.name, &hpa.uid, Vec::new())
            }],
            (Self::Pods { named, pods }, _) => named
                .iter()
                .map(|(name, pod)| edit(Kind::Pod, name, &pod.uid, of_pod(pods, name)))
                .collect(),
            (Self::Release { .. } | Self::GiveUp { .. }, _) | (_, None) => Vec::new(),
            (_, Some(template)) => {
                let own = FieldChange::between(&template.from, &template.to);
                let pods = self.pods().filter(|_| own.is_empty());
                let fields = pods.map_or(own, of_any_pod);
                let edit = edit(template.kind, &template.name, &template.uid, fields);
                vec![Edit { pods_only: pods.is_some(), ..edit }]
            }
        };
        edits.retain(|edit| !edit.fields.is_empty() || !edit.targets.is_empty());
        edits
    }
}

fn of_pod(pods: &PodChange, name: &str) -> Vec<FieldChange> {
    FieldChange::between(pods.from.of(name), pods.to.of(name))
}

fn of_any_pod(pods: &PodChange) -> Vec<FieldChange> {
    let usual = FieldChange::between(&pods.from.usual, &pods.to.usual);
    let others = pods.from.by_pod.keys().chain(pods.to.by_pod.keys());
    let mut all = [usual].into_iter().chain(others.map(|name| of_pod(pods, name)));
    all.find(|fields| !fields.is_empty()).unwrap_or_default()
}

impl FieldChange {
    pub fn between(from: &Sizes, to: &Sizes) -> Vec<Self> {
        let changes = to.iter().map(|(container, field, to)| Self {
            container: container.to_owned(),
            field,
            from: from.of(container).find(|(old, _)| *old == field).and_then(|(_, amount)| amount),
            to,
        });
        changes.filter(|change| change.from != change.to).collect()
    }

    /// `web: cpu request 100m -> 250m, memory limit none -> 1Gi`
    pub fn describe(changes: &[Self]) -> String {
        let shown =
            |amount: Option<Quantity>| amount.map_or("none".to_owned(), |it| it.to_string());
        let mut by_container = BTreeMap::<&str, Vec<String>>::new();
        for Self { container, field, from, to } in changes {
            let change = format!("{field} {} -> {}", shown(*from), shown(*to));
            by_container.entry(container).or_default().push(change);
        }
        let each = by_container.iter().map(|(name, all)| format!("{name}: {}", all.join(", ")));
        each.collect::<Vec<_>>().join("; ")
    }
}

impl Edit {
    /// Judges by the template, or by each of the pods.
    pub fn state_in(&self, specs: &[&PodSpec]) -> EditState {
        let all_have = |amount: fn(&FieldChange) -> Option<Quantity>| {
            specs.iter().all(|spec| {
                self.fields.iter().all(|it| spec.get(&it.container, it.field) == amount(it))
            })
        };
        EditState::of(all_have(|change| change.to), all_have(|change| change.from))
    }
}

impl EditState {
    pub fn of(has_new_values: bool, has_old_values: bool) -> Self {
        match (has_new_values, has_old_values) {
            (true, _) => Self::InEffect,
            (false, true) => Self::Reverted,
            (false, false) => Self::Changed,
        }
    }
}

impl fmt::Display for EditState {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::InEffect => "still in effect",
            Self::Reverted => "since reverted",
            Self::Changed => "since changed",
            Self::Deleted => "since deleted",
        })
    }
}

impl fmt::Display for Edit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let scope = if self.pods_only { " (pods only)" } else { "" };
        write!(f, "{}{}{scope}", FieldChange::describe(&self.fields), words::list(&self.targets))
    }
}
