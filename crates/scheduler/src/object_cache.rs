//! Caches every object but pods and nodes, and passes their changes to the engine.
//!
//! While a write to a claim or a volume is in flight, the engine assumes that it has succeeded. Until
//! it ends the object is held: its changes are kept from the engine, so that an older state cannot
//! make its devices or its volume look free.

use std::collections::{HashMap, HashSet};

use refit_client::is_older_version;
use refit_engine::Engine;
use refit_model::Kind;
use refit_model::objects::trim;
use serde_json::Value;
use tracing::warn;

pub(crate) const DEVICE_KINDS: [Kind; 4] =
    [Kind::DeviceClass, Kind::ResourceSlice, Kind::ResourceClaim, Kind::DeviceTaintRule];

/// The engine's devices are loaded afresh after this many more changes than there are objects.
const MAX_EXCESS_DEVICE_CHANGES: usize = 4096;

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(crate) struct Key {
    pub kind: Kind,
    pub namespace: String,
    pub name: String,
}

struct Entry {
    /// Only what scheduling reads.
    text: Box<str>,
    version: String,
    /// The number of the last list in which it was seen.
    list: u32,
    /// It is the reply to a write, which the watch has yet to reach.
    is_ahead: bool,
}

#[derive(Default)]
pub(crate) struct ObjectCache {
    entries: HashMap<Key, Entry>,
    held: HashSet<Key>,
    device_changes: usize,
}

impl Key {
    pub(crate) fn new(kind: Kind, namespace: &str, name: &str) -> Self {
        let namespace = if kind.is_namespaced() { namespace } else { "" };
        Self { kind, namespace: namespace.to_owned(), name: name.to_owned() }
    }
}

impl Entry {
    fn of(kind: Kind, mut object: Value, list: u32) -> Self {
        let version = object["metadata"]["resourceVersion"].as_str().unwrap_or_default().to_owned();
        // Of the classes that provide one extended resource, the newest counts.
        let created =
            (kind == Kind::DeviceClass).then(|| object["metadata"]["creationTimestamp"].clone());
        trim::for_scheduling(kind, &mut object);
        if let Some(created @ Value::String(_)) = created {
            object["metadata"]["creationTimestamp"] = created;
        }
        Self { text: object.to_string().into(), version, list, is_ahead: false }
    }

    fn object(&self) -> Value {
        // It was written from a value.
        serde_json::from_str(&self.text).unwrap_or_default()
    }

    fn is_older_than(&self, other: &Self) -> bool {
        is_older_version(&self.version, &other.version)
    }
}

impl ObjectCache {
    pub(crate) fn set(&mut self, key: Key, object: Value, list: u32, engine: &mut Engine) {
        let new = Entry::of(key.kind, object, list);
        match self.entries.get_mut(&key) {
            Some(known) if known.is_ahead && new.is_older_than(known) => known.list = list,
            Some(known) if known.text == new.text || self.held.contains(&key) => *known = new,
            None if self.held.contains(&key) => drop(self.entries.insert(key, new)),
            _ => {
                let (old, object) =
                    (self.entries.remove(&key).map(|old| old.object()), new.object());
                self.update_engine(engine, &key, old.as_ref(), Some(&object));
                self.entries.insert(key, new);
            }
        }
    }

    pub(crate) fn remove(&mut self, key: &Key, engine: &mut Engine) {
        if let Some(old) = self.entries.remove(key) {
            self.update_engine(engine, key, Some(&old.object()), None);
        }
    }

    /// Drops the objects that a finished list did not include.
    pub(crate) fn remove_unlisted(&mut self, kind: Kind, list: u32, engine: &mut Engine) {
        let gone =
            self.entries.iter().filter(|(key, entry)| key.kind == kind && entry.list != list);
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
        self.entries.get(key).map_or(Value::Null, |entry| {
            let mut object = entry.object();
            object["metadata"]["resourceVersion"] = entry.version.clone().into();
            object
        })
    }

    /// Replaces what the engine assumed with the real object. `latest` is the object after the write.
    pub(crate) fn release(&mut self, key: &Key, latest: Option<Value>, engine: &mut Engine) {
        self.held.remove(key);
        let Some(known) = self.entries.get_mut(key) else { return };
        let latest = latest.map(|latest| Entry::of(key.kind, latest, known.list));
        if let Some(latest) = latest.filter(|latest| known.is_older_than(latest)) {
            *known = Entry { is_ahead: true, ..latest };
        }
        let object = known.object();
        self.update_engine(engine, key, None, Some(&object));
    }

    /// Reloads the engine's devices after many changes, which frees the memory of old versions.
    pub(crate) fn compact_devices(&mut self, engine: &mut Engine) {
        let holds_claim = || self.held.iter().any(|key| key.kind == Kind::ResourceClaim);
        if self.device_changes > self.entries.len() + MAX_EXCESS_DEVICE_CHANGES && !holds_claim() {
            let of_devices =
                self.entries.iter().filter(|(key, _)| DEVICE_KINDS.contains(&key.kind));
            engine.reload_devices(of_devices.map(|(_, entry)| entry.object()));
            self.device_changes = 0;
        }
    }

    fn update_engine(
        &mut self,
        engine: &mut Engine,
        key: &Key,
        old: Option<&Value>,
        new: Option<&Value>,
    ) {
        self.device_changes += usize::from(DEVICE_KINDS.contains(&key.kind));
        if let Err(problem) = engine.change_object(key.kind, old, new) {
            warn!(kind = %key.kind, namespace = key.namespace, name = key.name, %problem, "cannot read an object");
        }
    }
}
