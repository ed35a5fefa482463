//! Finds the cluster and the user in a kubeconfig, as kubectl does.

use std::path::PathBuf;
use std::time::Duration;

use http::Uri;
use kube::Config;
use kube::config::{AuthInfo, Cluster, ExecAuthCluster, Kubeconfig, KubeconfigError};
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;

use super::credentials::CredentialError;
use super::error::with_causes;
use super::transport::Transport;
use super::{Api, proxy};

#[derive(Debug, Clone, Default)]
pub struct Connection {
    pub kubeconfig: Option<PathBuf>,
    pub context: Option<String>,
    pub as_user: Option<String>,
    pub as_groups: Vec<String>,
    /// Replaces the time that one request may take.
    pub request_timeout: Option<Duration>,
    /// Its result is held while a child process, such as a credential plugin, may use the terminal.
    pub lend_terminal: Option<fn() -> Box<dyn Send>>,
    /// Takes any certificate from a kubelet that is asked directly.
    pub kubelet_insecure_tls: bool,
}

#[derive(Debug, thiserror::Error)]
#[error("cannot use the kubeconfig: {0}")]
pub struct ConnectError(Box<Problem>);

#[derive(Debug, thiserror::Error)]
enum Problem {
    #[error("{0}; name one with --kubeconfig, or plan from a file with --from")]
    Missing(KubeconfigError),
    /// The parser's own message quotes the file, which holds credentials.
    #[error("it is not valid; `kubectl config view` shows where")]
    Invalid,
    #[error("{}", with_causes(.0))]
    Unreadable(KubeconfigError),
    #[error("it has no current context; name one with --context")]
    NoCurrentContext,
    #[error("it has no context {0:?}; `kubectl config get-contexts` lists them")]
    UnknownContext(String),
    #[error("it has no cluster {cluster:?}, which context {context:?} names")]
    UnknownCluster { cluster: String, context: String },
    #[error("cluster {0:?}: {1}")]
    Cluster(String, ClusterError),
    #[error(transparent)]
    Credential(CredentialError),
}

#[derive(Debug, thiserror::Error)]
pub(super) enum ClusterError {
    #[error("{}", with_causes(.0))]
    Unreadable(Box<KubeconfigError>),
    #[error("its server must be a URL like https://example.com:6443")]
    Server,
    #[error("its certificate-authority holds no PEM certificate")]
    CertificateAuthority,
    #[error("{0} must be an http, https or socks5 URL")]
    Proxy(&'static str),
}

impl From<Problem> for ConnectError {
    fn from(problem: Problem) -> Self {
        Self(problem.into())
    }
}

impl Connection {
    pub async fn open(&self) -> Result<Api, ConnectError> {
        // An error only means that it is installed already.
        let _ = rustls::crypto::aws_lc_rs::default_provider().install_default();

        let (config, context) = self.config()?;
        // `kubectl config use-context` in another terminal must not change whose credential is renewed.
        let pinned = Self { context: context.clone(), ..self.clone() };
        let transport = Transport::open(pinned, config).await.map_err(Problem::Credential)?;
        Ok(Api::new(transport, context.as_deref().unwrap_or("in-cluster")))
    }

    /// Also returns the context's name. A pod's own service account has none.
    pub(super) fn config(&self) -> Result<(Config, Option<String>), ConnectError> {
        let kubeconfig = self.kubeconfig.as_ref().map_or_else(read_default, Kubeconfig::read_from);
        let (mut config, context) = match kubeconfig {
            Err(missing @ (KubeconfigError::ReadConfig(..) | KubeconfigError::FindPath))
                if self.kubeconfig.is_none() && self.context.is_none() =>
            {
                (Config::incluster().map_err(|_| Problem::Missing(missing))?, None)
            }
            Err(KubeconfigError::Parse(_)) => return Err(Problem::Invalid.into()),
            found => {
                let kubeconfig = found.map_err(Problem::Unreadable)?;
                let context = self.context.clone().or(kubeconfig.current_context.clone());
                let context =
                    context.filter(|name| !name.is_empty()).ok_or(Problem::NoCurrentContext)?;
                (select(kubeconfig, &context)?, Some(context))
            }
        };
        if self.as_user.is_some() || !self.as_groups.is_empty() {
            config.auth_info.impersonate.clone_from(&self.as_user);
            config.auth_info.impersonate_groups = Some(self.as_groups.clone());
        }
        // The client would otherwise retry out of sight, for minutes.
        config.default_retry = false;
        config.connect_timeout = Some(Duration::from_secs(10));
        Ok((config, context))
    }
}

/// kubectl skips files in `KUBECONFIG` that do not exist, but `Kubeconfig::read` fails on them.
fn read_default() -> Result<Kubeconfig, KubeconfigError> {
    let listed = std::env::var_os("KUBECONFIG").unwrap_or_default();
    let mut present = std::env::split_paths(&listed).filter(|path| path.exists());
    let Some(first) = present.next() else { return Kubeconfig::read() };
    present.try_fold(Kubeconfig::read_from(first)?, |merged, path| {
        merged.merge(Kubeconfig::read_from(path)?)
    })
}

/// kube's own loader is not used, as it chooses proxies differently and refuses some `NO_PROXY` lists.
fn select(kubeconfig: Kubeconfig, name: &str) -> Result<Config, ConnectError> {
    let Kubeconfig { contexts, clusters, auth_infos, .. } = kubeconfig;
    let context = contexts.into_iter().find(|entry| entry.name == name);
    let context = context
        .and_then(|entry| entry.context)
        .ok_or_else(|| Problem::UnknownContext(name.to_owned()))?;
    let cluster = clusters.into_iter().find(|entry| entry.name == context.cluster);
    let cluster = cluster.and_then(|entry| entry.cluster).ok_or_else(|| {
        Problem::UnknownCluster { cluster: context.cluster.clone(), context: name.to_owned() }
    })?;
    let user = auth_infos.into_iter().find(|entry| Some(&entry.name) == context.user.as_ref());
    let mut config =
        configure(&cluster, user.and_then(|entry| entry.auth_info).unwrap_or_default())
            .map_err(|problem| Problem::Cluster(context.cluster, problem))?;
    if let Some(namespace) = context.namespace.filter(|name| !name.is_empty()) {
        config.default_namespace = namespace;
    }
    Ok(config)
}

fn configure(cluster: &Cluster, mut user: AuthInfo) -> Result<Config, ClusterError> {
    let loaded = ExecAuthCluster::try_from(cluster)
        .map_err(|error| ClusterError::Unreadable(error.into()))?;
    let authority = loaded.certificate_authority_data.as_deref().filter(|pem| !pem.is_empty());
    let is_insecure = cluster.insecure_skip_tls_verify.unwrap_or_default();
    let server = cluster.server.as_deref().unwrap_or_default();

    let mut config = Config::new(server_url(server, authority.is_some() || is_insecure)?);
    config.root_cert = authority.map(certificates).transpose()?;
    config.accept_invalid_certs = is_insecure;
    config.tls_server_name = cluster.tls_server_name.clone().filter(|name| !name.is_empty());
    config.disable_compression = cluster.disable_compression.unwrap_or_default();
    config.proxy_url = proxy::choose(cluster.proxy_url.as_deref(), &config.cluster_url, |name| {
        std::env::var(name).ok()
    })?;
    if let Some(plugin) = user.exec.as_mut().filter(|plugin| plugin.provide_cluster_info) {
        plugin.cluster = Some(loaded);
    }
    config.auth_info = user;
    Ok(config)
}

/// A bare `host:port` is taken for HTTPS if the cluster has TLS settings.
fn server_url(server: &str, has_tls: bool) -> Result<Uri, ClusterError> {
    let scheme = match (server.contains("://"), has_tls) {
        (true, _) => "",
        (false, true) => "https://",
        (false, false) => "http://",
    };
    let is_usable = |url: &Uri| {
        matches!(url.scheme_str(), Some("http" | "https"))
            && url.host().is_some_and(|host| !host.is_empty())
    };
    let url = format!("{scheme}{server}").parse().ok().filter(is_usable);
    url.ok_or(ClusterError::Server)
}

fn certificates(pem: &[u8]) -> Result<Vec<Vec<u8>>, ClusterError> {
    let parsed: Result<Vec<_>, _> =
        CertificateDer::pem_slice_iter(pem).map(|found| found.map(|der| der.to_vec())).collect();
    let found = parsed.ok().filter(|all| !all.is_empty());
    found.ok_or(ClusterError::CertificateAuthority)
}
