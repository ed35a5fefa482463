//! Replays a resize: in place, or by a rollout, whose pods must have room somewhere.

use serde_json::Value;

use super::PlanRule;
use super::amounts::{Amounts, container, containers_mut, text};
use super::cluster::{Cluster, Disruption, Pod};
use super::document::{Plan, PodOutcome, Resize};
use super::drain::made_from;

pub(super) fn replay(cluster: &mut Cluster, plan: &Plan, change: &Resize) {
    let object = &change.object;
    let workload = cluster.find(&object.kind, &object.namespace, &object.name);
    let template = &workload["spec"]["template"]["spec"];
    let with_sizes = |spec| resized(spec, template, change);
    let (mut in_place, mut replaced) = (Vec::new(), Vec::new());
    for listed in change.pods.iter().filter(|pod| pod.outcome != PodOutcome::Unchanged) {
        let key = format!("{}/{}", object.namespace, listed.name);
        let Some(pod) = cluster.pod(&key) else { continue };
        cluster.resized.extend((!change.is_pods_only).then(|| key.clone()));
        match listed.outcome {
            PodOutcome::InPlace => in_place.push((with_sizes(pod.spec.clone()), pod)),
            PodOutcome::ContainerRestarts => {
                if pod.is_ready() {
                    let waits_for_others = plan.waits_for_budget(&key);
                    cluster.disrupt(&pod, Disruption { waits_for_others, ..<_>::default() });
                }
                in_place.push((with_sizes(pod.spec.clone()), pod));
            }
            PodOutcome::Replaced => {
                replaced.push((with_sizes(made_from(template, &pod.spec)), pod))
            }
            PodOutcome::Blocked | PodOutcome::Unchanged => {
                cluster
                    .fault(PlanRule::Understood, format!("{key} is blocked, and the plan is not"));
            }
        }
    }
    if plan.warnings("Preempts").any(|found| found.object == *object) {
        let own = replaced.iter().filter_map(|(spec, _)| spec["priority"].as_i64()).max();
        cluster.preempt(|_, priority| priority < own.unwrap_or(0));
    }
    resize_in_place(cluster, in_place);
    roll_out(cluster, workload, replaced);
    check_unplaced(cluster, &object.name);
}

/// A request that the template leaves out follows its limit.
fn resized(mut spec: Value, template: &Value, change: &Resize) -> Value {
    for own in containers_mut(&mut spec) {
        let name = own["name"].clone();
        let written = container(template, &name).map(|it| &it["resources"]["requests"]);
        let mut fields: Vec<_> = change.fields.iter().filter(|it| name == it.container).collect();
        // Limits go first, so that a request that is given wins.
        fields.sort_by_key(|it| &it.field);
        for field in fields {
            let (bound, resource) = field.field.split_once('.').unwrap_or_default();
            own["resources"][bound][resource] = field.to.clone().into();
            if written.is_some_and(|requests| requests[resource].is_null()) {
                own["resources"]["requests"][resource] = field.to.clone().into();
            }
        }
    }
    spec
}

/// The kubelet retries a resize that lacks room, so only the end counts on a node.
fn resize_in_place<'a>(cluster: &mut Cluster<'a>, pods: Vec<(Value, Pod<'a>)>) {
    let mut grown = Vec::new();
    for (spec, old) in pods {
        let key = old.key.clone();
        cluster.charge_pod(&old, Some(&old.spec), Some(&spec));
        let after = Amounts::of_pod(&spec);
        let place = old.place.as_ref().map(|(node, before)| {
            grown.push((node.clone(), after.clone().minus(before), key));
            (node.clone(), after)
        });
        cluster.put(Pod { spec, place, ..old });
    }
    for (node, growth, key) in grown {
        if growth.on_node().next().is_some() {
            cluster.check_node(&node, &growth, &key);
        }
    }
}

fn roll_out<'a>(cluster: &mut Cluster<'a>, workload: &Value, pods: Vec<(Value, Pod<'a>)>) {
    let Some((first, _)) = pods.first() else { return };
    let (each, count) = (Amounts::of_pod(first), pods.iter().map(|_| 1).sum());
    let (surges, is_per_node) = (must_surge(workload, count), workload["kind"] == "DaemonSet");
    if surges && slots(cluster, &each) == 0 {
        let name = text(&workload["metadata"]["name"]);
        cluster
            .fault(PlanRule::Capacity, format!("no node has room for the first new pod of {name}"));
    }
    for (spec, old) in pods {
        let key = old.key.clone();
        cluster.charge_replacement(&old, &spec, surges);
        let node = old.place.clone().filter(|_| is_per_node).map(|(node, _)| node);
        cluster.put(Pod { spec, place: node.clone().map(|node| (node, each.clone())), ..old });
        node.into_iter().for_each(|node| cluster.check_node(&node, &each, &key));
    }
    cluster.unplaced.extend((!is_per_node).then_some((each, count)));
}

/// Whether no old pod of a Deployment may go before a new one is ready.
fn must_surge(workload: &Value, replicas: i128) -> bool {
    let strategy = &workload["spec"]["strategy"];
    let amount = |field: &str| {
        let written = &strategy["rollingUpdate"][field];
        let percent: i128 = text(written).trim_end_matches('%').parse().unwrap_or(25);
        written.as_i64().map_or(percent * replicas, |pods| i128::from(pods) * 100)
    };
    workload["kind"] == "Deployment"
        && strategy["type"] != "Recreate"
        && amount("maxUnavailable") < 100
        && amount("maxSurge") > 0
}

/// How many such pods the nodes have room for.
fn slots(cluster: &Cluster, pod: &Amounts) -> i128 {
    let on = |free: &Amounts| pod.on_node().map(|(key, asked)| free.get(key).max(0) / asked).min();
    cluster.free.values().filter_map(on).sum()
}

/// Each rollout's pods must fit by themselves, and all of them within the sum of what is free.
fn check_unplaced(cluster: &mut Cluster, name: &str) {
    let mut total = Amounts::default();
    cluster.unplaced.iter().for_each(|(each, count)| total.add(each, *count));
    let free = |key| cluster.free.values().map(|free| free.get(key).max(0)).sum::<i128>();
    if cluster.unplaced.iter().any(|(each, count)| slots(cluster, each) < *count)
        || total.on_node().any(|(key, asked)| asked > free(key))
    {
        let message =
            format!("once {name} is resized, the nodes lack room for the pods that roll out");
        cluster.fault(PlanRule::Capacity, message);
    }
}
