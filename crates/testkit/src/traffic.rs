//! A load balancer and its clients, for a cluster without kube-proxy: steady HTTP requests to a
//! Service's ready endpoints in turn, with no retry.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use serde_json::{Value, json};

use crate::{App, Namespace, eventually, forwarder};

const PORT: u16 = 8080;
const REQUEST_INTERVAL: Duration = Duration::from_millis(20);

/// Endpoints are followed with this much delay, as a real proxy follows them with some.
const ENDPOINTS_LAG: Duration = Duration::from_millis(200);

/// Long, so that a busy machine does not pass for a dead pod.
const REQUEST_TIMEOUT: Duration = Duration::from_secs(5);

#[derive(Default)]
pub struct Tally {
    pub sent: usize,
    /// When the requests that failed were sent, by where they went and what happened.
    failures: BTreeMap<String, Vec<Duration>>,
}

impl Tally {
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
        assert!(causes.is_empty(), "of {} requests, these failed: {causes:#?}", self.sent);
        assert!(self.sent >= at_least, "only {} requests were sent", self.sent);
    }
}

/// Fifty requests a second to one app, until it is stopped or dropped.
pub struct Traffic {
    is_stopped: Arc<AtomicBool>,
    sender: Option<JoinHandle<Tally>>,
}

impl App {
    /// A web server that takes 3 s to start, with a readiness probe and a preStop of 5 s.
    /// With other tests running, endpoints can lag by over 3 s.
    pub fn web_server(self) -> Self {
        self.running(&format!("sleep 3; echo ok >/tmp/index.html; httpd -p {PORT} -h /tmp"))
            .resources(json!({"requests": {"cpu": "50m", "memory": "8Mi"}}))
            .pod(json!({"terminationGracePeriodSeconds": 10}))
            .container(json!({
                "readinessProbe": {"httpGet": {"port": PORT}, "periodSeconds": 1, "timeoutSeconds": 5},
                "lifecycle": {"preStop": {"sleep": {"seconds": 5}}},
            }))
    }
}

impl Traffic {
    /// Makes a Service for the [`App::web_server`] if it has none, and returns once requests flow.
    pub fn start(here: &Namespace, app: &App) -> Self {
        let api = here.cluster.api().clone();
        if api.try_get(&here.path("Service", &app.name)).is_none() {
            here.add(
                "Service",
                &app.name,
                json!({"spec": {"selector": {"app": app.name}, "ports": [{"port": PORT}]}}),
            );
        }
        let slices = format!(
            "/apis/discovery.k8s.io/v1/namespaces/{}/endpointslices?labelSelector=kubernetes.io/service-name={}",
            here.name, app.name
        );
        let first = eventually("a ready endpoint", Duration::from_mins(2), || {
            Some(ready_endpoints(&api.get(&slices))).filter(|found| !found.is_empty())
        });
        let (endpoints, is_stopped) =
            (Arc::new(Mutex::new(first)), Arc::new(AtomicBool::new(false)));
        let (followed, stop) = (Arc::clone(&endpoints), Arc::clone(&is_stopped));
        let follower = thread::spawn(move || {
            while !stop.load(Ordering::Relaxed) {
                let latest = ready_endpoints(&api.get(&slices));
                thread::sleep(ENDPOINTS_LAG);
                *followed.lock().expect("no holder panics") = latest;
            }
        });

        let network =
            here.cluster.control_plane().and_then(|plane| plane.sandbox.network_namespace());
        let network =
            File::open(network.expect("the harness started the nodes")).expect("the cluster runs");
        let stop = Arc::clone(&is_stopped);
        let sender = thread::spawn(move || {
            forwarder::enter(&network).expect("its network can be entered");
            let tally = send_until(&stop, &endpoints);
            follower.join().expect("the endpoints were followed to the end");
            tally
        });
        Self { is_stopped, sender: Some(sender) }
    }

    pub fn stop(mut self) -> Tally {
        self.is_stopped.store(true, Ordering::Relaxed);
        self.sender.take().and_then(|sender| sender.join().ok()).expect("the requests were sent")
    }
}

impl Drop for Traffic {
    fn drop(&mut self) {
        self.is_stopped.store(true, Ordering::Relaxed);
    }
}

fn ready_endpoints(slices: &Value) -> Vec<SocketAddr> {
    let slices = slices["items"].as_array().into_iter().flatten();
    let endpoints = slices.filter_map(|slice| slice["endpoints"].as_array()).flatten();
    let ready = endpoints.filter(|endpoint| endpoint["conditions"]["ready"] == true);
    ready
        .filter_map(|endpoint| {
            Some(SocketAddr::new(endpoint["addresses"][0].as_str()?.parse().ok()?, PORT))
        })
        .collect()
}

/// Each request has a thread, so that a slow one holds up no other.
fn send_until(stop: &AtomicBool, endpoints: &Mutex<Vec<SocketAddr>>) -> Tally {
    let (started, failures) = (Instant::now(), Mutex::new(BTreeMap::<_, Vec<_>>::new()));
    let (mut sent, mut due) = (0, Duration::ZERO);
    thread::scope(|scope| {
        while !stop.load(Ordering::Relaxed) {
            let ready = endpoints.lock().expect("no holder panics").clone();
            let (target, failures) = (ready.get(sent % ready.len().max(1)).copied(), &failures);
            scope.spawn(move || {
                let cause = match target.map(|target| (target, request(target))) {
                    Some((_, Ok(()))) => return,
                    Some((target, Err(error))) => format!("{target}: {error}"),
                    None => "no ready endpoint".to_owned(),
                };
                failures.lock().expect("no holder panics").entry(cause).or_default().push(due);
            });
            (sent, due) = (sent + 1, due + REQUEST_INTERVAL);
            thread::sleep(due.saturating_sub(started.elapsed()));
        }
    });
    Tally { sent, failures: failures.into_inner().expect("no holder panics") }
}

fn request(target: SocketAddr) -> io::Result<()> {
    let (mut stream, mut reply) =
        (TcpStream::connect_timeout(&target, REQUEST_TIMEOUT)?, String::new());
    stream.set_read_timeout(Some(REQUEST_TIMEOUT))?;
    stream.write_all(b"GET / HTTP/1.0\r\n\r\n")?;
    stream.read_to_string(&mut reply)?;
    if reply.ends_with("ok\n") {
        Ok(())
    } else {
        Err(io::Error::other(format!("the reply was {reply:?}")))
    }
}
