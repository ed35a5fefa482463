//! The tasks that change a NodePool's instance types. Journals store these.

use std::collections::BTreeSet;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::drain::Options;
use crate::objects::{Labels, ResourceList};
use crate::plan::{FailurePolicy, Finding, Step, TaskSpec, Undo};
use crate::{Code, Kind, ObjectRef, words};

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Task {
    pub node_pool: String,
    /// Those that the migration leads to. A node of any other type is an old one.
    pub instance_types: Vec<String>,
    pub drain_options: Options,
    pub action: Action,
}

/// Where `nodes` is `None`, it stands for all the old nodes that there are by then.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", rename_all_fields = "camelCase")]
pub enum Action {
    Hold,
    Release,
    /// `before` is `None` if the NodePool listed no instance types.
    SetInstanceTypes {
        before: Option<Vec<String>>,
    },
    RestoreInstanceTypes {
        before: Option<Vec<String>>,
    },
    Launch(Launch),
    /// Drains and deletes the nodes that this operation has launched.
    Discard,
    Drain {
        nodes: Option<BTreeSet<String>>,
    },
    Uncordon,
    /// Deletes the NodeClaims of drained nodes.
    Remove {
        nodes: Option<BTreeSet<String>>,
    },
    /// Spares the nodes that are left. If any was deleted the rollback ends here, so this then
    /// releases the hold too.
    CancelRemoval,
    Noop,
}

/// NodeClaims to create. It ends when their nodes are Ready.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Launch {
    /// How many the operation's earlier tasks create. Names are numbered on from there.
    pub earlier: usize,
    /// For each, the labels that it must have, such as its zone and capacity type.
    pub nodes: Vec<Labels>,
    /// The most that one takes of the NodePool's limits.
    pub capacity: ResourceList,
    /// Whether more are added, if the real nodes turn out too small for the old ones' pods.
    pub corrects_count: bool,
}

impl Task {
    /// For a hold that is known only by its annotation. Rolling it back releases the hold.
    pub fn hold(node_pool: &str) -> Self {
        Self {
            node_pool: node_pool.to_owned(),
            instance_types: Vec::new(),
            drain_options: Options::default(),
            action: Action::Hold,
        }
    }

    fn description(&self) -> Option<(&'static str, String)> {
        let types = self.instance_types.join(",");
        let named = |nodes: &Option<BTreeSet<String>>| {
            nodes.as_ref().map_or_else(|| "its old nodes".to_owned(), words::list)
        };
        Some(match &self.action {
            Action::Hold => ("holdBudgets", "hold its disruption budgets at zero".to_owned()),
            Action::Release => ("restoreBudgets", "restore its disruption budgets".to_owned()),
            Action::SetInstanceTypes { .. } => {
                ("setInstanceTypes", format!("set its instance types to {types}"))
            }
            Action::RestoreInstanceTypes { before: Some(before) } => {
                ("setInstanceTypes", format!("set its instance types back to {}", before.join(",")))
            }
            Action::RestoreInstanceTypes { before: None } => {
                ("setInstanceTypes", "remove its list of instance types".to_owned())
            }
            Action::Launch(Launch { nodes, corrects_count, .. }) => {
                let claims = words::count(nodes.len(), "NodeClaim");
                let more = if *corrects_count { "; add more if they prove too small" } else { "" };
                (
                    "launchNodes",
                    format!("create {claims}, and wait until the nodes are ready{more}"),
                )
            }
            Action::Discard => {
                ("discardNodes", "drain and delete the nodes that refit launched".to_owned())
            }
            Action::Drain { nodes } => {
                ("drainPool", format!("drain {}{}", named(nodes), self.drain_options.describe()))
            }
            Action::Uncordon => ("uncordon", "uncordon the nodes that refit cordoned".to_owned()),
            Action::Remove { nodes } => (
                "removeNodes",
                format!("delete {}, once empty; this cannot be undone", named(nodes)),
            ),
            Action::CancelRemoval => (
                "keepNodes",
                "delete no more nodes; if any is gone, only restore its disruption budgets"
                    .to_owned(),
            ),
            Action::Noop => return None,
        })
    }
}

impl TaskSpec for Task {
    fn is_namespaced(&self) -> bool {
        false
    }

    /// Until an old node is deleted, which the journal records as `committed`.
    fn is_reversible(&self) -> bool {
        true
    }

    fn reversed(&self) -> Self {
        let action = match self.action.clone() {
            Action::Hold => Action::Release,
            Action::SetInstanceTypes { before } => Action::RestoreInstanceTypes { before },
            Action::Launch(_) => Action::Discard,
            Action::Drain { .. } => Action::Uncordon,
            Action::Remove { .. } => Action::CancelRemoval,
            Action::Release
            | Action::RestoreInstanceTypes { .. }
            | Action::Discard
            | Action::Uncordon
            | Action::CancelRemoval
            | Action::Noop => Action::Noop,
        };
        Self { action, ..self.clone() }
    }

    /// An operation that waited for `resume` would keep the budgets at zero.
    fn failure_policy(&self) -> FailurePolicy {
        FailurePolicy::RollBack
    }

    fn undo(&self, _: &str, _: &str) -> Undo<'_> {
        let message = "finished work on a NodePool is not undone";
        let refusal = Finding::new(Code::Irreversible, super::object(&self.node_pool), message);
        Undo::Refuse(refusal.fix("plan the way back with `refit migrate`"))
    }

    fn suggests_undo(&self) -> bool {
        false
    }

    fn locks(&self, _: &str) -> BTreeSet<ObjectRef> {
        let mut locks = BTreeSet::from([super::object(&self.node_pool)]);
        if let Action::Drain { nodes: Some(names) } = &self.action {
            locks.extend(names.iter().map(|name| ObjectRef::new(Kind::Node, "", name)));
        }
        locks
    }

    fn default_timeout(&self) -> Duration {
        Duration::from_hours(match self.action {
            Action::Drain { .. } if self.drain_options.wait_for_jobs => 24,
            Action::Drain { .. } => 6,
            _ => 1,
        })
    }

    fn describe(&self, _: &str) -> Vec<Step> {
        let object = super::object(&self.node_pool);
        let step = |(action, description)| Step { object, action, description };
        self.description().map(step).into_iter().collect()
    }

    /// Empty for what is only a means to another task's end.
    fn summary(&self) -> String {
        let (object, types) = (super::object(&self.node_pool), self.instance_types.join(","));
        match self.action {
            Action::SetInstanceTypes { .. } => format!("migrate {object} to {types}"),
            _ => String::new(),
        }
    }

    fn details(&self) -> String {
        let line = |(_, description)| format!("{}: {description}", super::object(&self.node_pool));
        self.description().map(line).unwrap_or_default()
    }
}
