//! moto, an independent imitation of AWS against which to check a client's wire format.

use std::net::{Ipv4Addr, SocketAddr, TcpStream};
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};

use crate::cache::Cache;
use crate::clouds::{aws_env, cache_variable};
use crate::command::CommandExt;
use crate::sandbox::{Daemon, Sandbox};
use crate::state_dir::StateDir;

const VERSION: &str = "5.2.7";

/// A moto server on loopback, which ends when this is dropped or the process ends.
pub struct Moto {
    address: SocketAddr,
    python: PathBuf,
    sandbox: Sandbox,
    _server: Daemon,
    state: StateDir,
}

impl Moto {
    /// Installs moto on first use, which needs `python3` with `venv`.
    pub fn start() -> Result<Self> {
        let venv = Cache::of_user()?.get_or_install(&format!("moto-{VERSION}"), install);
        let python = venv.context("cannot install moto")?.join("bin/python");
        let state = StateDir::create()?;
        let sandbox = Sandbox::process_group(&state)?;
        let address = SocketAddr::from((Ipv4Addr::LOCALHOST, crate::free_port()));
        let mut command = sandbox.command(&python);
        command.args(["-m", "moto.server", "--host", "127.0.0.1", "--port"]);
        command.arg(address.port().to_string()).envs(aws_env(&format!("http://{address}")));
        command.env("MOTO_IAM_LOAD_MANAGED_POLICIES", "true");
        let mut server = Daemon::spawn("moto", &mut command, state.path().join("moto.log"))?;
        server.wait_until(|| TcpStream::connect(address).is_ok())?;
        Ok(Self { address, python, sandbox, _server: server, state })
    }

    /// The variables that aim an AWS SDK at this server, and at nothing else.
    pub fn env(&self) -> Vec<(String, String)> {
        let mut env = aws_env(&format!("http://{}", self.address));
        env.push(cache_variable(self.state.path()));
        env
    }

    /// Runs a script whose boto3 clients talk to this server, and returns what it prints.
    #[track_caller]
    pub fn python(&self, script: &str) -> String {
        match self.sandbox.command(&self.python).envs(self.env()).args(["-c", script]).run() {
            Ok(output) => output.trim().to_owned(),
            Err(error) => panic!("{error:#}"),
        }
    }
}

fn install(target: &Path) -> Result<()> {
    Command::new("python3").args(["-m", "venv"]).arg(target).run()?;
    let mut pip = Command::new(target.join("bin/python"));
    pip.args(["-m", "pip", "install", "--quiet", "--no-compile"]);
    // The `server` extra would bring every service's dependencies, where Flask is enough.
    pip.arg(format!("moto[autoscaling,ec2,eks,iam,sts]=={VERSION}"));
    pip.args(["flask~=3.0", "flask-cors~=6.0"]).run().map(drop)
}
