//! The parts of a pod and of a node that say where the pod may run.

use std::fmt;
use std::sync::LazyLock;

use serde::{Deserialize, Serialize};

use super::{Labels, Node, Selector, Shareable};

#[derive(Debug, Clone, Default, PartialEq, Eq, Hash, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Affinity {
    pub node_affinity: NodeAffinity,
    pub pod_affinity: PodAffinity,
    pub pod_anti_affinity: PodAffinity,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default)]
pub struct NodeAffinity {
    #[serde(rename = "requiredDuringSchedulingIgnoredDuringExecution")]
    pub required: Option<NodeSelector>,
    #[serde(rename = "preferredDuringSchedulingIgnoredDuringExecution")]
    pub preferred: Vec<NodePreference>,
}

/// A node must match any one term.
#[derive(Debug, Clone, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default)]
pub struct NodeSelector {
    #[serde(rename = "nodeSelectorTerms")]
    pub terms: Vec<NodeTerm>,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default)]
pub struct NodePreference {
    pub weight: i32,
    pub preference: NodeTerm,
}

/// A node must match every requirement. A term with none matches no node.
#[derive(Debug, Clone, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct NodeTerm {
    pub match_expressions: Vec<NodeRequirement>,
    pub match_fields: Vec<NodeRequirement>,
}

#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct NodeRequirement {
    pub key: String,
    pub operator: NodeOperator,
    #[serde(default)]
    pub values: Vec<String>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum NodeOperator {
    In,
    NotIn,
    Exists,
    DoesNotExist,
    Gt,
    Lt,
}

impl Shareable for Affinity {
    fn empty() -> &'static Self {
        static EMPTY: LazyLock<Affinity> = LazyLock::new(Affinity::default);
        &EMPTY
    }

    fn is_empty(&self) -> bool {
        self == Self::empty()
    }
}

impl NodeSelector {
    pub fn matches(&self, node: &Node) -> bool {
        self.terms.iter().any(|term| term.matches(&node.metadata.labels, Some(&node.metadata.name)))
    }

    /// As a volume's affinity is checked: by labels alone.
    pub fn matches_labels(&self, labels: &Labels) -> bool {
        self.terms.iter().any(|term| term.matches(labels, None))
    }
}

impl NodeTerm {
    pub fn is_usable(&self) -> bool {
        !(self.match_expressions.is_empty() && self.match_fields.is_empty())
            && self.match_expressions.iter().all(|requirement| requirement.flaw().is_none())
    }

    fn matches(&self, labels: &Labels, name: Option<&str>) -> bool {
        self.is_usable()
            && self
                .match_expressions
                .iter()
                .all(|wanted| wanted.accepts(labels.get(&wanted.key).map(String::as_str)))
            && name.is_none_or(|name| {
                self.match_fields.iter().all(|wanted| wanted.accepts(Some(name)))
            })
    }
}

impl NodeRequirement {
    /// `value` is the node's for this key.
    pub fn accepts(&self, value: Option<&str>) -> bool {
        let is_listed = value.is_some_and(|value| self.values.iter().any(|listed| listed == value));
        let numbers =
            || Some((value?.parse::<i64>().ok()?, self.values.first()?.parse::<i64>().ok()?));
        match self.operator {
            NodeOperator::In => is_listed,
            NodeOperator::NotIn => !is_listed,
            NodeOperator::Exists => value.is_some(),
            NodeOperator::DoesNotExist => value.is_none(),
            NodeOperator::Gt => numbers().is_some_and(|(value, bound)| value > bound),
            NodeOperator::Lt => numbers().is_some_and(|(value, bound)| value < bound),
        }
    }

    /// Why the scheduler cannot make a selector of it.
    pub fn flaw(&self) -> Option<String> {
        use NodeOperator::{DoesNotExist, Exists, Gt, In, Lt, NotIn};
        let operator = self.operator;
        match (operator, self.values.as_slice()) {
            (In | NotIn, []) => Some(format!("{operator:?} needs at least one value")),
            (Exists | DoesNotExist, [_, ..]) => Some(format!("{operator:?} takes no values")),
            (Gt | Lt, values) if values.len() != 1 || values[0].parse::<i64>().is_err() => {
                Some(format!("{operator:?} takes one whole number"))
            }
            (_, values) => {
                let invalid = values.iter().find(|value| !is_label_value(value))?;
                Some(format!("{invalid:?} is not a valid label value"))
            }
        }
    }
}

fn is_label_value(text: &str) -> bool {
    let is_edge = |c: char| c.is_ascii_alphanumeric();
    text.is_empty()
        || (text.len() <= 63
            && text.starts_with(is_edge)
            && text.ends_with(is_edge)
            && text.chars().all(|c| is_edge(c) || "-_.".contains(c)))
}

impl fmt::Display for NodeRequirement {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (key, values) = (&self.key, self.values.join(","));
        match self.operator {
            NodeOperator::In if self.values.len() == 1 => write!(f, "{key}={values}"),
            NodeOperator::In => write!(f, "{key} in ({values})"),
            NodeOperator::NotIn => write!(f, "{key} notin ({values})"),
            NodeOperator::Exists => write!(f, "{key}"),
            NodeOperator::DoesNotExist => write!(f, "!{key}"),
            NodeOperator::Gt => write!(f, "{key}>{values}"),
            NodeOperator::Lt => write!(f, "{key}<{values}"),
        }
    }
}

/// Either affinity or anti-affinity.
#[derive(Debug, Clone, Default, PartialEq, Eq, Hash, Deserialize)]
#[serde(default)]
pub struct PodAffinity {
    #[serde(rename = "requiredDuringSchedulingIgnoredDuringExecution")]
    pub required: Vec<PodTerm>,
    #[serde(rename = "preferredDuringSchedulingIgnoredDuringExecution")]
    pub preferred: Vec<PodPreference>,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Hash, Deserialize)]
#[serde(default)]
pub struct PodPreference {
    pub weight: i32,
    #[serde(rename = "podAffinityTerm")]
    pub term: PodTerm,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Hash, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct PodTerm {
    /// `None` matches no pod.
    pub label_selector: Option<Selector>,
    pub namespaces: Vec<String>,
    pub namespace_selector: Option<Selector>,
    pub topology_key: String,
    pub match_label_keys: Vec<String>,
    pub mismatch_label_keys: Vec<String>,
}

impl Affinity {
    pub fn pod_terms(&self) -> impl Iterator<Item = &PodTerm> {
        [&self.pod_affinity, &self.pod_anti_affinity].into_iter().flat_map(|side| {
            side.required.iter().chain(side.preferred.iter().map(|preferred| &preferred.term))
        })
    }

    pub fn pod_terms_mut(&mut self) -> impl Iterator<Item = &mut PodTerm> {
        [&mut self.pod_affinity, &mut self.pod_anti_affinity].into_iter().flat_map(|side| {
            side.required
                .iter_mut()
                .chain(side.preferred.iter_mut().map(|preferred| &mut preferred.term))
        })
    }
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Hash, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct SpreadConstraint {
    pub max_skew: i32,
    pub topology_key: String,
    pub when_unsatisfiable: String,
    pub label_selector: Option<Selector>,
    pub min_domains: Option<usize>,
    pub node_affinity_policy: String,
    pub node_taints_policy: String,
    pub match_label_keys: Vec<String>,
}

impl SpreadConstraint {
    pub fn is_hard(&self) -> bool {
        self.when_unsatisfiable == "DoNotSchedule"
    }
}
