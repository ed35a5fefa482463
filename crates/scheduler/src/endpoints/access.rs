//! Asks the API server who a caller is, and whether they may read a path.

use std::cell::RefCell;
use std::collections::HashMap;
use std::time::{Duration, Instant};

use http::{StatusCode, header};
use refit_client::{Api, ApiError, ResourcePath};
use refit_server::{Request, Response, reply};
use serde_json::{Value, json};
use tracing::warn;

const REMEMBERED_FOR: Duration = Duration::from_secs(10);
const MOST_REMEMBERED: usize = 256;

/// A token, if there is one, and a path.
type Question = (Option<String>, String);
type Answer = Result<(), Refusal>;

pub(super) struct Doorman {
    api: Api,
    answers: RefCell<HashMap<Question, (Answer, Instant)>>,
}

#[derive(Clone)]
pub(super) struct Refusal(StatusCode, String);

impl Refusal {
    pub(super) fn reply(self) -> Response {
        let Self(code, message) = self;
        let status = json!({"apiVersion": "v1", "kind": "Status", "status": "Failure", "code": code.as_u16(), "reason": code.canonical_reason(), "message": message});
        reply(code, "application/json", status.to_string())
    }
}

impl Doorman {
    pub(super) fn new(api: &Api) -> Self {
        Self { api: api.with_own_queue(), answers: RefCell::default() }
    }

    pub(super) async fn admit(&self, request: &Request) -> Answer {
        let credential = request
            .headers()
            .get(header::AUTHORIZATION)
            .and_then(|value| value.to_str().ok()?.split_once(' '));
        let token = credential
            .filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer"))
            .map(|(_, token)| token.trim().to_owned());
        let question = (token.filter(|token| !token.is_empty()), request.uri().path().to_owned());
        self.answers.borrow_mut().retain(|_, (_, at)| at.elapsed() < REMEMBERED_FOR);
        if let Some((answer, _)) = self.answers.borrow().get(&question) {
            return answer.clone();
        }
        let answer = self.ask(&question).await.map_err(|error| {
            warn!(%error, "cannot check a caller's rights");
            Refusal(StatusCode::INTERNAL_SERVER_ERROR, "cannot check your rights".to_owned())
        })?;
        if self.answers.borrow().len() < MOST_REMEMBERED {
            self.answers.borrow_mut().insert(question, (answer.clone(), Instant::now()));
        }
        answer
    }

    async fn ask(&self, (token, path): &Question) -> Result<Answer, ApiError> {
        let user = match token {
            None => json!({"username": "system:anonymous", "groups": ["system:unauthenticated"]}),
            Some(token) => {
                let mut status = self
                    .review("authentication.k8s.io/v1", "TokenReview", json!({"token": token}))
                    .await?;
                if status["authenticated"] != true {
                    return Ok(Err(Refusal(StatusCode::UNAUTHORIZED, "Unauthorized".to_owned())));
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
            Refusal(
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
