//! Reads typed objects from JSON values, in one pass.
//!
//! It differs from `serde_json`'s own reader in three ways. A field that is null counts as absent, as
//! it does for the API server. An error names the path of the field at fault. An error never quotes
//! a value of the wrong type, which may be a password.

use std::fmt;
use std::iter::Enumerate;

use serde::de::value::{BorrowedStrDeserializer, MapAccessDeserializer};
use serde::de::{self, DeserializeOwned, DeserializeSeed, Expected, Unexpected, Visitor};
use serde::{Deserialize, Deserializer, forward_to_deserialize_any};
use serde_json::{Map, Value};

/// Reads a typed object. The error names the field at fault.
pub fn parse<T: DeserializeOwned>(object: &Value) -> Result<T, ParseError> {
    T::deserialize(Reader(object))
}

/// For a list that the API server may write as null, in a type that is also read straight from text.
pub(super) fn null_as_empty<'de, D: Deserializer<'de>, T: Deserialize<'de> + Default>(
    deserializer: D,
) -> Result<T, D::Error> {
    Option::deserialize(deserializer).map(Option::unwrap_or_default)
}

/// What is wrong with an object, and in which field. It is boxed so that results stay small.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub struct ParseError(Box<Details>);

#[derive(Debug, Clone, PartialEq, Eq)]
struct Details {
    /// Like `.spec.containers[0]`. It is built as the error travels outwards.
    path: String,
    problem: String,
    expected: Option<String>,
}

impl ParseError {
    /// A problem with the object as a whole.
    pub fn new(problem: impl fmt::Display) -> Self {
        let problem = problem.to_string();
        Self(Box::new(Details { path: String::new(), problem, expected: None }))
    }

    /// For an error in a part of an object, which was read from this field.
    pub fn in_field(self, field: &str) -> Self {
        self.inside(format_args!(".{field}"))
    }

    fn mismatch(complaint: &str, found: Unexpected<'_>, expected: &dyn Expected) -> Self {
        let found = match found {
            Unexpected::Bool(_) => "boolean",
            Unexpected::Unsigned(_) | Unexpected::Signed(_) => "integer",
            Unexpected::Float(_) => "floating point",
            Unexpected::Char(_) | Unexpected::Str(_) => "string",
            Unexpected::Unit => "null",
            Unexpected::Seq => "sequence",
            Unexpected::Map => "map",
            _ => "value",
        };
        let (problem, expected) = (format!("{complaint}: {found}"), Some(expected.to_string()));
        Self(Box::new(Details { path: String::new(), problem, expected }))
    }

    fn inside(mut self, parent: fmt::Arguments<'_>) -> Self {
        self.0.path.insert_str(0, &parent.to_string());
        self
    }
}

impl fmt::Display for ParseError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if !self.0.path.is_empty() {
            write!(f, "{}: ", self.0.path.strip_prefix('.').unwrap_or(&self.0.path))?;
        }
        f.write_str(&self.0.problem)?;
        self.0.expected.iter().try_for_each(|expected| write!(f, ", expected {expected}"))
    }
}

impl de::Error for ParseError {
    fn custom<T: fmt::Display>(problem: T) -> Self {
        Self::new(problem)
    }

    fn invalid_type(found: Unexpected<'_>, expected: &dyn Expected) -> Self {
        Self::mismatch("invalid type", found, expected)
    }

    fn invalid_value(found: Unexpected<'_>, expected: &dyn Expected) -> Self {
        Self::mismatch("invalid value", found, expected)
    }
}

impl From<serde_json::Error> for ParseError {
    fn from(error: serde_json::Error) -> Self {
        Self::new(error)
    }
}

type Parsed<T> = Result<T, ParseError>;

struct Reader<'de>(&'de Value);

/// serde would name Rust's integer types, which mean nothing in a manifest.
macro_rules! whole_numbers {
    ($($method:ident)*) => {$(
        fn $method<V: Visitor<'de>>(self, visitor: V) -> Parsed<V::Value> {
            self.deserialize_any(visitor).map_err(|mut error| {
                error.0.expected = Some("a whole number".to_owned());
                error
            })
        }
    )*};
}

impl<'de> Deserializer<'de> for Reader<'de> {
    type Error = ParseError;

    /// Untyped JSON is kept as it is, with its nulls.
    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Parsed<V::Value> {
        match self.0 {
            Value::Null => visitor.visit_unit(),
            Value::Bool(value) => visitor.visit_bool(*value),
            Value::Number(number) => match (number.as_u64(), number.as_i64()) {
                (Some(number), _) => visitor.visit_u64(number),
                (None, Some(number)) => visitor.visit_i64(number),
                (None, None) => visitor.visit_f64(number.as_f64().unwrap_or_default()),
            },
            Value::String(text) => visitor.visit_borrowed_str(text),
            Value::Array(items) => visitor.visit_seq(Items(items.iter().enumerate())),
            Value::Object(fields) => visitor.visit_map(Fields::new(fields, false)),
        }
    }

    fn deserialize_map<V: Visitor<'de>>(self, visitor: V) -> Parsed<V::Value> {
        match self.0 {
            Value::Object(fields) => visitor.visit_map(Fields::new(fields, true)),
            _ => self.deserialize_any(visitor),
        }
    }

    fn deserialize_struct<V: Visitor<'de>>(
        self,
        _name: &'static str,
        _fields: &'static [&'static str],
        visitor: V,
    ) -> Parsed<V::Value> {
        self.deserialize_map(visitor)
    }

    fn deserialize_enum<V: Visitor<'de>>(
        self,
        _name: &'static str,
        _variants: &'static [&'static str],
        visitor: V,
    ) -> Parsed<V::Value> {
        match self.0 {
            Value::String(variant) => visitor.visit_enum(BorrowedStrDeserializer::new(variant)),
            Value::Object(fields) if fields.len() == 1 => {
                visitor.visit_enum(MapAccessDeserializer::new(Fields::new(fields, false)))
            }
            _ => self.deserialize_any(visitor),
        }
    }

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Parsed<V::Value> {
        if self.0.is_null() { visitor.visit_none() } else { visitor.visit_some(self) }
    }

    fn deserialize_newtype_struct<V: Visitor<'de>>(
        self,
        _name: &'static str,
        visitor: V,
    ) -> Parsed<V::Value> {
        visitor.visit_newtype_struct(self)
    }

    fn deserialize_ignored_any<V: Visitor<'de>>(self, visitor: V) -> Parsed<V::Value> {
        visitor.visit_unit()
    }

    whole_numbers! {
        deserialize_u8 deserialize_u16 deserialize_u32 deserialize_u64 deserialize_i32 deserialize_i64
    }

    forward_to_deserialize_any! {
        bool i8 i16 i128 u128 f32 f64 char str string bytes byte_buf unit unit_struct seq tuple
        tuple_struct identifier
    }
}

struct Items<'de>(Enumerate<std::slice::Iter<'de, Value>>);

impl<'de> de::SeqAccess<'de> for Items<'de> {
    type Error = ParseError;

    fn next_element_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Parsed<Option<S::Value>> {
        let Some((index, item)) = self.0.next() else { return Ok(None) };
        let item = seed.deserialize(Reader(item));
        item.map(Some).map_err(|error| error.inside(format_args!("[{index}]")))
    }

    /// Lets a list allocate no more than it needs.
    fn size_hint(&self) -> Option<usize> {
        Some(self.0.len())
    }
}

struct Fields<'de> {
    remaining: serde_json::map::Iter<'de>,
    current: (&'de str, &'de Value),
    skips_nulls: bool,
}

impl<'de> Fields<'de> {
    fn new(fields: &'de Map<String, Value>, skips_nulls: bool) -> Self {
        Self { remaining: fields.iter(), current: ("", &Value::Null), skips_nulls }
    }

    /// Moves to the next field, skipping those that are null unless `keeps_null` says otherwise.
    fn advance<S: DeserializeSeed<'de>>(
        &mut self,
        seed: S,
        keeps_null: fn() -> bool,
    ) -> Parsed<Option<S::Value>> {
        let next = self
            .remaining
            .find(|(_, value)| !(value.is_null() && self.skips_nulls) || keeps_null());
        let Some((key, value)) = next else { return Ok(None) };
        self.current = (key, value);
        let key = seed.deserialize(BorrowedStrDeserializer::<ParseError>::new(key));
        key.map(Some).map_err(|error| error.in_field(self.current.0))
    }
}

impl<'de> de::MapAccess<'de> for Fields<'de> {
    type Error = ParseError;

    fn next_key_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Parsed<Option<S::Value>> {
        self.advance(seed, || false)
    }

    fn next_value_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Parsed<S::Value> {
        let (key, value) = self.current;
        seed.deserialize(Reader(value)).map_err(|error| error.in_field(key))
    }

    /// A map whose values may be null keeps them: in a journal, a null limit means "remove it".
    fn next_entry<K: Deserialize<'de>, V: Deserialize<'de>>(&mut self) -> Parsed<Option<(K, V)>> {
        let is_nullable = || V::deserialize(Reader(&Value::Null)).is_ok();
        let key = self.advance(std::marker::PhantomData, is_nullable)?;
        key.map(|key| Ok((key, self.next_value()?))).transpose()
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use serde_json::{Value, json};

    use super::parse;
    use crate::objects::Pod;

    #[test]
    fn a_null_field_is_absent() {
        let resources = json!({"limits": null, "requests": {"cpu": null, "memory": "1Gi"}});
        let pod: Pod = parse(&json!({
            "metadata": {"labels": {"app": "web", "tier": null}, "annotations": null},
            "spec": {"tolerations": null, "containers": [{"env": null, "resources": resources}]},
            "status": null,
        }))
        .unwrap();
        assert_eq!(pod.metadata.labels.keys().collect::<Vec<_>>(), ["app"]);
        assert_eq!(
            pod.spec.containers[0].resources.requests.keys().collect::<Vec<_>>(),
            ["memory"]
        );
    }

    #[test]
    fn a_type_that_can_hold_null_keeps_it() {
        let object = json!({"a": null, "b": 1});
        assert_eq!(json!(parse::<BTreeMap<String, Option<u8>>>(&object).unwrap()), object);
        assert_eq!(parse::<Value>(&object).unwrap(), object);
    }

    #[test]
    fn an_error_names_the_field_and_never_its_value() {
        let error = |spec: Value| parse::<Pod>(&json!({"spec": spec})).unwrap_err().to_string();
        assert_eq!(
            error(json!({"containers": [{}, {"env": [{"name": "PIN", "value": 4711}]}]})),
            "spec.containers[1].env[0].value: invalid type: integer, expected a string"
        );
        assert_eq!(
            error(json!({"priority": "hunter2"})),
            "spec.priority: invalid type: string, expected a whole number"
        );
        assert_eq!(
            error(json!({"containers": [{"ports": [{"hostPort": 70000}]}]})),
            "spec.containers[0].ports[0].hostPort: invalid value: integer, expected a whole number"
        );
    }
}
