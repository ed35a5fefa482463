//! Checks a resize of containers against the resources of the pod as a whole.
//!
//! A running pod may have pod-level values that its template lacks, because the API server derived
//! them from the containers. A new pod derives them again, but a resized pod keeps the old ones.

use refit_model::objects::PodSpec;
use refit_model::plan::Findings;
use refit_model::{Code, Field, Resource};

use super::resize_target::{PodResize, ResizeTarget};
use crate::admission::derive_pod_level;

/// Checks the values that the user wrote, which no method of resizing gets around.
pub(super) fn check_written(target: &ResizeTarget, findings: &mut Findings) {
    for (pod, spec) in target.results().filter(|_| !target.spec.resources.is_empty()) {
        let written = PodSpec { resources: target.spec.resources.clone(), ..spec.clone() };
        for message in Resource::ALL.into_iter().filter_map(|it| excess(&written, it)) {
            let fix = "change spec.resources first, which refit does not resize";
            findings.blockers.push(target.finding_for(pod, Code::AbovePodLevel, message).fix(fix));
        }
    }
}

/// Checks the derived values, which only a new pod gets afresh.
pub(super) fn check_derived(target: &ResizeTarget, findings: &mut Findings) {
    for resize in target.changing().filter(|resize| !resize.pod.spec.resources.is_empty()) {
        if let Some(message) = stale_value(target, resize) {
            findings.blockers.push(resize.finding(target, Code::PodLevelResources, message));
        }
    }
}

fn stale_value(target: &ResizeTarget, resize: &PodResize) -> Option<String> {
    let written = &target.spec.resources;
    let derived = |spec: &PodSpec| {
        let mut spec = PodSpec { resources: written.clone(), ..spec.clone() };
        derive_pod_level(&mut spec, true);
        spec.resources
    };
    let (before, after) = (derived(&resize.pod.spec), derived(&resize.after));
    let fields = Resource::ALL.into_iter().flat_map(|it| [Field::request(it), Field::limit(it)]);
    let stale = fields.filter(|field| written.get(*field).is_none()).find_map(|field| {
        let (kept, due) = (resize.pod.spec.resources.get(field)?, after.get(field)?);
        (due != kept && Some(due) != before.get(field)).then(|| {
            format!(
                "the pod's own {field} {kept} was derived from its containers, and only a new pod gets {due}"
            )
        })
    });
    // A webhook may have given the pod its values.
    stale.or_else(|| {
        let as_written = PodSpec { resources: written.clone(), ..resize.after.clone() };
        let mut unreported =
            Resource::ALL.into_iter().filter(|it| excess(&as_written, *it).is_none());
        unreported.find_map(|resource| excess(&resize.after, resource))
    })
}

fn excess(spec: &PodSpec, resource: Resource) -> Option<String> {
    let (request, limit) = (Field::request(resource), Field::limit(resource));
    let requested = spec.peak(|container| container.resources.get(request));
    let limits = spec.containers.iter().filter_map(|container| container.resources.get(limit));
    let largest_limit = limits.max().unwrap_or_default();
    [(request, requested, request), (limit, largest_limit, limit), (request, requested, limit)]
        .into_iter()
        .find_map(|(field, amount, bound)| {
            let own = spec.resources.get(bound).filter(|own| amount > *own)?;
            let own = if bound == field { own.to_string() } else { format!("limit {own}") };
            Some(format!("the containers' {field} {amount} is above the pod's own {own}"))
        })
}
