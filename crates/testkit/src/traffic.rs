//! Steady HTTP requests to a Service's cluster IP, through the real kube-proxy.
//!
//! The load is open-loop: each request is sent on time on a new connection, whatever became of the
//! earlier ones, and is never retried. Time in which the sender does not run, as on a virtual machine
//! that is paused, is not held against the server.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io;
use std::net::SocketAddr;
use std::pin::pin;
use std::sync::mpsc;
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use serde_json::{Value, json};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::sync::oneshot;
use tokio::task::JoinSet;
use tokio::time::{MissedTickBehavior, interval, sleep, timeout};

use crate::{App, Namespace, Permit, Semaphore, forwarder};

const PORT: u16 = 8080;
const REQUEST_INTERVAL: Duration = Duration::from_millis(20);
const REQUEST_TIMEOUT_SECONDS: usize = 5;
const FIRST_ANSWER_TIMEOUT: Duration = Duration::from_mins(2);

/// Requests do not slow down when the machine is busy, so too many streams would take all of it.
static STREAMS: Semaphore = Semaphore::new(8);

#[derive(Default)]
pub struct TrafficReport {
    pub sent: usize,
    /// When the requests that failed were sent, by what happened.
    failures: BTreeMap<String, Vec<Duration>>,
    /// The kernel's entries for connections that never finished, which show where each was sent.
    unfinished: Vec<String>,
}

impl TrafficReport {
    pub fn failed(&self) -> usize {
        self.failures.values().map(Vec::len).sum()
    }

    #[track_caller]
    pub fn assert_all_served(&self, at_least: usize) {
        let describe = |(cause, times): (&String, &Vec<Duration>)| {
            let (first, last) = (times.iter().min().unwrap(), times.iter().max().unwrap());
            format!("{} from {first:.1?} to {last:.1?}: {cause}", times.len())
        };
        let causes: Vec<_> = self.failures.iter().map(describe).collect();
        let Self { sent, unfinished, .. } = self;
        assert!(
            causes.is_empty(),
            "of {sent} requests, these failed: {causes:#?}\n{unfinished:#?}"
        );
        assert!(self.sent >= at_least, "only {} requests were sent", self.sent);
    }
}

/// Fifty requests a second to one app, until it is stopped or dropped.
pub struct Traffic {
    stop: oneshot::Sender<()>,
    sender: JoinHandle<TrafficReport>,
    _permit: Permit,
}

impl App {
    /// A web server that takes 3 s to start and has a readiness probe. It has no preStop hook, and
    /// exits at once on SIGTERM.
    pub fn web_server(self) -> Self {
        let probe = json!({"httpGet": {"port": PORT}, "periodSeconds": 1, "timeoutSeconds": 5});
        self.running(&format!("sleep 3; echo ok >/tmp/index.html; httpd -p {PORT} -h /tmp"))
            .resources(json!({"requests": {"cpu": "50m", "memory": "8Mi"}}))
            .container(json!({"readinessProbe": probe}))
    }

    /// It serves on for that long after it is told to stop.
    pub fn pre_stop(self, seconds: u32) -> Self {
        self.pod(json!({"terminationGracePeriodSeconds": seconds + 1}))
            .container(json!({"lifecycle": {"preStop": {"sleep": {"seconds": seconds}}}}))
    }

    /// The manifest of a Service that selects the app's pods.
    pub fn service(&self) -> Value {
        let spec = json!({"selector": {"app": self.name}, "ports": [{"port": PORT}]});
        json!({"apiVersion": "v1", "kind": "Service", "metadata": {"name": self.name}, "spec": spec})
    }
}

impl Traffic {
    /// Starts the cluster's kube-proxy and makes a Service for the [`App::web_server`], unless they
    /// are there. Returns once requests flow.
    pub fn start(here: &Namespace, app: &App) -> Self {
        let [traffic] = Self::start_each(here, [app]);
        traffic
    }

    /// For a test with several apps, which must not start their streams one by one.
    pub fn start_each<const N: usize>(here: &Namespace, apps: [&App; N]) -> [Self; N] {
        let mut permits = STREAMS.acquire::<N>().into_iter();
        apps.map(|app| Self::start_with(here, app, permits.next().expect("each has one")))
    }

    fn start_with(here: &Namespace, app: &App, permit: Permit) -> Self {
        here.cluster.ensure_kube_proxy();
        let service = here.cluster.api().try_get(&here.path("Service", &app.name));
        let service = service.unwrap_or_else(|| here.add("Service", &app.name, app.service()));
        let ip = service["spec"]["clusterIP"].as_str().and_then(|ip| ip.parse().ok());
        let address = SocketAddr::new(ip.expect("the Service has a cluster IP"), PORT);

        let network =
            here.cluster.control_plane().and_then(|plane| plane.sandbox.network_namespace());
        let network =
            File::open(network.expect("the harness started the nodes")).expect("the cluster runs");
        let ((stop, stopped), (flowing, flows)) = (oneshot::channel(), mpsc::channel());
        let sender = thread::spawn(move || {
            forwarder::enter(&network).expect("its network can be entered");
            let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
            runtime.expect("a runtime starts").block_on(async {
                let answered = timeout(FIRST_ANSWER_TIMEOUT, first_answer(address)).await;
                answered.expect("the Service answers");
                flowing.send(()).expect("it is waited for");
                send_until(stopped, address).await
            })
        });
        flows.recv().expect("requests flow");
        Self { stop, sender, _permit: permit }
    }

    /// Waits for the requests that are under way.
    pub fn stop(self) -> TrafficReport {
        drop(self.stop);
        self.sender.join().expect("the requests were sent")
    }
}

/// A connection that is opened before kube-proxy has a rule for it is never answered.
async fn first_answer(address: SocketAddr) {
    while !matches!(timeout(Duration::from_secs(1), request(address)).await, Ok(Ok(()))) {
        sleep(Duration::from_millis(100)).await;
    }
}

async fn send_until(mut stopped: oneshot::Receiver<()>, address: SocketAddr) -> TrafficReport {
    let (started, mut ticks, mut requests) =
        (Instant::now(), interval(REQUEST_INTERVAL), JoinSet::new());
    // Catching up in one burst would overflow the server's backlog of nine connections.
    ticks.set_missed_tick_behavior(MissedTickBehavior::Skip);
    loop {
        tokio::select! {
            _ = &mut stopped => break,
            _ = ticks.tick() => {}
        }
        let sent_at = started.elapsed();
        requests.spawn(async move { (sent_at, in_time(request(address)).await) });
    }
    let mut report = TrafficReport { sent: requests.len(), ..TrafficReport::default() };
    for (sent_at, outcome) in requests.join_all().await {
        if let Err(error) = outcome {
            report.failures.entry(error.to_string()).or_default().push(sent_at);
        }
    }
    report.unfinished = unfinished_connections(address);
    report
}

fn unfinished_connections(address: SocketAddr) -> Vec<String> {
    let table = fs::read_to_string("/proc/thread-self/net/nf_conntrack").unwrap_or_default();
    let destination = format!(" dst={} ", address.ip());
    let entries = table.lines().filter(|it| it.contains(&destination) && !it.contains("TIME_WAIT"));
    entries.take(10).map(str::to_owned).collect()
}

/// Waits a second at a time, so that a pause of the sender uses up only one of them.
async fn in_time(request: impl Future<Output = io::Result<()>>) -> io::Result<()> {
    let mut request = pin!(request);
    for _ in 0..REQUEST_TIMEOUT_SECONDS {
        if let Ok(outcome) = timeout(Duration::from_secs(1), &mut request).await {
            return outcome;
        }
    }
    Err(io::ErrorKind::TimedOut.into())
}

async fn request(address: SocketAddr) -> io::Result<()> {
    let (mut stream, mut reply) = (TcpStream::connect(address).await?, String::new());
    stream.write_all(b"GET / HTTP/1.0\r\n\r\n").await?;
    stream.read_to_string(&mut reply).await?;
    if reply.ends_with("ok\n") {
        Ok(())
    } else {
        Err(io::Error::other(format!("the reply was {reply:?}")))
    }
}

#[cfg(test)]
mod tests {
    use std::future::pending;

    use tokio::time::{self, advance};

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_request_without_an_answer_fails_after_five_seconds() {
        let started = time::Instant::now();
        assert_eq!(in_time(pending()).await.unwrap_err().kind(), io::ErrorKind::TimedOut);
        assert_eq!(started.elapsed().as_secs(), 5);
    }

    #[tokio::test(start_paused = true)]
    async fn a_pause_of_the_sender_fails_no_request() {
        let exchange = async {
            advance(Duration::from_mins(1)).await;
            sleep(REQUEST_INTERVAL).await;
            Ok(())
        };
        in_time(exchange).await.unwrap();
    }
}
