//! What a driver publishes in a slice of a pool.

use std::collections::BTreeMap;
use std::sync::Arc;

use refit_model::Quantity;
use refit_model::objects::{Node, NodeSelector, Taint};
use serde::Deserialize;

use super::UnknownFields;
use crate::cel::{Map, Value};

#[derive(Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct SliceSpec {
    pub driver: String,
    pub pool: PoolSpec,
    #[serde(flatten)]
    pub node_selection: NodeSelection,
    pub per_device_node_selection: bool,
    pub shared_counters: Vec<CounterSet>,
    pub devices: Vec<Device>,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct PoolSpec {
    pub name: String,
    pub generation: i64,
    pub resource_slice_count: usize,
}

/// The nodes from which a slice or a device can be used.
#[derive(Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct NodeSelection {
    pub node_name: String,
    pub node_selector: Option<NodeSelector>,
    all_nodes: bool,
}

impl NodeSelection {
    pub(crate) fn includes(&self, node: &Node) -> bool {
        if !self.node_name.is_empty() {
            return self.node_name == node.metadata.name;
        }
        self.all_nodes || self.node_selector.as_ref().is_some_and(|selector| selector.matches(node))
    }
}

#[derive(Clone, Deserialize)]
pub(crate) struct Amount {
    pub value: Quantity,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default)]
pub(crate) struct CounterSet {
    /// A device's reference to a set spells the name differently.
    #[serde(alias = "counterSet")]
    pub name: String,
    pub counters: BTreeMap<String, Amount>,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Device {
    pub name: String,
    attributes: BTreeMap<String, Attribute>,
    capacity: BTreeMap<String, Amount>,
    pub consumes_counters: Vec<CounterSet>,
    pub taints: Vec<Taint>,
    pub binds_to_node: bool,
    pub binding_conditions: Vec<String>,
    pub allow_multiple_allocations: bool,
    #[serde(flatten)]
    pub node_selection: NodeSelection,
    #[serde(flatten)]
    unknown: UnknownFields,
}

#[derive(Clone, Deserialize)]
struct Attribute {
    bool: Option<bool>,
    int: Option<i64>,
    string: Option<String>,
    version: Option<String>,
}

impl Attribute {
    fn value(&self) -> Option<Value> {
        let version = self.version.as_ref().and_then(|text| text.parse().ok());
        (self.bool.map(Value::Bool))
            .or(self.int.map(Value::Int))
            .or(self.string.as_deref().map(Value::text))
            .or(version.map(|version| Value::Semver(Arc::new(version))))
    }
}

impl Device {
    pub(crate) fn unmodelled_field(&self) -> Option<&str> {
        // Failure conditions mean nothing without binding conditions.
        self.unknown.names().find(|name| *name != "bindingFailureConditions")
    }

    /// The `device` variable of a selector. `None` if an attribute is of a type that we lack.
    pub(crate) fn variable(&self, driver: &str, shows_sharing: bool) -> Option<Value> {
        let attributes = self.attributes.iter().map(|(name, found)| Some((name, found.value()?)));
        let capacity = (self.capacity.iter())
            .map(|(name, amount)| (name, Value::Quantity(amount.value.millis())));
        let mut fields = Map::from([
            ("driver".into(), Value::text(driver)),
            ("attributes".into(), by_domain(driver, attributes.collect::<Option<Vec<_>>>()?)),
            ("capacity".into(), by_domain(driver, capacity)),
        ]);
        if shows_sharing {
            let shared = Value::Bool(self.allow_multiple_allocations);
            fields.insert("allowMultipleAllocations".into(), shared);
        }
        Some(Value::Map(fields.into()))
    }
}

/// A name without a domain belongs to the driver's.
fn by_domain<'a>(driver: &str, entries: impl IntoIterator<Item = (&'a String, Value)>) -> Value {
    let mut domains = BTreeMap::<&str, Map>::new();
    for (name, value) in entries {
        let (domain, name) = name.split_once('/').unwrap_or((driver, name));
        domains.entry(domain).or_default().insert(name.into(), value);
    }
    let domains = domains.into_iter().map(|(domain, map)| (domain.into(), Value::Map(map.into())));
    Value::Domains(Arc::new(domains.collect()))
}
