//! A stand-in for the kubelets of one scenario. It runs nothing, and reports what a kubelet would:
//! admission, readiness, in-place resize and graceful deletion.

use std::collections::{BTreeMap, BTreeSet};
use std::net::Ipv4Addr;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use refit_model::Quantity;
use refit_testkit::Api;
use serde_json::{Value, json};

use crate::history::History;
use crate::pod::{Pod, condition, items, quantity, text};

/// How long a container takes to start, to restart and to stop.
const DELAY: Duration = Duration::from_millis(150);
const TICK: Duration = Duration::from_millis(50);

/// What each container uses.
pub(crate) const MEMORY_USE: u64 = 40 << 20;
pub(crate) const RESOURCES: [&str; 2] = ["cpu", "memory"];

pub(crate) struct Kubelets {
    shared: Arc<Shared>,
    thread: Option<JoinHandle<()>>,
}

#[derive(Default)]
struct Shared {
    /// By node, its cpu and memory. A node that is not here yet admits any pod.
    allocatable: Mutex<BTreeMap<String, [Quantity; 2]>>,
    /// The UIDs, names and workloads of the pods whose readiness probe fails.
    failing_probes: Mutex<BTreeSet<String>>,
    has_new_settings: AtomicBool,
    is_stopped: AtomicBool,
}

/// The `resources` of each container, by name.
type Sizes = BTreeMap<String, Value>;

/// A pod that has been admitted.
struct Running {
    node: String,
    address: Ipv4Addr,
    allocated: Sizes,
    applied: Sizes,
    restarts: usize,
    ready_at: Instant,
    stops_at: Option<Instant>,
    /// The generation, readiness and resize condition in its latest status.
    reported: Option<(Value, bool, Option<Resize>)>,
}

#[derive(Clone, Copy, PartialEq, Eq, Debug)]
enum Resize {
    Deferred,
    Infeasible,
    Error,
}

impl Kubelets {
    pub(crate) fn start(api: &Api, pods_path: String, history: Arc<History>) -> Self {
        let shared = Arc::<Shared>::default();
        let sync_loop = SyncLoop {
            api: api.clone(),
            pods_path,
            shared: Arc::clone(&shared),
            running: BTreeMap::new(),
            ended: BTreeSet::new(),
        };
        Self { shared, thread: Some(thread::spawn(move || sync_loop.run(&history))) }
    }

    pub(crate) fn set_allocatable(&self, node: &str, allocatable: [Quantity; 2]) {
        self.shared.allocatable.lock().unwrap().insert(node.to_owned(), allocatable);
    }

    /// `pods` is a pod's UID, a pod's name or a workload's name.
    pub(crate) fn fail_probes_of(&self, pods: &str) {
        self.shared.failing_probes.lock().unwrap().insert(pods.to_owned());
        self.shared.has_new_settings.store(true, Ordering::SeqCst);
    }

    /// Whether the pod's status is the last that its kubelet has to give for this spec.
    pub(crate) fn have_synced(&self, pod: &Pod) -> bool {
        pod.has_failed()
            || (pod["status"]["observedGeneration"] == pod["metadata"]["generation"]
                && pod["status"]["phase"] == "Running"
                && pod.is_ready() == self.shared.passes_probe(pod))
    }
}

impl Drop for Kubelets {
    fn drop(&mut self) {
        self.shared.is_stopped.store(true, Ordering::SeqCst);
        drop(self.thread.take().map(JoinHandle::join));
    }
}

impl Shared {
    fn passes_probe(&self, pod: &Pod) -> bool {
        let failing = self.failing_probes.lock().unwrap();
        ![pod.uid(), pod.name(), pod.workload()].iter().any(|key| failing.contains(*key))
    }
}

struct SyncLoop {
    api: Api,
    pods_path: String,
    shared: Arc<Shared>,
    /// By UID.
    running: BTreeMap<String, Running>,
    /// The UIDs of the pods that were rejected or have been stopped.
    ended: BTreeSet<String>,
}

impl SyncLoop {
    fn run(mut self, history: &History) {
        while !self.shared.is_stopped.load(Ordering::SeqCst) {
            let ((moment, pods), began) = (history.latest(), Instant::now());
            self.running.retain(|uid, _| pods.iter().any(|pod| pod.uid() == uid));
            let mut is_busy = false;
            for pod in pods.iter().filter(|pod| pod.node().is_some()) {
                is_busy |= self.sync(pod);
            }
            is_busy |= self.running.values().any(|it| it.ready_at > began || it.stops_at.is_some());
            while !(history.changes_after(moment, TICK)
                || is_busy
                || self.shared.has_new_settings.swap(false, Ordering::SeqCst)
                || self.shared.is_stopped.load(Ordering::SeqCst))
            {}
        }
    }

    /// Returns whether a write has to be tried again.
    fn sync(&mut self, pod: &Pod) -> bool {
        if pod.is_terminating() {
            return !self.stop(pod);
        }
        if self.ended.contains(pod.uid()) {
            return false;
        }
        if !self.running.contains_key(pod.uid()) {
            return !self.admit(pod);
        }
        let resize = self.resize(pod);
        let running = &self.running[pod.uid()];
        let has_started = Instant::now() >= running.ready_at;
        let is_ready = has_started && self.shared.passes_probe(pod);
        let report = Some((pod["metadata"]["generation"].clone(), is_ready, resize));
        let is_current = if running.reported.is_none() {
            !has_started
        } else {
            // The scheduler's report of an earlier attempt may have come late.
            running.reported == report && condition(pod, "PodScheduled")["status"] == "True"
        };
        if is_current {
            return false;
        }
        let is_written = self.write_status(pod, &running.status(pod, is_ready, resize));
        if is_written {
            self.running.get_mut(pod.uid()).unwrap().reported = report;
        }
        !is_written
    }

    /// A pod holds its room until it has stopped.
    fn stop(&mut self, pod: &Pod) -> bool {
        if let Some(running) = self.running.get_mut(pod.uid())
            && *running.stops_at.get_or_insert_with(|| Instant::now() + DELAY) > Instant::now()
        {
            return true;
        }
        self.running.remove(pod.uid());
        self.ended.insert(pod.uid().to_owned());
        let options = json!({"gracePeriodSeconds": 0, "preconditions": {"uid": pod.uid()}});
        let path = format!("{}/{}", self.pods_path, pod.name());
        let reply = self.api.send("DELETE", &path, "application/json", Some(&options));
        matches!(reply, Ok((200 | 404 | 409, _)))
    }

    fn admit(&mut self, pod: &Pod) -> bool {
        let sizes = desired(pod);
        if let Some(resource) = self.lacking(pod, &sizes, true) {
            let status = json!({"phase": "Failed", "reason": format!("OutOf{resource}")});
            let is_written = self.write_status(pod, &status);
            self.ended.extend(is_written.then(|| pod.uid().to_owned()));
            return is_written;
        }
        let number = u8::try_from((self.running.len() + self.ended.len()) % 250).unwrap();
        let running = Running {
            node: pod.node().unwrap().to_owned(),
            address: Ipv4Addr::new(192, 0, 2, number + 1),
            allocated: sizes.clone(),
            applied: sizes,
            restarts: 0,
            ready_at: Instant::now() + DELAY,
            stops_at: None,
            reported: None,
        };
        self.running.insert(pod.uid().to_owned(), running);
        true
    }

    /// Applies the spec's sizes, or returns why they cannot be.
    fn resize(&mut self, pod: &Pod) -> Option<Resize> {
        let sizes = desired(pod);
        if sizes == self.running[pod.uid()].applied {
            self.running.get_mut(pod.uid()).unwrap().allocated = sizes;
            return None;
        }
        if self.lacking(pod, &sizes, false).is_some() {
            return Some(Resize::Infeasible);
        }
        if self.lacking(pod, &sizes, true).is_some() {
            return Some(Resize::Deferred);
        }
        let running = self.running.get_mut(pod.uid()).unwrap();
        running.allocated.clone_from(&sizes);
        let is_below_use = |resources: &Value| {
            let limit = quantity(&resources["limits"]["memory"]);
            limit.is_positive() && limit <= Quantity::from_bytes(MEMORY_USE)
        };
        if sizes.values().any(is_below_use) {
            return Some(Resize::Error);
        }
        if pod.containers().any(|it| must_restart(it, &running.applied[text(&it["name"])])) {
            running.restarts += 1;
            running.ready_at = Instant::now() + DELAY;
        }
        running.applied = sizes;
        None
    }

    /// The resource of which the pod's node has too little for these sizes.
    fn lacking(&self, pod: &Pod, sizes: &Sizes, beside_others: bool) -> Option<&'static str> {
        let node = pod.node()?;
        let allocatable = *self.shared.allocatable.lock().unwrap().get(node)?;
        let others = (self.running.iter())
            .filter(|(uid, other)| beside_others && other.node == node && *uid != pod.uid());
        let all: Vec<&Value> =
            others.flat_map(|(_, other)| other.allocated.values()).chain(sizes.values()).collect();
        let sum = |resource| all.iter().map(|it| quantity(&it["requests"][resource])).sum();
        let mut each = RESOURCES.into_iter().zip(allocatable);
        each.find(|(resource, amount)| *amount < sum(*resource)).map(|(resource, _)| resource)
    }

    fn write_status(&self, pod: &Pod, status: &Value) -> bool {
        let path = format!("{}/{}/status", self.pods_path, pod.name());
        let patch = json!({"metadata": {"uid": pod.uid()}, "status": status});
        let reply = self.api.send("PATCH", &path, "application/merge-patch+json", Some(&patch));
        matches!(reply, Ok((200, _)))
    }
}

fn desired(pod: &Pod) -> Sizes {
    pod.containers().map(|it| (text(&it["name"]).to_owned(), it["resources"].clone())).collect()
}

fn must_restart(container: &Value, applied: &Value) -> bool {
    let policies = items(&container["resizePolicy"]);
    policies.filter(|it| it["restartPolicy"] == "RestartContainer").any(|policy| {
        let resource = text(&policy["resourceName"]);
        let differs = |bound| container["resources"][bound][resource] != applied[bound][resource];
        differs("requests") || differs("limits")
    })
}

impl Running {
    fn status(&self, pod: &Pod, is_ready: bool, resize: Option<Resize>) -> Value {
        let (generation, since) =
            (&pod["metadata"]["generation"], &pod["metadata"]["creationTimestamp"]);
        let entry = |kind: &str, holds: bool| {
            let status = if holds { "True" } else { "False" };
            json!({"type": kind, "status": status, "observedGeneration": generation, "lastTransitionTime": since})
        };
        let mut conditions = vec![entry("PodScheduled", true), entry("Ready", is_ready)];
        conditions.extend(resize.map(|resize| {
            let is_admitted = resize == Resize::Error;
            let mut found =
                entry(if is_admitted { "PodResizeInProgress" } else { "PodResizePending" }, true);
            found["reason"] = format!("{resize:?}").into();
            found
        }));
        let statuses = |list: &str| -> Vec<Value> {
            let status = |container: &Value| {
                let name = text(&container["name"]);
                json!({
                    "name": name,
                    "image": container["image"],
                    "ready": is_ready,
                    "started": true,
                    "restartCount": if name == "app" { self.restarts } else { 0 },
                    "state": {"running": {"startedAt": since}},
                    "allocatedResources": self.allocated[name]["requests"],
                    "resources": self.applied[name],
                })
            };
            items(&pod["spec"][list]).map(status).collect()
        };
        json!({
            "phase": "Running",
            "observedGeneration": generation,
            "startTime": since,
            "podIP": self.address.to_string(),
            "podIPs": [{"ip": self.address.to_string()}],
            "conditions": conditions,
            "initContainerStatuses": statuses("initContainers"),
            "containerStatuses": statuses("containers"),
        })
    }
}
