//! Finds a Google credential: the application default file, then gcloud's own login, and then the
//! metadata server. The first that exists is used, so a broken one never changes who refit acts as.

use std::cell::RefCell;
use std::error::Error;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::Duration;

use google_cloud_auth::credentials::{
    CacheableResource, Credentials, external_account, external_account_authorized_user,
    impersonated, mds, service_account, user_account,
};
use google_cloud_auth::errors::CredentialsError;
use refit_executor::ProviderError;
use reqwest::header::{AUTHORIZATION, HeaderMap, HeaderValue};
use serde_json::Value;
use tokio::process::Command;
use tokio::time::timeout;

use crate::Result;
use crate::http::{root_cause, setting};
use crate::json::text;

const GCLOUD: &str = if cfg!(windows) { "gcloud.cmd" } else { "gcloud" };
const TOKEN_TIMEOUT: Duration = Duration::from_mins(1);

/// Outside Google Cloud, the metadata server's address may swallow packets.
const METADATA_TIMEOUT: Duration = Duration::from_secs(10);

/// Enough for an error of gcloud and its advice.
const ERROR_LINES: usize = 6;

#[derive(Clone, Copy, PartialEq)]
enum Source {
    FirstFound,
    Gcloud,
    Metadata,
}

pub(crate) struct Credential {
    source: Source,
    /// Kept until Google refuses them, which it does before it acts on a request.
    headers: RefCell<Option<HeaderMap>>,
}

impl Credential {
    pub(crate) fn from_environment() -> Result<Self> {
        let source = match setting("REFIT_GOOGLE_AUTH").as_deref() {
            None => Source::FirstFound,
            Some("gcloud") => Source::Gcloud,
            Some("metadata") => Source::Metadata,
            Some(_) => {
                let problem = "REFIT_GOOGLE_AUTH must be gcloud or metadata";
                return Err(ProviderError::Refused(problem.to_owned()));
            }
        };
        Ok(Self { source, headers: RefCell::default() })
    }

    pub(crate) fn forget(&self) {
        self.headers.take();
    }

    /// The token, and the project that the requests are billed to if there is one.
    pub(crate) async fn headers(&self) -> Result<HeaderMap> {
        if let Some(headers) = self.headers.borrow().clone() {
            return Ok(headers);
        }
        let mut headers = self.log_in().await?;
        if let Some(project) = setting("GOOGLE_CLOUD_QUOTA_PROJECT").and_then(|it| it.parse().ok())
        {
            headers.insert("x-goog-user-project", project);
        }
        Ok(self.headers.borrow_mut().insert(headers).clone())
    }

    /// Looks afresh each time, so that a new login in another terminal is found.
    async fn log_in(&self) -> Result<HeaderMap> {
        let missing = |problem: &str| ProviderError::NoCredentials(problem.to_owned());
        match self.source {
            Source::Gcloud => {
                from_gcloud().await?.ok_or_else(|| missing("`gcloud` is not on the PATH"))
            }
            Source::Metadata => from_metadata_server().await,
            Source::FirstFound => {
                if let Some(path) = setting("GOOGLE_APPLICATION_CREDENTIALS") {
                    return from_file(
                        path.as_ref(),
                        "it is named by GOOGLE_APPLICATION_CREDENTIALS",
                    )
                    .await;
                }
                if let Some(path) = application_default_file() {
                    let fix = "run `gcloud auth application-default login`, or set REFIT_GOOGLE_AUTH=gcloud to use gcloud's own login";
                    return from_file(&path, fix).await;
                }
                if let Some(headers) = from_gcloud().await? {
                    return Ok(headers);
                }
                from_metadata_server().await.map_err(|error| missing(&format!(
                    "there are no Google credentials, as `gcloud` is not on the PATH and {error}; install it and run `gcloud auth login`, or set GOOGLE_APPLICATION_CREDENTIALS"
                )))
            }
        }
    }
}

/// The file that `gcloud auth application-default login` writes. The library's own search would
/// miss `CLOUDSDK_CONFIG`.
fn application_default_file() -> Option<PathBuf> {
    let (home, within) =
        if cfg!(windows) { ("APPDATA", "gcloud") } else { ("HOME", ".config/gcloud") };
    let folder = setting("CLOUDSDK_CONFIG")
        .map(PathBuf::from)
        .or_else(|| Some(Path::new(&setting(home)?).join(within)))?;
    Some(folder.join("application_default_credentials.json")).filter(|path| path.exists())
}

async fn from_file(path: &Path, advice: &str) -> Result<HeaderMap> {
    // Some put the key itself in the variable, and then its "path" is a secret.
    if path.to_string_lossy().contains('{') {
        let problem = "GOOGLE_APPLICATION_CREDENTIALS must be the path of a file, not its contents";
        return Err(ProviderError::NoCredentials(problem.to_owned()));
    }
    let explain = |why: String| format!("{} gives no token: {why}; {advice}", path.display());
    let credentials = read_file(path).map_err(|why| ProviderError::NoCredentials(explain(why)))?;
    fetch(&credentials, TOKEN_TIMEOUT, explain).await
}

fn read_file(path: &Path) -> std::result::Result<Credentials, String> {
    let bytes = std::fs::read(path).map_err(|error| error.to_string())?;
    let file: Value =
        serde_json::from_slice(&bytes).map_err(|error| format!("it is not JSON ({error})"))?;
    let kind = text(&file["type"]);
    let built = match &*kind {
        "authorized_user" => user_account::Builder::new(file).build(),
        "service_account" => service_account::Builder::new(file).build(),
        "impersonated_service_account" => impersonated::Builder::new(file).build(),
        "external_account" => external_account::Builder::new(file).build(),
        "external_account_authorized_user" => {
            external_account_authorized_user::Builder::new(file).build()
        }
        _ => return Err("its `type` is no kind of Google credential".to_owned()),
    };
    // The library's message may quote a value of the file.
    built.map_err(|_| format!("a field of its {kind} is missing or wrong"))
}

async fn from_metadata_server() -> Result<HeaderMap> {
    let explain = |why: String| format!("the metadata server gives no token ({why})");
    let credentials = (mds::Builder::default().build())
        .map_err(|error| ProviderError::NoCredentials(explain(error.to_string())))?;
    fetch(&credentials, METADATA_TIMEOUT, explain).await
}

async fn fetch(
    credentials: &Credentials,
    limit: Duration,
    explain: impl Fn(String) -> String,
) -> Result<HeaderMap> {
    match timeout(limit, credentials.headers(<_>::default())).await {
        Ok(Ok(CacheableResource::New { data, .. })) => Ok(data),
        Ok(Err(error)) if error.is_transient() => Err(ProviderError::Busy(explain(reason(&error)))),
        Ok(Err(error)) => Err(ProviderError::NoCredentials(explain(reason(&error)))),
        Ok(Ok(CacheableResource::NotModified)) | Err(_) => {
            Err(ProviderError::Busy(explain("there is no answer".to_owned())))
        }
    }
}

/// The OAuth error in Google's reply, which the library only quotes in a message, or else the cause.
fn reason(error: &CredentialsError) -> String {
    let mut chain = std::iter::successors(Some(error as &dyn Error), |error| (*error).source());
    let quoted = chain.find_map(|error| {
        let message = error.to_string();
        let body = message.split_once("body=<")?.1;
        let reply: Value = serde_json::Deserializer::from_str(body).into_iter().next()?.ok()?;
        let parts = [&reply["error"], &reply["error_description"], &reply["error"]["message"]];
        Some(parts.into_iter().filter_map(Value::as_str).collect::<Vec<_>>().join(": "))
    });
    quoted.filter(|reason| !reason.is_empty()).unwrap_or_else(|| root_cause(error))
}

/// `None` if gcloud is not installed.
async fn from_gcloud() -> Result<Option<HeaderMap>> {
    let failure =
        |why: &str| ProviderError::NoCredentials(format!("`gcloud` gives no token: {why}"));
    let mut command = Command::new(GCLOUD);
    command.args(["auth", "print-access-token", "--quiet"]).stdin(Stdio::null()).kill_on_drop(true);
    let output = match timeout(TOKEN_TIMEOUT, command.output()).await {
        Ok(Ok(output)) => output,
        Ok(Err(error)) if error.kind() == ErrorKind::NotFound => return Ok(None),
        Ok(Err(error)) => return Err(failure(&error.to_string())),
        Err(_) => return Err(failure("it does not finish")),
    };
    if !output.status.success() {
        return Err(failure(&gcloud_error(&String::from_utf8_lossy(&output.stderr))));
    }
    let printed = String::from_utf8_lossy(&output.stdout);
    let value = Some(printed.trim())
        .filter(|token| !token.is_empty())
        .and_then(|token| HeaderValue::from_str(&format!("Bearer {token}")).ok());
    let mut value = value.ok_or_else(|| failure("what it prints is not one"))?;
    value.set_sensitive(true);
    Ok(Some(HeaderMap::from_iter([(AUTHORIZATION, value)])))
}

/// Leaves out the warnings that come before the error.
fn gcloud_error(output: &str) -> String {
    let error = &output[output.find("ERROR:").unwrap_or(0)..];
    let lines = error.lines().map(str::trim).filter(|line| !line.is_empty());
    lines.take(ERROR_LINES).collect::<Vec<_>>().join(" ")
}
