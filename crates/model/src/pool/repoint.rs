//! Pod templates that select a pool by its name, and how they come to select another.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::manifest::{FieldPath, Segment};
use crate::objects::{
    Affinity, Labels, NodeAffinity, NodeOperator, NodeRequirement, NodeTerm, PodSpec, Workload,
};
use crate::snapshot::Snapshot;
use crate::{Kind, ObjectRef};

const REQUIRED: &str = "requiredDuringSchedulingIgnoredDuringExecution";
const PREFERRED: &str = "preferredDuringSchedulingIgnoredDuringExecution";

/// A change to the nodes that one workload's pod template selects.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Repoint {
    pub kind: Kind,
    pub namespace: String,
    pub name: String,
    pub from: NodeSelection,
    pub to: NodeSelection,
    /// How many of its pods were unavailable already. The rollout does not wait for that many.
    pub unavailable: usize,
}

/// The fields of a pod spec that choose nodes by their labels.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct NodeSelection {
    node_selector: Labels,
    node_affinity: NodeAffinity,
}

/// The pool that pods leave and the one that they go to.
#[derive(Debug, Clone)]
pub struct PoolRename<'a> {
    /// The labels that hold these names.
    pub keys: Vec<&'a str>,
    pub old: &'a str,
    pub new: &'a str,
    /// The new pool is a copy, so a pod that avoids the old one must avoid it too.
    pub is_copy: bool,
}

impl Repoint {
    pub fn object(&self) -> ObjectRef {
        ObjectRef::new(self.kind, &self.namespace, &self.name)
    }

    pub fn reversed(&self) -> Self {
        Self { from: self.to.clone(), to: self.from.clone(), ..self.clone() }
    }

    /// What the steps come to, as one step for each workload that they leave changed.
    pub fn combined<'a>(steps: impl IntoIterator<Item = &'a Self>) -> Vec<Self> {
        let mut by_object = BTreeMap::<ObjectRef, Self>::new();
        for step in steps {
            by_object.entry(step.object()).or_insert_with(|| step.clone()).to.clone_from(&step.to);
        }
        by_object.into_values().filter(|step| step.from != step.to).collect()
    }

    /// Changes the workload's templates in the snapshot, so that a simulation makes its pods from them.
    pub fn assume_in(&self, snapshot: &mut Snapshot) {
        let Snapshot { workloads, replica_sets, .. } = snapshot;
        let is_meant = |it: &&mut Workload| {
            it.kind == self.kind && it.metadata.is(&self.namespace, &self.name)
        };
        let Some(workload) = workloads.iter_mut().find(is_meant) else { return };
        self.to.set_in(&mut workload.spec.template.spec);
        for set in replica_sets.iter_mut().filter(|set| workload.controls(&set.metadata)) {
            self.to.set_in(&mut set.spec.template.spec);
        }
    }

    /// Like `agentpool=new`: what it selects afterwards and did not before.
    pub fn describe(&self) -> String {
        let (before, mut after) = (self.from.conditions(), self.to.conditions());
        after.retain(|condition| !before.contains(condition));
        after.dedup();
        after.join(" and ")
    }
}

impl PoolRename<'_> {
    fn is_old(&self, key: &str, value: &str) -> bool {
        value == self.old && self.keys.contains(&key)
    }

    fn is_listed_in(&self, requirement: &NodeRequirement) -> bool {
        requirement.values.iter().any(|value| self.is_old(&requirement.key, value))
    }
}

impl NodeSelection {
    pub fn of(spec: &PodSpec) -> Self {
        let node_affinity = spec.affinity.node_affinity.clone();
        Self { node_selector: spec.node_selector.clone(), node_affinity }
    }

    fn set_in(&self, spec: &mut PodSpec) {
        spec.node_selector.clone_from(&self.node_selector);
        spec.affinity.node_affinity.clone_from(&self.node_affinity);
    }

    /// Whether it allows no pool but the old one.
    pub fn is_pinned(&self, rename: &PoolRename) -> bool {
        let pins = |it: &NodeRequirement| {
            it.operator == NodeOperator::In && it.values.len() == 1 && rename.is_listed_in(it)
        };
        self.node_selector.iter().any(|(key, value)| rename.is_old(key, value))
            || self.node_affinity.required.as_ref().is_some_and(|required| {
                required.terms.iter().all(|term| term.match_expressions.iter().any(pins))
            })
    }

    /// With the new pool in place of the old. No list or map gains or loses a requirement.
    pub fn renamed(&self, rename: &PoolRename) -> Self {
        let mut renamed = self.with_new_pool_listed(rename, false);
        for (key, value) in &mut renamed.node_selector {
            if rename.is_old(key, value) {
                rename.new.clone_into(value);
            }
        }
        renamed
    }

    /// With the new pool beside the old. A node selector holds one value, so it becomes an affinity.
    pub fn widened(&self, rename: &PoolRename) -> Self {
        let mut widened = self.with_new_pool_listed(rename, true);
        for (key, _) in self.node_selector.iter().filter(|(key, value)| rename.is_old(key, value)) {
            widened.node_selector.remove(key);
            let terms = &mut widened.node_affinity.required.get_or_insert_default().terms;
            if terms.is_empty() {
                terms.push(NodeTerm::default());
            }
            for term in terms {
                term.match_expressions.push(NodeRequirement {
                    key: key.clone(),
                    operator: NodeOperator::In,
                    values: vec![rename.old.to_owned(), rename.new.to_owned()],
                });
            }
        }
        widened
    }

    fn with_new_pool_listed(&self, rename: &PoolRename, keeps_old: bool) -> Self {
        let mut changed = self.clone();
        let NodeAffinity { required, preferred } = &mut changed.node_affinity;
        let terms = required.iter_mut().flat_map(|required| &mut required.terms);
        let terms = terms.chain(preferred.iter_mut().map(|it| &mut it.preference));
        for requirement in terms.flat_map(|term| &mut term.match_expressions) {
            let avoids = requirement.operator == NodeOperator::NotIn;
            let has_new = requirement.values.iter().any(|value| value == rename.new);
            if !rename.is_listed_in(requirement) || has_new || (avoids && !rename.is_copy) {
                continue;
            }
            if keeps_old || avoids {
                requirement.values.push(rename.new.to_owned());
            } else {
                let old = requirement.values.iter_mut().filter(|value| *value == rename.old);
                old.for_each(|value| rename.new.clone_into(value));
            }
        }
        changed
    }

    /// The merge patch that gives `spec` this selection.
    pub fn patch_for(&self, spec: &PodSpec) -> Value {
        let mut patch = json!({});
        let dropped = spec.node_selector.keys().map(|key| (key, Value::Null));
        for (key, value) in
            dropped.chain(self.node_selector.iter().map(|(key, it)| (key, json!(it))))
        {
            patch["nodeSelector"][key] = value;
        }
        if spec.affinity.node_affinity != self.node_affinity {
            // An empty map left behind would make another revision of the same template.
            let node_affinity = self.node_affinity.clone();
            let is_empty =
                Affinity { node_affinity, ..(*spec.affinity).clone() } == Affinity::default();
            patch["affinity"] =
                if is_empty { Value::Null } else { json!({"nodeAffinity": self.node_affinity}) };
        }
        patch
    }

    /// Each field that differs in its [`Self::renamed`] form, with both values. `pod_spec` is the path
    /// to the pod spec.
    pub fn edits(&self, renamed: &Self, pod_spec: &[&str]) -> Vec<(FieldPath, Value, Value)> {
        let root = FieldPath::default().keys(pod_spec);
        let labels = self.node_selector.iter().zip(renamed.node_selector.values());
        let labels = labels.map(|((key, from), to)| {
            (root.clone().keys(&["nodeSelector", key]), json!(from), json!(to))
        });
        let lists = self.requirements(&root).zip(renamed.requirements(&root));
        let lists = lists.map(|((path, from), (_, to))| {
            (path.keys(&["values"]), json!(from.values), json!(to.values))
        });
        labels.chain(lists).filter(|(_, from, to)| from != to).collect()
    }

    fn requirements(
        &self,
        root: &FieldPath,
    ) -> impl Iterator<Item = (FieldPath, &NodeRequirement)> {
        let NodeAffinity { required, preferred } = &self.node_affinity;
        let item = |keys: &[&str], index| {
            root.clone().keys(&["affinity", "nodeAffinity"]).keys(keys).item(Segment::Index(index))
        };
        let required = required.iter().flat_map(|required| &required.terms).enumerate();
        let required = required
            .map(move |(index, term)| (item(&[REQUIRED, "nodeSelectorTerms"], index), term));
        let preferred = preferred.iter().enumerate();
        let preferred = preferred.map(move |(index, it)| {
            (item(&[PREFERRED], index).keys(&["preference"]), &it.preference)
        });
        required.chain(preferred).flat_map(|(path, term)| {
            term.match_expressions.iter().enumerate().map(move |(index, requirement)| {
                (path.clone().keys(&["matchExpressions"]).item(Segment::Index(index)), requirement)
            })
        })
    }

    fn conditions(&self) -> Vec<String> {
        let root = FieldPath::default();
        let labels = self.node_selector.iter().map(|(key, value)| format!("{key}={value}"));
        labels.chain(self.requirements(&root).map(|(_, it)| it.to_string())).collect()
    }
}
