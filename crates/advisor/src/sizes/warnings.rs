//! What the user must know or do beside the advised sizes.

use refit_model::objects::Container;
use refit_model::plan::{Finding, Findings};
use refit_model::snapshot::{Coverage, Snapshot};
use refit_model::usage::{Doubt, Usage};
use refit_model::{Code, Field, Kind, ObjectRef, Quantity, Resource, words};
use refit_planner::cluster_ref;

use super::draft::{Draft, changes};
use super::heap::HeapSettings;
use super::{ADVISE_ANNOTATION, ContainerAdvice, Reason, Risk, SKIP_CONTAINERS_ANNOTATION};

/// What could not be read, for all workloads at once.
pub(super) fn of_inputs(snapshot: &Snapshot, usage: &Usage, findings: &mut Findings) {
    let cluster = cluster_ref();
    findings.unknowns.extend(usage.doubts.iter().map(|doubt| of_doubt(&cluster, doubt)));
    let bounds = [Kind::HorizontalPodAutoscaler, Kind::LimitRange, Kind::ResourceQuota];
    let unread = bounds.into_iter().filter(|kind| snapshot.coverage(*kind) == Coverage::Unread);
    let unread: Vec<_> = unread.map(Kind::plural).collect();
    if !unread.is_empty() {
        let message = format!(
            "{} could not be read, so the advice may not keep to them",
            words::list(&unread)
        );
        let fix = format!("get the right to list {}", unread.join(","));
        findings.unknowns.push(Finding::new(Code::NotRead, cluster, message).fix(fix));
    }
}

fn of_doubt(object: &ObjectRef, doubt: &Doubt) -> Finding {
    Finding::new(Code::UsageInDoubt, object.clone(), &doubt.message)
        .fix(doubt.fix.clone().unwrap_or_default())
}

pub(super) fn of_workload(draft: &Draft, findings: &mut Findings) {
    let object = &draft.group.object;
    let doubts = draft.inputs.usage.workloads.get(object).into_iter().flat_map(|it| &it.doubts);
    findings.unknowns.extend(doubts.map(|doubt| of_doubt(object, doubt)));
    findings.warnings.extend(annotation_slips(draft));
    findings.warnings.extend(operator(draft));
    for (container, spec) in draft.containers.iter().zip(draft.present.all_containers()) {
        let is_left =
            [Reason::OptedOut, Reason::Vpa].map(|it| container.has_reason(Resource::Memory, it));
        if !is_left.contains(&true) {
            findings.warnings.extend(unanswered_kill(object, container));
            findings.warnings.extend(oversized_heap(object, container, spec));
            findings.warnings.extend(smaller_elsewhere(draft, container));
        }
        if container.injected && container.is_changed() {
            let message =
                format!("container {} is injected, so no template holds its size", container.name);
            let fix = format!(
                "set {} where it is injected from",
                words::list(described_changes(container))
            );
            findings
                .warnings
                .push(Finding::new(Code::InjectedContainer, object.clone(), message).fix(fix));
        }
    }
}

fn changed_fields(container: &ContainerAdvice) -> impl Iterator<Item = (Field, Quantity)> {
    let changed = Field::ALL
        .into_iter()
        .filter(|it| container.advised.get(*it) != container.present.get(*it));
    changed.filter_map(|field| Some((field, container.advised.get(field)?)))
}

fn described_changes(container: &ContainerAdvice) -> impl Iterator<Item = String> {
    changed_fields(container).map(|(field, amount)| format!("its {field} to {amount}"))
}

fn annotation_slips(draft: &Draft) -> Vec<Finding> {
    let finding =
        |message| Finding::new(Code::AdviceAnnotation, draft.group.object.clone(), message);
    let values = draft.group.annotations(ADVISE_ANNOTATION).into_iter();
    let odd_values = values.filter(|value| !["true", "false"].contains(value)).map(|value| {
        finding(format!(
            "its annotation {ADVISE_ANNOTATION} is {value:?}, which is taken as \"false\""
        ))
        .fix("write \"true\" or \"false\"")
    });
    let unknown =
        draft.group.skipped_containers().filter(|name| draft.present.container(name).is_none());
    let odd_names = unknown.map(|name| {
        let known = words::list(draft.containers.iter().map(|it| &it.name));
        finding(format!("its annotation {SKIP_CONTAINERS_ANNOTATION} names {name:?}, and it has no such container"))
            .fix(format!("name one of {known}"))
    });
    odd_values.chain(odd_names).collect()
}

fn operator(draft: &Draft) -> Option<Finding> {
    let (object, owner) = (&draft.group.object, draft.group.operator()?);
    let managed_by = draft.group.managed_by().filter(|_| draft.is_changed())?;
    let is_workload = Kind::WORKLOADS.iter().any(|kind| draft.group.is(*kind));
    if is_workload && draft.group.definition.is_none() && owner.known_kind().is_some() {
        let message = "only its pods were found, so --apply leaves it out";
        let fix = "if it still exists, ask again with the right to list it";
        return Some(Finding::new(Code::OperatorOwned, object.clone(), message).fix(fix));
    }
    let command = |container: &ContainerAdvice| {
        let flags = changed_fields(container).map(|(field, amount)| field.flag(amount));
        let flags: Vec<_> = flags.chain(["--allow-restart".to_owned()]).collect();
        resize_command(object, &container.name, &flags)
    };
    let fix = match draft.inputs.snapshot.adapters.find(&owner.api_version, &owner.kind) {
        Some(_) => words::list(
            draft.containers.iter().filter(|it| it.is_changed() && !it.injected).map(command),
        ),
        None => format!("make the change in {managed_by}"),
    };
    let message = format!("its sizes are decided in {managed_by}, so --apply leaves it out");
    Some(Finding::new(Code::OperatorOwned, object.clone(), message).fix(fix))
}

fn unanswered_kill(object: &ObjectRef, container: &ContainerAdvice) -> Option<Finding> {
    let ContainerAdvice { name, present, advised, .. } = container;
    let is_raised = match present.limits.memory {
        Some(_) => advised.limits.memory > present.limits.memory,
        None => advised.requests.memory > present.requests.memory,
    };
    if is_raised || !matches!(container.risks.first(), Some(Risk::OomKilled { .. })) {
        return None;
    }
    let bounds = [
        Reason::Quota,
        Reason::LimitRange,
        Reason::Hpa,
        Reason::BestEffort,
        Reason::PodLevelResources,
        Reason::StaticPod,
        Reason::Job,
    ];
    let (why, fix) = match bounds.into_iter().find(|it| container.has_reason(Resource::Memory, *it))
    {
        Some(reason) => {
            (format!("its memory stays as it is because {reason}"), "give it more memory")
        }
        None if present.limits.memory.is_none() => (
            "it has no limit, so its node may have run out of memory".to_owned(),
            "find the pods there that use more than they request",
        ),
        None => (
            "its limit has changed or may have since, so it is not raised for that".to_owned(),
            "if it is killed again, ask again",
        ),
    };
    let message = format!("container {name} was OOM-killed; {why}");
    Some(Finding::new(Code::OomKilled, object.clone(), message).fix(fix))
}

/// The advice is about the largest pod. If that needs no change, nothing reaches the others.
fn smaller_elsewhere(draft: &Draft, container: &ContainerAdvice) -> Option<Finding> {
    let (group, name, present) = (draft.group, &container.name, container.present);
    let is_direct = group.operator().is_none() && !group.is(Kind::CronJob) && !group.is(Kind::Job);
    if !is_direct || container.injected || changes(container, Resource::Memory) {
        return None;
    }
    let specs = group.pods.iter().map(|pod| &pod.spec).chain([&group.definition?.template.spec]);
    let limits = specs.filter_map(|spec| spec.get(name, Field::MemoryLimit));
    let lowest = limits.filter(|limit| limit.is_positive()).min()?;
    let (limit, need) = (present.limits.memory?, container.evidence.needs.memory?);
    if lowest >= limit.min(need) {
        return None;
    }
    let message = format!(
        "container {name} needs {need}, and its template or one of its pods has a memory limit of only {lowest}"
    );
    let flags: Vec<_> = [Field::MemoryRequest, Field::MemoryLimit]
        .into_iter()
        .filter_map(|field| Some(field.flag(present.get(field)?)))
        .collect();
    let fix = format!("run {}", resize_command(&group.object, name, &flags));
    Some(Finding::new(Code::SizesDiffer, group.object.clone(), message).fix(fix))
}

fn resize_command(object: &ObjectRef, container: &str, flags: &[String]) -> String {
    let [object, namespace, name] =
        [object.to_string().as_str(), object.namespace.as_str(), container]
            .map(|it| words::shell_word(it).into_owned());
    format!("`refit resize {object} -n {namespace} -c {name} {}`", flags.join(" "))
}

fn oversized_heap(
    object: &ObjectRef,
    advice: &ContainerAdvice,
    container: &Container,
) -> Option<Finding> {
    let limit = advice.advised.limits.memory.filter(|limit| limit.is_positive())?;
    let heap = HeapSettings::of(container, Some(limit));
    let least = heap.least_limit().filter(|_| heap.fixed >= limit)?;
    let message = format!(
        "container {}: its heap may grow to {}, and its memory limit is {limit}",
        advice.name,
        heap.fixed.ceil_to_mebibytes()
    );
    let fix = format!("lower the heap setting, or raise the limit to {least}");
    Some(Finding::new(Code::HeapOverLimit, object.clone(), message).fix(fix))
}
