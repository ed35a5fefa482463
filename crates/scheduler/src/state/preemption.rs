//! Preemption. The pod is nominated at once, and waits out of the queue while its victims are deleted.

use refit_client::ApiError;
use refit_engine::{PluginSet, PodId, Preemption};
use tracing::info;

use super::{Stage, State};
use crate::events::Reason;
use crate::writes::{AttemptId, Eviction, Victim, Write};

impl State<'_> {
    pub(super) fn preempt(&mut self, pod: PodId, preemption: &Preemption, plugins: PluginSet) {
        for outranked in self.engine.begin_preemption(pod, preemption) {
            self.mark_nomination_changed(outranked);
            self.queue.move_to_active_or_backoff(outranked, "NominationCleared", self.now);
        }
        self.metrics.chose_victims(preemption.victims.len());
        let victims: Vec<Victim> =
            preemption.victims.iter().filter_map(|victim| self.mark_victim(*victim)).collect();
        let node = &self.engine.node(preemption.node).metadata.name;
        let names: Vec<&str> =
            victims.iter().map(|victim| self.engine.pod_name(victim.id)).collect();
        info!(pod = self.engine.pod_name(pod), node, victims = names.join(" "), "preempting");
        let eviction = Eviction {
            scheduler: self.profile_name(self.pending[&pod].profile).to_owned(),
            note: format!("Preempted by pod {} on node {node}", self.pods[&pod].uid),
            victims,
        };
        let attempt = self.start_write(pod, |number| Stage::Preempting(number, plugins));
        let nomination = self.status_write(pod);
        self.send(Write::Preempt { attempt, nomination, eviction });
    }

    /// Returns `None` if the pod need not be deleted: it is terminating already, or was never
    /// bound.
    fn mark_victim(&mut self, id: PodId) -> Option<Victim> {
        if matches!(self.stage(id), Some(Stage::Reserving(_) | Stage::Assumed | Stage::Conflicted))
        {
            self.requeue(id, "Preempted");
            return None;
        }
        let is_leaving = self.engine.set_victim(id, true) || self.pods[&id].is_terminating;
        (!is_leaving).then(|| Victim { id, pod: self.pod_ref(id), generation: self.generation(id) })
    }

    pub(super) fn on_preemption_result(
        &mut self,
        attempt: AttemptId,
        eviction: Eviction,
        errors: Vec<Option<ApiError>>,
    ) {
        let mut problem = None;
        for (Victim { id, pod, .. }, error) in eviction.victims.into_iter().zip(errors) {
            let Some(error) = error else {
                self.record_event(pod, Reason::Preempted, eviction.note.clone(), attempt.profile);
                continue;
            };
            problem = Some((format!("cannot preempt pod {}/{}", pod.namespace, pod.name), error));
            if self.pods.get(&id).is_some_and(|known| known.uid == pod.uid) {
                self.unmark_victim(id);
            }
        }
        self.metrics.preempted(&attempt, problem.is_none());
        let AttemptId { pod, number, .. } = attempt;
        let Some(Stage::Preempting(awaited, plugins)) = self.stage(pod) else { return };
        match problem {
            _ if awaited != number => {}
            Some((what, error)) => self.fail_to_write(pod, &what, &error),
            // No event could requeue the pod during the write, so check here whether it must still
            // wait.
            None if self.engine.awaits_victims(pod) && self.engine.best_fit(pod).is_none() => {
                self.add_unschedulable(pod, plugins)
            }
            None => self.requeue(pod, "AssignedPodDelete"),
        }
    }

    /// Also requeues the node's nominees, which may have counted on the victim's room.
    fn unmark_victim(&mut self, victim: PodId) {
        self.engine.set_victim(victim, false);
        for nominee in self.engine.nominees_on_node_of(victim) {
            self.queue.move_to_active_or_backoff(nominee, "PreemptionFailure", self.now);
        }
    }
}
