//! Which spread constraints a pod has: its own, or the defaults for its Services and controller.

use std::sync::Arc;

use refit_model::Gate;
use refit_model::objects::{Selector, SpreadConstraint};

use super::ClusterState;
use super::selectors::{Query, QueryId};
use super::topology::Topology;
use crate::config::Profile;
use crate::pods::PodId;

pub(crate) const HOSTNAME: &str = "kubernetes.io/hostname";
const SYSTEM_DEFAULTS: [(&str, i32); 2] = [(HOSTNAME, 3), ("topology.kubernetes.io/zone", 5)];

#[derive(Default)]
pub(crate) struct SpreadConstraints {
    pub hard: Vec<Constraint>,
    pub soft: Vec<Constraint>,
    /// Under the system's defaults a node that lacks a label is still scored.
    pub are_system_defaults: bool,
}

pub(crate) struct Constraint {
    pub topology: Arc<Topology>,
    pub peers: QueryId,
    /// Kept only for a hard constraint.
    pub selector: Option<Selector>,
    pub max_skew: i32,
    pub min_domains: usize,
    pub selects_itself: bool,
    pub honours_affinity: bool,
    pub honours_taints: bool,
}

impl ClusterState {
    /// The first call for a shape starts counting the pods that its constraints select.
    pub(crate) fn spread_constraints(
        &mut self,
        pod: PodId,
        profile: &Profile,
    ) -> Arc<SpreadConstraints> {
        let Self { features, pods, assignments, nodes, selectors, owners, .. } = self;
        self.spread_constraints.get_or_insert_with(pods.record(pod).shape, || {
            let (shape, meta) = (pods.shape(pod), pods.meta(pod));
            let listed = profile.default_spread.as_deref();
            let mut constraints = SpreadConstraints {
                are_system_defaults: shape.spread.is_empty() && listed.is_none(),
                ..SpreadConstraints::default()
            };
            let specs = if shape.spread.is_empty() {
                defaults(listed, &owners.selector(meta, shape.controller.as_ref()))
            } else {
                shape.spread.clone()
            };
            for mut spec in specs {
                if features.has(Gate::MatchLabelKeysInPodTopologySpread)
                    && let Some(selector) = &mut spec.label_selector
                {
                    let labels = spec
                        .match_label_keys
                        .iter()
                        .filter_map(|key| meta.labels.get_key_value(key));
                    labels.for_each(|(key, value)| selector.require(key, value, true));
                }
                let is_hard = spec.is_hard();
                let selector = spec.label_selector;
                let list = if is_hard { &mut constraints.hard } else { &mut constraints.soft };
                list.push(Constraint {
                    topology: nodes.topology(&spec.topology_key),
                    max_skew: spec.max_skew,
                    min_domains: spec.min_domains.unwrap_or(1),
                    selects_itself: selector.as_ref().is_some_and(|it| it.matches(&meta.labels)),
                    selector: is_hard.then(|| selector.clone()).flatten(),
                    honours_affinity: spec.node_affinity_policy != "Ignore",
                    honours_taints: spec.node_taints_policy == "Honor",
                    peers: selectors.register(
                        Query::of_peers(selector, &meta.namespace),
                        pods,
                        assignments,
                    ),
                });
            }
            constraints
        })
    }
}

fn defaults(listed: Option<&[SpreadConstraint]>, selector: &Selector) -> Vec<SpreadConstraint> {
    let system = || {
        SYSTEM_DEFAULTS.map(|(key, max_skew)| SpreadConstraint {
            topology_key: key.into(),
            max_skew,
            ..<_>::default()
        })
    };
    let defaults = listed
        .map_or_else(|| system().to_vec(), <[_]>::to_vec)
        .into_iter()
        .filter(|_| !selector.is_empty());
    defaults
        .map(|default| SpreadConstraint { label_selector: Some(selector.clone()), ..default })
        .collect()
}
