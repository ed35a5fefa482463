//! Finds likely typos in a pending pod: a node label or claim name that matches nothing but is
//! close to one that exists.

use std::collections::BTreeSet;

use refit_engine::PodId;
use refit_model::objects::Labels;
use refit_model::plan::Finding;
use refit_model::{Code, Kind, ObjectRef, words};

use crate::simulator::Simulator;

/// `message` is the scheduler's message for the pod.
pub(super) fn find(simulator: &Simulator, pod: PodId, message: &str) -> Vec<Finding> {
    let (namespace, name) = simulator.engine.pod_name(pod).split_once('/').unwrap_or_default();
    let typos = node_labels(simulator, pod).into_iter().chain(claim(simulator, namespace, message));
    typos
        .map(|typo| {
            Finding::new(Code::NoSuchName, ObjectRef::new(Kind::Pod, namespace, name), typo)
        })
        .collect()
}

fn node_labels(simulator: &Simulator, pod: PodId) -> Vec<String> {
    let labels = || simulator.snapshot.nodes.values().map(|node| &node.metadata.labels);
    let typo = |(key, value): (&str, &str)| {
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
    simulator.engine.required_labels(pod).filter_map(typo).collect()
}

fn claim(simulator: &Simulator, namespace: &str, message: &str) -> Option<String> {
    let (name, _) = message.split_once("persistentvolumeclaim \"")?.1.split_once("\" not found")?;
    let claims = simulator.snapshot.storage.claims.keys().filter(|(place, _)| place == namespace);
    let hint = words::suggestion(name, claims.map(|(_, name)| name.as_str()));
    (!hint.is_empty()).then(|| format!("there is no claim {name}{hint}"))
}
