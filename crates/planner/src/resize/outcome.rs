//! Turns a checked object into the plan's change and the executor's task.

use std::collections::{BTreeMap, BTreeSet};

use refit_model::manifest::ManifestPatch;
use refit_model::objects::Workload;
use refit_model::plan::Findings;
use refit_model::resize::{
    Change, FieldChange, Hold, HpaChange, HpaForecast, Method, NamedPod, Pacing, PodChange,
    PodOutcome, PodPrediction, Sizes, Task, TemplateChange,
};
use refit_model::snapshot::Snapshot;
use refit_model::summary::ResourceDifference;

use super::index::ResizeIndex;
use super::resize_target::{PodResize, ResizeTarget};
use super::unfinished_rollout::PodRole;
use super::{Options, Request, hpa};

pub(super) fn change(
    target: &ResizeTarget,
    method: Method,
    autoscalers: Vec<HpaForecast>,
    findings: &Findings,
) -> Change {
    let blocked: BTreeSet<&str> =
        findings.blockers.iter().flat_map(|blocker| &blocker.pods).map(String::as_str).collect();
    let all_blocked = findings.blockers.iter().any(|blocker| blocker.pods.is_empty());
    let outcome = |resize: &PodResize| match method {
        _ if all_blocked || blocked.contains(resize.pod.name()) => PodOutcome::Blocked,
        Method::Rollout => PodOutcome::Replaced,
        _ if resize.is_renewed || resize.role == PodRole::Outgoing => PodOutcome::Replaced,
        _ if !resize.is_changing() => PodOutcome::Unchanged,
        _ if resize.restarted().is_empty() => PodOutcome::InPlace,
        _ => PodOutcome::ContainerRestarts,
    };
    let pods = target.pods.iter().map(|resize| PodPrediction {
        name: resize.pod.name().to_owned(),
        node: resize.pod.is_scheduled().then(|| resize.pod.spec.node_name.clone()),
        outcome: outcome(resize),
        difference: ResourceDifference::between(&resize.pod.spec, &resize.after),
    });

    // Where the template already has the size, the change is that of the pods which do not.
    let drifted = target.changing().next().filter(|_| target.changes.is_empty());
    let (before, changes) =
        drifted.map_or((target.spec, &target.changes), |first| (&first.pod.spec, &first.changes));
    let fields = changes.iter().map(|(container, field, to)| FieldChange {
        container: container.to_owned(),
        field,
        from: before.get(container, field),
        to,
    });
    let adapter = target.workload.map(|it| it.adapter).or(target.job.map(|it| it.adapter));
    let manifest =
        adapter.map(|it| ManifestPatch::resize(it.pod_spec_path, target.spec, &target.changes));
    Change {
        object: target.object.clone(),
        method,
        is_pods_only: target.reverted_by.is_some(),
        fields: fields.collect(),
        pods: pods.collect(),
        autoscalers,
        manifest: manifest.unwrap_or_default(),
    }
}

/// What the requests change in templates and autoscalers, whatever becomes of the running pods.
pub fn template_changes(
    snapshot: &Snapshot,
    requests: &[Request],
    options: Options,
) -> Vec<Change> {
    let (index, mut ignored) = (ResizeIndex::new(snapshot), Findings::default());
    let targets = requests.iter().filter_map(|request| ResizeTarget::find(&index, request));
    let changes = targets.map(|target| {
        let autoscalers = hpa::plan(snapshot, &target, options, &mut ignored).forecasts;
        let change = change(&target, Method::Template, autoscalers, &Findings::default());
        Change { is_pods_only: false, pods: Vec::new(), ..change }
    });
    changes.collect()
}

/// Collects tasks in order. The single pods of a namespace share one, so that they resize in
/// parallel.
pub(super) struct Tasks {
    options: Options,
    tasks: Vec<(String, Task)>,
}

impl Tasks {
    pub(super) fn new(options: Options) -> Self {
        Self { options, tasks: Vec::new() }
    }

    pub(super) fn finish(self) -> Vec<(String, Task)> {
        self.tasks
    }

    /// Between the two changes an autoscaler sees a wrong utilization. It scales out at once, but
    /// waits five minutes to scale in, so the order is that in which the load looks too low. A higher
    /// target waits for a slow resize, though, as it would then scale in.
    pub(super) fn add(&mut self, target: &ResizeTarget, method: Method, hpas: Vec<HpaChange>) {
        let restarts = |resize: &PodResize| resize.is_renewed || !resize.restarted().is_empty();
        // A batch moves the targets as soon as the last pod has its size.
        let is_quick = method == Method::InPlace
            && !self.options.is_batch
            && self.options.soak_seconds == 0
            && !target.pods.iter().any(restarts);
        let (before, after): (Vec<_>, Vec<_>) = hpas
            .into_iter()
            .partition(|hpa| is_quick && hpa.targets.iter().all(|it| it.to > it.from));
        let task = |hpa| (target.object.namespace.clone(), Task::Hpa { hpa });
        self.tasks.extend(before.into_iter().map(task));
        self.add_resize(target, method);
        self.tasks.extend(after.into_iter().map(task));
    }

    fn add_resize(&mut self, target: &ResizeTarget, method: Method) {
        let namespace = &target.object.namespace;
        if let (Method::Template, Some(job)) = (method, target.job) {
            let to = target.changes.clone();
            let template = TemplateChange::of(job.kind, &job.metadata, &job.template, to);
            return self.tasks.push((namespace.clone(), Task::Job { template }));
        }
        let mut task = match (method, target.workload) {
            (Method::Unchanged, _) => return,
            _ if target.reverted_by.is_some() && !target.has_work_on_pods() => return,
            (Method::Rollout, Some(workload)) => {
                let mut template = template_change(target, workload);
                // It adopts nothing, and waits for its own rollout.
                template.takeover = template.takeover.map(|_| Box::default());
                Task::Rollout { template }
            }
            (_, Some(workload)) => Task::Workload {
                template: template_change(target, workload),
                hold: hold(target, workload),
                pods: self.pod_change(target),
            },
            (_, None) => {
                let is_shared = |(last, task): &mut (String, Task)| {
                    last == namespace && matches!(task, Task::Pods { .. })
                };
                let fresh = Task::Pods { named: BTreeMap::new(), pods: self.pod_change(target) };
                self.tasks.pop_if(is_shared).map_or(fresh, |(_, task)| task)
            }
        };
        if let Task::Pods { named, .. } = &mut task {
            for PodResize { pod, .. } in &target.pods {
                let workload = pod.workload().map(|(kind, name)| (kind, name.to_owned()));
                named.insert(
                    pod.name().to_owned(),
                    NamedPod { uid: pod.metadata.uid.clone(), workload },
                );
            }
        }
        if let Task::Workload { pods, .. } | Task::Pods { pods, .. } = &mut task {
            target.pods.iter().for_each(|resize| record(pods, target, resize));
        }
        self.tasks.push((namespace.clone(), task));
    }

    fn pod_change(&self, target: &ResizeTarget) -> PodChange {
        let Options { canary, soak_seconds, .. } = self.options;
        let mut change = PodChange {
            pacing: Pacing { canary, soak_seconds, restarts: false },
            ..PodChange::default()
        };
        change.to.usual = target.pod_sizes.usual.clone();
        change.from.usual = change.to.usual.current_in(&target.new_pod.0);
        change
    }
}

pub(super) fn record(change: &mut PodChange, target: &ResizeTarget, resize: &PodResize) {
    let (pod, name) = (resize.pod, resize.pod.name());
    let to = target.pod_sizes.of(name);
    change.from.set(name, to.current_in(&pod.spec));
    change.to.set(name, to.clone());
    change.count += usize::from(resize.is_changing());
    change.pacing.restarts |= !resize.restarted().is_empty();
    if !pod.is_ready() {
        change.unready.insert(name.to_owned());
    }
    if resize.is_renewed {
        change.renewed.insert(pod.metadata.uid.clone());
    }
    if target.may_recover(resize) && resize.role != PodRole::Outgoing {
        change.oom_killed.insert(name.to_owned());
    }
}

fn template_change(target: &ResizeTarget, workload: &Workload) -> TemplateChange {
    let to = match target.rollout {
        _ if target.reverted_by.is_some() => Sizes::default(),
        // Revisions were compared in all but these fields, so the executor must do the same.
        Some(_) if target.changes_template() || target.has_pods_to_adopt() => {
            target.requested.clone()
        }
        _ => target.changes.clone(),
    };
    let takeover = target.rollout.as_ref().map(|rollout| Box::new(rollout.takeover.clone()));
    TemplateChange { takeover, ..TemplateChange::new(workload, to.current_in(target.spec), to) }
}

fn hold(target: &ResizeTarget, workload: &Workload) -> Hold {
    let mut hold = Hold::of(workload);
    if let (Hold::OnDelete { original_revision, .. }, Some(first)) =
        (&mut hold, target.pods.first())
    {
        first.pod.revision().clone_into(original_revision);
    }
    hold
}
