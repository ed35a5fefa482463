//! The autoscalers that react to a resize or overwrite it.

use serde::Deserialize;
use serde_json::Value;

use super::{Meta, parse};
use crate::resize::TargetChange;
use crate::{Kind, ObjectRef, Quantity, Resource};

/// In thousandths. A reading this close to its target changes nothing.
const DEFAULT_TOLERANCE: i128 = 100;

#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default)]
pub struct HorizontalAutoscaler {
    pub metadata: Meta,
    spec: Value,
    status: Value,
}

/// One of an autoscaler's metrics, with its latest reading.
#[derive(Debug, Clone)]
pub struct Metric<'a> {
    pub utilization: Option<UtilizationTarget<'a>>,
    /// The reading and its target, in the same unit. `None` if the controller has reported none.
    pub reading: Option<(i128, i128)>,
}

/// A target given as a percentage of the request.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct UtilizationTarget<'a> {
    pub resource: Resource,
    /// `None` for the whole pod.
    pub container: Option<&'a str>,
    pub percent: u64,
}

impl HorizontalAutoscaler {
    pub fn targets(&self, kind: Kind, name: &str) -> bool {
        refers_to(&self.spec["scaleTargetRef"], kind, name)
    }

    /// As [`Self::targets`], for an object of any kind.
    pub fn scales(&self, object: &ObjectRef) -> bool {
        self.metadata.namespace == object.namespace && names(&self.spec["scaleTargetRef"], object)
    }

    /// The use at which it adds a pod, for each target that is an amount: of one container, or of
    /// the whole pod.
    pub fn average_values(&self) -> impl Iterator<Item = (Resource, Option<&str>, Quantity)> {
        self.spec["metrics"].as_array().into_iter().flatten().filter_map(|metric| {
            let source = &metric[source_key(metric)?];
            let resource = Resource::ALL.into_iter().find(|it| source["name"] == it.name())?;
            let amount = parse(source["target"].get("averageValue")?).ok()?;
            Some((resource, source["container"].as_str(), amount))
        })
    }

    pub fn assume_targets(&mut self, changes: &[TargetChange]) {
        let new = |target: &UtilizationTarget| {
            changes.iter().find(|change| change.is_about(target)).map(|change| change.to)
        };
        if self.spec["metrics"].is_array() {
            self.spec["metrics"] = self.metrics_with(new);
        } else if let Some(change) = changes.first() {
            self.spec["targetCPUUtilizationPercentage"] = change.to.into();
        }
    }

    pub fn utilization_targets(&self) -> Vec<UtilizationTarget<'_>> {
        self.metrics().into_iter().filter_map(|metric| metric.utilization).collect()
    }

    pub fn metrics(&self) -> Vec<Metric<'_>> {
        let Some(metrics) = self.spec["metrics"].as_array() else {
            // The first API version has only this field, and both default to 80% of the CPU.
            let percent = self.spec["targetCPUUtilizationPercentage"].as_u64().unwrap_or(80);
            let current = self.status["currentCPUUtilizationPercentage"].as_u64();
            let target = UtilizationTarget { resource: Resource::Cpu, container: None, percent };
            let reading = current.map(|current| (current.into(), percent.into()));
            return vec![Metric { utilization: Some(target), reading }];
        };
        // The controller reports its readings in the order of the spec.
        let readings = &self.status["currentMetrics"];
        metrics
            .iter()
            .enumerate()
            .map(|(index, spec)| Metric::new(spec, &readings[index]))
            .collect()
    }

    pub fn max_replicas(&self) -> Option<u64> {
        self.spec["maxReplicas"].as_u64()
    }

    /// The count that its readings were averaged over.
    pub fn current_replicas(&self) -> Option<u64> {
        self.status["currentReplicas"].as_u64().filter(|replicas| *replicas > 0)
    }

    /// The count that it would settle on with these metrics. `None` if none has a reading.
    pub fn replicas_for(&self, metrics: &[Metric]) -> Option<u64> {
        let current = self.current_replicas()?;
        let wanted = metrics.iter().filter_map(|metric| self.proposal(current, metric.reading?));
        // It never scales down while a metric is missing.
        let is_blind = metrics.iter().any(|metric| metric.reading.is_none());
        let wanted = wanted.max()?.max(if is_blind { current } else { 0 });
        let most = self.max_replicas().unwrap_or(u64::MAX);
        Some(wanted.max(self.spec["minReplicas"].as_u64().unwrap_or(1)).min(most))
    }

    fn proposal(&self, current: u64, (reading, target): (i128, i128)) -> Option<u64> {
        let rules = &self.spec["behavior"][if reading > target { "scaleUp" } else { "scaleDown" }];
        let tolerance = parse(&rules["tolerance"]).map_or(DEFAULT_TOLERANCE, Quantity::millis);
        let (reading, target) = (u128::try_from(reading).ok()?, u128::try_from(target).ok()?);
        let is_tolerated = reading.abs_diff(target).saturating_mul(1000)
            <= target.saturating_mul(tolerance.unsigned_abs());
        if is_tolerated || target == 0 || rules["selectPolicy"] == "Disabled" {
            return Some(current);
        }
        Some(reading.saturating_mul(current.into()).div_ceil(target).try_into().unwrap_or(u64::MAX))
    }

    /// `spec.metrics` with other utilization targets. The list is atomic, so a patch sends it whole.
    pub fn metrics_with(&self, percent: impl Fn(&UtilizationTarget) -> Option<u64>) -> Value {
        let mut metrics = self.spec["metrics"].clone();
        for metric in metrics.as_array_mut().into_iter().flatten() {
            let new = Metric::new(metric, &Value::Null).utilization.and_then(|it| percent(&it));
            if let Some((new, source)) = new.zip(source_key(metric)) {
                metric[source]["target"]["averageUtilization"] = new.into();
            }
        }
        metrics
    }
}

impl<'a> Metric<'a> {
    fn new(spec: &'a Value, status: &Value) -> Self {
        let key = source_key(spec).unwrap_or_default();
        let (source, reported) = (&spec[key], &status[key]);
        let resource = Resource::ALL.into_iter().find(|resource| source["name"] == resource.name());
        let utilization = resource.zip(source["target"]["averageUtilization"].as_u64()).map(
            |(resource, percent)| UtilizationTarget {
                resource,
                container: source["container"].as_str(),
                percent,
            },
        );
        let is_same = ["name", "container"].iter().all(|key| source[key] == reported[key]);
        let reading =
            ["averageUtilization", "averageValue", "value"].into_iter().find_map(|unit| {
                let amount = |side: &Value| match unit {
                    "averageUtilization" => side[unit].as_u64().map(i128::from),
                    _ => parse(&side[unit]).ok().map(Quantity::millis),
                };
                amount(&reported["current"]).zip(amount(&source["target"]))
            });
        Self { utilization, reading: reading.filter(|_| is_same) }
    }
}

fn source_key(metric: &Value) -> Option<&'static str> {
    let keys = ["resource", "containerResource", "pods", "object", "external"];
    keys.into_iter().find(|key| metric[key].is_object())
}

#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default)]
pub struct VerticalAutoscaler {
    pub metadata: Meta,
    spec: Value,
    status: Value,
}

impl VerticalAutoscaler {
    /// What its recommender advises for a container, if it watches that workload in any mode.
    pub fn recommendation(
        &self,
        workload: &crate::ObjectRef,
        container: &str,
        resource: &str,
    ) -> Option<Quantity> {
        let watches = self.metadata.namespace == workload.namespace
            && self.spec["targetRef"]["kind"] == *workload.kind
            && self.spec["targetRef"]["name"] == *workload.name;
        let containers = self.status["recommendation"]["containerRecommendations"].as_array()?;
        let advice = containers.iter().find(|it| watches && it["containerName"] == container)?;
        // `target` is clamped to the VPA's own policy, so it says less about use.
        parse(&advice.get("uncappedTarget").unwrap_or(&advice["target"])[resource]).ok()
    }

    pub fn resizes(&self, kind: Kind, namespace: &str, name: &str) -> bool {
        self.update_mode() != "Off"
            && self.metadata.namespace == namespace
            && refers_to(&self.spec["targetRef"], kind, name)
    }

    /// As [`Self::resizes`], for an object of any kind.
    pub fn manages(&self, object: &ObjectRef) -> bool {
        self.update_mode() != "Off"
            && self.metadata.namespace == object.namespace
            && names(&self.spec["targetRef"], object)
    }

    /// Whether its resource policy lets it set that resource of that container.
    pub fn controls(&self, container: &str, resource: Resource) -> bool {
        let policies = self.spec["resourcePolicy"]["containerPolicies"].as_array();
        let named = |name: &str| policies?.iter().find(|policy| policy["containerName"] == name);
        named(container).or_else(|| named("*")).is_none_or(|policy| {
            let listed = policy["controlledResources"].as_array();
            policy["mode"] != "Off"
                && listed.is_none_or(|names| names.iter().any(|name| name == resource.name()))
        })
    }

    pub fn update_mode(&self) -> &str {
        self.spec["updatePolicy"]["updateMode"].as_str().unwrap_or("Recreate")
    }
}

fn refers_to(reference: &Value, kind: Kind, name: &str) -> bool {
    reference["kind"] == kind.name() && reference["name"] == name
}

fn names(reference: &Value, object: &ObjectRef) -> bool {
    reference["kind"] == object.kind && reference["name"] == object.name
}
