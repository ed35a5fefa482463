//! URLs of the API. Names come from users and from journals, so each is escaped.

use std::fmt;

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use refit_model::Kind;
use refit_model::objects::Meta;

const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.');

#[derive(Debug, Clone)]
pub struct ResourcePath {
    path: String,
    query: Vec<String>,
    is_metadata_only: bool,
}

impl ResourcePath {
    pub fn of(path: &'static str) -> Self {
        Self { path: path.to_owned(), query: Vec::new(), is_metadata_only: false }
    }

    /// Where an API group's resources are listed.
    pub fn group(api_version: &str) -> Self {
        let root = Self::of(if api_version.contains('/') { "/apis" } else { "/api" });
        api_version.split('/').fold(root, Self::join)
    }

    pub fn resource(api_version: &str, plural: &str, namespace: Option<&str>) -> Self {
        let scope = namespace.into_iter().flat_map(|namespace| ["namespaces", namespace]);
        scope.fold(Self::group(api_version), Self::join).join(plural)
    }

    /// With no namespace, the objects of all.
    pub fn all(kind: Kind, namespace: Option<&str>) -> Self {
        Self::resource(
            kind.api_version(),
            kind.plural(),
            namespace.filter(|_| kind.is_namespaced()),
        )
    }

    pub fn one(kind: Kind, namespace: &str, name: &str) -> Self {
        Self::all(kind, Some(namespace)).join(name)
    }

    pub fn at(kind: Kind, meta: &Meta) -> Self {
        Self::one(kind, &meta.namespace, &meta.name)
    }

    pub fn join(mut self, segment: &str) -> Self {
        self.path.push('/');
        match segment {
            // No object has such a name, and each would address something else. `%` is in no name either.
            "" | "." | ".." => self.path.push_str("%25"),
            _ => self.path.extend(utf8_percent_encode(segment, ESCAPED)),
        }
        self
    }

    pub fn with(mut self, key: &str, value: impl fmt::Display) -> Self {
        self.query.push(format!("{key}={}", utf8_percent_encode(&value.to_string(), ESCAPED)));
        self
    }

    /// For a list whose items come with their metadata alone.
    pub fn metadata_only(self) -> Self {
        Self { is_metadata_only: true, ..self }
    }

    /// The value of the `Accept` header.
    pub(super) fn accept_header(&self) -> &'static str {
        if self.is_metadata_only {
            "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1, application/json"
        } else {
            "application/json, */*"
        }
    }

    pub fn dry_run(self) -> Self {
        self.with("dryRun", "All")
    }

    /// Without the long, opaque token that continues a list.
    pub(super) fn for_log(&self) -> Self {
        let mut path = self.clone();
        path.query.retain(|parameter| !parameter.starts_with("continue="));
        path
    }
}

impl fmt::Display for ResourcePath {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let separator = if self.query.is_empty() { "" } else { "?" };
        write!(f, "{}{separator}{}", self.path, self.query.join("&"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_cannot_leave_its_namespace() {
        let url = |name| ResourcePath::one(Kind::Pod, "shop", name).to_string();
        assert_eq!(
            url("../../other/pods/x?y"),
            "/api/v1/namespaces/shop/pods/..%2F..%2Fother%2Fpods%2Fx%3Fy"
        );
        assert_eq!(url(".."), "/api/v1/namespaces/shop/pods/%25");
    }
}
