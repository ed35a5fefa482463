//! The latest copy of every object but pods and nodes, and which of them the engine may not be told of.
//!
//! While a write to a claim or a volume is under way, the engine takes it for done. The object is held
//! until the write has ended, so that no older state can make its devices or its volume look free.

use std::collections::{HashMap, HashSet};

use refit_engine::Engine;
use refit_model::Kind;
use refit_model::redact::LAST_APPLIED;
use serde_json::{Value, json};
use tracing::warn;

pub(crate) const DEVICE_KINDS: [Kind; 4] =
    [Kind::DeviceClass, Kind::ResourceSlice, Kind::ResourceClaim, Kind::DeviceTaintRule];

/// The engine's devices are loaded afresh after this many more changes than there are objects.
const DEVICE_CHANGES_ALLOWED: usize = 4096;

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(crate) struct Key {
    pub kind: Kind,
    pub namespace: String,
    pub name: String,
}

struct Copy {
    /// Only what scheduling reads.
    text: Box<str>,
    version: String,
    /// The last list that it was known to.
    list: u32,
    /// It is the reply to a write, which the watch has yet to reach.
    is_ahead: bool,
}

#[derive(Default)]
pub(crate) struct Mirror {
    copies: HashMap<Key, Copy>,
    held: HashSet<Key>,
    device_changes: usize,
}

impl Key {
    pub(crate) fn new(kind: Kind, namespace: &str, name: &str) -> Self {
        let namespace = if kind.is_namespaced() { namespace } else { "" };
        Self { kind, namespace: namespace.to_owned(), name: name.to_owned() }
    }
}

impl Copy {
    fn of(kind: Kind, object: Value, list: u32) -> Self {
        let version = object["metadata"]["resourceVersion"].as_str().unwrap_or_default().to_owned();
        Self { text: slim(kind, object).to_string().into(), version, list, is_ahead: false }
    }

    fn object(&self) -> Value {
        // It was written from a value.
        serde_json::from_str(&self.text).unwrap_or_default()
    }

    /// The versions of one resource are rising integers.
    fn is_older_than(&self, other: &Self) -> bool {
        (self.version.len(), &self.version) < (other.version.len(), &other.version)
    }
}

impl Mirror {
    pub(crate) fn set(&mut self, key: Key, object: Value, list: u32, engine: &mut Engine) {
        let new = Copy::of(key.kind, object, list);
        match self.copies.get_mut(&key) {
            Some(known) if known.is_ahead && new.is_older_than(known) => known.list = list,
            Some(known) if known.text == new.text || self.held.contains(&key) => *known = new,
            None if self.held.contains(&key) => drop(self.copies.insert(key, new)),
            _ => {
                let (old, object) =
                    (self.copies.remove(&key).map(|old| old.object()), new.object());
                self.tell(engine, &key, old.as_ref(), Some(&object));
                self.copies.insert(key, new);
            }
        }
    }

    pub(crate) fn remove(&mut self, key: &Key, engine: &mut Engine) {
        if let Some(old) = self.copies.remove(key) {
            self.tell(engine, key, Some(&old.object()), None);
        }
    }

    /// Drops what a list did not name.
    pub(crate) fn sweep(&mut self, kind: Kind, list: u32, engine: &mut Engine) {
        let gone = self.copies.iter().filter(|(key, copy)| key.kind == kind && copy.list != list);
        for key in gone.map(|(key, _)| key.clone()).collect::<Vec<_>>() {
            self.remove(&key, engine);
        }
    }

    pub(crate) fn is_held(&self, key: &Key) -> bool {
        self.held.contains(key)
    }

    /// Returns the object, with its resource version.
    pub(crate) fn hold(&mut self, key: &Key) -> Value {
        self.held.insert(key.clone());
        self.copies.get(key).map_or(Value::Null, |copy| {
            let mut object = copy.object();
            object["metadata"]["resourceVersion"] = copy.version.clone().into();
            object
        })
    }

    /// Gives the engine the truth in place of what it assumed. `latest` is the object after the write.
    pub(crate) fn release(&mut self, key: &Key, latest: Option<Value>, engine: &mut Engine) {
        self.held.remove(key);
        let Some(known) = self.copies.get_mut(key) else { return };
        let latest = latest.map(|latest| Copy::of(key.kind, latest, known.list));
        if let Some(latest) = latest.filter(|latest| known.is_older_than(latest)) {
            *known = Copy { is_ahead: true, ..latest };
        }
        let object = known.object();
        self.tell(engine, key, None, Some(&object));
    }

    /// Keeps the engine's memory for devices in proportion.
    pub(crate) fn tidy(&mut self, engine: &mut Engine) {
        let holds_claim = || self.held.iter().any(|key| key.kind == Kind::ResourceClaim);
        if self.device_changes > self.copies.len() + DEVICE_CHANGES_ALLOWED && !holds_claim() {
            let of_devices = self.copies.iter().filter(|(key, _)| DEVICE_KINDS.contains(&key.kind));
            engine.reload_devices(of_devices.map(|(_, copy)| copy.object()));
            self.device_changes = 0;
        }
    }

    fn tell(&mut self, engine: &mut Engine, key: &Key, old: Option<&Value>, new: Option<&Value>) {
        self.device_changes += usize::from(DEVICE_KINDS.contains(&key.kind));
        if let Err(problem) = engine.change_object(key.kind, old, new) {
            warn!(kind = %key.kind, namespace = key.namespace, name = key.name, problem, "cannot read an object");
        }
    }
}

fn slim(kind: Kind, mut object: Value) -> Value {
    let Value::Object(mut metadata) = object["metadata"].take() else { return object };
    let mut keep = |fields: &[&str]| metadata.retain(|field, _| fields.contains(&field.as_str()));
    match kind {
        Kind::Service | Kind::ReplicationController | Kind::ReplicaSet | Kind::StatefulSet => {
            keep(&["namespace", "name"]);
            object = json!({"spec": {"selector": object["spec"]["selector"]}});
        }
        Kind::Namespace => {
            keep(&["name", "labels"]);
            object = json!({});
        }
        _ => keep(&[
            "namespace",
            "name",
            "uid",
            "labels",
            "annotations",
            "finalizers",
            "ownerReferences",
            "deletionTimestamp",
        ]),
    }
    if let Some(Value::Object(annotations)) = metadata.get_mut("annotations") {
        annotations.remove(LAST_APPLIED);
    }
    object["metadata"] = metadata.into();
    object
}
