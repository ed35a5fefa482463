//! Keeps a HorizontalPodAutoscaler scaling at the same load.

use refit_model::Field;
use refit_model::objects::{HorizontalAutoscaler, PodSpec, UtilizationTarget};
use refit_model::resize::HpaChange;
use refit_planner::resize::{equivalent_targets, requested_for_hpa as requested};

use super::Reason;
use super::draft::{Direction, Draft};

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
}

pub(super) fn changes(draft: &Draft, advised: &PodSpec) -> Vec<HpaChange> {
    let change = |hpa: &HorizontalAutoscaler| HpaChange {
        name: hpa.metadata.name.clone(),
        uid: hpa.metadata.uid.clone(),
        targets: equivalent_targets(hpa, &draft.present, advised),
    };
    autoscalers(draft).map(change).filter(|change| !change.targets.is_empty()).collect()
}
