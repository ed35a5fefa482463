//! Turns a pod as written into the pod that the API server would store.
//!
//! This covers defaults and the admission plugins that are on by default, but not webhooks.

use refit_model::objects::{LimitRange, Pod, PodSpec, Toleration};
use refit_model::snapshot::{Coverage, Snapshot};
use refit_model::{Features, Field, Gate, Kind, Resource};

const SYSTEM_PRIORITIES: [(&str, i32); 2] =
    [("system-cluster-critical", 2_000_000_000), ("system-node-critical", 2_000_001_000)];

/// Why no such pod would reach the scheduler.
#[derive(Debug, Clone)]
pub(crate) enum NotAdmitted {
    /// The manifest is wrong in itself.
    Invalid(String),
    /// This cluster would refuse it.
    Refused(String),
    Unknown(String),
}

pub(crate) fn limit_ranges<'a>(
    snapshot: &'a Snapshot,
    namespace: &'a str,
) -> impl Iterator<Item = &'a LimitRange> {
    snapshot.limit_ranges.iter().filter(move |range| range.metadata.namespace == namespace)
}

/// A missing request is first copied from its limit, and only then taken from a LimitRange.
pub(crate) fn with_default_resources(
    snapshot: &Snapshot,
    namespace: &str,
    mut spec: PodSpec,
) -> PodSpec {
    for container in spec.all_containers_mut() {
        let resources = &mut container.resources;
        for (name, limit) in &resources.limits {
            resources.requests.entry(name.clone()).or_insert(*limit);
        }
    }
    limit_ranges(snapshot, namespace).fold(spec, with_range_defaults)
}

pub(crate) fn with_range_defaults(mut spec: PodSpec, range: &LimitRange) -> PodSpec {
    for item in range.items("Container") {
        for resources in spec.all_containers_mut().map(|container| &mut container.resources) {
            // A range that has not been through the API server lacks the defaults of its own fields.
            for (name, limit) in item.default.iter().chain(&item.max) {
                resources.limits.entry(name.clone()).or_insert(*limit);
            }
            for (name, request) in
                item.default_request.iter().chain(&item.default).chain(&item.max).chain(&item.min)
            {
                resources.requests.entry(name.clone()).or_insert(*request);
            }
        }
    }
    spec
}

pub(crate) fn admit(
    snapshot: &Snapshot,
    features: Features,
    mut pod: Pod,
) -> Result<Pod, NotAdmitted> {
    if let Some(problem) = validation_error(&pod.spec) {
        return Err(NotAdmitted::Invalid(problem));
    }
    let namespace = &pod.metadata.namespace;
    pod.spec = with_default_resources(snapshot, namespace, pod.spec);
    let spec = &mut pod.spec;
    default_pod_level(spec, features);
    if let Some(breach) =
        limit_ranges(snapshot, namespace).flat_map(|range| range.breaches(spec)).next()
    {
        return Err(NotAdmitted::Refused(breach));
    }
    if spec.host_network {
        spec.all_containers_mut()
            .flat_map(|container| &mut container.ports)
            .for_each(|port| port.host_port = port.container_port);
    }
    if !features.has(Gate::DynamicResourceAllocation) {
        spec.resource_claims.clear();
    }
    for key in ["node.kubernetes.io/not-ready", "node.kubernetes.io/unreachable"] {
        let is_covered = |own: &Toleration| {
            ["", key].contains(&&*own.key) && ["", "NoExecute"].contains(&&*own.effect)
        };
        if !spec.tolerations.iter().any(is_covered) {
            let for_ever = Toleration::of(key, "NoExecute");
            spec.tolerations.push(Toleration { toleration_seconds: Some(300), ..for_ever });
        }
    }
    set_priority(snapshot, spec)?;
    apply_runtime_class(snapshot, spec)?;
    merge_label_keys(&mut pod);
    Ok(pod)
}

/// The API server's reason to reject the spec, among the fields that affect scheduling.
fn validation_error(spec: &PodSpec) -> Option<String> {
    let affinity = &spec.affinity.node_affinity;
    if affinity.required.as_ref().is_some_and(|required| required.terms.is_empty()) {
        return Some(
            "its required node affinity has no terms; add one, or leave it out".to_owned(),
        );
    }
    let required = affinity.required.iter().flat_map(|required| &required.terms);
    let terms = required.chain(affinity.preferred.iter().map(|term| &term.preference));
    for requirement in terms.flat_map(|term| &term.match_expressions) {
        if let Some(flaw) = requirement.flaw() {
            return Some(format!("its node affinity on {} is invalid: {flaw}", requirement.key));
        }
    }
    for spread in &spec.topology_spread_constraints {
        if spread.max_skew < 1
            || !["DoNotSchedule", "ScheduleAnyway"].contains(&&*spread.when_unsatisfiable)
        {
            let key = &spread.topology_key;
            return Some(format!(
                "its spread on {key} needs a maxSkew above 0, and DoNotSchedule or ScheduleAnyway"
            ));
        }
    }
    for container in spec.all_containers() {
        let resources = &container.resources;
        let is_above = |(name, request): &(&String, _)| {
            resources.limits.get(*name).is_some_and(|limit| *request > limit)
        };
        if let Some((name, _)) = resources.requests.iter().find(is_above) {
            return Some(format!(
                "container {}: the {name} request is above its limit",
                container.name
            ));
        }
    }
    None
}

/// Pod-level limits imply requests: the containers' own if they have any, and else the limit.
fn default_pod_level(spec: &mut PodSpec, features: Features) {
    if !features.has(Gate::PodLevelResources) {
        spec.resources = <_>::default();
    }
    if spec.resources.limits.is_empty() {
        return;
    }
    for field in Resource::ALL.map(Field::request) {
        let of_containers =
            spec.all_containers().any(|container| container.resources.get(field).is_some());
        let implied = of_containers.then(|| spec.peak(|container| container.resources.get(field)));
        spec.resources.set(field, spec.resources.get(field).or(implied));
    }
    for (name, limit) in &spec.resources.limits {
        spec.resources.requests.entry(name.clone()).or_insert(*limit);
    }
}

fn missing(snapshot: &Snapshot, kind: Kind, name: &str) -> NotAdmitted {
    match snapshot.coverage(kind) {
        Coverage::Read => NotAdmitted::Refused(format!("there is no {kind} {name}")),
        Coverage::Unread | Coverage::Absent => {
            NotAdmitted::Unknown(format!("{kind} {name} is not in the snapshot"))
        }
    }
}

fn set_priority(snapshot: &Snapshot, spec: &mut PodSpec) -> Result<(), NotAdmitted> {
    let name = spec.priority_class_name.as_str();
    let classes = snapshot.priority_classes.iter();
    let class =
        classes
            .filter(|class| {
                if name.is_empty() { class.global_default } else { class.metadata.name == name }
            })
            .min_by_key(|class| class.value);
    match (class, SYSTEM_PRIORITIES.iter().find(|(system, _)| *system == name)) {
        (Some(class), _) => {
            (spec.priority, spec.preemption_policy) =
                (Some(class.value), class.preemption_policy.clone())
        }
        (None, Some((_, value))) => spec.priority = Some(*value),
        // A pod copied from a cluster has its priority already.
        (None, None) if name.is_empty() || spec.priority.is_some() => {}
        (None, None) => return Err(missing(snapshot, Kind::PriorityClass, name)),
    }
    Ok(())
}

fn apply_runtime_class(snapshot: &Snapshot, spec: &mut PodSpec) -> Result<(), NotAdmitted> {
    let name = &spec.runtime_class_name;
    if name.is_empty() {
        return Ok(());
    }
    let class = snapshot.runtime_classes.iter().find(|class| class.metadata.name == *name);
    let class = class.ok_or_else(|| missing(snapshot, Kind::RuntimeClass, name))?;
    for (key, value) in &class.scheduling.node_selector {
        if spec.node_selector.insert(key.clone(), value.clone()).is_some_and(|own| own != *value) {
            return Err(NotAdmitted::Refused(format!(
                "its node selector conflicts with RuntimeClass {name} on {key}"
            )));
        }
    }
    spec.overhead.clone_from(&class.overhead.pod_fixed);
    spec.tolerations.extend_from_slice(&class.scheduling.tolerations);
    Ok(())
}

/// For affinity only the API server does this, once. For spread the scheduler does it too.
fn merge_label_keys(pod: &mut Pod) {
    for term in pod.spec.affinity.pod_terms_mut() {
        let Some(selector) = &mut term.label_selector else { continue };
        for (keys, equal) in [(&term.match_label_keys, true), (&term.mismatch_label_keys, false)] {
            for (key, value) in keys.iter().filter_map(|key| pod.metadata.labels.get_key_value(key))
            {
                selector.require(key, value, equal);
            }
        }
    }
}
