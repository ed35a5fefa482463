//! Finds the leftovers of drains from the labels and annotations on objects, without a journal.

use std::collections::{BTreeMap, BTreeSet};

use super::{
    CORDON_MARK, DETACH_MARK, Detached, Detachment, SCALED_TO_ZERO_MARK, ScaleDownProtection,
    ScaledToZero, Task,
};
use crate::journal::Saved;
use crate::karpenter::{Hold, NodePool};
use crate::objects::{Node, Pod, Taint, Workload};
use crate::{Kind, ObjectRef};

/// The leftovers of one operation. Rolling `task` back removes them all, given a journal with this
/// `saved` and the operation's ID.
#[derive(Debug, Clone, PartialEq)]
pub struct LeftBehind {
    pub task: Task,
    /// The NodePools whose disruption budgets it holds.
    pub node_pools: Vec<String>,
    pub saved: BTreeMap<String, Saved>,
    pub descriptions: Vec<(ObjectRef, String)>,
    /// Nothing but cordons is left, which is also how a successful drain ends.
    pub only_cordons: bool,
}

#[derive(Default)]
struct Marks {
    cordoned: BTreeSet<String>,
    protected: BTreeSet<String>,
    detached: BTreeMap<String, Detached>,
    scaled_to_zero: Vec<ScaledToZero>,
    descriptions: Vec<(ObjectRef, String)>,
}

/// By operation ID. An operation that is still running shows up too.
pub fn left_behind(
    nodes: &[Node],
    pods: &[Pod],
    deployments: &[Workload],
) -> BTreeMap<String, LeftBehind> {
    let mut found = BTreeMap::<String, Marks>::new();
    for node in nodes {
        // The mark outlives `kubectl uncordon`.
        if let Some(id) = node.metadata.annotation(CORDON_MARK).filter(|_| node.spec.unschedulable)
        {
            found.entry(id.to_owned()).or_default().add_cordon(node);
        }
        for id in ScaleDownProtection::of(node).operations {
            found.entry(id).or_default().add_protection(node);
        }
    }
    for pod in pods.iter().filter(|pod| pod.is_active()) {
        if let Some((id, how)) = pod.metadata.annotation(DETACH_MARK).zip(Detachment::of(pod)) {
            found.entry(id.to_owned()).or_default().add_detached(pod, how);
        }
    }
    for deployment in deployments.iter().filter(|workload| workload.adapter.drain.detaches_pods()) {
        if let Some(id) = deployment.metadata.label(SCALED_TO_ZERO_MARK) {
            found.entry(id.to_owned()).or_default().add_scaled_to_zero(deployment, pods);
        }
    }
    let found = found.into_iter().filter(|(id, _)| is_operation_id(id));
    found.map(|(id, marks)| (id, marks.into())).collect()
}

/// Adds the holds on NodePools to what [`left_behind`] has found.
pub fn add_held_node_pools(
    found: &mut BTreeMap<String, LeftBehind>,
    node_pools: &[NodePool],
    now: jiff::Timestamp,
) {
    for node_pool in node_pools {
        let Some(hold) = Hold::of(node_pool).filter(|it| is_operation_id(&it.operation)) else {
            continue;
        };
        let left = found.entry(hold.operation.clone()).or_insert_with(|| Marks::default().into());
        left.only_cordons = false;
        left.node_pools.push(node_pool.name().to_owned());
        let object = node_pool.metadata.object(Kind::NodePool);
        left.descriptions.push((object, hold.describe(node_pool, now)));
    }
}

/// Anyone who can edit an object can write a mark, and the ID goes into names and commands.
pub(crate) fn is_operation_id(text: &str) -> bool {
    let is_alphanumeric = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit();
    text.len() <= 63
        && text.split('-').all(|part| !part.is_empty() && part.chars().all(is_alphanumeric))
}

impl Marks {
    fn add_cordon(&mut self, node: &Node) {
        self.cordoned.insert(node.metadata.name.clone());
        self.descriptions.push((node.metadata.object(Kind::Node), "cordoned".to_owned()));
    }

    fn add_protection(&mut self, node: &Node) {
        self.protected.insert(node.metadata.name.clone());
        let is_tainted = node.spec.taints.iter().any(|it| it.key == Taint::AWAITING_DRAIN_KEY);
        let taint = if is_tainted { ", and tainted so that pods prefer other nodes" } else { "" };
        let description = format!("annotated so that no autoscaler removes it{taint}");
        self.descriptions.push((node.metadata.object(Kind::Node), description));
    }

    fn add_detached(&mut self, pod: &Pod, how: Detachment) {
        let services = if how.has_left_services() { "out of" } else { "still in" };
        let description = format!("detached from {}, and {services} its Services", how.source());
        self.descriptions.push((pod.object(), description));

        let namespace = pod.metadata.namespace.clone();
        let entry = self.detached.entry(Detached::key(&namespace, &how.deployment));
        let (deployment, label, pods) = (how.deployment, how.label, BTreeMap::new());
        let detached = entry.or_insert(Detached { namespace, deployment, label, pods, serving: 0 });
        detached.pods.insert(pod.name().to_owned(), (pod.metadata.uid.clone(), how.hash));
    }

    fn add_scaled_to_zero(&mut self, deployment: &Workload, pods: &[Pod]) {
        let description = match deployment.desired_replicas() {
            0 => "scaled from 1 replica to 0",
            _ => "still labelled as scaled to 0",
        };
        self.descriptions.push((deployment.object(), description.to_owned()));
        let stopping = pods.iter().find(|pod| !pod.is_finished() && deployment.owns(pod, &[]));
        let stopping = stopping.map(|pod| pod.metadata.clone()).unwrap_or_default();
        self.scaled_to_zero.push(ScaledToZero {
            namespace: deployment.metadata.namespace.clone(),
            deployment: deployment.metadata.name.clone(),
            pod: stopping.name,
            uid: stopping.uid,
        });
    }
}

impl From<Marks> for LeftBehind {
    fn from(marks: Marks) -> Self {
        let detached = marks.detached.into_iter().map(|(key, pods)| (key, Saved::Detached(pods)));
        let scaled = marks.scaled_to_zero.into_iter().map(|scaled| {
            (ScaledToZero::key(&scaled.namespace, &scaled.deployment), Saved::ScaledToZero(scaled))
        });
        let saved: BTreeMap<_, _> = detached.chain(scaled).collect();
        Self {
            only_cordons: saved.is_empty() && marks.protected.is_empty(),
            task: Task::Release {
                destinations: &marks.protected - &marks.cordoned,
                nodes: marks.cordoned,
                operation: None,
            },
            saved,
            node_pools: Vec::new(),
            descriptions: marks.descriptions,
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::objects::parse;

    fn node(name: &str, is_cordoned: bool, annotations: &Value) -> Node {
        let metadata = json!({"name": name, "annotations": annotations});
        parse(&json!({"metadata": metadata, "spec": {"unschedulable": is_cordoned}})).unwrap()
    }

    fn pod(annotations: &Value) -> Pod {
        parse(&json!({"metadata": {
            "name": "my-web-abc-x1",
            "generateName": "my-web-abc-",
            "namespace": "shop",
            "uid": "u1",
            "annotations": annotations,
        }}))
        .unwrap()
    }

    #[test]
    fn marks_are_grouped_into_one_release_for_each_operation() {
        let protected = json!({"operations": ["0101-a"], "before": {}}).to_string();
        let nodes = [
            node("old", true, &json!({CORDON_MARK: "0101-a", "refit.dev/shield": protected})),
            node("new", false, &json!({"refit.dev/shield": protected})),
            node("drained", true, &json!({CORDON_MARK: "0101-b"})),
            node("uncordoned", false, &json!({CORDON_MARK: "0101-c"})),
            node("forged", true, &json!({CORDON_MARK: "a; reboot"})),
        ];
        let metadata =
            json!({"name": "db", "namespace": "shop", "labels": {SCALED_TO_ZERO_MARK: "0101-a"}});
        let db = json!({"kind": "Deployment", "metadata": metadata, "spec": {"replicas": 0}});
        let pods = [pod(&json!({DETACH_MARK: "0101-a"}))];
        let found = left_behind(&nodes, &pods, &[parse(&db).unwrap()]);

        let only_cordons = found.iter().map(|(id, left)| (id.as_str(), left.only_cordons));
        assert_eq!(only_cordons.collect::<Vec<_>>(), [("0101-a", false), ("0101-b", true)]);
        let left = &found["0101-a"];
        assert_eq!(
            json!(left.task),
            json!({"release": {"nodes": ["old"], "destinations": ["new"], "operation": null}})
        );
        assert_eq!(left.saved.keys().collect::<Vec<_>>(), ["detached/shop/my-web", "held/shop/db"]);
        assert_eq!(
            json!(left.saved["detached/shop/my-web"])["detached"]["pods"],
            json!({"my-web-abc-x1": ["u1", "abc"]})
        );
        assert_eq!(left.descriptions.len(), 5);
    }

    #[test]
    fn a_pod_says_whether_it_still_serves() {
        let record = json!({"deployment": "web", "hash": "h", "serviceLabels": {"app": "web"}});
        let pod = pod(&json!({DETACH_MARK: "0101-a", Detachment::ANNOTATION: record.to_string()}));
        assert_eq!(
            left_behind(&[], &[pod], &[])["0101-a"].descriptions[0].1,
            "detached from deployment/web, and out of its Services"
        );
    }
}
