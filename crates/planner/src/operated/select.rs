//! Finds the custom resources that a command line names, directly or by their workloads.

use refit_model::objects::{Selector, Workload};
use refit_model::operated::{Adapter, Component, CustomResource};
use refit_model::snapshot::Snapshot;
use refit_model::{ObjectRef, words};

use crate::Target;

/// `KIND/NAME`, `KIND/NAME:COMPONENT`, or a kind with a selector.
#[derive(Debug, Clone)]
pub struct ResourceSelection {
    pub adapter: &'static Adapter,
    pub name: Option<String>,
    pub selector: Selector,
}

/// One component of a custom resource.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct ResourceTarget {
    pub object: ObjectRef,
    pub group: String,
    pub component: String,
}

#[derive(Debug, thiserror::Error)]
pub enum SelectError {
    #[error("there is no {object} in {place}{hint}")]
    NotFound { object: ObjectRef, place: String, hint: String },
    #[error("{object} has no sizes of its own{}", super::request::advice(adapter))]
    NoComponents { object: ObjectRef, adapter: &'static Adapter },
    #[error("name a part of {object}: {}", choices.join(", "))]
    Component { object: ObjectRef, choices: Vec<String> },
}

impl ResourceTarget {
    fn of(component: &Component) -> Self {
        let (object, adapter) = (component.resource.object(), component.resource.adapter);
        Self { object, group: adapter.group.clone(), component: component.name.clone() }
    }

    pub fn find<'a>(&self, snapshot: &'a Snapshot) -> Option<Component<'a>> {
        let is_it =
            |it: &&CustomResource| it.adapter.group == self.group && it.object() == self.object;
        snapshot.custom_resources.iter().find(is_it)?.component(&self.component)
    }
}

fn workload<'a>(snapshot: &'a Snapshot, target: &Target) -> Option<&'a Workload> {
    snapshot
        .workload(target.kind, &target.namespace, &target.name)
        .filter(|_| target.kind.is_workload())
}

/// The adapters of the operators that may own these targets.
pub fn adapters_of(snapshot: &Snapshot, targets: &[Target]) -> Vec<&'static Adapter> {
    let wanted: std::collections::BTreeSet<_> = targets.iter().map(Target::object).collect();
    let workloads = snapshot.workloads.iter().filter(|it| wanted.contains(&it.object()));
    let adapters = workloads.filter_map(|Workload { metadata, spec, .. }| {
        snapshot.adapters.of_pods(&spec.template.metadata.labels, metadata.controller())
    });
    adapters.collect()
}

/// The selected components. A workload among `targets` that belongs to one is replaced by it.
pub fn select(
    snapshot: &Snapshot,
    namespace: Option<&str>,
    selections: &[ResourceSelection],
    targets: &mut Vec<Target>,
) -> Result<Vec<ResourceTarget>, SelectError> {
    let mut selected = Vec::new();
    for selection in selections {
        selected.extend(selection.resolve(snapshot, namespace)?);
    }
    let components: Vec<_> =
        snapshot.custom_resources.iter().flat_map(|it| it.components()).collect();
    if !components.is_empty() {
        targets.retain(|target| {
            let owner = workload(snapshot, target)
                .and_then(|workload| components.iter().find(|it| it.owns(workload)));
            selected.extend(owner.map(ResourceTarget::of));
            owner.is_none()
        });
    }
    selected.sort();
    selected.dedup();
    Ok(selected)
}

impl ResourceSelection {
    fn resolve(
        &self,
        snapshot: &Snapshot,
        namespace: Option<&str>,
    ) -> Result<Vec<ResourceTarget>, SelectError> {
        let adapter = self.adapter;
        let given = self.name.as_deref().map(|it| it.split_once(':').unwrap_or((it, "")));
        let (name, part) = given.unwrap_or_default();
        let candidates = snapshot.custom_resources.iter().filter(|it| {
            std::ptr::eq(it.adapter, adapter)
                && namespace.is_none_or(|own| it.metadata.namespace == own)
        });
        let found = candidates.clone().filter(|it| {
            (given.is_none() || it.metadata.name == name)
                && self.selector.matches(&it.metadata.labels)
        });
        let choose = |resource: &CustomResource| {
            let (object, all) = (resource.object(), resource.components());
            let only = all.first().filter(|_| all.len() == 1 && part.is_empty());
            match only.or_else(|| all.iter().find(|it| it.name == part)) {
                Some(component) => Ok(ResourceTarget::of(component)),
                None if all.is_empty() => Err(SelectError::NoComponents { object, adapter }),
                None => {
                    let spelt = |it: &Component| format!("{object}:{}", it.name);
                    let choices = all.iter().map(|it| spelt(it).trim_end_matches(':').to_owned());
                    Err(SelectError::Component { choices: choices.collect(), object })
                }
            }
        };
        let targets = found.map(choose).collect::<Result<Vec<_>, _>>()?;
        if targets.is_empty() {
            let (kind, name) = (adapter.kind.clone(), name.to_owned());
            return Err(SelectError::NotFound {
                hint: words::suggestion(&name, candidates.map(|it| it.metadata.name.as_str())),
                object: ObjectRef { kind, namespace: String::new(), name },
                place: namespace.map_or("any namespace".to_owned(), |it| format!("namespace {it}")),
            });
        }
        Ok(targets)
    }
}
