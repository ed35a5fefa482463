//! Finds which key of a source decides which rendered field, by giving each likely key a value that
//! no other has. One render answers for any number of keys and fields.

use std::collections::{BTreeMap, BTreeSet};

use refit_model::Quantity;
use refit_model::manifest::{FieldPath, Segment};
use refit_model::objects::parse;
use refit_model::source_edit::FieldValue;
use serde_json::Value;

use crate::json;
use crate::rendered::{Change, Field, Rendered};

/// Above the sizes that people write, and a valid port number.
const FIRST_MARKER: usize = 50_001;
/// A marker can break a template. Halving finds one such among 2,000 in this many renders.
const MAX_RENDERS: usize = 24;

/// Keys to try, each with a value of the form that it takes.
pub(crate) type Candidates = BTreeMap<FieldPath, Value>;

/// The fields in which each key's marker came out.
#[derive(Default)]
pub(crate) struct Trace(BTreeMap<FieldPath, BTreeSet<Field>>);

impl Trace {
    /// `render` sets these keys to these values, and gives `None` if the renderer fails.
    pub(crate) fn run(
        before: &Rendered,
        candidates: &Candidates,
        mut render: impl FnMut(&[(FieldPath, Value)]) -> Option<Rendered>,
    ) -> Self {
        let numbered = candidates.iter().zip(FIRST_MARKER..);
        let marks: Vec<_> = numbered
            .filter_map(|((key, like), it)| Some((key.clone(), marker(like, it)?)))
            .collect();
        let keys: BTreeMap<_, _> = marks.iter().map(|(key, marker)| (text(marker), key)).collect();
        let (mut trace, mut batches) = (Self::default(), vec![&marks[..]]);
        for _ in 0..MAX_RENDERS {
            let Some(batch) = batches.pop().filter(|batch| !batch.is_empty()) else { break };
            match render(batch) {
                Some(marked) => {
                    for field in before.differences(&marked) {
                        if let Some(&key) = keys.get(&text(marked.value(&field))) {
                            trace.0.entry(key.clone()).or_default().insert(field);
                        }
                    }
                }
                None if batch.len() > 1 => {
                    batches.extend(<[_; 2]>::from(batch.split_at(batch.len() / 2)));
                }
                None => {}
            }
        }
        trace
    }

    /// A key that decides the change's field, even if it decides others too.
    pub(crate) fn any_key(&self, change: &Change) -> Option<&FieldPath> {
        self.0.iter().find(|(_, fields)| fields.contains(&change.field)).map(|(key, _)| key)
    }

    /// A key that decides the change's field, and otherwise only fields that get the same value.
    pub(crate) fn own_key(&self, change: &Change, changes: &[Change]) -> Option<&FieldPath> {
        let agrees =
            |field: &Field| changes.iter().any(|it| it.field == *field && it.to == change.to);
        let is_own =
            |fields: &BTreeSet<Field>| fields.contains(&change.field) && fields.iter().all(agrees);
        self.0.iter().find(|(_, fields)| is_own(fields)).map(|(key, _)| key)
    }
}

/// It keeps the type and the unit, which a template may depend on. Only text and numbers have one.
fn marker(like: &Value, number: usize) -> Option<Value> {
    match like {
        Value::Number(_) => Some(number.into()),
        Value::String(amount) if amount.parse::<Quantity>().is_ok() => {
            let unit = amount.trim_start_matches(|c: char| c.is_ascii_digit() || c == '.');
            Some(format!("{number}{unit}").into())
        }
        Value::String(_) => Some(format!("refit-{number}").into()),
        _ => None,
    }
}

/// A template may put a number in quotes, or take them off.
fn text(value: &Value) -> String {
    value.as_str().map_or_else(|| value.to_string(), str::to_owned)
}

pub(crate) fn has_marker(change: &Change) -> bool {
    marker(&change.to.to_json(), 0).is_some()
}

/// The keys of `input` that have the value which one of the fields has now.
pub(crate) fn keys_with_value(input: &Value, before: &Rendered, changes: &[&Change]) -> Candidates {
    let (mut amounts, mut others) = (BTreeMap::<_, BTreeSet<_>>::new(), Vec::new());
    for Change { field, to } in changes {
        let present = before.value(field);
        match (to, parse::<Quantity>(present)) {
            (FieldValue::Quantity(_), Ok(amount)) => {
                amounts.entry(amount).or_default().insert(json::last_key(field.path.segments()));
            }
            _ if present.is_null() => {}
            _ => others.push(present),
        }
    }
    let is_amount = |path: &[Segment], value: &Value| {
        let Some(resources) = parse::<Quantity>(value).ok().and_then(|it| amounts.get(&it)) else {
            return false;
        };
        // Without a unit it is more likely a count of replicas, unless its key says otherwise.
        let key = json::last_key(path).to_lowercase();
        text(value).ends_with(char::is_alphabetic)
            || resources.iter().chain(&["value", "size"]).any(|name| key.contains(name))
    };
    let mut candidates = Candidates::new();
    json::walk(input, &mut |path, value| {
        let is_scalar = value.is_string() || value.is_number();
        if others.contains(&value) || (is_scalar && is_amount(path, value)) {
            candidates.insert(json::path_of(path), value.clone());
        }
    });
    candidates
}

/// A list, a map or a boolean takes no marker. Its key is known only if no other has its value.
pub(crate) fn only_key_with_value(
    input: &Value,
    before: &Rendered,
    change: &Change,
) -> Option<FieldPath> {
    let mut keys = keys_with_value(input, before, &[change]).into_keys();
    keys.next().filter(|_| keys.next().is_none())
}
