//! Whether a cloud's quotas and subnets have room for more nodes.

use refit_model::Code;
use refit_model::objects::Node;
use refit_model::plan::Finding;
use refit_model::pool::{CloudLimit, Pool, REGION, ZONE, finding};
use refit_model::snapshot::Snapshot;

use super::Inventory;

/// What nodes of one size take from the cloud's limits, and what the pool's present nodes give back.
pub(super) struct Headroom<'a> {
    pool: &'a Pool,
    limits: Vec<Limit<'a>>,
}

struct Limit<'a> {
    limit: &'a CloudLimit,
    /// As nodes are labelled.
    zone: Option<String>,
    per_new_node: u64,
    per_old_node: u64,
}

/// The limit that runs out first.
pub(super) struct Shortage<'a> {
    limit: &'a CloudLimit,
    needed: u64,
    free: u64,
}

impl<'a> Headroom<'a> {
    /// For `count` nodes of `size` in a pool like this one, to which that many `pods` move.
    pub(super) fn new(
        snapshot: &Snapshot,
        inventory: &'a Inventory,
        pool: &'a Pool,
        (size, count): (&str, u32),
        pods: u64,
    ) -> Self {
        let region = snapshot.nodes.values().find_map(|node| node.metadata.label(REGION));
        // Of several instance types, a new node may have the largest and an old one the smallest.
        let limits = inventory.limits.iter().map(|limit| Limit {
            limit,
            zone: limit.zone.as_ref().map(|zone| inventory.rules().zone_label(zone, region)),
            per_new_node: limit.per_node_of(size).max().unwrap_or(0)
                + limit.per_pod * pods.div_ceil(count.max(1).into()),
            per_old_node: limit.per_node_of(&pool.size).min().unwrap_or(0)
                + limit.per_pod * (pods / u64::from(pool.count.max(1))),
        });
        Self { pool, limits: limits.collect() }
    }

    /// `None` if there is room for `count` new nodes once the `removed` old ones are gone.
    pub(super) fn shortage(&self, count: u32, removed: &[&Node]) -> Option<Shortage<'a>> {
        self.limits.iter().find_map(|limit| {
            let zone = limit.zone.as_deref();
            // Which zones get the odd nodes is up to the provider.
            let zones = zone.map_or(1, |_| self.pool.zones.len().max(1) as u64);
            let needed = limit.per_new_node * u64::from(count).div_ceil(zones);
            let freed =
                removed.iter().filter(|it| zone.is_none() || it.metadata.label(ZONE) == zone);
            let free = limit.limit.free.saturating_add(limit.per_old_node * freed.count() as u64);
            (needed > free).then_some(Shortage { limit: limit.limit, needed, free })
        })
    }
}

impl Shortage<'_> {
    /// Like `16 vCPUs of quota cores, which has 4 free`.
    pub(super) fn describe(&self) -> String {
        let Self { limit: CloudLimit { name, unit, .. }, needed, free } = self;
        format!("{needed} {unit} of {name}, which has {free} free")
    }

    /// `subject` is followed by what is needed.
    pub(super) fn blocker(&self, pool: &str, subject: &str) -> Finding {
        finding(pool, Code::CloudLimit, format!("{subject} {}", self.describe())).fix(self.fix())
    }

    pub(super) fn fix(&self) -> &str {
        if self.limit.fix.is_empty() { "ask its provider for more" } else { &self.limit.fix }
    }
}
