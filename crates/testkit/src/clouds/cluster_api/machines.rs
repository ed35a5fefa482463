//! Machines, and the nodes that they become.

use serde_json::{Value, json};

use super::{
    CLUSTER_LABEL, Controller, DEPLOYMENT_LABEL, Objects, is_deleting, namespace, owned_by,
};
use crate::clouds::aws::next_instance;
use crate::clouds::state::{Machine, Phase, Pool, State};
use crate::clouds::{items, pairs, text};

const PLURAL: &str = "machines";
const DELETE_FIRST: &str = "cluster.x-k8s.io/delete-machine";

pub(in crate::clouds) fn machine(cluster: &str, pool: &Pool, zone: Option<&str>) -> Machine {
    let ((node_name, instance), zone) = (next_instance(), zone.unwrap_or("us-east-1a"));
    let name = format!("{}-{:05}", set_name(pool), pool.machines_made);
    let template = &pool.settings["spec"]["template"];
    let node = pool
        .size
        .cluster_api_node(&node_name)
        .annotation("cluster.x-k8s.io/machine", &name)
        .annotation(CLUSTER_LABEL, cluster)
        .annotation("cluster.x-k8s.io/cluster-namespace", &namespace(cluster))
        .annotation("cluster.x-k8s.io/owner-kind", "MachineSet")
        .annotation("cluster.x-k8s.io/owner-name", &set_name(pool));
    let synced = pairs(&template["metadata"]["labels"]).filter(|(key, _)| reaches_nodes(key));
    let node = synced.fold(node, |node, (key, value)| node.label(key, value));
    let node = items(&template["spec"]["taints"]).fold(node, |node, taint| {
        node.taint(&format!(
            "{}={}:{}",
            text(&taint["key"]),
            text(&taint["value"]),
            text(&taint["effect"])
        ))
    });
    Machine::new(name, format!("aws:///{zone}/{instance}"), zone.to_owned(), node)
}

fn reaches_nodes(label: &str) -> bool {
    let domain = format!(".{}", label.split('/').next().unwrap_or_default());
    domain == ".node-role.kubernetes.io"
        || [".node-restriction.kubernetes.io", ".node.cluster.x-k8s.io"]
            .iter()
            .any(|it| domain.ends_with(it))
}

pub(super) fn set_name(pool: &Pool) -> String {
    format!("{}-{:x}", pool.name, pool.serial)
}

pub(super) fn labels(cluster: &str, pool: &Pool) -> Value {
    let mut labels = pool.settings["spec"]["template"]["metadata"]["labels"].clone();
    labels[CLUSTER_LABEL] = cluster.into();
    labels[DEPLOYMENT_LABEL] = json!(pool.name);
    labels
}

/// Deleted machines go first, then annotated ones. The engine picks any others at random.
pub(super) fn choose_victims(state: &mut State, objects: &Objects) {
    for pool in state.pools.values_mut() {
        for machine in &mut pool.machines {
            machine.is_deleting |= objects.get(&machine.id).is_some_and(is_deleting);
        }
        let surplus = pool.live().saturating_sub(pool.desired) as usize;
        let is_marked =
            |object: &Value| object["metadata"]["annotations"].get(DELETE_FIRST).is_some();
        let marked = pool
            .machines
            .iter_mut()
            .filter(|it| !it.is_deleting && objects.get(&it.id).is_some_and(is_marked));
        marked.take(surplus).for_each(|machine| machine.is_deleting = true);
    }
}

impl Controller {
    pub(super) fn mirror_machines(&self, state: &State, objects: &Objects, sets: &Objects) {
        for (name, object) in objects {
            if state.pools.values().flat_map(|pool| &pool.machines).all(|it| it.id != *name) {
                self.release(PLURAL, object);
            }
        }
        for pool in state.pools.values() {
            let Some(set) = sets.get(&set_name(pool)) else { continue };
            for machine in &pool.machines {
                match objects.get(&machine.id) {
                    None => self.create(PLURAL, self.manifest(pool, machine, set)),
                    Some(object) if machine.is_deleting && !is_deleting(object) => {
                        self.delete(PLURAL, object)
                    }
                    Some(object) => self.set_status(PLURAL, object, &status(machine, object)),
                }
            }
        }
    }

    fn manifest(&self, pool: &Pool, machine: &Machine, set: &Value) -> Value {
        let mut labels = labels(&self.cluster, pool);
        labels["cluster.x-k8s.io/set-name"] = set_name(pool).into();
        let mut spec = pool.settings["spec"]["template"]["spec"].clone();
        spec["providerID"] = json!(machine.provider_id);
        spec["infrastructureRef"]["kind"] = "AWSMachine".into();
        spec["infrastructureRef"]["name"] = json!(machine.id);
        json!({"spec": spec, "metadata": {
            "name": machine.id,
            "labels": labels,
            "finalizers": ["machine.cluster.x-k8s.io"],
            "ownerReferences": owned_by(set),
        }})
    }
}

fn status(machine: &Machine, object: &Value) -> Value {
    let mut status =
        json!({"observedGeneration": object["metadata"]["generation"], "phase": "Provisioning"});
    if matches!(machine.phase, Phase::Running | Phase::Stopping) {
        status["nodeRef"] = json!({"name": machine.node.name});
        status["phase"] = "Running".into();
    }
    if machine.is_deleting {
        status["phase"] = "Deleting".into();
    }
    status
}
