//! Keeps a HorizontalPodAutoscaler scaling at the same load.

use refit_model::objects::{HorizontalAutoscaler, PodSpec, UtilizationTarget};
use refit_model::resize::HpaChange;
use refit_model::{Field, Quantity};
use refit_planner::resize::{equivalent_targets, requested_for_hpa as requested};

use super::Reason;
use super::draft::{Direction, Draft};
use super::rule::TIGHT_LIMIT_PERCENT;

/// An autoscaler acts only 10% above its target, and a pod is sure of no more than it requests.
const HIGHEST_TARGET_PERCENT: i128 = 90;

fn autoscalers<'a>(draft: &Draft<'a>) -> impl Iterator<Item = &'a HorizontalAutoscaler> + use<'a> {
    let (object, operator) = (&draft.group.object, draft.group.managed_by());
    let all = draft.inputs.snapshot.horizontal_autoscalers.iter();
    all.filter(move |hpa| hpa.scales(object) || operator.as_ref().is_some_and(|it| hpa.scales(it)))
}

/// Keeps each request above the use at which its autoscaler adds a pod.
pub(super) fn bound(draft: &mut Draft) {
    for hpa in autoscalers(draft) {
        for target in hpa.utilization_targets() {
            add_no_request(draft, &target);
            let before = requested(&draft.present, &target);
            // KEDA, for one, would put the old target back.
            if hpa.metadata.controller().is_some() {
                for direction in [Direction::Growth, Direction::Shrinking] {
                    let change = (Field::request(target.resource), direction);
                    draft.retreat_within(target.container, change, Reason::Hpa, |pod| {
                        requested(pod, &target) == before
                    });
                }
            }
            stay_above(draft, &target, before.saturating_mul(target.percent.into()) / 100);
        }
        for (resource, container, amount) in hpa.average_values() {
            stay_above(
                draft,
                &UtilizationTarget { resource, container, percent: 0 },
                amount.millis(),
            );
        }
    }
}

fn stay_above(draft: &mut Draft, target: &UtilizationTarget, load: i128) {
    let least =
        (load.saturating_mul(100) / HIGHEST_TARGET_PERCENT).min(requested(&draft.present, target));
    let change = (Field::request(target.resource), Direction::Shrinking);
    draft.retreat_within(target.container, change, Reason::Hpa, |pod| {
        requested(pod, target) >= least
    });

    // Pods carry more than that load until new ones are ready.
    let least =
        (load.saturating_mul(TIGHT_LIMIT_PERCENT.into()) / 100).min(limit(&draft.present, target));
    let change = (Field::limit(target.resource), Direction::Shrinking);
    draft.retreat_within(target.container, change, Reason::Hpa, |pod| limit(pod, target) >= least);
}

/// The limits of the containers that the target counts, in thousandths.
fn limit(pod: &PodSpec, target: &UtilizationTarget) -> i128 {
    let counted = pod.all_containers().filter(|it| is_counted(pod, target, &it.name));
    let limits = counted.filter_map(|it| it.resources.get(Field::limit(target.resource)));
    limits.sum::<Quantity>().millis()
}

fn is_counted(pod: &PodSpec, target: &UtilizationTarget, container: &str) -> bool {
    !pod.is_plain_init(container) && target.container.is_none_or(|name| name == container)
}

/// An autoscaler ignores a target while a request is missing. With it, it might scale in at once.
fn add_no_request(draft: &mut Draft, target: &UtilizationTarget) {
    let (field, pod) = (Field::request(target.resource), &draft.present);
    let counted = pod.all_containers().filter(|it| is_counted(pod, target, &it.name));
    let missing: Vec<_> =
        counted.filter(|it| it.resources.get(field).is_none()).map(|it| it.name.clone()).collect();
    for name in missing {
        draft.retreat_within(Some(name.as_str()), (field, Direction::Growth), Reason::Hpa, |pod| {
            pod.get(&name, field).is_none()
        });
    }
}

pub(super) fn changes(draft: &Draft, advised: &PodSpec) -> Vec<HpaChange> {
    let change = |hpa: &HorizontalAutoscaler| HpaChange {
        name: hpa.metadata.name.clone(),
        uid: hpa.metadata.uid.clone(),
        targets: equivalent_targets(hpa, &draft.present, advised),
    };
    autoscalers(draft).map(change).filter(|change| !change.targets.is_empty()).collect()
}
