//! Finds the pods and workloads that an inquiry names.

use std::collections::BTreeSet;

use refit_model::objects::Pod;
use refit_model::snapshot::Snapshot;
use refit_model::{Kind, ObjectRef, words};

use super::inquiry::{Inquiry, is_or_belongs_to};
use crate::scheduling::InputError;
use crate::simulator::Simulator;

/// In the order given. Across all namespaces, a name may stand for several objects.
pub(super) fn resolve(
    simulator: &Simulator,
    inquiry: &Inquiry,
) -> Result<Vec<ObjectRef>, InputError> {
    let mut objects = Vec::new();
    for (kind, name) in &inquiry.targets {
        let own = inquiry.pods().filter(|pod| is_or_belongs_to(pod, *kind, name));
        let known = workloads(simulator.snapshot, *kind).filter(|(_, other)| other == name);
        let namespaces: BTreeSet<&str> = (own.map(|pod| &*pod.metadata.namespace))
            .chain(known.map(|(namespace, _)| namespace))
            .filter(|namespace| inquiry.covers(namespace))
            .collect();
        if namespaces.is_empty() {
            return Err(not_found(simulator, inquiry, *kind, name));
        }
        for object in namespaces.into_iter().map(|it| ObjectRef::new(*kind, it, name)) {
            objects.extend((!objects.contains(&object)).then_some(object));
        }
    }
    Ok(objects)
}

pub(super) fn pods_of<'a>(
    inquiry: &'a Inquiry,
    object: &ObjectRef,
) -> impl Iterator<Item = &'a Pod> {
    let kind = Kind::from_argument(&object.kind);
    inquiry.pods().filter(move |pod| {
        pod.metadata.namespace == object.namespace
            && kind.is_some_and(|kind| is_or_belongs_to(pod, kind, &object.name))
    })
}

/// The pods of dead nodes whose status still says that all is well, so that no copy was kept.
pub(super) fn stranded(simulator: &Simulator, inquiry: &Inquiry) -> Vec<Pod> {
    let (engine, nodes) = (&simulator.engine, &simulator.snapshot.nodes);
    let dead = nodes.iter().filter(|(_, node)| node.is_unreachable());
    let kept: BTreeSet<String> = inquiry.pods().map(Pod::key).collect();
    let mut pods = Vec::new();
    for (node, id) in dead.filter_map(|(name, _)| Some((name, engine.find_node(name)?))) {
        let keys = engine.pods_on(id).iter().map(|pod| engine.pod_name(*pod));
        for (namespace, name) in
            keys.filter(|key| !kept.contains(*key)).filter_map(|key| key.split_once('/'))
        {
            let mut pod = Pod::default();
            (pod.metadata.namespace, pod.metadata.name) = (namespace.into(), name.into());
            pod.spec.node_name.clone_from(node);
            pods.push(pod);
        }
    }
    pods.retain(|it| {
        inquiry.covers(&it.metadata.namespace) && inquiry.selector.matches(&it.metadata.labels)
    });
    pods
}

/// A misspelt namespace has no stuck pods either.
pub(super) fn check_namespace(snapshot: &Snapshot, inquiry: &Inquiry) -> Result<(), InputError> {
    let known = || snapshot.namespaces.keys().chain(snapshot.pod_samples.counts.keys());
    match &inquiry.namespace {
        Some(name) if !snapshot.namespaces.is_empty() && known().all(|other| other != name) => {
            let hint = words::suggestion(name, known().map(String::as_str));
            Err(InputError::NamespaceNotFound { name: name.clone(), hint })
        }
        _ => Ok(()),
    }
}

/// Their namespaces and names.
fn workloads(snapshot: &Snapshot, kind: Kind) -> impl Iterator<Item = (&str, &str)> {
    let workloads =
        snapshot.workloads.iter().filter(move |it| it.kind == kind).map(|it| &it.metadata);
    let jobs =
        snapshot.unfinished_jobs.iter().filter(move |_| kind == Kind::Job).map(|it| &it.metadata);
    workloads.chain(jobs).map(|meta| (&*meta.namespace, &*meta.name))
}

fn not_found(simulator: &Simulator, inquiry: &Inquiry, kind: Kind, name: &str) -> InputError {
    let Some(namespace) = inquiry.namespace.clone() else {
        return InputError::NotInAnyNamespace(ObjectRef::new(kind, "", name));
    };
    let engine = &simulator.engine;
    let known: Vec<(&str, &str)> = if kind == Kind::Pod {
        let placed = engine.nodes().flat_map(|node| engine.pods_on(node)).copied();
        let pods = engine.pending().into_iter().chain(placed);
        pods.filter_map(|pod| engine.pod_name(pod).split_once('/')).collect()
    } else {
        workloads(simulator.snapshot, kind).collect()
    };
    let near = known.iter().filter(|(other, _)| *other == namespace).map(|(_, name)| *name);
    let hint = match known.iter().find(|(_, other)| *other == name) {
        Some((elsewhere, _)) => format!("; did you mean -n {elsewhere}?"),
        None => words::suggestion(name, near),
    };
    match kind {
        Kind::Pod => InputError::PodNotFound { namespace, name: name.to_owned(), hint },
        _ => InputError::WorkloadNotFound { object: ObjectRef::new(kind, &namespace, name), hint },
    }
}
