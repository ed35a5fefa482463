//! Asks the real kube-scheduler about one pod after another.
//!
//! No decision can rest on a stale view. The scheduler starts after the scenario is stored, and
//! lists everything before its first attempt. Its writes never land, so from then on only pending
//! pods come and go, and they reach it in order on one watch.

use std::sync::Arc;
use std::sync::mpsc::Receiver;
use std::time::{Duration, Instant};

use refit_model::ObjectRef;
use refit_testkit::{Cluster, Proxy, Scheduler};
use serde_json::{Value, json};

use crate::decision::{Decision, Preemption};
use crate::log::{Log, VERBOSITY};
use crate::writes::{PendingBinding, Write, WriteCatcher};

/// These change when things happen and not what is decided: a pod gets a single attempt, and
/// that attempt is over when its status is written.
const PACING_GATES: &str =
    "--feature-gates=SchedulerAsyncPreemption=false,SchedulerPopFromBackoffQ=false";
const BACKOFF_SECONDS: u32 = 3600;
/// Holds a pod back while its status is written.
const SETUP_GATE: &str = "setting-up";
const LOG_INTERVAL: Duration = Duration::from_millis(10);
const TIMEOUT: Duration = Duration::from_mins(1);

pub(crate) struct Oracle<'a> {
    cluster: &'a Cluster,
    /// Dropped first, so that it never sees the rest go.
    scheduler: Scheduler,
    _proxy: Proxy,
    writes: Receiver<Write>,
    log: Log,
    /// While a binding hangs, the scheduler counts the pod, its volumes and its devices as placed.
    staying: Vec<(Value, PendingBinding)>,
}

#[derive(Clone)]
pub(crate) struct Answer {
    /// As the API server has it.
    pub(crate) pod: Value,
    pub(crate) decision: Decision,
    /// The node on which later pods will find this one.
    pub(crate) stays_on: Option<String>,
}

impl<'a> Oracle<'a> {
    pub(crate) fn start(cluster: &'a Cluster, config: &Value) -> Self {
        let (catcher, writes) = WriteCatcher::new();
        let proxy = Proxy::start(cluster, Arc::new(catcher)).unwrap();
        let mut config = config.clone();
        config["podInitialBackoffSeconds"] = json!(BACKOFF_SECONDS);
        config["podMaxBackoffSeconds"] = json!(BACKOFF_SECONDS);
        let flags = [VERBOSITY, PACING_GATES].map(String::from);
        let scheduler = Scheduler::start(cluster, proxy.kubeconfig(), &config, &flags).unwrap();
        let log = Log::open(scheduler.log());
        let mut oracle =
            Self { cluster, scheduler, _proxy: proxy, writes, log, staying: Vec::new() };
        // A pod that is queued before the lists are complete is held for want of claims that exist.
        oracle.ask(&warm_up_pod(), false);
        oracle
    }

    /// A pod that `may_stay` does so if one node wins outright. A tie would be broken at random,
    /// and the seed would no longer fix what follows.
    pub(crate) fn ask(&mut self, pod: &Value, may_stay: bool) -> Answer {
        self.log.forget();
        let pod = self.submit(pod);
        let (decision, binding) = self.await_decision(&pod, may_stay);
        let stays_on = binding.as_ref().and(decision.clear_winner()).map(str::to_owned);
        match binding {
            Some(binding) => self.staying.push((pod.clone(), binding)),
            None => self.cluster.api().remove(&pod),
        }
        Answer { pod, decision, stays_on }
    }

    /// Stops the scheduler, and returns the pods that are still stored.
    pub(crate) fn finish(self) -> Vec<Value> {
        drop(self.scheduler);
        self.staying.into_iter().map(|(pod, _)| pod).collect()
    }

    fn submit(&self, pod: &Value) -> Value {
        let api = self.cluster.api();
        if pod["status"].is_null() || pod["spec"]["schedulingGates"].is_array() {
            return api.store(pod);
        }
        let mut gated = pod.clone();
        gated["spec"]["schedulingGates"] = json!([{"name": SETUP_GATE}]);
        api.store(&gated);
        api.patch_object(pod, &json!({"spec": {"schedulingGates": null}}))
    }

    fn await_decision(
        &mut self,
        pod: &Value,
        may_stay: bool,
    ) -> (Decision, Option<PendingBinding>) {
        let key = pod_key(pod);
        let deadline = Instant::now() + TIMEOUT;
        while Instant::now() < deadline {
            let write = self.writes.recv_timeout(LOG_INTERVAL);
            self.log.catch_up();
            match write {
                Ok(Write::Binding(binding)) => {
                    let decision = Decision::Ranked(self.log.ranking(&key));
                    // Until its reservation has landed, a volume is offered to later pods too.
                    if may_stay && !binding.reserves_volume && decision.clear_winner().is_some() {
                        return (decision, Some(binding));
                    }
                }
                // 1.33 withdraws a hopeless nomination in a patch of its own.
                Ok(Write::Status { pod: subject, changes })
                    if subject == key && changes["conditions"].is_array() =>
                {
                    return (self.read_outcome(pod, &changes), None);
                }
                Ok(Write::Status { .. }) => {}
                Err(_) => {
                    self.scheduler.check_alive().unwrap();
                    let mut reasons = self.log.reasons_for_holding(&key);
                    if let Some(reason) = reasons.find(|reason| !reason.contains(SETUP_GATE)) {
                        return (Decision::Held(reason), None);
                    }
                }
            }
        }
        panic!("kube-scheduler made no decision on {pod}\n{}", self.log.text());
    }

    /// Every attempt ends with `changes` to the pod's status, because bindings are refused.
    fn read_outcome(&self, pod: &Value, changes: &Value) -> Decision {
        let key = pod_key(pod);
        if let Some(node) = self.log.failed_binding(&key) {
            let ranking = self.log.ranking(&key);
            return if ranking.is_empty() {
                Decision::Unopposed(node)
            } else {
                Decision::Ranked(ranking)
            };
        }
        let message = changes["conditions"][0]["message"].as_str().unwrap_or_default();
        let nominated =
            changes.get("nominatedNodeName").unwrap_or(&pod["status"]["nominatedNodeName"]);
        let preemption = nominated
            .as_str()
            .map(|node| Preemption { node: node.to_owned(), victims: self.log.victims_on(node) });
        Decision::refused(
            without_device_remark(message),
            preemption.filter(|preemption| !preemption.victims.is_empty()),
        )
    }
}

fn pod_key(pod: &Value) -> String {
    let ObjectRef { namespace, name, .. } = ObjectRef::of(pod);
    format!("{namespace}/{name}")
}

/// A pod whose decision shows that the scheduler has begun.
fn warm_up_pod() -> Value {
    json!({
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {"namespace": "default", "name": "warm-up"},
        "spec": {"containers": [{"name": "app", "image": "example.com/app"}]},
    })
}

/// Before preemption the device plugin adds a remark that says nothing about the pod, and that the
/// engine leaves out. The last is its error when an earlier plugin has refused the pod.
fn without_device_remark(message: &str) -> String {
    let remarks = ["no new claims to deallocate", "still not schedulable", "not found"];
    remarks.iter().fold(message.to_owned(), |message, remark| {
        message.replace(&format!(". {remark},"), ".").replace(&format!(". {remark}"), ".")
    })
}
