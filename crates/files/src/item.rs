//! One object of the input, as JSON text, and the ways to read it.

use refit_model::objects::Typed;
use refit_model::{Kind, ObjectRef};
use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::fault::{Fault, Problem};
use crate::limits::{BYTES_PER_VALUE, MAX_VALUES, ensure_memory};
use crate::locate;
use crate::type_keys::Counted;

/// Shorter text cannot hold enough values to matter.
const UNCOUNTED_BYTES: usize = 64 << 10;

/// Enough for `apiVersion` and `kind`, however far they are indented.
const TYPE_META_BYTES: usize = 256;

#[derive(Clone, Default)]
pub(crate) struct TypeMeta {
    pub api_version: Option<String>,
    pub kind: Option<String>,
}

pub(crate) struct Item<'a> {
    pub text: &'a str,
    /// Where the text starts in its file.
    pub line: usize,
    /// What counts where the text does not say.
    pub type_meta: TypeMeta,
    /// If present, it is well-formed and has its name and namespace.
    pub typed: Option<Typed>,
}

impl TypeMeta {
    pub(crate) fn or(self, other: Self) -> Self {
        Self { api_version: self.api_version.or(other.api_version), kind: self.kind.or(other.kind) }
    }
}

impl Item<'_> {
    /// `None` for an empty document.
    pub(crate) fn value(&self) -> Result<Option<Value>, Fault> {
        if self.text.len() > UNCOUNTED_BYTES {
            let count = count_values(self.text);
            if count > MAX_VALUES {
                return Err(Problem::TooManyValues.at(self.line));
            }
            // A template is copied once as it is read.
            ensure_memory(2 * (count * BYTES_PER_VALUE + self.text.len()))?;
        }
        let mut object =
            serde_json::from_str(self.text).map_err(|error| Fault::json(&error, self.line))?;
        normalize(&mut object);
        match &mut object {
            Value::Null => return Ok(None),
            Value::Object(fields) if fields.is_empty() => return Ok(None),
            Value::Object(fields) => {
                let TypeMeta { api_version, kind } = &self.type_meta;
                for (key, default) in [("apiVersion", api_version), ("kind", kind)] {
                    if let Some(default) = default.as_deref().filter(|_| !fields.contains_key(key))
                    {
                        fields.insert(key.to_owned(), default.into());
                    }
                }
            }
            _ => {}
        }
        Ok(Some(object))
    }

    /// An error on the line of the field that `problem` starts by naming.
    pub(crate) fn fault(&self, object: &ObjectRef, problem: &impl ToString) -> Fault {
        let problem = problem.to_string();
        let line = self.line + locate::lines_before_field(self.text, &problem);
        Problem::Invalid(format!("{object}: {problem}")).at(line)
    }
}

/// To Kubernetes, `resources:` with nothing after it is the same as no `resources`, and kubectl
/// reads `3.0` as `3`.
fn normalize(value: &mut Value) {
    match value {
        Value::Array(items) => items.iter_mut().for_each(normalize),
        Value::Object(map) => map.retain(|_, child| {
            normalize(child);
            !child.is_null()
        }),
        Value::Number(number) if number.is_f64() => {
            let whole =
                number.to_string().strip_suffix(".0").and_then(|digits| digits.parse::<i64>().ok());
            whole.into_iter().for_each(|whole| *number = whole.into());
        }
        _ => {}
    }
}

/// Each value but the outermost follows a comma or an opening bracket.
fn count_values(json: &str) -> usize {
    let (mut count, mut is_in_string, mut bytes) = (1, false, json.bytes());
    while let Some(byte) = bytes.next() {
        match byte {
            b'"' => is_in_string = !is_in_string,
            b'\\' => _ = bytes.next(),
            b',' | b'[' | b'{' if !is_in_string => count += 1,
            _ => {}
        }
    }
    count
}

/// Reads the object at the start of `text` without building a `Value`, which would take most of
/// the time, and returns its length too.
///
/// It gives `None` for whatever is out of the ordinary. [`Item::value`] then reads that or names the fault.
pub(crate) fn read_typed(text: &str, inherited: &TypeMeta) -> Option<(Typed, usize)> {
    fn read<T: DeserializeOwned>(
        text: &str,
        wrap: fn(Box<T>) -> Typed,
    ) -> Option<(Typed, usize, usize)> {
        let mut values = serde_json::Deserializer::from_str(text).into_iter();
        let Counted { object, type_keys } = values.next()?.ok()?;
        Some((wrap(object), type_keys, values.byte_offset()))
    }

    let (kind, leading_keys) = leading_kind(text, inherited)?;
    let (typed, type_keys, length) = match kind {
        Kind::Pod => read(text, Typed::Pod),
        Kind::Node => read(text, Typed::Node),
        Kind::ReplicaSet => read(text, Typed::ReplicaSet),
        _ if kind.is_workload() => read(text, Typed::Workload),
        _ => None,
    }?;
    let meta = typed.metadata();
    let is_named = !meta.name.is_empty() && meta.namespace.is_empty() != kind.is_namespaced();
    // A later `kind` or `apiVersion` overrides the leading one.
    (is_named && type_keys == leading_keys && !has_whole_float(&text[..length]))
        .then_some((typed, length))
}

/// kubectl and the API server write `apiVersion` and `kind` first, or leave both to the list.
/// Returns the kind, and how many of those two keys lead.
fn leading_kind(text: &str, inherited: &TypeMeta) -> Option<(Kind, usize)> {
    // The pieces between quotes are `{`, a key, `:`, a value, `,`, and so on.
    let mut pieces = text[..text.floor_char_boundary(TYPE_META_BYTES)].split('"');
    let mut entry = || {
        let [_, key, colon, value] = std::array::from_fn(|_| pieces.next().unwrap_or_default());
        (key, (colon.trim() == ":").then_some(value))
    };
    match (entry(), entry()) {
        (("apiVersion", version), ("kind", kind)) | (("kind", kind), ("apiVersion", version)) => {
            Some((Kind::find(version.filter(|version| !version.is_empty())?, kind?)?, 2))
        }
        (("metadata", _), _) => {
            Some((Kind::find(inherited.api_version.as_deref()?, inherited.kind.as_deref()?)?, 0))
        }
        _ => None,
    }
}

/// Whether it may hold a number such as `3.0`, which only [`normalize`] reads as kubectl does.
fn has_whole_float(json: &str) -> bool {
    memchr::memmem::find_iter(json.as_bytes(), ".0").any(|start| {
        let after = json[start + 1..].trim_start_matches('0');
        after.starts_with([',', '}', ']', ' ', '\t', '\r', '\n'])
    })
}
