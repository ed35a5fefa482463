//! Keeps a client whose credential is current. It is rebuilt when the credential expires or is refused,
//! as a new client certificate needs new connections.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use http::header::RETRY_AFTER;
use http::{Request, Response, StatusCode};
use jiff::Timestamp;
use kube::client::Body;
use kube::core::Status;
use kube::core::response::StatusDetails;
use kube::{Client, Config};
use tokio::sync::Mutex;
use tokio::time::Instant;
use tracing::debug;

use super::credentials::{self, CredentialError};
use super::{ApiError, Connection};
use crate::retry::Backoff;

pub(super) struct Transport {
    connection: Connection,
    config: Config,
    /// It stays locked during a renewal, so that requests wait for one and share it.
    state: Arc<Mutex<State>>,
}

struct State {
    session: Arc<Session>,
    next_renewal: Instant,
    backoff: Backoff,
}

/// A client with one credential.
pub(super) struct Session {
    client: Client,
    expires: Option<Timestamp>,
    /// Why this credential could not be replaced. It is used meanwhile, as it may still be accepted.
    renewal_error: Option<String>,
    /// The server has accepted it before its expiry.
    has_worked: AtomicBool,
}

impl Transport {
    pub(super) async fn open(
        connection: Connection,
        config: Config,
    ) -> Result<Self, CredentialError> {
        let session = Session::open(config.clone()).await?.into();
        let state = State { session, next_renewal: Instant::now(), backoff: renewal_backoff() };
        Ok(Self { connection, config, state: Arc::new(Mutex::new(state)) })
    }

    pub(super) fn default_namespace(&self) -> &str {
        &self.config.default_namespace
    }

    pub(super) fn request_timeout(&self) -> Option<Duration> {
        self.connection.request_timeout
    }

    pub(super) fn lend_terminal(&self) -> Option<Box<dyn Send>> {
        self.connection.lend_terminal.map(|lend| lend())
    }

    pub(super) fn settings(&self) -> (&Connection, &Config) {
        (&self.connection, &self.config)
    }

    /// The current session, which is first renewed if it has expired or is the one that was `refused`.
    pub(super) async fn session(&self, refused: Option<&Arc<Session>>) -> Arc<Session> {
        let mut state = Arc::clone(&self.state).lock_owned().await;
        let old = Arc::clone(&state.session);
        let is_due = old.has_expired() || refused.is_some_and(|refused| Arc::ptr_eq(refused, &old));
        if !is_due || Instant::now() < state.next_renewal {
            return old;
        }
        if old.has_worked.load(Ordering::Relaxed) {
            state.backoff = renewal_backoff();
        }
        debug!("renewing the credential");
        let config = self.latest_config();
        let terminal = config.auth_info.exec.as_ref().and_then(|_| self.lend_terminal());
        // As a task, a sign-in outlives the request that happened to start it.
        let renewal = tokio::spawn(async move {
            let _terminal = terminal;
            let Session { client, expires, .. } = &*state.session;
            let session = Session::open(config).await.unwrap_or_else(|error| Session {
                client: client.clone(),
                expires: *expires,
                renewal_error: Some(error.to_string()),
                has_worked: false.into(),
            });
            let delay = state.backoff.next_delay();
            (state.session, state.next_renewal) = (session.into(), Instant::now() + delay);
            Arc::clone(&state.session)
        });
        renewal.await.unwrap_or(old)
    }

    /// Logging in again may write a new credential into the kubeconfig. One for another server is ignored.
    fn latest_config(&self) -> Config {
        let mut config = self.config.clone();
        if let Ok((latest, _)) = self.connection.config()
            && latest.cluster_url == config.cluster_url
        {
            config.auth_info = latest.auth_info;
        }
        config
    }
}

impl Session {
    async fn open(mut config: Config) -> Result<Self, CredentialError> {
        let expires = credentials::resolve(&mut config.auth_info).await?;
        let client =
            Client::try_from(config).map_err(|error| CredentialError::Client(error.into()))?;
        Ok(Self { expires, ..Self::of(client) })
    }

    pub(super) fn of(client: Client) -> Self {
        Self { client, expires: None, renewal_error: None, has_worked: false.into() }
    }

    fn has_expired(&self) -> bool {
        self.expires.is_some_and(|expires| expires <= Timestamp::now())
    }

    pub(super) async fn send(&self, request: Request<Body>) -> Result<Response<Body>, ApiError> {
        Ok(self.client.send(request).await?)
    }

    /// Turns any status but success into an error.
    pub(super) async fn successful_body(&self, response: Response<Body>) -> Result<Body, ApiError> {
        if response.status() == StatusCode::UNAUTHORIZED {
            let why =
                self.renewal_error.as_deref().unwrap_or("its API server refuses the credential");
            return Err(ApiError::Unauthenticated(why.to_owned()));
        }
        self.has_worked.fetch_or(!self.has_expired(), Ordering::Relaxed);
        if response.status().is_success() {
            Ok(response.into_body())
        } else {
            Err(ApiError::Refused(error_status(response).await?.into()))
        }
    }
}

/// Renewals that do not help are spaced out, as each may run a plugin that calls an identity provider.
fn renewal_backoff() -> Backoff {
    Backoff::new(Duration::from_secs(1), 2.0, Duration::from_secs(16))
}

/// Throttling and proxies answer in plain text, with `Retry-After` only as a header.
async fn error_status(response: Response<Body>) -> Result<Status, ApiError> {
    let (head, body) = response.into_parts();
    let body = body.collect_bytes().await?;
    let mut status = serde_json::from_slice(&body)
        .unwrap_or_else(|_| Status::failure(String::from_utf8_lossy(&body).trim(), ""));
    status.code = head.status.as_u16();
    if status.message.is_empty() {
        status.message = head.status.to_string();
    }
    let header = head.headers.get(RETRY_AFTER);
    if let Some(seconds) = header.and_then(|value| value.to_str().ok()?.parse().ok()) {
        let details = status.details.get_or_insert_with(|| StatusDetails {
            name: String::new(),
            group: String::new(),
            kind: String::new(),
            uid: String::new(),
            causes: Vec::new(),
            retry_after_seconds: 0,
        });
        details.retry_after_seconds = seconds;
    }
    Ok(status)
}
