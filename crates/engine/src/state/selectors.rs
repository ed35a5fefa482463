//! Counts, for each label selector in use, the matching pods on each node.
//!
//! A selector is matched against each distinct [`PodMeta`] once, when either first appears, through
//! an index of one label that the selector requires. After that, placing a pod only updates
//! counters.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use indexmap::IndexMap;
use refit_model::objects::{Labels, PodTerm, Selector};
use rustc_hash::FxHashMap;

use super::nodes::Nodes;
use super::topology::Topology;
use crate::node_set::NodeId;
use crate::pods::{PodId, PodMeta, PodTable};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct QueryId(usize);

#[derive(Debug, Clone, Copy)]
pub(crate) struct ExistingTermId(QueryId, usize);

/// The pods that meet every condition.
#[derive(PartialEq, Eq, Hash)]
pub(crate) struct Query {
    conditions: Vec<Condition>,
    counts_terminating: bool,
}

#[derive(PartialEq, Eq, Hash)]
struct Condition {
    namespaces: Vec<String>,
    namespace_selector: Option<Selector>,
    selector: Option<Selector>,
}

/// Pod counts by node, with no zeroes. Readers only sum it, so the hash order never shows.
#[derive(Default)]
pub(crate) struct PodCounts(FxHashMap<NodeId, i32>);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Effect {
    Forbids,
    Requires,
    Prefers(i32),
}

/// An affinity term of placed pods, which applies to incoming pods that its query matches.
pub(crate) struct ExistingTerm {
    pub effect: Effect,
    pub topology: Arc<Topology>,
    /// The pods that have the term.
    pub owners: PodCounts,
}

#[derive(Default)]
struct Counted {
    matches: PodCounts,
    existing_terms: Vec<ExistingTerm>,
}

#[derive(Default)]
struct MetaEntry {
    pods: Vec<PodId>,
    queries: Vec<QueryId>,
}

#[derive(Default)]
struct LabelEntry {
    metas: Vec<usize>,
    /// The queries that are looked up by this label.
    queries: Vec<QueryId>,
}

pub(crate) struct SelectorIndex {
    pub namespaces: BTreeMap<String, Labels>,
    queries: IndexMap<Query, Counted>,
    metas: Vec<MetaEntry>,
    /// By `key=value`.
    labels: HashMap<String, LabelEntry>,
    /// Queries that require no exact label, and so are tried against every `PodMeta`.
    unindexed: Vec<QueryId>,
}

impl Query {
    /// For affinity terms of a pod in `namespace`.
    pub(crate) fn of_terms<'a>(
        terms: impl IntoIterator<Item = &'a PodTerm>,
        namespace: &str,
    ) -> Self {
        let condition = |term: &PodTerm| {
            let names_none = term.namespaces.is_empty() && term.namespace_selector.is_none();
            Condition {
                namespaces: if names_none {
                    vec![namespace.to_owned()]
                } else {
                    term.namespaces.clone()
                },
                namespace_selector: term.namespace_selector.clone(),
                selector: term.label_selector.clone(),
            }
        };
        Self { conditions: terms.into_iter().map(condition).collect(), counts_terminating: true }
    }

    /// For topology spread, to which an empty selector matches nothing.
    pub(crate) fn of_peers(selector: Option<Selector>, namespace: &str) -> Self {
        let selector = selector.filter(|selector| !selector.is_empty());
        let condition = Condition {
            namespaces: vec![namespace.to_owned()],
            namespace_selector: None,
            selector,
        };
        Self { conditions: vec![condition], counts_terminating: false }
    }

    fn matches(&self, meta: &PodMeta, namespaces: &BTreeMap<String, Labels>) -> bool {
        let is_selected = |selector: &Selector| {
            selector.matches(namespaces.get(&meta.namespace).unwrap_or(&Labels::new()))
        };
        (self.counts_terminating || !meta.is_terminating)
            && self.conditions.iter().all(|condition| {
                condition.selector.as_ref().is_some_and(|selector| selector.matches(&meta.labels))
                    && (condition.namespaces.contains(&meta.namespace)
                        || condition.namespace_selector.as_ref().is_some_and(is_selected))
            })
    }

    fn exact_labels(&self) -> impl Iterator<Item = String> {
        let selectors = self.conditions.iter().filter_map(|condition| condition.selector.as_ref());
        selectors.flat_map(Selector::exact_labels).map(|(key, value)| [key, "=", value].concat())
    }
}

impl PodCounts {
    fn add(&mut self, node: NodeId, change: i32) {
        let count = self.0.entry(node).or_default();
        *count += change;
        if *count == 0 {
            self.0.remove(&node);
        }
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = (NodeId, i32)> {
        self.0.iter().map(|(node, count)| (*node, *count))
    }

    /// The sum in each domain that has any, over the nodes that `counts` accepts.
    pub(crate) fn by_domain(
        &self,
        topology: &Topology,
        counts: impl Fn(NodeId) -> bool,
    ) -> FxHashMap<usize, i32> {
        let mut sums =
            FxHashMap::with_capacity_and_hasher(self.0.len().min(topology.len()), <_>::default());
        for (node, count) in self.iter().filter(|(node, _)| counts(*node)) {
            if let Some(domain) = topology.domain(node) {
                *sums.entry(domain).or_default() += count;
            }
        }
        sums
    }
}

impl SelectorIndex {
    pub(crate) fn new(namespaces: BTreeMap<String, Labels>) -> Self {
        Self {
            namespaces,
            queries: IndexMap::new(),
            metas: Vec::new(),
            labels: HashMap::new(),
            unindexed: Vec::new(),
        }
    }

    /// Adds a pod that is not placed yet. Each new `PodMeta` must come in the order of its index.
    pub(crate) fn add_pod(&mut self, pod: PodId, pods: &PodTable) {
        let index = pods.shape(pod).meta;
        if index == self.metas.len() {
            let (meta, mut queries) = (pods.meta(pod), self.unindexed.clone());
            for (key, value) in &meta.labels {
                let entry = self.labels.entry([key, "=", value].concat()).or_default();
                entry.metas.push(index);
                queries.extend(&entry.queries);
            }
            queries.retain(|query| self.queries.keys()[query.0].matches(meta, &self.namespaces));
            self.metas.push(MetaEntry { pods: Vec::new(), queries });
        }
        self.metas[index].pods.push(pod);
    }

    /// The pod must not be placed.
    pub(crate) fn remove_pod(&mut self, pod: PodId, pods: &PodTable) {
        let members = &mut self.metas[pods.shape(pod).meta].pods;
        if let Some(index) = members.iter().position(|member| *member == pod) {
            members.swap_remove(index);
        }
    }

    pub(crate) fn query_count(&self) -> usize {
        self.queries.len()
    }

    /// Whether any count could change with the labels of a namespace.
    pub(crate) fn selects_namespaces(&self) -> bool {
        let mut conditions = self.queries.keys().flat_map(|query| &query.conditions);
        conditions.any(|found| found.namespace_selector.as_ref().is_some_and(|by| !by.is_empty()))
    }

    /// Call this after node labels have changed.
    pub(crate) fn refresh_topologies(&mut self, nodes: &Nodes) {
        for existing in self.queries.values_mut().flat_map(|counted| &mut counted.existing_terms) {
            existing.topology = nodes.topology(&existing.topology.key);
        }
    }

    /// Starts counting for a query. `assignments` has the node of each pod that is placed.
    pub(crate) fn register(
        &mut self,
        query: Query,
        pods: &PodTable,
        assignments: &[Option<NodeId>],
    ) -> QueryId {
        if let Some(known) = self.queries.get_index_of(&query) {
            return QueryId(known);
        }
        let id = QueryId(self.queries.len());
        let rarest = query
            .exact_labels()
            .min_by_key(|label| self.labels.get(label).map_or(0, |entry| entry.metas.len()));
        let candidates = if let Some(label) = rarest {
            let entry = self.labels.entry(label).or_default();
            entry.queries.push(id);
            entry.metas.clone()
        } else {
            self.unindexed.push(id);
            (0..self.metas.len()).collect()
        };
        let mut counted = Counted::default();
        for meta in candidates
            .into_iter()
            .filter(|meta| query.matches(&pods.metas[*meta], &self.namespaces))
        {
            let entry = &mut self.metas[meta];
            entry.queries.push(id);
            entry
                .pods
                .iter()
                .filter_map(|pod| assignments[pod.0])
                .for_each(|node| counted.matches.add(node, 1));
        }
        self.queries.insert(query, counted);
        id
    }

    pub(crate) fn existing_term(
        &mut self,
        query: QueryId,
        effect: Effect,
        topology: Arc<Topology>,
    ) -> ExistingTermId {
        let existing_terms = &mut self.queries[query.0].existing_terms;
        let known = existing_terms
            .iter()
            .position(|known| known.effect == effect && Arc::ptr_eq(&known.topology, &topology));
        ExistingTermId(
            query,
            known.unwrap_or_else(|| {
                existing_terms.push(ExistingTerm {
                    effect,
                    topology,
                    owners: PodCounts::default(),
                });
                existing_terms.len() - 1
            }),
        )
    }

    /// `change` is 1 for a pod that arrives and -1 for one that leaves.
    pub(crate) fn count(
        &mut self,
        meta: usize,
        as_existing: &[ExistingTermId],
        node: NodeId,
        change: i32,
    ) {
        for query in &self.metas[meta].queries {
            self.queries[query.0].matches.add(node, change);
        }
        for ExistingTermId(query, index) in as_existing {
            self.queries[query.0].existing_terms[*index].owners.add(node, change);
        }
    }

    pub(crate) fn matches(&self, query: QueryId) -> &PodCounts {
        &self.queries[query.0].matches
    }

    pub(crate) fn is_match(&self, meta: usize, query: QueryId) -> bool {
        self.metas[meta].queries.contains(&query)
    }

    pub(crate) fn terms_selecting(&self, meta: usize) -> impl Iterator<Item = &ExistingTerm> {
        self.metas[meta].queries.iter().flat_map(|query| &self.queries[query.0].existing_terms)
    }
}
