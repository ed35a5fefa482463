//! What the scheduler does when no node fits: it words its message, and looks for pods to evict.

use std::borrow::Cow;
use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use crate::config::{Plugin, Rules};
use crate::cycle::Halt;
use crate::engine::Engine;
use crate::node_set::NodeId;
use crate::pods::PodId;
use crate::reason::Reason;
use crate::rules::{self, Attempt, Filters, Prepared};

const NO_NODES: &str = "no nodes available to schedule pods";
const NOT_HELPFUL: &str = "Preemption is not helpful for scheduling";
const NO_VICTIMS: &str = "No preemption victims found for incoming pod";

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Preemption {
    pub node: NodeId,
    /// The most important first.
    pub victims: Vec<PodId>,
}

/// Why a pod fits no node, and what could be done about it.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Failure {
    /// In kube-scheduler's words.
    pub message: String,
    pub preemption: Option<Preemption>,
    /// Only a change that one of these cares about can help.
    pub rules: Rules,
    /// An allocated claim that keeps the pod off nodes that would otherwise do.
    pub stranded_claim: Option<String>,
}

impl Failure {
    pub(crate) fn new(message: String, rules: Rules) -> Self {
        Self { message, preemption: None, rules, stranded_claim: None }
    }
}

/// What the first filter to reject a node says.
pub(crate) struct Rejection {
    pub messages: Vec<Cow<'static, str>>,
    /// The filter failed instead of answering.
    pub is_error: bool,
    plugin: Plugin,
    preemption_may_help: bool,
}

/// Counts nodes by reason.
#[derive(Default)]
struct Histogram(BTreeMap<Cow<'static, str>, usize>);

impl Histogram {
    fn add(&mut self, messages: impl IntoIterator<Item = Cow<'static, str>>) {
        messages.into_iter().for_each(|message| *self.0.entry(message).or_default() += 1);
    }

    /// The entries are sorted as text, so 10 comes before 2.
    fn sentence(&self, nodes: usize) -> String {
        let mut entries: Vec<String> =
            self.0.iter().map(|(reason, count)| format!("{count} {reason}")).collect();
        entries.sort();
        format!("0/{nodes} nodes are available: {}.", entries.join(", "))
    }
}

struct Candidate {
    preemption: Preemption,
    budget_violations: usize,
}

impl Engine {
    pub(crate) fn halt_message(&self, pod: PodId, halt: &Halt) -> String {
        let nodes = self.nodes.present.len();
        match halt {
            Halt::Held(text) | Halt::Error(text) | Halt::Unknown(text) => text.clone(),
            Halt::Refused(_) if nodes == 0 => NO_NODES.to_owned(),
            Halt::Refused(text) if rules::forestalls_preemption(self, pod, halt) => {
                format!("0/{nodes} nodes are available: {text}.")
            }
            Halt::Refused(text) => {
                let hopeless = Histogram([(NOT_HELPFUL.into(), nodes)].into()).sentence(nodes);
                let preemption = self.ineligibility(pod, false).map_or(hopeless, str::to_owned);
                self.with_preemption(
                    pod,
                    format!("0/{nodes} nodes are available: {text}."),
                    &preemption,
                )
            }
        }
    }

    fn with_preemption(&self, pod: PodId, message: String, preemption: &str) -> String {
        if self.preempts(pod) { format!("{message} preemption: {preemption}") } else { message }
    }

    pub(crate) fn preempts(&self, pod: PodId) -> bool {
        let profile = self.config.profile_of(&self.pods.shape(pod).scheduler);
        profile.is_some_and(|profile| self.config.profiles[profile].runs(Plugin::DefaultPreemption))
    }

    /// For a pod that fits no node.
    pub(crate) fn diagnose(&mut self, pod: PodId, prepared: &Prepared) -> Result<Failure, Halt> {
        let rejections = self.rejections(pod, prepared)?;
        if rejections.is_empty() {
            return Ok(Failure::new(NO_NODES.to_owned(), Rules::of(&[Plugin::NodeName])));
        }
        let (mut histogram, mut rules) = (Histogram::default(), Rules::default());
        for (_, rejection) in &rejections {
            histogram.add(rejection.messages.iter().cloned());
            rules.add(&[rejection.plugin]);
        }
        let mut failure = Failure::new(histogram.sentence(rejections.len()), rules);
        failure.stranded_claim = self.stranded_claim(pod, &rejections);
        if self.preempts(pod) {
            match self.preempt(pod, prepared, &rejections, &mut failure.rules)? {
                Ok(preemption) => failure.preemption = Some(preemption),
                Err(why_not) => {
                    failure.message = self.with_preemption(pod, failure.message, &why_not)
                }
            }
        }
        Ok(failure)
    }

    fn stranded_claim(&self, pod: PodId, rejections: &[(NodeId, Rejection)]) -> Option<String> {
        let request = rules::device_request(self, pod).ok()??;
        let tried =
            rejections.iter().filter(|(_, rejection)| rejection.plugin == Plugin::DynamicResources);
        request.stranded_claim(tried.map(|(node, _)| self.nodes.get(*node))).map(str::to_owned)
    }

    /// Of every node that is rejected.
    pub(crate) fn rejections(
        &mut self,
        pod: PodId,
        prepared: &Prepared,
    ) -> Result<Vec<(NodeId, Rejection)>, Halt> {
        let mut beside_nominees = BTreeMap::new();
        for node in self.nominated_nodes(&self.nodes.present) {
            beside_nominees.extend(
                self.rejection_beside_nominees(pod, prepared, node)?
                    .map(|rejection| (node, rejection)),
            );
        }
        let attempt = Attempt::new(self, pod, prepared);
        let filters = rules::filters(&attempt)?;
        let rejected = self.nodes.present.iter().filter_map(|node| {
            Some((
                node,
                beside_nominees.remove(&node).or_else(|| self.first_rejection(&filters, node))?,
            ))
        });
        Ok(rejected.collect())
    }

    fn first_rejection(&self, filters: &Filters, node: NodeId) -> Option<Rejection> {
        let mut reasons = Vec::new();
        let (plugin, _) = filters.iter().find(|(_, filter)| {
            filter.reasons(node, &mut reasons);
            !reasons.is_empty()
        })?;
        Some(Rejection {
            messages: reasons.iter().map(|reason| reason.message(self.features)).collect(),
            plugin: *plugin,
            is_error: matches!(reasons[..], [Reason::DeviceError(_)]),
            preemption_may_help: reasons
                .iter()
                .all(|reason| reason.preemption_may_help(self.features)),
        })
    }

    fn rejection(
        &self,
        pod: PodId,
        prepared: &Prepared,
        node: NodeId,
    ) -> Result<Option<Rejection>, Halt> {
        Ok(self.first_rejection(&rules::filters(&Attempt::new(self, pod, prepared))?, node))
    }

    pub(crate) fn rejection_beside_nominees(
        &mut self,
        pod: PodId,
        prepared: &Prepared,
        node: NodeId,
    ) -> Result<Option<Rejection>, Halt> {
        self.beside_nominees(pod, node, |engine| engine.rejection(pod, prepared, node))
            .unwrap_or(Ok(None))
    }

    /// A node must do both with its nominees and without them, as they may never arrive.
    pub(crate) fn rejection_either_way(
        &mut self,
        pod: PodId,
        prepared: &Prepared,
        node: NodeId,
    ) -> Result<Option<Rejection>, Halt> {
        match self.rejection_beside_nominees(pod, prepared, node)? {
            None => self.rejection(pod, prepared, node),
            rejected => Ok(rejected),
        }
    }

    /// Whether preempted pods are still leaving the node that the pod is nominated for.
    pub fn awaits_victims(&self, pod: PodId) -> bool {
        let priority = self.pods.shape(pod).priority;
        let is_leaving = |other: &PodId| {
            self.pods.record(*other).is_victim && self.pods.shape(*other).priority < priority
        };
        self.nominations.of(pod).is_some_and(|node| self.residents[node.0].iter().any(is_leaving))
    }

    /// Whether it awaits victims, and no more important pod has taken the room that they will leave.
    pub fn nomination_may_help(&mut self, pod: PodId) -> bool {
        let Some(node) = self.nominations.of(pod).filter(|_| self.awaits_victims(pod)) else {
            return false;
        };
        let tried = self
            .prepare(pod)
            .and_then(|prepared| self.trying(|engine| engine.victims_on(pod, &prepared, node)));
        matches!(tried, Ok(Ok(_)))
    }

    pub(crate) fn has_lesser_pods(&self, pod: PodId) -> bool {
        self.priorities.range(..self.pods.shape(pod).priority).any(|(_, pods)| *pods > 0)
    }

    fn ineligibility(&self, pod: PodId, nominated_node_may_do: bool) -> Option<&'static str> {
        if !self.pods.shape(pod).may_preempt {
            Some("not eligible due to preemptionPolicy=Never.")
        } else if nominated_node_may_do && self.awaits_victims(pod) {
            Some("not eligible due to a terminating pod on the nominated node.")
        } else {
            None
        }
    }

    /// The best preemption, or why there is none. The rules that stand in the way are added to `rules`.
    fn preempt(
        &mut self,
        pod: PodId,
        prepared: &Prepared,
        rejections: &[(NodeId, Rejection)],
        rules: &mut Rules,
    ) -> Result<Result<Preemption, String>, Halt> {
        let mut curable: Vec<NodeId> = rejections
            .iter()
            .filter(|(_, rejection)| rejection.preemption_may_help)
            .map(|(node, _)| *node)
            .collect();
        if let Some(why_not) = self.ineligibility(
            pod,
            self.nominations.of(pod).is_some_and(|node| curable.contains(&node)),
        ) {
            return Ok(Err(why_not.to_owned()));
        }
        let has_lesser_pods = self.has_lesser_pods(pod);
        let (percent, number) = self.config.profiles[prepared.profile].least_candidates;
        let enough = number.max(curable.len() * percent / 100);
        if let Some(lots) = self.lots.as_mut().filter(|_| enough < curable.len()) {
            let start = lots.usize(..curable.len());
            curable.rotate_left(start);
        }

        let mut histogram = Histogram::default();
        histogram.add(std::iter::repeat_n(NOT_HELPFUL.into(), rejections.len() - curable.len()));
        let mut candidates: Vec<Candidate> = Vec::new();
        let mut errors = BTreeSet::new();
        for node in curable {
            let tried = if has_lesser_pods {
                self.trying(|engine| engine.victims_on(pod, prepared, node))?
            } else {
                Err(None)
            };
            match tried {
                Ok(candidate) => candidates.push(candidate),
                Err(Some(rejection)) if rejection.is_error => errors.extend(rejection.messages),
                Err(Some(rejection)) => {
                    rules.add(&[rejection.plugin]);
                    histogram.add(rejection.messages);
                }
                Err(None) => histogram.add([NO_VICTIMS.into()]),
            }
            if candidates.len() >= enough
                && candidates.iter().any(|candidate| candidate.budget_violations == 0)
            {
                break;
            }
        }
        let best = candidates.into_iter().min_by(|a, b| self.cost(a).cmp(&self.cost(b)));
        let why_not = || match &Vec::from_iter(errors)[..] {
            [] => histogram.sentence(rejections.len()),
            [error] => error.to_string(),
            errors => format!("[{}]", errors.join(", ")),
        };
        Ok(best.map(|best| best.preemption).ok_or_else(why_not))
    }

    /// Evicts every lesser pod, then reprieves all that it can, those under a spent budget first.
    /// The error is what still rejects the node, or `None` if it has no lesser pod.
    fn victims_on(
        &mut self,
        pod: PodId,
        prepared: &Prepared,
        node: NodeId,
    ) -> Result<Result<Candidate, Option<Rejection>>, Halt> {
        let priority = self.pods.shape(pod).priority;
        let mut lesser = self.residents[node.0].clone();
        lesser.retain(|other| self.pods.shape(*other).priority < priority);
        if lesser.is_empty() {
            return Ok(Err(None));
        }
        lesser.iter().for_each(|other| self.lift(*other));
        if let Some(rejection) = self.rejection_either_way(pod, prepared, node)? {
            return Ok(Err(Some(rejection)));
        }
        lesser.sort_by_key(|other| (self.importance(*other), *other));
        let mut allowed: Vec<i64> =
            self.budgets.iter().map(|budget| budget.status.disruptions_allowed).collect();
        let mut ordered: Vec<(bool, PodId)> = lesser
            .into_iter()
            .map(|other| (self.violates_budget(other, &mut allowed), other))
            .collect();
        ordered.sort_by_key(|(violates, _)| !violates);

        let (mut victims, mut budget_violations) = (Vec::new(), 0);
        for (violates, other) in ordered {
            self.put(other, node);
            if self.rejection_either_way(pod, prepared, node)?.is_some() {
                self.lift(other);
                victims.push(other);
                budget_violations += usize::from(violates);
            }
        }
        victims.sort_by_key(|victim| self.importance(*victim));
        Ok(Ok(Candidate { preemption: Preemption { node, victims }, budget_violations }))
    }

    /// Sorts the most important first: by priority, then by how long it has run.
    fn importance(&self, pod: PodId) -> (Reverse<i32>, bool, &str) {
        let record = self.pods.record(pod);
        let has_started = !record.node_name.is_empty() && !record.since.is_empty();
        (Reverse(self.pods.shape(pod).priority), !has_started, &record.since)
    }

    /// Spends one disruption from each budget that covers the pod.
    fn violates_budget(&self, pod: PodId, allowed: &mut [i64]) -> bool {
        let class = self.pods.class(pod);
        let name = &self.pod_name(pod)[class.namespace.len() + 1..];
        let mut violates = false;
        for (budget, left) in self.budgets.iter().zip(allowed) {
            let selects =
                budget.spec.selector.as_ref().is_some_and(|selector| {
                    !selector.is_empty() && selector.matches(&class.labels)
                });
            if selects
                && !class.labels.is_empty()
                && budget.metadata.namespace == class.namespace
                && !budget.status.disrupted_pods.contains_key(name)
            {
                *left -= 1;
                violates |= *left < 0;
            }
        }
        violates
    }

    /// Each part breaks the ties of the one before.
    fn cost(&self, candidate: &Candidate) -> impl Ord {
        let victims = &candidate.preemption.victims;
        let priority = |pod: &PodId| self.pods.shape(*pod).priority;
        // The offset makes every victim cost something, whatever its sign.
        let total: i64 =
            victims.iter().map(|victim| i64::from(priority(victim)) - i64::from(i32::MIN)).sum();
        let first = victims.first();
        (
            candidate.budget_violations,
            first.map(priority),
            total,
            victims.len(),
            Reverse(first.map(|first| self.importance(*first))),
        )
    }
}
