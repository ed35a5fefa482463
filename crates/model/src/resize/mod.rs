//! The data of a resize: sizes, the task that applies them, and how a pod reports progress.

mod change;
mod edit;
mod fingerprint;
mod held;
mod hpa;
mod progress;
mod rollback;
mod sizes;
mod steps;
mod takeover;
mod task;

pub use change::{Change, FieldChange, HpaForecast, Method, PodOutcome, PodPrediction};
pub use edit::{Edit, EditState};
pub use held::HoldRecord;
pub use hpa::{HpaChange, TargetChange};
pub use progress::Progress;
pub use sizes::Sizes;
pub use steps::Step;
pub use takeover::Takeover;
pub use task::{Hold, NamedPod, Pacing, PodChange, PodSizes, Task, TemplateChange};

/// On a workload whose rollouts refit is holding; the value is the operation's ID.
pub const HOLD_ANNOTATION: &str = "refit.dev/held-by";

/// What `kubectl rollout history` shows for a revision.
pub const CHANGE_CAUSE: &str = "kubernetes.io/change-cause";
