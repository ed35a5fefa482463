//! The types of a published API, and the check of a value against one.
//!
//! They are written in the subset of JSON Schema that Google's discovery documents use.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::Value;

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Shape {
    /// The name of the shape that this one stands for.
    #[serde(rename = "$ref")]
    pub reference: Option<String>,
    #[serde(rename = "type")]
    pub kind: Kind,
    pub properties: BTreeMap<String, Shape>,
    /// The values of a map.
    pub additional_properties: Option<Box<Shape>>,
    pub items: Option<Box<Shape>>,
    /// The name of an array's items in XML and in forms.
    pub item_name: Option<String>,
    #[serde(rename = "requiredProperties")]
    pub required: Vec<String>,
    #[serde(rename = "enum")]
    pub choices: Vec<String>,
    /// Limits on a number, or on the length of anything else.
    pub min: Option<f64>,
    pub max: Option<f64>,
    pub read_only: bool,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) enum Kind {
    #[default]
    Any,
    Object,
    Array,
    String,
    Integer,
    Number,
    Boolean,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Direction {
    /// It may hold nothing that is read-only.
    Request,
    Reply,
}

/// Shapes by name.
#[derive(Debug, Default, Deserialize)]
pub(super) struct Shapes(BTreeMap<String, Shape>);

impl Shapes {
    pub(super) fn resolve<'a>(&'a self, shape: &'a Shape) -> &'a Shape {
        shape.reference.as_ref().map_or(shape, |name| &self.0[name])
    }

    /// Each way in which the value departs from the shape, with its place under `path`. A null
    /// counts as absent.
    pub(super) fn check(
        &self,
        shape: &Shape,
        value: &Value,
        direction: Direction,
        path: &str,
    ) -> Vec<String> {
        if shape.read_only && direction == Direction::Request && !value.is_null() {
            return vec![format!("{path} is read-only")];
        }
        let shape = self.resolve(shape);
        let mut faults = Vec::from_iter(shape.fault(value).map(|fault| format!("{path} {fault}")));
        match (shape.kind, value) {
            (Kind::Object, Value::Object(fields)) => {
                let missing = shape.required.iter().filter(|name| value[name].is_null());
                faults.extend(missing.map(|name| format!("{path}.{name} is missing")));
                for (name, field) in fields {
                    let path = format!("{path}.{name}");
                    match shape.properties.get(name).or(shape.additional_properties.as_deref()) {
                        Some(shape) => faults.extend(self.check(shape, field, direction, &path)),
                        None => faults.push(format!("{path} is unknown")),
                    }
                }
            }
            (Kind::Array, Value::Array(items)) => {
                for (item, shape) in items.iter().zip(shape.items.iter().cycle()) {
                    faults.extend(self.check(shape, item, direction, &format!("{path}[]")));
                }
            }
            _ => {}
        }
        faults
    }
}

impl Shape {
    /// What is wrong with the value itself, whatever it contains.
    fn fault(&self, value: &Value) -> Option<String> {
        let length = |length: usize| u32::try_from(length).ok().map(f64::from);
        let magnitude = match (self.kind, value) {
            (Kind::Any, _) | (_, Value::Null) | (Kind::Boolean, Value::Bool(_)) => None,
            (Kind::String, Value::String(text)) => {
                if !self.choices.is_empty() && !self.choices.contains(text) {
                    return Some(format!("cannot be {value}"));
                }
                length(text.chars().count())
            }
            (Kind::Object, Value::Object(fields)) => length(fields.len()),
            (Kind::Array, Value::Array(items)) => length(items.len()),
            (Kind::Integer, Value::Number(number)) if !number.is_f64() => number.as_f64(),
            (Kind::Number, Value::Number(number)) => number.as_f64(),
            (kind, _) => return Some(format!("is {value}, which is no {kind:?}")),
        }?;
        let limits = self.min.unwrap_or(f64::MIN)..=self.max.unwrap_or(f64::MAX);
        (!limits.contains(&magnitude)).then(|| format!("is outside its limits: {value}"))
    }
}
