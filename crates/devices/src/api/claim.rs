//! What a claim asks for, and what it has been given.

use refit_model::objects::{NodeSelector, Toleration};
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::Value;

use super::{DeviceSelector, UnknownFields};
use crate::extended::DeviceCount;

#[derive(Clone, Default, Deserialize)]
#[serde(default)]
pub(crate) struct ClaimSpec {
    pub devices: DeviceClaim,
    #[serde(flatten)]
    unknown: UnknownFields,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default)]
pub(crate) struct DeviceClaim {
    pub requests: Vec<DeviceRequest>,
    pub constraints: Vec<Constraint>,
    /// For the driver, by way of the allocation.
    pub config: Vec<Value>,
    #[serde(flatten)]
    unknown: UnknownFields,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct DeviceRequest {
    pub name: String,
    pub exactly: Option<ExactRequest>,
    pub first_available: Vec<ExactRequest>,
    #[serde(flatten)]
    unknown: UnknownFields,
}

/// The `exactly` of a request, or one entry of its `firstAvailable`.
#[derive(Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct ExactRequest {
    pub name: String,
    pub device_class_name: String,
    pub selectors: Vec<DeviceSelector>,
    pub allocation_mode: String,
    pub count: u32,
    pub admin_access: Option<bool>,
    pub tolerations: Vec<Toleration>,
    #[serde(flatten)]
    unknown: UnknownFields,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Constraint {
    pub requests: Vec<String>,
    pub match_attribute: String,
    #[serde(flatten)]
    unknown: UnknownFields,
}

impl ClaimSpec {
    pub(crate) fn of_counts(counts: &[DeviceCount]) -> Self {
        let requests = counts.iter().map(|DeviceCount { name, class, count }| {
            let exactly =
                ExactRequest { device_class_name: class.clone(), count: *count, ..<_>::default() };
            DeviceRequest { name: name.clone(), exactly: Some(exactly), ..<_>::default() }
        });
        let devices = DeviceClaim { requests: requests.collect(), ..<_>::default() };
        Self { devices, ..Self::default() }
    }

    pub(crate) fn exact_requests(&self) -> impl Iterator<Item = &ExactRequest> {
        self.devices.requests.iter().flat_map(DeviceRequest::exact_requests)
    }

    pub(crate) fn unmodelled_field(&self) -> Option<&str> {
        let DeviceClaim { requests, constraints, unknown, .. } = &self.devices;
        (self.unknown.names())
            .chain(unknown.names())
            .chain(requests.iter().flat_map(|request| request.unknown.names()))
            .chain(self.exact_requests().flat_map(|exact| exact.unknown.names()))
            .chain(constraints.iter().flat_map(|constraint| constraint.unknown.names()))
            .next()
    }
}

impl DeviceRequest {
    pub(crate) fn exact_requests(&self) -> impl Iterator<Item = &ExactRequest> {
        self.exactly.iter().chain(&self.first_available)
    }

    /// `request`, or `request/subrequest`.
    pub(crate) fn name_of(&self, exact: &ExactRequest) -> String {
        match exact.name.as_str() {
            "" => self.name.clone(),
            entry => format!("{}/{entry}", self.name),
        }
    }
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct ClaimStatus {
    pub allocation: Option<AllocationResult>,
    pub reserved_for: Vec<Consumer>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(crate) struct Consumer {
    pub uid: String,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct AllocationResult {
    pub devices: DeviceResults,
    pub node_selector: Option<NodeSelector>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(crate) struct DeviceResults {
    pub results: Vec<DeviceResult>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct DeviceResult {
    pub request: String,
    pub driver: String,
    pub pool: String,
    pub device: String,
    pub admin_access: bool,
    pub binding_conditions: Vec<IgnoredAny>,
}
