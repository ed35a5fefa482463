//! LimitRanges.

use serde::Deserialize;

use super::{Meta, PodSpec, ResourceList};
use crate::{Field, Quantity, Resource};

#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default)]
pub struct LimitRange {
    pub metadata: Meta,
    spec: LimitRangeSpec,
}

#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default)]
struct LimitRangeSpec {
    limits: Vec<LimitRangeItem>,
}

#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct LimitRangeItem {
    #[serde(rename = "type")]
    scope: String,
    pub min: ResourceList,
    pub max: ResourceList,
    pub default: ResourceList,
    pub default_request: ResourceList,
    pub max_limit_request_ratio: ResourceList,
}

impl LimitRange {
    /// The items for `Container`, `Pod` or `PersistentVolumeClaim`.
    pub fn items(&self, scope: &str) -> impl Iterator<Item = &LimitRangeItem> {
        self.spec.limits.iter().filter(move |item| item.scope == scope)
    }

    /// Each way in which the pod's cpu or memory is out of bounds.
    pub fn breaches(&self, pod: &PodSpec) -> Vec<String> {
        let mut found = Vec::new();
        let mut report =
            |holder: &str, breaches: Vec<String>| {
                found.extend(breaches.into_iter().map(|breach| {
                    format!("{holder}: {breach} of LimitRange {}", self.metadata.name)
                }));
            };
        for item in self.items("Container") {
            for container in pod.all_containers() {
                report(
                    &format!("container {}", container.name),
                    breaches(item, |field| container.resources.get(field)),
                );
            }
        }
        for item in self.items("Pod") {
            report(
                "the whole pod",
                breaches(item, |field| Some(pod.total(field)).filter(|total| total.is_positive())),
            );
        }
        found
    }
}

fn breaches(item: &LimitRangeItem, amount: impl Fn(Field) -> Option<Quantity>) -> Vec<String> {
    let mut found = Vec::new();
    for resource in Resource::ALL {
        let (request, limit) = (Field::request(resource), Field::limit(resource));
        for field in [request, limit] {
            let Some(amount) = amount(field) else { continue };
            if let Some(min) = item.min.get(resource.name()).filter(|min| amount < **min) {
                found.push(format!("the {field} {amount} is below the minimum {min}"));
            }
            if let Some(max) = item.max.get(resource.name()).filter(|max| amount > **max) {
                found.push(format!("the {field} {amount} is above the maximum {max}"));
            }
        }
        if let (Some(ratio), Some(request), Some(limit)) =
            (item.max_limit_request_ratio.get(resource.name()), amount(request), amount(limit))
            && limit.millis() * 1000 > request.millis().saturating_mul(ratio.millis())
        {
            found.push(format!(
                "the {resource} limit {limit} over the request {request} is above the ratio {ratio}"
            ));
        }
    }
    found
}
