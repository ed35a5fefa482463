//! Warns of an advised pod that no node could hold, however many others left.

use std::collections::BTreeMap;

use refit_model::objects::{Node, PodSpec};
use refit_model::plan::Finding;
use refit_model::snapshot::Snapshot;
use refit_model::{Code, Field, Kind, Quantity, Resource, words};

use super::draft::Draft;

/// What the DaemonSets and static pods of each node request.
pub(super) struct NodeOverheads<'a>(BTreeMap<(&'a str, Resource), Quantity>);

impl<'a> NodeOverheads<'a> {
    pub(super) fn new(snapshot: &'a Snapshot) -> Self {
        let mut sums = BTreeMap::<_, Quantity>::new();
        for pod in snapshot.pods.iter().filter(|pod| pod.is_active() && pod.belongs_to_node()) {
            for resource in Resource::ALL {
                *sums.entry((pod.spec.node_name.as_str(), resource)).or_default() +=
                    pod.spec.total(Field::request(resource));
            }
        }
        Self(sums)
    }

    pub(super) fn check(&self, draft: &Draft) -> Option<Finding> {
        let (nodes, advised) = (&draft.inputs.snapshot.nodes, draft.advised());
        let problem = if draft.group.is(Kind::DaemonSet) {
            let too_small = draft.group.pods.iter().filter_map(|pod| {
                let node = nodes.get(&pod.spec.node_name)?;
                (!self.holds(node, &advised, &pod.spec)).then_some(&node.metadata.name)
            });
            let too_small: Vec<_> = too_small.collect();
            let (first, count) = (too_small.first()?, words::count(too_small.len(), "node"));
            format!("{count} of its own, such as {first}, could not hold")
        } else {
            let mut allowed = nodes.values().filter(|node| may_run_on(&advised, node)).peekable();
            allowed.peek()?;
            let none = PodSpec::default();
            if allowed.any(|node| self.holds(node, &advised, &none)) {
                return None;
            }
            "no node that it may run on could hold".to_owned()
        };
        let [cpu, memory] = Resource::ALL.map(|resource| advised.total(Field::request(resource)));
        let message = format!("{problem} the advised {cpu} of cpu and {memory} of memory");
        let finding = Finding::new(Code::NodeCapacity, draft.group.object.clone(), message);
        Some(finding.fix("give it larger nodes, or spread its load over more pods"))
    }

    fn holds(&self, node: &Node, pod: &PodSpec, replaced: &PodSpec) -> bool {
        Resource::ALL.into_iter().all(|resource| {
            let field = Field::request(resource);
            let overhead = self.0.get(&(node.metadata.name.as_str(), resource)).copied();
            let needed = overhead.unwrap_or_default() - replaced.total(field) + pod.total(field);
            node.allocatable(resource).is_none_or(|allocatable| needed <= allocatable)
        })
    }
}

fn may_run_on(pod: &PodSpec, node: &Node) -> bool {
    let mut taints = node.spec.taints.iter().filter(|taint| taint.forbids() && !taint.is_passing());
    pod.selects(node) && taints.all(|taint| taint.is_tolerated_by(&pod.tolerations))
}
