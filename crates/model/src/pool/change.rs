//! What a plan predicts for a pool, and what `pool list` shows of one.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::Serialize;

use super::{AutoscalingLimits, Mode, Price};
use crate::objects::Labels;
use crate::plan::Prediction;
use crate::scheduling::Use;
use crate::{ObjectRef, Quantity};

#[derive(Debug, Clone, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Change {
    pub object: ObjectRef,
    /// `None` for a pool that is added.
    pub from: Option<Candidate>,
    /// `None` for a pool that is deleted.
    pub to: Option<Candidate>,
    /// The pool that takes over, if it has another name.
    pub successor: Option<String>,
    pub bounds: Option<AutoscalingLimits>,
    /// Other sizes, for comparison.
    pub candidates: Vec<Candidate>,
}

/// A pool as it is or could be: `count` nodes of one size.
#[derive(Debug, Clone, Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Candidate {
    pub size: String,
    pub count: u32,
    /// The fewest nodes that the pods fit on. `None` if some never do, or it was not worked out.
    pub needed: Option<u32>,
    pub zones: BTreeMap<String, u32>,
    /// Of one node.
    pub allocatable_cpu: Quantity,
    pub allocatable_memory: Quantity,
    pub basis: Basis,
    /// The percentage that no pod requests, averaged over cpu and memory.
    pub waste: Option<i128>,
    /// Of all the nodes, in US dollars for an hour.
    pub price: Option<Price>,
    /// When the price was read from the provider.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub priced_at: Option<Timestamp>,
    /// Only its name suggests that the size exists, and how large it is.
    #[serde(rename = "guessed", skip_serializing_if = "std::ops::Not::not")]
    pub is_guessed: bool,
    /// Its cpu architecture, if that is not the pool's.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub new_architecture: Option<String>,
    /// What is taken for granted about the size. Each follows its name, as in `takes 110 pods`.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub assumptions: Vec<String>,
    /// What would block a migration to this size, in a comparison.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub problems: Vec<String>,
}

/// Where a node's allocatable comes from.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum Basis {
    /// A live node of that size.
    Live,
    /// The size, less what its provider documents that it reserves.
    Estimate,
    #[default]
    Unknown,
}

#[derive(Debug, Clone, Serialize)]
pub struct PoolRow {
    pub name: String,
    pub size: String,
    pub count: u32,
    pub ready: usize,
    pub bounds: Option<AutoscalingLimits>,
    pub mode: Option<Mode>,
    pub zones: Vec<String>,
    pub labels: Labels,
    pub taints: Vec<String>,
    #[serde(rename = "use")]
    pub usage: Use,
    /// The provider's status text. `None` if the pool is settled.
    pub state: Option<String>,
    #[serde(rename = "nodePool", skip_serializing_if = "Option::is_none")]
    pub node_pool: Option<NodePoolRow>,
}

/// What only a Karpenter NodePool has.
#[derive(Debug, Clone, Serialize)]
pub struct NodePoolRow {
    /// `Karpenter` or `Auto Mode`.
    pub manager: &'static str,
    pub limits: crate::objects::ResourceList,
}

impl Prediction for Change {
    fn object(&self) -> &ObjectRef {
        &self.object
    }

    fn is_empty(&self) -> bool {
        false
    }
}
