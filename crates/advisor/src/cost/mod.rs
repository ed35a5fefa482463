//! What the nodes cost, and which namespaces and workloads that is for.

mod bill;

pub(crate) use bill::Bill;

use std::cmp::Reverse;
use std::collections::BTreeSet;

use refit_model::Quantity;
use refit_model::plan::Verdict;
use refit_model::pool::Price;
use refit_model::snapshot::Snapshot;
use refit_planner::pool::Inventory;
use refit_planner::scheduling::Cluster;
use serde::Serialize;

use crate::nodes::{self, NodeAdvice, NodesError, Request, Totals};

/// All money is at list prices.
#[derive(Debug, Clone, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Costs {
    pub now: Totals,
    /// With the advised requests, on the fewest nodes of today's sizes.
    pub resized: Totals,
    /// With the advised requests, on the pools of `nodes`.
    pub best: Totals,
    /// The dearest first. With `idle`, they add up to `now` and to `best`.
    pub namespaces: Vec<NamespaceCost>,
    /// What no pod requests.
    pub idle: Shares,
    /// `None` unless every present node has a price.
    pub rates: Option<Rates>,
    pub nodes: NodeAdvice,
}

/// A namespace's requests, those of its DaemonSets included.
#[derive(Debug, Clone, Serialize)]
pub struct NamespaceCost {
    pub namespace: String,
    #[serde(flatten)]
    pub shares: Shares,
}

#[derive(Debug, Clone, Copy, Default, Serialize)]
pub struct Shares {
    pub now: Share,
    pub best: Share,
}

/// A part of the nodes.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize)]
pub struct Share {
    pub cpu: Quantity,
    pub memory: Quantity,
    /// In US dollars for an hour.
    pub hourly: Option<Price>,
}

/// What today's nodes cost for an hour, in US dollars for what they can allocate.
#[derive(Debug, Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Rates {
    pub per_core: f64,
    pub per_gibibyte: f64,
}

/// Clouds charge about as much for a core as for this many GiB.
const GIBIBYTES_PER_CORE: f64 = 7.5;

/// `resized` is the cluster of `today` with the advised requests.
pub fn costs(
    today: &Snapshot,
    resized: &Cluster,
    inventory: &Inventory,
    request: &Request,
) -> Result<Costs, NodesError> {
    let mut best = nodes::advise_with_bills(resized, inventory, request, today)?;
    let mut on_present_sizes = best.0.after;
    if best.0.pools.iter().any(|pool| pool.change.has_new_size()) {
        let request = Request { keeps_sizes: true, ..request.clone() };
        let plain = nodes::advise_with_bills(resized, inventory, &request, today)?;
        on_present_sizes = plain.0.after;
        // The search is not exhaustive, so the narrower one may have done better.
        let prices = on_present_sizes.hourly.zip(best.0.after.hourly);
        if plain.0.verdict == Verdict::Works && prices.is_some_and(|(plain, best)| plain <= best) {
            best = plain;
        }
    }
    let (nodes, [now, after]) = best;
    let names: BTreeSet<&str> = now.namespaces().chain(after.namespaces()).collect();
    let [is_priced_now, is_priced_after] =
        [nodes.before, nodes.after].map(|it| it.hourly.is_some());
    let mut namespaces: Vec<NamespaceCost> = (names.into_iter())
        .map(|name| NamespaceCost {
            namespace: name.to_owned(),
            shares: Shares {
                now: now.share_of(name, is_priced_now),
                best: after.share_of(name, is_priced_after),
            },
        })
        .collect();
    namespaces.sort_by_key(|it| Reverse((it.shares.now.hourly, it.shares.now.cpu)));
    Ok(Costs {
        now: nodes.before,
        resized: on_present_sizes,
        best: nodes.after,
        namespaces,
        idle: Shares { now: now.idle(nodes.before), best: after.idle(nodes.after) },
        rates: now
            .per_core()
            .filter(|_| is_priced_now)
            .map(|per_core| Rates { per_core, per_gibibyte: per_core / GIBIBYTES_PER_CORE }),
        nodes,
    })
}

impl Rates {
    /// US dollars a month for these requests. Negative amounts give a negative result.
    pub fn monthly(self, cpu: Quantity, memory: Quantity) -> f64 {
        (cores(cpu) * self.per_core + gibibytes(memory) * self.per_gibibyte)
            * f64::from(Price::HOURS_IN_A_MONTH)
    }
}

/// Cpu and memory as one figure, in cores. It ranks savings as [`Rates`] do, and needs no prices.
pub fn weight(cpu: Quantity, memory: Quantity) -> f64 {
    cores(cpu) + gibibytes(memory) / GIBIBYTES_PER_CORE
}

#[expect(clippy::cast_precision_loss, reason = "no cluster has that many cores")]
pub(crate) fn cores(cpu: Quantity) -> f64 {
    cpu.millis() as f64 / 1000.0
}

pub(crate) fn gibibytes(memory: Quantity) -> f64 {
    cores(memory) / f64::from(1 << 30)
}
