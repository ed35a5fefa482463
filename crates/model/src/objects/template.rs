//! Pod templates, kept whole so that two can be compared in every field.

use serde::{Deserialize, Deserializer, de};
use serde_json::Value;

use super::{Meta, PodSpec, parse};

#[derive(Debug, Clone, Default)]
pub struct Template {
    pub metadata: Meta,
    pub spec: PodSpec,
    /// Without what controllers add to their copies.
    whole: Value,
}

impl Template {
    /// Whether a controller would take the two for the same revision.
    pub fn same_as(&self, other: &Self) -> bool {
        self.whole == other.whole
    }

    /// Every field, as JSON.
    pub fn whole(&self) -> &Value {
        &self.whole
    }
}

/// Drops nulls and empty maps, which differ between server releases and mean nothing here.
pub(crate) fn prune(value: &mut Value) {
    match value {
        Value::Array(items) => items.iter_mut().for_each(prune),
        Value::Object(map) => {
            map.retain(|_, child| {
                prune(child);
                !child.is_null() && child.as_object().is_none_or(|map| !map.is_empty())
            });
            map.sort_keys();
        }
        _ => {}
    }
}

impl<'de> Deserialize<'de> for Template {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        #[derive(Default, Deserialize)]
        #[serde(default)]
        struct Parts {
            metadata: Meta,
            spec: PodSpec,
        }

        let mut whole = Value::deserialize(deserializer)?;
        let Parts { metadata, spec } = parse(&whole).map_err(de::Error::custom)?;
        for added in ["/$patch", "/metadata/labels/pod-template-hash"] {
            whole.pointer_mut(added).map(Value::take);
        }
        prune(&mut whole);
        Ok(Self { metadata, spec, whole })
    }
}
