//! What the files that define an object must say once a plan has run.
//!
//! An edit names a field of the object as the cluster has it. Which file decides that field, and
//! under which key, is found later.

use std::fmt;

use serde_json::Value;

use crate::manifest::FieldPath;
use crate::objects::{INSTANCE_LABEL, Meta, parse};
use crate::{ObjectRef, Quantity};

/// In the source of `object`, the field at `path` goes from one value to another.
#[derive(Debug, Clone, PartialEq)]
pub struct SourceEdit {
    pub object: ObjectRef,
    pub path: FieldPath,
    /// The live value, or `None` if the field is absent. A source with any other does not decide it.
    pub from: Option<FieldValue>,
    pub to: FieldValue,
    /// Values that refit has already changed to `to` in the cluster. A source may still have one.
    pub earlier: Vec<Option<FieldValue>>,
    pub release: ReleaseHints,
}

#[derive(Debug, Clone, PartialEq)]
pub enum FieldValue {
    /// It equals every spelling of the amount.
    Quantity(Quantity),
    /// Any other scalar, or a whole list or map. It is shown to the user, so it must hold no secret.
    Json(Value),
}

/// What an object's metadata says of the Helm release that it may have been rendered for.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct ReleaseHints {
    /// Names of the release or of its Argo CD Application, the likeliest first.
    pub names: Vec<String>,
    pub namespace: String,
    /// The chart's name and version, like `redis-19.0.1`.
    pub chart: Option<String>,
}

impl SourceEdit {
    /// `meta` is that of the live object.
    pub fn new<T: Into<FieldValue>>(
        object: ObjectRef,
        meta: &Meta,
        path: FieldPath,
        from: Option<T>,
        to: T,
    ) -> Self {
        let (from, to) = (from.map(Into::into), to.into());
        Self { object, path, from, to, earlier: Vec::new(), release: ReleaseHints::of(meta) }
    }
}

impl FieldValue {
    pub fn matches(&self, value: &Value) -> bool {
        match self {
            Self::Quantity(amount) => parse(value).ok() == Some(*amount),
            Self::Json(json) => json == value,
        }
    }

    /// A quantity is a string, in its canonical form.
    pub fn to_json(&self) -> Value {
        match self {
            Self::Quantity(amount) => amount.to_string().into(),
            Self::Json(json) => json.clone(),
        }
    }
}

impl From<Quantity> for FieldValue {
    fn from(amount: Quantity) -> Self {
        Self::Quantity(amount)
    }
}

impl From<Value> for FieldValue {
    fn from(json: Value) -> Self {
        Self::Json(json)
    }
}

impl fmt::Display for FieldValue {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Quantity(amount) => amount.fmt(f),
            Self::Json(json) => json.fmt(f),
        }
    }
}

impl ReleaseHints {
    fn of(meta: &Meta) -> Self {
        // An Application outside Argo CD's namespace is tracked as `NAMESPACE_NAME`.
        let application = meta.annotation("argocd.argoproj.io/tracking-id");
        let application = application.and_then(|id| id.split(':').next());
        let hints = [
            meta.annotation("meta.helm.sh/release-name"),
            meta.label(INSTANCE_LABEL),
            meta.label("release"),
            meta.label("helm.toolkit.fluxcd.io/name"),
            meta.label("argocd.argoproj.io/instance"),
            application,
        ];
        let mut names = Vec::new();
        for name in hints.into_iter().flatten().filter_map(|hint| hint.rsplit('_').next()) {
            if !names.iter().any(|known| known == name) {
                names.push(name.to_owned());
            }
        }
        let namespace = meta.annotation("meta.helm.sh/release-namespace");
        Self {
            names,
            namespace: namespace.unwrap_or(&meta.namespace).to_owned(),
            chart: meta.label("helm.sh/chart").or(meta.label("chart")).map(str::to_owned),
        }
    }
}
