//! Random histories with a lagging watch, relists, and writes that fail or are answered late.
//!
//! No bind may overcommit a node. Once the faults stop, no pod may be left pending that could run, and no
//! preemptor may have taken more victims than it needed.

use std::collections::VecDeque;

use fastrand::Rng;

use super::*;
use crate::writes::StatusWrite;

const HISTORIES: u64 = 100;
const STEPS: usize = 300;
const NODE_CPUS: u32 = 6;

#[derive(Default)]
struct PodRecord {
    cpus: u32,
    priority: i32,
    node: Option<String>,
    status: Value,
    version: u64,
}

enum Change {
    Updated(Value),
    Deleted(Kind, String),
}

/// What has really happened, which the scheduler learns of late.
struct History {
    seed: u64,
    rng: Rng,
    harness: Harness,
    nodes: Vec<String>,
    pods: BTreeMap<String, PodRecord>,
    last_version: u64,
    undelivered: VecDeque<Change>,
    /// The results of writes that have taken effect or failed.
    unanswered: Vec<WriteResult>,
    /// The codes with which writes fail.
    errors: &'static [u16],
    binds: usize,
    victims: usize,
}

#[test]
fn no_node_is_overcommitted_and_no_pod_is_lost() {
    let (mut binds, mut victims) = (0, 0);
    for seed in 0..HISTORIES {
        let mut history = History::new(seed, &[403, 500]);
        (0..STEPS).for_each(|step| history.random_step(step));
        history.settle();
        history.assert_no_pod_is_lost();
        (binds, victims) = (binds + history.binds, victims + history.victims);
    }
    assert!(binds > 1000 && victims > 100, "only {binds} binds and {victims} victims");
}

#[test]
fn every_preemptor_takes_one_victim_whatever_errors_pass() {
    for seed in 0..HISTORIES {
        let mut history = History::new(seed, &[409, 500]);
        let cpus = NODE_CPUS / 2;
        for node in history.nodes.clone() {
            for half in 1..=2 {
                let low = PodRecord { cpus, node: Some(node.clone()), ..PodRecord::default() };
                history.set_pod(&format!("low-{node}{half}"), low);
            }
        }
        for node in history.nodes.clone() {
            let high = PodRecord { cpus, priority: 1, ..PodRecord::default() };
            history.set_pod(&format!("high-{node}"), high);
        }
        (0..STEPS / 3).for_each(|_| history.random_exchange());
        history.settle();
        history.assert_no_pod_is_lost();
        assert_eq!(history.pods.len(), 2 * history.nodes.len(), "seed {seed}: pods that are left");
    }
}

impl PodRecord {
    fn object(&self, name: &str) -> Value {
        let mut placed = pod(name, self.cpus).on(self.node.as_deref().unwrap_or_default());
        if !self.status.is_null() {
            placed["status"] = self.status.clone();
        }
        placed.priority(self.priority).with("metadata.resourceVersion", self.version.to_string())
    }
}

impl History {
    fn new(seed: u64, errors: &'static [u16]) -> Self {
        // The state seeds its tie-breaks from this thread's generator.
        fastrand::seed(seed);
        let nodes = ["a", "b", "c"];
        Self {
            seed,
            rng: Rng::with_seed(seed),
            harness: Harness {
                holds_statuses: true,
                ..Harness::new(&nodes.map(|name| node(name, NODE_CPUS)))
            },
            nodes: nodes.map(String::from).into(),
            pods: BTreeMap::new(),
            last_version: 0,
            undelivered: VecDeque::new(),
            unanswered: Vec::new(),
            errors,
            binds: 0,
            victims: 0,
        }
    }

    fn random_step(&mut self, step: usize) {
        let some_pod = self.rng.choice(self.pods.keys()).cloned();
        match (self.rng.u8(..100), some_pod) {
            (0..16, _) => {
                let (cpus, priority) = (self.rng.u32(1..=4), self.rng.i32(0..3));
                self.set_pod(
                    &format!("pod-{step}"),
                    PodRecord { cpus, priority, ..PodRecord::default() },
                );
            }
            (16..23, Some(name)) => self.delete_pod(&name),
            (23..30, Some(name)) => {
                let mut record = self.pods.remove(&name).unwrap();
                if record.node.is_none() && self.rng.bool() {
                    record.cpus = self.rng.u32(1..=4);
                }
                self.set_pod(&name, record);
            }
            (30, _) => self.replace_node(format!("node-{step}")),
            _ => return self.random_exchange(),
        }
        self.harness.run_after(Duration::from_millis(self.rng.u64(..200)));
    }

    /// Moves a write, its reply or some watch events on, and lets time pass.
    fn random_exchange(&mut self) {
        match self.rng.u8(..100) {
            0 => self.relist(),
            1..40 if !self.harness.in_flight.is_empty() => {
                let (index, fails) =
                    (self.rng.usize(..self.harness.in_flight.len()), self.rng.u8(..4) == 0);
                self.apply_write(index, fails);
            }
            40..80 if !self.unanswered.is_empty() => {
                let result = self.unanswered.swap_remove(self.rng.usize(..self.unanswered.len()));
                self.harness.state.on_write_result(result);
            }
            _ => {
                let count = self.rng.usize(..3);
                self.deliver(count);
            }
        }
        self.harness.run_after(Duration::from_millis(self.rng.u64(..600)));
    }

    fn set_pod(&mut self, name: &str, mut record: PodRecord) {
        self.last_version += 1;
        record.version = self.last_version;
        self.undelivered.push_back(Change::Updated(record.object(name)));
        self.pods.insert(name.to_owned(), record);
    }

    fn delete_pod(&mut self, name: &str) {
        if self.pods.remove(name).is_some() {
            self.undelivered.push_back(Change::Deleted(Kind::Pod, name.to_owned()));
        }
    }

    /// The old node's pods stay bound to it, as they do until the garbage collector runs.
    fn replace_node(&mut self, name: String) {
        self.undelivered.push_back(Change::Deleted(Kind::Node, self.nodes.remove(0)));
        self.undelivered.push_back(Change::Updated(node(&name, NODE_CPUS)));
        self.nodes.push(name);
    }

    fn relist(&mut self) {
        self.undelivered.clear();
        let pods: Vec<_> = self.pods.iter().map(|(name, record)| record.object(name)).collect();
        let nodes: Vec<_> = self.nodes.iter().map(|name| node(name, NODE_CPUS)).collect();
        self.harness.relist(Kind::Pod, &pods);
        self.harness.relist(Kind::Node, &nodes);
    }

    fn deliver(&mut self, count: usize) {
        for change in self.undelivered.drain(..count.min(self.undelivered.len())) {
            match change {
                Change::Updated(object) => self.harness.update(&object),
                Change::Deleted(kind, name) => self.harness.delete(kind, &name),
            }
        }
    }

    fn apply_write(&mut self, index: usize, fails: bool) {
        let error = fails.then(|| refusal(self.errors[self.rng.usize(..self.errors.len())]));
        let result = match self.harness.in_flight.remove(index) {
            Write::Bind(bind) => {
                let result = self.apply_bind(&bind, error);
                WriteResult::Bind(bind, result)
            }
            Write::Status(write) => {
                let result = self.apply_status(&write, fails);
                WriteResult::Status(write, result)
            }
            Write::Preempt { attempt, nomination, eviction } => {
                let nomination = nomination.map(|write| {
                    let result = self.apply_status(&write, false);
                    (write, result)
                });
                for victim in eviction.victims.iter().filter(|_| !fails) {
                    self.delete_pod(&victim.pod.name);
                    self.victims += 1;
                }
                let errors = vec![error; eviction.victims.len()];
                WriteResult::Preempt { attempt, nomination, eviction, errors }
            }
            other => panic!("seed {}: unexpected {}", self.seed, describe(&other)),
        };
        self.unanswered.push(result);
    }

    /// When the reply is lost, the write that is repeated conflicts with the one that landed.
    fn apply_status(&mut self, write: &StatusWrite, fails: bool) -> StatusResult {
        let (name, mut status) = (&*write.pod.name, write.patch["status"].clone());
        status.as_object_mut().unwrap().retain(|_, value| !value.is_null());
        if fails {
            return StatusResult::Failed;
        }
        if self.pods.get(name).is_none_or(|record| record.version.to_string() != write.version) {
            return StatusResult::NoChange;
        }
        let record = self.pods.remove(name).unwrap();
        self.set_pod(name, PodRecord { status, ..record });
        if self.rng.u8(..4) == 0 { StatusResult::NoChange } else { StatusResult::Applied }
    }

    /// A bind names a version of its pod, and lands on no other.
    fn apply_bind(&mut self, bind: &Bind, error: Option<ApiError>) -> BindResult {
        let name = &*bind.pod.name;
        if self.pods.get(name).is_none_or(|record| record.version.to_string() != bind.version) {
            return BindResult::Conflict;
        }
        if let Some(error) = error {
            return BindResult::Failed(error);
        }
        let record = self.pods.remove(name).unwrap();
        assert_eq!(record.node, None, "seed {}: {name} is bound twice", self.seed);
        self.set_pod(name, PodRecord { node: Some(bind.node.clone()), ..record });
        let used = self.cpus_on(&bind.node, i32::MIN);
        assert!(used <= NODE_CPUS, "seed {}: {name} overcommits {}", self.seed, bind.node);
        self.binds += 1;
        BindResult::Bound
    }

    fn cpus_on(&self, node: &str, min_priority: i32) -> u32 {
        let on_node = self.pods.values().filter(|it| it.node.as_deref() == Some(node));
        on_node.filter(|it| it.priority >= min_priority).map(|it| it.cpus).sum()
    }

    /// Runs without faults. It ends before the five-minute retry could hide a missed event.
    fn settle(&mut self) {
        for _ in 0..60 {
            while !self.harness.in_flight.is_empty() {
                self.apply_write(0, false);
            }
            self.unanswered.drain(..).for_each(|result| self.harness.state.on_write_result(result));
            self.deliver(usize::MAX);
            self.harness.run_after(SECOND);
        }
        assert_eq!(self.harness.run(), NONE, "seed {}: the writes never stop", self.seed);
    }

    fn assert_no_pod_is_lost(&self) {
        let pending = || self.pods.iter().filter(|(_, record)| record.node.is_none());
        for (name, record) in pending() {
            for node in &self.nodes {
                let needed = self.cpus_on(node, record.priority) + record.cpus;
                assert!(needed > NODE_CPUS, "seed {}: {name} could run on {node}", self.seed);
            }
        }
        let queued: usize = self.harness.state.queue.lengths().iter().map(|(_, pods)| pods).sum();
        assert_eq!(queued, pending().count(), "seed {}: pods in the queue", self.seed);
    }
}
