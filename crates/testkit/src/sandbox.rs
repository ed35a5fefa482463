//! Runs a cluster's processes so that they all end together.
//!
//! A keeper process reads a pipe that only the owner can write to. When the owner drops the
//! sandbox or dies, the pipe closes and the keeper takes every daemon down with it.

use std::ffi::OsStr;
use std::fs::{self, OpenOptions};
use std::net::Ipv4Addr;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use anyhow::{Context, Result, anyhow};

use crate::command::{CommandExt, path_folders, script};
use crate::component::Component;
use crate::state_dir::StateDir;
use crate::wait::poll;

/// Generous, because a daemon that fails is noticed at once and only a hung one waits this long.
const START_TIMEOUT: Duration = Duration::from_mins(5);
const LOG_LINES_SHOWN: usize = 20;

pub(crate) struct Sandbox {
    keeper: Child,
    daemons: Vec<Daemon>,
    /// The keeper's `/proc/PID/ns`, if the sandbox has namespaces of its own.
    namespaces: Option<PathBuf>,
}

/// Dropping it kills the process, but not its descendants.
pub(crate) struct Daemon {
    program: &'static str,
    process: Child,
    log: PathBuf,
}

impl Sandbox {
    /// A process group in the caller's namespaces. This needs no privileges.
    pub(crate) fn process_group(state: &StateDir) -> Result<Self> {
        let keeper = start_keeper(Command::new("sh").args(["-c", "cat; kill -KILL 0"]), state)?;
        Ok(Self { keeper, daemons: Vec::new(), namespaces: None })
    }

    /// New network, PID and mount namespaces, with no route to the outside.
    pub(crate) fn isolated(state: &StateDir) -> Result<Self> {
        let ready = state.path().join("namespaces-ready");
        let mut unshare = Command::new("unshare");
        unshare.args(["--net", "--pid", "--mount-proc", "--kill-child", "sh"]);
        let keeper = start_keeper(unshare.args(script!("init")).arg(&ready), state)?;
        let namespaces = Some(format!("/proc/{}/ns", keeper.id()).into());
        let mut sandbox = Self { keeper, daemons: Vec::new(), namespaces };
        sandbox.wait_until("the namespaces to exist", || ready.exists())?;
        Ok(sandbox)
    }

    pub(crate) fn network_namespace(&self) -> Option<PathBuf> {
        self.namespaces.as_ref().map(|namespaces| namespaces.join("net"))
    }

    /// A command that runs inside, without the caller's proxy settings or other variables.
    pub(crate) fn command(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = match &self.namespaces {
            None => Command::new(program),
            Some(namespaces) => {
                // On a busy machine, pods and the tests' requests get their turn before the daemons.
                let mut nsenter = Command::new("nice");
                nsenter.arg("nsenter");
                for (kind, file) in [("net", "net"), ("mount", "mnt"), ("pid", "pid_for_children")]
                {
                    nsenter.arg(format!("--{kind}={}", namespaces.join(file).display()));
                }
                nsenter.arg(program);
                nsenter
            }
        };
        command.env_clear().env("PATH", std::env::join_paths(path_folders()).unwrap_or_default());
        // The tests are bound by cpu, so Go programs may use more memory to collect garbage less often.
        command.env("GOGC", "300");
        command.stdin(Stdio::null()).in_group(Some(self.keeper.id()));
        command
    }

    /// Makes `address` local to an isolated sandbox.
    pub(crate) fn add_address(&self, busybox: &Path, address: Ipv4Addr) -> Result<()> {
        self.ip(busybox, &["link", "set", "lo", "up"])?;
        self.ip(busybox, &["address", "add", &format!("{address}/32"), "dev", "lo"]).map(drop)
    }

    pub(crate) fn ip(&self, busybox: &Path, args: &[&str]) -> Result<String> {
        self.command(busybox).arg("ip").args(args).run()
    }

    /// Starts a [`Self::command`] that is meant to run until the sandbox ends.
    pub(crate) fn spawn(
        &mut self,
        component: Component,
        command: &mut Command,
        state: &StateDir,
    ) -> Result<()> {
        self.daemons.push(Daemon::spawn(component.program(), command, state.log(component))?);
        Ok(())
    }

    pub(crate) fn daemon(&self, component: Component) -> Option<&Daemon> {
        self.daemons.iter().find(|daemon| daemon.program == component.program())
    }

    /// Waits for a step of the start-up, and gives up as soon as any daemon exits.
    pub(crate) fn wait_until(&mut self, what: &str, mut done: impl FnMut() -> bool) -> Result<()> {
        let outcome =
            poll(START_TIMEOUT, || match self.daemons.iter_mut().find_map(Daemon::exit) {
                Some(error) => Some(Err(error)),
                None => done().then_some(Ok(())),
            });
        let timed_out = || {
            let logs: String = self.daemons.iter().map(Daemon::log_tail).collect();
            Err(anyhow!("timed out after {START_TIMEOUT:?}{logs}"))
        };
        outcome.unwrap_or_else(timed_out).with_context(|| format!("waiting for {what}"))
    }
}

impl Drop for Sandbox {
    fn drop(&mut self) {
        // `wait` closes the keeper's stdin first, which is its signal.
        let _ = self.keeper.wait();
    }
}

fn start_keeper(command: &mut Command, state: &StateDir) -> Result<Child> {
    command.stdin(Stdio::piped()).stdout(state.hold()?).stderr(Stdio::null()).in_group(None);
    command.spawn().with_context(|| format!("cannot run {}", command.get_program().display()))
}

impl Drop for Daemon {
    fn drop(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}

impl Daemon {
    pub(crate) fn spawn(
        program: &'static str,
        command: &mut Command,
        log: PathBuf,
    ) -> Result<Self> {
        let output = OpenOptions::new().create(true).append(true).open(&log)?;
        let process = command.stdout(output.try_clone()?).stderr(output).spawn();
        let process = process.with_context(|| format!("cannot start {program}"))?;
        Ok(Self { program, process, log })
    }

    /// Waits for the daemon's start-up, and gives up as soon as it exits.
    pub(crate) fn wait_until(&mut self, mut done: impl FnMut() -> bool) -> Result<()> {
        let outcome =
            poll(START_TIMEOUT, || self.exit().map(Err).or_else(|| done().then_some(Ok(()))));
        outcome
            .unwrap_or_else(|| Err(anyhow!("timed out after {START_TIMEOUT:?}{}", self.log_tail())))
    }

    /// In an isolated sandbox the signal goes to the child of `nsenter`.
    pub(crate) fn signal(&self, name: &str) -> Result<()> {
        let parent = self.process.id();
        let is_wrapped = fs::read_to_string(format!("/proc/{parent}/comm"))
            .is_ok_and(|name| name == "nsenter\n");
        let target = if is_wrapped {
            fs::read_to_string(format!("/proc/{parent}/task/{parent}/children"))?
        } else {
            parent.to_string()
        };
        Command::new("sh").args(["-c", r#"kill -s "$0" "$1""#, name, target.trim()]).run()?;
        if name == "CONT" {
            // It stops with its child.
            Command::new("sh").args(["-c", r#"kill -s CONT "$0""#, &parent.to_string()]).run()?;
        }
        Ok(())
    }

    pub(crate) fn exit(&mut self) -> Option<anyhow::Error> {
        let status = self.process.try_wait().ok()??;
        Some(anyhow!("{} ended ({status}){}", self.program, self.log_tail()))
    }

    /// Errors quote the log because it is removed with the cluster.
    fn log_tail(&self) -> String {
        let log = fs::read_to_string(&self.log).unwrap_or_default();
        let lines: Vec<_> = log.lines().collect();
        let tail = lines[lines.len().saturating_sub(LOG_LINES_SHOWN)..].join("\n");
        format!("\n--- end of the {} log ---\n{tail}", self.program)
    }
}
