//! The disruptive methods: restarting containers or pods one at a time, and an ordinary rollout.

use refit_model::objects::Workload;
use refit_model::plan::{Finding, FindingList, Findings};
use refit_model::snapshot::Snapshot;
use refit_model::{Code, Kind, words};

use super::Options;
use super::resize_target::ResizeTarget;
use super::unfinished_rollout::lift_partition;
use crate::coverage::note_gaps;
use crate::fixes;

const REPLACE_BY_HAND: &str = "change the template yourself and delete the pods";

pub(super) fn check_containers(
    snapshot: &Snapshot,
    target: &ResizeTarget,
    options: Options,
    findings: &mut Findings,
) {
    for resize in target.changing() {
        let restarted = resize.restarted();
        if restarted.is_empty() && !resize.is_renewed {
            continue;
        }
        let containers = words::list(restarted);
        if !options.allow_restart {
            let message = format!(
                "container {containers} would restart, as its resize policy is RestartContainer"
            );
            let fix = "add --allow-restart; the pods then go one at a time, within their disruption budget";
            findings.blockers.push(resize.finding(target, Code::RestartRequired, message).fix(fix));
            continue;
        }
        note_gaps(snapshot, &[Kind::PodDisruptionBudget], &target.object, findings);
        let budgets = snapshot
            .budgets
            .iter()
            .filter(|budget| resize.pod.is_ready() && budget.covers(resize.pod));
        for budget in budgets.filter(|budget| !budget.allows_disruption()) {
            let name = &budget.metadata.name;
            if let Some(failure) = budget.sync_failure() {
                let message = format!("PodDisruptionBudget {name} allows no disruption: {failure}");
                let fix = format!("correct poddisruptionbudget/{name}");
                findings
                    .blockers
                    .push(resize.finding(target, Code::DisruptionBudget, message).fix(fix));
            } else if budget.never_allows_disruption() {
                let message = format!("PodDisruptionBudget {name} never allows a disruption");
                let fix = format!("add a replica, or loosen poddisruptionbudget/{name}");
                findings
                    .blockers
                    .push(resize.finding(target, Code::DisruptionBudget, message).fix(fix));
            } else {
                let message = format!(
                    "whether its unready pods recover: PodDisruptionBudget {name} allows no disruption now, so the restart waits"
                );
                let fix = format!("cure them, or loosen poddisruptionbudget/{name}");
                findings
                    .unknowns
                    .push(resize.finding(target, Code::DisruptionBudget, message).fix(fix));
            }
        }
        if target.workload.is_some() && target.pods.len() == 1 {
            let message = if resize.is_renewed {
                "its only pod is down while it is replaced".to_owned()
            } else {
                format!("its only pod is down while container {containers} restarts")
            };
            findings
                .warnings
                .push(target.finding(Code::Downtime, message).fix("add a replica first"));
        }
    }
}

/// Adds to the fix of each in-place blocker that a rollout would avoid it.
pub(super) fn offer_rollout(target: &ResizeTarget, options: Options, in_place: &mut Findings) {
    let rollout = way_to_roll_out(target, options);
    fixes::reword(&mut in_place.blockers, |obstacle| {
        Some(match (obstacle.fix.as_str(), obstacle.code) {
            ("", _) => rollout.clone(),
            // The other nodes are read only once a rollout is allowed.
            (own, Code::NodeRoom | Code::NodeCapacity) => {
                format!("{own}; or, if other nodes have the room, {rollout}")
            }
            (own, _) => format!("{own}; or {rollout}"),
        })
    });
}

/// All that it takes, so that following it does not lead to the next blocker.
fn way_to_roll_out(target: &ResizeTarget, options: Options) -> String {
    if let Some(deployer) = target.reverted_by {
        return format!("commit the size to Git, and {deployer} rolls it out");
    }
    if target.workload.is_some_and(Workload::is_on_delete) {
        return REPLACE_BY_HAND.to_owned();
    }
    let mut trial = Findings::default();
    check_rollout(target, options, FindingList::default(), &mut trial);
    let mut steps = vec!["add --allow-restart for an ordinary rollout"];
    steps.extend(trial.blockers.iter().map(|blocker| &*blocker.fix));
    steps.join(", and ")
}

pub(super) fn check_rollout(
    target: &ResizeTarget,
    options: Options,
    obstacles: FindingList,
    findings: &mut Findings,
) {
    let Some(workload) = target.workload else { return };
    findings.warnings.extend(obstacles.into_iter().map(|obstacle| Finding {
        message: format!("every pod is replaced, because {}", obstacle.message),
        fix: String::new(),
        ..obstacle
    }));
    if options.canary.is_some() || options.soak_seconds > 0 {
        let message = "an ordinary rollout has no canary or soak";
        let finding = target.finding(Code::CanaryNeedsInPlace, message);
        if options.is_batch {
            findings.warnings.push(finding);
        } else {
            findings.blockers.push(finding.fix("leave out --canary and --soak"));
        }
    }
    if workload.is_held() {
        let (state, fix) = if workload.spec.paused {
            ("it is paused", "resume it first")
        } else {
            ("its update strategy is OnDelete", REPLACE_BY_HAND)
        };
        findings.blockers.push(
            target
                .finding(Code::RolloutHeld, format!("{state}, so no rollout would start"))
                .fix(fix),
        );
    }
    if target.pods.iter().any(|resize| resize.pod.ordinal().unwrap_or(0) < workload.partition()) {
        let message =
            format!("partition {} keeps a rollout from the pods below it", workload.partition());
        let fix = format!("lift the partition first with {}", lift_partition(target));
        findings.blockers.push(target.finding(Code::Partitioned, message).fix(fix));
    }
    let has_ordinals = workload.adapter.replicas.has_ordinals();
    if super::rollout::has_downtime(workload) {
        findings.warnings.push(
            target.finding(Code::Downtime, "no pod is running between the old ones and the new"),
        );
    }

    let is_scaling_up = target.pods.iter().filter(|resize| resize.pod.is_scheduled()).count()
        < workload.desired_replicas();
    let has_claims = target
        .pods
        .iter()
        .flat_map(|resize| &resize.pod.spec.volumes)
        .any(|volume| volume.persistent_volume_claim.is_some());
    let is_spread = target.spec.topology_spread_constraints.iter().any(|spread| spread.is_hard());
    if has_ordinals && is_scaling_up && has_claims && is_spread {
        let message = "a new replica could take the place that a restarting one needs for its volume, and deadlock its spread";
        findings.blockers.push(
            target.finding(Code::ScalingUp, message).fix("wait until every replica is scheduled"),
        );
    }
}
