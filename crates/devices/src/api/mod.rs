//! The objects of `resource.k8s.io`, in one shape for all API versions.

mod claim;
mod class;
mod slice;

pub(crate) use claim::{ClaimSpec, ClaimStatus, Constraint, DeviceRequest, ExactRequest};
pub(crate) use class::{ClassSpec, RuleSpec};
pub(crate) use slice::{CounterSet, Device, NodeSelection, SliceSpec};

use std::collections::BTreeMap;

use refit_model::objects::{Meta, ParseError, parse};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

pub(crate) enum Object {
    Class(ClassSpec),
    Slice(SliceSpec),
    Claim(ClaimSpec, ClaimStatus),
    Template(ClaimSpec),
    Rule(RuleSpec),
}

#[derive(Deserialize)]
struct Header {
    kind: String,
    metadata: Meta,
}

#[derive(Deserialize)]
struct Spec<T> {
    #[serde(default)]
    spec: T,
}

#[derive(Deserialize)]
struct Status {
    #[serde(default)]
    status: ClaimStatus,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct TemplateSpec {
    spec: ClaimSpec,
}

pub(crate) fn read(object: &Value) -> Result<(Meta, Object), ParseError> {
    let mut object = object.clone();
    drop_nulls(&mut object);
    let Header { kind, metadata } = parse(&object)?;
    let object = match kind.as_str() {
        "DeviceClass" => Object::Class(spec(&object)?),
        "DeviceTaintRule" => Object::Rule(spec(&object)?),
        "ResourceClaim" => {
            nest_requests(object.pointer_mut("/spec/devices/requests"));
            Object::Claim(spec(&object)?, parse::<Status>(&object)?.status)
        }
        "ResourceClaimTemplate" => {
            nest_requests(object.pointer_mut("/spec/spec/devices/requests"));
            Object::Template(spec::<TemplateSpec>(&object)?.spec)
        }
        "ResourceSlice" => {
            flatten_devices(object.pointer_mut("/spec/devices"));
            Object::Slice(spec(&object)?)
        }
        _ => {
            return Err(
                ParseError::new(format!("{kind} has nothing to do with devices")).in_field("kind")
            );
        }
    };
    Ok((metadata, object))
}

fn spec<T: Default + DeserializeOwned>(object: &Value) -> Result<T, ParseError> {
    parse::<Spec<T>>(object).map(|object| object.spec)
}

fn drop_nulls(value: &mut Value) {
    match value {
        Value::Object(fields) => {
            fields.retain(|_, field| !field.is_null());
            fields.values_mut().for_each(drop_nulls);
        }
        Value::Array(items) => items.iter_mut().for_each(drop_nulls),
        _ => {}
    }
}

fn objects_in(
    list: Option<&mut Value>,
) -> impl Iterator<Item = &mut serde_json::Map<String, Value>> {
    list.and_then(Value::as_array_mut).into_iter().flatten().filter_map(Value::as_object_mut)
}

/// v1beta1 has no `exactly`: its fields are those of the request itself.
fn nest_requests(requests: Option<&mut Value>) {
    for request in objects_in(requests) {
        if request.get("deviceClassName").is_some_and(|class| class != "") {
            let mut exactly = std::mem::take(request);
            request.extend(exactly.remove_entry("name"));
            request.insert("exactly".to_owned(), exactly.into());
        } else {
            // Beside `firstAvailable` the server writes an empty class name.
            request.remove("deviceClassName");
        }
    }
}

/// v1beta1 keeps all but the name of a device under `basic`.
fn flatten_devices(devices: Option<&mut Value>) {
    for device in objects_in(devices) {
        if let Some(Value::Object(basic)) = device.remove("basic") {
            device.extend(basic);
        }
    }
}

/// The fields that the surrounding type does not name.
#[derive(Clone, Default, Deserialize)]
pub(crate) struct UnknownFields(BTreeMap<String, Value>);

impl UnknownFields {
    pub(crate) fn names(&self) -> impl Iterator<Item = &str> {
        self.0.keys().map(String::as_str)
    }
}

#[derive(Clone, Deserialize)]
pub(crate) struct DeviceSelector {
    cel: Option<CelSelector>,
}

#[derive(Clone, Deserialize)]
struct CelSelector {
    expression: String,
}

impl DeviceSelector {
    /// Another type of selector reads as an empty expression, which is unsupported.
    pub(crate) fn expression(&self) -> &str {
        self.cel.as_ref().map_or("", |cel| &cel.expression)
    }
}
