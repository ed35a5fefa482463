//! The kinds of field that the custom resources share, each with its validation.

use std::borrow::Cow;
use std::time::Duration;

use jiff::Timestamp;
use refit_model::objects::{ParseError, Selector, parse};
use refit_model::{Quantity, duration};
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

/// Gives a type the schema that its serde form has.
macro_rules! schema {
    ($type:ident, $schema:tt) => {
        impl JsonSchema for $type {
            fn schema_name() -> Cow<'static, str> {
                stringify!($type).into()
            }

            fn inline_schema() -> bool {
                true
            }

            fn json_schema(_: &mut SchemaGenerator) -> Schema {
                json_schema!($schema)
            }
        }
    };
}

#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub(crate) struct GoDuration(pub Duration);
schema!(GoDuration, {"type": "string", "pattern": "^(0|([0-9]{1,4}h)?([0-9]{1,5}m)?([0-9]{1,6}s)?)$", "minLength": 1});

impl GoDuration {
    pub(crate) const fn minutes<const N: u64>() -> Self {
        Self(Duration::from_mins(N))
    }
}

impl TryFrom<String> for GoDuration {
    type Error = duration::InvalidDuration;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        duration::parse(&text).map(Self)
    }
}

impl From<GoDuration> for String {
    fn from(span: GoDuration) -> Self {
        duration::show(span.0)
    }
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Amount(pub Quantity);
schema!(Amount, {"x-kubernetes-int-or-string": true, "pattern": r"^[0-9]+(\.[0-9]+)?([mkMGTPE]|[KMGTPE]i|e[0-9]+)?$"});

/// In whole seconds.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(crate) struct Time(pub Timestamp);
schema!(Time, {"type": "string", "format": "date-time"});

pub(crate) fn now() -> Timestamp {
    Timestamp::from_second(Timestamp::now().as_second()).unwrap_or_default()
}

/// A number, or a percentage of the whole.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(untagged)]
pub(crate) enum IntOrPercent {
    Count(usize),
    Share(String),
}
schema!(IntOrPercent, {"x-kubernetes-int-or-string": true, "pattern": "^(100|[0-9]{1,2})%$", "minimum": 0});

impl IntOrPercent {
    /// Rounds up.
    pub(crate) fn of(&self, whole: usize) -> usize {
        match self {
            Self::Count(count) => *count,
            Self::Share(text) => (whole
                * text.trim_end_matches('%').parse::<usize>().unwrap_or(0).min(100))
            .div_ceil(100),
        }
    }
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct LabelSelector(Value);
schema!(LabelSelector, {
    "type": "object",
    "properties": {
        "matchLabels": {"type": "object", "additionalProperties": {"type": "string"}},
        "matchExpressions": {"type": "array", "items": {
            "type": "object",
            "required": ["key", "operator"],
            "properties": {
                "key": {"type": "string"},
                "operator": {"type": "string", "enum": ["In", "NotIn", "Exists", "DoesNotExist"]},
                "values": {"type": "array", "items": {"type": "string"}},
            },
        }},
    },
});

impl LabelSelector {
    pub(crate) fn read(&self) -> Result<Selector, ParseError> {
        parse(&self.0)
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Condition {
    #[serde(rename = "type")]
    name: String,
    status: String,
    reason: String,
    message: String,
    last_transition_time: Time,
}

impl Condition {
    /// Keeps `lastTransitionTime` from `earlier` unless the status has changed.
    pub(crate) fn new(
        earlier: &[Self],
        name: &str,
        holds: bool,
        reason: &str,
        message: &str,
    ) -> Self {
        let [name, status, reason, message] =
            [name, if holds { "True" } else { "False" }, reason, message].map(str::to_owned);
        let same = earlier.iter().find(|found| found.name == name && found.status == status);
        let last_transition_time = same.map_or(Time(now()), |same| same.last_transition_time);
        Self { name, status, reason, message, last_transition_time }
    }
}

pub(crate) fn rule(expression: &str, message: &str) -> Value {
    json!([{"rule": expression, "message": message}])
}
