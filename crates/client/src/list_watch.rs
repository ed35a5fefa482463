//! Every object of one resource, and then every change to them.

use std::collections::VecDeque;
use std::time::Duration;

use futures::stream::BoxStream;
use futures::{Stream, StreamExt, stream};
use kube::core::WatchEvent as WireEvent;
use refit_model::Kind;
use refit_model::objects::parse;
use serde::de::{self, DeserializeOwned};
use serde::{Deserialize, Deserializer};
use serde_json::Value;
use serde_json::value::RawValue;
use tokio::time::{sleep, timeout};

use crate::api::{Api, ApiError, HealthCheck, PAGE_SIZE, ResourcePath, from_json};
use crate::fence::Moment;

const SECOND: Duration = Duration::from_secs(1);
const RETRY_REFUSAL_AFTER: Duration = Duration::from_secs(5);

/// How often to ask again for a resource that is not installed.
const ASK_AGAIN_AFTER: Duration = Duration::from_secs(15);

/// The server ends each watch after this long. HTTP/1.1 has no pings, so a longer silence is the only
/// sign of a dead connection.
const WATCH_TIMEOUT: Duration = Duration::from_secs(45);
const LONGEST_SILENCE: Duration = Duration::from_secs(55);

#[derive(Clone)]
pub struct ListWatch {
    /// To try in this order.
    api_versions: Vec<&'static str>,
    kind: &'static str,
    plural: &'static str,
    namespace: Option<String>,
    /// Query parameters.
    selectors: Vec<(&'static str, String)>,
    is_optional: bool,
}

pub enum WatchEvent {
    /// A list begins. What its reader holds is out of date until [`Self::Current`].
    Listing,
    Present(Object),
    /// The list has ended. What it did not name is gone.
    Listed,
    /// Changes now arrive as they happen.
    Current,
    Gone(Object),
    /// What its reader holds is out of date until [`Self::Current`].
    Trouble(ApiError),
}

/// It is kept as text, so that its reader pays only for the fields that it wants, and one that cannot
/// be read does not spoil its list.
#[derive(Debug, Clone)]
pub struct Object {
    metadata: Box<Identity>,
    text: Box<RawValue>,
    /// Its API version and kind, which a list leaves out.
    types: [&'static str; 2],
}

#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Identity {
    name: String,
    namespace: String,
    resource_version: String,
}

#[derive(Deserialize)]
struct Page {
    metadata: PageMeta,
    items: Option<Vec<Object>>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct PageMeta {
    resource_version: String,
    #[serde(rename = "continue")]
    token: String,
}

/// kube's watcher does not say when a broken watch works again, and cannot renew its credential.
struct Reflector {
    feed: ListWatch,
    api: Api,
    health: HealthCheck,
    state: State,
    /// The one that is served.
    api_version: &'static str,
    /// Where the next watch starts.
    resource_version: String,
    is_current: bool,
    has_failed: bool,
    /// Before the next request.
    pause: Duration,
    unsent: VecDeque<WatchEvent>,
}

enum State {
    Unlisted,
    Listing { token: String },
    Listed,
    Watching { events: BoxStream<'static, std::io::Result<String>>, opened: Moment, heard: Moment },
}

impl ListWatch {
    pub fn of(kind: Kind) -> Self {
        let feed = Self::custom(kind.api_version(), kind.name(), kind.plural());
        Self { api_versions: kind.api_versions(), is_optional: kind.is_optional(), ..feed }
    }

    pub fn custom(api_version: &'static str, kind: &'static str, plural: &'static str) -> Self {
        Self {
            api_versions: vec![api_version],
            kind,
            plural,
            namespace: None,
            selectors: Vec::new(),
            is_optional: false,
        }
    }

    /// An object that stops matching is gone.
    pub fn matching(mut self, field_selector: &str) -> Self {
        self.selectors.push(("fieldSelector", field_selector.to_owned()));
        self
    }

    pub fn labelled(mut self, label_selector: &str) -> Self {
        self.selectors.push(("labelSelector", label_selector.to_owned()));
        self
    }

    pub fn in_namespace(self, namespace: &str) -> Self {
        Self { namespace: Some(namespace.to_owned()), ..self }
    }

    pub fn plural(&self) -> &'static str {
        self.plural
    }

    /// It never ends. A resource that is not installed has no objects. Trouble also shows in
    /// [`Api::problem`], unless the kind is optional.
    pub fn news(&self, api: &Api) -> impl Stream<Item = WatchEvent> + use<> {
        let list_watch = Reflector {
            feed: self.clone(),
            api: api.failing_fast().with_own_queue(),
            health: api.health_check(),
            state: State::Unlisted,
            api_version: "",
            resource_version: String::new(),
            is_current: false,
            has_failed: false,
            pause: Duration::ZERO,
            unsent: VecDeque::new(),
        };
        stream::unfold(list_watch, |mut list_watch| async move {
            Some((list_watch.next().await, list_watch))
        })
    }
}

impl Reflector {
    async fn next(&mut self) -> WatchEvent {
        loop {
            if let Some(news) = self.unsent.pop_front() {
                return news;
            }
            if !self.pause.is_zero() {
                sleep(std::mem::take(&mut self.pause)).await;
            }
            match self.step().await {
                Ok(()) => {}
                Err(error) if error.needs_relist() => {
                    self.state = State::Unlisted;
                    // Once is routine. If the new list does not help, the watch is broken.
                    if std::mem::take(&mut self.is_current) {
                        self.unsent.push_back(WatchEvent::Listing);
                    } else {
                        self.fail(error);
                    }
                    self.pause = SECOND;
                }
                Err(error) => self.fail(error),
            }
        }
    }

    async fn step(&mut self) -> Result<(), ApiError> {
        match &mut self.state {
            State::Unlisted => return self.begin_list().await,
            State::Listing { token } => {
                let token = token.clone();
                let address = self.address().with("limit", PAGE_SIZE).with("continue", token);
                let page = self.api.get_unparsed(&address).await?;
                self.take_page(page);
            }
            State::Listed => {
                let address = self
                    .address()
                    .with("resourceVersion", &self.resource_version)
                    .with("allowWatchBookmarks", true)
                    .with("timeoutSeconds", WATCH_TIMEOUT.as_secs());
                let (events, now) = (self.api.watch(address).await?.boxed(), Moment::now());
                self.state = State::Watching { events, opened: now, heard: now };
                if !self.has_failed {
                    self.become_current();
                }
            }
            State::Watching { events, opened, heard } => {
                let event = timeout(SECOND, events.next()).await;
                let (has_lasted, silence) = (opened.elapsed() >= SECOND, heard.elapsed());
                match event {
                    Ok(Some(Ok(line))) => {
                        *heard = Moment::now();
                        self.take_event(&line).inspect_err(|_| self.state = State::Unlisted)?;
                    }
                    Err(_) if silence < LONGEST_SILENCE => {}
                    Ok(_) if has_lasted => {
                        self.state = State::Listed;
                        return Ok(());
                    }
                    _ => {
                        self.state = State::Listed;
                        return Err(ApiError::Unreachable("a watch was cut off".to_owned()));
                    }
                }
                // After trouble a watch gets a second to show that it holds, and to catch up.
                if has_lasted {
                    self.become_current();
                }
            }
        }
        Ok(())
    }

    async fn begin_list(&mut self) -> Result<(), ApiError> {
        for version in self.feed.api_versions.clone() {
            self.api_version = version;
            match self.api.get_unparsed(&self.address().with("limit", PAGE_SIZE)).await {
                Err(error) if error.is_not_found() => {}
                page => {
                    let page = page?;
                    self.unsent.push_back(WatchEvent::Listing);
                    self.is_current = false;
                    self.take_page(page);
                    return Ok(());
                }
            }
        }
        if !self.is_current {
            self.unsent.extend([WatchEvent::Listing, WatchEvent::Listed]);
        }
        self.become_current();
        self.pause = ASK_AGAIN_AFTER;
        Ok(())
    }

    fn take_page(&mut self, Page { metadata, items }: Page) {
        let types = [self.api_version, self.feed.kind];
        let objects = items.into_iter().flatten().map(|object| Object { types, ..object });
        self.unsent.extend(objects.map(WatchEvent::Present));
        if metadata.token.is_empty() {
            (self.state, self.resource_version) = (State::Listed, metadata.resource_version);
            self.unsent.push_back(WatchEvent::Listed);
        } else {
            self.state = State::Listing { token: metadata.token };
        }
    }

    fn take_event(&mut self, line: &str) -> Result<(), ApiError> {
        let (object, news): (Object, fn(Object) -> WatchEvent) = match from_json(line.as_bytes())? {
            WireEvent::Added(object) | WireEvent::Modified(object) => (object, WatchEvent::Present),
            WireEvent::Deleted(object) => (object, WatchEvent::Gone),
            WireEvent::Bookmark(bookmark) => {
                self.resource_version = bookmark.metadata.resource_version;
                return Ok(());
            }
            WireEvent::Error(status) => return Err(ApiError::Refused(status)),
        };
        self.resource_version.clone_from(&object.metadata.resource_version);
        self.unsent.push_back(news(Object { types: [self.api_version, self.feed.kind], ..object }));
        Ok(())
    }

    fn become_current(&mut self) {
        if !self.is_current {
            (self.is_current, self.has_failed) = (true, false);
            self.health.pass();
            self.unsent.push_back(WatchEvent::Current);
        }
    }

    fn fail(&mut self, error: ApiError) {
        if !self.feed.is_optional {
            self.health.fail(format!("it cannot watch {}", self.feed.plural));
        }
        (self.is_current, self.has_failed) = (false, true);
        let usual = if error.is_transient() { SECOND } else { RETRY_REFUSAL_AFTER };
        self.pause = error.retry_after().unwrap_or(usual);
        self.unsent.push_back(WatchEvent::Trouble(error));
    }

    fn address(&self) -> ResourcePath {
        let ListWatch { plural, namespace, selectors, .. } = &self.feed;
        let all = ResourcePath::resource(self.api_version, plural, namespace.as_deref());
        selectors.iter().fold(all, |address, (key, selector)| address.with(key, selector))
    }
}

impl Object {
    pub fn namespace(&self) -> &str {
        &self.metadata.namespace
    }

    pub fn name(&self) -> &str {
        &self.metadata.name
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
            metadata: Box<Identity>,
        }

        let text = Box::<RawValue>::deserialize(deserializer)?;
        let Head { metadata } = serde_json::from_str(text.get()).map_err(de::Error::custom)?;
        Ok(Self { metadata, text, types: [""; 2] })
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
