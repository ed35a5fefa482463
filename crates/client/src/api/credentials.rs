//! Turns a kubeconfig's user into a credential: reads its token file, or runs its exec plugin.
//!
//! kube could do both, but it never renews a plugin's certificate, and runs a plugin far more often
//! than kubectl does. No error here quotes a credential, or a plugin's arguments or output.

use std::io::{IsTerminal, stdin};
use std::process::Stdio;
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use http::HeaderValue;
use jiff::Timestamp;
use kube::config::{AuthInfo, ExecConfig, ExecInteractiveMode};
use secrecy::ExposeSecret;
use serde::Deserialize;
use serde_json::json;
use tokio::process::Command;
use tokio::time::timeout;

use super::error::with_causes;

/// The kubelet rotates a pod's token, and client-go reads the file again this often.
const TOKEN_FILE_TTL: Duration = Duration::from_mins(1);

/// Long enough to sign in through a browser.
const PLUGIN_TIMEOUT: Duration = Duration::from_mins(5);

#[derive(Debug, thiserror::Error)]
pub(super) enum CredentialError {
    #[error("the auth-provider {0:?} is not supported; use an exec plugin")]
    UnsupportedProvider(String),
    #[error("cannot read the tokenFile {path}: {error}")]
    TokenFile { path: String, error: std::io::Error },
    #[error("the token holds a line break or another control character")]
    InvalidToken,
    #[error("the exec plugin has no command")]
    NoCommand,
    #[error("the exec plugin {program} {problem}")]
    Plugin { program: String, problem: String },
    /// kube cannot build a client with the credential.
    #[error("{}", with_causes(.0))]
    Client(Box<kube::Error>),
}

#[derive(Deserialize)]
struct ExecCredential {
    status: ExecStatus,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct ExecStatus {
    token: Option<String>,
    client_certificate_data: Option<String>,
    client_key_data: Option<String>,
    expiration_timestamp: Option<Timestamp>,
}

/// Replaces the user's token file or plugin with what it yields now, and returns when that expires.
pub(super) async fn resolve(user: &mut AuthInfo) -> Result<Option<Timestamp>, CredentialError> {
    if let Some(provider) = user.auth_provider.as_ref().filter(|provider| provider.name != "oidc") {
        return Err(CredentialError::UnsupportedProvider(provider.name.clone()));
    }
    user.token.take_if(|token| token.expose_secret().is_empty());
    let has_static_credential = user.token.is_some()
        || [&user.username, &user.client_certificate, &user.client_certificate_data]
            .into_iter()
            .any(|field| field.as_ref().is_some_and(|text| !text.is_empty()));

    let expires = match (user.token_file.take(), user.exec.take()) {
        (Some(path), _) => {
            match std::fs::read_to_string(&path) {
                Ok(text) => user.token = Some(text.trim().into()),
                Err(_) if user.token.is_some() => {}
                Err(error) => return Err(CredentialError::TokenFile { path, error }),
            }
            Some(Timestamp::now() + TOKEN_FILE_TTL)
        }
        (None, Some(plugin)) if !has_static_credential => {
            let status = run(&plugin).await?;
            let encode = |pem: String| BASE64_STANDARD.encode(pem);
            user.token = status.token.map(Into::into);
            user.client_certificate_data = status.client_certificate_data.map(encode);
            user.client_key_data = status.client_key_data.map(|key| encode(key).into());
            status.expiration_timestamp
        }
        (None, _) => None,
    };
    // kube panics on a token that is not a valid header value.
    if user
        .token
        .as_ref()
        .is_some_and(|token| HeaderValue::from_str(token.expose_secret()).is_err())
    {
        return Err(CredentialError::InvalidToken);
    }
    Ok(expires)
}

async fn run(plugin: &ExecConfig) -> Result<ExecStatus, CredentialError> {
    let program = plugin.command.as_deref().ok_or(CredentialError::NoCommand)?;
    let failed = |problem: &str| CredentialError::Plugin {
        program: program.to_owned(),
        problem: problem.to_owned(),
    };
    let is_interactive = match (&plugin.interactive_mode, stdin().is_terminal()) {
        (Some(ExecInteractiveMode::Always), false) => {
            return Err(failed("needs a terminal, and standard input is not one"));
        }
        (Some(ExecInteractiveMode::Never), _) => false,
        (_, has_terminal) => has_terminal,
    };
    let mut info = json!({"apiVersion": plugin.api_version, "kind": "ExecCredential", "spec": {"interactive": is_interactive}});
    if let Some(cluster) = &plugin.cluster {
        info["spec"]["cluster"] = json!(cluster);
    }
    let variables = plugin.env.iter().flatten();
    let child = Command::new(program)
        .args(plugin.args.iter().flatten())
        .envs(variables.filter_map(|entry| entry.get("name").zip(entry.get("value"))))
        .env("KUBERNETES_EXEC_INFO", info.to_string())
        // Standard input may be the manifests.
        .stdin(if is_interactive { Stdio::inherit() } else { Stdio::null() })
        .stdout(Stdio::piped())
        .kill_on_drop(true)
        .spawn();
    let child = child.map_err(|error| {
        let hint = plugin.install_hint.as_ref().map(|hint| format!("; {}", hint.trim()));
        failed(&format!("cannot be run: {error}{}", hint.unwrap_or_default()))
    })?;
    let output = timeout(PLUGIN_TIMEOUT, child.wait_with_output()).await;
    let output = output
        .map_err(|_| failed("does not finish"))?
        .map_err(|error| failed(&format!("cannot be read: {error}")))?;
    if !output.status.success() {
        return Err(failed(&format!("failed with {}", output.status)));
    }
    let ExecCredential { mut status } = serde_saphyr::from_slice(&output.stdout)
        .map_err(|_| failed("printed no ExecCredential"))?;
    for field in
        [&mut status.token, &mut status.client_certificate_data, &mut status.client_key_data]
    {
        field.take_if(|text| text.is_empty());
    }
    if status.token.is_none() && status.client_certificate_data.is_none() {
        return Err(failed("gave neither a token nor a certificate"));
    }
    Ok(status)
}
