//! Every object of one resource, and then every change to them.

use std::borrow::Cow;
use std::future::ready;
use std::time::Duration;

use futures::{Stream, StreamExt, stream};
use kube::Resource;
use kube::api::{ApiResource, ObjectMeta};
use kube::core::DynamicResourceScope;
use kube::runtime::watcher::{self, Event, watcher};
use refit_model::Kind;
use refit_model::objects::parse;
use serde::de::{self, DeserializeOwned};
use serde::{Deserialize, Deserializer};
use serde_json::Value;
use serde_json::value::RawValue;
use tokio::time::sleep;

use crate::api::{Address, Api, ApiError};

const RETRY_AFTER: Duration = Duration::from_secs(1);

/// How often to ask again for a resource that is not installed, or not allowed.
const ASK_AGAIN_AFTER: Duration = Duration::from_secs(15);

#[derive(Clone)]
pub struct Feed {
    /// To try in this order.
    api_versions: Vec<&'static str>,
    kind: &'static str,
    plural: &'static str,
    fields: Option<&'static str>,
}

pub enum News {
    /// A list begins.
    Listing,
    Present(Object),
    /// The list has ended. What it did not name is gone.
    Listed,
    Gone(Object),
    Trouble(ApiError),
}

/// It is kept as text, so that its reader pays only for the fields that it wants, and one that cannot
/// be read does not spoil its list.
#[derive(Debug, Clone)]
pub struct Object {
    /// Only its name, namespace and resource version.
    metadata: Box<ObjectMeta>,
    text: Box<RawValue>,
    /// Its API version and kind, which a list leaves out.
    types: [&'static str; 2],
}

impl Feed {
    pub fn of(kind: Kind) -> Self {
        Self {
            api_versions: kind.api_versions(),
            kind: kind.name(),
            plural: kind.plural(),
            fields: None,
        }
    }

    pub fn custom(api_version: &'static str, kind: &'static str, plural: &'static str) -> Self {
        Self { api_versions: vec![api_version], kind, plural, fields: None }
    }

    /// An object that stops matching is gone.
    pub fn matching(self, field_selector: &'static str) -> Self {
        Self { fields: Some(field_selector), ..self }
    }

    pub fn plural(&self) -> &'static str {
        self.plural
    }

    /// It never ends. A resource that is not installed has no objects.
    pub fn news(&self, api: &Api) -> impl Stream<Item = News> + use<> {
        let inquiries = stream::unfold(
            (self.clone(), api.clone(), Duration::ZERO),
            async |(feed, api, pause)| {
                sleep(pause).await;
                let (news, pause) = match feed.served_version(&api).await {
                    Ok(Some(version)) => (feed.watch(&api, version).boxed(), RETRY_AFTER),
                    Ok(None) => {
                        (stream::iter([News::Listing, News::Listed]).boxed(), ASK_AGAIN_AFTER)
                    }
                    Err(error) => {
                        let pause =
                            if error.is_transient() { RETRY_AFTER } else { ASK_AGAIN_AFTER };
                        (stream::iter([News::Trouble(error)]).boxed(), pause)
                    }
                };
                Some((news, (feed, api, pause)))
            },
        );
        inquiries.flatten()
    }

    fn watch(&self, api: &Api, api_version: &'static str) -> impl Stream<Item = News> + use<> {
        let types = [api_version, self.kind];
        let (group, version) = api_version.rsplit_once('/').unwrap_or(("", api_version));
        let [group, version, api_version, kind, plural] =
            [group, version, api_version, self.kind, self.plural].map(str::to_owned);
        let resource = ApiResource { group, version, api_version, kind, plural };
        let config =
            watcher::Config { field_selector: self.fields.map(str::to_owned), ..<_>::default() };
        let events = watcher(kube::Api::all_with(api.client(), &resource), config);
        // An upgrade may take the version away.
        events.take_while(|event| ready(!event.as_ref().is_err_and(is_not_served))).then(
            move |event| async move {
                match event {
                    Ok(Event::Init) => News::Listing,
                    Ok(Event::InitApply(object) | Event::Apply(object)) => {
                        News::Present(Object { types, ..object })
                    }
                    Ok(Event::InitDone) => News::Listed,
                    Ok(Event::Delete(object)) => News::Gone(Object { types, ..object }),
                    Err(error) => {
                        sleep(RETRY_AFTER).await;
                        News::Trouble(ApiError::Unreachable(error.to_string()))
                    }
                }
            },
        )
    }

    async fn served_version(&self, api: &Api) -> Result<Option<&'static str>, ApiError> {
        for version in &self.api_versions {
            let first = Address::resource(version, self.plural, None).with("limit", 1);
            if api.get_if_exists::<Value>(&first).await?.is_some() {
                return Ok(Some(version));
            }
        }
        Ok(None)
    }
}

fn is_not_served(error: &watcher::Error) -> bool {
    use watcher::Error::{InitialListFailed, WatchStartFailed};

    matches!(error, InitialListFailed(kube::Error::Api(status)) | WatchStartFailed(kube::Error::Api(status)) if status.code == 404)
}

impl Object {
    pub fn namespace(&self) -> &str {
        self.metadata.namespace.as_deref().unwrap_or_default()
    }

    pub fn name(&self) -> &str {
        self.metadata.name.as_deref().unwrap_or_default()
    }

    pub fn read<T: DeserializeOwned>(&self) -> Result<T, String> {
        let text = self.text.get();
        serde_json::from_str(text)
            .or_else(|_| parse(&serde_json::from_str(text).map_err(|error| error.to_string())?))
    }

    pub fn whole(&self) -> Result<Value, String> {
        let mut fields: serde_json::Map<_, _> = self.read()?;
        fields.extend(
            ["apiVersion", "kind"].map(String::from).into_iter().zip(self.types.map(Value::from)),
        );
        Ok(fields.into())
    }
}

impl<'de> Deserialize<'de> for Object {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        #[derive(Deserialize)]
        struct Head {
            metadata: Identity,
        }

        #[derive(Deserialize)]
        #[serde(rename_all = "camelCase")]
        struct Identity {
            name: Option<String>,
            namespace: Option<String>,
            resource_version: Option<String>,
        }

        let text = Box::<RawValue>::deserialize(deserializer)?;
        let Head { metadata: Identity { name, namespace, resource_version } } =
            serde_json::from_str(text.get()).map_err(de::Error::custom)?;
        let metadata = Box::new(ObjectMeta { name, namespace, resource_version, ..<_>::default() });
        Ok(Self { metadata, text, types: [""; 2] })
    }
}

impl Resource for Object {
    type DynamicType = ApiResource;
    type Scope = DynamicResourceScope;

    fn group(resource: &ApiResource) -> Cow<'_, str> {
        resource.group.as_str().into()
    }

    fn version(resource: &ApiResource) -> Cow<'_, str> {
        resource.version.as_str().into()
    }

    fn kind(resource: &ApiResource) -> Cow<'_, str> {
        resource.kind.as_str().into()
    }

    fn plural(resource: &ApiResource) -> Cow<'_, str> {
        resource.plural.as_str().into()
    }

    fn meta(&self) -> &ObjectMeta {
        &self.metadata
    }

    fn meta_mut(&mut self) -> &mut ObjectMeta {
        &mut self.metadata
    }
}

#[cfg(test)]
mod tests {
    use refit_model::objects::Node;

    use super::Object;

    #[test]
    fn a_list_that_is_null_is_empty() {
        let text = r#"{"metadata": {"name": "n1"}, "status": {"images": [{"names": null, "sizeBytes": 7}]}}"#;
        let node: Node = serde_json::from_str::<Object>(text).unwrap().read().unwrap();
        assert_eq!((node.status.images[0].names.len(), node.status.images[0].size_bytes), (0, 7));
    }
}
