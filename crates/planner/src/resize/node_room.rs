//! Whether the nodes have room, by the kubelet's sum: the other pods' allocated requests plus the
//! desired ones. Pods on one node add up, and so do the objects of one plan.

use std::collections::{BTreeMap, BTreeSet};

use refit_engine::Engine;
use refit_model::objects::Pod;
use refit_model::plan::{Finding, Findings};
use refit_model::resize::Sizes;
use refit_model::snapshot::{Coverage, Snapshot};
use refit_model::{Code, Field, Kind, Quantity, Resource, words};

use super::resize_target::{PodResize, ResizeTarget};
use crate::coverage;
use crate::drain::Shortfall;
use crate::simulator::{Simulator, cluster_ref};

pub(super) struct NodeRoom<'a> {
    snapshot: &'a Snapshot,
    allocated: BTreeMap<(&'a str, Resource), Quantity>,
    /// The nodes on which a request has grown.
    growing: BTreeSet<(&'a str, Resource)>,
    /// The in-place resizes that the simulation of rollouts has yet to be told of.
    unsimulated: Vec<(&'a Pod, Sizes)>,
    /// What to say of every object if the snapshot may lack pods.
    missing_pods: Findings,
}

impl<'a> NodeRoom<'a> {
    pub(super) fn new(snapshot: &'a Snapshot) -> Self {
        let mut allocated = BTreeMap::<_, Quantity>::new();
        for pod in snapshot.pods.iter().filter(|pod| pod.is_scheduled() && !pod.is_finished()) {
            for resource in Resource::ALL {
                *allocated.entry((pod.spec.node_name.as_str(), resource)).or_default() +=
                    pod.allocated(resource);
            }
        }
        let mut missing_pods = Findings::default();
        coverage::note_missing_pods(snapshot, &cluster_ref(), &mut missing_pods);
        Self {
            snapshot,
            allocated,
            growing: BTreeSet::new(),
            unsimulated: Vec::new(),
            missing_pods,
        }
    }

    pub(super) fn check(&self, target: &ResizeTarget, findings: &mut Findings) {
        let mut by_node = BTreeMap::<&str, Vec<&PodResize>>::new();
        for resize in target.changing().filter(|resize| resize.pod.is_scheduled()) {
            by_node.entry(&resize.pod.spec.node_name).or_default().push(resize);
        }
        for (node, resizes) in by_node {
            for resource in Resource::ALL {
                if resizes.iter().any(|resize| growth(resize, resource).is_positive()) {
                    self.check_node(target, node, resource, &resizes, findings);
                }
            }
        }
    }

    /// Counts the subject's new requests for whatever is checked next.
    pub(super) fn reserve(&mut self, target: &ResizeTarget<'a>) {
        for resize in target.changing().filter(|resize| resize.pod.is_scheduled()) {
            for resource in Resource::ALL {
                let (key, growth) =
                    ((&*resize.pod.spec.node_name, resource), growth(resize, resource));
                *self.allocated.entry(key).or_default() += growth;
                self.growing.extend(growth.is_positive().then_some(key));
            }
            self.unsimulated.push((resize.pod, resize.changes.clone()));
        }
    }

    /// Simulates a rollout beside the sizes reserved so far, and counts its pods for whatever is
    /// checked next.
    pub(super) fn follow_rollout(
        &mut self,
        simulator: &mut Simulator,
        rollout: impl FnOnce(&mut Simulator),
    ) {
        self.unsimulated.drain(..).for_each(|(pod, sizes)| simulator.resize_pod(pod, &sizes));
        let requested = |engine: &Engine, node| {
            let found = engine.node_use(node);
            [found.cpu.requested, found.memory.requested]
        };
        let engine = &simulator.engine;
        let before: Vec<_> = engine.nodes().map(|node| (node, requested(engine, node))).collect();
        rollout(simulator);
        for (node, before) in before {
            let after = requested(&simulator.engine, node);
            let name = &simulator.engine.node(node).metadata.name;
            if after != before
                && let Some((name, _)) = self.snapshot.nodes.get_key_value(name)
            {
                for (index, resource) in Resource::ALL.into_iter().enumerate() {
                    *self.allocated.entry((name, resource)).or_default() +=
                        after[index] - before[index];
                }
            }
        }
    }

    /// Where the targets' growth fits only if something there shrinks.
    pub(super) fn contested<'t>(
        &self,
        targets: impl Iterator<Item = &'t ResizeTarget<'a>>,
    ) -> BTreeSet<(&'a str, Resource)>
    where
        'a: 't,
    {
        let mut wanted = BTreeMap::<_, Quantity>::new();
        for resize in targets.flat_map(ResizeTarget::changing) {
            for resource in Resource::ALL.into_iter().filter(|it| growth(resize, *it).is_positive())
            {
                let key = (resize.pod.spec.node_name.as_str(), resource);
                *wanted.entry(key).or_default() += growth(resize, resource);
            }
        }
        wanted.retain(|key @ (node, resource), more| {
            let allocatable =
                self.snapshot.nodes.get(*node).and_then(|it| it.allocatable(*resource));
            allocatable < self.allocated.get(key).map(|taken| *taken + *more)
        });
        wanted.into_keys().collect()
    }

    /// For each node on which something has grown, what it lacks for all that has been reserved.
    pub(super) fn shortfalls(&self) -> BTreeMap<String, Shortfall> {
        let shortfall = |name: &str, resource| {
            let allocatable = self.snapshot.nodes.get(name)?.allocatable(resource)?;
            Some(*self.allocated.get(&(name, resource))? - allocatable)
        };
        let of_node =
            |name| Resource::ALL.map(|resource| shortfall(name, resource).unwrap_or_default());
        self.growing.iter().map(|(name, _)| ((*name).to_owned(), of_node(name))).collect()
    }

    fn check_node(
        &self,
        target: &ResizeTarget,
        node: &str,
        resource: Resource,
        resizes: &[&PodResize],
        findings: &mut Findings,
    ) {
        let about = |code, message: String| {
            resizes
                .iter()
                .map(|resize| resize.pod.name())
                .fold(target.finding(code, message), Finding::pod)
        };
        let unknown = |findings: &mut Findings, missing: &str| {
            for resize in resizes {
                let message = format!("whether the nodes have room: {missing}");
                let fix = "plan with the right to read nodes and the pods of all namespaces; \
                           without it a lack of room is found by trying, and rolled back";
                findings.unknowns.push(resize.finding(target, Code::NodeRoom, message).fix(fix));
                if resize.pod.spec.priority_class_name.starts_with("system-") {
                    let message = "it is a critical pod, so the kubelet would evict others if there is no room";
                    findings.blockers.push(
                        resize.finding(target, Code::CriticalPod, message).fix(
                            "plan with the right to read nodes and the pods of all namespaces",
                        ),
                    );
                }
            }
        };
        let Some(allocatable) =
            self.snapshot.nodes.get(node).and_then(|node| node.allocatable(resource))
        else {
            let refused = self.snapshot.coverage(Kind::Node) == Coverage::Unread;
            return unknown(
                findings,
                if refused { "nodes could not be read" } else { "they are not in the snapshot" },
            );
        };

        let largest = resizes
            .iter()
            .map(|resize| resize.after.total(Field::request(resource)))
            .max()
            .unwrap_or_default();
        let free = allocatable - self.allocated.get(&(node, resource)).copied().unwrap_or_default();
        let needed: Quantity = resizes.iter().map(|resize| growth(resize, resource)).sum();
        let smaller = smaller_request(resizes, resource, needed - free);
        if largest > allocatable {
            let message = format!(
                "a pod would ask for {largest} {resource}, and node {node} has {allocatable} in all"
            );
            findings.blockers.push(
                about(Code::NodeCapacity, message)
                    .fix(smaller.unwrap_or("ask for less".to_owned())),
            );
        } else if needed > free {
            let (pods, free) = (words::count(resizes.len(), "pod"), free.max(Quantity::ZERO));
            let message = format!(
                "node {node} has {free} {resource} free, and {needed} more is needed for {pods}"
            );
            let free_up = format!(
                "free {} {resource} on the node, which --make-room can do if other pods can move",
                resource.rounded(needed - free)
            );
            let fix = smaller.into_iter().chain([free_up]).collect::<Vec<_>>().join(", or ");
            findings.blockers.push(about(Code::NodeRoom, message).fix(fix));
        } else if self.snapshot.info.as_ref().is_some_and(|info| !info.all_namespaces) {
            unknown(findings, "the pods of other namespaces could not be read");
        } else {
            let own = |found: &Finding| Finding { object: target.object.clone(), ..found.clone() };
            findings.unknowns.extend(self.missing_pods.unknowns.iter().map(own));
            findings.warnings.extend(self.missing_pods.warnings.iter().map(own));
        }
    }
}

pub(super) fn growth(resize: &PodResize, resource: Resource) -> Quantity {
    resize.after.total(Field::request(resource)) - resize.pod.allocated(resource)
}

/// Names the largest request that would fit, where one container's request is all that grows.
fn smaller_request(
    resizes: &[&PodResize],
    resource: Resource,
    shortfall: Quantity,
) -> Option<String> {
    let field = Field::request(resource);
    let mut asked = resizes[0].changes.iter().filter(|(_, changed, _)| *changed == field);
    let (Some((name, _, amount)), None) = (asked.next(), asked.next()) else { return None };
    let smaller = amount? - resource.rounded(shortfall.scaled(1, resizes.len().try_into().ok()?));
    (smaller > resizes[0].pod.spec.get(name, field).unwrap_or_default())
        .then(|| format!("ask for at most {smaller}"))
}
