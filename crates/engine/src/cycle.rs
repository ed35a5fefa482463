//! One scheduling cycle: filter, score, choose, and place.

use refit_model::{Gate, words};

use crate::config::{Plugin, PluginSet};

use crate::engine::Engine;
use crate::node_set::{NodeId, NodeSet};
use crate::plugins::{self, Attempt, CycleState, Scores};
use crate::pods::PodId;
use crate::ranking::best_node;
use crate::status::{CycleStatus, FitError, Preemption};

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Outcome {
    Placed {
        node: NodeId,
        /// Evicted to make room.
        victims: Vec<PodId>,
        /// Problems that kube-scheduler does not check for, such as overcommitted storage.
        warnings: Vec<String>,
    },
    /// With kube-scheduler's message.
    Pending(String),
    Unknown(String),
}

/// The result of filtering and scoring.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Decision {
    Fits(NodeId),
    Fails(FitError),
}

impl Engine {
    /// Picks a node for a pending pod and places it there. Victims of a preemption are evicted at
    /// once.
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

    /// Lets a second core prepare for the pods that come later. Call it before each pod is tried,
    /// with the rest of the queue. It changes no result.
    pub fn look_ahead(&mut self, queue: impl Iterator<Item = PodId>) {
        self.caches.look_ahead(&self.state, &self.config, queue);
    }

    /// Picks a node without placing the pod. A rejection in `PreFilter` comes back as
    /// [`Decision::Fails`], never as [`CycleStatus::Unschedulable`].
    pub fn decide(&mut self, pod: PodId) -> Result<Decision, CycleStatus> {
        if std::mem::take(&mut self.state.has_changed) {
            self.failures.clear();
        }
        // Pods of one shape fail alike, unless they have claims or a nomination.
        let is_cacheable = self.state.pods.claims(pod).is_none()
            && self.state.nominations.of(pod).is_none()
            && self.state.extended_claim_of(pod).is_none();
        let shape = is_cacheable.then_some(self.state.pods.record(pod).shape);
        if let Some(failure) = shape.and_then(|shape| self.failures.get(&shape)) {
            return Ok(Decision::Fails(failure.clone()));
        }
        let cycle = self.begin_cycle(pod)?;
        let failure = match self.choose(pod, &cycle) {
            Ok(Some(node)) => return Ok(Decision::Fits(node)),
            Ok(None) => self.diagnose(pod, &cycle)?,
            Err(status @ CycleStatus::Unschedulable(_)) => {
                let plugin = plugins::failed_pre_filter(&self.attempt(pod, &cycle));
                FitError::new(self.status_message(pod, &status), PluginSet::of(plugin.as_slice()))
            }
            Err(status) => return Err(status),
        };
        self.failures.extend(shape.map(|shape| (shape, failure.clone())));
        Ok(Decision::Fails(failure))
    }

    /// The node that [`Self::decide`] would pick. This skips the costly diagnosis when there is
    /// none.
    pub fn best_fit(&mut self, pod: PodId) -> Option<NodeId> {
        self.begin_cycle(pod).and_then(|cycle| self.choose(pod, &cycle)).ok()?
    }

    /// Puts a pod on a node even if it does not fit, and binds its volumes and devices where
    /// possible. Returns any warnings.
    pub fn place(&mut self, pod: PodId, node: NodeId) -> Vec<String> {
        let mut warnings = self.known_faults(pod, node);
        if self.state.pods.claims(pod).is_some() {
            warnings.extend(self.bind_volumes(pod, node));
        }
        if self.uses_devices(pod) {
            self.reserve_devices(pod, node);
        }
        self.state.nominate(pod, None);
        self.state.assign(pod, node);
        warnings
    }

    /// Returns a warning for each binding that overcommits the node's storage.
    pub(crate) fn bind_volumes(&mut self, pod: PodId, node: NodeId) -> Vec<String> {
        let bindings = plugins::volume_bindings(&self.state, pod, node).into_iter();
        bindings
            .filter_map(|(claim, binding)| self.state.bind_volume(claim, binding, node))
            .collect()
    }

    /// Whether the pod has device claims, or extended resources that a device class provides.
    pub fn uses_devices(&self, pod: PodId) -> bool {
        self.state.uses_devices(pod)
    }

    pub(crate) fn reserve_devices(&mut self, pod: PodId, node: NodeId) {
        if let Some(allocation) = plugins::device_allocation(&self.state, pod, node) {
            self.state.reserve_devices(pod, allocation);
        }
    }

    pub(crate) fn attempt<'a>(&'a self, pod: PodId, cycle: &'a CycleState) -> Attempt<'a> {
        Attempt::new(&self.state, &self.caches, &self.config, pod, cycle)
    }

    /// Checks that the engine can model the pod, runs `PreEnqueue`, and computes the cycle state.
    pub(crate) fn begin_cycle(&mut self, pod: PodId) -> Result<CycleState, CycleStatus> {
        let shape = self.state.pods.shape(pod);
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
        if let Some(field) = shape.gang_field {
            return Err(CycleStatus::Unknown(format!(
                "it sets spec.{field}, so it is placed only with its whole group, which refit does not model"
            )));
        }
        if !shape.unknown_fields.is_empty() {
            let fields =
                words::list(shape.unknown_fields.iter().map(|field| format!("spec.{field}")));
            return Err(CycleStatus::Unknown(format!(
                "it sets {fields}, which refit does not model"
            )));
        }
        if shape.has_pod_level_resources && !self.state.features.has(Gate::PodLevelResources) {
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
        Ok(CycleState::new(&mut self.state, &mut self.caches, &self.config, pod, profile))
    }

    fn choose(&mut self, pod: PodId, cycle: &CycleState) -> Result<Option<NodeId>, CycleStatus> {
        let feasible = self.feasible(pod, cycle)?;
        if let Some(nominated) =
            self.state.nominations.of(pod).filter(|node| feasible.contains(*node))
        {
            return Ok(Some(nominated));
        }
        if feasible.len() <= 1 {
            return Ok(feasible.iter().next());
        }
        let attempt = self.attempt(pod, cycle);
        // A score that is the same everywhere changes no rank.
        let columns =
            plugins::scores(&attempt, &feasible).filter_map(|(plugin, scores)| match scores {
                Scores::Each(scores) => Some((attempt.profile.weight(plugin), scores)),
                Scores::Same(_) => None,
            });
        let columns: Vec<_> = columns.collect();
        Ok(best_node(&columns, &feasible, self.tie_break_rng.as_mut()))
    }

    pub(crate) fn feasible(
        &mut self,
        pod: PodId,
        cycle: &CycleState,
    ) -> Result<NodeSet, CycleStatus> {
        match (self.passing_filters(pod, cycle), self.state.nominations.of(pod)) {
            // kube-scheduler tries the nominated node first. If the pod fits there, it never meets
            // the error on another node.
            (Err(CycleStatus::Error(_)), Some(node))
                if self.rejection_with_and_without_nominees(pod, cycle, node)?.is_none() =>
            {
                Ok(NodeSet::of(self.state.nodes.len(), [node]))
            }
            (passing, _) => passing,
        }
    }

    fn passing_filters(&mut self, pod: PodId, cycle: &CycleState) -> Result<NodeSet, CycleStatus> {
        let mut passing = self.state.nodes.present.clone();
        // Adding a node's nominees is costly, so it normally comes last, when few nodes are left.
        // But the device filter can return an error, which must not come from a node that nominees
        // rule out.
        let has_devices = self.uses_devices(pod);
        if has_devices {
            self.filter_with_nominees(pod, cycle, &mut passing)?;
        }
        for (_, filter) in plugins::filters(&self.attempt(pod, cycle))? {
            filter.retain_feasible(&mut passing)?;
        }
        if !has_devices {
            self.filter_with_nominees(pod, cycle, &mut passing)?;
        }
        Ok(passing)
    }

    /// Removes the nodes that the pod does not fit once their nominated pods are counted.
    fn filter_with_nominees(
        &mut self,
        pod: PodId,
        cycle: &CycleState,
        nodes: &mut NodeSet,
    ) -> Result<(), CycleStatus> {
        for node in self.nominated_nodes(nodes) {
            let rejection = self.rejection_with_nominees(pod, cycle, node)?;
            if rejection.is_some_and(|rejection| !rejection.is_error) {
                nodes.set(node, false);
            }
        }
        Ok(())
    }

    pub(crate) fn nominated_nodes(&self, among: &NodeSet) -> Vec<NodeId> {
        let nominated = self.state.nominations.iter().map(|(node, _)| node);
        let mut nodes: Vec<NodeId> = nominated.filter(|node| among.contains(*node)).collect();
        nodes.dedup();
        nodes
    }

    /// Runs `judge` with the node's nominated pods placed on it. Returns `None` if it has none.
    pub(crate) fn with_nominees<T>(
        &mut self,
        pod: PodId,
        node: NodeId,
        judge: impl FnOnce(&Self) -> T,
    ) -> Option<T> {
        let nominees: Vec<PodId> = self.state.nominees_ahead_of(pod, node).collect();
        (!nominees.is_empty()).then(|| {
            self.with_rollback(|engine| {
                nominees.into_iter().for_each(|nominee| engine.state.assign(nominee, node));
                judge(engine)
            })
        })
    }
}
