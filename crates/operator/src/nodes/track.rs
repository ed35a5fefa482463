//! One autoscaled pool over time: what its provider last said, its clocks, and its status.

use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::Duration;

use jiff::Timestamp;
use refit_executor::{NodePoolProvider, ProviderError};
use refit_model::duration;
use refit_model::pool::{AutoscalingLimits, InstanceType, Machine, Pool, Price, State};
use refit_planner::autoscale::{Policy, PoolAssessment};
use tokio::time::{Instant, timeout};

use super::tenure::Tenure;
use crate::resources::Resource;
use crate::resources::fields::{Condition, Time};
use crate::resources::node_autoscaler::{Mode, NodeAutoscalerSpec, Status};

/// How old the provider's word may be: at rest, and while nodes come or go.
const FRESH_FOR: Duration = Duration::from_secs(30);
pub(super) const FRESH_WHILE_CHANGING: Duration = Duration::from_secs(3);

/// A provider that is busy with something else for longer counts as having no nodes to give.
const PATIENCE_WHEN_BUSY: Duration = Duration::from_mins(1);

/// The other pools wait meanwhile.
const PATIENCE_WHEN_ASKING: Duration = Duration::from_secs(30);

pub(super) struct Track {
    pub resource: Rc<Resource<NodeAutoscalerSpec>>,
    /// As it is stored.
    pub written: Status,
    pub seen: Option<Seen>,
    /// The reason and the message, if the pool is left alone.
    pub obstacle: Option<(&'static str, String)>,
    pub outlook: PoolAssessment,
    pub tenure: Tenure,
    last_growth: Option<Timestamp>,
    /// Until when it gets no order, and why.
    backoff: Option<(Timestamp, String)>,
    short_since: Option<Timestamp>,
    busy_since: Option<Timestamp>,
    /// The nodes that are missing are no longer counted on.
    has_given_up: bool,
}

pub(super) struct Seen {
    pub pool: Pool,
    pub machines: Vec<Machine>,
    pub size: Option<InstanceType>,
    /// `None` once it is known to be out of date.
    at: Option<Instant>,
}

impl Track {
    pub(super) fn new(resource: Rc<Resource<NodeAutoscalerSpec>>) -> Self {
        let written = resource.status.clone();
        let backoff = written.backoff_until.map(|until| (until.0, "it gave no nodes".to_owned()));
        Self {
            resource,
            seen: None,
            obstacle: None,
            outlook: PoolAssessment {
                template: written.template.as_ref().map(Into::into),
                ..PoolAssessment::default()
            },
            tenure: Tenure::default(),
            last_growth: written.last_growth_time.map(|time| time.0),
            has_given_up: backoff.is_some(),
            backoff,
            short_since: None,
            busy_since: None,
            written,
        }
    }

    pub(super) fn pool_name(&self) -> &str {
        let named = self.resource.spec.as_ref().ok().and_then(|spec| spec.pool.as_ref());
        named.unwrap_or(&self.resource.metadata.name)
    }

    /// Both are there unless something is in the way.
    pub(super) fn usable(&self) -> Option<(&NodeAutoscalerSpec, &Seen)> {
        self.resource.spec.as_ref().ok().zip(self.seen.as_ref()).filter(|_| self.obstacle.is_none())
    }

    pub(super) fn acts(&self) -> bool {
        self.outlook.refusal.is_none()
            && self.usable().is_some_and(|(spec, _)| spec.mode == Mode::Scale)
    }

    pub(super) fn is_changing(&self) -> bool {
        let is_unsettled = |seen: &Seen| {
            seen.pool.count > self.outlook.nodes || matches!(seen.pool.state, State::Changing(_))
        };
        !self.has_given_up
            && self
                .usable()
                .is_some_and(|(_, seen)| is_unsettled(seen) || self.busy_since.is_some())
    }

    pub(super) fn expire(&mut self) {
        self.seen.iter_mut().for_each(|seen| seen.at = None);
    }

    /// Asks the provider, unless it has just been asked.
    pub(super) async fn look(&mut self, cloud: &dyn NodePoolProvider) {
        let fresh_for = if self.is_changing() { FRESH_WHILE_CHANGING } else { FRESH_FOR };
        let earlier = self.seen.as_ref().filter(|seen| seen.pool.name == self.pool_name());
        if earlier.is_some_and(|seen| seen.at.is_some_and(|at| at.elapsed() < fresh_for)) {
            return;
        }
        let asked = timeout(PATIENCE_WHEN_ASKING, ask(cloud, self.pool_name(), earlier)).await;
        match asked.unwrap_or_else(|_| Err(ProviderError::Busy("it does not answer".to_owned()))) {
            Ok(Some(seen)) => self.seen = Some(seen),
            Ok(None) => {
                self.obstacle = Some((
                    "NoSuchPool",
                    format!("{} has no pool {}", cloud.reference(), self.pool_name()),
                ))
            }
            // Nothing is ordered or removed without a fresh look, so the old one will do meanwhile.
            Err(ProviderError::Busy(_)) if earlier.is_some() => {}
            Err(error) => self.obstacle = Some(("ProviderError", error.to_string())),
        }
    }

    pub(super) fn policy(&self, chooses_by_price: bool, now: Timestamp) -> Option<Policy> {
        let (spec, seen) = self.usable()?;
        let price = spec
            .hourly_price
            .and_then(Price::of_dollars)
            .or(seen.size.as_ref().and_then(|size| size.price));
        Some(Policy {
            bounds: AutoscalingLimits { min: spec.min_nodes, max: spec.max_nodes },
            acts: spec.mode == Mode::Scale,
            may_grow: self.backoff(now).is_none() && seen.pool.state != State::Deleting,
            expects_nodes: !self.has_given_up,
            price: price.filter(|_| chooses_by_price),
            provision_timeout: spec.provision_timeout.0,
            utilization_percent: spec.scale_down.utilization_percent,
            unneeded: self.tenure.unneeded(),
            failed_drains: self.tenure.set_back_nodes(),
            observed_template: self.outlook.template.clone(),
            declared_template: (&spec.template).into(),
        })
    }

    fn backoff(&self, now: Timestamp) -> Option<&(Timestamp, String)> {
        self.backoff.as_ref().filter(|(until, _)| now < *until)
    }

    /// Takes in a round's result. Returns why, if the pool's missing nodes are now given up on.
    pub(super) fn learn(&mut self, mut outlook: PoolAssessment, now: Timestamp) -> Option<String> {
        outlook
            .unremovable_reasons
            .take()
            .into_iter()
            .for_each(|verdicts| self.tenure.learn(verdicts, now));
        self.busy_since = self.busy_since.filter(|_| outlook.target_size.is_some());
        self.outlook = outlook;
        if self.outlook.missing == 0 {
            // They came after all.
            self.backoff.take_if(|_| self.has_given_up && self.short_since.is_some());
            (self.short_since, self.has_given_up) = (None, false);
            return None;
        }
        let since = *self.short_since.get_or_insert(now);
        let (spec, seen) = self.usable().filter(|_| !self.has_given_up)?;
        let why = match &seen.pool.state {
            State::Short(why) | State::Failed(why) if seen.at.is_some() => why.clone(),
            _ if since + spec.provision_timeout.0 < now => format!(
                "its nodes did not join within {}",
                duration::show(spec.provision_timeout.0)
            ),
            _ => return None,
        };
        self.has_given_up = true;
        Some(self.back_off(why, now))
    }

    /// Asks the provider for that count. Returns whether it took the order, or why the pool now backs off.
    pub(super) async fn order(
        &mut self,
        cloud: &dyn NodePoolProvider,
        count: u32,
        now: Timestamp,
    ) -> Result<bool, String> {
        let Some(Seen { pool, at, .. }) = &mut self.seen else { return Ok(false) };
        let ordered = match cloud.pool(&pool.name).await {
            Ok(Some(fresh)) if (fresh.count, fresh.settings) == (pool.count, pool.settings) => {
                cloud.grow(&pool.name, count).await
            }
            Ok(_) => Err(ProviderError::Busy("it has changed since it was last read".to_owned())),
            Err(error) => Err(error),
        };
        *at = None;
        match ordered {
            Ok(()) => {
                pool.count = count;
                (self.last_growth, self.short_since, self.busy_since, self.has_given_up) =
                    (Some(now), Some(now), None, false);
                Ok(true)
            }
            // Its own earlier order is worth waiting for.
            Err(ProviderError::Busy(_))
                if now < *self.busy_since.get_or_insert(now) + PATIENCE_WHEN_BUSY
                    || self.outlook.upcoming > 0 =>
            {
                Ok(false)
            }
            Err(error) => Err(self.back_off(error.to_string(), now)),
        }
    }

    fn back_off(&mut self, why: String, now: Timestamp) -> String {
        let until = now + self.resource.spec.as_ref().map_or(Duration::ZERO, |spec| spec.backoff.0);
        let message = format!("Other pools are tried until {until}: {why}");
        (self.backoff, self.busy_since) = (Some((until, why)), None);
        message
    }

    /// Why no node may go now, whichever it is.
    pub(super) fn pause(&self, now: Timestamp) -> Option<(&'static str, String)> {
        let (spec, seen) = self.usable()?;
        let rest = self
            .last_growth
            .map(|then| then + spec.scale_down.delay_after_growth.0)
            .filter(|until| now < *until);
        Some(match rest {
            _ if !self.acts() => (
                "WouldBeRemoved",
                "it is not needed, but refit only reports on this pool".to_owned(),
            ),
            _ if spec.scale_down.max_nodes_at_once.of(1) == 0 => {
                ("ScaleDownDisabled", "spec.scaleDown.maxNodesAtOnce is 0".to_owned())
            }
            Some(until) => {
                ("RecentlyGrown", format!("the pool has just grown, so it stays until {until}"))
            }
            None if self.outlook.upcoming > 0
                || matches!(seen.pool.state, State::Changing(_) | State::Deleting) =>
            {
                ("PoolChanging", "its provider is at work on the pool".to_owned())
            }
            None => return None,
        })
    }

    /// `leaving` has the nodes that are being removed, each with the operation.
    pub(super) fn status(&self, leaving: &BTreeMap<String, String>, now: Timestamp) -> Status {
        let (outlook, earlier, spec) =
            (&self.outlook, &self.written.conditions, self.resource.spec.as_ref().ok());
        let ready =
            |holds, reason, message| Condition::new(earlier, "Ready", holds, reason, message);
        let ready = match (&self.obstacle, &outlook.refusal) {
            (Some((reason, message)), _) => ready(false, reason, message),
            _ if spec.is_some_and(|spec| spec.mode == Mode::Report) => ready(true, "Reporting", ""),
            (None, Some(refusal)) => ready(false, refusal.code.into(), &refusal.message),
            (None, None) => ready(true, "Scaling", ""),
        };
        let expected = outlook
            .target_size
            .unwrap_or(outlook.nodes + if self.has_given_up { 0 } else { outlook.missing });
        let can_grow =
            |holds, reason, message| Condition::new(earlier, "CanGrow", holds, reason, message);
        let can_grow = match self.backoff(now) {
            Some((_, why)) => can_grow(false, "BackingOff", why),
            None if spec.is_some_and(|spec| expected >= spec.max_nodes) => {
                can_grow(false, "AtMaximum", "")
            }
            None => can_grow(true, "BelowMaximum", ""),
        };
        let unneeded = self.tenure.unneeded().len().try_into().unwrap_or(u32::MAX);
        Status {
            observed_generation: self.resource.metadata.generation,
            conditions: vec![ready, can_grow],
            ready_nodes: outlook.ready,
            wanted_nodes: expected.saturating_sub(if outlook.target_size.is_some() {
                0
            } else {
                unneeded
            }),
            nodes: self
                .usable()
                .map(|(spec, _)| {
                    let fresh = self.tenure.statuses(
                        &spec.scale_down,
                        self.pause(now).as_ref(),
                        leaving,
                        now,
                    );
                    // A new leader may have yet to judge them.
                    if fresh.is_empty() && outlook.nodes > 0 {
                        self.written.nodes.clone()
                    } else {
                        fresh
                    }
                })
                .unwrap_or_default(),
            last_growth_time: self.last_growth.map(Time),
            backoff_until: self.backoff(now).map(|(until, _)| Time(*until)),
            template: outlook.template.clone().map(Into::into),
        }
    }
}

async fn ask(
    cloud: &dyn NodePoolProvider,
    name: &str,
    earlier: Option<&Seen>,
) -> Result<Option<Seen>, ProviderError> {
    let Some(pool) = cloud.pool(name).await? else { return Ok(None) };
    let size = match earlier.filter(|seen| seen.pool.size == pool.size) {
        Some(seen) => seen.size.clone(),
        // A pool that has had a node can do without.
        None => {
            cloud.sizes(&pool, std::slice::from_ref(&pool.size)).await.unwrap_or_default().pop()
        }
    };
    Ok(Some(Seen { machines: cloud.machines(name).await?, pool, size, at: Some(Instant::now()) }))
}
