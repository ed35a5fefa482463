//! Objects of any kind that name a StatefulSet as their owner, such as a Service or a
//! PodDisruptionBudget. Deleting the set with orphan propagation takes that reference off them.

use futures::{StreamExt, TryStreamExt, stream};
use refit_client::{AT_ONCE, ApiError, Patch, ResourcePath, decode};
use refit_model::expand::Dependent;
use refit_model::objects::{Meta, Owner, PersistentVolumeClaim, Workload};
use refit_model::{Kind, words};
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::time::Duration;

use crate::context::{Context, Failure, poll_until};
use crate::managers;

/// An aggregated API whose server is down may not answer at all.
const DISCOVERY_TIMEOUT: Duration = Duration::from_secs(10);

/// Any object, of which only the metadata is read.
#[derive(Deserialize)]
pub(super) struct Object {
    pub metadata: Meta,
}

pub(super) fn path(context: &Context<'_>, dependent: &Dependent) -> ResourcePath {
    let Dependent { api_version, resource, name, .. } = dependent;
    ResourcePath::resource(api_version, resource, Some(&context.namespace)).join(name)
}

/// Looks through every namespaced resource, as the garbage collector does.
pub(super) async fn find(context: &Context<'_>, set: &Workload) -> Result<Vec<Dependent>, Failure> {
    let (resources, mut unread) = discover(context).await?;
    let lists = stream::iter(&resources).map(async |(api_version, resource)| {
        let all = ResourcePath::resource(api_version, resource, Some(&context.namespace));
        let owned = |item: Value| dependent(set, api_version, resource, decode(&item).ok()?);
        (resource, context.api.list_as(all.metadata_only(), owned).await)
    });
    let mut found = Vec::new();
    for (resource, listed) in lists.buffered(AT_ONCE).collect::<Vec<_>>().await {
        match listed {
            Ok(dependents) => found.extend(dependents.into_iter().flatten()),
            Err(ApiError::Refused(_)) => unread.push(resource.clone()),
            Err(error) => return Err(error.into()),
        }
    }
    if !unread.is_empty() {
        context.note(format!(
            "{} could not be listed; any of them that named {} as its owner no longer does",
            words::list(unread),
            set.object()
        ));
    }
    Ok(found)
}

fn dependent(
    set: &Workload,
    api_version: &str,
    resource: &str,
    object: Object,
) -> Option<Dependent> {
    let metadata = object.metadata;
    let owner = metadata.owner_references.iter().find(|owner| owner.uid == set.metadata.uid)?;
    let is = |kind: Kind| (kind.api_version(), kind.plural()) == (api_version, resource);
    let is_adopted = if is(Kind::PersistentVolumeClaim) {
        set.template_of(&PersistentVolumeClaim {
            metadata: metadata.clone(),
            ..PersistentVolumeClaim::default()
        })
        .is_some()
    } else {
        owner.controller && (is(Kind::Pod) || is(Kind::ControllerRevision))
    };
    (!is_adopted).then(|| Dependent {
        api_version: api_version.to_owned(),
        resource: resource.to_owned(),
        name: metadata.name.clone(),
        uid: metadata.uid.clone(),
        controller: owner.controller,
        block_owner_deletion: owner.block_owner_deletion,
    })
}

/// The API version and plural of each resource that can have an owner in a namespace, and the
/// groups whose discovery failed.
async fn discover(context: &Context<'_>) -> Result<(Vec<(String, String)>, Vec<String>), Failure> {
    let groups: Value = context.api.get(&ResourcePath::of("/apis")).await?;
    let groups = groups["groups"].as_array().into_iter().flatten();
    let versions = groups.filter_map(|group| group["preferredVersion"]["groupVersion"].as_str());
    let replies = stream::iter(std::iter::once("v1").chain(versions)).map(async |version| {
        let path = ResourcePath::group(version);
        let reply = tokio::time::timeout(DISCOVERY_TIMEOUT, context.api.get::<Value>(&path));
        (version, reply.await.ok().and_then(Result::ok))
    });
    let (mut resources, mut failed) = (Vec::new(), Vec::new());
    for (version, reply) in replies.buffered(AT_ONCE).collect::<Vec<_>>().await {
        let Some(reply) = reply else {
            failed.push(format!("the objects of {version}"));
            continue;
        };
        let listed = reply["resources"].as_array().into_iter().flatten().filter(|resource| {
            let verbs = resource["verbs"].as_array().map_or(&[][..], Vec::as_slice);
            resource["namespaced"] == true
                && resource["name"] != "events"
                && ["list", "patch"].iter().all(|verb| verbs.iter().any(|known| known == verb))
        });
        let names = listed.filter_map(|resource| resource["name"].as_str());
        resources.extend(names.map(|name| (version.to_owned(), name.to_owned())));
    }
    Ok((resources, failed))
}

/// Makes the new `set` their owner.
pub(super) async fn restore(
    context: &Context<'_>,
    set: &Workload,
    dependents: &[Dependent],
) -> Result<(), Failure> {
    let each = stream::iter(dependents).map(async |dependent| {
        match poll_until(async || add_owner(context, set, dependent).await.map(Some)).await {
            Err(Failure::Api(error @ ApiError::Refused(_))) if !error.is_transient() => {
                context.note_problem(format!(
                    "{dependent} has lost its owner {}: {error}",
                    set.object()
                ));
                Ok(())
            }
            written => written,
        }
    });
    each.buffer_unordered(AT_ONCE).try_collect().await
}

async fn add_owner(
    context: &Context<'_>,
    set: &Workload,
    dependent: &Dependent,
) -> Result<(), Failure> {
    let path = path(context, dependent);
    let found: Option<Object> = context.api.get_if_exists(&path).await?;
    let Some(Object { mut metadata }) = found.filter(|found| found.metadata.uid == dependent.uid)
    else {
        return Ok(());
    };
    if metadata.owner_references.iter().all(|owner| owner.uid != set.metadata.uid) {
        let owner = Owner {
            api_version: set.kind.api_version().to_owned(),
            kind: set.kind.name().to_owned(),
            name: set.metadata.name.clone(),
            uid: set.metadata.uid.clone(),
            controller: dependent.controller && metadata.controller().is_none(),
            block_owner_deletion: dependent.block_owner_deletion,
        };
        metadata.owner_references.push(owner);
        // Custom resources take no strategic merge patch, so the whole list is written.
        let Meta { resource_version, owner_references, .. } = metadata;
        let metadata =
            json!({"resourceVersion": resource_version, "ownerReferences": owner_references});
        context.patch_existing(path.clone(), Patch::Merge, json!({"metadata": metadata})).await?;
    }
    managers::remove_field_manager(context, &path).await
}
