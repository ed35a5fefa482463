//! Volume expansion as data: the tasks, the predicted outcome and a claim's progress.

mod change;
mod progress;
mod requested;
mod restart;
mod saved;
mod task;

pub use change::{Change, ClaimChange, ClaimOutcome, TemplateChange};
pub use progress::{Progress, recovery_advice};
pub use requested::RequestedSizes;
pub use restart::RestartCheck;
pub use saved::{Dependent, RecreateStrategy, Restart, StatefulSetBackup};
pub use task::{Growth, Task};
