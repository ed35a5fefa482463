//! Pod templates, kept whole so that two can be compared in every field.

use serde::{Deserialize, Deserializer, de};
use serde_json::Value;

use super::{Meta, PodSpec, Shared, parse};

#[derive(Debug, Clone, Default)]
pub struct Template {
    pub metadata: Meta,
    pub spec: PodSpec,
    /// Every field but what controllers add to their copies, with sorted keys. As text it takes a
    /// tenth of the memory of a `Value`.
    pub(super) json: Shared<Vec<u8>>,
}

impl Template {
    /// Whether a controller would take the two for the same revision.
    pub fn same_as(&self, other: &Self) -> bool {
        self.json == other.json
    }

    /// Every field, as JSON.
    pub fn whole(&self) -> Value {
        serde_json::from_slice(&self.json).unwrap_or_default()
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
        let json = serde_json::to_vec(&whole).map_err(de::Error::custom)?.into();
        Ok(Self { metadata, spec, json })
    }
}
