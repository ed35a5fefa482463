//! The autoscalers that react to a resize or overwrite it.

use serde::Deserialize;
use serde_json::Value;

use super::Meta;
use crate::{Kind, Resource};

#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default)]
pub struct HorizontalAutoscaler {
    pub metadata: Meta,
    spec: Value,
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

    pub fn utilization_targets(&self) -> Vec<UtilizationTarget<'_>> {
        let Some(metrics) = self.spec["metrics"].as_array() else {
            // The first API version has only this field, and both default to 80% of the CPU.
            let percent = self.spec["targetCPUUtilizationPercentage"].as_u64().unwrap_or(80);
            return vec![UtilizationTarget { resource: Resource::Cpu, container: None, percent }];
        };
        let sources = metrics
            .iter()
            .filter_map(|metric| metric.get("resource").or(metric.get("containerResource")));
        sources
            .filter_map(|source| {
                Some(UtilizationTarget {
                    resource: Resource::ALL
                        .into_iter()
                        .find(|resource| source["name"] == resource.name())?,
                    container: source["container"].as_str(),
                    percent: source["target"]["averageUtilization"].as_u64()?,
                })
            })
            .collect()
    }
}

#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default)]
pub struct VerticalAutoscaler {
    pub metadata: Meta,
    spec: Value,
}

impl VerticalAutoscaler {
    pub fn resizes(&self, kind: Kind, namespace: &str, name: &str) -> bool {
        self.update_mode() != "Off"
            && self.metadata.namespace == namespace
            && refers_to(&self.spec["targetRef"], kind, name)
    }

    pub fn update_mode(&self) -> &str {
        self.spec["updatePolicy"]["updateMode"].as_str().unwrap_or("Recreate")
    }
}

fn refers_to(reference: &Value, kind: Kind, name: &str) -> bool {
    reference["kind"] == kind.name() && reference["name"] == name
}
