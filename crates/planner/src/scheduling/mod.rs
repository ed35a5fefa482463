//! The logic of `refit explain` and `refit simulate`.

mod autoscale;
mod error;
mod explain;
mod manifests;
mod name_typos;
mod node_selection;
mod ordered_ready;
mod outage;
mod placement;
mod scale;
mod simulate;

pub use autoscale::Autoscaling;
pub use error::InputError;
pub use explain::explain;
pub(crate) use explain::{blank_explanation, explain_pod};
pub use node_selection::node_name;
pub use outage::Loss;
pub use scale::Scale;
pub use simulate::{Scenario, simulate};

pub use crate::simulator::{Cluster, SimulatorError};
