//! A thin client for the API server, with deadlines, bounded retries and bounded concurrency.

mod address;
mod connect;
mod error;

pub use address::Address;
pub use connect::{ConnectError, Connection};
pub use error::ApiError;

use std::sync::Arc;
use std::time::Duration;

use http::{Method, Request, header};
use refit_model::Kind;
use refit_model::objects::parse;
use serde::de::DeserializeOwned;
use serde_json::Value;
use tokio::sync::Semaphore;
use tokio::time::{Instant, sleep, timeout};

use crate::fence::Fence;

pub const FIELD_MANAGER: &str = "refit";

/// The client speaks HTTP/1.1, so each request in flight is a connection.
const CONCURRENT_REQUESTS: usize = 32;
const FIRST_PAUSE: Duration = Duration::from_millis(100);
const REQUEST_TIMEOUT: Duration = Duration::from_secs(35);
const BRIEF_RETRIES: Duration = Duration::from_secs(3);
/// Once an operation has begun, giving up leaves a workload held, so it outlasts a server restart.
pub(crate) const OUTAGE_RIDDEN_OUT: Duration = Duration::from_mins(2);
const PAGE_SIZE: usize = 500;
const MOST_EXPIRIES: usize = 5;
const MOST_CONFLICTS: usize = 20;

#[derive(Clone)]
pub struct Api {
    client: kube::Client,
    context: Arc<str>,
    slots: Arc<Semaphore>,
    fence: Option<Fence>,
    /// How long a request that may well succeed later is sent again.
    retries_for: Duration,
}

#[derive(Debug, Clone, Copy)]
pub enum Patch {
    Merge,
    Strategic,
    /// Server-side apply, for an object that is refit's own.
    Apply,
}

impl Api {
    fn new(client: kube::Client, context: String) -> Self {
        Self {
            client,
            context: context.into(),
            slots: Arc::new(Semaphore::new(CONCURRENT_REQUESTS)),
            fence: None,
            retries_for: BRIEF_RETRIES,
        }
    }

    pub fn default_namespace(&self) -> &str {
        self.client.default_namespace()
    }

    /// The kubeconfig context's name.
    pub fn context(&self) -> &str {
        &self.context
    }

    pub(crate) fn client(&self) -> kube::Client {
        self.client.clone()
    }

    /// A handle for an operation, which tries no write unless it holds the lease at that moment.
    pub(crate) fn behind(&self, fence: Fence) -> Self {
        Self { fence: Some(fence), retries_for: OUTAGE_RIDDEN_OUT, ..self.clone() }
    }

    /// A handle whose requests do not queue behind this one's.
    pub fn with_own_queue(&self) -> Self {
        Self { slots: Arc::new(Semaphore::new(CONCURRENT_REQUESTS)), ..self.clone() }
    }

    pub fn retrying_for(self, retries_for: Duration) -> Self {
        Self { retries_for, ..self }
    }

    pub async fn get<T: DeserializeOwned>(&self, address: &Address) -> Result<T, ApiError> {
        decode(&self.send(Method::GET, address, "application/json", None).await?)
    }

    pub async fn get_if_exists<T: DeserializeOwned>(
        &self,
        address: &Address,
    ) -> Result<Option<T>, ApiError> {
        absent_as_none(self.get(address).await)
    }

    /// One try, for what is optional and may hang, such as a request through to a kubelet.
    pub(crate) async fn get_once(
        &self,
        address: &Address,
        patience: Duration,
    ) -> Result<Value, ApiError> {
        self.attempt(Method::GET, address, "application/json", None, patience).await
    }

    /// One try at something optional that is not JSON.
    pub(crate) async fn get_text(&self, address: &Address) -> Result<String, ApiError> {
        let request =
            Request::get(address.to_string()).body(Vec::new()).map_err(kube::Error::HttpError)?;
        within(REQUEST_TIMEOUT, self.client.request_text(request)).await
    }

    pub async fn list<T: DeserializeOwned>(
        &self,
        kind: Kind,
        address: Address,
    ) -> Result<Vec<T>, ApiError> {
        let mut items = Vec::new();
        self.for_each(Some(kind), address, |item| decode(&item).map(|item| items.push(item)))
            .await?;
        Ok(items)
    }

    /// For a kind that refit has no type for.
    pub async fn list_raw(&self, address: Address) -> Result<Vec<Value>, ApiError> {
        self.list_as(address, |item| item).await
    }

    /// It holds only one page of whole objects at a time.
    pub async fn list_as<T>(
        &self,
        address: Address,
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
    pub(crate) async fn for_each(
        &self,
        kind: Option<Kind>,
        address: Address,
        mut take: impl FnMut(Value) -> Result<(), ApiError>,
    ) -> Result<(), ApiError> {
        let first = address.with("limit", PAGE_SIZE);
        let (mut next, mut expiries) = (Some(first.clone()), 0);
        while let Some(address) = next {
            let mut page = match self.send(Method::GET, &address, "application/json", None).await {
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

    pub async fn create(&self, address: Address, object: &Value) -> Result<Value, ApiError> {
        self.send(
            Method::POST,
            &address.with("fieldManager", FIELD_MANAGER),
            "application/json",
            Some(object),
        )
        .await
    }

    /// `None` if it is there already, perhaps from an earlier try whose reply was lost.
    pub async fn create_if_absent(
        &self,
        address: Address,
        object: &Value,
    ) -> Result<Option<Value>, ApiError> {
        match despite_conflicts(|| self.create(address.clone(), object)).await {
            Err(error) if error.is_name_taken() => Ok(None),
            created => created.map(Some),
        }
    }

    pub async fn patch(
        &self,
        address: Address,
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
        address: Address,
        patch: Patch,
        body: &Value,
    ) -> Result<Value, ApiError> {
        despite_conflicts(|| self.patch(address.clone(), patch, body)).await
    }

    /// Deletes the object only if it still has that UID. One that is gone is no error.
    pub async fn delete(&self, address: Address, uid: &str) -> Result<(), ApiError> {
        self.delete_with(address, &serde_json::json!({"preconditions": {"uid": uid}})).await
    }

    pub async fn delete_with(&self, address: Address, options: &Value) -> Result<(), ApiError> {
        absent_as_none(self.send(Method::DELETE, &address, "application/json", Some(options)).await)
            .map(drop)
    }

    /// Every write that refit makes is idempotent or has a precondition, so all may be retried.
    async fn send(
        &self,
        method: Method,
        address: &Address,
        content_type: &str,
        body: Option<&Value>,
    ) -> Result<Value, ApiError> {
        let give_up = Instant::now() + self.retries_for;
        let mut pause = FIRST_PAUSE;
        loop {
            match self.attempt(method.clone(), address, content_type, body, REQUEST_TIMEOUT).await {
                Err(error) if error.is_transient() && Instant::now() < give_up => {
                    sleep(pause).await
                }
                result => return result,
            }
            pause = (3 * pause).min(Duration::from_secs(2));
        }
    }

    async fn attempt(
        &self,
        method: Method,
        address: &Address,
        content_type: &str,
        body: Option<&Value>,
        patience: Duration,
    ) -> Result<Value, ApiError> {
        let request = Request::builder()
            .method(method)
            .uri(address.to_string())
            .header(header::ACCEPT, address.accepted())
            .header(header::CONTENT_TYPE, content_type)
            .header(header::USER_AGENT, concat!("refit/", env!("CARGO_PKG_VERSION")))
            .body(body.map(Value::to_string).unwrap_or_default().into_bytes())
            .map_err(kube::Error::HttpError)?;
        let _slot = self.slots.acquire().await;
        if let Some(fence) = self.fence.as_ref().filter(|_| request.method() != Method::GET)
            && !fence.opens_within(OUTAGE_RIDDEN_OUT).await
        {
            return Err(ApiError::LeaseLost);
        }
        within(patience, self.client.request(request)).await
    }
}

/// Without a precondition, a conflict means only that others are writing too, if only to a quota.
async fn despite_conflicts<F>(write: impl Fn() -> F) -> Result<Value, ApiError>
where
    F: Future<Output = Result<Value, ApiError>>,
{
    for _ in 0..MOST_CONFLICTS {
        match write().await {
            Err(error) if error.is_conflict() && !error.is_name_taken() => sleep(FIRST_PAUSE).await,
            written => return written,
        }
    }
    write().await
}

async fn within<T>(
    patience: Duration,
    request: impl Future<Output = kube::Result<T>>,
) -> Result<T, ApiError> {
    let late = |_| ApiError::Unreachable(format!("no reply within {}s", patience.as_secs()));
    Ok(timeout(patience, request).await.map_err(late)??)
}

pub(crate) fn decode<T: DeserializeOwned>(object: &Value) -> Result<T, ApiError> {
    parse(object).map_err(ApiError::Malformed)
}

/// For what the caller can do without.
pub fn forbidden_as_empty<T: Default>(result: Result<T, ApiError>) -> Result<T, ApiError> {
    match result {
        Err(error) if error.is_forbidden() => Ok(T::default()),
        other => other,
    }
}

pub(crate) fn absent_as_none<T>(result: Result<T, ApiError>) -> Result<Option<T>, ApiError> {
    match result {
        Err(error) if error.is_not_found() => Ok(None),
        other => other.map(Some),
    }
}
