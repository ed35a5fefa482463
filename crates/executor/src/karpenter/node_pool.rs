//! The writes to a NodePool: the hold on its disruption budgets, and its instance types.
//!
//! A merge patch replaces a whole list, so each sends the other items back as they were read.

use std::time::Duration;

use jiff::Timestamp;
use refit_client::{Api, ApiError, Patch, ResourcePath, decode, wait};
use refit_model::Kind;
use refit_model::karpenter::{Action, Hold, NodeClaim, NodePool};
use refit_model::pool::INSTANCE_TYPE;
use serde_json::{Value, json};

use super::Migration;
use crate::context::{Direction, Failure, poll_until};
use crate::managers;

const CHECK_INTERVAL: Duration = Duration::from_secs(2);

/// How long Karpenter is given to see that the old nodes meet the requirements again.
const DRIFT_CLEARS_WITHIN: Duration = Duration::from_secs(45);

pub(super) struct LiveNodePool {
    pub typed: NodePool,
    /// With all its fields.
    pub object: Value,
}

impl LiveNodePool {
    pub(super) async fn read(api: &Api, name: &str) -> Result<Option<Self>, ApiError> {
        let found: Option<Value> =
            api.get_if_exists(&ResourcePath::one(Kind::NodePool, "", name)).await?;
        found.map(|object| Ok(Self { typed: decode(&object)?, object })).transpose()
    }

    pub(super) fn path(&self) -> ResourcePath {
        ResourcePath::one(Kind::NodePool, "", self.typed.name())
    }

    pub(super) fn list(&self, pointer: &str) -> Vec<Value> {
        self.object.pointer(pointer).and_then(Value::as_array).cloned().unwrap_or_default()
    }

    /// Replaces the present hold, if there is one, with this or with none.
    pub(super) fn hold_patch(&self, hold: Option<&Hold>) -> Value {
        let mut budgets = self.list("/spec/disruption/budgets");
        if self.typed.spec.disruption.budgets.is_none() {
            // Spell the default out, as an empty list would allow any number of disruptions.
            budgets.push(json!({"nodes": "10%"}));
        }
        if let Some(index) = Hold::of(&self.typed).and_then(|old| old.position_in(&self.typed)) {
            budgets.remove(index);
        }
        budgets.extend(hold.map(Hold::budget));
        let annotations = json!({Hold::ANNOTATION: hold.map(|hold| json!(hold).to_string())});
        json!({"metadata": {"annotations": annotations}, "spec": {"disruption": {"budgets": budgets}}})
    }

    /// `None` removes the requirement that lists them.
    pub(super) fn instance_types_patch(&self, types: Option<&[String]>) -> Value {
        let mut requirements = self.list("/spec/template/spec/requirements");
        match (self.typed.instance_types_index(), types) {
            (Some(index), Some(types)) => requirements[index]["values"] = json!(types),
            (Some(index), None) => drop(requirements.remove(index)),
            (None, Some(types)) => {
                requirements.push(json!({"key": INSTANCE_TYPE, "operator": "In", "values": types}));
            }
            (None, None) => {}
        }
        json!({"spec": {"template": {"spec": {"requirements": requirements}}}})
    }
}

impl Migration<'_> {
    pub(super) async fn node_pool(&self) -> Result<LiveNodePool, Failure> {
        let found = LiveNodePool::read(&self.context.api, &self.task.node_pool).await?;
        found.ok_or_else(|| self.failure("it has been deleted"))
    }

    /// Sends the patch that `change` asks for, if the NodePool is still as it saw it.
    async fn patch(
        &self,
        change: impl Fn(&LiveNodePool) -> Result<Option<Value>, Failure>,
    ) -> Result<(), Failure> {
        poll_until(async || {
            let live = self.node_pool().await?;
            if let Some(mut patch) = change(&live)? {
                patch["metadata"]["resourceVersion"] = json!(live.typed.metadata.resource_version);
                self.context.patch(live.path(), Patch::Merge, patch).await?;
            }
            Ok(Some(()))
        })
        .await
    }

    fn has_new_types(&self, live: &LiveNodePool) -> bool {
        live.typed.instance_types() == Some(&self.task.instance_types[..])
    }

    /// Sets the hold, extends it, or puts it back after someone removed it. Fails if they have
    /// taken back the instance types, since the new nodes have then drifted.
    pub(super) async fn renew_hold(&self, direction: Direction) -> Result<(), Failure> {
        let (context, action) = (self.context, &self.task.action);
        if *action == Action::Hold {
            let message = format!(
                "refit is holding the disruption budgets at zero. If the operation is cut off, the \
                 hold lapses within 3 hours; or {}.",
                context.how_to_end()
            );
            let meta = self.node_pool().await?.typed.metadata;
            context.record_event(Kind::NodePool, &meta, "BudgetsHeld", &message).await;
        }
        let expects_new_types = direction == Direction::Forward
            && !matches!(action, Action::Hold | Action::SetInstanceTypes { .. });
        self.patch(|live| {
            if expects_new_types && !self.has_new_types(live) {
                return Err(self.failure(
                    "someone else has changed its instance types; if that was Argo CD or Flux, suspend it first",
                ));
            }
            let hold = Hold::new(&context.id, Timestamp::now());
            match Hold::of(&live.typed) {
                Some(Hold { operation, .. }) if operation != context.id => {
                    Err(self.failure(format!("operation {operation} holds it")))
                }
                Some(present) if present == hold && hold.position_in(&live.typed).is_some() => {
                    Ok(None)
                }
                _ => Ok(Some(live.hold_patch(Some(&hold)))),
            }
        })
        .await
    }

    /// Returns only if the hold cannot be kept.
    pub(super) async fn keep_hold(&self, direction: Direction) -> Failure {
        loop {
            tokio::time::sleep(CHECK_INTERVAL).await;
            if let Err(failure) = self.renew_hold(direction).await {
                return failure;
            }
        }
    }

    pub(super) async fn release(&self) -> Result<(), Failure> {
        let context = self.context;
        let Some(live) = LiveNodePool::read(&context.api, &self.task.node_pool).await? else {
            return Ok(());
        };
        self.patch(|live| {
            let own = Hold::of(&live.typed).filter(|hold| hold.operation == context.id);
            Ok(own.map(|_| live.hold_patch(None)))
        })
        .await?;
        managers::remove_field_manager(context, &live.path()).await?;
        context.pod_finished(&self.label(), "its disruption budgets are its own again");
        Ok(())
    }

    pub(super) async fn set_instance_types(
        &self,
        before: Option<&[String]>,
    ) -> Result<(), Failure> {
        self.patch(|live| match live.typed.instance_types() {
            _ if self.has_new_types(live) => Ok(None),
            present if present == before => {
                Ok(Some(live.instance_types_patch(Some(&self.task.instance_types))))
            }
            _ => Err(self.failure("someone else has changed its instance types")),
        })
        .await
    }

    pub(super) async fn restore_instance_types(
        &self,
        before: Option<&[String]>,
    ) -> Result<(), Failure> {
        self.patch(|live| match live.typed.instance_types() {
            present if present == before => Ok(None),
            _ if self.has_new_types(live) => Ok(Some(live.instance_types_patch(before))),
            _ => Err(self.failure("someone else has set its instance types, so they stay")),
        })
        .await?;

        // Karpenter acts on the condition, so a stale one would cost a node once the hold is gone.
        let is_stale = |claim: &NodeClaim| {
            claim.condition("Drifted").is_some_and(|it| it.reason == "RequirementsDrifted")
                && claim.is_outside(&self.task.instance_types)
                && before.is_none_or(|before| !claim.is_outside(before))
        };
        let deadline = tokio::time::Instant::now() + DRIFT_CLEARS_WITHIN;
        while self.claims().await?.iter().any(is_stale) {
            if tokio::time::Instant::now() > deadline {
                let note = "Karpenter still takes old nodes for drifted, and may replace them";
                self.context.note(format!("{}: {note}", self.label()));
                break;
            }
            wait(Duration::from_millis(500), "Karpenter to clear the old nodes' drift").await;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn live(object: Value) -> LiveNodePool {
        LiveNodePool { typed: decode(&object).unwrap(), object }
    }

    #[test]
    fn a_hold_is_renewed_and_released_without_touching_other_budgets() {
        let own = json!({"nodes": "0", "schedule": "@daily", "duration": "8h", "future": true});
        let at = |time: &str| Hold::new("id", time.parse().unwrap());
        let (first, later) = (at("2027-01-01T10:00:00Z"), at("2027-01-01T11:00:00Z"));
        let pool = live(json!({"spec": {"disruption": {"budgets": [own]}}}));
        let pool = live(live(pool.hold_patch(Some(&first))).hold_patch(Some(&later)));
        assert_eq!(pool.list("/spec/disruption/budgets"), [own.clone(), later.budget()]);
        assert_eq!(pool.hold_patch(None)["spec"]["disruption"]["budgets"], json!([own]));
    }

    #[test]
    fn the_default_budget_outlasts_a_hold() {
        let held = live(json!({})).hold_patch(Some(&Hold::new("id", Timestamp::UNIX_EPOCH)));
        let released = live(held).hold_patch(None);
        assert_eq!(released["spec"]["disruption"]["budgets"], json!([{"nodes": "10%"}]));
    }
}
