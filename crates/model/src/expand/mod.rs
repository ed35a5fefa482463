//! The data of a volume's growth: the tasks, the prediction, and how a claim reports progress.

mod change;
mod progress;
mod restart;
mod saved;
mod task;

pub use change::{Change, ClaimChange, ClaimOutcome, TemplateChange};
pub use progress::{Progress, recovery};
pub use restart::RestartCase;
pub use saved::{Dependent, RecreateStrategy, Restart, SetCopy};
pub use task::{Growth, Task};
