//! A resize as the journal stores it.
//!
//! A task holds both the old and the new sizes, and every step converges on the new ones. A
//! rollback is therefore the same task with the two exchanged.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{HOLD_ANNOTATION, HoldRecord, HpaChange, Sizes, Step, Takeover};
use crate::objects::{Meta, Template, Workload};
use crate::plan::{self, FailurePolicy, TaskSpec, Undo};
use crate::workload::HoldStrategy;
use crate::{Kind, ObjectRef, words};

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(tag = "method", rename_all = "camelCase")]
pub enum Task {
    /// A workload's pods and then its template, with no pod replaced.
    Workload { template: TemplateChange, hold: Hold, pods: PodChange },
    /// The rollback of [`Self::Workload`]. The template goes first, so that a hold never waits for
    /// a kubelet.
    Revert { template: TemplateChange, hold: Hold, pods: PodChange },
    /// Pods alone.
    Pods { named: BTreeMap<String, NamedPod>, pods: PodChange },
    /// A workload's template, followed by an ordinary rollout.
    Rollout { template: TemplateChange },
    /// The template of a CronJob or of a suspended Job.
    Job { template: TemplateChange },
    /// The targets of a HorizontalPodAutoscaler, beside a resize of its workload.
    Hpa { hpa: HpaChange },
    /// The pods of a workload that the operator holds, whose template is the new one already.
    Held { template: TemplateChange, hold: Hold, pods: PodChange },
    /// The rollback of [`Self::Held`]. The user wrote the template, so it stays.
    GiveUp { template: TemplateChange, pods: PodChange },
    /// Ends another operation's hold. If `template` has sizes the pods are adopted first. Otherwise
    /// the workload rolls out.
    Release { template: TemplateChange, hold: Hold, holder: String },
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct TemplateChange {
    pub kind: Kind,
    pub name: String,
    pub uid: String,
    /// Of the rest of the template, which must stay as it is.
    pub fingerprint: String,
    pub from: Sizes,
    pub to: Sizes,
    /// Set if a rollout was unfinished. `from` may then equal `to`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub takeover: Option<Box<Takeover>>,
}

/// How rollouts are held, with the settings to restore on release.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(tag = "by", rename_all = "camelCase", rename_all_fields = "camelCase")]
pub enum Hold {
    Pause { was_paused: bool },
    OnDelete { original_strategy: Value, original_revision: String },
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct NamedPod {
    pub uid: String,
    pub workload: Option<(Kind, String)>,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct PodChange {
    pub from: PodSizes,
    pub to: PodSizes,
    pub pacing: Pacing,
    /// How many pods the plan saw. More may come and go.
    pub count: usize,
    /// Pods that were not ready to begin with, so are not expected to be afterwards.
    pub unready: BTreeSet<String>,
    /// Pods that are given more memory after an OOM kill, or in a crash loop.
    pub oom_killed: BTreeSet<String>,
    /// The UIDs of pods that are replaced afterwards, to renew what they fixed at their start.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub renewed: BTreeSet<String>,
}

/// One size for most pods keeps the journal small at any replica count.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct PodSizes {
    pub usual: Sizes,
    pub by_pod: BTreeMap<String, Sizes>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Pacing {
    /// How many pods go first.
    pub canary: Option<usize>,
    /// How long each stage is watched.
    pub soak_seconds: u32,
    /// Whether the plan announced container restarts. Without it, none is ever caused.
    pub restarts: bool,
}

impl Hold {
    /// A hold whose release restores the workload's current rollout settings.
    pub fn of(workload: &Workload) -> Self {
        match workload.rollouts.hold {
            HoldStrategy::Pause => Self::Pause { was_paused: workload.spec.paused },
            HoldStrategy::OnDelete => Self::OnDelete {
                original_strategy: workload.spec.update_strategy.clone(),
                original_revision: String::new(),
            },
        }
    }

    /// For a hold that has no record of the workload's own settings.
    fn with_defaults(strategy: HoldStrategy) -> Self {
        match strategy {
            HoldStrategy::Pause => Self::Pause { was_paused: false },
            HoldStrategy::OnDelete => Self::OnDelete {
                original_strategy: json!({"type": "RollingUpdate"}),
                original_revision: String::new(),
            },
        }
    }

    /// The spec fields that release the hold. Settings that someone has changed meanwhile stay.
    pub fn release(&self, workload: &Workload) -> Value {
        match self {
            Self::Pause { was_paused: false } => json!({"paused": null}),
            Self::OnDelete { original_strategy, .. } if workload.is_on_delete() => {
                json!({"updateStrategy": original_strategy})
            }
            Self::Pause { was_paused: true } | Self::OnDelete { .. } => json!({}),
        }
    }

    /// The partition of the update strategy that the release restores.
    pub fn partition(&self) -> u64 {
        match self {
            Self::Pause { .. } => 0,
            Self::OnDelete { original_strategy, .. } => {
                original_strategy["rollingUpdate"]["partition"].as_u64().unwrap_or(0)
            }
        }
    }

    /// The revision that the pods had when the resize was planned, if that was recorded.
    pub fn original_revision(&self) -> Option<&str> {
        match self {
            Self::Pause { .. } => None,
            Self::OnDelete { original_revision, .. } => Some(original_revision),
        }
    }
}

impl PodSizes {
    pub fn of(&self, pod: &str) -> &Sizes {
        self.by_pod.get(pod).unwrap_or(&self.usual)
    }

    pub fn set(&mut self, pod: &str, sizes: Sizes) {
        if sizes != self.usual {
            self.by_pod.insert(pod.to_owned(), sizes);
        }
    }
}

impl TemplateChange {
    pub fn new(workload: &Workload, from: Sizes, to: Sizes) -> Self {
        Self { from, ..Self::of(workload.kind, &workload.metadata, &workload.spec.template, to) }
    }

    /// From the sizes that `template` has now.
    pub fn of(kind: Kind, metadata: &Meta, template: &Template, to: Sizes) -> Self {
        Self {
            kind,
            name: metadata.name.clone(),
            uid: metadata.uid.clone(),
            fingerprint: template.fingerprint(&to),
            from: to.current_in(&template.spec),
            to,
            takeover: None,
        }
    }

    pub fn object(&self, namespace: &str) -> ObjectRef {
        ObjectRef::new(self.kind, namespace, &self.name)
    }

    /// Whether `template` differs from the planned one in the changing fields at most.
    pub fn is_same_release(&self, template: &Template) -> bool {
        template.fingerprint(&self.to) == self.fingerprint
    }

    /// What has happened to `template`, unless it is the planned one at the old size or the new.
    pub fn foreign_edit(&self, template: &Template) -> Option<&'static str> {
        if !self.is_same_release(template) {
            return Some("had its template changed by someone else");
        }
        let is_known = self.from.are_set_in(&template.spec) || self.to.are_set_in(&template.spec);
        (!is_known).then_some("was resized by someone else")
    }

    fn reversed(&self) -> Self {
        let mut reversed = Self { from: self.to.clone(), to: self.from.clone(), ..self.clone() };
        if let Some(takeover) = &mut reversed.takeover {
            takeover.unsticks_rollout = false;
        }
        reversed
    }
}

impl PodChange {
    fn reversed(&self) -> Self {
        Self {
            from: self.to.clone(),
            to: self.from.clone(),
            pacing: Pacing { restarts: self.pacing.restarts, ..Pacing::default() },
            count: self.count,
            unready: self.unready.clone(),
            oom_killed: BTreeSet::new(),
            renewed: BTreeSet::new(),
        }
    }
}

impl Task {
    /// A task that ends the workload's hold, built from its annotations alone.
    pub fn release(workload: &Workload) -> Self {
        let held = HoldRecord::of(workload);
        // The CLI takes its hold after the pods are resized. The operator takes it before.
        let adoptable = held
            .as_ref()
            .filter(|held| !HoldRecord::is_held_by_operator(workload) && held.covers(workload));
        let from = adoptable.map(|held| held.from.clone()).unwrap_or_default();
        let to = from.current_in(workload.pod_spec());
        Self::Release {
            template: TemplateChange::new(workload, from, to),
            hold: held.map_or(Hold::with_defaults(workload.rollouts.hold), |held| held.hold),
            holder: workload.metadata.annotation(HOLD_ANNOTATION).unwrap_or_default().to_owned(),
        }
    }

    pub fn template(&self) -> Option<&TemplateChange> {
        match self {
            Self::Workload { template, .. }
            | Self::Revert { template, .. }
            | Self::Release { template, .. }
            | Self::Rollout { template }
            | Self::Job { template }
            | Self::Held { template, .. }
            | Self::GiveUp { template, .. } => Some(template),
            Self::Pods { .. } | Self::Hpa { .. } => None,
        }
    }

    pub fn takeover(&self) -> Option<&Takeover> {
        self.template()?.takeover.as_deref()
    }

    pub fn hpa(&self) -> Option<&HpaChange> {
        if let Self::Hpa { hpa } = self { Some(hpa) } else { None }
    }

    pub fn pods(&self) -> Option<&PodChange> {
        match self {
            Self::Workload { pods, .. }
            | Self::Revert { pods, .. }
            | Self::Pods { pods, .. }
            | Self::Held { pods, .. }
            | Self::GiveUp { pods, .. } => Some(pods),
            Self::Rollout { .. } | Self::Job { .. } | Self::Hpa { .. } | Self::Release { .. } => {
                None
            }
        }
    }

    pub fn hold(&self) -> Option<&Hold> {
        match self {
            Self::Workload { hold, .. }
            | Self::Revert { hold, .. }
            | Self::Release { hold, .. }
            | Self::Held { hold, .. } => Some(hold),
            Self::Pods { .. }
            | Self::Rollout { .. }
            | Self::Job { .. }
            | Self::Hpa { .. }
            | Self::GiveUp { .. } => None,
        }
    }

    /// Whether it acts under the operator's hold, and takes none of its own.
    pub fn uses_operator_hold(&self) -> bool {
        match self {
            Self::Held { .. } | Self::GiveUp { .. } => true,
            Self::Workload { .. }
            | Self::Revert { .. }
            | Self::Pods { .. }
            | Self::Rollout { .. }
            | Self::Job { .. }
            | Self::Hpa { .. }
            | Self::Release { .. } => false,
        }
    }

    /// False if its pods change alone.
    pub fn changes_template(&self) -> bool {
        self.template().is_some_and(|template| !template.to.is_empty())
    }

    pub(crate) fn restarts_pods(&self) -> bool {
        let rolls = self.changes_template() && !matches!(self, Self::Job { .. });
        self.pods().map_or(rolls, |pods| pods.pacing.restarts || !pods.renewed.is_empty())
    }

    /// Several pods are named by their list.
    pub fn object(&self, namespace: &str) -> ObjectRef {
        match self {
            Self::Workload { template, .. }
            | Self::Revert { template, .. }
            | Self::Release { template, .. }
            | Self::Rollout { template }
            | Self::Job { template }
            | Self::Held { template, .. }
            | Self::GiveUp { template, .. } => template.object(namespace),
            Self::Hpa { hpa } => hpa.object(namespace),
            Self::Pods { named, .. } => {
                ObjectRef::new(Kind::Pod, namespace, &words::list(named.keys()))
            }
        }
    }
}

impl TaskSpec for Task {
    fn is_namespaced(&self) -> bool {
        true
    }

    fn is_reversible(&self) -> bool {
        true
    }

    fn failure_policy(&self) -> FailurePolicy {
        FailurePolicy::RollBack
    }

    fn undo(&self, _: &str, _: &str) -> Undo<'_> {
        Undo::Resize(self)
    }

    fn suggests_undo(&self) -> bool {
        true
    }

    fn default_timeout(&self) -> Duration {
        Duration::from_mins(if self.restarts_pods() { 30 } else { 5 })
    }

    fn reversed(&self) -> Self {
        match self {
            Self::Workload { template, hold, pods } => Self::Revert {
                template: template.reversed(),
                hold: hold.clone(),
                pods: pods.reversed(),
            },
            Self::Revert { .. } | Self::Release { .. } => self.clone(),
            Self::Pods { named, pods } => {
                Self::Pods { named: named.clone(), pods: pods.reversed() }
            }
            Self::Rollout { template } => Self::Rollout { template: template.reversed() },
            Self::Job { template } => Self::Job { template: template.reversed() },
            Self::Hpa { hpa } => Self::Hpa { hpa: hpa.reversed() },
            Self::Held { template, pods, .. } | Self::GiveUp { template, pods } => {
                Self::GiveUp { template: template.clone(), pods: pods.reversed() }
            }
        }
    }

    fn locks(&self, namespace: &str) -> BTreeSet<ObjectRef> {
        match self {
            Self::Workload { template, .. }
            | Self::Revert { template, .. }
            | Self::Release { template, .. }
            | Self::Rollout { template }
            | Self::Job { template }
            | Self::Held { template, .. }
            | Self::GiveUp { template, .. } => [template.object(namespace)].into(),
            Self::Hpa { hpa } => [hpa.object(namespace)].into(),
            Self::Pods { named, .. } => named
                .iter()
                .map(|(name, pod)| pod.workload.clone().unwrap_or((Kind::Pod, name.clone())))
                .map(|(kind, name)| ObjectRef::new(kind, namespace, &name))
                .collect(),
        }
    }

    fn planned_wait(&self) -> Duration {
        let wait = |step| match step {
            Step::Soak(duration)
            | Step::ConfirmRecovery(duration)
            | Step::FollowRollout(duration) => duration,
            _ => Duration::ZERO,
        };
        self.steps().into_iter().map(wait).sum()
    }

    fn summary(&self) -> String {
        let verb = match self {
            Self::Release { .. } => "release",
            Self::Hpa { .. } => "adjust",
            _ => "resize",
        };
        format!("{verb} {}", self.object(""))
    }

    fn details(&self) -> String {
        if let Some(hpa) = self.hpa() {
            return format!("{}: {}", self.summary(), words::list(&hpa.targets));
        }
        let template = self.template().map(|template| &template.to);
        let pods = self
            .pods()
            .into_iter()
            .flat_map(|pods| pods.to.by_pod.values().chain([&pods.to.usual]));
        let sizes: BTreeSet<&Sizes> =
            template.into_iter().chain(pods).filter(|sizes| !sizes.is_empty()).collect();
        let sizes: Vec<String> = sizes.into_iter().map(Sizes::describe).collect();
        if sizes.is_empty() {
            return self.summary();
        }
        format!("{} to {}", self.summary(), sizes.join(", or to "))
    }

    fn describe(&self, namespace: &str) -> Vec<plan::Step> {
        let step = |step: Step| plan::Step {
            object: self.object(namespace),
            action: step.action(),
            description: self.description(step),
        };
        self.steps().into_iter().map(step).collect()
    }

    fn describe_rollback(&self, namespace: &str) -> Vec<plan::Step> {
        let reword =
            |(shown, step)| plan::Step { description: self.rollback_description(step), ..shown };
        self.describe(namespace).into_iter().zip(self.steps()).map(reword).collect()
    }
}
