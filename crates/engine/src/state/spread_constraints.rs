//! Which spread constraints a pod has: its own, or the defaults for its Services and controller.

use std::sync::Arc;

use refit_model::Gate;
use refit_model::objects::{Selector, SpreadConstraint};

use super::ClusterState;
use super::selectors::{Query, QueryId};
use super::topology::Topology;
use crate::config::Profile;
use crate::labels::PodSelector;
use crate::pod_rules::{Condition, Spread};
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
    pub selector: Option<PodSelector>,
    pub max_skew: i32,
    pub min_domains: usize,
    pub selects_itself: bool,
    pub honours_affinity: bool,
    pub honours_taints: bool,
}

impl ClusterState {
    /// Starts counting the pods that the constraints select.
    pub(super) fn spread_constraints(
        &mut self,
        pod: PodId,
        profile: &Profile,
    ) -> SpreadConstraints {
        let Self { features, pods, assignments, nodes, selectors, owners, .. } = self;
        let (shape, listed) = (pods.shape(pod), profile.default_spread.as_deref());
        let mut constraints = SpreadConstraints {
            are_system_defaults: shape.spread.is_empty() && listed.is_none(),
            ..SpreadConstraints::default()
        };
        let mut specs = shape.spread.to_vec();
        if specs.is_empty() {
            let selector = owners.selector(pods.meta(pod), shape.controller.as_ref());
            let defaults = defaults(listed, &selector);
            specs.extend(defaults.iter().map(|spec| Spread::new(spec, &mut pods.symbols)));
        }
        let meta = pods.meta(pod);
        for spec in specs {
            let (mut selector, keys) = (spec.selector, spec.match_label_keys);
            if features.has(Gate::MatchLabelKeysInPodTopologySpread) && !keys.is_empty() {
                let labels = keys.iter().filter_map(|key| meta.labels.find(key));
                selector = selector.map(|selector| selector.also_requiring(labels));
            }
            // To topology spread, an empty selector matches nothing.
            let counted = selector.clone().filter(|selector| !selector.is_empty());
            let conditions = vec![Condition::in_namespace(counted, &meta.namespace).into()];
            let query = Query { conditions, counts_terminating: false };
            let list = if spec.is_hard { &mut constraints.hard } else { &mut constraints.soft };
            list.push(Constraint {
                topology: nodes.topology(&spec.topology_key),
                max_skew: spec.max_skew,
                min_domains: spec.min_domains,
                selects_itself: selector.as_ref().is_some_and(|it| it.matches(&meta.labels)),
                selector,
                honours_affinity: spec.honours_affinity,
                honours_taints: spec.honours_taints,
                peers: selectors.register(query, pods, assignments),
            });
        }
        constraints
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
