//! The tasks of a volume expansion. They are part of the journal's format.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::Progress;
use crate::objects::PersistentVolumeClaim;
use crate::plan::{FailurePolicy, Finding, Step, TaskSpec, Undo};
use crate::{Code, Kind, ObjectRef, Quantity, words};

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", rename_all_fields = "camelCase")]
pub enum Task {
    /// Raises the requests of these claims, and waits for each to expand.
    Claims {
        claims: BTreeMap<String, Growth>,
        /// Whether pods may be restarted for a volume that needs it.
        allow_restart: bool,
        /// The workloads whose pods may be restarted.
        workloads: BTreeSet<(Kind, String)>,
    },
    /// Replaces a StatefulSet with a copy that has larger claim templates.
    Templates { set: String, templates: BTreeMap<String, Growth> },
    /// Recreates whatever the task had deleted. Volumes cannot shrink, so this is the only rollback.
    Abandon(Box<Task>),
}

/// A change to the storage request of a claim or a claim template.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Growth {
    /// The UID of the claim or of the StatefulSet.
    pub uid: String,
    pub from: Quantity,
    pub to: Quantity,
    /// Whether the provider is known to grow this volume only while it is detached.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub detached: bool,
}

impl Growth {
    /// Some offline-only drivers report a generic error instead of `FailedPrecondition`.
    pub fn progress(&self, claim: &PersistentVolumeClaim) -> Progress {
        match Progress::of(claim, self.to) {
            Progress::DriverError(_) if self.detached => Progress::NeedsDetach,
            progress => progress,
        }
    }
}

impl Task {
    /// The StatefulSet, or the first of the claims.
    pub fn object(&self, namespace: &str) -> ObjectRef {
        match self {
            Self::Claims { claims, .. } => {
                let first = claims.keys().next().map_or("", String::as_str);
                ObjectRef::new(Kind::PersistentVolumeClaim, namespace, first)
            }
            Self::Templates { set, .. } => ObjectRef::new(Kind::StatefulSet, namespace, set),
            Self::Abandon(task) => task.object(namespace),
        }
    }
}

impl TaskSpec for Task {
    fn is_namespaced(&self) -> bool {
        true
    }

    fn is_reversible(&self) -> bool {
        false
    }

    fn failure_policy(&self) -> FailurePolicy {
        FailurePolicy::WaitIfSlow
    }

    fn undo(&self, namespace: &str, _: &str) -> Undo<'_> {
        let message = "growth cannot be undone: Kubernetes does not shrink volumes";
        let stays = Finding::new(Code::Irreversible, self.object(namespace), message);
        Undo::Skip(stays.fix("copy the data to a new, smaller claim"))
    }

    fn suggests_undo(&self) -> bool {
        false
    }

    fn default_timeout(&self) -> Duration {
        Duration::from_mins(30)
    }

    fn reversed(&self) -> Self {
        match self {
            Self::Abandon(_) => self.clone(),
            _ => Self::Abandon(Box::new(self.clone())),
        }
    }

    fn locks(&self, namespace: &str) -> BTreeSet<ObjectRef> {
        match self {
            Self::Claims { claims, workloads, .. } => {
                let claims = claims.keys().map(|name| (Kind::PersistentVolumeClaim, name.clone()));
                let all = claims.chain(workloads.iter().cloned());
                all.map(|(kind, name)| ObjectRef::new(kind, namespace, &name)).collect()
            }
            Self::Templates { .. } => [self.object(namespace)].into(),
            Self::Abandon(task) => task.locks(namespace),
        }
    }

    fn summary(&self) -> String {
        match self {
            Self::Claims { claims, .. } => format!("expand {}", words::list(claims.keys())),
            Self::Templates { set, .. } => {
                format!("expand the claim template of statefulset/{set}")
            }
            Self::Abandon(task) => format!("give up: {}", task.summary()),
        }
    }

    fn details(&self) -> String {
        let sizes = |growths: &BTreeMap<String, Growth>| {
            let each = growths.iter().map(|(name, growth)| format!("{name} to {}", growth.to));
            each.collect::<Vec<_>>().join(", ")
        };
        match self {
            Self::Claims { claims, allow_restart, .. } => {
                let restarts = if *allow_restart { ", restarting pods if need be" } else { "" };
                format!("expand {}{restarts}", sizes(claims))
            }
            Self::Templates { templates, .. } => {
                format!("{}: {}", self.summary(), sizes(templates))
            }
            Self::Abandon(_) => self.summary(),
        }
    }

    fn describe(&self, namespace: &str) -> Vec<Step> {
        let step = |kind, name: &str, action, description: String| Step {
            object: ObjectRef::new(kind, namespace, name),
            action,
            description,
        };
        match self {
            Self::Claims { claims, allow_restart, .. } => {
                let claim = Kind::PersistentVolumeClaim;
                let growths = claims.iter().map(|(name, Growth { from, to, .. })| {
                    let description = if from == to {
                        format!("follow its growth to {to}")
                    } else {
                        format!("request {to}; this cannot be undone")
                    };
                    step(claim, name, "growClaim", description)
                });
                let restart = "restart, one at a time, only those whose volume needs it; to keep one down, its \
                    StatefulSet is deleted alone and recreated, or its Deployment scaled to 0 and back".to_owned();
                let restart = allow_restart.then(|| step(Kind::Pod, "", "restartPods", restart));
                growths.chain(restart).collect()
            }
            Self::Templates { set, .. } => [
                ("saveManifest", "dry-run the new manifest and save a copy in a Secret"),
                ("orphan", "delete the set alone, leaving its pods and claims safe from pruning"),
                ("recreate", "create it again with the larger claim template"),
            ]
            .map(|(action, text)| step(Kind::StatefulSet, set, action, text.to_owned()))
            .into(),
            Self::Abandon(task) => {
                let description = "recreate whatever is saved in the journal; what has grown stays";
                vec![Step {
                    object: task.object(namespace),
                    action: "abandon",
                    description: description.to_owned(),
                }]
            }
        }
    }
}
