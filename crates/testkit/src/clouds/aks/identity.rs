//! Issuing and checking access tokens.

use std::time::SystemTime;

use serde_json::json;

use super::refusal;
use crate::clouds::http::{Answer, Request, Response};
use crate::clouds::state::State;

pub(super) const TENANT: &str = "aaaaaaaa-0000-0000-0000-000000000001";
pub(super) const CLIENT: &str = "bbbbbbbb-0000-0000-0000-000000000002";
/// It survives only if the client encodes its form.
pub(super) const SECRET: &str = "not+a&real=secret";
const CLI_TOKEN: &str = "cli-token";
const JWT_BEARER: &str = "urn:ietf:params:oauth:client-assertion-type:jwt-bearer";

pub(super) fn for_client(state: &mut State, request: &Request, tenant: &str) -> Answer {
    let form = request.form();
    let field = |name: &str| form.get(name).map_or("", String::as_str);
    let assertion = field("client_assertion");
    let has_assertion = field("client_assertion_type") == JWT_BEARER
        && !assertion.is_empty()
        && !assertion.contains(char::is_whitespace);
    if tenant != TENANT {
        Err(denial(400, "invalid_request", "AADSTS90002: Tenant not found."))
    } else if field("grant_type") != "client_credentials" {
        Err(denial(400, "unsupported_grant_type", "AADSTS70003: The grant type is not supported."))
    } else if field("client_id") != CLIENT {
        Err(denial(400, "unauthorized_client", "AADSTS700016: Application not found."))
    } else if !field("scope").ends_with("/.default") {
        Err(denial(400, "invalid_scope", "AADSTS1002012: The scope must end in /.default."))
    } else if field("client_secret") != SECRET && !has_assertion {
        Err(denial(401, "invalid_client", "AADSTS7000215: Invalid client secret provided."))
    } else {
        let body =
            json!({"token_type": "Bearer", "expires_in": 3599, "access_token": issue(state)});
        Ok(Response::json(200, &body))
    }
}

pub(super) fn for_machine(state: &mut State, request: &Request) -> Answer {
    if request.header("metadata") != Some("true") {
        return Err(denial(400, "invalid_request", "Required metadata header not specified"));
    }
    managed_token(state, request)
}

/// The endpoint of App Service and Container Apps.
pub(super) fn for_app(state: &mut State, request: &Request) -> Answer {
    if request.header("x-identity-header") != Some(SECRET) {
        return Err(denial(401, "unauthorized", "The identity header is wrong"));
    }
    managed_token(state, request)
}

fn managed_token(state: &mut State, request: &Request) -> Answer {
    let (Some(resource), Some(_)) = (request.query("resource"), request.query("api-version"))
    else {
        return Err(denial(400, "invalid_request", "Both resource and api-version are required"));
    };
    // Unlike the other endpoint, this one writes its numbers as strings.
    let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
    let expires_on = (now.as_secs() + 3599).to_string();
    let body = json!({"token_type": "Bearer", "expires_in": "3599", "expires_on": expires_on, "resource": resource, "access_token": issue(state)});
    Ok(Response::json(200, &body))
}

pub(super) fn authenticate(state: &mut State, request: &Request) -> Answer<()> {
    let token = request.header("authorization").and_then(|value| value.strip_prefix("Bearer "));
    let token = token.filter(|&token| token == CLI_TOKEN || state.tokens.contains_key(token));
    let token = token.ok_or_else(|| {
        refusal(401, "InvalidAuthenticationToken", "The access token is invalid.")
    })?;
    if state.tokens.get(token) == Some(&false) || state.injects("expired", "arm") {
        // The CLI's token never changes, so it has to recover.
        state.tokens.entry(token.to_owned()).and_modify(|is_good| *is_good = false);
        return Err(refusal(401, "ExpiredAuthenticationToken", "The access token has expired."));
    }
    Ok(())
}

fn issue(state: &mut State) -> String {
    // A JWT whose claims are `{"oid":"1"}`, as Terraform's provider reads its own object id there.
    let token = format!("e30.eyJvaWQiOiIxIn0.token-{:016x}", fastrand::u64(..));
    state.tokens.insert(token.clone(), true);
    token
}

fn denial(status: u16, code: &str, description: &str) -> Response {
    // Entra ID appends its identifiers on lines of their own.
    let description = format!("{description}\r\nTrace ID: 0");
    Response::json(status, &json!({"error": code, "error_description": description}))
}
