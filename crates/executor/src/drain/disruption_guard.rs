//! Enforces PodDisruptionBudgets across a drain: decides when a pod may be evicted or leave its
//! Services.
//!
//! Leaving the Services disrupts a pod, but the API server checks budgets only on eviction. So a
//! dry-run eviction comes first, and other pods wait until the budget's status has been updated.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::Duration;

use refit_client::ApiError;
use refit_model::drain::{Eviction, LabelInUse, labels_to_remove};
use refit_model::journal::Saved;
use refit_model::objects::{Labels, Pod, PodDisruptionBudget};
use tokio::sync::{Mutex, RwLock};
use tokio::time::Instant;

use super::budgets;
use super::detach::{self, DetachSource, ServiceExit};
use super::policies::Policies;
use super::services::Service;
use crate::context::{Context, Failure};
use crate::eviction;

/// Pods that move at the same moment share one list of the cluster's policies.
const POLICY_CACHE_TTL: Duration = Duration::from_secs(5);

/// Why a pod must stay in its Services until it is evicted.
#[derive(Debug, thiserror::Error)]
pub(super) enum LabelsMustStay {
    #[error("Service {0} has no other endpoint")]
    OnlyEndpoint(String),
    #[error("policies cannot be listed: {0}")]
    PoliciesUnknown(ApiError),
    #[error("budgets cannot be listed: {0}")]
    BudgetsUnknown(ApiError),
    #[error(transparent)]
    InUse(#[from] LabelInUse),
}

pub(super) struct DisruptionGuard<'a> {
    context: &'a Context<'a>,
    eviction: Eviction,
    /// Held for writing while a budget may be stale, and for reading during an eviction.
    pdb_status_lock: RwLock<()>,
    /// By UID, the pods that are out of their Services and still count towards these budgets.
    still_counted: RefCell<BTreeMap<String, Vec<PodDisruptionBudget>>>,
    policies: Mutex<Option<(Instant, Rc<Policies>)>>,
}

impl<'a> DisruptionGuard<'a> {
    pub(super) fn new(context: &'a Context<'a>, eviction: Eviction) -> Self {
        Self {
            context,
            eviction,
            pdb_status_lock: RwLock::default(),
            still_counted: RefCell::default(),
            policies: Mutex::default(),
        }
    }

    /// Returns whether the pod is now terminating.
    pub(super) async fn try_to_evict(&self, pod: &Pod) -> Result<bool, Failure> {
        let _shared = self.pdb_status_lock.read().await;
        Ok(!self.is_budget_stale(pod)
            && eviction::try_to_evict(self.context, &pod.metadata, self.eviction).await?)
    }

    /// Whether the pod could be evicted now. It spends no budget.
    pub(super) async fn would_allow(&self, pod: &Pod) -> Result<bool, Failure> {
        let _shared = self.pdb_status_lock.read().await;
        self.dry_run(pod).await
    }

    /// The labels that take the pod out of the `services`, or why its labels must stay.
    pub(super) async fn service_labels(
        &self,
        pod: &Pod,
        services: &[&Service],
    ) -> Result<Labels, LabelsMustStay> {
        let policies = self.policies().await.map_err(LabelsMustStay::PoliciesUnknown)?;
        let budgets =
            budgets::covering(self.context, pod).await.map_err(LabelsMustStay::BudgetsUnknown)?;
        let selectors = services.iter().map(|service| service.selector());
        let affected = |labels: &Labels| policies.affected(pod, labels);
        Ok(labels_to_remove(pod, selectors, &Vec::from_iter(&budgets), affected)?)
    }

    /// Returns the pod once it has lost the labels. Call [`Self::release`] when it is evicted or back.
    pub(super) async fn try_to_leave_services(
        &self,
        pod: &Pod,
        source: &DetachSource,
        exit: &ServiceExit,
    ) -> Result<Option<Pod>, Failure> {
        let budgets = budgets::covering(self.context, pod).await?;
        let _exclusive =
            if budgets.is_empty() { None } else { Some(self.pdb_status_lock.write().await) };
        if !self.dry_run(pod).await? {
            return Ok(None);
        }
        let Some(pod) = detach::detach(self.context, &pod.metadata, source, exit).await? else {
            return Ok(None);
        };
        self.account_for(&pod, budgets).await?;
        Ok(Some(pod))
    }

    /// Accounts for the pods that an interrupted run took out of their Services. Call it before any
    /// eviction.
    pub(super) async fn resume(&self) -> Result<(), Failure> {
        for saved in self.context.journal(|journal| journal.saved.clone()).values() {
            let Saved::Detached(detached) = saved else { continue };
            for pod in detach::find_all(self.context, detached).await? {
                if pod.is_active() && detach::has_left_services(&pod) {
                    let budgets =
                        budgets::covering(self.context, &detach::with_service_labels(&pod)).await?;
                    self.account_for(&pod, budgets).await?;
                }
            }
        }
        Ok(())
    }

    /// `budgets` are those that covered the pod before it lost its labels.
    async fn account_for(
        &self,
        pod: &Pod,
        budgets: Vec<PodDisruptionBudget>,
    ) -> Result<(), Failure> {
        let (kept, left): (Vec<_>, Vec<_>) =
            budgets.into_iter().partition(|budget| budget.covers(pod));
        self.still_counted.borrow_mut().insert(pod.metadata.uid.clone(), kept);
        for budget in &left {
            budgets::recount(self.context, budget).await?;
        }
        Ok(())
    }

    pub(super) fn release(&self, pod: &Pod) {
        self.still_counted.borrow_mut().remove(&pod.metadata.uid);
    }

    async fn dry_run(&self, pod: &Pod) -> Result<bool, Failure> {
        Ok(self.eviction.bypasses_budgets
            || (!self.is_budget_stale(pod)
                && eviction::is_allowed(self.context, &pod.metadata).await?))
    }

    /// Whether the pod's budget still counts another pod that has left its Services.
    fn is_budget_stale(&self, pod: &Pod) -> bool {
        let counted = self.still_counted.borrow();
        !self.eviction.bypasses_budgets
            && !counted.contains_key(&pod.metadata.uid)
            && counted.values().flatten().any(|budget| budget.covers(pod))
    }

    async fn policies(&self) -> Result<Rc<Policies>, ApiError> {
        let mut cache = self.policies.lock().await;
        match &*cache {
            Some((listed, policies)) if listed.elapsed() < POLICY_CACHE_TTL => {
                Ok(Rc::clone(policies))
            }
            _ => {
                let policies = Rc::new(Policies::list(&self.context.api).await?);
                *cache = Some((Instant::now(), Rc::clone(&policies)));
                Ok(policies)
            }
        }
    }
}
