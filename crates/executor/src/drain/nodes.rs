//! Cordons nodes and protects them from scale-down. Each write also adds an annotation that names
//! the operation, so that refit undoes only its own changes.

use std::cell::OnceCell;
use std::collections::{BTreeMap, BTreeSet};

use futures::future::try_join_all;
use refit_client::{Patch, decode};
use refit_model::Kind;
use refit_model::drain::{CORDON_MARK, DO_NOT_DISRUPT, SCALE_DOWN_DISABLED, ScaleDownProtection};
use refit_model::objects::Node;
use serde_json::{Value, json};

use crate::context::{Context, Failure, poll_until};
use crate::managers;

pub(super) async fn cordon_and_protect(
    context: &Context<'_>,
    leaving: &BTreeMap<String, String>,
    destinations: &BTreeSet<String>,
) -> Result<(), Failure> {
    try_join_all(leaving.keys().map(|name| record_cordon_event(context, name))).await?;
    let replaced_node = OnceCell::new();
    patch_nodes(context, leaving.keys().chain(destinations), |node, _, patch| {
        if leaving.get(&node.metadata.name).is_some_and(|uid| *uid != node.metadata.uid) {
            return drop(replaced_node.set(node.metadata.name.clone()));
        }
        let annotations = &mut patch["metadata"]["annotations"];
        let mut protection = ScaleDownProtection::of(node);
        if protection.operations.insert(context.id.clone()) {
            for key in [SCALE_DOWN_DISABLED, DO_NOT_DISRUPT] {
                protection
                    .before
                    .entry(key.to_owned())
                    .or_insert(node.metadata.annotations.get(key).cloned());
                annotations[key] = "true".into();
            }
            annotations[ScaleDownProtection::ANNOTATION] = json!(protection).to_string().into();
        }
        if leaving.contains_key(&node.metadata.name) && !node.spec.unschedulable {
            annotations[CORDON_MARK] = json!(context.id);
            patch["spec"]["unschedulable"] = true.into();
        }
    })
    .await?;
    let replaced = |name| {
        Failure::Superseded(format!("node {name} has been replaced by another of that name"))
    };
    replaced_node.into_inner().map(replaced).map_or(Ok(()), Err)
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

/// Removes this operation's scale-down protection, and the cordons that operation `cordoned_by`
/// set.
pub(super) async fn release(
    context: &Context<'_>,
    names: impl Iterator<Item = &String>,
    cordoned_by: Option<&str>,
) -> Result<(), Failure> {
    patch_nodes(context, names, |node, managed_fields, patch| {
        let annotations = &mut patch["metadata"]["annotations"];
        let mut protection = ScaleDownProtection::of(node);
        match (protection.operations.remove(&context.id), protection.operations.is_empty()) {
            (false, _) => {}
            (true, false) => {
                annotations[ScaleDownProtection::ANNOTATION] = json!(protection).to_string().into()
            }
            (true, true) => {
                annotations[ScaleDownProtection::ANNOTATION] = Value::Null;
                for key in [SCALE_DOWN_DISABLED, DO_NOT_DISRUPT] {
                    if node.metadata.annotation(key) == Some("true") {
                        annotations[key] = json!(protection.before.get(key));
                    }
                }
            }
        }
        if cordoned_by.is_some() && node.metadata.annotation(CORDON_MARK) == cordoned_by {
            annotations[CORDON_MARK] = Value::Null;
            // The mark outlives `kubectl uncordon`, so the cordon may be a later one.
            if !is_cordoned_by_another(managed_fields) {
                patch["spec"]["unschedulable"] = Value::Null;
            }
        }
    })
    .await
}

fn is_cordoned_by_another(managed_fields: &Value) -> bool {
    managed_fields.as_array().into_iter().flatten().any(|entry| {
        !managers::is_own(entry) && entry["fieldsV1"]["f:spec"].get("f:unschedulable").is_some()
    })
}

/// `fill` writes the patch for one node, given the node and its managed fields. A patch without
/// annotations is not sent.
async fn patch_nodes(
    context: &Context<'_>,
    names: impl Iterator<Item = &String>,
    fill: impl Fn(&Node, &Value, &mut Value),
) -> Result<(), Failure> {
    let fill = &fill;
    let change = |name| {
        poll_until(async move || {
            let Some(object) = context.get::<Value>(Kind::Node, name).await? else {
                return Ok(Some(()));
            };
            let node: Node = decode(&object)?;
            let mut patch =
                json!({"metadata": {"resourceVersion": node.metadata.resource_version}});
            fill(&node, &object["metadata"]["managedFields"], &mut patch);
            if !patch["metadata"]["annotations"].is_null() {
                context.patch_existing(context.one(Kind::Node, name), Patch::Merge, patch).await?;
            }
            Ok(Some(()))
        })
    };
    try_join_all(names.map(String::as_str).map(change)).await.map(drop)
}
