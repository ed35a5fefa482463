//! Starts and stops kubelets until each pool has what it asks for, then ends its operation.

use std::thread;
use std::time::{Duration, Instant};

use anyhow::Result;
use serde_json::Value;

use super::cluster_api::{self, Controller};
use super::state::{Kind, Machine, Outcome, Phase, Pool, Shared, State};
use super::{Provider, aks, aws, gke, items, text};
use crate::NodeSpec;
use crate::node::ElasticNodes;

const TICK: Duration = Duration::from_millis(250);
const OPERATION_DELAY: Duration = Duration::from_millis(750);

/// Returns once the cloud is closing and its last node is gone.
pub(super) fn run(shared: &Shared, elastic_nodes: &ElasticNodes, controller: Option<&Controller>) {
    thread::scope(|scope| {
        loop {
            let mut state = shared.lock();
            finish_operations(&mut state);
            if state.is_closing {
                state.pools.values_mut().for_each(|pool| pool.desired = 0);
                if state.pools.values().all(|pool| pool.machines.is_empty()) {
                    return;
                }
            } else if let Some(controller) = controller {
                controller.reconcile(&mut state);
            }
            resize_pools(&mut state);
            for machine in state.pools.values_mut().flat_map(|pool| &mut pool.machines) {
                if machine.phase == Phase::Ordered {
                    machine.phase = Phase::Starting;
                    let node = machine.node.clone();
                    scope.spawn(move || start(shared, elastic_nodes, &node));
                } else if machine.phase == Phase::Running && machine.is_deleting {
                    machine.phase = Phase::Stopping;
                    let name = machine.node.name.clone();
                    scope.spawn(move || stop(shared, elastic_nodes, &name));
                }
            }
            drop(state);
            thread::sleep(TICK);
        }
    });
}

fn resize_pools(state: &mut State) {
    let order = match state.provider {
        Provider::Aks => aks::machine,
        Provider::Eks => aws::machine,
        Provider::Gke => gke::machine,
        Provider::ClusterApi => cluster_api::machine,
    };
    for pool in state.pools.values_mut() {
        while pool.live() < pool.deliverable(&state.faults) {
            pool.machines.push(order(&state.name, pool, emptiest_zone(pool)));
            pool.machines_made += 1;
            if let Some(left) = state.faults.broken_machines.checked_sub(1) {
                state.faults.broken_machines = left;
                pool.machines.last_mut().expect("it was just added").phase = Phase::Broken;
            }
        }
        while pool.live() > pool.desired {
            let mut live: Vec<_> = pool.machines.iter_mut().filter(|it| !it.is_deleting).collect();
            live.swap_remove(fastrand::usize(..live.len())).is_deleting = true;
        }
        pool.machines.retain(|it| !(it.is_deleting && it.phase == Phase::Broken));
    }
    if state.cores() > state.core_limit && state.failures.is_empty() {
        state.failures.push(format!("the machines exceed the quota of {} vCPUs", state.core_limit));
    }
}

fn emptiest_zone(pool: &Pool) -> Option<&str> {
    let live_in = |zone: &&String| {
        pool.machines.iter().filter(|it| !it.is_deleting && it.zone.ends_with(*zone)).count()
    };
    pool.zones.iter().min_by_key(live_in).map(String::as_str)
}

fn finish_operations(state: &mut State) {
    state.pools.retain(|_, pool| {
        let Some(id) = pool.operation else { return true };
        let operation = &mut state.operations[id];
        let is_settled =
            pool.ready() == pool.desired && pool.machines.iter().all(Machine::is_ready);
        if !is_settled
            || operation.settled.get_or_insert_with(Instant::now).elapsed() < OPERATION_DELAY
        {
            return true;
        }
        operation.outcome = Some(Outcome::Succeeded);
        pool.operation = None;
        pool.revision += 1;
        operation.kind != Kind::Delete
    });
}

fn start(shared: &Shared, elastic_nodes: &ElasticNodes, node: &NodeSpec) {
    let outcome = node.clone().capped_by_machine().and_then(|node| elastic_nodes.start(&node));
    let mut state = shared.lock();
    note_failure(&mut state, outcome);
    let machines = state.pools.values_mut().flat_map(|pool| &mut pool.machines);
    machines.filter(|it| it.node.name == node.name).for_each(|it| it.phase = Phase::Running);
}

fn stop(shared: &Shared, elastic_nodes: &ElasticNodes, name: &str) {
    let outcome = elastic_nodes.stop(name);
    let mut state = shared.lock();
    for pod in note_failure(&mut state, outcome).iter().flatten().filter(|pod| is_lost_pod(pod)) {
        let metadata = &pod["metadata"];
        state.lost_pods.insert(format!(
            "{}/{}",
            text(&metadata["namespace"]),
            text(&metadata["name"])
        ));
    }
    state.pools.values_mut().for_each(|pool| pool.machines.retain(|it| it.node.name != name));
}

fn note_failure<T>(state: &mut State, outcome: Result<T>) -> Option<T> {
    outcome.map_err(|error| state.failures.push(format!("{error:#}"))).ok()
}

fn is_lost_pod(pod: &Value) -> bool {
    !matches!(text(&pod["status"]["phase"]), "Succeeded" | "Failed")
        && items(&pod["metadata"]["ownerReferences"]).all(|owner| owner["kind"] != "DaemonSet")
}
