//! Paths into a custom resource, like `spec.nodeSets[name=data].resources`.

use std::fmt;

use serde::Deserialize;
use serde_json::{Value, json};

use crate::manifest::{FieldPath, Segment};

#[derive(Debug, Clone, PartialEq, Deserialize)]
#[serde(try_from = "String")]
pub struct Path(Vec<Step>);

#[derive(Debug, Clone, PartialEq)]
enum Step {
    Key(String),
    /// The list item whose `by` has this value. One that `may_add` is added if it is missing.
    Item {
        by: ItemKey,
        value: String,
        may_add: bool,
    },
}

#[derive(Debug, Clone, Copy, PartialEq)]
enum ItemKey {
    Name,
    MetadataName,
    Id,
}

impl ItemKey {
    const ALL: [Self; 3] = [Self::Name, Self::MetadataName, Self::Id];

    fn name(self) -> &'static str {
        match self {
            Self::Name => "name",
            Self::MetadataName => "metadata.name",
            Self::Id => "id",
        }
    }

    fn of(self, item: &Value) -> Option<String> {
        match self {
            Self::Name => item["name"].as_str().map(str::to_owned),
            Self::MetadataName => item["metadata"]["name"].as_str().map(str::to_owned),
            Self::Id => item["id"].as_u64().map(|id| id.to_string()),
        }
    }

    /// An item that has nothing but this key.
    fn item(self, value: &str) -> Value {
        match self {
            Self::Name => json!({"name": value}),
            Self::MetadataName => json!({"metadata": {"name": value}}),
            Self::Id => json!({"id": value.parse::<u64>().ok()}),
        }
    }

    fn position(self, list: &Value, value: &str) -> Option<usize> {
        list.as_array()?.iter().position(|item| self.of(item).as_deref() == Some(value))
    }
}

impl TryFrom<String> for Path {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        const SYNTAX: &str = "write a path like spec.pools[name=data].resources; it starts with \
            `spec.`, and a list item is chosen by name, metadata.name or id";
        let (mut steps, mut rest) = (Vec::new(), text.as_str());
        while !rest.is_empty() {
            let (key, after) = rest.split_at(rest.find(['.', '[']).unwrap_or(rest.len()));
            steps.push(Step::Key(key.to_owned()));
            rest = after;
            if let Some(inside) = rest.strip_prefix('[') {
                let (choice, after) = inside.split_once(']').ok_or(SYNTAX)?;
                let (by, value) = choice.split_once('=').ok_or(SYNTAX)?;
                let may_add = by.starts_with('+');
                let is_it = |known: &ItemKey| known.name() == by.trim_start_matches('+');
                let by = ItemKey::ALL.into_iter().find(is_it).ok_or(SYNTAX)?;
                steps.push(Step::Item { by, value: value.to_owned(), may_add });
                rest = after;
            }
            rest = rest.strip_prefix('.').unwrap_or(rest);
        }
        let is_whole = text.starts_with("spec.")
            && !steps.contains(&Step::Key(String::new()))
            && matches!(steps[..], [_, .., Step::Key(_)]);
        is_whole.then_some(Self(steps)).ok_or(SYNTAX)
    }
}

impl Path {
    /// With `value` for each list item that is chosen by the `placeholder`.
    pub(super) fn with(&self, placeholder: &str, value: &str) -> Self {
        let mut path = self.clone();
        for step in &mut path.0 {
            match step {
                Step::Item { value: own, .. } if own == placeholder => value.clone_into(own),
                _ => {}
            }
        }
        path
    }

    pub(super) fn join(mut self, keys: [&str; 2]) -> Self {
        self.0.extend(keys.map(|key| Step::Key(key.to_owned())));
        self
    }

    pub fn get<'a>(&self, object: &'a Value) -> Option<&'a Value> {
        follow(&self.0, object).filter(|found| !found.is_null())
    }

    /// Whether `object` has each list item on the way that cannot be added.
    pub(super) fn can_be_set_in(&self, object: &Value) -> bool {
        let last = self.0.iter().rposition(|it| matches!(it, Step::Item { may_add: false, .. }));
        last.is_none_or(|last| follow(&self.0[..=last], object).is_some())
    }

    /// The keys of the items in the list whose item is chosen by `*`.
    pub(super) fn wildcard_values(&self, object: &Value) -> Vec<String> {
        let keys = self.0.iter().enumerate().find_map(|(index, step)| match step {
            Step::Item { by, value, .. } if value == "*" => {
                let items = follow(&self.0[..index], object)?.as_array()?;
                Some(items.iter().filter_map(|item| by.of(item)).collect())
            }
            _ => None,
        });
        keys.unwrap_or_default()
    }

    /// `None` removes the field, and the maps that this leaves empty.
    pub fn set(&self, object: &mut Value, value: Option<Value>) {
        match value {
            Some(value) => *self.0.iter().fold(object, enter) = value,
            None if self.get(object).is_some() => remove(&self.0, object),
            None => {}
        }
    }

    /// Copies what the path leads to, through every item of each list, and nothing else.
    pub(super) fn copy(&self, from: &Value, to: &mut Value) {
        copy(&self.0, from, to);
    }

    /// An item with an `id` is given by its index in `object`.
    pub fn in_manifest(&self, object: &Value) -> FieldPath {
        let segments = self.0.iter().enumerate().map(|(depth, step)| match step.clone() {
            Step::Key(key) => Segment::Key(key),
            Step::Item { by: ItemKey::Name, value, .. } => Segment::NamedItem(value),
            Step::Item { by: ItemKey::MetadataName, value, .. } => Segment::NamedObject(value),
            Step::Item { by: ItemKey::Id, value, .. } => {
                let list = follow(&self.0[..depth], object);
                let index = list.and_then(|list| ItemKey::Id.position(list, &value));
                Segment::Index(index.unwrap_or_default())
            }
        });
        segments.collect()
    }
}

fn follow<'a>(steps: &[Step], object: &'a Value) -> Option<&'a Value> {
    steps.iter().try_fold(object, |parent, step| match step {
        Step::Key(key) => parent.get(key),
        Step::Item { by, value, .. } => parent.get(by.position(parent, value)?),
    })
}

/// The child at `step`, which is added if it is missing.
fn enter<'a>(parent: &'a mut Value, step: &Step) -> &'a mut Value {
    match step {
        Step::Key(key) => {
            if !parent.is_object() {
                *parent = json!({});
            }
            &mut parent[key]
        }
        Step::Item { by, value, .. } => {
            let index = by.position(parent, value).unwrap_or_else(|| {
                let mut items = parent.as_array_mut().map(std::mem::take).unwrap_or_default();
                let index = items.len();
                items.push(by.item(value));
                *parent = items.into();
                index
            });
            &mut parent[index]
        }
    }
}

fn remove(steps: &[Step], parent: &mut Value) {
    let [step, rest @ ..] = steps else { return };
    let child = enter(parent, step);
    remove(rest, child);
    let is_spent = rest.is_empty() || *child == json!({}) || *child == json!([]);
    match (step, parent) {
        (Step::Key(key), Value::Object(map)) if is_spent && key != "spec" => drop(map.remove(key)),
        // An item with only a name may have been added for this field.
        (Step::Item { by, value, may_add: true }, Value::Array(items)) => {
            items.retain(|item| *item != by.item(value));
        }
        _ => {}
    }
}

fn copy(steps: &[Step], from: &Value, to: &mut Value) {
    match steps {
        [] => *to = from.clone(),
        [step @ Step::Key(key), rest @ ..] => {
            if let Some(child) = from.get(key).filter(|it| rest.is_empty() || is_collection(it)) {
                copy(rest, child, enter(to, step));
            }
        }
        [Step::Item { by, .. }, rest @ ..] => {
            for item in from.as_array().into_iter().flatten() {
                if let Some(value) = by.of(item) {
                    copy(rest, item, enter(to, &Step::Item { by: *by, value, may_add: true }));
                }
            }
        }
    }
}

fn is_collection(value: &Value) -> bool {
    value.is_object() || value.is_array()
}

impl fmt::Display for Path {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.iter().enumerate().try_for_each(|(index, step)| match step {
            Step::Key(key) if index == 0 => f.write_str(key),
            Step::Key(key) => write!(f, ".{key}"),
            Step::Item { by, value, .. } => write!(f, "[{}={value}]", by.name()),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn path(text: &str) -> Path {
        text.to_owned().try_into().unwrap()
    }

    #[test]
    fn removing_what_was_added_restores_the_object() {
        let before = json!({"spec": {"pools": [{"name": "a"}, {"name": "b", "count": 2}]}});
        let (limit, mut object) =
            (path("spec.pools[name=b].containers[+name=db].limits.cpu"), before.clone());
        assert!(limit.can_be_set_in(&object));
        limit.set(&mut object, Some("2".into()));
        let added = json!([{"name": "db", "limits": {"cpu": "2"}}]);
        assert_eq!(object["spec"]["pools"][1]["containers"], added);
        limit.set(&mut object, None);
        assert_eq!(object, before);
        assert!(!path("spec.pools[name=c].size").can_be_set_in(&object));
    }

    #[test]
    fn a_path_stays_under_spec_and_ends_in_a_key() {
        for text in ["", "spec.", "metadata.name", "spec..a", "spec.a[name=b]", "spec.a[x=1].b"] {
            assert!(Path::try_from(text.to_owned()).is_err(), "{text}");
        }
    }
}
