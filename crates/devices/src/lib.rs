//! Dynamic resource allocation: which devices a pod's claims would get on a node.
//!
//! [`Devices`] holds the cluster's state. It turns a pod's claims into a [`Request`], which yields
//! an [`Allocation`] or a [`Rejection`] for each node. What is not modelled is reported as unknown.

mod allocate;
mod api;
mod candidates;
mod cel;
mod claims;
mod devices;
mod errors;
mod extended;
mod inventory;
mod node_devices;
mod request;
mod requirements;
mod results;
mod search;
mod selectors;

pub use claims::{Allocation, Undo};
pub use devices::Devices;
pub use errors::{PreFilterError, Rejection};
pub use extended::{EXTENDED_CLAIM_ANNOTATION, ExtendedPod, ExtendedRequest};
pub use request::Request;
pub use results::Reservation;
