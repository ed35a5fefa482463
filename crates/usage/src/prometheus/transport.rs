//! Sends one request, straight to a URL or through the API server.

use std::cell::{Cell, RefCell};
use std::collections::BTreeSet;
use std::time::Duration;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use futures::stream::LocalBoxStream;
use futures::{StreamExt, TryStreamExt};
use http::header::{ACCEPT_ENCODING, AUTHORIZATION, CONTENT_TYPE};
use http::{HeaderMap, HeaderValue, Method, StatusCode};
use percent_encoding::{NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};
use refit_client::Api;
use refit_model::redact;
use refit_providers::ManagedPrometheus;
use reqwest::{Certificate, Url, redirect};
use secrecy::ExposeSecret;

use super::settings::sensitive;
use super::{Endpoint, Error, Login, Service, Settings, SettingsError};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// A URL can hold 64 KiB, and escaping makes a query up to three times as long.
const MAX_QUERY_IN_URL: usize = 20_000;
const MAX_MESSAGE_CHARS: usize = 300;
/// Shorter values, such as `1`, are in any text.
const SHORTEST_SECRET: usize = 4;

pub(super) struct Transport {
    route: Route,
    headers: HeaderMap,
    /// Every credential that was sent. A server may quote one in an error.
    secrets: RefCell<BTreeSet<String>>,
}

enum Route {
    Proxy(Api, Service),
    Direct(Box<Direct>),
}

struct Direct {
    client: reqwest::Client,
    /// Without its user and password.
    base: Url,
    cloud: Option<ManagedPrometheus>,
    /// Some gateways let only GET through.
    refuses_post: Cell<bool>,
}

pub(super) type Parameters = [(&'static str, String)];

pub(super) struct Response {
    pub status: StatusCode,
    pub headers: HeaderMap,
    pub body: LocalBoxStream<'static, Result<Vec<u8>, Error>>,
}

impl Transport {
    pub(super) fn new(
        endpoint: &Endpoint,
        settings: &Settings,
        api: Option<&Api>,
    ) -> Result<Self, SettingsError> {
        let (mut headers, mut secrets) = (settings.header_map()?, BTreeSet::new());
        let route = match endpoint {
            Endpoint::Service(service) => {
                // The API server would take these for itself.
                let is_its_own =
                    |name: &str| name == AUTHORIZATION || name.starts_with("impersonate-");
                let signs_in = headers.keys().any(|name| is_its_own(name.as_str()));
                if signs_in || settings.login.is_some() || settings.authority.is_some() {
                    return Err(SettingsError::LoginThroughProxy);
                }
                Route::Proxy(api.ok_or(SettingsError::NoCluster)?.clone(), service.clone())
            }
            Endpoint::Url(url) => {
                if let Some(login) = login_in(url).or_else(|| settings.login.clone()) {
                    headers.insert(AUTHORIZATION, authorization(&login)?);
                    if let Login::Basic { password, .. } = login {
                        secrets.insert(password.expose_secret().to_owned());
                    }
                }
                secrets.extend(url.query_pairs().map(|(_, value)| value.into_owned()));
                let is_signed_in = headers.contains_key(AUTHORIZATION);
                Route::Direct(Direct::new(url, settings, is_signed_in, api)?.into())
            }
        };
        let transport = Self { route, headers, secrets: secrets.into() };
        transport.remember(transport.headers.values().filter(|value| value.is_sensitive()));
        Ok(transport)
    }

    /// The managed service whose credentials it sends.
    pub(super) fn cloud(&self) -> Option<&ManagedPrometheus> {
        match &self.route {
            Route::Direct(direct) => direct.cloud.as_ref(),
            Route::Proxy(..) => None,
        }
    }

    /// Sends to a stand-in what was meant for a cloud.
    #[cfg(test)]
    pub(super) fn divert(&mut self, url: &str) {
        let Route::Direct(direct) = &mut self.route else { panic!("it has no URL") };
        direct.base = url.parse().unwrap();
    }

    pub(super) async fn send(
        &self,
        operation: &str,
        parameters: &Parameters,
    ) -> Result<Response, Error> {
        match &self.route {
            // POST would need the right to `create`, with which one can also change things.
            Route::Proxy(api, service) => {
                fits_in_url(parameters)?;
                let path = service.proxy_path(operation);
                let path =
                    parameters.iter().fold(path, |path, (name, value)| path.with(name, value));
                let (head, body) = api.get_streamed(&path, &self.headers).await?.into_parts();
                let body = body.map_err(|_| Error::CutOff).boxed_local();
                Ok(Response { status: head.status, headers: head.headers, body })
            }
            Route::Direct(direct) => {
                let mut may_renew = direct.cloud.is_some();
                loop {
                    let is_post = !direct.refuses_post.get();
                    let response = self.send_direct(direct, operation, parameters, is_post).await?;
                    match response.status.as_u16() {
                        405 | 501 if is_post => direct.refuses_post.set(true),
                        // AWS answers 403 to a session that has expired.
                        401 | 403 if std::mem::take(&mut may_renew) => {
                            direct.cloud.iter().for_each(ManagedPrometheus::forget_credentials);
                        }
                        _ => return Ok(response),
                    }
                }
            }
        }
    }

    /// Makes a server's own words safe to show: short, on one line, and with no credential.
    pub(super) fn clean(&self, text: &str) -> String {
        let secrets = self.secrets.borrow();
        let mut secrets: Vec<_> = secrets.iter().filter(|it| it.len() >= SHORTEST_SECRET).collect();
        // One may be a part of another.
        secrets.sort_by_key(|secret| std::cmp::Reverse(secret.len()));
        let hide = |text: String, secret: &String| text.replace(secret, "(redacted)");
        let text = secrets.into_iter().fold(text.trim().to_owned(), hide);
        let line = redact::message(text.lines().next().unwrap_or_default());
        line.chars().filter(|c| !c.is_control()).take(MAX_MESSAGE_CHARS).collect()
    }

    async fn send_direct(
        &self,
        direct: &Direct,
        operation: &str,
        parameters: &Parameters,
        is_post: bool,
    ) -> Result<Response, Error> {
        let (mut url, mut headers) = (direct.base.clone(), self.headers.clone());
        url.set_path(&format!("{}/api/v1/{operation}", direct.base.path().trim_end_matches('/')));
        let (method, body) = if is_post {
            let form = HeaderValue::from_static("application/x-www-form-urlencoded");
            headers.insert(CONTENT_TYPE, form);
            (Method::POST, form_of(parameters))
        } else {
            fits_in_url(parameters)?;
            let own = direct.base.query().map(|query| format!("{query}&")).unwrap_or_default();
            url.set_query(Some(&(own + &form_of(parameters))));
            (Method::GET, String::new())
        };
        if let Some(cloud) = &direct.cloud {
            let signed = cloud.sign(&method, &url, &body).await;
            let signed = signed.map_err(|error| Error::NoCredentials(error.to_string()))?;
            self.remember(signed.values().filter(|value| value.is_sensitive()));
            headers.extend(signed);
        }
        headers.insert(ACCEPT_ENCODING, HeaderValue::from_static("gzip"));
        let request = direct.client.request(method, url).headers(headers).body(body);
        let response = request.send().await.map_err(|error| self.unreachable(error))?;
        let (status, headers) = (response.status(), response.headers().clone());
        let body = futures::stream::try_unfold(response, |mut response| async move {
            let chunk = response.chunk().await.map_err(|_| Error::CutOff)?;
            Ok(chunk.map(|chunk| (Vec::from(chunk), response)))
        });
        Ok(Response { status, headers, body: body.boxed_local() })
    }

    fn remember<'a>(&self, values: impl Iterator<Item = &'a HeaderValue>) {
        let mut secrets = self.secrets.borrow_mut();
        for value in values.map(|value| String::from_utf8_lossy(value.as_bytes())) {
            // A token may be quoted without its scheme.
            secrets.extend(value.rsplit(' ').next().map(str::to_owned));
            secrets.insert(value.into_owned());
        }
    }

    fn unreachable(&self, error: reqwest::Error) -> Error {
        let error = error.without_url();
        let causes =
            std::iter::successors(Some(&error as &dyn std::error::Error), |it| (*it).source());
        let cause = self.clean(&causes.last().map(ToString::to_string).unwrap_or_default());
        match cause.strip_prefix("invalid peer certificate: ") {
            Some(reason) => Error::Untrusted(reason.to_owned()),
            None => Error::Unreachable(cause),
        }
    }
}

impl Direct {
    fn new(
        url: &Url,
        settings: &Settings,
        is_signed_in: bool,
        api: Option<&Api>,
    ) -> Result<Self, SettingsError> {
        let host = url.host_str().unwrap_or_default().trim_matches(['[', ']']);
        let is_local =
            host == "localhost" || host.parse().is_ok_and(|it: std::net::IpAddr| it.is_loopback());
        if is_signed_in && url.scheme() != "https" && !is_local {
            return Err(SettingsError::PlainHttp);
        }
        let mut builder = reqwest::Client::builder()
            .redirect(redirect::Policy::none())
            .connect_timeout(CONNECT_TIMEOUT)
            .user_agent(concat!("refit/", env!("CARGO_PKG_VERSION")));
        if is_local {
            builder = builder.no_proxy();
        }
        if let Some(pem) = &settings.authority {
            let found = Certificate::from_pem_bundle(pem).ok().filter(|all| !all.is_empty());
            builder = builder.tls_certs_merge(found.ok_or(SettingsError::Authority)?);
        } else if url.scheme() == "http" {
            // A system without root certificates can still use plain HTTP.
            builder = builder.tls_certs_only([]);
        }
        let client = builder.build().map_err(|error| match settings.authority {
            Some(_) => SettingsError::Authority,
            None => SettingsError::Environment(format!("cannot set up TLS: {error}")),
        })?;
        let mut base = url.clone();
        // These fail only for a URL with no host.
        let _ = (base.set_username(""), base.set_password(None));
        let cloud = if is_signed_in { Ok(None) } else { ManagedPrometheus::at(&base, api) };
        let cloud = cloud.map_err(|error| SettingsError::Environment(error.to_string()))?;
        Ok(Self { client, base, cloud, refuses_post: Cell::new(false) })
    }
}

fn login_in(url: &Url) -> Option<Login> {
    let decode = |text: &str| percent_decode_str(text).decode_utf8_lossy().into_owned();
    let (user, password) = (decode(url.username()), decode(url.password().unwrap_or_default()));
    (!user.is_empty() || !password.is_empty())
        .then(|| Login::Basic { user, password: password.into() })
}

fn authorization(login: &Login) -> Result<HeaderValue, SettingsError> {
    let value = match login {
        Login::Bearer(token) => sensitive("Bearer ", token),
        Login::Basic { user, password } => {
            let pair = BASE64_STANDARD.encode(format!("{user}:{}", password.expose_secret()));
            sensitive("Basic ", &pair.into())
        }
    };
    value.ok_or(SettingsError::Token)
}

/// A space is `%20` and not `+`, as SigV4 requires.
fn form_of(parameters: &Parameters) -> String {
    let pair = |(name, value): &(&str, String)| {
        format!("{name}={}", utf8_percent_encode(value, NON_ALPHANUMERIC))
    };
    parameters.iter().map(pair).collect::<Vec<_>>().join("&")
}

fn fits_in_url(parameters: &Parameters) -> Result<(), Error> {
    let length: usize = parameters.iter().map(|(_, value)| value.len()).sum();
    let too_long = || Error::TooLarge("its text does not fit in a URL".into());
    (length <= MAX_QUERY_IN_URL).then_some(()).ok_or_else(too_long)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_login_goes_only_where_it_is_safe() {
        let settings =
            Settings { login: Some(Login::Bearer("token".into())), ..Settings::default() };
        let refusal =
            |address: &str| Transport::new(&address.parse().unwrap(), &settings, None).err();
        assert_eq!(refusal("http://prometheus.test"), Some(SettingsError::PlainHttp));
        assert_eq!(refusal("monitoring/prometheus"), Some(SettingsError::LoginThroughProxy));
        assert_eq!(refusal("http://[::1]:9090"), None);
    }
}
