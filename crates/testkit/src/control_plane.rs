//! Starts etcd, the API server, the controller manager and the scheduler.

use std::net::Ipv4Addr;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::Result;
use serde_json::json;

use crate::api::Api;
use crate::component::Component;
use crate::forwarder::Forwarder;
use crate::kubeconfig;
use crate::pki::Pki;
use crate::port::Port;
use crate::sandbox::Sandbox;
use crate::state_dir::StateDir;
use crate::tools::{self, Version};

/// Where pods find the API server. It exists only in the cluster's network namespace.
pub(crate) const ISOLATED_ADDRESS: Ipv4Addr = Ipv4Addr::new(10, 77, 0, 1);
pub(crate) const SERVICE_RANGE: &str = "10.78.0.0/16";

pub(crate) struct Settings {
    pub(crate) version: Version,
    pub(crate) flags: Vec<(Component, String)>,
    pub(crate) scheduler: bool,
    pub(crate) controllers: bool,
    pub(crate) disks: bool,
    /// The name of a second image, and the program that it has beside busybox.
    pub(crate) image: Option<(String, PathBuf)>,
}

impl Settings {
    pub(crate) fn flags_of(&self, component: Component) -> impl Iterator<Item = &str> {
        self.flags.iter().filter(move |(of, _)| *of == component).map(|(_, flag)| flag.as_str())
    }
}

pub(crate) struct ControlPlane {
    pub(crate) settings: Settings,
    pub(crate) sandbox: Sandbox,
    pub(crate) pki: Pki,
    pub(crate) api: Api,
    /// For processes outside the sandbox.
    pub(crate) kubeconfig: PathBuf,
    /// For processes inside it.
    pub(crate) inner_kubeconfig: PathBuf,
    forwarder: Option<Forwarder>,
    ports: Ports,
}

/// As seen from inside the sandbox.
struct Ports {
    etcd: Port,
    etcd_peer: Port,
    api: Port,
}

impl Ports {
    fn standard() -> Self {
        Self { etcd: Port::fixed(2379), etcd_peer: Port::fixed(2380), api: Port::fixed(6443) }
    }

    fn reserve() -> Result<Self> {
        Ok(Self { etcd: Port::reserve()?, etcd_peer: Port::reserve()?, api: Port::reserve()? })
    }
}

impl ControlPlane {
    pub(crate) fn on_loopback(settings: Settings, state: &StateDir) -> Result<Self> {
        Self::start(settings, Sandbox::process_group(state)?, Ports::reserve()?, state)
    }

    pub(crate) fn isolated(settings: Settings, state: &StateDir) -> Result<Self> {
        let sandbox = Sandbox::isolated(state)?;
        sandbox.add_address(&tools::busybox()?, ISOLATED_ADDRESS)?;
        Self::start(settings, sandbox, Ports::standard(), state)
    }

    /// Pods are refused until their namespace exists and any controller manager has made their
    /// service account.
    pub(crate) fn wait_to_accept_pods(&mut self) -> Result<()> {
        let account = if self.settings.controllers { "/serviceaccounts/default" } else { "" };
        let path = format!("/api/v1/namespaces/default{account}");
        self.sandbox.wait_until("the default namespace", || self.api.probe(&path).is_some())
    }

    fn start(settings: Settings, sandbox: Sandbox, ports: Ports, state: &StateDir) -> Result<Self> {
        let names = [Ipv4Addr::LOCALHOST, ISOLATED_ADDRESS].map(|address| address.to_string());
        let pki = Pki::generate(state.path(), names.into())?;
        let namespace = sandbox.network_namespace();
        let port = ports.api.number();
        let forwarder = namespace.map(|path| Forwarder::start(&path, port)).transpose()?;
        let outer_port = forwarder.as_ref().map_or(port, Forwarder::port);
        let kubeconfig = admin_kubeconfig(&pki, outer_port, state)?;
        let inner_kubeconfig = admin_kubeconfig(&pki, port, state)?;
        let api = Api::connect(&kubeconfig)?;

        let mut this =
            Self { settings, sandbox, pki, api, kubeconfig, inner_kubeconfig, forwarder, ports };
        this.launch(Component::Etcd, &etcd_flags(&this.ports, state), state)?;
        this.launch(Component::ApiServer, &this.api_server_flags(), state)?;
        this.sandbox.wait_until("the API server", || this.api.probe("/readyz").is_some())?;
        if this.settings.controllers {
            let flags = this.controller_manager_flags(state);
            this.launch(Component::ControllerManager, &flags, state)?;
        }
        if this.settings.scheduler {
            this.launch(Component::Scheduler, &this.client_flags(), state)?;
        }
        Ok(this)
    }

    fn launch(&mut self, component: Component, flags: &[String], state: &StateDir) -> Result<()> {
        let mut command = self.command(component, flags)?;
        self.sandbox.spawn(component, &mut command, state)
    }

    /// Runs `component` in the sandbox with `flags`, followed by those of the settings.
    pub(crate) fn command(&self, component: Component, flags: &[String]) -> Result<Command> {
        let mut command = self.sandbox.command(tools::component(component, self.settings.version)?);
        command.args(flags).args(self.settings.flags_of(component));
        Ok(command)
    }

    pub(crate) fn api_server_flags(&self) -> Vec<String> {
        let (pki, ports) = (&self.pki, &self.ports);
        let mut flags = vec![
            format!("--secure-port={}", ports.api.number()),
            format!("--etcd-servers=http://127.0.0.1:{}", ports.etcd.number()),
            format!("--service-cluster-ip-range={SERVICE_RANGE}"),
            "--authorization-mode=RBAC".into(),
            "--allow-privileged".into(),
            // Most clusters run no kube-proxy to take it to a webhook's Service.
            "--enable-aggregator-routing".into(),
            "--kubelet-preferred-address-types=InternalIP".into(),
            "--service-account-issuer=https://kubernetes.default.svc".into(),
            path_flag("service-account-key-file", &pki.token_public_key),
            path_flag("service-account-signing-key-file", &pki.token_signing_key),
            path_flag("client-ca-file", &pki.authority),
            path_flag("tls-cert-file", &pki.server.certificate),
            path_flag("tls-private-key-file", &pki.server.key),
            path_flag("kubelet-client-certificate", &pki.admin.certificate),
            path_flag("kubelet-client-key", &pki.admin.key),
        ];
        if self.forwarder.is_some() {
            flags.push(format!("--advertise-address={ISOLATED_ADDRESS}"));
        } else {
            flags.push("--bind-address=127.0.0.1".into());
            flags.push("--advertise-address=127.0.0.1".into());
            // An endpoint may not be a loopback address.
            flags.push("--endpoint-reconciler-type=none".into());
        }
        flags
    }

    fn controller_manager_flags(&self, state: &StateDir) -> Vec<String> {
        let mut flags = self.client_flags();
        flags.extend([
            path_flag("service-account-private-key-file", &self.pki.token_signing_key),
            path_flag("root-ca-file", &self.pki.authority),
            // The default would be created under /usr.
            path_flag("flex-volume-plugin-dir", &state.path().join("volume-plugins")),
        ]);
        flags
    }

    /// What the controller manager and the scheduler have in common.
    fn client_flags(&self) -> Vec<String> {
        vec![
            path_flag("kubeconfig", &self.inner_kubeconfig),
            "--leader-elect=false".into(),
            "--secure-port=0".into(),
            "--kube-api-qps=500".into(),
            "--kube-api-burst=1000".into(),
        ]
    }
}

fn etcd_flags(ports: &Ports, state: &StateDir) -> Vec<String> {
    let client_url = format!("http://127.0.0.1:{}", ports.etcd.number());
    let peer_url = format!("http://127.0.0.1:{}", ports.etcd_peer.number());
    vec![
        path_flag("data-dir", &state.path().join("etcd")),
        format!("--listen-client-urls={client_url}"),
        format!("--advertise-client-urls={client_url}"),
        format!("--listen-peer-urls={peer_url}"),
        format!("--initial-advertise-peer-urls={peer_url}"),
        format!("--initial-cluster=default={peer_url}"),
        // The data is thrown away, so waiting for the disk buys nothing.
        "--unsafe-no-fsync".into(),
    ]
}

fn admin_kubeconfig(pki: &Pki, port: u16, state: &StateDir) -> Result<PathBuf> {
    let server = format!("https://127.0.0.1:{port}");
    let cluster = json!({"server": server, "certificate-authority": pki.authority});
    let user = json!({"client-certificate": pki.admin.certificate, "client-key": pki.admin.key});
    let path = state.fresh_path("kubeconfig");
    kubeconfig::write(&path, &cluster, &user)?;
    Ok(path)
}

pub(crate) fn path_flag(name: &str, path: &Path) -> String {
    format!("--{name}={}", path.display())
}
