//! A pod's rules about other pods, interned: its affinity terms and its spread constraints.

use std::collections::BTreeMap;
use std::sync::Arc;

use refit_model::objects::{Affinity, Labels, PodTerm, Selector, SpreadConstraint};

use crate::labels::{Label, PodLabels, PodSelector, Symbol, Symbols};

/// The part of a pod's metadata that selectors match on.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(crate) struct PodMeta {
    pub namespace: Symbol,
    pub labels: PodLabels,
    pub is_terminating: bool,
}

/// Selects pods by their labels and their namespace.
#[derive(PartialEq, Eq, Hash)]
pub(crate) struct Condition {
    namespaces: Box<[Symbol]>,
    namespace_selector: Option<Box<Selector>>,
    /// `None` matches no pod.
    selector: Option<PodSelector>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum Effect {
    Forbids,
    Requires,
    Prefers(i32),
}

/// A term of pod affinity or anti-affinity.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(crate) struct Term {
    pub effect: Effect,
    pub topology_key: Symbol,
    pub condition: Arc<Condition>,
}

#[derive(Clone, PartialEq, Eq, Hash)]
pub(crate) struct Spread {
    pub topology_key: Symbol,
    pub selector: Option<PodSelector>,
    pub match_label_keys: Box<[Symbol]>,
    pub max_skew: i32,
    pub min_domains: usize,
    pub is_hard: bool,
    pub honours_affinity: bool,
    pub honours_taints: bool,
}

impl Condition {
    pub(crate) fn in_namespace(selector: Option<PodSelector>, namespace: &Symbol) -> Self {
        Self { namespaces: [namespace.clone()].into(), namespace_selector: None, selector }
    }

    /// `namespaces` has the labels of each.
    pub(crate) fn matches(&self, meta: &PodMeta, namespaces: &BTreeMap<String, Labels>) -> bool {
        let is_selected = |selector: &Selector| {
            selector.matches(namespaces.get(&*meta.namespace).unwrap_or(&Labels::new()))
        };
        (self.namespaces.contains(&meta.namespace)
            || self.namespace_selector.as_deref().is_some_and(is_selected))
            && self.selector.as_ref().is_some_and(|selector| selector.matches(&meta.labels))
    }

    pub(crate) fn exact_labels(&self) -> impl Iterator<Item = Label> {
        self.selector.iter().flat_map(PodSelector::exact_labels)
    }

    pub(crate) fn depends_on_namespace_labels(&self) -> bool {
        self.namespace_selector.as_ref().is_some_and(|selector| !selector.is_empty())
    }
}

impl Term {
    /// The terms of a pod in `namespace`.
    pub(crate) fn all_of(
        affinity: &Affinity,
        namespace: &Symbol,
        symbols: &mut Symbols,
    ) -> Box<[Self]> {
        let (near, away) = (&affinity.pod_affinity, &affinity.pod_anti_affinity);
        (near.required.iter().map(|term| (Effect::Requires, term)))
            .chain(away.required.iter().map(|term| (Effect::Forbids, term)))
            .chain(near.preferred.iter().map(|it| (Effect::Prefers(it.weight), &it.term)))
            .chain(away.preferred.iter().map(|it| (Effect::Prefers(-it.weight), &it.term)))
            .map(|(effect, term)| Self::new(effect, term, namespace, symbols))
            .collect()
    }

    fn new(effect: Effect, term: &PodTerm, namespace: &Symbol, symbols: &mut Symbols) -> Self {
        let selector = term.label_selector.as_ref().map(|selector| symbols.selector(selector));
        let condition = if term.namespaces.is_empty() && term.namespace_selector.is_none() {
            Condition::in_namespace(selector, namespace)
        } else {
            Condition {
                namespaces: symbols.intern_all(&term.namespaces),
                namespace_selector: term.namespace_selector.clone().map(Box::new),
                selector,
            }
        };
        Self {
            effect,
            topology_key: symbols.intern(&term.topology_key),
            condition: condition.into(),
        }
    }
}

impl Spread {
    pub(crate) fn new(spec: &SpreadConstraint, symbols: &mut Symbols) -> Self {
        Self {
            topology_key: symbols.intern(&spec.topology_key),
            selector: spec.label_selector.as_ref().map(|selector| symbols.selector(selector)),
            match_label_keys: symbols.intern_all(&spec.match_label_keys),
            max_skew: spec.max_skew,
            min_domains: spec.min_domains.unwrap_or(1),
            is_hard: spec.is_hard(),
            honours_affinity: spec.node_affinity_policy != "Ignore",
            honours_taints: spec.node_taints_policy == "Honor",
        }
    }
}
