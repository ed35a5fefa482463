//! Turns live objects back into manifests. They are handled as raw JSON, so no field is lost.
//!
//! A manifest may hold passwords in its environment, commands and annotations. So the journal gets
//! a redacted one, and the whole one is kept in a Secret for as long as its object is away.

use base64::prelude::{BASE64_STANDARD, Engine};
use refit_client::{Api, ApiError, Patch, ResourcePath};
use refit_model::redact::redact;
use refit_model::{Kind, ObjectRef};
use serde_json::{Value, json};

use crate::context::{Context, Failure, poll_until};

const SECRET_KEY: &str = "manifest.json";

/// What the server sets in an object's metadata.
const SERVER_FIELDS: [&str; 8] = [
    "creationTimestamp",
    "deletionGracePeriodSeconds",
    "deletionTimestamp",
    "generation",
    "managedFields",
    "resourceVersion",
    "selfLink",
    "uid",
];

pub(super) fn manifest_of(live: &Value) -> Value {
    let mut manifest = live.clone();
    remove(&mut manifest, &["status"]);
    remove(&mut manifest["metadata"], &SERVER_FIELDS);
    manifest
}

/// A node that the scheduler chose is left to it again: by then it may be full or cordoned.
pub(super) fn pod_manifest_of(live: &Value) -> Value {
    let mut manifest = manifest_of(live);
    let mut managers = live["metadata"]["managedFields"].as_array().into_iter().flatten();
    if !managers.any(|entry| entry["fieldsV1"]["f:spec"].get("f:nodeName").is_some()) {
        remove(&mut manifest["spec"], &["nodeName"]);
    }
    remove(&mut manifest["spec"], &["ephemeralContainers"]);
    manifest
}

fn remove(object: &mut Value, keys: &[&str]) {
    if let Some(fields) = object.as_object_mut() {
        fields.retain(|key, _| !keys.contains(&key.as_str()));
    }
}

pub(super) fn redacted(manifest: &Value) -> Value {
    let mut manifest = manifest.clone();
    redact(&mut manifest);
    manifest
}

/// An operation has one object away at a time, so one Secret does.
pub(super) fn secret_name(context: &Context<'_>) -> String {
    format!("refit-{}", context.id)
}

pub(super) async fn store(context: &Context<'_>, manifest: &Value) -> Result<(), Failure> {
    let name = secret_name(context);
    let secret = json!({
        "apiVersion": "v1",
        "kind": "Secret",
        "metadata": {"name": name, "ownerReferences": [context.journal_as_owner()]},
        "data": {SECRET_KEY: BASE64_STANDARD.encode(manifest.to_string())},
    });
    let address = context.one(Kind::Secret, &name);
    poll_until(async || {
        context.patch(address.clone(), Patch::Apply, secret.clone()).await.map(|_| Some(()))
    })
    .await
}

/// The stored manifest. It must match the journal's, which is what the user agreed to create.
pub(super) async fn load(context: &Context<'_>, in_journal: &Value) -> Result<Value, Failure> {
    let name = secret_name(context);
    let secret: Value = context.get(Kind::Secret, &name).await?.unwrap_or_default();
    let bytes =
        secret["data"][SECRET_KEY].as_str().and_then(|text| BASE64_STANDARD.decode(text).ok());
    let manifest = bytes.and_then(|bytes| serde_json::from_slice(&bytes).ok());
    manifest.filter(|manifest| redacted(manifest) == redacted(in_journal)).ok_or_else(|| {
        let object = ObjectRef::of(in_journal);
        Failure::Step(format!(
            "the copy of {object} in secret/{name} was deleted or changed; apply its manifest again, then resume"
        ))
    })
}

pub(super) async fn discard(context: &Context<'_>) -> Result<(), Failure> {
    let address = context.one(Kind::Secret, &secret_name(context));
    match poll_until(async || context.delete_with(address.clone(), json!({})).await.map(Some)).await
    {
        Err(Failure::Api(error)) if error.is_forbidden() => {
            context
                .note(format!("its Secret, if it has one, stays until its journal goes: {error}"));
            Ok(())
        }
        deleted => deleted,
    }
}

/// Has the server validate and admit the manifest while the original still exists.
pub(super) async fn rehearse(api: &Api, kind: Kind, manifest: &Value) -> Result<(), ApiError> {
    let address = ResourcePath::all(kind, Some(&ObjectRef::of(manifest).namespace)).dry_run();
    match api.create(address, manifest).await {
        // Both come last, and only because the original is still there.
        Err(error) if error.is_conflict() || error.is_over_quota() => Ok(()),
        reply => reply.map(drop),
    }
}

/// An object that already has the name will do.
pub(super) async fn create(
    context: &Context<'_>,
    kind: Kind,
    name: &str,
    mut manifest: Value,
) -> Result<(), Failure> {
    manifest["metadata"]["name"] = json!(name);
    poll_until(async || match context.create(context.all(kind), manifest.clone()).await {
        // A quota counts the original until its controller has seen it go.
        Err(Failure::Api(error)) if error.is_over_quota() => {
            context.pod_waits(name, error.to_string());
            Ok(context.get::<Value>(kind, name).await?.map(drop))
        }
        // A busy quota answers with a conflict too.
        Err(failure) if failure.is_conflict() => {
            Ok(context.get::<Value>(kind, name).await?.map(drop))
        }
        created => created.map(|_| Some(())),
    })
    .await
}
