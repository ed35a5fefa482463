//! Writes to the workload itself: holding its rollouts, setting its template, letting go.
//!
//! Every write names the resource version that it was decided on.

use refit_model::Kind;
use refit_model::objects::Workload;
use refit_model::resize::{HOLD_ANNOTATION, Held, Hold, Task, TemplateChange};
use serde_json::{Value, json};

use super::children;
use super::held::CONTROLLER_PATIENCE;
use crate::api::{Address, Patch};
use crate::context::{Context, Failure, converge};
use crate::managers;

pub(super) struct Target<'a> {
    pub context: &'a Context<'a>,
    pub change: &'a TemplateChange,
    /// What the hold annotation says while the hold is this task's.
    holder: &'a str,
}

impl<'a> Target<'a> {
    pub(super) fn of(context: &'a Context<'a>, task: &'a Task) -> Option<Self> {
        let holder = if task.is_operators() { Held::HOLDER } else { &context.id };
        Some(Self { context, change: task.template()?, holder })
    }

    fn address(&self) -> Address {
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
        let TemplateChange { fingerprint, from, to, .. } = self.change;
        if workload.spec.template.fingerprint(to) != *fingerprint {
            return Err(self.superseded("had its template changed by someone else"));
        }
        if !from.hold_in(workload.pod_spec()) && !to.hold_in(workload.pod_spec()) {
            return Err(self.superseded("was resized by someone else"));
        }
        if self.is_ours(&workload) && !workload.is_held() {
            return Err(self.superseded("had its rollouts resumed by someone else"));
        }
        Ok(workload)
    }

    /// As [`Self::get`], once its controller has seen the latest spec.
    pub(super) async fn observed(&self) -> Result<Workload, Failure> {
        converge(async || Ok(Some(self.get().await?).filter(Workload::is_observed))).await
    }

    pub(super) fn is_ours(&self, workload: &Workload) -> bool {
        workload.metadata.annotation(HOLD_ANNOTATION) == Some(self.holder)
    }

    pub(super) fn has_planned_template(&self, workload: &Workload) -> bool {
        let TemplateChange { fingerprint, to, .. } = self.change;
        to.hold_in(workload.pod_spec()) && workload.spec.template.fingerprint(to) == *fingerprint
    }

    pub(super) fn expect_new_template(&self, workload: &Workload) -> Result<(), Failure> {
        let is_new = self.change.to.hold_in(workload.pod_spec());
        let reverted = || {
            Failure::Step(format!("someone else put the old size back in {}", workload.object()))
        };
        is_new.then_some(()).ok_or_else(reverted)
    }

    pub(super) async fn verify(&self) -> Result<(), Failure> {
        let workload = self.get().await?;
        if !self.change.from.hold_in(workload.pod_spec()) {
            return Err(self.superseded("was resized by someone else"));
        }
        self.expect_settled(&workload).await
    }

    /// Not held by us, with no rollout under way and its own rollout settings.
    pub(super) async fn expect_at_rest(
        &self,
        workload: &Workload,
        hold: &Hold,
    ) -> Result<(), Failure> {
        self.expect_settled(workload).await?;
        hold.fits(workload)
            .then_some(())
            .ok_or_else(|| self.superseded("had its rollout settings changed by someone else"))
    }

    async fn expect_settled(&self, workload: &Workload) -> Result<(), Failure> {
        if let Some(id) = workload.metadata.annotation(HOLD_ANNOTATION) {
            return Err(self.superseded(&format!("is held by operation {id}")));
        }
        match children::unfinished_rollout(&self.context.api, workload).await? {
            Some(reason) => Err(self.superseded(&format!("is in a rollout: {reason}"))),
            None => Ok(()),
        }
    }

    /// Holds rollouts and sets the template in one write, so that no controller sees one without
    /// the other.
    pub(super) async fn hold(&self, hold: &Hold) -> Result<(), Failure> {
        converge(async || {
            let workload = self.observed().await?;
            if self.change.to.hold_in(workload.pod_spec()) {
                return Ok(Some(()));
            }
            if !self.is_ours(&workload) {
                self.expect_at_rest(&workload, hold).await?;
            }
            self.patch(&workload, hold_patch(&workload, self.change, &self.context.id))
                .await
                .map(|()| None)
        })
        .await
    }

    pub(super) async fn release(&self, hold: &Hold) -> Result<(), Failure> {
        converge(async || {
            let workload = self.get().await?;
            self.expect_new_template(&workload)?;
            self.lift(&workload, hold).await.map(Some)
        })
        .await?;
        self.tidy().await
    }

    /// Releases the workload whatever its template has become.
    pub(super) async fn let_go(&self, hold: &Hold) -> Result<(), Failure> {
        converge(async || match self.find().await? {
            Some(workload) => self.lift(&workload, hold).await.map(Some),
            None => Ok(Some(())),
        })
        .await?;
        // A stalled controller may be why we are letting go, and what is left holds nothing up.
        tokio::time::timeout(CONTROLLER_PATIENCE, self.tidy()).await.unwrap_or(Ok(()))
    }

    async fn lift(&self, workload: &Workload, hold: &Hold) -> Result<(), Failure> {
        if !self.is_ours(workload) {
            return Ok(());
        }
        let spec = hold.release(workload);
        self.patch(
            workload,
            json!({"metadata": {"annotations": {HOLD_ANNOTATION: null}}, "spec": spec}),
        )
        .await
    }

    async fn tidy(&self) -> Result<(), Failure> {
        self.disown().await?;

        let workload = converge(async || {
            Ok(Some(self.find().await?)
                .filter(|found| found.as_ref().is_none_or(Workload::is_observed)))
        });
        let Some(workload) = workload.await? else { return Ok(()) };
        let patch = json!({"metadata": {"annotations": {HOLD_ANNOTATION: null}}});
        for set in children::marked_sets(&self.context.api, &workload, HOLD_ANNOTATION).await? {
            self.context.patch_existing(set, Patch::Merge, patch.clone()).await?;
        }
        Ok(())
    }

    pub(super) async fn disown(&self) -> Result<(), Failure> {
        managers::disown(self.context, &self.address()).await
    }

    pub(super) async fn patch(&self, seen: &Workload, mut patch: Value) -> Result<(), Failure> {
        patch["metadata"]["resourceVersion"] = json!(seen.metadata.resource_version);
        self.context.patch(self.address(), Patch::Strategic, patch).await.map(drop)
    }
}

pub(super) fn hold_patch(workload: &Workload, change: &TemplateChange, id: &str) -> Value {
    let mut patch = change.to.to_template_patch(workload.pod_spec());
    patch["metadata"]["annotations"][HOLD_ANNOTATION] = id.into();
    match workload.kind {
        Kind::Deployment => patch["spec"]["paused"] = true.into(),
        _ => patch["spec"]["updateStrategy"] = json!({"type": "OnDelete", "rollingUpdate": null}),
    }
    patch
}
