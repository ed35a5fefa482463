//! Issuing and checking access tokens.

use serde_json::json;

use super::refusal;
use crate::clouds::http::{Answer, Request, Response};
use crate::clouds::state::State;

const REFRESH_TOKEN: &str = "a-refresh-token";
const SUBJECT_TOKEN: &str = "a.signed.assertion";
const CLI_TOKEN: &str = "cli-token";

/// How the header of every JSON Web Token starts. A service account signs one itself.
const SELF_SIGNED: &str = "eyJ";

pub(super) fn for_user(state: &mut State, request: &Request) -> Answer {
    let body = request.json().unwrap_or_else(|| json!(request.form()));
    issue_if(state, body["grant_type"] == "refresh_token" && body["refresh_token"] == REFRESH_TOKEN)
}

pub(super) fn for_federation(state: &mut State, request: &Request) -> Answer {
    issue_if(state, request.form().get("subject_token").is_some_and(|it| it == SUBJECT_TOKEN))
}

/// Whoever is logged in may act as any service account.
pub(super) fn for_service_account() -> Response {
    Response::json(200, &json!({"accessToken": CLI_TOKEN, "expireTime": "2100-01-01T00:00:00Z"}))
}

/// A new private key, in the form that a service account's file has it.
pub fn service_account_key() -> String {
    let key = rcgen::KeyPair::generate_for(&rcgen::PKCS_RSA_SHA256);
    key.expect("the crypto provider has RSA").serialize_pem()
}

pub(super) fn for_machine(state: &mut State, request: &Request) -> Answer {
    if request.header("metadata-flavor") != Some("Google") {
        return Err(Response::empty(403));
    }
    Ok(issue_if(state, true)?.header("metadata-flavor", "Google"))
}

pub(super) fn authenticate(state: &mut State, request: &Request) -> Answer<()> {
    let token = request.header("authorization").and_then(|value| value.strip_prefix("Bearer "));
    let token = token.unwrap_or_default();
    if state.tokens.contains_key(token) && state.injects("expired", "google") {
        state.tokens.insert(token.to_owned(), false);
    }
    if token == CLI_TOKEN
        || token.starts_with(SELF_SIGNED)
        || state.tokens.get(token) == Some(&true)
    {
        return Ok(());
    }
    Err(refusal(401, "UNAUTHENTICATED", "Request had invalid authentication credentials."))
}

fn issue_if(state: &mut State, is_granted: bool) -> Answer {
    if !is_granted {
        let body = json!({"error": "invalid_grant", "error_description": "Token has been expired or revoked."});
        return Err(Response::json(400, &body));
    }
    let token = format!("token-{:016x}", fastrand::u64(..));
    state.tokens.insert(token.clone(), true);
    let kind = "urn:ietf:params:oauth:token-type:access_token";
    let body = json!({"access_token": token, "expires_in": 3599, "token_type": "Bearer", "issued_token_type": kind});
    Ok(Response::json(200, &body))
}
