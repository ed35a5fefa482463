//! Runs extra programs in a cluster's namespaces, and stops or restarts its control plane.

use std::io::{self, Read, Write};
use std::net::{Ipv4Addr, TcpStream};
use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{fs, thread};

use serde_json::json;

use crate::control_plane::ControlPlane;
use crate::sandbox::Daemon;
use crate::{Api, Cluster, Component, eventually, forwarder, kubeconfig};

const TIMEOUT: Duration = Duration::from_mins(2);

/// It is killed when dropped, or with its cluster.
pub struct HostedProcess {
    daemon: Daemon,
    log: PathBuf,
}

impl Cluster {
    fn plane(&self) -> &ControlPlane {
        self.control_plane().expect("the harness started the cluster")
    }

    /// Runs a program where the API server can reach it on loopback, with an administrator's
    /// `KUBECONFIG`.
    pub fn host(&self, program: &Path, arguments: &[&str]) -> HostedProcess {
        let (mut command, log) =
            (self.plane().sandbox.command(program), self.state().fresh_path("hosted"));
        command
            .args(arguments)
            .env("KUBECONFIG", &self.plane().inner_kubeconfig)
            .env("GCE_METADATA_HOST", "127.0.0.1:0")
            .env("AWS_EC2_METADATA_DISABLED", "true");
        HostedProcess {
            daemon: Daemon::spawn("hosted", &mut command, log.clone()).expect("the process starts"),
            log,
        }
    }

    /// For an HTTPS server on loopback beside a cluster without nodes, whatever its certificate.
    pub fn client_of(&self, port: u16, token: Option<&str>) -> Api {
        let path = self.state().fresh_path("kubeconfig");
        let server = json!({"server": format!("https://127.0.0.1:{port}"), "insecure-skip-tls-verify": true});
        let written = kubeconfig::write(&path, &server, &json!({"token": token}));
        written.and_then(|()| Api::connect(&path)).expect("a client can be made")
    }

    /// The whole reply to a `GET` on the cluster's own loopback address.
    pub fn fetch(&self, port: u16, path: &str) -> Option<String> {
        let exchange = || {
            let (mut stream, mut reply) =
                (TcpStream::connect((Ipv4Addr::LOCALHOST, port))?, String::new());
            write!(stream, "GET {path} HTTP/1.0\r\n\r\n")?;
            stream.read_to_string(&mut reply).map(|_| reply)
        };
        self.in_its_network(exchange).ok()
    }

    /// Sockets that `open` makes stay in the network of a cluster with nodes.
    pub(crate) fn in_its_network<T: Send>(
        &self,
        open: impl FnOnce() -> io::Result<T> + Send,
    ) -> io::Result<T> {
        let path = self.plane().sandbox.network_namespace().ok_or(io::ErrorKind::Unsupported)?;
        let network = fs::File::open(path)?;
        let entered = || forwarder::enter(&network).and_then(|()| open());
        thread::scope(|scope| scope.spawn(entered).join().expect("it does not panic"))
    }

    /// A signal such as `STOP` or `CONT`, for a part of the control plane.
    pub fn signal(&self, component: Component, name: &str) {
        self.plane()
            .sandbox
            .daemon(component)
            .expect("it runs")
            .signal(name)
            .expect("it takes signals");
    }

    /// Kills the first API server, and starts another after the `outage`. The new one runs until the
    /// result is dropped.
    pub fn restart_api_server(&self, outage: Duration) -> HostedProcess {
        self.signal(Component::ApiServer, "KILL");
        thread::sleep(outage);
        let (plane, log) = (self.plane(), self.log(Component::ApiServer));
        // A process that was killed keeps its port until it has ended.
        eventually("the API server to end", TIMEOUT, || {
            plane.api.send("GET", "/livez", "text/plain", None).err()
        });
        let mut command = plane
            .command(Component::ApiServer, &plane.api_server_flags())
            .expect("it is installed");
        let mut daemon = Daemon::spawn(Component::ApiServer.program(), &mut command, log.clone())
            .expect("it starts");
        daemon.wait_until(|| plane.api.probe("/readyz").is_some()).expect("it comes back");
        HostedProcess { daemon, log }
    }
}

impl HostedProcess {
    pub fn log(&self) -> String {
        fs::read_to_string(&self.log).unwrap_or_default()
    }

    pub fn signal(&self, name: &str) {
        self.daemon.signal(name).expect("it is running");
    }

    /// Returns once it has ended of the signal.
    pub fn end(&mut self, signal: &str) {
        self.signal(signal);
        eventually("the process to end", TIMEOUT, || self.daemon.exit());
    }
}

impl Drop for HostedProcess {
    fn drop(&mut self) {
        if self.daemon.exit().is_none() {
            let _ = self.daemon.signal("KILL");
        }
    }
}
