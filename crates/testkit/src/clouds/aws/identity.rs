//! The services that exchange something else for credentials: STS, IAM Identity Center, and the
//! agent of EKS Pod Identity. Each takes one token, [`TOKEN`].

use serde_json::json;

use super::ACCESS_KEY;
use super::xml::{field, refusal, result};
use crate::clouds::http::{Answer, Request, Response};

const TOKEN: &str = "a-good-token";
const EXPIRY: &str = "2100-01-01T00:00:00Z";

/// `None` for a request that is for another service.
pub(super) fn answer(request: &Request) -> Option<Answer> {
    let form = request.form();
    Some(match (request.exchange.path.as_str(), field(&form, "Action")) {
        ("/", Some(action @ "AssumeRoleWithWebIdentity")) => {
            let keys = json!({"AccessKeyId": format!("{ACCESS_KEY:-<16}"), "SecretAccessKey": "s", "SessionToken": "t", "Expiration": EXPIRY});
            if field(&form, "WebIdentityToken") == Some(TOKEN) {
                Ok(result(action, &json!({"Credentials": keys})))
            } else {
                Err(refusal(400, "InvalidIdentityToken", "No OpenIDConnect provider found"))
            }
        }
        ("/federation/credentials", _) => {
            let keys = json!({"accessKeyId": ACCESS_KEY, "secretAccessKey": "s", "sessionToken": "t", "expiration": 4_102_444_800_000_u64});
            if request.header("x-amz-sso_bearer_token") == Some(TOKEN) {
                Ok(Response::json(200, &json!({"roleCredentials": keys})))
            } else {
                Err(super::eks::refusal(
                    401,
                    "UnauthorizedException",
                    "Session token not found or invalid",
                ))
            }
        }
        ("/v1/credentials", _) if request.header("authorization") == Some(TOKEN) => {
            let keys = json!({"AccessKeyId": ACCESS_KEY, "SecretAccessKey": "s", "Token": "t", "Expiration": EXPIRY});
            Ok(Response::json(200, &keys))
        }
        _ => return None,
    })
}
