//! Resizes a task's pods: which ones, in what order, and how many at a time.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use futures::{StreamExt, TryStreamExt, stream};
use refit_client::ListWatch;
use refit_client::lock;
use refit_model::objects::Pod;
use refit_model::resize::{PodChange, Progress, Sizes, Task};
use refit_model::{Kind, ObjectRef};

use super::children;
use super::health::Baseline;
use super::pod::PodResize;
use super::workload::WorkloadPatcher;
use crate::context::{Context, Direction, Failure};
use crate::pod_watch::PodWatch;

/// How many pods may be waiting for their kubelets at once.
const MAX_CONCURRENT_RESIZES: usize = 250;

pub(super) struct PodResizer<'a> {
    pub context: &'a Context<'a>,
    pub change: &'a PodChange,
    pub direction: Direction,
    pub task: &'a Task,
    /// By UID, for each pod that this run has dealt with.
    baselines: Mutex<BTreeMap<String, Baseline>>,
}

impl<'a> PodResizer<'a> {
    pub(super) fn of(
        context: &'a Context<'a>,
        task: &'a Task,
        direction: Direction,
    ) -> Option<Self> {
        Some(Self { context, change: task.pods()?, direction, task, baselines: Mutex::default() })
    }

    /// A fresh watch, and the task's active pods in it by name.
    pub(super) async fn watch(&self) -> Result<(PodWatch, Vec<Arc<Pod>>), Failure> {
        let context = self.context;
        let all = ListWatch::of(Kind::Pod).in_namespace(&context.namespace);
        let (watch, mut pods);
        match (self.task, WorkloadPatcher::of(context, self.task)) {
            (Task::Pods { named, .. }, _) => {
                let only = named.keys().next().filter(|_| named.len() == 1);
                watch = PodWatch::start(
                    context,
                    only.iter().fold(all, |all, name| all.fields(&format!("metadata.name={name}"))),
                )
                .await?;
                pods = watch.all();
                pods.retain(|pod| {
                    named.get(pod.name()).is_some_and(|planned| planned.uid == pod.metadata.uid)
                });
            }
            (_, None) => return Err(Failure::Step("this task names no workload".to_owned())),
            (_, Some(patcher)) => {
                let workload =
                    patcher.find().await?.ok_or_else(|| patcher.superseded("was deleted"))?;
                watch = PodWatch::start(context, all.labels(&workload.spec.selector.to_string()))
                    .await?;
                pods = watch.all();
                let sets = children::replica_sets(&patcher.context.api, &workload).await?;
                pods.retain(|pod| workload.owns(pod, &sets));
                // The plan has not checked an outgoing release's later pods for the new size.
                if let Some(takeover) = self.task.takeover() {
                    let outgoing: Vec<_> = sets
                        .iter()
                        .filter(|set| !patcher.change.is_same_release(&set.spec.template))
                        .collect();
                    pods.retain(|pod| {
                        takeover.unadopted.contains(pod.name())
                            || !outgoing.iter().any(|set| {
                                pod.metadata.is_controlled_by(Kind::ReplicaSet, &set.metadata)
                            })
                    });
                }
                // Once the hold is dropped, some of them are of a template that was not planned for.
                if self.task.uses_operator_hold() && !patcher.is_ours(&patcher.get().await?) {
                    return Err(patcher.superseded("is no longer held"));
                }
                // The same goes for a release deployed since the plan, on which `get` fails.
                if self.direction == Direction::Forward {
                    patcher.get().await?;
                }
            }
        }
        pods.retain(|pod| pod.is_active());
        pods.sort_by(|a, b| a.name().cmp(b.name()));
        Ok((watch, pods))
    }

    pub(super) async fn verify(&self) -> Result<(), Failure> {
        let (_, mut pods) = self.watch().await?;
        // A rollout makes new pods all the time, and a StatefulSet's under the old names.
        pods.retain(|pod| self.task.takeover().is_none() || pod.metadata.generation > 1);
        if let Task::Pods { named, .. } = self.task
            && let Some(name) =
                named.keys().find(|name| !pods.iter().any(|pod| pod.name() == *name))
        {
            return Err(Failure::Step(format!("pod {name} is gone")));
        }
        match pods.iter().find(|pod| !self.change.from.of(pod.name()).are_set_in(&pod.spec)) {
            Some(pod) => {
                Err(Failure::Step(format!("pod {} was resized by someone else", pod.name())))
            }
            None => Ok(()),
        }
    }

    /// Resizes all pods, or as many as bring those of the new size up to `limit`.
    pub(super) async fn resize(&self, limit: Option<usize>) -> Result<(), Failure> {
        let (watch, mut pods) = self.watch().await?;
        // Pods that an earlier run began come first, so that a resumed canary stage adds none.
        // A pod that is not ready would make a poor canary.
        pods.sort_by_cached_key(|pod| {
            (!self.has_started(pod), self.sizes_for(pod).grow(&pod.spec), !pod.is_ready())
        });
        // An earlier attempt at a held workload may have left a resize that has yet to land.
        let is_held = matches!(self.task, Task::Held { .. });
        pods.retain(|pod| {
            let to = self.change.to.of(pod.name());
            is_held || self.change.from.of(pod.name()) != to || to.are_pending_in(pod)
        });
        pods.truncate(limit.unwrap_or(usize::MAX));
        pods.retain(|pod| !lock(&self.baselines).contains_key(&pod.metadata.uid));
        self.resize_these(&watch, pods).await
    }

    /// Reverts only the resizes that the kubelet has not applied yet.
    pub(super) async fn cancel_pending_resizes(&self) -> Result<(), Failure> {
        let (watch, mut pods) = match self.watch().await {
            Err(Failure::Superseded(_)) => return Ok(()),
            found => found?,
        };
        pods.retain(|pod| Progress::of(pod, self.change.to.of(pod.name())) != Progress::Done);
        // One that was never resized has the size of its own template, which may be another release's.
        pods.retain(|pod| pod.metadata.generation != 1);
        if self.task.uses_operator_hold() {
            // One that has yet to start was made from the new template, which stays.
            pods.retain(|pod| !pod.status.container_statuses.is_empty());
        }
        self.resize_these(&watch, pods).await
    }

    async fn resize_these(&self, watch: &PodWatch, pods: Vec<Arc<Pod>>) -> Result<(), Failure> {
        let (shrinking, growing): (Vec<_>, Vec<_>) =
            pods.into_iter().partition(|pod| !self.sizes_for(pod).grow(&pod.spec));
        for group in [shrinking, growing] {
            let (mut restarting, live): (Vec<_>, Vec<_>) =
                group.into_iter().partition(|pod| self.restarts(pod));
            // Restarting an unready pod disrupts nothing, and may free the PodDisruptionBudget.
            restarting.sort_by_key(|pod| pod.is_ready());
            for (pods, concurrency) in [(live, MAX_CONCURRENT_RESIZES), (restarting, 1)] {
                let resizes = stream::iter(pods).map(|pod| async move {
                    let baseline = PodResize { pods: self, watch, pod: &pod }.run().await?;
                    lock(&self.baselines).insert(pod.metadata.uid.clone(), baseline);
                    Ok::<_, Failure>(())
                });
                resizes.buffer_unordered(concurrency).try_collect::<()>().await?;
            }
        }
        Ok(())
    }

    /// What to write to a pod. A rollback takes back only the values that the resize put there.
    pub(super) fn sizes_for(&self, pod: &Pod) -> Sizes {
        let PodChange { from, to, .. } = self.change;
        let changes = to.of(pod.name()).changes_to(&pod.spec);
        let is_ours = |(container, field, _): &(&str, _, _)| {
            let current = (*container, *field, pod.spec.get(container, *field));
            [from.of(pod.name()), &from.usual]
                .iter()
                .any(|ours| ours.iter().any(|entry| entry == current))
        };
        if self.direction == Direction::Forward {
            changes
        } else {
            changes.iter().filter(is_ours).collect()
        }
    }

    fn has_started(&self, pod: &Pod) -> bool {
        self.sizes_for(pod).is_empty()
    }

    /// Whether this pod's resize restarts a container, or did if it has begun.
    pub(super) fn restarts(&self, pod: &Pod) -> bool {
        let PodChange { from, to, .. } = self.change;
        let before = from.of(pod.name()).applied_to(&pod.spec);
        pod.is_scheduled() && !to.of(pod.name()).restarted_in(&before).is_empty()
    }

    pub(super) fn object(&self) -> ObjectRef {
        self.task.object(&self.context.namespace)
    }

    pub(super) fn baseline(&self, pod: &Pod) -> Option<Baseline> {
        lock(&self.baselines).get(&pod.metadata.uid).copied()
    }
}
