//! Dynamic resource allocation: which devices a pod's claims would get on a node.
//!
//! [`Devices`] holds the cluster's state. It turns a pod's claims into a [`Request`], which yields
//! an [`Allocation`] or a [`Rejection`] for each node. What is not modelled is reported as unknown.

mod allocate;
mod api;
mod cel;
mod claims;
mod demand;
mod devices;
mod inventory;
mod offer;
mod request;
mod results;
mod search;
mod selectors;
mod shortlist;
mod verdict;

pub use claims::{Allocation, Undo};
pub use devices::Devices;
pub use request::Request;
pub use results::Reservation;
pub use verdict::{Refusal, Rejection};
