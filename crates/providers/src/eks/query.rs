//! Signed calls to the AWS services whose SDKs are far too large for the few calls that refit makes.

use std::str::FromStr;
use std::time::Duration;

use refit_client::Backoff;
use refit_executor::ProviderError;
use roxmltree::{Document, Node};
use serde_json::Value;

use super::error::classify;
pub(super) use super::service::Service;
use super::session::Session;
use crate::Result;
use crate::http::{self, MAX_PAGES, unreachable};
use crate::json::text;

pub(super) const MAX_ATTEMPTS: u32 = 4;

type Headers<'a> = &'a [(&'a str, &'a str)];

/// Calls a query API, and passes the root of the XML reply to `read`.
pub(super) async fn call<T>(
    session: &Session,
    service: Service,
    parameters: &[(&str, &str)],
    read: impl FnOnce(Node) -> T,
) -> Result<T> {
    let mut encoded = service.endpoint(session)?;
    let version = service.protocol().version;
    encoded.query_pairs_mut().clear().append_pair("Version", version).extend_pairs(parameters);
    let headers = [("content-type", "application/x-www-form-urlencoded")];
    // A proxy's own page may be well-formed too.
    let is_reply = |xml: Document| xml.root_element().tag_name().name().ends_with("Response");
    let whole = |reply: &str| Document::parse(reply).is_ok_and(is_reply).then(|| reply.to_owned());
    let reply =
        post(session, service, &headers, encoded.query().unwrap_or_default(), whole).await?;
    let xml = Document::parse(&reply).map_err(|_| http::unreadable("AWS"))?;
    Ok(read(xml.root_element()))
}

/// Reads the items under the element `set`, from every page of one of EC2's lists.
pub(super) async fn list<T>(
    session: &Session,
    parameters: &[(&str, &str)],
    set: &str,
    read: impl Fn(Node) -> T,
) -> Result<Vec<T>> {
    let (mut found, mut token) = (Vec::new(), String::new());
    for _ in 0..MAX_PAGES {
        let next = (!token.is_empty()).then_some(("NextToken", token.as_str()));
        let parameters: Vec<_> = parameters.iter().copied().chain(next).collect();
        let read_page = |page: Node| {
            found.extend(items(page, set).map(&read));
            field(page, "nextToken").to_owned()
        };
        token = call(session, Service::Ec2, &parameters, read_page).await?;
        if token.is_empty() {
            return Ok(found);
        }
    }
    Err(http::endless("AWS"))
}

/// Calls a JSON API.
pub(super) async fn call_json(
    session: &Session,
    service: Service,
    operation: &str,
    body: &Value,
) -> Result<Value> {
    let target = format!("{}.{operation}", service.protocol().version);
    let headers = [("content-type", "application/x-amz-json-1.1"), ("x-amz-target", &target)];
    let whole = |reply: &str| serde_json::from_str(reply).ok().filter(Value::is_object);
    post(session, service, &headers, &body.to_string(), whole).await
}

/// Tries again while AWS is busy, or `parse` finds its reply incomplete. Every write that is sent
/// this way is idempotent.
async fn post<T>(
    session: &Session,
    service: Service,
    headers: Headers<'_>,
    body: &str,
    parse: impl Fn(&str) -> Option<T>,
) -> Result<T> {
    let mut backoff = Backoff::new(Duration::from_millis(250), 2.0, Duration::from_secs(2));
    let mut attempts = 0;
    loop {
        let reply = post_once(session, service, headers, body).await;
        attempts += 1;
        match reply.and_then(|reply| parse(&reply).ok_or_else(|| http::unreadable("AWS"))) {
            Err(ProviderError::Busy(_)) if attempts < MAX_ATTEMPTS => {
                backoff.wait("a retry of the request to AWS").await
            }
            refused @ Err(ProviderError::NoCredentials(_)) => {
                session.credentials.forget();
                return refused;
            }
            outcome => return outcome,
        }
    }
}

async fn post_once(
    session: &Session,
    service: Service,
    headers: Headers<'_>,
    body: &str,
) -> Result<String> {
    let url = service.endpoint(session)?;
    let mut request = session.client(&url)?.post(url.clone()).body(body.to_owned());
    let signature = {
        let scope = (service.protocol().signing_name, service.signing_region(&session.region));
        session.credentials.sign(scope, "POST", &url, headers, body).await?
    };
    let signature = signature.iter().map(|(name, value)| (name.as_str(), value.as_str()));
    for (name, value) in headers.iter().copied().chain(signature) {
        request = request.header(name, value);
    }
    http::log_request("POST", &url);
    let response = request.send().await.map_err(unreachable)?;
    let (status, reply) = (response.status(), response.text().await.map_err(unreachable)?);
    if status.is_success() {
        return Ok(reply);
    }
    let (code, message) = error_in(&reply).unwrap_or_else(|| {
        (service.protocol().signing_name.to_owned(), format!("it answers {status}"))
    });
    Err(classify(status.as_u16(), &code, &message))
}

/// The code and the message, in either protocol.
fn error_in(reply: &str) -> Option<(String, String)> {
    let found = if let Ok(xml) = Document::parse(reply) {
        (value(xml.root(), "Code"), value(xml.root(), "Message"))
    } else {
        let error: Value = serde_json::from_str(reply).ok()?;
        let code = error["__type"].as_str()?.rsplit('#').next()?;
        (code.to_owned(), text(error.get("message").unwrap_or(&error["Message"])))
    };
    Some(found).filter(|(code, _)| !code.is_empty())
}

/// Parameters whose names or values are computed, like `SubnetId.1`.
#[derive(Default)]
pub(super) struct Form(Vec<(String, String)>);

impl Form {
    pub(super) fn of(action: &str) -> Self {
        Self::default().with("Action", action)
    }

    pub(super) fn with(mut self, name: &str, value: &str) -> Self {
        self.0.push((name.to_owned(), value.to_owned()));
        self
    }

    pub(super) fn with_list<'a>(self, name: &str, all: impl IntoIterator<Item = &'a str>) -> Self {
        (1..)
            .zip(all)
            .fold(self, |form, (n, value): (u32, _)| form.with(&format!("{name}.{n}"), value))
    }

    pub(super) fn parameters(&self) -> Vec<(&str, &str)> {
        self.0.iter().map(|(name, value)| (name.as_str(), value.as_str())).collect()
    }
}

/// Every element of that name, however deep.
pub(super) fn all<'a, 'b>(node: Node<'a, 'b>, name: &str) -> impl Iterator<Item = Node<'a, 'b>> {
    node.descendants().filter(move |found| found.tag_name().name() == name)
}

/// The text of the first of them.
pub(super) fn value(node: Node, name: &str) -> String {
    all(node, name).next().and_then(|found| found.text()).unwrap_or_default().trim().to_owned()
}

/// The element at a path like `vCpuInfo/defaultVCpus`.
pub(super) fn at<'a, 'b>(node: Node<'a, 'b>, path: &str) -> Option<Node<'a, 'b>> {
    path.split('/')
        .try_fold(node, |node, name| node.children().find(|child| child.tag_name().name() == name))
}

/// Its text, or nothing.
pub(super) fn field<'a>(node: Node<'a, '_>, path: &str) -> &'a str {
    at(node, path).and_then(|found| found.text()).unwrap_or_default().trim()
}

pub(super) fn parsed<T: FromStr>(node: Node, path: &str) -> Option<T> {
    field(node, path).parse().ok()
}

/// Its child elements.
pub(super) fn items<'a, 'b>(
    node: Node<'a, 'b>,
    path: &str,
) -> impl Iterator<Item = Node<'a, 'b>> + use<'a, 'b> {
    at(node, path).into_iter().flat_map(|list| list.children()).filter(Node::is_element)
}
