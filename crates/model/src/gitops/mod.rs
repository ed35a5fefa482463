//! Argo CD, Flux and Helm: where an object's source is, whether that has a change yet, and how a
//! sync is suspended until it does.

mod helm_release;
mod live_change;
mod provenance;
mod reconciler;
mod suspension;
mod task;

pub use helm_release::Release;
pub use live_change::LiveChange;
pub use provenance::Provenance;
pub use reconciler::{Reconciler, ResourceKind, ResourceRef};
pub use suspension::{Mark, Obstacle, SUSPENDED_LABEL, is_set_by_source};
pub use task::{Suspension, Target, Task};

use serde_json::Value;

/// The items of a list that may be absent.
fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}
