//! The cluster as the replay has left it so far, and the three rules.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;

use super::amounts::{Amounts, containers_mut, entries, items, millis, text};
use super::{PlanFault, PlanRule};

pub(super) struct Cluster<'a> {
    objects: &'a [Value],
    /// What each node has left, by name.
    pub free: BTreeMap<String, Amounts>,
    /// The unfinished pods, by `namespace/name`.
    pods: BTreeMap<String, Pod<'a>>,
    /// Each quota, with what the replay has added to its use.
    quotas: Vec<(&'a Value, Amounts)>,
    /// Each budget, with how many of its ready pods have gone for good.
    budgets: Vec<(&'a Value, i64)>,
    /// The pods of each rollout. The plan does not say where they go.
    pub unplaced: Vec<(Amounts, i128)>,
    /// The pods whose templates have been resized with them.
    pub resized: BTreeSet<String>,
    /// The nodes that an earlier drain has emptied.
    pub drained: BTreeSet<String>,
    pub faults: Vec<PlanFault>,
}

#[derive(Clone)]
pub(super) struct Pod<'a> {
    pub key: String,
    pub object: &'a Value,
    pub spec: Value,
    /// Its node, and what it takes there.
    pub place: Option<(String, Amounts)>,
}

impl Pod<'_> {
    pub(super) fn namespace(&self) -> &str {
        text(&self.object["metadata"]["namespace"])
    }

    pub(super) fn controller(&self) -> &Value {
        let mut owners = items(&self.object["metadata"]["ownerReferences"]);
        owners.find(|owner| owner["controller"] == true).unwrap_or(&Value::Null)
    }

    pub(super) fn is_ready(&self) -> bool {
        let mut conditions = items(&self.object["status"]["conditions"]);
        conditions.any(|found| found["type"] == "Ready" && found["status"] == "True")
    }
}

/// During a resize the kubelet counts what it has allocated, not what the spec asks for.
fn allocated(pod: &Value) -> Amounts {
    let mut spec = pod["spec"].clone();
    for container in containers_mut(&mut spec) {
        let lists = ["containerStatuses", "initContainerStatuses"];
        let mut statuses = lists.into_iter().flat_map(|list| items(&pod["status"][list]));
        let Some(status) = statuses.find(|it| it["name"] == container["name"]) else { continue };
        for (name, amount) in entries(&status["allocatedResources"]) {
            container["resources"]["requests"][name] = amount.clone();
        }
    }
    Amounts::of_pod(&spec)
}

impl<'a> Cluster<'a> {
    pub(super) fn new(objects: &'a [Value]) -> Self {
        let all = |kind: &'static str| objects.iter().filter(move |it| it["kind"] == kind);
        let nodes = all("Node").map(|node| {
            (
                text(&node["metadata"]["name"]).into(),
                Amounts::requests(&node["status"]["allocatable"]),
            )
        });
        let mut cluster = Self {
            objects,
            free: nodes.collect(),
            pods: BTreeMap::new(),
            quotas: all("ResourceQuota").map(|quota| (quota, Amounts::default())).collect(),
            budgets: all("PodDisruptionBudget").map(|budget| (budget, 0)).collect(),
            unplaced: Vec::new(),
            resized: BTreeSet::new(),
            drained: BTreeSet::new(),
            faults: Vec::new(),
        };
        let is_finished =
            |pod: &Value| ["Succeeded", "Failed"].contains(&text(&pod["status"]["phase"]));
        for object in all("Pod").filter(|pod| !is_finished(pod)) {
            let (meta, spec) = (&object["metadata"], object["spec"].clone());
            let key = format!("{}/{}", text(&meta["namespace"]), text(&meta["name"]));
            let place = spec["nodeName"].as_str().map(|node| (node.to_owned(), allocated(object)));
            cluster.put(Pod { key, object, spec, place });
        }
        cluster
    }

    pub(super) fn fault(&mut self, rule: PlanRule, message: String) {
        self.faults.push(PlanFault { rule, message });
    }

    pub(super) fn all_in(&self, kind: &str, namespace: &str) -> impl Iterator<Item = &'a Value> {
        let is_wanted =
            move |it: &&Value| it["kind"] == kind && it["metadata"]["namespace"] == namespace;
        self.objects.iter().filter(is_wanted)
    }

    /// The node, or null.
    pub(super) fn node(&self, name: &str) -> &'a Value {
        let is_wanted = |it: &&Value| it["kind"] == "Node" && it["metadata"]["name"] == name;
        self.objects.iter().find(is_wanted).unwrap_or(&Value::Null)
    }

    /// The object, or null.
    pub(super) fn find(&self, kind: &str, namespace: &str, name: &str) -> &'a Value {
        self.all_in(kind, namespace)
            .find(|it| it["metadata"]["name"] == name)
            .unwrap_or(&Value::Null)
    }

    /// A pod that the plan names. It is a fault if there is none.
    pub(super) fn pod(&mut self, key: &str) -> Option<Pod<'a>> {
        let found = self.pods.get(key).cloned();
        if found.is_none() {
            self.fault(PlanRule::Understood, format!("there is no unfinished pod {key}"));
        }
        found
    }

    /// Adds the pod, in place of any of its name.
    pub(super) fn put(&mut self, pod: Pod<'a>) {
        let new = pod.place.clone();
        let old = self.pods.insert(pod.key.clone(), pod).and_then(|old| old.place);
        for ((node, amounts), sign) in old.iter().zip([1]).chain(new.iter().zip([-1])) {
            self.free.get_mut(node).into_iter().for_each(|free| free.add(amounts, sign));
        }
    }

    /// Takes pods off their nodes.
    pub(super) fn preempt(&mut self, is_victim: impl Fn(&str, i64) -> bool) {
        let victims = self.pods.values().filter(|pod| {
            let priority = pod.spec["priority"].as_i64().unwrap_or(0);
            pod.place.as_ref().is_some_and(|(node, _)| is_victim(node, priority))
        });
        for pod in victims.cloned().collect::<Vec<_>>() {
            self.put(Pod { place: None, ..pod });
        }
    }

    /// Checks the node for each resource of which `who` has just taken more.
    pub(super) fn check_node(&mut self, node: &str, growth: &Amounts, who: &str) {
        let Some(free) = self.free.get(node) else {
            return self
                .fault(PlanRule::Capacity, format!("{who} needs node {node}, and there is none"));
        };
        if let Some((key, _)) = growth.on_node().find(|(key, _)| free.get(key) < 0) {
            let message = format!("with {who}, node {node} lacks {}m of {key}", -free.get(key));
            self.fault(PlanRule::Capacity, message);
        }
    }

    /// Charges for deleting the pod and creating another, in either order.
    pub(super) fn charge_replacement(&mut self, old: &Pod, new: &Value, starts_first: bool) {
        let mut writes = [(Some(&old.spec), None), (None, Some(new))];
        writes.rotate_left(usize::from(starts_first));
        writes.into_iter().for_each(|(gone, made)| self.charge_pod(old, gone, made));
    }

    /// Replaces what `old` counts for in the namespace's quotas by what `new` does, in one write.
    pub(super) fn charge_pod(&mut self, pod: &Pod, old: Option<&Value>, new: Option<&Value>) {
        self.charge(pod.namespace(), &pod.key, |quota| {
            let cost = |spec: Option<&Value>| match spec {
                Some(spec) if quota_covers(quota, spec)? => Some(Amounts::of_pod(spec)),
                _ => Some(Amounts::default()),
            };
            Some(cost(new)?.minus(&cost(old)?))
        });
    }

    /// `growth` gives what a quota is charged, or `None` if its scopes are not known.
    pub(super) fn charge(
        &mut self,
        namespace: &str,
        who: &str,
        growth: impl Fn(&Value) -> Option<Amounts>,
    ) {
        let near =
            self.quotas.iter_mut().filter(|(it, _)| it["metadata"]["namespace"] == namespace);
        for (quota, added) in near {
            let name = text(&quota["metadata"]["name"]);
            let Some(growth) = growth(quota) else {
                let message = format!("the checker does not know a scope of ResourceQuota {name}");
                self.faults.push(PlanFault { rule: PlanRule::Understood, message });
                continue;
            };
            added.add(&growth, 1);
            for (written, hard) in entries(&quota["spec"]["hard"]) {
                let key = match written.as_str() {
                    "cpu" | "memory" | "ephemeral-storage" => format!("requests.{written}"),
                    other => other.trim_start_matches("count/").to_owned(),
                };
                let excess =
                    millis(&quota["status"]["used"][written]) + added.get(&key) - millis(hard);
                if growth.get(&key) > 0 && excess > 0 {
                    let message =
                        format!("with {who}, ResourceQuota {name} lacks {excess}m of {written}");
                    self.faults.push(PlanFault { rule: PlanRule::Quota, message });
                }
            }
        }
    }

    /// Checks that the eviction API would let the pod go.
    pub(super) fn disrupt(&mut self, pod: &Pod, how: Disruption) {
        let covering: Vec<usize> =
            (0..self.budgets.len()).filter(|it| budget_covers(self.budgets[*it].0, pod)).collect();
        let index = match covering[..] {
            _ if pod.object["status"]["phase"] == "Pending" => return,
            [] => return,
            [only] => only,
            _ => return self.fault(PlanRule::Budget, format!("{} has several budgets", pod.key)),
        };
        let (budget, removed) = self.budgets[index];
        if !pod.is_ready() && budget["spec"]["unhealthyPodEvictionPolicy"] == "AlwaysAllow" {
            return;
        }
        let [ready, expected, desired] = self.budget_counts(budget);
        let healthy = if how.waits_for_others { expected } else { ready };
        let left = healthy - removed + i64::from(how.has_replacement) - i64::from(pod.is_ready());
        self.budgets[index].1 += i64::from(how.is_for_good && pod.is_ready());
        if left < desired {
            let (name, key) = (text(&budget["metadata"]["name"]), &pod.key);
            let message =
                format!("without {key}, budget {name} has {left} ready pods of {desired}");
            self.fault(PlanRule::Budget, message);
        }
    }

    /// Its ready, expected and desired pods at the start. The eviction API goes by the status, so the
    /// pods are counted only if there is none.
    fn budget_counts(&self, budget: &Value) -> [i64; 3] {
        let status = |field: &str| budget["status"][field].as_i64().unwrap_or(0);
        if status("expectedPods") > 0 {
            return ["currentHealthy", "expectedPods", "desiredHealthy"].map(status);
        }
        let pods = self.pods.values().filter(|pod| budget_covers(budget, pod));
        let (expected, ready) =
            pods.fold((0, 0), |(all, ready), pod| (all + 1, ready + i64::from(pod.is_ready())));
        let count = |field: &str| {
            let written = &budget["spec"][field];
            let percent = text(written).trim_end_matches('%').parse::<i64>().ok();
            written.as_i64().or(percent.map(|percent| (percent * expected + 99) / 100))
        };
        let desired = count("maxUnavailable").map(|most| expected - most).or(count("minAvailable"));
        [ready, expected, desired.unwrap_or(0)]
    }
}

#[derive(Clone, Copy, Default)]
pub(super) struct Disruption {
    /// Its replacement is ready by then.
    pub has_replacement: bool,
    /// Nothing ever replaces it.
    pub is_for_good: bool,
    /// The plan warns that it waits until the budget's other pods are ready.
    pub waits_for_others: bool,
}

fn budget_covers(budget: &Value, pod: &Pod) -> bool {
    let (selector, labels) = (&budget["spec"]["selector"], &pod.object["metadata"]["labels"]);
    budget["metadata"]["namespace"] == pod.namespace()
        && !selector.is_null()
        && entries(&selector["matchLabels"]).all(|(key, value)| labels[key] == *value)
        && items(&selector["matchExpressions"]).all(|it| holds(it, &labels[text(&it["key"])]))
}

fn holds(expression: &Value, value: &Value) -> bool {
    let is_listed = items(&expression["values"]).any(|listed| listed == value);
    match text(&expression["operator"]) {
        "In" => is_listed,
        "NotIn" => !is_listed,
        "DoesNotExist" => value.is_null(),
        _ => !value.is_null(),
    }
}

/// Whether each of the quota's scopes applies. `applies` gives the value that a scope looks at, which
/// is null if it does not apply, or `None` if the scope is not known.
pub(super) fn is_in_scope(quota: &Value, applies: impl Fn(&str) -> Option<Value>) -> Option<bool> {
    let named = items(&quota["spec"]["scopes"]).map(|name| (name, &Value::Null));
    let selected = items(&quota["spec"]["scopeSelector"]["matchExpressions"]);
    let mut scopes = named.chain(selected.map(|expression| (&expression["scopeName"], expression)));
    scopes.try_fold(true, |all, (name, expression)| {
        Some(holds(expression, &applies(text(name))?) && all)
    })
}

fn quota_covers(quota: &Value, spec: &Value) -> Option<bool> {
    let amounts = Amounts::of_pod(spec);
    let is_best_effort = amounts.get("requests.cpu") == 0 && amounts.get("requests.memory") == 0;
    let ends = !spec["activeDeadlineSeconds"].is_null();
    let flag = |is_set: bool| Some(is_set.then_some(true).into());
    is_in_scope(quota, |scope| match scope {
        "BestEffort" => flag(is_best_effort),
        "NotBestEffort" => flag(!is_best_effort),
        "Terminating" => flag(ends),
        "NotTerminating" => flag(!ends),
        "PriorityClass" => Some(spec["priorityClassName"].clone()),
        "VolumeAttributesClass" => flag(false),
        _ => None,
    })
}
