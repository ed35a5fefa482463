//! Where a Prometheus is: at a URL, or behind a Service.

use std::fmt;
use std::str::FromStr;

use refit_client::ResourcePath;
use refit_model::Kind;
use reqwest::Url;

use super::SettingsError;

/// What a browser or the API's own documentation puts after the address.
const PAGES: [&str; 5] = ["/api/v1/query_range", "/api/v1/query", "/api/v1", "/graph", "/query"];

/// It has no `Debug`, as a URL may hold a password.
#[derive(Clone, PartialEq, Eq)]
pub enum Endpoint {
    Url(Url),
    /// Reached through the API server's proxy.
    Service(Service),
}

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Service {
    pub namespace: String,
    pub name: String,
    /// A number or a name. Empty until it is looked up.
    pub port: String,
    pub is_https: bool,
    /// The path before `/api/v1`: empty, or with a leading slash.
    pub prefix: String,
}

impl FromStr for Endpoint {
    type Err = SettingsError;

    fn from_str(text: &str) -> Result<Self, SettingsError> {
        let endpoint = if text.contains("://") {
            url(text).map(Self::Url)
        } else {
            service(text).map(Self::Service)
        };
        endpoint.ok_or(SettingsError::Endpoint)
    }
}

fn url(text: &str) -> Option<Url> {
    let mut url = Url::parse(text).ok().filter(|url| matches!(url.scheme(), "http" | "https"))?;
    let path = url.path().trim_end_matches('/').to_owned();
    let base = PAGES.iter().find_map(|page| path.strip_suffix(page));
    if base.is_some() {
        // These are the page's own parameters, such as an expression.
        url.set_query(None);
    }
    url.set_path(base.unwrap_or(&path));
    url.set_fragment(None);
    Some(url)
}

/// Reads `NAMESPACE/[https:]NAME[:PORT][/PATH]`.
fn service(text: &str) -> Option<Service> {
    let (namespace, rest) = text.trim_end_matches('/').split_once('/')?;
    let (target, prefix) = rest.split_at(rest.find('/').unwrap_or(rest.len()));
    let secure = target.strip_prefix("https:");
    let target = secure.unwrap_or(target);
    let (name, port) = target.split_once(':').unwrap_or((target, ""));
    let is_name = |it: &str| it.bytes().all(|c| matches!(c, b'a'..=b'z' | b'0'..=b'9' | b'-'));
    let is_path = prefix.chars().all(|c| c.is_ascii_alphanumeric() || "/-_:.".contains(c));
    let is_valid = [namespace, name, port].into_iter().all(is_name) && is_path;
    (is_valid && !namespace.is_empty() && !name.is_empty()).then(|| Service {
        namespace: namespace.into(),
        name: name.into(),
        port: port.into(),
        is_https: secure.is_some(),
        prefix: prefix.into(),
    })
}

impl Service {
    /// The path of `/api/v1/OPERATION` at the API server.
    pub(super) fn proxy_path(&self, operation: &str) -> ResourcePath {
        let root = ResourcePath::one(Kind::Service, &self.namespace, &self.target()).join("proxy");
        let prefix = self.prefix.split('/').filter(|segment| !segment.is_empty());
        prefix.chain(["api", "v1", operation]).fold(root, ResourcePath::join)
    }

    fn target(&self) -> String {
        let scheme = if self.is_https { "https:" } else { "" };
        let separator = if self.port.is_empty() { "" } else { ":" };
        format!("{scheme}{}{separator}{}", self.name, self.port)
    }
}

/// As `--prometheus` takes it.
impl fmt::Display for Service {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}{}", self.namespace, self.target(), self.prefix)
    }
}

/// Leaves out a URL's user, password and parameters.
impl fmt::Display for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Url(url) => {
                let origin = url.origin().ascii_serialization();
                write!(f, "{origin}{}", url.path().trim_end_matches('/'))
            }
            Self::Service(service) => service.fmt(f),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_address_is_shown_without_its_secrets_and_its_page() {
        let shown = |text: &str| text.parse::<Endpoint>().ok().map(|it| it.to_string());
        for (text, expected) in [
            ("https://me:pw@p.test/prometheus/?key=pw#a", "https://p.test/prometheus"),
            ("http://localhost:9090/graph?g0.expr=up", "http://localhost:9090"),
            ("https://p.test/workspaces/ws-1/api/v1/query", "https://p.test/workspaces/ws-1"),
            ("monitoring/prometheus", "monitoring/prometheus"),
            (
                "vm/https:select:8481/select/0/prometheus/",
                "vm/https:select:8481/select/0/prometheus",
            ),
        ] {
            assert_eq!(shown(text).as_deref(), Some(expected));
        }
        for text in
            ["", "prometheus", "localhost:9090/a", "p.test/a", "ftp://p.test", "a/", "a/b?c"]
        {
            assert_eq!(shown(text), None, "{text}");
        }
    }

    #[test]
    fn a_prefix_cannot_leave_the_service() {
        assert_eq!(
            service("a/b:80/../c").unwrap().proxy_path("query").to_string(),
            "/api/v1/namespaces/a/services/b%3A80/proxy/%25/c/api/v1/query"
        );
    }
}
