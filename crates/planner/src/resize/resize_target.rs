//! One object to resize, with each of its pods before and after the change.

use refit_model::objects::{Meta, Ownership, Pod, PodSpec, Workload};
use refit_model::plan::Finding;
use refit_model::resize::{PodSizes, Sizes};
use refit_model::snapshot::Snapshot;
use refit_model::{Code, Field, Kind, ObjectRef};

use super::Request;
use crate::admission::with_default_resources;
use crate::injection::Injection;

pub(super) struct ResizeTarget<'a> {
    pub object: ObjectRef,
    pub metadata: &'a Meta,
    pub workload: Option<&'a Workload>,
    /// The template's spec, or the pod's own.
    pub spec: &'a PodSpec,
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
}

pub(super) struct PodResize<'a> {
    pub pod: &'a Pod,
    pub changes: Sizes,
    pub after: PodSpec,
}

impl<'a> ResizeTarget<'a> {
    pub(super) fn find(snapshot: &'a Snapshot, request: &Request) -> Option<Self> {
        let (namespace, name) = (&request.target.namespace, &request.target.name);
        let (metadata, workload, spec, pods) = if request.target.kind == Kind::Pod {
            let pod = snapshot.pod(namespace, name)?;
            (&pod.metadata, None, &pod.spec, vec![pod])
        } else {
            let workload = snapshot.workload(request.target.kind, namespace, name)?;
            (&workload.metadata, Some(workload), workload.pod_spec(), snapshot.pods_of(workload))
        };
        let created = |spec: PodSpec| match workload {
            Some(_) => with_default_resources(snapshot, namespace, spec),
            None => spec,
        };
        let new_pod = (created(spec.clone()), created(request.sizes.applied_to(spec)));

        // Running pods become what a new one would be, so a request that only follows its limit
        // keeps following it.
        let pod_sizes = request.pod_sizes.clone().unwrap_or_else(|| {
            let (asked, implied) =
                (request.sizes.current_in(&new_pod.1), Sizes::all_in(&new_pod.1));
            let usual = asked.iter().chain(implied.changes_to(&new_pod.0).iter()).collect();
            PodSizes { usual, ..PodSizes::default() }
        });
        let pods = pods.into_iter().map(|pod| {
            let changes = pod_sizes.of(pod.name()).changes_to(&pod.spec);
            PodResize { pod, after: changes.applied_to(&pod.spec), changes }
        });
        let (object, changes) = (request.target.object(), request.sizes.changes_to(spec));
        let reverted_by = workload
            .filter(|_| !changes.is_empty() && !snapshot.drift_tolerated.contains(&object))
            .and_then(|workload| Ownership::deployer_of(workload.kind, metadata))
            .filter(|deployer| deployer.is_gitops());
        Some(Self {
            object,
            reverted_by,
            metadata,
            workload,
            spec,
            changes,
            new_pod,
            pods: pods.collect(),
            is_held: false,
            pod_sizes,
        })
    }

    /// A template of this workload, with what webhooks have added to `pod`.
    pub(super) fn admitted(&self, snapshot: &Snapshot, pod: &Pod, spec: PodSpec) -> PodSpec {
        Injection { template: self.spec, pod }.apply(snapshot, spec)
    }

    pub(super) fn changing(&self) -> impl Iterator<Item = &PodResize<'a>> {
        self.pods.iter().filter(|resize| !resize.changes.is_empty())
    }

    pub(super) fn changes_template(&self) -> bool {
        self.workload.is_some() && !self.changes.is_empty()
    }

    pub(super) fn is_unchanged(&self) -> bool {
        self.changes.is_empty() && !self.has_work_on_pods()
    }

    pub(super) fn has_work_on_pods(&self) -> bool {
        self.pods.iter().any(|resize| !resize.changes.is_empty() || self.may_recover(resize))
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

impl PodResize<'_> {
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
