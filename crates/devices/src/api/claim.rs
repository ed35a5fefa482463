//! What a claim asks for, and what it has been given.

use refit_model::objects::{NodeSelector, Toleration};
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::Value;

use super::{DeviceSelector, Unread};

#[derive(Clone, Default, Deserialize)]
#[serde(default)]
pub(crate) struct ClaimSpec {
    pub devices: DeviceClaim,
    #[serde(flatten)]
    unread: Unread,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default)]
pub(crate) struct DeviceClaim {
    pub requests: Vec<DeviceRequest>,
    pub constraints: Vec<Constraint>,
    /// For the driver, by way of the allocation.
    pub config: Vec<Value>,
    #[serde(flatten)]
    unread: Unread,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct DeviceRequest {
    pub name: String,
    pub exactly: Option<Wish>,
    pub first_available: Vec<Wish>,
    #[serde(flatten)]
    unread: Unread,
}

/// An exact request, or one named entry of a prioritized list.
#[derive(Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Wish {
    pub name: String,
    pub device_class_name: String,
    pub selectors: Vec<DeviceSelector>,
    pub allocation_mode: String,
    pub count: u32,
    pub admin_access: Option<bool>,
    pub tolerations: Vec<Toleration>,
    #[serde(flatten)]
    unread: Unread,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Constraint {
    pub requests: Vec<String>,
    pub match_attribute: String,
    #[serde(flatten)]
    unread: Unread,
}

impl ClaimSpec {
    pub(crate) fn wishes(&self) -> impl Iterator<Item = &Wish> {
        self.devices.requests.iter().flat_map(DeviceRequest::wishes)
    }

    pub(crate) fn unmodelled_field(&self) -> Option<&str> {
        let DeviceClaim { requests, constraints, unread, .. } = &self.devices;
        (self.unread.names())
            .chain(unread.names())
            .chain(requests.iter().flat_map(|request| request.unread.names()))
            .chain(self.wishes().flat_map(|wish| wish.unread.names()))
            .chain(constraints.iter().flat_map(|constraint| constraint.unread.names()))
            .next()
    }
}

impl DeviceRequest {
    pub(crate) fn wishes(&self) -> impl Iterator<Item = &Wish> {
        self.exactly.iter().chain(&self.first_available)
    }

    /// `request`, or `request/subrequest`.
    pub(crate) fn name_of(&self, wish: &Wish) -> String {
        match wish.name.as_str() {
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
