//! A stand-in for what stands in front of a Prometheus: a proxy that signs users in, or the query
//! front end of Thanos, Mimir or a cloud.

use std::collections::BTreeMap;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::{Ipv4Addr, SocketAddr, TcpListener, TcpStream};
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::thread;

use anyhow::{Context, Result};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::{ServerConfig, ServerConnection, StreamOwned};
use tempfile::TempDir;

use super::Prometheus;
use crate::clouds::decode_form;
use crate::pki::Pki;

type Handler = dyn Fn(&Query) -> Answer + Send + Sync;

/// An HTTP server on loopback, which records its requests.
pub struct Gateway {
    address: SocketAddr,
    shared: Arc<Shared>,
    pki: Option<(Pki, TempDir)>,
}

struct Shared {
    handler: Box<Handler>,
    tls: Option<Arc<ServerConfig>>,
    queries: Mutex<Vec<Query>>,
    is_stopped: AtomicBool,
}

#[derive(Debug, Clone)]
pub struct Query {
    pub method: String,
    pub path: String,
    /// By their names in lower case.
    pub headers: BTreeMap<String, String>,
    /// Those of the URL and of the form, still encoded.
    form: String,
}

/// A whole HTTP reply, after which the connection is closed.
pub struct Answer(pub Vec<u8>);

impl Gateway {
    /// The handler may block, and may run for several requests at once.
    pub fn start(handler: impl Fn(&Query) -> Answer + Send + Sync + 'static) -> Result<Self> {
        Self::serve(Box::new(handler), None)
    }

    /// With a certificate from [`Self::authority`].
    pub fn with_tls(handler: impl Fn(&Query) -> Answer + Send + Sync + 'static) -> Result<Self> {
        let folder = tempfile::tempdir()?;
        let pki = Pki::generate(folder.path(), vec![Ipv4Addr::LOCALHOST.to_string()])?;
        let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
        let config = ServerConfig::builder_with_provider(provider)
            .with_safe_default_protocol_versions()?
            .with_no_client_auth()
            .with_single_cert(
                vec![CertificateDer::from_pem_file(&pki.server.certificate)?],
                PrivateKeyDer::from_pem_file(&pki.server.key)?,
            )?;
        let mut gateway = Self::serve(Box::new(handler), Some(config.into()))?;
        gateway.pki = Some((pki, folder));
        Ok(gateway)
    }

    fn serve(handler: Box<Handler>, tls: Option<Arc<ServerConfig>>) -> Result<Self> {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
        let shared = Shared { handler, tls, queries: Mutex::default(), is_stopped: false.into() };
        let gateway = Self { address: listener.local_addr()?, shared: shared.into(), pki: None };
        let shared = Arc::clone(&gateway.shared);
        thread::spawn(move || {
            let streams = listener.incoming().flatten();
            for stream in streams.take_while(|_| !shared.is_stopped.load(Ordering::SeqCst)) {
                let shared = Arc::clone(&shared);
                thread::spawn(move || shared.accept(stream));
            }
        });
        Ok(gateway)
    }

    pub fn url(&self) -> String {
        format!("{}://{}", if self.pki.is_some() { "https" } else { "http" }, self.address)
    }

    #[track_caller]
    pub fn authority(&self) -> &Path {
        &self.pki.as_ref().expect("it was started with TLS").0.authority
    }

    pub fn queries(&self) -> Vec<Query> {
        self.shared.queries.lock().expect("no holder panics").clone()
    }
}

impl Drop for Gateway {
    fn drop(&mut self) {
        self.shared.is_stopped.store(true, Ordering::SeqCst);
        // This wakes the listener.
        let _ = TcpStream::connect(self.address);
    }
}

impl Shared {
    fn accept(&self, mut stream: TcpStream) -> Result<()> {
        let Some(config) = &self.tls else { return self.answer(&mut stream) };
        let mut stream = StreamOwned::new(ServerConnection::new(Arc::clone(config))?, stream);
        self.answer(&mut stream)?;
        stream.conn.send_close_notify();
        Ok(stream.flush()?)
    }

    fn answer(&self, stream: &mut (impl Read + Write)) -> Result<()> {
        let query = Query::read(&mut BufReader::new(&mut *stream))?;
        self.queries.lock().expect("no holder panics").push(query.clone());
        Ok(stream.write_all(&(self.handler)(&query).0)?)
    }
}

impl Query {
    fn read(stream: &mut impl BufRead) -> Result<Self> {
        let mut lines = stream.lines().map_while(Result::ok).take_while(|line| !line.is_empty());
        let first = lines.next().context("there is no request")?;
        let header = |line: String| {
            line.split_once(": ").map(|(name, value)| (name.to_lowercase(), value.to_owned()))
        };
        let headers: BTreeMap<_, _> = lines.filter_map(header).collect();
        let (method, target) = first.split_once(' ').context("there is no path")?;
        let target = target.split(' ').next().unwrap_or_default();
        let (path, in_url) = target.split_once('?').unwrap_or((target, ""));
        let length = headers.get("content-length").map_or(Ok(0), |length| length.parse())?;
        let mut form = format!("{in_url}&");
        stream.take(length).read_to_string(&mut form)?;
        Ok(Self { method: method.into(), path: path.into(), headers, form })
    }

    /// Empty if it is absent.
    pub fn header(&self, name: &str) -> &str {
        self.headers.get(name).map_or("", String::as_str)
    }

    /// Empty if it is absent.
    pub fn parameter(&self, name: &str) -> String {
        decode_form(&self.form).remove(name).unwrap_or_default()
    }

    /// The real Prometheus's answer, whatever came before `/api/v1` in the path.
    pub fn forward(&self, prometheus: &Prometheus) -> Answer {
        let path = &self.path[self.path.find("/api/v1").unwrap_or_default()..];
        let (form, encoding) = (&self.form, self.header("accept-encoding"));
        let request = format!("GET {path}?{form} HTTP/1.0\r\nAccept-Encoding: {encoding}\r\n\r\n");
        let mut reply = Vec::new();
        TcpStream::connect((Ipv4Addr::LOCALHOST, prometheus.port))
            .and_then(|mut stream| {
                stream.write_all(request.as_bytes())?;
                stream.read_to_end(&mut reply)
            })
            .expect("Prometheus answers");
        Answer(reply)
    }
}

impl Answer {
    /// Each of `headers` is a line like `Retry-After: 1`.
    pub fn new(status: u16, headers: &[&str], body: &str) -> Self {
        let (first, length) =
            (format!("HTTP/1.0 {status} -"), format!("Content-Length: {}", body.len()));
        Self([&[&*first, &*length], headers, &["", body]].concat().join("\r\n").into_bytes())
    }
}
