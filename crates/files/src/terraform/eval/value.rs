//! Values that remember where they were written, and that may be unknown.

use std::collections::BTreeMap;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::rc::Rc;

use crate::terraform::syntax::{FileId, Location};

/// The most items and bytes in one value. A chain of locals can double a value at every link.
const MAX_WEIGHT: usize = 4 << 20;

const MAX_SITES: usize = 24;

#[derive(Clone)]
pub(crate) struct Value {
    pub data: Data,
    /// Two values with the same digest are equal, whatever their unknown parts turn out to be.
    pub digest: u64,
    /// Where another value could be written, the best place first.
    pub sites: Vec<Site>,
    /// The pieces of an interpolated text.
    pub parts: Option<Rc<[Value]>>,
    weight: usize,
}

#[derive(Clone)]
pub(crate) enum Data {
    Null,
    Bool(bool),
    Number(hcl::Number),
    Text(Rc<str>),
    List(Rc<[Value]>),
    Set(Rc<[Value]>),
    Map(Rc<Entries>),
    Unknown(Rc<Unknown>),
}

pub(crate) type Entries = BTreeMap<String, Entry>;

#[derive(Clone)]
pub(crate) struct Entry {
    /// As a value, which knows where it was written.
    pub key: Value,
    pub value: Value,
}

#[derive(Clone)]
pub(crate) struct Unknown {
    pub at: Location,
    pub reason: Rc<str>,
    pub subject: Subject,
}

#[derive(Clone)]
pub(crate) enum Subject {
    Other,
    /// Terraform would fail on it, unless `try` or `can` catches that.
    Error,
    /// A resource or a remote module, or a part of one, by the steps of its full address.
    Reference(Vec<String>),
    /// The text of a JSON or YAML file.
    File(FileId),
}

#[derive(Clone)]
pub(crate) struct Site {
    pub at: Location,
    pub form: Form,
}

#[derive(Clone, PartialEq, Eq)]
pub(crate) enum Form {
    Literal,
    Key,
    /// Text inside a template's quotes.
    Fragment,
    /// An expression that passes the value on. A literal may take its place.
    Reference,
    /// A block, an object or a file of values, which can take more entries.
    Container,
    /// A container in which this key would override the value.
    Missing(Rc<str>),
    /// The value's whole entry in a list or an object.
    Entry,
    /// An expression that works the value out, and is never overwritten.
    Computed,
}

impl Value {
    fn new(data: Data) -> Self {
        let mut hasher = DefaultHasher::new();
        std::mem::discriminant(&data).hash(&mut hasher);
        let mut weight = 1_usize;
        let mut add = |part: &Self, hasher: &mut DefaultHasher| {
            weight = weight.saturating_add(part.weight);
            part.digest.hash(hasher);
        };
        match &data {
            Data::Null | Data::Unknown(_) => {}
            Data::Bool(flag) => flag.hash(&mut hasher),
            Data::Number(number) => number.to_string().hash(&mut hasher),
            Data::Text(text) => {
                weight += text.len();
                text.hash(&mut hasher);
            }
            Data::List(items) | Data::Set(items) => {
                items.iter().for_each(|item| add(item, &mut hasher));
            }
            Data::Map(entries) => {
                for (name, entry) in entries.iter() {
                    name.hash(&mut hasher);
                    add(&entry.value, &mut hasher);
                }
            }
        }
        Self { data, digest: hasher.finish(), sites: Vec::new(), parts: None, weight }
    }

    pub(crate) fn null() -> Self {
        Self::new(Data::Null)
    }

    pub(crate) fn list(items: impl IntoIterator<Item = Self>) -> Self {
        Self::new(Data::List(items.into_iter().collect()))
    }

    pub(crate) fn set(items: &[Self]) -> Self {
        let mut items = items.to_vec();
        items.sort_by_cached_key(|item| (item.text(), item.digest));
        items.dedup_by_key(|item| item.digest);
        Self::new(Data::Set(items.into()))
    }

    pub(crate) fn map(entries: Entries) -> Self {
        Self::new(Data::Map(entries.into()))
    }

    pub(crate) fn object<K: Into<String>>(pairs: impl IntoIterator<Item = (K, Self)>) -> Self {
        Self::map(pairs.into_iter().map(|(name, value)| entry(name.into(), value)).collect())
    }

    /// The texts of `parts` in a row, or `None` if one has none.
    pub(crate) fn joined(parts: Vec<Self>) -> Option<Self> {
        let text: String = parts.iter().map(Self::text).collect::<Option<_>>()?;
        Some(Self { parts: Some(parts.into()), ..Self::from(&*text) })
    }

    /// `identity` must change whenever the value may.
    pub(crate) fn unknown(
        at: Location,
        reason: &str,
        subject: Subject,
        identity: impl Hash,
    ) -> Self {
        let unknown = Unknown { at, reason: reason.into(), subject };
        Self { digest: digest(identity), ..Self::new(Data::Unknown(unknown.into())) }
    }

    pub(crate) fn error(at: Location, reason: &str) -> Self {
        Self::unknown(at, reason, Subject::Error, "error")
    }

    /// The result of an `operation` that cannot be carried out on these inputs. It has the reason of
    /// the first that is unknown.
    pub(crate) fn derived<'a>(
        at: Location,
        operation: impl Hash,
        inputs: impl IntoIterator<Item = &'a Self>,
    ) -> Self {
        let inputs: Vec<_> = inputs.into_iter().collect();
        let identity = (operation, inputs.iter().map(|input| input.digest).collect::<Vec<_>>());
        let subject = if inputs.iter().any(|input| input.is_error()) {
            Subject::Error
        } else {
            Subject::Other
        };
        match inputs.iter().find_map(|input| input.as_unknown()) {
            Some(cause) => Self::unknown(cause.at, &cause.reason, subject, identity),
            None => Self::unknown(at, "refit does not evaluate this expression", subject, identity),
        }
    }

    pub(crate) fn is_too_large(&self) -> bool {
        self.weight > MAX_WEIGHT
    }

    /// The same value, known to have been written or passed on `at` too.
    pub(crate) fn via(mut self, at: Location, form: Form) -> Self {
        if self.sites.len() < MAX_SITES && (at.start < at.end || form == Form::Container) {
            self.sites.push(Site { at, form });
        }
        self
    }

    /// The same value as a default, which is better overridden at `sites` than changed.
    pub(crate) fn unless_set_at(mut self, sites: impl IntoIterator<Item = Site>) -> Self {
        self.sites = sites.into_iter().chain(self.sites).take(MAX_SITES).collect();
        self
    }

    pub(crate) fn with_sites_of(self, other: &Self) -> Self {
        Self { sites: other.sites.clone(), ..self }
    }

    /// Where `key` could be added to this map.
    pub(crate) fn sites_for(&self, key: &str) -> Vec<Site> {
        let containers = self.sites.iter().filter(|site| site.form == Form::Container);
        containers.map(|site| Site { at: site.at, form: Form::Missing(key.into()) }).collect()
    }

    pub(crate) fn as_unknown(&self) -> Option<&Unknown> {
        if let Data::Unknown(unknown) = &self.data { Some(unknown) } else { None }
    }

    pub(crate) fn reference(&self) -> Option<&[String]> {
        if let Subject::Reference(path) = &self.as_unknown()?.subject { Some(path) } else { None }
    }

    pub(crate) fn is_null(&self) -> bool {
        matches!(self.data, Data::Null)
    }

    pub(crate) fn is_error(&self) -> bool {
        self.as_unknown().is_some_and(|unknown| matches!(unknown.subject, Subject::Error))
    }

    /// Whether no part of it is unknown.
    pub(crate) fn is_known(&self) -> bool {
        match &self.data {
            Data::Unknown(_) => false,
            Data::List(items) | Data::Set(items) => items.iter().all(Self::is_known),
            Data::Map(entries) => entries.values().all(|entry| entry.value.is_known()),
            _ => true,
        }
    }

    /// These three convert between primitive types, as Terraform does.
    pub(crate) fn text(&self) -> Option<String> {
        match &self.data {
            Data::Text(text) => Some(text.to_string()),
            Data::Number(number) => Some(number.to_string()),
            Data::Bool(flag) => Some(flag.to_string()),
            _ => None,
        }
    }

    pub(crate) fn number(&self) -> Option<hcl::Number> {
        match &self.data {
            Data::Number(number) => Some(*number),
            Data::Text(text) => hcl::Number::from_f64(text.parse().ok()?),
            _ => None,
        }
    }

    pub(crate) fn flag(&self) -> Option<bool> {
        self.text()?.parse().ok()
    }

    pub(crate) fn count(&self) -> Option<usize> {
        self.number()?.as_u64()?.try_into().ok()
    }

    pub(crate) fn items(&self) -> Option<&[Self]> {
        if let Data::List(items) | Data::Set(items) = &self.data { Some(items) } else { None }
    }

    pub(crate) fn entries(&self) -> Option<&Entries> {
        if let Data::Map(entries) = &self.data { Some(entries) } else { None }
    }

    /// The keys and values, as `for` sees them.
    pub(crate) fn elements(&self) -> Option<Vec<Entry>> {
        let pair = |key, value: &Self| Entry { key, value: value.clone() };
        Some(match &self.data {
            Data::List(items) => {
                items.iter().enumerate().map(|(index, item)| pair(index.into(), item)).collect()
            }
            Data::Set(items) => items.iter().map(|item| pair(item.clone(), item)).collect(),
            Data::Map(entries) => entries.values().cloned().collect(),
            _ => return None,
        })
    }

    /// An item or an entry. One that a map got from elsewhere may also be overridden in the map.
    pub(crate) fn child(&self, step: &str) -> Option<Self> {
        if let Data::List(items) = &self.data {
            return items.get(step.parse::<usize>().ok()?).cloned();
        }
        let mut child = self.entries()?.get(step)?.value.clone();
        for site in self.sites_for(step) {
            if child.sites.iter().any(|own| site.at.contains(own.at)) {
                break;
            }
            child = child.via(site.at, site.form);
        }
        Some(child)
    }

    /// The part at `path`. One that is left out is null, and knows where it could be added.
    pub(crate) fn get(&self, path: &[impl AsRef<str>]) -> Self {
        path.iter().map(AsRef::as_ref).fold(self.clone(), |value, step| {
            if value.as_unknown().is_some() {
                return value;
            }
            value.child(step).unwrap_or_else(|| Self::null().unless_set_at(value.sites_for(step)))
        })
    }

    /// A copy that lacks the part at `path`.
    pub(crate) fn without(&self, path: &[String]) -> Self {
        let (Some((step, rest)), Some(elements)) = (path.split_first(), self.elements()) else {
            return self.clone();
        };
        let kept = elements.into_iter().filter_map(|Entry { key, value }| {
            let name = key.text()?;
            match (name == *step, rest.is_empty()) {
                (false, _) => Some((name, value)),
                (true, false) => Some((name, value.without(rest))),
                (true, true) => None,
            }
        });
        if self.entries().is_some() {
            Self::object(kept)
        } else {
            Self::list(kept.map(|(_, value)| value))
        }
    }

    /// `None` if a part of it is unknown.
    pub(crate) fn to_hcl(&self) -> Option<hcl::Value> {
        Some(match &self.data {
            Data::Null => hcl::Value::Null,
            Data::Bool(flag) => (*flag).into(),
            Data::Number(number) => (*number).into(),
            Data::Text(text) => (**text).into(),
            Data::List(items) | Data::Set(items) => {
                hcl::Value::Array(items.iter().map(Self::to_hcl).collect::<Option<_>>()?)
            }
            Data::Map(entries) => hcl::Value::Object(
                (entries.iter().map(|(name, entry)| Some((name.clone(), entry.value.to_hcl()?))))
                    .collect::<Option<_>>()?,
            ),
            Data::Unknown(_) => return None,
        })
    }
}

pub(crate) fn entry(name: String, value: Value) -> (String, Entry) {
    let key = Value::from(&*name);
    (name, Entry { key, value })
}

pub(crate) fn digest(of: impl Hash) -> u64 {
    let mut hasher = DefaultHasher::new();
    of.hash(&mut hasher);
    hasher.finish()
}

impl From<&str> for Value {
    fn from(text: &str) -> Self {
        Self::new(Data::Text(text.into()))
    }
}

impl From<bool> for Value {
    fn from(flag: bool) -> Self {
        Self::new(Data::Bool(flag))
    }
}

impl From<hcl::Number> for Value {
    fn from(number: hcl::Number) -> Self {
        Self::new(Data::Number(number))
    }
}

impl From<usize> for Value {
    fn from(number: usize) -> Self {
        hcl::Number::from(number).into()
    }
}

impl From<hcl::Value> for Value {
    fn from(value: hcl::Value) -> Self {
        match value {
            hcl::Value::Null => Self::null(),
            hcl::Value::Bool(flag) => flag.into(),
            hcl::Value::Number(number) => number.into(),
            hcl::Value::String(text) => text.as_str().into(),
            hcl::Value::Array(items) => Self::list(items.into_iter().map(Self::from)),
            hcl::Value::Object(pairs) => {
                Self::object(pairs.into_iter().map(|(name, value)| (name, value.into())))
            }
        }
    }
}
