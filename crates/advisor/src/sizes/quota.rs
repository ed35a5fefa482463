//! Keeps the growth of a namespace's workloads within its ResourceQuotas.

use refit_model::objects::{Pod, ResourceQuota};
use refit_model::plan::{Finding, Findings};
use refit_model::{Code, Field, Quantity};
use refit_planner::{COMPUTE_KEYS, refusal_of_unset_field};

use super::Reason;
use super::draft::{Direction, Draft};

/// The workloads that only shrink give their room first, as they do in a plan. The worst risks
/// then have the first claim on it.
pub(super) fn bound(drafts: &mut [Draft], findings: &mut Findings) {
    let Some(first) = drafts.first() else { return };
    let (snapshot, namespace) = (first.inputs.snapshot, &first.group.object.namespace);
    for quota in snapshot.quotas_in(namespace) {
        let mut covered: Vec<_> =
            drafts.iter_mut().filter(|it| it.is_changed() && quota.covers(&it.present)).collect();
        covered.sort_by_cached_key(|draft| {
            let worst = draft.containers.iter().flat_map(|it| &it.risks).min().copied();
            (grows(draft), worst.is_none(), worst)
        });
        for (key, field) in COMPUTE_KEYS.into_iter().rev() {
            let Some(hard) = quota.spec.hard.get(key) else { continue };
            let mut used = quota.status.used.get(key).copied().unwrap_or_default();
            for draft in &mut covered {
                let wanted = growth(draft, field);
                let room = (*hard - used).max(Quantity::ZERO);
                if wanted > room {
                    let (count, present) = pods_and_total(draft, field);
                    draft.retreat((field, Direction::Growth), Reason::Quota, |pod| {
                        pod.total(field).scaled(count, 1) - present <= room
                    });
                    findings.warnings.push(shortage(draft, quota, key, used + wanted));
                }
                // What a workload gives up while it also grows may come too late for another.
                let frees_early = !grows(draft)
                    && draft.group.operator().is_none()
                    && !draft.group.pods.is_empty();
                let taken = growth(draft, field);
                used += if frees_early { taken } else { taken.max(Quantity::ZERO) };
            }
        }
    }
    if snapshot.quotas_in(namespace).next().is_some() {
        findings.warnings.extend(drafts.iter().filter_map(unset_field));
    }
}

/// No limit is ever added, so a pod that is older than a quota on limits may refuse any resize.
fn unset_field(draft: &Draft) -> Option<Finding> {
    let pod = draft.group.pods.first().filter(|_| draft.is_changed())?;
    let resized = Pod { spec: draft.advised(), ..(*pod).clone() };
    let refusal = refusal_of_unset_field(draft.inputs.snapshot, &resized)?;
    Some(Finding { object: draft.group.object.clone(), ..refusal })
}

fn grows(draft: &Draft) -> bool {
    let advised = draft.advised();
    Field::ALL.into_iter().any(|field| advised.total(field) > draft.present.total(field))
}

/// How many pods the quota counts, and for how much. With none, the next one stands for them.
fn pods_and_total(draft: &Draft, field: Field) -> (u32, Quantity) {
    match &draft.group.pods[..] {
        [] => (1, draft.present.total(field)),
        pods => (
            pods.len().try_into().unwrap_or(u32::MAX),
            pods.iter().map(|pod| pod.spec.total(field)).sum(),
        ),
    }
}

fn growth(draft: &Draft, field: Field) -> Quantity {
    let (advised, (count, present)) = (draft.advised().total(field), pods_and_total(draft, field));
    if advised == draft.present.total(field) {
        Quantity::ZERO
    } else {
        advised.scaled(count, 1) - present
    }
}

fn shortage(draft: &Draft, quota: &ResourceQuota, key: &str, needed: Quantity) -> Finding {
    let name = &quota.metadata.name;
    let message = format!("it should grow further than ResourceQuota {name} has {key} for");
    Finding::new(Code::Quota, draft.group.object.clone(), message)
        .fix(format!("raise {key} in resourcequota/{name} to {needed}"))
}
