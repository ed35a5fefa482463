//! Runs the user's `--exec` command.
//!
//! refit never kills it, because a half-applied patch is worse than a slow one. It shares refit's
//! terminal, so that it can ask for a password and gets Ctrl-C as it would in a shell loop.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::fs::{self, File, TryLockError};
use std::path::{Path, PathBuf};
use std::process::{ExitStatus, Stdio};
use std::{env, io};

use futures::FutureExt;
use futures::future::{BoxFuture, Shared};
use tokio::process::Command;

use crate::context::{Context, Failure, poll_until};

/// Resolves when the command ends, to `None` if its status cannot be read.
pub(super) type Exit = Shared<BoxFuture<'static, Option<ExitStatus>>>;

/// The command that a rolling drain runs for each node. It comes only from the command line.
pub struct NodeCommand {
    line: String,
    /// The nodes whose failed or interrupted command is not run again.
    pub(super) skipped: Vec<String>,
    /// By node. A command outlives the step that started it, if that is cancelled.
    running: RefCell<BTreeMap<String, Exit>>,
}

impl NodeCommand {
    pub fn new(line: &str, skipped: &[String]) -> Self {
        Self { line: line.to_owned(), skipped: skipped.to_vec(), running: RefCell::default() }
    }

    /// Call [`Self::forget`] once the outcome is recorded.
    pub(super) fn start(&self, context: &Context<'_>, node: &str) -> io::Result<Exit> {
        let path = lock_path(context, node);
        let terminal = context.api.lend_terminal();
        let mut child = shell(&self.line)
            .env("REFIT_NODE", node)
            .env("REFIT_CONTEXT", context.api.context())
            .stdin(create_locked(&path).map_or_else(|_| Stdio::null(), Stdio::from))
            // Standard output is for refit's result. A pipe would break if refit died.
            .stdout(io::stderr())
            .spawn()?;
        let exit = async move {
            let status = child.wait().await.ok();
            drop(terminal);
            let _ = fs::remove_file(path);
            status
        };
        let exit = exit.boxed().shared();
        self.running.borrow_mut().insert(node.to_owned(), exit.clone());
        Ok(exit)
    }

    pub(super) fn forget(&self, node: &str) {
        self.running.borrow_mut().remove(node);
    }

    pub(super) fn running(&self) -> BTreeMap<String, Exit> {
        self.running.borrow().clone()
    }
}

#[cfg(unix)]
fn shell(line: &str) -> Command {
    let program = env::var_os("SHELL").filter(|shell| !shell.is_empty());
    let mut shell = Command::new(program.unwrap_or_else(|| "/bin/sh".into()));
    // Without the `exit`, the shell may replace itself with a program that drops the lock.
    shell.args(["-c", &format!("{line}\n\nexit")]);
    shell
}

#[cfg(windows)]
fn shell(line: &str) -> Command {
    let mut shell = Command::new(env::var_os("COMSPEC").unwrap_or_else(|| "cmd.exe".into()));
    shell.arg("/C").raw_arg(line);
    shell
}

/// The command's standard input is an empty, locked file. The lock lasts as long as the command,
/// even if refit dies.
fn lock_path(context: &Context<'_>, node: &str) -> PathBuf {
    env::temp_dir().join(format!("refit-{}-{node}.lock", context.id))
}

/// Never opens an existing file, whose contents another user could have chosen.
fn create_locked(path: &Path) -> io::Result<File> {
    let _ = fs::remove_file(path);
    let file = File::create_new(path)?;
    file.try_lock()?;
    Ok(file)
}

/// Waits for a command that an earlier refit on this machine left running.
pub(super) async fn wait_for_orphan(context: &Context<'_>, node: &str) -> Result<(), Failure> {
    let Ok(file) = File::open(lock_path(context, node)) else { return Ok(()) };
    poll_until(async || {
        let is_running = matches!(file.try_lock(), Err(TryLockError::WouldBlock));
        if is_running {
            context.pod_waits(node, "waiting for the command of an earlier run to end".to_owned());
        }
        Ok((!is_running).then_some(()))
    })
    .await
}
