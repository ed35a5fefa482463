//! Names in a pending pod that match nothing, where a near one would.

use std::collections::BTreeSet;

use refit_engine::PodId;
use refit_model::objects::Labels;
use refit_model::plan::Finding;
use refit_model::{Kind, ObjectRef, words};

use crate::world::World;

/// `message` is the scheduler's about the pod.
pub(super) fn find(world: &World, pod: PodId, message: &str) -> Vec<Finding> {
    let (namespace, name) = world.engine.pod_name(pod).split_once('/').unwrap_or_default();
    let slips = node_labels(world, pod).into_iter().chain(claim(world, namespace, message));
    slips
        .map(|slip| Finding::new("NoSuchName", ObjectRef::new(Kind::Pod, namespace, name), slip))
        .collect()
}

fn node_labels(world: &World, pod: PodId) -> Vec<String> {
    let labels = || world.snapshot.nodes.values().map(|node| &node.metadata.labels);
    let slip = |(key, value): (&str, &str)| {
        let values = || labels().filter_map(|labels| labels.get(key)).map(String::as_str);
        if values().any(|known| known == value) {
            return None;
        }
        let (label, hint) = if values().next().is_none() {
            let keys: BTreeSet<&str> =
                labels().flat_map(Labels::keys).map(String::as_str).collect();
            (key.to_owned(), words::suggestion(key, keys))
        } else {
            (format!("{key}={value}"), words::suggestion(value, values().collect::<BTreeSet<_>>()))
        };
        (!hint.is_empty()).then(|| format!("no node has the label {label}{hint}"))
    };
    world.engine.required_labels(pod).filter_map(slip).collect()
}

fn claim(world: &World, namespace: &str, message: &str) -> Option<String> {
    let (name, _) = message.split_once("persistentvolumeclaim \"")?.1.split_once("\" not found")?;
    let claims = world.snapshot.storage.claims.keys().filter(|(place, _)| place == namespace);
    let hint = words::suggestion(name, claims.map(|(_, name)| name.as_str()));
    (!hint.is_empty()).then(|| format!("there is no claim {name}{hint}"))
}
