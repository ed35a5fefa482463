//! Drives a [`State`] by hand: watch events and write results go in, and writes come out.

mod binding;
mod preemption;
mod queue;
mod random_history;
mod watches;

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use refit_client::{ApiError, Object};
use refit_model::{Features, Kind};
use serde_json::{Value, json};

use super::{State, WatchState};
use crate::configuration::Configuration;
use crate::metrics::Metrics;
use crate::writes::{Bind, BindResult, StatusResult, Write, WriteResult};

const NAMESPACE: &str = "shop";
const SECOND: Duration = Duration::from_secs(1);
const NONE: [&str; 0] = [];

struct Harness {
    state: State<'static>,
    now: Instant,
    last_version: u64,
    /// The binds, claim patches and preemptions that await a result, oldest first.
    in_flight: Vec<Write>,
    /// Status writes are answered at once, with this.
    status_result: StatusResult,
    /// Puts status writes in `in_flight` instead.
    holds_statuses: bool,
    /// Each status that was written, with its pod's name.
    statuses: Vec<(String, Value)>,
    /// Each Event that was written, as `pod: reason`.
    events: Vec<String>,
}

impl Harness {
    /// A leader that has listed these nodes and pods, and has decided nothing yet.
    fn new(objects: &[Value]) -> Self {
        Self::with_configuration(Configuration::named("refit").unwrap(), objects)
    }

    fn with_configuration(configuration: Configuration, objects: &[Value]) -> Self {
        let configuration = Box::leak(Box::new(configuration));
        let metrics = Box::leak(Box::new(Metrics::new(configuration)));
        let (features, now) = (Features::new("1.34.2", &BTreeMap::new()).unwrap(), Instant::now());
        let mut harness = Self {
            state: State::new(configuration, features, metrics, now),
            now,
            last_version: 0,
            in_flight: Vec::new(),
            status_result: StatusResult::NoChange,
            holds_statuses: false,
            statuses: Vec::new(),
            events: Vec::new(),
        };
        for kind in harness.state.kinds().collect::<Vec<_>>() {
            harness.relist(kind, objects.iter().filter(|object| Kind::of(object) == Some(kind)));
        }
        harness
    }

    fn relist<'a>(&mut self, kind: Kind, objects: impl IntoIterator<Item = &'a Value>) {
        self.state.begin_list(kind);
        objects.into_iter().for_each(|object| self.update(object));
        self.state.end_list(kind);
        self.state.set_watch(kind, WatchState::Current);
    }

    /// Delivers an added or modified object. One with no `resourceVersion` gets the next.
    fn update(&mut self, object: &Value) {
        let mut object = object.clone();
        if object["metadata"]["resourceVersion"].is_null() {
            self.last_version += 1;
            object["metadata"]["resourceVersion"] = self.last_version.to_string().into();
        }
        let watched: Object = serde_json::from_str(&object.to_string()).unwrap();
        self.state.on_update(Kind::of(&object).unwrap(), &watched);
    }

    fn delete(&mut self, kind: Kind, name: &str) {
        self.state.on_delete(kind, NAMESPACE, name);
    }

    /// Runs one step, and returns whether another is due at once.
    fn step(&mut self) -> bool {
        let (writes, pause) = self.state.step(self.now);
        let is_busy = pause.is_zero() || !writes.is_empty();
        for write in writes {
            match write {
                Write::Status(write) if !self.holds_statuses => {
                    self.statuses.push((write.pod.name.to_string(), write.patch["status"].clone()));
                    self.state.on_write_result(WriteResult::Status(write, self.status_result));
                }
                Write::Event(event) => {
                    self.events.push(format!("{}: {}", event.object.name, event.reason));
                    self.state.on_write_result(WriteResult::Event);
                }
                other => self.in_flight.push(other),
            }
        }
        is_busy
    }

    /// Steps until the state is idle, and describes the writes in flight.
    fn run(&mut self) -> Vec<String> {
        assert!((0..100_000).any(|_| !self.step()), "the scheduler never becomes idle");
        self.in_flight.iter().map(describe).collect()
    }

    fn run_after(&mut self, time: Duration) -> Vec<String> {
        self.now += time;
        self.run()
    }

    fn take_bind(&mut self) -> Bind {
        match self.in_flight.remove(0) {
            Write::Bind(bind) => bind,
            other => panic!("expected a bind, not {}", describe(&other)),
        }
    }

    /// Answers the oldest write in flight, which must be a bind.
    fn finish_bind(&mut self, result: BindResult) {
        let bind = self.take_bind();
        self.state.on_write_result(WriteResult::Bind(bind, result));
    }

    /// Answers the oldest write in flight, which must be a preemption. `error` is for every victim.
    fn finish_preemption(&mut self, error: Option<ApiError>) {
        let Write::Preempt { attempt, nomination, eviction } = self.in_flight.remove(0) else {
            panic!("expected a preemption");
        };
        let statuses =
            nomination.iter().map(|it| (it.pod.name.to_string(), it.patch["status"].clone()));
        self.statuses.extend(statuses);
        self.state.on_write_result(WriteResult::Preempt {
            attempt,
            nomination: nomination.map(|write| (write, self.status_result)),
            errors: vec![error; eviction.victims.len()],
            eviction,
        });
    }

    fn attempts(&self, pod: &str) -> u32 {
        self.state.pending[&self.state.engine.find_pod(NAMESPACE, pod).unwrap()].attempts
    }

    /// The last status that was written to the pod.
    fn status(&self, pod: &str) -> &Value {
        let last = self.statuses.iter().rev().find(|(name, _)| name == pod);
        &last.unwrap_or_else(|| panic!("no status was written to {pod}")).1
    }

    /// The pod's last `PodScheduled` condition, as `reason: message`.
    fn condition(&self, pod: &str) -> String {
        let condition = &self.status(pod)["conditions"][0];
        format!("{}: {}", text(&condition["reason"]), text(&condition["message"]))
    }
}

fn describe(write: &Write) -> String {
    match write {
        Write::Bind(bind) => format!("bind {} to {}", bind.pod.name, bind.node),
        Write::Preempt { eviction, .. } => {
            let victims: Vec<&str> = eviction.victims.iter().map(|it| &*it.pod.name).collect();
            format!("preempt {}", victims.join(" "))
        }
        Write::PreBind { held, .. } => format!("patch {}", held[0].name),
        other => format!("{other:?}"),
    }
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap()
}

fn refusal(code: u16) -> ApiError {
    let status = json!({"status": "Failure", "code": code, "message": "refused"});
    ApiError::Refused(serde_json::from_value(status).unwrap())
}

fn object(kind: Kind, name: &str) -> Value {
    let namespace = if kind.is_namespaced() { NAMESPACE } else { "" };
    let metadata = json!({"namespace": namespace, "name": name, "uid": name});
    json!({"apiVersion": kind.api_version(), "kind": kind.name(), "metadata": metadata})
}

fn node(name: &str, cpus: u32) -> Value {
    object(Kind::Node, name)
        .with("metadata.labels", json!({"kubernetes.io/hostname": name}))
        .with("status.allocatable", json!({"cpu": cpus.to_string(), "pods": "110"}))
}

/// A pending pod for this scheduler.
fn pod(name: &str, cpus: u32) -> Value {
    let container = json!({"name": "app", "resources": {"requests": {"cpu": cpus.to_string()}}});
    object(Kind::Pod, name)
        .with("spec", json!({"schedulerName": "refit", "containers": [container]}))
}

trait With: Sized {
    /// Sets the field at a dotted path.
    fn with(self, path: &str, value: impl Into<Value>) -> Self;

    fn on(self, node: &str) -> Self {
        self.with("spec.nodeName", node)
    }

    fn priority(self, priority: i32) -> Self {
        self.with("spec.priority", priority)
    }
}

impl With for Value {
    fn with(mut self, path: &str, value: impl Into<Value>) -> Self {
        *path.split('.').fold(&mut self, |field, key| &mut field[key]) = value.into();
        self
    }
}
