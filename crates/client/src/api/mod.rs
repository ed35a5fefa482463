//! A thin client for the API server, with deadlines, bounded retries and bounded concurrency.

mod connect;
mod credentials;
mod error;
mod health;
mod kubelet;
mod proxy;
mod resource_path;
mod streamed;
mod transport;

pub use connect::{ConnectError, Connection};
pub use error::ApiError;
pub(crate) use health::HealthCheck;
pub use resource_path::ResourcePath;

use std::sync::Arc;
use std::time::Duration;

use futures::{AsyncBufReadExt, Stream, TryStreamExt};
use http::{Method, Request, StatusCode, header};
use http_body_util::BodyExt;
use kube::client::Body;
use refit_model::Kind;
use refit_model::objects::parse;
use serde::de::DeserializeOwned;
use serde_json::Value;
use serde_json::value::RawValue;
use tokio::sync::Semaphore;
use tokio::time::{Instant, timeout};
use tracing::debug;

use self::health::Health;
use self::transport::Transport;
use crate::fence::Fence;
use crate::retry::{OUTAGE_TIMEOUT, RetryPolicy, retry_on_conflict};

pub const FIELD_MANAGER: &str = "refit";

/// The client speaks HTTP/1.1, so each request in flight is a connection.
const CONCURRENT_REQUESTS: usize = 32;
const REQUEST_TIMEOUT: Duration = Duration::from_secs(35);
pub(crate) const PAGE_SIZE: usize = 500;
const MAX_LIST_EXPIRIES: usize = 5;
const JSON: &str = "application/json";

#[derive(Clone)]
pub struct Api {
    transport: Arc<Transport>,
    health: Arc<Health>,
    context: Arc<str>,
    slots: Arc<Semaphore>,
    retry: RetryPolicy,
}

#[derive(Debug, Clone, Copy)]
pub enum Patch {
    Merge,
    Strategic,
    /// Server-side apply, for an object that refit owns.
    Apply,
}

/// Its items stay text until each is visited, as a `Value` takes ten times the memory.
#[derive(Default, serde::Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Page {
    api_version: Value,
    metadata: Value,
    items: Option<Vec<Box<RawValue>>>,
}

/// A request, kept in parts so that it can be sent again.
#[derive(Clone, Copy)]
struct Call<'a> {
    method: &'a Method,
    path: &'a ResourcePath,
    content_type: &'a str,
    body: Option<&'a Value>,
    is_watch: bool,
    /// Shortens the usual timeout.
    timeout: Duration,
}

impl<'a> Call<'a> {
    fn get(path: &'a ResourcePath) -> Self {
        Self {
            method: &Method::GET,
            path,
            content_type: JSON,
            body: None,
            is_watch: false,
            timeout: Duration::MAX,
        }
    }

    fn request(self) -> Result<Request<Body>, ApiError> {
        let mut request = Request::builder()
            .method(self.method)
            .uri(self.path.to_string())
            .header(header::ACCEPT, self.path.accept_header())
            .header(header::CONTENT_TYPE, self.content_type)
            .header(header::USER_AGENT, concat!("refit/", env!("CARGO_PKG_VERSION")));
        if self.is_watch {
            // From 1.37 each event is a gzip member of its own, and kube decodes only the first.
            request = request.header(header::ACCEPT_ENCODING, "identity");
        }
        let body = self.body.map(Value::to_string).unwrap_or_default().into_bytes();
        Ok(request.body(body.into()).map_err(kube::Error::HttpError)?)
    }

    /// Never logs a header, a body or an error's text, as those may hold secrets.
    fn log(self, status: Option<StatusCode>, duration: Duration) {
        debug!(
            method = %self.method,
            path = %self.path.for_log(),
            status = status.map(|status| status.as_u16()),
            duration = %format_args!("{duration:.0?}"),
            "{}",
            if status.is_some() { "request" } else { "request got no reply" },
        );
    }
}

impl Api {
    fn new(transport: Transport, context: &str) -> Self {
        Self {
            transport: transport.into(),
            health: Arc::default(),
            context: context.into(),
            slots: Arc::new(Semaphore::new(CONCURRENT_REQUESTS)),
            retry: RetryPolicy::BRIEF,
        }
    }

    pub fn default_namespace(&self) -> &str {
        self.transport.default_namespace()
    }

    /// The kubeconfig context's name.
    pub fn context(&self) -> &str {
        &self.context
    }

    /// The value of an option, such as `--profile`, of the kubeconfig user's exec plugin.
    pub fn plugin_option(&self, name: &str) -> Option<&str> {
        let arguments = self.transport.settings().1.auth_info.exec.as_ref()?.args.as_ref()?;
        let separate = arguments.windows(2).find(|pair| pair[0] == name).map(|pair| &*pair[1]);
        separate
            .or_else(|| arguments.iter().find_map(|it| it.strip_prefix(name)?.strip_prefix('=')))
    }

    /// A variable that the kubeconfig sets for that plugin.
    pub fn plugin_variable(&self, name: &str) -> Option<&str> {
        let variables = self.transport.settings().1.auth_info.exec.as_ref()?.env.as_ref()?;
        let entry = variables.iter().find(|entry| entry.get("name").is_some_and(|it| it == name));
        entry?.get("value").map(String::as_str)
    }

    /// Hold the result while a child process runs, so that no status line is drawn over its output.
    pub fn lend_terminal(&self) -> Option<Box<dyn Send>> {
        self.transport.lend_terminal()
    }

    /// Why a health probe should fail: a watch, the election or a permission has been broken for a while.
    pub fn problem(&self) -> Option<String> {
        self.health.problem()
    }

    pub(crate) fn health_check(&self) -> HealthCheck {
        self.health.add_check()
    }

    /// A handle for a lease's holder. It writes only while the lease is held, and waits out outages.
    pub fn behind(&self, fence: Fence) -> Self {
        let mut api = self.clone().retrying_for(OUTAGE_TIMEOUT);
        api.retry.fence = Some(fence);
        api
    }

    /// A handle for reads that must report a failure soon, and not wait for a lease.
    pub fn failing_fast(&self) -> Self {
        Self { retry: RetryPolicy::BRIEF, ..self.clone() }
    }

    /// A handle for an optional API. It gives up sooner on a 5xx, but still waits for the API server.
    pub fn retrying_unavailable_for(&self, timeout: Duration) -> Self {
        let mut api = self.clone();
        api.retry.unavailable_timeout = timeout;
        api
    }

    /// A handle whose requests do not queue behind this one's.
    pub fn with_own_queue(&self) -> Self {
        Self { slots: Arc::new(Semaphore::new(CONCURRENT_REQUESTS)), ..self.clone() }
    }

    /// A handle that retries transient errors for that long.
    pub fn retrying_for(mut self, timeout: Duration) -> Self {
        self.retry.timeout = timeout;
        self
    }

    pub async fn get<T: DeserializeOwned>(&self, path: &ResourcePath) -> Result<T, ApiError> {
        decode(&self.send(Method::GET, path, JSON, None).await?)
    }

    pub async fn get_if_exists<T: DeserializeOwned>(
        &self,
        path: &ResourcePath,
    ) -> Result<Option<T>, ApiError> {
        absent_as_none(self.get(path).await)
    }

    /// Makes no retries. For optional data whose request may hang, such as one proxied to a kubelet.
    pub async fn get_once(
        &self,
        path: &ResourcePath,
        timeout: Duration,
    ) -> Result<Value, ApiError> {
        from_json(&self.attempt(Call { timeout, ..Call::get(path) }, collect).await?)
    }

    /// Makes no retries. For optional data that is not JSON.
    pub async fn get_text(&self, path: &ResourcePath) -> Result<String, ApiError> {
        let body = self.attempt(Call::get(path), collect).await?;
        Ok(String::from_utf8_lossy(&body).into_owned())
    }

    /// Deserializes straight from the reply, for a type that keeps parts of it as raw JSON.
    pub async fn get_unparsed<T: DeserializeOwned>(
        &self,
        path: &ResourcePath,
    ) -> Result<T, ApiError> {
        from_json(&self.with_retries(Call::get(path), collect).await?)
    }

    /// Returns once the server has accepted the watch. Each line is one event.
    pub async fn watch(
        &self,
        path: ResourcePath,
    ) -> Result<impl Stream<Item = std::io::Result<String>> + use<>, ApiError> {
        let path = path.with("watch", true);
        let call = Call { is_watch: true, ..Call::get(&path) };
        let body = self.with_retries(call, |body| std::future::ready(Ok(body))).await?;
        Ok(body.into_data_stream().map_err(std::io::Error::other).into_async_read().lines())
    }

    pub async fn list<T: DeserializeOwned>(
        &self,
        kind: Kind,
        path: ResourcePath,
    ) -> Result<Vec<T>, ApiError> {
        let mut items = Vec::new();
        self.for_each(Some(kind), path, |item| decode(&item).map(|item| items.push(item))).await?;
        Ok(items)
    }

    /// For a kind that refit has no type for.
    pub async fn list_raw(&self, path: ResourcePath) -> Result<Vec<Value>, ApiError> {
        self.list_as(path, |item| item).await
    }

    /// Converts each item as it arrives, so only one page of whole objects is in memory.
    pub async fn list_as<T>(
        &self,
        path: ResourcePath,
        convert: impl Fn(Value) -> T,
    ) -> Result<Vec<T>, ApiError> {
        let mut items = Vec::new();
        self.for_each(None, path, |item| {
            items.push(convert(item));
            Ok(())
        })
        .await?;
        Ok(items)
    }

    /// Lists page by page. With a `kind`, it adds the `apiVersion` and `kind` that list items lack.
    pub async fn for_each(
        &self,
        kind: Option<Kind>,
        path: ResourcePath,
        mut visit: impl FnMut(Value) -> Result<(), ApiError>,
    ) -> Result<(), ApiError> {
        let first = path.with("limit", PAGE_SIZE);
        let (mut next, mut expiries) = (Some(first.clone()), 0);
        while let Some(path) = next {
            let page: Page = match self.get_unparsed(&path).await {
                // The continue token has expired. The server offers another, at its latest version.
                Err(error) if error.is_expired() && expiries < MAX_LIST_EXPIRIES => {
                    expiries += 1;
                    next = Some(
                        error
                            .continuation()
                            .map_or(path, |token| first.clone().with("continue", token)),
                    );
                    continue;
                }
                page => page?,
            };
            let token = page.metadata["continue"].as_str().filter(|token| !token.is_empty());
            next = token.map(|token| first.clone().with("continue", token));
            for text in page.items.into_iter().flatten() {
                let mut item: Value = from_json(text.get().as_bytes())?;
                if let Some((fields, kind)) = item.as_object_mut().zip(kind) {
                    fields.insert("apiVersion".into(), page.api_version.clone());
                    fields.insert("kind".into(), kind.name().into());
                }
                visit(item)?;
            }
        }
        Ok(())
    }

    pub async fn create(&self, path: ResourcePath, object: &Value) -> Result<Value, ApiError> {
        self.send(Method::POST, &path.with("fieldManager", FIELD_MANAGER), JSON, Some(object)).await
    }

    /// `None` if it is there already, perhaps from an earlier try whose reply was lost.
    pub async fn create_if_absent(
        &self,
        path: ResourcePath,
        object: &Value,
    ) -> Result<Option<Value>, ApiError> {
        match retry_on_conflict(|| self.create(path.clone(), object)).await {
            Err(error) if error.is_name_taken() => Ok(None),
            created => created.map(Some),
        }
    }

    /// Reads first, so that a caller who may not create namespaces can use one that exists.
    pub async fn ensure_namespace(&self, name: &str) -> Result<(), ApiError> {
        if self
            .get_if_exists::<Value>(&ResourcePath::one(Kind::Namespace, "", name))
            .await?
            .is_some()
        {
            return Ok(());
        }
        let namespace = serde_json::json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}});
        self.create_if_absent(ResourcePath::all(Kind::Namespace, None), &namespace).await.map(drop)
    }

    pub async fn patch(
        &self,
        path: ResourcePath,
        patch: Patch,
        body: &Value,
    ) -> Result<Value, ApiError> {
        let (content_type, path) = match patch {
            Patch::Merge => ("application/merge-patch+json", path),
            Patch::Strategic => ("application/strategic-merge-patch+json", path),
            Patch::Apply => ("application/apply-patch+yaml", path.with("force", true)),
        };
        self.send(
            Method::PATCH,
            &path.with("fieldManager", FIELD_MANAGER),
            content_type,
            Some(body),
        )
        .await
    }

    /// Retries conflicts, for a patch with no precondition.
    pub async fn patch_regardless(
        &self,
        path: ResourcePath,
        patch: Patch,
        body: &Value,
    ) -> Result<Value, ApiError> {
        retry_on_conflict(|| self.patch(path.clone(), patch, body)).await
    }

    /// Deletes the object only if it still has that UID. One that is gone is no error.
    pub async fn delete(&self, path: ResourcePath, uid: &str) -> Result<(), ApiError> {
        self.delete_with(path, &serde_json::json!({"preconditions": {"uid": uid}})).await
    }

    pub async fn delete_with(&self, path: ResourcePath, options: &Value) -> Result<(), ApiError> {
        absent_as_none(self.send(Method::DELETE, &path, JSON, Some(options)).await).map(drop)
    }

    async fn send(
        &self,
        method: Method,
        path: &ResourcePath,
        content_type: &str,
        body: Option<&Value>,
    ) -> Result<Value, ApiError> {
        let call = Call { method: &method, content_type, body, ..Call::get(path) };
        from_json(&self.with_retries(call, collect).await?)
    }

    async fn with_retries<T, F>(&self, call: Call<'_>, read: fn(Body) -> F) -> Result<T, ApiError>
    where
        F: Future<Output = Result<T, ApiError>>,
    {
        self.retry.run(|| self.attempt(call, read)).await
    }

    /// A request whose credential is refused is sent once more, with a new one.
    async fn attempt<T, F>(&self, call: Call<'_>, read: fn(Body) -> F) -> Result<T, ApiError>
    where
        F: Future<Output = Result<T, ApiError>>,
    {
        let mut refused = None;
        loop {
            // A sign-in may take minutes, so it comes before the fence and outside the timeout.
            let session = self.transport.session(refused.as_ref()).await;
            let _slot = self.slots.acquire().await;
            if let Some(fence) = self.retry.fence.as_ref().filter(|_| call.method != Method::GET) {
                fence.opened().await?;
            }
            let (started, mut status) = (Instant::now(), None);
            let exchange = async {
                let response = session.send(call.request()?).await?;
                status = Some(response.status());
                read(session.successful_body(response).await?).await
            };
            let limit =
                self.transport.request_timeout().unwrap_or(REQUEST_TIMEOUT).min(call.timeout);
            let result = timeout(limit, exchange).await;
            call.log(status, started.elapsed());
            let late = |_| ApiError::Unreachable(format!("no reply within {limit:?}"));
            match result.map_err(late)? {
                Err(ApiError::Unauthenticated(_)) if refused.is_none() => refused = Some(session),
                result => return result,
            }
        }
    }
}

async fn collect(body: Body) -> Result<Vec<u8>, ApiError> {
    Ok(body.collect_bytes().await?.into())
}

pub(crate) fn from_json<T: DeserializeOwned>(body: &[u8]) -> Result<T, ApiError> {
    serde_json::from_slice(body).map_err(|error| ApiError::Malformed(error.to_string()))
}

pub fn decode<T: DeserializeOwned>(object: &Value) -> Result<T, ApiError> {
    parse(object).map_err(|error| ApiError::Malformed(error.to_string()))
}

/// Treats a 403 as no objects, for data that the caller can do without.
pub fn forbidden_as_empty<T: Default>(result: Result<T, ApiError>) -> Result<T, ApiError> {
    match result {
        Err(error) if error.is_forbidden() => Ok(T::default()),
        other => other,
    }
}

pub fn absent_as_none<T>(result: Result<T, ApiError>) -> Result<Option<T>, ApiError> {
    match result {
        Err(error) if error.is_not_found() => Ok(None),
        other => other.map(Some),
    }
}
