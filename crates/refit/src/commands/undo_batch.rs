//! `refit undo` of a batch, such as `refit advise --apply` makes: all its namespaces in one plan.

use std::collections::{BTreeMap, BTreeSet};

use refit_app::{Needs, Planning};
use refit_client::Api;
use refit_executor::StoredJournal;
use refit_model::objects::Taint;
use refit_model::plan::{Findings, Plan, Task, Undo};
use refit_model::pool::{self, Action, Nodes};
use refit_model::{drain, words};
use refit_planner::resize;

use crate::exit::{Exit, Result};
use crate::flags::{Globals, ResizeFlags, RunFlags};
use crate::flow::Flow;
use crate::output;

/// `done` are the batch's finished operations, oldest first.
pub(super) async fn run(
    globals: &Globals,
    (flags, run): (&ResizeFlags, &RunFlags),
    api: &Api,
    done: &[StoredJournal],
) -> Result {
    let (mut resizes, mut uncordons) = (BTreeMap::<&str, Vec<_>>::new(), Plan::default());
    let mut lasting = Vec::new();
    for StoredJournal { id, namespace, journal, .. } in done {
        for task in &journal.tasks {
            if let Some(nodes) = only_drained(task) {
                let (nodes, operation) = (nodes.clone(), Some(id.clone()));
                let release =
                    drain::Task::Release { nodes, destinations: BTreeSet::new(), operation };
                uncordons.add_task(namespace, Task::Drain(release));
                continue;
            }
            match task.undo(namespace, id) {
                Undo::Resize(task) => resizes.entry(namespace).or_default().push(task),
                Undo::Skip(reason) | Undo::Refuse(reason) => lasting.push(reason),
                // The nodes on which room was made are uncordoned already.
                Undo::Run { .. } | Undo::Operated(_) | Undo::Nothing => {}
            }
        }
    }

    let templates = resizes.values().flatten().filter_map(|task| task.template());
    let needs = Needs::resize(templates.map(|template| template.kind));
    let mut planning =
        Planning::from_cluster(api, resizes.keys().map(|it| Some(*it)), &needs).await?;
    let (mut requests, mut findings) = (Vec::new(), Findings::default());
    for (namespace, tasks) in &resizes {
        requests.extend(resize::undo(&planning.snapshot, namespace, tasks, &mut findings));
    }
    let changed_since = std::mem::take(&mut findings.blockers);
    let left_out = resize::leave_out(&planning.snapshot, &mut requests, &changed_since);
    planning.read_for_resize(&requests).await?;
    assume_uncordoned(&mut planning, &uncordons).await?;
    refit_app::preflight(api, &planning.snapshot, &mut uncordons).await?;

    let (mut plan, suspend_sync) = (Plan::default(), flags.sync.suspend_sync);
    plan.then(uncordons);
    plan.then(
        planning
            .resize_what_can_be(Some(api), &mut requests, flags.options(), suspend_sync)
            .await?,
    );
    plan.left_out.extend(left_out);
    plan.findings.append(findings);
    if resizes.is_empty() && plan.operations.is_empty() {
        plan.findings.blockers.extend(lasting);
    } else {
        plan.findings.warnings.extend(lasting);
    }

    let stays: BTreeSet<_> = plan.left_out.iter().map(|found| found.object.clone()).collect();
    let flow = Flow::new(globals, run, Some(api)).reviewed();
    match flow.carry_out(&planning.snapshot, plan, None).await? {
        Exit::Done if !stays.is_empty() && !run.is_dry_run() => {
            let stays = words::list(stays);
            output::progress(&format!(
                "Not put back, for the reasons under \"Left out\": {stays}."
            ));
            Ok(Exit::Failed)
        }
        exit => Ok(exit),
    }
}

/// The nodes that the task empties, if no provider deletes them afterwards.
fn only_drained(task: &Task) -> Option<&BTreeSet<String>> {
    match task.on_pool()? {
        pool::Task {
            cloud: None,
            action: Action::Drain { nodes: Nodes::Named(nodes), .. },
            ..
        } => Some(nodes),
        _ => None,
    }
}

/// The nodes are uncordoned first, so pods that must move can go there.
async fn assume_uncordoned(planning: &mut Planning<'_>, uncordons: &Plan) -> Result<()> {
    for task in uncordons.operations.iter().flat_map(|operation| &operation.tasks) {
        let Task::Drain(release) = task else { continue };
        planning.widen().await?;
        for name in release.nodes() {
            if let Some(node) = planning.snapshot.nodes.get_mut(name) {
                node.spec.unschedulable = false;
                node.spec.taints.retain(|taint| taint.key != Taint::CORDON_KEY);
            }
        }
    }
    Ok(())
}
