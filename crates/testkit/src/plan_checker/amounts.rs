//! What a pod takes, summed from its JSON.

use std::collections::BTreeMap;

use refit_model::Quantity;
use serde::Deserialize;
use serde_json::Value;

/// Thousandths, by a quota's names: `pods`, `requests.cpu`, `limits.memory` and so on.
#[derive(Clone, Default)]
pub(super) struct Amounts(pub BTreeMap<String, i128>);

pub(super) fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

pub(super) fn entries(map: &Value) -> impl Iterator<Item = (&String, &Value)> {
    map.as_object().into_iter().flatten()
}

pub(super) fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

pub(super) fn millis(quantity: &Value) -> i128 {
    Quantity::deserialize(quantity).map_or(0, Quantity::millis)
}

/// The containers of a pod's spec, then its init containers.
pub(super) fn containers_mut(spec: &mut Value) -> impl Iterator<Item = &mut Value> {
    let fields = spec.as_object_mut().into_iter().flatten();
    let lists =
        fields.filter(|(name, _)| ["containers", "initContainers"].contains(&name.as_str()));
    lists.filter_map(|(_, list)| list.as_array_mut()).flatten()
}

pub(super) fn container<'a>(spec: &'a Value, name: &Value) -> Option<&'a Value> {
    items(&spec["containers"]).chain(items(&spec["initContainers"])).find(|it| it["name"] == *name)
}

impl Amounts {
    /// A list of resources, such as a node's allocatable, as requests.
    pub(super) fn requests(list: &Value) -> Self {
        let key =
            |name: &str| if name == "pods" { name.into() } else { format!("requests.{name}") };
        Self(entries(list).map(|(name, amount)| (key(name), millis(amount))).collect())
    }

    /// A request that is left out equals its limit.
    fn of_container(resources: &Value) -> Self {
        let mut amounts = Self::requests(&resources["limits"]);
        amounts.0.extend(Self::requests(&resources["requests"]).0);
        let limits = entries(&resources["limits"]);
        amounts.0.extend(limits.map(|(name, amount)| (format!("limits.{name}"), millis(amount))));
        amounts
    }

    pub(super) fn of_pod(spec: &Value) -> Self {
        let (mut total, mut peak) = (Self::default(), Self::default());
        for init in items(&spec["initContainers"]) {
            let mut beside = total.clone();
            beside.add(&Self::of_container(&init["resources"]), 1);
            peak.raise_to(&beside);
            if init["restartPolicy"] == "Always" {
                total = beside;
            }
        }
        items(&spec["containers"])
            .for_each(|it| total.add(&Self::of_container(&it["resources"]), 1));
        total.raise_to(&peak);
        for (key, amount) in Self::of_container(&spec["resources"]).0 {
            let (bound, resource) = key.split_once('.').unwrap_or_default();
            if !spec["resources"][bound][resource].is_null() || total.get(&key) == 0 {
                total.0.insert(key, amount);
            }
        }
        total.add(&Self::requests(&spec["overhead"]), 1);
        total.0.insert("pods".to_owned(), 1000);
        total
    }

    pub(super) fn get(&self, key: &str) -> i128 {
        self.0.get(key).copied().unwrap_or(0)
    }

    pub(super) fn add(&mut self, other: &Self, times: i128) {
        for (key, amount) in &other.0 {
            *self.0.entry(key.clone()).or_default() += times * amount;
        }
    }

    pub(super) fn minus(mut self, other: &Self) -> Self {
        self.add(other, -1);
        self
    }

    fn raise_to(&mut self, other: &Self) {
        for (key, amount) in &other.0 {
            self.0.insert(key.clone(), self.get(key).max(*amount));
        }
    }

    /// Those above zero that a node must have room for.
    pub(super) fn on_node(&self) -> impl Iterator<Item = (&str, i128)> {
        let each = self.0.iter().map(|(key, amount)| (key.as_str(), *amount));
        each.filter(|(key, amount)| *amount > 0 && !key.starts_with("limits."))
    }
}
