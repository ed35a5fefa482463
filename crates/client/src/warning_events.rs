//! Reads Warning Events. A busy cluster has many, so only those that are asked for are kept.

use std::collections::BTreeSet;

use refit_model::objects::WarningEvent;
use refit_model::{Kind, ObjectRef};

use crate::api::{Api, ApiError, ResourcePath};

/// For more objects than this, one list is cheaper than a request for each.
const FEW_OBJECTS: usize = 8;

/// The Warning Events about these objects.
pub async fn warnings_about(
    api: &Api,
    objects: &BTreeSet<ObjectRef>,
) -> Result<Vec<WarningEvent>, ApiError> {
    let namespaces: BTreeSet<&str> = objects.iter().map(|object| &*object.namespace).collect();
    let queries: BTreeSet<(Option<&str>, Option<&str>)> = if objects.len() <= FEW_OBJECTS {
        objects.iter().map(|object| (Some(&*object.namespace), Some(&*object.name))).collect()
    } else if namespaces.len() <= FEW_OBJECTS {
        namespaces.into_iter().map(|namespace| (Some(namespace), None)).collect()
    } else {
        [(None, None)].into()
    };
    let mut found = Vec::new();
    for (namespace, name) in queries {
        let take = |_: &str, event: WarningEvent| {
            found.extend(objects.contains(&event.object).then_some(event));
        };
        for_each_warning(api, namespace, name, take).await?;
    }
    Ok(found)
}

/// Hands over each Warning Event with its own name. `about` is the name of its object.
pub async fn for_each_warning(
    api: &Api,
    namespace: Option<&str>,
    about: Option<&str>,
    mut take: impl FnMut(&str, WarningEvent),
) -> Result<(), ApiError> {
    let name = about.map(|name| format!(",involvedObject.name={name}")).unwrap_or_default();
    let path = ResourcePath::all(Kind::Event, namespace)
        .with("fieldSelector", format!("type=Warning{name}"));
    api.for_each(None, path, |object| {
        if let Some(event) = WarningEvent::of(&object) {
            take(&ObjectRef::of(&object).name, event);
        }
        Ok(())
    })
    .await
}
