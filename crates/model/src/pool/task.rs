//! The work on pools. It is part of the journal's format.

use std::collections::BTreeSet;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{CloudRef, NewPool, Settings};
use crate::drain::Options;
use crate::plan::{FailurePolicy, Finding, Step, TaskSpec, Undo};
use crate::{Code, Kind, ObjectRef, words};

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Task {
    /// `None` for work that needs no provider.
    pub cloud: Option<CloudRef>,
    pub pool: String,
    pub action: Action,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", rename_all_fields = "camelCase")]
pub enum Action {
    Configure {
        from: Settings,
        to: Settings,
    },
    /// Ends when its nodes are ready. `moving` is for the way back.
    Create {
        spec: NewPool,
        moving: Options,
    },
    /// Empties and deletes the pool, if this operation created it.
    Discard {
        moving: Options,
    },
    Grow {
        count: u32,
    },
    /// Works out again, on its real nodes, how many the pods of `source` need.
    Fit {
        source: String,
        least: u32,
        moving: Options,
    },
    /// Plans a drain as things then are, and runs it.
    Empty {
        nodes: Nodes,
        moving: Options,
    },
    Uncordon {
        nodes: Nodes,
    },
    /// Has the provider delete the nodes, or with all of them the pool, if they are empty.
    Remove {
        nodes: Nodes,
    },
    /// Puts nodes that were about to be removed back behind their load balancers.
    Spare {
        nodes: Nodes,
    },
    /// The way back from growth: the nodes may have pods by now.
    Stay,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Nodes {
    /// Whichever the pool then has, by this label if the user has named one.
    All(Option<String>),
    These(BTreeSet<String>),
}

impl Nodes {
    fn describe(&self) -> String {
        match self {
            Self::All(_) => "its nodes".to_owned(),
            Self::These(names) => words::list(names),
        }
    }
}

impl Task {
    pub fn description(&self) -> Option<(&'static str, String)> {
        Some(match &self.action {
            Action::Configure { from, to } => {
                let bounds = match to.bounds {
                    _ if to.bounds == from.bounds => None,
                    Some(bounds) => Some(format!("set its bounds to {bounds}")),
                    None => Some("hold it at its count".to_owned()),
                };
                let verb = if to.rebalances { "resume" } else { "suspend" };
                let zones =
                    (to.rebalances != from.rebalances).then(|| format!("{verb} zone rebalancing"));
                ("configurePool", words::list(bounds.into_iter().chain(zones)))
            }
            Action::Create { spec: NewPool { like, size, count, .. }, .. } => {
                let nodes = words::count(*count as usize, "node");
                let size = if size.is_empty() { "the same size" } else { size };
                (
                    "createPool",
                    format!(
                        "create it like {like}, with {nodes} of {size}, and wait until they are ready"
                    ),
                )
            }
            Action::Discard { .. } => {
                ("discardPool", "drain and delete it, if this operation created it".to_owned())
            }
            Action::Grow { count } => {
                ("growPool", format!("grow it to {}", words::count(*count as usize, "node")))
            }
            Action::Fit { .. } => {
                ("fitPool", "plan again on its real nodes, and correct their count".to_owned())
            }
            Action::Empty { nodes, moving } => {
                ("drainPool", format!("drain {}{}", nodes.describe(), moving.describe()))
            }
            Action::Uncordon { nodes } => {
                ("uncordon", format!("uncordon {} where refit cordoned them", nodes.describe()))
            }
            Action::Remove { nodes: Nodes::All(_) } => (
                "deletePool",
                "confirm that it is empty, and delete it; this cannot be undone".to_owned(),
            ),
            Action::Remove { nodes } => (
                "removeNodes",
                format!(
                    "confirm that they are empty, and delete {}; this cannot be undone",
                    nodes.describe()
                ),
            ),
            Action::Spare { .. } | Action::Stay => return None,
        })
    }
}

impl TaskSpec for Task {
    fn is_namespaced(&self) -> bool {
        false
    }

    /// Until the provider has deleted something, which the journal records as `committed`.
    fn is_reversible(&self) -> bool {
        true
    }

    fn undo(&self, _: &str, _: &str) -> Undo<'_> {
        let message = "finished work on a pool is not undone";
        let refusal = Finding::new(Code::Irreversible, super::object(&self.pool), message);
        Undo::Refuse(refusal.fix("plan the way back with `refit migrate` or `refit pool`"))
    }

    fn suggests_undo(&self) -> bool {
        false
    }

    fn reversed(&self) -> Self {
        let action = match self.action.clone() {
            Action::Configure { from, to } => Action::Configure { from: to, to: from },
            Action::Create { moving, .. } => Action::Discard { moving },
            Action::Empty { nodes, .. } => Action::Uncordon { nodes },
            Action::Remove { nodes } => Action::Spare { nodes },
            _ => Action::Stay,
        };
        Self { action, ..self.clone() }
    }

    fn failure_policy(&self) -> FailurePolicy {
        match self.action {
            // What has moved need not move back while one pod is put right.
            Action::Empty { .. } | Action::Remove { .. } => FailurePolicy::Wait,
            _ => FailurePolicy::RollBack,
        }
    }

    fn default_timeout(&self) -> Duration {
        match &self.action {
            Action::Empty { moving, .. } if moving.wait_for_jobs => Duration::from_hours(24),
            Action::Empty { .. } => Duration::from_hours(6),
            _ => Duration::from_hours(1),
        }
    }

    fn describe(&self, _: &str) -> Vec<Step> {
        let step =
            |(action, description)| Step { object: super::object(&self.pool), action, description };
        self.description().map(step).into_iter().collect()
    }

    fn locks(&self, _: &str) -> BTreeSet<ObjectRef> {
        let mut locks = BTreeSet::from([super::object(&self.pool)]);
        if let Action::Empty { nodes: Nodes::These(names), .. } = &self.action {
            locks.extend(names.iter().map(|name| ObjectRef::new(Kind::Node, "", name)));
        }
        locks
    }

    /// Empty for what is only a means to another task's end.
    fn summary(&self) -> String {
        let pool = &self.pool;
        match &self.action {
            Action::Create { spec, .. } => format!("create pool {pool} of {}", spec.size),
            Action::Grow { count } => format!("grow pool {pool} to {count}"),
            Action::Remove { nodes: Nodes::All(_) } => format!("delete pool {pool}"),
            Action::Remove { .. } => format!("shrink pool {pool}"),
            Action::Empty { .. } if self.cloud.is_none() => format!("drain pool {pool}"),
            _ => String::new(),
        }
    }

    fn details(&self) -> String {
        let Some((_, description)) = self.description() else { return String::new() };
        let place = self.cloud.as_ref().map(|cloud| format!(" of {cloud}")).unwrap_or_default();
        format!("pool {}{place}: {description}", self.pool)
    }
}
