//! Replays the moves of a drain, onto the nodes that the plan names.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;

use super::PlanRule;
use super::amounts::{Amounts, container, containers_mut, entries, items, text};
use super::cluster::{Cluster, Disruption, Pod};
use super::document::{Drain, MoveMethod, Plan, PodMove, Pool, RollingDrain};

/// Adds the destinations that do not exist yet, as nodes of the new pool. The plan gives only their
/// cpu and memory, so they have the rest from a drained node.
pub(super) fn add_new_nodes(cluster: &mut Cluster, plan: &Plan, pool: &Pool) {
    let (Some(size), Some(old)) = (&pool.to, plan.drains().next()) else { return };
    let named = plan.drains().flat_map(|drain| &drain.pods).filter_map(|pod| pod.node.clone());
    let is_own =
        |node: &str| pool.has_new_node(node) || !plan.pools().any(|it| it.has_new_node(node));
    let new: BTreeSet<String> =
        named.filter(|node| !cluster.free.contains_key(node) && is_own(node)).collect();
    if new.len() > size.count {
        let message = format!("pods go to {} new nodes, and there are {}", new.len(), size.count);
        cluster.fault(PlanRule::Capacity, message);
    }
    let mut free = Amounts::requests(&cluster.node(&old.object.name)["status"]["allocatable"]);
    free.0.insert("requests.cpu".to_owned(), size.allocatable_cpu.millis());
    free.0.insert("requests.memory".to_owned(), size.allocatable_memory.millis());

    // Only a DaemonSet that runs on any node is sure to run on these.
    let mut daemons = BTreeMap::new();
    for staying in old.pods.iter().filter(|pod| pod.method == MoveMethod::Stay) {
        let Some(pod) = cluster.pod(&staying.pod) else { continue };
        let name = text(&pod.controller()["name"]);
        let template =
            &cluster.find("DaemonSet", pod.namespace(), name)["spec"]["template"]["spec"];
        if !template.is_null()
            && template["nodeSelector"].is_null()
            && template["affinity"].is_null()
        {
            let key = (pod.namespace().to_owned(), name.to_owned());
            daemons.insert(key, Amounts::of_pod(&made_from(template, &pod.spec)));
        }
    }
    daemons.values().for_each(|daemon| free.add(daemon, -1));
    cluster.free.extend(new.into_iter().map(|name| (name, free.clone())));
}

/// The nodes of one turn take pods again in the next.
pub(super) fn replay_turns(cluster: &mut Cluster, plan: &Plan, rolling: &RollingDrain) {
    for turn in &rolling.turns {
        let together: Vec<&Drain> = turn.iter().collect();
        turn.iter().for_each(|drain| replay(cluster, plan, drain, &together));
        replay_removals(cluster, plan, &together);
    }
}

/// `together` are the drains whose nodes are cordoned meanwhile.
pub(super) fn replay(cluster: &mut Cluster, plan: &Plan, drain: &Drain, together: &[&Drain]) {
    for PodMove { pod: key, method, node, pending, .. } in &drain.pods {
        let starts_first = match method {
            MoveMethod::StartFirst => true,
            MoveMethod::StopFirst | MoveMethod::Evict => false,
            MoveMethod::Stay | MoveMethod::Wait | MoveMethod::Remove => continue,
            MoveMethod::Blocked => {
                cluster
                    .fault(PlanRule::Understood, format!("{key} is blocked, and the plan is not"));
                continue;
            }
        };
        let Some(old) = cluster.pod(key) else { continue };
        let waits_for_others = plan.waits_for_budget(key);
        cluster.disrupt(
            &old,
            Disruption { has_replacement: starts_first, waits_for_others, ..<_>::default() },
        );

        let spec = replacement(cluster, &old);
        cluster.charge_replacement(&old, &spec, starts_first);
        if *pending {
            let place = Some((drain.object.name.clone(), Amounts::of_pod(&spec)));
            cluster.put(Pod { spec, place, ..old });
            continue;
        }

        let Some(node) = node.as_ref().filter(|node| {
            !cluster.drained.contains(*node) && together.iter().all(|it| it.object.name != **node)
        }) else {
            cluster.fault(PlanRule::Capacity, format!("{key} goes to no node that stays"));
            continue;
        };
        if plan.warnings("Preempts").any(|found| found.message.ends_with(&format!(" on {node}"))) {
            cluster.preempt(|on, priority| on == node && priority < 0);
        }
        let amounts = Amounts::of_pod(&spec);
        cluster.put(Pod { spec, place: Some((node.clone(), amounts.clone())), ..old });
        cluster.check_node(node, &amounts, &format!("the replacement of {key}"));
    }
}

/// These come last, as they leave a budget with less for any later move.
pub(super) fn replay_removals(cluster: &mut Cluster, plan: &Plan, drains: &[&Drain]) {
    let moves = drains.iter().flat_map(|drain| &drain.pods);
    for PodMove { pod: key, .. } in moves.filter(|pod| pod.method == MoveMethod::Remove) {
        let Some(pod) = cluster.pod(key) else { continue };
        let waits_for_others = plan.waits_for_budget(key);
        cluster.disrupt(&pod, Disruption { is_for_good: true, waits_for_others, ..<_>::default() });
    }
}

/// The spec of the pod that its controller would make next.
fn replacement(cluster: &Cluster, pod: &Pod) -> Value {
    let (namespace, owner) = (pod.namespace(), pod.controller());
    let controller = &cluster.find(text(&owner["kind"]), namespace, text(&owner["name"]))["spec"];
    let is_held = controller["updateStrategy"]["rollingUpdate"]["partition"].as_u64() > Some(0);
    let is_autoscaled = cluster.all_in("VerticalPodAutoscaler", namespace).next().is_some();
    let template = &controller["template"]["spec"];
    if template.is_null() || cluster.resized.contains(&pod.key) || is_held || is_autoscaled {
        pod.spec.clone()
    } else {
        made_from(template, &pod.spec)
    }
}

/// A running pod's spec with the template's sizes. What it has beyond the template came from
/// admission, and would come again.
pub(super) fn made_from(template: &Value, running: &Value) -> Value {
    let mut spec = running.clone();
    for own in containers_mut(&mut spec) {
        let Some(written) = container(template, &own["name"]).map(|it| &it["resources"]) else {
            continue;
        };
        for (from, to) in [("limits", "limits"), ("limits", "requests"), ("requests", "requests")] {
            for (name, amount) in entries(&written[from]) {
                own["resources"][to][name] = amount.clone();
            }
        }
    }
    let added =
        items(&template["containers"]).filter(|it| container(running, &it["name"]).is_none());
    spec["containers"] = items(&spec["containers"]).chain(added).cloned().collect();
    spec
}
