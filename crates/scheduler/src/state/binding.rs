//! The binding cycle: assume the pod, patch its claims, wait for its volumes, and bind it.

use refit_engine::{Assumption, NodeId, PodId, Reservation, VolumeBinding};
use refit_model::Kind;
use tracing::debug;

use super::{Stage, State};
use crate::events::Reason;
use crate::object_cache::Key;
use crate::rate_limiter::WritePriority;
use crate::writes::{
    AttemptId, Bind, BindResult, PodRef, PreBindPatch, PreBindResult, Write, extended_claim,
};

impl State<'_> {
    pub(super) fn assume(&mut self, pod: PodId, node: NodeId) {
        if let Some(pending) = self.pending.get_mut(&pod) {
            pending.status.want(None);
            pending.is_on_nominated_node =
                self.engine.nomination_of(pod) == self.engine.node(node).metadata.name;
        }
        let Assumption { volumes, devices, extended_status } = self.engine.assume(pod, node);
        if volumes.is_empty() && devices.is_empty() && extended_status.is_none() {
            return self.bind(pod, node);
        }
        let (user, mut held) = (self.pod_ref(pod), Vec::new());
        let mut hold = |kind, name: &str| {
            let key = Key::new(kind, &user.namespace, name);
            held.push(key.clone());
            let object = self.objects.hold(&key);
            (key, object)
        };
        let mut patches = Vec::new();
        for VolumeBinding { claim, volume } in volumes {
            let (claim_key, claim) = hold(Kind::PersistentVolumeClaim, &claim);
            patches.push(match volume.map(|name| hold(Kind::PersistentVolume, &name)) {
                Some((key, volume)) => PreBindPatch::bind_volume(key, &volume, &claim),
                None => PreBindPatch::provision(
                    claim_key,
                    &claim,
                    &self.engine.node(node).metadata.name,
                ),
            });
        }
        let mut created = None;
        for Reservation { claim, allocation, spec } in devices {
            let (key, claim) = hold(Kind::ResourceClaim, &claim);
            let is_stored =
                claim["metadata"]["resourceVersion"].as_str().is_some_and(|it| !it.is_empty());
            patches.push(match spec.filter(|_| !is_stored) {
                Some(spec) => {
                    let claim = extended_claim(&key, &user, &spec);
                    created = Some((key.clone(), claim.clone()));
                    PreBindPatch::reserve(key, &claim, &user, allocation).after_creating(claim)
                }
                None => PreBindPatch::reserve(key, &claim, &user, allocation),
            });
        }
        // The cache takes the reply to a write only for an object that it has.
        if let Some((key, claim)) = created {
            let list = self.lists[&Kind::ResourceClaim].number;
            self.objects.set(key, claim, list, &mut self.engine);
        }
        patches.extend(
            extended_status.map(|status| PreBindPatch::name_extended_claim(&user, &status)),
        );
        let attempt = self.start_write(pod, Stage::Reserving);
        self.send(Write::PreBind { attempt, held, patches });
    }

    /// Frees a claim whose devices are where the pod cannot go.
    pub(super) fn deallocate(&mut self, pod: PodId, claim: &str) {
        let key = Key::new(Kind::ResourceClaim, &self.pod_ref(pod).namespace, claim);
        let patches = vec![PreBindPatch::deallocate(key.clone(), &self.objects.hold(&key))];
        let attempt = self.start_write(pod, Stage::Deallocating);
        self.send(Write::PreBind { attempt, held: vec![key], patches });
    }

    pub(super) fn on_pre_bind_result(
        &mut self,
        attempt: AttemptId,
        held: &[Key],
        PreBindResult { mut latest, error }: PreBindResult,
    ) {
        for key in held {
            let written =
                latest.iter_mut().find(|(of, _)| of == key).map(|(_, object)| object.take());
            self.objects.release(key, written, &mut self.engine);
        }
        let Some(stage @ (Stage::Reserving(number) | Stage::Deallocating(number))) =
            self.stage(attempt.pod)
        else {
            return;
        };
        if number != attempt.number {
            return;
        }
        self.metrics.passed("PreBind", &attempt, error.is_none());
        match (error, stage) {
            (Some(error), _) => self.fail_with_error(attempt.pod, error),
            (None, Stage::Reserving(_)) => self.set_stage(attempt.pod, Stage::Assumed),
            (None, _) => self.requeue(attempt.pod, "ResourceClaimUpdate"),
        }
    }

    pub(super) fn bind_assumed(&mut self) {
        for (pod, deadline) in self.assumed.clone() {
            let problem = match (self.engine.are_volumes_bound(pod), self.engine.node_of(pod)) {
                (Ok(true), Some(node)) if self.limiter.admits(WritePriority::Binds) => {
                    self.bind(pod, node);
                    continue;
                }
                (_, None) => {
                    self.requeue(pod, "NodeDelete");
                    continue;
                }
                (Ok(false), _) if deadline <= self.now => "context deadline exceeded".to_owned(),
                (Ok(_), _) => continue,
                (Err(error), _) => error.to_string(),
            };
            self.fail_with_error(
                pod,
                format!("running PreBind plugin \"VolumeBinding\": binding volumes: {problem}"),
            );
        }
    }

    fn bind(&mut self, pod: PodId, node: NodeId) {
        let attempt = self.start_write(pod, Stage::Binding);
        let pending = &self.pending[&pod];
        self.send(Write::Bind(Bind {
            attempt,
            pod: self.pod_ref(pod),
            version: pending.version.clone(),
            node: self.engine.node(node).metadata.name.clone(),
            attempts: pending.attempts,
            first_attempt: pending.first_attempt,
            last_attempt: pending.last_attempt,
        }));
    }

    pub(super) fn on_bind_result(&mut self, bind: Bind, bound: BindResult) {
        let AttemptId { pod, number, profile, .. } = bind.attempt;
        let has_landed = matches!(bound, BindResult::Bound);
        self.metrics.passed("Bind", &bind.attempt, has_landed);
        if self.stage(pod) == Some(Stage::Binding(number)) {
            match bound {
                BindResult::Bound => self.set_stage(pod, Stage::Bound),
                BindResult::Conflict if self.pending[&pod].version == bind.version => {
                    self.set_stage(pod, Stage::Conflicted)
                }
                // The watch has delivered the new version, and the change does not affect
                // scheduling.
                BindResult::Conflict => self.set_stage(pod, Stage::Assumed),
                BindResult::Failed(error) => {
                    self.fail_to_write(pod, "running Bind plugin \"DefaultBinder\"", &error)
                }
            }
        }
        if has_landed {
            self.metrics.scheduled(&bind);
            let (PodRef { namespace, name, .. }, node) = (&bind.pod, &bind.node);
            debug!(namespace, pod = name, node, "bound");
            let note = format!("Successfully assigned {namespace}/{name} to {node}");
            self.record_event(bind.pod, Reason::Scheduled, note, profile);
        }
    }
}
