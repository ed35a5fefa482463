//! Turns each `MachineDeployment` into a pool with one `MachineSet`. Nothing is ever rolled out.

use serde_json::{Value, json};

use super::machines::{labels, set_name};
use super::{CLUSTER_LABEL, Controller, Objects, is_deleting, name_of, owned_by};
use crate::clouds::state::{Kind, Pool, State};
use crate::clouds::{Provider, number, pairs, sizes, text};

const PLURAL: &str = "machinedeployments";
const FINALIZER: &str = "cluster.x-k8s.io/machinedeployment";

impl Controller {
    pub(super) fn adopt_deployments(
        &self,
        state: &mut State,
        deployments: &Objects,
        templates: &Objects,
    ) {
        let is_wanted = |pool: &Pool| {
            let deployment = deployments.get(&pool.name);
            deployment.is_some_and(|it| {
                !is_deleting(it) && it["metadata"]["uid"] == pool.settings["metadata"]["uid"]
            })
        };
        let unwanted = state
            .pools
            .values()
            .filter(|pool| !is_wanted(pool) && state.running(pool) != Some(Kind::Delete));
        for name in unwanted.map(|pool| pool.name.clone()).collect::<Vec<_>>() {
            state.begin(&name, Kind::Delete);
        }
        for (name, deployment) in deployments.iter().filter(|(_, it)| !is_deleting(it)) {
            if deployments.iter().any(|(other, it)| other != name && selects(deployment, it)) {
                state.lost_pods.insert(format!("machinedeployment/{name}"));
            }
            if deployment["metadata"]["finalizers"].is_null() {
                // The real webhook adds the label.
                let metadata = json!({"finalizers": [FINALIZER], "labels": {CLUSTER_LABEL: deployment["spec"]["clusterName"]}});
                self.patch(PLURAL, deployment, &json!({"metadata": metadata}));
            }
            let replicas = number(&deployment["spec"]["replicas"]).unwrap_or(1);
            let replicas = if is_skewed(deployment) { 0 } else { replicas };
            match state.pools.get_mut(name) {
                Some(pool) if is_wanted(pool) => {
                    (pool.desired, pool.settings) = (replicas, deployment.clone())
                }
                Some(_) => {}
                None => self.create_pool(state, deployment, replicas, templates),
            }
        }
    }

    /// Like the real controller, this waits for as long as a reference leads nowhere.
    fn create_pool(
        &self,
        state: &mut State,
        deployment: &Value,
        replicas: u32,
        templates: &Objects,
    ) {
        let machine = &deployment["spec"]["template"]["spec"];
        let template = templates.get(text(&machine["infrastructureRef"]["name"]));
        let size = template.and_then(|it| {
            sizes::find(Provider::ClusterApi, text(&it["spec"]["template"]["spec"]["instanceType"]))
        });
        let configs = self.try_list("kubeadmconfigtemplates").unwrap_or_default();
        let can_join = deployment["spec"]["clusterName"] == self.cluster
            && configs.contains_key(text(&machine["bootstrap"]["configRef"]["name"]));
        if let Some(size) = size.filter(|_| can_join) {
            let zones = Vec::from_iter(machine["failureDomain"].as_str().map(str::to_owned));
            state.create(name_of(deployment), size, replicas, zones, deployment.clone());
        }
    }

    pub(super) fn mirror_deployments(&self, state: &State, deployments: &Objects, sets: &Objects) {
        for (name, set) in sets {
            if state.pools.values().all(|pool| set_name(pool) != *name) {
                self.release("machinesets", set);
            }
        }
        for (name, deployment) in deployments {
            match state.pools.get(name) {
                Some(pool) => {
                    self.mirror_set(pool, sets.get(&set_name(pool)));
                    let mut status = counts(pool, deployment);
                    status["phase"] = phase(state, pool).into();
                    if state.is_starved(pool) {
                        status["conditions"] = starved_conditions();
                    } else if deployment["status"].get("conditions").is_some() {
                        status["conditions"] = Value::Null;
                    }
                    self.set_status(PLURAL, deployment, &status);
                }
                None if is_deleting(deployment) => self.release(PLURAL, deployment),
                None => {}
            }
        }
    }

    fn mirror_set(&self, pool: &Pool, set: Option<&Value>) {
        let Some(set) = set else {
            let metadata = json!({"name": set_name(pool), "labels": labels(&self.cluster, pool), "ownerReferences": owned_by(&pool.settings)});
            return self.create(
                "machinesets",
                json!({"metadata": metadata, "spec": pool.settings["spec"]}),
            );
        };
        if set["spec"]["replicas"] != pool.desired {
            self.patch("machinesets", set, &json!({"spec": {"replicas": pool.desired}}));
        }
        let mut status = counts(pool, set);
        if is_skewed(set) {
            let message = "Scaling up is blocked because:\n* the versions do not conform to kubeadm version skew policy (\"KubeadmVersionSkew\" preflight check failed)";
            status["conditions"] =
                json!([{"type": "ScalingUp", "status": "True", "message": message}]);
        }
        self.set_status("machinesets", set, &status);
    }
}

/// kubeadm joins only the control plane's minor version.
fn is_skewed(object: &Value) -> bool {
    object["spec"]["template"]["spec"]["version"]
        .as_str()
        .is_some_and(|it| !it.starts_with("v1.34."))
}

/// The real webhook fills an empty selector in with the deployment's own name.
fn selects(deployment: &Value, other: &Value) -> bool {
    let mut selector = pairs(&deployment["spec"]["selector"]["matchLabels"]).peekable();
    selector.peek().is_some()
        && selector
            .all(|(key, value)| other["spec"]["template"]["metadata"]["labels"][key] == value)
}

fn counts(pool: &Pool, object: &Value) -> Value {
    json!({
        "observedGeneration": object["metadata"]["generation"],
        "replicas": pool.machines.len(),
        "upToDateReplicas": pool.machines.len(),
        "readyReplicas": pool.ready(),
        "availableReplicas": pool.ready(),
    })
}

fn phase(state: &State, pool: &Pool) -> &'static str {
    if pool.ready() < pool.desired {
        "ScalingUp"
    } else if pool.machines.len() > pool.desired as usize
        || state.running(pool) == Some(Kind::Delete)
    {
        "ScalingDown"
    } else {
        "Running"
    }
}

fn starved_conditions() -> Value {
    json!([{
        "type": "MachinesReady",
        "status": "False",
        "reason": "NotReady",
        "message": "InfrastructureReady: failed to create instance: InsufficientInstanceCapacity",
        "lastTransitionTime": "2026-01-01T00:00:00Z",
    }])
}
