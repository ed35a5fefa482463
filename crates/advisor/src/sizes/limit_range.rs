//! Keeps sizes within the namespace's LimitRanges.

use refit_model::objects::{LimitRange, ResourceList};
use refit_model::{Field, Quantity, Resource};

use super::draft::{Direction, Draft, changes, set_in_step};
use super::{ContainerAdvice, Reason, round};

fn ranges<'a>(draft: &Draft<'a>) -> impl Iterator<Item = &'a LimitRange> + use<'a> {
    let namespace = &draft.group.object.namespace;
    let all = draft.inputs.snapshot.limit_ranges.iter();
    all.filter(move |range| range.metadata.namespace == *namespace)
}

pub(super) fn bound(draft: &mut Draft) {
    let is_guaranteed = draft.is_guaranteed();
    for resource in Resource::ALL {
        let of = |list: &ResourceList| list.get(resource.name()).copied();
        let items = || ranges(draft).flat_map(|range| range.items("Container"));
        let bounds = Bounds {
            min: items().filter_map(|item| of(&item.min)).max(),
            max: items().filter_map(|item| of(&item.max)).min(),
            ratio: items().filter_map(|item| of(&item.max_limit_request_ratio)).min(),
        };
        for container in draft.containers.iter_mut().filter(|it| changes(it, resource)) {
            bounds.apply(container, resource, is_guaranteed);
        }
        for item in ranges(draft).flat_map(|range| range.items("Pod")) {
            for field in [Field::limit(resource), Field::request(resource)] {
                draft.retreat((field, Direction::Growth), Reason::LimitRange, |pod| {
                    of(&item.max).is_none_or(|max| pod.total(field) <= max)
                });
            }
            let field = Field::request(resource);
            draft.retreat((field, Direction::Shrinking), Reason::LimitRange, |pod| {
                Some(pod.total(field)) >= of(&item.min)
            });
        }
    }
}

/// A resource that still breaks a range, as by the ratio of the whole pod, stays as it is.
pub(super) fn verify(draft: &mut Draft) {
    for range in ranges(draft) {
        for resource in Resource::ALL {
            let (before, after) =
                (range.breaches(&draft.present), range.breaches(&draft.advised()));
            let word = format!("the {resource} ");
            if after.iter().any(|breach| breach.contains(&word) && !before.contains(breach)) {
                draft.keep_all(resource, Reason::LimitRange);
            }
        }
    }
}

/// The tightest bounds on one resource of a container.
struct Bounds {
    min: Option<Quantity>,
    max: Option<Quantity>,
    ratio: Option<Quantity>,
}

impl Bounds {
    fn apply(&self, container: &mut ContainerAdvice, resource: Resource, is_guaranteed: bool) {
        let (request, limit) = (Field::request(resource), Field::limit(resource));
        let unbounded = container.advised;
        for field in [limit, request] {
            let Some(amount) = container.advised.get(field) else { continue };
            let amount = amount.max(self.min.unwrap_or(amount));
            let amount = amount.min(self.max.unwrap_or(amount));
            set_in_step(container, field, Some(amount), is_guaranteed);
        }
        if let Some(ceiling) = container.advised.get(limit)
            && let Some(least) = least_request(ceiling, self.ratio)
            && container.advised.get(request) < Some(least)
        {
            let present = container.present.get(request).filter(|present| *present >= least);
            let amount = round::up(resource, least).min(present.unwrap_or(ceiling)).min(ceiling);
            container.advised.set(request, Some(amount));
        }
        if container.advised != unbounded {
            container.explain(resource, Reason::LimitRange);
        }
    }
}

/// The least request that a `maxLimitRequestRatio` allows under this limit.
fn least_request(limit: Quantity, ratio: Option<Quantity>) -> Option<Quantity> {
    let per_mille = u32::try_from(ratio?.millis()).ok().filter(|ratio| *ratio >= 1000)?;
    Some(limit.scaled(1000, per_mille))
}
