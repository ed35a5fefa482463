//! Turns a judged object into what the user is shown and what the executor is given.

use std::collections::{BTreeMap, BTreeSet};

use refit_model::manifest::ManifestPatch;
use refit_model::objects::Workload;
use refit_model::plan::Findings;
use refit_model::resize::{
    Change, FieldChange, Hold, Method, NamedPod, Pacing, PodChange, PodOutcome, PodPrediction,
    Sizes, Task, TemplateChange,
};

use super::Options;
use super::subject::{PodResize, Subject};

pub(super) fn change(subject: &Subject, method: Method, findings: &Findings) -> Change {
    let blocked: BTreeSet<&str> =
        findings.blockers.iter().flat_map(|blocker| &blocker.pods).map(String::as_str).collect();
    let all_blocked = findings.blockers.iter().any(|blocker| blocker.pods.is_empty());
    let outcome = |resize: &PodResize| match method {
        _ if all_blocked || blocked.contains(resize.pod.name()) => PodOutcome::Blocked,
        Method::Rollout => PodOutcome::Replaced,
        _ if resize.changes.is_empty() => PodOutcome::Unchanged,
        _ if resize.restarted().is_empty() => PodOutcome::InPlace,
        _ => PodOutcome::ContainerRestarts,
    };
    let pods = subject.pods.iter().map(|resize| PodPrediction {
        name: resize.pod.name().to_owned(),
        node: resize.pod.is_scheduled().then(|| resize.pod.spec.node_name.clone()),
        outcome: outcome(resize),
    });

    // Where the template already has the size, the change is that of the pods which do not.
    let drifted = subject.changing().next().filter(|_| subject.changes.is_empty());
    let (before, changes) =
        drifted.map_or((subject.spec, &subject.changes), |first| (&first.pod.spec, &first.changes));
    let fields = changes.iter().map(|(container, field, to)| FieldChange {
        container: container.to_owned(),
        field,
        from: before.get(container, field),
        to,
    });
    let manifest = subject.workload.map(|workload| {
        ManifestPatch::resize(workload.adapter.pod_spec_path, subject.spec, &subject.changes)
    });
    Change {
        object: subject.object.clone(),
        method,
        is_pods_only: subject.reverted_by.is_some(),
        fields: fields.collect(),
        pods: pods.collect(),
        manifest: manifest.unwrap_or_default(),
    }
}

/// Collects tasks in order. The loose pods of a namespace share one, so that they go in parallel.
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

    pub(super) fn add(&mut self, subject: &Subject, method: Method) {
        let namespace = &subject.object.namespace;
        let mut task = match (method, subject.workload) {
            (Method::Unchanged, _) => return,
            _ if subject.reverted_by.is_some() && !subject.has_work_on_pods() => return,
            (Method::Rollout, Some(workload)) => {
                Task::Rollout { template: template_change(subject, workload) }
            }
            (_, Some(workload)) => Task::Workload {
                template: template_change(subject, workload),
                hold: hold(subject, workload),
                pods: self.pod_change(subject),
            },
            (_, None) => {
                let is_shared = |(last, task): &mut (String, Task)| {
                    last == namespace && matches!(task, Task::Pods { .. })
                };
                let fresh = Task::Pods { named: BTreeMap::new(), pods: self.pod_change(subject) };
                self.tasks.pop_if(is_shared).map_or(fresh, |(_, task)| task)
            }
        };
        if let Task::Pods { named, .. } = &mut task {
            for PodResize { pod, .. } in &subject.pods {
                let workload = pod.workload().map(|(kind, name)| (kind, name.to_owned()));
                named.insert(
                    pod.name().to_owned(),
                    NamedPod { uid: pod.metadata.uid.clone(), workload },
                );
            }
        }
        if let Task::Workload { pods, .. } | Task::Pods { pods, .. } = &mut task {
            subject.pods.iter().for_each(|resize| record(pods, subject, resize));
        }
        self.tasks.push((namespace.clone(), task));
    }

    fn pod_change(&self, subject: &Subject) -> PodChange {
        let Options { canary, soak_seconds, .. } = self.options;
        let mut change = PodChange {
            pacing: Pacing { canary, soak_seconds, restarts: false },
            ..PodChange::default()
        };
        change.to.usual = subject.pod_sizes.usual.clone();
        change.from.usual = change.to.usual.current_in(&subject.new_pod.0);
        change
    }
}

pub(super) fn record(change: &mut PodChange, subject: &Subject, resize: &PodResize) {
    let (pod, name) = (resize.pod, resize.pod.name());
    let to = subject.pod_sizes.of(name);
    change.from.set(name, to.current_in(&pod.spec));
    change.to.set(name, to.clone());
    change.count += usize::from(!resize.changes.is_empty());
    change.pacing.restarts |= !resize.restarted().is_empty();
    if !pod.is_ready() {
        change.unready.insert(name.to_owned());
    }
    if subject.may_recover(resize) {
        change.oom_killed.insert(name.to_owned());
    }
}

fn template_change(subject: &Subject, workload: &Workload) -> TemplateChange {
    let to = if subject.reverted_by.is_some() { Sizes::default() } else { subject.changes.clone() };
    TemplateChange::new(workload, to.current_in(subject.spec), to)
}

fn hold(subject: &Subject, workload: &Workload) -> Hold {
    let mut hold = Hold::of(workload);
    if let (Hold::OnDelete { original_revision, .. }, Some(first)) =
        (&mut hold, subject.pods.first())
    {
        first.pod.revision().clone_into(original_revision);
    }
    hold
}
