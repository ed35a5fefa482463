//! What a resize can change in a CronJob or a Job.
//!
//! | Object | What changes |
//! |---|---|
//! | A CronJob | Its template |
//! | A suspended Job | Its template, from Kubernetes 1.36 |
//! | A running Job | Its pods, in place |

use refit_model::objects::{BatchWorkload, Pod};
use refit_model::plan::Findings;
use refit_model::snapshot::Snapshot;
use refit_model::{Code, Version, words};
use serde_json::{Value, json};

use super::resize_target::ResizeTarget;
use crate::ownership;

/// The labels that tie a Job's selector to its UID.
const UID_LABELS: [&str; 2] = ["controller-uid", "batch.kubernetes.io/controller-uid"];

/// The pods that are resized in place. If there are none, the template is what must change.
pub(super) fn running_pods<'a>(snapshot: &'a Snapshot, job: &BatchWorkload) -> Vec<&'a Pod> {
    if job.is_cron_job() || job.is_suspended {
        return Vec::new();
    }
    let mut pods: Vec<&Pod> = active_pods(snapshot, job).collect();
    pods.sort_by_key(|pod| pod.name());
    pods
}

fn active_pods<'a>(snapshot: &'a Snapshot, job: &BatchWorkload) -> impl Iterator<Item = &'a Pod> {
    snapshot.pods.iter().filter(|pod| pod.is_active() && job.owns(pod))
}

pub(super) fn check(
    snapshot: &Snapshot,
    target: &ResizeTarget,
    job: &BatchWorkload,
    findings: &mut Findings,
) {
    if job.is_cron_job() {
        findings.blockers.extend(ownership::operator(&target.object, target.metadata));
        for pod in active_pods(snapshot, job) {
            let name = pod.metadata.controller().map_or("", |owner| &owner.name);
            let message = format!("job/{name} is already running, and keeps its size");
            let fix = format!(
                "to resize its pods too, give the same sizes to `refit resize job/{name} -n {}`",
                target.object.namespace
            );
            findings.warnings.push(target.finding(Code::JobRunning, message).fix(fix));
        }
    } else if job.is_finished() {
        findings
            .blockers
            .push(target.finding(Code::Finished, "it has finished").fix("leave it out"));
    } else if target.pods.is_empty() {
        check_template(snapshot.version(), target, job, findings);
    } else {
        let message = "a running Job's template cannot change, so a pod that it starts later has the old size";
        findings.warnings.push(target.finding(Code::NotPersistent, message));
    }
}

fn check_template(
    version: Option<Version>,
    target: &ResizeTarget,
    job: &BatchWorkload,
    findings: &mut Findings,
) {
    let which = format!("{} -n {}", target.object, target.object.namespace);
    let finding = |message: &str| target.finding(Code::JobTemplateImmutable, message);
    let is_mutable = version >= Some(Version::V1_36);
    if !job.is_suspended {
        let suspend = format!(
            r#"suspend it with `kubectl patch {which} -p '{{"spec":{{"suspend":true}}}}'`, resize it, and resume it"#
        );
        let message =
            "it has no pod to resize, and a Job's template cannot change unless it is suspended";
        let fix = if is_mutable { suspend } else { recreate(target, job, &which) };
        findings.blockers.push(finding(message).fix(fix));
    } else if let Some(old) = version.filter(|version| *version < Version::V1_35) {
        let message =
            format!("Kubernetes {old} lets nobody change the resources of a Job; 1.36 does");
        findings.blockers.push(finding(&message).fix(recreate(target, job, &which)));
    } else if job.status.active > 0 {
        let message = "its template can change only once its pods have stopped";
        let fix = format!("`kubectl wait {which} --for=condition=Suspended`, then try again");
        findings.blockers.push(finding(message).fix(fix));
    } else if !is_mutable {
        let message = "whether its resources may change: that takes Kubernetes 1.36, or 1.35 with the \
                       feature gate MutablePodResourcesForSuspendedJobs";
        let fix = format!("if the server refuses, {}", recreate(target, job, &which));
        findings.unknowns.push(finding(message).fix(fix));
    }
}

/// The commands that replace the Job by a copy of the new size.
fn recreate(target: &ResizeTarget, job: &BatchWorkload, which: &str) -> String {
    let mut patch = job.template_patch(&target.changes);
    if !job.has_manual_selector {
        let labels: Value = UID_LABELS.into_iter().map(|key| (key, Value::Null)).collect();
        patch["metadata"] = json!({"labels": labels});
        patch["spec"]["template"]["metadata"] = json!({"labels": labels});
        patch["spec"]["selector"] = Value::Null;
    }
    let cost = match job.status.succeeded {
        0 => String::new(),
        done => format!(", which repeats the work of {}", words::count(done, "finished pod")),
    };
    let patch = patch.to_string().replace('\'', r"'\''");
    format!(
        "recreate it at the new size{cost}: `kubectl get {which} -o json | \
         kubectl patch --local -f - -o json -p '{patch}' | kubectl replace --force -f -`"
    )
}
