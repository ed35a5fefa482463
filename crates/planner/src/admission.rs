//! Turns a pod as written into the pod that the API server would store.
//!
//! This covers defaults and the admission plugins that are on by default, but not webhooks.

use refit_model::objects::{Container, LimitRange, Pod, PodSpec, Toleration, Workload};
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
pub fn with_default_resources(snapshot: &Snapshot, namespace: &str, mut spec: PodSpec) -> PodSpec {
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
    if pod.spec.tolerations.iter().any(Toleration::compares)
        && !takes_comparisons(snapshot, features)
    {
        return Err(NotAdmitted::Refused(
            "a toleration with Gt or Lt needs the feature gate TaintTolerationComparisonOperators, which is taken to be off".to_owned(),
        ));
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

/// Where the gates could not be read, a stored toleration shows that this one is on.
fn takes_comparisons(snapshot: &Snapshot, features: Features) -> bool {
    let gate = Gate::TaintTolerationComparisonOperators;
    let templates = snapshot.workloads.iter().map(Workload::pod_spec);
    let pods = snapshot.pods.iter().chain(snapshot.pod_samples.iter()).map(|pod| &pod.spec);
    features.has(gate)
        || (!features.is_turned_off(gate)
            && templates.chain(pods).any(|spec| spec.tolerations.iter().any(Toleration::compares)))
}

fn default_pod_level(spec: &mut PodSpec, features: Features) {
    if !features.has(Gate::PodLevelResources) {
        spec.resources = <_>::default();
    }
    derive_pod_level(spec, features.has(Gate::PodLevelResourcesFixDefaulting));
}

/// Fills in the pod-level values that a pod with some leaves out. A request is the containers' total
/// if they have any, and else the limit. Before 1.37 only a pod with a limit gets them. From 1.37
/// a pod also gets a limit if every container has one.
pub(crate) fn derive_pod_level(spec: &mut PodSpec, is_1_37: bool) {
    if spec.resources.is_empty() || (spec.resources.limits.is_empty() && !is_1_37) {
        return;
    }
    for resource in Resource::ALL {
        let (request, limit) = (Field::request(resource), Field::limit(resource));
        let has = |field| move |container: &Container| container.resources.get(field).is_some();
        let total = |field| spec.peak(|container| container.resources.get(field));
        let of_containers = spec.all_containers().any(has(request)).then(|| total(request));
        let requested = spec.resources.get(request).or(of_containers);
        let implied_limit = requested
            .filter(|_| is_1_37 && spec.all_containers().all(has(limit)))
            .map(|requested| requested.max(total(limit)));
        spec.resources.set(request, requested);
        spec.resources.set(limit, spec.resources.get(limit).or(implied_limit));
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

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    #[test]
    fn pod_level_values_are_derived_as_each_release_does() {
        let derived = |own: Value, is_1_37| {
            let sized = json!({"requests": {"cpu": "1", "memory": "1Gi"}, "limits": {"cpu": "2", "memory": "1Gi"}});
            let unlimited = json!({"requests": {"cpu": "1"}, "limits": {"memory": "2Gi"}});
            let containers = json!([{"resources": sized}, {"resources": unlimited}]);
            let mut spec: PodSpec =
                serde_json::from_value(json!({"containers": containers, "resources": own}))
                    .unwrap();
            derive_pod_level(&mut spec, is_1_37);
            [Field::CpuRequest, Field::CpuLimit, Field::MemoryRequest, Field::MemoryLimit]
                .map(|field| spec.resources.get(field).map_or("-".to_owned(), |it| it.to_string()))
        };
        assert_eq!(derived(json!({}), true), ["-"; 4]);
        assert_eq!(derived(json!({"limits": {"cpu": "4"}}), false), ["2", "4", "1Gi", "-"]);
        assert_eq!(derived(json!({"requests": {"cpu": "3"}}), false), ["3", "-", "-", "-"]);
        assert_eq!(derived(json!({"requests": {"cpu": "3"}}), true), ["3", "-", "1Gi", "3Gi"]);
        assert_eq!(derived(json!({"requests": {"memory": "5Gi"}}), true), ["2", "-", "5Gi", "5Gi"]);
    }
}
