//! What a person sees while an operation runs, on a terminal and in a log.

use std::io::{Read, Write};
use std::process::{Child, Command, Stdio};

use refit_testkit::{App, Namespace};

use crate::fixture::{LARGE, Refit, SMALL};

const CTRL_C: &str = "\x03";
const ERASE_LINE: &str = "\r\x1b[2K";

/// refit on a pseudo-terminal, which util-linux's `script` provides.
struct Terminal {
    script: Child,
    output: Vec<u8>,
}

impl Terminal {
    fn start(here: &Namespace, arguments: &str) -> Self {
        let refit = env!("CARGO_BIN_EXE_refit");
        let command = format!("stty cols 120 rows 40; exec '{refit}' {arguments} -n {}", here.name);
        let script = Command::new("script")
            .args(["--quiet", "--flush", "--command", &command, "/dev/null"])
            .env("KUBECONFIG", here.cluster.kubeconfig())
            .envs([("TERM", "xterm"), ("NO_COLOR", "1"), ("SHELL", "/bin/sh")])
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn();
        Self { script: script.unwrap(), output: Vec::new() }
    }

    /// Reads until the text has appeared that many times.
    fn expect(&mut self, text: &str, times: usize) -> &mut Self {
        let mut chunk = [0; 4096];
        while String::from_utf8_lossy(&self.output).matches(text).count() < times {
            let length = self.script.stdout.as_mut().unwrap().read(&mut chunk).unwrap();
            assert!(length > 0, "no {text:?} in {}", String::from_utf8_lossy(&self.output));
            self.output.extend(&chunk[..length]);
        }
        self
    }

    fn press(&mut self, keys: &str) -> &mut Self {
        self.script.stdin.as_mut().unwrap().write_all(keys.as_bytes()).unwrap();
        self
    }

    /// The lines that are left on the screen at the end.
    fn finish(mut self) -> Vec<String> {
        self.script.stdout.take().unwrap().read_to_end(&mut self.output).unwrap();
        self.script.wait().unwrap();
        let output = String::from_utf8(self.output).unwrap();
        output.lines().map(|line| line.rsplit(ERASE_LINE).next().unwrap().to_owned()).collect()
    }
}

#[test]
fn a_terminal_shows_the_wait_garbles_no_line_and_words_a_rollback_as_one() {
    let (here, app) = (namespace!(), App::new("Deployment", "web"));
    here.deploy(&app);
    let mut terminal =
        Terminal::start(&here, &format!("resize deploy/web {} --soak 2m -v", LARGE.flags()));
    terminal.expect("[y/N] ", 1).press("y\n");
    terminal.expect("s] deployment/web: watch for 2m", 20).press(CTRL_C);
    let screen = terminal.finish();

    let shown = screen.join("\n");
    assert!(screen.iter().any(|line| line.ends_with("? [y/N] y")), "{shown}");
    assert!(shown.contains("request method=GET"), "{shown}");
    assert!(!shown.contains("s] "), "a status line stays or runs into another: {shown}");
    let rollback = shown.split_once("Rolling back: it was interrupted").unwrap().1;
    assert!(rollback.contains("rolling back: deployment/web: put 2 pods back"), "{rollback}");
    assert_eq!(rollback.matches(": back at the old size").count(), 2, "{rollback}");
    assert!(!rollback.contains(": resized") && !rollback.contains("Done"), "{rollback}");
    assert_eq!(screen.last().unwrap(), "Rolled back: it was interrupted");
    here.assert_settled(&app, SMALL);
}

#[test]
fn a_log_gets_a_line_during_a_long_wait_and_no_escape_codes() {
    let (here, app) = (namespace!(), App::new("Deployment", "web").replicas(1));
    here.deploy(&app);
    let run = here.refit(&format!("resize deploy/web {} --soak 30s --yes", LARGE.flags()));
    let log = run.exits(0).to_string();
    let is_reminder =
        |line: &str| line.starts_with("  still waiting after") && line.contains("watch for 30s");
    assert!(log.lines().any(is_reminder), "{log}");
    assert!(!log.contains(['\x1b', '\r']), "{log}");
}
