//! The flags that say where the history of usage is, and how to sign in there.

use std::path::{Path, PathBuf};
use std::time::Duration;

use clap::Args;
use jiff::{SignedDuration, Span, SpanRelativeTo, Timestamp};
use refit_client::Api;
use refit_model::snapshot::Snapshot;
use refit_model::usage::Usage;
use refit_usage::prometheus::{Endpoint, Login, Settings};
use refit_usage::{Choice, Request};

use crate::exit::{Error, Result};
use crate::flags::positive_duration;
use crate::output;

const TOKEN_VARIABLE: &str = "REFIT_PROMETHEUS_TOKEN";
const PASSWORD_VARIABLE: &str = "REFIT_PROMETHEUS_PASSWORD";

const DEFAULT_HISTORY: Duration = Duration::from_hours(14 * 24);
const SHORTEST_HISTORY: Duration = Duration::from_mins(1);
const LONGEST_HISTORY: Duration = Duration::from_hours(366 * 24);
/// How far ahead of this machine's clock `--at` may be.
const CLOCK_SKEW: SignedDuration = SignedDuration::from_mins(5);

/// clap quotes a value that it refuses, so those that may hold a secret are checked later.
/// Credentials need `--prometheus`, as anyone who can label a Service can have it discovered.
#[derive(Args)]
#[command(next_help_heading = "Usage history")]
pub(crate) struct PrometheusFlags {
    /// A URL, a Service as NAMESPACE/NAME:PORT, or none [default: found in the cluster]
    #[arg(long, value_name = "URL")]
    prometheus: Option<String>,
    /// How much history to read, like 36h or 30d [default: 14d]
    #[arg(long, value_name = "DURATION", value_parser = history)]
    history: Option<Duration>,
    /// When the history ends, like 2026-05-01T12:00:00Z [default: now]
    #[arg(long, value_name = "RFC3339", value_parser = past_time)]
    at: Option<Timestamp>,
    /// The label of this cluster's series in a shared store, like cluster=prod; may be repeated
    #[arg(long, value_name = "NAME=VALUE", value_parser = label)]
    prometheus_label: Vec<(String, String)>,
    /// The tenant in Mimir, Cortex or Thanos
    #[arg(long, value_name = "ID")]
    prometheus_tenant: Option<String>,
    /// Send a header, as NAME:VALUE or NAME:@FILE; may be repeated
    #[arg(long, value_name = "HEADER", requires = "prometheus")]
    prometheus_header: Vec<String>,
    /// Sign in with the bearer token in this file [default: `$REFIT_PROMETHEUS_TOKEN`]
    #[arg(long, value_name = "FILE", requires = "prometheus", conflicts_with = "prometheus_user")]
    prometheus_token_file: Option<PathBuf>,
    /// Sign in as this user, with basic authentication
    #[arg(long, value_name = "USER", requires = "prometheus")]
    prometheus_user: Option<String>,
    /// That user's password [default: `$REFIT_PROMETHEUS_PASSWORD`]
    #[arg(long, value_name = "FILE", requires = "prometheus_user")]
    prometheus_password_file: Option<PathBuf>,
    /// Also trust the certificate authorities in this PEM file
    #[arg(long, value_name = "FILE", requires = "prometheus")]
    prometheus_ca: Option<PathBuf>,
    /// How long one query may take [default: 2m]
    #[arg(long, value_name = "DURATION", value_parser = positive_duration)]
    prometheus_timeout: Option<Duration>,
}

impl PrometheusFlags {
    /// It fails only for bad flags. Whatever goes wrong with a source is a doubt in the result.
    pub(crate) async fn read(
        &self,
        api: Option<&Api>,
        snapshot: &Snapshot,
        namespace: Option<&str>,
    ) -> Result<Usage> {
        let request = self.request()?;
        if api.is_none()
            && self.prometheus.is_none()
            && (self.history.is_some() || self.at.is_some())
        {
            output::progress(
                "With --from, --history and --at have no effect without --prometheus.",
            );
        }
        let usage = refit_usage::read(&request, api, snapshot, namespace, output::progress);
        Box::pin(usage).await.map_err(Error::bad_input)
    }

    /// For a command that writes before it reads usage.
    pub(crate) fn validate(&self) -> Result<()> {
        self.request().map(drop)
    }

    fn request(&self) -> Result<Request> {
        let prometheus = match self.prometheus.as_deref() {
            None => Choice::Automatic,
            Some("none") => Choice::NoPrometheus,
            Some(text) => Choice::Named(text.parse().map_err(Error::bad_input)?),
        };
        let headers = self.prometheus_header.iter().map(|text| {
            let (name, value) = text.split_once(':').ok_or_else(|| {
                Error::bad_input("write --prometheus-header as NAME:VALUE or NAME:@FILE")
            })?;
            let value = match value.trim().strip_prefix('@') {
                Some(path) => secret_in(path.as_ref(), "--prometheus-header")?,
                None => value.trim().to_owned(),
            };
            Ok((name.trim().to_owned(), value.into()))
        });
        let authority = self.prometheus_ca.as_ref().map(|path| {
            std::fs::read(path).map_err(|error| {
                Error::bad_input(format!("--prometheus-ca: {}: {error}", path.display()))
            })
        });
        let settings = Settings {
            labels: self.prometheus_label.clone(),
            tenant: self.prometheus_tenant.clone(),
            headers: headers.collect::<Result<_>>()?,
            login: self.login(matches!(prometheus, Choice::Named(Endpoint::Url(_))))?,
            authority: authority.transpose()?,
            timeout: self.prometheus_timeout.unwrap_or(Settings::DEFAULT_TIMEOUT),
        };
        Ok(Request {
            prometheus,
            settings,
            end: self.at.unwrap_or_else(Timestamp::now),
            length: self.history.unwrap_or(DEFAULT_HISTORY),
        })
    }

    fn login(&self, has_url: bool) -> Result<Option<Login>> {
        let variable = |name| std::env::var(name).ok().filter(|value| !value.trim().is_empty());
        if let Some(user) = &self.prometheus_user {
            let password = match &self.prometheus_password_file {
                Some(path) => secret_in(path, "--prometheus-password-file")?,
                None => variable(PASSWORD_VARIABLE).ok_or_else(|| {
                    Error::bad_input(format!(
                        "--prometheus-user needs --prometheus-password-file or {PASSWORD_VARIABLE}"
                    ))
                })?,
            };
            return Ok(Some(Login::Basic { user: user.clone(), password: password.into() }));
        }
        let token = match &self.prometheus_token_file {
            Some(path) => Some(secret_in(path, "--prometheus-token-file")?),
            None => variable(TOKEN_VARIABLE).filter(|_| has_url),
        };
        Ok(token.map(|token| Login::Bearer(token.trim().into())))
    }
}

/// An error does not quote the path, as some give the secret itself in its place.
fn secret_in(path: &Path, flag: &str) -> Result<String> {
    let problem = |why: &str| Error::bad_input(format!("{flag} names a file that {why}"));
    let text = std::fs::read_to_string(path);
    let text = text.map_err(|error| problem(&format!("cannot be read: {error}")))?;
    let secret = text.trim_end_matches(['\r', '\n']);
    if secret.is_empty() { Err(problem("is empty")) } else { Ok(secret.to_owned()) }
}

/// Unlike other durations it takes days and weeks, as Prometheus does.
fn history(text: &str) -> std::result::Result<Duration, &'static str> {
    let span = text.parse::<Span>().ok();
    let length = span.and_then(|span| span.to_duration(SpanRelativeTo::days_are_24_hours()).ok());
    length
        .and_then(|length| Duration::try_from(length).ok())
        .filter(|length| (SHORTEST_HISTORY..=LONGEST_HISTORY).contains(length))
        .ok_or("write a duration from 1m to a year with its unit, like 36h, 14d or 4w")
}

fn past_time(text: &str) -> std::result::Result<Timestamp, &'static str> {
    let time: Timestamp =
        text.parse().map_err(|_| "write a time with its zone, like 2026-05-01T12:00:00Z")?;
    let is_past = time.duration_since(Timestamp::now()) <= CLOCK_SKEW;
    (is_past && time >= Timestamp::UNIX_EPOCH)
        .then_some(time)
        .ok_or("it must be between 1970 and now")
}

fn label(pair: &str) -> std::result::Result<(String, String), &'static str> {
    crate::flags::label(pair).map_err(|_| "write it like cluster=prod")
}
