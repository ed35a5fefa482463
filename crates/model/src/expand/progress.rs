//! The progress of a PersistentVolumeClaim's expansion, read from its status alone.
//!
//! Events may be stale, and the PersistentVolume's size rises before the file system has grown.

use std::fmt;

use crate::Quantity;
use crate::objects::PersistentVolumeClaim;

/// CSI drivers pass on their provider's message under any gRPC code, so only the text tells.
const RATE_LIMIT_MESSAGES: [&str; 6] =
    ["rateexceeded", "rate limit", "ratelimit", "modification rate", "throttl", "toomanyrequests"];

/// How a CSI driver refuses to grow a volume that is attached.
const IN_USE_CODE: &str = "code = FailedPrecondition";

/// Each string is a message from the CSI driver or the kubelet.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Progress {
    /// The external-resizer has not picked up the request yet.
    Requested,
    GrowingVolume,
    RateLimited(String),
    /// The driver grows only volumes that no pod uses.
    NeedsDetach,
    /// The resizer retries indefinitely.
    DriverError(String),
    Infeasible(String),
    /// The volume has grown, and a kubelet has yet to grow the file system.
    FileSystemPending,
    GrowingFileSystem,
    NodeError(String),
    Done,
}

impl Progress {
    /// The progress towards `size`.
    pub fn of(claim: &PersistentVolumeClaim, size: Quantity) -> Self {
        if claim.capacity() >= size {
            return Self::Done;
        }
        let message = |name| claim.condition(name).map(|found| found.message.clone());
        let stage = claim.resize_stage();
        if let Some(message) = message("NodeResizeError") {
            return Self::NodeError(message);
        }
        match (stage, message("ControllerResizeError")) {
            ("NodeResizeInfeasible", _) => Self::NodeError(stage.to_owned()),
            ("NodeResizeInProgress", _) => Self::GrowingFileSystem,
            ("NodeResizePending", _) => Self::FileSystemPending,
            // The refusal is of an earlier request, which has since been corrected.
            ("ControllerResizeInfeasible", _) if claim.allocated() != claim.requested() => {
                Self::Requested
            }
            (_, Some(message)) if is_rate_limit(&message) => Self::RateLimited(message),
            ("ControllerResizeInfeasible", message) => {
                Self::Infeasible(message.unwrap_or(stage.to_owned()))
            }
            (_, Some(message)) if message.contains(IN_USE_CODE) => Self::NeedsDetach,
            (_, Some(message)) => Self::DriverError(message),
            // A resizer that predates `allocatedResourceStatuses` sets only conditions.
            _ if claim.condition("FileSystemResizePending").is_some() => Self::FileSystemPending,
            ("", _) if claim.condition("Resizing").is_none() => Self::Requested,
            _ => Self::GrowingVolume,
        }
    }

    /// Whether the storage provider has done its part.
    pub fn has_volume_grown(&self) -> bool {
        matches!(
            self,
            Self::FileSystemPending | Self::GrowingFileSystem | Self::NodeError(_) | Self::Done
        )
    }
}

/// The only way out of a request that the driver refuses.
pub fn recovery_advice(claim: &PersistentVolumeClaim) -> String {
    let (capacity, requested) = (claim.capacity(), claim.requested());
    format!(
        "run `refit expand` again with a size above {capacity} and under {requested}; \
         Kubernetes does not allow exactly {capacity}"
    )
}

fn is_rate_limit(message: &str) -> bool {
    let message = message.to_lowercase();
    RATE_LIMIT_MESSAGES.iter().any(|sign| message.contains(sign))
}

impl fmt::Display for Progress {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Requested => f.write_str("waiting for the driver's resizer"),
            Self::GrowingVolume => f.write_str("the volume is growing"),
            Self::RateLimited(why) => write!(f, "waiting out the provider's rate limit ({why})"),
            Self::NeedsDetach => f.write_str("the driver grows only detached volumes"),
            Self::DriverError(why) => write!(f, "the driver failed and is being retried ({why})"),
            Self::Infeasible(why) => write!(f, "the driver refuses this size ({why})"),
            Self::FileSystemPending => f.write_str("the volume has grown; waiting for the kubelet"),
            Self::GrowingFileSystem => f.write_str("the file system is growing"),
            Self::NodeError(why) => write!(f, "the kubelet cannot grow the file system ({why})"),
            Self::Done => f.write_str("grown"),
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::objects::parse;

    /// The progress of a 1Gi claim that requests 5Gi.
    fn progress(allocated: &str, stage: &str, condition: &str, message: &str) -> Progress {
        let claim = json!({
            "spec": {"resources": {"requests": {"storage": "5Gi"}}},
            "status": {
                "capacity": {"storage": "1Gi"},
                "allocatedResources": {"storage": allocated},
                "allocatedResourceStatuses": {"storage": stage},
                "conditions": [{"type": condition, "status": "True", "message": message}],
            },
        });
        Progress::of(&parse(&claim).unwrap(), "5Gi".parse().unwrap())
    }

    #[test]
    fn a_refusal_of_an_earlier_size_says_nothing_of_this_one() {
        let refused =
            |size| progress(size, "ControllerResizeInfeasible", "ControllerResizeError", "no");
        assert_eq!(refused("5Gi"), Progress::Infeasible("no".into()));
        assert_eq!(refused("10Pi"), Progress::Requested);
    }

    #[test]
    fn a_rate_limit_is_a_wait_under_any_code() {
        for stage in ["ControllerResizeInProgress", "ControllerResizeInfeasible"] {
            let message = "api error VolumeModificationRateExceeded";
            let found = progress("5Gi", stage, "ControllerResizeError", message);
            assert_eq!(found, Progress::RateLimited(message.into()));
        }
    }

    #[test]
    fn conditions_are_enough_where_the_resizer_sets_no_stage() {
        assert_eq!(progress("5Gi", "", "Resizing", ""), Progress::GrowingVolume);
        assert_eq!(progress("5Gi", "", "FileSystemResizePending", ""), Progress::FileSystemPending);
    }
}
