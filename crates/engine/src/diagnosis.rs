//! Why a pod fits no node, in kube-scheduler's words.

use std::borrow::Cow;
use std::cell::LazyCell;
use std::collections::{BTreeMap, BTreeSet, HashSet};

use refit_model::Version;

use crate::config::{Plugin, PluginSet};
use crate::engine::Engine;
use crate::node_set::NodeId;
use crate::pods::PodId;
use crate::status::{CycleStatus, FitError};

use crate::plugins::{self, CycleState, Filters};
use crate::reason::{NOT_NAMED, Reason};

pub(crate) const NOT_HELPFUL: &str = "Preemption is not helpful for scheduling";
const NO_NODES: &str = "no nodes available to schedule pods";

/// The verdict of the first filter that rejects a node.
pub(crate) struct Rejection {
    pub messages: Vec<Cow<'static, str>>,
    /// The filter returned an error, not a verdict.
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

    /// For the nodes that a pod's affinity does not name, kube-scheduler lists every plugin that has
    /// refused so far. That includes the one that refused the nominated node.
    fn blame_unnamed_nodes_on(&mut self, plugin: Plugin) {
        if let Some(count) = self.0.remove(NOT_NAMED) {
            let own = Plugin::NodeAffinity.name();
            let names = Vec::from_iter(BTreeSet::from([own, plugin.name()])).join(" ");
            self.0.insert(NOT_NAMED.replace(own, &names).into(), count);
        }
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
        let nodes = self.state.nodes.present.len();
        match status {
            CycleStatus::Gated(text) | CycleStatus::Error(text) | CycleStatus::Unknown(text) => {
                text.clone()
            }
            CycleStatus::Unschedulable(_) if nodes == 0 => NO_NODES.to_owned(),
            CycleStatus::Unschedulable(text)
                if plugins::blocks_preemption(&self.state, pod, status) =>
            {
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

    /// Builds the error for a pod that fits no node, and looks for a preemption.
    pub(crate) fn diagnose(
        &mut self,
        pod: PodId,
        cycle: &CycleState,
    ) -> Result<FitError, CycleStatus> {
        let rejections = self.rejections(pod, cycle)?;
        if rejections.is_empty() {
            return Ok(FitError::new(NO_NODES.to_owned(), PluginSet::of(&[Plugin::NodeName])));
        }
        let (mut histogram, mut plugins) = (Histogram::default(), PluginSet::default());
        for (_, rejection) in &rejections {
            histogram.add(rejection.messages.iter().cloned());
            plugins.insert(rejection.plugin);
        }
        let nominated = self.state.nominations.of(pod);
        if let Some((_, tried_first)) = rejections.iter().find(|(node, _)| Some(*node) == nominated)
        {
            histogram.blame_unnamed_nodes_on(tried_first.plugin);
        }
        let mut failure = FitError::new(histogram.sentence(rejections.len()), plugins);
        failure.claim_to_deallocate = self.claim_to_deallocate(pod, &rejections);
        if self.preempts(pod) {
            match self.preempt(pod, cycle, &rejections, &mut failure.plugins)? {
                Ok(preemption) => {
                    if self.state.features.version >= Version::V1_37 {
                        let (node, victims) =
                            (self.state.nodes.name(preemption.node), preemption.victims.len());
                        let found = format!(
                            "found a potential placement for pod on node {node}, preempting {victims} victims"
                        );
                        failure.message = self.with_preemption(pod, failure.message, &found);
                    }
                    failure.preemption = Some(preemption);
                }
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
        let request = plugins::device_request(&self.state, pod).ok()??;
        let tried =
            rejections.iter().filter(|(_, rejection)| rejection.plugin == Plugin::DynamicResources);
        // An abandoned attempt leaves its pod in the claim's `reservedFor`.
        let waiting = LazyCell::new(|| -> HashSet<&str> {
            let is_waiting = |other: &PodId| {
                self.node_of(*other).is_none()
                    && self.state.pods.record(*other).node_name.is_empty()
                    && self.profile_of(*other).is_some()
            };
            self.state
                .pods
                .ids()
                .filter(is_waiting)
                .filter_map(|other| Some(self.state.pods.claims(other)?.uid.as_str()))
                .collect()
        });
        let tried = tried.map(|(node, _)| self.state.nodes.get(*node));
        request.claim_to_deallocate(tried, |uid| waiting.contains(uid)).map(str::to_owned)
    }

    /// The first rejection of each node that has one.
    pub(crate) fn rejections(
        &mut self,
        pod: PodId,
        cycle: &CycleState,
    ) -> Result<Vec<(NodeId, Rejection)>, CycleStatus> {
        let mut with_nominees = BTreeMap::new();
        for node in self.nominated_nodes(&self.state.nodes.present) {
            with_nominees.extend(
                self.rejection_with_nominees(pod, cycle, node)?.map(|rejection| (node, rejection)),
            );
        }
        let attempt = self.attempt(pod, cycle);
        let (filters, mut reasons) = (plugins::filters(&attempt)?, Vec::new());
        let rejected = self.state.nodes.present.iter().filter_map(|node| {
            Some((
                node,
                with_nominees
                    .remove(&node)
                    .or_else(|| self.first_rejection(&filters, node, &mut reasons))?,
            ))
        });
        Ok(rejected.collect())
    }

    /// `reasons` is a scratch buffer.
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
            messages: reasons.iter().map(|reason| reason.message(self.state.features)).collect(),
            plugin: *plugin,
            is_error: matches!(reasons[..], [Reason::DeviceError(_)]),
            preemption_may_help: reasons
                .iter()
                .all(|reason| reason.preemption_may_help(self.state.features)),
        })
    }

    fn rejection(
        &self,
        pod: PodId,
        cycle: &CycleState,
        node: NodeId,
    ) -> Result<Option<Rejection>, CycleStatus> {
        Ok(self.first_rejection(
            &plugins::filters(&self.attempt(pod, cycle))?,
            node,
            &mut Vec::new(),
        ))
    }

    pub(crate) fn rejection_with_nominees(
        &mut self,
        pod: PodId,
        cycle: &CycleState,
        node: NodeId,
    ) -> Result<Option<Rejection>, CycleStatus> {
        self.with_nominees(pod, node, |engine| engine.rejection(pod, cycle, node))
            .unwrap_or(Ok(None))
    }

    /// The pod must fit both with and without the node's nominated pods, as they may never arrive.
    pub(crate) fn rejection_with_and_without_nominees(
        &mut self,
        pod: PodId,
        cycle: &CycleState,
        node: NodeId,
    ) -> Result<Option<Rejection>, CycleStatus> {
        match self.rejection_with_nominees(pod, cycle, node)? {
            None => self.rejection(pod, cycle, node),
            rejected => Ok(rejected),
        }
    }
}
