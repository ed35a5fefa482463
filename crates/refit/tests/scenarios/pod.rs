//! Reads pods as JSON. The suite makes its own sums, so that it does not share refit's mistakes.

use std::ops::Deref;
use std::sync::Arc;

use refit_model::Quantity;
use serde::Deserialize;
use serde_json::Value;

/// Names a pod's workload. It is an annotation, because a drain removes labels.
pub(crate) const WORKLOAD: &str = "scenario.test/workload";

#[derive(Clone)]
pub(crate) struct Pod(Arc<Value>);

impl Deref for Pod {
    type Target = Value;

    fn deref(&self) -> &Value {
        &self.0
    }
}

pub(crate) fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

pub(crate) fn items(value: &Value) -> impl Iterator<Item = &Value> {
    value.as_array().into_iter().flatten()
}

pub(crate) fn count(value: &Value) -> usize {
    usize::deserialize(value).unwrap_or(0)
}

/// Zero if it is not set.
pub(crate) fn quantity(value: &Value) -> Quantity {
    value.as_str().map_or(Quantity::ZERO, |text| text.parse().unwrap())
}

pub(crate) fn name(object: &Value) -> &str {
    text(&object["metadata"]["name"])
}

pub(crate) fn condition<'a>(object: &'a Value, kind: &str) -> &'a Value {
    items(&object["status"]["conditions"]).find(|it| it["type"] == kind).unwrap_or(&Value::Null)
}

/// The member of a list that has that name, or null.
pub(crate) fn named<'a>(list: &'a Value, name: &str) -> &'a Value {
    items(list).find(|it| it["name"] == name).unwrap_or(&Value::Null)
}

impl Pod {
    pub(crate) fn new(object: Value) -> Self {
        Self(Arc::new(object))
    }

    pub(crate) fn name(&self) -> &str {
        name(self)
    }

    pub(crate) fn uid(&self) -> &str {
        text(&self["metadata"]["uid"])
    }

    pub(crate) fn workload(&self) -> &str {
        text(&self["metadata"]["annotations"][WORKLOAD])
    }

    pub(crate) fn node(&self) -> Option<&str> {
        self["spec"]["nodeName"].as_str()
    }

    pub(crate) fn owner_kind(&self) -> Option<&str> {
        self["metadata"]["ownerReferences"][0]["kind"].as_str()
    }

    pub(crate) fn is_terminating(&self) -> bool {
        !self["metadata"]["deletionTimestamp"].is_null()
    }

    pub(crate) fn has_failed(&self) -> bool {
        self["status"]["phase"] == "Failed"
    }

    pub(crate) fn is_ready(&self) -> bool {
        !self.is_terminating() && condition(self, "Ready")["status"] == "True"
    }

    /// Whether the scheduler has given up on it for now, and is not preempting for it.
    pub(crate) fn is_unschedulable(&self) -> bool {
        self.node().is_none()
            && condition(self, "PodScheduled")["reason"] == "Unschedulable"
            && self["status"]["nominatedNodeName"].is_null()
    }

    /// A scenario's only init containers are sidecars, so all of these run together.
    pub(crate) fn containers(&self) -> impl Iterator<Item = &Value> {
        items(&self["spec"]["initContainers"]).chain(items(&self["spec"]["containers"]))
    }

    pub(crate) fn restarts(&self) -> usize {
        items(&self["status"]["containerStatuses"]).map(|it| count(&it["restartCount"])).sum()
    }

    /// What it counts for under a key of a ResourceQuota, such as `pods` or `requests.cpu`.
    pub(crate) fn cost(&self, key: &str) -> Quantity {
        let Some((bound, resource)) = key.split_once('.') else {
            return Quantity::from_millis(1000);
        };
        self.containers().map(|it| quantity(&it["resources"][bound][resource])).sum()
    }

    pub(crate) fn is_among(&self, pods: &[Self]) -> bool {
        pods.iter().any(|other| other.uid() == self.uid())
    }

    pub(crate) fn is_covered_by(&self, budget: &Value) -> bool {
        let mut wanted = budget["spec"]["selector"]["matchLabels"].as_object().unwrap().iter();
        wanted.all(|(key, value)| self["metadata"]["labels"][key] == *value)
    }
}

/// How many of the workload's pods are ready and still in its Service.
pub(crate) fn serving(pods: &[Pod], workload: &str) -> usize {
    pods.iter().filter(|pod| pod["metadata"]["labels"]["app"] == workload && pod.is_ready()).count()
}

pub(crate) fn healthy(pods: &[Pod], budget: &Value) -> usize {
    pods.iter().filter(|pod| pod.is_ready() && pod.is_covered_by(budget)).count()
}
