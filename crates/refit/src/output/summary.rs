//! The paragraph that a plan begins with.

use std::time::Duration;

use refit_model::plan::{Change, Operation, Plan, Task, Verdict};
use refit_model::summary::{Amounts, PodCounts, Summary};
use refit_model::{Quantity, Resource, dispatch, duration, resize, words};

use super::names::{Objects, group_by};
use super::{BAD, HEADING, Page, Render};

pub(super) fn summary(page: &mut Page, plan: &Plan) {
    let Some(headline) = headline(plan) else { return };
    match plan.verdict() {
        Verdict::Blocked => page.heading(BAD, "Blocked plan:", format!(" {headline}")),
        Verdict::Works | Verdict::Unknown => page.heading(HEADING, "Plan:", format!(" {headline}")),
    }
    let Summary { pods, resources, storage, nodes, allocatable, irreversible, .. } =
        Summary::of(plan);
    let nodes = match nodes {
        0 => None,
        1.. => Some(format!("{nodes} more")),
        _ => Some(format!("{} fewer", -nodes)),
    };
    let rows = [
        ("pods", disturbance(pods)),
        ("requests", amounts(resources.requests, "freed")),
        ("limits", amounts(resources.limits, "less")),
        ("storage", storage.is_positive().then(|| format!("{} more", bytes(storage)))),
        ("nodes", nodes),
        ("allocatable", allocatable.map_or(Some("unknown".into()), |all| amounts(all, "less"))),
        ("soak", soak(plan)),
        ("caution", irreversible.then(|| "some steps cannot be undone".to_owned())),
    ];
    let rows = rows.into_iter().filter_map(|(label, text)| Some(vec![label.to_owned(), text?]));
    page.table("  ", &rows.collect::<Vec<_>>());
}

/// How long a batch watches its pods in all. The resizes of one wave are watched together.
fn soak(plan: &Plan) -> Option<String> {
    let of_task = |task: &Task| -> Duration {
        let Task::Resize(task) = task else { return Duration::ZERO };
        let soaks = task.steps().into_iter().filter_map(|step| match step {
            resize::Step::Soak(length) => Some(length),
            _ => None,
        });
        soaks.sum()
    };
    let waves = plan.operations.chunk_by(Operation::runs_beside).filter(|it| it[0].wave.is_some());
    let longest = waves.filter_map(|wave| wave.iter().flat_map(|it| &it.tasks).map(of_task).max());
    let soaks: Vec<_> = longest.filter(|length| !length.is_zero()).collect();
    let (total, waves) = (duration::show(soaks.iter().sum()), words::count(soaks.len(), "wave"));
    (!soaks.is_empty())
        .then(|| format!("{total}, in {waves} of workloads that change side by side"))
}

/// `None` for a plan that does nothing.
fn headline(plan: &Plan) -> Option<String> {
    let changes = plan.changes.iter().filter(|change| !change.is_empty());
    let mut parts: Vec<_> = group_by(changes, |change| verb(change))
        .iter()
        .map(|alike| {
            let objects = Objects::new(alike.iter().flat_map(|change| change.objects()));
            format!("{} {}", verb(alike[0]), objects.count())
        })
        .collect();
    if parts.is_empty() {
        let tasks = plan.operations.iter().flat_map(|operation| &operation.tasks);
        parts.extend(tasks.map(|task| task.summary()).filter(|text| !text.is_empty()));
    }
    (!parts.is_empty()).then(|| parts.join(", "))
}

fn verb(change: &Change) -> &'static str {
    dispatch!(Change, change, it => it.verb())
}

fn disturbance(pods: PodCounts) -> Option<String> {
    let counts = [
        (pods.blocked, "blocked"),
        (pods.removed, "removed for good"),
        (pods.moved, "moved"),
        (pods.left_pending, "left Pending"),
        (pods.with_downtime, "with downtime"),
        (pods.replaced, "replaced"),
        (pods.restarted, "restarted"),
        (pods.waited_for, "waited for"),
        (pods.keep_running, "kept running"),
    ];
    let counts = counts.iter().filter(|(count, _)| *count > 0);
    let mut parts: Vec<_> = counts.map(|(count, what)| format!("{count} {what}")).collect();
    if pods.keep_running > 0 && parts.len() == 1 {
        parts.push("none restarted".to_owned());
    }
    (!parts.is_empty()).then(|| parts.join(", "))
}

/// `1.5 cores freed, 256Mi of memory more`. `decrease` is the word for a negative amount.
fn amounts(difference: Amounts, decrease: &str) -> Option<String> {
    let changed = Resource::ALL.into_iter().filter(|it| difference.of(*it) != Quantity::ZERO);
    let parts = changed.map(|resource| {
        let amount = difference.of(resource);
        let (amount, direction) = if amount.is_positive() {
            (amount, "more")
        } else {
            (Quantity::ZERO - amount, decrease)
        };
        match resource {
            Resource::Cpu => format!("{} {direction}", cores(amount)),
            Resource::Memory => format!("{} of memory {direction}", bytes(amount)),
        }
    });
    Some(parts.collect::<Vec<_>>().join(", ")).filter(|text| !text.is_empty())
}

pub(super) fn cores(amount: Quantity) -> String {
    match amount.millis() {
        1000 => words::count(1, "core"),
        millis => format!("{} cores", decimal(millis)),
    }
}

/// A sum is seldom round, so a large one is given to a tenth of a gibibyte.
pub(super) fn bytes(amount: Quantity) -> String {
    const GIBIBYTE: i128 = 1 << 30;
    match amount.units() {
        bytes @ GIBIBYTE.. => {
            format!("{}Gi", decimal((bytes * 10 + GIBIBYTE / 2) / GIBIBYTE * 100))
        }
        _ => amount.ceil_to_mebibytes().to_string(),
    }
}

pub(super) fn decimal(thousandths: i128) -> String {
    let text = format!("{}.{:03}", thousandths / 1000, thousandths % 1000);
    text.trim_end_matches('0').trim_end_matches('.').to_owned()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn amounts_are_in_cores_and_round_units() {
        for (cpu, memory, expected) in [
            ("450m", "0", "0.45 cores more"),
            ("-1", "-1536Mi", "1 core freed, 1.5Gi of memory freed"),
            ("10", "100M", "10 cores more, 96Mi of memory more"),
            ("0", "20479Mi", "20Gi of memory more"),
        ] {
            let difference = Amounts { cpu: cpu.parse().unwrap(), memory: memory.parse().unwrap() };
            assert_eq!(amounts(difference, "freed").unwrap(), expected);
        }
        assert_eq!(amounts(Amounts::default(), "freed"), None);
    }
}
