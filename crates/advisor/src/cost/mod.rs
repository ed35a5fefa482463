//! What the nodes cost, and which namespaces and workloads that is for.

use refit_model::Quantity;
use refit_model::pool::Price;
use serde::Serialize;

use crate::nodes::{NodeAdvice, Totals};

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
fn cores(cpu: Quantity) -> f64 {
    cpu.millis() as f64 / 1000.0
}

fn gibibytes(memory: Quantity) -> f64 {
    cores(memory) / f64::from(1 << 30)
}
