//! A thin client for the API server, with deadlines, bounded retries and bounded concurrency.

mod connect;
mod credentials;
mod error;
mod health;
mod proxy;
mod resource_path;
mod transport;

pub use connect::{ConnectError, Connection};
pub use error::ApiError;
pub(crate) use health::HealthCheck;
pub use resource_path::ResourcePath;

use std::sync::Arc;
use std::time::Duration;

use futures::{AsyncBufReadExt, Stream, TryStreamExt};
use http::{Method, Request, header};
use http_body_util::BodyExt;
use kube::client::Body;
use refit_model::Kind;
use refit_model::objects::parse;
use serde::de::DeserializeOwned;
use serde_json::Value;
use tokio::sync::Semaphore;
use tokio::time::{Instant, sleep, timeout};

use self::health::Health;
use self::transport::Transport;
use crate::fence::Fence;

pub const FIELD_MANAGER: &str = "refit";

/// The client speaks HTTP/1.1, so each request in flight is a connection.
const CONCURRENT_REQUESTS: usize = 32;
pub(crate) const FIRST_PAUSE: Duration = Duration::from_millis(100);
const REQUEST_TIMEOUT: Duration = Duration::from_secs(35);
const BRIEF_RETRIES: Duration = Duration::from_secs(3);
/// Once an operation has begun, giving up leaves a workload held, so it outlasts a server restart.
pub(crate) const OUTAGE_RIDDEN_OUT: Duration = Duration::from_mins(2);
pub(crate) const PAGE_SIZE: usize = 500;
const MOST_EXPIRIES: usize = 5;
pub(crate) const MOST_CONFLICTS: usize = 20;
/// As in client-go.
const MOST_RETRY_AFTERS: usize = 10;
const JSON: &str = "application/json";

#[derive(Clone)]
pub struct Api {
    transport: Arc<Transport>,
    health: Arc<Health>,
    context: Arc<str>,
    slots: Arc<Semaphore>,
    fence: Option<Fence>,
    /// How long a request that may well succeed later is sent again.
    retries_for: Duration,
    /// The same for a 5xx, if that is to be given up sooner.
    retries_unavailable_for: Duration,
}

#[derive(Debug, Clone, Copy)]
pub enum Patch {
    Merge,
    Strategic,
    /// Server-side apply, for an object that is refit's own.
    Apply,
}

/// A request, kept in parts so that it can be sent again.
#[derive(Clone, Copy)]
struct Call<'a> {
    method: &'a Method,
    address: &'a ResourcePath,
    content_type: &'a str,
    body: Option<&'a Value>,
    is_watch: bool,
    timeout: Duration,
}

impl<'a> Call<'a> {
    fn get(address: &'a ResourcePath) -> Self {
        Self {
            method: &Method::GET,
            address,
            content_type: JSON,
            body: None,
            is_watch: false,
            timeout: REQUEST_TIMEOUT,
        }
    }

    fn request(self) -> Result<Request<Body>, ApiError> {
        let mut request = Request::builder()
            .method(self.method)
            .uri(self.address.to_string())
            .header(header::ACCEPT, self.address.accepted())
            .header(header::CONTENT_TYPE, self.content_type)
            .header(header::USER_AGENT, concat!("refit/", env!("CARGO_PKG_VERSION")));
        if self.is_watch {
            // From 1.37 each event is a gzip member of its own, and kube decodes only the first.
            request = request.header(header::ACCEPT_ENCODING, "identity");
        }
        let body = self.body.map(Value::to_string).unwrap_or_default().into_bytes();
        Ok(request.body(body.into()).map_err(kube::Error::HttpError)?)
    }
}

impl Api {
    fn new(transport: Transport, context: &str) -> Self {
        Self {
            transport: transport.into(),
            health: Arc::default(),
            context: context.into(),
            slots: Arc::new(Semaphore::new(CONCURRENT_REQUESTS)),
            fence: None,
            retries_for: BRIEF_RETRIES,
            retries_unavailable_for: Duration::MAX,
        }
    }

    pub fn default_namespace(&self) -> &str {
        self.transport.default_namespace()
    }

    /// The kubeconfig context's name.
    pub fn context(&self) -> &str {
        &self.context
    }

    /// Why a watch, an election or a write on this connection has not worked for some seconds.
    pub fn problem(&self) -> Option<String> {
        self.health.problem()
    }

    pub(crate) fn health_check(&self) -> HealthCheck {
        self.health.add_check()
    }

    /// A handle for an operation, which tries no write unless it holds the lease at that moment.
    pub fn behind(&self, fence: Fence) -> Self {
        Self { fence: Some(fence), retries_for: OUTAGE_RIDDEN_OUT, ..self.clone() }
    }

    /// A handle for reads that must report a failure soon, and not wait for a lease.
    pub fn failing_fast(&self) -> Self {
        Self { fence: None, retries_for: BRIEF_RETRIES, ..self.clone() }
    }

    /// A handle for an optional API, which still waits for the API server itself.
    pub fn retrying_unavailable_for(&self, retries_unavailable_for: Duration) -> Self {
        Self { retries_unavailable_for, ..self.clone() }
    }

    /// A handle whose requests do not queue behind this one's.
    pub fn with_own_queue(&self) -> Self {
        Self { slots: Arc::new(Semaphore::new(CONCURRENT_REQUESTS)), ..self.clone() }
    }

    pub fn retrying_for(self, retries_for: Duration) -> Self {
        Self { retries_for, ..self }
    }

    pub async fn get<T: DeserializeOwned>(&self, address: &ResourcePath) -> Result<T, ApiError> {
        decode(&self.send(Method::GET, address, JSON, None).await?)
    }

    pub async fn get_if_exists<T: DeserializeOwned>(
        &self,
        address: &ResourcePath,
    ) -> Result<Option<T>, ApiError> {
        absent_as_none(self.get(address).await)
    }

    /// One try, for what is optional and may hang, such as a request through to a kubelet.
    pub async fn get_once(
        &self,
        address: &ResourcePath,
        patience: Duration,
    ) -> Result<Value, ApiError> {
        from_json(&self.attempt(Call { timeout: patience, ..Call::get(address) }, collect).await?)
    }

    /// One try at something optional that is not JSON.
    pub async fn get_text(&self, address: &ResourcePath) -> Result<String, ApiError> {
        let body = self.attempt(Call::get(address), collect).await?;
        Ok(String::from_utf8_lossy(&body).into_owned())
    }

    /// For a type that keeps parts of the reply as text.
    pub async fn get_unparsed<T: DeserializeOwned>(
        &self,
        address: &ResourcePath,
    ) -> Result<T, ApiError> {
        from_json(&self.retry(Call::get(address), collect).await?)
    }

    /// Returns once the server has accepted the watch. Each line is one event.
    pub async fn watch(
        &self,
        address: ResourcePath,
    ) -> Result<impl Stream<Item = std::io::Result<String>> + use<>, ApiError> {
        let address = address.with("watch", true);
        let call = Call { is_watch: true, ..Call::get(&address) };
        let body = self.retry(call, |body| std::future::ready(Ok(body))).await?;
        Ok(body.into_data_stream().map_err(std::io::Error::other).into_async_read().lines())
    }

    pub async fn list<T: DeserializeOwned>(
        &self,
        kind: Kind,
        address: ResourcePath,
    ) -> Result<Vec<T>, ApiError> {
        let mut items = Vec::new();
        self.for_each(Some(kind), address, |item| decode(&item).map(|item| items.push(item)))
            .await?;
        Ok(items)
    }

    /// For a kind that refit has no type for.
    pub async fn list_raw(&self, address: ResourcePath) -> Result<Vec<Value>, ApiError> {
        self.list_as(address, |item| item).await
    }

    /// It holds only one page of whole objects at a time.
    pub async fn list_as<T>(
        &self,
        address: ResourcePath,
        convert: impl Fn(Value) -> T,
    ) -> Result<Vec<T>, ApiError> {
        let mut items = Vec::new();
        self.for_each(None, address, |item| {
            items.push(convert(item));
            Ok(())
        })
        .await?;
        Ok(items)
    }

    /// Lists page by page, giving each item the kind that a list leaves out.
    pub async fn for_each(
        &self,
        kind: Option<Kind>,
        address: ResourcePath,
        mut take: impl FnMut(Value) -> Result<(), ApiError>,
    ) -> Result<(), ApiError> {
        let first = address.with("limit", PAGE_SIZE);
        let (mut next, mut expiries) = (Some(first.clone()), 0);
        while let Some(address) = next {
            let mut page = match self.send(Method::GET, &address, JSON, None).await {
                // A list that outlasts the server's history goes on from the present.
                Err(error) if error.is_expired() && expiries < MOST_EXPIRIES => {
                    expiries += 1;
                    next = Some(
                        error
                            .continuation()
                            .map_or(address, |token| first.clone().with("continue", token)),
                    );
                    continue;
                }
                page => page?,
            };
            let token = page["metadata"]["continue"].as_str().filter(|token| !token.is_empty());
            next = token.map(|token| first.clone().with("continue", token));
            let version = page["apiVersion"].clone();
            for item in page.get_mut("items").and_then(Value::as_array_mut).into_iter().flatten() {
                if let Some((fields, kind)) = item.as_object_mut().zip(kind) {
                    fields.insert("apiVersion".into(), version.clone());
                    fields.insert("kind".into(), kind.name().into());
                }
                take(item.take())?;
            }
        }
        Ok(())
    }

    pub async fn create(&self, address: ResourcePath, object: &Value) -> Result<Value, ApiError> {
        self.send(Method::POST, &address.with("fieldManager", FIELD_MANAGER), JSON, Some(object))
            .await
    }

    /// `None` if it is there already, perhaps from an earlier try whose reply was lost.
    pub async fn create_if_absent(
        &self,
        address: ResourcePath,
        object: &Value,
    ) -> Result<Option<Value>, ApiError> {
        match retry_on_conflict(|| self.create(address.clone(), object)).await {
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
        address: ResourcePath,
        patch: Patch,
        body: &Value,
    ) -> Result<Value, ApiError> {
        let (content_type, address) = match patch {
            Patch::Merge => ("application/merge-patch+json", address),
            Patch::Strategic => ("application/strategic-merge-patch+json", address),
            Patch::Apply => ("application/apply-patch+yaml", address.with("force", true)),
        };
        self.send(
            Method::PATCH,
            &address.with("fieldManager", FIELD_MANAGER),
            content_type,
            Some(body),
        )
        .await
    }

    /// For a patch with no precondition.
    pub async fn patch_regardless(
        &self,
        address: ResourcePath,
        patch: Patch,
        body: &Value,
    ) -> Result<Value, ApiError> {
        retry_on_conflict(|| self.patch(address.clone(), patch, body)).await
    }

    /// Deletes the object only if it still has that UID. One that is gone is no error.
    pub async fn delete(&self, address: ResourcePath, uid: &str) -> Result<(), ApiError> {
        self.delete_with(address, &serde_json::json!({"preconditions": {"uid": uid}})).await
    }

    pub async fn delete_with(
        &self,
        address: ResourcePath,
        options: &Value,
    ) -> Result<(), ApiError> {
        absent_as_none(self.send(Method::DELETE, &address, JSON, Some(options)).await).map(drop)
    }

    async fn send(
        &self,
        method: Method,
        address: &ResourcePath,
        content_type: &str,
        body: Option<&Value>,
    ) -> Result<Value, ApiError> {
        let call = Call { method: &method, content_type, body, ..Call::get(address) };
        from_json(&self.retry(call, collect).await?)
    }

    /// Every write that refit makes is idempotent or has a precondition, so all may be retried.
    async fn retry<T, F>(&self, call: Call<'_>, read: fn(Body) -> F) -> Result<T, ApiError>
    where
        F: Future<Output = Result<T, ApiError>>,
    {
        let started = Instant::now();
        let mut give_up = started + self.retries_for;
        let (mut pause, mut tries) = (FIRST_PAUSE, 0);
        loop {
            let error = match self.attempt(call, read).await {
                // Only the holder of a lease has reason to wait for a new credential.
                Err(error @ ApiError::Unauthenticated(_)) if self.fence.is_none() => {
                    return Err(error);
                }
                Err(error) if error.is_transient() => error,
                result => return result,
            };
            if error.is_unavailable() && started.elapsed() >= self.retries_unavailable_for {
                return Err(error);
            }
            tries += 1;
            // The lease lapses when the server or the credential is gone, and then its timeout applies.
            if let Some(fence) = self.fence.as_ref().filter(|fence| !fence.is_open()) {
                fence.opened().await?;
                give_up = Instant::now() + self.retries_for;
            }
            let is_invited = error.retry_after().is_some() && tries <= MOST_RETRY_AFTERS;
            if !is_invited && Instant::now() >= give_up {
                return Err(error);
            }
            sleep(pause.max(error.retry_after().unwrap_or_default())).await;
            pause = (3 * pause).min(Duration::from_secs(2));
        }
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
            if let Some(fence) = self.fence.as_ref().filter(|_| call.method != Method::GET) {
                fence.opened().await?;
            }
            let exchange = async { read(session.send(call.request()?).await?).await };
            let late =
                |_| ApiError::Unreachable(format!("no reply within {}s", call.timeout.as_secs()));
            match timeout(call.timeout, exchange).await.map_err(late)? {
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

/// Repeats a write that has no precondition, or reads its own, a limited number of times.
pub async fn retry_on_conflict<T, F>(write: impl Fn() -> F) -> Result<T, ApiError>
where
    F: Future<Output = Result<T, ApiError>>,
{
    for _ in 0..MOST_CONFLICTS {
        match write().await {
            Err(error) if error.is_conflict() && !error.is_name_taken() => sleep(FIRST_PAUSE).await,
            written => return written,
        }
    }
    write().await
}

pub fn decode<T: DeserializeOwned>(object: &Value) -> Result<T, ApiError> {
    parse(object).map_err(ApiError::Malformed)
}

/// For what the caller can do without.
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
