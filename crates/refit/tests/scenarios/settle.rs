//! Tells when Kubernetes has done all that it will, from what it says and not from the time passed.
//!
//! A scenario is at rest when each pod is running or unschedulable, each controller's status agrees
//! with the pods, and each missing pod has a cause that lasts.

use std::time::Duration;

use refit_model::Quantity;
use serde_json::{Value, json};

use crate::harm::{Harm, Harms};
use crate::history::Moment;
use crate::pod::{Pod, condition, count, healthy, name, quantity, text};
use crate::stage::{Stage, of, ordinal};
use crate::workload::Kind;

/// Nothing is asked of the API server until the pods have been still for this long.
const QUIET: Duration = Duration::from_millis(120);

pub(crate) const WORKLOAD_KINDS: [&str; 3] = ["Deployment", "StatefulSet", "DaemonSet"];

pub(crate) struct AtRest {
    pub moment: Moment,
    pub pods: Vec<Pod>,
    /// Its workloads, budgets and quota.
    pub objects: Vec<Value>,
    /// Why pods are missing or have no node.
    pub harms: Harms,
}

fn require(holds: bool, otherwise: impl FnOnce() -> String) -> Result<(), String> {
    if holds { Ok(()) } else { Err(otherwise()) }
}

impl Stage<'_> {
    pub(crate) fn settle(&self) -> Result<AtRest, String> {
        self.wait(|_| self.at_rest(None))
    }

    /// Pods that were created after `start` count as Pending only if nothing has moved since the
    /// scheduler tried them.
    pub(crate) fn at_rest(&self, start: Option<Moment>) -> Result<AtRest, String> {
        let (moment, pods) = self.history.latest();
        self.require_pods_at_rest(&pods)?;
        require(!self.history.changes_after(moment, QUIET), || "pods keep changing".to_owned())?;

        let objects =
            self.list(&[&WORKLOAD_KINDS[..], &["PodDisruptionBudget", "ResourceQuota"]].concat());
        let mut harms = Harms::new();
        for object in &objects {
            let status = &object["status"];
            let is_current = match text(&object["kind"]) {
                "ResourceQuota" => counts_all(object, &pods),
                _ if status["observedGeneration"] != object["metadata"]["generation"] => false,
                "PodDisruptionBudget" if self.may_stay_stale(object) => true,
                "PodDisruptionBudget" => {
                    count(&status["currentHealthy"]) == healthy(&pods, object)
                        && status["disruptedPods"].is_null()
                }
                _ => self.has_all_it_can(object, &pods, &mut harms),
            };
            require(is_current, || {
                format!("{} {} is behind: {status}", object["kind"], name(object))
            })?;
        }
        self.require_current(&pods)?;
        if let Some(start) = start {
            self.confirm_pending(start, &mut harms)?;
        }
        Ok(AtRest { moment, pods: pods.to_vec(), objects, harms })
    }

    pub(crate) fn require_pods_at_rest(&self, pods: &[Pod]) -> Result<(), String> {
        pods.iter().try_for_each(|pod| {
            let is_done = !pod.is_terminating()
                && pod.node().map_or(pod.is_unschedulable(), |_| self.kubelets.have_synced(pod));
            require(is_done, || format!("pod {} is still changing: {}", pod.name(), pod["status"]))
        })
    }

    /// When a pod has several budgets, its changes make the controller count only one of them again.
    fn may_stay_stale(&self, budget: &Value) -> bool {
        let budgets_of = |pod: &Pod| {
            self.scenario.budgets.iter().filter(|other| pod.is_covered_by(other)).count()
        };
        self.history.has_had(|pod| pod.is_covered_by(budget) && budgets_of(pod) > 1)
    }

    /// The watch may be behind the API server.
    fn require_current(&self, pods: &[Pod]) -> Result<(), String> {
        let version = |pod: &Value| pod["metadata"]["resourceVersion"].clone();
        let listed = self.list(&["Pod"]);
        let is_same = listed.iter().map(version).eq(pods.iter().map(|pod| version(pod)));
        require(is_same, || "the watch of pods is behind".to_owned())
    }

    /// Whether the workload's status is current, and its controller can create no pod that it wants.
    fn has_all_it_can(&self, object: &Value, pods: &[Pod], harms: &mut Harms) -> bool {
        let (workload, status) = (self.scenario.workload(name(object)), &object["status"]);
        let own: Vec<&Pod> = of(pods, workload).filter(|pod| !pod.has_failed()).collect();
        let ready = own.iter().filter(|pod| pod.is_ready()).count();
        let (wanted, is_current) = if workload.kind == Kind::DaemonSet {
            (self.scenario.nodes.len(), count(&status["numberReady"]) == ready)
        } else {
            let counts =
                ["replicas", "readyReplicas", "availableReplicas"].map(|it| count(&status[it]));
            (count(&object["spec"]["replicas"]), counts == [own.len(), ready, ready])
        };
        if !is_current || (own.len() >= wanted && condition(object, "ReplicaFailure").is_null()) {
            return is_current;
        }
        let first_missing = (0..wanted).find(|it| own.iter().all(|pod| ordinal(pod) != Some(*it)));
        let harm = if object["spec"]["podManagementPolicy"] == "OrderedReady"
            && own.iter().any(|pod| !pod.is_ready() && ordinal(pod) < first_missing)
        {
            Harm::NotRecreated
        } else if self.would_refuse_pod_of(object) {
            Harm::CreationRefused
        } else {
            return false;
        };
        harms.insert((workload.name.clone(), harm));
        true
    }

    fn would_refuse_pod_of(&self, object: &Value) -> bool {
        let mut pod = self.scenario.workload(name(object)).template.clone();
        pod["metadata"]["name"] = "probe".into();
        pod["spec"]["containers"] = object["spec"]["template"]["spec"]["containers"].clone();
        let path = format!("{}?dryRun=All", self.path("Pod"));
        matches!(self.api.send("POST", &path, "application/json", Some(&pod)), Ok((403 | 422, _)))
    }

    /// The scheduler does not say when it has tried a pod again in vain. So a pod that it refused
    /// before the latest move is deleted, and its replacement is judged on the cluster as it is.
    fn confirm_pending(&self, start: Moment, harms: &mut Harms) -> Result<(), String> {
        let states = self.history.since(start);
        let placed = |pods: &[Pod]| -> Vec<Value> {
            let bound = pods.iter().filter(|pod| pod.node().is_some());
            bound.map(|pod| json!([pod.uid(), pod["metadata"]["generation"]])).collect()
        };
        let (last, mut outcome) = (states.last().unwrap(), Ok(()));
        for pod in last.iter().filter(|pod| pod.node().is_none() && !pod.is_among(&states[0])) {
            let at_creation = states.iter().find(|pods| pod.is_among(pods)).unwrap();
            if placed(at_creation) == placed(last) && pod.is_unschedulable() {
                harms.insert((pod.workload().to_owned(), Harm::Pending));
                continue;
            }
            let version = &pod["metadata"]["resourceVersion"];
            let options = json!({"preconditions": {"resourceVersion": version}});
            let path = format!("{}/{}", self.path("Pod"), pod.name());
            drop(self.api.send("DELETE", &path, "application/json", Some(&options)));
            outcome = Err(format!("pod {} may yet be scheduled", pod.name()));
        }
        outcome
    }
}

fn counts_all(quota: &Value, pods: &[Pod]) -> bool {
    quota["spec"]["hard"].as_object().unwrap().keys().all(|key| {
        let (used, counted) =
            (&quota["status"]["used"][key], pods.iter().filter(|it| !it.has_failed()));
        !used.is_null() && quantity(used) == counted.map(|pod| pod.cost(key)).sum::<Quantity>()
    })
}
