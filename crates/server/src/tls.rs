//! Serves HTTPS, with a given certificate or a self-signed one.

use std::error::Error;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use rcgen::{CertificateParams, KeyPair};
use rustls::ServerConfig;
use rustls::crypto::aws_lc_rs::default_provider;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tokio::net::TcpStream;
use tokio::time::timeout;
use tokio_rustls::TlsAcceptor;

use crate::{Request, Response, serve_connection};

const CLOCK_SKEW: Duration = Duration::from_hours(1);
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Clone)]
pub struct Tls(TlsAcceptor);

impl Tls {
    /// Also returns the certificate, as PEM. Its key never leaves memory.
    pub fn self_signed(host: &str, lifetime: Duration) -> Result<(Self, String), Box<dyn Error>> {
        let (key, mut params) = (KeyPair::generate()?, CertificateParams::new([host.to_owned()])?);
        let start =
            rcgen::date_time_ymd(1970, 1, 1) + Timestamp::now().as_duration().unsigned_abs();
        (params.not_before, params.not_after) = (start - CLOCK_SKEW, start + lifetime);
        let certificate = params.self_signed(&key)?.pem();
        Ok((Self::from_pem(certificate.as_bytes(), key.serialize_pem().as_bytes())?, certificate))
    }

    pub fn from_pem(chain: &[u8], key: &[u8]) -> Result<Self, Box<dyn Error>> {
        // The parser's own message may quote the key.
        let key = PrivateKeyDer::from_pem_slice(key)
            .map_err(|_| "the key is not a private key in PEM")?;
        let chain = CertificateDer::pem_slice_iter(chain).collect::<Result<_, _>>()?;
        let config = ServerConfig::builder_with_provider(default_provider().into())
            .with_safe_default_protocol_versions()?
            .with_no_client_auth()
            .with_single_cert(chain, key)?;
        Ok(Self(Arc::new(config).into()))
    }

    /// Answers the requests of one connection.
    pub async fn serve_connection(
        &self,
        stream: TcpStream,
        answer: impl AsyncFn(Request) -> Response,
    ) {
        if let Ok(Ok(stream)) = timeout(HANDSHAKE_TIMEOUT, self.0.accept(stream)).await {
            serve_connection(stream, answer).await;
        }
    }
}
