//! Shares each node's price among the namespaces of its pods, by what they request.

use std::collections::BTreeMap;

use refit_model::objects::{Pod, ResourceList};
use refit_model::pool::Price;
use refit_model::{Field, Quantity, Resource};

use super::{Share, cores, weight};
use crate::nodes::Totals;

const GPU: &str = "nvidia.com/gpu";

/// A GPU makes up most of its machine's price, so it counts as this many cores.
const CORES_PER_GPU: f64 = 30.0;

#[derive(Default)]
pub(crate) struct Bill {
    namespaces: BTreeMap<String, Charge>,
    /// Of all the nodes.
    dollars: f64,
    weight: f64,
}

#[derive(Clone, Copy, Default)]
struct Charge {
    cpu: Quantity,
    memory: Quantity,
    dollars: f64,
}

impl Bill {
    pub(crate) fn add_node<'a>(
        &mut self,
        allocatable: &ResourceList,
        price: Option<Price>,
        pods: impl IntoIterator<Item = &'a Pod>,
    ) {
        let offered = |name: &str| allocatable.get(name).copied().unwrap_or_default();
        let whole = weight(offered("cpu"), offered("memory")) + CORES_PER_GPU * cores(offered(GPU));
        let pods = pods.into_iter().map(|pod| {
            let [cpu, memory] = Resource::ALL.map(|it| pod.spec.total(Field::request(it)));
            let gpus = pod.spec.peak(|container| container.resources.limits.get(GPU).copied());
            (pod, cpu, memory, weight(cpu, memory) + CORES_PER_GPU * cores(gpus))
        });
        let pods: Vec<_> = pods.collect();
        let dollars = price.map_or(0.0, f64::from);
        // The pods of an overcommitted node share its price, and no more.
        let parts = whole.max(pods.iter().map(|it| it.3).sum()).max(f64::MIN_POSITIVE);
        for (pod, cpu, memory, part) in pods {
            let charge = self.namespaces.entry(pod.metadata.namespace.clone()).or_default();
            charge.cpu += cpu;
            charge.memory += memory;
            charge.dollars += dollars * part / parts;
        }
        self.dollars += dollars;
        self.weight += whole;
    }

    pub(super) fn namespaces(&self) -> impl Iterator<Item = &str> {
        self.namespaces.keys().map(String::as_str)
    }

    pub(super) fn share_of(&self, namespace: &str, is_priced: bool) -> Share {
        let Charge { cpu, memory, dollars } =
            self.namespaces.get(namespace).copied().unwrap_or_default();
        // Rounding down leaves the odd millionths to what is idle.
        let hourly = Price::of_dollars((dollars * 1e6).floor() / 1e6).filter(|_| is_priced);
        Share { cpu, memory, hourly }
    }

    /// What is left of the `nodes` once every namespace has its share.
    pub(super) fn idle(&self, nodes: Totals) -> Share {
        let Totals { cpu, memory, hourly, .. } = nodes;
        let shares = self.namespaces().map(|name| self.share_of(name, true));
        shares.fold(Share { cpu, memory, hourly }, |left, share| Share {
            cpu: (left.cpu - share.cpu).max(Quantity::ZERO),
            memory: (left.memory - share.memory).max(Quantity::ZERO),
            hourly: left
                .hourly
                .zip(share.hourly)
                .map(|(left, it)| Price(left.0.saturating_sub(it.0))),
        })
    }

    /// In US dollars for an hour.
    pub(super) fn per_core(&self) -> Option<f64> {
        (self.weight > 0.0).then(|| self.dollars / self.weight)
    }
}
