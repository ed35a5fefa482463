//! Counts the pods on each node that a selector matches, and those that have an affinity term.
//!
//! Both are found through an index of one label that the selector requires. A query is matched
//! against each distinct [`PodMeta`] once, when either first appears. After that, placing a pod only
//! updates counters. Queries are a cache, which can be dropped. The terms of placed pods are not.

use std::collections::BTreeMap;
use std::sync::Arc;

use indexmap::IndexMap;
use refit_model::objects::Labels;
use rustc_hash::{FxBuildHasher, FxHashMap};
use smallvec::SmallVec;

use super::nodes::Nodes;
use super::topology::Topology;
use crate::labels::Label;
use crate::node_set::NodeId;
use crate::pod_rules::{Condition, Effect, PodMeta, Term};
use crate::pods::{PodId, PodTable, Shape};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct QueryId(usize);

/// The pods that meet every condition.
#[derive(PartialEq, Eq, Hash)]
pub(crate) struct Query {
    pub conditions: Vec<Arc<Condition>>,
    pub counts_terminating: bool,
}

/// Pod counts by node, with no zeroes. Readers only sum it, so the hash order never shows.
#[derive(Default)]
pub(crate) struct PodCounts(FxHashMap<NodeId, i32>);

/// An affinity term of placed pods, which applies to the incoming pods that it selects.
pub(crate) struct ExistingTerm {
    pub effect: Effect,
    pub topology: Arc<Topology>,
    /// The pods that have the term.
    pub owners: PodCounts,
}

/// Short lists are inline, because a new query visits many entries and waits mostly for memory.
#[derive(Default)]
struct MetaEntry {
    pods: SmallVec<[PodId; 1]>,
    queries: SmallVec<[QueryId; 4]>,
}

/// Finds the selectors that may match a pod.
struct ByLabel<T> {
    indexed: FxHashMap<Label, Vec<T>>,
    /// Those that require no exact label.
    others: Vec<T>,
}

#[derive(Default)]
pub(crate) struct SelectorIndex {
    pub namespaces: BTreeMap<String, Labels>,
    metas: Vec<MetaEntry>,
    metas_by_label: FxHashMap<Label, SmallVec<[usize; 1]>>,
    queries: IndexMap<Query, PodCounts, FxBuildHasher>,
    queries_by_label: ByLabel<QueryId>,
    terms: IndexMap<Term, ExistingTerm, FxBuildHasher>,
    terms_by_label: ByLabel<usize>,
}

impl Query {
    fn matches(&self, meta: &PodMeta, namespaces: &BTreeMap<String, Labels>) -> bool {
        (self.counts_terminating || !meta.is_terminating)
            && self.conditions.iter().all(|condition| condition.matches(meta, namespaces))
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

    pub(crate) fn on(&self, node: NodeId) -> i32 {
        self.0.get(&node).copied().unwrap_or(0)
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

impl<T> Default for ByLabel<T> {
    fn default() -> Self {
        Self { indexed: FxHashMap::default(), others: Vec::new() }
    }
}

impl<T: Copy> ByLabel<T> {
    fn add(&mut self, label: Option<Label>, item: T) {
        label.map_or(&mut self.others, |label| self.indexed.entry(label).or_default()).push(item);
    }

    fn candidates(&self, meta: &PodMeta) -> impl Iterator<Item = T> {
        let indexed = meta.labels.iter().filter_map(|label| self.indexed.get(label));
        indexed.flatten().chain(&self.others).copied()
    }
}

impl SelectorIndex {
    pub(crate) fn new(namespaces: BTreeMap<String, Labels>) -> Self {
        Self { namespaces, ..Self::default() }
    }

    /// Adds a pod that is not placed yet. Each new `PodMeta` must come in the order of its index.
    pub(crate) fn add_pod(&mut self, pod: PodId, pods: &PodTable) {
        let index = pods.shape(pod).meta;
        if index == self.metas.len() {
            let meta = pods.meta(pod);
            for label in meta.labels.iter() {
                self.metas_by_label.entry(label.clone()).or_default().push(index);
            }
            let mut queries: SmallVec<[_; 4]> = self.queries_by_label.candidates(meta).collect();
            queries.retain(|query| self.queries.keys()[query.0].matches(meta, &self.namespaces));
            self.metas.push(MetaEntry { pods: SmallVec::new(), queries });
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
        let of_queries = self.queries.keys().flat_map(|query| &query.conditions);
        let mut conditions = of_queries.chain(self.terms.keys().map(|term| &term.condition));
        conditions.any(|condition| condition.depends_on_namespace_labels())
    }

    /// Call this after node labels have changed.
    pub(crate) fn refresh_topologies(&mut self, nodes: &Nodes) {
        for existing in self.terms.values_mut() {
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
        let label = self.rarest(query.conditions.iter().flat_map(|it| it.exact_labels()));
        let mut matching = match &label {
            Some(label) => self.metas_by_label.get(label).map_or(Vec::new(), |it| it.to_vec()),
            None => (0..self.metas.len()).collect(),
        };
        matching.retain(|meta| query.matches(&pods.metas[*meta], &self.namespaces));
        let placed = matching.iter().flat_map(|meta| &self.metas[*meta].pods);
        let nodes: Vec<_> = placed.filter_map(|pod| assignments[pod.0]).collect();
        let mut counts = PodCounts(FxHashMap::with_capacity_and_hasher(nodes.len(), FxBuildHasher));
        nodes.into_iter().for_each(|node| counts.add(node, 1));
        matching.into_iter().for_each(|meta| self.metas[meta].queries.push(id));
        self.queries_by_label.add(label, id);
        self.queries.insert(query, counts);
        id
    }

    /// Every [`QueryId`] becomes invalid.
    pub(crate) fn forget_queries(&mut self) {
        self.queries.clear();
        self.queries_by_label = ByLabel::default();
        self.metas.iter_mut().for_each(|meta| meta.queries.clear());
    }

    fn rarest(&self, labels: impl Iterator<Item = Label>) -> Option<Label> {
        labels.min_by_key(|label| self.metas_by_label.get(label).map_or(0, SmallVec::len))
    }

    /// `change` is 1 for a pod that arrives and -1 for one that leaves.
    pub(crate) fn count(&mut self, shape: &Shape, nodes: &Nodes, node: NodeId, change: i32) {
        for query in &self.metas[shape.meta].queries {
            self.queries[query.0].add(node, change);
        }
        for term in &shape.terms {
            let index = self.terms.get_index_of(term).unwrap_or_else(|| self.add_term(term, nodes));
            self.terms[index].owners.add(node, change);
        }
    }

    fn add_term(&mut self, term: &Term, nodes: &Nodes) -> usize {
        self.terms_by_label.add(self.rarest(term.condition.exact_labels()), self.terms.len());
        let topology = nodes.topology(&term.topology_key);
        let existing = ExistingTerm { effect: term.effect, topology, owners: PodCounts::default() };
        self.terms.insert_full(term.clone(), existing).0
    }

    pub(crate) fn matches(&self, query: QueryId) -> &PodCounts {
        &self.queries[query.0]
    }

    pub(crate) fn is_match(&self, meta: usize, query: QueryId) -> bool {
        self.metas[meta].queries.contains(&query)
    }

    /// The terms of placed pods that select this one, and have an effect that `is_wanted`.
    pub(crate) fn terms_selecting(
        &self,
        meta: &PodMeta,
        is_wanted: impl Fn(Effect) -> bool,
    ) -> impl Iterator<Item = &ExistingTerm> {
        let candidates = self.terms_by_label.candidates(meta);
        candidates.filter_map(|index| self.terms.get_index(index)).filter_map(
            move |(term, existing)| {
                (is_wanted(term.effect) && term.condition.matches(meta, &self.namespaces))
                    .then_some(existing)
            },
        )
    }
}
