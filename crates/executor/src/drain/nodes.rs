//! Cordons and taints nodes, and protects them from scale-down. Each of these names the operation,
//! so that refit undoes only its own changes.

use std::cell::OnceCell;
use std::collections::{BTreeMap, BTreeSet};

use futures::future::try_join_all;
use refit_client::{Patch, decode};
use refit_model::Kind;
use refit_model::drain::{
    CORDON_MARK, DO_NOT_DISRUPT, SCALE_DOWN_DISABLED, ScaleDownProtection, awaiting_drain_taint,
};
use refit_model::objects::Node;
use serde_json::{Map, Value, json};

use crate::context::{Context, Failure, poll_until};
use crate::managers;

/// An annotation on a node whose command may have started, and that has not been seen to be back.
/// The value is the operation's ID. It keeps the node cordoned even if the journal is lost.
pub(super) const MAINTENANCE_MARK: &str = "refit.dev/maintained-by";

pub(super) async fn cordon_and_protect(
    context: &Context<'_>,
    leaving: &BTreeMap<String, String>,
    destinations: &BTreeSet<String>,
) -> Result<(), Failure> {
    try_join_all(leaving.keys().map(|name| record_cordon_event(context, name))).await?;
    let replaced_node = OnceCell::new();
    patch_nodes(context, leaving.keys().chain(destinations), |patch| {
        let meta = &patch.node.metadata;
        match leaving.get(&meta.name) {
            Some(uid) if *uid != meta.uid => return drop(replaced_node.set(meta.name.clone())),
            Some(_) => patch.cordon(&context.id),
            None => {}
        }
        patch.protect(&context.id);
    })
    .await?;
    let replaced = |name| {
        Failure::Superseded(format!("node {name} has been replaced by another of that name"))
    };
    replaced_node.into_inner().map(replaced).map_or(Ok(()), Err)
}

pub(crate) async fn cordon(context: &Context<'_>, names: &BTreeSet<String>) -> Result<(), Failure> {
    try_join_all(names.iter().map(|name| record_cordon_event(context, name))).await?;
    patch_nodes(context, names.iter(), |patch| patch.cordon(&context.id)).await
}

/// Protects all the nodes, and makes the scheduler prefer others to those `awaiting` their drain.
pub(super) async fn protect_and_taint(
    context: &Context<'_>,
    names: impl Iterator<Item = &String>,
    awaiting: &BTreeSet<String>,
) -> Result<(), Failure> {
    patch_nodes(context, names, |patch| {
        patch.protect(&context.id);
        patch.set_awaiting_drain(&context.id, awaiting.contains(&patch.node.metadata.name));
    })
    .await
}

pub(super) async fn begin_maintenance(context: &Context<'_>, name: &str) -> Result<(), Failure> {
    let names = [name.to_owned()];
    patch_nodes(context, names.iter(), |patch| patch.annotate(MAINTENANCE_MARK, &*context.id)).await
}

pub(super) async fn end_maintenance(context: &Context<'_>, name: &str) -> Result<(), Failure> {
    let names = [name.to_owned()];
    patch_nodes(context, names.iter(), |patch| _ = patch.remove_mark(MAINTENANCE_MARK, &context.id))
        .await
}

pub(super) fn note_maintenance(context: &Context<'_>, name: &str) {
    context.note(format!(
        "node {name} stays cordoned, as its maintenance may not be over; once it is: kubectl uncordon {name}"
    ));
}

/// Lets pods onto the node again. It stays protected, since an autoscaler would find it empty.
pub(super) async fn uncordon(context: &Context<'_>, name: &str) -> Result<(), Failure> {
    patch_nodes(context, [name.to_owned()].iter(), |patch| {
        patch.uncordon(&context.id);
        patch.set_awaiting_drain(&context.id, false);
    })
    .await
}

/// Leaves the cordons for a person to lift.
pub(super) async fn disown_cordons(
    context: &Context<'_>,
    names: impl Iterator<Item = &String>,
) -> Result<(), Failure> {
    patch_nodes(context, names, |patch| {
        patch.remove_mark(CORDON_MARK, &context.id);
        patch.remove_mark(MAINTENANCE_MARK, &context.id);
    })
    .await
}

/// Removes this operation's taint and scale-down protection, and the cordons that operation
/// `cordoned_by` set. That of a node under maintenance is left for a person to lift.
pub(super) async fn release(
    context: &Context<'_>,
    names: impl Iterator<Item = &String>,
    cordoned_by: Option<&str>,
) -> Result<(), Failure> {
    patch_nodes(context, names, |patch| {
        patch.unprotect(&context.id);
        patch.set_awaiting_drain(&context.id, false);
        let Some(id) = cordoned_by else { return };
        if patch.remove_mark(MAINTENANCE_MARK, id) {
            patch.remove_mark(CORDON_MARK, id);
            note_maintenance(context, &patch.node.metadata.name);
        } else {
            patch.uncordon(id);
        }
    })
    .await
}

/// The Event comes before the cordon, so that no crash leaves a cordon unexplained.
async fn record_cordon_event(context: &Context<'_>, name: &str) -> Result<(), Failure> {
    let node: Option<Node> = context.get(Kind::Node, name).await?;
    if let Some(node) = node.filter(|node| !node.spec.unschedulable) {
        let message = format!(
            "refit is cordoning this node. If the operation is cut off, {}. Once it is done, \
             `kubectl uncordon {name}` lifts the cordon.",
            context.how_to_end()
        );
        context.record_event(Kind::Node, &node.metadata, "Cordoned", &message).await;
    }
    Ok(())
}

/// The changes to one node, which are sent in one write.
struct NodePatch<'a> {
    node: &'a Node,
    /// The node with all its fields.
    object: &'a Value,
    annotations: Map<String, Value>,
    spec: Map<String, Value>,
}

impl NodePatch<'_> {
    fn annotate(&mut self, key: &str, value: impl Into<Value>) {
        self.annotations.insert(key.to_owned(), value.into());
    }

    fn cordon(&mut self, id: &str) {
        if !self.node.spec.unschedulable {
            self.annotate(CORDON_MARK, id);
            self.spec.insert("unschedulable".to_owned(), true.into());
        }
    }

    fn uncordon(&mut self, id: &str) {
        // The mark outlives `kubectl uncordon`, so the cordon may be a later one.
        if self.remove_mark(CORDON_MARK, id) && !self.is_cordoned_by_another() {
            self.spec.insert("unschedulable".to_owned(), Value::Null);
        }
    }

    /// Returns whether the node had that operation's mark.
    fn remove_mark(&mut self, key: &str, id: &str) -> bool {
        let is_marked = self.node.metadata.annotation(key) == Some(id);
        if is_marked {
            self.annotate(key, Value::Null);
        }
        is_marked
    }

    fn is_cordoned_by_another(&self) -> bool {
        self.object["metadata"]["managedFields"].as_array().into_iter().flatten().any(|entry| {
            !managers::is_own(entry) && entry["fieldsV1"]["f:spec"].get("f:unschedulable").is_some()
        })
    }

    fn protect(&mut self, id: &str) {
        let mut protection = ScaleDownProtection::of(self.node);
        if protection.operations.insert(id.to_owned()) {
            for key in [SCALE_DOWN_DISABLED, DO_NOT_DISRUPT] {
                let before = self.node.metadata.annotations.get(key).cloned();
                protection.before.entry(key.to_owned()).or_insert(before);
                self.annotate(key, "true");
            }
            self.annotate(ScaleDownProtection::ANNOTATION, json!(protection).to_string());
        }
    }

    fn unprotect(&mut self, id: &str) {
        let mut protection = ScaleDownProtection::of(self.node);
        if !protection.operations.remove(id) {
            return;
        }
        if !protection.operations.is_empty() {
            return self.annotate(ScaleDownProtection::ANNOTATION, json!(protection).to_string());
        }
        self.annotate(ScaleDownProtection::ANNOTATION, Value::Null);
        for key in [SCALE_DOWN_DISABLED, DO_NOT_DISRUPT] {
            if self.node.metadata.annotation(key) == Some("true") {
                self.annotate(key, json!(protection.before.get(key)));
            }
        }
    }

    /// A patch replaces the whole list of taints, so the others are sent back as they were read.
    fn set_awaiting_drain(&mut self, id: &str, is_awaiting: bool) {
        let taint = awaiting_drain_taint(id);
        if self.node.spec.taints.contains(&taint) != is_awaiting {
            let mut taints = self.object["spec"]["taints"].as_array().cloned().unwrap_or_default();
            taints.retain(|other| other["key"] != *taint.key);
            taints.extend(is_awaiting.then(|| json!(taint)));
            self.spec.insert("taints".to_owned(), taints.into());
        }
    }
}

/// Skips the nodes that are gone, and those that `fill` leaves unchanged.
async fn patch_nodes(
    context: &Context<'_>,
    names: impl Iterator<Item = &String>,
    fill: impl Fn(&mut NodePatch),
) -> Result<(), Failure> {
    let fill = &fill;
    let change = |name| {
        poll_until(async move || {
            let Some(object) = context.get::<Value>(Kind::Node, name).await? else {
                return Ok(Some(()));
            };
            let node: Node = decode(&object)?;
            let mut patch = NodePatch {
                node: &node,
                object: &object,
                annotations: Map::new(),
                spec: Map::new(),
            };
            fill(&mut patch);
            let NodePatch { annotations, spec, .. } = patch;
            if !annotations.is_empty() || !spec.is_empty() {
                let version = &node.metadata.resource_version;
                let metadata = json!({"resourceVersion": version, "annotations": annotations});
                let patch = json!({"metadata": metadata, "spec": spec});
                context.patch_existing(context.one(Kind::Node, name), Patch::Merge, patch).await?;
            }
            Ok(Some(()))
        })
    };
    try_join_all(names.map(String::as_str).map(change)).await.map(drop)
}
