//! Hands over to the `refit` beside it, so that one install also gives `kubectl refit`.

use std::process::{Command, ExitCode};
use std::{env, io};

fn main() -> ExitCode {
    let name = format!("refit{}", env::consts::EXE_SUFFIX);
    let refit =
        env::current_exe().and_then(std::fs::canonicalize).map(|own| own.with_file_name(name));
    let ran = refit.and_then(|refit| hand_over(Command::new(refit).args(env::args_os().skip(1))));
    ran.unwrap_or_else(|error| {
        anstream::eprintln!(
            "error: cannot run refit, which must be in the same folder as kubectl-refit: {error}"
        );
        ExitCode::FAILURE
    })
}

#[cfg(unix)]
fn hand_over(refit: &mut Command) -> io::Result<ExitCode> {
    use std::os::unix::process::CommandExt;

    Err(refit.arg0("kubectl-refit").exec())
}

#[cfg(not(unix))]
fn hand_over(refit: &mut Command) -> io::Result<ExitCode> {
    let code = refit.status()?.code().and_then(|code| u8::try_from(code).ok());
    Ok(code.map_or(ExitCode::FAILURE, ExitCode::from))
}
