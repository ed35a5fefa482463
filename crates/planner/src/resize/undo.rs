//! Builds the requests that undo a finished resize. They are planned again, with every check.

use refit_model::objects::PodSpec;
use refit_model::plan::{Finding, Findings};
use refit_model::resize::{PodChange, PodSizes, Sizes, Task};
use refit_model::snapshot::Snapshot;
use refit_model::{Code, Kind};

use super::Request;
use crate::Target;

pub fn undo(
    snapshot: &Snapshot,
    namespace: &str,
    tasks: &[&Task],
    findings: &mut Findings,
) -> Vec<Request> {
    let tasks = merge_halves(tasks);
    let mut requests: Vec<Request> =
        tasks.iter().flat_map(|task| undo_sizes(snapshot, namespace, task, findings)).collect();
    for change in tasks.iter().filter_map(|task| task.hpa()) {
        let (object, back) = (change.object(namespace), change.reversed());
        let mut all = snapshot.horizontal_autoscalers.iter();
        let Some(hpa) = all.find(|hpa| hpa.metadata.is(namespace, &change.name)) else {
            findings.warnings.push(Finding::new(Code::Gone, object, "the adjusted HPA is gone"));
            continue;
        };
        let request = requests.iter_mut().find(|it| hpa.targets(it.target.kind, &it.target.name));
        match request {
            Some(request) if change.is_set_in(hpa) => request.hpa_changes.push(back),
            _ if back.is_set_in(hpa) => {}
            _ => findings.warnings.push(Finding::new(
                Code::ChangedSince,
                object,
                "it has been changed again since, so its targets stay",
            )),
        }
    }
    requests
}

/// A batch may shrink a workload in one task and grow it in a later one. They are undone as one.
fn merge_halves(tasks: &[&Task]) -> Vec<Task> {
    let over =
        |below: &Sizes, above: &Sizes| -> Sizes { below.iter().chain(above.iter()).collect() };
    let mut merged = Vec::<Task>::new();
    for mut task in tasks.iter().copied().cloned() {
        let first = merged.iter().position(|other| other.object("") == task.object(""));
        match (first.map(|index| merged.remove(index)), &mut task) {
            (Some(Task::Hpa { hpa: first }), Task::Hpa { hpa }) => {
                hpa.targets.extend(first.targets)
            }
            (Some(Task::Workload { template: first, .. }), Task::Rollout { template }) => {
                template.from = over(&template.from, &first.from);
            }
            (
                Some(Task::Workload { template: first, pods: PodChange { from, .. }, .. }),
                Task::Workload { template, pods, .. },
            ) => {
                template.from = over(&template.from, &first.from);
                template.to = over(&first.to, &template.to);
                let names = from.by_pod.keys().chain(pods.from.by_pod.keys());
                let own = |name: &String| (name.clone(), over(pods.from.of(name), from.of(name)));
                let (usual, by_pod) =
                    (over(&pods.from.usual, &from.usual), names.map(own).collect());
                pods.from = PodSizes { usual, by_pod };
            }
            (other, _) => merged.extend(other),
        }
        merged.push(task);
    }
    merged
}

fn undo_sizes(
    snapshot: &Snapshot,
    namespace: &str,
    task: &Task,
    findings: &mut Findings,
) -> Vec<Request> {
    let target =
        |kind, name: &str| Target { kind, namespace: namespace.to_owned(), name: name.to_owned() };
    let mut requests = Vec::new();
    if let Some(template) = task.template() {
        let mut pod_sizes = task.pods().map(|pods| pods.from.clone());
        // An outgoing pod was left alone, and a StatefulSet gives its name to its successor.
        pod_sizes.iter_mut().for_each(|sizes| sizes.by_pod.retain(|_, own| !own.is_empty()));
        let target = target(template.kind, &template.name);
        let request = Request { pod_sizes, ..Request::new(target, template.from.clone()) };
        let workload = snapshot.workload(template.kind, namespace, &template.name);
        let job = snapshot.batch_workload(template.kind, namespace, &template.name);
        let spec = workload.map(|it| it.pod_spec()).or(job.map(|it| &it.template.spec));
        findings.blockers.extend(spec.and_then(|spec| changed_since(&request, &template.to, spec)));
        // The pods were resized alone, and Git has since given the template their size.
        let committed = workload.zip(task.pods()).filter(|(found, pods)| {
            !task.changes_template()
                && found.spec.template.fingerprint(&template.to) != template.fingerprint
                && pods.to.usual.are_set_in(found.pod_spec())
        });
        findings.blockers.extend(committed.map(|(found, _)| {
            Finding::new(
                Code::ChangedSince,
                found.object(),
                "its template has since been given the new size",
            )
            .fix("revert that change where it was made")
        }));
        requests.push(request);
    }
    if let Task::Pods { named, pods } = task {
        for (name, original) in named {
            let request = Request::new(target(Kind::Pod, name), pods.from.of(name).clone());
            match snapshot
                .pod(namespace, name)
                .filter(|pod| pod.metadata.uid == original.uid && pod.is_active())
            {
                Some(pod) => {
                    findings.blockers.extend(changed_since(&request, pods.to.of(name), &pod.spec));
                    requests.push(request);
                }
                None => findings.warnings.push(Finding::new(
                    Code::Gone,
                    request.target.object(),
                    "the resized pod is gone",
                )),
            }
        }
    }
    requests
}

fn changed_since(request: &Request, left_at: &Sizes, spec: &PodSpec) -> Option<Finding> {
    if left_at.are_set_in(spec) || request.sizes.are_set_in(spec) {
        return None;
    }
    let message =
        format!("it has been resized again since, to {}", left_at.current_in(spec).describe());
    let fix = format!(
        "undo the later operation first, or use `refit resize` for {}",
        request.sizes.describe()
    );
    Some(Finding::new(Code::ChangedSince, request.target.object(), message).fix(fix))
}
