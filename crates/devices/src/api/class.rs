//! The objects with which an administrator picks out devices: classes and taint rules.

use refit_model::objects::Taint;
use serde::Deserialize;
use serde_json::Value;

use super::DeviceSelector;

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct ClassSpec {
    pub selectors: Vec<DeviceSelector>,
    pub extended_resource_name: Option<String>,
    /// For the driver, by way of each allocation.
    pub config: Vec<Value>,
    /// From its metadata. Timestamps sort as text.
    #[serde(skip)]
    pub created: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct RuleSpec {
    /// Without one the rule taints nothing; with an empty one, everything.
    pub device_selector: Option<RuleSelector>,
    pub taint: Taint,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct RuleSelector {
    pub driver: Option<String>,
    pub pool: Option<String>,
    pub device: Option<String>,
    /// Until 1.34.
    pub device_class_name: Option<String>,
    /// Until 1.34.
    pub selectors: Vec<DeviceSelector>,
}
