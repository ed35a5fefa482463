//! The tasks on node pools. Journals store these, so their serialized names must not change.

use std::collections::BTreeSet;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{CloudRef, NewPool, Repoint, Settings};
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
    /// Ends when the nodes are Ready. `drain_options` are for a rollback.
    Create {
        spec: NewPool,
        #[serde(rename = "moving")]
        drain_options: Options,
    },
    /// Drains and deletes the pool, if this operation created it.
    Discard {
        #[serde(rename = "moving")]
        drain_options: Options,
    },
    Grow {
        count: u32,
    },
    /// Grows a copy into the room that a batch of old nodes has left.
    GrowBatch {
        count: u32,
    },
    /// Takes the operation's tag off a pool that it has created.
    Untag,
    /// Ends when the workload has rolled out. The task's pool is the one that it leaves.
    Repoint(Box<Repoint>),
    /// Keeps the pods of one batch off the nodes of the next.
    Cordon,
    /// Corrects the count to what the pods of `source` need, now that real nodes show their size.
    Fit {
        source: String,
        #[serde(rename = "least")]
        min_count: u32,
        #[serde(rename = "moving")]
        drain_options: Options,
    },
    /// Plans a drain from the cluster's state at that time, and runs it.
    #[serde(rename = "empty")]
    Drain {
        nodes: Nodes,
        #[serde(rename = "moving")]
        drain_options: Options,
    },
    Uncordon {
        nodes: Nodes,
    },
    /// Has the provider delete drained nodes, or the pool for [`Nodes::All`].
    Remove {
        nodes: Nodes,
    },
    /// Puts nodes that were about to be removed back behind their load balancers.
    #[serde(rename = "spare")]
    CancelRemoval {
        nodes: Nodes,
    },
    /// The reverse of a task that is not undone. New nodes stay, as they may have pods by now.
    #[serde(rename = "stay")]
    Noop,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Nodes {
    /// All that the pool has when the task runs, by this label if the user has named one.
    All(Option<String>),
    #[serde(rename = "these")]
    Named(BTreeSet<String>),
}

impl Nodes {
    fn describe(&self) -> String {
        match self {
            Self::All(_) => "its nodes".to_owned(),
            Self::Named(names) => words::list(names),
        }
    }
}

impl Task {
    pub fn repoint(&self) -> Option<&Repoint> {
        if let Action::Repoint(step) = &self.action { Some(&**step) } else { None }
    }

    /// What it changes: its pool, or the workload that it repoints.
    fn object(&self) -> ObjectRef {
        match &self.action {
            Action::Repoint(repoint) => repoint.object(),
            _ => super::object(&self.pool),
        }
    }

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
            Action::Grow { count } | Action::GrowBatch { count } => {
                ("growPool", format!("grow it to {}", words::count(*count as usize, "node")))
            }
            Action::Untag => ("untagPool", "remove refit's tag from it".to_owned()),
            Action::Repoint(repoint) => {
                let Repoint { kind, namespace, .. } = &**repoint;
                let then = if kind.is_workload() { ", and follow its rollout" } else { "" };
                ("repoint", format!("in {namespace}, make it select {}{then}", repoint.describe()))
            }
            Action::Cordon => ("cordon", "cordon all its nodes".to_owned()),
            Action::Fit { .. } => {
                ("fitPool", "plan again on its real nodes, and correct their count".to_owned())
            }
            Action::Drain { nodes, drain_options } => {
                ("drainPool", format!("drain {}{}", nodes.describe(), drain_options.describe()))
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
            Action::CancelRemoval { .. } | Action::Noop => return None,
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
            Action::Create { drain_options, .. } => Action::Discard { drain_options },
            Action::Drain { nodes, .. } => Action::Uncordon { nodes },
            Action::Remove { nodes } => Action::CancelRemoval { nodes },
            Action::Repoint(repoint) => Action::Repoint(repoint.reversed().into()),
            Action::Cordon => Action::Uncordon { nodes: Nodes::All(None) },
            Action::Discard { .. }
            | Action::Grow { .. }
            | Action::GrowBatch { .. }
            | Action::Untag
            | Action::Fit { .. }
            | Action::Uncordon { .. }
            | Action::CancelRemoval { .. }
            | Action::Noop => Action::Noop,
        };
        Self { action, ..self.clone() }
    }

    fn failure_policy(&self) -> FailurePolicy {
        match self.action {
            // One stuck pod is no reason to move the others back, and the last two come too late for that.
            Action::Drain { .. }
            | Action::Remove { .. }
            | Action::GrowBatch { .. }
            | Action::Untag => FailurePolicy::Wait,
            _ => FailurePolicy::RollBack,
        }
    }

    fn default_timeout(&self) -> Duration {
        match &self.action {
            Action::Drain { drain_options, .. } if drain_options.wait_for_jobs => {
                Duration::from_hours(24)
            }
            Action::Drain { .. } => Duration::from_hours(6),
            _ => Duration::from_hours(1),
        }
    }

    fn describe(&self, _: &str) -> Vec<Step> {
        let step = |(action, description)| Step { object: self.object(), action, description };
        self.description().map(step).into_iter().collect()
    }

    fn locks(&self, _: &str) -> BTreeSet<ObjectRef> {
        let mut locks = BTreeSet::from([super::object(&self.pool), self.object()]);
        if let Action::Drain { nodes: Nodes::Named(names), .. } = &self.action {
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
            Action::Drain { .. } if self.cloud.is_none() => format!("drain pool {pool}"),
            _ => String::new(),
        }
    }

    fn details(&self) -> String {
        let Some((_, description)) = self.description() else { return String::new() };
        if let Action::Repoint(repoint) = &self.action {
            return format!("{}: {description}", repoint.object());
        }
        let place = self.cloud.as_ref().map(|cloud| format!(" of {cloud}")).unwrap_or_default();
        format!("pool {}{place}: {description}", self.pool)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn actions_keep_their_stored_names() {
        let (options, nodes) = (Options::default(), json!({"these": ["a"]}));
        for stored in [
            json!({"discard": {"moving": options}}),
            json!({"fit": {"source": "old", "least": 2, "moving": options}}),
            json!({"empty": {"nodes": nodes, "moving": options}}),
            json!({"spare": {"nodes": nodes}}),
            json!("stay"),
        ] {
            assert_eq!(json!(Action::deserialize(&stored).unwrap()), stored);
        }
    }
}
