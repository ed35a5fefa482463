//! The data of a resize: sizes, the task that applies them, and how a pod reports progress.

mod change;
mod fingerprint;
mod held;
mod progress;
mod rollback;
mod sizes;
mod task;

pub use change::{Change, FieldChange, Method, PodOutcome, PodPrediction};
pub use held::HoldRecord;
pub use progress::Progress;
pub use sizes::Sizes;
pub use task::{Hold, NamedPod, Pacing, PodChange, PodSizes, Step, Task, TemplateChange};

/// On a workload whose rollouts refit is holding; the value is the operation's ID.
pub const HOLD_ANNOTATION: &str = "refit.dev/held-by";

/// What `kubectl rollout history` shows for a revision.
pub const CHANGE_CAUSE: &str = "kubernetes.io/change-cause";
