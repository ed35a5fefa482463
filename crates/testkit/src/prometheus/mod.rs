//! A real Prometheus or VictoriaMetrics, which starts with a generated history.

mod gateway;
mod history;
mod in_cluster;

pub use gateway::{Answer, Gateway, Query};
pub use history::History;

use std::fs;
use std::io::{Read, Write};
use std::net::{Ipv4Addr, TcpStream};
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::{Value, json};

use crate::command::CommandExt;
use crate::control_plane::path_flag;
use crate::forwarder::Forwarder;
use crate::sandbox::{Daemon, Sandbox};
use crate::state_dir::StateDir;
use crate::{free_port, tools};

/// It ends when this is dropped or the process ends.
pub struct Prometheus {
    /// On the caller's loopback address.
    port: u16,
    server: Daemon,
    /// Holds its configuration and its data.
    folder: PathBuf,
    _host: Host,
}

enum Host {
    Loopback { _sandbox: Sandbox, _state: StateDir },
    Cluster { _forwarder: Forwarder },
}

impl Prometheus {
    /// On loopback, with nothing to scrape. It is installed on first use.
    pub fn start(history: &History) -> Result<Self> {
        Self::with_flags(history, &[])
    }

    pub fn with_flags(history: &History, flags: &[&str]) -> Result<Self> {
        Self::on_loopback("/-/ready", |sandbox, folder, address| {
            let mut command = prepare(sandbox, folder, history, &json!({}))?;
            command.arg(format!("--web.listen-address={address}")).args(flags);
            Ok(command)
        })
    }

    /// The single-node VictoriaMetrics.
    pub fn victoria_metrics(history: &History) -> Result<Self> {
        let server = Self::on_loopback("/health", |sandbox, folder, address| {
            let mut command = sandbox.command(tools::victoria_metrics()?);
            command.arg(path_flag("storageDataPath", &folder.join("data")));
            command.args([&format!("--httpListenAddr={address}"), "--retentionPeriod=10y"]);
            Ok(command)
        })?;
        // It takes timestamps this small for seconds.
        exchange(server.port, "POST", "/api/v1/import/prometheus", &history.text)?;
        exchange(server.port, "GET", "/internal/force_flush", "")?;
        Ok(server)
    }

    fn on_loopback(
        ready_path: &str,
        command: impl FnOnce(&Sandbox, &Path, &str) -> Result<Command>,
    ) -> Result<Self> {
        let (state, port) = (StateDir::create()?, free_port());
        let (sandbox, folder) = (Sandbox::process_group(&state)?, state.path().to_owned());
        let mut command = command(&sandbox, &folder, &format!("127.0.0.1:{port}"))?;
        let server = launch(&mut command, &folder, port, ready_path)?;
        let host = Host::Loopback { _sandbox: sandbox, _state: state };
        Ok(Self { port, server, folder, _host: host })
    }

    pub fn url(&self) -> String {
        format!("http://127.0.0.1:{}", self.port)
    }

    /// The `result` of an instant query.
    #[track_caller]
    pub fn query(&self, query: &str) -> Value {
        let path = format!("/api/v1/query?query={}", utf8_percent_encode(query, NON_ALPHANUMERIC));
        let reply = exchange(self.port, "GET", &path, "").expect("Prometheus answers");
        serde_json::from_str::<Value>(&reply).expect("it answers in JSON")["data"]["result"].take()
    }

    /// The cpu time that it has used since its start.
    #[track_caller]
    pub fn cpu_seconds(&self) -> f64 {
        let metrics = exchange(self.port, "GET", "/metrics", "").expect("Prometheus answers");
        let value = metrics.lines().find_map(|it| it.strip_prefix("process_cpu_seconds_total "));
        value.and_then(|value| value.parse().ok()).expect("it reports its cpu time")
    }

    /// A signal such as `STOP` or `CONT`.
    #[track_caller]
    pub fn signal(&self, name: &str) {
        self.server.signal(name).expect("it is running");
    }
}

/// Writes its configuration and its blocks, and returns the command that serves them.
fn prepare(sandbox: &Sandbox, folder: &Path, history: &History, config: &Value) -> Result<Command> {
    let (data, config_file) = (folder.join("data"), folder.join("prometheus.yaml"));
    fs::create_dir_all(&data)?;
    fs::write(&config_file, config.to_string())?;
    if !history.text.is_empty() {
        let input = folder.join("history.om");
        writeln!(fs::File::create(&input)?, "{}# EOF", history.text)?;
        let mut backfill = Command::new(tools::prometheus("promtool")?);
        // promtool reads its whole input once for each block, so long blocks are far quicker.
        backfill.args(["tsdb", "create-blocks-from", "openmetrics", "--max-block-duration=8760h"]);
        backfill.arg(&input).arg(&data).env("GOGC", "400").run()?;
        fs::remove_file(input)?;
    }
    let mut command = sandbox.command(tools::prometheus("prometheus")?);
    command.args([path_flag("config.file", &config_file), path_flag("storage.tsdb.path", &data)]);
    command.arg("--storage.tsdb.retention.time=10y");
    Ok(command)
}

fn launch(command: &mut Command, folder: &Path, port: u16, ready_path: &str) -> Result<Daemon> {
    let mut server = Daemon::spawn("prometheus", command, folder.join("prometheus.log"))?;
    server.wait_until(|| exchange(port, "GET", ready_path, "").is_ok())?;
    Ok(server)
}

/// The body of a successful reply.
fn exchange(port: u16, method: &str, path: &str, body: &str) -> Result<String> {
    let (mut stream, mut reply) = (TcpStream::connect((Ipv4Addr::LOCALHOST, port))?, String::new());
    let head = format!("{method} {path} HTTP/1.0\r\nContent-Length: {}\r\n\r\n", body.len());
    stream.write_all(head.as_bytes())?;
    stream.write_all(body.as_bytes())?;
    stream.read_to_string(&mut reply)?;
    let (head, body) = reply.split_once("\r\n\r\n").context("the reply is cut off")?;
    ensure!(head.starts_with("HTTP/1.0 2"), "{method} {path} failed: {reply}");
    Ok(body.to_owned())
}
