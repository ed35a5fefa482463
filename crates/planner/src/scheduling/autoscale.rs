//! The autoscaler that a simulation is to assume, and the nodes that it could add.

use std::collections::{BTreeMap, BTreeSet};

use refit_engine::Engine;
use refit_model::pool::{AutoscalingLimits, pool_of};
use refit_model::snapshot::Snapshot;
use refit_model::words;

use super::error::InputError;
use crate::drain::AutoscalerRules;
use crate::node_template::{self, NewNode};

/// Applies if no pool has been given limits. No provider's pool is larger.
const DEFAULT_LIMITS: AutoscalingLimits = AutoscalingLimits { min: 1, max: 1000 };

/// The number of nodes in each pool.
pub(super) type PoolSizes = BTreeMap<String, usize>;

pub struct Autoscaling {
    /// By pool. If there are any, the other pools are not autoscaled.
    pub bounds: BTreeMap<String, AutoscalingLimits>,
    pub rules: AutoscalerRules,
}

impl Autoscaling {
    /// A pool that is not autoscaled can neither gain nor lose.
    pub(super) fn bounds(&self, pool: &str) -> AutoscalingLimits {
        let otherwise = if self.bounds.is_empty() {
            DEFAULT_LIMITS
        } else {
            AutoscalingLimits { min: u32::MAX, max: 0 }
        };
        self.bounds.get(pool).copied().unwrap_or(otherwise)
    }

    pub(super) fn pool_sizes(&self, engine: &Engine) -> PoolSizes {
        let (label, mut sizes) = (self.rules.pool_label.as_deref(), PoolSizes::new());
        for node in engine.nodes() {
            *sizes.entry(pool_of(engine.node(node), label).to_owned()).or_default() += 1;
        }
        sizes
    }

    /// How many nodes the pool may gain.
    pub(super) fn allowance(&self, sizes: &PoolSizes, pool: &str) -> usize {
        (self.bounds(pool).max as usize).saturating_sub(sizes.get(pool).copied().unwrap_or(0))
    }

    /// Adds the nodes that pools lack for their minimum. A pool with no node has none to copy.
    pub(super) fn reach_minimums(
        &self,
        snapshot: &mut Snapshot,
        label: Option<&str>,
        removed: &BTreeSet<String>,
    ) -> Result<Vec<NewNode>, InputError> {
        let mut added = Vec::new();
        for (pool, bounds) in &self.bounds {
            let members = || snapshot.nodes.values().filter(|node| pool_of(node, label) == pool);
            if members().next().is_some() {
                let staying =
                    members().filter(|node| !removed.contains(&node.metadata.name)).count();
                let lacking = (bounds.min as usize).saturating_sub(staying);
                added.extend(node_template::add_to_pool(snapshot, pool, lacking, label, removed)?);
            }
        }
        Ok(added)
    }

    /// Adds up to `most` scale-up candidates for each zone of each pool, as all the pods may need
    /// the same zone.
    pub(super) fn add_candidate_nodes(
        &self,
        snapshot: &mut Snapshot,
        label: Option<&str>,
        removed: &BTreeSet<String>,
        most: usize,
    ) -> Result<Vec<NewNode>, InputError> {
        let pools: BTreeSet<String> =
            snapshot.nodes.values().map(|node| pool_of(node, label).to_owned()).collect();
        if let Some(pool) = self.bounds.keys().find(|pool| !pools.contains(*pool)) {
            let hint = words::suggestion(pool, pools.iter().map(String::as_str));
            return Err(InputError::EmptyPool { pool: pool.clone(), hint });
        }
        let mut candidates = Vec::new();
        for pool in &pools {
            let each = most.min(self.bounds(pool).max as usize);
            candidates
                .extend(node_template::add_to_each_zone(snapshot, pool, each, label, removed));
        }
        Ok(candidates)
    }
}
