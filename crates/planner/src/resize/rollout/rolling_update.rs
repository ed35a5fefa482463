//! Models `maxSurge` and `maxUnavailable`: when a controller creates a new pod and deletes an old
//! one.

use refit_model::objects::Workload;
use refit_model::workload::RolloutStrategy;
use serde_json::Value;

/// Places and removes a rollout's pods. Old and new pods are each numbered in rollout order.
pub(super) trait PodPlacer {
    /// Whether the new pod found a node.
    fn place(&mut self, new: usize) -> bool;
    fn remove(&mut self, old: usize);
}

#[derive(Clone, Copy)]
pub(super) struct RollingUpdate {
    replicas: usize,
    /// How many pods may exist beyond the desired number.
    surge: usize,
    unavailable: usize,
}

/// How many pods a rollout of that many replicas may have beyond them.
pub fn surge(workload: &Workload, replicas: usize) -> usize {
    RollingUpdate::of(workload, replicas).surge
}

impl RollingUpdate {
    pub(super) fn of(workload: &Workload, replicas: usize) -> Self {
        let amount = |value: &Value, default_percent: usize, round_up: bool| {
            let percent = value
                .as_str()
                .and_then(|text| text.trim_end_matches('%').parse().ok())
                .unwrap_or(default_percent);
            let share =
                replicas.saturating_mul(percent).saturating_add(if round_up { 99 } else { 0 })
                    / 100;
            value.as_u64().and_then(|count| count.try_into().ok()).unwrap_or(share).min(replicas)
        };
        let (surge, unavailable) = match workload.rollouts.strategy {
            RolloutStrategy::Surge if workload.is_recreate() => (0, replicas),
            RolloutStrategy::Surge => {
                let limits = &workload.spec.strategy["rollingUpdate"];
                (
                    amount(&limits["maxSurge"], 25, true),
                    amount(&limits["maxUnavailable"], 25, false),
                )
            }
            RolloutStrategy::PerNode => {
                let limits = &workload.spec.update_strategy["rollingUpdate"];
                (amount(&limits["maxSurge"], 0, true).min(1), 0)
            }
            RolloutStrategy::Ordered if workload.spec.update_strategy["type"] == "Recreate" => {
                (0, replicas)
            }
            // The API server keeps this field only where the controller obeys it.
            RolloutStrategy::Ordered => {
                let limits = &workload.spec.update_strategy["rollingUpdate"];
                (0, amount(&limits["maxUnavailable"], 0, false))
            }
        };
        Self {
            replicas,
            surge,
            unavailable: if surge == 0 { unavailable.max(1) } else { unavailable },
        }
    }

    /// Whether every old pod may stop before a new one is ready.
    pub(super) fn may_stop_all(self) -> bool {
        self.replicas > 0 && self.unavailable >= self.replicas
    }

    /// Whether no old pod may go before a new one is ready.
    pub(super) fn must_surge(self) -> bool {
        self.unavailable == 0
    }

    /// New pods become ready all at once, or `one_by_one`. The error is how many had been placed
    /// when it stuck.
    pub(super) fn run(self, placer: &mut impl PodPlacer, one_by_one: bool) -> Result<(), usize> {
        let Self { replicas, surge, unavailable } = self;
        let (mut removed, mut created, mut waiting) = (0, 0, Vec::new());
        loop {
            let before = (removed, created, waiting.len());
            let may_exist = replicas.min(removed + surge);
            waiting.extend(created..may_exist);
            created = may_exist;
            waiting.retain(|new| !placer.place(*new));

            let running = created - waiting.len();
            let may_be_gone = replicas.min(running + unavailable).min(if one_by_one {
                removed + 1
            } else {
                replicas
            });
            (removed..may_be_gone).for_each(|old| placer.remove(old));
            removed = may_be_gone;
            if (running, removed) == (replicas, replicas) {
                return Ok(());
            } else if (removed, created, waiting.len()) == before {
                return Err(running);
            }
        }
    }
}
