//! A headless Chromium with no network, driven through the pipe of its developer tools.

use std::io::{BufRead, BufReader, Write};
use std::path::Path;
use std::process::{Child, ChildStdin, Command, Stdio};
use std::sync::mpsc::{self, Receiver};
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result};
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::command::{CommandExt, find_in, path_folders};

/// Generous, as many tests share few cores. Only a failing test waits this long.
const TIMEOUT: Duration = Duration::from_mins(4);

const FLAGS: [&str; 9] = [
    "--headless",
    "--remote-debugging-pipe",
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--disable-dev-shm-usage",
];

/// One tab. Chromium ends when this is dropped, or when the test's process does.
pub struct Browser {
    process: Child,
    commands: Option<ChildStdin>,
    messages: Receiver<Value>,
    last_id: u64,
    session: Option<String>,
    /// Since the page was opened.
    events: Vec<Value>,
    _profile: TempDir,
}

impl Browser {
    /// The error says what this machine lacks.
    pub fn start() -> Result<Self> {
        let names = ["chromium", "chromium-browser", "google-chrome"];
        let program = names.into_iter().find_map(|name| find_in(path_folders(), name).next());
        let program = program.context("chromium is not on PATH")?;
        let is_root = Command::new("id").arg("-u").run()?.trim() == "0";
        let without_network = || {
            let mut unshare = Command::new("unshare");
            unshare.arg("--net").args((!is_root).then_some("--map-current-user"));
            unshare
        };
        without_network().arg("true").run().context("it needs a network namespace")?;

        let profile = tempfile::tempdir()?;
        let mut process = without_network()
            // Chromium reads commands from descriptor 3, and answers on 4.
            .args(["sh", "-c", r#"exec "$@" 3<&0 4>&1 </dev/null >/dev/null 2>&1"#, "sh"])
            .arg(program)
            .args(FLAGS)
            .args(is_root.then_some("--no-sandbox"))
            .arg(format!("--user-data-dir={}", profile.path().display()))
            .env("HOME", profile.path())
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()?;
        let answers = BufReader::new(process.stdout.take().context("stdout is piped")?);
        let (sender, messages) = mpsc::channel();
        thread::spawn(move || {
            let parsed = answers.split(0).map_while(|it| serde_json::from_slice(&it.ok()?).ok());
            parsed.map(|message| sender.send(message)).take_while(Result::is_ok).for_each(drop);
        });
        let mut browser = Self {
            commands: process.stdin.take(),
            process,
            messages,
            last_id: 0,
            session: None,
            events: Vec::new(),
            _profile: profile,
        };
        let tab = browser.call("Target.createTarget", &json!({"url": "about:blank"}));
        let tab = json!({"targetId": tab["targetId"], "flatten": true});
        let attached = browser.call("Target.attachToTarget", &tab);
        browser.session = attached["sessionId"].as_str().map(str::to_owned);
        for domain in ["Page", "Network", "Log", "Runtime"] {
            browser.call(&format!("{domain}.enable"), &json!({}));
        }
        Ok(browser)
    }

    /// Loads the file, and waits until it has loaded.
    pub fn open(&mut self, file: &Path) {
        self.events.clear();
        let url = format!("file://{}", file.display());
        self.call("Page.navigate", &json!({"url": url}));
        let is_loaded = format!("location.href == {url:?} && document.readyState == 'complete'");
        crate::eventually("the page to load", TIMEOUT, || {
            // It fails while the old document gives way to the new.
            let reply = self.ask("Runtime.evaluate", &json!({"expression": is_loaded}));
            (reply["result"]["result"]["value"] == true).then_some(())
        });
    }

    /// `media` is `screen` or `print`, and `scheme` is `light` or `dark`.
    pub fn emulate(&mut self, width: u32, media: &str, scheme: &str) {
        let size = json!({"width": width, "height": 800, "deviceScaleFactor": 1, "mobile": false});
        self.call("Emulation.setDeviceMetricsOverride", &size);
        let features = [json!({"name": "prefers-color-scheme", "value": scheme})];
        self.call("Emulation.setEmulatedMedia", &json!({"media": media, "features": features}));
    }

    /// The value of a JavaScript expression in the page.
    #[track_caller]
    pub fn evaluate(&mut self, expression: &str) -> Value {
        let question = json!({"expression": expression, "returnByValue": true});
        let mut answer = self.call("Runtime.evaluate", &question);
        assert!(answer["exceptionDetails"].is_null(), "{expression}: {answer}");
        answer["result"]["value"].take()
    }

    /// The URLs that the page has asked for, its own included.
    pub fn requests(&self) -> Vec<&str> {
        let sent = self.events.iter().filter(|it| it["method"] == "Network.requestWillBeSent");
        sent.filter_map(|event| event["params"]["request"]["url"].as_str()).collect()
    }

    /// All that the page has written to the console, such as what its policy refused.
    pub fn console(&self) -> Vec<&Value> {
        let methods = ["Log.entryAdded", "Runtime.consoleAPICalled", "Runtime.exceptionThrown"];
        self.events.iter().filter(|event| methods.iter().any(|it| event["method"] == *it)).collect()
    }

    #[track_caller]
    fn call(&mut self, method: &str, parameters: &Value) -> Value {
        let mut reply = self.ask(method, parameters);
        assert!(reply["error"].is_null(), "{method}: {reply}");
        reply["result"].take()
    }

    fn ask(&mut self, method: &str, parameters: &Value) -> Value {
        self.last_id += 1;
        let mut command = json!({"id": self.last_id, "method": method, "params": parameters});
        if let Some(session) = &self.session {
            command["sessionId"] = session.as_str().into();
        }
        let pipe = self.commands.as_mut().expect("the pipe is open until the drop");
        pipe.write_all(format!("{command}\0").as_bytes()).expect("Chromium is running");
        loop {
            let message = self.messages.recv_timeout(TIMEOUT);
            let message = message.unwrap_or_else(|why| panic!("no reply to {method}: {why}"));
            if message["id"] == self.last_id {
                return message;
            }
            self.events.push(message);
        }
    }
}

impl Drop for Browser {
    fn drop(&mut self) {
        // Chromium shuts down when its pipe closes, and then closes the other.
        self.commands = None;
        while self.messages.recv_timeout(Duration::from_secs(10)).is_ok() {}
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}
