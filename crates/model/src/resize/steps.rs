//! The steps that follow from a resize's task, and how a plan words them.

use std::time::Duration;

use super::{Hold, PodChange, Task};
use crate::words::{count, list};
use crate::workload::Revisions;
use crate::{Kind, duration};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Step {
    Hold,
    /// Resizes pods until that many have the new size, or all of them if `None`.
    ResizePods(Option<usize>),
    Soak(Duration),
    Adopt,
    Release,
    /// Waits at most that long for crashing pods to stay up.
    ConfirmRecovery(Duration),
    /// Waits at most that long for a rollout that was stuck on the old size.
    FollowRollout(Duration),
    /// Evicts the pods of [`PodChange::renewed`], one at a time.
    RestartPods,
    SetHpaTargets,
    SetTemplate,
    AwaitRollout,
    CancelPendingResizes,
    /// [`Self::Hold`], [`Self::Adopt`] and [`Self::Release`], if the template has been changed.
    RestoreTemplate,
}

impl PodChange {
    fn stages(&self) -> impl Iterator<Item = Step> {
        let canary = self.pacing.canary.filter(|canary| *canary < self.count);
        let soak = Duration::from_secs(self.pacing.soak_seconds.into());
        let stages = canary.map(Some).into_iter().chain([None]);
        stages
            .flat_map(move |size| [Step::ResizePods(size), Step::Soak(soak)])
            .filter(|step| *step != Step::Soak(Duration::ZERO))
    }
}

impl Task {
    pub fn steps(&self) -> Vec<Step> {
        let on_template =
            |steps: &'static [Step]| steps.iter().copied().filter(|_| self.changes_template());
        let mut steps: Vec<Step> = match self {
            Self::Workload { pods, .. } | Self::Pods { pods, .. } => pods
                .stages()
                .chain(on_template(&[Step::Hold, Step::Adopt, Step::Release]))
                .collect(),
            Self::Revert { pods, .. } => {
                on_template(&[Step::RestoreTemplate]).chain(pods.stages()).collect()
            }
            Self::Rollout { .. } => vec![Step::SetTemplate, Step::AwaitRollout],
            Self::Job { .. } => vec![Step::SetTemplate],
            Self::Hpa { .. } => vec![Step::SetHpaTargets],
            Self::Held { .. } => vec![Step::ResizePods(None), Step::Adopt],
            Self::GiveUp { .. } => vec![Step::CancelPendingResizes],
            Self::Release { .. } => on_template(&[Step::Adopt]).chain([Step::Release]).collect(),
        };
        if self.pods().is_some_and(|pods| !pods.oom_killed.is_empty()) {
            steps.push(Step::ConfirmRecovery(Duration::from_mins(5)));
        }
        if self.takeover().is_some_and(|takeover| takeover.unsticks_rollout) {
            steps.push(Step::FollowRollout(Duration::from_mins(30)));
        }
        if self.pods().is_some_and(|pods| !pods.renewed.is_empty()) {
            steps.push(Step::RestartPods);
        }
        steps
    }

    pub fn description(&self, step: Step) -> String {
        let rollouts = self.template().and_then(|template| template.kind.rollouts());
        let text = match step {
            Step::Hold => match self.hold() {
                Some(Hold::Pause { .. }) => "pause rollouts for a moment, and set the template",
                Some(Hold::OnDelete { .. }) | None => {
                    "hold rollouts with OnDelete for a moment, and set the template"
                }
            },
            Step::ResizePods(canary) => return self.describe_stage(canary),
            Step::Soak(soak) => {
                let soak = duration::show(soak);
                return format!(
                    "watch for {soak}; roll back on a restart, OOM kill or lost readiness"
                );
            }
            Step::RestartPods => {
                let pods = count(self.pods().map_or(0, |pods| pods.renewed.len()), "pod");
                return format!("replace {pods}, one at a time and within their disruption budget");
            }
            Step::SetHpaTargets => {
                return format!(
                    "move its {}",
                    list(self.hpa().iter().flat_map(|hpa| &hpa.targets))
                );
            }
            Step::Adopt if self.takeover().is_some() => {
                "count the pods that differed only in size as up to date"
            }
            Step::Adopt => match rollouts.map(|rollouts| rollouts.revisions) {
                Some(Revisions::ReplicaSets) => {
                    "give the live ReplicaSet the same template, as a new revision"
                }
                Some(Revisions::ControllerRevisions(_)) | None => {
                    "label the pods with the new revision"
                }
            },
            Step::Release if !self.changes_template() => {
                "lift the hold; the template then rolls out as usual"
            }
            Step::Release => match self.hold() {
                Some(Hold::Pause { was_paused: true }) => "let go, leaving it paused as it was",
                Some(_) if self.takeover().is_some() => {
                    "lift the hold; the rollout goes on from where it was"
                }
                Some(Hold::Pause { was_paused: false }) => {
                    "resume rollouts; there is nothing to roll"
                }
                Some(Hold::OnDelete { .. }) | None => {
                    "restore the update strategy; there is nothing to roll"
                }
            },
            Step::ConfirmRecovery(_) if self.changes_template() => {
                "check that the crashing pods now stay up, and replace those that do not"
            }
            Step::ConfirmRecovery(_) => "check that the crashing pods now stay up",
            Step::RestoreTemplate => "put the template back, if it was changed",
            Step::FollowRollout(_) => "wait until the rollout has finished",
            Step::SetTemplate if matches!(self, Self::Job { .. }) => {
                match self.template().map(|template| template.kind) {
                    Some(Kind::CronJob) => "set the template, for the Jobs that start from now on",
                    _ => "set the template, for the pods that start once it is resumed",
                }
            }
            Step::SetTemplate => "set the template, which replaces every pod",
            Step::AwaitRollout
                if rollouts.is_some_and(|it| it.strategy.stalls_on_unready_pods()) =>
            {
                "wait until the new pods are available, deleting old ones that are not ready"
            }
            Step::AwaitRollout => "wait until the new pods are available",
            Step::CancelPendingResizes => "take back the resizes that are still pending",
        };
        text.to_owned()
    }

    fn describe_stage(&self, canary: Option<usize>) -> String {
        let (total, pacing) = self.pods().map(|pods| (pods.count, pods.pacing)).unwrap_or_default();
        let pods = match (canary, pacing.canary) {
            _ if total == 0 => "any pod that lacks the size".to_owned(),
            (Some(canary), _) => count(canary, "canary pod"),
            (None, Some(canary)) if canary < total => {
                format!("the other {}", count(total - canary, "pod"))
            }
            (None, _) => count(total, "pod"),
        };
        if pacing.restarts {
            format!("resize {pods}, restarting containers one pod at a time")
        } else {
            format!("resize {pods} in place")
        }
    }
}

impl Step {
    pub(super) fn action(self) -> &'static str {
        match self {
            Self::Hold => "hold",
            Self::ResizePods(_) => "resizePods",
            Self::Soak(_) => "soak",
            Self::Adopt => "adopt",
            Self::Release => "release",
            Self::ConfirmRecovery(_) => "confirmRecovery",
            Self::FollowRollout(_) => "followRollout",
            Self::RestartPods => "restartPods",
            Self::SetHpaTargets => "setHpaTargets",
            Self::SetTemplate => "setTemplate",
            Self::AwaitRollout => "awaitRollout",
            Self::CancelPendingResizes => "disarm",
            Self::RestoreTemplate => "restoreTemplate",
        }
    }
}
