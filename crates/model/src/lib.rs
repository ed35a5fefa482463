//! Quantities, cluster state and plans: the data that every other crate passes around.
//!
//! Nothing here touches the network, a file or a clock.

mod code;
pub mod disk;
pub mod doctor;
pub mod drain;
pub mod duration;
pub mod expand;
pub mod gitops;
pub mod journal;
pub mod karpenter;
pub mod manifest;
pub mod objects;
pub mod operated;
pub mod outage;
pub mod plan;
pub mod pool;
pub mod progress;
pub mod quantity;
pub mod redact;
pub mod resize;
pub mod runtime;
pub mod scheduling;
pub mod snapshot;
pub mod source_edit;
pub mod summary;
pub mod usage;
pub mod words;
pub mod workload;

mod features;
mod finding;
mod kind;
mod resource;
mod version;

pub use code::{CheckCode, Code, UnremovableCode};
pub use features::{Features, Gate};
pub use kind::{Kind, ObjectRef};
pub use quantity::{Quantity, QuantityError};
pub use resource::{Bound, Field, Resource};
pub use version::Version;

/// One unit of an operation's work. It is safe to repeat from its beginning at any point.
///
/// Each variant implements [`plan::TaskSpec`]. Journals store this type, so no name may change.
#[derive(Debug, Clone, PartialEq, serde::Serialize, serde::Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Task {
    Resize(resize::Task),
    Expand(expand::Task),
    Operated(operated::Task),
    Sync(gitops::Task),
    Drain(drain::Task),
    RollingDrain(drain::RollingTask),
    Pool(pool::Task),
    NodePool(karpenter::Task),
}

/// The predicted outcome for one object. Each variant implements [`plan::Prediction`].
#[derive(Debug, Clone, serde::Serialize)]
#[serde(tag = "type", rename_all = "camelCase")]
pub enum Change {
    Resize(resize::Change),
    Expand(expand::Change),
    Drain(drain::Change),
    RollingDrain(drain::RollingChange),
    Pool(Box<pool::Change>),
}

/// Evaluates an expression on whichever variant a [`Task`] or a [`Change`] holds:
/// `dispatch!(Task, task, inner => inner.run())`.
///
/// It is the only list of operations. Other crates declare a trait and call it through this macro,
/// so the compiler names each implementation that a new operation lacks.
#[macro_export]
macro_rules! dispatch {
    (Task, $value:expr, $inner:ident => $body:expr) => {
        $crate::dispatch!(Task + Operated + Sync + NodePool, $value, $inner => $body)
    };
    // The variants after a `+` are tasks whose outcome another operation's change describes.
    ($type:ident $(+ $more:ident)*, $value:expr, $inner:ident => $body:expr) => {
        match $value {
            $($crate::$type::$more($inner) => $body,)*
            $crate::$type::Resize($inner) => $body,
            $crate::$type::Expand($inner) => $body,
            $crate::$type::Drain($inner) => $body,
            $crate::$type::RollingDrain($inner) => $body,
            $crate::$type::Pool($inner) => $body,
        }
    };
}
