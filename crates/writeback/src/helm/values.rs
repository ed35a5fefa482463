//! The values of a release, in the layers that Helm merges.

use refit_model::manifest::{FieldPath, Segment};
use serde_json::{Value, json};

use crate::json;

#[derive(Clone, Default)]
pub(super) struct Values {
    pub below: Vec<Value>,
    /// The layer that is edited.
    pub own: Value,
    pub above: Vec<Value>,
    /// Like `--set`, these override every layer. One is edited in place of `own` if it has the key.
    pub parameters: Vec<(FieldPath, Value)>,
    /// Keys that something out of reach overrides.
    pub locked: Vec<FieldPath>,
}

impl Values {
    pub(super) fn merged(&self) -> Value {
        let mut merged = json!({});
        let layers = self.below.iter().chain([&self.own]).chain(&self.above);
        layers.filter(|layer| layer.is_object()).for_each(|layer| json::merge(&mut merged, layer));
        for (key, value) in &self.parameters {
            key.segments().iter().fold(&mut merged, child_of).clone_from(value);
        }
        merged
    }

    /// False if the key is within a list of another layer. Helm replaces lists whole, and copying
    /// one could copy secrets.
    pub(super) fn set(&mut self, key: &FieldPath, value: Value) -> bool {
        if self.locked.iter().any(|locked| key.segments().starts_with(locked.segments())) {
            return false;
        }
        match self.parameters.iter_mut().rfind(|(name, _)| name == key) {
            Some((_, parameter)) => *parameter = value,
            None => return json::set(&mut self.own, key, value),
        }
        true
    }
}

/// Makes the child if it is missing, as `--set` does.
fn child_of<'a>(parent: &'a mut Value, segment: &Segment) -> &'a mut Value {
    if let Segment::Index(index) = *segment {
        let mut items = json::list(parent).to_vec();
        items.resize(items.len().max(index + 1), Value::Null);
        *parent = items.into();
        return &mut parent[index];
    }
    if !parent.is_object() {
        *parent = json!({});
    }
    &mut parent[segment.key().unwrap_or_default()]
}

/// Reads a key as `--set` does: `a.b[0].c`, with `\.` for a dot within a name.
pub(super) fn parse_key(name: &str) -> FieldPath {
    let mut segments = Vec::new();
    for part in name.replace(r"\.", "\0").split('.') {
        let mut pieces = part.split('[');
        segments.extend(pieces.next().map(|key| Segment::Key(key.replace('\0', "."))));
        let indices = pieces.filter_map(|piece| piece.strip_suffix(']')?.parse::<u16>().ok());
        segments.extend(indices.map(|index| Segment::Index(index.into())));
    }
    segments.into_iter().collect()
}

/// Reads a value as `--set` does.
pub(super) fn parse_value(text: &str) -> Value {
    if let Some(items) = text.strip_prefix('{').and_then(|rest| rest.strip_suffix('}')) {
        return items.split(',').map(parse_value).collect();
    }
    let typed = serde_json::from_str::<Value>(&text.to_lowercase()).ok();
    typed.filter(|it| it.is_boolean() || it.is_null() || it.is_i64()).unwrap_or_else(|| text.into())
}
