//! Which spread constraints a pod has: its own, or the defaults for its Services and controller.

use std::sync::Arc;

use refit_model::Gate;
use refit_model::objects::{Selector, SpreadConstraint};

use super::memoised;
use crate::engine::Engine;
use crate::pods::PodId;
use crate::state::census::{Query, QueryId};
use crate::state::topology::Topology;

pub(super) const HOSTNAME: &str = "kubernetes.io/hostname";
const SYSTEM_DEFAULTS: [(&str, i32); 2] = [(HOSTNAME, 3), ("topology.kubernetes.io/zone", 5)];

#[derive(Default)]
pub(super) struct Constraints {
    pub hard: Vec<Constraint>,
    pub soft: Vec<Constraint>,
    /// Under the system's defaults a node that lacks a label is still scored.
    pub are_system_defaults: bool,
}

pub(super) struct Constraint {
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

impl Constraints {
    pub(super) fn of(engine: &mut Engine, pod: PodId, profile: usize) -> Arc<Self> {
        let index = engine.pods.record(pod).shape;
        memoised(
            engine,
            |caches| &mut caches.spread,
            index,
            |engine| {
                let (shape, class) = (engine.pods.shape(pod), engine.pods.class(pod));
                let listed = &engine.config.profiles[profile].default_spread;
                let mut constraints = Self {
                    are_system_defaults: shape.spread.is_empty() && listed.is_none(),
                    ..Self::default()
                };
                let written = if shape.spread.is_empty() {
                    defaults(
                        listed.as_deref(),
                        &engine.owners.selector(class, shape.controller.as_ref()),
                    )
                } else {
                    shape.spread.clone()
                };
                for mut written in written {
                    let keys = written
                        .match_label_keys
                        .iter()
                        .filter(|_| engine.features.has(Gate::MatchLabelKeysInPodTopologySpread));
                    for (key, value) in keys.filter_map(|key| class.labels.get_key_value(key)) {
                        written
                            .label_selector
                            .iter_mut()
                            .for_each(|selector| selector.require(key, value, true));
                    }
                    let list = if written.is_hard() {
                        &mut constraints.hard
                    } else {
                        &mut constraints.soft
                    };
                    list.push(Constraint {
                        topology: engine.nodes.topology(&written.topology_key),
                        max_skew: written.max_skew,
                        min_domains: written.min_domains.unwrap_or(1),
                        selects_itself: written
                            .label_selector
                            .as_ref()
                            .is_some_and(|selector| selector.matches(&class.labels)),
                        selector: written
                            .is_hard()
                            .then(|| written.label_selector.clone())
                            .flatten(),
                        honours_affinity: written.node_affinity_policy != "Ignore",
                        honours_taints: written.node_taints_policy == "Honor",
                        peers: engine.census.register(
                            Query::of_peers(written.label_selector, &class.namespace),
                            &engine.pods,
                            &engine.places,
                        ),
                    });
                }
                constraints
            },
        )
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
