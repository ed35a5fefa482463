//! A request to a kubelet's own port, which trusts the cluster's authority but has none of the
//! caller's credentials.

use std::net::SocketAddr;
use std::time::Duration;

use kube::{Client, Config};
use secrecy::SecretString;
use serde_json::Value;
use tokio::time::{Instant, timeout};

use super::transport::Session;
use super::{Api, ApiError, Call, ResourcePath, collect, from_json};

impl Api {
    pub(crate) async fn get_from_kubelet(
        &self,
        address: SocketAddr,
        token: &SecretString,
        path: &ResourcePath,
        deadline: Duration,
    ) -> Result<Value, ApiError> {
        let (connection, cluster) = self.transport.settings();
        let url = format!("https://{address}").parse();
        let mut config = Config::new(url.map_err(|_| ApiError::Unreachable(address.to_string()))?);
        config.root_cert.clone_from(&cluster.root_cert);
        config.proxy_url.clone_from(&cluster.proxy_url);
        config.accept_invalid_certs = connection.kubelet_insecure_tls;
        config.auth_info.token = Some(token.clone());
        config.default_retry = false;

        let session = Session::of(Client::try_from(config)?);
        let (call, started, mut status) = (Call::get(path), Instant::now(), None);
        let exchange = async {
            let response = session.send(call.request()?).await?;
            status = Some(response.status());
            from_json(&collect(session.successful_body(response).await?).await?)
        };
        let reply = timeout(deadline, exchange).await;
        call.log(status, started.elapsed());
        reply.map_err(|_| {
            ApiError::Unreachable(format!("no reply within {}s", deadline.as_secs()))
        })?
    }
}
