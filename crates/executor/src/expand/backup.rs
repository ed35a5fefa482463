//! Backs up an object as raw JSON, so that no field is lost, and recreates it after its deletion.
//!
//! A manifest may hold passwords in its environment, commands and annotations. So the journal gets
//! a redacted one, and the whole one is kept in a Secret until the object has been recreated.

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

/// Drops a `nodeName` that the scheduler chose, because that node may be full or cordoned by then.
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

/// An operation deletes one object at a time, so it needs only one Secret.
pub(super) fn secret_name(context: &Context<'_>) -> String {
    format!("refit-{}", context.id)
}

/// It is beside the journal, which owns it.
fn secret_path(context: &Context<'_>) -> ResourcePath {
    ResourcePath::one(Kind::Secret, &context.journal_namespace(), &secret_name(context))
}

pub(super) async fn store(context: &Context<'_>, manifest: &Value) -> Result<(), Failure> {
    let name = secret_name(context);
    let secret = json!({
        "apiVersion": "v1",
        "kind": "Secret",
        "metadata": {"name": name, "ownerReferences": [context.journal_as_owner()]},
        "data": {SECRET_KEY: BASE64_STANDARD.encode(manifest.to_string())},
    });
    let path = secret_path(context);
    poll_until(async || {
        context.patch(path.clone(), Patch::Apply, secret.clone()).await.map(|_| Some(()))
    })
    .await
}

/// The stored manifest. It must match the journal's, which is what the user agreed to create.
pub(super) async fn load(context: &Context<'_>, in_journal: &Value) -> Result<Value, Failure> {
    let name = secret_name(context);
    let secret: Value = context.api.get_if_exists(&secret_path(context)).await?.unwrap_or_default();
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
    let path = secret_path(context);
    match poll_until(async || context.delete_with(path.clone(), json!({})).await.map(Some)).await {
        Err(Failure::Api(error)) if error.is_forbidden() => {
            context
                .note(format!("its Secret, if it has one, stays until its journal goes: {error}"));
            Ok(())
        }
        deleted => deleted,
    }
}

/// Has the server validate and admit the manifest while the original still exists.
pub(super) async fn dry_run_create(
    api: &Api,
    kind: Kind,
    manifest: &Value,
) -> Result<(), ApiError> {
    let path = ResourcePath::all(kind, Some(&ObjectRef::of(manifest).namespace)).dry_run();
    match api.create(path, manifest).await {
        // These checks run after validation, and fail only because the original still exists.
        Err(error) if error.is_conflict() || error.is_over_quota() => Ok(()),
        reply => reply.map(drop),
    }
}

/// Succeeds also if an object of this name exists already.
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
