//! A client for the query API of Prometheus, and of the stores that speak it.

mod candidate;
mod client;
mod discovery;
mod endpoint;
mod error;
#[cfg(test)]
mod managed_tests;
mod reply;
mod series;
mod settings;
mod transport;

pub use client::Client;
pub(crate) use discovery::{Discovery, discover, with_port};
pub use endpoint::{Endpoint, Service};
pub use error::Error;
pub use series::{Range, Sample, Series, quote};
pub use settings::{Login, Settings, SettingsError};
