//! Jobs and CronJobs, whose pods run to completion and are never rolled out.

use serde::{Deserialize, Deserializer, de};
use serde_json::Value;

use super::{Condition, Meta, Pod, Template, parse};
use crate::Kind;
use crate::resize::Sizes;
use crate::workload::Adapter;

/// An object of one of [`Kind::BATCH`].
#[derive(Debug, Clone)]
pub struct BatchWorkload {
    pub kind: Kind,
    pub adapter: &'static Adapter,
    pub metadata: Meta,
    pub template: Template,
    pub is_suspended: bool,
    pub has_manual_selector: bool,
    pub status: JobStatus,
}

/// Empty for a CronJob.
#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default)]
pub struct JobStatus {
    pub active: usize,
    pub succeeded: usize,
    conditions: Vec<Condition>,
}

impl<'de> Deserialize<'de> for BatchWorkload {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        fn part<T: de::DeserializeOwned + Default, E: de::Error>(value: &Value) -> Result<T, E> {
            if value.is_null() { Ok(T::default()) } else { parse(value).map_err(E::custom) }
        }

        let object = Value::deserialize(deserializer)?;
        let kind = Kind::deserialize(&object["kind"]).map_err(de::Error::custom)?;
        let Some(adapter) = kind.adapter().filter(|_| Kind::BATCH.contains(&kind)) else {
            return Err(de::Error::custom(format!("a {kind} is not a Job or a CronJob")));
        };
        Ok(Self {
            kind,
            adapter,
            metadata: part(&object["metadata"])?,
            template: part(&adapter.spec_of(&object)["template"])?,
            is_suspended: object["spec"]["suspend"] == true,
            has_manual_selector: object["spec"]["manualSelector"] == true,
            status: part(if kind == Kind::Job { &object["status"] } else { &Value::Null })?,
        })
    }
}

impl BatchWorkload {
    pub fn is_cron_job(&self) -> bool {
        self.kind == Kind::CronJob
    }

    pub fn is_finished(&self) -> bool {
        self.status.conditions.iter().any(|condition| {
            matches!(&*condition.name, "Complete" | "Failed") && condition.status == "True"
        })
    }

    /// A CronJob owns the pods of the Jobs that it has scheduled, which are named `CRONJOB-TIME`.
    pub fn owns(&self, pod: &Pod) -> bool {
        if !self.is_cron_job() {
            return pod.metadata.is_controlled_by(self.kind, &self.metadata);
        }
        let job = pod.metadata.controller().filter(|owner| owner.is(Kind::Job));
        job.and_then(|job| job.name.rsplit_once('-')).is_some_and(|(name, time)| {
            self.metadata.is(&pod.metadata.namespace, name) && time.parse::<u64>().is_ok()
        })
    }

    /// The strategic merge patch that gives its template these sizes.
    pub fn template_patch(&self, sizes: &Sizes) -> Value {
        self.adapter.pod_spec_patch(sizes.to_patch(&self.template.spec))
    }
}
