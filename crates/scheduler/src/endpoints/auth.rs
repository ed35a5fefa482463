//! Delegated authentication and authorization, by `TokenReview` and `SubjectAccessReview`.

use std::cell::RefCell;
use std::collections::HashMap;
use std::time::{Duration, Instant};

use http::{StatusCode, header};
use refit_client::{Api, ApiError, ResourcePath};
use refit_server::{Request, Response, reply};
use serde_json::{Value, json};
use tracing::warn;

const CACHE_TTL: Duration = Duration::from_secs(10);
const MAX_CACHED: usize = 256;

/// A token, if there is one, and a path.
type CacheKey = (Option<String>, String);
type Decision = Result<(), Denial>;

pub(super) struct DelegatingAuth {
    api: Api,
    cache: RefCell<HashMap<CacheKey, (Decision, Instant)>>,
}

#[derive(Clone)]
pub(super) struct Denial(StatusCode, String);

impl Denial {
    pub(super) fn reply(self) -> Response {
        let Self(code, message) = self;
        let status = json!({"apiVersion": "v1", "kind": "Status", "status": "Failure", "code": code.as_u16(), "reason": code.canonical_reason(), "message": message});
        reply(code, "application/json", status.to_string())
    }
}

impl DelegatingAuth {
    pub(super) fn new(api: &Api) -> Self {
        Self { api: api.with_own_queue(), cache: RefCell::default() }
    }

    pub(super) async fn authorize(&self, request: &Request) -> Decision {
        let credential = request
            .headers()
            .get(header::AUTHORIZATION)
            .and_then(|value| value.to_str().ok()?.split_once(' '));
        let token = credential
            .filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer"))
            .map(|(_, token)| token.trim().to_owned());
        let key = (token.filter(|token| !token.is_empty()), request.uri().path().to_owned());
        self.cache.borrow_mut().retain(|_, (_, at)| at.elapsed() < CACHE_TTL);
        if let Some((decision, _)) = self.cache.borrow().get(&key) {
            return decision.clone();
        }
        let decision = self.review_access(&key).await.map_err(|error| {
            warn!(%error, "cannot check a caller's rights");
            Denial(StatusCode::INTERNAL_SERVER_ERROR, "cannot check your rights".to_owned())
        })?;
        if self.cache.borrow().len() < MAX_CACHED {
            self.cache.borrow_mut().insert(key, (decision.clone(), Instant::now()));
        }
        decision
    }

    async fn review_access(&self, (token, path): &CacheKey) -> Result<Decision, ApiError> {
        let user = match token {
            None => json!({"username": "system:anonymous", "groups": ["system:unauthenticated"]}),
            Some(token) => {
                let mut status = self
                    .review("authentication.k8s.io/v1", "TokenReview", json!({"token": token}))
                    .await?;
                if status["authenticated"] != true {
                    return Ok(Err(Denial(StatusCode::UNAUTHORIZED, "Unauthorized".to_owned())));
                }
                status["user"].take()
            }
        };
        let spec = json!({
            "user": user["username"],
            "uid": user["uid"],
            "groups": user["groups"],
            "extra": user["extra"],
            "nonResourceAttributes": {"verb": "get", "path": path},
        });
        let status = self.review("authorization.k8s.io/v1", "SubjectAccessReview", spec).await?;
        let forbidden = || {
            Denial(
                StatusCode::FORBIDDEN,
                format!("forbidden: User {} cannot get path {path:?}", user["username"]),
            )
        };
        Ok((status["allowed"] == true).then_some(()).ok_or_else(forbidden))
    }

    async fn review(&self, api_version: &str, kind: &str, spec: Value) -> Result<Value, ApiError> {
        let address =
            ResourcePath::resource(api_version, &format!("{}s", kind.to_lowercase()), None);
        Ok(self
            .api
            .create(address, &json!({"apiVersion": api_version, "kind": kind, "spec": spec}))
            .await?["status"]
            .take())
    }
}
