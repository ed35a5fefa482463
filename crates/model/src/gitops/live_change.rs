//! What an operation has changed in one object, in a form that can be looked for in a manifest.

use std::fmt;

use serde_json::Value;

use super::items;
use crate::expand::{self, Growth};
use crate::journal::Journal;
use crate::objects::{PodSpec, parse};
use crate::operated::SizeChange;
use crate::resize::{Edit, FieldChange};
use crate::{Field, Kind, ObjectRef, Quantity, Task};

#[derive(Debug, Clone)]
pub enum LiveChange {
    Resize(Edit),
    /// Of a claim, or of a StatefulSet's claim `template`.
    Growth {
        object: ObjectRef,
        template: Option<String>,
        growth: Growth,
    },
    /// Of an operator's custom resource.
    Resource(SizeChange),
}

impl Journal {
    /// Leaves out custom resources, whose fields a journal does not name.
    pub fn live_changes(&self, namespace: &str) -> Vec<LiveChange> {
        let mut changes: Vec<_> =
            self.edits(namespace).into_iter().map(LiveChange::Resize).collect();
        for task in &self.tasks {
            let (set, growths) = match task {
                Task::Expand(expand::Task::Claims { claims, .. }) => (None, claims),
                Task::Expand(expand::Task::Templates { set, templates }) => (Some(set), templates),
                _ => continue,
            };
            changes.extend(growths.iter().map(|(name, growth)| LiveChange::Growth {
                object: match set {
                    Some(set) => ObjectRef::new(Kind::StatefulSet, namespace, set),
                    None => ObjectRef::new(Kind::PersistentVolumeClaim, namespace, name),
                },
                template: set.map(|_| name.clone()),
                growth: growth.clone(),
            }));
        }
        changes
    }

    /// The objects of [`Self::live_changes`], and the custom resources that it changes.
    pub fn objects_to_commit(&self, namespace: &str) -> Vec<ObjectRef> {
        let resources = self.tasks.iter().filter_map(|task| {
            let Task::Operated(task) = task else { return None };
            Some(task.resource().object(namespace))
        });
        let changes = self.live_changes(namespace);
        changes.iter().map(|change| change.object().clone()).chain(resources).collect()
    }
}

impl LiveChange {
    pub fn object(&self) -> &ObjectRef {
        let (Self::Resize(Edit { object, .. })
        | Self::Growth { object, .. }
        | Self::Resource(SizeChange { object, .. })) = self;
        object
    }

    pub fn is_pods_only(&self) -> bool {
        matches!(self, Self::Resize(Edit { pods_only: true, .. }))
    }

    /// `object` is the live one, or its manifest.
    pub fn is_set_in(&self, object: &Value) -> bool {
        self.has(object, |change| change.to, |growth| growth.to, |change| change.to)
    }

    pub fn is_reverted_in(&self, object: &Value) -> bool {
        !self.is_set_in(object)
            && self.has(object, |change| change.from, |growth| growth.from, |change| change.from)
    }

    fn has(
        &self,
        object: &Value,
        amount: fn(&FieldChange) -> Option<Quantity>,
        size: fn(&Growth) -> Quantity,
        in_resource: fn(&SizeChange) -> Option<Quantity>,
    ) -> bool {
        match self {
            Self::Resize(edit) => {
                let spec = pod_spec(object).unwrap_or_default();
                edit.fields.iter().all(|change| {
                    let get = |field| spec.get(&change.container, field);
                    // A request that is left out follows its limit.
                    let implied = get(change.field).or(get(Field::limit(change.field.resource())));
                    [get(change.field), implied].contains(&amount(change))
                })
            }
            Self::Growth { template, growth, .. } => {
                storage(object, template.as_deref()) == Some(size(growth))
            }
            Self::Resource(change) => change.size_in(object) == in_resource(change),
        }
    }
}

pub(super) fn pod_spec(object: &Value) -> Option<PodSpec> {
    let path = Kind::of(object)?.pod_spec_path()?;
    parse(path.iter().fold(object, |node, key| &node[key])).ok()
}

/// The request of a claim, or of a StatefulSet's claim `template`.
pub(super) fn storage(object: &Value, template: Option<&str>) -> Option<Quantity> {
    let claim = match template {
        Some(name) => items(&object["spec"]["volumeClaimTemplates"])
            .find(|found| found["metadata"]["name"] == name)?,
        None => object,
    };
    parse(&claim["spec"]["resources"]["requests"]["storage"]).ok()
}

impl fmt::Display for LiveChange {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Resize(edit) => write!(f, "{edit}"),
            Self::Growth { template, growth: Growth { from, to, .. }, .. } => {
                let name = template.as_ref().map(|name| format!("{name}: ")).unwrap_or_default();
                write!(f, "{name}storage {from} -> {to}")
            }
            Self::Resource(SizeChange { path, from, to, .. }) => {
                let [from, to] =
                    [*from, *to].map(|size| size.map_or("none".to_owned(), |it| it.to_string()));
                write!(f, "{path} {from} -> {to}")
            }
        }
    }
}
