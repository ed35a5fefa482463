//! Finds the objects that a command line names.

use std::collections::BTreeSet;

use refit_model::objects::{Meta, Selector};
use refit_model::snapshot::{Coverage, Snapshot};
use refit_model::{Kind, ObjectRef, words};

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Target {
    pub kind: Kind,
    pub namespace: String,
    pub name: String,
}

#[derive(Debug, Clone)]
pub enum Selection {
    Named(Vec<(Kind, String)>),
    Matching { kinds: Vec<Kind>, selector: Selector },
}

/// Why a command line selects nothing. `place` is like `namespace shop`.
#[derive(Debug, thiserror::Error)]
pub enum SelectError {
    #[error("there is no {object} in {place}{hint}")]
    NotFound { object: ObjectRef, place: String, hint: String },
    #[error("nothing in {place} matches (looked at {})", kinds.iter().map(|kind| kind.plural()).collect::<Vec<_>>().join(", "))]
    NoMatch { kinds: Vec<Kind>, place: String },
    #[error("there is no node/{name}{hint}")]
    NodeNotFound { name: String, hint: String },
    #[error("nodes could not be read, or are not in the snapshot")]
    NodesUnknown,
    #[error("no node matches")]
    NoNodeMatches,
}

impl Target {
    pub fn object(&self) -> ObjectRef {
        ObjectRef::new(self.kind, &self.namespace, &self.name)
    }
}

/// The selected objects of one namespace, or of all. Selecting nothing is an error.
pub fn select(
    snapshot: &Snapshot,
    namespace: Option<&str>,
    selection: &Selection,
) -> Result<Vec<Target>, SelectError> {
    let place = namespace.map_or("any namespace".to_owned(), |name| format!("namespace {name}"));
    let in_scope = |meta: &&Meta| namespace.is_none_or(|name| meta.namespace == name);
    let target = |kind, meta: &Meta| Target {
        kind,
        namespace: meta.namespace.clone(),
        name: meta.name.clone(),
    };

    let mut targets = Vec::new();
    match selection {
        Selection::Named(names) => {
            for (kind, name) in names {
                let candidates = || objects(snapshot, *kind).filter(in_scope);
                let Some(meta) = candidates().find(|meta| meta.name == *name) else {
                    let hint = match objects(snapshot, *kind).find(|meta| meta.name == *name) {
                        Some(elsewhere) => format!("; did you mean -n {}?", elsewhere.namespace),
                        None => {
                            words::suggestion(name, candidates().map(|meta| meta.name.as_str()))
                        }
                    };
                    let object = ObjectRef::new(*kind, "", name);
                    return Err(SelectError::NotFound { object, place, hint });
                };
                targets.push(target(*kind, meta));
            }
        }
        Selection::Matching { kinds, selector } => {
            for kind in kinds {
                let matching = objects(snapshot, *kind)
                    .filter(in_scope)
                    .filter(|meta| selector.matches(&meta.labels));
                targets.extend(matching.map(|meta| target(*kind, meta)));
            }
            let inactive = snapshot.pods.iter().filter(|pod| !pod.is_active());
            let inactive: BTreeSet<_> =
                inactive.map(|pod| target(Kind::Pod, &pod.metadata)).collect();
            targets.retain(|target| {
                let job = snapshot.batch_workload(target.kind, &target.namespace, &target.name);
                !inactive.contains(target) && job.is_none_or(|job| !job.is_finished())
            });
            if targets.is_empty() {
                return Err(SelectError::NoMatch { kinds: kinds.clone(), place });
            }
        }
    }
    targets.sort();
    targets.dedup();
    Ok(targets)
}

fn objects(snapshot: &Snapshot, kind: Kind) -> impl Iterator<Item = &Meta> {
    let pods = snapshot.pods.iter().filter(move |_| kind == Kind::Pod).map(|pod| &pod.metadata);
    let workloads = snapshot.workloads.iter().filter(move |workload| workload.kind == kind);
    let claims =
        snapshot.storage.claims.values().filter(move |_| kind == Kind::PersistentVolumeClaim);
    let jobs = snapshot.batch_workloads.iter().filter(move |job| job.kind == kind);
    pods.chain(workloads.map(|workload| &workload.metadata))
        .chain(jobs.map(|job| &job.metadata))
        .chain(claims.map(|claim| &claim.metadata))
}

/// The nodes of these names, and those that match the selector. Selecting none is an error.
pub fn select_nodes(
    snapshot: &Snapshot,
    names: &[String],
    selector: Option<&Selector>,
) -> Result<BTreeSet<String>, SelectError> {
    let known = &snapshot.nodes;
    if let Some(name) = names.iter().find(|name| !known.contains_key(*name)) {
        return Err(match snapshot.coverage(Kind::Node) {
            Coverage::Read => SelectError::NodeNotFound {
                name: name.clone(),
                hint: words::suggestion(name, known.keys().map(String::as_str)),
            },
            Coverage::Unread | Coverage::Absent => SelectError::NodesUnknown,
        });
    }
    let matching = known.iter().filter(|(_, node)| {
        selector.is_some_and(|selector| selector.matches(&node.metadata.labels))
    });
    let selected: BTreeSet<String> = matching.map(|(name, _)| name).chain(names).cloned().collect();
    if selected.is_empty() { Err(SelectError::NoNodeMatches) } else { Ok(selected) }
}
