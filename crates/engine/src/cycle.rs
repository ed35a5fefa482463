//! One scheduling cycle: filter, score, choose, and place.

use refit_model::{Gate, words};

use crate::config::{Plugin, PluginSet};
use crate::diagnosis::FitError;
use crate::engine::Engine;
use crate::node_set::{NodeId, NodeSet};
use crate::pods::PodId;
use crate::preemption::Preemption;
use crate::ranking::best_node;
use crate::rules::{self, Attempt, Prepared, Scores};

/// Why a pod gets no further than the start of its cycle.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum CycleStatus {
    /// The scheduler keeps it out of its queue.
    Gated(String),
    /// No node can do, whatever is on it.
    Unschedulable(String),
    /// The scheduler's attempt ends in an error.
    Error(String),
    /// The pod uses something that the engine does not model.
    Unknown(String),
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Outcome {
    Placed {
        node: NodeId,
        /// Evicted to make room.
        victims: Vec<PodId>,
        /// Trouble ahead that the scheduler does not look for.
        warnings: Vec<String>,
    },
    /// With kube-scheduler's message.
    Pending(String),
    Unknown(String),
}

/// What becomes of a pod that gets through the start of its cycle.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Decision {
    Fits(NodeId),
    Fails(FitError),
}

impl Engine {
    /// Decides for a pending pod, and places it. A preemption takes effect at once.
    pub fn schedule(&mut self, pod: PodId) -> Outcome {
        let Preemption { node, victims } = match self.decide(pod) {
            Ok(Decision::Fits(node)) => Preemption { node, victims: Vec::new() },
            Ok(Decision::Fails(FitError { preemption: Some(preemption), .. })) => preemption,
            Ok(Decision::Fails(failure)) => return Outcome::Pending(failure.message),
            Err(CycleStatus::Unknown(reason)) => return Outcome::Unknown(reason),
            Err(status) => return Outcome::Pending(self.status_message(pod, &status)),
        };
        for victim in &victims {
            self.evict(*victim);
        }
        Outcome::Placed { node, victims, warnings: self.place(pod, node) }
    }

    /// Changes nothing. A pod that no node can do for fails, and is never [`CycleStatus::Unschedulable`].
    pub fn decide(&mut self, pod: PodId) -> Result<Decision, CycleStatus> {
        // With no volume, device or nomination of its own, a pod fares as the last of its shape did.
        let is_typical = self.pods.belongings(pod).is_none() && self.nominations.of(pod).is_none();
        let shape = is_typical.then_some(self.pods.record(pod).shape);
        if let Some(failure) = shape.and_then(|shape| self.failures.get(&shape)) {
            return Ok(Decision::Fails(failure.clone()));
        }
        let prepared = self.prepare(pod)?;
        let failure = match self.choose(pod, &prepared) {
            Ok(Some(node)) => return Ok(Decision::Fits(node)),
            Ok(None) => self.diagnose(pod, &prepared)?,
            Err(status @ CycleStatus::Unschedulable(_)) => {
                let plugin = rules::halting(&Attempt::new(self, pod, &prepared));
                FitError::new(self.status_message(pod, &status), PluginSet::of(plugin.as_slice()))
            }
            Err(status) => return Err(status),
        };
        self.failures.extend(shape.map(|shape| (shape, failure.clone())));
        Ok(Decision::Fails(failure))
    }

    /// The node of [`Decision::Fits`]. Where there is none, this costs far less than finding out why.
    pub fn best_fit(&mut self, pod: PodId) -> Option<NodeId> {
        self.prepare(pod).and_then(|prepared| self.choose(pod, &prepared)).ok()?
    }

    /// Puts a pod on a node, fit or not, and binds its volumes and devices where that is possible.
    /// Returns any cautions.
    pub fn place(&mut self, pod: PodId, node: NodeId) -> Vec<String> {
        let mut warnings = Vec::new();
        if self.pods.belongings(pod).is_some() {
            warnings = rules::bind_volumes(self, pod, node);
            rules::reserve_devices(self, pod, node);
        }
        self.nominate(pod, None);
        self.put(pod, node);
        warnings
    }

    /// Makes sure that the pod is ours to judge, and looks up what its shape has in common.
    pub(crate) fn prepare(&mut self, pod: PodId) -> Result<Prepared, CycleStatus> {
        let shape = self.pods.shape(pod);
        let profile = self.config.profile_of(&shape.scheduler).ok_or_else(|| {
            let name = if shape.scheduler.is_empty() {
                crate::config::DEFAULT_SCHEDULER
            } else {
                &shape.scheduler
            };
            let hint = match words::suggestion(name, self.config.profile_names()) {
                hint if hint.is_empty() => "; give them with --scheduler-config".to_owned(),
                hint => hint,
            };
            CycleStatus::Unknown(format!(
                "it is left to scheduler {name}, whose rules are not known{hint}"
            ))
        })?;
        if !shape.unknown_fields.is_empty() {
            let fields =
                words::list(shape.unknown_fields.iter().map(|field| format!("spec.{field}")));
            return Err(CycleStatus::Unknown(format!(
                "it sets {fields}, which refit does not model"
            )));
        }
        if shape.has_pod_level_resources && !self.features.has(Gate::PodLevelResources) {
            return Err(CycleStatus::Unknown(
                "it has pod-level resources, whose feature gate is taken to be off".to_owned(),
            ));
        }
        if !shape.gates.is_empty() && self.config.profiles[profile].runs(Plugin::SchedulingGates) {
            return Err(CycleStatus::Gated(format!(
                "waiting for scheduling gates: [{}]",
                shape.gates.join(" ")
            )));
        }
        Ok(Prepared::of(self, pod, profile))
    }

    fn choose(&mut self, pod: PodId, prepared: &Prepared) -> Result<Option<NodeId>, CycleStatus> {
        let feasible = self.feasible(pod, prepared)?;
        if let Some(nominated) = self.nominations.of(pod).filter(|node| feasible.contains(*node)) {
            return Ok(Some(nominated));
        }
        if feasible.len() <= 1 {
            return Ok(feasible.iter().next());
        }
        let attempt = Attempt::new(self, pod, prepared);
        // A score that is the same everywhere changes no rank.
        let columns =
            rules::scores(&attempt, &feasible).filter_map(|(plugin, scores)| match scores {
                Scores::Each(scores) => Some((attempt.profile.weight(plugin), scores)),
                Scores::Same(_) => None,
            });
        let columns: Vec<_> = columns.collect();
        Ok(best_node(&columns, &feasible, self.nodes.len(), self.tie_break_rng.as_mut()))
    }

    pub(crate) fn feasible(
        &mut self,
        pod: PodId,
        prepared: &Prepared,
    ) -> Result<NodeSet, CycleStatus> {
        match (self.passing_filters(pod, prepared), self.nominations.of(pod)) {
            // The nominated node is tried first, and if it will do, no other can cause an error.
            (Err(CycleStatus::Error(_)), Some(node))
                if self.rejection_either_way(pod, prepared, node)?.is_none() =>
            {
                Ok(NodeSet::of(self.nodes.len(), [node]))
            }
            (passing, _) => passing,
        }
    }

    fn passing_filters(&mut self, pod: PodId, prepared: &Prepared) -> Result<NodeSet, CycleStatus> {
        let mut passing = self.nodes.present.clone();
        // Trying a node with its nominees is costly, and most such nodes are full even without. But
        // the filter for devices can fail, which it must not do on a node that nominees rule out.
        let has_devices =
            self.pods.belongings(pod).is_some_and(|found| !found.device_claims.is_empty());
        if has_devices {
            self.drop_nominees_nodes(pod, prepared, &mut passing)?;
        }
        for (_, filter) in rules::filters(&Attempt::new(self, pod, prepared))? {
            filter.narrow(&mut passing)?;
        }
        if !has_devices {
            self.drop_nominees_nodes(pod, prepared, &mut passing)?;
        }
        Ok(passing)
    }

    /// Takes out the nodes on which nominees leave the pod no place.
    fn drop_nominees_nodes(
        &mut self,
        pod: PodId,
        prepared: &Prepared,
        nodes: &mut NodeSet,
    ) -> Result<(), CycleStatus> {
        for node in self.nominated_nodes(nodes) {
            let rejection = self.rejection_beside_nominees(pod, prepared, node)?;
            if rejection.is_some_and(|rejection| !rejection.is_error) {
                nodes.set(node, false);
            }
        }
        Ok(())
    }

    /// Pods nominated for a node count as present to any pod that is no more important.
    pub(crate) fn rival_nominees(&self, pod: PodId, node: NodeId) -> impl Iterator<Item = PodId> {
        let priority = self.pods.shape(pod).priority;
        self.nominations.on(node).filter(move |nominee| {
            *nominee != pod && self.pods.shape(*nominee).priority >= priority
        })
    }

    pub(crate) fn nominated_nodes(&self, among: &NodeSet) -> Vec<NodeId> {
        let nominated = self.nominations.iter().map(|(node, _)| node);
        let mut nodes: Vec<NodeId> = nominated.filter(|node| among.contains(*node)).collect();
        nodes.dedup();
        nodes
    }

    /// Runs `judge` with the node's nominees on it. `None` if it has none.
    pub(crate) fn beside_nominees<T>(
        &mut self,
        pod: PodId,
        node: NodeId,
        judge: impl FnOnce(&Self) -> T,
    ) -> Option<T> {
        let nominees: Vec<PodId> = self.rival_nominees(pod, node).collect();
        (!nominees.is_empty()).then(|| {
            self.trying(|engine| {
                nominees.into_iter().for_each(|nominee| engine.put(nominee, node));
                judge(engine)
            })
        })
    }
}
