//! Lenient readers for the JSON of providers' replies. A missing field reads as empty.

use refit_model::objects::Labels;
use serde_json::Value;

pub(crate) fn text(value: &Value) -> String {
    value.as_str().unwrap_or_default().to_owned()
}

pub(crate) fn number(value: &Value) -> Option<u32> {
    value.as_u64()?.try_into().ok()
}

/// A count that may be written as `8`, `8.0` or `"8"`. A negative one means that it is not known.
pub(crate) fn amount(value: &Value) -> Option<u64> {
    let written = value.as_str().map_or_else(|| value.to_string(), str::to_owned);
    written.split('.').next()?.parse().ok()
}

pub(crate) fn items(value: &Value) -> impl Iterator<Item = &Value> {
    value.as_array().into_iter().flatten()
}

pub(crate) fn strings(value: &Value) -> Labels {
    value.as_object().into_iter().flatten().map(|(key, value)| (key.clone(), text(value))).collect()
}
