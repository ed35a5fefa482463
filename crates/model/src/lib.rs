//! Quantities, cluster state and plans: the data that every other crate passes around.
//!
//! Nothing here touches the network, a file or a clock.

mod code;
pub mod doctor;
pub mod drain;
pub mod duration;
pub mod expand;
pub mod journal;
pub mod objects;
pub mod plan;
pub mod pool;
pub mod quantity;
pub mod redact;
pub mod resize;
pub mod runtime;
pub mod scheduling;
pub mod snapshot;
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
