//! Finds the workloads that `--stop-first` names.

use std::collections::BTreeSet;

use refit_model::drain::PodOwner;
use refit_model::snapshot::Snapshot;
use refit_model::{Kind, words};

#[derive(Debug, thiserror::Error)]
pub enum StopFirstError {
    #[error("write --stop-first {0} as KIND/NAME or NAMESPACE/KIND/NAME, like deployment/web")]
    Syntax(String),
    #[error("--stop-first: no pod belongs to {argument}{hint}")]
    NotFound { argument: String, hint: String },
    #[error("--stop-first {argument} is ambiguous; write one of {choices}")]
    Ambiguous { argument: String, choices: String },
}

/// A drain spans all namespaces, so a workload is looked for in each. Among namesakes, those with
/// pods on the `nodes` come first, and then the one in `namespace`.
pub fn find_workload(
    snapshot: &Snapshot,
    nodes: &BTreeSet<String>,
    namespace: Option<&str>,
    argument: &str,
) -> Result<PodOwner, StopFirstError> {
    let (within, kind, name) = match argument.split('/').collect::<Vec<_>>()[..] {
        [kind, name] => (None, kind, name),
        [namespace, kind, name] => (Some(namespace), kind, name),
        _ => return Err(StopFirstError::Syntax(argument.to_owned())),
    };
    let kind = Kind::from_argument(kind).map_or(kind, |known| known.name());
    let (mut alike, mut on_nodes) = (BTreeSet::new(), BTreeSet::new());
    for pod in snapshot.pods.iter().filter(|pod| pod.is_active()) {
        let owner = PodOwner::of(pod);
        if owner.kind.eq_ignore_ascii_case(kind) && within.is_none_or(|it| it == owner.namespace) {
            on_nodes.extend(nodes.contains(&pod.spec.node_name).then(|| owner.clone()));
            alike.insert(owner);
        }
    }
    let mut found: Vec<&PodOwner> = alike.iter().filter(|owner| owner.name == name).collect();
    let preferences: [&dyn Fn(&&PodOwner) -> bool; 2] =
        [&|owner| on_nodes.contains(*owner), &|owner| namespace == Some(&owner.namespace)];
    for is_preferred in preferences {
        if found.iter().any(is_preferred) {
            found.retain(is_preferred);
        }
    }
    let argument = argument.to_owned();
    match found[..] {
        [only] => Ok(only.clone()),
        [] => {
            let hint = words::suggestion(name, alike.iter().map(|owner| &*owner.name));
            Err(StopFirstError::NotFound { argument, hint })
        }
        _ => {
            let choices = found.iter().map(|it| format!("{}/{}", it.namespace, it.object()));
            Err(StopFirstError::Ambiguous { argument, choices: words::list(choices) })
        }
    }
}
