//! Changes to a custom resource, as the journal stores them.
//!
//! A task names containers and volumes, never fields. Whoever runs it takes the fields from their
//! own adapters, so a forged journal can set nothing but sizes.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::plan::{FailurePolicy, Finding, Step, TaskSpec, Undo};
use crate::resize::{FieldChange, Sizes};
use crate::{Code, Kind, ObjectRef, Quantity, words};

/// By the name that a pod gives the volume.
pub type VolumeSizes = BTreeMap<String, Quantity>;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ResourceRef {
    pub api_version: String,
    pub kind: String,
    pub plural: String,
    pub name: String,
    pub uid: String,
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub component: String,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", rename_all_fields = "camelCase")]
pub enum Task {
    /// Sets requests and limits, and follows the operator as it gives them to the pods.
    Resize { resource: ResourceRef, from: Sizes, to: Sizes, wait: Option<PodWait> },
    /// Sets the sizes of volumes, and gives the operator time to ask for them in these claims.
    Grow {
        resource: ResourceRef,
        /// The sizes that the resource had, by which a source that is behind it is recognised.
        #[serde(default, skip_serializing_if = "VolumeSizes::is_empty")]
        from: VolumeSizes,
        sizes: VolumeSizes,
        claims: VolumeSizes,
    },
    /// Pauses the operator, deletes the StatefulSets alone, and then sets the sizes and lifts the
    /// pause in one write. Until that write, anyone can lift the pause with no harm.
    Recreate {
        resource: ResourceRef,
        #[serde(default, skip_serializing_if = "VolumeSizes::is_empty")]
        from: VolumeSizes,
        sizes: VolumeSizes,
        stateful_sets: BTreeSet<String>,
    },
    /// Lifts the pause of `holder`, or else this operation's, and waits for the StatefulSets.
    Unpause { resource: ResourceRef, stateful_sets: BTreeSet<String>, holder: Option<String> },
}

/// What the pods were like before. A resize ends when they are like that again, at the new size.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct PodWait {
    pub count: usize,
    pub ready: usize,
    pub are_replaced: bool,
}

impl ResourceRef {
    pub fn object(&self, namespace: &str) -> ObjectRef {
        ObjectRef {
            kind: self.kind.clone(),
            namespace: namespace.to_owned(),
            name: self.name.clone(),
        }
    }

    pub fn group(&self) -> &str {
        crate::kind::group_of(&self.api_version)
    }
}

impl Task {
    pub fn resource(&self) -> &ResourceRef {
        match self {
            Self::Resize { resource, .. }
            | Self::Grow { resource, .. }
            | Self::Recreate { resource, .. }
            | Self::Unpause { resource, .. } => resource,
        }
    }

    pub fn stateful_sets(&self) -> impl Iterator<Item = &String> {
        let sets = match self {
            Self::Recreate { stateful_sets, .. } | Self::Unpause { stateful_sets, .. } => {
                Some(stateful_sets)
            }
            Self::Resize { .. } | Self::Grow { .. } => None,
        };
        sets.into_iter().flatten()
    }
}

fn describe(sizes: &VolumeSizes) -> String {
    let each = sizes.iter().map(|(volume, size)| format!("volume {volume} to {size}"));
    each.collect::<Vec<_>>().join(", ")
}

impl TaskSpec for Task {
    fn is_namespaced(&self) -> bool {
        true
    }

    fn is_reversible(&self) -> bool {
        matches!(self, Self::Resize { .. })
    }

    fn reversed(&self) -> Self {
        match self.clone() {
            Self::Resize { resource, from, to, wait } => {
                Self::Resize { resource, from: to, to: from, wait }
            }
            Self::Recreate { resource, stateful_sets, .. } => {
                Self::Unpause { resource, stateful_sets, holder: None }
            }
            Self::Grow { resource, .. } => {
                let none = VolumeSizes::new;
                Self::Grow { resource, from: none(), sizes: none(), claims: none() }
            }
            unpause @ Self::Unpause { .. } => unpause,
        }
    }

    /// The operator carries on without refit, and a rollback would restart its pods once more. A
    /// pause must not be left waiting.
    fn failure_policy(&self) -> FailurePolicy {
        match self {
            Self::Resize { .. } | Self::Grow { .. } | Self::Unpause { .. } => {
                FailurePolicy::WaitIfSlow
            }
            Self::Recreate { .. } => FailurePolicy::RollBack,
        }
    }

    fn undo(&self, namespace: &str, _: &str) -> Undo<'_> {
        let why = match self {
            Self::Resize { .. } => return Undo::Operated(self),
            Self::Grow { .. } | Self::Recreate { .. } => {
                "growth cannot be undone: Kubernetes does not shrink volumes"
            }
            Self::Unpause { .. } => "it only lifted a pause",
        };
        Undo::Skip(Finding::new(Code::Irreversible, self.resource().object(namespace), why))
    }

    fn suggests_undo(&self) -> bool {
        self.is_reversible()
    }

    fn locks(&self, namespace: &str) -> BTreeSet<ObjectRef> {
        let sets = self.stateful_sets().map(|it| ObjectRef::new(Kind::StatefulSet, namespace, it));
        sets.chain([self.resource().object(namespace)]).collect()
    }

    fn default_timeout(&self) -> Duration {
        Duration::from_mins(match self {
            Self::Resize { wait: Some(pods), .. } => 30 + 5 * pods.count.min(1000) as u64,
            _ => 10,
        })
    }

    fn describe(&self, namespace: &str) -> Vec<Step> {
        let step = |action, description: &str| Step {
            object: self.resource().object(namespace),
            action,
            description: description.to_owned(),
        };
        let on_sets = |action, description: &'static str| {
            self.stateful_sets().map(move |name| Step {
                object: ObjectRef::new(Kind::StatefulSet, namespace, name),
                action,
                description: description.to_owned(),
            })
        };
        let recreated = on_sets("recreate", "wait for the operator to create it again");
        match self {
            Self::Resize { to, wait, .. } => {
                let follow = wait.as_ref().map(|PodWait { count, are_replaced, .. }| {
                    let verb = if *are_replaced { "replace" } else { "resize" };
                    let pods = words::count(*count, "pod");
                    step("awaitOperator", &format!("wait for the operator to {verb} {pods}"))
                });
                let set = step("setResource", &format!("set {}", to.describe()));
                [set].into_iter().chain(follow).collect()
            }
            Self::Grow { sizes, .. } if sizes.is_empty() => Vec::new(),
            Self::Grow { sizes, .. } => {
                let text = format!("set {}; this cannot be undone", describe(sizes));
                vec![step("setResource", &text)]
            }
            Self::Recreate { sizes, .. } => [step("pause", "pause its operator")]
                .into_iter()
                .chain(on_sets("orphan", "delete the set alone, leaving its pods and claims"))
                .chain([step("unpause", &format!("set {}, and lift the pause", describe(sizes)))])
                .chain(recreated)
                .collect(),
            Self::Unpause { .. } => {
                [step("unpause", "lift refit's pause")].into_iter().chain(recreated).collect()
            }
        }
    }

    fn summary(&self) -> String {
        let verb = match self {
            Self::Resize { .. } => "resize",
            Self::Grow { .. } | Self::Recreate { .. } => "expand",
            Self::Unpause { .. } => "unpause",
        };
        let resource = self.resource();
        let separator = if resource.component.is_empty() { "" } else { ":" };
        format!("{verb} {}{separator}{}", resource.object(""), resource.component)
    }

    fn details(&self) -> String {
        let values = match self {
            Self::Resize { from, to, .. } => FieldChange::describe(&FieldChange::between(from, to)),
            Self::Grow { sizes, .. } if sizes.is_empty() => return String::new(),
            Self::Grow { sizes, .. } | Self::Recreate { sizes, .. } => describe(sizes),
            Self::Unpause { .. } => return self.summary(),
        };
        format!("{}: {values}", self.summary())
    }
}
