//! A load balancer and its clients, for a cluster without kube-proxy: steady HTTP requests to a
//! Service's ready endpoints in turn, with no retry.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, Read, Write};
use std::net::{IpAddr, TcpStream};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, mpsc};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use serde_json::{Value, json};

use crate::{App, Namespace, eventually, forwarder};

const PORT: u16 = 8080;
const HOLD_PORT: u16 = 8081;
const REQUEST_INTERVAL: Duration = Duration::from_millis(20);

/// Fewer than the nine connections that busybox's httpd lets wait, so that a pod short of cpu
/// delays requests and loses none.
const CLIENTS: usize = 4;

/// Endpoints are followed with this much delay, as a real proxy follows them with some.
const ENDPOINTS_LAG: Duration = Duration::from_millis(200);

/// Long, so that a busy machine does not pass for a dead pod.
const PATIENCE: Duration = Duration::from_mins(1);

#[derive(Default)]
pub struct Tally {
    pub sent: usize,
    /// When the requests that failed were sent, by where they went and what happened.
    failures: BTreeMap<String, Vec<Duration>>,
}

impl Tally {
    fn take_turn(&mut self) -> usize {
        self.sent += 1;
        self.sent - 1
    }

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
    /// A web server that takes 3 s to start, with a readiness probe and a preStop of 2 s.
    ///
    /// It then serves on until [`Traffic`] has let go of it. No fixed time would do, because on a
    /// busy machine endpoints lag by many seconds.
    pub fn web_server(self) -> Self {
        const ESTABLISHED: &str = "01";
        let is_held = format!("grep -qs ':{HOLD_PORT:04X} [^ ]* {ESTABLISHED} ' /proc/net/tcp*");
        let script = format!(
            "trap \"while {is_held}; do sleep 0.2; done; exit\" TERM; \
             nc -ll -p {HOLD_PORT} -e cat & \
             sleep 3; echo ok >/tmp/index.html; httpd -p {PORT} -h /tmp"
        );
        let seconds = PATIENCE.as_secs();
        self.running(&script)
            .resources(json!({"requests": {"cpu": "50m", "memory": "8Mi"}}))
            .pod(json!({"terminationGracePeriodSeconds": seconds}))
            .container(json!({
                "readinessProbe": {"httpGet": {"port": PORT}, "periodSeconds": 1, "timeoutSeconds": seconds},
                "lifecycle": {"preStop": {"sleep": {"seconds": 2}}},
            }))
    }
}

/// A ready pod. It is held until it is no endpoint and its last request is answered.
struct Backend {
    address: IpAddr,
    /// A pod that refuses this is sent requests all the same: they are what counts.
    _hold: Option<TcpStream>,
}

/// The Service's ready pods, as last seen.
#[derive(Default)]
struct Backends(Mutex<Vec<Arc<Backend>>>);

impl Backends {
    fn now(&self) -> Vec<Arc<Backend>> {
        self.0.lock().expect("no holder panics").clone()
    }

    fn set(&self, addresses: Vec<IpAddr>) {
        let known = self.now();
        let backends = addresses.into_iter().map(|address| {
            let held = known.iter().find(|backend| backend.address == address).cloned();
            held.unwrap_or_else(|| {
                Arc::new(Backend { address, _hold: connect(address, HOLD_PORT).ok() })
            })
        });
        let backends = backends.collect();
        *self.0.lock().expect("no holder panics") = backends;
    }

    fn serve(&self, turn: usize) -> Result<(), String> {
        let backend = {
            let ready = self.now();
            ready.get(turn % ready.len().max(1)).cloned().ok_or("no ready endpoint")?
        };
        request(backend.address).map_err(|error| format!("{}: {error}", backend.address))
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
        let network =
            here.cluster.control_plane().and_then(|plane| plane.sandbox.network_namespace());
        let network =
            File::open(network.expect("the harness started the nodes")).expect("the cluster runs");
        let is_stopped = Arc::new(AtomicBool::new(false));
        let (stop, (sightings, sighted)) = (Arc::clone(&is_stopped), mpsc::channel());
        // The API server is on the machine's network, and the pods are on the cluster's.
        let follower = thread::spawn(move || {
            while !stop.load(Ordering::Relaxed) {
                let latest = ready_endpoints(&api.get(&slices));
                thread::sleep(ENDPOINTS_LAG);
                sightings.send(latest).expect("the sender outlives the follower");
            }
        });
        let (stop, (flowing, flows)) = (Arc::clone(&is_stopped), mpsc::channel());
        let sender = thread::spawn(move || {
            forwarder::enter(&network).expect("its network can be entered");
            let backends = Backends::default();
            backends.set(first);
            flowing.send(()).expect("it is waited for");
            let tally = thread::scope(|scope| {
                scope.spawn(|| sighted.into_iter().for_each(|latest| backends.set(latest)));
                send_until(&stop, &backends)
            });
            follower.join().expect("the endpoints were followed to the end");
            tally
        });
        flows.recv().expect("requests flow");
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

fn ready_endpoints(slices: &Value) -> Vec<IpAddr> {
    let slices = slices["items"].as_array().into_iter().flatten();
    let endpoints = slices.filter_map(|slice| slice["endpoints"].as_array()).flatten();
    let ready = endpoints.filter(|endpoint| endpoint["conditions"]["ready"] == true);
    ready.filter_map(|endpoint| endpoint["addresses"][0].as_str()?.parse().ok()).collect()
}

/// Clients that have fallen behind catch up.
fn send_until(stop: &AtomicBool, backends: &Backends) -> Tally {
    let (started, tally) = (Instant::now(), Mutex::new(Tally::default()));
    let tallied = || tally.lock().expect("no holder panics");
    let client = || {
        while !stop.load(Ordering::Relaxed) {
            let turn = tallied().take_turn();
            let due = REQUEST_INTERVAL * u32::try_from(turn).expect("no test runs for years");
            thread::sleep(due.saturating_sub(started.elapsed()));
            let sent_at = started.elapsed();
            if let Err(cause) = backends.serve(turn) {
                tallied().failures.entry(cause).or_default().push(sent_at);
            }
        }
    };
    thread::scope(|scope| (0..CLIENTS).for_each(|_| drop(scope.spawn(client))));
    tally.into_inner().expect("no holder panics")
}

fn connect(address: IpAddr, port: u16) -> io::Result<TcpStream> {
    TcpStream::connect_timeout(&(address, port).into(), PATIENCE)
}

fn request(address: IpAddr) -> io::Result<()> {
    let (mut stream, mut reply) = (connect(address, PORT)?, String::new());
    stream.set_read_timeout(Some(PATIENCE))?;
    stream.write_all(b"GET / HTTP/1.0\r\n\r\n")?;
    stream.read_to_string(&mut reply)?;
    if reply.ends_with("ok\n") {
        Ok(())
    } else {
        Err(io::Error::other(format!("the reply was {reply:?}")))
    }
}
