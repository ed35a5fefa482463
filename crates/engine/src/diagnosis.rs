//! Why a pod fits no node, in kube-scheduler's words.

use std::borrow::Cow;
use std::cell::LazyCell;
use std::collections::{BTreeMap, HashSet};

use crate::config::{Plugin, PluginSet};
use crate::cycle::CycleStatus;
use crate::engine::Engine;
use crate::node_set::NodeId;
use crate::pods::PodId;
use crate::preemption::{NOT_HELPFUL, Preemption};
use crate::reason::Reason;
use crate::rules::{self, Attempt, Filters, Prepared};

const NO_NODES: &str = "no nodes available to schedule pods";

/// Why a pod fits no node, and what could be done about it.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct FitError {
    /// In kube-scheduler's words.
    pub message: String,
    pub preemption: Option<Preemption>,
    /// Only a change that one of these cares about can help.
    pub rules: PluginSet,
    /// An allocated claim that keeps the pod off nodes that would otherwise do.
    pub claim_to_deallocate: Option<String>,
}

impl FitError {
    pub(crate) fn new(message: String, rules: PluginSet) -> Self {
        Self { message, preemption: None, rules, claim_to_deallocate: None }
    }
}

/// What the first filter to reject a node says.
pub(crate) struct Rejection {
    pub messages: Vec<Cow<'static, str>>,
    /// The filter failed instead of answering.
    pub is_error: bool,
    pub plugin: Plugin,
    pub preemption_may_help: bool,
}

/// Counts nodes by reason.
#[derive(Default)]
pub(crate) struct Histogram(BTreeMap<Cow<'static, str>, usize>);

impl Histogram {
    pub(crate) fn add(&mut self, messages: impl IntoIterator<Item = Cow<'static, str>>) {
        messages.into_iter().for_each(|message| *self.0.entry(message).or_default() += 1);
    }

    /// The entries are sorted as text, so 10 comes before 2.
    pub(crate) fn sentence(&self, nodes: usize) -> String {
        let mut entries: Vec<String> =
            self.0.iter().map(|(reason, count)| format!("{count} {reason}")).collect();
        entries.sort();
        format!("0/{nodes} nodes are available: {}.", entries.join(", "))
    }
}

impl Engine {
    pub(crate) fn status_message(&self, pod: PodId, status: &CycleStatus) -> String {
        let nodes = self.nodes.present.len();
        match status {
            CycleStatus::Gated(text) | CycleStatus::Error(text) | CycleStatus::Unknown(text) => {
                text.clone()
            }
            CycleStatus::Unschedulable(_) if nodes == 0 => NO_NODES.to_owned(),
            CycleStatus::Unschedulable(text) if rules::forestalls_preemption(self, pod, status) => {
                format!("0/{nodes} nodes are available: {text}.")
            }
            CycleStatus::Unschedulable(text) => {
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
        self.profile_of(pod)
            .is_some_and(|profile| self.config.profiles[profile].runs(Plugin::DefaultPreemption))
    }

    /// For a pod that fits no node.
    pub(crate) fn diagnose(
        &mut self,
        pod: PodId,
        prepared: &Prepared,
    ) -> Result<FitError, CycleStatus> {
        let rejections = self.rejections(pod, prepared)?;
        if rejections.is_empty() {
            return Ok(FitError::new(NO_NODES.to_owned(), PluginSet::of(&[Plugin::NodeName])));
        }
        let (mut histogram, mut rules) = (Histogram::default(), PluginSet::default());
        for (_, rejection) in &rejections {
            histogram.add(rejection.messages.iter().cloned());
            rules.add(&[rejection.plugin]);
        }
        let mut failure = FitError::new(histogram.sentence(rejections.len()), rules);
        failure.claim_to_deallocate = self.claim_to_deallocate(pod, &rejections);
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

    fn claim_to_deallocate(
        &self,
        pod: PodId,
        rejections: &[(NodeId, Rejection)],
    ) -> Option<String> {
        let request = rules::device_request(self, pod).ok()??;
        let tried =
            rejections.iter().filter(|(_, rejection)| rejection.plugin == Plugin::DynamicResources);
        // An attempt that was given up leaves its pod among the claim's consumers.
        let waiting = LazyCell::new(|| -> HashSet<&str> {
            let is_waiting = |other: &PodId| {
                self.places[other.0].is_none()
                    && self.pods.record(*other).node_name.is_empty()
                    && self.profile_of(*other).is_some()
            };
            self.pods
                .ids()
                .filter(is_waiting)
                .filter_map(|other| Some(self.pods.belongings(other)?.uid.as_str()))
                .collect()
        });
        let tried = tried.map(|(node, _)| self.nodes.get(*node));
        request.claim_to_deallocate(tried, |uid| waiting.contains(uid)).map(str::to_owned)
    }

    /// Of every node that is rejected.
    pub(crate) fn rejections(
        &mut self,
        pod: PodId,
        prepared: &Prepared,
    ) -> Result<Vec<(NodeId, Rejection)>, CycleStatus> {
        let mut beside_nominees = BTreeMap::new();
        for node in self.nominated_nodes(&self.nodes.present) {
            beside_nominees.extend(
                self.rejection_beside_nominees(pod, prepared, node)?
                    .map(|rejection| (node, rejection)),
            );
        }
        let attempt = Attempt::new(self, pod, prepared);
        let (filters, mut reasons) = (rules::filters(&attempt)?, Vec::new());
        let rejected = self.nodes.present.iter().filter_map(|node| {
            Some((
                node,
                beside_nominees
                    .remove(&node)
                    .or_else(|| self.first_rejection(&filters, node, &mut reasons))?,
            ))
        });
        Ok(rejected.collect())
    }

    /// `reasons` is only room to work in.
    fn first_rejection<'a>(
        &self,
        filters: &Filters<'a>,
        node: NodeId,
        reasons: &mut Vec<Reason<'a>>,
    ) -> Option<Rejection> {
        reasons.clear();
        let (plugin, _) = filters.iter().find(|(_, filter)| {
            filter.reasons(node, reasons);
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
    ) -> Result<Option<Rejection>, CycleStatus> {
        Ok(self.first_rejection(
            &rules::filters(&Attempt::new(self, pod, prepared))?,
            node,
            &mut Vec::new(),
        ))
    }

    pub(crate) fn rejection_beside_nominees(
        &mut self,
        pod: PodId,
        prepared: &Prepared,
        node: NodeId,
    ) -> Result<Option<Rejection>, CycleStatus> {
        self.beside_nominees(pod, node, |engine| engine.rejection(pod, prepared, node))
            .unwrap_or(Ok(None))
    }

    /// A node must do both with its nominees and without them, as they may never arrive.
    pub(crate) fn rejection_either_way(
        &mut self,
        pod: PodId,
        prepared: &Prepared,
        node: NodeId,
    ) -> Result<Option<Rejection>, CycleStatus> {
        match self.rejection_beside_nominees(pod, prepared, node)? {
            None => self.rejection(pod, prepared, node),
            rejected => Ok(rejected),
        }
    }
}
