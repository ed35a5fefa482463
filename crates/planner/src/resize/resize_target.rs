//! One object to resize, with each of its pods before and after the change.

use refit_model::objects::{BatchWorkload, Meta, Ownership, Pod, PodSpec, Workload};
use refit_model::plan::Finding;
use refit_model::resize::{HpaChange, PodSizes, Sizes};
use refit_model::snapshot::Snapshot;
use refit_model::{Code, Field, Kind, ObjectRef};

use super::index::ResizeIndex;
use super::unfinished_rollout::{PodRole, UnfinishedRollout};
use super::{Request, jobs};
use crate::admission::with_default_resources;
use crate::injection::Injection;

pub(super) struct ResizeTarget<'a> {
    pub index: &'a ResizeIndex<'a>,
    pub object: ObjectRef,
    pub metadata: &'a Meta,
    pub workload: Option<&'a Workload>,
    pub job: Option<&'a BatchWorkload>,
    /// The template's spec, or the pod's own.
    pub spec: &'a PodSpec,
    pub requested: Sizes,
    /// The part of the request that changes `spec`.
    pub changes: Sizes,
    /// A pod newly made from the template, before and after.
    pub new_pod: (PodSpec, PodSpec),
    pub pod_sizes: PodSizes,
    pub pods: Vec<PodResize<'a>>,
    /// The operator holds it, and only its pods are left to change.
    pub is_held: bool,
    /// A GitOps tool that would revert a template change. If set, only the pods are resized.
    pub reverted_by: Option<Ownership<'a>>,
    pub rollout: Option<UnfinishedRollout<'a>>,
    /// The autoscaler targets that an undo puts back.
    pub hpa_changes: Vec<HpaChange>,
}

pub(super) struct PodResize<'a> {
    pub pod: &'a Pod,
    pub changes: Sizes,
    pub after: PodSpec,
    pub role: PodRole,
    /// Its spec has a request that was asked for, but its kubelet has yet to accept it.
    pub is_pending: bool,
    /// It is replaced after the resize, to renew what it fixed at its start.
    pub is_renewed: bool,
}

impl<'a> ResizeTarget<'a> {
    pub(super) fn find(index: &'a ResizeIndex<'a>, request: &Request) -> Option<Self> {
        let (namespace, name) = (&request.target.namespace, &request.target.name);
        let (snapshot, kind) = (index.snapshot, request.target.kind);
        let workload = index.workload(&request.target);
        let job = snapshot.batch_workload(kind, namespace, name);
        let (metadata, spec, pods) = match (workload, job) {
            (Some(it), _) => (&it.metadata, it.pod_spec(), index.pods_of(it)),
            (_, Some(it)) => (&it.metadata, &it.template.spec, jobs::running_pods(snapshot, it)),
            _ => {
                let pod = index.pod(&request.target).filter(|_| kind == Kind::Pod)?;
                (&pod.metadata, &pod.spec, vec![pod])
            }
        };
        let created = |spec: PodSpec| match kind {
            Kind::Pod => spec,
            _ => with_default_resources(snapshot, namespace, spec),
        };
        let new_pod = (created(spec.clone()), created(request.sizes.applied_to(spec)));

        // Running pods become what a new one would be, so a request that only follows its limit
        // keeps following it.
        let mut pod_sizes = request.pod_sizes.clone().unwrap_or_else(|| {
            let (asked, implied) =
                (request.sizes.current_in(&new_pod.1), Sizes::all_in(&new_pod.1));
            let usual = asked.iter().chain(implied.changes_to(&new_pod.0).iter()).collect();
            PodSizes { usual, ..PodSizes::default() }
        });
        let rollout = workload
            .filter(|_| !request.is_held)
            .and_then(|workload| UnfinishedRollout::of(index, workload, &pods, &request.sizes));
        let mut resizes = Vec::with_capacity(pods.len());
        for pod in pods {
            if rollout.as_ref().is_some_and(|it| it.leaves_alone(pod, pod_sizes.of(pod.name()))) {
                pod_sizes.set(pod.name(), Sizes::default());
            }
            let role = rollout.as_ref().map(|it| it.role(pod)).unwrap_or_default();
            resizes.push(PodResize::new(pod, pod_sizes.of(pod.name()), role, resizes.last()));
        }
        let object = request.target.object();
        let is_running_job = job.is_some() && !resizes.is_empty();
        let changes =
            if is_running_job { Sizes::default() } else { request.sizes.changes_to(spec) };
        let reverted_by = workload
            .filter(|_| !changes.is_empty() && !snapshot.drift_tolerated.contains(&object))
            .and_then(|workload| Ownership::deployer_of(workload.kind, metadata))
            .filter(|deployer| deployer.is_gitops());
        Some(Self {
            index,
            object,
            reverted_by,
            metadata,
            workload,
            job,
            spec,
            requested: request.sizes.clone(),
            changes,
            new_pod,
            pods: resizes,
            is_held: request.is_held,
            pod_sizes,
            rollout,
            hpa_changes: request.hpa_changes.clone(),
        })
    }

    /// The kind and name by which an autoscaler would refer to it, or to the pod's workload.
    pub(super) fn scale_target(&self) -> Option<(Kind, &str)> {
        match self.workload {
            Some(workload) => Some((workload.kind, &workload.metadata.name)),
            None => self.pods.first()?.pod.workload(),
        }
    }

    /// Whether a rollout waits for a pod that the new size will get going.
    pub(super) fn unsticks_rollout(&self) -> bool {
        let can_now_start = |resize: &PodResize| {
            let shrinks = !resize.changes.is_empty() && !resize.changes.grow(&resize.pod.spec);
            self.may_recover(resize) || (resize.pod.is_unschedulable() && shrinks)
        };
        self.reverted_by.is_none()
            && self.workload.is_some_and(|workload| !workload.is_held())
            && self.pods.iter().any(can_now_start)
    }

    pub(super) fn has_pods_to_adopt(&self) -> bool {
        self.rollout.as_ref().is_some_and(|rollout| rollout.has_pods_to_adopt)
    }

    /// A template of this workload, with what webhooks have added to `pod`.
    pub(super) fn admitted(&self, snapshot: &Snapshot, pod: &Pod, spec: PodSpec) -> PodSpec {
        Injection { template: self.spec, pod }.apply(snapshot, spec)
    }

    pub(super) fn changing(&self) -> impl Iterator<Item = &PodResize<'a>> {
        self.pods.iter().filter(|resize| resize.is_changing())
    }

    pub(super) fn changes_template(&self) -> bool {
        (self.workload.is_some() || self.job.is_some()) && !self.changes.is_empty()
    }

    pub(super) fn is_unchanged(&self) -> bool {
        self.changes.is_empty() && !self.has_work_on_pods() && !self.has_pods_to_adopt()
    }

    pub(super) fn has_work_on_pods(&self) -> bool {
        self.pods.iter().any(|resize| resize.is_changing() || self.may_recover(resize))
    }

    /// Whether the pod has crashed and gets more memory, or was given it in place and is still down.
    pub(super) fn may_recover(&self, PodResize { pod, after, .. }: &PodResize) -> bool {
        let (sizes, limit) = (self.pod_sizes.of(pod.name()), Field::MemoryLimit);
        pod.statuses().filter(|status| sizes.has(&status.name, limit)).any(|status| {
            let (old, new) = (pod.spec.get(&status.name, limit), after.get(&status.name, limit));
            if new > old {
                status.was_oom_killed() || status.is_crash_looping()
            } else {
                new == old
                    && pod.metadata.generation > 1
                    && status.was_oom_killed()
                    && !pod.is_ready()
            }
        })
    }

    pub(super) fn grows(&self) -> bool {
        self.changing().any(|resize| resize.changes.grow(&resize.pod.spec))
    }

    /// Every spec that results: each running pod's, by name, and that of pods yet to be made.
    pub(super) fn results(&self) -> impl Iterator<Item = (Option<&str>, &PodSpec)> {
        let running = self.changing().map(|resize| (Some(resize.pod.name()), &resize.after));
        running.chain(self.changes_template().then_some((None, &self.new_pod.1)))
    }

    pub(super) fn finding(&self, code: Code, message: impl Into<String>) -> Finding {
        Finding::new(code, self.object.clone(), message)
    }

    /// A finding about one running pod, or with no name about the template.
    pub(super) fn finding_for(
        &self,
        pod: Option<&str>,
        code: Code,
        message: impl Into<String>,
    ) -> Finding {
        pod.into_iter().fold(self.finding(code, message), Finding::pod)
    }
}

impl<'a> PodResize<'a> {
    /// Replicas share their containers, so it shares the result with the `previous` one if it can.
    fn new(pod: &'a Pod, sizes: &Sizes, role: PodRole, previous: Option<&Self>) -> Self {
        let changes = sizes.changes_to(&pod.spec);
        let is_pending = sizes.are_pending_in(pod);
        let is_alike = |other: &&Self| {
            other.changes == changes
                && other.pod.spec.containers.is_shared_with(&pod.spec.containers)
                && other.pod.spec.init_containers.is_shared_with(&pod.spec.init_containers)
        };
        let after = match previous.filter(is_alike) {
            Some(Self { after, .. }) => PodSpec {
                containers: after.containers.clone(),
                init_containers: after.init_containers.clone(),
                ..pod.spec.clone()
            },
            None => changes.applied_to(&pod.spec),
        };
        Self { pod, changes, after, role, is_pending, is_renewed: false }
    }

    pub(super) fn is_changing(&self) -> bool {
        !self.changes.is_empty() || self.is_pending
    }

    pub(super) fn finding(
        &self,
        target: &ResizeTarget,
        code: Code,
        message: impl Into<String>,
    ) -> Finding {
        target.finding(code, message).pod(self.pod.name())
    }

    pub(super) fn restarted(&self) -> Vec<&str> {
        if self.pod.is_scheduled() { self.changes.restarted_in(&self.pod.spec) } else { Vec::new() }
    }
}
