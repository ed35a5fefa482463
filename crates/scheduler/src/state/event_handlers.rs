//! Applies watch events to the cache and the queue.

use jiff::Timestamp;
use refit_client::Object;
use refit_engine::{PodId, PodUpdate};
use refit_model::Kind;
use refit_model::objects::{Node, Pod};
use tracing::warn;

use super::{PendingPod, PodInfo, Stage, State, WatchState};
use crate::object_cache::Key;
use crate::queue::Tier;
use crate::status::Status;

impl State<'_> {
    pub(crate) fn begin_list(&mut self, kind: Kind) {
        self.lists.entry(kind).or_default().number += 1;
        self.mark_stale(kind);
    }

    pub(crate) fn mark_stale(&mut self, kind: Kind) {
        let list = self.lists.entry(kind).or_default();
        if list.watch == WatchState::Current {
            list.watch = WatchState::Listing;
        }
    }

    pub(crate) fn set_watch(&mut self, kind: Kind, watch: WatchState) {
        self.lists.entry(kind).or_default().watch = watch;
    }

    /// Drops the objects that the list did not have, as they were deleted while nothing was
    /// watching.
    pub(crate) fn end_list(&mut self, kind: Kind) {
        let list = self.lists[&kind].number;
        match kind {
            Kind::Node => {
                let gone = self.nodes.extract_if(|_, seen| *seen != list);
                self.node_changes.extend(gone.map(|(name, _)| (name.into(), None)));
            }
            Kind::Pod => {
                let gone =
                    self.pods.iter().filter(|(_, known)| known.list != list).map(|(pod, _)| *pod);
                gone.collect::<Vec<_>>().into_iter().for_each(|pod| self.drop_pod(pod));
            }
            _ => self.objects.remove_unlisted(kind, list, &mut self.engine),
        }
    }

    pub(crate) fn on_update(&mut self, kind: Kind, object: &Object) {
        let (namespace, name, list) = (object.namespace(), object.name(), self.lists[&kind].number);
        let seen = match kind {
            Kind::Node => object.read().map(|node: Node| {
                self.nodes.insert(name.into(), list);
                self.node_changes.insert(name.to_owned(), Some(node.for_scheduling()));
            }),
            Kind::Pod => object.read().map(|pod| self.on_pod_update(pod, list)),
            _ => object.whole().map(|whole| {
                self.objects.set(Key::new(kind, namespace, name), whole, list, &mut self.engine)
            }),
        };
        if let Err(problem) = seen {
            warn!(%kind, namespace, name, %problem, "cannot read an object");
        }
    }

    pub(crate) fn on_delete(&mut self, kind: Kind, namespace: &str, name: &str) {
        match kind {
            Kind::Node => {
                self.nodes.remove(name);
                self.node_changes.insert(name.to_owned(), None);
            }
            Kind::Pod => {
                self.engine.find_pod(namespace, name).into_iter().for_each(|pod| self.drop_pod(pod))
            }
            _ => self.objects.remove(&Key::new(kind, namespace, name), &mut self.engine),
        }
    }

    /// A new release may give every pod a new field, and that must not stop all scheduling. So as
    /// with a kube-scheduler that is older than its API server, such fields have no effect.
    fn ignore_unknown_fields(&mut self, pod: &mut Pod) {
        for field in pod.spec.unknown_fields.drain(..) {
            if !self.ignored_fields.contains(&field) {
                warn!(
                    field,
                    "pods have a field that is newer than this refit, which schedules without it"
                );
                self.ignored_fields.insert(field);
            }
        }
    }

    fn on_pod_update(&mut self, mut pod: Pod, list: u32) {
        self.ignore_unknown_fields(&mut pod);
        let meta = &pod.metadata;
        let is_over = pod.is_finished() || (meta.is_terminating() && !pod.is_scheduled());
        let mut id = self.engine.find_pod(&meta.namespace, &meta.name);
        if let Some(old) = id.take_if(|old| is_over || *self.pods[old].uid != meta.uid) {
            self.drop_pod(old);
        }
        if is_over {
            return;
        }
        let known = PodInfo {
            uid: meta.uid.as_str().into(),
            generation: meta.generation,
            is_terminating: meta.is_terminating(),
            list,
        };
        let profile = self
            .configuration
            .engine
            .profile_of(&pod.spec.scheduler_name)
            .filter(|_| !pod.is_scheduled());
        let id = match (id.filter(|id| self.pending.contains_key(id)), profile) {
            (Some(id), Some(_)) => self.update_pending(id, pod),
            (None, Some(profile)) => self.add_pending(pod, profile),
            (_, None) => {
                id.inspect(|id| self.drop_pending(*id));
                self.engine.set_pod(pod).0
            }
        };
        self.pods.insert(id, known);
    }

    fn add_pending(&mut self, pod: Pod, profile: usize) -> PodId {
        let mut status = Status::default();
        status.observe(&pod);
        let tier = if status.has_failed_before() { Tier::Retry } else { Tier::Fresh };
        let created = pod.metadata.creation_timestamp.as_ref().and_then(|time| time.parse().ok());
        let pending = PendingPod {
            version: pod.metadata.resource_version.clone(),
            profile,
            stage: Stage::Queued,
            status,
            is_on_nominated_node: false,
            attempts: 0,
            first_attempt: self.now,
            last_attempt: self.now,
            last_event: None,
        };
        let (id, _) = self.engine.set_pod(pod);
        self.pending.insert(id, Box::new(pending));
        self.queue.add(
            id,
            self.engine.priority_of(id),
            created.map_or(0, Timestamp::as_second),
            tier,
            self.now,
        );
        id
    }

    fn update_pending(&mut self, id: PodId, mut pod: Pod) -> PodId {
        let Some(pending) = self
            .pending
            .get_mut(&id)
            .filter(|known| known.version != pod.metadata.resource_version)
        else {
            return id;
        };
        pending.version.clone_from(&pod.metadata.resource_version);
        let stage = pending.stage;
        let is_renominated = pending.status.observe(&pod) && stage == Stage::Queued;
        if !is_renominated {
            self.engine.nomination_of(id).clone_into(&mut pod.status.nominated_node_name);
        }
        self.dirty_statuses.extend(pending.status.is_dirty().then_some(id));
        let has_new_spec = pod.metadata.generation != self.pods[&id].generation;
        // A bind in flight names the older version, so it cannot land.
        match (self.engine.set_pod(pod).1, stage) {
            (PodUpdate::Changed, _) => self.requeue(id, "UnscheduledPodUpdate"),
            (PodUpdate::Same, Stage::Conflicted) => self.set_stage(id, Stage::Assumed),
            (PodUpdate::Same, Stage::Queued) if is_renominated || has_new_spec => {
                self.queue.move_to_active_or_backoff(id, "UnscheduledPodUpdate", self.now)
            }
            (PodUpdate::Same, _) => {}
        }
        id
    }

    fn drop_pod(&mut self, pod: PodId) {
        self.drop_pending(pod);
        self.pods.remove(&pod);
        self.engine.drop_pod(pod);
    }

    fn drop_pending(&mut self, pod: PodId) {
        if self.pending.remove(&pod).is_some() {
            self.queue.remove(pod);
            self.assumed.remove(&pod);
            self.dirty_statuses.remove(&pod);
        }
    }
}
