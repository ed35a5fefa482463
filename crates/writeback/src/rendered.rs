//! The objects that a source yields, and the proof that an edit changes just what it should.

use std::collections::{BTreeMap, BTreeSet};

use refit_files::yaml_text;
use refit_model::manifest::{FieldPath, Segment};
use refit_model::objects::parse;
use refit_model::source_edit::{FieldValue, SourceEdit};
use refit_model::{Kind, ObjectRef, Quantity};
use serde_json::Value;

use crate::{Error, json, stable_lines};

/// It is not `Debug`, since it holds Secrets.
pub(crate) struct Rendered {
    /// The source, as an error names it.
    pub place: String,
    /// Several objects may have one name.
    objects: BTreeMap<ObjectRef, Vec<Value>>,
}

/// A field of a rendered object, with list items chosen by index.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Field {
    /// As it is rendered, so it may have no namespace.
    pub object: ObjectRef,
    pub path: FieldPath,
}

#[derive(Clone)]
pub(crate) struct Change {
    pub field: Field,
    pub to: FieldValue,
}

impl Change {
    pub(crate) fn is_made_in(&self, rendered: &Rendered) -> bool {
        self.to.matches(rendered.value(&self.field))
    }

    /// A whole number of cores is written without quotes, as people do.
    pub(crate) fn manifest_value(&self) -> Value {
        match &self.to {
            FieldValue::Quantity(amount) => {
                amount.to_string().parse::<u32>().map_or_else(|_| self.to.to_json(), Value::from)
            }
            FieldValue::Json(json) => json.clone(),
        }
    }

    fn covers(&self, field: &Field) -> bool {
        self.field.object == field.object
            && field.path.segments().starts_with(self.field.path.segments())
    }
}

impl Rendered {
    pub(crate) fn new(place: String, all: impl IntoIterator<Item = Value>) -> Self {
        let mut objects = BTreeMap::<_, Vec<_>>::new();
        all.into_iter().for_each(|it| objects.entry(ObjectRef::of(&it)).or_default().push(it));
        Self { place, objects }
    }

    pub(crate) fn parse(place: &str, output: &[u8]) -> Result<Self, Error> {
        let name = format!("the output of {place}");
        Ok(Self::new(
            place.to_owned(),
            yaml_text::objects(&name, &String::from_utf8_lossy(output))?,
        ))
    }

    pub(crate) fn objects(&self) -> impl Iterator<Item = &Value> {
        self.objects.values().flatten()
    }

    /// Null if there is none.
    pub(crate) fn object(&self, name: &ObjectRef) -> &Value {
        self.objects.get(name).and_then(|all| all.first()).unwrap_or(&Value::Null)
    }

    pub(crate) fn take(&mut self, name: &ObjectRef) -> Value {
        self.objects.remove(name).and_then(|mut all| all.pop()).unwrap_or_default()
    }

    pub(crate) fn value(&self, field: &Field) -> &Value {
        json::get(self.object(&field.object), &field.path)
    }

    /// An object with no namespace of its own may be applied to any. A NodePool may be given a
    /// namespace, which the cluster ignores: kustomize does that to kinds that it does not know.
    pub(crate) fn matching(&self, live: &ObjectRef) -> impl Iterator<Item = &Value> {
        let anywhere = ObjectRef { namespace: String::new(), ..live.clone() };
        let mut names = BTreeSet::from([live.clone(), anywhere]);
        if live.kind == Kind::NodePool.name() {
            let alike =
                self.objects.keys().filter(|it| it.kind == live.kind && it.name == live.name);
            names.extend(alike.cloned());
        }
        names.into_iter().filter_map(|name| self.objects.get(&name)).flatten()
    }

    pub(crate) fn holds(&self, edit: &SourceEdit) -> bool {
        self.matching(&edit.object).next().is_some()
    }

    pub(crate) fn not_found(&self, edit: &SourceEdit, hint: &'static str) -> Error {
        Error::NotFound { place: self.place.clone(), object: edit.object.clone(), hint }
    }

    /// Refuses an edit of a field that this source does not decide.
    pub(crate) fn changes_for(&self, edits: &[&SourceEdit]) -> Result<Vec<Change>, Error> {
        edits.iter().map(|edit| self.change_for(edit)).collect()
    }

    fn change_for(&self, edit: &SourceEdit) -> Result<Change, Error> {
        let (place, live) = (self.place.clone(), edit.object.clone());
        let object = match self.matching(&live).collect::<Vec<_>>()[..] {
            [only] => only,
            [] => return Err(self.not_found(edit, "")),
            _ => return Err(Error::Twice { place, object: live }),
        };
        let Some(path) = edit.path.indexed_in(object).or_else(|| first_hpa_version(object)) else {
            let path = json::path_of(edit.path.split_at_last_item().0);
            return Err(Error::NoItem { place, object: live, path });
        };
        let given = json::get(object, &path);
        let is_given = |value: &Option<FieldValue>| {
            value.as_ref().map_or(given.is_null(), |value| value.matches(given))
        };
        // Admission gives a pod sizes that its manifest lacks.
        let is_defaulted = given.is_null() && live.kind == Kind::Pod.name();
        if edit.to.matches(given)
            || is_defaulted
            || edit.earlier.iter().chain([&edit.from]).any(is_given)
        {
            let field = Field { object: ObjectRef::of(object), path };
            return Ok(Change { field, to: edit.to.clone() });
        }
        let given = match (parse::<Quantity>(given), given) {
            (Ok(amount), _) => amount.to_string(),
            (_, Value::Null) => "none".to_owned(),
            _ => "another value".to_owned(),
        };
        let field = format!("{} of {live}", edit.path);
        let live = edit.from.as_ref().map_or("none".to_owned(), FieldValue::to_string);
        Err(Error::NotLive { place, field, given, live })
    }

    /// An object that only one side has differs at the empty path.
    pub(crate) fn differences(&self, other: &Self) -> BTreeSet<Field> {
        let mut fields = BTreeSet::new();
        for object in self.objects.keys().chain(other.objects.keys()).collect::<BTreeSet<_>>() {
            let paths = match (self.objects.get(object), other.objects.get(object)) {
                (Some(old), Some(new)) if old.len() == new.len() => {
                    old.iter().zip(new).flat_map(|(old, new)| json::differences(old, new)).collect()
                }
                _ => vec![FieldPath::default()],
            };
            fields.extend(paths.into_iter().map(|path| Field { object: object.clone(), path }));
        }
        fields
    }

    /// What differs in `after` besides `changes`. Charts make up passwords, certificates and their
    /// checksums, so what also differs when the unedited source is rendered `again` is left out.
    /// Of text, only those lines are.
    pub(crate) fn side_effects(
        &self,
        after: &Self,
        changes: &[Change],
        again: impl FnOnce() -> Result<Self, Error>,
    ) -> Result<Vec<Field>, Error> {
        let is_respelt = |field: &Field| {
            let [old, new] = [self, after].map(|side| parse::<Quantity>(side.value(field)).ok());
            old.is_some() && old == new && field.resources().is_some()
        };
        let mut fields: Vec<_> = self.differences(after).into_iter().collect();
        fields.retain(|field| !changes.iter().any(|it| it.covers(field)) && !is_respelt(field));
        if fields.is_empty() {
            return Ok(fields);
        }
        let again = again()?;
        let unstable = self.differences(&again);
        // An object with a random name is in one render only, so they are counted by kind.
        let count =
            |side: &Self, kind: &str| side.objects().filter(|it| it["kind"] == kind).count();
        let has_random_name = |Field { object, path }: &Field| {
            path.segments().is_empty()
                && !again.objects.contains_key(object)
                && unstable.iter().any(|it| it.path == *path && it.object.kind == object.kind)
                && count(self, &object.kind) == count(after, &object.kind)
        };
        let is_random = |field: &Field| {
            unstable.contains(field) && !stable_lines::differ(field, [self, &again], after)
        };
        fields.retain(|field| !is_random(field) && !has_random_name(field));
        Ok(fields)
    }

    /// Requires that `after` has every change, and that there are no `side_effects`.
    pub(crate) fn prove(
        &self,
        after: &Self,
        changes: &[Change],
        side_effects: &[Field],
    ) -> Result<(), Error> {
        let place = self.place.clone();
        if !side_effects.is_empty() {
            let fields: BTreeSet<_> = side_effects.iter().map(|it| self.describe(it)).collect();
            return Err(Error::SideEffects { place, fields: fields.into_iter().collect() });
        }
        match changes.iter().find(|change| !change.is_made_in(after)) {
            Some(change) => Err(Error::Overridden { place, field: self.describe(&change.field) }),
            None => Ok(()),
        }
    }

    /// The field's path with list items chosen by name, where they have one.
    pub(crate) fn named(&self, field: &Field) -> FieldPath {
        let mut value = self.object(&field.object);
        let named = field.path.segments().iter().map(|segment| {
            value = json::get(value, &FieldPath::default().item(segment.clone()));
            match (segment, value["name"].as_str(), value["metadata"]["name"].as_str()) {
                (Segment::Index(_), Some(name), _) => Segment::NamedItem(name.to_owned()),
                (Segment::Index(_), _, Some(name)) => Segment::NamedObject(name.to_owned()),
                _ => segment.clone(),
            }
        });
        named.collect()
    }

    pub(crate) fn describe(&self, field: &Field) -> String {
        if field.path.segments().is_empty() || field.object.kind == Kind::Secret.name() {
            field.object.to_string()
        } else {
            format!("{} of {}", self.named(field), field.object)
        }
    }

    pub(crate) fn no_key(&self, field: &Field) -> Error {
        Error::NoKey { place: self.place.clone(), field: self.describe(field) }
    }
}

impl Field {
    /// For a request or a limit, the path of its `resources` and the two segments below that.
    pub(crate) fn resources(&self) -> Option<(&[Segment], &[Segment])> {
        split_at_bound(&self.path)
    }
}

/// The one target of a HorizontalPodAutoscaler that is written as `autoscaling/v1`.
fn first_hpa_version(object: &Value) -> Option<FieldPath> {
    let path = FieldPath::default().keys(&["spec", "targetCPUUtilizationPercentage"]);
    (object["apiVersion"] == "autoscaling/v1").then_some(path)
}

/// Splits a path that ends like `limits.cpu` before that end.
pub(crate) fn split_at_bound(path: &FieldPath) -> Option<(&[Segment], &[Segment])> {
    let (block, end) = path.segments().split_at(path.segments().len().checked_sub(2)?);
    matches!(end[0].key(), Some("requests" | "limits")).then_some((block, end))
}
