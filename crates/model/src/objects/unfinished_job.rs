//! Jobs that still want pods.

use serde_json::Value;

use super::{Meta, ParseError, PodSpec, parse};

#[derive(Debug, Clone)]
pub struct UnfinishedJob {
    pub metadata: Meta,
    pub pod_spec: PodSpec,
    /// Fewer of its pods are active than may run at once.
    pub lacks_pods: bool,
}

impl UnfinishedJob {
    /// `None` for a Job that has ended or is suspended.
    pub fn of(job: &Value) -> Result<Option<Self>, ParseError> {
        let (spec, status) = (&job["spec"], &job["status"]);
        let has_ended = status["conditions"].as_array().into_iter().flatten().any(|condition| {
            condition["status"] == "True"
                && matches!(condition["type"].as_str(), Some("Complete" | "Failed"))
        });
        let pod_spec = &spec["template"]["spec"];
        if has_ended || spec["suspend"] == true || pod_spec.is_null() {
            return Ok(None);
        }
        let count = |field: &str| status[field].as_u64().unwrap_or(0);
        let left =
            spec["completions"].as_u64().unwrap_or(u64::MAX).saturating_sub(count("succeeded"));
        Ok(Some(Self {
            metadata: parse(&job["metadata"]).map_err(|error| error.in_field("metadata"))?,
            pod_spec: parse(pod_spec).map_err(|error| error.in_field("spec.template.spec"))?,
            lacks_pods: count("active") < spec["parallelism"].as_u64().unwrap_or(1).min(left),
        }))
    }
}
