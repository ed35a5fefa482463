//! Counts, for each selector in use, the matching pods on each node.
//!
//! A selector is matched against a class of pods once, when either first appears, through an index
//! of one label that it requires. After that a pod's arrival only bumps its class's counters.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use indexmap::IndexMap;
use refit_model::objects::{Labels, PodTerm, Selector};
use rustc_hash::FxHashMap;

use super::nodes::Nodes;
use super::topology::Topology;
use crate::node_set::NodeId;
use crate::pods::{Class, PodId, PodTable};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct QueryId(usize);

#[derive(Debug, Clone, Copy)]
pub(crate) struct InfluenceId(QueryId, usize);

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

/// Pods by node, with no zeroes. Whoever iterates over it only adds up, so its order is of no account.
#[derive(Default)]
pub(crate) struct Tally(FxHashMap<NodeId, i32>);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Effect {
    Forbids,
    Requires,
    Prefers(i32),
}

/// An affinity term of placed pods, which acts on newcomers that its query matches.
pub(crate) struct Influence {
    pub effect: Effect,
    pub topology: Arc<Topology>,
    /// The pods that have the term.
    pub bearers: Tally,
}

#[derive(Default)]
struct Counted {
    matches: Tally,
    influences: Vec<Influence>,
}

#[derive(Default)]
struct ClassEntry {
    pods: Vec<PodId>,
    queries: Vec<QueryId>,
}

#[derive(Default)]
struct LabelEntry {
    classes: Vec<usize>,
    /// The queries that are looked up by this label.
    queries: Vec<QueryId>,
}

pub(crate) struct Census {
    pub namespaces: BTreeMap<String, Labels>,
    queries: IndexMap<Query, Counted>,
    classes: Vec<ClassEntry>,
    /// By `key=value`.
    labels: HashMap<String, LabelEntry>,
    /// Queries that require no exact label, which every class is tried against.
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

    fn matches(&self, class: &Class, namespaces: &BTreeMap<String, Labels>) -> bool {
        let is_selected = |selector: &Selector| {
            selector.matches(namespaces.get(&class.namespace).unwrap_or(&Labels::new()))
        };
        (self.counts_terminating || !class.is_terminating)
            && self.conditions.iter().all(|condition| {
                condition.selector.as_ref().is_some_and(|selector| selector.matches(&class.labels))
                    && (condition.namespaces.contains(&class.namespace)
                        || condition.namespace_selector.as_ref().is_some_and(is_selected))
            })
    }

    fn exact_labels(&self) -> impl Iterator<Item = String> {
        let selectors = self.conditions.iter().filter_map(|condition| condition.selector.as_ref());
        selectors.flat_map(Selector::exact_labels).map(|(key, value)| [key, "=", value].concat())
    }
}

impl Tally {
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

impl Census {
    pub(crate) fn new(namespaces: BTreeMap<String, Labels>) -> Self {
        Self {
            namespaces,
            queries: IndexMap::new(),
            classes: Vec::new(),
            labels: HashMap::new(),
            unindexed: Vec::new(),
        }
    }

    /// Makes a pod known, before it is ever placed. Classes must come in the order of their indexes.
    pub(crate) fn enrol(&mut self, pod: PodId, pods: &PodTable) {
        let index = pods.shape(pod).class;
        if index == self.classes.len() {
            let (class, mut queries) = (pods.class(pod), self.unindexed.clone());
            for (key, value) in &class.labels {
                let entry = self.labels.entry([key, "=", value].concat()).or_default();
                entry.classes.push(index);
                queries.extend(&entry.queries);
            }
            queries.retain(|query| self.queries.keys()[query.0].matches(class, &self.namespaces));
            self.classes.push(ClassEntry { pods: Vec::new(), queries });
        }
        self.classes[index].pods.push(pod);
    }

    /// For a pod that is not placed.
    pub(crate) fn strike_off(&mut self, pod: PodId, pods: &PodTable) {
        let members = &mut self.classes[pods.shape(pod).class].pods;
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

    /// For when nodes' labels have changed.
    pub(crate) fn renew_topologies(&mut self, nodes: &mut Nodes) {
        for influence in self.queries.values_mut().flat_map(|counted| &mut counted.influences) {
            influence.topology = nodes.topology(&influence.topology.key);
        }
    }

    /// Starts counting for a query. `places` has the node of each pod that is placed.
    pub(crate) fn register(
        &mut self,
        query: Query,
        pods: &PodTable,
        places: &[Option<NodeId>],
    ) -> QueryId {
        if let Some(known) = self.queries.get_index_of(&query) {
            return QueryId(known);
        }
        let id = QueryId(self.queries.len());
        let rarest = query
            .exact_labels()
            .min_by_key(|label| self.labels.get(label).map_or(0, |entry| entry.classes.len()));
        let candidates = if let Some(label) = rarest {
            let entry = self.labels.entry(label).or_default();
            entry.queries.push(id);
            entry.classes.clone()
        } else {
            self.unindexed.push(id);
            (0..self.classes.len()).collect()
        };
        let mut counted = Counted::default();
        for class in candidates
            .into_iter()
            .filter(|class| query.matches(&pods.classes[*class], &self.namespaces))
        {
            let entry = &mut self.classes[class];
            entry.queries.push(id);
            entry
                .pods
                .iter()
                .filter_map(|pod| places[pod.0])
                .for_each(|node| counted.matches.add(node, 1));
        }
        self.queries.insert(query, counted);
        id
    }

    pub(crate) fn influence(
        &mut self,
        query: QueryId,
        effect: Effect,
        topology: Arc<Topology>,
    ) -> InfluenceId {
        let influences = &mut self.queries[query.0].influences;
        let known = influences
            .iter()
            .position(|known| known.effect == effect && Arc::ptr_eq(&known.topology, &topology));
        InfluenceId(
            query,
            known.unwrap_or_else(|| {
                influences.push(Influence { effect, topology, bearers: Tally::default() });
                influences.len() - 1
            }),
        )
    }

    /// `change` is 1 for a pod that arrives and -1 for one that leaves.
    pub(crate) fn count(&mut self, class: usize, borne: &[InfluenceId], node: NodeId, change: i32) {
        for query in &self.classes[class].queries {
            self.queries[query.0].matches.add(node, change);
        }
        for InfluenceId(query, index) in borne {
            self.queries[query.0].influences[*index].bearers.add(node, change);
        }
    }

    pub(crate) fn matches(&self, query: QueryId) -> &Tally {
        &self.queries[query.0].matches
    }

    pub(crate) fn is_match(&self, class: usize, query: QueryId) -> bool {
        self.classes[class].queries.contains(&query)
    }

    pub(crate) fn influences_on(&self, class: usize) -> impl Iterator<Item = &Influence> {
        self.classes[class].queries.iter().flat_map(|query| &self.queries[query.0].influences)
    }
}
