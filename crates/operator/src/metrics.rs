//! What `/metrics` shows. No label names a pod, a claim or a workload.

use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use prometheus_client::registry::Registry;

type Labels<const N: usize> = [(&'static str, String); N];

pub(crate) struct Metrics {
    pub registry: Registry,
    pub leader: Gauge,
    pub holds: Gauge,
    pub unhelped_pods: Gauge,
    pub assessment_seconds: Histogram,
    pub pool_nodes: Family<Labels<2>, Gauge>,
    pub claims: Family<Labels<1>, Gauge>,
    events: Family<Labels<1>, Counter>,
    reviews: Family<Labels<1>, Counter>,
}

impl Metrics {
    pub(crate) fn new() -> Self {
        let mut metrics = Self {
            registry: Registry::with_prefix("refit"),
            leader: Gauge::default(),
            holds: Gauge::default(),
            unhelped_pods: Gauge::default(),
            assessment_seconds: Histogram::new(exponential_buckets(0.01, 2.0, 10)),
            pool_nodes: Family::default(),
            claims: Family::default(),
            events: Family::default(),
            reviews: Family::default(),
        };
        let registry = &mut metrics.registry;
        registry.register("leader", "Whether this replica leads", metrics.leader.clone());
        registry.register(
            "held_workloads",
            "Workloads whose rollouts are held",
            metrics.holds.clone(),
        );
        registry.register(
            "unhelped_pods",
            "Pending pods that no new node would help",
            metrics.unhelped_pods.clone(),
        );
        registry.register(
            "assessment_seconds",
            "The time to decide for all pools",
            metrics.assessment_seconds.clone(),
        );
        registry.register("pool_nodes", "Nodes by pool and state", metrics.pool_nodes.clone());
        registry.register("claims", "Autoscaled claims by state", metrics.claims.clone());
        registry.register("events", "Events by reason", metrics.events.clone());
        registry.register(
            "admission_reviews",
            "Writes that the webhook saw, by ruling",
            metrics.reviews.clone(),
        );
        metrics
    }

    pub(crate) fn count_event(&self, reason: &str) {
        self.events.get_or_create(&[("reason", reason.to_owned())]).inc();
    }

    pub(crate) fn count_review(&self, decision: &str) {
        self.reviews.get_or_create(&[("ruling", decision.to_owned())]).inc();
    }
}
