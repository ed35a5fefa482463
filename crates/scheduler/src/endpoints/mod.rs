//! Health, metrics, flags and status, over HTTPS as kube-scheduler serves them.

mod auth;
mod pages;

use std::cell::RefCell;
use std::fs;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::time::Duration;

use http::StatusCode;
use jiff::Timestamp;
use refit_client::Api;
use refit_server::{Request, Response, Tls, accept, listen, reply};
use tokio::net::TcpListener;
use tracing::warn;

use self::auth::DelegatingAuth;
use crate::{Replica, StartError};

const PLAIN: &str = "text/plain; charset=utf-8";
const PATHS: [&str; 6] = ["/flagz", "/healthz", "/livez", "/metrics", "/readyz", "/statusz"];

/// No client can check a certificate that is made at each start, so nothing is gained by renewing it.
const OWN_CERTIFICATE_LIFETIME: Duration = Duration::from_hours(10 * 365 * 24);

pub struct Serving {
    pub address: SocketAddr,
    /// The user did not ask for the port, so it is no error if another program has it.
    pub is_optional: bool,
    /// The files of a certificate and its key.
    pub certificate: Option<[PathBuf; 2]>,
    /// These need no authorisation.
    pub open_paths: Vec<String>,
    /// For `/flagz`.
    pub flags: Vec<(String, String)>,
}

pub(crate) struct Endpoints<'a> {
    api: Api,
    replica: &'a Replica,
    serving: &'a Serving,
    listener: TcpListener,
    tls: RefCell<Tls>,
    auth: DelegatingAuth,
    started: Timestamp,
}

impl<'a> Endpoints<'a> {
    pub(crate) async fn open(api: &Api, replica: &'a Replica) -> Result<Option<Self>, StartError> {
        let Some(serving) = &replica.settings.serving else { return Ok(None) };
        let tls = match &serving.certificate {
            Some(files) => read_certificate(files)?,
            None => {
                Tls::self_signed("localhost", OWN_CERTIFICATE_LIFETIME)
                    .map_err(StartError::SelfSigning)?
                    .0
            }
        };
        let listener = match listen(serving.address).await {
            Err(problem) if serving.is_optional => {
                warn!(
                    "{problem}; there will be no health checks or metrics unless --secure-port names another"
                );
                return Ok(None);
            }
            listener => listener.map_err(StartError::Listen)?,
        };
        Ok(Some(Self {
            api: api.clone(),
            replica,
            serving,
            listener,
            tls: tls.into(),
            auth: DelegatingAuth::new(api),
            started: Timestamp::now(),
        }))
    }

    /// Never returns. Everything runs on one thread, so any reply shows that the main loop is not
    /// stuck.
    pub(crate) async fn serve(&self) {
        accept(&self.listener, async |stream| {
            // The files may have been renewed. In mid-renewal they do not match, and the last pair serves.
            if let Some(Ok(renewed)) = self.serving.certificate.as_ref().map(read_certificate) {
                self.tls.replace(renewed);
            }
            let tls = self.tls.borrow().clone();
            tls.serve_connection(stream, async |request| self.answer(&request).await).await;
        })
        .await;
    }

    async fn answer(&self, request: &Request) -> Response {
        let path = request.uri().path();
        if !PATHS.contains(&path) {
            return reply(StatusCode::NOT_FOUND, PLAIN, format!("try {}\n", PATHS.join(" ")));
        }
        if !self.serving.open_paths.iter().any(|open| open == path)
            && let Err(denial) = self.auth.authorize(request).await
        {
            return denial.reply();
        }
        match (path, self.replica.unreadiness.get()) {
            ("/metrics", _) => refit_server::metrics(self.replica.metrics.gather()),
            ("/flagz" | "/statusz", _) if !pages::are_acceptable(request) => {
                reply(StatusCode::NOT_ACCEPTABLE, PLAIN, "only text/plain is served\n")
            }
            ("/flagz", _) => reply(StatusCode::OK, PLAIN, pages::flags(&self.serving.flags)),
            ("/statusz", _) => reply(StatusCode::OK, PLAIN, pages::status(self.started, &PATHS)),
            ("/readyz", Some(why)) => {
                reply(StatusCode::INTERNAL_SERVER_ERROR, PLAIN, format!("not ready: {why}\n"))
            }
            _ => match self.api.problem() {
                Some(problem) => {
                    reply(StatusCode::INTERNAL_SERVER_ERROR, PLAIN, format!("failing: {problem}\n"))
                }
                None => reply(StatusCode::OK, PLAIN, "ok"),
            },
        }
    }
}

fn read_certificate(files: &[PathBuf; 2]) -> Result<Tls, StartError> {
    let [chain, key] = files.each_ref().map(|file| {
        fs::read(file).map_err(|error| StartError::UnreadableFile { file: file.clone(), error })
    });
    Tls::from_pem(&chain?, &key?)
        .map_err(|error| StartError::InvalidCertificate { files: files.clone(), error })
}
