//! Writes to the workload itself: holds its rollouts, sets its template and releases it.
//!
//! Every patch carries the resourceVersion that it was based on.

use refit_client::{Patch, ResourcePath};
use refit_model::objects::Workload;
use refit_model::resize::{CHANGE_CAUSE, HOLD_ANNOTATION, Hold, HoldRecord, Task, TemplateChange};
use serde_json::{Value, json};

use super::children;
use super::held::{self, CONTROLLER_TIMEOUT, release_patch};
use crate::context::{Context, Direction, Failure, poll_until};
use crate::managers;

pub(super) struct WorkloadPatcher<'a> {
    pub context: &'a Context<'a>,
    pub change: &'a TemplateChange,
    /// What the hold annotation says while the hold is this task's.
    holder: &'a str,
}

impl<'a> WorkloadPatcher<'a> {
    pub(super) fn of(context: &'a Context<'a>, task: &'a Task) -> Option<Self> {
        let holder = match task {
            Task::Job { .. } => return None,
            Task::Release { holder, .. } => holder,
            _ if task.uses_operator_hold() => HoldRecord::OPERATOR,
            _ => &context.id,
        };
        Some(Self { context, change: task.template()?, holder })
    }

    fn address(&self) -> ResourcePath {
        self.context.one(self.change.kind, &self.change.name)
    }

    pub(super) fn superseded(&self, what_happened: &str) -> Failure {
        Failure::Superseded(format!("{} {what_happened}", self.change.object("")))
    }

    /// The workload in whatever state, unless it has been deleted or replaced.
    pub(super) async fn find(&self) -> Result<Option<Workload>, Failure> {
        let found: Option<Workload> = self.context.api.get_if_exists(&self.address()).await?;
        Ok(found.filter(|workload| {
            workload.metadata.uid == self.change.uid && !workload.metadata.is_terminating()
        }))
    }

    /// The workload, as long as its template is the planned one at the old size or the new.
    pub(super) async fn get(&self) -> Result<Workload, Failure> {
        let workload = self.find().await?.ok_or_else(|| self.superseded("was deleted"))?;
        if let Some(edit) = self.change.foreign_edit(&workload.spec.template) {
            return Err(self.superseded(edit));
        }
        if self.is_ours(&workload) && !workload.is_held() {
            return Err(self.superseded("had its rollouts resumed by someone else"));
        }
        Ok(workload)
    }

    /// As [`Self::get`], once its controller has seen the latest spec.
    pub(super) async fn observed(&self) -> Result<Workload, Failure> {
        poll_until(async || Ok(Some(self.get().await?).filter(Workload::is_observed))).await
    }

    pub(super) fn is_ours(&self, workload: &Workload) -> bool {
        workload.metadata.annotation(HOLD_ANNOTATION) == Some(self.holder)
    }

    pub(super) fn uses_operator_hold(&self) -> bool {
        self.holder == HoldRecord::OPERATOR
    }

    pub(super) fn has_planned_template(&self, workload: &Workload) -> bool {
        self.change.to.are_set_in(workload.pod_spec())
            && self.change.is_same_release(&workload.spec.template)
    }

    pub(super) fn expect_new_template(&self, workload: &Workload) -> Result<(), Failure> {
        let is_new = self.change.to.are_set_in(workload.pod_spec());
        let reverted = || {
            Failure::Step(format!("someone else put the old size back in {}", workload.object()))
        };
        is_new.then_some(()).ok_or_else(reverted)
    }

    fn is_unwritten(&self) -> bool {
        let key = self.change.object("").to_string();
        self.context.journal(|journal| journal.unwritten_templates.contains(&key))
    }

    /// For a rollback. If the resize never wrote the template, any change to it is someone else's.
    pub(super) async fn expect_no_other_change(&self) -> Result<(), Failure> {
        let workload = self.get().await?;
        if self.is_unwritten() && !self.has_planned_template(&workload) {
            return Err(self.superseded("was resized by someone else"));
        }
        Ok(())
    }

    pub(super) async fn verify(&self) -> Result<(), Failure> {
        let workload = self.get().await?;
        if !self.change.from.are_set_in(workload.pod_spec()) {
            return Err(self.superseded("was resized by someone else"));
        }
        self.expect_stable(&workload).await
    }

    /// Fails if the workload is held, or a rollout is under way that the plan did not know of.
    pub(super) async fn expect_stable(&self, workload: &Workload) -> Result<(), Failure> {
        if let Some(id) = workload.metadata.annotation(HOLD_ANNOTATION) {
            return Err(self.superseded(&format!("is held by operation {id}")));
        }
        if self.change.takeover.is_some() {
            return Ok(());
        }
        match children::unfinished_rollout(&self.context.api, workload).await? {
            Some(reason) => Err(self.superseded(&format!("is in a rollout: {reason}"))),
            None => Ok(()),
        }
    }

    /// Holds rollouts and sets the template in one write, so that no controller sees one without
    /// the other.
    pub(super) async fn hold(&self, planned: &Hold, direction: Direction) -> Result<(), Failure> {
        let mut has_recorded_event = false;
        // In a takeover, the template does not show whether the pods have been adopted.
        let must_hold = self.change.takeover.is_some()
            && (direction == Direction::Forward || !self.is_unwritten());
        poll_until(async || {
            let workload = self.get().await?;
            if self.change.to.are_set_in(workload.pod_spec())
                && (!must_hold || self.is_ours(&workload))
            {
                return Ok(Some(()));
            }
            if !workload.is_observed() {
                return Ok(None);
            }
            let mut held = if self.is_ours(&workload) {
                HoldRecord::of(&workload)
                    .unwrap_or_else(|| HoldRecord::new(&workload, planned.clone()))
            } else {
                self.expect_stable(&workload).await?;
                if !has_recorded_event {
                    let key = self.change.object("").to_string();
                    self.context.journal(|journal| journal.unwritten_templates.remove(&key));
                    self.context.store().await?;
                    self.record_hold_event(&workload).await;
                    has_recorded_event = true;
                }
                // The settings are read now, as the user may have paused it since the plan.
                HoldRecord::new(&workload, Hold::of(&workload))
            };
            // Without its journal a takeover cannot be finished, so its hold is simply lifted.
            if self.change.takeover.is_none() {
                held.from = self.change.from.clone();
            }
            held.added_change_cause |= workload.metadata.annotation(CHANGE_CAUSE).is_none();
            let mut patch = hold_patch(&workload, self.change);
            patch["metadata"]["annotations"] = json!(held.annotations(self.holder));
            patch["metadata"]["annotations"][CHANGE_CAUSE] = self.change_cause().into();
            self.patch(&workload, patch).await.map(|()| None)
        })
        .await
    }

    async fn record_hold_event(&self, workload: &Workload) {
        let message = format!(
            "refit holds rollouts for a moment to change the template. If the annotation {HOLD_ANNOTATION} stays, nothing deploys: {}",
            self.context.how_to_end()
        );
        self.context
            .record_event(workload.kind, &workload.metadata, "RolloutsHeld", &message)
            .await;
    }

    pub(super) fn change_cause(&self) -> String {
        format!("refit resize to {}", self.change.to.describe())
    }

    pub(super) async fn release(&self, hold: &Hold) -> Result<(), Failure> {
        poll_until(async || {
            let workload = self.get().await?;
            self.expect_new_template(&workload)?;
            self.remove_hold(&workload, hold).await.map(Some)
        })
        .await?;
        self.clean_up().await
    }

    /// Releases the workload whatever its template has become.
    pub(super) async fn force_release(&self, hold: &Hold) -> Result<(), Failure> {
        poll_until(async || match self.find().await? {
            Some(workload) => self.remove_hold(&workload, hold).await.map(Some),
            None => Ok(Some(())),
        })
        .await?;
        // A stalled controller may be the reason for this release, and leftover annotations block
        // nothing.
        tokio::time::timeout(CONTROLLER_TIMEOUT, self.clean_up()).await.unwrap_or(Ok(()))
    }

    async fn remove_hold(&self, workload: &Workload, hold: &Hold) -> Result<(), Failure> {
        if !self.is_ours(workload) {
            return Ok(());
        }
        self.patch(workload, release_patch(workload, hold)).await?;
        let message = "refit no longer holds rollouts";
        self.context
            .record_event(workload.kind, &workload.metadata, "RolloutsReleased", message)
            .await;
        Ok(())
    }

    /// Waits for the controller for as long as the step may take.
    pub(super) async fn clean_up(&self) -> Result<(), Failure> {
        let (context, path, uid) = (self.context, self.address(), &self.change.uid);
        let merge = async |path, patch| context.patch_existing(path, Patch::Merge, patch).await;
        poll_until(async || held::clean_up(&context.api, &path, uid, None, merge).await.map(Some))
            .await
    }

    pub(super) async fn patch(&self, seen: &Workload, patch: Value) -> Result<(), Failure> {
        managers::patch_recording_owners(self.context, &self.address(), &seen.metadata, patch).await
    }
}

pub(super) fn hold_patch(workload: &Workload, change: &TemplateChange) -> Value {
    let mut patch = workload.template_patch(&change.to);
    workload.rollouts.hold.add_to(&mut patch);
    patch
}
