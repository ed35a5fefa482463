//! What a query asks for, and what it returns.

use std::collections::BTreeMap;

use serde::{Deserialize, Deserializer, de};

/// In Unix seconds. Both ends are included.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Range {
    pub start: i64,
    pub end: i64,
    pub step: i64,
}

#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
#[serde(from = "WireSeries")]
pub struct Series {
    pub labels: BTreeMap<String, String>,
    /// From the oldest. An instant query gives one.
    pub samples: Vec<Sample>,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Sample {
    /// In Unix seconds.
    pub time: i64,
    /// It may be NaN or infinite.
    pub value: f64,
}

#[derive(Deserialize)]
struct WireSeries {
    #[serde(default)]
    metric: BTreeMap<String, String>,
    value: Option<Sample>,
    #[serde(default)]
    values: Vec<Sample>,
}

impl Series {
    /// Empty for a label that it lacks, as in PromQL.
    pub fn label(&self, name: &str) -> &str {
        self.labels.get(name).map_or("", String::as_str)
    }
}

impl From<WireSeries> for Series {
    fn from(WireSeries { metric, value, mut values }: WireSeries) -> Self {
        values.extend(value);
        Self { labels: metric, samples: values }
    }
}

impl<'de> Deserialize<'de> for Sample {
    #[expect(clippy::cast_possible_truncation, reason = "it saturates")]
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let (time, value) = <(f64, Value)>::deserialize(deserializer)?;
        Ok(Self { time: time.round() as i64, value: value.0 })
    }
}

/// A number in a string, which is read without a copy.
struct Value(f64);

impl<'de> Deserialize<'de> for Value {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct Visitor;

        impl de::Visitor<'_> for Visitor {
            type Value = Value;

            fn expecting(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.write_str("a number in a string")
            }

            fn visit_str<E: de::Error>(self, text: &str) -> Result<Value, E> {
                text.parse().map(Value).map_err(E::custom)
            }
        }

        deserializer.deserialize_str(Visitor)
    }
}

/// A PromQL string literal. Each escape of JSON's that `serde_json` writes is one of Go's too.
pub fn quote(text: &str) -> String {
    serde_json::Value::from(text).to_string()
}
