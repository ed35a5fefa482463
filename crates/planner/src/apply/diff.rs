//! A three-way comparison of a manifest, the last applied manifest and the live object.
//!
//! A difference names its path, and its values only for the few fields that cannot hold a secret.

use std::collections::BTreeSet;

use refit_model::Quantity;
use refit_model::objects::parse;
use refit_model::redact::is_redacted;
use serde_json::Value;

/// Fields that the server stores as absent when they are false or zero.
const OMITTED_WHEN_ZERO: &[&str] = &[
    "hostIPC",
    "hostNetwork",
    "hostPID",
    "hostPort",
    "initialDelaySeconds",
    "minReadySeconds",
    "nodePort",
    "paused",
    "publishNotReadyAddresses",
    "readOnly",
    "stdin",
    "stdinOnce",
    "tty",
];

/// Under these, the server rewrites a quantity in its canonical form.
const QUANTITY_PARENTS: &[&str] = &[
    "resources",
    "hard",
    "limits",
    "overhead",
    "capacity",
    "sizeLimit",
    "divisor",
    "averageValue",
];

pub(super) struct Difference {
    pub path: String,
    /// `None` where the live value is redacted.
    pub how: Option<String>,
}

pub(super) fn differences(wanted: &Value, previous: &Value, live: &Value) -> Vec<Difference> {
    let mut differ = Differ::default();
    differ.compare(wanted, previous, live);
    differ.found
}

#[derive(Default)]
struct Differ {
    path: Vec<String>,
    found: Vec<Difference>,
}

impl Differ {
    fn compare(&mut self, wanted: &Value, previous: &Value, live: &Value) {
        match wanted {
            Value::Object(map) if live.is_object() => {
                let earlier = previous.as_object().into_iter().flat_map(|map| map.keys());
                for key in map.keys().chain(earlier).collect::<BTreeSet<_>>() {
                    self.descend(key.clone(), &wanted[key], &previous[key], &live[key]);
                }
            }
            _ if is_empty(wanted) => {
                let is_cleared =
                    *wanted == "" && self.is_under(&["env", "data", "labels", "annotations"]);
                if !is_empty(live) && (is_cleared || !is_empty(previous)) {
                    self.report("would be removed");
                }
            }
            _ if is_redacted(live) => {
                self.found.push(Difference { path: self.shown_path(), how: None })
            }
            Value::Array(items) if items[0].is_object() && live.is_array() => {
                self.compare_lists(items, previous, live)
            }
            _ if self.is_same(wanted, previous, live) => {}
            _ if live.is_null() => self.report("would be added"),
            _ if matches!(self.key(), "image" | "replicas") => {
                self.report(&format!("would change from {live} to {wanted}"))
            }
            _ => self.report("would change"),
        }
    }

    fn descend(&mut self, step: String, wanted: &Value, previous: &Value, live: &Value) {
        self.path.push(step);
        self.compare(wanted, previous, live);
        self.path.pop();
    }

    fn compare_lists(&mut self, wanted: &[Value], previous: &Value, live: &Value) {
        let (previous, live) = (items(previous), items(live));
        let Some(keys) = unique_keys(wanted).filter(|_| unique_keys(live).is_some()) else {
            return self.compare_unkeyed(wanted, previous, live);
        };
        let dropped = previous.iter().filter_map(item_key).filter(|key| !keys.contains(key));
        for key in keys.iter().cloned().chain(dropped) {
            self.descend(
                format!("[{key}]"),
                find(wanted, &key),
                find(previous, &key),
                find(live, &key),
            );
        }
        let live_order: Vec<String> =
            live.iter().filter_map(item_key).filter(|key| keys.contains(key)).collect();
        if live_order.len() == keys.len() && live_order != keys {
            self.report("would be reordered");
        }
    }

    /// Admission adds items to some lists, so the live one may be the longer.
    fn compare_unkeyed(&mut self, wanted: &[Value], previous: &[Value], live: &[Value]) {
        if wanted.len() == live.len() {
            for (index, (wanted, live)) in wanted.iter().zip(live).enumerate() {
                self.descend(format!("[{index}]"), wanted, &Value::Null, live);
            }
            return;
        }
        let is_live =
            |item: &Value| live.iter().any(|live| differences(item, &Value::Null, live).is_empty());
        if previous.len() > wanted.len() || !wanted.iter().all(is_live) {
            self.report("would change");
        }
    }

    fn is_same(&self, wanted: &Value, previous: &Value, live: &Value) -> bool {
        let is_zero = *wanted == false || *wanted == 0;
        let as_quantity = |value| parse::<Quantity>(value).ok();
        wanted == live
            || (is_zero
                && live.is_null()
                && (wanted == previous || OMITTED_WHEN_ZERO.contains(&self.key())))
            || (self.is_under(QUANTITY_PARENTS)
                && as_quantity(wanted).is_some_and(|same| Some(same) == as_quantity(live)))
    }

    fn key(&self) -> &str {
        self.path.last().filter(|_| !self.is_under(&["data"])).map_or("", String::as_str)
    }

    fn is_under(&self, keys: &[&str]) -> bool {
        self.path.iter().any(|step| keys.contains(&step.as_str()))
    }

    fn shown_path(&self) -> String {
        self.path.join(".").replace(".[", "[")
    }

    fn report(&mut self, how: &str) {
        self.found.push(Difference { path: self.shown_path(), how: Some(how.to_owned()) });
    }
}

fn is_empty(value: &Value) -> bool {
    match value {
        Value::Null => true,
        Value::String(text) => text.is_empty(),
        Value::Array(items) => items.is_empty(),
        Value::Object(map) => map.values().all(is_empty),
        Value::Bool(_) | Value::Number(_) => false,
    }
}

fn items(list: &Value) -> &[Value] {
    list.as_array().map_or(&[], Vec::as_slice)
}

fn item_key(item: &Value) -> Option<String> {
    let key =
        ["mountPath", "containerPort", "port", "name"].iter().find_map(|field| item.get(field))?;
    Some(key.as_str().map_or_else(|| key.to_string(), str::to_owned))
}

fn unique_keys(items: &[Value]) -> Option<Vec<String>> {
    let keys: Vec<String> = items.iter().map(item_key).collect::<Option<_>>()?;
    (keys.iter().collect::<BTreeSet<_>>().len() == keys.len()).then_some(keys)
}

fn find<'a>(items: &'a [Value], key: &str) -> &'a Value {
    items.iter().find(|item| item_key(item).as_deref() == Some(key)).unwrap_or(&Value::Null)
}
