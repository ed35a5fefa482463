//! The parts of the stored form that are not derived.

use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

use super::{Day, Series};

macro_rules! stored_as_text {
    ($type:ty) => {
        impl Serialize for $type {
            fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                serializer.collect_str(self)
            }
        }

        impl<'de> Deserialize<'de> for $type {
            fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                String::deserialize(deserializer)?.parse().map_err(de::Error::custom)
            }
        }
    };
}

stored_as_text!(Day);
stored_as_text!(Series);

/// A day that came twice would count as more history than there is.
pub(super) fn days<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<Day>, D::Error> {
    let mut days = Vec::<Day>::deserialize(deserializer)?;
    days.sort_by_key(|day| day.ago);
    match days.windows(2).find(|pair| pair[0].ago == pair[1].ago) {
        Some(pair) => Err(de::Error::custom(format!("two days have ago={}", pair[0].ago))),
        None => Ok(days),
    }
}

/// A map whose keys are `namespace/Kind/name`.
pub(super) mod by_object {
    use std::collections::BTreeMap;

    use serde::{Deserialize, Deserializer, Serializer, de};

    use crate::ObjectRef;
    use crate::usage::WorkloadUsage;

    type Map = BTreeMap<ObjectRef, WorkloadUsage>;

    pub(crate) fn serialize<S: Serializer>(map: &Map, serializer: S) -> Result<S::Ok, S::Error> {
        let key = |it: &ObjectRef| format!("{}/{}/{}", it.namespace, it.kind, it.name);
        serializer.collect_map(map.iter().map(|(object, usage)| (key(object), usage)))
    }

    pub(crate) fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Map, D::Error> {
        let entry = |(key, usage): (String, WorkloadUsage)| {
            let [namespace, kind, name] = key.splitn(3, '/').collect::<Vec<_>>()[..] else {
                return Err(de::Error::custom(format!("{key:?} is not namespace/Kind/name")));
            };
            Ok((
                ObjectRef { kind: kind.into(), namespace: namespace.into(), name: name.into() },
                usage,
            ))
        };
        BTreeMap::<String, WorkloadUsage>::deserialize(deserializer)?
            .into_iter()
            .map(entry)
            .collect()
    }
}
