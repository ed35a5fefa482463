//! From a chosen node to a bound pod: assume, write to the claims, await the volumes, bind.

use refit_engine::{Assumption, NodeId, PodId, Reservation, VolumeBinding};
use refit_model::Kind;
use tracing::debug;

use super::{Stage, State};
use crate::events::Reason;
use crate::mirror::Key;
use crate::pace::Lane;
use crate::writes::{Amended, Amendment, Bind, Bound, PodRef, Ticket, Write};

impl State<'_> {
    pub(super) fn assume(&mut self, pod: PodId, node: NodeId) {
        if let Some(pending) = self.pending.get_mut(&pod) {
            pending.status.want(None);
            pending.has_taken_its_room =
                self.engine.nomination_of(pod) == self.engine.node(node).metadata.name;
        }
        let Assumption { volumes, devices } = self.engine.assume(pod, node);
        if volumes.is_empty() && devices.is_empty() {
            return self.bind(pod, node);
        }
        let (user, mut held) = (self.pod_ref(pod), Vec::new());
        let mut hold = |kind, name: &str| {
            let key = Key::new(kind, &user.namespace, name);
            held.push(key.clone());
            let object = self.mirror.hold(&key);
            (key, object)
        };
        let mut amendments = Vec::new();
        for VolumeBinding { claim, volume } in volumes {
            let (claim_key, claim) = hold(Kind::PersistentVolumeClaim, &claim);
            amendments.push(match volume.map(|name| hold(Kind::PersistentVolume, &name)) {
                Some((key, volume)) => Amendment::bind_volume(key, &volume, &claim),
                None => {
                    Amendment::provision(claim_key, &claim, &self.engine.node(node).metadata.name)
                }
            });
        }
        for Reservation { claim, allocation } in devices {
            let (key, claim) = hold(Kind::ResourceClaim, &claim);
            amendments.push(Amendment::reserve(key, &claim, &user, allocation));
        }
        let ticket = self.issue_ticket(pod, Stage::Reserving);
        self.send(Write::Claims { ticket, held, amendments });
    }

    /// Frees a claim whose devices are where the pod cannot go.
    pub(super) fn deallocate(&mut self, pod: PodId, claim: &str) {
        let key = Key::new(Kind::ResourceClaim, &self.pod_ref(pod).namespace, claim);
        let amendments = vec![Amendment::deallocate(key.clone(), &self.mirror.hold(&key))];
        let ticket = self.issue_ticket(pod, Stage::Deallocating);
        self.send(Write::Claims { ticket, held: vec![key], amendments });
    }

    pub(super) fn conclude_claims(
        &mut self,
        ticket: Ticket,
        held: &[Key],
        Amended { mut latest, error }: Amended,
    ) {
        for key in held {
            let written =
                latest.iter_mut().find(|(of, _)| of == key).map(|(_, object)| object.take());
            self.mirror.release(key, written, &mut self.engine);
        }
        let Some(stage @ (Stage::Reserving(number) | Stage::Deallocating(number))) =
            self.stage(ticket.pod)
        else {
            return;
        };
        if number != ticket.number {
            return;
        }
        self.metrics.passed("PreBind", &ticket, error.is_none());
        match (error, stage) {
            (Some(error), _) => self.fail_with_error(ticket.pod, error),
            (None, Stage::Reserving(_)) => self.set_stage(ticket.pod, Stage::Assumed),
            (None, _) => self.requeue(ticket.pod, "ResourceClaimUpdate"),
        }
    }

    pub(super) fn bind_assumed(&mut self) {
        for (pod, deadline) in self.assumed.clone() {
            let problem = match (self.engine.are_volumes_bound(pod), self.engine.node_of(pod)) {
                (Ok(true), Some(node)) if self.pace.admits(Lane::Binds) => {
                    self.bind(pod, node);
                    continue;
                }
                (_, None) => {
                    self.requeue(pod, "NodeDelete");
                    continue;
                }
                (Ok(false), _) if deadline <= self.now => "context deadline exceeded".to_owned(),
                (Ok(_), _) => continue,
                (Err(problem), _) => problem,
            };
            self.fail_with_error(
                pod,
                format!("running PreBind plugin \"VolumeBinding\": binding volumes: {problem}"),
            );
        }
    }

    fn bind(&mut self, pod: PodId, node: NodeId) {
        let ticket = self.issue_ticket(pod, Stage::Binding);
        let pending = &self.pending[&pod];
        self.send(Write::Bind(Bind {
            ticket,
            pod: self.pod_ref(pod),
            version: pending.version.clone(),
            node: self.engine.node(node).metadata.name.clone(),
            attempts: pending.attempts,
            first_attempt: pending.first_attempt,
            last_attempt: pending.last_attempt,
        }));
    }

    pub(super) fn conclude_bind(&mut self, bind: Bind, bound: Bound) {
        let Ticket { pod, number, profile, .. } = bind.ticket;
        let has_landed = matches!(bound, Bound::Yes);
        self.metrics.passed("Bind", &bind.ticket, has_landed);
        if self.stage(pod) == Some(Stage::Binding(number)) {
            match bound {
                Bound::Yes => self.set_stage(pod, Stage::Bound),
                Bound::Overtaken if self.pending[&pod].version == bind.version => {
                    self.set_stage(pod, Stage::Overtaken)
                }
                // The change is known by now, and was of no account.
                Bound::Overtaken => self.set_stage(pod, Stage::Assumed),
                Bound::No(error) => {
                    self.fail_to_write(pod, "running Bind plugin \"DefaultBinder\"", &error)
                }
            }
        }
        if has_landed {
            self.metrics.scheduled(&bind);
            let (PodRef { namespace, name, .. }, node) = (&bind.pod, &bind.node);
            debug!(namespace, pod = name, node, "bound");
            let note = format!("Successfully assigned {namespace}/{name} to {node}");
            self.announce(bind.pod, Reason::Scheduled, note, profile);
        }
    }
}
