//! Explains a decision: each node's rejections or scores, and the smallest change that would let
//! the pod fit.

use std::collections::BTreeMap;

use refit_model::objects::NodeOperator;

use crate::engine::Engine;
use crate::node_set::{NodeId, NodeSet};
use crate::pods::PodId;
use crate::status::{CycleStatus, Preemption};

use crate::plugins::{self, CycleState};
use crate::reason::Reason;

#[derive(Debug, Clone, Default)]
pub struct Explanation {
    /// kube-scheduler's text, or `None` if the pod fits or the engine cannot tell.
    pub message: Option<String>,
    /// Set if the cycle ended before any node was looked at.
    pub status: Option<CycleStatus>,
    /// By name.
    pub nodes: Vec<NodeReport>,
    /// Where the pod would go, if it fits as things are.
    pub chosen: Option<NodeId>,
    pub preemption: Option<Preemption>,
    pub fix: Option<SmallestFix>,
}

#[derive(Debug, Clone)]
pub struct NodeReport {
    pub node: NodeId,
    pub name: String,
    /// What kube-scheduler reports, which comes from the first plugin to reject the node.
    pub reasons: Vec<String>,
    /// From every plugin that rejects the node.
    pub failures: Vec<FilterFailure>,
    /// Weighted, by plugin. Empty for a rejected node.
    pub scores: BTreeMap<&'static str, u32>,
    pub total: Option<u32>,
}

#[derive(Debug, Clone)]
pub struct FilterFailure {
    pub plugin: &'static str,
    pub message: String,
    /// The amounts or names behind the message.
    pub detail: String,
    pub fix: String,
    /// The size of the fix, only for comparing fixes.
    pub effort: i64,
}

/// The changes that would let the pod run on the node that it comes closest to fitting.
#[derive(Debug, Clone)]
pub struct SmallestFix {
    pub node: NodeId,
    pub changes: Vec<String>,
}

impl Engine {
    /// Explains the pod without changing anything. A placed pod is treated as if it were pending.
    pub fn explain(&mut self, pod: PodId) -> Explanation {
        self.with_rollback(|engine| {
            engine.evict(pod);
            engine.explain_pending(pod).unwrap_or_else(|status| Explanation {
                message: (!matches!(status, CycleStatus::Unknown(_)))
                    .then(|| engine.status_message(pod, &status)),
                status: Some(status),
                ..Explanation::default()
            })
        })
    }

    /// The node labels that the pod's node selector or required node affinity asks for.
    pub fn required_labels(&self, pod: PodId) -> impl Iterator<Item = (&str, &str)> {
        let constraints =
            &self.state.pods.node_constraints[self.state.pods.shape(pod).node_constraints];
        let terms = constraints.affinity.required.iter().flat_map(|required| &required.terms);
        let listed = terms
            .flat_map(|term| &term.match_expressions)
            .filter(|wanted| wanted.operator == NodeOperator::In)
            .flat_map(|wanted| wanted.values.iter().map(|value| (&wanted.key, value)));
        constraints.selector.iter().chain(listed).map(|(key, value)| (key.as_str(), value.as_str()))
    }

    fn explain_pending(&mut self, pod: PodId) -> Result<Explanation, CycleStatus> {
        let cycle = self.begin_cycle(pod)?;
        let feasible = self.feasible(pod, &cycle)?;
        let mut nodes = self.scored_nodes(pod, &cycle, &feasible);
        let rejections = self.rejections(pod, &cycle)?;
        let mut failures = self.failures(pod, &cycle, rejections.iter().map(|(node, _)| *node))?;
        for node in self.nominated_nodes(&self.state.nodes.present) {
            if let Some(crowded) =
                self.with_nominees(pod, node, |engine| engine.failures(pod, &cycle, [node]))
            {
                failures.extend(crowded?.into_iter().filter(|(_, found)| !found.is_empty()));
            }
        }
        nodes.extend(rejections.into_iter().map(|(node, rejection)| NodeReport {
            reasons: rejection.messages.into_iter().map(String::from).collect(),
            failures: failures.remove(&node).unwrap_or_default(),
            ..self.blank_report(node)
        }));
        nodes.sort_by_key(|report| report.node);

        if feasible.is_empty() {
            let failure = self.diagnose(pod, &cycle)?;
            let fix = smallest_fix(&nodes);
            return Ok(Explanation {
                message: Some(failure.message),
                preemption: failure.preemption,
                fix,
                nodes,
                ..Explanation::default()
            });
        }
        let nominated = self.state.nominations.of(pod).filter(|node| feasible.contains(*node));
        let best = nodes.iter().rev().max_by_key(|report| report.total).map(|report| report.node);
        Ok(Explanation { chosen: nominated.or(best), nodes, ..Explanation::default() })
    }

    fn blank_report(&self, node: NodeId) -> NodeReport {
        let name = self.state.nodes.name(node).to_owned();
        NodeReport {
            node,
            name,
            reasons: Vec::new(),
            failures: Vec::new(),
            scores: BTreeMap::new(),
            total: None,
        }
    }

    fn scored_nodes(&self, pod: PodId, cycle: &CycleState, feasible: &NodeSet) -> Vec<NodeReport> {
        if feasible.is_empty() {
            return Vec::new();
        }
        let attempt = self.attempt(pod, cycle);
        let columns: Vec<_> = plugins::scores(&attempt, feasible).collect();
        let report = |node| {
            let weighted = columns.iter().map(|(plugin, scores)| {
                (plugin.name(), attempt.profile.weight(*plugin) * u32::from(scores.of(node)))
            });
            let scores: BTreeMap<_, _> = weighted.collect();
            NodeReport { total: Some(scores.values().sum()), scores, ..self.blank_report(node) }
        };
        feasible.iter().map(report).collect()
    }

    fn failures(
        &self,
        pod: PodId,
        cycle: &CycleState,
        nodes: impl IntoIterator<Item = NodeId>,
    ) -> Result<BTreeMap<NodeId, Vec<FilterFailure>>, CycleStatus> {
        let attempt = self.attempt(pod, cycle);
        let filters = plugins::filters(&attempt)?;
        let on_node = |node| {
            let by_filter = filters.iter().flat_map(|(plugin, filter)| {
                let mut reasons = Vec::new();
                filter.all_reasons(node, &mut reasons);
                reasons.into_iter().map(|reason: Reason| {
                    let (detail, fix) = reason.detail_and_fix();
                    FilterFailure {
                        plugin: plugin.name(),
                        message: reason.message(self.state.features).into(),
                        detail,
                        fix,
                        effort: reason.effort(),
                    }
                })
            });
            (node, by_filter.collect())
        };
        Ok(nodes.into_iter().map(on_node).collect())
    }
}

fn smallest_fix(nodes: &[NodeReport]) -> Option<SmallestFix> {
    let effort =
        |report: &&NodeReport| report.failures.iter().map(|failure| failure.effort).sum::<i64>();
    let nearest = nodes.iter().min_by_key(effort)?;
    Some(SmallestFix {
        node: nearest.node,
        changes: nearest.failures.iter().map(|failure| failure.fix.clone()).collect(),
    })
}
