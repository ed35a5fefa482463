//! The words for a resize's steps when they take an earlier one back.

use super::{Step, Task};
use crate::words::count;

impl Task {
    pub fn rollback_description(&self, step: Step) -> String {
        match (step, self.pods()) {
            (Step::ResizePods(_), Some(pods)) if pods.pacing.restarts => format!(
                "put {} back to the old size, restarting containers one pod at a time",
                count(pods.count, "pod")
            ),
            (Step::ResizePods(_), Some(pods)) => {
                format!("put {} back to the old size", count(pods.count, "pod"))
            }
            (Step::SetTemplate, _) if matches!(self, Self::Job { .. }) => {
                "put the old template back".to_owned()
            }
            (Step::SetTemplate, _) => {
                "put the old template back, which replaces the pods of the new one".to_owned()
            }
            (Step::AwaitRollout, _) => {
                self.description(step).replace("old ones", "others").replace("new", "restored")
            }
            _ => self.description(step),
        }
    }
}
