//! Tracks a pending pod's `PodScheduled` condition and nominated node: as seen, as wanted, and as
//! sent.
//!
//! Only the latest condition is written, and only if the pod does not have it already.

use jiff::Timestamp;
use refit_model::objects::Pod;
use serde_json::{Value, json};

#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct Condition {
    pub reason: String,
    pub message: String,
    /// `None` where the API server would drop it.
    pub generation: Option<i64>,
}

#[derive(Default)]
pub(crate) struct Status {
    seen: Option<Condition>,
    seen_nomination: String,
    wanted: Option<Condition>,
    /// The `resourceVersion` of the last patch. The next patch waits until a newer version is seen.
    sent_for_version: Option<String>,
    /// Those sent for the version that was last seen. Any one may have landed, even with no reply.
    sent_nominations: Vec<String>,
}

impl Status {
    /// Returns whether someone else has changed the nomination.
    pub(crate) fn observe(&mut self, pod: &Pod) -> bool {
        let condition = pod
            .status
            .conditions
            .iter()
            .find(|found| found.name == "PodScheduled" && found.status == "False");
        self.seen = condition.map(|found| Condition {
            reason: found.reason.clone(),
            message: found.message.clone(),
            generation: found.observed_generation,
        });
        self.sent_for_version.take_if(|version| *version != pod.metadata.resource_version);
        let nomination = &pod.status.nominated_node_name;
        let is_ours = std::mem::take(&mut self.sent_nominations).contains(nomination);
        std::mem::replace(&mut self.seen_nomination, nomination.clone()) != *nomination && !is_ours
    }

    pub(crate) fn has_failed_before(&self) -> bool {
        self.seen.as_ref().is_some_and(|seen| seen.reason != "SchedulingGated")
    }

    /// Sets the condition to write. `None` cancels it, for a pod that has found a node.
    pub(crate) fn want(&mut self, condition: Option<Condition>) {
        self.wanted = condition;
    }

    /// Causes a write for a pod whose nomination has changed while its condition has not.
    pub(crate) fn mark_nomination_changed(&mut self) {
        self.wanted = self.wanted.take().or_else(|| self.seen.clone());
    }

    pub(crate) fn is_dirty(&self) -> bool {
        self.wanted.is_some()
    }

    /// The patch to send now, if any.
    pub(crate) fn send(&mut self, version: &str, nomination: &str) -> Option<Value> {
        if self.sent_for_version.is_some() {
            return None;
        }
        self.wanted.take_if(|wanted| {
            self.seen.as_ref() == Some(wanted) && self.seen_nomination == nomination
        });
        let Condition { reason, message, generation } = self.wanted.as_ref()?;
        let mut condition = json!({"type": "PodScheduled", "status": "False", "reason": reason, "message": message, "observedGeneration": generation});
        if self.seen.is_none() {
            condition["lastTransitionTime"] = format!("{:.0}", Timestamp::now()).into();
        }
        self.sent_for_version = Some(version.to_owned());
        if !self.sent_nominations.iter().any(|sent| sent == nomination) {
            self.sent_nominations.push(nomination.to_owned());
        }
        let nomination = Some(nomination).filter(|name| !name.is_empty());
        Some(
            json!({"metadata": {"resourceVersion": version}, "status": {"conditions": [condition], "nominatedNodeName": nomination}}),
        )
    }

    /// Call this if the patch for that version changed nothing, so that no watch event will follow.
    pub(crate) fn clear_sent(&mut self, version: &str) {
        self.sent_for_version.take_if(|sent| sent == version);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn conditions_that_wait_are_merged_into_one_patch() {
        let mut status = Status::default();
        for message in ["first", "latest"] {
            let (reason, message) = ("Unschedulable".to_owned(), message.to_owned());
            status.want(Some(Condition { reason, message, generation: None }));
        }
        assert_eq!(status.send("1", "").unwrap()["status"]["conditions"][0]["message"], "latest");
        assert_eq!(status.send("1", ""), None);
    }

    #[test]
    fn a_nomination_that_landed_without_a_reply_is_not_taken_for_someone_elses() {
        let mut status = Status::default();
        let (reason, message) = ("Unschedulable".to_owned(), String::new());
        status.want(Some(Condition { reason, message, generation: None }));
        status.send("1", "first").unwrap();
        status.clear_sent("1");
        status.send("1", "second").unwrap();

        let mut pod = Pod::default();
        pod.status.nominated_node_name = "first".to_owned();
        assert!(!status.observe(&pod));
        pod.status.nominated_node_name = "third".to_owned();
        assert!(status.observe(&pod));
    }
}
