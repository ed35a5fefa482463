//! The state of one autoscaled pool: what its provider last reported, its timers, and its status.

use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::Duration;

use jiff::Timestamp;
use refit_executor::{NodePoolProvider, ProviderError};
use refit_model::duration;
use refit_model::objects::Node;
use refit_model::pool::{
    AutoscalingLimits, InstanceType, Machine, Pool, Price, ProviderIdSet, State, instance_types,
};
use refit_planner::autoscale::{Policy, PoolAssessment};
use refit_providers::REGISTRY;
use tokio::time::{Instant, timeout};

use super::unneeded::UnneededNodes;
use super::unregistered::UnregisteredMachines;
use crate::resources::Resource;
use crate::resources::fields::{Condition, Time};
use crate::resources::node_autoscaler::{Mode, NodeAutoscalerSpec, Status};

/// How long the provider's answer is cached, normally and while nodes are added or removed.
const MAX_AGE: Duration = Duration::from_secs(30);
pub(super) const MAX_AGE_WHILE_CHANGING: Duration = Duration::from_secs(3);

/// The pool backs off if its provider is busy with other work for longer than this.
const BUSY_TIMEOUT: Duration = Duration::from_mins(1);

/// A slow provider delays the whole reconcile.
pub(super) const PROVIDER_TIMEOUT: Duration = Duration::from_secs(30);

pub(super) struct NodePoolState {
    pub resource: Rc<Resource<NodeAutoscalerSpec>>,
    /// The status that was last written.
    pub written: Status,
    pub observed: Option<Observed>,
    /// The reason and message of a false Ready condition. While it is set, the pool is left alone.
    pub not_ready: Option<(&'static str, String)>,
    pub assessment: PoolAssessment,
    pub unneeded: UnneededNodes,
    unregistered: UnregisteredMachines,
    last_scale_up: Option<Timestamp>,
    /// Until when it is not scaled up, and why.
    backoff: Option<(Timestamp, String)>,
    missing_since: Option<Timestamp>,
    busy_since: Option<Timestamp>,
    /// Nodes that were requested and have not joined are no longer expected.
    has_given_up: bool,
    /// Some of those were deleted, so that none is missing does not mean that they have joined.
    has_discarded: bool,
}

pub(super) struct Observed {
    pub pool: Pool,
    pub machines: Vec<Machine>,
    pub sizes: Vec<InstanceType>,
    /// The range that the provider keeps the count in, although it does not scale the pool itself.
    range: Option<AutoscalingLimits>,
    /// `None` once it is known to be out of date.
    at: Option<Instant>,
}

/// What came of asking the provider for more nodes.
pub(super) enum ScaleUp {
    Accepted,
    /// The provider is busy, so a later reconcile asks again.
    Postponed,
    /// The pool now backs off, with this message.
    Failed(String),
}

impl NodePoolState {
    pub(super) fn new(resource: Rc<Resource<NodeAutoscalerSpec>>) -> Self {
        let written = resource.status.clone();
        let backoff = written.backoff_until.map(|until| (until.0, "it gave no nodes".to_owned()));
        Self {
            resource,
            observed: None,
            not_ready: None,
            assessment: PoolAssessment {
                template: written.template.as_ref().map(Into::into),
                ..PoolAssessment::default()
            },
            unneeded: UnneededNodes::default(),
            unregistered: UnregisteredMachines::default(),
            has_discarded: false,
            last_scale_up: written.last_growth_time.map(|time| time.0),
            has_given_up: backoff.is_some(),
            backoff,
            missing_since: None,
            busy_since: None,
            written,
        }
    }

    pub(super) fn pool_name(&self) -> &str {
        let named = self.resource.spec.as_ref().ok().and_then(|spec| spec.pool.as_ref());
        named.unwrap_or(&self.resource.metadata.name)
    }

    /// `None` if the pool is not ready.
    pub(super) fn usable(&self) -> Option<(&NodeAutoscalerSpec, &Observed)> {
        self.resource
            .spec
            .as_ref()
            .ok()
            .zip(self.observed.as_ref())
            .filter(|_| self.not_ready.is_none())
    }

    pub(super) fn acts(&self) -> bool {
        self.assessment.refusal.is_none()
            && self.usable().is_some_and(|(spec, _)| spec.mode == Mode::Scale)
    }

    pub(super) fn is_changing(&self) -> bool {
        let is_unsettled = |observed: &Observed| {
            observed.pool.count > self.assessment.nodes
                || matches!(observed.pool.state, State::Changing(_))
        };
        !self.has_given_up
            && self
                .usable()
                .is_some_and(|(_, observed)| is_unsettled(observed) || self.busy_since.is_some())
    }

    pub(super) fn invalidate(&mut self) {
        self.observed.iter_mut().for_each(|observed| observed.at = None);
    }

    /// Reads the pool from its provider, unless the cached answer is recent.
    pub(super) async fn refresh(&mut self, cloud: &dyn NodePoolProvider) {
        let max_age = if self.is_changing() { MAX_AGE_WHILE_CHANGING } else { MAX_AGE };
        let earlier =
            self.observed.as_ref().filter(|observed| observed.pool.name == self.pool_name());
        if earlier.is_some_and(|observed| observed.at.is_some_and(|at| at.elapsed() < max_age)) {
            return;
        }
        let reply = timeout(PROVIDER_TIMEOUT, observe(cloud, self.pool_name(), earlier)).await;
        match reply.unwrap_or_else(|_| Err(ProviderError::Busy("it does not answer".to_owned()))) {
            Ok(Some(observed)) => self.observed = Some(observed),
            Ok(None) => {
                self.not_ready = Some((
                    "NoSuchPool",
                    format!("{} has no pool {}", cloud.reference(), self.pool_name()),
                ))
            }
            // Scaling up or down reads the pool again first, so a stale answer is safe here.
            Err(ProviderError::Busy(_)) if earlier.is_some() => {}
            Err(error) => self.not_ready = Some(("ProviderError", error.to_string())),
        }
    }

    pub(super) fn policy(&self, chooses_by_price: bool, now: Timestamp) -> Option<Policy> {
        let (spec, observed) = self.usable()?;
        let price = spec.hourly_price.and_then(Price::of_dollars).or(observed
            .sizes
            .iter()
            .filter_map(|size| size.price)
            .max());
        Some(Policy {
            bounds: self.bounds(spec),
            acts: spec.mode == Mode::Scale,
            may_grow: self.backoff(now).is_none() && observed.pool.state != State::Deleting,
            expects_nodes: !self.has_given_up,
            price: price.filter(|_| chooses_by_price),
            provision_timeout: spec.provision_timeout.0,
            utilization_percent: spec.scale_down.utilization_percent,
            unneeded: self.unneeded.candidates(),
            failed_drains: self.unneeded.failed_drain_nodes(),
            observed_template: self.assessment.template.clone(),
            declared_template: (&spec.template).into(),
        })
    }

    /// The spec's, as far as the pool's own range allows them.
    fn bounds(&self, spec: &NodeAutoscalerSpec) -> AutoscalingLimits {
        let range = self.observed.as_ref().and_then(|observed| observed.range);
        let [min, max] = [spec.min_nodes, spec.max_nodes]
            .map(|count| range.map_or(count, |range| count.clamp(range.min, range.max)));
        AutoscalingLimits { min, max }
    }

    /// The machines to delete, as they have had no node for longer than `provisionTimeout`.
    pub(super) fn overdue(&mut self, nodes: &[&Node], now: Timestamp) -> Vec<Machine> {
        let is_watched = self.acts() && self.assessment.missing > 0;
        let (true, Ok(spec), Some(observed)) = (is_watched, &self.resource.spec, &self.observed)
        else {
            self.unregistered = UnregisteredMachines::default();
            return Vec::new();
        };
        let mut overdue =
            self.unregistered.update(&observed.machines, nodes, spec.provision_timeout.0, now);
        // If a node of the pool matches no machine, any machine without a node may be that one.
        let unmatched = ProviderIdSet::without_node(&observed.machines, nodes).len();
        if observed.machines.len() - unmatched < self.assessment.nodes as usize {
            return Vec::new();
        }
        // Any others are on their way out already.
        overdue.truncate(self.assessment.missing as usize);
        overdue
    }

    pub(super) fn record_discard(&mut self, machines: &[Machine]) {
        self.unregistered.restart(machines);
        self.has_discarded = true;
        self.invalidate();
    }

    fn backoff(&self, now: Timestamp) -> Option<&(Timestamp, String)> {
        self.backoff.as_ref().filter(|(until, _)| now < *until)
    }

    /// Takes in the planner's assessment. Returns a message if the pool starts to back off because
    /// requested nodes have not joined.
    pub(super) fn update(
        &mut self,
        mut assessment: PoolAssessment,
        now: Timestamp,
    ) -> Option<String> {
        if let Some(reasons) = assessment.unremovable_reasons.take() {
            self.unneeded.update(reasons, now);
        }
        self.busy_since = self.busy_since.filter(|_| assessment.target_size.is_some());
        self.assessment = assessment;
        if self.assessment.missing == 0 {
            // The nodes joined late, which ends the backoff.
            let have_joined = self.has_given_up && !self.has_discarded;
            self.backoff.take_if(|_| have_joined && self.missing_since.is_some());
            (self.missing_since, self.has_given_up, self.has_discarded) = (None, false, false);
            return None;
        }
        let since = *self.missing_since.get_or_insert(now);
        let (spec, observed) = self.usable().filter(|_| !self.has_given_up)?;
        let why = match &observed.pool.state {
            State::Short(why) | State::Failed(why) if observed.at.is_some() => why.clone(),
            _ if since + spec.provision_timeout.0 < now => format!(
                "its nodes did not join within {}",
                duration::show(spec.provision_timeout.0)
            ),
            _ => return None,
        };
        self.has_given_up = true;
        Some(self.back_off(why, now))
    }

    /// Asks the provider for `count` nodes.
    pub(super) async fn scale_up(
        &mut self,
        cloud: &dyn NodePoolProvider,
        count: u32,
        now: Timestamp,
    ) -> ScaleUp {
        let Some(Observed { pool, at, .. }) = &mut self.observed else { return ScaleUp::Postponed };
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
                (self.last_scale_up, self.missing_since, self.busy_since, self.has_given_up) =
                    (Some(now), Some(now), None, false);
                ScaleUp::Accepted
            }
            // It may be busy with our own earlier scale-up, which is worth waiting for.
            Err(ProviderError::Busy(_))
                if now < *self.busy_since.get_or_insert(now) + BUSY_TIMEOUT
                    || self.assessment.upcoming > 0 =>
            {
                ScaleUp::Postponed
            }
            Err(error) => ScaleUp::Failed(self.back_off(error.to_string(), now)),
        }
    }

    fn back_off(&mut self, why: String, now: Timestamp) -> String {
        let until = now + self.resource.spec.as_ref().map_or(Duration::ZERO, |spec| spec.backoff.0);
        let message = format!("Other pools are tried until {until}: {why}");
        (self.backoff, self.busy_since) = (Some((until, why)), None);
        message
    }

    /// The reason and message, if no node of the pool may be removed now.
    pub(super) fn scale_down_blocker(&self, now: Timestamp) -> Option<(&'static str, String)> {
        let (spec, observed) = self.usable()?;
        let rest = self
            .last_scale_up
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
            None if self.assessment.upcoming > 0
                || matches!(observed.pool.state, State::Changing(_) | State::Deleting) =>
            {
                ("PoolChanging", "its provider is at work on the pool".to_owned())
            }
            None => return None,
        })
    }

    /// `leaving` has the nodes that are being removed, each with the operation.
    pub(super) fn status(&self, leaving: &BTreeMap<String, String>, now: Timestamp) -> Status {
        let (assessment, earlier, spec) =
            (&self.assessment, &self.written.conditions, self.resource.spec.as_ref().ok());
        let ready =
            |holds, reason, message| Condition::new(earlier, "Ready", holds, reason, message);
        let ready = match (&self.not_ready, &assessment.refusal) {
            (Some((reason, message)), _) => ready(false, reason, message),
            _ if spec.is_some_and(|spec| spec.mode == Mode::Report) => ready(true, "Reporting", ""),
            (None, Some(refusal)) => ready(false, refusal.code.into(), &refusal.message),
            (None, None) => ready(true, "Scaling", ""),
        };
        let expected = assessment
            .target_size
            .unwrap_or(assessment.nodes + if self.has_given_up { 0 } else { assessment.missing });
        let can_grow =
            |holds, reason, message| Condition::new(earlier, "CanGrow", holds, reason, message);
        let can_grow = match self.backoff(now) {
            Some((_, why)) => can_grow(false, "BackingOff", why),
            None if spec.is_some_and(|spec| expected >= spec.max_nodes) => {
                can_grow(false, "AtMaximum", "")
            }
            None if spec.is_some_and(|spec| expected >= self.bounds(spec).max) => {
                can_grow(false, "AtMaximum", "the node group's own maximum is below maxNodes")
            }
            None => can_grow(true, "BelowMaximum", ""),
        };
        let unneeded = self.unneeded.candidates().len().try_into().unwrap_or(u32::MAX);
        Status {
            observed_generation: self.resource.metadata.generation,
            conditions: vec![ready, can_grow],
            ready_nodes: assessment.ready,
            wanted_nodes: expected.saturating_sub(if assessment.target_size.is_some() {
                0
            } else {
                unneeded
            }),
            nodes: self
                .usable()
                .map(|(spec, _)| {
                    let fresh = self.unneeded.statuses(
                        &spec.scale_down,
                        self.scale_down_blocker(now).as_ref(),
                        leaving,
                        now,
                    );
                    // A new leader keeps the stored reasons until it has assessed the nodes.
                    if fresh.is_empty() && assessment.nodes > 0 {
                        self.written.nodes.clone()
                    } else {
                        fresh
                    }
                })
                .unwrap_or_default(),
            last_growth_time: self.last_scale_up.map(Time),
            backoff_until: self.backoff(now).map(|(until, _)| Time(*until)),
            template: assessment.template.clone().map(Into::into),
        }
    }
}

async fn observe(
    cloud: &dyn NodePoolProvider,
    name: &str,
    earlier: Option<&Observed>,
) -> Result<Option<Observed>, ProviderError> {
    let Some(pool) = cloud.pool(name).await? else { return Ok(None) };
    let sizes = if let Some(observed) = earlier.filter(|observed| observed.pool.size == pool.size) {
        observed.sizes.clone()
    } else {
        // The instance types are needed only for a pool that has never had a node.
        let names: Vec<String> = instance_types(&pool.size).map(str::to_owned).collect();
        cloud.sizes(&pool, &names).await.unwrap_or_default()
    };
    let is_bounded = REGISTRY.rules(Some(cloud.reference().provider())).bounds_every_pool();
    Ok(Some(Observed {
        machines: cloud.machines(name).await?,
        range: pool.settings.bounds.filter(|bounds| is_bounded && bounds.is_range()),
        pool,
        sizes,
        at: Some(Instant::now()),
    }))
}

#[cfg(test)]
mod tests {
    use refit_model::objects::{Meta, parse};
    use serde_json::json;

    use super::*;

    fn minute(number: u64) -> Timestamp {
        Timestamp::UNIX_EPOCH + Duration::from_mins(number)
    }

    /// A new leader's state for a pool with the default timeouts and this stored status.
    fn pool(status: Status, state: State) -> NodePoolState {
        let spec = Ok(parse(&json!({"minNodes": 0, "maxNodes": 5})).unwrap());
        let pool = Pool { count: 3, state, ..Pool::default() };
        let observed = Observed {
            pool,
            machines: Vec::new(),
            sizes: Vec::new(),
            range: None,
            at: Some(Instant::now()),
        };
        let resource = Resource { metadata: Meta::default(), spec, status };
        NodePoolState { observed: Some(observed), ..NodePoolState::new(resource.into()) }
    }

    fn missing(missing: u32) -> PoolAssessment {
        PoolAssessment { nodes: 3 - missing, missing, ..PoolAssessment::default() }
    }

    fn may_grow(state: &NodePoolState, now: Timestamp) -> bool {
        state.policy(false, now).unwrap().may_grow
    }

    #[test]
    fn nodes_that_do_not_join_in_time_start_one_backoff() {
        let mut state = pool(Status::default(), State::default());
        assert_eq!(state.update(missing(2), minute(0)), None);
        assert_eq!(state.update(missing(2), minute(15)), None);
        assert_eq!(state.status(&BTreeMap::new(), minute(15)).wanted_nodes, 3);

        let message = state.update(missing(2), minute(16)).unwrap();
        assert!(message.ends_with("its nodes did not join within 15m"), "{message}");
        assert_eq!(state.status(&BTreeMap::new(), minute(16)).wanted_nodes, 1);
        assert_eq!(state.update(missing(2), minute(17)), None);
        assert_eq!([20, 21].map(|now| may_grow(&state, minute(now))), [false, true]);
    }

    #[test]
    fn a_provider_failure_backs_off_at_once_until_the_nodes_join() {
        let mut state = pool(Status::default(), State::Failed("no capacity".to_owned()));
        assert!(state.update(missing(1), minute(0)).unwrap().ends_with("no capacity"));
        assert!(!may_grow(&state, minute(1)));
        state.update(missing(0), minute(1));
        assert!(may_grow(&state, minute(1)));
    }

    #[test]
    fn a_backoff_outlasts_the_deletion_of_the_machines_that_caused_it() {
        let mut state = pool(Status::default(), State::Failed("they did not join".to_owned()));
        state.update(missing(1), minute(0));
        state.record_discard(&[]);
        state.update(missing(0), minute(1));
        assert_eq!([4, 5].map(|now| may_grow(&state, minute(now))), [false, true]);
    }

    #[test]
    fn a_node_groups_own_range_narrows_the_specs() {
        let mut state = pool(Status::default(), State::default());
        let range = AutoscalingLimits { min: 1, max: 3 };
        state.observed.as_mut().unwrap().range = Some(range);
        state.update(missing(0), minute(0));
        assert_eq!(state.policy(false, minute(0)).unwrap().bounds, range);
        let can_grow = json!(state.status(&BTreeMap::new(), minute(0)).conditions[1]);
        assert_eq!(can_grow["message"], "the node group's own maximum is below maxNodes");
    }

    #[test]
    fn no_machine_is_deleted_while_a_node_matches_none() {
        let overdue = |second_node: &str| {
            let mut state = pool(Status::default(), State::default());
            let machine = |name: &str| Machine {
                name: name.to_owned(),
                node: String::new(),
                provider_id: None,
            };
            state.observed.as_mut().unwrap().machines = ["a", "b", "c"].map(machine).into();
            state.update(missing(1), minute(0));
            let node =
                |name: &str| -> Node { parse(&json!({"metadata": {"name": name}})).unwrap() };
            let (first, second) = (node("a"), node(second_node));
            state.overdue(&[&first, &second], minute(0));
            let found = state.overdue(&[&first, &second], minute(16));
            found.into_iter().map(|machine| machine.name).collect::<Vec<_>>()
        };
        assert_eq!(overdue("b"), ["c"]);
        assert_eq!(overdue("renamed"), [""; 0]);
    }

    #[test]
    fn a_stale_provider_failure_starts_no_backoff() {
        let mut state = pool(Status::default(), State::Failed("no capacity".to_owned()));
        state.invalidate();
        assert_eq!(state.update(missing(1), minute(0)), None);
    }

    #[test]
    fn a_new_leader_keeps_the_timers_in_the_status() {
        let stored = Status {
            last_growth_time: Some(Time(minute(0))),
            backoff_until: Some(Time(minute(5))),
            ..Status::default()
        };
        let mut state = pool(stored, State::default());
        state.update(missing(0), minute(1));
        assert_eq!([4, 5].map(|now| may_grow(&state, minute(now))), [false, true]);
        let blocker = |now| state.scale_down_blocker(minute(now)).map(|(reason, _)| reason);
        assert_eq!([9, 10].map(blocker), [Some("RecentlyGrown"), None]);
    }
}
