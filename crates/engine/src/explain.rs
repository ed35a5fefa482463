//! A decision with all its working: every node's reasons or scores, and the smallest way out.

use std::collections::BTreeMap;

use refit_model::objects::NodeOperator;

use crate::cycle::CycleStatus;
use crate::engine::Engine;
use crate::node_set::{NodeId, NodeSet};
use crate::pods::PodId;
use crate::preemption::Preemption;
use crate::reason::Reason;
use crate::rules::{self, Attempt, Prepared};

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
    /// The scheduler's own, which come from the first rule to reject the node.
    pub reasons: Vec<String>,
    /// From every rule that rejects it.
    pub failures: Vec<FilterFailure>,
    /// Weighted, by plugin. Empty for a rejected node.
    pub scores: BTreeMap<&'static str, u32>,
    pub total: Option<u32>,
}

#[derive(Debug, Clone)]
pub struct FilterFailure {
    pub plugin: &'static str,
    pub message: String,
    /// With the numbers.
    pub detail: String,
    pub fix: String,
    /// How large the remedy is, for comparison only.
    pub effort: i64,
}

/// The changes that together would let the pod run on the node that it comes nearest to fitting.
#[derive(Debug, Clone)]
pub struct SmallestFix {
    pub node: NodeId,
    pub changes: Vec<String>,
}

impl Engine {
    /// Changes nothing. A pod that is placed is judged as if it were not.
    pub fn explain(&mut self, pod: PodId) -> Explanation {
        self.trying(|engine| {
            engine.evict(pod);
            engine.explain_pending(pod).unwrap_or_else(|status| Explanation {
                message: (!matches!(status, CycleStatus::Unknown(_)))
                    .then(|| engine.status_message(pod, &status)),
                status: Some(status),
                ..Explanation::default()
            })
        })
    }

    /// The node labels that its selector or a term of its affinity asks for.
    pub fn required_labels(&self, pod: PodId) -> impl Iterator<Item = (&str, &str)> {
        let rules = &self.pods.node_rules[self.pods.shape(pod).node_rules];
        let terms = rules.affinity.required.iter().flat_map(|required| &required.terms);
        let listed = terms
            .flat_map(|term| &term.match_expressions)
            .filter(|wanted| wanted.operator == NodeOperator::In)
            .flat_map(|wanted| wanted.values.iter().map(|value| (&wanted.key, value)));
        rules.selector.iter().chain(listed).map(|(key, value)| (key.as_str(), value.as_str()))
    }

    fn explain_pending(&mut self, pod: PodId) -> Result<Explanation, CycleStatus> {
        let prepared = self.prepare(pod)?;
        let feasible = self.feasible(pod, &prepared)?;
        let mut nodes = self.scored_nodes(pod, &prepared, &feasible);
        let rejections = self.rejections(pod, &prepared)?;
        let mut failures =
            self.failures(pod, &prepared, rejections.iter().map(|(node, _)| *node))?;
        for node in self.nominated_nodes(&self.nodes.present) {
            if let Some(crowded) =
                self.beside_nominees(pod, node, |engine| engine.failures(pod, &prepared, [node]))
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
            let failure = self.diagnose(pod, &prepared)?;
            let fix = smallest_fix(&nodes);
            return Ok(Explanation {
                message: Some(failure.message),
                preemption: failure.preemption,
                fix,
                nodes,
                ..Explanation::default()
            });
        }
        let nominated = self.nominations.of(pod).filter(|node| feasible.contains(*node));
        let best = nodes.iter().rev().max_by_key(|report| report.total).map(|report| report.node);
        Ok(Explanation { chosen: nominated.or(best), nodes, ..Explanation::default() })
    }

    fn blank_report(&self, node: NodeId) -> NodeReport {
        let name = self.nodes.name(node).to_owned();
        NodeReport {
            node,
            name,
            reasons: Vec::new(),
            failures: Vec::new(),
            scores: BTreeMap::new(),
            total: None,
        }
    }

    fn scored_nodes(&self, pod: PodId, prepared: &Prepared, feasible: &NodeSet) -> Vec<NodeReport> {
        if feasible.is_empty() {
            return Vec::new();
        }
        let attempt = Attempt::new(self, pod, prepared);
        let columns: Vec<_> = rules::scores(&attempt, feasible).collect();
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
        prepared: &Prepared,
        nodes: impl IntoIterator<Item = NodeId>,
    ) -> Result<BTreeMap<NodeId, Vec<FilterFailure>>, CycleStatus> {
        let attempt = Attempt::new(self, pod, prepared);
        let filters = rules::filters(&attempt)?;
        let on_node = |node| {
            let by_filter = filters.iter().flat_map(|(plugin, filter)| {
                let mut reasons = Vec::new();
                filter.all_reasons(node, &mut reasons);
                reasons.into_iter().map(|reason: Reason| {
                    let (detail, fix) = reason.in_words();
                    FilterFailure {
                        plugin: plugin.name(),
                        message: reason.message(self.features).into(),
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
